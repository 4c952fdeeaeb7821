//! Multiple projects, and renaming or removing a project.

use serde_json::json;

use crate::{on_every_platform, support::*};

on_every_platform! {
    channel_determines_project,
    command_rejects_issue_number_ambiguous_between_projects,
    task_from_conversation_requires_explicit_project,
    project_rename_fails_startup_and_removal_preserves_conversations,
}

/// Starts with the projects `api` and `web`. Both use the single repository of the fake GitHub.
async fn start_with_two_projects(chat: FakePlatform, settings: &str) -> TestHarness {
    let setup = Setup::new(chat).await.with_config("projects.api = { path = 'api/web', github = 'acme/web' }");
    std::fs::create_dir(setup.resolve_path("api")).unwrap();
    project::Project::create(&setup.resolve_path("api")).commit_files(&[("server.rs", "fn main() {}\n")]);
    setup.with_config(settings).start_harness().await
}

async fn channel_determines_project(chat: FakePlatform) {
    let harness =
        start_with_two_projects(chat, "projects.api.channels = '#dev'\nprojects.web.channels = 'general'").await;
    let dev = ChatAddress::from_channel("dev");
    harness.send_message("ana", &dev, "!assign Add a health route");
    let task = dev.with_thread(&harness.expect_notice(&dev, "T1: Add a health route").await.id);
    assert_eq!(harness.wait_for_builder_turn(&task).await.run_shell("ls *.rs").await.1, "server.rs\n");
    assert_ne!(
        harness.wait_for_builder_turn(&harness.assign_task("142").await).await.run_shell("ls server.rs").await.0,
        0
    );
    assert_eq!(harness.agents.count_started_processes(), 2, "one process per agent and project");
}

async fn command_rejects_issue_number_ambiguous_between_projects(chat: FakePlatform) {
    let harness = start_with_two_projects(chat, "projects.web.channels = 'dev'").await;
    let (web_task, api_task) = (harness.assign_task("142 web").await, harness.assign_task("142 api").await);
    assert_contains(&harness.run_slash_command("tasks", &[]).await, "Dark mode · api · builder");
    assert_contains(&harness.run_slash_command("cancel", &[("task", "142")]).await, "Specify T1 (web) or T2 (api).");
    assert_contains(&harness.run_slash_command("cancel", &[("task", "other/repo#142")]).await, "no such task");

    harness.send_message("ana", &ChatAddress::from_channel("dev"), "!cancel 142");
    harness.expect_summary(&web_task, "🚫 #142 cancelled").await;
    harness.send_message("ana", &web_task, "!done 142");
    harness.expect_notice(&web_task, "Specify T1 (web) or T2 (api).").await;
    harness.run_slash_command("cancel", &[("task", "142")]).await;
    harness.expect_summary(&api_task, "🚫 #142 cancelled").await;
}

async fn task_from_conversation_requires_explicit_project(chat: FakePlatform) {
    let harness = start_with_two_projects(chat, "").await;
    let thread = harness.start_thread("@crew what is left to do in web?");
    let lead = harness.wait_for_turn("lead").await;
    assert_contains(&lead.instructions, "the project web");
    let error = lead.call_tool("sessions_spawn", json!({ "agentId": "builder", "task": "Tidy up" })).await.unwrap_err();
    assert_contains(&error, "one of: api, web");
    harness.send_message("ana", &thread, "!assign 142");
    harness.expect_notice(&thread, "Specify a project").await;
    harness.send_message("ana", &thread, "!assign Write the docs for acme/web#142");
    assert_contains(&harness.wait_for_turn("builder").await.prompt, "Add a dark theme.");
}

async fn project_rename_fails_startup_and_removal_preserves_conversations(chat: FakePlatform) {
    let mut harness = start_with_two_projects(chat, "").await;
    let thread = harness.start_conversation().await;
    let _builder = harness.wait_for_builder_turn(&harness.assign_task("142 web").await).await;
    harness.kill_process().await;
    harness.remove_project("api");
    harness.start_process().await;
    harness.send_message("ana", &thread, "And now?");
    assert_contains(&harness.wait_for_turn("lead").await.instructions, "the project web");

    harness.kill_process().await;
    harness.remove_project("web");
    harness.merge_config("projects.site.path = 'web'");
    let (status, log) = binary::ThreadcrewProcess::start(&mut harness.build_command(&[])).wait_for_exit().await;
    assert!(!status.success());
    assert_contains(&log, "the project `site` was called `web`");
}
