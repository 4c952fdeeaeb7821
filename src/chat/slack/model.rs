//! Slack's payload types. Parsing is lenient because Slack adds fields and types without notice.

use serde::Deserialize;
use serde_json::Value;

use crate::domain::{Channel, ChannelId, ChannelKind, MessageId, Time, UserId};

/// Parses a `ts`, which is both a message's id and its timestamp, in the format `SECONDS.MICROSECONDS` (six digits).
pub fn parse_ts(ts: &MessageId) -> Option<Time> {
    let (seconds, micros) = ts.as_str().split_once('.')?;
    Time::from_timestamp(seconds.parse().ok()?, micros.parse::<u32>().ok()?.checked_mul(1000)?)
}

pub fn format_ts(time: Time) -> String {
    format!("{}.{:06}", time.timestamp(), time.timestamp_subsec_micros())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Frame {
    #[serde(rename = "type")]
    pub kind: String,
    pub envelope_id: Option<String>,
    pub payload: Value,
    pub reason: Option<String>,
    pub num_connections: Option<usize>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Message {
    pub subtype: Option<String>,
    /// Present only in events.
    pub channel: ChannelId,
    pub ts: MessageId,
    pub thread_ts: Option<MessageId>,
    /// Present only on a thread's root message, in history responses.
    pub latest_reply: Option<MessageId>,
    pub user: Option<UserId>,
    pub user_profile: Option<Profile>,
    pub bot_id: Option<String>,
    pub bot_profile: Option<Profile>,
    pub username: Option<String>,
    pub text: Option<String>,
    pub blocks: Value,
    pub attachments: Value,
    pub files: Option<Vec<File>>,
    pub metadata: Value,
    /// The channel's new name, in a `channel_name` message.
    pub name: Option<String>,
}

impl Message {
    /// Returns true for a new message with content. Edits, joins, pins and similar events have other subtypes.
    pub fn is_content_message(&self) -> bool {
        matches!(self.subtype.as_deref(), None | Some("bot_message" | "thread_broadcast" | "file_share" | "me_message"))
    }

    /// Applies a rename, or a conversion to private or public, to `channel`. Returns false for any other message.
    pub fn apply_channel_update(&self, channel: &mut Channel) -> bool {
        let subtype = self.subtype.as_deref().unwrap_or_default();
        match subtype.strip_prefix("channel_").or(subtype.strip_prefix("group_")) {
            Some("name") if let Some(name) = &self.name => channel.name.clone_from(name),
            Some("convert_to_private") => channel.kind = ChannelKind::Private,
            Some("convert_to_public") => channel.kind = ChannelKind::Public,
            _ => return false,
        }
        true
    }

    /// Returns the thread's root id if this message is a reply.
    pub fn get_thread_root(&self) -> Option<&MessageId> {
        self.thread_ts.as_ref().filter(|root| **root != self.ts)
    }

    pub fn get_sent_time(&self) -> Time {
        parse_ts(&self.ts).unwrap_or_default()
    }

    /// Returns `field` from the metadata that threadcrew attaches to its own messages.
    pub fn get_metadata_field(&self, field: &str) -> Option<&str> {
        self.metadata["event_payload"][field].as_str()
    }

    pub fn get_files(&self) -> &[File] {
        self.files.as_deref().unwrap_or_default()
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Profile {
    display_name: Option<String>,
    real_name: Option<String>,
    name: Option<String>,
}

impl Profile {
    pub fn get_display_name(&self) -> Option<&str> {
        [&self.display_name, &self.real_name, &self.name]
            .into_iter()
            .flatten()
            .map(|name| name.trim())
            .find(|name| !name.is_empty())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct File {
    pub id: String,
    pub name: Option<String>,
    pub mimetype: Option<String>,
    pub size: Option<u64>,
    pub url_private_download: Option<String>,
    pub url_private: Option<String>,
    pub file_access: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Conversation {
    id: ChannelId,
    name: Option<String>,
    is_im: bool,
    is_private: bool,
}

impl From<Conversation> for Channel {
    fn from(Conversation { id, name, is_im, is_private }: Conversation) -> Self {
        let kind = match (is_im, is_private) {
            (true, _) => ChannelKind::Direct,
            (_, true) => ChannelKind::Private,
            _ => ChannelKind::Public,
        };
        Channel { id, name: name.unwrap_or_default(), kind }
    }
}

/// One page of the response of any paginated method.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Page {
    pub messages: Vec<Message>,
    pub channels: Vec<Conversation>,
    response_metadata: Value,
}

impl Page {
    pub fn get_next_cursor(&self) -> Option<String> {
        self.response_metadata["next_cursor"].as_str().filter(|cursor| !cursor.is_empty()).map(str::to_owned)
    }
}
