//! Benchmarks the release binary against the fake servers, and prints one table. Durable writes are enabled throughout.
//!
//! `cargo bench -- delay memory` runs only the named groups.

mod checkouts;
mod commands;
mod delay;
mod load;
mod memory;
mod proxy;
mod real_agent;
mod report;
mod scale;
mod sizes;
#[path = "../../tests/support/mod.rs"]
pub mod support;

use std::sync::Arc;

use report::Report;
use support::{FakePlatform, discord::FakeDiscord, slack::FakeSlack};
use threadcrew::config::Preset;

async fn start_discord() -> FakePlatform {
    Arc::new(FakeDiscord::start().await)
}

async fn start_slack() -> FakePlatform {
    Arc::new(FakeSlack::start().await)
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let selected_groups: Vec<String> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let is_selected =
        |group: &str| selected_groups.is_empty() || selected_groups.iter().any(|selected| selected == group);
    let report = &mut Report::default();

    if is_selected("delay") {
        delay::measure_response_latency(start_discord().await, report).await;
        delay::measure_response_latency(start_slack().await, report).await;
        delay::measure_slack_ack_latency(report).await;
    }
    if is_selected("memory") {
        memory::measure_idle_and_busy_usage(start_discord().await, report).await;
        memory::measure_idle_and_busy_usage(start_slack().await, report).await;
    }
    if is_selected("opencode") {
        real_agent::measure_opencode_memory(start_discord().await, report).await;
    }
    if is_selected("turns") {
        memory::measure_memory_growth(start_discord().await, report).await;
    }
    if is_selected("load") {
        load::measure_concurrent_turns(start_discord().await, report).await;
        load::measure_concurrent_turns(start_slack().await, report).await;
    }
    if is_selected("scale") {
        for task_count in [100, 100_000] {
            scale::measure_chat_at_scale(start_discord().await, task_count, report).await;
            scale::measure_chat_at_scale(start_slack().await, task_count, report).await;
            scale::measure_board_at_scale(task_count, report).await;
        }
    }
    if is_selected("sizes") {
        sizes::measure_long_responses(start_discord().await, report).await;
        sizes::measure_large_repository(start_discord().await, report).await;
        sizes::measure_prompt_tokens(start_discord().await, report).await;
        sizes::measure_binary_size(report);
    }
    if is_selected("proxy") {
        proxy::measure_download(report).await;
    }
    if is_selected("checkouts") {
        for (name, project) in checkouts::read_projects(report) {
            checkouts::measure_project(start_discord().await, &name, &project, report).await;
        }
    }
    if is_selected("agents") {
        for preset in Preset::ALL {
            real_agent::measure_task_memory(start_discord().await, preset, report).await;
        }
    }
    // This group needs 50 GB of disk space, so it runs only if it is named.
    if selected_groups.iter().any(|group| group == "disk") {
        checkouts::measure_large_build_directory(start_discord().await, report).await;
    }
    report.print_table();
}
