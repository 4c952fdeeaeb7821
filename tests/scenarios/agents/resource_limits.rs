//! The limits on memory, processes, temporary space and disk space. Every offending command is bounded by itself.
#![cfg(target_os = "linux")]

use std::{fs, os::unix::fs::PermissionsExt};

use serde_json::json;
use threadcrew::config::Preset;

use super::sandbox::{prepend_to_path, write_program};
use crate::support::{
    agent::Turn,
    model::{ModelAction, ScriptedModel, use_real_agent},
    project::write_file,
    *,
};

/// Generates one test with `launcher = "local"` and one in the sandbox for each `async fn(Setup)`.
macro_rules! with_both_launchers {
    ($($scenario:ident,)*) => {$(
        mod $scenario {
            #[tokio::test]
            async fn local() {
                super::$scenario(super::create_setup("local").await).await;
            }

            #[tokio::test]
            #[ignore = "needs bubblewrap"]
            async fn sandbox() {
                super::$scenario(super::create_setup("sandbox").await).await;
            }
        }
    )*};
}

with_both_launchers! {
    memory_leak_ends_only_that_command,
    check_over_memory_limit_fails_with_reason,
    fork_loop_is_terminated,
    conversation_reports_in_thread_of_command,
    writer_is_terminated_at_disk_reserve,
    writer_continues_if_disk_was_already_below_reserve,
}

/// The tests share one file system, and a command is not responsible for the space that another test uses.
static DISK_LOCK: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

const MEMORY_REASON: &str = "used over 100 MiB of memory, the limit in";

async fn create_setup(launcher: &str) -> Setup {
    Setup::for_discord().await.with_config(&format!("runtimes.scripted.launcher = '{launcher}'"))
}

/// Returns a command in which `tail` holds `mebibytes` of memory for a minute.
fn build_memory_command(mebibytes: u64) -> String {
    format!("(head -c {0} /dev/zero; sleep 60) | tail -c {0} >/dev/null", mebibytes << 20)
}

/// Returns a command that writes `mebibytes` to `debug.log` at no more than 160 MiB/s.
fn build_write_command(mebibytes: u64) -> String {
    format!("for _ in $(seq {}); do yes | head -c 8388608; sleep 0.05; done >debug.log", mebibytes / 8)
}

fn get_free_disk_mebibytes(setup: &Setup) -> u64 {
    let statistics = rustix::fs::statvfs(setup.resolve_path("")).unwrap();
    (statistics.f_bavail * statistics.f_frsize) >> 20
}

async fn assert_terminated(turn: &Turn, command: &str) -> String {
    let (code, output) = turn.run_shell(command).await;
    assert_eq!(code, -1, "{output}");
    assert_eq!(turn.run_shell("echo running").await, (0, "running\n".into()));
    output
}

async fn memory_leak_ends_only_that_command(setup: Setup) {
    let (harness, task, builder) = start_harness_with_task(setup.with_config("limits.task_memory_mb = 100")).await;
    // Eight processes share 20 MiB, so the sum of their resident sizes is over the limit.
    let workers = "data=$(yes | head -c 20000000); for _ in $(seq 8); do (sleep 60; :) >/dev/null 2>&1 & done; \
                   echo $! $(readlink /proc/$$/ns/pid)";
    let worker_pid = processes::resolve_host_pid(&builder.run_shell(workers).await.1).unwrap();

    let output = assert_terminated(&builder, &build_memory_command(200)).await;

    assert_contains(&output, &format!("threadcrew: Terminated a command (`tail`). The task {MEMORY_REASON}"));
    harness.expect_notice(&task, MEMORY_REASON).await;
    assert!(processes::is_running(worker_pid));
    assert_eq!(fs::read_to_string(format!("/proc/{worker_pid}/oom_score_adj")).unwrap(), "1000\n");
    builder.finish_with_text("It was killed.").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, MEMORY_REASON);
    harness.complete_task(&task, builder, "theme.css").await;
}

async fn check_over_memory_limit_fails_with_reason(setup: Setup) {
    let check = format!("[ ! -e leak ] || {}", build_memory_command(200));
    let config = format!("limits.task_memory_mb = 100\nprojects.web.check = '{check}'");
    let (harness, task, builder) = start_harness_with_task(setup.with_config(&config)).await;

    harness.submit_work(&task, builder, "leak").await;

    assert_contains(&harness.expect_notice(&task, "Check failed").await.text, MEMORY_REASON);
    assert_contains(&harness.wait_for_turn("builder").await.prompt, MEMORY_REASON);
}

async fn fork_loop_is_terminated(setup: Setup) {
    let (harness, task, builder) = start_harness_with_task(setup.with_config("limits.task_processes = 50")).await;
    let sleep = processes::build_unique_sleep_command();
    let count_sleeps = || {
        let command_lines = processes::list_pids().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/cmdline")));
        command_lines.filter(|line| line.replace('\0', " ").contains(&sleep)).count()
    };

    // 255 processes, if each of them can fork.
    let recursion = "spawn() { [ $1 = 0 ] || { spawn $(($1 - 1)) & spawn $(($1 - 1)) & }; exec $SLEEP; }; spawn 7";
    assert_terminated(&builder, &recursion.replace("$SLEEP", &sleep)).await;
    harness.expect_notice(&task, "The task had over 50 processes and threads").await;
    wait_until("the recursion's processes to exit", async || count_sleeps() == 0).await;

    builder.run_shell(&format!("for _ in $(seq 200); do setsid {sleep} >/dev/null 2>&1 & done")).await;
    harness.expect_notice(&task, "The task had over 50 processes and threads").await;
    wait_until("the loop's processes to exit", async || count_sleeps() <= 50).await;
}

async fn conversation_reports_in_thread_of_command(setup: Setup) {
    let harness = setup.with_config("limits.task_memory_mb = 100").start_harness().await;
    let (_, first_turn) = ask_architect(&harness, "is it dark?").await;
    let (thread, turn) = ask_architect(&harness, "is it large?").await;
    assert_eq!(first_turn.pid, turn.pid);

    assert_terminated(&turn, &build_memory_command(200)).await;

    harness.expect_notice(&thread, &format!("The conversations {MEMORY_REASON}")).await;
    assert!(first_turn.is_running());
}

async fn writer_is_terminated_at_disk_reserve(setup: Setup) {
    let _disk_guard = DISK_LOCK.lock().await;
    let reserve = get_free_disk_mebibytes(&setup) - 64;
    let (harness, task, builder) =
        start_harness_with_task(setup.with_config(&format!("limits.disk_reserve_mb = {reserve}"))).await;

    assert_terminated(&builder, &build_write_command(800)).await;

    let notice = harness.expect_notice(&task, &format!("under {reserve} MiB of disk space left")).await;
    assert_contains(&notice.text.replace('`', ""), "Delete debug.log (");
    builder.run_shell("rm debug.log").await;
    harness.complete_task(&task, builder, "theme.css").await;
}

async fn writer_continues_if_disk_was_already_below_reserve(setup: Setup) {
    let _disk_guard = DISK_LOCK.lock().await;
    let reserve = get_free_disk_mebibytes(&setup) + 100_000;
    let (harness, task, builder) =
        start_harness_with_task(setup.with_config(&format!("limits.disk_reserve_mb = {reserve}"))).await;

    assert_eq!(builder.run_shell(&format!("{}; rm debug.log", build_write_command(96))).await, (0, String::new()));

    harness.complete_task(&task, builder, "theme.css").await;
}

#[tokio::test]
async fn file_larger_than_free_space_is_not_committed() {
    let (harness, task, builder) = start_harness_with_task(create_setup("local").await).await;
    // The file is sparse.
    let file = fs::File::create(builder.cwd.join("-debug output.log")).unwrap();
    file.set_len(get_free_disk_mebibytes(&harness) << 21).unwrap();

    harness.submit_work(&task, builder, "theme.css").await;

    assert_contains(
        &harness.expect_notice(&task, "is larger than the free disk space").await.text,
        "-debug output.log",
    );
}

#[tokio::test]
async fn full_disk_does_not_name_source_file_for_deletion() {
    let setup = prepend_to_path(create_setup("local").await, "bin");
    write_program(&setup.resolve_path("bin/df"), "echo '/dev/disk 1000 1000 0 100% /'");
    let (harness, task, builder) = start_harness_with_task(setup).await;

    harness.submit_work(&task, builder, "theme.css").await;

    let notice = harness.expect_notice(&task, "free disk space on its file system").await;
    assert!(!notice.text.contains("theme.css"), "{}", notice.text);
}

#[tokio::test]
#[ignore = "needs perl"]
async fn termination_of_shared_agent_is_reported_in_every_thread_with_turn() {
    let _disk_guard = DISK_LOCK.lock().await;
    let setup = create_setup("local").await;
    let (reserve, path) = (get_free_disk_mebibytes(&setup) - 64, setup.resolve_path("debug.log"));
    let harness = setup.with_config(&format!("limits.disk_reserve_mb = {reserve}")).start_harness().await;
    let (first_thread, first_turn) = ask_architect(&harness, "is it dark?").await;
    let (thread, turn) = ask_architect(&harness, "is it large?").await;
    assert_eq!(first_turn.pid, turn.pid);

    // The writer joins the agent's process group, so it counts as part of the agent.
    let script = "setpgrp 0, getpgrp getppid; for (1..100) { print q(y) x 8388608; select undef, undef, undef, 0.05 }";
    turn.run_shell(&format!("exec perl -e '{script}' >'{}'", path.display())).await;

    harness.expect_notice(&first_thread, "Terminated the agent").await;
    harness.expect_notice(&thread, "Terminated the agent").await;
}

#[tokio::test]
async fn agent_over_limit_is_terminated_and_task_pauses() {
    // The scripted agent has two threads.
    let harness = create_setup("local").await.with_config("limits.task_processes = 1").start_harness().await;
    let task = harness.assign_task("142").await;

    assert_contains(&harness.expect_notice(&task, "Terminated the agent").await.text, "task_processes");
    harness.expect_summary(&task, "needs you").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn largest_task_is_terminated_when_machine_is_low_on_memory() {
    // threadcrew runs with a copy of /proc/meminfo that describes a machine with 400 MiB.
    let mut setup = create_setup("local").await;
    let (meminfo, wrapper) = (setup.resolve_path("meminfo"), setup.resolve_path("wrapper"));
    write_file(&meminfo, "MemTotal: 409600 kB\nMemAvailable: 1024 kB\n");
    let bwrap = format!("bwrap --die-with-parent --dev-bind / / --ro-bind '{}' /proc/meminfo", meminfo.display());
    write_file(&wrapper, &format!("#!/bin/sh\nexec {bwrap} '{}' \"$@\"\n", binary::EXECUTABLE));
    fs::set_permissions(&wrapper, PermissionsExt::from_mode(0o755)).unwrap();
    setup.executable = wrapper;
    let (harness, _, small_builder) = start_harness_with_task(setup).await;
    let task = harness.assign_task("Add a light theme").await;
    let large_builder = harness.wait_for_builder_turn(&task).await;
    let small_command = "data=$(yes | head -c 20000000); (sleep 60; :) >/dev/null 2>&1 & echo $!";
    let small_pid = small_builder.run_shell(small_command).await.1.trim().parse().unwrap();

    assert_terminated(&large_builder, &build_memory_command(150)).await;

    harness.expect_notice(&task, "The machine had only 1 MiB of memory left.").await;
    assert!(processes::is_running(small_pid));
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn full_temporary_directory_is_explained_and_freed() {
    let setup = create_setup("sandbox").await.with_config("limits.task_memory_mb = 100");
    let (harness, task, builder) = start_harness_with_task(setup).await;
    for directory in ["/tmp", "/var/tmp", "/dev/shm"] {
        builder.run_shell(&format!("cd {directory}; mkdir logs; echo kept >state; ln -s \"$OLDPWD\" checkout")).await;

        let output =
            assert_terminated(&builder, &format!("yes | head -c 80000000 >{directory}/logs/a; sleep 60")).await;

        assert_contains(&output, &format!("`{directory}` was full."));
        harness.expect_notice(&task, "Its largest files were deleted.").await;
        let script = format!("cd {directory}; echo new >logs/b; cat state logs/* checkout/README.md");
        assert_eq!(builder.run_shell(&script).await, (0, "kept\nnew\n# Web\n".into()));
    }
    assert_contains(&builder.run_shell("touch /dev/file").await.1, "Read-only file system");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn check_that_fills_temporary_directory_reports_reason() {
    let check = "[ ! -e fill ] || yes | head -c 20000000 >/tmp/output";
    let config = format!("limits.task_memory_mb = 32\nprojects.web.check = '{check}'");
    let (harness, task, builder) = start_harness_with_task(create_setup("sandbox").await.with_config(&config)).await;

    harness.submit_work(&task, builder, "fill").await;

    assert_contains(&harness.expect_notice(&task, "Check failed").await.text, "`/tmp` was full.");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn sandbox_has_kernel_limit_on_processes() {
    let setup = create_setup("sandbox").await.with_config("limits.task_processes = 50");
    let (_harness, _, builder) = start_harness_with_task(setup).await;

    let limits = builder.run_shell("grep 'Max processes' /proc/self/limits").await.1;

    assert_eq!(Vec::from_iter(limits.split_whitespace()), ["Max", "processes", "100", "100", "processes"]);
}

#[tokio::test]
#[ignore = "needs the real agents on the PATH"]
async fn real_agents_survive_termination_and_read_reason() {
    for preset in [Preset::Claude, Preset::Codex, Preset::Gemini, Preset::Opencode] {
        let model = ScriptedModel::start(preset).await;
        // When a signal kills its shell, opencode waits for this timeout and discards the output.
        let setup = Setup::for_discord()
            .await
            .with_config("limits.task_processes = 200")
            .with_env_var("OPENCODE_EXPERIMENTAL_BASH_DEFAULT_TIMEOUT_MS", "15000");
        let harness = use_real_agent(setup, preset, &model).start_harness().await;
        let task = harness.assign_task("142").await;

        let command = "for _ in $(seq 250); do sleep 60 & done; wait";
        model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell(command));

        let builder = model.wait_for_request("builder").await;
        if preset != Preset::Opencode {
            assert_contains(&builder.get_latest_input(), "Terminated a command");
        }
        harness.expect_notice(&task, "The task had over 200 processes and threads").await;
        builder.respond_with_action(ModelAction::McpTool("inbox_complete", json!({ "result": "Done." })));
        assert_contains(&model.wait_for_request("builder").await.get_latest_input(), "Recorded.");
    }
}

#[tokio::test]
#[ignore = "needs the real agent on the PATH"]
async fn claude_runs_commands_after_temporary_directory_was_full() {
    // Claude Code keeps each command's output in /tmp.
    let model = ScriptedModel::start(Preset::Claude).await;
    let setup = Setup::for_discord().await.with_config("limits.task_memory_mb = 800");
    let harness = use_real_agent(setup, Preset::Claude, &model).start_harness().await;
    let task = harness.assign_task("142").await;

    let command = "yes | head -c 450000000 >/tmp/output; sleep 60";
    model.wait_for_request("builder").await.respond_with_action(ModelAction::Shell(command));

    harness.expect_notice(&task, "was full").await;
    let builder = model.wait_for_request("builder").await;
    assert_contains(&builder.get_latest_input(), "`/tmp` was full.");
    builder.respond_with_action(ModelAction::Shell("cat README.md"));
    assert_contains(&model.wait_for_request("builder").await.get_latest_input(), "# Web");
}
