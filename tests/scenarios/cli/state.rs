//! The state directory: exclusive locking, corruption and write failures, backups and retention.

use std::{os::unix::fs::PermissionsExt, sync::Arc};

use rustix::process::{Pid, Resource, Rlimit, Signal, prlimit};

use crate::support::{binary::ThreadcrewProcess, discord::FakeDiscord, *};

async fn start_harness() -> TestHarness {
    TestHarness::start(Arc::new(FakeDiscord::start().await)).await
}

/// Starts the binary, asserts that it exits with code 1 without modifying the database, and returns its log.
async fn expect_startup_failure(harness: &TestHarness) -> String {
    let original_bytes = std::fs::read(harness.resolve_path("state/threadcrew.db")).unwrap();
    let (status, log) = ThreadcrewProcess::start(&mut harness.build_command(&[])).wait_for_exit().await;
    assert_eq!(status.code(), Some(1), "{log}");
    assert!(
        std::fs::read(harness.resolve_path("state/threadcrew.db")).unwrap() == original_bytes,
        "the failed startup modified threadcrew.db"
    );
    log
}

#[tokio::test]
async fn second_instance_is_rejected_without_affecting_first() {
    let harness = start_harness().await;
    let thread = harness.start_thread("@crew hello");
    let turn = harness.wait_for_turn("lead").await;
    assert_contains(&expect_startup_failure(&harness).await, "another threadcrew is running");
    turn.finish_with_text("Still here.").await;
    harness.expect_message(&thread, "lead", "Still here.").await;
}

#[tokio::test]
async fn database_from_newer_version_is_rejected() {
    let mut harness = start_harness().await;
    harness.stop_with_signal(Signal::TERM).await;
    let mut database = harness.open_database().await;
    let insert_migration_sql = "INSERT INTO _sqlx_migrations (version, description, success, checksum, execution_time) VALUES (999, '', 1, x'', 0)";
    sqlx::query(insert_migration_sql).execute(&mut database).await.unwrap();
    sqlx::Connection::close(database).await.unwrap();
    assert_contains(&expect_startup_failure(&harness).await, "written by a newer threadcrew");
}

#[tokio::test]
async fn corrupt_database_is_reported_and_preserved() {
    let mut harness = start_harness().await;
    harness.stop_with_signal(Signal::TERM).await;
    let original_bytes = std::fs::read(harness.resolve_path("state/threadcrew.db")).unwrap();
    for intact_length in [0, 4096] {
        let corrupt_bytes =
            [&original_bytes[..intact_length], &vec![0x55; original_bytes.len() - intact_length]].concat();
        std::fs::write(harness.resolve_path("state/threadcrew.db"), corrupt_bytes).unwrap();
        assert_contains(&expect_startup_failure(&harness).await, "the database is damaged");
    }
}

#[tokio::test]
async fn write_failure_stops_process_without_losing_messages() {
    let mut harness = start_harness().await;
    let thread = harness.start_thread("@crew hello");
    harness.respond_as_agent(&thread, "lead", "Hello.").await;
    harness.assert_no_more_messages().await;

    // Simulates a full disk with `RLIMIT_FSIZE`. The wrapper ignores `SIGXFSZ`, which exceeding the limit also raises.
    harness.kill_process().await;
    let base_command = harness.build_command(&[]);
    let mut wrapper_command = tokio::process::Command::new("sh");
    wrapper_command
        .args(["-c", "trap '' XFSZ; exec \"$@\"", "sh"])
        .arg(base_command.as_std().get_program())
        .args(base_command.as_std().get_args());
    wrapper_command
        .current_dir(harness.resolve_path(""))
        .env_clear()
        .envs(base_command.as_std().get_envs().filter_map(|(name, value)| Some((name, value?))));
    harness.process = ThreadcrewProcess::start(wrapper_command.kill_on_drop(true));
    harness.process.wait_for_log("connected to").await;
    let size_limit = Rlimit { current: Some(1), maximum: Some(1) };
    prlimit(Pid::from_raw(harness.process.get_pid().cast_signed()), Resource::Fsize, size_limit).unwrap();
    harness.send_message("ana", &thread, "are you there?");
    let (status, log) = harness.process.wait_for_exit().await;
    assert_eq!(status.code(), Some(1), "{log}");
    assert_contains(&log, "nothing was deleted");

    harness.restart().await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "I am.").await, "are you there?");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn online_backup_restores_state() {
    let mut harness = start_harness().await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.expect_notice(&task, "Over to qa.").await;
    let _review_turn = harness.wait_for_turn("qa").await;
    harness.wait_until_idle(1).await;

    let run_backup = async || harness.build_command(&["backup", "copy.db"]).output().await.unwrap();
    assert!(run_backup().await.status.success());
    assert_eq!(harness.resolve_path("copy.db").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_contains(&String::from_utf8_lossy(&run_backup().await.stderr), "exists already");

    harness.stop_with_signal(Signal::TERM).await;
    std::fs::remove_dir_all(harness.resolve_path("state")).unwrap();
    std::fs::create_dir(harness.resolve_path("state")).unwrap();
    std::fs::copy(harness.resolve_path("copy.db"), harness.resolve_path("state/threadcrew.db")).unwrap();
    harness.start_process().await;

    let qa = harness.wait_for_turn("qa").await;
    assert_eq!(qa.run_shell("cat dark.css").await.1, "dark\n", "the checkout must be recreated from the task branch");
    qa.call_tool("review", serde_json::json!({ "verdict": "approve", "notes": "LGTM." })).await.unwrap();
    qa.finish().await;
    harness.expect_summary(&task, "✅ #142 complete").await;
}

#[tokio::test]
async fn old_transcripts_are_pruned_only_when_keep_days_is_set() {
    let mut harness = start_harness().await;
    let idle_thread = harness.start_thread("@crew the topic");
    harness.respond_as_agent(&idle_thread, "lead", "An old answer.").await;
    let paused_task = harness.assign_task("142").await;
    harness.wait_for_builder_turn(&paused_task).await.finish_with_text("An open point.").await;
    harness.expect_message(&paused_task, "builder", "An open point.").await;
    harness.send_message("ana", &paused_task, "!stop");
    harness.expect_notice(&paused_task, "Stopped").await;
    let load_transcripts = async |harness: &TestHarness| -> String {
        sqlx::query_scalar("SELECT group_concat(data) FROM entries")
            .fetch_one(&mut harness.open_database().await)
            .await
            .unwrap()
    };
    harness.restart().await;
    assert_contains(&load_transcripts(&harness).await, "An old answer.");

    harness.merge_config("sessions.keep_days = 1e-9");
    harness.restart().await;
    harness.process.wait_for_log("pruned 1 old messages").await;
    let remaining_transcripts = load_transcripts(&harness).await;
    assert!(
        remaining_transcripts.contains("the topic")
            && remaining_transcripts.contains("An open point.")
            && !remaining_transcripts.contains("An old answer."),
        "{remaining_transcripts}"
    );
}

#[tokio::test]
async fn keep_days_deletes_only_attachments_that_no_transcript_refers_to() {
    let mut harness = start_harness().await;
    let make_message = |text: &str, content: &str| UserMessage {
        text: text.to_owned(),
        files: vec![(format!("{content}.txt"), "text/plain".to_owned(), content.as_bytes().to_vec())],
        ..UserMessage::default()
    };
    let root_id = harness.send_user_message("ana", &get_general_channel(), make_message("@crew the topic", "pinned"));
    let idle_thread = get_general_channel().with_thread(&root_id);
    harness.respond_as_agent(&idle_thread, "lead", "An answer.").await;
    harness.send_user_message("ana", &idle_thread, make_message("@lead a detail", "pruned"));
    harness.respond_as_agent(&idle_thread, "lead", "Another answer.").await;
    let open_task = harness.assign_task("142").await;
    let _builder = harness.wait_for_builder_turn(&open_task).await;
    harness.send_user_message("ana", &open_task, make_message("the design", "open"));
    harness.wait_until_idle(1).await;

    harness.merge_config("sessions.keep_days = 1e-9");
    harness.restart().await;
    assert_contains(&harness.process.wait_for_log("pruned").await, "and 1 attachments");
    let files = harness.resolve_path("state/attachments").read_dir().unwrap();
    let mut contents: Vec<_> = files.map(|file| std::fs::read_to_string(file.unwrap().path()).unwrap()).collect();
    contents.sort();
    assert_eq!(contents, ["open", "pinned"]);
}
