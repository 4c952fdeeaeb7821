//! Tasks and their lifecycle data, from assignment to outcome.

use serde::{Deserialize, Serialize};

use super::{
    AgentId, BranchName, Channel, Commit, FeedbackKey, IssueNumber, ItemId, ProjectId, ReplyTo, Review, RuntimeId,
    TaskNumber, ThreadId, Time, TranscriptEntry, User,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Task {
    pub number: TaskNumber,
    pub issue: Option<IssueNumber>,
    /// Set once the task has finished, so that a closed issue does not abort follow-up requests.
    pub ignores_issue_close: bool,
    pub title: String,
    pub kind: TaskKind,
    pub branch: String,
    /// `None` for a single-turn task, and for one that was assigned in format 1. The latter uses the default branch of
    /// `origin`.
    pub base: Option<TaskBase>,
    /// The runtime whose launcher hosts the checkout.
    pub runtime: RuntimeId,
    pub reviewer: Option<AgentId>,
    /// The lead's thread, which is notified of this task's outcome.
    pub parent: Option<ThreadId>,
    /// The task does not start until this issue is merged.
    pub blocked_by: Option<IssueNumber>,
    pub has_slot: bool,
    /// A checkout has been created at least once.
    pub has_started: bool,
    pub checkout_ready: bool,
    /// Open inbox items, oldest first. The result of a completed item is recorded in the transcript.
    pub items: Vec<WorkItem>,
    /// The `result` argument of the owner's last `inbox_complete` call.
    pub result: String,
    /// The submitted commit. Any later change to the files invalidates it, with its check result and review.
    pub submission: Option<Submission>,
    pub failed_checks: u32,
    /// One of the `failed_checks` also failed on the merge base. Has no meaning while `failed_checks` is 0.
    pub has_failed_baseline: bool,
    /// For display only. `Submission::check_passed` determines whether the submitted commit passed.
    pub last_check: Option<CommandRun>,
    pub pull_request: Option<PullRequest>,
    pub outcome: Option<TaskOutcome>,
    pub ended_at: Option<Time>,
    /// The text of the card when it was last sent.
    pub card: String,
    pub renamed: bool,
}

/// The branch that a task starts from and that its pull request targets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TaskBase {
    /// Resolved at assignment. Afterwards it changes only with the base of the task's pull request.
    pub branch: BranchName,
    /// The repository's default branch at assignment, if it was known. For display only.
    pub default_branch: Option<BranchName>,
}

impl Task {
    pub fn get_base_branch(&self) -> Option<&BranchName> {
        self.base.as_ref().map(|base| &base.branch)
    }

    pub fn set_base_branch(&mut self, branch: BranchName) {
        self.base = Some(TaskBase { branch, default_branch: self.base.take().and_then(|base| base.default_branch) });
    }

    /// Returns `#142`, or `T7` for a task without an issue.
    pub fn format_label(&self) -> String {
        self.issue.map_or_else(|| format!("T{}", self.number), |issue| format!("#{issue}"))
    }

    /// Returns a heading such as `Issue #142: Dark mode`.
    pub fn format_heading(&self) -> String {
        let prefix = match (&self.kind, self.issue) {
            (TaskKind::Review { .. }, _) => "PR ",
            (_, Some(_)) => "Issue ",
            (_, None) => "",
        };
        format!("{prefix}{}: {}", self.format_label(), self.title)
    }

    pub fn get_open_pull_request(&self) -> Option<&PullRequest> {
        self.pull_request.as_ref().filter(|pull_request| pull_request.state == PullRequestState::Open)
    }

    pub fn get_merged_pull_request(&self) -> Option<&PullRequest> {
        self.pull_request.as_ref().filter(|pull_request| pull_request.state == PullRequestState::Merged)
    }

    /// Returns the issue that finishes this task if it is closed on GitHub.
    pub fn get_watched_issue(&self) -> Option<IssueNumber> {
        self.issue.filter(|_| self.outcome.is_none() && !self.ignores_issue_close)
    }

    /// Returns true if a change on the forge could affect this task.
    pub fn should_poll_forge(&self) -> bool {
        self.get_open_pull_request().is_some() || self.get_watched_issue().is_some() || self.blocked_by.is_some()
    }

    /// Returns the newest item assigned to `agent`.
    pub fn find_assigned_item(&self, agent: &AgentId) -> Option<&WorkItem> {
        self.items.iter().rfind(|item| item.assignee == *agent)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum TaskKind {
    #[default]
    Build,
    /// One read-only turn, without a checkout.
    SingleTurn,
    /// Reviews an existing pull request. Code from a fork does not run until a user approves.
    Review { can_run_commands: bool },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TaskState {
    NeedsHuman,
    InReview,
    Working,
    Queued,
    Complete,
    Failed,
    Cancelled,
}

impl TaskState {
    pub const OPEN: [TaskState; 4] = [Self::NeedsHuman, Self::InReview, Self::Working, Self::Queued];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NeedsHuman => "needs human",
            Self::InReview => "in review",
            Self::Working => "working",
            Self::Queued => "queued",
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum TaskOutcome {
    Complete,
    /// Closed without finishing its steps. The text completes "closed by": a user's name, `GitHub` or `its merge`.
    Closed(String),
    Failed(String),
    Cancelled,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct WorkItem {
    pub id: ItemId,
    pub assignee: AgentId,
    pub kind: WorkItemKind,
    pub acknowledged: bool,
    pub reminded: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum WorkItemKind {
    Work,
    Review,
    HandOff { from: AgentId },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Submission {
    pub commit_summary: CommitSummary,
    pub check_passed: bool,
    pub review: Option<Review>,
}

/// A commit that is stored on the task's branch in the project's repository, with its diff statistics.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CommitSummary {
    pub commit: Commit,
    /// The merge base with the base branch.
    pub base: Commit,
    pub files: u32,
    pub added: u32,
    pub removed: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct CommandRun {
    pub command: String,
    pub passed: bool,
    pub seconds: u64,
    /// The tail of the command's output.
    pub output: String,
}

impl CommandRun {
    /// Creates a failed run for a built-in validation. `command` lets a user reproduce the finding.
    pub fn from_failure(command: &str, output: &str) -> Self {
        CommandRun { command: command.to_owned(), passed: false, seconds: 0, output: output.to_owned() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PullRequest {
    pub number: IssueNumber,
    pub url: String,
    pub state: PullRequestState,
    /// The last commit pushed to the pull request.
    pub commit: Commit,
    /// The keys of feedback already sent to the builder, for deduplication.
    pub handled_feedback_keys: Vec<FeedbackKey>,
    pub feedback_rounds: u32,
}

impl PullRequest {
    /// Returns true if a failed GitHub check or a merge conflict was reported for `commit`.
    pub fn has_failure_for_commit(&self, commit: &Commit) -> bool {
        self.handled_feedback_keys.iter().any(|key| key.get_failed_commit() == Some(commit))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum PullRequestState {
    Open,
    Merged,
    Closed,
}

/// A request to create a task. The task is created after its project, base and issue are resolved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Assignment {
    pub project: ProjectId,
    pub source: TaskSource,
    pub agent: Option<AgentId>,
    pub blocked_by: Option<IssueNumber>,
    /// The requested base. `None` selects the project's.
    pub base: Option<BranchName>,
    pub single_turn: bool,
    pub requester: Option<User>,
    pub reply_to: ReplyTo,
    pub parent: Option<ThreadId>,
    /// Set if the `parent` thread is private. The task then counts as requested in this channel.
    pub parent_private_channel: Option<Channel>,
    /// The initial value of `Thread::exchanges`.
    pub exchanges: u32,
    /// The request is too old to start without confirmation.
    pub stale: bool,
    /// The attachments of the request, and the message that it replied to.
    pub context: Vec<TranscriptEntry>,
}

impl Assignment {
    /// Returns true if the task's thread would show text from the chat, rather than only an issue.
    pub fn has_own_text(&self) -> bool {
        matches!(self.source, TaskSource::Description { .. }) || !self.context.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum TaskSource {
    Issue(IssueNumber),
    /// A free-text description. `referenced_issue` is fetched as context for the agent; the task is not linked to that
    /// issue and does not close it.
    Description {
        entry: TranscriptEntry,
        referenced_issue: Option<IssueNumber>,
    },
}
