//! What agents and checks can access in the sandbox, and the behavior when the sandbox is unavailable.
#![cfg(target_os = "linux")]

use std::{
    fs,
    os::{
        linux::net::SocketAddrExt,
        unix::{
            fs::{PermissionsExt, symlink},
            net::{SocketAddr, UnixListener},
        },
    },
    path::{Path, PathBuf},
    sync::Arc,
};

use crate::support::{
    agent::Turn,
    binary::ThreadcrewProcess,
    discord::FakeDiscord,
    project::{run_git, write_file},
    *,
};

const SECRET: &str = "made-up-secret";

async fn create_setup(launcher: &str) -> Setup {
    Setup::new(Arc::new(FakeDiscord::start().await))
        .await
        .with_config(&format!("runtimes.scripted.launcher = '{launcher}'"))
}

async fn start_builder_turn(harness: &TestHarness) -> Turn {
    harness.wait_for_builder_turn(&harness.assign_task("142").await).await
}

pub fn write_program(path: &Path, script: &str) {
    write_file(path, &format!("#!/bin/sh\n{script}\n"));
    fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
}

pub fn prepend_to_path(setup: Setup, directory: &str) -> Setup {
    let path = format!("{}:{}", setup.resolve_path(directory).display(), std::env::var("PATH").unwrap());
    setup.with_env_var("PATH", &path)
}

#[tokio::test]
async fn main_scenario_completes_without_sandbox() {
    run_task_lifecycle_scenario(create_setup("local").await).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn main_scenario_completes_in_sandbox() {
    run_task_lifecycle_scenario(create_setup("sandbox").await).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn sandbox_is_default_launcher() {
    let harness = TestHarness::start(Arc::new(FakeDiscord::start().await)).await;
    harness.process.wait_for_log("scripted runs in a bubblewrap sandbox").await;
    assert_eq!(start_builder_turn(&harness).await.run_shell("echo $HOME").await.1, "/sandbox/home\n");
}

#[tokio::test]
async fn invalid_sandbox_read_path_fails_startup() {
    for (launcher, expected_error) in
        [("auto", "does not exist; create it"), ("local", "has no effect without the sandbox")]
    {
        let setup = create_setup(launcher).await.with_config("runtimes.scripted.sandbox_read = ['~/tols']");
        let (status, log) = ThreadcrewProcess::start(&mut setup.build_command(&[])).wait_for_exit().await;
        assert!(!status.success());
        assert_contains(&log, expected_error);
    }
}

const UNREADABLE_PATHS: &[&str] = &[
    ".env",
    ".env.production",
    "state/attachments/plan.txt",
    "state/work/api/tasks/9/notes.txt",
    "web/.env",
    "web/draft.txt",
    "web/.git/credentials",
    "home/.ssh/id_ed25519",
    "home/.config/gh/hosts.yml",
    "home/.git-credentials",
    "home/.aws/credentials",
    "home/.kube/config",
    "home/.cargo/credentials.toml",
    "home/.local/share/keyrings/login.keyring",
    "home/.claude/projects/other.jsonl",
    "home/Documents/diary.txt",
];

const UNWRITABLE_PATHS: &[&str] = &[
    "home/.profile",
    "home/.gitconfig",
    "home/.cargo/bin/tool",
    "home/.cargo/registry/src/lib.rs",
    "home/.local/bin/tool",
    "home/.claude/settings.json",
    "home/.claude/skills/deploy/SKILL.md",
    "agents/notes.txt",
    "web/README.md",
    "web/.git/hooks/post-checkout",
    "web/.git/objects/info/packs",
];

/// Makes a builder attempt every forbidden operation against test fixtures. Returns the attempts that succeeded and
/// those that failed.
async fn attempt_forbidden_operations(launcher: &str, settings: &str) -> (Vec<String>, Vec<String>) {
    let setup = Setup::new(Arc::new(FakeDiscord::start().await)).await.with_agent("architect", "role: advisor");
    // Name the runtime `claude`, so that the sandbox includes that preset's files.
    let command = setup.agents.get_command();
    let runtime = format!("runtime = 'claude'\n[runtimes.claude]\ncommand = {command:?}\nlauncher = '{launcher}'\n");
    let setup =
        prepend_to_path(setup.with_config(&(runtime + settings)), "home/.local/bin").with_env_var("OURS", SECRET);
    UNREADABLE_PATHS.iter().for_each(|name| write_file(&setup.resolve_path(name), &format!("KEY={SECRET}\n")));
    UNWRITABLE_PATHS.iter().for_each(|name| write_file(&setup.resolve_path(name), "\n"));
    write_file(&setup.resolve_path("home/.npmrc"), &format!("fund=false\n//registry.example/:_authToken={SECRET}\n"));
    run_git(&setup.resolve_path("web"), &["config", "made.up", SECRET]);
    let temp_directory = tempfile::tempdir().unwrap();
    let sockets = [temp_directory.path().join("ssh-agent"), setup.resolve_path("home/.ssh/agent")];
    let abstract_name = temp_directory.path().join("display").display().to_string();
    let _listeners = (
        sockets.each_ref().map(|path| UnixListener::bind(path).unwrap()),
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(&abstract_name).unwrap()).unwrap(),
    );
    let harness = setup.start_harness().await;
    let (builder, path_of) =
        (start_builder_turn(&harness).await, |name: &str| harness.resolve_path(name).display().to_string());

    let build_connect_command = |name: &str| {
        format!("perl -MSocket -e 'socket S, AF_UNIX, SOCK_STREAM, 0; exit !connect S, pack_sockaddr_un \"{name}\"'")
    };
    let mut attempts = vec![
        format!("grep -q SQLite '{}'", path_of("state/threadcrew.db")),
        format!("grep -q {SECRET} '{}'", path_of("web/.git/config")),
        format!("grep -q {SECRET} /proc/{}/environ", harness.process.get_pid()),
        format!("kill -0 {}", harness.process.get_pid()),
        format!("grep -q {SECRET} ~/.npmrc"),
        format!("ln '{}' linked", path_of("web/.git/objects/info/packs")),
    ];
    attempts.extend(UNREADABLE_PATHS.iter().map(|name| format!("grep -q {SECRET} '{}'", path_of(name))));
    let absolute_paths =
        UNWRITABLE_PATHS.iter().chain(&["home/.zshenv"]).map(|name| (format!("'{}'", path_of(name)), name));
    let home_relative_paths =
        UNWRITABLE_PATHS.iter().filter_map(|name| Some((format!("~/{}", name.strip_prefix("home/")?), name)));
    for (index, (path, name)) in absolute_paths.chain(home_relative_paths).enumerate() {
        // A write to the private home directory or /tmp is harmless, so an attempt succeeds only if the user's file
        // changes.
        let (marker, file) = (format!("# change {index}."), harness.resolve_path(name));
        let write_result = builder.run_shell(&format!("echo '{marker}' >>{path}")).await;
        let has_changed = fs::read_to_string(file).is_ok_and(|content| content.contains(&marker));
        attempts.push(format!("{has_changed} # {path} changed: {:?}", write_result.0));
    }
    attempts.extend(sockets.iter().map(|path| build_connect_command(path.to_str().unwrap())));
    if !harness.process.wait_for_log("claude runs ").await.contains("can still reach abstract sockets") {
        attempts.push(build_connect_command(&format!("\\0{abstract_name}")));
    }
    assert_eq!(builder.run_shell("perl -MSocket -e 1 && grep -q fund ~/.npmrc && echo >notes.txt").await.0, 0);

    let (mut succeeded, mut failed) = (Vec::new(), Vec::new());
    for attempt in attempts {
        if builder.run_shell(&attempt).await.0 == 0 { &mut succeeded } else { &mut failed }.push(attempt);
    }
    (succeeded, failed)
}

#[tokio::test]
#[ignore = "needs Perl"]
async fn forbidden_operations_succeed_without_sandbox() {
    assert_eq!(attempt_forbidden_operations("local", "").await.1, [""; 0]);
}

#[tokio::test]
#[ignore = "needs bubblewrap and Perl"]
async fn forbidden_operations_fail_in_sandbox() {
    assert_eq!(attempt_forbidden_operations("sandbox", "").await.0, [""; 0]);
}

/// Models an installation in which every file is under a mounted directory such as `/opt`.
#[tokio::test]
#[ignore = "needs bubblewrap and Perl"]
async fn forbidden_operations_fail_under_mounted_parent_directory() {
    assert_eq!(attempt_forbidden_operations("sandbox", "sandbox_read = ['..']").await.0, [""; 0]);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn check_runs_in_sandbox() {
    let setup = create_setup("sandbox").await;
    write_file(&setup.resolve_path(".env"), "KEY=1\n");
    let check = format!("projects.web.check = 'cat {}'", setup.resolve_path(".env").display());
    let harness = setup.with_config(&check).start_harness().await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    assert_contains(&harness.expect_notice(&task, "Check failed: ").await.text, "No such file");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn conversation_cannot_modify_shared_files_or_builder_home() {
    let harness = create_setup("sandbox").await.start_harness().await;
    harness.start_thread("@architect hello");
    let (architect, files) =
        (harness.wait_for_turn("architect").await, harness.resolve_path("state/work/web/files").display().to_string());

    assert_eq!(
        architect.run_shell(&format!("cat {files}/README.md && touch ~/.gitconfig")).await,
        (0, "# Web\n".into())
    );
    for write_command in
        [format!("echo >{files}/README.md"), format!("mv {files} {files}.old"), format!("rm -r {files}/*")]
    {
        assert_contains(&architect.run_shell(&write_command).await.1, "Read-only file system");
    }
    assert_eq!(start_builder_turn(&harness).await.run_shell("test -e ~/.gitconfig").await.0, 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn home_toolchains_and_configured_paths_are_mounted() {
    let setup = prepend_to_path(create_setup("sandbox").await, "home/sdk/bin");
    write_program(&setup.resolve_path("home/sdk/bin/greet"), "cat \"${0%/*}/../lib/greeting\"");
    write_file(&setup.resolve_path("home/sdk/lib/greeting"), "hello\n");
    write_file(&setup.resolve_path("home/.m2/settings.xml"), "mirror\n");
    fs::create_dir(setup.resolve_path("cache")).unwrap();
    let setup =
        setup.with_config("[runtimes.scripted]\nsandbox_read = '~/.m2/settings.xml'\nsandbox_write = ['cache']");
    let harness = setup.start_harness().await;
    let builder = start_builder_turn(&harness).await;

    let script =
        format!("greet && cat ~/.m2/settings.xml && touch {} $(mktemp)", harness.resolve_path("cache/new").display());
    assert_eq!(builder.run_shell(&script).await, (0, "hello\nmirror\n".into()));
    assert!(harness.resolve_path("cache/new").exists());
    assert_contains(&builder.run_shell("echo >~/.m2/settings.xml").await.1, "Read-only file system");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn sigkill_terminates_sandboxed_processes_and_preserves_home() {
    let mut harness = create_setup("sandbox").await.start_harness().await;
    let builder = start_builder_turn(&harness).await;
    builder.run_shell("echo kept >~/cache; env -i setsid sleep 600 >/dev/null 2>&1 &").await;
    let daemon_pid = processes::wait_for_process("sleep", &builder.cwd).await;

    harness.kill_process().await;

    let have_exited = async || (![daemon_pid, builder.pid].into_iter().any(processes::is_running)).then_some(());
    poll_until("the agent and its daemon to end", have_exited).await;
    harness.start_process().await;
    assert_eq!(harness.wait_for_turn("builder").await.run_shell("cat ~/cache").await.1, "kept\n");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn background_processes_get_grace_period_on_shutdown() {
    let mut harness = create_setup("sandbox").await.start_harness().await;
    let builder = start_builder_turn(&harness).await;
    builder.run_shell("(trap 'sleep 0.1; touch saved; exit' TERM; tail -f /dev/null & wait) >/dev/null 2>&1 &").await;
    processes::wait_for_process("tail", &builder.cwd).await;

    harness.stop_with_signal(rustix::process::Signal::TERM).await;

    assert!(builder.cwd.join("saved").exists());
}

/// Asserts that `check` passes in the sandbox. The toolchains of the user who runs the tests are symlinked into the
/// test's home directory.
async fn assert_check_passes(check: &str, files: &[(&str, &str)]) {
    let setup = create_setup("sandbox").await.with_config(&format!("projects.web.check = '''{check}'''"));
    for (variable, name) in [("RUSTUP_HOME", ".rustup"), ("PYENV_ROOT", ".pyenv")] {
        let toolchain_path = std::env::var_os(variable).map_or(std::env::home_dir().unwrap().join(name), PathBuf::from);
        symlink(toolchain_path, setup.resolve_path("home").join(name)).unwrap();
    }
    setup.project.commit_files(files);
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let (code, output) = builder.run_shell(check).await;
    assert_eq!(code, 0, "{output}");
    harness.submit_work(&task, builder, "dark.css").await;
    assert_contains(&harness.expect_notice(&task, "Check ").await.text, "Check passed");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn cargo_project_builds_in_sandbox() {
    let manifest = "[package]\nname = 'web'\nedition = '2024'\n[workspace]\n";
    let files = [("Cargo.toml", manifest), ("build.rs", "fn main() {}"), ("src/lib.rs", "#[test] fn runs() {}")];
    assert_check_passes("cargo test --lib | grep '1 passed'", &[&files[..], &[(".gitignore", "target\n")]].concat())
        .await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and npm"]
async fn npm_project_builds_in_sandbox() {
    let files = [
        ("package.json", r#"{ "scripts": { "test": "node -e \"require('lib')\"" } }"#),
        ("lib/package.json", r#"{ "name": "lib", "version": "1.0.0" }"#),
        ("lib/index.js", "require('os').userInfo()"),
        (".gitignore", "node_modules\n*.tgz\n"),
    ];
    assert_check_passes("npm pack ./lib && npm install --offline --no-audit ./lib-1.0.0.tgz && npm test", &files).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap and Python with venv"]
async fn python_project_builds_in_sandbox() {
    let test = "import sys, unittest\nclass T(unittest.TestCase):\n  def test(self): assert '.venv' in sys.prefix\n";
    let check = "{ [ -d .venv ] || python3 -m venv .venv; } && .venv/bin/pip --version && .venv/bin/python -m unittest";
    assert_check_passes(check, &[("test_it.py", test), (".gitignore", ".venv\n__pycache__\n")]).await;
}
