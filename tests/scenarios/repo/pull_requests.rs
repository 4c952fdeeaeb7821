//! Reviews, CI results, pushes and merges on a task's open pull request.

use serde_json::json;

use crate::{
    on_every_platform,
    support::{github::Scope, *},
};

on_every_platform! {
    base_branch_conflict_returns_task_to_builder,
    task_pauses_after_three_feedback_rounds,
    review_reply_includes_earlier_comments,
    failed_jobs_are_reported_without_check_runs_permission,
    unchanged_submission_after_failed_check_pauses_task,
    reverted_work_with_open_pull_request_is_reported,
    pushed_user_commits_are_merged,
    commits_removed_by_force_push_are_not_restored,
    retargeted_pull_request_is_not_duplicated,
    follow_up_after_squash_starts_from_default_branch,
    question_after_merge_opens_no_pull_request_from_retained_checkout,
    merge_during_follow_up_reports_unpushed_work,
    merge_during_update_is_announced_once,
    delayed_merge_does_not_apply_to_next_pull_request,
    delayed_issue_close_does_not_abort_follow_up,
}

async fn base_branch_conflict_returns_task_to_builder(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.github.remote.push_commit("main", "other.css", "theirs\n");
    harness.github.remote.push_commit("main", "theme.css", "blue\n");
    harness.expect_notice(&task, "PR #151: it conflicts with main. Back to builder.").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.run_shell("cat theme.css").await.1, "<<<<<<< HEAD\ndark\n=======\nblue\n");
    assert_contains(&harness.complete_task(&task, builder, "theme.css").await.text, "PR #151 · +1 −1");
    harness.github.merge_pull_request(151);
    harness.expect_notice(&task, "PR #151 was merged.").await;
}

async fn task_pauses_after_three_feedback_rounds(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    for round in 0..3 {
        harness.github.add_commit_status(151, "ci/build", "failure", "2 tests failed");
        let builder = harness.wait_for_turn("builder").await;
        assert_contains(&builder.prompt, "2 tests failed");
        harness.complete_task(&task, builder, &format!("try-{round}.css")).await;
    }
    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "Start again.");
    harness.expect_summary(&task, "⏸️ #142 needs you: PR #151 had 4 feedback rounds").await;
    harness.send_message("ana", &task, "!continue");
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "Start again.");

    harness.github.close_issue(151, "not_planned");
    harness.expect_card(&task, "cancelled · PR #151 closed").await;
}

async fn review_reply_includes_earlier_comments(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    complete_and_publish_task(&harness).await;
    harness.github.add_review_comment(151, "eve", "theme.css", "That is no colour.");
    harness.github.add_review_reply(151, "eve", "Or is it?\nNo.");
    harness.github.add_review_reply(151, "ana", "Good catch, please fix.");
    let prompt = harness.wait_for_turn("builder").await.prompt.clone();
    assert_contains(&prompt, "+dark\n\n> eve: That is no colour.\n> eve: Or is it?\n> No.\n\nGood catch, please fix.");
}

async fn failed_jobs_are_reported_without_check_runs_permission(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    harness.github.deny_scope(Scope::ReadChecks);
    complete_and_publish_task(&harness).await;
    harness.github.wait_for_requests("GET /actions/runs", 2).await;
    harness.github.add_check_run(151, "test", "failure", "expected 2, got 3");
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "expected 2, got 3");
    assert_eq!(
        harness.github.state.read_state(|state| state.requests.iter().filter(|request| request.status == 403).count()),
        1
    );
}

async fn unchanged_submission_after_failed_check_pauses_task(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.github.add_check_run(151, "test", "failure", "timed out");
    harness.submit_work(&task, harness.wait_for_turn("builder").await, "theme.css").await;
    harness.review_as_qa(&task, "approve", "As before.").await;
    let pause = harness.expect_notice(&task, "nothing was changed, so PR #151 still has its failed check").await;
    harness.click_button("ana", &pause, "Continue").await;
    harness.expect_summary(&task, "✅").await;
}

async fn reverted_work_with_open_pull_request_is_reported(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.send_message("ana", &task, "undo it all");
    let builder = harness.wait_for_turn("builder").await;
    builder.run_shell("git checkout origin/main -- .").await;
    builder.call_tool("inbox_complete", json!({ "result": "Undone." })).await.unwrap();
    builder.finish_with_text("Undone.").await;
    harness.expect_summary(&task, "all changes are reverted, but PR #151 still contains them").await;
    harness.github.close_issue(151, "not_planned");
    harness.expect_summary(&task, "🚫 #142 cancelled").await;
}

async fn pushed_user_commits_are_merged(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.send_message("ana", &task, "one more thing");
    let builder = harness.wait_for_turn("builder").await;
    harness.github.remote.push_commit(TASK_BRANCH, "during-the-turn.css", "");
    harness.complete_task(&task, builder, "more.css").await;

    harness.send_message("ana", &task, "and another");
    harness.submit_work(&task, harness.wait_for_turn("builder").await, "another.css").await;
    let qa = harness.wait_for_turn("qa").await;
    let user_commit = harness.github.remote.push_commit(TASK_BRANCH, "during-the-review.css", "");
    qa.call_tool("review", json!({ "verdict": "approve", "notes": "Good." })).await.unwrap();
    qa.finish_with_text("Good.").await;
    harness.expect_notice(&task, "has other commits on GitHub; use `take`, then `continue`").await;
    assert_eq!(harness.github.get_head_commit(151), user_commit);
    harness.send_message("ana", &task, "!take");
    harness.click_button("ana", &harness.expect_notice(&task, "has taken the branch").await, "Continue").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "last.css").await;
    for file in ["during-the-turn.css", "more.css", "during-the-review.css", "another.css", "last.css"] {
        assert!(harness.github.remote.read_file(TASK_BRANCH, file).is_some(), "{file}");
    }
}

async fn commits_removed_by_force_push_are_not_restored(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    let remote = &harness.github.remote;
    let force_push = |file: &str| {
        let user_commit = remote.push_commit(&format!("with-{file}"), file, "");
        remote.run_git(&["update-ref", &format!("refs/heads/{TASK_BRANCH}"), &user_commit]).unwrap();
        user_commit
    };
    let list_changed_files =
        || remote.run_git(&["log", "--format=", "--name-only", &format!("main..{TASK_BRANCH}")]).unwrap();

    let user_commit = force_push("between.css");
    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "Go on from mine.");
    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("git rev-parse HEAD").await.1.trim(), user_commit);
    harness.complete_task(&task, builder, "first.css").await;
    assert_eq!(list_changed_files(), "first.css\nbetween.css");

    harness.send_message("ana", &task, "one more");
    let builder = harness.wait_for_turn("builder").await;
    builder.run_shell("echo newer >first.css; git commit -qa --amend -m Amended").await;
    force_push("during.css");
    harness.complete_task(&task, builder, "second.css").await;
    assert_eq!(list_changed_files(), "second.css\nduring.css");
}

async fn retargeted_pull_request_is_not_duplicated(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.github.remote.push_commit("release", "version", "1.2");
    harness.github.update_issue(151, |issue| issue.pull.as_mut().unwrap().base = "release".to_owned());
    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "For the release, please.");
    assert_contains(
        &harness.complete_task(&task, harness.wait_for_turn("builder").await, "fix.css").await.text,
        "PR #151",
    );
    assert_eq!(count_pull_requests(&harness), 1);
}

async fn follow_up_after_squash_starts_from_default_branch(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.github.squash_pull_request(151);
    harness.expect_notice(&task, "PR #151 was merged.").await;
    harness.github.remote.push_commit("main", "theme.css", "reverted\n");
    harness.wait_until_idle(0).await;

    harness.send_message("ana", &task, "what did you change?");
    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("cat theme.css").await.1, "reverted\n");
    builder.finish_with_text("The theme.").await;
    harness.expect_message(&task, "builder", "The theme.").await;
    harness.assert_no_more_messages().await;

    harness.send_message("ana", &task, "add a light one");
    assert_contains(
        &harness.complete_task(&task, harness.wait_for_turn("builder").await, "light.css").await.text,
        "PR #152 · +1 −0",
    );
    assert_eq!(
        harness.github.remote.run_git(&["diff", "--name-only", &format!("main...{TASK_BRANCH}")]).unwrap(),
        "light.css"
    );
}

async fn question_after_merge_opens_no_pull_request_from_retained_checkout(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.run_shell("echo later >theme.css; git stash").await;
    harness.complete_task(&task, builder, "dark.css").await;
    harness.github.squash_pull_request(151);
    for notice in ["Opened PR #151", "PR #151 was merged.", "The checkout was not removed"] {
        harness.expect_notice(&task, notice).await;
    }
    harness.send_message("ana", &task, "what did you change?");
    harness.respond_as_agent(&task, "builder", "The theme.").await;
    harness.assert_no_more_messages().await;
}

async fn merge_during_follow_up_reports_unpushed_work(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.send_message("ana", &task, "add a light one");
    harness.submit_work(&task, harness.wait_for_turn("builder").await, "light.css").await;
    let _review_turn = harness.wait_for_turn("qa").await;
    harness.github.merge_pull_request(151);
    assert_eq!(
        harness.expect_notice(&task, "It does not include changes made after its last push").await.pinged_names,
        ["ana"]
    );
    harness.expect_summary(&task, "closed by its merge").await;
    harness.wait_until_idle(0).await;

    harness.send_message("ana", &task, "finish it");
    assert_contains(
        &harness.complete_task(&task, harness.wait_for_turn("builder").await, "light.css").await.text,
        "PR #152 · +1 −0",
    );
}

async fn merge_during_update_is_announced_once(chat: FakePlatform) {
    let setup = configure_github_polling(chat).await.with_config("projects.web.label = 'agent'");
    let harness = setup.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    let update_response = harness.github.delay_next_response("PATCH /pulls/151");
    harness.send_message("ana", &task, "add a light one");
    harness.submit_work(&task, harness.wait_for_turn("builder").await, "light.css").await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.github.wait_for_delayed_request().await;
    harness.github.merge_pull_request(151);
    harness.expect_notice(&task, "PR #151 was merged.").await;

    drop(update_response);
    harness.expect_summary(&task, "closed by its merge").await;
    harness.github.wait_for_requests("GET /issues?labels", 3).await;
    harness.wait_until_idle(0).await;
    let notice_count = harness.chat.get_record().read_state(|record| {
        record.messages.iter().filter(|message| message.text.contains("PR #151 was merged.")).count()
    });
    assert_eq!(notice_count, 1);
}

async fn delayed_merge_does_not_apply_to_next_pull_request(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.send_message("ana", &task, "add a light one");
    let builder = harness.wait_for_turn("builder").await;
    let response = harness.github.delay_polled_change("GET /issues/151", |github| github.merge_pull_request(151)).await;
    assert_contains(&harness.complete_task(&task, builder, "light.css").await.text, "PR #152");

    drop(response);
    harness.github.add_review(152, "ana", "CHANGES_REQUESTED", "Use a variable.");
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "Use a variable.");
}

async fn delayed_issue_close_does_not_abort_follow_up(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let response =
        harness.github.delay_polled_change("GET /issues/142", |github| github.close_issue(142, "not_planned")).await;
    harness.complete_task(&task, builder, "dark.css").await;
    harness.send_message("ana", &task, "add a light one");
    harness.submit_work(&task, harness.wait_for_turn("builder").await, "light.css").await;
    harness.expect_card(&task, "in review").await;

    drop(response);
    harness.github.wait_for_requests("GET /issues/151", 3).await;
    harness.review_as_qa(&task, "approve", "LGTM.").await;
    assert_contains(&harness.expect_summary(&task, "✅").await.text, "PR #151 · +2 −0");
}
