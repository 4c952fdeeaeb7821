//! The connections that the real agents make by themselves. An upstream proxy rejects every one that is allowed.
#![cfg(target_os = "linux")]

use std::fs;

use threadcrew::config::Preset;

use crate::support::{
    http_server::TestServer,
    model::{ModelAction, ScriptedModel, use_real_agent},
    *,
};

const QUESTION: &str = "tried to connect to a host that is not allowed";

/// Removes the settings with which [`use_real_agent`] switches off telemetry and update checks.
fn restore_default_traffic(setup: &mut Setup) {
    setup.environment.retain(|name, _| !name.contains("_DISABLE_"));
    let replacements = [
        (
            ".codex/config.toml",
            "check_for_update_on_startup = false\nanalytics.enabled = false\nfeatures.plugins = false\n",
            "",
        ),
        (".gemini/settings.json", r#""usageStatisticsEnabled":false"#, ""),
        (".gemini/settings.json", r#""enableAutoUpdate":false"#, r#""enableAutoUpdate":true"#),
    ];
    for (name, old_text, new_text) in replacements {
        let path = setup.resolve_path("home").join(name);
        if let Ok(settings) = fs::read_to_string(&path) {
            assert_contains(&settings, old_text);
            fs::write(path, settings.replace(old_text, new_text)).unwrap();
        }
    }
}

async fn assert_only_commands_cause_questions(preset: Preset) {
    let (model, upstream) = (ScriptedModel::start(preset).await, TestServer::start("127.0.0.1").await);
    let mut setup = use_real_agent(Setup::for_discord().await, preset, &model);
    restore_default_traffic(&mut setup);
    let setup =
        setup.with_env_var("HTTP_PROXY", &upstream.format_url()).with_env_var("HTTPS_PROXY", &upstream.format_url());
    let harness = setup.with_env_var("NO_PROXY", "127.0.0.1").start_harness().await;
    let list_questions = || -> Vec<String> {
        let list_texts = |messages: &[SentMessage]| Vec::from_iter(messages.iter().map(|message| message.text.clone()));
        let texts = harness.chat.get_record().read_state(|record| list_texts(&record.messages));
        texts.into_iter().filter(|text| text.contains(QUESTION)).collect()
    };

    let task = harness.assign_task("142").await;
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell("ls"));
    let builder = model.wait_for_request("builder").await;
    let thread = harness.start_thread("@lead hello");
    model.wait_for_request("lead").await.respond_with_text("Hello.");
    harness.expect_message(&thread, "lead", "Hello.").await;
    harness.wait_until_idle(1).await;
    assert_eq!(list_questions(), [""; 0]);

    builder.respond_with_action(ModelAction::Shell("curl -s http://github.com/ http://registry.npmjs.org/"));
    assert_contains(&model.wait_for_request("builder").await.get_latest_input(), "github.com is not an allowed host");
    harness.expect_notice(&task, "github.com").await;
    harness.expect_notice(&task, "registry.npmjs.org").await;
    assert_eq!(list_questions().len(), 2);
}

macro_rules! test_presets {
    ($($name:ident: $preset:ident),*) => {$(
        #[tokio::test]
        #[ignore = "needs bubblewrap, curl and the real agent on the PATH"]
        async fn $name() {
            assert_only_commands_cause_questions(Preset::$preset).await;
        }
    )*};
}

test_presets!(claude: Claude, codex: Codex, gemini: Gemini, opencode: Opencode);
