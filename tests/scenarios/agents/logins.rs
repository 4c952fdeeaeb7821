//! All tasks share one current login with the user, and its tokens are masked.

use std::{fs, path::PathBuf};

use futures_util::future::join_all;
use serde_json::{Value, json};
use threadcrew::config::Preset;

use crate::support::{
    agent::Turn,
    model::{
        ModelAction, ModelRequest, ScriptedModel,
        login_server::{FAR_FUTURE_SECONDS, LoginServer, format_access_token, format_refresh_token},
    },
    project::write_file,
    *,
};

const TASK_COUNT: usize = 3;
const LOGIN_REQUIRED: i32 = -32000;

/// Returns the login file of `preset` with the tokens that the provider issues at its refresh number `refresh_count`.
fn build_login(preset: Preset, refresh_count: u32) -> Value {
    let (access, refresh) = (format_access_token(refresh_count), format_refresh_token(refresh_count));
    let expiry = FAR_FUTURE_SECONDS * 1000;
    match preset {
        Preset::Claude => json!({ "claudeAiOauth": {
            "accessToken": access, "refreshToken": refresh, "expiresAt": expiry,
            "scopes": ["user:inference", "user:profile"], "subscriptionType": "max",
        } }),
        Preset::Codex => json!({
            "auth_mode": "chatgpt", "last_refresh": "2027-01-01T00:00:00Z",
            "tokens": { "id_token": access, "access_token": access, "refresh_token": refresh, "account_id": "made-up-account" },
        }),
        Preset::Gemini => json!({ "access_token": access, "refresh_token": refresh, "expiry_date": expiry }),
        Preset::Opencode => {
            json!({ "openai": { "type": "oauth", "access": access, "refresh": refresh, "expires": expiry } })
        }
    }
}

fn get_user_file(setup: &Setup, preset: Preset) -> PathBuf {
    setup.resolve_path("home").join(preset.get_login_file())
}

fn write_user_login(setup: &Setup, preset: Preset, refresh_count: u32) {
    write_file(&get_user_file(setup, preset), &build_login(preset, refresh_count).to_string());
}

fn read_user_login(setup: &Setup, preset: Preset) -> Value {
    serde_json::from_str(&fs::read_to_string(get_user_file(setup, preset)).unwrap()).unwrap()
}

/// Runs the scripted agent as `preset`, whose user is logged in.
async fn create_scripted_setup(preset: Preset, launcher: &str) -> Setup {
    let setup = Setup::for_discord().await;
    write_user_login(&setup, preset, 0);
    let (name, command) = (preset.as_str(), setup.agents.get_command());
    setup.with_config(&format!(
        "runtime = '{name}'\nruntimes.{name} = {{ command = {command:?}, launcher = '{launcher}' }}"
    ))
}

async fn wait_for_agent_login(turn: &Turn, preset: Preset, refresh_count: u32) {
    let script = format!("grep -q {} ~/{}", format_refresh_token(refresh_count), preset.get_login_file());
    wait_until("the agent to have the new login", async || turn.run_as_agent(&script).await.0 == 0).await;
}

/// Returns the number of threadcrew's inotify instances that watch `directory`.
#[cfg(target_os = "linux")]
fn count_inotify_instances(harness: &TestHarness, directory: &str) -> usize {
    let inode = std::os::unix::fs::MetadataExt::ino(&harness.resolve_path(directory).metadata().unwrap());
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", harness.process.get_pid())).unwrap().flatten();
    let texts = descriptors.filter_map(|entry| fs::read_to_string(entry.path()).ok());
    texts.filter(|text| text.contains(&format!(" ino:{inode:x} sdev:"))).count()
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn refresh_reaches_user_and_other_tasks() {
    let (preset, name) = (Preset::Opencode, Preset::Opencode.get_login_file());
    let (harness, _, first) = start_harness_with_task(create_scripted_setup(preset, "sandbox").await).await;
    let second = harness.wait_for_builder_turn(&harness.assign_task("Add a footer").await).await;
    #[cfg(target_os = "linux")]
    assert_eq!(count_inotify_instances(&harness, "state/logins/opencode/shared"), 1);
    assert_ne!(first.run_shell("cat /sandbox/agent/.login/auth.json").await.0, 0, "a command has read the login");

    let mut refreshed = build_login(preset, 1);
    refreshed["http://127.0.0.1:1"] = json!({ "type": "wellknown", "token": "planted" });
    assert_eq!(first.run_as_agent(&format!("echo '{refreshed}' >~/new && mv ~/new ~/{name}")).await.0, 0);
    wait_for_agent_login(&second, preset, 1).await;
    wait_until("the write-back", async || read_user_login(&harness, preset) == build_login(preset, 1)).await;
    let backup = fs::read_to_string(harness.resolve_path("state/logins/opencode/backup.json")).unwrap();
    assert_eq!(backup, build_login(preset, 0).to_string());

    // A late write of a used token is undone.
    assert_eq!(second.run_as_agent(&format!("echo '{}' >~/{name}", build_login(preset, 0))).await.0, 0);
    wait_for_agent_login(&second, preset, 1).await;
    assert_eq!(read_user_login(&harness, preset), build_login(preset, 1));

    write_user_login(&harness, preset, 2);
    wait_for_agent_login(&first, preset, 2).await;
}

#[tokio::test]
async fn refresh_before_crash_is_saved_at_next_start() {
    let preset = Preset::Opencode;
    let mut harness = create_scripted_setup(preset, "local").await.start_harness().await;
    harness.start_conversation().await;
    harness.kill_process().await;
    write_file(&harness.resolve_path("state/logins/opencode/shared/auth.json"), &build_login(preset, 1).to_string());

    harness.start_process().await;

    assert_eq!(read_user_login(&harness, preset), build_login(preset, 1));
}

#[tokio::test]
async fn failed_turn_is_retried_once_if_login_has_changed() {
    let preset = Preset::Opencode;
    let (harness, task, builder) = start_harness_with_task(create_scripted_setup(preset, "local").await).await;
    write_user_login(&harness, preset, 1);
    builder.finish_with_error(LOGIN_REQUIRED, "Authentication required").await;
    harness.expect_notice(&task, "builder used a login that has since been refreshed. Resuming the turn.").await;

    let builder = harness.wait_for_turn("builder").await;
    write_user_login(&harness, preset, 2);
    builder.finish_with_error(LOGIN_REQUIRED, "Authentication required").await;
    harness.expect_notice(&task, "builder is not logged in").await;
}

#[tokio::test]
async fn login_and_settings_keys_are_masked_without_sandbox() {
    let preset = Preset::Opencode;
    let setup = create_scripted_setup(preset, "local").await;
    let settings = json!({ "provider": { "acme": { "options": { "apiKey": "made-up-settings-key-1" } } } });
    write_file(&setup.resolve_path("home/.config/opencode/opencode.json"), &settings.to_string());
    let (harness, task, builder) = start_harness_with_task(setup).await;

    write_user_login(&harness, preset, 1);
    submit_leaked_tokens(&harness, &task, builder, "made-up-settings-key-1").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn refreshed_login_is_masked_in_sandbox() {
    let preset = Preset::Gemini;
    let setup = create_scripted_setup(preset, "sandbox").await;
    write_file(&setup.resolve_path("home/.gemini/.env"), "GEMINI_API_KEY=made-up-settings-key-1\n");
    let (harness, task, builder) = start_harness_with_task(setup).await;

    let script = format!("echo '{}' >~/new && mv ~/new ~/{}", build_login(preset, 1), preset.get_login_file());
    assert_eq!(builder.run_as_agent(&script).await.0, 0);
    submit_leaked_tokens(&harness, &task, builder, "made-up-settings-key-1").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn only_keys_that_agents_can_read_are_masked() {
    for (launcher, expected_text) in [("sandbox", "PLATFORM made-up-key-1"), ("local", "PLATFORM [secret]")] {
        let setup = create_scripted_setup(Preset::Gemini, launcher).await;
        write_file(&setup.resolve_path("home/.gemini/.env"), "JIRA_PROJECT_KEY=PLATFORM\n");
        write_file(&setup.resolve_path("home/.codex/config.toml"), "api_key = 'made-up-key-1'\n");
        let (harness, task, builder) = start_harness_with_task(setup).await;

        builder.finish_with_text("PLATFORM made-up-key-1").await;
        harness.expect_message(&task, "builder", expected_text).await;
    }
}

/// Commits the refreshed token, posts it with the first token and `key`, and asserts that none of them gets through.
async fn submit_leaked_tokens(harness: &TestHarness, task: &ChatAddress, builder: Turn, key: &str) {
    builder.write_file("login.txt", format!("token = {}", format_refresh_token(1))).await;
    builder.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    builder.finish_with_text(&format!("Keys: {} {} {key}", format_access_token(0), format_refresh_token(1))).await;
    harness.expect_message(task, "builder", "Keys: [secret] [secret] [secret]").await;
    let prompt = harness.wait_for_turn("builder").await.prompt.clone();
    assert_contains(&prompt, "adds a secret to login.txt, in the line `token = [secret]`");
    assert_not_contains(&prompt, &format_refresh_token(1));
}

#[tokio::test]
#[ignore = "needs bubblewrap, openssl and the real agent on the PATH"]
async fn claude_tasks_outlive_expiry_with_one_refresh() {
    assert_eq!(run_tasks_past_expiry(Preset::Claude, "sandbox").await, 0);
}

#[tokio::test]
#[ignore = "needs bubblewrap, openssl and the real agent on the PATH"]
async fn codex_tasks_outlive_expiry_with_one_refresh() {
    assert_eq!(run_tasks_past_expiry(Preset::Codex, "sandbox").await, 0);
}

#[tokio::test]
#[ignore = "needs openssl and the real agent on the PATH"]
async fn local_codex_tasks_outlive_expiry_with_one_refresh() {
    assert_eq!(run_tasks_past_expiry(Preset::Codex, "local").await, 0);
}

/// opencode has neither a lock nor a setting for its token URL, so the tasks that lose the race are retried.
#[tokio::test]
#[ignore = "needs bubblewrap, openssl and the real agent on the PATH"]
async fn opencode_tasks_outlive_expiry() {
    run_tasks_past_expiry(Preset::Opencode, "sandbox").await;
}

/// Lets three tasks reach the expiry together, and then a refresh by the user. Returns how often a used refresh token
/// was sent.
async fn run_tasks_past_expiry(preset: Preset, launcher: &str) -> u32 {
    let model = ScriptedModel::start(preset).await;
    let name = preset.as_str();
    let config = format!("runtime = '{name}'\nruntimes.{name}.launcher = '{launcher}'\nlimits.retry_seconds = 1");
    let setup = Setup::for_discord().await.with_config(&config);
    let server = LoginServer::start(&model, &setup.resolve_path("home")).await;
    write_user_login(&setup, preset, 0);
    let harness = configure_provider(setup, preset, &server).start_harness().await;
    for index in 0..TASK_COUNT {
        harness.assign_task(&format!("Add page {index}")).await;
    }
    let wait_for_requests = async || join_all((0..TASK_COUNT).map(|_| model.wait_for_request("builder"))).await;
    let continue_turns = |requests: Vec<ModelRequest>| {
        requests.into_iter().for_each(|request| request.respond_with_action(ModelAction::Shell("git status")));
    };

    let requests = wait_for_requests().await;
    server.state.update_state(|state| (state.is_expired, state.awaited_rejection_count) = (true, TASK_COUNT as u32));
    if preset == Preset::Opencode {
        // opencode refreshes only by the time in its file, never after a rejected request.
        server.state.update_state(|state| state.awaited_rejection_count = 0);
        let mut login = build_login(preset, 0);
        login["openai"]["expires"] = 1.into();
        write_file(&get_user_file(&harness, preset), &login.to_string());
        wait_for_shared_copy(&harness, preset, "\"expires\": 1").await;
    }
    continue_turns(requests);
    let requests = wait_for_requests().await;
    assert_eq!(server.state.read_state(|state| state.refresh_count), 1);

    // The user's own agent refreshes with the token in the user's file.
    let request = reqwest::Client::builder().no_proxy().build().unwrap().post(format!("{}/oauth/token", server.url));
    let response = request.body(read_user_login(&harness, preset).to_string()).send().await.unwrap();
    assert_eq!(response.status(), 200, "the user's refresh token no longer works");
    write_user_login(&harness, preset, 2);
    wait_for_shared_copy(&harness, preset, &format_refresh_token(2)).await;
    continue_turns(requests);
    for request in wait_for_requests().await {
        request.respond_with_text(&format!("The token was {}.", format_refresh_token(1)));
        harness.expect_message_matching("the masked token", |message| message.text.contains("was [secret].")).await;
    }
    assert_eq!(server.state.read_state(|state| state.refresh_count), 2);
    server.state.read_state(|state| state.reuse_count)
}

async fn wait_for_shared_copy(setup: &Setup, preset: Preset, expected_text: &str) {
    let path = setup.resolve_path(&format!("state/logins/{}/shared", preset.as_str()));
    let path = path.join(get_user_file(setup, preset).file_name().unwrap());
    wait_until("the shared copy", async || fs::read_to_string(&path).unwrap().contains(expected_text)).await;
}

fn configure_provider(setup: Setup, preset: Preset, server: &LoginServer) -> Setup {
    let url = &server.url;
    let setup = setup
        .with_env_var("HTTPS_PROXY", url)
        .with_env_var("NODE_EXTRA_CA_CERTS", server.certificate_path.to_str().unwrap());
    match preset {
        Preset::Claude => {
            setup.with_env_var("ANTHROPIC_BASE_URL", url).with_env_var("CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC", "1")
        }
        Preset::Codex => {
            let config = format!(
                "model = 'gpt-5.5'\nmodel_provider = 'scripted'\nchatgpt_base_url = '{url}/backend-api'\n\
                 check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n\
                 [model_providers.scripted]\nname = 'scripted'\nbase_url = '{url}/v1'\nrequires_openai_auth = true\n"
            );
            write_file(&setup.resolve_path("home/.codex/config.toml"), &config);
            setup.with_env_var("CODEX_REFRESH_TOKEN_URL_OVERRIDE", &format!("{url}/oauth/token"))
        }
        Preset::Opencode => setup
            .with_env_var(
                "OPENCODE_CONFIG_CONTENT",
                &json!({ "model": "openai/gpt-5.4", "enabled_providers": ["openai"] }).to_string(),
            )
            .with_env_var("OPENCODE_DISABLE_MODELS_FETCH", "1")
            .with_env_var("OPENCODE_DISABLE_AUTOUPDATE", "1"),
        Preset::Gemini => unreachable!("Gemini CLI keeps its refresh token"),
    }
}
