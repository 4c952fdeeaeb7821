//! Agent failures, and their effect on processes and sessions.

use serde_json::json;

use crate::support::{agent::Turn, *};

#[tokio::test]
async fn crash_notice_includes_redacted_stderr_tail() {
    let setup = Setup::for_discord().await.with_config("runtimes.scripted.env = ['MY_KEY']");
    let harness = setup.with_env_var("MY_KEY", "sk-0123456789").start_harness().await;
    let (thread, turn) = ask_architect(&harness, "hello").await;
    let session = turn.session.clone();

    turn.crash_with_stderr(&format!("{}panic: bad key sk-0123456789", "noise\n".repeat(10_000))).await;

    let notice = harness.expect_notice(&thread, "architect crashed with exit code 1").await;
    assert_contains(&notice.text, "panic: bad key [secret]");
    assert_eq!(harness.wait_for_turn("architect").await.session, session);
}

#[tokio::test]
async fn response_excludes_thoughts_invalid_lines_and_unknown_updates() {
    let harness = TestHarness::start_with_config("").await;
    let (thread, turn) = ask_architect(&harness, "hello").await;

    turn.send_thought("maybe the cache").await;
    turn.send_text("Looking.").await;
    for invalid_line in ["Update available!", "", "{\"level\":\"info\"}", "{\"jsonrpc\": cut", "[1, 2]", "\u{1b}[31m"] {
        turn.print_line(invalid_line).await;
    }
    turn.print_line(r#"{"jsonrpc":"2.0","method":"_vendor/news","params":{}}"#).await;
    turn.print_line(r#"{"jsonrpc":"2.0","id":"x","method":"fs/write_text_file","params":{}}"#).await;
    turn.print_line(r#"{"jsonrpc":"2.0","id":"never sent","result":{}}"#).await;
    turn.send_update(json!({ "sessionUpdate": "from_the_future" })).await;
    turn.start_tool_call("Search").await;
    turn.finish_with_text("Done.").await;

    assert_eq!(harness.expect_message(&thread, "architect", "Done.").await.text, "Looking.\n\nDone.");
}

#[tokio::test]
async fn oversized_response_is_truncated_with_notice() {
    let harness = TestHarness::start_with_config("").await;
    let (thread, turn) = ask_architect(&harness, "tell me everything").await;

    for _ in 0..20_000 {
        turn.send_text(&"word ".repeat(20)).await;
    }
    turn.finish().await;

    let post = harness
        .expect_message_matching("the answer as a file", |post| post.address == thread && !post.files.is_empty())
        .await;
    let response = String::from_utf8_lossy(&post.files[0].1);
    assert!((1_000_000..=1 << 20).contains(&response.len()), "{} bytes", response.len());
    assert_contains(&response[response.len() - 100..], "The answer was cut here, at the limit of 1 MiB.");
}

#[tokio::test]
async fn oversized_protocol_line_is_rejected() {
    let harness = TestHarness::start_with_config("").await;
    let (thread, turn) = ask_architect(&harness, "hello").await;

    turn.print_line(&"x".repeat(33 << 20)).await;

    harness.expect_notice(&thread, "architect sent a message over the limit of 32 MiB").await;
    harness.respond_as_agent(&thread, "architect", "Shorter.").await;
}

#[tokio::test]
async fn missing_agent_error_names_npm_package() {
    let harness = TestHarness::start_with_config("runtime = 'codex'\nruntimes.codex.command = ['no-such-agent']").await;
    let thread = harness.start_thread("@architect hello");

    let notice = harness.expect_notice(&thread, "`no-such-agent` is not installed").await;
    assert_contains(&notice.text, "npm install -g @agentclientprotocol/codex-acp");
}

#[tokio::test]
async fn non_acp_command_failure_is_reported() {
    let harness = TestHarness::start_with_config(
        "runtimes.scripted.command = ['sh', '-c', 'echo unknown option --acp >&2; exit 2']",
    )
    .await;
    let thread = harness.start_thread("@architect hello");

    assert_contains(
        &harness.expect_notice(&thread, "failed 3 times").await.text,
        "exit code 2 (`unknown option --acp`)",
    );
}

#[tokio::test]
async fn login_error_names_fix_and_preserves_session() {
    let mut harness = TestHarness::start_with_config("").await;
    let (thread, session) = complete_first_turn(&harness).await;
    harness.agents.configure_behavior(|behavior| behavior.logged_in = false);
    harness.wait_until_idle(0).await;
    harness.restart().await;

    harness.send_message("ana", &thread, "And now?");
    let pause = harness.expect_notice(&thread, "architect is not logged in").await;
    assert_contains(&pause.text, "[runtimes.scripted]");

    harness.agents.configure_behavior(|behavior| behavior.logged_in = true);
    harness.click_button("ana", &pause, "Continue").await;
    assert_eq!(harness.wait_for_turn("architect").await.session, session);
}

#[tokio::test]
async fn ignored_cancel_closes_session() {
    let harness = TestHarness::start_with_config("").await;
    let (other_thread, other_turn) = ask_architect(&harness, "one").await;
    let (thread, ignoring_turn) = ask_architect(&harness, "two").await;
    ignoring_turn.ignore_cancel();

    harness.send_message("ana", &thread, "!stop");

    harness.expect_notice(&thread, "Stopped").await;
    assert!(!ignoring_turn.is_running());
    other_turn.finish_with_text("Still here.").await;
    harness.expect_message(&other_thread, "architect", "Still here.").await;
}

#[tokio::test]
async fn unresponsive_agent_is_killed_and_other_sessions_resume() {
    let harness = TestHarness::start_with_config("").await;
    let (other_thread, other_turn) = ask_architect(&harness, "one").await;
    let (thread, unresponsive_turn) = ask_architect(&harness, "two").await;
    unresponsive_turn.ignore_cancel_and_close();

    harness.send_message("ana", &thread, "!stop");

    harness.expect_notice(&thread, "Stopped").await;
    harness.expect_notice(&other_thread, "architect was restarted").await;
    let resumed_turn = harness.wait_for_turn("architect").await;
    assert_eq!(resumed_turn.session, other_turn.session);
    assert_ne!(resumed_turn.pid, unresponsive_turn.pid);
}

/// These tests require `/proc`.
#[cfg(target_os = "linux")]
mod commands {
    use rustix::process::Signal;

    use super::*;

    /// Starts a command that is reparented, in a new process group and in another directory. Returns its host pid.
    async fn start_daemon(turn: &Turn) -> u32 {
        let script = "cd / && setsid sleep 600 >/dev/null 2>&1 & echo $! $(readlink /proc/self/ns/pid)";
        processes::resolve_host_pid(&turn.run_shell(script).await.1).unwrap()
    }

    #[tokio::test]
    async fn stop_terminates_only_commands_of_stopped_session() {
        let harness = TestHarness::start_with_config("").await;
        let ((thread, stopped_turn), (_, other_turn)) =
            (ask_architect(&harness, "one").await, ask_architect(&harness, "two").await);
        let (daemon_pid, other_daemon_pid) = (start_daemon(&stopped_turn).await, start_daemon(&other_turn).await);
        let _command_future = stopped_turn.run_shell("tail -f /dev/null");
        let command_pid = processes::wait_for_process("tail", &stopped_turn.cwd).await;

        harness.send_message("ana", &thread, "!stop");

        harness.expect_notice(&thread, "Stopped").await;
        assert_eq!([command_pid, daemon_pid, other_daemon_pid].map(processes::is_running), [false, false, true]);
        assert!(other_turn.is_running());
        harness.send_message("ana", &thread, "Go on.");
        let next_turn = harness.wait_for_turn("architect").await;
        assert_eq!((&next_turn.session, next_turn.pid), (&stopped_turn.session, stopped_turn.pid));
        TestHarness::stop_with_signal(&mut { harness }, Signal::TERM).await;
        assert_eq!([other_daemon_pid, other_turn.pid].map(processes::is_running), [false, false]);
    }

    #[tokio::test]
    async fn orphaned_processes_are_killed_at_next_start() {
        let mut harness = TestHarness::start_with_config("runtimes.scripted.launcher = 'local'").await;
        let daemon_pid = start_daemon(&ask_architect(&harness, "hello").await.1).await;

        harness.kill_process().await;
        assert!(processes::is_running(daemon_pid));
        harness.start_process().await;

        assert!(!processes::is_running(daemon_pid));
    }

    #[tokio::test]
    async fn stall_is_detected_for_idle_command_but_not_busy_command() {
        let harness = TestHarness::start_with_config("limits.stall_minutes = 0.05").await;
        let (thread, turn) = ask_architect(&harness, "build it").await;

        assert_eq!(turn.run_shell("timeout 7 sh -c 'while :; do :; done'").await.0, 124);
        assert!(turn.is_running());

        assert_eq!(turn.run_shell("sleep 600").await.0, -1);
        harness.expect_notice(&thread, "architect stalled with no activity for 3 s").await;
    }
}

#[tokio::test]
async fn pending_permission_request_suspends_stall_timeout() {
    let setup = Setup::for_discord().await.with_config("limits.stall_minutes = 0.05");
    let harness = setup.with_permission_requests().start_harness().await;
    // The stall timer starts at the prompt, so the builder requests permission before the test awaits anything else.
    let request_permission = async {
        let builder = harness.wait_for_turn("builder").await;
        (builder.request_command_permission("make"), builder)
    };
    let (task, (decision, _builder)) = tokio::join!(harness.assign_task("142"), request_permission);
    let request = harness.expect_notice(&task, "builder asks to run:").await;

    // This turn starts later, so when it stalls, the builder has been inactive for longer than the timeout.
    let (thread, _stalled_turn) = ask_architect(&harness, "hello").await;
    harness.expect_notice(&thread, "stalled with no activity").await;

    harness.click_button("ana", &request, "Once").await;
    assert!(decision.await);
}

#[tokio::test]
async fn response_stopped_at_max_tokens_includes_notice() {
    let harness = TestHarness::start_with_config("").await;
    let thread = harness.start_thread("@crew list them all");
    let turn = harness.wait_for_turn("lead").await;
    turn.send_text("One, two, thr").await;
    turn.finish_with_max_tokens().await;
    harness.expect_message(&thread, "lead", "One, two, thr\n\n[The agent stopped here").await;
}
