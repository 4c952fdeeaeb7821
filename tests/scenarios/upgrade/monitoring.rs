//! The names in `/metrics` and `/healthz`, on which dashboards and probes depend.

use std::sync::Arc;

use reqwest::Method;
use serde_json::{Value, json};

use super::assert_snapshot;
use crate::support::{
    board::{BoardClient, send_request},
    discord::FakeDiscord,
    *,
};

#[tokio::test]
async fn metrics_and_health_keep_their_names() {
    let harness = TestHarness::start(Arc::new(FakeDiscord::start().await)).await;
    harness.start_conversation().await;
    let board = BoardClient::connect(&harness, &harness.process).await;

    let (status, body) = send_request(board.build_anonymous_request(Method::GET, "/healthz")).await;
    let expected = json!({ "ok": true, "hearing": { "board": true, "discord": true } });
    assert_eq!((status, serde_json::from_str::<Value>(&body).unwrap()), (200, expected));

    let (status, body) = send_request(board.build_anonymous_request(Method::GET, "/metrics")).await;
    assert_eq!(status, 200);
    let mut actual = String::new();
    for line in body.lines().filter(|line| !line.starts_with("# HELP ")) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        actual += &format!("{series} {}\n", if value.parse::<f64>().is_ok() { "<number>" } else { value });
    }
    assert_snapshot("metrics.txt", &actual);
}
