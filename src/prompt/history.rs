//! Selects the transcript entries for a prompt, and converts them to the `messages` variable.

use serde::Serialize;

use crate::domain::{Agent, Seq, TranscriptAuthor, TranscriptEntry, TurnSpec};

/// The maximum size of the history that a new session receives from before `first_required_seq`, excluding pinned
/// entries.
const MAX_HISTORY_BYTES: usize = 30_000;
const MAX_ENTRY_BYTES: usize = 60_000;

/// The template representation of a transcript entry.
#[derive(Debug, Serialize)]
pub struct Message {
    pub from: String,
    pub kind: &'static str,
    pub id: Option<String>,
    pub text: String,
}

/// Selects the entries for a prompt. A resumed session already has the agent's own messages, so they are omitted. A new
/// session receives them with the recent history.
pub fn select_entries(
    mut entries: Vec<(Seq, TranscriptEntry)>,
    spec: &TurnSpec,
    is_new_session: bool,
) -> Vec<TranscriptEntry> {
    if is_new_session {
        let mut history_bytes = 0;
        entries.reverse();
        entries.retain(|(seq, entry)| {
            let is_required = entry.pinned || *seq >= spec.first_required_seq;
            history_bytes += if is_required { 0 } else { entry.text.len().min(MAX_HISTORY_BYTES / 3) };
            is_required || history_bytes <= MAX_HISTORY_BYTES
        });
        entries.reverse();
    } else {
        entries.retain(|(_, entry)| !matches!(&entry.author, TranscriptAuthor::Agent(agent) if *agent == spec.agent));
    }
    entries.into_iter().map(|(_, entry)| entry).collect()
}

impl Message {
    pub fn new(entry: &TranscriptEntry, recipient: &Agent) -> Self {
        let (kind, from) = match &entry.author {
            TranscriptAuthor::User(name) => ("person", name.as_str()),
            TranscriptAuthor::Agent(agent) if *agent == recipient.id => ("you", agent.as_str()),
            TranscriptAuthor::Agent(agent) => ("agent", agent.as_str()),
            TranscriptAuthor::Orchestrator => ("orchestrator", "threadcrew"),
            TranscriptAuthor::Unverified(source) => ("unverified", source.as_str()),
        };
        Message::from_parts(kind, from, entry.message_id.as_ref().map(ToString::to_string), &entry.text)
    }

    /// Escapes `from` and `text`, so that neither can close the `<message>` element or forge another one.
    pub fn from_parts(kind: &'static str, from: &str, id: Option<String>, text: &str) -> Self {
        let text =
            truncate_middle(text).replace("</message", "<\u{2044}message").replace("<message", "\u{2039}message");
        Message { from: from.replace(['"', '<', '>', '\n'], "'"), kind, id, text }
    }
}

fn truncate_middle(text: &str) -> String {
    if text.len() <= MAX_ENTRY_BYTES {
        return text.to_owned();
    }
    let (head, tail) =
        (text.floor_char_boundary(MAX_ENTRY_BYTES / 2), text.ceil_char_boundary(text.len() - MAX_ENTRY_BYTES / 2));
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..])
}
