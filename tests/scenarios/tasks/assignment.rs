//! Task creation from commands and mentions, and the queue of tasks that wait for a slot.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    builder_mention_creates_task_from_description,
    description_with_leading_number_is_not_parsed_as_issue,
    issue_referenced_in_description_is_fetched_but_not_assigned,
    invalid_assignment_returns_one_error_and_creates_no_task,
    tasks_above_max_tasks_are_queued_in_order,
}

async fn builder_mention_creates_task_from_description(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.send_message("ana", &get_general_channel(), "@builder Tidy the footer\nIt overlaps on phones.");
    let card = harness.expect_notice(&get_general_channel(), "T1: Tidy the footer · builder · working").await;
    let task = get_general_channel().with_thread(&card.id);
    let builder = harness.wait_for_builder_turn(&task).await;
    assert_contains(&builder.prompt, "from=\"ana\" kind=\"person\">\nTidy the footer\nIt overlaps on phones.");

    assert_contains(&harness.complete_task(&task, builder, "footer.css").await.text, "✅ T1 complete");
    assert!(harness.project.list_files("threadcrew/t1-tidy-the-footer").contains(&"footer.css".into()));
    harness.assert_no_more_messages().await;
}

async fn description_with_leading_number_is_not_parsed_as_issue(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.send_message("ana", &get_general_channel(), "@builder 142 errors");
    harness.expect_notice(&get_general_channel(), "T1: 142 errors").await;
}

async fn issue_referenced_in_description_is_fetched_but_not_assigned(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.github.close_issue(142, "completed");
    for (description, expects_issue_body) in [("Write the docs for #142", true), ("Make the text #333", false)] {
        let task = harness.assign_task(description).await;
        let prompt = harness.wait_for_builder_turn(&task).await.prompt.clone();
        assert_eq!(prompt.contains("Add a dark theme."), expects_issue_body, "{prompt}");
        assert_contains(&prompt, "You hold T");
    }
    harness.github.remote.push_commit("feature", "theirs.css", "");
    harness.github.add_pull_request(151, "A feature", "feature", false);
    assert_contains(&harness.run_slash_command("assign", &[("task", "review #151")]).await, "use `review PR #151`");
}

async fn invalid_assignment_returns_one_error_and_creates_no_task(chat: FakePlatform) {
    let non_git_directory = tempfile::tempdir().unwrap();
    let project_config =
        format!("projects.notes.path = {:?}\nprojects.web.channels = 'general'", non_git_directory.path());
    let setup = Setup::new(chat).await.with_config(&project_config);
    let mut harness = setup.start_harness().await;
    let assign = async |arguments: &[(&str, &str)]| harness.run_slash_command("assign", arguments).await;
    assert_contains(&assign(&[("task", "999")]).await, "#999");
    assert_contains(
        &assign(&[("task", "142"), ("agent", "biulder")]).await,
        "no agent named `biulder`. Choose one of: ",
    );
    assert_contains(&assign(&[("task", "142"), ("project", "wbe")]).await, "no project named `wbe`");
    assert_contains(&assign(&[("task", "other/repo#1")]).await, "No project is configured for `other/repo`");
    assert_contains(&assign(&[("task", "Tidy up"), ("project", "notes")]).await, "git repository");
    assert_contains(
        &harness.chat.run_slash_command("ana", &ChatAddress::from_channel("dev"), "assign", &[("task", "142")]).await,
        "Specify a project",
    );

    harness.chat.inject_send_fault(Some(&get_general_channel()), Fault::Forbidden, 1);
    assert_contains(&assign(&[("task", "142")]).await, "I could not open a thread for #142: ");
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "No open tasks");
    harness.assert_no_more_messages().await;

    harness.merge_config("chat.tasks_channel = 'nowhere'");
    harness.restart().await;
    assert_contains(&harness.run_slash_command("assign", &[("task", "142")]).await, "nowhere");
    harness.assert_no_more_messages().await;

    harness.merge_config("chat.tasks_channel = 'tasks'");
    harness.restart().await;
    harness.wait_for_builder_turn(&harness.assign_task("142").await).await;
}

async fn tasks_above_max_tasks_are_queued_in_order(chat: FakePlatform) {
    let mut harness = Setup::new(chat).await.with_config("projects.web.max_tasks = 1").start_harness().await;
    let first_task = harness.assign_task("First").await;
    let (second_task, third_task) = (harness.assign_task("Second").await, harness.assign_task("Third").await);
    harness.expect_card(&second_task, "queued").await;
    assert_contains(&harness.run_slash_command("status", &[("task", "T3")]).await, "number 2 in the queue");

    // A task that is waiting for user input releases its concurrency slot.
    let builder = harness.wait_for_builder_turn(&first_task).await;
    builder.call_tool("ask_human", json!({ "question": "Which first?" })).await.unwrap();
    builder.finish().await;
    harness.expect_card(&second_task, "working").await;
    harness.wait_for_builder_turn(&second_task).await;
    harness.wait_until_idle(1).await;
    harness.restart().await;

    harness.complete_task(&second_task, harness.wait_for_turn("builder").await, "second.txt").await;
    assert_contains(&harness.wait_for_builder_turn(&third_task).await.prompt, "Third");
}
