//! `threadcrew init` in non-interactive mode.

use std::{os::unix::fs::PermissionsExt, sync::Arc};

use crate::{
    on_every_platform,
    support::{
        binary::{ThreadcrewProcess, build_threadcrew_command},
        discord::FakeDiscord,
        project::write_file,
        *,
    },
};

on_every_platform! {
    generated_configuration_starts_server,
    init_writes_no_files_when_token_is_rejected,
    init_prints_instructions_when_token_is_missing,
}

/// Runs `init` in the project's directory, with `setup.environment` and the fake platform's API URL. Returns whether it
/// succeeded, and its combined output.
async fn run_init(setup: &Setup, arguments: &[&str]) -> (bool, String) {
    let settings: toml::Table = setup.chat.build_config_section().parse().unwrap();
    let mut command = build_threadcrew_command(&setup.project.path, &setup.resolve_path("home"));
    command.envs(&setup.environment).arg("init").args(arguments);
    command.arg(format!("--{}-api-url={}", setup.chat.get_name(), settings["api_url"].as_str().unwrap()));
    command.args((sandbox_probe::select_launcher() == "local").then_some("--no-sandbox"));
    if setup.chat.get_name() == "slack" {
        command.args(["--slack-user", &setup.chat.get_user_id("ana")]);
    }
    let output = command.output().await.unwrap();
    (output.status.success(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

async fn run_expecting_success(setup: &Setup, arguments: &[&str]) -> String {
    let (succeeded, output_text) = run_init(setup, arguments).await;
    assert!(succeeded, "{output_text}");
    output_text
}

async fn run_expecting_failure(setup: &Setup, arguments: &[&str]) -> String {
    let get_git_status = || setup.project.run_git(&["status", "--porcelain", "--ignored"]);
    let (status_before, (succeeded, output_text)) = (get_git_status(), run_init(setup, arguments).await);
    assert!(!succeeded, "{output_text}");
    assert_eq!(get_git_status(), status_before);
    output_text
}

fn read_project_file(setup: &Setup, name: &str) -> String {
    std::fs::read_to_string(setup.project.path.join(name)).unwrap()
}

async fn generated_configuration_starts_server(chat: FakePlatform) {
    let mut setup = Setup::new(chat).await;
    let tokens: Vec<_> = setup.environment.values().cloned().collect();
    setup.environment.values_mut().for_each(|token| *token = format!(" \"Bot {token}\" "));
    setup
        .project
        .commit_files(&[("package.json", r#"{ "scripts": { "test": "vitest" } }"#), ("package-lock.json", "")]);

    let output_text = run_expecting_success(&setup, &[]).await;

    tokens.iter().for_each(|token| {
        assert_not_contains(&format!("{output_text}{}", read_project_file(&setup, "threadcrew.toml")), token)
    });
    assert_contains(
        &read_project_file(&setup, "threadcrew.toml"),
        "[projects.web]\nsetup = \"npm ci\"\ncheck = \"npm test\"\n",
    );
    assert_eq!(setup.project.run_git(&["status", "--porcelain"]), "?? .gitignore\n?? agents/\n?? threadcrew.toml");
    assert_eq!(setup.project.path.join(".env").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_not_contains(&read_project_file(&setup, "agents/builder.md"), "permissions");

    let _process =
        ThreadcrewProcess::start(&mut build_threadcrew_command(&setup.project.path, &setup.resolve_path("home")));
    setup.chat.get_record().wait_until("the connection", |record| record.connected.then_some(())).await;
    assert_contains(&setup.chat.run_slash_command("ana", &get_general_channel(), "agents", &[]).await, "builder");
}

async fn init_writes_no_files_when_token_is_rejected(chat: FakePlatform) {
    let variable = if chat.get_name() == "discord" { "DISCORD_TOKEN" } else { "SLACK_APP_TOKEN" };
    let setup = Setup::new(chat).await.with_env_var(variable, "xapp-made-up-and-wrong");
    let output_text = run_expecting_failure(&setup, &[]).await;
    assert_contains(&output_text, "nothing was written");
    assert_contains(&output_text, variable);
    assert_not_contains(&output_text, "made-up-and-wrong");
}

async fn init_prints_instructions_when_token_is_missing(chat: FakePlatform) {
    let mut setup = Setup::new(chat).await;
    setup.environment.clear();
    let output_text = run_expecting_failure(&setup, &["--chat", setup.chat.get_name()]).await;
    assert_contains(
        &output_text,
        if setup.chat.get_name() == "discord" { "Message Content Intent" } else { "oauth_config:" },
    );
    assert_contains(&output_text, "is not set");
}

#[tokio::test]
async fn init_prints_invite_link_and_intent_warning_for_new_bot() {
    let discord = Arc::new(FakeDiscord::start().await);
    discord.leave_guild();
    discord.disable_message_content_intent();
    let output_text = run_expecting_success(&Setup::new(discord).await, &[]).await;
    assert_contains(&output_text, "https://discord.com/oauth2/authorize?client_id=");
    assert_contains(&output_text, "switch on Message Content Intent");
}

#[tokio::test]
async fn flags_replace_interactive_prompts() {
    let setup = Setup::for_discord().await.with_github_token();
    let (github, check) = (setup.github.url(), r#"grep -q "it's" 'a\b'"#);
    setup.project.run_git(&["remote", "set-url", "origin", &format!("{github}/acme/web.git")]);

    let flags = ["--runtime=Codex", "--setup=", "--check", check, "--unattended", "--github-api-url", &github];
    assert_contains(&run_expecting_success(&setup, &flags).await, "the token can access acme/web");

    let config: toml::Table = read_project_file(&setup, "threadcrew.toml").parse().unwrap();
    assert_eq!(config["runtime"].as_str(), Some("codex"));
    assert_eq!(config["projects"]["web"], toml::toml! { check = check }.into());
    assert_contains(&read_project_file(&setup, ".env"), &format!("GITHUB_TOKEN={}\n", setup.github.get_token()));
    let is_unattended =
        |agent| read_project_file(&setup, &format!("agents/{agent}.md")).contains("\npermissions: allow\n");
    assert_eq!(["builder", "qa", "lead", "architect"].map(is_unattended), [true, true, false, false]);
}

#[tokio::test]
async fn init_overwrites_only_configuration_and_only_with_force() {
    let setup = Setup::for_discord().await;
    run_expecting_success(&setup, &["--check=first"]).await;
    let edited_agent = "---\nrole: builder\n---\nMine.\n";
    write_file(&setup.project.path.join("agents/builder.md"), edited_agent);

    assert_contains(&run_expecting_failure(&setup, &["--check=second"]).await, "pass --force");
    assert_contains(&read_project_file(&setup, "threadcrew.toml"), "first");

    run_expecting_success(&setup, &["--check=second", "--force"]).await;
    assert_contains(&read_project_file(&setup, "threadcrew.toml"), "second");
    assert_eq!(
        [read_project_file(&setup, "agents/builder.md"), read_project_file(&setup, ".gitignore")],
        [edited_agent, ".env\n"]
    );
    assert_eq!(read_project_file(&setup, ".env").lines().count(), 1);
}

#[tokio::test]
async fn init_preserves_existing_project_files() {
    let setup = Setup::for_discord().await;
    let existing_files =
        [("agents/sales.md", "# Sales\n"), ("prompts/turn.md", "Your {{ move }}\n"), (".gitignore", "dist")];
    setup.project.commit_files(&existing_files);
    write_file(&setup.project.path.join(".env"), "# The app's\r\nPORT=3000");

    run_expecting_success(&setup, &[]).await;

    assert_eq!(setup.project.run_git(&["status", "--porcelain"]), "M .gitignore\n?? .threadcrew/\n?? threadcrew.toml");
    assert_eq!(read_project_file(&setup, ".gitignore"), "dist\n.env\n");
    assert_contains(&read_project_file(&setup, ".env"), "# The app's\r\nPORT=3000\nDISCORD_TOKEN=");
    assert_contains(&read_project_file(&setup, ".threadcrew/agents/qa.md"), "role: reviewer");
}

#[tokio::test]
async fn init_replaces_only_assignments_of_token() {
    let setup = Setup::for_discord().await;
    let other_lines = "TEMPLATE=\"\nDISCORD_TOKEN=placeholder\n\"\n";
    write_file(&setup.project.path.join(".env"), &format!("export\tDISCORD_TOKEN=old\n{other_lines}"));

    run_expecting_success(&setup, &[]).await;

    let token = &setup.environment["DISCORD_TOKEN"];
    assert_eq!(read_project_file(&setup, ".env"), format!("{other_lines}DISCORD_TOKEN={token}\n"));
}

#[tokio::test]
async fn init_rejects_tracked_env_file() {
    let setup = Setup::for_discord().await;
    setup.project.commit_files(&[(".env", "PORT=3000\n")]);
    assert_contains(&run_expecting_failure(&setup, &[]).await, "--config .threadcrew/threadcrew.toml");

    let output_text = run_expecting_success(&setup, &["--config", ".threadcrew/threadcrew.toml"]).await;

    assert_contains(&output_text, "`threadcrew --config .threadcrew/threadcrew.toml` starts the crew");
    assert_contains(&read_project_file(&setup, ".threadcrew/threadcrew.toml"), "path = \"..\"");
    assert_eq!(setup.project.run_git(&["check-ignore", ".threadcrew/.env"]), ".threadcrew/.env");
}

#[tokio::test]
async fn init_fails_outside_git_repository() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::create_dir(directory.path().join(".git")).unwrap();
    let (status, log) =
        ThreadcrewProcess::start(build_threadcrew_command(directory.path(), directory.path()).arg("init"))
            .wait_for_exit()
            .await;
    assert_eq!((status.code(), directory.path().read_dir().unwrap().count()), (Some(1), 1));
    assert_contains(&log, "run this in the project that agents are to work on");
}
