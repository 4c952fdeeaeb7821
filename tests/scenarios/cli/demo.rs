//! `threadcrew demo` in non-interactive mode.

use std::{
    os::unix::fs::symlink,
    path::{Path, PathBuf},
    process::Stdio,
};

use rustix::process::Signal;
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
};

use crate::support::{
    binary::{ThreadcrewProcess, build_threadcrew_command},
    project::write_file,
    *,
};

struct DemoHost(TempDir);

impl DemoHost {
    fn new() -> Self {
        let host = DemoHost(tempfile::tempdir().unwrap());
        ["home", "tmp dir", "bin"].iter().for_each(|name| std::fs::create_dir(host.resolve_path(name)).unwrap());
        host
    }

    fn resolve_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn build_demo_command(&self) -> Command {
        let mut command = build_threadcrew_command(&self.resolve_path("home"), &self.resolve_path("home"));
        command.env("TMPDIR", self.resolve_path("tmp dir")).arg("demo");
        command
    }

    /// Returns a `PATH` directory that contains only the programs in `names`.
    fn link_programs(&self, names: &[&str]) -> PathBuf {
        names
            .iter()
            .for_each(|name| symlink(which::which(name).unwrap(), self.resolve_path("bin").join(name)).unwrap());
        self.resolve_path("bin")
    }
}

fn count_entries(directory: &Path) -> usize {
    directory.read_dir().unwrap().count()
}

async fn run_expecting_success(demo: &mut Command) -> String {
    let output = demo.output().await.unwrap();
    let output_text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{output_text}");
    output_text
}

#[tokio::test]
async fn demo_runs_three_tasks_and_deletes_its_files() {
    let host = DemoHost::new();

    let output_text = run_expecting_success(&mut host.build_demo_command()).await;

    let mut rest = output_text.as_str();
    let expected_sequence =
        ["scripted", "http://127.0.0.1:", "✅ T1 complete", "qa asks for changes", "✅ T2 complete"];
    for expected in expected_sequence.into_iter().chain(["We've reached 3 agent exchanges", "ended as expected"]) {
        rest = rest.split_once(expected).unwrap_or_else(|| panic!("`{expected}` is not next in:\n{output_text}")).1;
    }
    assert_eq!(
        [host.resolve_path("home"), host.resolve_path("tmp dir")].map(|directory| count_entries(&directory)),
        [0, 0]
    );
}

#[tokio::test]
async fn demo_runs_without_sandbox_and_ignores_user_configuration() {
    let host = DemoHost::new();
    write_file(&host.resolve_path("home/threadcrew.toml"), "not TOML");
    write_file(&host.resolve_path("home/.env"), "not a variable");
    write_file(&host.resolve_path("home/.gitconfig"), "[commit]\ngpgSign = true\n[core]\nautocrlf = true\n");
    let path = host.link_programs(&[
        "git", "sh", "mkdir", "mv", "rm", "cp", "cat", "find", "grep", "sed", "cut", "sort", "head", "tr", "chmod",
    ]);

    // If the demo read this token, startup would fail because no Slack user is authorized.
    let output_text =
        run_expecting_success(host.build_demo_command().env("PATH", path).env("SLACK_BOT_TOKEN", "xoxb-made-up")).await;

    assert_contains(&output_text, "ended as expected");
}

#[tokio::test]
async fn demo_fails_on_unexpected_task_outcome() {
    let host = DemoHost::new();
    let path = host.link_programs(&["git"]);

    let (status, log) = ThreadcrewProcess::start(host.build_demo_command().env("PATH", path).stdout(Stdio::null()))
        .wait_for_exit()
        .await;

    assert_eq!(status.code(), Some(1));
    assert_contains(&log, "did not end as expected");
    assert_eq!(count_entries(&host.resolve_path("tmp dir")), 0);
}

#[tokio::test]
async fn demo_cleans_up_on_signal() {
    for signal in [Signal::INT, Signal::HUP] {
        let host = DemoHost::new();
        let (reader, writer) = tokio::net::unix::pipe::pipe().map(|(writer, reader)| (reader, writer)).unwrap();
        let mut process =
            ThreadcrewProcess::start(host.build_demo_command().stdout(writer.into_blocking_fd().unwrap()));
        let mut lines = BufReader::new(reader).lines();
        while !lines.next_line().await.unwrap().unwrap().contains("On it.") {}

        let (status, log) = process.stop_with_signal(signal).await;

        assert!(status.code().is_some(), "{log}");
        assert_eq!(count_entries(&host.resolve_path("tmp dir")), 0, "{log}");
    }
}
