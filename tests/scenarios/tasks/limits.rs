//! Cost limits and time limits.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    task_pauses_at_cost_limit,
    turn_result_is_applied_after_exceeding_cost_limit,
    daily_cost_limit_holds_all_threads,
    continue_does_not_extend_unrelated_limit,
    task_pauses_at_time_limit,
}

async fn task_pauses_at_cost_limit(chat: FakePlatform) {
    let (mut harness, task, builder) =
        start_harness_with_task(Setup::new(chat).await.with_config("limits.task_usd = 1")).await;
    for _ in 0..3 {
        builder.report_cost(0.40).await;
    }
    builder.wait_for_cancel().await;
    let pause_notice = harness.expect_notice(&task, "this task has spent $1.20, and the limit is $1.00.").await;
    harness.expect_summary(&task, "⏸️ #142 needs you: its money limit is reached").await;
    harness.restart().await;

    harness.send_message("ana", &task, "Keep it small.");
    harness.expect_notice(&task, "only Continue lifts a money limit").await;
    harness.assert_no_more_messages().await;

    harness.click_button("ana", &pause_notice, "Continue").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "Keep it small.");
    builder.report_cost(0.40).await;
    assert!(harness.complete_task(&task, builder, "dark.css").await.text.ends_with("$1.60"));
    let usage = harness.run_slash_command("usage", &[("task", "142")]).await;
    assert_contains(&usage, ": $1.60 in ");
    assert_contains(&usage, "builder: $1.60 in ");
    assert_not_contains(usage.split("qa: ").nth(1).unwrap(), "$");
}

async fn turn_result_is_applied_after_exceeding_cost_limit(chat: FakePlatform) {
    let (harness, task, builder) =
        start_harness_with_task(Setup::new(chat).await.with_config("limits.task_usd = 1")).await;
    harness.submit_work(&task, builder, "dark.css").await;
    let qa = harness.wait_for_turn("qa").await;
    qa.call_tool("review", json!({ "verdict": "approve", "notes": "LGTM." })).await.unwrap();
    qa.ignore_cancel();
    qa.report_cost(1.5).await;
    qa.finish().await;
    assert!(harness.expect_summary(&task, "✅").await.text.ends_with("$1.50"));
}

async fn daily_cost_limit_holds_all_threads(chat: FakePlatform) {
    let (harness, task, builder) =
        start_harness_with_task(Setup::new(chat).await.with_config("limits.daily_usd = 2")).await;
    builder.report_cost(2.5).await;
    builder.wait_for_cancel().await;
    let pause_notice = harness.expect_notice(&task, "the crew has spent $2.50 today").await;
    harness.expect_summary(&task, "today's money limit").await;
    let thread = harness.start_thread("@crew hello");
    harness.expect_reaction(thread.thread.as_ref().unwrap(), "👀").await;
    harness.assert_no_more_messages().await;
    assert_contains(&harness.run_slash_command("status", &[]).await, "Today's money limit is reached.");
    harness.send_message("ana", &thread, "!why");
    harness.expect_notice(&thread, "or the next day, because today's money limit is reached").await;

    harness.send_message("ana", &thread, "!continue");
    harness.respond_as_agent(&thread, "lead", "Hello.").await;
    harness.wait_for_turn("builder").await;
    harness.expect_buttons_removed(&pause_notice, "The limit no longer applies.").await;
}

async fn continue_does_not_extend_unrelated_limit(chat: FakePlatform) {
    let (harness, task, builder) =
        start_harness_with_task(Setup::new(chat).await.with_config("limits.daily_usd = 2")).await;
    let thread = harness.start_thread("@crew hello");
    let lead = harness.wait_for_turn("lead").await;
    harness.send_message("ana", &thread, "!stop");
    lead.wait_for_cancel().await;
    let stop_notice = harness.expect_notice(&thread, "Stopped by ana").await;
    builder.report_cost(2.5).await;
    harness.expect_notice(&task, "the crew has spent $2.50 today").await;

    harness.click_button("ana", &stop_notice, "Continue").await;
    harness.send_message("ana", &thread, "!why");
    harness.expect_notice(&thread, "today's money limit is reached").await;
    assert_eq!(harness.agents.count_prompts(), 2);
}

async fn task_pauses_at_time_limit(chat: FakePlatform) {
    let mut harness = Setup::new(chat).await.with_config("limits.task_minutes = 0.02").start_harness().await;
    let task = harness.assign_task("142").await;
    harness.expect_message(&task, "builder", "On it.").await;
    let pause_notice = harness.expect_notice(&task, "and the limit is 1 s. Continue allows another 1 s.").await;
    harness.expect_summary(&task, "its time limit is reached").await;
    assert_eq!(
        (harness.agents.count_prompts(), harness.agents.list_pending_prompts()),
        (1, Vec::new()),
        "expected the only turn to be cancelled"
    );
    harness.assert_no_more_messages().await;

    harness.merge_config("limits.task_minutes = 'off'");
    harness.restart().await;
    harness.click_button("ana", &pause_notice, "Continue").await;
    harness.wait_for_turn("builder").await.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
}
