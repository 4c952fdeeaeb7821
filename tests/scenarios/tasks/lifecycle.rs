//! The steps of an assigned task: setup, build, check and review.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    issue_is_built_checked_reviewed_and_summarized,
    failed_check_returns_to_builder_and_third_failure_pauses_task,
    change_request_returns_task_to_builder,
    builder_background_processes_are_killed_before_check,
    check_runs_before_handoff_to_reviewer,
    review_without_verdict_pauses_task,
    builder_with_open_item_is_reminded_once,
    change_during_review_invalidates_approval,
    message_in_completed_task_resumes_same_session,
    setup_failure_pauses_task_without_retry,
}

async fn issue_is_built_checked_reviewed_and_summarized(chat: FakePlatform) {
    run_task_lifecycle_scenario(Setup::new(chat).await).await;
}

async fn failed_check_returns_to_builder_and_third_failure_pauses_task(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("#142").await;
    let mut builder = harness.wait_for_builder_turn(&task).await;
    for _ in 0..2 {
        harness.submit_work(&task, builder, "broken").await;
        assert_contains(&harness.expect_notice(&task, "Check failed: ").await.text, "dark\n```");
        builder = harness.wait_for_turn("builder").await;
        assert_contains(&builder.prompt, "the failed check");
    }
    harness.submit_work(&task, builder, "broken").await;
    let pause_notice = harness.expect_notice(&task, "@ana Paused: the check failed 3 times.").await;
    harness.expect_summary(&task, "⏸️ #142 needs you: the check failed 3 times").await;
    harness.expect_card(&task, "needs human").await;
    harness.assert_no_more_messages().await;

    harness.click_button("ana", &pause_notice, "Continue").await;
    let builder = harness.wait_for_turn("builder").await;
    builder.run_shell("rm broken").await;
    harness.complete_task(&task, builder, "dark.css").await;
    harness.expect_buttons_removed(&pause_notice, "Continued by ana.").await;
    harness.assert_no_more_messages().await;
}

async fn change_request_returns_task_to_builder(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let first_turn = harness.wait_for_builder_turn(&task).await;
    let session = first_turn.session.clone();
    harness.submit_work(&task, first_turn, "dark.css").await;
    harness.review_as_qa(&task, "changes", "The toggle has no test.").await;
    harness.expect_notice(&task, "qa asks for changes. Back to builder.").await;

    let second_turn = harness.wait_for_turn("builder").await;
    assert_eq!(second_turn.session, session);
    assert_contains(&second_turn.prompt, "The toggle has no test.");
    assert_contains(&second_turn.prompt, "Exchanges left: 2.");
    assert_not_contains(&second_turn.prompt, "Add a dark theme.");
    harness.complete_task(&task, second_turn, "dark.test").await;
    harness.assert_no_more_messages().await;
}

async fn builder_background_processes_are_killed_before_check(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.run_shell("nohup tail -f theme.css >/dev/null 2>&1 &").await;
    let server_pid = processes::wait_for_process("tail", &builder.cwd).await;
    harness.submit_work(&task, builder, "dark.css").await;
    harness.expect_notice(&task, "Check passed").await;
    assert!(!processes::is_running(server_pid));
}

async fn check_runs_before_handoff_to_reviewer(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("dark.css", "dark\n").await;
    builder.call_tool("inbox_complete", json!({ "result": "Done." })).await.unwrap();
    builder.finish_with_text("Done. @qa please review").await;
    harness.expect_message(&task, "builder", "@qa please review").await;

    harness.review_as_qa(&task, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;
    harness.assert_no_more_messages().await;
}

async fn review_without_verdict_pauses_task(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    assert!(!builder.list_tool_names().await.contains(&"review".into()));
    harness.submit_work(&task, builder, "dark.css").await;
    harness.expect_notice(&task, "Over to qa.").await;

    let qa = harness.wait_for_turn("qa").await;
    assert_contains(&qa.call_tool("inbox_complete", json!({ "result": "fine" })).await.unwrap_err(), "`review`");
    qa.finish_with_text("LGTM").await;
    harness.expect_message(&task, "qa", "LGTM").await;
    assert_contains(&harness.respond_as_agent(&task, "qa", "LGTM, really").await, "still open");
    harness.expect_notice(&task, "qa stopped twice without giving a verdict").await;
    harness.expect_summary(&task, "⏸️ #142 needs you").await;
    harness.assert_no_more_messages().await;
}

async fn builder_with_open_item_is_reminded_once(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.wait_for_builder_turn(&task).await.finish_with_text("NO_REPLY").await;
    harness.respond_as_agent(&task, "builder", "Which colours?").await;
    let pause_notice = harness.expect_notice(&task, "builder stopped twice without finishing its work").await;
    harness.expect_summary(&task, "⏸️").await;

    harness.send_message("bo", &task, "Black and grey.");
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "Black and grey.");
    harness.complete_task(&task, builder, "dark.css").await;
    harness.expect_buttons_removed(&pause_notice, "Answered by bo.").await;
    harness.assert_no_more_messages().await;
}

async fn change_during_review_invalidates_approval(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    harness.expect_notice(&task, "Over to qa.").await;
    let qa = harness.wait_for_turn("qa").await;
    harness.expect_reaction(&harness.send_message("ana", &task, "Also update the changelog."), "👀").await;
    qa.call_tool("review", json!({ "verdict": "approve", "notes": "LGTM." })).await.unwrap();
    qa.finish().await;
    harness.expect_message(&task, "qa", "LGTM.").await;

    // The approval applies to the commit without the changelog, so completion requires a second approval.
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "CHANGELOG.md").await;
    harness.assert_no_more_messages().await;
    assert!(harness.project.list_files(TASK_BRANCH).contains(&"CHANGELOG.md".into()));
}

async fn message_in_completed_task_resumes_same_session(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let first_turn = harness.wait_for_builder_turn(&task).await;
    let session = first_turn.session.clone();
    harness.complete_task(&task, first_turn, "dark.css").await;
    harness.assert_no_more_messages().await;
    harness.restart().await;

    harness.send_message("ana", &task, "Why a separate file?");
    harness.respond_as_agent(&task, "builder", "So that it loads on demand.").await;
    harness.assert_no_more_messages().await;

    harness.send_message("ana", &task, "Add a print theme too.");
    let second_turn = harness.wait_for_turn("builder").await;
    assert_eq!(second_turn.session, session);
    second_turn.write_file("print.css", "print\n").await;
    second_turn.finish_with_text("Added.").await;
    harness.expect_message(&task, "builder", "Added.").await;
    harness.review_as_qa(&task, "approve", "Still good.").await;
    assert_contains(&harness.expect_summary(&task, "✅").await.text, "+2 −0");
    harness.assert_no_more_messages().await;
}

async fn setup_failure_pauses_task_without_retry(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_config("projects.web.setup = 'echo registry is down; false'");
    let mut harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let pause_notice = harness.expect_notice(&task, "@ana Paused: ").await;
    assert_contains(&pause_notice.text, "registry is down");
    harness.expect_summary(&task, "⏸️ #142 needs you").await;
    harness.assert_no_more_messages().await;

    harness.merge_config("projects.web.setup = 'touch installed'");
    harness.restart().await;
    harness.click_button("ana", &pause_notice, "Continue").await;
    assert_eq!(harness.wait_for_builder_turn(&task).await.run_shell("ls installed").await.0, 0);
}
