//! Agent sessions: their settings, their reports, and their lifetime in a process.

use serde_json::json;
use threadcrew::{
    agent::AcpAgents,
    config::{Config, PathOptions},
    launcher::Launchers,
    orchestrator::StatelessHostGate,
    secrets::Redactor,
};

use crate::support::*;

#[tokio::test]
async fn configured_model_is_selected_or_error_lists_models() {
    let setup = Setup::for_discord().await.with_agent("architect", "role: advisor\nmodel: Large");
    let harness = setup.with_agent("oracle", "role: advisor\nmodel: huge").start_harness().await;

    assert_eq!(ask_architect(&harness, "hello").await.1.model, "large");
    let thread = harness.start_thread("@oracle hello");
    assert_contains(
        &harness.expect_notice(&thread, "oracle has no model `huge`").await.text,
        "choose from small, large",
    );
}

#[tokio::test]
async fn lost_session_is_recreated_with_thread_history() {
    let harness = TestHarness::start_with_config("limits.hibernate_minutes = 0.001").await;
    let (thread, session) = complete_first_turn(&harness).await;
    harness.agents.wait_until_all_processes_exit().await;
    harness.agents.delete_stored_sessions();

    harness.send_message("ana", &thread, "And now?");

    let turn = harness.wait_for_turn("architect").await;
    assert_ne!(turn.session, session);
    assert_contains(&turn.prompt, "Not yet.");
}

#[tokio::test]
async fn idle_agent_exits_and_later_restores_session() {
    let harness = TestHarness::start_with_config("limits.hibernate_minutes = 0.001").await;
    harness.agents.configure_behavior(|behavior| (behavior.resume, behavior.system_prompt) = (false, false));
    let (thread, session) = complete_first_turn(&harness).await;
    harness.agents.wait_until_all_processes_exit().await;

    harness.send_message("ana", &thread, "And now?");

    let turn = harness.wait_for_turn("architect").await;
    assert_eq!((&turn.session, harness.agents.count_started_processes()), (&session, 2));
    assert!(!turn.prompt.contains("is it dark?"));
    turn.finish_with_text("Now it is.").await;
    assert_eq!(
        harness.expect_message(&thread, "architect", "Now it is.").await.text,
        "Now it is.",
        "history was replayed"
    );
}

#[tokio::test]
async fn idle_session_closes_while_shared_process_keeps_running() {
    let harness = TestHarness::start_with_config("limits.hibernate_minutes = 0.001").await;
    let (_, busy_turn) = ask_architect(&harness, "think hard").await;
    complete_first_turn(&harness).await;

    harness.agents.wait_for_open_session_count(1).await;

    assert!(busy_turn.is_running());
    assert_eq!(harness.agents.count_started_processes(), 1);
}

#[tokio::test]
async fn conversations_share_one_process() {
    let harness = TestHarness::start_with_config("").await;
    for _ in 0..10 {
        complete_first_turn(&harness).await;
    }
    harness.agents.wait_for_open_session_count(10).await;
    assert_eq!(harness.agents.count_started_processes(), 1);
}

#[tokio::test]
async fn task_holds_own_processes_until_it_ends() {
    for launcher in [sandbox_probe::select_launcher(), "local"] {
        let harness = TestHarness::start_with_config(&format!("runtimes.scripted.launcher = '{launcher}'")).await;
        let completed_task = harness.assign_task("142").await;
        let builder = harness.wait_for_builder_turn(&completed_task).await;
        let session = builder.session.clone();
        let cancelled_task = harness.assign_task("Add a footer").await;
        let _other_builder = harness.wait_for_builder_turn(&cancelled_task).await;
        assert_eq!(harness.agents.count_started_processes(), 2);

        harness.complete_task(&completed_task, builder, "dark.css").await;
        harness.send_message("ana", &cancelled_task, "!cancel");
        harness.agents.wait_until_all_processes_exit().await;

        harness.send_message("ana", &completed_task, "Why a separate file?");
        assert_eq!(harness.wait_for_turn("builder").await.session, session);
    }
}

#[tokio::test]
async fn each_conversation_gets_own_process_when_sharing_is_disabled() {
    let harness = TestHarness::start_with_config("runtimes.scripted.share_process = false").await;
    assert_ne!(ask_architect(&harness, "one").await.1.pid, ask_architect(&harness, "two").await.1.pid);
}

#[tokio::test]
async fn agent_receives_only_configured_environment_variables() {
    let setup = Setup::for_discord().await.with_config("runtimes.scripted.env = ['MY_KEY']").with_github_token();
    let harness =
        setup.with_env_var("MY_KEY", "mine").with_env_var("AWS_SECRET_ACCESS_KEY", "not mine").start_harness().await;

    let (_, variables) = ask_architect(&harness, "hello").await.1.run_shell("env").await;

    assert_contains(&variables, "MY_KEY=mine");
    for name in harness.environment.keys().filter(|name| *name != "MY_KEY") {
        assert!(!variables.contains(name), "{name} reached the agent");
    }
}

#[tokio::test]
async fn tool_list_depends_on_role() {
    let harness = TestHarness::start_with_config("limits.hibernate_minutes = 0.001").await;
    let (_, architect) = ask_architect(&harness, "hello").await;

    assert_eq!(architect.list_tool_names().await, ["inbox_complete", "ask_human", "share_file", "remember"]);
    let spawn = architect.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": "142" })).await;
    assert_eq!(spawn.unwrap_err(), "Your role does not have this tool.");
    assert_eq!(architect.call_tool("remember", json!({})).await.unwrap_err(), "`fact` is required.");

    harness.start_thread("@lead hello");
    assert_eq!(harness.wait_for_turn("lead").await.list_tool_names().await[..2], ["sessions_spawn", "tasks_list"]);
}

#[tokio::test]
async fn edit_outside_checkout_or_of_protected_path_requires_permission() {
    let harness = Setup::for_discord().await.with_permission_requests().start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    std::os::unix::fs::symlink(harness.resolve_path("home"), builder.cwd.join("link")).unwrap();
    std::fs::create_dir(builder.cwd.join("src")).unwrap();
    let request_edit = |path: &str| {
        let change =
            json!({ "type": "diff", "path": builder.session_cwd.join(path), "oldText": "a\nb\n", "newText": "a\nc\n" });
        builder.request_permission(json!({ "title": "Edit", "kind": "edit", "content": [change] }))
    };

    assert!(request_edit("src/new.css").await);
    for (path, expected_path) in [
        ("link/.profile", "home/.profile"),
        (".git/config", ".git/config"),
        (".claude/settings.local.json", ".claude/settings.local.json"),
        ("src/../../x", "x"),
    ] {
        let decision = request_edit(path);
        let request = harness.expect_notice(&task, "builder asks to edit outside its checkout").await;
        assert_contains(&request.text, &format!("{expected_path}\n"));
        assert_contains(&request.text, "-b\n+c");
        harness.click_button("ana", &request, "Deny").await;
        assert!(!decision.await);
    }
}

#[tokio::test]
async fn agent_diagnostics_do_not_affect_running_service() {
    let harness = TestHarness::start_with_config("").await;
    let (_, running_turn) = ask_architect(&harness, "hello").await;
    let locations = PathOptions {
        config_file: Some(harness.resolve_path("threadcrew.toml")),
        state_directory: Some(harness.resolve_path("state")),
    };
    let config = Config::load(&locations, &Redactor::default()).unwrap();
    let agents = AcpAgents::start(
        &config,
        Launchers::start(
            &config,
            &Redactor::default(),
            binary::EXECUTABLE.as_ref(),
            StatelessHostGate::new(&config.settings),
        )
        .await
        .unwrap(),
        Redactor::default(),
    )
    .await
    .unwrap();
    let check = || agents.check_agent(config.settings.find_agent("qa").unwrap(), &config.settings.projects[0].id);

    let (result, ()) = tokio::join!(check(), async { harness.wait_for_turn("qa").await.finish_with_text("OK").await });
    assert_eq!(result, Ok(()));
    let (result, ()) =
        tokio::join!(check(), async { harness.wait_for_turn("qa").await.finish_with_error(-32000, "No login").await });
    assert_contains(&result.unwrap_err(), "is not logged in (`No login`)");

    agents.shutdown().await;
    assert_eq!(running_turn.run_shell("echo alive").await, (0, "alive\n".to_owned()));
}

#[tokio::test]
async fn cumulative_cost_is_counted_once_across_resumes_and_decreases() {
    let harness = TestHarness::start_with_config("limits.hibernate_minutes = 0.001").await;
    let (thread, _) = complete_first_turn(&harness).await;

    for cost_deltas in [&[4.0][..], &[1.0], &[-3.0, 0.5], &[0.25]] {
        harness.agents.wait_until_all_processes_exit().await;
        harness.send_message("ana", &thread, "More.");
        let turn = harness.wait_for_turn("architect").await;
        for usd in cost_deltas {
            turn.report_cost(*usd).await;
        }
        turn.finish_with_text("Spent.").await;
        harness.expect_message(&thread, "architect", "Spent.").await;
    }

    assert_contains(&harness.run_slash_command("usage", &[]).await, "architect: $5.75");
}

#[tokio::test]
async fn progress_message_shows_file_and_plan_step() {
    let harness = TestHarness::start_with_config("").await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    let steps = ["completed", "in_progress", "pending"]
        .map(|status| json!({ "content": "x", "priority": "low", "status": status }));

    builder.send_update(json!({ "sessionUpdate": "plan", "entries": steps })).await;
    builder.write_file("src/theme.ts", "dark").await;

    harness.expect_message(&task, "builder", "Editing src/theme.ts · step 2 of 3").await;
}
