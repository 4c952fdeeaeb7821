//! Conversion of incoming Slack messages to agent prompts.

use serde_json::{Value, json};

use crate::support::{platform::Platform, *};

fn create_text_only_fields(mrkdwn: &str) -> Value {
    json!({ "text": mrkdwn, "blocks": null })
}

#[tokio::test]
async fn labelled_mention_starts_turn_with_resolved_names() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let text = "<@U0BO> and <@U0CREW|crew> please *compare* <http://a.rs|a.rs> &amp; <https://x.test|this> in <#C0DEV>";
    let thread = get_general_channel().with_thread(&slack.send_message_with_fields(
        "ana",
        &get_general_channel(),
        create_text_message(""),
        create_text_only_fields(text),
    ));
    let prompt = harness.respond_as_agent(&thread, "lead", "Comparing.").await;
    assert_contains(&prompt, "@bo and @crew please **compare** a.rs & [this](https://x.test) in #dev");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn mentions_in_code_quotes_shared_messages_and_edits_are_ignored() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    for text in ["> @crew hello", "type `@crew help`", "see ```@crew``` there", "<@U0CREW> as text"] {
        harness.send_message("ana", &get_general_channel(), text);
    }
    for mrkdwn in ["&gt; <@U0CREW> hello", "```<@U0CREW>```", "&gt;&gt;&gt; a\n<@U0CREW>"] {
        slack.send_message_with_fields(
            "ana",
            &get_general_channel(),
            create_text_message(""),
            create_text_only_fields(mrkdwn),
        );
    }
    let shared_message =
        json!({ "attachments": [{ "is_share": true, "author_name": "eve", "text": "hi\n<@U0CREW> @builder" }] });
    slack.send_message_with_fields("ana", &get_general_channel(), create_text_message("look"), shared_message);
    let plain_message = harness.send_message("ana", &get_general_channel(), "a plain line");
    harness.assert_no_more_messages().await;
    slack.edit_message(&plain_message, "@crew a plain line");
    harness.send_message("ana", &get_general_channel(), "that is all");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn user_with_agent_name_is_not_treated_as_agent() {
    let (slack, setup) = create_slack_setup().await;
    slack.set_display_name("bo", "QA");
    slack.set_display_name("eve", "Eve @builder Lee");
    let harness = setup.start_harness().await;
    // Retried because the user id replaces the name if the first lookup is slow.
    let are_names_resolved = async || {
        let thread = harness.start_thread("@crew ask @bo or @eve");
        harness.respond_as_agent(&thread, "lead", "Asking.").await.contains("ask @\u{2060}QA or @Eve.@builder.Lee")
    };
    wait_until("user names to be resolved", are_names_resolved).await;
    harness.assert_no_more_messages().await;

    assert_contains(&slack.run_command_line("ana", &get_general_channel(), "Access allow  @eve").await, "can now");
    assert_contains(&slack.run_command_line("eve", &get_general_channel(), "").await, "assign");
    assert_contains(
        &slack.run_command_line("eve", &get_general_channel(), "asign 142").await,
        "There is no command `asign`",
    );
}

#[tokio::test]
async fn prompt_includes_alert_sections_fields_and_links() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let plain = |text| json!({ "type": "plain_text", "text": text });
    let mrkdwn = |text| json!({ "type": "mrkdwn", "text": text });
    let alert = json!({
        "blocks": [
            { "type": "header", "text": plain("Checkout is down") },
            { "type": "section", "text": mrkdwn("Errors &gt; 5%"), "fields": [mrkdwn("*Region:* eu-1")] },
            { "type": "actions", "elements": [{ "type": "button", "text": plain("Runbook"), "url": "https://x.test/run" }] },
            { "type": "a_block_of_the_future", "text": 7 },
        ],
        "attachments": [{ "title": "Graph", "title_link": "https://x.test/g", "fields": [{ "title": "p99", "value": "9 s" }] }],
    });
    let thread = get_general_channel().with_thread(&slack.send_message_with_fields(
        "alerts",
        &get_general_channel(),
        create_text_message(""),
        alert,
    ));
    harness.send_message("ana", &thread, "@crew look into it");
    let prompt = harness.respond_as_agent(&thread, "lead", "Looking.").await;
    assert_contains(&prompt, "from=\"the bot alerts\" kind=\"unverified\"");
    assert_contains(&prompt, "## Checkout is down\nErrors > 5%\n**Region:** eu-1\n[Runbook](https://x.test/run)");
    assert_contains(&prompt, "[Graph](https://x.test/g)\np99: 9 s");
}

#[tokio::test]
async fn app_mention_counts_in_rich_text_but_not_in_quote() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.with_config("slack.allow_bots = 'mentions'").start_harness().await;
    let build_mention_blocks = |kind: &str| {
        let elements = json!([{ "type": "text", "text": "Red, " }, { "type": "user", "user_id": "U0CREW" }]);
        json!({ "blocks": [{ "type": "rich_text", "elements": [{ "type": kind, "elements": elements }] }] })
    };
    slack.send_message_with_fields(
        "ci",
        &get_general_channel(),
        create_text_message("Red, @crew"),
        build_mention_blocks("rich_text_quote"),
    );
    let thread = get_general_channel().with_thread(&slack.send_message_with_fields(
        "ci",
        &get_general_channel(),
        create_text_message(""),
        build_mention_blocks("rich_text_section"),
    ));
    assert_contains(&harness.respond_as_agent(&thread, "lead", "On my way.").await, "Red, @crew");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn smart_chip_converts_to_link() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let elements = json!([
        { "type": "text", "text": "@qa look at " },
        { "type": "attachment_mention", "url": "https://tracker.example/WEB-7", "text": "WEB-7" },
    ]);
    let blocks = json!([{ "type": "rich_text", "elements": [{ "type": "rich_text_section", "elements": elements }] }]);
    slack.send_message_with_fields("ana", &get_general_channel(), create_text_message(""), json!({ "blocks": blocks }));
    assert_contains(&harness.wait_for_turn("qa").await.prompt, "look at [WEB-7](https://tracker.example/WEB-7)");
}

#[tokio::test]
async fn broadcast_reply_is_routed_to_its_thread() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    slack.send_message_with_fields(
        "bo",
        &thread,
        create_text_message("bo has joined"),
        json!({ "subtype": "channel_join" }),
    );
    slack.send_message_with_fields(
        "ana",
        &thread,
        create_text_message("for everyone"),
        json!({ "subtype": "thread_broadcast" }),
    );
    assert_not_contains(&harness.respond_as_agent(&thread, "lead", "Noted.").await, "joined");
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn imported_thread_history_identifies_agent_authors() {
    let (slack, setup) = create_slack_setup().await;
    let mut harness = setup.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "qa: and you?");
    harness.respond_as_agent(&thread, "qa", "Hello from qa.").await;
    harness.assert_no_more_messages().await;
    harness.kill_process().await;
    std::fs::remove_dir_all(harness.resolve_path("state")).unwrap();
    (0..300).for_each(|line| {
        drop(slack.send_user_message(
            "eve",
            &thread,
            UserMessage { age: std::time::Duration::from_hours(1), ..create_text_message(&line.to_string()) },
        ))
    });
    harness.start_process().await;

    harness.send_message("ana", &thread, "where were we?");
    let prompt = harness.respond_as_agent(&thread, "lead", "Greeting.").await;
    assert_contains(&prompt, "from=\"lead\" kind=\"you\"");
    assert_contains(&prompt, "from=\"qa\" kind=\"agent\"");
}

#[tokio::test]
async fn download_returns_file_and_rejects_login_page() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    let create_image_message = |text| UserMessage {
        files: vec![("a.png".into(), "image/png".into(), b"pixels".to_vec())],
        ..create_text_message(text)
    };
    let thread = get_general_channel().with_thread(&harness.send_user_message(
        "ana",
        &get_general_channel(),
        create_image_message("@crew see this"),
    ));
    let turn = harness.wait_for_turn("lead").await;
    assert_eq!(turn.images, [("image/png".to_owned(), b"pixels".to_vec())]);
    turn.finish_with_text("NO_REPLY").await;

    let create_slack_connect_fields = || json!({ "is_ext_shared_channel": true });
    slack.send_message_with_fields(
        "ana",
        &thread,
        create_image_message("and from a shared channel"),
        create_slack_connect_fields(),
    );
    let turn = harness.wait_for_turn("lead").await;
    assert_eq!(turn.images, [("image/png".to_owned(), b"pixels".to_vec())]);
    turn.finish_with_text("NO_REPLY").await;

    slack.fail_method("files.info", slack::MethodFault::Error("file_not_found"));
    slack.send_message_with_fields("ana", &thread, create_image_message("and another"), create_slack_connect_fields());
    let turn = harness.wait_for_turn("lead").await;
    assert_contains(&turn.prompt, "Slack returned no download URL for the file");
    turn.finish_with_text("NO_REPLY").await;

    slack.remove_scope("files:read");
    harness.send_user_message("ana", &thread, create_image_message("and this"));
    let turn = harness.wait_for_turn("lead").await;
    assert_eq!(turn.images, []);
    assert_contains(&turn.prompt, "files:read");
    turn.finish_with_text("NO_REPLY").await;

    let external_host = crate::support::slack::FakeSlack::start().await;
    let external_file = json!({ "files": [{ "id": "F9", "name": "b.txt", "url_private": format!("{}/auth.test", external_host.get_api_url()) }] });
    slack.send_message_with_fields("ana", &thread, create_text_message("and from a drive"), external_file);
    assert_contains(&harness.wait_for_turn("lead").await.prompt, "hosted outside this workspace");
    assert!(external_host.get_record().read_state(|record| record.api_calls.is_empty()));
}

#[tokio::test]
async fn mention_that_invites_bot_starts_turn() {
    let (slack, setup) = create_slack_setup().await;
    let harness = setup.start_harness().await;
    // Lets the backfill finish first, because it would also find the message.
    harness.start_conversation().await;
    let dev = ChatAddress::from_channel("dev");
    let mention =
        slack.send_message_with_fields("ana", &dev, create_text_message("@crew come here"), json!({ "invites": true }));
    harness.respond_as_agent(&dev.with_thread(&mention), "lead", "Here I am.").await;
}
