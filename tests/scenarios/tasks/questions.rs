//! The `ask_human` tool.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    choice_click_starts_exactly_one_turn,
    other_button_requests_text_answer,
    steer_is_routed_to_agent_with_open_question,
}

async fn start_task_with_question(harness: &TestHarness) -> (ChatAddress, SentMessage) {
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let choices: Vec<_> = (1..=12).map(|number| format!("Shade {number}")).collect();
    builder.call_tool("ask_human", json!({ "question": "Which shade?", "choices": choices })).await.unwrap();
    builder.finish().await;
    let question = harness.expect_message(&task, "builder", "@ana Which shade?").await;
    assert_eq!(question.buttons.len(), 13);
    harness.expect_summary(&task, "⏸️ #142 needs you: builder has a question").await;
    (task, question)
}

async fn choice_click_starts_exactly_one_turn(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let (task, question) = start_task_with_question(&harness).await;
    harness.restart().await;
    harness.assert_no_more_messages().await;

    assert_contains(&harness.click_button("eve", &question, "Shade 1").await, "not allowed");
    assert_eq!(harness.click_button("bo", &question, "Shade 12").await, "You chose: Shade 12");
    assert_contains(&harness.click_button("ana", &question, "Shade 2").await, "already been answered");
    harness.expect_buttons_removed(&question, "bo chose: Shade 12").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "from=\"bo\" kind=\"person\">\nShade 12\n");
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn other_button_requests_text_answer(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let (task, question) = start_task_with_question(&harness).await;
    assert_contains(&harness.click_button("ana", &question, "Other").await, "Write your answer in the thread");
    harness.send_message("ana", &task, "Midnight blue");
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "Midnight blue");
    harness.expect_buttons_removed(&question, "Answered by ana.").await;
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn steer_is_routed_to_agent_with_open_question(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    let qa = harness.wait_for_turn("qa").await;
    qa.call_tool("ask_human", json!({ "question": "Is grey dark enough?" })).await.unwrap();
    qa.finish().await;
    harness.expect_message(&task, "qa", "Is grey dark enough?").await;
    harness.send_message("ana", &task, "!steer It is");
    harness.expect_notice(&task, "ana steers qa: It is").await;
    assert_contains(&harness.wait_for_turn("qa").await.prompt, "It is");
}
