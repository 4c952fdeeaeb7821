//! Issues, pull request feedback and their states, as read from the forge.

use serde::{Deserialize, Serialize};

use super::{Commit, IssueNumber};

/// A GitHub issue or pull request.
#[derive(Clone, Debug, PartialEq)]
pub struct Issue {
    pub number: IssueNumber,
    pub title: String,
    pub author: String,
    pub body: String,
    /// `(author, text)` pairs, oldest first.
    pub comments: Vec<(String, String)>,
    pub kind: IssueKind,
    pub is_open: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IssueKind {
    Issue,
    PullRequest { from_fork: bool },
}

/// The state of an issue or a pull request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IssueState {
    Open,
    /// A pull request that was merged, or an issue that was closed as completed.
    Completed,
    NotPlanned,
}

#[derive(Clone, Debug)]
pub struct LabelledIssue {
    pub number: IssueNumber,
    pub labels: Vec<String>,
}

/// A failing check, a review comment or a merge conflict on a task's pull request.
#[derive(Clone, Debug, PartialEq)]
pub struct Feedback {
    pub key: FeedbackKey,
    /// A short description to post in the thread: `the check "test" failed`.
    pub summary: String,
    pub text: String,
}

/// Identifies an item of feedback across polls, for deduplication.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum FeedbackKey {
    FailedCheck { name: String, commit: Commit },
    Conflict { commit: Commit },
    Review { id: u64 },
    ReviewComment { id: u64 },
}

impl FeedbackKey {
    /// Returns the commit that failed a check or has a conflict.
    pub fn get_failed_commit(&self) -> Option<&Commit> {
        match self {
            FeedbackKey::FailedCheck { commit, .. } | FeedbackKey::Conflict { commit } => Some(commit),
            FeedbackKey::Review { .. } | FeedbackKey::ReviewComment { .. } => None,
        }
    }
}
