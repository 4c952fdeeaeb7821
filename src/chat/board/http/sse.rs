//! Server-sent events. Each client has its own stream, so nothing is queried or buffered while no client is connected.

use std::{sync::Arc, time::Duration};

use axum::{
    extract::State,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{Stream, StreamExt, stream};
use serde::Serialize;
use tokio::time::Instant;

use super::BoardState;
use crate::chat::board::{Board, MessageChange};

/// The minimum interval between `overview` events. Changes within it are coalesced.
const OVERVIEW_THROTTLE_INTERVAL: Duration = Duration::from_millis(200);

/// The response ends as soon as either source stream fails or lags. The client then reconnects and reloads its state.
pub(super) async fn stream_events(State(board): BoardState) -> impl IntoResponse {
    let events = stream::select(
        append_end_marker(stream_overviews(board.clone())),
        append_end_marker(stream_message_changes(board)),
    );
    let events = events.take_while(|event| std::future::ready(event.is_some())).filter_map(std::future::ready);
    Sse::new(events.map(Ok::<_, std::convert::Infallible>)).keep_alive(KeepAlive::default())
}

/// Wraps each event in `Some` and appends `None`, so that the end of `events` is visible after merging.
fn append_end_marker(events: impl Stream<Item = Event>) -> impl Stream<Item = Option<Event>> {
    events.map(Some).chain(stream::iter([None]))
}

fn build_event(name: &str, data: impl Serialize) -> Option<Event> {
    Event::default().event(name).json_data(data).ok()
}

fn stream_overviews(board: Arc<Board>) -> impl Stream<Item = Event> {
    let (mut thread_changes, health_changes) =
        (board.engine.subscribe_to_changes(), board.health.subscribe_to_changes());
    thread_changes.mark_changed();
    stream::unfold(
        (board, thread_changes, health_changes, Instant::now()),
        async |(board, mut thread_changes, mut health_changes, next_send_at)| {
            tokio::time::sleep_until(next_send_at).await;
            tokio::select! { result = thread_changes.changed() => result.ok()?, result = health_changes.changed() => result.ok()? }
            let overview = build_event("overview", board.load_overview().await.ok()?)?;
            Some((overview, (board, thread_changes, health_changes, Instant::now() + OVERVIEW_THROTTLE_INTERVAL)))
        },
    )
}

fn stream_message_changes(board: Arc<Board>) -> impl Stream<Item = Event> {
    stream::unfold((board.subscribe_to_changes(), board), async |(mut changes, board)| {
        let event = match changes.recv().await.ok()? {
            MessageChange::Posted(message) => {
                build_event("posted", board.build_message_view(Arc::unwrap_or_clone(message)))
            }
            MessageChange::Edited(message) => {
                build_event("edited", board.build_message_view(Arc::unwrap_or_clone(message)))
            }
            MessageChange::Deleted(id) => build_event("deleted", id),
        };
        Some((event?, (changes, board)))
    })
}
