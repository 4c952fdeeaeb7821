//! Outgoing chat messages, their buttons, and command replies.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{AgentId, CallerId, ChatContext, InputRequestId, MessageId, RichText, ThreadId, User};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct OutgoingMessage {
    /// `None` if the orchestrator is the author.
    pub author: Option<AgentId>,
    pub text: RichText,
    /// The message to reference as a native reply, on platforms that support replies.
    pub reply_to: Option<MessageId>,
    /// In a DM that is a single session, the root message under which this response is threaded.
    pub threading: Option<Threading>,
    pub buttons: Vec<Button>,
    pub file: Option<File>,
    /// The number of chunks that were delivered before the platform rejected the next one.
    pub delivered_chunk_count: usize,
    /// Send the full text in as many chunks as needed, instead of truncating it and attaching it as a file.
    #[serde(skip)]
    pub disable_truncation: bool,
}

impl OutgoingMessage {
    pub fn new(text: impl Into<RichText>) -> Self {
        OutgoingMessage { text: text.into(), ..OutgoingMessage::default() }
    }

    pub fn from_agent(agent: &AgentId, text: impl Into<RichText>) -> Self {
        OutgoingMessage { author: Some(agent.clone()), ..OutgoingMessage::new(text) }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Threading {
    pub root: MessageId,
    pub first_chunk_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: String,
    #[serde(with = "base64_text")]
    #[cfg_attr(test, schemars(with = "String"))]
    pub content: Vec<u8>,
}

mod base64_text {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Button {
    pub id: ButtonId,
    /// At most 75 characters.
    pub label: String,
    pub style: ButtonStyle,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum ButtonStyle {
    Primary,
    Ordinary,
    Danger,
}

/// Sent to the platform in its `Display` format, and returned in the click event.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ButtonId {
    pub thread: ThreadId,
    pub input_request: InputRequestId,
    pub index: usize,
}

impl fmt::Display for ButtonId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.thread, self.input_request, self.index)
    }
}

impl FromStr for ButtonId {
    type Err = std::num::ParseIntError;

    fn from_str(id: &str) -> Result<Self, Self::Err> {
        let mut fields = id.splitn(3, ':');
        let mut next_field = || fields.next().unwrap_or_default();
        Ok(ButtonId {
            thread: ThreadId(next_field().parse()?),
            input_request: InputRequestId(next_field().parse()?),
            index: next_field().parse()?,
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct ButtonClick {
    pub button: ButtonId,
    pub user: User,
    pub origin: ChatContext,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Reaction {
    /// 👀: the message is queued behind the running turn.
    Queued,
    /// 🤐: the thread is disengaged.
    Muted,
}

/// The outcome of a request, in increasing order of severity.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum ReplyStatus {
    #[default]
    Ok,
    /// The request is stored and will be executed, but has no result yet.
    Pending,
    Error,
}

/// The reply to a command or a button click.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub status: ReplyStatus,
    pub message: OutgoingMessage,
    /// The structured form of the reply for `--json`, or null.
    pub data: serde_json::Value,
}

impl Reply {
    pub fn ok(text: impl Into<RichText>) -> Self {
        Reply { message: OutgoingMessage::new(text), ..Reply::default() }
    }

    pub fn from_error(text: impl Into<RichText>) -> Self {
        Reply { status: ReplyStatus::Error, ..Reply::ok(text) }
    }

    pub fn pending(text: impl Into<RichText>) -> Self {
        Reply { status: ReplyStatus::Pending, ..Reply::ok(text) }
    }

    /// Merges the replies of a command that performed several operations. The result has the most severe `status`.
    pub fn from_replies(mut replies: Vec<Reply>) -> Self {
        if replies.len() == 1 {
            return replies.remove(0);
        }
        let status = replies.iter().map(|reply| reply.status).max().unwrap_or_default();
        let (lines, data): (Vec<_>, Vec<_>) = replies.into_iter().map(|reply| (reply.message.text, reply.data)).unzip();
        Reply { status, message: OutgoingMessage::new(RichText::from_lines(lines)), data: data.into() }
    }

    pub fn with_data(self, data: impl Serialize) -> Self {
        Reply { data: serde_json::to_value(data).expect("the maps in `data` have string keys"), ..self }
    }
}

/// The recipient of a reply: `caller`, privately, while it is still waiting, and otherwise `origin`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ReplyTo {
    pub caller: Option<CallerId>,
    pub origin: Option<ChatContext>,
    /// The message that contained the command.
    pub message_id: Option<MessageId>,
    /// A background worker produces the reply. If the caller has disconnected by then, the reply is posted instead of
    /// dropped.
    pub is_deferred: bool,
}
