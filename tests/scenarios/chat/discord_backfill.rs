//! Delivery of the Discord messages that were sent during an outage.

use std::time::Duration;

use crate::support::{
    discord::{LIST_MESSAGES_ROUTE, permission},
    platform::Platform,
    *,
};

#[tokio::test]
async fn short_outage_is_resumed_and_long_outage_is_backfilled() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;

    discord.drop_connection(true);
    harness.send_message("ana", &thread, "during the short break");
    assert_contains(&harness.respond_as_agent(&thread, "lead", "One.").await, "during the short break");
    assert_eq!((discord.get_session_counts(), discord.count_calls(LIST_MESSAGES_ROUTE)), ((1, 1), 0));

    discord.drop_connection(false);
    harness.send_message("ana", &thread, "during the long break");
    assert_not_contains(&harness.respond_as_agent(&thread, "lead", "Two.").await, "short");
    assert_eq!(discord.get_session_counts(), (2, 1));
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn resume_does_not_execute_expired_command() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    discord.replay_failed_command("ana", &get_general_channel(), "assign", &[("task", "Fix the login")]).await;
    harness.send_message("ana", &thread, "still there?");
    harness.respond_as_agent(&thread, "lead", "Yes.").await;
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "No open tasks");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn backfill_delivers_messages_once_in_order_before_live_messages() {
    let (discord, setup) = create_discord_setup().await;
    let mut harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.kill_process().await;
    (0..120).for_each(|_| drop(harness.send_message("eve", &thread, "noise")));
    harness.send_message("ana", &thread, "step 1");
    harness.send_message("bo", &thread, "step 2");
    discord.set_latency(Duration::from_millis(100));
    harness.start_process().await;
    harness.send_message("ana", &thread, "step 3");

    let prompts = harness.collect_lead_prompts_until("step 3").await;
    let steps: Vec<_> = prompts.match_indices("step ").map(|(index, _)| &prompts[index..index + 6]).collect();
    assert_eq!(steps, ["step 1", "step 2", "step 3"]);
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn backfill_covers_archived_threads_stored_dms_and_roles() {
    let (discord, setup) = create_discord_setup().await;
    let mut harness = setup.with_config("chat.allowed_roles = 'testers'").start_harness().await;
    let (thread, dm) = (harness.start_conversation().await, ChatAddress::from_channel("dm:ana"));
    harness.send_message("ana", &dm, "hello");
    harness.respond_as_agent(&dm, "lead", "Hello.").await;

    harness.assert_no_more_messages().await;
    harness.kill_process().await;
    harness.send_message("eve", &thread, "from a tester");
    discord.archive_thread(&thread);
    harness.start_process().await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Noted.").await, "from a tester");

    harness.assert_no_more_messages().await;
    harness.kill_process().await;
    harness.send_message("ana", &dm, "in private");
    harness.start_process().await;
    assert_contains(&harness.respond_as_agent(&dm, "lead", "Noted.").await, "in private");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn backfill_skips_inactive_threads_and_hidden_channels() {
    let (discord, setup) = create_discord_setup().await;
    let send_old_message = |address: &ChatAddress| {
        discord.send_user_message(
            "ana",
            address,
            UserMessage { text: "@crew long ago".into(), ..UserMessage::default() },
        )
    };
    let (dev, secret) = (ChatAddress::from_channel("dev"), ChatAddress::from_channel("secret"));
    (0..200).for_each(|_| drop(send_old_message(&dev.with_thread(&send_old_message(&dev)))));
    discord.deny_permissions(&secret, permission::VIEW_CHANNEL);
    let mut harness = setup.start_harness().await;
    harness.kill_process().await;
    send_old_message(&secret);
    let thread = harness.start_thread("@crew while you were out");
    harness.start_process().await;

    harness.respond_as_agent(&thread, "lead", "Back.").await;
    harness.assert_no_more_messages().await;
    assert_eq!(discord.count_calls(LIST_MESSAGES_ROUTE), 1);
}

#[tokio::test]
async fn cursor_advances_past_stored_messages() {
    let (discord, setup) = create_discord_setup().await;
    discord.set_heartbeat_interval(Duration::from_secs(1));
    let mut harness = setup.with_env_var("THREADCREW_LOG", "threadcrew=debug").start_harness().await;
    let last_message_id = harness.send_message("ana", &get_general_channel(), "good morning");
    harness.process.wait_for_log(&format!("advanced the Discord cursor to {last_message_id}")).await;
    let history_call_count = discord.count_calls(LIST_MESSAGES_ROUTE);
    harness.restart().await;
    harness.send_message("ana", &get_general_channel(), "!tasks");
    harness.expect_notice(&get_general_channel(), "No open tasks").await;
    assert_eq!(discord.count_calls(LIST_MESSAGES_ROUTE), history_call_count);
}
