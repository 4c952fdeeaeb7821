//! The board's listener, authentication, request limits, health check and metrics.

use std::{os::unix::fs::PermissionsExt, sync::Arc};

use reqwest::Method;
use serde_json::{Value, json};

use crate::support::{binary::ThreadcrewProcess, board::*, discord::FakeDiscord, *};

#[tokio::test]
async fn api_requires_token_and_same_origin() {
    let harness = BoardHarness::start().await;
    let board = &harness.board;
    let get_paths =
        ["overview", "events", "messages", "threads/T1", "threads/T1/diff", "files/a", "completions?input=/"];
    let post_paths = ["messages", "commands", "clicks", "files", "terminal"];
    for (method, path) in
        get_paths.map(|path| (Method::GET, path)).into_iter().chain(post_paths.map(|path| (Method::POST, path)))
    {
        let build_request = || board.build_anonymous_request(method.clone(), &format!("/api/{path}"));
        assert_eq!(send_request(build_request()).await.0, 401, "{path}");
        assert_eq!(send_request(build_request().bearer_auth(&board.address.token[1..])).await.0, 401, "{path}");
    }

    let build_pause_request = || board.build_api_request(Method::POST, "commands").json(&json!({ "line": "pause" }));
    for origin in ["https://example.com", "http://127.0.0.1:1", "null"] {
        assert_eq!(send_request(build_pause_request().header("origin", origin)).await.0, 403, "{origin}");
    }
    for host in ["example.com", "localhost.example.com:7878"] {
        assert_eq!(
            send_request(build_pause_request().header("host", host).header("origin", format!("http://{host}"))).await.0,
            403
        );
        assert_eq!(
            send_request(board.build_anonymous_request(Method::GET, "/metrics").header("host", host)).await.0,
            403
        );
    }
    assert_eq!(board.get_json("overview").await["paused"], false);
    let forwarded_request =
        build_pause_request().header("host", "localhost:9000").header("origin", "http://localhost:9000");
    assert_eq!(send_request(forwarded_request).await.0, 200);
    assert_eq!(board.get_json("overview").await["paused"], true);
}

#[tokio::test]
async fn assets_are_embedded_and_token_is_not_exposed() {
    let mut harness = BoardHarness::start().await;
    let page = harness.board.build_anonymous_request(Method::GET, "/").send().await.unwrap();
    assert_contains(
        page.headers()["content-security-policy"].to_str().unwrap(),
        "default-src 'none'; script-src 'self';",
    );
    assert_contains(&page.text().await.unwrap(), "<title>threadcrew</title>");
    let assets = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/chat/board/assets")).unwrap();
    for name in assets.map(|asset| asset.unwrap().file_name().into_string().unwrap()) {
        let status = send_request(harness.board.build_anonymous_request(Method::GET, &format!("/{name}"))).await.0;
        assert!(status == 200 || ["index.html", "types.js"].contains(&name.as_str()), "{name} is not served");
    }

    assert_eq!(harness.resolve_path("state/board.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (status, log) = harness.process.stop_with_signal(rustix::process::Signal::TERM).await;
    assert!(status.success(), "an open event stream must not block shutdown:\n{log}");
    assert_not_contains(&log, &harness.board.address.token);
}

#[tokio::test]
async fn invalid_requests_are_rejected_with_reason() {
    let harness = BoardHarness::start().await;
    let board = &harness.board;
    let build_message_request = |draft: Value| board.build_api_request(Method::POST, "messages").json(&draft);
    let cases = [
        (build_message_request(json!({ "text": " \r\n" })), 400, "Write something"),
        (build_message_request(json!({ "text": "a".repeat(300_000) })), 413, "over 256 KiB"),
        (build_message_request(json!({ "text": "hi", "thread": 99 })), 404, "no such thread"),
        (build_message_request(json!({ "files": [{ "id": "../board.json", "name": "a" }] })), 404, "no such file"),
        (board.build_api_request(Method::GET, "files/..%2Fboard.json"), 404, "no such file"),
        (board.build_api_request(Method::GET, "threads/T9"), 404, "no such task"),
        (
            board.build_api_request(Method::POST, "files").header("content-length", (25 << 20) + 1).body(""),
            413,
            "25 MiB",
        ),
        (board.build_api_request(Method::POST, "clicks").json(&json!({ "button": "x" })), 404, "no such button"),
        (
            board.build_api_request(Method::POST, "commands").json(&json!({ "line": "asign 1" })),
            200,
            "There is no command",
        ),
    ];
    for (request, expected_status, expected_text) in cases {
        let (status, body) = send_request(request).await;
        assert!(
            status == expected_status && body.contains(expected_text),
            "expected `{expected_text}`, got {status} {body}"
        );
    }
    assert_eq!(board.get_json("messages").await["messages"], json!([]));
}

#[tokio::test]
async fn startup_fails_when_configured_port_is_in_use() {
    let existing_listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = existing_listener.local_addr().unwrap();
    let setup = create_board_only_setup().await.with_config(&format!("board.listen = '{address}'"));
    let (status, log) = ThreadcrewProcess::start(&mut setup.build_command(&[])).wait_for_exit().await;
    assert_eq!(status.code(), Some(1));
    assert_contains(&log, &format!("the board cannot listen on {address}"));
    assert_contains(&log, "change `listen` under [board]");
}

#[tokio::test]
async fn process_exits_when_all_chat_workspaces_fail() {
    let setup = create_board_only_setup().await.with_env_var("DISCORD_TOKEN", "not-the-token");
    let (status, log) = ThreadcrewProcess::start(&mut setup.build_command(&[])).wait_for_exit().await;
    assert_eq!(status.code(), Some(1));
    assert_contains(log.lines().last().unwrap(), "DISCORD_TOKEN");
}

#[tokio::test]
async fn healthz_returns_503_while_workspace_is_disconnected() {
    let discord = Arc::new(FakeDiscord::start().await);
    let harness = TestHarness::start(discord.clone()).await;
    let board = BoardClient::connect(&harness, &harness.process).await;
    let wait_for_health = async |is_connected: bool| {
        let predicate = |state: &ClientState| {
            (state.overview["connection_errors"].as_object()?.is_empty() == is_connected).then_some(())
        };
        board.state.wait_until("a change of health", predicate).await;
        send_request(board.build_anonymous_request(Method::GET, "/healthz")).await
    };
    assert_eq!(wait_for_health(true).await.0, 200);

    // With the daily session limit exhausted, the adapter cannot reconnect.
    discord.set_session_start_limit(0, std::time::Duration::from_hours(1));
    discord.close_gateway(4009);
    let (status, body) = wait_for_health(false).await;
    let expected = json!({ "ok": false, "hearing": { "board": true, "discord": false } });
    assert_eq!((status, serde_json::from_str::<Value>(&body).unwrap()), (503, expected));
    assert_contains(
        &send_request(board.build_anonymous_request(Method::GET, "/metrics")).await.1,
        "threadcrew_workspace_up{workspace=\"discord\"} 0\n",
    );
}

#[tokio::test]
async fn metrics_report_values_without_user_content() {
    let harness =
        BoardHarness::start_with_setup(create_board_only_setup().await.with_config("projects.web.max_tasks = 1")).await;
    let board = &harness.board;
    let task = board.assign_task("142").await;
    board.assign_task("a private plan").await;
    let builder = harness.agents.wait_for_turn("builder").await;
    builder.report_cost(0.25).await;
    submit_work(builder, &[("dark.css", "dark\n")], "Done.").await;
    let _review_turn = harness.agents.wait_for_turn("qa").await;
    board.send_message(&task, "One more thing.").await;

    let (status, metrics) = send_request(board.build_anonymous_request(Method::GET, "/metrics")).await;
    assert_eq!(status, 200);
    let read_metric = |name: &str| -> f64 {
        let line = metrics.lines().find_map(|line| line.strip_prefix(&format!("threadcrew_{name} ")));
        line.unwrap_or_else(|| panic!("no {name} in:\n{metrics}")).parse().unwrap()
    };
    let metric_names = ["tasks{state=\"queued\"}", "tasks{state=\"in_review\"}", "running_jobs", "queued_messages"];
    assert_eq!(metric_names.map(read_metric), [1.0; 4], "{metrics}");
    assert_eq!(read_metric("spent_today_usd"), 0.25);
    assert!(read_metric("turn_seconds{quantile=\"0.5\"}") > 0.0);
    assert!(read_metric("outbox_depth") > 0.0 || read_metric("outbox_age_seconds") == 0.0);
    ["Dark", "private", "ana", "builder", "web"].into_iter().for_each(|text| assert_not_contains(&metrics, text));
}
