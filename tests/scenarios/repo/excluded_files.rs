//! Files that stay out of the task's branch: those that the user ignores, and those over the size limit.

use crate::support::{project::write_file, *};

/// Creates a sparse file of 101 MiB.
const CREATE_DUMP: &str = "dd if=/dev/null of=core.dump bs=1048576 seek=101 2>/dev/null";

async fn create_setup(launcher: &str) -> Setup {
    Setup::for_discord().await.with_config(&format!("runtimes.scripted.launcher = '{launcher}'"))
}

/// Includes unreachable objects.
fn assert_no_oversized_object(harness: &TestHarness) {
    let sizes = harness.project.run_git(&["cat-file", "--batch-all-objects", "--batch-check=%(objectsize)"]);
    assert!(sizes.lines().all(|size| size.parse::<u64>().unwrap() < 1 << 20), "{sizes}");
}

async fn run_ignored_files_scenario(launcher: &str) {
    let setup = create_setup(launcher).await;
    write_file(&setup.resolve_path("home/.config/git/ignore"), ".env\n*.log");
    write_file(&setup.project.path.join(".git/info/exclude"), "/notes.txt\n!kept.log\n");
    let (harness, task, builder) = start_harness_with_task(setup).await;
    let script = "touch .env notes.txt debug.log kept.log; git add -A; git commit -qm Mine; touch late.txt";
    assert_eq!(builder.run_shell(script).await.0, 0);
    write_file(&harness.project.path.join(".git/info/exclude"), "/notes.txt\nlate.txt\n");
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "dark.css", "kept.log", "theme.css"]);
}

#[tokio::test]
async fn files_that_user_ignores_are_not_committed() {
    run_ignored_files_scenario("local").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn files_that_user_ignores_are_not_committed_in_sandbox() {
    run_ignored_files_scenario("sandbox").await;
}

#[tokio::test]
async fn existing_checkout_receives_excludes_file() {
    let (mut harness, task, builder) = start_harness_with_task(create_setup("local").await).await;
    builder.run_shell("git config --unset core.excludesFile; rm -f .git/threadcrew/ignore").await;
    harness.kill_process().await;
    write_file(&harness.resolve_path("home/my ignore"), ".env\n");
    write_file(&harness.resolve_path("home/.config/git/ignore"), "*.css\n");
    harness.project.run_git(&["config", "core.excludesFile", "~/my ignore"]);
    harness.start_process().await;

    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("touch .env new.css; git status --porcelain").await.1, "?? new.css\n");
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "dark.css", "new.css", "theme.css"]);
}

async fn run_oversized_file_scenario(launcher: &str) {
    let (harness, task, builder) = start_harness_with_task(create_setup(launcher).await).await;
    let script =
        format!("touch first.css; git add .; git commit -qm First; {CREATE_DUMP}; git add .; git commit -qm Dump");
    assert_eq!(builder.run_shell(&format!("{script}; ln core.dump 'my copy'")).await.0, 0);
    harness.submit_work(&task, builder, "dark.css").await;

    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "`core.dump` (still in the checkout), `my copy` (still in the checkout)");
    assert_eq!(builder.run_shell("rm core.dump 'my copy'").await.0, 0);
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(
        harness.project.run_git(&["log", "--format=%s", &format!("main..{TASK_BRANCH}")]),
        "Dark mode (#142)\nFirst"
    );
    assert_no_oversized_object(&harness);
}

#[tokio::test]
async fn oversized_file_returns_task_to_builder() {
    run_oversized_file_scenario("local").await;
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn oversized_file_returns_task_to_builder_in_sandbox() {
    run_oversized_file_scenario("sandbox").await;
}

#[tokio::test]
async fn oversized_file_in_earlier_commit_is_removed_from_history() {
    let (harness, task, builder) = start_harness_with_task(create_setup("local").await).await;
    let script = "touch first.css; git add .; git commit -qm Dump; git rm -q core.dump; git commit -qm Deleted";
    assert_eq!(builder.run_shell(&format!("{CREATE_DUMP}; {script}")).await.0, 0);
    harness.submit_work(&task, builder, "dark.css").await;

    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "`core.dump` (only in earlier commits");
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "dark.css", "first.css", "theme.css"]);
    assert_no_oversized_object(&harness);
}

#[tokio::test]
async fn oversized_file_in_base_or_stored_as_pointer_is_accepted() {
    let setup = create_setup("local").await;
    std::fs::File::create(setup.project.path.join("model.bin")).unwrap().set_len(102 << 20).unwrap();
    setup.project.run_git(&["add", "model.bin"]);
    setup.project.commit_files(&[(".gitattributes", "*.dump filter=pointer\n")]);
    let (harness, task, builder) = start_harness_with_task(setup).await;
    // Like Git LFS, the filter stores a short text in place of the content.
    let script = format!("git config filter.pointer.clean cksum; {CREATE_DUMP}; echo edited >>model.bin");
    assert_eq!(builder.run_shell(&script).await.0, 0);
    harness.complete_task(&task, builder, "dark.css").await;
    assert_eq!(
        harness.project.run_git(&["diff-tree", "--name-only", "main", TASK_BRANCH]),
        "core.dump\ndark.css\nmodel.bin"
    );
}

#[tokio::test]
async fn take_and_cancel_save_other_work_and_keep_oversized_file() {
    let (harness, task, builder) = start_harness_with_task(create_setup("local").await).await;
    builder.run_shell(&format!("{CREATE_DUMP}; touch first.css")).await;
    harness.send_message("ana", &task, "!take");
    harness.expect_notice(&task, "`core.dump` (still in the checkout)").await;
    let takeover_notice = harness.expect_notice(&task, "ana has taken the branch").await;
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "first.css", "theme.css"]);

    harness.click_button("ana", &takeover_notice, "Continue").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("git status --porcelain; touch second.css").await.1, "?? core.dump\n");
    harness.send_message("ana", &task, "!cancel");
    harness.expect_notice(&task, "too large to commit: `core.dump`").await;
    assert_eq!(builder.cwd.join("core.dump").metadata().unwrap().len(), 101 << 20);
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "first.css", "second.css", "theme.css"]);
    assert_no_oversized_object(&harness);
}

#[tokio::test]
async fn idle_checkout_with_oversized_file_is_kept() {
    let (mut harness, task, builder) = start_harness_with_task(create_setup("local").await).await;
    builder.run_shell(&format!("{CREATE_DUMP}; touch half.css")).await;
    harness.send_message("ana", &task, "!stop");
    harness.expect_notice(&task, "Stopped by ana").await;
    harness.restart_after_idle_week().await;

    harness.expect_notice(&task, "too large to commit: `core.dump`").await;
    assert!(builder.cwd.join("core.dump").exists());
    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "half.css", "theme.css"]);
    assert_no_oversized_object(&harness);
}
