//! The fake server's state, and its serialization in Discord's JSON format.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    net::SocketAddr,
    time::Duration,
};

use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use super::{
    gateway::Gateway,
    guild::{self, CREW, GUILD, QA, USERS, User, permission},
    interactions::Interaction,
    limits::RateLimits,
};
use crate::support::{
    observable::Observable,
    platform::{ChatAddress, Fault, PlatformRecord},
};

pub const TEXT: u8 = 0;
pub const DIRECT: u8 = 1;
pub const THREAD: u8 = 11;
pub const PRIVATE_THREAD: u8 = 12;
pub const FORUM: u8 = 15;
const EPOCH_MILLIS: i64 = 1_420_070_400_000;

#[derive(Default)]
pub struct DiscordState {
    pub listen_address: String,
    pub record: Observable<PlatformRecord>,
    pub channels: BTreeMap<u64, Channel>,
    channel_ids_by_name: HashMap<String, u64>,
    pub messages: HashMap<u64, Message>,
    pub files: HashMap<u64, Vec<u8>>,
    /// Only attachment URLs with this signature are valid.
    pub url_signature: u32,
    /// Message ids by author id and nonce.
    pub nonces: HashMap<(u64, String), u64>,
    pub commands: Observable<Vec<Value>>,
    pub interactions: HashMap<u64, Interaction>,
    pub gateway: Gateway,
    pub limits: RateLimits,
    pub faults: Vec<(Option<ChatAddress>, Fault, u32)>,
    pub latency: Duration,
    pub is_intent_disabled: bool,
    pub qa_token_reset: bool,
    pub interactions_expired: bool,
    pub has_left_guild: bool,
    /// AutoMod blocks messages and thread titles that contain one of these.
    pub automod_keywords: Vec<String>,
    last_id: u64,
}

#[derive(Default)]
pub struct Channel {
    pub kind: u8,
    pub name: String,
    pub parent: Option<u64>,
    pub hidden_from_everyone: bool,
    /// The permissions that an overwrite denies to our bots.
    pub denied_permissions: u64,
    pub archived_at: Option<DateTime<Utc>>,
    pub archive_minutes: u64,
    pub locked: bool,
    pub messages: BTreeSet<u64>,
    /// Unchanged when that message is deleted.
    pub last_message: Option<u64>,
}

#[derive(Clone)]
pub struct Message {
    pub channel: u64,
    pub kind: u8,
    pub author: &'static User,
    pub content: String,
    pub created_at: DateTime<Utc>,
    pub reply_to: Option<u64>,
    /// Fields that are merged into the message's JSON unchanged.
    pub extra_fields: Value,
    /// The custom id of every current and former button, by label.
    pub buttons: BTreeMap<String, String>,
    /// The index in `PlatformRecord::messages`, if one of our bots sent the message.
    pub record_index: Option<usize>,
}

impl Message {
    pub fn new(channel: u64, author: &'static User, content: &str) -> Message {
        let (content, created_at, buttons) = (content.trim().to_owned(), Utc::now(), BTreeMap::new());
        Message {
            channel,
            kind: 0,
            author,
            content,
            created_at,
            reply_to: None,
            extra_fields: Value::Null,
            buttons,
            record_index: None,
        }
    }
}

pub fn format_timestamp(time: DateTime<Utc>) -> String {
    time.to_rfc3339_opts(chrono::SecondsFormat::Micros, false)
}

impl DiscordState {
    pub fn new(listen_address: SocketAddr, record: Observable<PlatformRecord>) -> DiscordState {
        let mut state = DiscordState { listen_address: listen_address.to_string(), record, ..DiscordState::default() };
        let text_channels = ["general", "dev", "tasks", "secret"].map(|name| (name, TEXT));
        let direct_channels = ["dm:ana", "dm:bo", "dm:eve"].map(|name| (name, DIRECT));
        for (id, (name, kind)) in
            (301..).zip(text_channels.into_iter().chain(direct_channels).chain([("ideas", FORUM)]))
        {
            let channel =
                Channel { kind, name: name.into(), hidden_from_everyone: name == "secret", ..Channel::default() };
            state.channels.insert(id, channel);
            state.channel_ids_by_name.insert(name.into(), id);
        }
        state
    }

    pub fn generate_id(&mut self) -> u64 {
        self.last_id = self.last_id.max((Utc::now().timestamp_millis() - EPOCH_MILLIS).cast_unsigned() << 22) + 1;
        self.last_id
    }

    pub fn record_violation(&self, description: String) {
        self.record.update_state(|record| record.violations.push(description));
    }

    /// Returns the channel id of `address`. A missing thread is created, as if by a user.
    pub fn get_or_create_channel(&mut self, address: &ChatAddress) -> u64 {
        let parent = self.channel_ids_by_name[&address.channel];
        let Some(root) = &address.thread else { return parent };
        let id = root.parse().unwrap();
        if !self.channels.contains_key(&id) {
            self.add_thread(id, parent, THREAD, "A thread", 1440);
        }
        id
    }

    pub fn get_address(&self, id: u64) -> ChatAddress {
        match self.channels.get(&id) {
            Some(Channel { parent: Some(parent), .. }) => self.get_address(*parent).with_thread(&id.to_string()),
            Some(channel) => ChatAddress::from_channel(&channel.name),
            // The address of a deleted thread is derived from its root message.
            None => {
                self.messages.get(&id).filter(|root| root.channel != id).map_or_else(ChatAddress::default, |root| {
                    self.get_address(root.channel).with_thread(&id.to_string())
                })
            }
        }
    }

    /// Stores `message` without dispatching an event. This unarchives its thread.
    pub fn store_message(&mut self, id: u64, message: Message) {
        let channel = self.channels.get_mut(&message.channel).unwrap();
        channel.messages.insert(id);
        channel.last_message = Some(id);
        channel.archived_at = None;
        self.messages.insert(id, message);
    }

    pub fn store_and_dispatch_message(&mut self, message: Message) -> u64 {
        let id = self.generate_id();
        self.store_message(id, message);
        self.dispatch_message_event("MESSAGE_CREATE", id);
        id
    }

    /// Dispatches `event` for the message `id`. Only gateway events include `guild_id` and `member`.
    pub fn dispatch_message_event(&mut self, event: &str, id: u64) {
        if !self.gateway.has_session() {
            return;
        }
        let (mut json, message) = (self.serialize_message(id, true), &self.messages[&id]);
        let channel = &self.channels[&message.channel];
        if self.channels[&channel.parent.unwrap_or(message.channel)].denied_permissions & permission::VIEW_CHANNEL != 0
        {
            return;
        }
        if channel.kind != DIRECT {
            json["guild_id"] = GUILD.to_string().into();
            json["member"] = message.author.to_partial_member_json();
        }
        self.dispatch_event(event, &json);
    }

    pub fn serialize_message(&self, id: u64, include_referenced: bool) -> Value {
        let message = &self.messages[&id];
        let is_mentioned = |user: &&&User| {
            message.content.contains("<@")
                && ["", "!"]
                    .iter()
                    .any(|nickname_marker| message.content.contains(&format!("<@{nickname_marker}{}>", user.id)))
        };
        let mut json = json!({
            "id": id.to_string(), "channel_id": message.channel.to_string(), "type": message.kind,
            "author": message.author.to_json(), "content": message.content, "timestamp": format_timestamp(message.created_at),
            "mentions": Vec::from_iter(USERS.iter().filter(is_mentioned).map(|user| user.to_json())),
            "mention_roles": [], "mention_everyone": false, "attachments": [], "embeds": [], "components": [],
            "edited_timestamp": null, "pinned": false, "tts": false, "flags": 0,
        });
        if let Some(referenced_id) = message.reply_to {
            json["type"] = 19.into();
            json["message_reference"] =
                json!({ "type": 0, "message_id": referenced_id.to_string(), "channel_id": json["channel_id"] });
            if include_referenced {
                let exists = self.channels[&message.channel].messages.contains(&referenced_id);
                json["referenced_message"] = exists.then(|| self.serialize_message(referenced_id, false)).into();
            }
        }
        json.as_object_mut().unwrap().extend(message.extra_fields.as_object().cloned().unwrap_or_default());
        for file in json["attachments"].as_array_mut().into_iter().flatten() {
            file["url"] = file["url"].as_str().unwrap().replace("hm=0", &format!("hm={}", self.url_signature)).into();
        }
        json
    }

    pub fn serialize_channel(&self, id: u64) -> Value {
        let channel = &self.channels[&id];
        let last_message_id = channel.last_message.map(|id| id.to_string());
        let mut json =
            json!({ "id": id.to_string(), "type": channel.kind, "last_message_id": last_message_id, "flags": 0 });
        if let Some(name) = channel.name.strip_prefix("dm:").filter(|_| channel.kind == DIRECT) {
            json["recipients"] = json!([guild::get_user(name).to_json()]);
            return json;
        }
        json["name"] = channel.name.as_str().into();
        json["guild_id"] = GUILD.to_string().into();
        json["parent_id"] = channel.parent.map(|id| id.to_string()).into();
        if channel.parent.is_some() {
            json["thread_metadata"] = json!({
                "archived": channel.archived_at.is_some(), "locked": channel.locked,
                "archive_timestamp": format_timestamp(channel.archived_at.unwrap_or_else(Utc::now)),
                "auto_archive_duration": channel.archive_minutes,
            });
            return json;
        }
        let overwrite = |id: u64, kind: u8, allow: u64, deny: u64| json!({ "id": id.to_string(), "type": kind, "allow": allow.to_string(), "deny": deny.to_string() });
        let denied_to_everyone = if channel.hidden_from_everyone { permission::VIEW_CHANNEL } else { 0 };
        let bot_overwrites = [CREW.id, QA.id]
            .map(|bot| overwrite(bot, 1, denied_to_everyone & !channel.denied_permissions, channel.denied_permissions));
        json["permission_overwrites"] =
            [overwrite(GUILD, 0, 0, denied_to_everyone)].into_iter().chain(bot_overwrites).collect();
        json
    }

    pub fn serialize_channels(&self, filter: impl Fn(&Channel) -> bool) -> Value {
        self.channels.iter().filter(|(_, channel)| filter(channel)).map(|(id, _)| self.serialize_channel(*id)).collect()
    }

    pub fn serialize_guild(&self) -> Value {
        json!({
            "id": GUILD.to_string(), "name": "Acme", "joined_at": guild::JOINED_AT, "unavailable": false,
            "roles": guild::serialize_roles(), "members": [CREW.to_member_json()],
            "channels": self.serialize_channels(|channel| matches!(channel.kind, TEXT | FORUM)),
            "threads": self.serialize_channels(|channel| channel.parent.is_some() && channel.archived_at.is_none()),
        })
    }
}
