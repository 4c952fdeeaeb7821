//! The outbound port for one chat workspace. Each call makes one attempt; the outbox handles retries.

use std::time::Duration;

use async_trait::async_trait;

use crate::domain::{
    AgentId, Attachment, Button, Channel, ChannelId, ChannelName, ChatAddress, File, IncomingMessage, MessageId,
    OutgoingMessage, Reaction, Time, UserId,
};

/// The part of an [`OutgoingMessage`] that fits in one platform message, rendered in the platform's markup.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct MessageChunk {
    pub author: Option<AgentId>,
    pub text: String,
    /// The only users that this chunk may notify.
    pub allowed_mentions: Vec<UserId>,
    pub reply_to: Option<MessageId>,
    pub buttons: Vec<Button>,
    pub file: Option<File>,
}

/// The range in which to search for a chunk that may already have been sent.
#[derive(Clone, Debug)]
pub struct SearchWindow {
    /// The earliest time at which the chunk could have been sent, by the local clock.
    pub since: Time,
    /// The last message known to precede the chunk. An identical message up to this one is not a match.
    pub after: Option<MessageId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Priority {
    /// A user is waiting for the call.
    High,
    /// An update such as a card edit, which yields to responses.
    Low,
    /// A progress update. It is skipped, returning `Ok`, if it would use rate limit capacity that a response may need.
    BestEffort,
}

/// Each message is user-facing, states the cause and the fix, and contains no token.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ChatError {
    /// The call can be retried. It may have taken effect despite the error.
    #[error("{message}")]
    Transient { message: String, retry_after: Option<Duration> },
    /// A permanent error: a retry cannot succeed without user intervention.
    #[error("{0}")]
    Rejected(String),
    /// The channel, thread or message does not exist.
    #[error("{0}")]
    NotFound(String),
}

pub type ChatResult<T> = Result<T, ChatError>;

#[async_trait]
pub trait Chat: Send + Sync {
    /// Splits `message` into one or more chunks. The first has `reply_to`; the last has the buttons and the file.
    async fn render_message(&self, message: &OutgoingMessage) -> ChatResult<Vec<MessageChunk>>;

    /// `key` is the chunk's idempotency key, identical on every attempt: at most 25 alphanumeric characters.
    async fn send_message(&self, address: &ChatAddress, chunk: &MessageChunk, key: &str) -> ChatResult<MessageId>;

    /// Searches `window` for an already delivered copy of `chunk`. Called before a chunk is resent.
    async fn find_sent_message(
        &self,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: &str,
        window: &SearchWindow,
    ) -> ChatResult<Option<MessageId>>;

    /// Replaces a message's text and buttons.
    async fn edit_message(
        &self,
        address: &ChatAddress,
        message_id: &MessageId,
        chunk: &MessageChunk,
        priority: Priority,
    ) -> ChatResult<()>;

    async fn delete_message(
        &self,
        address: &ChatAddress,
        message_id: &MessageId,
        author: Option<&AgentId>,
    ) -> ChatResult<()>;

    /// `address` is the location of the message. For a thread's root message, that is the channel's top level.
    async fn add_reaction(&self, address: &ChatAddress, message_id: &MessageId, reaction: Reaction) -> ChatResult<()>;

    /// Creates a thread on the root message `address.thread`. Succeeds if the thread already exists.
    async fn open_thread(&self, address: &ChatAddress, title: &str) -> ChatResult<()>;

    async fn rename_thread(&self, address: &ChatAddress, title: &str) -> ChatResult<()>;

    /// Shows a typing indicator for about 10 s, on platforms that support one.
    async fn send_typing(&self, address: &ChatAddress, agent: &AgentId);

    /// Waits until a progress message to `address` would not use rate limit capacity that a response may need.
    async fn wait_for_capacity(&self, address: &ChatAddress, author: Option<&AgentId>);

    /// Returns the thread's root message, then its latest messages that precede `before`, oldest first.
    async fn fetch_history(&self, address: &ChatAddress, before: &MessageId) -> ChatResult<Vec<IncomingMessage>>;

    /// Finds a channel by `name`, in the server of `context_channel` if given. Returns [`ChatError::NotFound`] if none
    /// matches.
    async fn find_channel(&self, name: &ChannelName, context_channel: Option<&ChannelId>) -> ChatResult<Channel>;

    /// Rejects an attachment larger than [`crate::domain::MAX_ATTACHMENT_BYTES`].
    async fn download_attachment(&self, attachment: &Attachment) -> ChatResult<Vec<u8>>;

    /// Returns a URL that opens `address` from outside the chat.
    async fn get_permalink(&self, address: &ChatAddress) -> ChatResult<String>;
}
