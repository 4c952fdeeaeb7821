//! Recovery from kills, outages and lost API responses: every message starts a turn, and every response is posted once.

use std::time::Duration;

use rustix::process::Signal;

use crate::{on_every_platform, support::*};

on_every_platform! {
    messages_sent_during_downtime_are_handled_once_in_order,
    first_start_ignores_existing_history,
    request_older_than_one_day_requires_confirmation,
    interrupted_task_resumes_in_same_session_and_checkout,
    lost_api_response_does_not_duplicate_message,
    kill_during_task_creation_causes_no_duplicates,
    outage_in_one_thread_does_not_block_other_threads,
    thread_deletion_fails_task_and_preserves_work,
    response_is_delivered_after_permission_is_restored,
    partially_delivered_response_resumes_at_rejected_chunk,
    full_queue_rejects_new_messages,
    sigterm_exits_cleanly_and_task_resumes_after_restart,
}

async fn messages_sent_during_downtime_are_handled_once_in_order(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_conversation().await;
    harness.kill_process().await;
    harness.send_message("ana", &thread, "!steer also update the changelog");
    let new_thread = harness.start_thread("@architect are you there?");
    harness.start_process().await;

    harness.expect_notice(&thread, "ana steers lead").await;
    assert_eq!(harness.respond_as_agent(&thread, "lead", "Updated.").await.matches("changelog").count(), 1);
    harness.respond_as_agent(&new_thread, "architect", "I am.").await;
    harness.restart().await;
    harness.send_message("ana", &thread, "!why");
    harness.expect_notice(&thread, "nothing is running").await;
    harness.assert_no_more_messages().await;
}

async fn first_start_ignores_existing_history(chat: FakePlatform) {
    let age = Duration::from_secs(600);
    chat.send_user_message(
        "ana",
        &get_general_channel(),
        UserMessage { text: "@crew from before".into(), age, ..UserMessage::default() },
    );
    let mut harness = TestHarness::start(chat).await;
    harness.restart().await;
    harness.start_conversation().await;
}

async fn request_older_than_one_day_requires_confirmation(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    harness.start_conversation().await;
    harness.kill_process().await;
    // Rewinds the cursors of both adapters to simulate years of downtime.
    let rewind_cursor_sql = r#"UPDATE key_values SET data = '"1"' WHERE key = 'id_cursor discord';
        UPDATE key_values SET data = json_set(data, '$.first_start', '2020-01-01T00:00:00Z', '$.watermark', '2020-01-01T00:00:00Z')
        WHERE key = 'time_cursor slack'"#;
    sqlx::raw_sql(rewind_cursor_sql).execute(&mut harness.open_database().await).await.unwrap();
    let create_old_message =
        |text: &str| UserMessage { text: text.into(), age: Duration::from_hours(30), ..UserMessage::default() };
    let thread = get_general_channel().with_thread(&harness.send_user_message(
        "ana",
        &get_general_channel(),
        create_old_message("@crew deploy it"),
    ));
    harness.send_user_message("ana", &get_general_channel(), create_old_message("!pause"));
    harness.start_process().await;

    let question = harness.expect_notice(&thread, "over a day old").await;
    harness.expect_notice(&get_general_channel(), "That command is over a day old").await;
    harness.assert_no_more_messages().await;
    harness.click_button("ana", &question, "Continue").await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Deploying.").await, "deploy it");
}

async fn interrupted_task_resumes_in_same_session_and_checkout(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let first_turn = harness.wait_for_builder_turn(&task).await;
    first_turn.write_file("step1.css", "one\n").await;
    first_turn.start_tool_call("Step two").await;
    let progress = harness.expect_message(&task, "builder", "Step two").await;
    harness.restart().await;

    harness.expect_notice(&task, "I was restarted. builder goes on in the same session.").await;
    let second_turn = harness.wait_for_turn("builder").await;
    assert_eq!((&second_turn.session, &second_turn.cwd), (&first_turn.session, &first_turn.cwd));
    assert_contains(&second_turn.prompt, "cut short");
    assert_contains(&harness.complete_task(&task, second_turn, "step2.css").await.text, "+2 −0");
    harness.expect_message_update(&progress.id, "the progress message to be deleted", |message| message.deleted).await;
    harness.assert_no_more_messages().await;
}

async fn lost_api_response_does_not_duplicate_message(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_conversation().await;
    // Each response has the same text as the previous one, which deduplication must not treat as a match.
    for fault in [Fault::ResponseLost, Fault::ServerError, Fault::Hang] {
        harness.chat.inject_send_fault(Some(&thread), fault, 1);
        harness.send_message("ana", &thread, "again");
        harness.respond_as_agent(&thread, "lead", "Hello.").await;
        if fault == Fault::Hang {
            harness.restart().await;
        }
        harness.assert_no_more_messages().await;
    }
}

async fn kill_during_task_creation_causes_no_duplicates(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    harness.chat.inject_send_fault(Some(&get_general_channel()), Fault::Hang, 1);
    harness.send_message("ana", &get_general_channel(), "!assign 142");
    let task = get_general_channel().with_thread(&harness.expect_notice(&get_general_channel(), "Issue #142").await.id);
    harness.restart().await;

    let builder = harness.wait_for_builder_turn(&task).await;
    assert_contains(&harness.run_slash_command("assign", &[("task", "142")]).await, &task.format_link());
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn outage_in_one_thread_does_not_block_other_threads(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let failing_thread = harness.start_conversation().await;
    for fault in [Fault::ServerError, Fault::RateLimit(Duration::from_secs(1))] {
        harness.chat.inject_send_fault(Some(&failing_thread), fault, u32::MAX);
        for response in ["First.", "Second."] {
            harness.send_message("ana", &failing_thread, "go");
            harness.wait_for_turn("lead").await.finish_with_text(response).await;
        }
        let dev = ChatAddress::from_channel("dev");
        harness
            .respond_as_agent(
                &dev.with_thread(&harness.send_message("ana", &dev, "@architect hello")),
                "architect",
                "Fine here.",
            )
            .await;

        harness.chat.clear_faults();
        assert_eq!(harness.expect_message(&failing_thread, "lead", "").await.text, "First.");
        assert_eq!(harness.expect_message(&failing_thread, "lead", "").await.text, "Second.");
        harness.assert_no_more_messages().await;
    }
}

async fn thread_deletion_fails_task_and_preserves_work(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("half.css", "half\n").await;
    harness.chat.delete_thread(&task);
    builder.finish_with_text("Half way.").await;
    harness.expect_notice(&get_general_channel(), "❌ #142 failed: its thread was deleted @ana").await;
    harness.assert_no_more_messages().await;

    let new_task = harness.assign_task("142").await;
    assert_eq!(harness.wait_for_builder_turn(&new_task).await.run_shell("cat half.css").await.1, "half\n");
}

async fn response_is_delivered_after_permission_is_restored(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    harness.chat.inject_send_fault(Some(&task), Fault::Forbidden, u32::MAX);
    builder.finish_with_text("An answer worth keeping.").await;
    let summary = harness.expect_summary(&task, "⏸️ #142 needs you: I cannot post in the thread").await;
    assert_eq!(summary.pinged_names, ["ana"]);
    harness.assert_no_more_messages().await;
    harness.restart().await;

    harness.chat.clear_faults();
    harness.run_slash_command("continue", &[("task", "142")]).await;
    harness.expect_message(&task, "builder", "An answer worth keeping.").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn partially_delivered_response_resumes_at_rejected_chunk(chat: FakePlatform) {
    let mut harness = Setup::new(chat).await.start_harness().await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "tell me all");
    let turn = harness.wait_for_turn("lead").await;
    // Long enough to be split into two messages.
    let filler = "More words.\n".repeat(if harness.chat.get_name() == "slack" { 1200 } else { 200 });
    harness.chat.inject_send_fault(Some(&thread), Fault::NoFault, 1);
    harness.chat.inject_send_fault(Some(&thread), Fault::Forbidden, u32::MAX);
    turn.finish_with_text(&format!("The start.\n{filler}The end.")).await;
    harness.expect_notice(&get_general_channel(), "I cannot post in the thread").await;
    harness.wait_until_idle(0).await;
    harness.restart().await;

    harness.chat.clear_faults();
    harness.send_message("ana", &thread, "!continue");
    harness.expect_message(&thread, "lead", "The end.").await;
    let posted_text: String = harness
        .chat
        .get_record()
        .read_state(|record| record.messages.iter().map(|message| message.text.clone()).collect());
    assert_eq!(
        ["The start.", "More words."].map(|text| posted_text.matches(text).count()),
        [1, filler.lines().count()]
    );
}

async fn full_queue_rejects_new_messages(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_conversation().await;
    harness.send_message("ana", &thread, "think hard");
    let slow_turn = harness.wait_for_turn("lead").await;
    (1..=201).for_each(|number| drop(harness.send_message("ana", &thread, &format!("note {number}."))));
    harness.expect_notice(&thread, "200 messages are already waiting").await;
    slow_turn.finish_with_text("Thought.").await;
    let prompt = harness.respond_as_agent(&thread, "lead", "Read them.").await;
    assert_eq!(prompt.matches("\nnote ").count(), 200);
    assert_not_contains(&prompt, "note 201.");
}

async fn sigterm_exits_cleanly_and_task_resumes_after_restart(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.wait_for_builder_turn(&task).await.ignore_cancel();
    let (status, log) = harness.stop_with_signal(Signal::TERM).await;
    assert!(status.success(), "{log}");
    harness.agents.wait_until_all_processes_exit().await;

    harness.start_process().await;
    harness.expect_notice(&task, "I was restarted").await;
    harness.complete_task(&task, harness.wait_for_turn("builder").await, "dark.css").await;
    harness.assert_no_more_messages().await;
}
