//! The content of task summaries, and the channels in which they appear.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    summary_reports_task_without_changes,
    summary_reports_unchecked_and_unreviewed_tasks,
    private_channel_task_is_not_disclosed_in_general,
    privately_requested_task_is_controlled_and_summarized_in_its_request_channel,
    task_spawned_from_privately_requested_task_is_private,
    threads_and_summaries_use_configured_channels,
}

async fn summary_reports_task_without_changes(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.call_tool("inbox_complete", json!({ "result": "There is a dark theme already." })).await.unwrap();
    builder.finish().await;
    harness.expect_message(&task, "builder", "There is a dark theme already.").await;
    harness.expect_summary(&task, "☑️ #142 complete, nothing changed").await;
    harness.assert_no_more_messages().await;
}

async fn summary_reports_unchecked_and_unreviewed_tasks(chat: FakePlatform) {
    let mut harness = Setup::new(chat).await.with_config("projects.web.check = ''").start_harness().await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "☑️ #142 complete, unchecked →").await;
    harness.assert_no_more_messages().await;

    harness.merge_config("projects.web.check = 'true'\nlimits.max_thread_agents = 1");
    harness.restart().await;
    let task = harness.assign_task("Light mode").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "light.css").await;
    harness.expect_notice(&task, "Check passed").await;
    harness.expect_summary(&task, "☑️ T2 complete, unreviewed →").await;
    harness.assert_no_more_messages().await;
}

/// Sends `command` in the private channel `secret`, and returns the task's thread in the public `tasks_channel`.
async fn assign_privately(chat: FakePlatform, command: &str) -> (TestHarness, ChatAddress, ChatAddress) {
    let harness = Setup::new(chat).await.with_config("chat.tasks_channel = 'tasks'").start_harness().await;
    let (secret, tasks_channel) = (ChatAddress::from_channel("secret"), ChatAddress::from_channel("tasks"));
    harness.send_message("ana", &secret, command);
    let task = tasks_channel.with_thread(&harness.expect_notice(&tasks_channel, "Dark mode").await.id);
    harness.expect_notice(&secret, &task.format_link()).await;
    (harness, secret, task)
}

async fn privately_requested_task_is_controlled_and_summarized_in_its_request_channel(chat: FakePlatform) {
    let (harness, secret, task) = assign_privately(chat, "!assign 142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_contains(&harness.run_slash_command("stop", &[("task", "142")]).await, "There is no such task");
    assert_contains(&harness.chat.run_slash_command("ana", &secret, "tasks", &[]).await, "Dark mode");
    harness.send_message("ana", &secret, "!stop 142");
    harness.expect_notice(&secret, "Stopping.").await;
    builder.wait_for_cancel().await;
    harness.expect_notice(&task, "Stopped by ana").await;

    harness.send_message("ana", &task, "!cancel");
    harness.expect_notice(&secret, "🚫 #142 cancelled").await;
    assert_not_contains(&harness.run_slash_command("tasks", &[]).await, "Dark mode");
}

async fn task_spawned_from_privately_requested_task_is_private(chat: FakePlatform) {
    let (harness, secret, _task) = assign_privately(chat, "!assign 142 agent:lead").await;
    let lead = harness.wait_for_turn("lead").await;
    let arguments = json!({ "agentId": "builder", "task": "Light mode" });
    lead.call_tool("sessions_spawn", arguments).await.unwrap();
    lead.finish_with_text("NO_REPLY").await;
    let _builder = harness.wait_for_turn("builder").await;
    assert_not_contains(&harness.run_slash_command("tasks", &[]).await, "Light mode");
    assert_contains(&harness.chat.run_slash_command("ana", &secret, "tasks", &[]).await, "Light mode");
}

async fn private_channel_task_is_not_disclosed_in_general(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let secret = ChatAddress::from_channel("secret");
    harness.send_message("ana", &secret, "!assign 142");
    let task = secret.with_thread(&harness.expect_notice(&secret, "Issue #142").await.id);
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_not_contains(&harness.run_slash_command("tasks", &[]).await, "Dark mode");
    harness.submit_work(&task, builder, "dark.css").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_notice(&secret, "✅ #142 complete").await;
    harness.assert_no_more_messages().await;
}

async fn threads_and_summaries_use_configured_channels(chat: FakePlatform) {
    let harness = Setup::new(chat)
        .await
        .with_config("chat = { tasks_channel = '#Tasks', summary_channel = 'dev' }")
        .start_harness()
        .await;
    let task = harness.assign_task("https://github.com/acme/web/issues/142").await;
    assert_eq!(task.channel, "tasks");
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_notice(&ChatAddress::from_channel("dev"), "✅ #142 complete").await;

    assert_contains(
        &harness.run_slash_command("assign", &[("task", "acme/web#142")]).await,
        &format!("(complete) → {}", task.format_link()),
    );
    harness.expect_notice(&task, "This was assigned again.").await;
    harness.assert_no_more_messages().await;
}
