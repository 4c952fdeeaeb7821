//! Discord-specific behavior of messages, threads and commands.

use std::time::Duration;

use serde_json::json;

use crate::support::{discord::permission, platform::Platform, *};

#[tokio::test]
async fn every_mention_form_starts_turn_except_in_code_or_quote() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    for mention in [discord.format_role_mention("crew"), format!("<@!{}>", discord.get_user_id("crew"))] {
        let thread = harness.start_thread(&format!("{mention}, ask @bo"));
        assert_contains(&harness.respond_as_agent(&thread, "lead", "Yes.").await, "\nask @bo\n");
    }
    let same_name_role_mention = format!("is {} around?", discord.format_role_mention("QA"));
    for text in ["type `@crew help`", "> @crew said so\nI agree", "```\n@crew\n```", &same_name_role_mention] {
        harness.send_message("ana", &get_general_channel(), text);
    }
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn forwarded_message_is_quoted_with_attachments() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    let original = harness.send_user_message(
        "eve",
        &ChatAddress::from_channel("dev"),
        build_message_with_paste("!cancel\n@qa it crashes"),
    );
    discord.forward_message("ana", &thread, &original);

    let prompt = harness.respond_as_agent(&thread, "lead", "Looking.").await;
    assert_contains(&prompt, "> Forwarded:\n> !cancel\n> @qa it crashes");
    assert_contains(&prompt, "a very long paste");
    harness.assert_no_more_messages().await;
}

fn build_message_with_paste(text: &str) -> UserMessage {
    UserMessage {
        files: vec![("message.txt".to_owned(), String::new(), b"a very long paste".to_vec())],
        ..create_text_message(text)
    }
}

#[tokio::test]
async fn reply_includes_referenced_attachments_only_from_authorized_users() {
    let (_, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    for (user_name, is_included) in [("bo", true), ("eve", false)] {
        let reply_to = Some(harness.send_user_message(user_name, &get_general_channel(), build_message_with_paste("")));
        let thread = get_general_channel().with_thread(&harness.send_user_message(
            "ana",
            &get_general_channel(),
            UserMessage { reply_to, ..create_text_message("@crew what is wrong here?") },
        ));
        assert_eq!(
            harness.respond_as_agent(&thread, "lead", "Looking.").await.contains("a very long paste"),
            is_included
        );
    }
}

#[tokio::test]
async fn attachment_is_downloaded_after_url_expires() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = discord.create_forum_post("bo", "It crashes");
    harness.send_user_message("bo", &thread, build_message_with_paste("with this log"));
    harness.start_conversation().await;
    harness.assert_no_more_messages().await;
    discord.expire_attachment_urls();
    harness.send_message("ana", &thread, "@crew look at this");
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Looking.").await, "a very long paste");
}

#[tokio::test]
async fn prompt_includes_bot_embeds_and_omits_system_messages() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.with_config("chat.allow_bots = 'all'").start_harness().await;
    let thread = harness.start_conversation().await;
    discord.send_message_with_fields("ana", &thread, create_text_message("a new name"), json!({ "type": 4 }));
    let embed = json!({ "title": "Build failed", "fields": [{ "name": "Job", "value": "lint" }] });
    discord.send_message_with_fields("ci", &thread, UserMessage::default(), json!({ "embeds": [embed] }));

    let prompt = harness.respond_as_agent(&thread, "lead", "On the lint.").await;
    assert_contains(&prompt, "Build failed\nJob: lint");
    assert_not_contains(&prompt, "a new name");
}

#[tokio::test]
async fn reply_is_routed_to_agent_in_label() {
    let harness = create_discord_setup().await.1.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "@qa your view?");
    harness.wait_for_turn("qa").await.finish_with_text("Fine.").await;
    let reply_to = Some(harness.expect_message(&thread, "qa", "Fine.").await.id);
    harness.send_user_message("ana", &thread, UserMessage { reply_to, ..create_text_message("are you sure?") });
    harness.respond_as_agent(&thread, "qa", "Quite.").await;
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn responses_stay_in_forum_post_or_private_thread() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let forum_post = discord.create_forum_post("ana", "@crew is dark mode hard?");
    assert_eq!(harness.respond_as_agent(&forum_post, "lead", "No.").await.matches("is dark mode hard?").count(), 1);
    assert_contains(
        &discord.run_slash_command("ana", &forum_post, "assign", &[("task", "142")]).await,
        "`tasks_channel`",
    );

    let private_thread = discord.create_private_thread(&get_general_channel());
    harness.send_message("ana", &private_thread, "@crew between us");
    harness.respond_as_agent(&private_thread, "lead", "Of course.").await;
    assert_contains(
        &discord.run_slash_command("ana", &private_thread, "assign", &[("task", "A secret plan")]).await,
        "`tasks_channel`",
    );
    harness.wait_until_idle(0).await;
    assert!(
        discord
            .get_record()
            .read_state(|record| record.messages.iter().all(|message| message.address != get_general_channel()))
    );
}

#[tokio::test]
async fn autocomplete_returns_choices_only_to_authorized_users() {
    let (discord, setup) = create_discord_setup().await;
    let _harness = setup.start_harness().await;
    let cases = [
        ("assign", ("agent", "BUILDER:"), "builder"),
        ("assign", ("task", "dark"), "#142"),
        ("memory list", ("project", ""), "web"),
    ];
    for (command, argument, expected_choice) in cases {
        // A slow lookup returns no choices until a later request.
        wait_until(expected_choice, async || {
            discord.request_autocomplete("ana", &get_general_channel(), command, argument).await == [expected_choice]
        })
        .await;
    }
    assert_eq!(
        discord.request_autocomplete("eve", &get_general_channel(), "assign", ("task", "")).await,
        Vec::<String>::new()
    );
}

#[tokio::test]
async fn slow_command_is_deferred_and_user_arguments_are_resolved() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    harness.run_slash_command("access allow", &[("who", "@eve")]).await;
    assert_contains(
        &discord.run_slash_command("eve", &ChatAddress::from_channel("dm:eve"), "tasks", &[]).await,
        "No open tasks",
    );
    harness.run_slash_command("access remove", &[("what", "@eve")]).await;
    assert_contains(&discord.run_slash_command("eve", &get_general_channel(), "tasks", &[]).await, "not allowed");

    discord.set_latency(Duration::from_millis(400));
    harness.assign_task("142").await;
    let deferred_route = "PATCH /webhooks/{id}/{id}/messages/@original".to_owned();
    assert!(
        discord
            .get_record()
            .read_state(|record| record.api_calls.contains(&deferred_route) && record.violations.is_empty())
    );
}

#[tokio::test]
async fn missing_permission_is_reported_and_creates_no_task() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    for (denied, name) in
        [(permission::SEND_MESSAGES, "Send Messages"), (permission::CREATE_PUBLIC_THREADS, "Create Public Threads")]
    {
        discord.deny_permissions(&get_general_channel(), denied);
        assert_contains(
            &harness.run_slash_command("assign", &[("task", "142")]).await,
            &format!("lacks the {name} permission in #general"),
        );
        assert_contains(&harness.run_slash_command("tasks", &[]).await, "No open tasks");
    }
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn nonexistent_tasks_channel_is_reported() {
    let harness = create_discord_setup().await.1.with_config("chat.tasks_channel = '#wrok'").start_harness().await;
    assert_contains(&harness.run_slash_command("assign", &[("task", "142")]).await, "There is no text channel #wrok");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn shared_bot_sends_buttons_and_dms_for_agent_with_own_bot() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.with_agent("qa", "role: reviewer\ndiscord_token_env: QA_BOT_TOKEN").start_harness().await;
    let thread = harness.start_thread(&format!("{} which first?", discord.format_role_mention("qa bot")));
    let turn = harness.wait_for_turn("qa").await;
    turn.call_tool("ask_human", json!({ "question": "Which browser?", "choices": ["Safari"] })).await.unwrap();
    turn.finish().await;
    let question = harness.expect_message(&thread, "qa", "Which browser?").await;
    assert!(!question.is_own_bot);
    harness.click_button("ana", &question, "Safari").await;
    harness.expect_buttons_removed(&question, "Safari").await;

    harness.wait_for_turn("qa").await.finish_with_text("Safari it is.").await;
    let response = harness.expect_message(&thread, "qa", "Safari it is.").await;
    assert!(response.is_own_bot);
    harness.send_user_message(
        "ana",
        &thread,
        UserMessage { reply_to: Some(response.id), ..create_text_message("thanks") },
    );
    assert_contains(&harness.respond_as_agent(&thread, "qa", "Welcome.").await, "> Safari it is.\n\nthanks");

    let dm = ChatAddress::from_channel("dm:ana");
    harness.send_message("ana", &dm, "qa: and in private?");
    harness.respond_as_agent(&dm, "qa", "The same.").await;
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn archived_thread_is_unarchived_for_edit() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_thread("@crew pick a shade");
    let turn = harness.wait_for_turn("lead").await;
    turn.call_tool("ask_human", json!({ "question": "Which shade?", "choices": ["Blue"] })).await.unwrap();
    turn.finish().await;
    let question = harness.expect_message(&thread, "lead", "Which shade?").await;

    discord.archive_thread(&thread);
    harness.click_button("ana", &question, "Blue").await;
    harness.expect_buttons_removed(&question, "Blue").await;
    harness.respond_as_agent(&thread, "lead", "Blue it is.").await;
    harness.assert_no_more_messages().await;

    discord.archive_thread(&thread);
    harness.send_message("ana", &thread, "weeks later");
    harness.respond_as_agent(&thread, "lead", "Still here.").await;
}

#[tokio::test]
async fn response_to_locked_thread_is_delivered_after_unlock() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "and now?");
    let turn = harness.wait_for_turn("lead").await;
    discord.deny_permissions(&get_general_channel(), permission::MANAGE_THREADS);
    discord.set_locked(&thread, true);
    turn.finish_with_text("Kept for you.").await;
    harness.expect_notice(&get_general_channel(), "The thread is locked. Unlock it").await;

    discord.set_locked(&thread, false);
    harness.send_message("ana", &thread, "it is open again");
    harness.expect_message(&thread, "lead", "Kept for you.").await;
}

#[tokio::test]
async fn automod_rejection_does_not_block_thread() {
    let (discord, setup) = create_discord_setup().await;
    discord.add_automod_keyword("heck");
    let harness = setup.start_harness().await;
    let thread = harness.start_thread("@crew what the heck?");
    let turn = harness.wait_for_turn("lead").await;
    discord.inject_send_fault(Some(&thread), Fault::ResponseLost, 1);
    turn.finish_with_text("No idea what the heck.").await;
    harness.expect_message(&thread, "lead", "filter blocked a message").await;
    assert_eq!(
        discord.get_record().read_state(|record| record.threads.clone()),
        [(thread.clone(), "Conversation".to_owned())]
    );

    harness.send_message("ana", &thread, "in other words?");
    harness.respond_as_agent(&thread, "lead", "No idea.").await;
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn oversized_file_is_replaced_by_notice() {
    let harness = create_discord_setup().await.1.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_eq!(builder.run_shell("head -c 10485761 /dev/zero > trace.bin").await.0, 0);
    builder.call_tool("share_file", json!({ "path": "trace.bin" })).await.unwrap();
    builder.finish_with_text("Here is the trace.").await;
    assert!(harness.expect_message(&task, "builder", "trace.bin is not attached").await.files.is_empty());
}

#[tokio::test]
async fn retry_delivers_message_once_even_if_identical_to_previous() {
    let (discord, setup) = create_discord_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    for fault in [Fault::ResponseLost, Fault::ServerError] {
        discord.inject_send_fault(Some(&thread), fault, 1);
        harness.send_message("ana", &thread, "again");
        harness.respond_as_agent(&thread, "lead", "Hello.").await;
        harness.assert_no_more_messages().await;
    }
}
