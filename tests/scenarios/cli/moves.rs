//! Renaming a repository or the configuration's directory.

use std::{fs, path::Path};

use rustix::process::Signal;

use crate::support::{
    binary::{ThreadcrewProcess, build_threadcrew_command},
    project::{run_git, write_file},
    *,
};

const CONFIG: &str = "runtime = 'any'\nruntimes.any = { command = ['sh'], launcher = 'local' }\n\
                      board.listen = '127.0.0.1:0'\n";

fn start_in_directory(setup: &Setup, directory: &str, arguments: &[&str]) -> ThreadcrewProcess {
    let mut command = build_threadcrew_command(&setup.resolve_path(directory), &setup.resolve_path("home"));
    ThreadcrewProcess::start(command.args(arguments))
}

/// Starts and stops the service, and returns the state directory that it used.
async fn run_in_directory(setup: &Setup, directory: &str, arguments: &[&str]) -> String {
    let mut process = start_in_directory(setup, directory, arguments);
    let line = process.wait_for_log("state is in ").await;
    process.stop_with_signal(Signal::TERM).await;
    line.split_once("state is in ").unwrap().1.to_owned()
}

async fn assert_start_fails(setup: &Setup, directory: &str, expected_error: &str) {
    let (status, log) = start_in_directory(setup, directory, &[]).wait_for_exit().await;
    assert_eq!(status.code(), Some(1), "{log}");
    assert_contains(&log, expected_error);
}

#[tokio::test]
async fn start_after_rename_names_old_state() {
    // The configuration is inside the repository, or in a separate directory.
    for (directory, projects) in [("web", ""), ("crew", "projects.web.path = '../web'")] {
        let setup = Setup::for_discord().await;
        write_file(&setup.resolve_path(directory).join("threadcrew.toml"), &format!("{CONFIG}{projects}"));
        let read_status = || run_git(&setup.project.path, &["status", "--porcelain", "--ignored"]);
        let expected_status = read_status();
        let old_state = run_in_directory(&setup, directory, &[]).await;
        assert_eq!(read_status(), expected_status);

        fs::rename(setup.resolve_path(directory), setup.resolve_path("renamed")).unwrap();
        let expected_error = format!("`--state-dir {old_state}`");
        assert_start_fails(&setup, "renamed", &expected_error).await;
        assert_eq!(run_in_directory(&setup, "renamed", &["--state-dir", &old_state]).await, old_state);
        assert_start_fails(&setup, "renamed", &expected_error).await;
        assert_eq!(Path::new(&old_state).parent().unwrap().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn copy_of_repository_gets_its_own_state() {
    let setup = Setup::for_discord().await;
    write_file(&setup.resolve_path("web/threadcrew.toml"), CONFIG);
    let old_state = run_in_directory(&setup, "web", &[]).await;
    let mut copy_command = std::process::Command::new("cp");
    assert!(copy_command.args(["-R", "web", "copy"]).current_dir(setup.resolve_path("")).status().unwrap().success());
    assert_ne!(run_in_directory(&setup, "copy", &[]).await, old_state);
}

#[tokio::test]
async fn second_configuration_gets_its_own_state_beside_a_symlinked_one() {
    let setup = Setup::for_discord().await;
    for file in ["dotfiles/crew.toml", "second/threadcrew.toml"] {
        write_file(&setup.resolve_path(file), &format!("{CONFIG}projects.web.path = '../web'"));
    }
    fs::create_dir(setup.resolve_path("first")).unwrap();
    std::os::unix::fs::symlink("../dotfiles/crew.toml", setup.resolve_path("first/threadcrew.toml")).unwrap();
    assert_ne!(run_in_directory(&setup, "first", &[]).await, run_in_directory(&setup, "second", &[]).await);
}

#[tokio::test]
async fn open_task_continues_after_repository_is_renamed() {
    let (mut harness, task, builder) = start_harness_with_task(Setup::for_discord().await).await;
    builder.write_file("half.css", "").await;
    harness.kill_process().await;
    let new_path = harness.resolve_path("site");
    fs::rename(&harness.project.path, &new_path).unwrap();
    harness.project.path = new_path;

    // Without a `[projects.*]` section, the project's name also changes with its directory.
    harness.remove_project("web");
    harness.merge_config("projects.site.path = 'site'");
    assert_contains(&harness.expect_startup_failure().await, "the project `site` was called `web`");

    harness.remove_project("site");
    harness.merge_config("projects.web = { path = 'site', check = 'true' }");
    harness.start_process().await;
    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("git status --porcelain").await, (0, "?? half.css\n".into()));
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "dark.css", "half.css", "theme.css"]);
}
