//! What tasks, agents and conversations cannot access of each other.

use std::net::TcpListener;

use super::fixture::*;
use crate::support::{agent::Turn, project::write_file, *};

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn task_cannot_delete_or_edit_files_of_other_task() {
    let check = format!("[ ! -e work ] || {{ {WAIT_FOR_LOCK}; grep mine work; }}");
    let harness = start_with_baseline(create_setup("touch installed", &check, &[]).await).await;
    let (first_task, first_builder) = start_task(&harness, "Work").await;
    let (_, second_builder) = start_task(&harness, "Delete").await;
    let (lock, checkout) = (acquire_lock(&harness), first_builder.cwd.clone());
    submit_changes(first_builder, "echo mine >work").await;
    wait_for_runs(&harness, "check", 2).await;

    let work_directory = harness.resolve_path("state/work/web").display().to_string();
    for path in [format!("{}/work", checkout.display()), format!("{work_directory}/checks/1/work")] {
        assert!(std::path::Path::new(&path).exists());
        assert_ne!(second_builder.run_shell(&format!("echo theirs >'{path}'")).await.0, 0);
    }
    // The guard restricts the deletion to the sandbox's own directory.
    second_builder.run_shell("[ \"$PWD\" = /sandbox/work/web ] && rm -rf ../*").await;
    assert!(!second_builder.cwd.join("README.md").exists());
    drop(lock);
    expect_pass(&harness, &first_task).await;
    assert_eq!(std::fs::read_to_string(checkout.join("work")).unwrap(), "mine\n");
    run_script(&start_task(&harness, "Later").await.1, "cat README.md installed").await;
}

/// Returns a project whose check starts a server on the port of `host_listener`, runs `script`, and then requests the
/// file that `request` names.
async fn create_server_setup(host_listener: &TcpListener, script: &str) -> Setup {
    let address = host_listener.local_addr().unwrap();
    let server = format!(
        "use IO::Socket::INET; $server = IO::Socket::INET->new(LocalAddr => '{address}', Listen => 1) or die;
         exit if fork; close STDOUT; close STDERR;
         while ($client = $server->accept) {{ chomp($name = <$client>); print $client -e $name ? 200 : 404; close $client }}"
    );
    let client = format!(
        "use IO::Socket::INET; $server = IO::Socket::INET->new('{address}'); $name = <>; print $server $name;
         $status = <$server>; $status == 200 or die \"status $status\""
    );
    let files = [("server.pl", &*server), ("client.pl", &*client), ("request", "README.md\n")];
    create_setup("", &format!("perl server.pl; {script}; perl client.pl request"), &files).await
}

#[tokio::test]
#[ignore = "needs bubblewrap and Perl"]
async fn check_does_not_reach_server_of_other_task() {
    let host_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let harness = create_server_setup(&host_listener, "true").await.start_harness().await;
    let (_, first_builder) = start_task(&harness, "Serve").await;
    run_script(&first_builder, "touch page.html; perl server.pl; echo page.html | perl client.pl").await;
    let (second_task, second_builder) = start_task(&harness, "Request").await;
    submit_changes(second_builder, "echo page.html >request").await;
    expect_failure(&harness, &second_task, "status 404").await;
    run_script(&first_builder, "echo page.html | perl client.pl").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and Perl"]
async fn concurrent_checks_listen_on_same_port() {
    let host_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let script = format!("echo >>\"$SHARED/listening\"; {WAIT_FOR_LOCK}");
    let harness = start_with_baseline(create_server_setup(&host_listener, &script).await).await;
    let (lock, mut tasks) = (acquire_lock(&harness), Vec::new());
    for page in ["first", "second"] {
        let (task, builder) = start_task(&harness, page).await;
        submit_changes(builder, &format!("touch {page}; echo {page} >request")).await;
        tasks.push(task);
    }
    wait_for_runs(&harness, "listening", 3).await;
    drop(lock);
    for task in &tasks {
        expect_pass(&harness, task).await;
    }
}

const LIST_LOGINS: &str = "{ cat ~/.claude/.credentials.json ~/.codex/auth.json 2>/dev/null || true; env; } | \
                           sed -n 's/.*made-up-\\([a-z-]*\\).*/\\1/p' | sort | xargs";

/// Gives the builder the default runtime `claude`, and the reviewer the runtime `codex`.
async fn create_two_runtime_setup(script: &str, [builder_launcher, reviewer_launcher]: [&str; 2]) -> Setup {
    let setup = Setup::for_discord().await.with_agent("qa", "role: reviewer\nruntime: codex");
    write_file(&setup.resolve_path("home/.claude/.credentials.json"), r#"{ "token": "made-up-claude-login" }"#);
    write_file(&setup.resolve_path("home/.codex/auth.json"), r#"{ "token": "made-up-codex-login" }"#);
    setup.project.commit_files(&[("run.sh", script)]);
    let command = setup.agents.get_command();
    let setup = setup.with_config(&format!(
        "runtime = 'claude'
         runtimes.claude = {{ command = {command:?}, launcher = '{builder_launcher}' }}
         runtimes.codex = {{ command = {command:?}, launcher = '{reviewer_launcher}' }}
         projects.web = {{ setup = 'sh run.sh >setup.log', check = 'sh run.sh >check.log' }}"
    ));
    setup.with_env_var("ANTHROPIC_API_KEY", "made-up-claude-key").with_env_var("OPENAI_API_KEY", "made-up-codex-key")
}

async fn start_review(harness: &TestHarness, task: &ChatAddress, builder: Turn) -> Turn {
    submit_changes(builder, "echo dark >theme.css").await;
    expect_pass(harness, task).await;
    harness.wait_for_turn("qa").await
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn each_agent_has_only_its_own_login_and_commands_have_none() {
    let harness = create_two_runtime_setup(LIST_LOGINS, ["sandbox"; 2]).await.start_harness().await;
    let (task, builder) = start_task(&harness, "Work").await;
    assert_eq!(builder.run_as_agent(LIST_LOGINS).await.1, "claude-key claude-login\n");
    let qa = start_review(&harness, &task, builder).await;
    assert_eq!(qa.run_as_agent(LIST_LOGINS).await.1, "codex-key codex-login\n");
    assert_eq!(run_script(&qa, "cat setup.log check.log").await, "\n\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn each_agent_uses_its_own_launcher() {
    let script = "case $HOME in /sandbox/*) echo sandbox ;; *) echo local ;; esac";
    for launchers in [["local", "sandbox"], ["sandbox", "local"]] {
        let harness = create_two_runtime_setup(script, launchers).await.start_harness().await;
        let (task, builder) = start_task(&harness, "Work").await;
        assert_eq!(run_script(&builder, script).await.trim(), launchers[0]);
        let qa = start_review(&harness, &task, builder).await;
        assert_eq!(run_script(&qa, script).await.trim(), launchers[1]);
        assert_eq!(run_script(&qa, "git diff --name-only main").await, "theme.css\n");
        assert_eq!(run_script(&qa, "cat check.log").await.trim(), launchers[0]);
    }
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn check_of_sandboxed_builder_is_sandboxed_although_default_runtime_is_local() {
    let setup = create_two_runtime_setup("echo $HOME", ["local", "sandbox"]).await;
    let harness = setup.with_agent("builder", "role: builder\nruntime: codex").start_harness().await;
    let (task, builder) = start_task(&harness, "Work").await;
    let qa = start_review(&harness, &task, builder).await;
    assert_eq!(run_script(&qa, "cat check.log").await, "/sandbox/home\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn setup_runs_for_every_check_that_shares_a_database() {
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!("projects.web.host_ports = [{}]", database.local_addr().unwrap().port());
    let harness = start_with_baseline(create_setup("true", "true", &[]).await.with_config(&settings)).await;
    let (task, builder) = start_task(&harness, "Work").await;
    assert_eq!(count_runs(&harness, "setup"), 1);
    start_review(&harness, &task, builder).await;
    assert_eq!(count_runs(&harness, "setup"), 2);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn check_cannot_add_settings_to_home_of_reviewer() {
    let check = "cd; mkdir -p .claude settings/opencode; touch .claude.json .claude/settings.json output
                 touch settings/opencode/opencode.json; ln -sfn settings .config";
    let harness = create_setup("", check, &[]).await.start_harness().await;
    let (task, builder) = start_task(&harness, "Work").await;
    let qa = start_review(&harness, &task, builder).await;
    let script = "cd; ls -d output .claude .claude.json .config/opencode 2>/dev/null || true";
    assert_eq!(qa.run_as_agent(script).await.1, "");
    assert_contains(&run_script(&qa, script).await, "output\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn private_and_public_conversations_share_no_process_home_or_attachment() {
    let harness = Setup::for_discord().await.start_harness().await;
    let start_turn = async |channel: &str| {
        let files = vec![("plan.bin".to_owned(), "application/octet-stream".to_owned(), b"\xff\x00".to_vec())];
        let message = UserMessage { text: "@architect look".to_owned(), files, ..UserMessage::default() };
        harness.send_user_message("ana", &ChatAddress::from_channel(channel), message);
        let turn = harness.wait_for_turn("architect").await;
        let attachment = turn.prompt.split("(saved at ").nth(1).unwrap().split(')').next().unwrap().to_owned();
        run_script(&turn, &format!("test -f '{attachment}'")).await;
        (turn, attachment)
    };
    let turns = [start_turn("general").await, start_turn("secret").await, start_turn("dm:ana").await];
    for (index, (turn, _)) in turns.iter().enumerate() {
        for (other_turn, attachment) in turns.iter().take(index).chain(&turns[index + 1..]) {
            assert_ne!(turn.pid, other_turn.pid);
            let host_path = other_turn.cwd.display();
            run_script(turn, &format!("test ! -e '{attachment}'; test ! -e '{host_path}'")).await;
        }
    }
    assert_eq!(start_turn("dev").await.0.pid, turns[0].0.pid, "public channels share a process");
    for (turn, _) in &turns {
        run_script(turn, "test ! -e ~/session; touch ~/session").await;
    }
}
