//! What was said in a DM or private channel reaches no wider audience.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    note_from_dm_is_in_no_public_listing_or_prompt,
    visibility_follows_channel_that_becomes_private_and_public_again,
    channel_that_becomes_private_during_downtime_is_hidden,
    private_request_is_not_copied_to_public_tasks_or_summary_channel,
    private_request_uses_private_tasks_channel,
    lead_cannot_spawn_description_from_dm_into_tasks_channel,
}

async fn run_in_channel(harness: &TestHarness, channel: &ChatAddress, command: &str) -> String {
    harness.chat.run_slash_command("ana", channel, command, &[]).await
}

async fn remember_fact(harness: &TestHarness, fact: &str) {
    let lead = harness.wait_for_turn("lead").await;
    assert_eq!(lead.call_tool("remember", json!({ "fact": fact })).await.unwrap(), "Noted.");
    lead.finish_with_text("NO_REPLY").await;
    harness.wait_until_idle(0).await;
}

async fn note_from_dm_is_in_no_public_listing_or_prompt(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.send_message("ana", &ChatAddress::from_channel("dm:ana"), "keep this in mind");
    remember_fact(&harness, "Bo leaves in May.").await;

    assert_eq!(harness.run_slash_command("memory list", &[]).await, "web has no notes yet.");
    assert_contains(&harness.run_slash_command("memory forget", &[("note", "1")]).await, "There is no note");
    harness.start_thread("@architect hello");
    assert_not_contains(&harness.wait_for_turn("architect").await.instructions, "May");

    assert_eq!(
        run_in_channel(&harness, &ChatAddress::from_channel("dm:ana"), "memory list").await,
        "(1) Bo leaves in May."
    );
    harness.send_message("ana", &ChatAddress::from_channel("dm:ana"), "@qa hello");
    assert_contains(&harness.wait_for_turn("qa").await.instructions, "Bo leaves in May.");
}

/// Returns a harness with a note and a queued task from the public channel `dev`.
async fn start_with_note_and_task(chat: FakePlatform) -> (TestHarness, ChatAddress) {
    let (harness, dev) = (TestHarness::start(chat).await, ChatAddress::from_channel("dev"));
    harness.send_message("ana", &dev, "@crew keep this in mind");
    remember_fact(&harness, "We launch in May.").await;
    harness.run_slash_command("pause", &[]).await;
    harness.chat.run_slash_command("ana", &dev, "assign", &[("task", "Launch page")]).await;
    (harness, dev)
}

/// Returns whether `channel` lists the note, and whether it lists the task.
async fn get_visibility(harness: &TestHarness, channel: &ChatAddress) -> [bool; 2] {
    let notes = run_in_channel(harness, channel, "memory list").await;
    [notes.contains("We launch"), run_in_channel(harness, channel, "tasks").await.contains("Launch page")]
}

async fn visibility_follows_channel_that_becomes_private_and_public_again(chat: FakePlatform) {
    let (harness, dev) = start_with_note_and_task(chat).await;
    assert_eq!(get_visibility(&harness, &get_general_channel()).await, [true; 2]);

    harness.chat.set_channel_private("dev", true);
    assert_eq!(get_visibility(&harness, &get_general_channel()).await, [false; 2]);
    assert_eq!(get_visibility(&harness, &dev).await, [true; 2]);

    harness.chat.set_channel_private("dev", false);
    assert_eq!(get_visibility(&harness, &get_general_channel()).await, [true; 2]);
}

async fn channel_that_becomes_private_during_downtime_is_hidden(chat: FakePlatform) {
    let (mut harness, dev) = start_with_note_and_task(chat).await;
    harness.stop_with_signal(rustix::process::Signal::KILL).await;
    harness.chat.set_channel_private("dev", true);
    harness.start_process().await;
    assert_eq!(get_visibility(&harness, &get_general_channel()).await, [false; 2]);

    harness.run_slash_command("resume", &[]).await;
    harness.chat.run_slash_command("ana", &dev, "cancel", &[("task", "T1")]).await;
    harness.expect_notice(&dev, "T1 cancelled").await;
}

async fn private_request_is_not_copied_to_public_tasks_or_summary_channel(chat: FakePlatform) {
    let config = "chat = { tasks_channel = 'tasks', summary_channel = 'general' }";
    let harness = Setup::new(chat).await.with_config(config).start_harness().await;
    let secret = ChatAddress::from_channel("secret");
    harness.send_message("ana", &secret, "!assign Remove Bo's account");
    harness.expect_notice(&secret, "T1: Remove Bo's account").await;
    let _builder = harness.wait_for_turn("builder").await;
    harness.send_message("ana", &secret, "!cancel T1");
    harness.expect_notice(&secret, "T1 cancelled").await;
}

async fn private_request_uses_private_tasks_channel(chat: FakePlatform) {
    chat.set_channel_private("tasks", true);
    let harness = Setup::new(chat).await.with_config("chat.tasks_channel = 'tasks'").start_harness().await;
    harness.send_message("ana", &ChatAddress::from_channel("secret"), "!assign Remove Bo's account");
    harness.expect_notice(&ChatAddress::from_channel("tasks"), "T1: Remove Bo's account").await;
}

async fn lead_cannot_spawn_description_from_dm_into_tasks_channel(chat: FakePlatform) {
    let single_session = if chat.get_name() == "slack" { "chat.dm.thread_session = false" } else { "" };
    let setup = Setup::new(chat).await.with_config("chat.tasks_channel = 'tasks'").with_config(single_session);
    let harness = setup.start_harness().await;
    harness.send_message("ana", &ChatAddress::from_channel("dm:ana"), "Bo leaves in May");
    let lead = harness.wait_for_turn("lead").await;
    let spawn = async |task| lead.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": task })).await;
    assert_contains(&spawn("Remove Bo's account").await.unwrap_err(), "would show it to others");
    spawn("142").await.unwrap();
    lead.finish_with_text("NO_REPLY").await;
    harness.expect_notice(&ChatAddress::from_channel("tasks"), "Issue #142: Dark mode").await;
}
