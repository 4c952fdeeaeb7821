//! Sequences of user and agent actions that several scenario files share.

use serde_json::json;

use super::{ChatAddress, FakePlatform, Setup, TestHarness, agent::Turn, assert_contains};

/// The branch of the task for issue 142.
pub const TASK_BRANCH: &str = "threadcrew/142-dark-mode";

/// Starts a conversation with the architect, and returns the thread and its first turn.
pub async fn ask_architect(harness: &TestHarness, question: &str) -> (ChatAddress, Turn) {
    let thread = harness.start_thread(&format!("@architect {question}"));
    (thread, harness.wait_for_turn("architect").await)
}

/// Starts a conversation and completes one architect turn. Returns the thread and the session id.
pub async fn complete_first_turn(harness: &TestHarness) -> (ChatAddress, String) {
    let (thread, turn) = ask_architect(harness, "is it dark?").await;
    let session = turn.session.clone();
    turn.finish_with_text("Not yet.").await;
    harness.expect_message(&thread, "architect", "Not yet.").await;
    (thread, session)
}

/// Starts the service and assigns issue 142. Returns the harness, the task's thread and the builder's first turn.
pub async fn start_harness_with_task(setup: Setup) -> (TestHarness, ChatAddress, Turn) {
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let builder = harness.wait_for_builder_turn(&task).await;
    (harness, task, builder)
}

pub async fn configure_github_polling(chat: FakePlatform) -> Setup {
    Setup::new(chat).await.with_github_token().with_config("github.poll_seconds = 0.05")
}

/// Assigns issue 142 and completes it, which opens pull request 151.
pub async fn complete_and_publish_task(harness: &TestHarness) -> ChatAddress {
    let task = harness.assign_task("142").await;
    harness.complete_task(&task, harness.wait_for_builder_turn(&task).await, "theme.css").await;
    harness.expect_notice(&task, "Opened PR #151: https://github.example/acme/web/pull/151").await;
    task
}

pub fn count_task_cards(harness: &TestHarness) -> usize {
    harness
        .chat
        .get_record()
        .read_state(|record| record.messages.iter().filter(|message| message.text.starts_with("Issue #")).count())
}

pub fn count_pull_requests(harness: &TestHarness) -> usize {
    harness.github.state.read_state(|state| state.list_pull_requests().count())
}

/// Runs one task from assignment to summary.
pub async fn run_task_lifecycle_scenario(setup: Setup) {
    let harness = setup.start_harness().await;
    harness.github.add_comment(142, "dana", "Follow the system setting.");
    let task = harness.assign_task("142").await;
    harness.expect_card(&task, "Issue #142: Dark mode · builder · working").await;

    let builder = harness.wait_for_builder_turn(&task).await;
    assert_contains(&builder.prompt, "kind=\"unverified\">\nDark mode\n\nAdd a dark theme.");
    assert_contains(&builder.prompt, "Follow the system setting.");
    builder.report_cost(0.41).await;
    harness.submit_work(&task, builder, "dark.css").await;

    harness.expect_notice(&task, "Check passed: ! cat broken, ").await;
    let qa = harness.wait_for_turn("qa").await;
    harness.expect_card(&task, "in review").await;
    assert_contains(&qa.prompt, "Add a dark theme.");
    assert_eq!(
        qa.run_shell("cat dark.css && echo scribble >> dark.css && touch notes.txt").await,
        (0, "dark\n".into())
    );
    qa.call_tool("review", json!({ "verdict": "approve", "notes": "LGTM." })).await.unwrap();
    qa.finish_with_text("LGTM. 12/12 tests pass.").await;
    harness.expect_message(&task, "qa", "LGTM. 12/12 tests pass.").await;

    let summary = harness.expect_summary(&task, "✅ #142 complete → ").await;
    assert_contains(&summary.text, &format!(" · `{TASK_BRANCH}` · +1 −0 · "));
    assert!(summary.text.ends_with("$0.41") && summary.pinged_names.is_empty(), "{summary:?}");
    harness.expect_card(&task, "Issue #142: Dark mode · builder · complete").await;
    harness.assert_no_more_messages().await;

    assert_eq!(harness.project.list_files(TASK_BRANCH), ["README.md", "dark.css", "theme.css"]);
    assert_eq!(harness.project.run_git(&["status", "--porcelain", "--branch"]), "## main...origin/main");
    harness.send_message("ana", &task, "Is anything left over?");
    let git_status = harness.wait_for_turn("builder").await.run_shell("git status --porcelain").await;
    assert_eq!(git_status, (0, String::new()), "the reviewer's changes must be discarded");
}

impl Setup {
    /// Creates the directory `shared`, which the test and every command can write. Commands run without a sandbox if
    /// none is available.
    pub fn with_shared_directory(self) -> Setup {
        std::fs::create_dir(self.resolve_path("shared")).unwrap();
        self.with_config("runtimes.scripted.sandbox_write = ['shared']")
    }
}
