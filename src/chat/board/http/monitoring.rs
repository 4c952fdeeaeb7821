//! `/healthz` and `/metrics`. They require no token, so they expose only numbers and workspace names, never user
//! content.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::State,
    http::{StatusCode, header},
    response::IntoResponse,
};
use chrono::Utc;
use serde::Serialize;

use super::{
    BoardState,
    prometheus::{MetricFamily, MetricKind, Sample},
};
use crate::{
    chat::board::{Board, Result},
    config::BOARD_WORKSPACE_ID,
    domain::{TaskState, WorkspaceId},
};

const TURN_SAMPLE_SIZE: u32 = 1000;

/// The body of `/healthz`. Its keys are a stable interface.
#[derive(Serialize)]
struct HealthResponse {
    ok: bool,
    #[serde(rename = "hearing")]
    connection_states: BTreeMap<WorkspaceId, bool>,
}

/// Returns whether each workspace is receiving events. A workspace that has not yet connected maps to false.
fn get_connection_states(board: &Board) -> BTreeMap<WorkspaceId, bool> {
    let health = board.health.get_statuses();
    let is_connected =
        |id: &WorkspaceId| id.as_str() == BOARD_WORKSPACE_ID || health.get(id).is_some_and(|status| status.is_ok());
    board.engine.get_settings().workspaces.keys().map(|id| (id.clone(), is_connected(id))).collect()
}

pub(super) async fn get_health(State(board): BoardState) -> impl IntoResponse {
    let connection_states = get_connection_states(&board);
    let ok = connection_states.values().all(|is_connected| *is_connected);
    let status = if ok { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
    (status, Json(HealthResponse { ok, connection_states }))
}

pub(super) async fn get_metrics(State(board): BoardState) -> std::result::Result<impl IntoResponse, StatusCode> {
    // Discard the error: store errors can contain stored content.
    let families = collect_metrics(&board).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    let text: String = families.iter().map(ToString::to_string).collect();
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

/// The names and labels of the metrics are a stable interface.
async fn collect_metrics(board: &Board) -> Result<Vec<MetricFamily>> {
    let (global_state, workload, backlog) = (
        board.reader.load_global_state().await?,
        board.reader.load_workload().await?,
        board.reader.load_backlog().await?,
    );
    let turn_durations = board.reader.list_recent_turn_durations(TURN_SAMPLE_SIZE).await?;

    let count_tasks =
        |state: TaskState| workload.iter().filter(|load| load.state == state).map(|load| load.count).sum::<u32>();
    let task_samples = TaskState::OPEN
        .map(|state| Sample::with_label("state", state.as_str().replace(' ', "_"), f64::from(count_tasks(state))));
    let workspace_samples = get_connection_states(board)
        .into_iter()
        .map(|(id, is_connected)| Sample::with_label("workspace", id.0, f64::from(is_connected)));
    let outbox_age_seconds =
        backlog.oldest_effect_at.map_or(0.0, |oldest| (Utc::now() - oldest).as_seconds_f64().max(0.0));
    let duration_samples = [0.5, 0.9, 0.99, 1.0].map(|fraction| {
        Sample::with_label("quantile", fraction.to_string(), compute_quantile(&turn_durations, fraction))
    });

    let gauge = MetricFamily::from_value;
    Ok(vec![
        MetricFamily::new("workspace_up", MetricKind::Gauge, "Whether the workspace is connected.", workspace_samples),
        gauge("paused", "Whether the whole crew is paused.", global_state.paused.into()),
        MetricFamily::new("tasks", MetricKind::Gauge, "Open tasks.", task_samples),
        gauge("running_jobs", "Turns, checks and checkouts in progress.", backlog.running_jobs.into()),
        gauge("queued_messages", "Messages that wait for a running job.", backlog.queued_messages.into()),
        gauge("outbox_depth", "Pending messages and other effects.", backlog.effect_count.into()),
        gauge("outbox_age_seconds", "Age of the oldest pending effect.", outbox_age_seconds),
        MetricFamily::new(
            "turn_seconds",
            MetricKind::Summary,
            "How long the latest 1000 turns took.",
            duration_samples,
        ),
        gauge("spent_today_usd", "Cost that agents have reported today.", board.get_daily_cost_usd(&global_state)),
    ])
}

/// Uses the nearest-rank method. Returns NaN for an empty slice, which Prometheus interprets as no observations.
fn compute_quantile(sorted_values: &[f64], fraction: f64) -> f64 {
    let rank = (sorted_values.len() as f64 * fraction).ceil() as usize;
    sorted_values.get(rank.saturating_sub(1)).copied().unwrap_or(f64::NAN)
}
