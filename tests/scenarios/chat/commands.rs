//! Commands, in slash and text form.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    stop_pauses_and_continue_resumes_task,
    stop_cancels_running_check,
    steer_restarts_turn_with_new_instruction,
    done_and_cancel_preserve_partial_work,
    reassign_transfers_task_to_another_builder,
    reassign_to_advisor_replaces_read_only_instructions,
    new_command_creates_session_seeded_with_history,
    global_pause_persists_across_restart,
    listings_sort_tasks_awaiting_input_first,
    text_command_parsing_tolerates_case_whitespace_and_punctuation,
    commands_require_authorization_and_access_changes_require_owner,
}

async fn stop_pauses_and_continue_resumes_task(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.call_tool("inbox_complete", json!({ "result": "Too early." })).await.unwrap();
    harness.send_message("ana", &task, "!stop");
    builder.wait_for_cancel().await;
    let pause_notice = harness.expect_notice(&task, "Stopped by ana.").await;
    harness.expect_card(&task, "needs human").await;
    harness.assert_no_more_messages().await;

    assert_eq!(harness.run_slash_command("continue", &[("task", "142")]).await, "Continuing.");
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "cut short");
    harness.complete_task(&task, builder, "dark.css").await;
    assert_contains(&harness.click_button("ana", &pause_notice, "Continue").await, "No action was taken");
    harness.assert_no_more_messages().await;
}

async fn stop_cancels_running_check(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_config("projects.web.check = 'sleep 1000'").start_harness().await;
    let task = harness.assign_task("142").await;
    harness.submit_work(&task, harness.wait_for_builder_turn(&task).await, "dark.css").await;
    assert_contains(&harness.run_slash_command("why", &[("task", "142")]).await, "running the check");
    assert_contains(&harness.run_slash_command("stop", &[("task", "#142")]).await, "Stopping");
    harness.expect_notice(&task, "Stopped by ana.").await;
    harness.assert_no_more_messages().await;
}

async fn steer_restarts_turn_with_new_instruction(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    harness.send_message("ana", &task, "!steer use CSS variables");
    builder.wait_for_cancel().await;
    harness.expect_notice(&task, "ana steers builder: use CSS variables").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "use CSS variables");
    harness.complete_task(&task, builder, "dark.css").await;
    harness.assert_no_more_messages().await;
}

async fn done_and_cancel_preserve_partial_work(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("half.css", "half\n").await;
    harness.send_message("ana", &task, "!cancel");
    builder.wait_for_cancel().await;
    harness.expect_summary(&task, "🚫 #142 cancelled").await;
    harness.expect_notice(&task, "Its work is on `threadcrew/142-dark-mode`").await;
    assert!(harness.project.list_files("threadcrew/142-dark-mode").contains(&"half.css".into()));
    harness.assert_no_more_messages().await;

    harness.send_message("ana", &task, "!continue");
    let builder = harness.wait_for_builder_turn(&task).await;
    harness.send_message("bo", &task, "@crew done");
    builder.wait_for_cancel().await;
    harness.expect_summary(&task, "☑️ #142 complete, closed by bo").await;
    harness.expect_notice(&task, "closed by bo").await;
    assert_contains(&harness.run_slash_command("done", &[("task", "142")]).await, "already ended");
    harness.assert_no_more_messages().await;
}

async fn reassign_transfers_task_to_another_builder(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_agent("coder", "role: builder").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    builder.write_file("half.css", "half\n").await;
    harness.send_message("ana", &task, "!reassign coder");
    builder.wait_for_cancel().await;
    harness.expect_notice(&task, "ana gave this to coder").await;

    let coder = harness.wait_for_turn("coder").await;
    assert_contains(&coder.prompt, "Add a dark theme.");
    assert_eq!(coder.run_shell("cat half.css").await.1, "half\n");
    harness.expect_card(&task, "coder · working").await;

    // `coder` has an open task, so the next task is assigned to the idle builder.
    harness.wait_for_builder_turn(&harness.assign_task("Light mode").await).await;
    harness.complete_task(&task, coder, "dark.css").await;
}

async fn reassign_to_advisor_replaces_read_only_instructions(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let task = harness.assign_task("142").await;
    harness.wait_for_builder_turn(&task).await.finish_with_text("@architect which way?").await;
    let advisor = harness.wait_for_turn("architect").await;
    assert_contains(&advisor.instructions, "You can read it and not change it.");
    advisor.finish_with_text("This way.").await;
    let _builder = harness.wait_for_turn("builder").await;
    harness.send_message("ana", &task, "!reassign architect");
    assert_contains(&harness.wait_for_turn("architect").await.instructions, "Stay on that branch.");
}

async fn new_command_creates_session_seeded_with_history(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew the port is 9090");
    let first_turn = harness.wait_for_turn("lead").await;
    let session = first_turn.session.clone();
    first_turn.finish_with_text("Noted the port.").await;
    harness.expect_message(&thread, "lead", "Noted").await;
    harness.send_message("ana", &thread, "!new");
    harness.expect_notice(&thread, "fresh session").await;
    harness.restart().await;

    harness.send_message("ana", &thread, "Which port?");
    let second_turn = harness.wait_for_turn("lead").await;
    assert_ne!(second_turn.session, session);
    assert_contains(&second_turn.prompt, "the port is 9090");
    assert_contains(&second_turn.prompt, "kind=\"you\">\nNoted the port.");
}

async fn global_pause_persists_across_restart(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    assert_contains(&harness.run_slash_command("pause", &[]).await, "paused");
    let task = harness.assign_task("142").await;
    let thread = harness.start_thread("@crew hello");
    harness.assert_no_more_messages().await;
    harness.restart().await;
    assert_contains(&harness.run_slash_command("why", &[("task", "142")]).await, "the crew is paused");
    harness.assert_no_more_messages().await;

    harness.run_slash_command("resume", &[]).await;
    harness.respond_as_agent(&thread, "lead", "Hello.").await;
    harness.wait_for_builder_turn(&task).await;
}

async fn listings_sort_tasks_awaiting_input_first(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let active_task = harness.assign_task("142").await;
    let _active_turn = harness.wait_for_builder_turn(&active_task).await;
    let paused_task = harness.assign_task("Pick a font").await;
    let builder = harness.wait_for_builder_turn(&paused_task).await;
    builder.call_tool("ask_human", json!({ "question": "Serif?" })).await.unwrap();
    builder.finish().await;
    harness.expect_summary(&paused_task, "⏸️ T2 needs you: builder has a question").await;

    let expected = format!(
        "⏸️ T2 needs you: builder has a question · Pick a font · builder → {}\n🔨 #142 working · Dark mode · builder → {}",
        paused_task.format_link(),
        active_task.format_link()
    );
    assert_eq!(harness.run_slash_command("tasks", &[]).await, expected);
    assert_contains(
        &harness.run_slash_command("status", &[]).await,
        "1 needs human · 0 in review · 1 working · 0 queued",
    );
    assert_contains(
        &harness.run_slash_command("status", &[("task", "142")]).await,
        "builder is working.\n0 of 3 exchanges used",
    );
    assert_contains(&harness.run_slash_command("agents", &[]).await, "builder on scripted · 2 open");
    assert_contains(&harness.run_slash_command("help", &[]).await, "`assign task [agent] [project] [after] [base]`");
    assert_contains(&harness.run_slash_command("stop", &[("task", "T9")]).await, "no such task");
}

async fn text_command_parsing_tolerates_case_whitespace_and_punctuation(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    for text in ["!tasks", "  !TASKS ", "@crew tasks", "@crew  Tasks?"] {
        harness.send_message("ana", &get_general_channel(), text);
        harness.expect_notice(&get_general_channel(), "No open tasks").await;
    }
    harness.send_message("ana", &get_general_channel(), "!assign");
    harness.expect_notice(&get_general_channel(), "Use `assign task").await;
    harness.send_message("ana", &get_general_channel(), "!important meeting at ten");
    harness.assert_no_more_messages().await;

    let thread = harness.start_thread("@crew stop the server from crashing");
    harness.respond_as_agent(&thread, "lead", "Which server?").await;

    harness.github.add_issue(143, "Light mode", "");
    harness.send_message("ana", &get_general_channel(), "!Assign #142, 143 Builder");
    harness.expect_notice(&get_general_channel(), "Issue #142: Dark mode · builder").await;
    harness.expect_notice(&get_general_channel(), "Issue #143: Light mode · builder").await;
}

async fn commands_require_authorization_and_access_changes_require_owner(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    assert_contains(
        &harness.chat.run_slash_command("eve", &get_general_channel(), "assign", &[("task", "142")]).await,
        "not allowed",
    );
    harness.send_message("eve", &get_general_channel(), "!assign 142");
    harness.send_message("eve", &get_general_channel(), "@crew hello");
    harness.assert_no_more_messages().await;
    assert_contains(&harness.run_slash_command("why", &[]).await, "went to no agent: its author is not allowed");

    harness.send_message("ana", &get_general_channel(), "!access allow @eve");
    harness.expect_notice(&get_general_channel(), "can now use the crew").await;
    harness.assert_no_more_messages().await;
    harness.restart().await;
    let eve_id = harness.chat.get_user_id("eve");
    assert_contains(&harness.run_slash_command("access list", &[]).await, &eve_id);
    assert_contains(
        &harness.chat.run_slash_command("eve", &get_general_channel(), "tasks", &[]).await,
        "No open tasks",
    );
    assert_contains(
        &harness.chat.run_slash_command("eve", &get_general_channel(), "access list", &[]).await,
        "Only an owner",
    );

    assert_contains(&harness.run_slash_command("access remove", &[("what", &eve_id)]).await, "no longer allowed");
    assert_contains(&harness.chat.run_slash_command("eve", &get_general_channel(), "tasks", &[]).await, "not allowed");
}
