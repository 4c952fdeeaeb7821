//! The variables of the prompt templates.
//!
//! Users' templates refer to these field and variant names. The types contain no stored or internal type, so that those
//! can change independently.

use serde::Serialize;

use super::history::Message;
use crate::domain::{CommitSummary, ItemId, PeerAgent, TaskPromptContext, TurnReason, WorkItemKind};

/// The field names of [`Variables`].
pub const VARIABLE_NAMES: [&str; 17] = [
    "name",
    "role",
    "persona",
    "project",
    "check",
    "files",
    "read_only",
    "discard_changes",
    "fresh",
    "messages",
    "cause",
    "interrupted",
    "closing",
    "exchanges_left",
    "others",
    "task",
    "notes",
];

/// The variables available to both templates.
#[derive(Serialize)]
pub struct Variables<'a> {
    pub name: &'a str,
    pub role: &'static str,
    pub persona: &'a str,
    pub project: &'a str,
    pub check: Option<&'a str>,
    pub files: &'a str,
    pub read_only: bool,
    pub discard_changes: bool,
    /// The session is new.
    pub fresh: bool,
    pub messages: &'a [Message],
    pub cause: CauseVariable<'a>,
    pub interrupted: bool,
    /// The exchange limit is reached, so the thread pauses after this turn.
    pub closing: bool,
    pub exchanges_left: u32,
    pub others: Vec<PeerVariable<'a>>,
    pub task: Option<TaskVariable<'a>>,
    pub notes: &'a [String],
}

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum CauseVariable<'a> {
    Message,
    Assignment,
    HandOff { from: &'a str },
    Answer { from: &'a str },
    Review,
    Changes { from: &'a str },
    CheckFailed,
    Feedback,
    PickedUp,
    Reminder,
    Continue,
}

impl<'a> From<&'a TurnReason> for CauseVariable<'a> {
    fn from(reason: &'a TurnReason) -> Self {
        match reason {
            TurnReason::Message => Self::Message,
            TurnReason::Assignment => Self::Assignment,
            TurnReason::HandOff { from } => Self::HandOff { from: from.as_str() },
            TurnReason::Answer { from } => Self::Answer { from: from.as_str() },
            TurnReason::Review => Self::Review,
            TurnReason::Changes { from } => Self::Changes { from: from.as_str() },
            TurnReason::CheckFailed => Self::CheckFailed,
            TurnReason::Feedback => Self::Feedback,
            TurnReason::PickedUp => Self::PickedUp,
            TurnReason::Reminder => Self::Reminder,
            TurnReason::Continue => Self::Continue,
        }
    }
}

#[derive(Serialize)]
pub struct PeerVariable<'a> {
    name: &'a str,
    role: &'static str,
    description: &'a str,
    present: bool,
}

impl<'a> From<&'a PeerAgent> for PeerVariable<'a> {
    fn from(peer: &'a PeerAgent) -> Self {
        PeerVariable {
            name: peer.name.as_str(),
            role: peer.role,
            description: &peer.description,
            present: peer.is_participant,
        }
    }
}

#[derive(Serialize)]
pub struct TaskVariable<'a> {
    heading: &'a str,
    branch: &'a str,
    finished: bool,
    one_run: bool,
    unvetted: bool,
    item: Option<&'a str>,
    item_kind: Option<ItemKindVariable<'a>>,
    candidate: Option<CandidateVariable<'a>>,
    check_passed: bool,
}

impl<'a> From<&'a TaskPromptContext> for TaskVariable<'a> {
    fn from(task: &'a TaskPromptContext) -> Self {
        TaskVariable {
            heading: &task.heading,
            branch: &task.branch,
            finished: task.finished,
            one_run: task.single_turn,
            unvetted: task.is_untrusted,
            item: task.item.as_ref().map(ItemId::as_str),
            item_kind: task.item_kind.as_ref().map(Into::into),
            candidate: task.submission.as_ref().map(Into::into),
            check_passed: task.check_passed,
        }
    }
}

#[derive(Serialize)]
enum ItemKindVariable<'a> {
    Work,
    Review,
    HandOff { from: &'a str },
}

impl<'a> From<&'a WorkItemKind> for ItemKindVariable<'a> {
    fn from(kind: &'a WorkItemKind) -> Self {
        match kind {
            WorkItemKind::Work => Self::Work,
            WorkItemKind::Review => Self::Review,
            WorkItemKind::HandOff { from } => Self::HandOff { from: from.as_str() },
        }
    }
}

#[derive(Serialize)]
struct CandidateVariable<'a> {
    commit: &'a str,
    base: &'a str,
    files: u32,
    added: u32,
    removed: u32,
}

impl<'a> From<&'a CommitSummary> for CandidateVariable<'a> {
    fn from(summary: &'a CommitSummary) -> Self {
        CandidateVariable {
            commit: summary.commit.as_str(),
            base: summary.base.as_str(),
            files: summary.files,
            added: summary.added,
            removed: summary.removed,
        }
    }
}
