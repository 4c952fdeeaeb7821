//! Conversations started by a mention, and the formatting of agent responses.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    mention_opens_thread_and_follow_ups_require_no_mention,
    reply_tags_and_reasoning_are_not_posted,
    no_reply_response_posts_nothing,
    agent_response_notifies_no_users,
    long_response_is_split_with_balanced_code_fences,
    full_text_is_posted_once_when_uploads_are_forbidden,
    malformed_markdown_is_accepted,
    long_turn_posts_one_progress_message,
    secrets_are_redacted_and_tokens_are_not_inherited_by_agents,
    check_inherits_configured_variables_and_mcp_server_bypasses_proxy,
    one_agent_process_serves_threads_concurrently,
}

async fn mention_opens_thread_and_follow_ups_require_no_mention(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew what does theme.css do?");
    let first_turn = harness.wait_for_turn("lead").await;
    let session = first_turn.session.clone();
    assert_contains(&first_turn.prompt, "what does theme.css do?");
    assert!(!first_turn.request_command_permission("touch notes.txt").await, "a conversation must be read-only");
    first_turn.finish_with_text("It sets the text colour.").await;
    harness.expect_message(&thread, "lead", "It sets the text colour.").await;
    harness.assert_no_more_messages().await;
    harness.restart().await;

    harness.send_message("bo", &thread, "And the background?");
    let second_turn = harness.wait_for_turn("lead").await;
    assert_eq!(second_turn.session, session);
    assert_contains(&second_turn.prompt, "from=\"bo\"");
    assert_not_contains(&second_turn.prompt, "theme.css");
    second_turn.finish_with_text("Not set.").await;
    harness.expect_message(&thread, "lead", "Not set.").await;
    harness.assert_no_more_messages().await;
}

async fn reply_tags_and_reasoning_are_not_posted(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew hello");
    harness.wait_for_turn("lead").await.finish_with_text("[[reply_to_current]] Hello").await;
    let first_response = harness.expect_message(&thread, "lead", "Hello").await;
    assert_eq!(
        (first_response.text.as_str(), first_response.reply_to),
        ("Hello", None),
        "no native reply: the root message is outside the thread"
    );

    let question = harness.send_message("ana", &thread, "Is the build green?");
    let turn = harness.wait_for_turn("lead").await;
    turn.send_thought("maybe the cache").await;
    turn.send_text("[[reply_to").await;
    turn.finish_with_text("_current]] Build is green").await;
    let response = harness.expect_message(&thread, "lead", "green").await;
    assert_eq!(response.text, "Build is green");
    assert_eq!(response.reply_to, (harness.chat.get_name() == "discord").then_some(question));
    harness.assert_no_more_messages().await;
}

async fn no_reply_response_posts_nothing(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew hello");
    harness.respond_as_agent(&thread, "lead", "Hello").await;
    for no_reply_text in ["NO_REPLY", " [silent]\n", "", "[[reply_to_current]] NO_REPLY"] {
        harness.send_message("ana", &thread, "thanks");
        harness.wait_for_turn("lead").await.finish_with_text(no_reply_text).await;
    }
    harness.assert_no_more_messages().await;
}

async fn agent_response_notifies_no_users(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew hello");
    let bo_id = harness.chat.get_user_id("bo");
    harness
        .wait_for_turn("lead")
        .await
        .finish_with_text(&format!("Look: @everyone @here <!channel> <@{bo_id}> <@&1>"))
        .await;
    assert_eq!(harness.expect_message(&thread, "lead", "Look").await.pinged_names, Vec::<String>::new());

    harness.github.add_issue(7, &format!("**Loud** @everyone <!here> <@{bo_id}>"), "");
    let task = harness.assign_task("7").await;
    let card = harness.expect_message_update(task.thread.as_ref().unwrap(), "the card", |_| true).await;
    assert_eq!(card.pinged_names, Vec::<String>::new());
}

async fn long_response_is_split_with_balanced_code_fences(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew show me the code");
    let line_count = if harness.chat.get_name() == "discord" { 200 } else { 900 };
    let code: String = (0..line_count).map(|line| format!("let v{line} = \"😀\";\n")).collect();
    harness.wait_for_turn("lead").await.finish_with_text(&format!("Here:\n```rust\n{code}```\nThat is all.")).await;
    let mut posted_text = String::new();
    while !posted_text.contains("That is all.") {
        let chunk = harness.expect_message(&thread, "lead", "```rust\n").await.text;
        assert_eq!(chunk.matches("```").count(), 2, "{chunk}");
        posted_text += &chunk;
    }
    assert!(posted_text.matches("```rust").count() > 1);
    assert_eq!(posted_text.matches("let v").count(), line_count);

    harness.send_message("ana", &thread, "More!");
    let long_response = "A line of a very long answer.\n".repeat(5000);
    harness.wait_for_turn("lead").await.finish_with_text(&long_response).await;
    harness.expect_message(&thread, "lead", "attached file").await;
    let find_file =
        |record: &platform::PlatformRecord| record.messages.iter().find_map(|message| message.files.first().cloned());
    assert_eq!(harness.chat.get_record().wait_until("the file", find_file).await.1, long_response.trim().as_bytes());
}

async fn full_text_is_posted_once_when_uploads_are_forbidden(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    harness.chat.deny_file_uploads();
    builder.write_file("trace.txt", "A trace.\n").await;
    builder.call_tool("share_file", json!({ "path": "trace.txt" })).await.unwrap();
    harness.expect_notice(&task, "A file could not be attached").await;
    harness.expect_message(&task, "builder", "trace.txt").await;

    let thread = harness.start_thread("@crew explain it at length");
    let line_count = if harness.chat.get_name() == "discord" { 1200 } else { 5000 };
    let response: String = (0..line_count).map(|line| format!("Line {line}.\n")).collect();
    harness.wait_for_turn("lead").await.finish_with_text(&response).await;
    harness.expect_notice(&thread, "A file could not be attached").await;
    harness.restart().await;
    harness.expect_message(&thread, "lead", &format!("Line {}.", line_count - 1)).await;
    let posted_text: Vec<String> = harness.chat.get_record().read_state(|record| {
        let lines =
            record.messages.iter().flat_map(|message| message.text.lines()).filter(|line| line.starts_with("Line "));
        lines.map(str::to_owned).collect()
    });
    assert_eq!(posted_text, response.lines().collect::<Vec<_>>());
}

async fn malformed_markdown_is_accepted(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew compare them");
    harness
        .wait_for_turn("lead")
        .await
        .finish_with_text("# ***\n| name | time |\n|---|---|\n| a | |\n| b |\n\n```\n```\nDone")
        .await;
    let response = harness.expect_message(&thread, "lead", "Done").await;
    assert_contains(&response.text, "```\nname  time\n----  ----\na\nb\n```");
    harness.assert_no_more_messages().await;
}

async fn long_turn_posts_one_progress_message(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew look into the cache");
    let turn = harness.wait_for_turn("lead").await;
    turn.start_tool_call("Reading cache.rs").await;
    let progress = harness.expect_message(&thread, "lead", "Reading cache.rs · ").await;
    turn.start_tool_call("Reading store.rs").await;
    harness
        .expect_message_update(&progress.id, "the next step", |message| message.text.contains("Reading store.rs"))
        .await;

    turn.finish_with_text("It is never cleared.").await;
    harness.expect_message(&thread, "lead", "It is never cleared.").await;
    harness.expect_message_update(&progress.id, "the progress message to be deleted", |message| message.deleted).await;
    harness.assert_no_more_messages().await;
}

async fn secrets_are_redacted_and_tokens_are_not_inherited_by_agents(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("runtimes.scripted.env = 'MY_API_KEY, MY_PORT'").with_github_token();
    let setup = setup.with_env_var("MY_API_KEY", "sk-made-up-123456").with_env_var("MY_PORT", "80808080");
    let harness = setup.with_env_var("AWS_SECRET_ACCESS_KEY", "not-for-agents").start_harness().await;
    let thread = harness.start_thread("@crew show your environment");
    let turn = harness.wait_for_turn("lead").await;
    let environment = turn.run_shell("env").await.1;
    assert_contains(&environment, "sk-made-up-123456");
    let threadcrew_variables = harness.environment.iter().filter(|(name, _)| !name.starts_with("MY_"));
    threadcrew_variables.for_each(|(_, value)| assert_not_contains(&environment, value));

    turn.finish_with_text(&format!(
        "Key sk-made-up-123456, port 80808080, token {}",
        harness.environment["GITHUB_TOKEN"]
    ))
    .await;
    harness.expect_message(&thread, "lead", "Key [secret], port 80808080, token [secret]").await;
}

async fn check_inherits_configured_variables_and_mcp_server_bypasses_proxy(chat: FakePlatform) {
    let settings = "runtimes.scripted.env = 'DB_NAME, HTTP_PROXY'\nruntimes.scripted.launcher = 'local'\n\
                    projects.web.check = 'test $DB_NAME = shop'";
    let setup = Setup::new(chat).await.with_config(settings);
    // Set in `.env`, so that threadcrew's own requests to the fake servers do not use the proxy.
    project::write_file(&setup.resolve_path(".env"), "DB_NAME=shop\nHTTP_PROXY=http://proxy.invalid\n");
    let harness = setup.with_env_var("no_proxy", "example.com").with_env_var("NO_PROXY", "").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_eq!(builder.run_shell("echo $NO_PROXY").await.1, "127.0.0.1,example.com\n");
    harness.complete_task(&task, builder, "dark.css").await;
}

async fn one_agent_process_serves_threads_concurrently(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let first_thread = harness.start_thread("@crew one");
    let slow_turn = harness.wait_for_turn("lead").await;
    let second_thread = harness.start_thread("@crew two");
    let fast_turn = harness.wait_for_turn("lead").await;
    assert_ne!(slow_turn.cwd, fast_turn.cwd);
    fast_turn.finish_with_text("Two.").await;
    harness.expect_message(&second_thread, "lead", "Two.").await;
    slow_turn.finish_with_text("One.").await;
    harness.expect_message(&first_thread, "lead", "One.").await;
    assert_eq!(harness.agents.count_started_processes(), 1);
}
