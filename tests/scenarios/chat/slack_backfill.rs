//! Delivery of the Slack messages that were sent during an outage.

use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::{platform::Platform, *};

#[tokio::test]
async fn stalled_socket_is_detected_and_missed_messages_are_backfilled() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    slack.stall_sockets();
    harness.send_message("ana", &thread, "are you there?");
    harness.process.wait_for_log("ping timed out").await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Back.").await, "are you there?");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn missed_messages_are_delivered_once_in_order_before_live_messages() {
    let (slack, setup) = create_slack_setup().await;
    let untracked_thread = get_general_channel().with_thread(&slack.send_user_message(
        "bo",
        &get_general_channel(),
        create_text_message("@crew this is from before the first start"),
    ));
    let mut harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.assert_no_more_messages().await;
    assert!(harness.stop_with_signal(Signal::TERM).await.0.success());

    (0..450).for_each(|line| {
        drop(slack.send_user_message("eve", &get_general_channel(), create_text_message(&format!("chatter {line}"))))
    });
    harness.send_message("ana", &thread, "missed one");
    slack.send_message_with_fields(
        "ana",
        &thread,
        create_text_message("missed two"),
        json!({ "subtype": "thread_broadcast" }),
    );
    let dm = ChatAddress::from_channel("dm:bo").with_thread(&harness.send_message(
        "bo",
        &ChatAddress::from_channel("dm:bo"),
        "qa: a missed DM",
    ));
    let new_thread = ChatAddress::from_channel("secret").with_thread(&harness.send_message(
        "ana",
        &ChatAddress::from_channel("secret"),
        "@architect a missed mention",
    ));
    harness.send_message("bo", &untracked_thread, "!tasks");
    slack.set_latency(Duration::from_millis(50));
    harness.start_process().await;
    harness.send_message("ana", &thread, "live three");

    let prompts = harness.collect_lead_prompts_until("live three").await;
    let match_offsets = ["missed one", "missed two", "live three"]
        .map(|text| Vec::from_iter(prompts.match_indices(text).map(|(offset, _)| offset)));
    assert!(match_offsets.iter().all(|offsets| offsets.len() == 1) && match_offsets.is_sorted(), "{prompts}");
    harness.respond_as_agent(&dm, "qa", "Got the DM.").await;
    harness.respond_as_agent(&new_thread, "architect", "Got the mention.").await;
    harness.expect_notice(&untracked_thread, "No open tasks").await;
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn backfill_skips_inactive_threads() {
    let (slack, setup) = create_slack_setup().await;
    let hour = Duration::from_hours(1);
    let inactive_thread = get_general_channel().with_thread(&slack.send_user_message(
        "bo",
        &get_general_channel(),
        UserMessage { age: hour * 2, ..create_text_message("A topic") },
    ));
    slack.send_user_message(
        "ana",
        &inactive_thread,
        UserMessage { age: hour, ..create_text_message("@crew an old request") },
    );
    let mut harness = setup.start_harness().await;
    harness.restart().await;
    harness.start_conversation().await;
    harness.assert_no_more_messages().await;
    // The new conversation's thread may be fetched if it is created before its channel has been backfilled.
    assert!(slack.count_calls("conversations.replies") <= 1);
}

#[tokio::test]
async fn interrupted_backfill_resumes_from_saved_progress() {
    let (slack, setup) = create_slack_setup().await;
    let mut harness = setup.start_harness().await;
    harness.kill_process().await;
    let reply_in_new_thread = |user_name: &str, text: &str| {
        let thread = get_general_channel().with_thread(&slack.send_user_message(
            "bo",
            &get_general_channel(),
            create_text_message("A topic"),
        ));
        slack.send_user_message(user_name, &thread, create_text_message(text));
        thread
    };
    // The backfill fetches 35 threads per minute, most recently active first.
    let oldest_thread = reply_in_new_thread("ana", "@crew are you there?");
    (0..40).for_each(|_| drop(reply_in_new_thread("eve", "Chatter.")));
    harness.start_process().await;
    let count_reads = |calls: &[String]| calls.iter().filter(|call| *call == "conversations.replies").count();
    slack
        .get_record()
        .wait_until("35 threads to be read", |record| (count_reads(&record.api_calls) >= 35).then_some(()))
        .await;

    harness.restart().await;
    harness.respond_as_agent(&oldest_thread, "lead", "Here.").await;
    assert!(slack.count_calls("conversations.replies") < 35 + 20);
}
