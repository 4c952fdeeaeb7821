//! Reloading of agent files and prompt templates while the service runs.

use crate::{on_every_platform, support::*};

on_every_platform! {
    agent_file_changes_apply_without_restart,
    missing_configuration_files_do_not_unload_agents,
    removed_reviewer_is_replaced_in_open_task,
}

async fn agent_file_changes_apply_without_restart(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_agent("writer", "role: advisor").start_harness().await;
    project::write_file(&harness.resolve_path("agents/writer.md"), "---\nrole: advisor\n---\nYou write in haiku.\n");
    harness.process.wait_for_log("reloaded").await;
    harness.start_thread("@writer hello");
    assert_contains(&harness.wait_for_turn("writer").await.instructions, "You write in haiku.");

    project::write_file(&harness.resolve_path("prompts/turn.md"), "Hello\n{{ nmae }}\n");
    let warning = harness.expect_notice(&get_general_channel(), "⚠️ An edit was not applied").await;
    assert_contains(&warning.text, "turn.md:2: there is no variable `nmae`");
    harness.start_thread("@writer once more");
    assert_contains(&harness.wait_for_turn("writer").await.prompt, "once more");
}

async fn missing_configuration_files_do_not_unload_agents(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_agent("writer", "role: advisor").start_harness().await;
    std::fs::remove_file(harness.resolve_path("threadcrew.toml")).unwrap();
    std::fs::rename(harness.resolve_path("agents"), harness.resolve_path("elsewhere")).unwrap();
    harness.expect_notice(&get_general_channel(), "all agent files were deleted").await;
    harness.respond_as_agent(&harness.start_thread("@writer hello"), "writer", "Still here.").await;
}

async fn removed_reviewer_is_replaced_in_open_task(chat: FakePlatform) {
    let harness = Setup::new(chat).await.with_agent("qa", "role: reviewer").start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    std::fs::rename(harness.resolve_path("agents/qa.md"), harness.resolve_path("agents/critic.md")).unwrap();
    harness.process.wait_for_log("reloaded").await;
    harness.submit_work(&task, builder, "dark.css").await;
    harness.expect_notice(&task, "Over to critic.").await;
    assert_contains(&harness.wait_for_turn("critic").await.prompt, "Review commit");
}
