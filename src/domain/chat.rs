//! Platform-independent types for incoming messages. Every adapter converts its events to these.

use serde::{Deserialize, Serialize};

use super::{AgentId, ChannelId, MessageId, Time, UserId, WorkspaceId};

/// The address of a channel's top level, or of a thread in that channel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ChatAddress {
    pub workspace: WorkspaceId,
    /// For a thread, the parent channel.
    pub channel: ChannelId,
    /// The id of the thread's root message, which identifies the thread on every platform.
    pub thread: Option<MessageId>,
}

impl ChatAddress {
    pub fn without_thread(&self) -> ChatAddress {
        ChatAddress { thread: None, ..self.clone() }
    }

    pub fn with_thread(&self, root: &MessageId) -> ChatAddress {
        ChatAddress { thread: Some(root.clone()), ..self.clone() }
    }

    /// Returns `workspace/channel/thread`, the lookup key used in the store.
    pub fn to_key(&self) -> String {
        let thread = self.thread.as_ref().map_or("", MessageId::as_str);
        format!("{}/{}/{thread}", self.workspace, self.channel)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Channel {
    pub id: ChannelId,
    /// Without the `#`. Empty for a DM.
    pub name: String,
    pub kind: ChannelKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum ChannelKind {
    Public,
    Private,
    Direct,
}

/// A user-supplied channel reference: an id, or a case-insensitive name with an optional `#`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ChannelName(String);

impl ChannelName {
    pub fn new(name: &str) -> Self {
        Self(name.trim().trim_start_matches('#').to_owned())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn matches_channel(&self, channel: &Channel) -> bool {
        self.0 == channel.id.0 || self.0.to_lowercase() == channel.name.to_lowercase()
    }
}

/// The workspace, channel and thread from which a message, command or button click was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ChatContext {
    pub workspace: WorkspaceId,
    pub channel: Channel,
    pub thread: Option<MessageId>,
}

impl ChatContext {
    pub fn to_address(&self) -> ChatAddress {
        ChatAddress { workspace: self.workspace.clone(), channel: self.channel.id.clone(), thread: self.thread.clone() }
    }

    pub fn is_direct(&self) -> bool {
        self.channel.kind == ChannelKind::Direct
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct User {
    pub id: UserId,
    pub name: String,
    /// The ids and names of the user's roles, on platforms that have roles.
    pub roles: Vec<String>,
    /// The user owns this installation, is always authorized, and may change who else is authorized.
    pub is_owner: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Author {
    User(User),
    /// A third-party bot or app, by name.
    Bot(String),
    /// A configured agent, posting through the shared bot or its own bot.
    Agent(AgentId),
    Orchestrator,
}

/// A received chat message. Adapters discard edits, pins, joins and other system messages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct IncomingMessage {
    pub id: MessageId,
    pub origin: ChatContext,
    pub author: Author,
    pub sent_at: Time,
    /// Markdown, with mentions rendered as `@name` and a leading mention of the shared bot removed. A mention of an
    /// agent's own bot is rendered as `@agent`.
    pub text: String,
    /// The shared bot is mentioned outside quotes and code.
    pub mentions_bot: bool,
    /// The first user that the message mentions.
    pub mentioned_user: Option<UserId>,
    pub leading_mention: LeadingMention,
    pub reply_to: Option<ReferencedMessage>,
    pub attachments: Vec<Attachment>,
}

/// The mention, if any, at the start of a message.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum LeadingMention {
    None,
    Bot,
    OtherUser,
}

/// The message that a native reply references.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ReferencedMessage {
    pub author: Author,
    pub text: String,
    pub attachments: Vec<Attachment>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Attachment {
    /// The platform's id for the file.
    pub id: String,
    pub name: String,
    pub media_type: Option<String>,
    pub size_bytes: u64,
    /// Adapter-specific download location.
    pub source: String,
}
