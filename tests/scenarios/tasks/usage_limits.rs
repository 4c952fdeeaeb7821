//! A subscription's usage limit holds its runtime until the reset time.

use chrono::{TimeDelta, Utc};
use serde_json::json;
use threadcrew::domain::{Time, TimeZone};

use crate::{
    on_every_platform,
    support::{agent::Turn, *},
};

on_every_platform! {
    running_tasks_resume_at_reset_time_after_restart,
    held_turns_wait_until_user_ends_hold,
    fallback_works_until_hold_ends,
    only_valid_structured_reset_time_holds_runtime,
}

const QUOTA_EXHAUSTED: i32 = -32003;
const LIMIT_TEXT: &str = "You have hit your limit";

async fn fail_with_usage_limit(turn: Turn, resets_at: Time) {
    turn.finish_with_error_data(QUOTA_EXHAUSTED, LIMIT_TEXT, json!({ "resetsAt": resets_at })).await;
}

async fn running_tasks_resume_at_reset_time_after_restart(chat: FakePlatform) {
    let config = "projects.web.max_tasks = 8\ntimezone = 'Asia/Tokyo'";
    let mut harness = Setup::new(chat).await.with_config(config).start_harness().await;
    let mut turns = Vec::new();
    for number in 1..=8 {
        let task = harness.assign_task(&format!("Write part {number} of the theme")).await;
        turns.push(harness.wait_for_builder_turn(&task).await);
    }
    let resets_at = Utc::now() + TimeDelta::hours(4);
    for turn in turns {
        fail_with_usage_limit(turn, resets_at).await;
    }
    let local_time = TimeZone::from_name("Asia/Tokyo").unwrap().format_time(resets_at);
    let expected_text = format!("is at its usage limit until {local_time} (Asia/Tokyo)");
    harness.expect_message_matching("the notice", |message| message.text.contains(&expected_text)).await;
    harness.wait_until_idle(0).await;
    harness.restart().await;
    assert_contains(&harness.run_slash_command("status", &[]).await, &expected_text);
    assert_contains(&harness.run_slash_command("why", &[("task", "T8")]).await, &expected_text);
    harness.assert_no_more_messages().await;
    assert_eq!(harness.agents.count_prompts(), 8);

    // Moves the reset time close, so that it passes without any event.
    harness.kill_process().await;
    let sql = "UPDATE key_values SET data = json_set(data, '$.usage_limits.scripted', ?) WHERE key = 'global_state'";
    let resets_at = (Utc::now() + TimeDelta::seconds(2)).to_rfc3339();
    sqlx::query(sql).bind(resets_at).execute(&mut harness.open_database().await).await.unwrap();
    harness.start_process().await;
    let mut resumed_turns = Vec::new();
    for _ in 0..8 {
        resumed_turns.push(harness.wait_for_turn("builder").await);
    }
    assert!(resumed_turns.iter().all(|turn| turn.previous_prompt_count == 1), "expected the same sessions");
}

async fn held_turns_wait_until_user_ends_hold(chat: FakePlatform) {
    let config = "limits = { concurrent_turns = 1, daily_usd = 'off', task_usd = 'off' }";
    let harness = Setup::new(chat).await.with_config(config).start_harness().await;
    let (thread, turn) = ask_architect(&harness, "is it dark?").await;
    harness.start_thread("@architect is it light?");
    harness.wait_until_idle(2).await;
    let meter = json!({ "meterId": "primary", "status": "exceeded", "resetsAt": Utc::now() + TimeDelta::hours(4) });
    let params = json!({ "pools": [{ "poolId": "codex", "meters": [meter] }] });
    turn.print_line(&json!({ "jsonrpc": "2.0", "method": "quota/status_update", "params": params }).to_string()).await;
    turn.finish_with_error_data(QUOTA_EXHAUSTED, LIMIT_TEXT, json!(null)).await;
    harness.expect_notice(&thread, "is at its usage limit until").await;

    let new_thread = harness.start_thread("@architect is it blue?");
    harness.expect_reaction(new_thread.thread.as_ref().unwrap(), "👀").await;
    harness.assert_no_more_messages().await;
    assert_eq!(harness.agents.count_prompts(), 1);

    harness.send_message("ana", &new_thread, "!continue");
    for _ in 0..3 {
        harness.wait_for_turn("architect").await.finish_with_text("NO_REPLY").await;
    }
}

async fn fallback_works_until_hold_ends(chat: FakePlatform) {
    let setup = Setup::new(chat).await;
    let config = format!("runtimes.other.command = {:?}", setup.agents.get_command());
    let setup = setup.with_config(&config).with_agent("builder", "role: builder\nfallback: spare");
    let (harness, task, builder) =
        start_harness_with_task(setup.with_agent("spare", "role: builder\nruntime: other")).await;
    builder.write_file("draft.css", "dark\n").await;
    fail_with_usage_limit(builder, Utc::now() + TimeDelta::hours(4)).await;
    harness.expect_notice(&task, "Until then, spare takes over from builder.").await;
    let spare = harness.wait_for_turn("spare").await;
    assert_contains(&spare.prompt, "Add a dark theme.");
    harness.submit_work(&task, spare, "dark.css").await;

    // The reviewer has no fallback.
    harness.expect_notice(&task, "Over to qa.").await;
    harness.wait_until_idle(0).await;
    assert_eq!(harness.agents.count_prompts(), 2);
    assert_contains(&harness.run_slash_command("resume", &[]).await, "The crew is working again.");
    harness.submit_review(&task, harness.wait_for_turn("qa").await, "changes", "Use variables.").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "Use variables.");
    harness.complete_task(&task, builder, "variables.css").await;
    harness.expect_card(&task, "builder · complete").await;
    assert_eq!(
        harness.project.list_files(TASK_BRANCH),
        ["README.md", "dark.css", "draft.css", "theme.css", "variables.css"]
    );
}

#[tokio::test]
async fn held_task_releases_its_slot_to_another_runtime() {
    let setup = Setup::for_discord().await;
    let config = format!("projects.web.max_tasks = 1\nruntimes.other.command = {:?}", setup.agents.get_command());
    let harness = setup.with_config(&config).with_agent("spare", "role: builder\nruntime: other").start_harness().await;
    harness.run_slash_command("assign", &[("task", "142"), ("agent", "builder")]).await;
    let builder = harness.wait_for_turn("builder").await;
    harness.run_slash_command("assign", &[("task", "Light mode"), ("agent", "spare")]).await;
    fail_with_usage_limit(builder, Utc::now() + TimeDelta::hours(4)).await;
    assert_contains(&harness.wait_for_turn("spare").await.prompt, "Light mode");
}

#[tokio::test]
async fn hold_that_starts_in_dm_is_announced_in_summary_channel() {
    let harness = TestHarness::start_with_config("").await;
    harness.send_message("ana", &ChatAddress::from_channel("dm:ana"), "hello");
    fail_with_usage_limit(harness.wait_for_turn("lead").await, Utc::now() + TimeDelta::hours(4)).await;
    harness.expect_notice(&get_general_channel(), "is at its usage limit until").await;
}

async fn only_valid_structured_reset_time_holds_runtime(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("limits.retry_seconds = 0.01").start_harness().await;
    for offset in [TimeDelta::hours(-1), TimeDelta::days(3650)] {
        let (thread, turn) = ask_architect(&harness, "is it dark?").await;
        fail_with_usage_limit(turn, Utc::now() + offset).await;
        harness.expect_notice(&thread, "then trying again").await;
        harness.respond_as_agent(&thread, "architect", "Not yet.").await;
    }
    let thread = harness.start_thread("@architect is it dark?");
    let text = format!("{LIMIT_TEXT}. Error -32003, resetsAt {}", (Utc::now() + TimeDelta::hours(4)).to_rfc3339());
    harness.respond_as_agent(&thread, "architect", &text).await;
    harness.start_conversation().await;
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn account_error_pauses_immediately_with_fix() {
    let harness = TestHarness::start_with_config("").await;
    for (error_kind, expected_fix) in [
        ("oauth_org_not_allowed", "ask its administrator"),
        ("account_on_hold", "resolve that with the provider"),
        ("verification_required", "complete the verification"),
        ("cloud_credential_error", "renew them"),
        ("model_not_found", "correct or remove"),
    ] {
        let (thread, turn) = ask_architect(&harness, "is it dark?").await;
        turn.finish_with_error_data(-32603, "API Error", json!({ "errorKind": error_kind })).await;
        assert_contains(&harness.expect_notice(&thread, "Paused: architect ").await.text, expected_fix);
    }
    harness.assert_no_more_messages().await;
}
