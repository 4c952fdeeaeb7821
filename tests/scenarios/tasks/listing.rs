//! Task lists and counts with more tasks than fit on one page.

use std::sync::Arc;

use serde_json::{Value, json};

use super::schedules::simulate_missed_runs;
use crate::{
    on_every_platform,
    support::{agent::Turn, board::BoardClient, discord::FakeDiscord, *},
};

on_every_platform! {
    private_tasks_do_not_displace_public_task,
    every_waiting_task_is_counted,
}

/// Assigns T1 in `channel`, where it occupies the project's only slot, and then `queued_count` more tasks.
async fn start_with_queue(chat: FakePlatform, channel: &str, queued_count: u32) -> (TestHarness, Turn) {
    let config = "projects.web.max_tasks = 1\nschedules = [{ cron = '0 9 29 2 *', digest = true }]";
    let harness = Setup::new(chat).await.with_config(config).start_harness().await;
    for number in 1..=queued_count + 1 {
        run_in_channel(&harness, channel, "assign", &format!("Chore {number}.")).await;
    }
    let builder = harness.wait_for_turn("builder").await;
    (harness, builder)
}

async fn run_in_channel(harness: &TestHarness, channel: &str, command: &str, task: &str) -> String {
    harness.chat.run_slash_command("ana", &ChatAddress::from_channel(channel), command, &[("task", task)]).await
}

async fn count_tasks_in_json_output(harness: &TestHarness) -> usize {
    let output = harness.build_command(&["tasks", "--json"]).output().await.unwrap();
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["data"].as_array().unwrap().len()
}

async fn private_tasks_do_not_displace_public_task(chat: FakePlatform) {
    let (harness, _builder) = start_with_queue(chat, "secret", 101).await;
    harness.assign_task("Public work").await;
    let task_list = harness.run_slash_command("tasks", &[]).await;
    assert_contains(&task_list, "T103 queued · Public work");
    assert_not_contains(&task_list, "Chore");
    assert_contains(&harness.run_slash_command("status", &[]).await, "0 working · 1 queued");
    let secret_list = harness.chat.run_slash_command("ana", &ChatAddress::from_channel("secret"), "tasks", &[]).await;
    assert_contains(&secret_list, "…and 78 more. Open in all: 0 needs human · 0 in review · 1 working · 102 queued.");
    assert_eq!(count_tasks_in_json_output(&harness).await, 103);

    harness.start_thread("@crew what is open?");
    let lead = harness.wait_for_turn("lead").await;
    let tool_output = lead.call_tool("tasks_list", json!({})).await.unwrap();
    assert_contains(&tool_output, "Public work");
    assert_not_contains(&tool_output, "Chore");

    // Ended tasks are filtered before they are limited, too.
    run_in_channel(&harness, "general", "cancel", "T103").await;
    harness.wait_until_idle(2).await;
    for number in 2..=102 {
        run_in_channel(&harness, "secret", "cancel", &format!("T{number}")).await;
    }
    harness.wait_until_idle(2).await;
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "T103 cancelled");
}

async fn every_waiting_task_is_counted(chat: FakePlatform) {
    let (mut harness, _builder) = start_with_queue(chat, "general", 109).await;
    for number in (1..=110).rev() {
        run_in_channel(&harness, "general", "stop", &format!("T{number}")).await;
    }
    harness.wait_until_idle(0).await;
    assert_contains(&harness.run_slash_command("status", &[]).await, "110 needs human");
    assert_eq!(count_tasks_in_json_output(&harness).await, 110);
    let overview = BoardClient::connect(&harness, &harness.process).await.get_json("overview").await;
    let cards = overview["cards"].as_array().unwrap();
    assert_eq!(cards.iter().filter(|card| !card["request"].is_null()).count(), 110);

    simulate_missed_runs(&mut harness).await;
    let digest = harness.expect_notice(&get_general_channel(), "📋 Digest").await;
    assert_contains(&digest.text, ": 110\n⏸️ T1 needs you");
}

#[tokio::test]
async fn autocomplete_searches_every_task() {
    let discord = Arc::new(FakeDiscord::start().await);
    let (_harness, _builder) = start_with_queue(discord.clone(), "general", 110).await;
    let choices = discord.request_autocomplete("ana", &get_general_channel(), "stop", ("task", "chore 111")).await;
    assert!(matches!(&choices[..], [choice] if choice.contains("T111")), "{choices:?}");
}
