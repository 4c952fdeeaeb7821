//! Discord tokens, intents and permissions.

use threadcrew::{chat::discord, config::Token};

use crate::support::{
    discord::{FakeDiscord, permission},
    platform::Platform,
    *,
};

#[tokio::test]
async fn missing_token_log_names_variable() {
    let (_, mut setup) = create_discord_setup().await;
    setup.environment.remove("DISCORD_TOKEN");
    let line = crate::support::binary::ThreadcrewProcess::start(&mut setup.build_command(&[]))
        .wait_for_log("the board is the chat")
        .await;
    assert_contains(&line, "DISCORD_TOKEN");
}

#[tokio::test]
async fn rejected_token_error_names_variable_and_omits_value() {
    let (discord, setup) = create_discord_setup().await;
    let log = setup.with_env_var("DISCORD_TOKEN", "an.outdated.token").expect_startup_failure().await;
    assert_contains(&log, "rejected the token in DISCORD_TOKEN");
    assert_contains(&log, "Reset Token");
    assert_not_contains(&log, "an.outdated.token");
    assert_eq!(discord.get_session_counts(), (0, 0));
}

#[tokio::test]
async fn shared_bot_sends_for_agent_with_rejected_token() {
    let (discord, setup) = create_discord_setup().await;
    let mut harness = setup.with_agent("qa", "role: reviewer\ndiscord_token_env: QA_BOT_TOKEN").start_harness().await;
    let thread = harness.start_conversation().await;
    discord.reset_qa_token();
    for response_text in ["Fine.", "Also after a restart."] {
        harness.send_message("ana", &thread, "@qa your view?");
        harness.wait_for_turn("qa").await.finish_with_text(response_text).await;
        assert!(!harness.expect_message(&thread, "qa", response_text).await.is_own_bot);
        harness.process.wait_for_log("the bot in QA_BOT_TOKEN cannot send messages").await;
        harness.assert_no_more_messages().await;
        harness.restart().await;
    }
}

#[tokio::test]
async fn expired_interaction_token_does_not_disable_bot() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let channel = get_general_channel();
    discord.expire_interactions();
    tokio::select! {
        reply = discord.run_slash_command("ana", &channel, "tasks", &[]) => panic!("{reply}"),
        log = harness.process.wait_for_log("failed to respond to an interaction") => assert_contains(&log, "50027"),
    }
    harness.start_conversation().await;
}

#[tokio::test]
async fn token_reset_terminates_running_process() {
    let (discord, setup) = create_discord_setup().await;
    let mut harness = setup.start_harness().await;
    discord.close_gateway(4004);
    let (status, log) = harness.process.wait_for_exit().await;
    assert!(!status.success());
    assert_contains(&log, "rejected the token in DISCORD_TOKEN");
}

#[tokio::test]
async fn disabled_intent_fails_before_starting_session() {
    let (discord, setup) = create_discord_setup().await;
    discord.disable_message_content_intent();
    assert_contains(&setup.expect_startup_failure().await, "switch on Message Content Intent");
    assert_eq!(discord.get_session_counts(), (0, 0));
}

#[tokio::test]
async fn bot_without_guild_logs_invite_link() {
    let (discord, setup) = create_discord_setup().await;
    discord.leave_guild();
    let harness = setup.start_harness().await;
    assert_contains(
        &harness.process.wait_for_log("in no server").await,
        "scope=bot+applications.commands&permissions=326417615936",
    );
}

#[tokio::test]
async fn diagnostics_list_missing_permissions_by_channel() {
    let discord = FakeDiscord::start().await;
    discord.deny_permissions(
        &ChatAddress::from_channel("dev"),
        permission::CREATE_PUBLIC_THREADS | permission::ATTACH_FILES,
    );
    let token = Token::new("DISCORD_TOKEN", &discord.build_environment()[0].1);
    let diagnostics = discord::diagnose_bot(&token, &discord.get_url()).await.unwrap();

    assert_eq!((diagnostics.bot_name.as_str(), diagnostics.has_message_content_intent), ("crew", true));
    let restricted_channels = diagnostics.channels.iter().filter(|entry| !entry.missing_permissions.is_empty());
    let restricted_channels: Vec<_> =
        restricted_channels.map(|entry| (entry.channel.name.as_str(), entry.missing_permissions.join(", "))).collect();
    assert_eq!(restricted_channels, [("dev", "Create Public Threads, Attach Files".to_owned())]);
    assert_eq!(discord.get_record().read_state(|record| record.violations.clone()), Vec::<String>::new());
}
