//! Socket Mode: tickets, envelopes, acknowledgements and retries.

use std::{
    collections::{BTreeMap, HashSet},
    time::{Duration, Instant},
};

use axum::{
    extract::{
        Path, State, WebSocketUpgrade,
        ws::{Message, WebSocket},
    },
    http::StatusCode,
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{SharedState, state::SlackState};
use crate::support::observable::Observable;

const ACK_DEADLINE: Duration = Duration::from_secs(3);
const PING_INTERVAL: Duration = Duration::from_secs(5);
const MAX_RETRIES: u32 = 3;

#[derive(Default)]
pub struct Sockets {
    pub tickets: HashSet<String>,
    /// The id and command sender of each open socket, oldest first.
    connections: Vec<(usize, mpsc::UnboundedSender<SocketCommand>)>,
    unacknowledged: BTreeMap<String, Envelope>,
    pub stats: Observable<SocketStats>,
}

#[derive(Debug, Default)]
pub struct SocketStats {
    /// Total number of sockets opened.
    pub opened_count: usize,
    /// Number of times that the last open socket closed.
    pub outage_count: usize,
    pub unacknowledged_count: usize,
    /// Number of times that an envelope missed its acknowledgement deadline.
    pub expired_count: usize,
    /// For each event, the time from sending to acknowledgement.
    pub ack_latencies: Vec<Duration>,
}

struct Envelope {
    kind: &'static str,
    payload: Value,
    retry_attempt: u32,
    sent_at: Instant,
}

enum SocketCommand {
    Send(String),
    /// Stop reading and writing, and keep the connection open.
    Stall,
}

impl SlackState {
    /// Sends an envelope on one arbitrary open socket, or drops it if none is open.
    pub fn send_envelope(&mut self, kind: &'static str, payload: Value, retry_attempt: u32, sent_at: Instant) {
        let id = self.generate_id('V');
        let Sockets { connections, unacknowledged, stats, .. } = &mut self.sockets;
        let Some((_, socket)) = connections.get(unacknowledged.len() % connections.len().max(1)) else { return };
        let frame = json!({ "type": kind, "envelope_id": id, "payload": payload, "retry_attempt": retry_attempt });
        let _ = socket.send(SocketCommand::Send(frame.to_string()));
        unacknowledged.insert(id, Envelope { kind, payload, retry_attempt, sent_at });
        stats.update_state(|stats| stats.unacknowledged_count = unacknowledged.len());
    }

    pub fn send_disconnect_frame(&self, reason: &str) {
        let frame = json!({ "type": "disconnect", "reason": reason }).to_string();
        self.sockets.connections.iter().for_each(|(_, socket)| drop(socket.send(SocketCommand::Send(frame.clone()))));
    }

    /// Closes all sockets except the newest, after they have sent their queued frames.
    pub fn close_old_sockets(&mut self) {
        let old_socket_count = self.sockets.connections.len().saturating_sub(1);
        self.sockets.connections.drain(..old_socket_count);
    }

    pub fn stall_sockets(&mut self) {
        self.sockets.connections.iter().for_each(|(_, socket)| drop(socket.send(SocketCommand::Stall)));
        self.drop_connections(false);
    }

    pub fn drop_connections(&mut self, should_redeliver: bool) {
        if !should_redeliver {
            self.sockets.unacknowledged.clear();
        }
        self.sockets.connections.clear();
        self.update_connection_stats();
    }

    fn update_connection_stats(&self) {
        let connected = !self.sockets.connections.is_empty();
        let was_connected = self.record.update_state(|record| std::mem::replace(&mut record.connected, connected));
        self.sockets.stats.update_state(|stats| {
            stats.outage_count += usize::from(was_connected && !connected);
            stats.unacknowledged_count = self.sockets.unacknowledged.len();
        });
    }

    fn handle_ack(&mut self, frame: &str) {
        let frame: Value = serde_json::from_str(frame).unwrap_or_default();
        let Some(id) = frame["envelope_id"].as_str() else {
            return self.record_violation(format!("expected an ack with `envelope_id`, received {frame}"));
        };
        let event = self.sockets.unacknowledged.remove(id).filter(|envelope| envelope.kind == "events_api");
        self.sockets.stats.update_state(|stats| {
            stats.ack_latencies.extend(event.map(|envelope| envelope.sent_at.elapsed()));
            stats.unacknowledged_count = self.sockets.unacknowledged.len();
        });
    }
}

/// Redelivers unacknowledged events, with shorter delays than Slack's. Commands and clicks are not redelivered.
pub async fn retry_unacknowledged(shared_state: SharedState) {
    let mut ticks = tokio::time::interval(ACK_DEADLINE / 6);
    loop {
        ticks.tick().await;
        let mut state = shared_state.lock_state();
        let is_expired = |_: &String, envelope: &mut Envelope| {
            envelope.sent_at.elapsed() > ACK_DEADLINE * (envelope.retry_attempt + 1)
        };
        let expired_envelopes: Vec<_> =
            state.sockets.unacknowledged.extract_if(.., is_expired).map(|(_, envelope)| envelope).collect();
        if expired_envelopes.is_empty() {
            continue;
        }
        state.sockets.stats.update_state(|stats| stats.expired_count += expired_envelopes.len());
        for envelope in expired_envelopes
            .into_iter()
            .filter(|envelope| envelope.kind == "events_api" && envelope.retry_attempt < MAX_RETRIES)
        {
            state.send_envelope(envelope.kind, envelope.payload, envelope.retry_attempt + 1, envelope.sent_at);
        }
        state.update_connection_stats();
    }
}

pub async fn handle_upgrade(
    State(shared_state): State<SharedState>,
    Path(ticket): Path<String>,
    upgrade: WebSocketUpgrade,
) -> Response {
    if !shared_state.lock_state().sockets.tickets.remove(&ticket) {
        shared_state.lock_state().record_violation("a socket's ticket was used twice".to_owned());
        return StatusCode::UNAUTHORIZED.into_response();
    }
    upgrade.on_upgrade(|socket| serve_socket(shared_state, socket))
}

async fn serve_socket(shared_state: SharedState, mut socket: WebSocket) {
    let (sender, mut commands) = mpsc::unbounded_channel();
    let socket_id = {
        let mut state = shared_state.lock_state();
        let hello = json!({ "type": "hello", "num_connections": state.sockets.connections.len() + 1 });
        let _ = sender.send(SocketCommand::Send(hello.to_string()));
        let socket_id = state.sockets.stats.read_state(|stats| stats.opened_count) + 1;
        state.sockets.connections.push((socket_id, sender));
        state.sockets.stats.update_state(|stats| stats.opened_count = socket_id);
        state.update_connection_stats();
        socket_id
    };
    let mut pings = tokio::time::interval(PING_INTERVAL);
    pings.reset();
    loop {
        let outgoing = tokio::select! {
            biased;
            command = commands.recv() => match command {
                Some(SocketCommand::Send(frame)) => Message::text(frame),
                Some(SocketCommand::Stall) => std::future::pending().await,
                None => break,
            },
            incoming = socket.recv() => match incoming {
                Some(Ok(Message::Text(frame))) => {
                    shared_state.lock_state().handle_ack(&frame);
                    continue;
                }
                Some(Ok(Message::Ping(_) | Message::Pong(_))) => continue,
                _ => break,
            },
            _ = pings.tick() => Message::Ping(Default::default()),
        };
        if socket.send(outgoing).await.is_err() {
            break;
        }
    }
    let mut state = shared_state.lock_state();
    state.sockets.connections.retain(|(id, _)| *id != socket_id);
    state.update_connection_stats();
}
