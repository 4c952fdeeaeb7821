//! `sessions_spawn`, which only the lead may call.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    lead_spawns_tasks_and_receives_outcomes,
    spawns_persist_across_lead_crash,
    run_mode_executes_one_read_only_turn,
    spawn_without_thread_becomes_handoff,
    lead_prompt_reports_pending_and_failed_spawns,
    spawn_is_rejected_for_other_roles_and_at_limits,
}

async fn lead_spawns_tasks_and_receives_outcomes(chat: FakePlatform) {
    let mut harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew we need dark mode and a new footer");
    let calls =
        [json!({ "agentId": "builder", "task": "#142" }), json!({ "agentId": "builder", "task": "New footer" })];
    let lead = harness.wait_for_turn("lead").await;
    lead.call_tool("sessions_spawn", calls[0].clone()).await.unwrap();
    harness.restart().await;

    let lead = harness.wait_for_turn("lead").await;
    for call in calls {
        lead.call_tool("sessions_spawn", call).await.unwrap();
    }
    lead.finish_with_text("Two tasks for @builder.").await;
    let dark_mode_task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "Issue #142: Dark mode").await.id);
    let footer_task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "New footer · builder").await.id);
    harness.expect_notice(&thread, &dark_mode_task.format_link()).await;
    harness.expect_notice(&thread, &footer_task.format_link()).await;

    let builder = harness.agents.wait_for_matching_turn(|turn| turn.prompt.contains("Add a dark theme.")).await;
    assert_contains(&builder.prompt, "Exchanges left: 2.");
    harness.complete_task(&dark_mode_task, builder, "dark.css").await;
    harness.expect_notice(&thread, &format!("✅ #142 complete → {}", dark_mode_task.format_link())).await;
    let _active_turn = harness.wait_for_turn("builder").await;
    harness.wait_until_idle(1).await;
    assert_eq!(harness.agents.list_pending_prompts(), Vec::<String>::new(), "a task outcome must not start a turn");

    harness.send_message("ana", &thread, "How is it going?");
    let lead = harness.wait_for_turn("lead").await;
    assert_contains(&lead.prompt, "✅ #142 complete");
    let tasks: serde_json::Value =
        serde_json::from_str(&lead.call_tool("tasks_list", json!({})).await.unwrap()).unwrap();
    let states: Vec<_> = tasks.as_array().unwrap().iter().map(|task| task["state"].as_str().unwrap()).collect();
    assert_eq!(states, ["working", "complete"]);
    assert!(!lead.request_command_permission("touch code.rs").await);
}

async fn lead_prompt_reports_pending_and_failed_spawns(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew do 999");
    let lead = harness.wait_for_turn("lead").await;
    assert_contains(&harness.run_slash_command("why", &[]).await, "went to lead");
    harness.send_message("ana", &thread, "!why");
    harness.expect_notice(&thread, "went to lead").await;

    lead.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": "#999" })).await.unwrap();
    harness.expect_reaction(&harness.send_message("ana", &thread, "Wait, no"), "👀").await;
    lead.finish().await;
    harness.expect_notice(&thread, "Task creation failed: there is no issue #999").await;
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Too late.").await, "Being opened for builder: #999");
    harness.send_message("ana", &thread, "Is it?");
    assert_contains(&harness.respond_as_agent(&thread, "lead", "No.").await, "there is no issue #999");
}

async fn spawns_persist_across_lead_crash(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    harness.start_thread("@crew we need dark mode");
    let lead = harness.wait_for_turn("lead").await;
    lead.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": "#142" })).await.unwrap();
    lead.crash_process().await;
    harness.wait_for_turn("lead").await.finish_with_text("That is handed out already.").await;
    harness.expect_notice(&get_general_channel(), "Issue #142: Dark mode").await;
}

async fn run_mode_executes_one_read_only_turn(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew how big is the theme?");
    let lead = harness.wait_for_turn("lead").await;
    lead.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": "Count the rules", "mode": "run" }))
        .await
        .unwrap();
    lead.finish().await;

    let run_task = get_general_channel()
        .with_thread(&harness.expect_notice(&get_general_channel(), "T1: Count the rules").await.id);
    let builder = harness.wait_for_builder_turn(&run_task).await;
    assert!(!builder.request_command_permission("touch x").await);
    harness.expect_reaction(&harness.send_message("ana", &run_task, "And the colours?"), "👀").await;
    builder.finish_with_text("One rule.").await;
    harness.expect_message(&run_task, "builder", "One rule.").await;
    harness.respond_as_agent(&run_task, "builder", "One colour.").await;
    harness.expect_summary(&run_task, "☑️ T1 complete").await;
    harness.expect_notice(&thread, "T1: Count the rules").await;
    harness.expect_notice(&thread, "☑️ T1 complete").await;
    harness.send_message("ana", &thread, "And?");
    assert_contains(&harness.respond_as_agent(&thread, "lead", "Small.").await, "One rule.");
    harness.assert_no_more_messages().await;
}

async fn spawn_without_thread_becomes_handoff(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@crew is the theme sound?");
    let lead = harness.wait_for_turn("lead").await;
    lead.call_tool("sessions_spawn", json!({ "agentId": "architect", "task": "Judge it", "thread": false }))
        .await
        .unwrap();
    lead.finish().await;
    harness.expect_message(&thread, "lead", "@architect Judge it").await;
    assert_contains(&harness.respond_as_agent(&thread, "architect", "Sound.").await, "Judge it");
    harness.assert_no_more_messages().await;
}

async fn spawn_is_rejected_for_other_roles_and_at_limits(chat: FakePlatform) {
    let harness = TestHarness::start(chat).await;
    let thread = harness.start_thread("@architect open a thread");
    let build_spawn_arguments = |task: &str| json!({ "agentId": "builder", "task": task });
    let architect = harness.wait_for_turn("architect").await;
    assert!(!architect.list_tool_names().await.contains(&"sessions_spawn".into()));
    architect.call_tool("sessions_spawn", build_spawn_arguments("Anything")).await.unwrap_err();
    architect.finish_with_text("@qa can you?").await;
    harness.respond_as_agent(&thread, "qa", "@lead can you?").await;

    let lead = harness.wait_for_turn("lead").await;
    assert_contains(
        &lead.call_tool("sessions_spawn", build_spawn_arguments("Too deep")).await.unwrap_err(),
        "limit of 3 agent exchanges",
    );
    lead.finish().await;
    harness.expect_message(&thread, "architect", "@qa can you?").await;
    harness.assert_no_more_messages().await;

    harness.send_message("ana", &thread, "@lead go ahead");
    let lead = harness.wait_for_turn("lead").await;
    let unknown_agent_arguments = json!({ "agentId": "nobody", "task": "Anything" });
    assert_contains(&lead.call_tool("sessions_spawn", unknown_agent_arguments).await.unwrap_err(), "Choose one of");
    for number in 0..10 {
        lead.call_tool("sessions_spawn", build_spawn_arguments(&format!("Task {number}"))).await.unwrap();
    }
    assert_contains(
        &lead.call_tool("sessions_spawn", build_spawn_arguments("One more")).await.unwrap_err(),
        "The limit is 10 spawns",
    );
    harness.send_message("ana", &thread, "!stop");
    harness.expect_notice(&thread, "Stopped by ana.").await;
    harness.assert_no_more_messages().await;
}
