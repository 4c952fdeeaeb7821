//! Turn failures: each one is retried or reported.

use crate::{on_every_platform, support::*};

on_every_platform! {
    provider_rate_limit_is_retried_with_one_notice,
    third_failure_pauses_task_and_mentions_requester,
    fallback_agent_replaces_failing_agent,
    prompt_rejected_by_model_is_not_resent,
    prompt_reports_submission_discarded_by_failed_turn,
    stalled_turn_is_reported_and_does_not_block_other_threads,
}

async fn provider_rate_limit_is_retried_with_one_notice(chat: FakePlatform) {
    let mut harness = Setup::new(chat).await.with_config("limits.retry_seconds = 0.05").start_harness().await;
    let task = harness.assign_task("142").await;
    harness.wait_for_builder_turn(&task).await.finish_with_error(429, "Quota exceeded").await;
    harness.expect_notice(&task, "then trying again").await;
    for _ in 0..3 {
        harness.wait_for_turn("builder").await.finish_with_error(429, "Quota exceeded").await;
    }
    harness.wait_for_turn("builder").await;
    harness.restart().await;
    harness.expect_notice(&task, "I was restarted").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn third_failure_pauses_task_and_mentions_requester(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let mut builder = harness.wait_for_builder_turn(&task).await;
    let session = builder.session.clone();
    for _ in 0..2 {
        builder.crash_process().await;
        harness.expect_notice(&task, "Trying again.").await;
        builder = harness.wait_for_turn("builder").await;
        assert_eq!(builder.session, session);
    }
    builder.finish_with_error(-32603, "Internal error").await;
    let pause_notice = harness.expect_notice(&task, "@ana Paused: builder failed 3 times").await;
    harness.expect_summary(&task, "⏸️ #142 needs you: builder failed 3 times").await;
    harness.assert_no_more_messages().await;

    harness.click_button("ana", &pause_notice, "Continue").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
}

async fn fallback_agent_replaces_failing_agent(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("limits.retry_seconds = 0.01");
    let setup = setup.with_agent("builder", "role: builder\nfallback: spare");
    let harness = setup.with_agent("spare", "role: builder\nfallback: builder").start_harness().await;
    let task = harness.assign_task("142").await;
    for _ in 0..3 {
        harness.wait_for_turn("builder").await.finish_with_error(429, "Quota exceeded").await;
    }
    harness.expect_notice(&task, "spare takes over.").await;
    let fallback_turn = harness.wait_for_turn("spare").await;
    assert_contains(&fallback_turn.prompt, "Add a dark theme.");
    harness.complete_task(&task, fallback_turn, "dark.css").await;
    harness.expect_card(&task, "spare · complete").await;
}

async fn stalled_turn_is_reported_and_does_not_block_other_threads(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("limits.stall_minutes = 0.05").start_harness().await;
    let stalled_thread = harness.start_thread("@crew build everything");
    let turn = harness.wait_for_turn("lead").await;
    turn.start_tool_call("Building").await;
    harness.send_message("ana", &stalled_thread, "still there?");
    let other_thread = harness.start_thread("@architect hello");

    let (_, retry_prompt) = tokio::join!(
        harness.respond_as_agent(&other_thread, "architect", "Hello."),
        harness.respond_as_agent(&stalled_thread, "lead", "Back.")
    );
    assert_contains(&retry_prompt, "still there?");
    harness.expect_notice(&stalled_thread, "Trying again.").await;
}

async fn prompt_rejected_by_model_is_not_resent(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "Kill the children");
    harness.wait_for_turn("lead").await.finish_with_refusal().await;
    harness.expect_notice(&thread, "lead was refused by its model").await;
    harness.send_message("ana", &thread, "End the child processes");
    let prompt = harness.respond_as_agent(&thread, "lead", "Done.").await;
    assert_contains(&prompt, "End the child processes");
    assert_not_contains(&prompt, "Kill");
}

async fn prompt_reports_submission_discarded_by_failed_turn(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.call_tool("inbox_complete", serde_json::json!({ "result": "Done." })).await.unwrap();
    builder.finish_with_error(402, "No credit").await;
    harness.click_button("ana", &harness.expect_notice(&task, "has no credit").await, "Continue").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "cut short");
    assert_contains(&builder.prompt, "tools were discarded");
}
