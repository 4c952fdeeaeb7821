//! The binary starts on a format 1 state that was left by SIGKILL, and continues from it.

use serde_json::{Value, json};

use super::{
    assert_snapshot,
    fixture::{ChatPlatform, Fixture},
};
use crate::support::{agent::Turn, board::BoardClient, *};

/// Defines a test for each platform from each `async fn(ChatPlatform)`.
macro_rules! test_each_fixture {
    ($($scenario:ident),* $(,)?) => {$(
        mod $scenario {
            #[tokio::test]
            async fn discord() {
                super::$scenario(super::ChatPlatform::Discord).await;
            }

            #[tokio::test]
            async fn slack() {
                super::$scenario(super::ChatPlatform::Slack).await;
            }
        }
    )*};
}

test_each_fixture! {
    json_output_reports_the_stored_state,
    running_turn_resumes_with_its_session_and_uncommitted_work,
    pending_posts_are_delivered_once,
    transcripts_and_board_messages_are_preserved,
    message_sent_during_the_upgrade_is_answered,
    question_and_pause_buttons_work,
    permission_request_is_withdrawn_and_allowed_commands_persist,
    pull_request_is_still_polled,
}

/// The state after recovery from the restart.
struct Resumed {
    harness: TestHarness,
    fixture: Fixture,
    running_turn: Turn,
    permission_turn: Turn,
    /// The progress message of `running_turn`, whose text the turn may have changed.
    progress: SentMessage,
}

async fn resume_fixture(platform: ChatPlatform) -> Resumed {
    let (setup, fixture) = Fixture::restore(platform).await;
    resume_setup(setup, fixture).await
}

/// Starts the binary and consumes the restored posts, so that an assertion can match only a new one.
async fn resume_setup(setup: Setup, fixture: Fixture) -> Resumed {
    let restored_posts = setup.chat.get_record().read_state(|record| record.messages.clone());
    let progress = find_post(&setup, "Step two");
    let harness = setup.start_harness().await;
    for restored in restored_posts.iter().filter(|post| post.id != progress.id) {
        harness.expect_message_matching("a restored post", |post| post.id == restored.id).await;
    }
    let running_turn = harness.agents.wait_for_matching_turn(|turn| turn.prompt.contains("T2: Light mode")).await;
    let permission_turn = harness.agents.wait_for_matching_turn(|turn| turn.prompt.contains("T5: Release")).await;
    for name in ["running", "permission"] {
        harness.expect_notice(&fixture.get_thread(name), "builder goes on in the same session").await;
    }
    harness.expect_message(&fixture.get_thread("unsent"), "lead", "An unsent answer.").await;
    Resumed { harness, fixture, running_turn, permission_turn, progress }
}

fn find_posts(setup: &Setup, text: &str) -> Vec<SentMessage> {
    setup
        .chat
        .get_record()
        .read_state(|record| record.messages.iter().filter(|post| post.text.contains(text)).cloned().collect())
}

fn find_post(setup: &Setup, text: &str) -> SentMessage {
    find_posts(setup, text).into_iter().next().unwrap_or_else(|| panic!("no post contains `{text}`"))
}

/// Replaces the values that depend on the clock or the file system, and sorts the keys.
fn normalize_json(value: &mut Value) {
    match value {
        Value::Array(elements) => elements.iter_mut().for_each(normalize_json),
        Value::Object(fields) => {
            for (key, field) in fields.iter_mut() {
                match key.as_str() {
                    "seconds" | "spent_today_usd" if field.is_number() => *field = json!("<number>"),
                    "disk_bytes" if field.is_u64() || field.is_null() => *field = json!("<number or null>"),
                    "snapshots" | "check_copies"
                        if field.is_null() || field["count"].is_u64() && field["bytes"].is_u64() =>
                    {
                        *field = json!("<count and bytes, or null>")
                    }
                    "days" => *field = json!({ "<date>": field.as_object().unwrap().values().next() }),
                    _ => {}
                }
                normalize_json(field);
            }
            fields.sort_keys();
        }
        _ => {}
    }
}

async fn json_output_reports_the_stored_state(platform: ChatPlatform) {
    let Resumed { harness, running_turn: _running, permission_turn: _permission, .. } = resume_fixture(platform).await;
    harness.process.wait_for_log("the board is at").await;
    let command_lines = [
        "tasks",
        "status",
        "status 142",
        "agents",
        "usage",
        "usage 142",
        "why",
        "why T4",
        "diff T3",
        "access list",
        "memory list",
        "schedule list",
        "stop T99",
        "assign 142",
        "assign Header",
        "assign 7 8",
    ];
    harness.github.add_issue(7, "Fonts", "");
    harness.github.add_issue(8, "Icons", "");
    let mut actual = String::new();
    for command_line in command_lines {
        let arguments: Vec<_> = command_line.split(' ').chain(["--json"]).collect();
        let output = harness.build_command(&arguments).output().await.unwrap();
        let mut reply: Value = serde_json::from_slice(&output.stdout).unwrap();
        assert!(reply["text"].is_string(), "{command_line}: {reply}");
        reply["text"] = json!("<text>");
        normalize_json(&mut reply);
        actual += &format!("$ threadcrew {command_line} --json\n{reply:#}\n");
    }
    for user in ["ana", "bo", "eve"] {
        actual = actual.replace(&format!("\"{}\"", harness.chat.get_user_id(user)), &format!("\"<id of {user}>\""));
    }
    assert_snapshot("json_output.txt", &actual);
}

async fn running_turn_resumes_with_its_session_and_uncommitted_work(platform: ChatPlatform) {
    let Resumed { progress, harness, fixture, running_turn, .. } = resume_fixture(platform).await;
    assert_eq!(running_turn.session, fixture.get_value::<String>("/running_session"));
    assert_eq!(running_turn.cwd, harness.resolve_path("state/work/web/tasks/2"));
    assert_eq!(running_turn.run_shell("git status --short").await.1, " M theme.css\n?? light.css\n");
    assert_eq!(running_turn.run_shell("cat theme.css light.css").await.1, "modified\nuntracked\n");

    let summary = harness.complete_task(&fixture.get_thread("running"), running_turn, "more.css").await;
    assert_contains(&summary.text, "+3 −1");
    assert_contains(&summary.text, "$0.50");
    harness.expect_message_update(&progress.id, "the progress message's deletion", |post| post.deleted).await;
}

async fn pending_posts_are_delivered_once(platform: ChatPlatform) {
    let Resumed { mut harness, .. } = resume_fixture(platform).await;
    harness.wait_until_idle(2).await;
    harness.restart().await;
    harness.wait_until_idle(2).await;
    for text in ["An unsent answer.", "An unacknowledged answer."] {
        assert_eq!(find_posts(&harness, text).len(), 1, "{text}");
    }
    assert_eq!(harness.chat.get_record().read_state(|record| record.violations.clone()), Vec::<String>::new());
}

async fn transcripts_and_board_messages_are_preserved(platform: ChatPlatform) {
    let Resumed { harness, fixture, .. } = resume_fixture(platform).await;
    // A new session receives the whole transcript.
    harness.send_message("eve", &fixture.get_thread("unsent"), "@architect What is the codename?");
    let architect = harness.wait_for_turn("architect").await;
    for text in ["from=\"ana\" kind=\"person\"", "The codename is heron.", "from=\"lead\" kind=\"agent\"", "Noted."] {
        assert_contains(&architect.prompt, text);
    }
    assert_contains(&architect.instructions, "Colors are defined in theme.css.");

    let board = BoardClient::connect(&harness, &harness.process).await;
    assert_contains(&board.get_text("messages").await, "Is the board stored?");
    assert_contains(&board.get_text("threads/m1/messages").await, "The board is stored.");
    board.send_message(&json!(1), "And after an upgrade?").await;
    harness.wait_for_turn("architect").await.finish_with_text("Also then.").await;
    board.wait_for_message(&json!(1), "architect", "Also then.").await;
}

async fn message_sent_during_the_upgrade_is_answered(platform: ChatPlatform) {
    let (setup, fixture) = Fixture::restore(platform).await;
    // Without its stored cursor, an adapter would skip this message as history from before the first start.
    let message = UserMessage { text: "@qa Are you back?".into(), ..UserMessage::default() };
    let thread =
        get_general_channel().with_thread(&setup.chat.send_user_message("ana", &get_general_channel(), message));
    let Resumed { harness, .. } = resume_setup(setup, fixture).await;
    assert_contains(&harness.respond_as_agent(&thread, "qa", "I am.").await, "Are you back?");
    harness.wait_until_idle(2).await;
    assert_eq!(harness.agents.list_pending_prompts(), Vec::<String>::new(), "an old message was processed again");
}

async fn question_and_pause_buttons_work(platform: ChatPlatform) {
    let Resumed { harness, fixture, .. } = resume_fixture(platform).await;
    let question = find_post(&harness, "@ana Which shade?");
    assert_contains(&harness.click_button("bo", &question, "Teal").await, "Teal");
    harness.expect_buttons_removed(&question, "bo chose: Teal").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "from=\"bo\" kind=\"person\">\nTeal\n");
    harness.complete_task(&fixture.get_thread("question"), builder, "accent.css").await;

    harness.click_button("ana", &find_post(&harness, "Stopped by ana"), "Continue").await;
    let builder = harness.wait_for_turn("builder").await;
    assert_eq!(builder.run_shell("cat footer.css").await.1, "draft\n");
    assert_contains(&harness.complete_task(&fixture.get_thread("paused"), builder, "links.css").await.text, "+2 −0");
}

async fn permission_request_is_withdrawn_and_allowed_commands_persist(platform: ChatPlatform) {
    let (setup, fixture) = Fixture::restore(platform).await;
    let Resumed { harness, permission_turn, .. } = resume_setup(setup.with_permission_requests(), fixture).await;
    let request = find_post(&harness, "```sh\nnpm publish");
    harness.expect_buttons_removed(&request, "ended with a restart").await;
    assert_contains(&harness.click_button("ana", &request, "Once").await, "No action was taken");
    assert!(permission_turn.request_command_permission("pnpm test src/theme").await);
}

async fn pull_request_is_still_polled(platform: ChatPlatform) {
    let Resumed { harness, fixture, .. } = resume_fixture(platform).await;
    let thread = fixture.get_thread("delivered");
    harness.github.add_review(151, "ana", "CHANGES_REQUESTED", "Add a contrast test.");
    let builder = harness.wait_for_turn("builder").await;
    assert_contains(&builder.prompt, "Add a contrast test.");
    assert_not_contains(&builder.prompt, "Use a variable.");
    assert_contains(&harness.complete_task(&thread, builder, "contrast.css").await.text, "PR #151");
    harness.github.merge_pull_request(151);
    harness.expect_notice(&thread, "PR #151 was merged.").await;
    for file in ["variables.css", "contrast.css"] {
        assert!(harness.github.remote.read_file("main", file).is_some(), "{file} is not on main");
    }
}
