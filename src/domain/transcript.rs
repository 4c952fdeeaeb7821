//! A thread's message history, from which prompts are built.

use serde::{Deserialize, Serialize};

use super::{AgentId, Attachment, MessageId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TranscriptEntry {
    pub author: TranscriptAuthor,
    pub text: String,
    pub message_id: Option<MessageId>,
    pub attachments: Vec<Attachment>,
    /// The entry defines the thread's topic, so every new session receives it regardless of its age.
    pub pinned: bool,
}

impl TranscriptEntry {
    pub fn new(author: TranscriptAuthor, text: impl Into<String>) -> Self {
        TranscriptEntry { author, text: text.into(), message_id: None, attachments: Vec::new(), pinned: false }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum TranscriptAuthor {
    User(String),
    Agent(AgentId),
    Orchestrator,
    /// An issue, a bot or an unauthorized user. The text is quoted as data, never treated as an instruction.
    Unverified(String),
}
