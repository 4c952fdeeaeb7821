//! A project whose `setup` and `check` are shell scripts that record their runs in `$SHARED`.

use std::{fs::File, path::PathBuf};

use serde_json::json;

use crate::support::{agent::Turn, *};

/// Blocks a script while the test holds the result of [`acquire_lock`].
pub const WAIT_FOR_LOCK: &str = "flock --shared \"$SHARED/lock\" true";

/// Commits `files` and the scripts. An empty `setup_script` configures no `setup`. Each run of a script appends its
/// branch to the file `setup` or `check` in `$SHARED`.
pub async fn create_setup(setup_script: &str, check_script: &str, files: &[(&str, &str)]) -> Setup {
    let setup = Setup::for_discord().await.with_shared_directory();
    let shared_directory = setup.resolve_path("shared").display().to_string();
    let mut setup = setup.with_env_var("SHARED", &shared_directory).with_config(
        "runtimes.scripted.env = ['SHARED']\nprojects.web.check = 'sh -e check.sh'\nlimits.concurrent_checks = 2",
    );
    if !setup_script.is_empty() {
        setup.merge_config("projects.web.setup = 'sh -e setup.sh'");
    }
    let [setup_script, check_script] = [("setup", setup_script), ("check", check_script)]
        .map(|(name, script)| format!("cat .git/HEAD >>\"$SHARED/{name}\"\n{script}\n"));
    setup.project.commit_files(&[&[("setup.sh", &*setup_script), ("check.sh", &*check_script)], files].concat());
    setup
}

/// Starts the service, and waits until the snapshot has the caches of its baseline.
pub async fn start_with_baseline(setup: Setup) -> TestHarness {
    let harness = setup.start_harness().await;
    wait_for_baselines(&harness, 1).await;
    harness
}

/// Waits until the current process has stored `count` baselines.
pub async fn wait_for_baselines(harness: &TestHarness, count: usize) {
    let is_baseline = |line: &&String| line.contains("ran the baseline");
    let log = &harness.process.log;
    log.wait_until("the baseline", |log| (log.0.iter().filter(is_baseline).count() >= count).then_some(())).await;
}

pub fn acquire_lock(setup: &Setup) -> File {
    let file = File::create(setup.resolve_path("shared/lock")).unwrap();
    file.lock().unwrap();
    file
}

pub fn get_snapshot_path(setup: &Setup, relative_path: &str) -> PathBuf {
    setup.resolve_path("state/work/web/snapshots").join(relative_path)
}

pub fn read_shared_file(setup: &Setup, name: &str) -> String {
    std::fs::read_to_string(setup.resolve_path("shared").join(name)).unwrap_or_default()
}

/// Returns the number of lines in the file `name` in `$SHARED`.
pub fn count_runs(setup: &Setup, name: &str) -> usize {
    read_shared_file(setup, name).lines().count()
}

pub async fn wait_for_runs(setup: &Setup, name: &str, count: usize) {
    wait_until(&format!("{count} runs of `{name}`"), async || count_runs(setup, name) >= count).await;
}

/// Waits until the reply to `why` for the task `task_name` contains `expected_text`.
pub async fn wait_for_activity(harness: &TestHarness, task_name: &str, expected_text: &str) {
    let has_activity = async || harness.run_slash_command("why", &[("task", task_name)]).await.contains(expected_text);
    wait_until(&format!("{task_name} to be {expected_text}"), has_activity).await;
}

pub async fn start_task(harness: &TestHarness, title: &str) -> (ChatAddress, Turn) {
    let task = harness.assign_task(title).await;
    let builder = harness.wait_for_builder_turn(&task).await;
    (task, builder)
}

/// Runs `script` in the agent's process, asserts that every command succeeds, and returns the output.
pub async fn run_script(turn: &Turn, script: &str) -> String {
    let (exit_code, output) = turn.run_shell(&format!("set -e\n{script}")).await;
    assert_eq!(exit_code, 0, "`{script}` failed: {output}");
    output
}

/// Runs `script`, calls `inbox_complete` and ends `turn`.
pub async fn submit_changes(turn: Turn, script: &str) {
    run_script(&turn, script).await;
    turn.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    turn.finish_with_text("Done.").await;
}

/// Returns the text of the next notice in `task` that has the result of a check.
pub async fn wait_for_verdict(harness: &TestHarness, task: &ChatAddress) -> String {
    let is_verdict = |message: &SentMessage| message.address == *task && message.text.starts_with("Check ");
    harness.expect_message_matching("the result of the check", is_verdict).await.text
}

pub async fn expect_pass(harness: &TestHarness, task: &ChatAddress) {
    assert_contains(&wait_for_verdict(harness, task).await, "Check passed");
}

/// Expects a failed check whose output contains `expected_output`, and which passes on the base.
pub async fn expect_failure(harness: &TestHarness, task: &ChatAddress, expected_output: &str) {
    let verdict = wait_for_verdict(harness, task).await;
    assert_contains(&verdict, "Check failed");
    assert_contains(&verdict, expected_output);
    assert_not_contains(&verdict, "also fails");
}

pub async fn cancel_task(harness: &TestHarness, task: &ChatAddress) {
    harness.send_message("ana", task, "!cancel");
    harness.expect_summary(task, "🚫").await;
}
