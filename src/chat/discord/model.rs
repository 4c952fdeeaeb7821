//! Minimal models of Discord's objects, with only the fields that the adapter reads.
//!
//! twilight's complete models fail to deserialize an event if any field is unexpected, which would lose the message.

use chrono::DateTime;
use serde::Deserialize;
use twilight_model::{
    application::interaction::InteractionType,
    channel::{
        ChannelType,
        message::{MessageReferenceType, MessageType},
        permission_overwrite::PermissionOverwrite,
    },
    guild::Permissions,
    id::{Id, marker},
};

use crate::domain::Time;

pub type ApplicationId = Id<marker::ApplicationMarker>;
pub type ChannelId = Id<marker::ChannelMarker>;
pub type GuildId = Id<marker::GuildMarker>;
pub type InteractionId = Id<marker::InteractionMarker>;
pub type MessageId = Id<marker::MessageMarker>;
pub type RoleId = Id<marker::RoleMarker>;
pub type UserId = Id<marker::UserMarker>;

/// A snowflake id stores the milliseconds since the start of 2015, shifted left by this many bits.
const TIMESTAMP_SHIFT: u32 = 22;
const EPOCH_MILLIS: i64 = 1_420_070_400_000;

/// Returns the lowest id that a message created at `time` can have.
pub fn compute_min_id(time: Time) -> MessageId {
    Id::new((time.timestamp_millis() - EPOCH_MILLIS).max(1).cast_unsigned() << TIMESTAMP_SHIFT)
}

pub fn extract_timestamp(message_id: MessageId) -> Time {
    DateTime::from_timestamp_millis((message_id.get() >> TIMESTAMP_SHIFT).cast_signed() + EPOCH_MILLIS)
        .unwrap_or_default()
}

/// An object of which only `id` is deserialized.
#[derive(Deserialize)]
pub struct IdOnly<T> {
    pub id: T,
}

#[derive(Deserialize)]
pub struct DiscordUser {
    pub id: UserId,
    pub username: String,
    pub global_name: Option<String>,
    #[serde(default)]
    pub bot: bool,
    /// Present for a user mentioned in a gateway message.
    pub member: Option<Box<Member>>,
}

impl DiscordUser {
    /// Returns the guild nickname, the global name or the username, whichever is set first.
    pub fn get_display_name<'a>(&'a self, member: Option<&'a Member>) -> &'a str {
        let nick = member.or(self.member.as_deref()).and_then(|member| member.nick.as_ref());
        nick.or(self.global_name.as_ref()).unwrap_or(&self.username)
    }
}

#[derive(Deserialize)]
pub struct Member {
    pub user: Option<DiscordUser>,
    pub nick: Option<String>,
    #[serde(default)]
    pub roles: Vec<RoleId>,
}

#[derive(Deserialize)]
pub struct Role {
    pub id: RoleId,
    pub name: String,
    pub permissions: Permissions,
    pub tags: Option<RoleTags>,
}

#[derive(Deserialize)]
pub struct RoleTags {
    pub bot_id: Option<UserId>,
}

#[derive(Deserialize)]
pub struct Guild {
    pub id: GuildId,
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub unavailable: bool,
    pub joined_at: Option<Time>,
    #[serde(default)]
    pub roles: Vec<Role>,
    #[serde(default)]
    pub channels: Vec<Channel>,
    /// Active threads only.
    #[serde(default)]
    pub threads: Vec<Channel>,
    #[serde(default)]
    pub members: Vec<Member>,
}

/// A guild channel, a thread or a DM.
#[derive(Deserialize)]
pub struct Channel {
    pub id: ChannelId,
    #[serde(rename = "type")]
    pub kind: ChannelType,
    pub guild_id: Option<GuildId>,
    pub parent_id: Option<ChannelId>,
    pub name: Option<String>,
    pub last_message_id: Option<MessageId>,
    #[serde(default)]
    pub permission_overwrites: Vec<PermissionOverwrite>,
    pub thread_metadata: Option<ThreadMetadata>,
}

#[derive(Deserialize)]
pub struct ThreadMetadata {
    pub archived: bool,
    pub archive_timestamp: Option<Time>,
}

#[derive(Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub channel_id: ChannelId,
    /// Like `member`, absent in DMs and in messages fetched from history.
    pub guild_id: Option<GuildId>,
    #[serde(rename = "type")]
    pub kind: MessageType,
    pub timestamp: Time,
    pub author: DiscordUser,
    pub member: Option<Member>,
    #[serde(flatten)]
    pub body: MessageBody,
    pub message_reference: Option<MessageReference>,
    pub referenced_message: Option<Box<Message>>,
    #[serde(default)]
    pub message_snapshots: Vec<MessageSnapshot>,
}

impl Message {
    /// Returns the attachments of the forwarded messages, followed by this message's own.
    pub fn iter_attachments(&self) -> impl Iterator<Item = &Attachment> {
        let forwarded = self.message_snapshots.iter().map(|snapshot| &snapshot.message);
        forwarded.chain([&self.body]).flat_map(|body| &body.attachments)
    }
}

/// The fields that a message and a forwarded snapshot share.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MessageBody {
    pub content: String,
    pub mentions: Vec<DiscordUser>,
    pub attachments: Vec<Attachment>,
    pub embeds: Vec<Embed>,
}

#[derive(Deserialize)]
pub struct MessageReference {
    #[serde(default, rename = "type")]
    pub kind: MessageReferenceType,
}

#[derive(Deserialize)]
pub struct MessageSnapshot {
    pub message: MessageBody,
}

#[derive(Deserialize)]
pub struct Attachment {
    pub id: String,
    pub filename: String,
    pub content_type: Option<String>,
    pub size: u64,
    pub url: String,
}

#[derive(Deserialize)]
pub struct Embed {
    pub title: Option<String>,
    pub url: Option<String>,
    pub description: Option<String>,
    #[serde(default)]
    pub fields: Vec<EmbedField>,
}

#[derive(Deserialize)]
pub struct EmbedField {
    pub name: String,
    pub value: String,
}

#[derive(Deserialize)]
pub struct Interaction {
    pub id: InteractionId,
    pub application_id: ApplicationId,
    #[serde(rename = "type")]
    pub kind: InteractionType,
    pub token: String,
    pub guild_id: Option<GuildId>,
    pub channel: Channel,
    /// Set in a guild. In a DM, `user` is set instead.
    pub member: Option<Member>,
    pub user: Option<DiscordUser>,
    pub data: InteractionData,
}

/// The data of a command, subcommand, option or button.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct InteractionData {
    pub name: String,
    pub options: Vec<InteractionData>,
    /// A string suffices, because every option has the type string or user.
    pub value: Option<String>,
    pub focused: bool,
    pub custom_id: String,
}
