//! Side effects requested by a decision. They are stored with the decision and deleted after execution.

use serde::{Deserialize, Serialize};

use super::{
    AgentId, Assignment, Attachment, ChannelId, ChannelName, ChatAddress, Checkout, InputRequestId, JobId, MessageId,
    OutgoingMessage, Reaction, ReplyTo, WorkspaceId,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum Effect {
    Post {
        destination: Destination,
        message: OutgoingMessage,
        kind: MessageKind,
    },
    Edit {
        address: ChatAddress,
        message_id: MessageId,
        message: OutgoingMessage,
    },
    Delete {
        address: ChatAddress,
        message_id: MessageId,
        author: Option<AgentId>,
    },
    React {
        address: ChatAddress,
        message_id: MessageId,
        reaction: Reaction,
    },
    OpenThread {
        address: ChatAddress,
        title: String,
    },
    Rename {
        address: ChatAddress,
        title: String,
    },
    ReadHistory {
        address: ChatAddress,
        before: MessageId,
    },
    /// Attachment URLs expire, so attachments are downloaded on receipt.
    Download {
        workspace: WorkspaceId,
        attachment: Attachment,
    },
    ResolveAssignment(Box<Assignment>),
    ShowDiff {
        checkout: Checkout,
        label: String,
        reply_to: ReplyTo,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum Destination {
    Address(ChatAddress),
    /// The top level of a channel that is looked up by name.
    Named {
        workspace: WorkspaceId,
        name: ChannelName,
        /// Selects the server to search if the bot is a member of several.
        context_channel: Option<ChannelId>,
        /// If no channel matches `name`, post in `context_channel` instead.
        optional: bool,
    },
}

impl Destination {
    pub fn get_workspace(&self) -> &WorkspaceId {
        match self {
            Destination::Address(address) => &address.workspace,
            Destination::Named { workspace, .. } => workspace,
        }
    }
}

/// The kind of an outgoing message, which determines how its delivery result is handled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum MessageKind {
    Thread,
    InputRequest(InputRequestId),
    Progress(JobId),
    Card,
    Summary,
    Digest,
    /// A command reply, or a notice that another message could not be delivered.
    Reply,
}

/// Effects in one partition of one thread execute in order. Partitions never block each other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OutboxPartition {
    Messages,
    /// Edits, reactions and progress messages, which must not delay a response.
    Updates,
    Reads,
}

impl OutboxPartition {
    /// The name is part of stored keys.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Messages => "messages",
            Self::Updates => "updates",
            Self::Reads => "reads",
        }
    }
}

impl Effect {
    /// Returns a label for log lines, which must not contain message content.
    pub fn describe_kind(&self) -> &'static str {
        match self {
            Effect::Post { .. } => "a post",
            Effect::Edit { .. } => "an edit",
            Effect::Delete { .. } => "a deletion",
            Effect::React { .. } => "a reaction",
            Effect::OpenThread { .. } => "a new thread",
            Effect::Rename { .. } => "a rename",
            Effect::ReadHistory { .. } => "a thread's history",
            Effect::Download { .. } => "a download",
            Effect::ResolveAssignment(_) => "an assignment",
            Effect::ShowDiff { .. } => "a diff",
        }
    }

    pub fn get_partition(&self) -> OutboxPartition {
        match self {
            Effect::Post { kind: MessageKind::Progress(_), .. } => OutboxPartition::Updates,
            Effect::Post { .. } | Effect::OpenThread { .. } => OutboxPartition::Messages,
            Effect::Edit { .. } | Effect::Delete { .. } | Effect::React { .. } | Effect::Rename { .. } => {
                OutboxPartition::Updates
            }
            Effect::ReadHistory { .. }
            | Effect::Download { .. }
            | Effect::ResolveAssignment(_)
            | Effect::ShowDiff { .. } => OutboxPartition::Reads,
        }
    }
}
