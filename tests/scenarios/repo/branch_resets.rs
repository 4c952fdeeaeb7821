//! A user resets the task's branch during `take`.

use crate::support::{agent::Turn, *};

/// Takes the branch, resets it to `revision` and continues. Returns that commit and the builder's next turn.
async fn reset_during_take(harness: &TestHarness, task: &ChatAddress, revision: &str) -> (String, Turn) {
    harness.send_message("ana", task, "!take");
    let takeover_notice = harness.expect_notice(task, "ana has taken the branch").await;
    let commit = harness.project.run_git(&["rev-parse", revision]);
    harness.project.run_git(&["branch", "-f", TASK_BRANCH, &commit]);
    harness.click_button("ana", &takeover_notice, "Continue").await;
    (commit, harness.wait_for_turn("builder").await)
}

fn commit_on_side_branch(harness: &TestHarness) {
    harness.project.run_git(&["switch", "-qc", "side", "main"]);
    harness.project.commit_files(&[("side.css", "")]);
    harness.project.run_git(&["switch", "-q", "main"]);
}

#[tokio::test]
async fn builder_starts_from_reset_commit_in_every_direction() {
    let (harness, task, builder) = start_harness_with_task(Setup::for_discord().await).await;
    commit_on_side_branch(&harness);
    let script = "for name in first second; do touch $name.css; git add .; git commit -qm $name; done";
    let output = builder.run_shell(&format!("{script}; git rev-parse HEAD HEAD~")).await.1;
    let (second_commit, first_commit) = output.trim().split_once('\n').unwrap();

    let mut turns = vec![builder];
    // Backward, forward, the same backward reset again, back to the base, forward, and sideways.
    for revision in [first_commit, second_commit, first_commit, "main", second_commit, "side"] {
        let (commit, builder) = reset_during_take(&harness, &task, revision).await;
        assert_eq!(builder.run_shell("git rev-parse HEAD; git status --porcelain").await.1.trim(), commit);
        turns.push(builder);
    }
    harness.complete_task(&task, turns.pop().unwrap(), "dark.css").await;
    assert_eq!(
        harness.project.run_git(&["log", "--format=", "--name-only", &format!("main..{TASK_BRANCH}")]),
        "dark.css\nside.css"
    );
}

#[tokio::test]
async fn reset_with_open_pull_request_is_pushed_without_force() {
    for (revision, expected_changes) in [("main", "dark.css"), ("side", "dark.css\nside.css")] {
        let harness = Setup::for_discord().await.with_github_token().start_harness().await;
        let task = complete_and_publish_task(&harness).await;
        let pushed_commit = harness.github.remote.get_branch_tip(TASK_BRANCH).unwrap();
        commit_on_side_branch(&harness);

        let (commit, builder) = reset_during_take(&harness, &task, revision).await;
        assert_eq!(builder.run_shell(&format!("git diff --name-only {commit}")).await, (0, String::new()));
        harness.complete_task(&task, builder, "dark.css").await;
        let remote = &harness.github.remote;
        assert_eq!(remote.run_git(&["diff", "--name-only", "main", TASK_BRANCH]).unwrap(), expected_changes);
        remote.run_git(&["merge-base", "--is-ancestor", &pushed_commit, TASK_BRANCH]).unwrap();
    }
}

#[tokio::test]
async fn reset_to_before_pushed_merge_does_not_revert_base() {
    let harness = Setup::for_discord().await.with_github_token().start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    let (project, remote) = (&harness.project, &harness.github.remote);
    let first_commit = remote.get_branch_tip(TASK_BRANCH).unwrap();
    remote.push_commit("main", "colleague.css", "");
    project.run_git(&["switch", "-qc", "merged", TASK_BRANCH]);
    project.run_git(&["pull", "-q", "--no-rebase", "--no-edit", "../remote.git", "main"]);
    project.run_git(&["switch", "-q", "main"]);

    for (revision, file_name) in [("merged", "discarded.css"), (&first_commit, "light.css")] {
        let (_, builder) = reset_during_take(&harness, &task, revision).await;
        harness.complete_task(&task, builder, file_name).await;
    }
    let changes = remote.run_git(&["diff", "--name-only", &format!("main...{TASK_BRANCH}")]);
    assert_eq!(changes.unwrap(), "light.css\ntheme.css");
}

#[tokio::test]
async fn cancel_during_take_preserves_reset() {
    let (harness, task, builder) = start_harness_with_task(Setup::for_discord().await).await;
    builder.write_file("wrong.css", "").await;
    harness.send_message("ana", &task, "!take");
    harness.expect_notice(&task, "ana has taken the branch").await;
    harness.project.run_git(&["branch", "-f", TASK_BRANCH, "main"]);
    harness.send_message("ana", &task, "!cancel");
    harness.expect_summary(&task, "🚫").await;
    wait_until("the checkout to be removed", async || !builder.cwd.exists()).await;
    assert_eq!(harness.project.run_git(&["rev-parse", TASK_BRANCH]), harness.project.run_git(&["rev-parse", "main"]));
}
