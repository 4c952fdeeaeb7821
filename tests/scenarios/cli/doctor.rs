//! `threadcrew doctor`.

use tokio::process::Command;

use crate::{
    on_every_platform,
    support::{github::Scope, project::write_file, *},
};

on_every_platform! {
    valid_installation_passes_without_affecting_running_task,
    doctor_reports_rejected_tokens,
}

const VIEW_CHANNEL: u64 = 1 << 10;
const ATTACH_FILES: u64 = 1 << 15;

async fn capture_output(mut doctor: Command) -> (Option<i32>, String) {
    let output = doctor.output().await.unwrap();
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

async fn run_expecting_problems(setup: &Setup, extra_arguments: &[&str]) -> String {
    let (status, output_text) =
        capture_output(setup.build_command(&[&["doctor", "--no-agents"], extra_arguments].concat())).await;
    assert_eq!(status, Some(1), "{output_text}");
    output_text
}

async fn valid_installation_passes_without_affecting_running_task(chat: FakePlatform) {
    let harness = Setup::new(chat)
        .await
        .with_github_token()
        .with_config("projects.web.setup = 'touch built'")
        .start_harness()
        .await;
    let thread = harness.assign_task("142").await;
    let builder_turn = harness.wait_for_builder_turn(&thread).await;
    let list_refs = || [harness.project.run_git(&["for-each-ref"]), harness.project.run_git(&["ls-remote", "origin"])];
    let refs_before = list_refs();

    let respond_to_probe = async {
        harness.agents.wait_for_matching_turn(|turn| turn.prompt.contains("only OK")).await.finish_with_text("OK").await
    };
    let ((status, output_text), ()) =
        tokio::join!(capture_output(harness.build_command(&["doctor", "--checks"])), respond_to_probe);

    assert_eq!(status, Some(0), "{output_text}");
    let expected_findings = [
        "passed the integrity check",
        "threadcrew is running",
        "pushed to",
        "can access acme/web",
        "starts and answers",
        "#general",
    ];
    for expected in
        expected_findings.into_iter().chain(["`touch built` passed", "`! cat broken` passed", "no problems"])
    {
        assert_contains(&output_text, expected);
    }
    assert_eq!(list_refs(), refs_before);
    assert!(!harness.resolve_path("state/work/web/tasks/0").exists());
    assert!(builder_turn.is_running());
    builder_turn.write_file("theme.css", "dark").await;
}

async fn doctor_reports_rejected_tokens(chat: FakePlatform) {
    let variable = if chat.get_name() == "discord" { "DISCORD_TOKEN" } else { "SLACK_BOT_TOKEN" };
    let setup = Setup::new(chat).await.with_env_var(variable, "xoxb-made-up-and-wrong");
    let output_text = run_expecting_problems(&setup.with_env_var("GITHUB_TOKEN", "ghp_madeUpAndWrong"), &[]).await;
    assert_contains(&output_text, variable);
    assert_contains(&output_text, "GitHub rejected GITHUB_TOKEN");
    assert_contains(&output_text, "2 problems");
    assert_not_contains(&output_text, "made-up-and-wrong");
}

#[tokio::test]
async fn doctor_checks_discord_permissions_per_channel() {
    let (discord, setup) = create_discord_setup().await;
    discord.disable_message_content_intent();
    discord.deny_permissions(&get_general_channel(), ATTACH_FILES);
    discord.deny_permissions(&ChatAddress::from_channel("dev"), VIEW_CHANNEL);

    let output_text = run_expecting_problems(&setup.with_config("chat.tasks_channel = 'work'"), &[]).await;

    assert_contains(&output_text, "✗ the bot may not read messages");
    assert_contains(&output_text, "✗ crew lacks Attach Files in #general");
    assert_contains(&output_text, "· crew cannot see #dev");
    assert_contains(&output_text, "✗ there is no text channel #work");
    assert_eq!(discord.get_session_counts(), (0, 0));
}

#[tokio::test]
async fn doctor_prints_invite_link_for_bot_without_server() {
    let (discord, setup) = create_discord_setup().await;
    discord.leave_guild();
    assert_contains(&run_expecting_problems(&setup, &[]).await, "https://discord.com/oauth2/authorize?client_id=");
}

#[tokio::test]
async fn doctor_starts_and_prompts_each_runtime() {
    let (_, setup) = create_discord_setup().await;
    setup.agents.configure_behavior(|behavior| behavior.logged_in = false);
    let setup =
        setup.with_config("runtimes.gone.command = 'no-such-agent'").with_agent("dev", "role: builder\nruntime: gone");

    let (status, output_text) = capture_output(setup.build_command(&["doctor"])).await;

    assert_eq!(status, Some(1));
    assert_contains(&output_text, "✗ gone (for dev) cannot start: `no-such-agent` is not installed");
    assert_contains(&output_text, "✗ scripted (for architect, builder, lead, qa) is not logged in");
}

#[tokio::test]
async fn check_requiring_untracked_file_fails_in_fresh_checkout() {
    let (_, setup) = create_discord_setup().await;
    write_file(&setup.project.path.join("local.ini"), "");
    let setup = setup.with_config("projects.web.check = 'cat local.ini'");

    let output_text = run_expecting_problems(&setup, &["--checks"]).await;
    assert_contains(&output_text, "✗ `cat local.ini` fails on an unmodified checkout");
    assert_contains(&output_text, "│ cat: local.ini");

    let setup = setup.with_config("projects.web.copy = 'local.ini'");
    assert_eq!(capture_output(setup.build_command(&["doctor", "--no-agents", "--checks"])).await.0, Some(0));
    let setup = setup.with_config("projects.web.setup = 'echo no network; false'");
    assert_contains(&run_expecting_problems(&setup, &["--checks"]).await, "│ no network");
    assert_not_contains(&setup.project.run_git(&["for-each-ref"]), "doctor");
}

#[tokio::test]
async fn doctor_reports_project_access_errors() {
    let (_, setup) = create_discord_setup().await;
    setup.github.deny_scope(Scope::ReadIssues);
    setup.project.run_git(&["remote", "set-url", "--push", "origin", "../nowhere.git"]);
    let setup = setup.with_github_token().with_config("projects.api.path = 'api'\nprojects.web.copy = '.env.local'");

    let output_text = run_expecting_problems(&setup, &[]).await;

    for expected in ["api is not a git repository", "✗ cannot push", "`Issues: read`", "✗ `copy` names .env.local"]
    {
        assert_contains(&output_text, expected);
    }
}

#[tokio::test]
async fn corrupt_database_is_reported_and_not_modified() {
    let (_, setup) = create_discord_setup().await;
    let (database, corrupt_content) = (setup.resolve_path("state/threadcrew.db"), "not a database".repeat(100));
    write_file(&database, &corrupt_content);
    assert_contains(&run_expecting_problems(&setup, &[]).await, "✗ the database is damaged");
    assert_eq!(std::fs::read_to_string(database).unwrap(), corrupt_content);
}

#[tokio::test]
async fn invalid_configuration_is_reported_as_single_problem() {
    let (_, setup) = create_discord_setup().await;
    let output_text = run_expecting_problems(&setup.with_config("limits.exchange = 3"), &[]).await;
    assert_contains(&output_text, "did you mean `exchanges`?");
    assert_contains(&output_text, "Found 1 problem and no warnings.");
}

#[tokio::test]
async fn rejected_github_token_preserves_stored_git_credentials() {
    let (_, setup) = create_discord_setup().await;
    let (github_url, credentials_path) = (setup.github.url(), setup.resolve_path("logins"));
    setup.project.run_git(&["remote", "set-url", "origin", &format!("{github_url}/acme/web.git")]);
    setup.project.run_git(&["config", "credential.helper", &format!("store --file '{}'", credentials_path.display())]);
    let credentials = github_url.replace("://", "://ana:made-up@") + "\n";
    write_file(&credentials_path, &credentials);

    let setup = setup.with_env_var("GITHUB_TOKEN", "ghp_expired");
    assert_contains(&run_expecting_problems(&setup, &[]).await, "cannot fetch from origin: could not read Username");
    assert_eq!(std::fs::read_to_string(credentials_path).unwrap(), credentials);
}
