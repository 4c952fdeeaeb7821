//! A task's checkout and check copy across review, completion, a follow-up and an upgrade.

use super::fixture::*;
use crate::support::{
    project::{run_git, write_file},
    *,
};

/// Like a virtual environment, `.venv` works only at the path at which it was created.
async fn create_environment_setup() -> Setup {
    let setup_script =
        "test ! -e broken; mkdir -p .venv data; pwd >.venv/prefix; touch ~/installed data/seed .venv/pyvenv.cfg";
    let check = "grep -Fx \"$PWD\" .venv/prefix; cat ~/installed";
    create_setup(setup_script, check, &[(".gitignore", ".venv\ndist\ndata\n")]).await
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn completed_task_drops_ignored_files_and_follow_up_restores_them() {
    let harness = create_environment_setup().await.start_harness().await;
    let (task, builder) = start_task(&harness, "Work").await;
    let checkout = builder.cwd.clone();
    submit_changes(builder, "mkdir dist; touch dist/app; echo dark >theme.css").await;
    let qa = harness.wait_for_turn("qa").await;
    let check_copy = qa.cwd.clone();
    harness.submit_review(&task, qa, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    let paths = [checkout.join(".venv"), checkout.join("dist"), checkout.with_extension("home"), check_copy];
    wait_until("the files to be deleted", async || !paths.iter().any(|path| path.exists())).await;
    harness.wait_until_idle(0).await;
    write_file(&checkout.join("draft.css"), "untracked\n");
    write_file(&checkout.join("theme.css"), "edited\n");

    harness.send_message("ana", &task, "one more thing");
    let builder = harness.wait_for_turn("builder").await;
    run_script(&builder, "sh -e check.sh").await;
    let output = run_script(&builder, "cat draft.css theme.css; git status --porcelain").await;
    assert_eq!(output, "untracked\nedited\n M theme.css\n?? draft.css\n");
    assert_eq!(count_runs(&harness, "setup"), 1);
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn follow_up_starts_although_setup_fails_on_branch() {
    let harness = create_environment_setup().await.start_harness().await;
    let (task, builder) = start_task(&harness, "142").await;
    builder.run_shell("touch broken").await;
    builder.call_tool("inbox_complete", serde_json::json!({ "result": "Done." })).await.unwrap();
    builder.finish_with_text("Done.").await;
    let builder = harness.wait_for_turn("builder").await;
    // Completion also deletes the home directory, which marks that the checkout has its dependencies.
    std::fs::remove_dir_all(builder.cwd.with_extension("home")).unwrap();
    builder.finish_with_text("Thinking.").await;

    harness.expect_notice(&task, "so the checkout lacks its output").await;
    submit_changes(harness.wait_for_turn("builder").await, "rm broken; echo dark >theme.css").await;
    harness.expect_notice(&task, "Check passed").await;
}

#[tokio::test]
async fn reviewer_changes_are_discarded_and_its_session_resumes() {
    let harness = create_setup("", "test ! -e notes", &[]).await.start_harness().await;
    let (task, builder) = start_task(&harness, "142").await;
    submit_changes(builder, "echo first >theme.css").await;
    let qa = harness.wait_for_turn("qa").await;
    let session = qa.session.clone();
    run_script(&qa, "echo review >README.md; git commit -qam Review; echo review >theme.css; touch notes").await;
    harness.submit_review(&task, qa, "changes", "Darker.").await;

    submit_changes(harness.wait_for_turn("builder").await, "grep first theme.css; echo second >theme.css").await;
    let qa = harness.wait_for_turn("qa").await;
    assert_eq!((&qa.session, qa.previous_prompt_count), (&session, 1));
    assert_eq!(run_script(&qa, "cat README.md theme.css; git status --porcelain").await, "# Web\nsecond\n");
    run_script(&qa, "touch notes; git add notes; git commit -qm Review").await;
    harness.submit_review(&task, qa, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    assert_eq!(harness.project.run_git(&["diff", "--name-only", "main", TASK_BRANCH]), "theme.css");
}

#[tokio::test]
#[ignore = "needs bubblewrap"]
async fn format_1_checkout_keeps_uncommitted_work_and_gets_dependencies() {
    for has_interrupted_review in [false, true] {
        let mut harness = create_environment_setup().await.start_harness().await;
        let (task, builder) = start_task(&harness, "142").await;
        run_script(&builder, "echo untracked >draft.css; echo edited >theme.css; touch data/results").await;
        harness.kill_process().await;

        // Format 1 had no homes or snapshots, and ran `setup` at the checkout's host path.
        let checkout = &builder.cwd;
        let siblings = ["home", "state"].map(|extension| checkout.with_extension(extension));
        for path in siblings.into_iter().chain([harness.resolve_path("state/work/web/homes")]) {
            std::fs::remove_dir_all(path).unwrap();
        }
        std::fs::rename(get_snapshot_path(&harness, ""), harness.resolve_path("removed")).unwrap();
        write_file(&checkout.join(".venv/prefix"), checkout.to_str().unwrap());
        if has_interrupted_review {
            run_git(checkout, &["add", "-A"]);
            let mark =
                format!("{} {}\n", run_git(checkout, &["rev-parse", "HEAD"]), run_git(checkout, &["write-tree"]));
            write_file(&checkout.join(".git/threadcrew/mark"), &mark);
            write_file(&checkout.join("theme.css"), "review\n");
            run_git(checkout, &["commit", "-qam", "Review"]);
            write_file(&checkout.join("notes"), "review\n");
        }

        harness.start_process().await;
        let builder = harness.wait_for_turn("builder").await;
        let output = run_script(&builder, "cat draft.css theme.css; git status --porcelain").await;
        assert_eq!(output, "untracked\nedited\n M theme.css\n?? draft.css\n");
        submit_changes(builder, "sh -e check.sh; cat data/results").await;
        expect_pass(&harness, &task).await;
        assert_eq!(harness.project.run_git(&["diff", "--name-only", "main", TASK_BRANCH]), "draft.css\ntheme.css");
    }
}
