//! Discord's rate limits, and the number of API calls.

use std::time::Duration;

use crate::support::{
    binary::ThreadcrewProcess,
    discord::{CREATE_MESSAGE_ROUTE, REGISTER_COMMANDS_ROUTE},
    platform::Platform,
    *,
};

#[tokio::test]
async fn rate_limited_command_registration_does_not_block_chat() {
    let (discord, setup) = create_discord_setup().await;
    discord.rate_limit_route(REGISTER_COMMANDS_ROUTE, Duration::from_secs(200));
    let harness = setup.start_harness().await;
    discord.get_record().wait_until("the 429", |record| (record.rate_limited_count > 0).then_some(())).await;
    harness.start_conversation().await;
    assert_eq!(discord.count_calls(REGISTER_COMMANDS_ROUTE), 1);
}

#[tokio::test]
async fn unchanged_commands_are_not_registered_again() {
    let (discord, setup) = create_discord_setup().await;
    let mut harness = setup.start_harness().await;
    assert_contains(&harness.run_slash_command("help", &[]).await, "schedule remove");
    harness.process.wait_for_log("registered the slash commands").await;
    harness.restart().await;
    harness.start_conversation().await;
    assert_eq!(discord.count_calls(REGISTER_COMMANDS_ROUTE), 1);
}

#[tokio::test]
async fn follow_up_response_uses_one_api_call() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "and now?");
    harness.respond_as_agent(&thread, "lead", "Now this.").await;
    harness.assert_no_more_messages().await;

    // A slow machine adds a typing indicator and a progress message, but never a GET request.
    let record = discord.get_record();
    assert_eq!(discord.count_calls(CREATE_MESSAGE_ROUTE), record.read_state(|record| record.messages.len()));
    assert_eq!(discord.count_calls("POST /channels/{id}/messages/{id}/threads"), 1);
    assert!(record.read_state(|record| !record.api_calls.iter().any(|call| call.starts_with("GET /channels"))));
    assert_eq!(discord.get_archive_minutes(&thread), 7 * 24 * 60);
}

#[tokio::test]
async fn low_session_quota_delays_connection() {
    let (discord, setup) = create_discord_setup().await;
    discord.set_session_start_limit(3, Duration::from_hours(2));
    let mut process = ThreadcrewProcess::start(&mut setup.build_command(&[]));
    assert_contains(&process.wait_for_log("only 3 of today's Discord sessions").await, "waits 2 h 0 min");
    assert!(process.stop_with_signal(rustix::process::Signal::TERM).await.0.success());
    assert_eq!(discord.get_session_counts(), (0, 0));

    discord.set_session_start_limit(3, Duration::from_millis(300));
    setup.start_harness().await.start_conversation().await;
}

#[tokio::test]
async fn repeated_429s_cause_one_request_per_backoff() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    discord.rate_limit_globally(CREATE_MESSAGE_ROUTE);
    harness.send_message("ana", &thread, "and now?");
    harness.wait_for_turn("lead").await.finish_with_text("In spite of it.").await;
    let count_attempts =
        |log: &binary::Log| log.0.iter().filter(|line| line.contains("rate-limited by Discord")).count();
    harness.process.log.wait_until("three attempts", |log| (count_attempts(log) >= 3).then_some(())).await;
    discord.clear_faults();

    harness.expect_message(&thread, "lead", "In spite of it.").await;
    harness.assert_no_more_messages().await;
    let rate_limited_count = discord.get_record().read_state(|record| record.rate_limited_count);
    assert!(rate_limited_count < 10, "{rate_limited_count} calls were rate-limited");
}

#[tokio::test]
async fn burst_in_one_channel_is_throttled_without_429() {
    let (discord, setup) = create_discord_setup().await;
    discord.enforce_rate_limits();
    let harness = setup.start_harness().await;
    (0..7).for_each(|_| drop(harness.send_message("ana", &get_general_channel(), "!tasks")));
    for _ in 0..7 {
        harness.expect_notice(&get_general_channel(), "No open tasks").await;
    }
    assert_eq!(discord.get_record().read_state(|record| record.rate_limited_count), 0);
}
