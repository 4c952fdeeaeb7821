//! Runs the real agent of each of the four presets against a scripted model.

use std::sync::Arc;

use rustix::process::Signal;
use serde_json::json;
use threadcrew::config::Preset;

use crate::support::{
    discord::FakeDiscord,
    model::{ModelAction, ScriptedModel, use_real_agent},
    *,
};

macro_rules! with_every_preset {
    ($($scenario:ident,)*) => {
        with_every_preset!(@ claude Claude $($scenario)*);
        with_every_preset!(@ codex Codex $($scenario)*);
        with_every_preset!(@ gemini Gemini $($scenario)*);
        with_every_preset!(@ opencode Opencode $($scenario)*);
    };
    (@ $module:ident $preset:ident $($scenario:ident)*) => {
        mod $module {$(
            #[tokio::test]
            #[ignore = "needs the real agent on the PATH"]
            async fn $scenario() {
                super::$scenario(super::Preset::$preset).await;
            }
        )*}
    };
}
pub(super) use with_every_preset;

with_every_preset! {
    task_is_implemented_checked_and_reviewed,
    shell_command_requires_permission_if_set_to_ask,
    conversation_is_read_only_and_resumes_after_restart,
    stop_terminates_command_and_preserves_session,
    resumed_session_reports_only_new_usage,
    background_server_is_terminated_before_check,
    steered_turn_retains_task_prompt,
    rejected_api_key_produces_login_hint,
    unknown_model_error_pauses_thread,
    rate_limited_turn_is_retried,
}

const CHECK_COMMAND: &str = "sh test.sh";
const LIGHT_CSS: &str = "body { color: black }";
const DARK_CSS: &str = "body { color: white }";

async fn start_harness(preset: Preset, settings: &str) -> (TestHarness, ScriptedModel) {
    let model = ScriptedModel::start(preset).await;
    let setup = Setup::new(Arc::new(FakeDiscord::start().await))
        .await
        .with_config(&format!("projects.web.check = '{CHECK_COMMAND}'\n{settings}"));
    setup.project.commit_files(&[("test.sh", "grep -q white theme.css && echo '1 test passed'\n")]);
    (use_real_agent(setup, preset, &model).start_harness().await, model)
}

async fn task_is_implemented_checked_and_reviewed(preset: Preset) {
    let (harness, model) = start_harness(preset, "").await;
    let task = harness.assign_task("142").await;

    let builder = model.wait_for_request("builder").await;
    assert_contains(&builder.get_latest_input(), "Add a dark theme.");
    builder.respond_with_action(ModelAction::Read("theme.css"));
    let builder = model.wait_for_request("builder").await;
    assert_contains(&builder.get_latest_input(), LIGHT_CSS);
    builder.respond_with_action(ModelAction::Edit { path: "theme.css", old: LIGHT_CSS, new: DARK_CSS });
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell(CHECK_COMMAND));
    let builder = model.wait_for_request("builder").await;
    assert_contains(&builder.get_latest_input(), "1 test passed");
    builder.respond_with_action(ModelAction::McpTool("inbox_complete", json!({ "result": "The text is white now." })));
    let builder = model.wait_for_request("builder").await;
    assert_contains(&builder.get_latest_input(), "Recorded.");
    builder.respond_with_text("Made it dark.");
    assert_eq!(
        harness.expect_message(&task, "builder", "Made it dark.").await.text,
        "Made it dark.\n\nThe text is white now."
    );

    harness.expect_notice(&task, "Check passed: sh test.sh").await;
    let qa = model.wait_for_request("qa").await;
    let diff_command = format!("git diff {}", extract_between(&qa.get_latest_input(), "`git diff ", "`"));
    qa.respond_with_action(ModelAction::Shell(&diff_command));
    let qa = model.wait_for_request("qa").await;
    assert_contains(&qa.get_latest_input(), DARK_CSS);
    qa.respond_with_action(ModelAction::McpTool(
        "review",
        json!({ "verdict": "approve", "notes": "The test passes." }),
    ));
    model.wait_for_request("qa").await.respond_with_text("LGTM.");

    harness.expect_summary(&task, "✅ #142 complete").await;
    harness.project.run_git(&["checkout", "-q", TASK_BRANCH]);
    assert!(
        std::process::Command::new("sh")
            .arg("test.sh")
            .current_dir(&harness.project.path)
            .output()
            .unwrap()
            .status
            .success()
    );
}

async fn shell_command_requires_permission_if_set_to_ask(preset: Preset) {
    let model = ScriptedModel::start(preset).await;
    let setup = Setup::for_discord().await.with_permission_requests();
    let harness = use_real_agent(setup, preset, &model).start_harness().await;
    let task = harness.assign_task("142").await;
    let (command, created_path) = ("touch created", harness.resolve_path("state/work/web/tasks/1/created"));

    model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell(command));
    let request = harness.expect_notice(&task, "builder asks to run:").await;
    assert_contains(&request.text, &format!("\n{command}\n"));
    harness.click_button("ana", &request, "Deny").await;
    let builder = model.wait_for_request("builder").await;
    assert!(!created_path.exists());

    builder.respond_with_action(ModelAction::Shell(command));
    harness.click_button("ana", &harness.expect_notice(&task, "builder asks to run:").await, "Once").await;
    model.wait_for_request("builder").await;
    assert!(created_path.exists());
}

async fn conversation_is_read_only_and_resumes_after_restart(preset: Preset) {
    let (mut harness, model) = start_harness(preset, "").await;
    let thread = harness.start_thread("@architect what colour is the text?");

    let architect = model.wait_for_request("architect").await;
    let path =
        format!("{}/theme.css", extract_between(&architect.body.to_string(), "tracked files are in ", ". You can"));
    architect.respond_with_action(ModelAction::Read(&path));
    let architect = model.wait_for_request("architect").await;
    assert_contains(&architect.get_latest_input(), LIGHT_CSS);
    architect.respond_with_action(ModelAction::Edit { path: &path, old: LIGHT_CSS, new: DARK_CSS });
    model.wait_for_request("architect").await.respond_with_action(ModelAction::Shell(&format!("rm {path}")));
    model.wait_for_request("architect").await.respond_with_text("It is pitch black.");
    harness.expect_message(&thread, "architect", "It is pitch black.").await;
    assert_eq!(std::fs::read_to_string(&path).unwrap().trim(), LIGHT_CSS);

    harness.wait_until_idle(0).await;
    harness.restart().await;
    harness.send_message("ana", &thread, "Are you sure?");
    let architect = model.wait_for_request("architect").await;
    assert!(
        architect.contains_text("It is pitch black.") && !architect.get_latest_input().contains("what colour"),
        "the session was not resumed"
    );
    architect.respond_with_action(ModelAction::McpTool("remember", json!({ "fact": "The text is black." })));
    model.wait_for_request("architect").await.respond_with_text("Quite sure.");
    harness.expect_notice(&thread, "The text is black.").await;
    assert_eq!(harness.expect_message(&thread, "architect", "Quite sure.").await.text, "Quite sure.");
}

async fn stop_terminates_command_and_preserves_session(preset: Preset) {
    let (harness, model) = start_harness(preset, "").await;
    harness.project.commit_files(&[("test.sh", "exec tail -f theme.css\n")]);
    let task = harness.assign_task("142").await;
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell(CHECK_COMMAND));
    let command_pid = processes::wait_for_process("tail", &harness.resolve_path("state/work/web/tasks/1")).await;

    harness.send_message("ana", &task, "!stop");
    harness.expect_notice(&task, "Stopped").await;
    assert!(!processes::is_running(command_pid));

    harness.send_message("ana", &task, "Never mind the test.");
    let builder = loop {
        // Codex sends further model requests while a command is running.
        let request = model.wait_for_request("builder").await;
        if request.get_latest_input().contains("Never mind the test.") {
            break request;
        }
    };
    assert!(builder.contains_text("Add a dark theme."));
    builder.respond_with_text("Understood.");
    harness.expect_message(&task, "builder", "Understood.").await;
}

async fn background_server_is_terminated_before_check(preset: Preset) {
    let (harness, model) = start_harness(preset, "").await;
    // Only the first run of the script, by the builder, starts the server.
    let server_script = "mkdir .started && { nohup tail -f theme.css >/dev/null 2>&1 & }\nfalse\n";
    harness.project.commit_files(&[("test.sh", server_script), (".gitignore", ".started\n")]);
    let task = harness.assign_task("142").await;
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell(CHECK_COMMAND));
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Read("theme.css"));
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Edit {
        path: "theme.css",
        old: LIGHT_CSS,
        new: DARK_CSS,
    });
    model
        .wait_for_request("builder")
        .await
        .respond_with_action(ModelAction::McpTool("inbox_complete", json!({ "result": "Done." })));
    model.wait_for_request("builder").await.respond_with_text("Made it dark.");

    harness.expect_notice(&task, "Check failed").await;
    assert!(model.wait_for_request("builder").await.contains_text("Made it dark."), "the session lost its history");
    assert_eq!(processes::find_process("tail", &harness.resolve_path("state/work/web/tasks/1")), None);
}

async fn steered_turn_retains_task_prompt(preset: Preset) {
    let (harness, model) = start_harness(preset, "").await;
    let task = harness.assign_task("142").await;
    let _pending_request = model.wait_for_request("builder").await;
    harness.send_message("ana", &task, "!steer Use variables.");
    let builder = model.wait_for_request("builder").await;
    assert!(
        builder.contains_text("Use variables.") && builder.contains_text("Add a dark theme."),
        "{}",
        builder.get_latest_input()
    );
}

#[tokio::test]
#[ignore = "needs the real agent on the PATH"]
async fn claude_stops_mid_turn_at_cost_limit() {
    let (harness, model) = start_harness(Preset::Claude, "limits.task_usd = 0.01").await;
    let task = harness.assign_task("142").await;
    for _ in 0..2 {
        let mut pause = std::pin::pin!(harness.expect_notice(&task, "and the limit is $0.01"));
        let mut call_count = 0;
        let pause = loop {
            tokio::select! {
                pause = &mut pause => break pause,
                request = model.wait_for_any_request() => request.respond_with_action(ModelAction::Read("theme.css")),
            }
            call_count += 1;
        };
        assert!((2..=4).contains(&call_count), "{call_count} calls");
        harness.click_button("ana", &pause, "Continue").await;
    }
}

#[tokio::test]
#[ignore = "needs the real agent on the PATH"]
async fn claude_continues_turn_after_each_renewal() {
    // Every share is one cent, which pays for two or three model requests.
    let (harness, model) = start_harness(Preset::Claude, "limits = { daily_usd = 1, concurrent_turns = 1000 }").await;
    let task = harness.assign_task("142").await;
    let (mut renewal_count, mut response) = (0, std::pin::pin!(harness.expect_message(&task, "builder", "Done.")));
    let response = loop {
        let request = tokio::select! {
            response = &mut response => break response,
            request = model.wait_for_any_request() => request,
        };
        renewal_count += u32::from(request.get_latest_input().contains("Continue from where you stopped"));
        // The model repeats a call whose result is not in its history.
        match (1..=8).find(|number| !request.contains_text(&format!("Result {number}."))) {
            Some(number) => request.respond_with_action(ModelAction::Shell(&format!("printf 'Result %s.' {number}"))),
            None if request.contains_text("\"Done.\"") => request.respond_with_text("NO_REPLY"),
            None => request.respond_with_text("Done."),
        }
    };
    assert!(renewal_count > 1, "{renewal_count} renewals");
    assert_eq!(response.text, "Done.");
}

async fn resumed_session_reports_only_new_usage(preset: Preset) {
    let (mut harness, model) = start_harness(preset, "").await;
    let thread = harness.start_thread("@architect hello");
    model.wait_for_request("architect").await.respond_with_text("One call.");
    harness.expect_message(&thread, "architect", "One call.").await;
    let usage_per_call = query_total_usage(&harness).await;

    harness.stop_with_signal(Signal::TERM).await;
    harness.start_process().await;
    harness.send_message("ana", &thread, "Note two things.");
    for fact in ["It is dark.", "It is late."] {
        model
            .wait_for_request("architect")
            .await
            .respond_with_action(ModelAction::McpTool("remember", json!({ "fact": fact })));
    }
    model.wait_for_request("architect").await.respond_with_text("Three more.");
    harness.expect_message(&thread, "architect", "Three more.").await;

    let call_count = query_total_usage(&harness).await / usage_per_call;
    assert!((call_count - 4.0).abs() < 0.01, "charged for {call_count} calls");
}

/// Returns the total usage: in US dollars if the agent reports cost, otherwise in tokens.
async fn query_total_usage(harness: &TestHarness) -> f64 {
    harness.wait_until_idle(0).await;
    let sql = "SELECT coalesce(sum(usd), total(tokens)) FROM turns";
    sqlx::query_scalar(sql).fetch_one(&mut harness.open_database().await).await.unwrap()
}

async fn rejected_api_key_produces_login_hint(preset: Preset) {
    let (harness, model) = start_harness(preset, "").await;
    let thread = harness.start_thread("@architect hello");
    let post = fail_requests_until(&model, 401, "Invalid API key", harness.expect_notice(&thread, "architect ")).await;
    assert_contains(&post.text, "is not logged in");
    assert_contains(&post.text, preset.get_login_hint());
}

async fn unknown_model_error_pauses_thread(preset: Preset) {
    let (harness, model) = start_harness(preset, "").await;
    let thread = harness.start_thread("@architect hello");
    fail_requests_until(&model, 400, "The model does not exist", harness.expect_notice(&thread, "Paused: architect "))
        .await;
}

async fn rate_limited_turn_is_retried(preset: Preset) {
    let (harness, model) = start_harness(preset, "limits.retry_seconds = 2").await;
    for error_message in ["Slow down", "Rate limit exceeded for api_key: made-up"] {
        let thread = harness.start_thread("@architect hello");
        let post = fail_requests_until(&model, 429, error_message, harness.expect_notice(&thread, "architect ")).await;
        assert_contains(&post.text, "got a temporary error from its model's provider");

        model.wait_for_request("architect").await.respond_with_text("Hello again.");
        assert_eq!(harness.expect_message(&thread, "architect", "Hello again.").await.text, "Hello again.");
    }
}

#[tokio::test]
#[ignore = "needs the real agent on the PATH"]
async fn claude_waits_for_usage_limit_reset() {
    let model = ScriptedModel::start(Preset::Claude).await;
    let mut setup = use_real_agent(Setup::for_discord().await, Preset::Claude, &model);
    // Claude Code reports a reset time only with a subscription's login.
    setup.environment.remove("ANTHROPIC_API_KEY");
    run_usage_limit_scenario(setup.with_env_var("CLAUDE_CODE_OAUTH_TOKEN", "made-up-login"), &model).await;
}

#[tokio::test]
#[ignore = "needs the real agent on the PATH"]
async fn codex_waits_for_usage_limit_reset() {
    let model = ScriptedModel::start(Preset::Codex).await;
    run_usage_limit_scenario(use_real_agent(Setup::for_discord().await, Preset::Codex, &model), &model).await;
}

async fn run_usage_limit_scenario(setup: Setup, model: &ScriptedModel) {
    let harness = setup.with_config("timezone = 'UTC'\nlimits.retry_seconds = 0.1").start_harness().await;
    let thread = harness.start_thread("@architect hello");
    let resets_at = chrono::Utc::now() + chrono::TimeDelta::hours(4);
    let local_time = threadcrew::domain::TimeZone::UTC.format_time(resets_at);
    let expected_text = format!("is at its usage limit until {local_time}");
    let mut notice = std::pin::pin!(harness.expect_notice(&thread, &expected_text));
    // Claude Code occasionally omits the reset time from an error, in which case the retry gets it.
    loop {
        tokio::select! {
            _ = &mut notice => break,
            request = model.wait_for_any_request() => request.respond_with_usage_limit(resets_at),
        }
    }

    harness.send_message("ana", &thread, "!continue");
    model.wait_for_request("architect").await.respond_with_text("Hello again.");
    assert_eq!(harness.expect_message(&thread, "architect", "Hello again.").await.text, "Hello again.");
    let is_error_text = |message: &SentMessage| message.author == "architect" && message.text.contains("limit");
    assert!(!harness.chat.get_record().read_state(|record| record.messages.iter().any(is_error_text)));
}

/// Responds to every model request with `status` and `error_message` until `post` resolves.
async fn fail_requests_until(
    model: &ScriptedModel,
    status: u16,
    error_message: &str,
    post: impl Future<Output = SentMessage>,
) -> SentMessage {
    let mut post = std::pin::pin!(post);
    loop {
        tokio::select! {
            post = &mut post => return post,
            request = model.wait_for_any_request() => request.respond_with_error(status, error_message),
        }
    }
}

fn extract_between(text: &str, prefix: &str, suffix: &str) -> String {
    let parts = text.split_once(prefix).and_then(|(_, rest)| rest.split_once(suffix));
    parts.unwrap_or_else(|| panic!("no `{prefix}` in {text}")).0.to_owned()
}
