//! `permissions: auto`, and starting on a machine without a sandbox.

use serde_json::json;

use super::sandbox::{prepend_to_path, write_program};
use crate::support::{binary::build_threadcrew_command, *};

const COMMAND: &str = "pytest tests/a.py -q 2>&1 | tail && git log && rm -rf build";

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn sandboxed_agent_works_without_permission_requests() {
    let (harness, task, builder) = start_harness_with_task(Setup::for_discord().await).await;
    let request_access =
        |kind: &str, path: &str| builder.request_permission(json!({ "kind": kind, "locations": [{ "path": path }] }));

    assert!(builder.request_command_permission(COMMAND).await);
    assert!(request_access("edit", "/tmp/script.py").await);
    assert!(request_access("read", "/usr/include/stdio.h").await);
    assert!(builder.request_permission(json!({ "title": "Fetch the manual", "kind": "fetch" })).await);
    for path in ["/proc/self/environ", "~/.claude/.credentials.json", "/sandbox"] {
        assert!(!request_access("read", path).await, "{path}");
    }

    let decision = builder.request_permission(json!({ "title": "Send mail", "kind": "other" }));
    harness.click_button("ana", &harness.expect_notice(&task, "builder asks to use a tool").await, "Deny").await;
    assert!(!decision.await);
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

#[tokio::test]
async fn auto_asks_wherever_the_sandbox_is_weaker() {
    for settings in ["runtimes.scripted.launcher = 'local'", "projects.web.network = 'open'"] {
        let (harness, task, builder) = start_harness_with_task(Setup::for_discord().await.with_config(settings)).await;
        let decision = builder.request_command_permission(COMMAND);
        harness.click_button("ana", &harness.expect_notice(&task, "builder asks to run").await, "Deny").await;
        assert!(!decision.await, "{settings}");
    }
}

async fn create_setup_with_failing_sandbox() -> Setup {
    let setup = prepend_to_path(Setup::for_discord().await, "bin");
    write_program(&setup.resolve_path("bin/bwrap"), "echo 'bwrap: No permissions to create new namespace' >&2; exit 1");
    setup
}

#[tokio::test]
async fn agent_never_falls_back_to_running_without_a_sandbox() {
    let mut setup = create_setup_with_failing_sandbox().await.with_config("runtimes.scripted.launcher = 'auto'");
    let log = setup.expect_startup_failure().await;
    assert_contains(&log, "scripted needs a sandbox, but bubblewrap cannot start here (bwrap: No permissions");
    assert_contains(&log, "set launcher = \"local\" under [runtimes.scripted]");

    // A reloaded agent file selects a runtime that no agent used at the start.
    let command = setup.agents.get_command();
    setup.merge_config(&format!(
        "runtimes.scripted.launcher = 'local'\nruntimes.other = {{ command = {command:?}, launcher = 'auto' }}"
    ));
    let harness = setup.with_agent("architect", "role: advisor").start_harness().await;
    project::write_file(&harness.resolve_path("agents/architect.md"), "---\nrole: advisor\nruntime: other\n---\nHi.\n");
    harness.process.wait_for_log("reloaded the agents").await;
    let thread = harness.start_thread("@architect hello");
    harness.expect_notice(&thread, "other needs a sandbox, but bubblewrap cannot start here").await;
}

#[tokio::test]
async fn init_reports_missing_sandbox_and_disables_it_only_on_request() {
    let setup = create_setup_with_failing_sandbox().await;
    let run_init = async |arguments: &[&str]| {
        let mut command = build_threadcrew_command(&setup.project.path, &setup.resolve_path("home"));
        command.env("PATH", &setup.environment["PATH"]).args(["init", "--force", "--runtime=codex"]).args(arguments);
        let output = String::from_utf8(command.output().await.unwrap().stdout).unwrap();
        (output, std::fs::read_to_string(setup.project.path.join("threadcrew.toml")).unwrap())
    };

    let (output, config) = run_init(&[]).await;
    assert_contains(&output, "codex needs a sandbox, but bubblewrap cannot start here");
    assert_not_contains(&config, "launcher");
    assert_contains(&run_init(&["--no-sandbox"]).await.1, "[runtimes.codex]\nlauncher = \"local\"\n");
}
