//! Memory usage with real agents and a scripted model.

use serde_json::json;
use threadcrew::config::Preset;

use crate::{
    memory::read_pss_mib,
    report::Report,
    support::{
        model::{ModelAction, ScriptedModel, use_real_agent},
        *,
    },
};

pub async fn measure_opencode_memory(chat: FakePlatform, report: &mut Report) {
    const METRIC: &str = "Ten threads on real opencode, agents included: at once / 20 s later / hibernated";
    if !Preset::Opencode.is_installed() {
        return report.add_row(METRIC, "skipped: opencode is not on the PATH");
    }
    let model = ScriptedModel::start(Preset::Opencode).await;
    let setup = Setup::new(chat).await.with_config("limits.hibernate_minutes = 1");
    let harness = use_real_agent(setup, Preset::Opencode, &model).start_harness().await;
    for _ in 0..10 {
        let thread = harness.start_thread("@crew hello");
        model.wait_for_request("lead").await.respond_with_text("Hello.");
        harness.expect_message(&thread, "lead", "Hello.").await;
    }
    let active_mib = read_process_tree_mib(harness.process.get_pid());
    // opencode has run its garbage collector within this time.
    tokio::time::sleep(std::time::Duration::from_secs(20)).await;
    let after_gc_mib = read_process_tree_mib(harness.process.get_pid());
    harness.process.wait_for_log("agent ended").await;
    report.add_row(
        METRIC,
        format!(
            "{active_mib:.0} MiB / {after_gc_mib:.0} MiB / {:.1} MiB",
            read_process_tree_mib(harness.process.get_pid())
        ),
    );
}

pub async fn measure_task_memory(chat: FakePlatform, preset: Preset, report: &mut Report) {
    let metric = format!("Three tasks on real {}, agents included: in mid-turn / complete", preset.as_str());
    if !preset.is_installed() {
        return report.add_row(metric, "skipped: the agent is not on the PATH");
    }
    let model = ScriptedModel::start(preset).await;
    let harness = use_real_agent(Setup::new(chat).await, preset, &model).start_harness().await;
    let mut tasks = Vec::new();
    for number in 0..3 {
        tasks.push((harness.assign_task(&format!("Task {number}")).await, model.wait_for_request("builder").await));
    }
    let working_mib = read_process_tree_mib(harness.process.get_pid());
    for (task, request) in tasks {
        request.respond_with_action(ModelAction::McpTool("inbox_complete", json!({ "result": "Nothing to do." })));
        model.wait_for_request("builder").await.respond_with_text("Nothing to do.");
        harness.expect_summary(&task, "complete").await;
    }
    harness.wait_until_idle(0).await;
    report
        .add_row(metric, format!("{working_mib:.0} MiB / {:.1} MiB", read_process_tree_mib(harness.process.get_pid())));
}

fn read_process_tree_mib(pid: u32) -> f64 {
    let is_child = |other_pid: &u32| {
        std::fs::read_to_string(format!("/proc/{other_pid}/status"))
            .is_ok_and(|status| status.contains(&format!("PPid:\t{pid}\n")))
    };
    let pids =
        std::fs::read_dir("/proc").unwrap().flatten().filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    read_pss_mib(pid) + pids.filter(is_child).map(read_process_tree_mib).sum::<f64>()
}
