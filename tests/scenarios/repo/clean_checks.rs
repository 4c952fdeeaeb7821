//! A check's verdict is that of a clean clone, and a slow or failing check is reported accurately.

use super::fixture::*;
use crate::support::*;

const BUILD_MODULES: &str = "mkdir -p dist; cp src/* dist; cat dist/$(cat src/main)";
const MODULE_FILES: [(&str, &str); 3] = [("src/main", "colors"), ("src/colors", ""), (".gitignore", "dist\n")];

#[tokio::test]
async fn stale_output_in_checkout_does_not_reach_check() {
    let harness = create_setup("", BUILD_MODULES, &MODULE_FILES).await.start_harness().await;
    let (task, builder) = start_task(&harness, "Rename").await;
    let script = "sh -e check.sh; (cd dist; touch $(seq 500)); mv src/colors src/palette; sh -e check.sh";
    submit_changes(builder, script).await;
    expect_failure(&harness, &task, "dist/colors: No such file").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn stale_output_of_baseline_does_not_reach_check() {
    let harness = start_with_baseline(create_setup("true", BUILD_MODULES, &MODULE_FILES).await).await;
    let (task, builder) = start_task(&harness, "Rename").await;
    submit_changes(builder, "test ! -e dist; mv src/colors src/palette").await;
    expect_failure(&harness, &task, "dist/colors: No such file").await;
    assert_eq!(count_runs(&harness, "setup"), 1, "the check must have run in a copy of the snapshot");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn undeclared_package_fails_check_of_every_task() {
    let setup_script = "mkdir -p node_modules ~/.local/lib ~/.cache; touch node_modules/index ~/.local/lib/index";
    let check = "grep -qs \"$(cat imports)\" node_modules/* ~/.local/lib/* ~/.cache/* imports.builtin || cat package";
    let files = [("imports", "os"), ("imports.builtin", "os"), (".gitignore", "node_modules\n")];
    let harness = start_with_baseline(create_setup(setup_script, check, &files).await).await;
    let (first_task, first_builder) = start_task(&harness, "Install").await;
    let (second_task, second_builder) = start_task(&harness, "Import").await;
    // Appending to `index` would also change a file that is hard-linked to the snapshot.
    let install =
        "echo pad | tee -a node_modules/index node_modules/pad ~/.local/lib/index ~/.local/lib/pad ~/.cache/pad";
    run_script(&first_builder, install).await;

    submit_changes(second_builder, "echo pad >imports; ! sh -e check.sh").await;
    expect_failure(&harness, &second_task, "package: No such file").await;
    submit_changes(first_builder, "echo pad >imports; sh -e check.sh").await;
    expect_failure(&harness, &first_task, "package: No such file").await;
}

#[tokio::test]
async fn removed_dependency_fails_check() {
    let setup_script = "mkdir -p node_modules; for name in $(cat packages); do touch node_modules/$name; done";
    let files = [("packages", "pad"), (".gitignore", "node_modules\n")];
    let harness = create_setup(setup_script, "cat node_modules/pad", &files).await.start_harness().await;
    let (task, builder) = start_task(&harness, "Remove").await;
    submit_changes(builder, "echo >packages; sh -e setup.sh; sh -e check.sh").await;
    expect_failure(&harness, &task, "node_modules/pad: No such file").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn removed_dependency_fails_check_with_tagged_environment_and_no_setup() {
    let check = "mkdir -p .venv; cd .venv; touch CACHEDIR.TAG $(cat ../pyproject.toml); cat pad";
    let harness = start_with_baseline(create_setup("", check, &[("pyproject.toml", "pad")]).await).await;
    let (task, builder) = start_task(&harness, "Remove").await;
    submit_changes(builder, "echo >pyproject.toml; sh -e check.sh").await;
    expect_failure(&harness, &task, "pad: No such file").await;
}

#[tokio::test]
async fn edited_schema_is_generated_again_for_check() {
    let files = [("api/schema", "name"), ("field", "name"), (".gitignore", "generated\n")];
    let check = "grep $(cat field) generated || cat unknown-field";
    let harness = create_setup("cat api/schema >generated", check, &files).await.start_harness().await;
    let (task, builder) = start_task(&harness, "Rename").await;
    submit_changes(builder, "echo title >api/schema; sh -e check.sh").await;
    expect_failure(&harness, &task, "unknown-field").await;
    submit_changes(harness.wait_for_turn("builder").await, "echo title >field; ! sh -e check.sh").await;
    expect_pass(&harness, &task).await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn cache_does_not_keep_removed_directory_in_check() {
    let check = "ls lib/colors; mkdir -p lib/colors/.cache; touch lib/colors/.cache/CACHEDIR.TAG";
    let harness = start_with_baseline(create_setup("", check, &[("lib/colors/index", "")]).await).await;
    let (task, builder) = start_task(&harness, "Remove").await;
    submit_changes(builder, "rm -r lib/colors").await;
    expect_failure(&harness, &task, "No such file").await;
}

#[tokio::test]
async fn check_that_also_fails_on_base_gets_one_attempt_and_then_the_fixed_base() {
    let harness = create_setup("", "cat README.md; test -e fixed", &[]).await.start_harness().await;
    let (task, builder) = start_task(&harness, "Reword").await;
    submit_changes(builder, "echo First wording >README.md").await;
    let verdict = wait_for_verdict(&harness, &task).await;
    let builder = harness.wait_for_turn("builder").await;
    for expected_text in ["First wording", "The check also fails on `main`", "# Web"] {
        assert_contains(&verdict, expected_text);
        assert_contains(&builder.prompt, expected_text);
    }

    submit_changes(builder, "echo Second wording >README.md").await;
    let pause_notice = harness.expect_notice(&task, "Paused: the check also fails on `main`").await;
    assert_eq!(pause_notice.pinged_names, ["ana"]);
    harness.wait_until_idle(0).await;
    assert_eq!(harness.agents.count_prompts(), 2);

    harness.project.commit_files(&[("fixed", "")]);
    harness.click_button("ana", &pause_notice, "Continue").await;
    submit_changes(harness.wait_for_turn("builder").await, "sh -e check.sh; grep Second README.md").await;
    assert_contains(&harness.expect_notice(&task, "Check passed").await.text, "Over to qa");
}

/// Starts T1, whose check blocks until the returned lock is dropped, and then submits T2.
async fn submit_behind_blocked_check(settings: &str) -> (TestHarness, std::fs::File, [ChatAddress; 2]) {
    let check = format!("if [ -e slow ]; then touch $(seq -f %g.o 3000); {WAIT_FOR_LOCK}; fi");
    let harness = start_with_baseline(create_setup("", &check, &[]).await.with_config(settings)).await;
    let lock = acquire_lock(&harness);
    let (first_task, first_builder) = start_task(&harness, "Slow").await;
    submit_changes(first_builder, "touch slow").await;
    wait_for_runs(&harness, "check", 2).await;
    let (second_task, second_builder) = start_task(&harness, "Fast").await;
    submit_changes(second_builder, "touch fast").await;
    (harness, lock, [first_task, second_task])
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn hanging_check_does_not_delay_other_task() {
    let (harness, _lock, [_, second_task]) = submit_behind_blocked_check("").await;
    expect_pass(&harness, &second_task).await;
    wait_for_activity(&harness, "T1", "running the check").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn waiting_check_is_reported_and_its_time_includes_wait() {
    let (harness, lock, [_, second_task]) = submit_behind_blocked_check("limits.concurrent_checks = 1").await;
    wait_for_activity(&harness, "T2", "waiting for another check to finish").await;
    let waiting_since = std::time::Instant::now();
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "waiting for another check to finish");
    harness.expect_notice(&second_task, "Waiting for another check to finish · ").await;
    let waited_seconds = waiting_since.elapsed().as_secs();
    drop(lock);

    let verdict = wait_for_verdict(&harness, &second_task).await;
    let duration = verdict.strip_prefix("Check passed: sh -e check.sh, ").expect(&verdict);
    let reported_seconds: u64 =
        duration.split(|character: char| !character.is_ascii_digit()).next().unwrap().parse().unwrap();
    assert!(reported_seconds >= waited_seconds, "the check waited for {waited_seconds} s: {verdict}");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn host_ports_make_checks_serial() {
    let database = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let settings = format!("projects.web.host_ports = [{}]", database.local_addr().unwrap().port());
    let (harness, lock, tasks) = submit_behind_blocked_check(&settings).await;
    wait_for_activity(&harness, "T2", "waiting for another check to finish").await;
    assert_eq!(count_runs(&harness, "check"), 2);
    drop(lock);
    for task in &tasks {
        expect_pass(&harness, task).await;
    }
}
