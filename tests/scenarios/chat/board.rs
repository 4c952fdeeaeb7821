//! The board as a chat, and as a read-only view of other workspaces.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use crate::{
    on_every_platform,
    support::{board::*, *},
};

const GENERAL: &Value = &Value::Null;

on_every_platform!(task_in_other_workspace_is_read_only);

fn extract_html(messages: &Value) -> Vec<&str> {
    messages.as_array().unwrap().iter().map(|message| message["html"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn task_completes_on_board_without_chat_tokens() {
    let harness = BoardHarness::start().await;
    let board = &harness.board;
    assert_contains(&harness.process.wait_for_log("the board is the chat").await, "DISCORD_TOKEN");
    let task = board.assign_task("142").await;
    board.wait_for_message(GENERAL, ORCHESTRATOR, "Issue #142: Dark mode · builder · working").await;
    board.wait_for_message(&task, "builder", "On it. [inbox:").await;

    let builder = harness.agents.wait_for_turn("builder").await;
    builder.report_cost(0.41).await;
    submit_work(builder, &[("broken", "2 tests fail\n")], "First try.").await;
    board.wait_for_card("T1", |card| card["check_passed"] == false).await;
    assert_eq!(board.get_json("threads/T1").await["check"]["output"].as_str().unwrap().trim(), "2 tests fail");

    let builder = harness.agents.wait_for_turn("builder").await;
    builder.run_shell("rm broken").await;
    submit_work(builder, &[("dark.css", "dark\n")], "Added **dark.css**.").await;
    board.wait_for_message(&task, "builder", "Added <strong>dark.css</strong>.").await;
    board
        .wait_for_card("T1", |card| {
            card["state"] == "in review" && card["running_agent"] == "qa" && card["is_agent_working"] == true
        })
        .await;
    submit_review(harness.agents.wait_for_turn("qa").await, "approve", "LGTM.").await;

    assert_contains(
        board.wait_for_message(GENERAL, ORCHESTRATOR, "✅ #142 complete").await["html"].as_str().unwrap(),
        &format!("#/m{task}"),
    );
    let card = board.wait_for_card("T1", |card| card["state"] == "complete").await;
    assert_eq!(
        (&card["cost"], &card["approved"], &card["activity"]),
        (&json!("$0.41"), &json!(true), &json!("✅ complete"))
    );
    assert_eq!(
        board.wait_for_message(GENERAL, ORCHESTRATOR, "builder · complete").await["thread_route"],
        format!("#/m{task}")
    );
    assert_eq!(board.get_json("threads/142").await["check"]["passed"], true);
    assert_contains(&board.get_text("threads/T1/diff").await, "+++ b/dark.css\n@@ -0,0 +1 @@\n+dark\n");
    assert_contains(
        extract_html(&board.get_json(&format!("threads/m{task}/messages")).await["pinned_messages"])[0],
        "Add a dark theme.",
    );
}

#[tokio::test]
async fn input_requests_are_answered_from_task_card() {
    let harness = BoardHarness::start_with_permission_requests().await;
    let (board, task) = (&harness.board, harness.board.assign_task("tidy up").await);
    let builder = harness.agents.wait_for_turn("builder").await;
    let permission = builder.request_command_permission("npm install left-pad");
    let request = board.wait_for_card("T1", |card| !card["request"].is_null()).await["request"].take();
    assert_contains(request["html"].as_str().unwrap(), "npm install left-pad");
    assert_eq!(board.click_button(&request["buttons"], "Once").await["ok"], true);
    assert!(permission.await);
    assert_eq!(board.wait_for_message(&task, ORCHESTRATOR, "Allowed once by ana").await["buttons"], json!([]));
    assert_eq!(board.click_button(&request["buttons"], "Deny").await["ok"], false, "a request accepts only one answer");

    builder.call_tool("ask_human", json!({ "question": "Which folder?" })).await.unwrap();
    builder.finish().await;
    let is_paused = |card: &Value| card["state"] == "needs human" && card["is_running"] == false;
    let card = board.wait_for_card("T1", is_paused).await;
    assert_eq!(card["request"], json!({ "html": "<p>Which folder?</p>", "buttons": [] }));
    board.send_message(&task, "The docs.").await;
    assert_contains(&harness.agents.wait_for_turn("builder").await.prompt, "The docs.");
    board.wait_for_card("T1", |card| card["request"].is_null()).await;

    board.run_command(GENERAL, "pause").await;
    board.state.wait_until("the pause", |state| (state.overview["paused"] == true).then_some(())).await;
}

#[tokio::test]
async fn message_starts_conversation_with_file_upload_and_download() {
    let harness = BoardHarness::start().await;
    let board = &harness.board;
    let upload_response = send_request(board.build_api_request(Method::POST, "files").body("ENOENT at boot\n")).await.1;
    let id = serde_json::from_str::<Value>(&upload_response).unwrap()["id"].take();
    let files = json!([{ "id": id, "name": "logs/crash.txt", "media_type": "text/plain" }]);
    let root = board.post_json("messages", json!({ "text": "Why does it crash?", "files": files })).await["id"].take();

    let lead = harness.agents.wait_for_turn("lead").await;
    assert_contains(&lead.prompt, "crash.txt");
    lead.call_tool("share_file", json!({ "path": "theme.css" })).await.unwrap();
    lead.finish_with_text("A file is missing.").await;
    board.wait_for_message(&root, "lead", "A file is missing.").await;

    let page = board.get_json(&format!("threads/m{root}/messages")).await;
    assert_eq!(page["pinned_messages"][0]["files"], json!([{ "id": id, "name": "crash.txt", "bytes": 15 }]));
    assert_eq!(board.get_text(&format!("files/{}", id.as_str().unwrap())).await, "ENOENT at boot\n");
    let shared_file_id =
        page["messages"].as_array().unwrap().iter().find_map(|message| message["files"][0]["id"].as_str()).unwrap();
    assert_eq!(board.get_text(&format!("files/{shared_file_id}")).await, "body { color: black }\n");
}

#[tokio::test]
async fn messages_are_delivered_exactly_once_across_sigkill() {
    let mut harness = BoardHarness::start().await;
    let (task, token) = (harness.board.assign_task("142").await, harness.board.address.token.clone());
    let _interrupted_turn = harness.agents.wait_for_turn("builder").await;
    harness.board.wait_for_message(&task, "builder", "On it.").await;
    let draft = json!({ "thread": task, "text": "Use a class.", "key": "once" });
    let first_response = harness.board.post_json("messages", draft.clone()).await;
    harness.kill_process().await;

    // Simulate a crash between storing a message and submitting it to the engine.
    let options = sqlx::sqlite::SqliteConnectOptions::new().filename(harness.resolve_path("state/threadcrew.db"));
    let insert_pending_message = "INSERT INTO board_messages (key, thread, pending, at, data)
                   SELECT 'late', thread, TRUE, at, replace(data, 'Use a class.', 'And a toggle.')
                   FROM board_messages WHERE key = 'person once'";
    sqlx::query(insert_pending_message)
        .execute(&mut sqlx::ConnectOptions::connect(&options).await.unwrap())
        .await
        .unwrap();

    harness.restart_process().await;
    assert_eq!(harness.board.address.token, token, "the token must persist across a restart");
    assert_eq!(harness.board.post_json("messages", draft).await, first_response);
    let mut prompts = String::new();
    while !prompts.contains("And a toggle.") {
        let turn = harness.agents.wait_for_turn("builder").await;
        prompts += &turn.prompt;
        turn.finish_with_text("Noted.").await;
    }
    assert_eq!(
        (prompts.matches("Use a class.").count(), prompts.matches("And a toggle.").count()),
        (1, 1),
        "{prompts}"
    );
    let thread_html = extract_html(&harness.board.get_json("threads/T1/messages").await["messages"]).concat();
    assert_eq!(
        (thread_html.matches("On it.").count(), thread_html.matches("Use a class.").count()),
        (1, 1),
        "{thread_html}"
    );
}

#[tokio::test]
async fn markup_is_escaped_and_secrets_are_redacted() {
    let harness = BoardHarness::start_with_setup(create_board_only_setup().await.with_github_token()).await;
    let (board, secret) = (&harness.board, harness.github.get_token());
    harness.github.add_issue(7, "<b>Bold</b> *title*", &format!("<img src=x> {secret}"));
    let task = board.assign_task("7").await;
    board.wait_for_message(GENERAL, ORCHESTRATOR, "Issue #7: &lt;b&gt;Bold&lt;/b&gt; *title*").await;
    let builder = harness.agents.wait_for_turn("builder").await;
    builder.write_file("leak.txt", secret).await;
    assert_contains(&board.get_text("threads/T1/diff").await, "+[secret]");
    builder.finish_with_text(&format!("See <script>x</script> [a](javascript:x) {}", board.address.token)).await;
    board.wait_for_message(&task, "builder", "<p>See &lt;script&gt;x&lt;/script&gt; a [secret]</p>").await;
    assert_contains(
        extract_html(&board.get_json("threads/T1/messages").await["pinned_messages"])[0],
        "&lt;img src=x&gt; [secret]",
    );
}

#[tokio::test]
async fn commands_and_agent_names_are_autocompleted() {
    let harness = BoardHarness::start().await;
    harness.board.assign_task("tidy up").await;
    let fetch_completions = async |input: &str| {
        let body = send_request(harness.board.build_api_request(Method::GET, "completions").query(&[("input", input)]))
            .await
            .1;
        let completions: Vec<Value> = serde_json::from_str(&body).unwrap();
        completions.iter().map(|completion| completion["text"].as_str().unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(fetch_completions("/").await.len(), threadcrew::domain::COMMANDS.len());
    assert_eq!(fetch_completions("/Memory ").await, ["/memory list ", "/memory forget "]);
    wait_until("the issue", async || fetch_completions("/assign dark").await == ["/assign #142 "]).await;
    assert_eq!(fetch_completions("/assign 142 pro").await, ["/assign 142 project:"]);
    assert_eq!(fetch_completions("/assign 142 agent:arch").await, ["/assign 142 agent:architect "]);
    assert_eq!(fetch_completions("/stop ").await, ["/stop T1 "]);
    assert_eq!(fetch_completions("né, @Q").await, ["né, @qa "]);
}

#[tokio::test]
async fn channel_history_is_paginated() {
    let harness = BoardHarness::start().await;
    for number in 0..26 {
        harness.board.send_message(GENERAL, &format!("!status {}", number + 1000)).await;
    }
    harness.board.state.wait_until("every reply", |state| (state.messages.len() == 52).then_some(())).await;
    let latest_page = harness.board.get_json("messages").await;
    let earlier_page = harness.board.get_json(&format!("messages?before={}", latest_page["messages"][0]["id"])).await;
    assert_eq!((extract_html(&latest_page["messages"]).len(), &latest_page["has_earlier"]), (50, &json!(true)));
    assert_eq!((extract_html(&earlier_page["messages"]).len(), &earlier_page["has_earlier"]), (2, &json!(false)));
    assert_eq!(extract_html(&earlier_page["messages"])[0], "<p>!status 1000</p>");
}

async fn task_in_other_workspace_is_read_only(chat: FakePlatform) {
    let harness = TestHarness::start(Arc::clone(&chat)).await;
    let board = BoardClient::connect(&harness, &harness.process).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.call_tool("ask_human", json!({ "question": "Which shade?", "choices": ["Black", "Grey"] })).await.unwrap();
    builder.finish_with_text("I looked at the theme.").await;

    let card = board.wait_for_card("T1", |card| card["state"] == "needs human").await;
    assert_eq!((&card["workspace"], &card["root"]), (&json!(chat.get_name()), &Value::Null));
    assert_eq!(card["request"], json!({ "html": "<p>Which shade?</p>", "buttons": [] }));
    let link = board.get_json("threads/T1").await["link"].take();
    assert_contains(&link.as_str().unwrap().replace('.', ""), &task.thread.unwrap().replace('.', ""));
    let page = board.get_json("threads/T1/messages").await;
    assert_eq!(page["pinned_messages"][0]["author_kind"], "unverified");
    assert_eq!(extract_html(&page["messages"]), ["<p>I looked at the theme.</p>", "<p>Which shade?</p>"]);
    assert_eq!(board.run_command(GENERAL, "cancel T1").await["ok"], false);
}
