//! The fake gateway. It has one session at a time, which can be resumed with a replay of its missed events.

use std::{collections::VecDeque, time::Duration};

use axum::{
    extract::{
        State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket},
    },
    response::Response,
};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, WeakUnboundedSender, unbounded_channel};

use super::{
    SharedState, TOKEN,
    guild::{APPLICATION, CREW, GUILD},
    state::DiscordState,
};

const HEARTBEAT: u64 = 1;
const IDENTIFY: u64 = 2;
const RESUME: u64 = 6;
const GUILDS_AND_ALL_MESSAGES: u64 = 1 | 512 | 4096;
const MESSAGE_CONTENT: u64 = 1 << 15;
/// A session that has missed more events than this cannot be resumed.
const MAX_REPLAY_EVENTS: usize = 2000;

pub struct Gateway {
    session: Option<Session>,
    /// The remaining sessions and the time until reset. `None` (unlimited) until rate limits are enforced or a limit is
    /// set, so that a test may restart any number of times.
    pub session_start_limit: Option<(u32, Duration)>,
    pub heartbeat_interval: Duration,
    pub identify_count: u32,
    pub resume_count: u32,
}

impl Default for Gateway {
    fn default() -> Self {
        Gateway {
            session: None,
            session_start_limit: None,
            heartbeat_interval: Duration::from_millis(41_250),
            identify_count: 0,
            resume_count: 0,
        }
    }
}

struct Session {
    id: String,
    sequence: u64,
    /// The most recent events. The last one has the number `sequence`.
    replay_buffer: VecDeque<Message>,
    /// The only strong sender, so dropping it closes the connection.
    socket: Option<UnboundedSender<Message>>,
}

impl Gateway {
    pub fn has_session(&self) -> bool {
        self.session.is_some()
    }

    pub fn build_connection_info(&self, address: &str) -> Value {
        let (remaining, reset_after) = self.session_start_limit.unwrap_or((1000, Duration::from_hours(24)));
        let limit = json!({ "total": 1000, "remaining": remaining, "reset_after": reset_after.as_millis() as u64, "max_concurrency": 1 });
        json!({ "url": format!("ws://{address}/gateway"), "shards": 1, "session_start_limit": limit })
    }
}

pub async fn handle_upgrade(State(shared): State<SharedState>, request: WebSocketUpgrade) -> Response {
    request.on_upgrade(|socket| serve_connection(shared, socket))
}

async fn serve_connection(shared: SharedState, mut socket: WebSocket) {
    let (sender, mut outgoing) = unbounded_channel();
    let interval = shared.lock_state().gateway.heartbeat_interval.as_millis() as u64;
    sender.send(build_frame(json!({ "op": 10, "d": { "heartbeat_interval": interval } }))).unwrap();
    let mut connection = Connection { weak_sender: sender.downgrade(), unclaimed_sender: Some(sender) };
    let mut resumable = true;
    loop {
        tokio::select! {
            message = outgoing.recv() => match message {
                Some(message) => if socket.send(message).await.is_err() { break },
                None => break,
            },
            message = socket.recv() => match message {
                Some(Ok(Message::Text(text))) => connection.handle_payload(&serde_json::from_str(&text).unwrap(), &mut shared.lock_state()),
                Some(Ok(Message::Close(frame))) => resumable = !frame.is_some_and(|frame| matches!(frame.code, 1000 | 1001)),
                Some(Ok(_)) => {}
                Some(Err(_)) | None => break,
            },
        }
    }
    let mut state = shared.lock_state();
    if connection.unclaimed_sender.is_none() && connection.weak_sender.upgrade().is_some() {
        state.disconnect_gateway(resumable);
    }
}

struct Connection {
    weak_sender: WeakUnboundedSender<Message>,
    /// The strong sender, until a session takes ownership of it.
    unclaimed_sender: Option<UnboundedSender<Message>>,
}

impl Connection {
    fn handle_payload(&mut self, payload: &Value, state: &mut DiscordState) {
        let data = &payload["d"];
        let has_token = data["token"].as_str().is_some_and(|token| token.trim_start_matches("Bot ") == TOKEN);
        match payload["op"].as_u64().unwrap_or_default() {
            HEARTBEAT => self.send_frame(build_frame(json!({ "op": 11 }))),
            IDENTIFY | RESUME if self.unclaimed_sender.is_none() => self.send_close_frame(4005),
            IDENTIFY | RESUME if !has_token => self.send_close_frame(4004),
            IDENTIFY => self.handle_identify(data["intents"].as_u64().unwrap_or_default(), state),
            RESUME => self.handle_resume(data, state),
            other => state.record_violation(format!("unexpected gateway opcode {other}")),
        }
    }

    fn handle_identify(&mut self, intents: u64, state: &mut DiscordState) {
        if state.is_intent_disabled && intents & MESSAGE_CONTENT != 0 {
            return self.send_close_frame(4014);
        }
        if intents != GUILDS_AND_ALL_MESSAGES | MESSAGE_CONTENT {
            state.record_violation(format!("unexpected intents {intents}"));
        }
        state.gateway.identify_count += 1;
        if state.limits.enforced {
            state.gateway.session_start_limit.get_or_insert((1000, Duration::from_hours(24)));
        }
        match &mut state.gateway.session_start_limit {
            Some((0, _)) => {
                state.record_violation("session start limit exceeded: Discord would reset the token".to_owned())
            }
            Some((remaining, _)) => *remaining -= 1,
            None => {}
        }

        let id = state.generate_id().to_string();
        let guilds =
            if state.has_left_guild { json!([]) } else { json!([{ "id": GUILD.to_string(), "unavailable": true }]) };
        let ready = json!({
            "v": 10, "user": CREW.to_json(), "guilds": guilds, "session_id": id, "private_channels": [],
            "resume_gateway_url": format!("ws://{}/gateway", state.listen_address),
            "application": { "id": APPLICATION.to_string(), "flags": 1 << 19 },
        });
        state.gateway.session =
            Some(Session { id, sequence: 0, replay_buffer: VecDeque::new(), socket: self.unclaimed_sender.take() });
        state.dispatch_event("READY", &ready);
        if !state.has_left_guild {
            state.dispatch_event("GUILD_CREATE", &state.serialize_guild());
        }
        state.record.update_state(|record| record.connected = true);
    }

    fn handle_resume(&mut self, data: &Value, state: &mut DiscordState) {
        let count_missed_events =
            |session: &Session| session.sequence.saturating_sub(data["seq"].as_u64().unwrap_or_default()) as usize;
        let session = state.gateway.session.as_mut().filter(|session| {
            data["session_id"] == session.id && count_missed_events(session) <= session.replay_buffer.len()
        });
        let Some(session) = session else { return self.send_frame(build_frame(json!({ "op": 9, "d": false }))) };
        session
            .replay_buffer
            .range(session.replay_buffer.len() - count_missed_events(session)..)
            .for_each(|event| self.send_frame(event.clone()));
        session.socket = self.unclaimed_sender.take();
        state.gateway.resume_count += 1;
        state.dispatch_event("RESUMED", &json!({}));
        state.record.update_state(|record| record.connected = true);
    }

    fn send_frame(&self, message: Message) {
        self.weak_sender.upgrade().inspect(|sender| drop(sender.send(message)));
    }

    fn send_close_frame(&mut self, code: u16) {
        self.send_frame(Message::Close(Some(CloseFrame { code, reason: "".into() })));
        self.unclaimed_sender = None;
    }
}

fn build_frame(payload: Value) -> Message {
    Message::text(payload.to_string())
}

impl DiscordState {
    pub fn dispatch_event(&mut self, event: &str, data: &Value) {
        let Some(session) = &mut self.gateway.session else { return };
        session.sequence += 1;
        // The fields are in Discord's order, which twilight relies on to find them without parsing the JSON.
        let message = Message::text(format!(r#"{{"t":"{event}","s":{},"op":0,"d":{data}}}"#, session.sequence));
        if session.replay_buffer.len() == MAX_REPLAY_EVENTS {
            session.replay_buffer.pop_front();
        }
        session.replay_buffer.push_back(message.clone());
        session.socket.as_ref().inspect(|socket| drop(socket.send(message)));
    }

    pub fn disconnect_gateway(&mut self, resumable: bool) {
        let session = self.gateway.session.take().filter(|_| resumable);
        self.gateway.session = session.map(|session| Session { socket: None, ..session });
        self.record.update_state(|record| record.connected = false);
    }

    /// Sends a close frame with `code`, and ends the session.
    pub fn close_gateway(&mut self, code: u16) {
        let socket = self.gateway.session.as_ref().and_then(|session| session.socket.as_ref());
        socket.inspect(|socket| drop(socket.send(Message::Close(Some(CloseFrame { code, reason: "".into() })))));
        self.disconnect_gateway(false);
    }
}
