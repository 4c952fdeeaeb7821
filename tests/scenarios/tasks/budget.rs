//! Reservations of the daily budget, and the allowance of an agent that enforces one.

use serde_json::json;

use crate::{
    on_every_platform,
    support::{agent::Turn, *},
};

on_every_platform! {
    parallel_conversations_spend_at_most_daily_limit,
    queued_turns_do_not_start_after_daily_limit,
    renewal_keeps_response_and_tool_calls,
    renewal_closes_open_permission_request,
    conversation_pauses_at_task_limit,
}

/// Runs the scripted agent as the `claude` preset, which passes `maxBudgetUsd`.
async fn configure_claude_preset(chat: FakePlatform, limits: &str) -> Setup {
    let setup = Setup::new(chat).await;
    let command = setup.agents.get_command();
    setup.with_config(&format!("runtime = 'claude'\nruntimes.claude.command = {command:?}\n[limits]\n{limits}"))
}

async fn expect_daily_limit_notice(harness: &TestHarness) -> SentMessage {
    harness.expect_message_matching("the daily limit", |message| message.text.contains("the crew has spent")).await
}

async fn wait_for_turns(harness: &TestHarness, turn_count: usize) -> Vec<Turn> {
    let mut turns = Vec::new();
    for _ in 0..turn_count {
        turns.push(harness.wait_for_turn("architect").await);
    }
    turns
}

fn count_messages_containing(harness: &TestHarness, text: &str) -> usize {
    let record = harness.chat.get_record();
    record.read_state(|record| record.messages.iter().filter(|message| message.text.contains(text)).count())
}

async fn parallel_conversations_spend_at_most_daily_limit(chat: FakePlatform) {
    let limits = "daily_usd = 50\ntask_usd = 'off'\nconcurrent_turns = 12";
    let harness = configure_claude_preset(chat, limits).await.start_harness().await;
    (0..12).for_each(|_| drop(harness.start_thread("@architect hello")));
    let mut spent_usd = 0.0;
    for turn in wait_for_turns(&harness, 12).await {
        spent_usd += turn.allowance_usd.unwrap();
        turn.spend_allowance().await;
    }
    assert!(spent_usd <= 50.0, "the first grants add up to ${spent_usd}");

    let mut notice = std::pin::pin!(expect_daily_limit_notice(&harness));
    let notice = loop {
        tokio::select! {
            notice = &mut notice => break notice,
            turn = harness.agents.wait_for_any_turn() => {
                spent_usd += turn.allowance_usd.unwrap();
                turn.spend_allowance().await;
            }
        }
    };
    assert!((spent_usd - 50.0).abs() < 1e-6, "spent ${spent_usd}");
    assert_contains(&notice.text, "the crew has spent $50.00 today");
    harness.assert_no_more_messages().await;
}

async fn queued_turns_do_not_start_after_daily_limit(chat: FakePlatform) {
    let mut harness = Setup::new(chat).await.with_config("limits.concurrent_turns = 1").start_harness().await;
    (0..40).for_each(|_| drop(harness.start_thread("@architect hello")));
    harness.wait_until_idle(40).await;
    for _ in 0..8 {
        let turn = harness.wait_for_turn("architect").await;
        turn.ignore_cancel();
        turn.report_cost(7.0).await;
        turn.finish_with_text("NO_REPLY").await;
    }
    let notice = expect_daily_limit_notice(&harness).await;
    assert_contains(&notice.text, "the crew has spent $56.00 today");
    harness.wait_until_idle(0).await;
    harness.restart().await;
    harness.wait_until_idle(0).await;
    assert_eq!((harness.agents.count_prompts(), count_messages_containing(&harness, "Paused")), (8, 1));

    harness.click_button("ana", &notice, "Continue").await;
    for _ in 0..32 {
        let turn = harness.wait_for_turn("architect").await;
        assert_not_contains(&turn.prompt, "cut short");
        turn.finish_with_text("NO_REPLY").await;
    }
}

async fn renewal_keeps_response_and_tool_calls(chat: FakePlatform) {
    let setup = configure_claude_preset(chat, "daily_usd = 9").await;
    let (harness, task, mut builder) = start_harness_with_task(setup).await;
    builder.write_file("dark.css", "dark\n").await;
    builder.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    let session = builder.session.clone();
    // More renewals than the number of failures or exchanges that would pause the task.
    for text in ["One.", "Two.", "Three.", "Four."] {
        builder.send_text(text).await;
        builder.spend_allowance().await;
        builder = harness.wait_for_turn("builder").await;
        assert_contains(&builder.prompt, "Continue from where you stopped");
        assert_eq!(builder.session, session);
    }
    builder.finish_with_text("NO_REPLY").await;

    let response = harness.expect_message(&task, "builder", "One.").await;
    assert_eq!(response.text.split_whitespace().collect::<Vec<_>>(), ["One.", "Two.", "Three.", "Four."]);
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    harness.assert_no_more_messages().await;
}

async fn renewal_closes_open_permission_request(chat: FakePlatform) {
    let setup = configure_claude_preset(chat, "").await.with_agent("builder", "role: builder\npermissions: ask");
    let (harness, task, builder) = start_harness_with_task(setup).await;
    let _permission = builder.request_command_permission("make deploy");
    let request = harness.expect_message_matching("the request", |message| !message.buttons.is_empty()).await;
    builder.spend_allowance().await;
    harness.expect_buttons_removed(&request, "The agent will ask again").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn conversation_pauses_at_task_limit(chat: FakePlatform) {
    let harness = configure_claude_preset(chat, "task_usd = 2\ndaily_usd = 'off'").await.start_harness().await;
    let (thread, turn) = ask_architect(&harness, "is it dark?").await;
    turn.send_text("So far, no.").await;
    turn.spend_allowance().await;
    harness.expect_message(&thread, "architect", "So far, no.").await;
    let notice = harness.expect_notice(&thread, "this conversation has spent $2.00, and the limit is $2.00.").await;

    harness.click_button("ana", &notice, "Continue").await;
    assert_eq!(harness.wait_for_turn("architect").await.allowance_usd, Some(2.0));
}

#[tokio::test]
async fn follow_up_reopens_session_only_if_its_allowance_cannot_be_reserved() {
    let chat = std::sync::Arc::new(discord::FakeDiscord::start().await);
    let harness = configure_claude_preset(chat, "daily_usd = 45\ntask_usd = 'off'").await.start_harness().await;
    let (thread, _) = complete_first_turn(&harness).await;
    // The session opens with a ninth of $45, and is reopened with a ninth of what then remains.
    for (other_cost_usd, expected_allowance_usd) in [(18.0, 5.0), (18.0, 1.0)] {
        let (other_thread, turn) = ask_architect(&harness, "is it light?").await;
        turn.report_cost(other_cost_usd).await;
        turn.finish_with_text("Yes.").await;
        harness.expect_message(&other_thread, "architect", "Yes.").await;

        harness.send_message("ana", &thread, "And now?");
        let turn = harness.wait_for_turn("architect").await;
        assert_eq!(turn.allowance_usd, Some(expected_allowance_usd));
        turn.finish_with_text("No.").await;
        harness.expect_message(&thread, "architect", "No.").await;
    }
}

#[tokio::test]
async fn budget_error_without_cost_is_failure() {
    let chat = std::sync::Arc::new(discord::FakeDiscord::start().await);
    let harness = configure_claude_preset(chat, "").await.start_harness().await;
    let (thread, turn) = ask_architect(&harness, "is it dark?").await;
    turn.finish_with_error(-32603, "Reached maximum budget").await;
    harness.expect_notice(&thread, "Trying again.").await;
}
