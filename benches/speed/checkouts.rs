//! Benchmarks whole tasks on real repositories, against `git worktree add` followed by `setup` and the check.

use std::{
    collections::BTreeMap,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use serde::Deserialize;
use serde_json::json;

use crate::{
    report::{Durations, Report},
    support::{project::run_git, *},
};

const PROJECTS_VARIABLE: &str = "BENCH_PROJECTS";
const ROUND_COUNT: usize = 5;
const BUILD_TIMEOUT: Duration = Duration::from_mins(30);
/// The variables that locate the user's toolchains and certificates.
const TOOL_VARIABLES: [&str; 5] = ["RUSTUP_HOME", "PYENV_ROOT", "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "PIP_CERT"];
/// Writes 10 GB in 2,500 files.
const LARGE_BUILD: &str = "mkdir target && cd target && touch CACHEDIR.TAG && head -c 4000000 /dev/urandom >0 && \
                           for index in $(seq 2499); do cat 0 >$index; done";

/// One table of the file that `PROJECTS_VARIABLE` names.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BenchProject {
    path: PathBuf,
    #[serde(default)]
    setup: String,
    check: String,
    /// Each task appends `comment` and a number to `file`.
    file: String,
    comment: String,
}

pub fn read_projects(report: &mut Report) -> BTreeMap<String, BenchProject> {
    let Some(path) = std::env::var_os(PROJECTS_VARIABLE) else {
        report.add_row("Tasks on real repositories", format!("skipped: {PROJECTS_VARIABLE} is not set"));
        return BTreeMap::new();
    };
    toml::from_str(&std::fs::read_to_string(path).unwrap()).unwrap()
}

pub async fn measure_project(chat: FakePlatform, name: &str, project: &BenchProject, report: &mut Report) {
    let mut setup = Setup::new(chat).await;
    run_git(&setup.resolve_path(""), &["clone", "-q", project.path.to_str().unwrap(), "real"]);
    let user_home = std::env::home_dir().unwrap();
    setup.environment.insert("RUSTUP_HOME".to_owned(), user_home.join(".rustup").display().to_string());
    setup
        .environment
        .extend(TOOL_VARIABLES.iter().filter_map(|name| Some((name.to_string(), std::env::var(name).ok()?))));
    let (worktree_time, warm_check_time) = measure_worktrees(&setup, project);

    let (setup_command, check) = (&project.setup, &project.check);
    let settings = format!(
        "projects.web = {{ path = 'real', setup = {setup_command:?}, check = {check:?} }}\n\
         runtimes.scripted.env = ['PIP_CERT']"
    );
    let harness = setup.with_config(&settings).start_harness().await;
    let snapshot_time = wait_for_snapshot(&harness).await;
    let (mut prompt_times, mut task_times) = (Durations::default(), Durations::default());
    for round in 0..ROUND_COUNT {
        let (prompt_time, task_time) = run_task(&harness, |checkout| append_comment(checkout, project, round)).await;
        prompt_times.0.push(prompt_time);
        task_times.0.push(task_time);
    }
    let mut open_mib = 0;
    run_task(&harness, |checkout| {
        open_mib = measure_task_mib(checkout);
        append_comment(checkout, project, ROUND_COUNT);
    })
    .await;
    let finished_mib = measure_task_mib(&harness.resolve_path("state/work/web/tasks/1"));

    let task_time = task_times.compute_median();
    report.add_row(format!("{name}: start-up to the snapshot and its baseline"), format_seconds(snapshot_time));
    report.add_row(
        format!("{name}: `assign` to the builder's prompt, median / maximum"),
        format!(
            "{} / {}",
            format_seconds(prompt_times.compute_median()),
            format_seconds(prompt_times.compute_percentile(100))
        ),
    );
    report.add_row(
        format!("{name}: `assign` to ✅ / worktree, `setup` and check / the warm check alone"),
        format!(
            "{} / {} ({:.1} times as long) / {} ({:.2} times)",
            format_seconds(task_time),
            format_seconds(worktree_time),
            worktree_time.div_duration_f64(task_time),
            format_seconds(warm_check_time),
            task_time.div_duration_f64(warm_check_time)
        ),
    );
    report.add_row(format!("{name}: disk per task, open / complete"), format!("{open_mib} MiB / {finished_mib} MiB"));
}

pub async fn measure_large_build_directory(chat: FakePlatform, report: &mut Report) {
    let setup = Setup::new(chat).await.with_config(&format!("projects.web.setup = {LARGE_BUILD:?}"));
    let directory = setup.resolve_path("");
    let read_available_bytes = || rustix::fs::statvfs(&directory).map(|stats| stats.f_bavail * stats.f_frsize).unwrap();
    let (initial_bytes, mut minimum_bytes) = (read_available_bytes(), u64::MAX);
    let sample_disk = async {
        loop {
            minimum_bytes = minimum_bytes.min(read_available_bytes());
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    let measure_task = async {
        let harness = setup.start_harness().await;
        wait_for_snapshot(&harness).await;
        run_task(&harness, |checkout| project::write_file(&checkout.join("theme.css"), "dark\n")).await
    };
    let (prompt_time, task_time) = tokio::select! { times = measure_task => times, never = sample_disk => never };
    report.add_row(
        "A 10 GB build directory: `assign` to the builder's prompt / to ✅ / peak disk",
        format!(
            "{} / {} / {:.0} GB",
            format_seconds(prompt_time),
            format_seconds(task_time),
            initial_bytes.saturating_sub(minimum_bytes) as f64 / 1e9
        ),
    );
}

/// Returns the median times of a task in a new worktree, and of a second check in it. The first round is not counted,
/// because it fills the download caches.
fn measure_worktrees(setup: &Setup, project: &BenchProject) -> (Duration, Duration) {
    let (mut task_times, mut check_times) = (Durations::default(), Durations::default());
    // cargo would treat a directory inside this package as a member of its workspace.
    let directory = tempfile::tempdir().unwrap();
    for round in 0..4 {
        let worktree = directory.path().join(round.to_string());
        let run_command = |script: &str| {
            let mut command = Command::new("sh");
            command.args(["-c", script]).current_dir(&worktree).env_clear().envs(&setup.environment);
            command.env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", setup.resolve_path("home"));
            let output = command.env("CI", "true").output().unwrap();
            assert!(output.status.success(), "{script}: {output:?}");
        };
        let started_at = Instant::now();
        run_git(&setup.resolve_path("real"), &["worktree", "add", "-q", "--detach", worktree.to_str().unwrap()]);
        run_command(&project.setup);
        append_comment(&worktree, project, 0);
        run_command(&project.check);
        task_times.0.extend((round > 0).then(|| started_at.elapsed()));

        append_comment(&worktree, project, 1);
        let started_at = Instant::now();
        run_command(&project.check);
        check_times.0.extend((round > 0).then(|| started_at.elapsed()));
    }
    (task_times.compute_median(), check_times.compute_median())
}

/// Returns the time until the baseline has run, and then waits for the spare copy.
async fn wait_for_snapshot(harness: &TestHarness) -> Duration {
    let started_at = Instant::now();
    let log_line = harness.process.log.wait_with_timeout(BUILD_TIMEOUT, "the baseline", |log| {
        log.0.iter().find(|line| line.contains("baseline") || line.contains("snapshot was not built")).cloned()
    });
    assert_contains(&log_line.await, "passed=true");
    let duration = started_at.elapsed();
    let has_spare = |snapshot: std::fs::DirEntry| snapshot.path().join("spare.state/ready").exists();
    while !harness.resolve_path("state/work/web/snapshots").read_dir().unwrap().flatten().any(has_spare) {
        assert!(started_at.elapsed() < BUILD_TIMEOUT, "timed out waiting for the spare copy");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    duration
}

/// Runs a task whose agents answer at once. Returns the times from its assignment to the builder's prompt and to ✅.
async fn run_task(harness: &TestHarness, edit_checkout: impl FnOnce(&Path)) -> (Duration, Duration) {
    let started_at = Instant::now();
    let task = harness.assign_task(&format!("Change {}", fastrand::u32(..))).await;
    let builder = harness.agents.wait_for_any_turn().await;
    let prompt_time = builder.received_at - started_at;
    edit_checkout(&builder.cwd);
    builder.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    builder.finish().await;
    let qa = harness.agents.wait_for_any_turn().await;
    assert_eq!(qa.agent, "qa", "{}", qa.prompt);
    harness.submit_review(&task, qa, "approve", "LGTM.").await;
    let task_time = harness.expect_summary(&task, "✅").await.received_at.unwrap() - started_at;
    harness.wait_until_idle(0).await;
    (prompt_time, task_time)
}

fn append_comment(checkout: &Path, project: &BenchProject, number: usize) {
    let mut file = std::fs::File::options().append(true).open(checkout.join(&project.file)).unwrap();
    writeln!(file, "{} {number}", project.comment).unwrap();
}

/// Measures a task's checkout and home directories.
fn measure_task_mib(checkout: &Path) -> u64 {
    let script = r#"du -smc "$1" "$1".* "../homes/$1" 2>/dev/null | tail -n 1 | cut -f 1"#;
    let mut command = Command::new("sh");
    command.args(["-c", script, "sh"]).arg(checkout.file_name().unwrap()).current_dir(checkout.parent().unwrap());
    String::from_utf8(command.output().unwrap().stdout).unwrap().trim().parse().unwrap()
}

fn format_seconds(duration: Duration) -> String {
    format!("{:.2} s", duration.as_secs_f64())
}
