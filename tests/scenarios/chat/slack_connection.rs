//! Slack connections: tokens, scopes and sockets, for one or more workspaces.

use threadcrew::domain::{ChannelName, Workspace};

use crate::support::{
    discord::FakeDiscord,
    platform::Platform,
    slack::{FakeSlack, MethodFault},
    *,
};

async fn wait_for_message(chat: &dyn Platform, address: &ChatAddress, text: &str) {
    let is_match = |message: &SentMessage| message.address == *address && message.text.contains(text);
    chat.get_record().wait_until(text, |record| record.messages.iter().any(is_match).then_some(())).await;
}

/// Adds `other_workspace` to the configuration under the name `other`.
fn add_second_workspace(setup: Setup, other_workspace: &FakeSlack) -> Setup {
    let keys = "name = 'other'\nbot_token_env = 'OTHER_BOT'\napp_token_env = 'OTHER_APP'";
    let (setup, tokens) = (
        setup.with_config(&format!("[[slack.workspaces]]\n{keys}\n{}", other_workspace.build_config_section())),
        other_workspace.build_environment(),
    );
    setup.with_env_var("OTHER_BOT", &tokens[0].1).with_env_var("OTHER_APP", &tokens[1].1)
}

#[tokio::test]
async fn missing_invalid_or_swapped_token_is_reported_without_retry() {
    let (slack, mut setup) = create_slack_setup().await;
    let app_token = setup.environment.remove("SLACK_APP_TOKEN").unwrap();
    assert_contains(&setup.expect_startup_failure().await, "SLACK_APP_TOKEN is not set");

    let setup = setup.with_env_var("SLACK_APP_TOKEN", "xapp-no-good");
    let log = setup.expect_startup_failure().await;
    assert_contains(&log, "Slack rejected the token in SLACK_APP_TOKEN (invalid_auth)");
    assert_not_contains(&log, "xapp-no-good");
    assert_eq!(slack.count_calls("apps.connections.open"), 1);

    let log = setup.with_env_var("SLACK_BOT_TOKEN", &app_token).expect_startup_failure().await;
    assert_contains(&log, "SLACK_BOT_TOKEN (not_allowed_token_type); the bot token starts with xoxb-");
}

#[tokio::test]
async fn revoked_token_stops_only_its_workspace_and_preserves_queued_response() {
    let ((slack, setup), other_workspace) = (create_slack_setup().await, FakeSlack::start().await);
    let mut harness = add_second_workspace(setup, &other_workspace).start_harness().await;
    other_workspace.wait_until_connected().await;
    let revoked_thread = get_general_channel().with_thread(&other_workspace.send_user_message(
        "ana",
        &get_general_channel(),
        create_text_message("@crew take your time"),
    ));
    let turn = harness.wait_for_turn("lead").await;
    other_workspace.set_revoked(true);
    assert_contains(&harness.process.wait_for_log("slack:other has stopped").await, "OTHER_BOT (token_revoked)");
    let initial_call_count = other_workspace.get_record().read_state(|record| record.api_calls.len());
    turn.finish_with_text("Kept for later.").await;
    harness.process.wait_for_log("trying a post again").await;

    harness.respond_as_agent(&harness.start_thread("@crew hello"), "lead", "Hello.").await;
    assert_eq!(other_workspace.get_record().read_state(|record| record.api_calls.len()), initial_call_count);
    other_workspace.set_revoked(false);
    harness.restart().await;
    wait_for_message(&other_workspace, &revoked_thread, "Kept for later.").await;
    assert!(
        slack.get_record().read_state(|record| record.messages.iter().all(|message| !message.text.contains("Kept")))
    );
}

#[tokio::test]
async fn disabled_socket_mode_is_reported() {
    let (slack, setup) = create_slack_setup().await;
    let mut harness = setup.start_harness().await;
    slack.send_disconnect_frame("link_disabled");
    let (status, log) = harness.process.wait_for_exit().await;
    assert!(!status.success());
    assert_contains(&log, "Socket Mode is turned off");
}

#[tokio::test]
async fn diagnostics_report_missing_scopes_users_and_channels() {
    let slack = FakeSlack::start().await;
    let workspace_config = Workspace { tasks_channel: Some(ChannelName::new("#Tasks")), ..Workspace::DEFAULT };
    let report = slack::create_adapter(&slack, &["U0ANA"]).run_diagnostics(&workspace_config).await.unwrap();
    assert_eq!((report.team_name.as_str(), report.channels.len(), report.warnings.len()), ("Acme", 4, 0));

    slack.remove_scope("groups:read");
    let workspace_config = Workspace { summary_channel: Some(ChannelName::new("lobby")), ..workspace_config };
    let warnings = slack::create_adapter(&slack, &["U0TYPO"])
        .run_diagnostics(&workspace_config)
        .await
        .unwrap()
        .warnings
        .join("\n");
    ["scopes: groups:read;", "U0TYPO in `allowed_users`", "#lobby"]
        .iter()
        .for_each(|expected| assert_contains(&warnings, expected));
}

#[tokio::test]
async fn expiring_socket_is_replaced_without_outage() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    slack.send_disconnect_frame("warning");
    harness.send_message("ana", &thread, "during the change");
    slack.get_socket_stats().wait_until("a second socket", |stats| (stats.opened_count == 2).then_some(())).await;
    harness.respond_as_agent(&thread, "lead", "Heard.").await;
    harness.send_message("ana", &thread, "on the old socket");
    harness.respond_as_agent(&thread, "lead", "Heard too.").await;
    slack.close_old_sockets();
    harness.send_message("ana", &thread, "on the new socket");
    harness.respond_as_agent(&thread, "lead", "And that.").await;
    harness.assert_no_more_messages().await;
    assert_eq!(slack.get_socket_stats().read_state(|stats| (stats.opened_count, stats.outage_count)), (2, 0));
}

#[tokio::test]
async fn slow_lookup_does_not_block_other_channels() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.with_config("slack.free_response_channels = 'renamed'").start_harness().await;
    let dev = ChatAddress::from_channel("dev");
    slack.fail_method("conversations.info", MethodFault::Error("service_unavailable"));
    slack.fail_method("users.info", MethodFault::Hang);
    slack.rename_channel("dev", "renamed");
    let delayed_thread = dev.with_thread(&harness.send_message("ana", &dev, "does @eve know?"));
    harness.respond_as_agent(&harness.start_thread("@crew hello"), "lead", "Hello.").await;
    assert!(
        slack.get_socket_stats().read_state(|stats| stats.unacknowledged_count + stats.expired_count) > 0,
        "an event must not be acknowledged before it is stored"
    );

    slack.clear_faults();
    let prompt = harness.respond_as_agent(&delayed_thread, "lead", "Ask her.").await;
    // The user id replaces the name if the lookup takes more than 1 s.
    assert!(["does @eve know?", "does @U0EVE know?"].iter().any(|expected| prompt.contains(expected)), "{prompt}");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn workspaces_have_separate_user_names_and_threads() {
    let ((_, setup), other_workspace) = (create_slack_setup().await, FakeSlack::start().await);
    other_workspace.set_display_name("ana", "Anastasia");
    let harness = add_second_workspace(setup, &other_workspace).start_harness().await;
    other_workspace.wait_until_connected().await;
    harness.start_conversation().await;

    let other_thread = get_general_channel().with_thread(&other_workspace.send_user_message(
        "ana",
        &get_general_channel(),
        create_text_message("@crew and here?"),
    ));
    let turn = harness.wait_for_turn("lead").await;
    assert_contains(&turn.prompt, "from=\"Anastasia\"");
    assert_not_contains(&turn.prompt, "hello");
    turn.finish_with_text("Here too.").await;
    wait_for_message(&other_workspace, &other_thread, "Here too.").await;
    assert_contains(
        &other_workspace.run_slash_command("ana", &get_general_channel(), "assign", &[("task", "142")]).await,
        "<general/",
    );
    let _builder_turn = harness.wait_for_turn("builder").await;
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "No open tasks");
}

#[tokio::test]
async fn one_process_serves_discord_and_slack() {
    let ((_, mut setup), discord) = (create_slack_setup().await, FakeDiscord::start().await);
    setup.merge_config(&format!("[discord]\n{}", discord.build_config_section()));
    let harness = setup.with_env_var("DISCORD_TOKEN", &discord.build_environment()[0].1).start_harness().await;
    discord.wait_until_connected().await;
    harness.start_conversation().await;

    let thread = get_general_channel().with_thread(&discord.send_user_message(
        "ana",
        &get_general_channel(),
        create_text_message("@crew and here?"),
    ));
    harness.wait_for_turn("lead").await.finish_with_text("Here too.").await;
    wait_for_message(&discord, &thread, "Here too.").await;
    harness.assert_no_more_messages().await;
    assert_eq!(harness.agents.count_started_processes(), 2, "workspaces have different readers");
}
