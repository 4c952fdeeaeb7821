//! Placement and formatting of outgoing Slack messages.

use std::time::Duration;

use serde_json::json;

use crate::support::{platform::Platform, *};

fn get_dm_address() -> ChatAddress {
    ChatAddress::from_channel("dm:ana")
}

/// Returns a response that is split into two Slack messages.
fn build_long_response() -> String {
    format!("Opening.\n{}Closing.", "A line of a long answer.\n".repeat(400))
}

#[tokio::test]
async fn each_top_level_dm_starts_separate_thread_and_session() {
    for mode in ["all", "first"] {
        let harness = create_slack_setup()
            .await
            .1
            .with_config(&format!("slack.dm.reply_to_mode = '{mode}'"))
            .start_harness()
            .await;
        let first_thread =
            get_dm_address().with_thread(&harness.send_message("ana", &get_dm_address(), "about apples"));
        harness.wait_for_turn("lead").await.finish_with_text("[[reply_to_current]] Merged").await;
        assert_eq!(harness.expect_message(&first_thread, "lead", "Merged").await.text, "Merged");

        let second_thread =
            get_dm_address().with_thread(&harness.send_message("ana", &get_dm_address(), "about pears"));
        let turn = harness.wait_for_turn("lead").await;
        assert!(turn.previous_prompt_count == 0 && !turn.prompt.contains("apples"));
        turn.finish_with_text(&build_long_response()).await;
        harness.expect_message(&second_thread, "lead", "Opening.").await;
        harness.expect_message(&second_thread, "lead", "Closing.").await;
        harness.assert_no_more_messages().await;
    }
}

#[tokio::test]
async fn reply_to_mode_controls_threading_in_single_session_dm() {
    for (mode, is_threaded) in [("all", [true, true]), ("first", [true, false]), ("off", [false, false])] {
        let settings = format!("slack.dm = {{ thread_session = false, reply_to_mode = '{mode}' }}");
        let harness = create_slack_setup().await.1.with_config(&settings).start_harness().await;
        for earlier_prompts in [0, 1] {
            let thread = get_dm_address().with_thread(&harness.send_message("ana", &get_dm_address(), "tell me more"));
            let turn = harness.wait_for_turn("lead").await;
            assert_eq!(turn.previous_prompt_count, earlier_prompts);
            turn.finish_with_text(&build_long_response()).await;
            for (expected_text, is_threaded) in ["Opening.", "Closing."].into_iter().zip(is_threaded) {
                harness
                    .expect_message(&if is_threaded { thread.clone() } else { get_dm_address() }, "lead", expected_text)
                    .await;
            }
        }
        harness.assert_no_more_messages().await;
    }
}

#[tokio::test]
async fn follow_up_makes_one_api_call() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    slack.get_record().update_state(|record| record.api_calls.clear());
    harness.send_message("bo", &thread, "And then?");
    harness.respond_as_agent(&thread, "lead", "Nothing.").await;
    harness.assert_no_more_messages().await;
    // The startup backfill may still be running.
    let is_backfill_call = |call: &&String| call.starts_with("conversations.");
    let calls = slack
        .get_record()
        .read_state(|record| Vec::from_iter(record.api_calls.iter().filter(|call| !is_backfill_call(call)).cloned()));
    assert_eq!(calls, ["chat.postMessage"]);
}

#[tokio::test]
async fn lost_api_response_does_not_duplicate_message_or_file() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    slack.inject_send_fault(Some(&thread), Fault::ServerError, 1);
    slack.inject_send_fault(Some(&thread), Fault::ResponseLost, 3);
    harness.send_message("ana", &thread, "Once more");
    harness.respond_as_agent(&thread, "lead", "Hello.").await;
    harness.send_message("ana", &thread, "At length");
    harness.wait_for_turn("lead").await.finish_with_text(&build_long_response().repeat(10)).await;
    harness.expect_message(&thread, "lead", "attached file").await;
    harness.assert_no_more_messages().await;
    assert_eq!(
        slack.get_record().read_state(|record| record.messages.iter().flat_map(|message| &message.files).count()),
        1
    );
    assert_eq!(slack.count_calls("files.completeUploadExternal"), 1);
}

#[tokio::test]
async fn rate_limited_post_is_retried_without_duplicate_search() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    slack.enforce_rate_limits();
    slack.inject_send_fault(None, Fault::RateLimit(Duration::from_secs(1)), 1);
    let threads = [(); 8].map(|()| harness.send_message("ana", &get_general_channel(), "!tasks"));
    for _ in threads {
        harness.expect_notice(&get_general_channel(), "No open tasks").await;
    }
    harness.assert_no_more_messages().await;
    assert_eq!(
        (slack.get_record().read_state(|record| record.rate_limited_count), slack.count_calls("chat.postMessage")),
        (1, 9)
    );
    let log = harness.process.log.read_state(|log| log.0.join("\n"));
    assert_not_contains(&log, "again");
    assert_not_contains(&log, "reconnecting");
}

#[tokio::test]
async fn plain_text_fallback_preserves_buttons_and_mentions() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    slack.reject_markdown();
    let thread = harness.start_thread("@crew hello");
    harness.wait_for_turn("lead").await.finish_with_text("**Hi** <!channel> & <@U0BO>").await;
    assert!(harness.expect_message(&thread, "lead", "**Hi** <!channel> & <@U0BO>").await.pinged_names.is_empty());
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "No open tasks");

    harness.send_message("ana", &thread, "ask me");
    let turn = harness.wait_for_turn("lead").await;
    turn.call_tool("ask_human", json!({ "question": "Which?", "choices": ["Red", "Blue"] })).await.unwrap();
    turn.finish().await;
    let question = harness.expect_message(&thread, "lead", "Which?").await;
    assert_eq!(question.pinged_names, ["ana"]);
    assert_contains(&harness.click_button("ana", &question, "Blue").await, "You chose: Blue");
    harness.expect_buttons_removed(&question, "ana chose: Blue").await;
}

#[tokio::test]
async fn agent_name_is_shown_without_customize_scope() {
    let (slack, setup) = create_slack_setup().await;
    slack.remove_scope("chat:write.customize");
    setup.start_harness().await.start_conversation().await;
}

#[tokio::test]
async fn agent_bot_falls_back_to_shared_bot_for_buttons_and_unjoined_channels() {
    let setup = create_slack_setup().await.1.with_agent("qa", "role: reviewer\nslack_token_env: QA_BOT_TOKEN");
    let harness = setup.start_harness().await;
    for channel in [ChatAddress::from_channel("secret"), get_dm_address()] {
        let thread = channel.with_thread(&harness.send_message("ana", &channel, "@@qa hello"));
        harness.wait_for_turn("qa").await.finish_with_text("Hello.").await;
        assert!(!harness.expect_message(&thread, "qa", "Hello.").await.is_own_bot);
    }
    let thread = harness.start_thread("@@qa ask me");
    let turn = harness.wait_for_turn("qa").await;
    turn.call_tool("ask_human", json!({ "question": "Which?", "choices": ["Red", "Blue"] })).await.unwrap();
    turn.finish().await;
    let question = harness.expect_message(&thread, "qa", "Which?").await;
    harness.click_button("ana", &question, "Red").await;
    harness.expect_buttons_removed(&question, "ana chose: Red").await;
    harness.wait_for_turn("qa").await.finish_with_text("Red it is.").await;
    assert!(harness.expect_message(&thread, "qa", "Red it is.").await.is_own_bot);
}

#[tokio::test]
async fn response_to_deleted_thread_is_removed_from_channel() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_thread("@crew hello");
    let turn = harness.wait_for_turn("lead").await;
    slack.delete_thread(&thread);
    turn.finish_with_text("Too late.").await;
    harness.assert_no_more_messages().await;
    assert!(
        slack
            .get_record()
            .read_state(|record| record.messages.iter().any(|message| message.text == "Too late." && message.deleted))
    );
}

#[tokio::test]
async fn command_in_unjoined_channel_suggests_invite() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    assert_contains(
        &slack.run_slash_command("ana", &ChatAddress::from_channel("lobby"), "assign", &[("task", "142")]).await,
        "/invite",
    );
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn ephemeral_reply_sends_file_by_dm() {
    let harness = create_slack_setup().await.1.start_harness().await;
    let thread = harness.assign_task("142").await;
    let turn = harness.wait_for_builder_turn(&thread).await;
    turn.write_file("long.txt", "A line that was added.\n".repeat(200)).await;
    harness.complete_task(&thread, turn, "dark.css").await;
    assert_contains(&harness.run_slash_command("diff", &[("task", "142")]).await, "in a direct message");
    assert_eq!(harness.expect_notice(&get_dm_address(), "The file").await.files[0].0, "142.diff");
}

#[tokio::test]
async fn reply_uses_post_ephemeral_when_response_url_rejects_markdown() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    slack.reject_markdown_in_responses();
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "No open tasks");
    assert_eq!(slack.count_calls("chat.postEphemeral"), 1);
    // The bot is not a member of `lobby`, so `chat.postEphemeral` is unavailable.
    assert_contains(
        &slack.run_command_line("ana", &ChatAddress::from_channel("lobby"), "help").await,
        "schedule remove",
    );
}
