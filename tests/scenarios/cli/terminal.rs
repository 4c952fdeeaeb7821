//! Terminal commands, sent to a running process.

use serde_json::{Value, json};
use threadcrew::domain::COMMANDS;

use crate::{
    on_every_platform,
    support::{board::*, *},
};

on_every_platform!(cli_assignment_creates_thread_in_chat);

/// Returns the exit code, standard output and standard error.
async fn run_cli(setup: &Setup, arguments: &[&str]) -> (i32, String, String) {
    let output = setup.build_command(arguments).output().await.unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    (output.status.code().unwrap(), decode(output.stdout), decode(output.stderr))
}

async fn run_expecting_success(setup: &Setup, arguments: &[&str]) -> String {
    let (exit_code, stdout, stderr) = run_cli(setup, arguments).await;
    assert_eq!((exit_code, stderr.as_str()), (0, ""), "{arguments:?}");
    stdout
}

async fn fetch_json_data(setup: &Setup, arguments: &[&str]) -> Value {
    let stdout = run_expecting_success(setup, &[arguments, &["--json"]].concat()).await;
    serde_json::from_str::<Value>(&stdout).unwrap()["data"].take()
}

#[tokio::test]
async fn cli_assigns_steers_and_cancels_task() {
    let harness = BoardHarness::start().await;
    let assign_output = run_expecting_success(&harness, &["assign", "add", "a", "footer", "--agent", "builder"]).await;
    assert_contains(
        &assign_output,
        &format!("T1: add a footer · builder → {}/#/m", harness.board.address.format_base_url()),
    );
    assert_not_contains(&assign_output, &harness.board.address.token);
    let builder = harness.agents.wait_for_turn("builder").await;
    assert_eq!(fetch_json_data(&harness, &["tasks"]).await[0]["doing"], "builder is working");
    assert_eq!(fetch_json_data(&harness, &["status", "t1"]).await["state"], "working");

    run_expecting_success(&harness, &["steer", "T1", "use", "flexbox"]).await;
    builder.wait_for_cancel().await;
    assert_contains(&harness.agents.wait_for_turn("builder").await.prompt, "use flexbox");
    run_expecting_success(&harness, &["cancel", "T1"]).await;
    harness.board.wait_for_card("T1", |card| card["state"] == "cancelled").await;

    run_expecting_success(
        &harness,
        &["schedule", "add", "0 9 * * 1-5", "triage", "issues", "--timezone", "Europe/London"],
    )
    .await;
    assert_contains(&run_expecting_success(&harness, &["schedule"]).await, "Europe/London · triage issues");
    assert_eq!(fetch_json_data(&harness, &["memory", "list"]).await, json!({ "project": "web", "notes": [] }));
    assert_contains(&run_expecting_success(&harness, &["agents"]).await, "\nqa · reviewer");
    assert_eq!(
        run_expecting_success(&harness, &["board"]).await,
        format!("{}\n", harness.board.address.format_login_url())
    );
}

#[tokio::test]
async fn assignment_during_github_outage_is_reported_as_pending() {
    let harness = BoardHarness::start().await;
    harness.github.state.update_state(|state| state.outage_status = Some(503));
    let (exit_code, stdout, stderr) = run_cli(&harness, &["assign", "142"]).await;
    assert_eq!((exit_code, stdout.as_str()), (4, ""), "{stderr}");
    assert_contains(&stderr, "No task has opened yet");
    assert_contains(&stderr, "GitHub is unavailable");
    // This assignment is queued behind the first one.
    let (exit_code, _, stderr) = run_cli(&harness, &["assign", "142"]).await;
    assert_eq!(exit_code, 4);
    assert_contains(&stderr, "GitHub is unavailable");
    harness.github.state.update_state(|state| state.outage_status = None);
    assert_contains(&harness.agents.wait_for_turn("builder").await.prompt, "Dark mode");

    harness.github.state.update_state(|state| state.outage_status = Some(503));
    let (exit_code, stdout, _) = run_cli(&harness, &["assign", "143", "144", "--json"]).await;
    let response: Value = serde_json::from_str(&stdout).unwrap();
    assert_contains(response["text"].as_str().unwrap(), "No task has opened yet");
    assert_eq!((exit_code, &response), (4, &json!({ "ok": false, "text": response["text"], "data": null })));
}

#[tokio::test]
async fn diff_output_is_accepted_by_git_apply() {
    let harness = BoardHarness::start().await;
    run_expecting_success(&harness, &["assign", "142"]).await;
    let builder = harness.agents.wait_for_turn("builder").await;
    assert_eq!(
        run_cli(&harness, &["diff", "142"]).await,
        (0, String::new(), "#142 has changed nothing yet.\n".to_owned())
    );

    // In a chat, the first two diffs are posted inline and the last as an attachment.
    for content in ["\0binary".to_owned(), "**a** ```\r\n\n".to_owned(), "a long line\n".repeat(500)] {
        builder.write_file("dark.css", &content).await;
        std::fs::write(harness.resolve_path("task.diff"), run_expecting_success(&harness, &["diff", "#142"]).await)
            .unwrap();
        harness.project.run_git(&["apply", "../task.diff"]);
        assert_eq!(std::fs::read_to_string(harness.project.path.join("dark.css")).unwrap(), content);
        harness.project.run_git(&["clean", "-qf"]);
    }
    assert_contains(fetch_json_data(&harness, &["diff", "142"]).await["patch"].as_str().unwrap(), "+a long line\n");
}

#[tokio::test]
async fn exit_code_distinguishes_rejection_usage_error_and_not_running() {
    let mut harness = BoardHarness::start().await;
    assert_eq!(
        run_cli(&harness, &["stop", "T9"]).await,
        (1, String::new(), "There is no such task. `tasks` lists them.\n".into())
    );
    let (exit_code, stdout, _) = run_cli(&harness, &["assign", "142", "--agent", "nobody", "--json"]).await;
    assert_eq!((exit_code, &serde_json::from_str::<Value>(&stdout).unwrap()["ok"]), (1, &json!(false)));
    for invalid_arguments in [&["stop"][..], &["stop", "soon"], &["assign"], &["asign", "142"], &["access", "grant"]] {
        assert_eq!(run_cli(&harness, invalid_arguments).await.0, 2, "{invalid_arguments:?}");
    }

    harness.kill_process().await;
    for setup in [&harness.setup, &create_board_only_setup().await] {
        for command in ["tasks", "board"] {
            let (exit_code, _, stderr) = run_cli(setup, &[command]).await;
            assert_eq!(exit_code, 3);
            assert_contains(&stderr, "threadcrew is not running");
        }
    }
}

#[tokio::test]
async fn every_command_has_subcommand_and_shell_completion() {
    let setup = create_board_only_setup().await;
    let help = run_expecting_success(&setup, &["help"]).await;
    let mut scripts = Vec::new();
    for shell in ["bash", "zsh", "fish"] {
        scripts.push(run_expecting_success(&setup, &["completions", shell]).await);
    }
    for spec in COMMANDS.iter().filter(|spec| spec.name != "help") {
        let tokens: Vec<_> = spec.name.split(' ').collect();
        assert_contains(&help, &format!("\n  {} ", tokens[0]));
        assert_contains(&run_expecting_success(&setup, &[&tokens[..], &["--help"]].concat()).await, spec.description);
        scripts.iter().for_each(|script| assert_contains(script, tokens[tokens.len() - 1]));
    }
}

#[tokio::test]
async fn control_characters_in_title_are_sanitized() {
    let harness = BoardHarness::start().await;
    harness.github.add_issue(7, "Red \u{1b}[31m title", "");
    run_expecting_success(&harness, &["assign", "7"]).await;
    assert_contains(&run_expecting_success(&harness, &["tasks"]).await, "Red \u{fffd}[31m title");
}

async fn cli_assignment_creates_thread_in_chat(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.process.wait_for_log("the board is at").await;
    assert_contains(
        &run_expecting_success(&harness, &["assign", "142"]).await,
        "Issue #142: Dark mode · builder → http",
    );
    let task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "Issue #142: Dark mode").await.id);
    let _builder_turn = harness.wait_for_builder_turn(&task).await;
    run_expecting_success(&harness, &["stop", "142"]).await;
    harness.expect_notice(&task, "Stopped by owner").await;
}

#[tokio::test]
async fn project_argument_is_required_with_multiple_projects() {
    let setup = create_board_only_setup().await.with_config("projects.api.path = 'api/web'");
    std::fs::create_dir(setup.resolve_path("api")).unwrap();
    project::Project::create(&setup.resolve_path("api"));
    let harness = BoardHarness::start_with_setup(setup).await;
    let (exit_code, _, stderr) = run_cli(&harness, &["schedule", "add", "@daily", "tidy"]).await;
    assert_eq!((exit_code, stderr.as_str()), (1, "Specify a project with `project:` and one of: api, web.\n"));

    assert_contains(
        &run_expecting_success(&harness, &["schedule", "add", "@daily", "tidy", "project:web"]).await,
        "tidy · web · next",
    );
    assert_contains(&run_expecting_success(&harness, &["assign", "agent:qa look project:web"]).await, "T1: look · qa");
}
