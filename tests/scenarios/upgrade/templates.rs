//! The variables, fields and values that custom prompt templates use.
//!
//! Where a value is random or is prose, `variables.jinja` prints its type check or its length instead.

use std::sync::Arc;

use serde_json::json;

use super::{assert_snapshot, read_file};
use crate::support::{discord::FakeDiscord, *};

#[tokio::test]
async fn template_variables_keep_their_names_and_values() {
    let setup = Setup::new(Arc::new(FakeDiscord::start().await)).await.with_github_token();
    for path in ["prompts/session.md", "prompts/turn.md"] {
        project::write_file(&setup.resolve_path(path), &read_file("variables.jinja"));
    }
    let harness = setup.with_config("github.poll_seconds = 0.05\nlimits.exchanges = 10").start_harness().await;
    let mut actual = String::new();
    let mut record_turn = async |agent: &str, cause: &str| {
        let turn = harness.wait_for_turn(agent).await;
        assert_contains(&turn.prompt, &format!("cause: kind={cause} "));
        if actual.is_empty() {
            actual += &format!("== session.md\n{}\n", turn.instructions);
        }
        actual += &format!("\n== turn.md\n{}\n", turn.prompt);
        turn
    };

    let files = vec![("notes.txt".into(), "text/plain".into(), b"Attached text.".to_vec())];
    let message = UserMessage { text: "@crew hello".into(), files, ..UserMessage::default() };
    let conversation =
        get_general_channel().with_thread(&harness.send_user_message("ana", &get_general_channel(), message));
    let lead = record_turn("lead", "message").await;
    lead.call_tool("remember", json!({ "fact": "Colors are defined in theme.css." })).await.unwrap();
    lead.finish_with_text("Hello.").await;
    harness.expect_message(&conversation, "lead", "Hello.").await;
    harness.send_message("ana", &conversation, "!new");
    harness.expect_notice(&conversation, "").await;
    harness.send_message("ana", &conversation, "hello again");
    record_turn("lead", "message").await.finish_with_text("NO_REPLY").await;

    let task = harness.assign_task("142").await;
    record_turn("builder", "assignment").await.finish_with_text("@architect Which file?").await;
    record_turn("architect", "hand_off").await.finish_with_text("Use dark.css.").await;
    record_turn("builder", "answer").await.finish_with_text("Understood.").await;
    harness.submit_work(&task, record_turn("builder", "reminder").await, "broken").await;
    let builder = record_turn("builder", "check_failed").await;
    builder.run_shell("rm broken").await;
    harness.submit_work(&task, builder, "dark.css").await;
    harness.submit_review(&task, record_turn("qa", "review").await, "changes", "Change the theme too.").await;
    harness.submit_work(&task, record_turn("builder", "changes").await, "theme.css").await;
    harness.submit_review(&task, record_turn("qa", "review").await, "approve", "LGTM.").await;
    harness.expect_summary(&task, "✅").await;

    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "Use a variable.");
    let builder = record_turn("builder", "feedback").await;
    harness.send_message("ana", &task, "!stop");
    builder.wait_for_cancel().await;
    harness.click_button("ana", &harness.expect_notice(&task, "Stopped").await, "Continue").await;
    let builder = record_turn("builder", "feedback").await;
    builder.call_tool("ask_human", json!({ "question": "Which name?" })).await.unwrap();
    builder.finish().await;
    harness.expect_message(&task, "builder", "Which name?").await;
    harness.send_message("ana", &task, "!continue");
    let _continued = record_turn("builder", "continue").await;
    harness.send_message("ana", &task, "!take");
    harness.click_button("ana", &harness.expect_notice(&task, "has taken the branch").await, "Continue").await;
    record_turn("builder", "picked_up").await;

    assert_snapshot("template_variables.txt", &actual);
}
