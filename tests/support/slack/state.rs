//! The state of the fake Slack server.

use std::{
    collections::{BTreeSet, HashMap},
    net::SocketAddr,
    time::{Duration, Instant},
};

use chrono::Utc;
use serde_json::{Value, json};

use super::{
    limits::RateLimits,
    socket::Sockets,
    team::{self, Member},
};
use crate::support::{
    observable::Observable,
    platform::{ChatAddress, Fault, PlatformRecord},
};

/// A fault that affects every call of one Web API method.
#[derive(Clone, Copy)]
pub enum MethodFault {
    /// The method responds with this Slack error code.
    Error(&'static str),
    /// The method never responds.
    Hang,
}

pub struct SlackState {
    pub address: SocketAddr,
    pub record: Observable<PlatformRecord>,
    pub scopes: Vec<String>,
    /// Keyed by `ts`, which in this fake is unique across channels.
    pub messages: HashMap<String, StoredMessage>,
    /// The `ts` values of each channel's top-level messages and of each thread's replies, keyed by channel and root.
    pub timelines: HashMap<(String, Option<String>), BTreeSet<String>>,
    pub files: HashMap<String, File>,
    /// Ephemeral replies, keyed by the id in their response URL.
    pub responses: Observable<HashMap<String, Vec<String>>>,
    pub display_names: HashMap<&'static str, String>,
    pub channel_names: HashMap<&'static str, String>,
    /// Whether each converted channel is now private.
    pub converted_channels: HashMap<&'static str, bool>,
    pub sockets: Sockets,
    pub rate_limits: RateLimits,
    pub faults: Vec<(Option<ChatAddress>, Fault, u32)>,
    /// The injected fault of each API method.
    pub method_faults: HashMap<String, MethodFault>,
    pub latency: Duration,
    pub is_token_revoked: bool,
    pub rejects_markdown: bool,
    pub responses_reject_markdown: bool,
    last_micros: i64,
    last_id: u64,
}

pub struct StoredMessage {
    pub channel: String,
    pub json: Value,
    /// The message's index in `record`, if threadcrew posted it.
    pub record_index: Option<usize>,
    /// Maps label to action id for every button that the message has ever had.
    pub buttons: HashMap<String, String>,
}

pub struct File {
    pub name: String,
    pub media_type: String,
    pub length: usize,
    pub content: Option<Vec<u8>>,
}

impl SlackState {
    pub fn new(address: SocketAddr, record: Observable<PlatformRecord>) -> SlackState {
        let mut manifest: Value = serde_saphyr::from_str(threadcrew::chat::slack::MANIFEST).unwrap();
        SlackState {
            address,
            record,
            scopes: serde_json::from_value(manifest["oauth_config"]["scopes"]["bot"].take()).unwrap(),
            messages: HashMap::new(),
            timelines: HashMap::new(),
            files: HashMap::new(),
            responses: Observable::default(),
            display_names: HashMap::new(),
            channel_names: HashMap::new(),
            converted_channels: HashMap::new(),
            sockets: Sockets::default(),
            rate_limits: RateLimits::default(),
            faults: Vec::new(),
            method_faults: HashMap::new(),
            latency: Duration::ZERO,
            is_token_revoked: false,
            rejects_markdown: false,
            responses_reject_markdown: false,
            last_micros: 0,
            last_id: 0,
        }
    }

    pub fn get_bot_token(&self, bot: &Member) -> String {
        format!("xoxb-made-up-{}-{}", bot.id, self.address.port())
    }

    pub fn get_app_token(&self) -> String {
        format!("xapp-made-up-{}", self.address.port())
    }

    pub fn get_workspace_url(&self) -> String {
        format!("https://team{}.slack.example/", self.address.port())
    }

    pub fn has_scope(&self, scope: &str) -> bool {
        self.scopes.iter().any(|granted_scope| granted_scope == scope)
    }

    pub fn generate_id(&mut self, prefix: char) -> String {
        self.last_id += 1;
        format!("{prefix}{:08}", self.last_id)
    }

    pub fn record_violation(&self, description: String) {
        self.record.update_state(|record| record.violations.push(description));
    }

    pub fn to_chat_address(&self, channel: &str, thread: Option<&str>) -> ChatAddress {
        ChatAddress {
            channel: team::find_channel_name(channel).unwrap_or(channel).to_owned(),
            thread: thread.map(str::to_owned),
        }
    }

    pub fn get_timeline(&self, channel: &str, thread: Option<&String>) -> Option<&BTreeSet<String>> {
        self.timelines.get(&(channel.to_owned(), thread.cloned()))
    }

    /// Stores a message dated `age` ago, and returns its new `ts`.
    pub fn store_message(&mut self, address: &ChatAddress, mut json: Value, age: Duration) -> String {
        self.last_micros = Utc::now().timestamp_micros().max(self.last_micros + 1);
        let micros = self.last_micros - age.as_micros() as i64;
        let (channel, ts) =
            (team::get_channel_id(&address.channel), format!("{}.{:06}", micros / 1_000_000, micros % 1_000_000));
        (json["type"], json["ts"]) = (json!("message"), json!(ts));
        if let Some(root) = &address.thread {
            json["thread_ts"] = json!(root);
            if let Some(StoredMessage { json: parent, .. }) = self.messages.get_mut(root) {
                let latest = parent["latest_reply"].as_str().unwrap_or_default().max(&ts).to_owned();
                (parent["thread_ts"], parent["latest_reply"]) = (json!(root), json!(latest));
            }
        }
        if json["subtype"] == "thread_broadcast" {
            self.timelines.entry((channel.clone(), None)).or_default().insert(ts.clone());
        }
        self.timelines.entry((channel.clone(), address.thread.clone())).or_default().insert(ts.clone());
        self.messages.insert(ts.clone(), StoredMessage { channel, json, record_index: None, buttons: HashMap::new() });
        ts
    }

    pub fn remove_message(&mut self, ts: &str) {
        let Some(stored_message) = self.messages.remove(ts) else { return };
        for thread in [None, stored_message.json["thread_ts"].as_str().map(str::to_owned)] {
            self.timelines.entry((stored_message.channel.clone(), thread)).or_default().remove(ts);
        }
        if let Some(index) = stored_message.record_index {
            self.record.update_state(|record| record.messages[index].deleted = true);
        }
        self.send_hidden_event(&stored_message.channel, json!({ "subtype": "message_deleted", "deleted_ts": ts }));
    }

    /// Sends a message's events. A mention produces both `message` and `app_mention`, in either order.
    pub fn send_message_events(&mut self, ts: &str, retry_attempt: u32) {
        let stored_message = &self.messages[ts];
        let name = team::find_channel_name(&stored_message.channel).unwrap();
        if !team::is_channel_member(&team::CREW, name) {
            return;
        }
        let mut message = stored_message.json.clone();
        message["channel"] = json!(stored_message.channel);
        let is_mention = message["text"].as_str().is_some_and(|text| text.contains(&format!("<@{}", team::CREW.id)));
        let mut mention = (is_mention && team::get_channel_type(name) != "im").then(|| message.clone());
        mention.iter_mut().for_each(|event| event["type"] = json!("app_mention"));
        message["channel_type"] = json!(team::get_channel_type(name));
        // A mention that invites the bot predates its membership, so there is no `message` event.
        let message = Some(message).filter(|message| message["invites"] != true);
        let mut events =
            Vec::from_iter(message.into_iter().chain(mention.filter(|_| self.has_scope("app_mentions:read"))));
        if ts.ends_with(['1', '3', '5', '7', '9']) {
            events.reverse();
        }
        events.into_iter().for_each(|event| self.send_event(event, retry_attempt));
    }

    /// Sends the event for an edit or a deletion.
    pub fn send_hidden_event(&mut self, channel: &str, mut event: Value) {
        let ts = format!("{}.{:06}", Utc::now().timestamp(), Utc::now().timestamp_subsec_micros());
        (event["type"], event["hidden"], event["channel"], event["ts"]) =
            (json!("message"), json!(true), json!(channel), json!(ts));
        self.send_event(event, 0);
    }

    pub fn send_event(&mut self, event: Value, retry_attempt: u32) {
        let payload =
            json!({ "type": "event_callback", "team_id": "T0TEAM", "event_id": self.generate_id('E'), "event": event });
        self.send_envelope("events_api", payload, retry_attempt, Instant::now());
    }

    pub fn build_file_json(&self, id: &str) -> Value {
        let (file, url) = (&self.files[id], format!("http://{}/files/{id}", self.address));
        json!({ "id": id, "name": file.name, "mimetype": file.media_type, "size": file.length, "url_private_download": url })
    }
}
