//! The board's page in headless Chromium. The scripts in `tests/browser` act as the user, and these tests act as the
//! agents.

use std::{process::Stdio, sync::Arc};

use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use crate::support::{agent::Turn, board::*, discord::FakeDiscord, *};

fn spawn_browser_script(script: &str, board: &BoardClient) -> Child {
    let mut node = Command::new("node");
    node.arg(script).current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/browser"));
    node.env("BOARD_LINK", board.address.format_login_url())
        .env("SCREENSHOTS", concat!(env!("CARGO_TARGET_TMPDIR"), "/board"));
    node.stdout(Stdio::piped()).kill_on_drop(true).spawn().expect("node is on PATH")
}

async fn assert_script_succeeds(mut browser: Child) {
    assert!(browser.wait().await.unwrap().success(), "the browser's script failed");
}

#[tokio::test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/browser"]
async fn user_completes_task_in_browser() {
    let harness = BoardHarness::start_with_permission_requests().await;
    harness.github.add_issue(7, "<img src=x> Dark *mode*", "A <b>dark</b> theme.");
    let agents = async {
        let builder = harness.agents.wait_for_any_turn().await;
        assert!(builder.request_command_permission("npm install left-pad").await);
        builder.call_tool("ask_human", json!({ "question": "Have you a sketch?" })).await.unwrap();
        builder.finish().await;
        let builder = harness.agents.wait_for_turn("builder").await;
        assert_contains(&builder.prompt, "Like this.\nOnly darker.");
        assert_eq!(builder.images.len(), 1);
        builder.call_tool("share_file", json!({ "path": "theme.css" })).await.unwrap();
        let response = "Done: <script>alert(1)</script> ![shot](https://example.com/shot.png)";
        submit_work(builder, &[("dark.css", "<b>dark</b>\n")], response).await;
        submit_review(harness.agents.wait_for_turn("qa").await, "approve", "LGTM.").await;
    };
    tokio::join!(agents, assert_script_succeeds(spawn_browser_script("task.js", &harness.board)));
}

#[tokio::test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/browser"]
async fn open_page_reconnects_after_restart() {
    let mut harness = BoardHarness::start_with_permission_requests().await;
    let mut browser = spawn_browser_script("restart.js", &harness.board);
    let mut script_commands = BufReader::new(browser.stdout.take().unwrap()).lines();
    assert_eq!(script_commands.next_line().await.unwrap().as_deref(), Some("kill"));
    harness.kill_process().await;
    assert_eq!(script_commands.next_line().await.unwrap().as_deref(), Some("start"));
    harness.setup.merge_config(&format!("board.listen = '{}'", harness.board.address.listen));
    harness.restart_process().await;
    let lead = async { harness.agents.wait_for_turn("lead").await.finish_with_text("Back again.").await };
    tokio::join!(lead, assert_script_succeeds(browser));
}

const THEME_CSS: &str = ":root {\n  --page: #ffffff;\n  --ink: #1e1d24;\n}\n\n[data-theme=\"dark\"] {\n  --page: #121216;\n  \
                     --ink: #e9e8ee;\n}\n\nbody {\n  background: var(--page);\n  color: var(--ink);\n}\n";
const TOGGLE_JS: &str = "const system = matchMedia(\"(prefers-color-scheme: dark)\");\n\nexport function applyTheme() {\n  \
                      const saved = localStorage.getItem(\"theme\");\n  \
                      document.documentElement.dataset.theme = saved ?? (system.matches ? \"dark\" : \"light\");\n}\n";

/// Also saves the screenshots, including the source of `docs/board.png`.
#[tokio::test]
#[ignore = "needs Chromium, Node.js and `npm ci` in tests/browser"]
async fn views_fit_desktop_and_phone_viewports() {
    let setup = Setup::new(Arc::new(FakeDiscord::start().await)).await.with_env_var("USER", "ana");
    setup
        .project
        .commit_files(&[("test.sh", "for file in *.css *.js; do [ ! -f \"$file\" ] || echo \"ok  $file\"; done\n")]);
    let harness = setup
        .with_github_token()
        .with_permission_requests()
        .with_config("projects.web = { check = 'sh test.sh', max_tasks = 4 }")
        .start_harness()
        .await;
    let board = BoardClient::connect(&harness, &harness.process).await;
    assert_script_succeeds(spawn_browser_script("empty.js", &board)).await;
    let start_task = async |number: u32, title: &str, usd: f64| -> (Value, Turn) {
        harness.github.add_issue(number, title, "Follow the system setting, and remember what people choose.");
        let task = board.assign_task(&number.to_string()).await;
        let builder = harness.wait_for_turn("builder").await;
        builder.report_cost(usd).await;
        (task, builder)
    };

    let completed_tasks = [(128, "Fix the broken links in the footer", 0.18), (131, "Cache avatars for a day", 0.52)];
    for (index, (number, title, usd)) in completed_tasks.into_iter().enumerate() {
        let builder = start_task(number, title, usd).await.1;
        submit_work(builder, &[(&format!("{number}.js"), &TOGGLE_JS.repeat(2 + 5 * index))], "Done, with tests.").await;
        submit_review(harness.wait_for_turn("qa").await, "approve", "LGTM.").await;
        board.wait_for_card(&format!("T{}", index + 1), |card| card["state"] == "complete").await;
    }

    let (dark_mode, builder) = start_task(142, "Dark mode", 0.41).await;
    let response = "Added a `data-theme` switch and moved every colour into a variable.";
    submit_work(builder, &[("theme.css", THEME_CSS)], response).await;
    submit_review(
        harness.wait_for_turn("qa").await,
        "changes",
        "The choice is lost on reload. Please save it, and follow the system until then.",
    )
    .await;
    let response = "Fixed:\n- the choice is saved\n- `prefers-color-scheme` is the default";
    submit_work(harness.wait_for_turn("builder").await, &[("toggle.js", TOGGLE_JS)], response).await;
    let review_turn = harness.wait_for_turn("qa").await;
    review_turn.start_tool_call("Reading toggle.js").await;

    let question_turn = start_task(147, "Export orders as CSV", 0.12).await.1;
    let question = json!({ "question": "Should the export include refunded orders? The dashboard leaves them out.", "choices": ["Include them", "Leave them out"] });
    question_turn.call_tool("ask_human", question).await.unwrap();
    question_turn.finish().await;
    let permission_turn = start_task(149, "Move date handling to Temporal", 0.27).await.1;
    drop(permission_turn.request_command_permission("npm install temporal-polyfill"));

    harness.github.add_issue(138, "Search ignores accents", "`cafe` should find **café**.");
    let discord_thread = harness.assign_task("138").await;
    let builder = harness.wait_for_turn("builder").await;
    builder.report_cost(0.09).await;
    builder
        .finish_with_text("The index stores names as they were typed. @architect normalise there, or in the query?")
        .await;
    let _architect_turn = harness.wait_for_turn("architect").await;
    harness.send_message("ana", &discord_thread, "Whichever keeps old links working.");
    let _builder_turn = start_task(150, "Rate-limit the sign-in form", 0.06).await.1;
    for description in ["Upgrade the test runner", "Write release notes for 2.4"] {
        board.assign_task(description).await;
    }
    board.wait_for_message(&dark_mode, "qa", "Reading toggle.js").await;
    assert_script_succeeds(spawn_browser_script("views.js", &board)).await;
}
