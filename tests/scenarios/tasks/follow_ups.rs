//! User messages and commands that arrive while a task is finishing or after it has completed.

use serde_json::json;

use crate::{
    on_every_platform,
    support::{agent::Turn, *},
};

on_every_platform! {
    message_during_review_can_change_verdict,
    second_approval_completes_task_once,
    handoff_after_approval_runs_before_task_completes,
    follow_up_work_in_completed_task_can_be_cancelled,
    ending_follow_up_with_edits_saves_work_and_removes_checkout,
    deleting_thread_during_follow_up_saves_work_and_removes_checkout,
    cancelling_follow_up_without_changes_keeps_task_complete,
    completed_task_with_open_question_is_listed_as_needs_human,
    stopped_completed_task_receives_ci_feedback,
    issue_can_be_reassigned_after_idle_thread_is_deleted,
}

/// Runs a task in which ana sends `message` during the review turn, so qa approves without having received it.
async fn approve_with_queued_message(message: &str, harness: &TestHarness) -> ChatAddress {
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.expect_notice(&task, "Over to qa.").await;
    let qa = harness.wait_for_turn("qa").await;
    harness.expect_reaction(&harness.send_message("ana", &task, message), "👀").await;
    harness.submit_review(&task, qa, "approve", "LGTM.").await;
    task
}

/// Completes a task with a pull request, sends `message` as ana, and returns the builder's follow-up turn.
async fn start_follow_up_turn(chat: FakePlatform, message: &str) -> (TestHarness, ChatAddress, Turn) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = complete_and_publish_task(&harness).await;
    harness.send_message("ana", &task, message);
    let builder = harness.wait_for_turn("builder").await;
    (harness, task, builder)
}

async fn message_during_review_can_change_verdict(chat: FakePlatform) {
    let harness = configure_github_polling(chat).await.start_harness().await;
    let task = approve_with_queued_message("@qa try it on a phone too", &harness).await;
    harness.submit_review(&task, harness.wait_for_turn("qa").await, "changes", "It overflows on a phone.").await;
    harness.expect_notice(&task, "qa asks for changes. Back to builder.").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(count_pull_requests(&harness), 0);
    harness.complete_task(&task, builder, "phone.css").await;
    harness.expect_notice(&task, "Opened PR #151").await;
    harness.assert_no_more_messages().await;
}

async fn second_approval_completes_task_once(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = approve_with_queued_message("@qa try it on a phone too", &harness).await;
    harness.submit_review(&task, harness.wait_for_turn("qa").await, "approve", "Fine there too.").await;
    harness.expect_summary(&task, "✅").await;
    harness.assert_no_more_messages().await;
}

async fn handoff_after_approval_runs_before_task_completes(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = approve_with_queued_message("Does this fit the design system?", &harness).await;
    harness.respond_as_agent(&task, "builder", "@architect does it?").await;
    harness.wait_for_turn("architect").await.finish_with_text("It does.").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "It does.");
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "#142 working");
    builder.finish_with_text("Yes.").await;
    harness.expect_summary(&task, "✅").await;
}

async fn follow_up_work_in_completed_task_can_be_cancelled(chat: FakePlatform) {
    let (harness, task, builder) = start_follow_up_turn(chat, "Restyle the header too").await;
    let approved_commit = harness.github.get_head_commit(151);
    builder.write_file("header.css", "half\n").await;
    harness.send_message("ana", &task, "!cancel");
    builder.wait_for_cancel().await;
    harness.expect_summary(&task, "🚫 #142 cancelled").await;
    harness.expect_notice(&task, "Its work is on").await;
    harness.assert_no_more_messages().await;
    assert_eq!(harness.github.get_head_commit(151), approved_commit);
}

/// Asserts that the task's branch contains `file`, and that its checkout has been removed.
async fn assert_saved_and_checkout_removed(harness: &TestHarness, file: &str) {
    harness.wait_until_idle(0).await;
    assert_contains(&harness.project.run_git(&["ls-tree", "--name-only", "threadcrew/142-dark-mode"]), file);
    assert!(!harness.resolve_path("state/work/web/tasks/1").exists());
}

async fn ending_follow_up_with_edits_saves_work_and_removes_checkout(chat: FakePlatform) {
    let (harness, task, builder) = start_follow_up_turn(chat, "Restyle the header too").await;
    builder.write_file("header.css", "half\n").await;
    assert!(harness.resolve_path("state/work/web/tasks/1").exists());
    harness.send_message("ana", &task, "!cancel");
    builder.wait_for_cancel().await;
    harness.expect_summary(&task, "🚫 #142 cancelled").await;
    assert_saved_and_checkout_removed(&harness, "header.css").await;
}

async fn deleting_thread_during_follow_up_saves_work_and_removes_checkout(chat: FakePlatform) {
    let (harness, task, builder) = start_follow_up_turn(chat, "Restyle the header too").await;
    builder.write_file("header.css", "half\n").await;
    harness.chat.delete_thread(&task);
    // The deletion is detected when the notice for this note cannot be posted.
    builder.call_tool("remember", json!({ "fact": "The header has its own file." })).await.unwrap();
    builder.wait_for_cancel().await;
    harness.expect_notice(&get_general_channel(), "❌ #142 failed: its thread was deleted").await;
    assert_saved_and_checkout_removed(&harness, "header.css").await;
}

async fn cancelling_follow_up_without_changes_keeps_task_complete(chat: FakePlatform) {
    let (harness, task, _builder) = start_follow_up_turn(chat, "Why grey?").await;
    harness.send_message("ana", &task, "!cancel");
    harness.expect_notice(&task, "No files changed, so #142 remains complete").await;
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "✅ #142 complete");
    harness.github.add_commit_status(151, "ci/build", "failure", "2 tests failed");
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "2 tests failed");
}

async fn completed_task_with_open_question_is_listed_as_needs_human(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.complete_task(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.send_message("ana", &task, "Rename the file");
    let builder = harness.wait_for_turn("builder").await;
    builder.call_tool("ask_human", json!({ "question": "To what?" })).await.unwrap();
    builder.finish().await;
    harness.expect_summary(&task, "⏸️ #142 needs you: builder has a question").await;
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "⏸️ #142 needs you");
    assert_contains(&harness.run_slash_command("status", &[]).await, "1 needs human");

    harness.send_message("ana", &task, "Never mind");
    harness.respond_as_agent(&task, "builder", "Fine.").await;
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "✅ #142 complete");
}

async fn stopped_completed_task_receives_ci_feedback(chat: FakePlatform) {
    let (harness, task, builder) = start_follow_up_turn(chat, "Why grey?").await;
    harness.send_message("ana", &task, "!stop");
    builder.wait_for_cancel().await;
    let pause_notice = harness.expect_notice(&task, "Stopped by ana").await;

    harness.github.add_commit_status(151, "ci/build", "failure", "2 tests failed");
    harness.expect_summary(&task, "⏸️ #142 needs you: stopped by ana").await;
    harness.click_button("ana", &pause_notice, "Continue").await;
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "2 tests failed");
}

async fn issue_can_be_reassigned_after_idle_thread_is_deleted(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.complete_task(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.assert_no_more_messages().await;
    harness.chat.delete_thread(&task);
    assert_contains(
        &harness.run_slash_command("assign", &[("task", "142")]).await,
        "If the thread was deleted, assign it again",
    );
    harness.assert_no_more_messages().await;
    harness.wait_for_builder_turn(&harness.assign_task("142").await).await;
}
