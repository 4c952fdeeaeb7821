//! Specifications of the jobs that the rules start, and the results of those jobs.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    AgentId, BranchName, ChatAddress, CommandRun, Commit, CommitSummary, IssueNumber, ItemId, JobId, ProjectId, Review,
    RuntimeId, Seq, SessionHandle, ThreadId, Time, TurnReason, WorkItemKind,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub thread: ThreadId,
    pub id: JobId,
    /// The task's label, for logs.
    pub task: Option<String>,
    pub spec: JobSpec,
    /// Where the job shows its progress. `None` if it shows none.
    pub progress_address: Option<ChatAddress>,
    /// The job was cancelled before the process restarted, so it only needs to clean up.
    pub cancel_requested: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobSpec {
    Turn(Box<TurnSpec>),
    Checkout(Checkout, CheckoutOperation),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CheckoutOperation {
    Prepare,
    Check {
        message: String,
    },
    Commit {
        message: String,
    },
    /// Without `should_merge_base`, the newest base is merged only into a pushed branch that conflicts with it.
    SyncBranch {
        should_merge_base: bool,
    },
    Publish(Box<PullRequestDraft>),
    CleanUp {
        message: String,
    },
    ReleaseResources,
}

/// Identifies a task's clone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Checkout {
    pub thread: ThreadId,
    pub project: ProjectId,
    pub runtime: RuntimeId,
    pub branch: String,
    /// The branch of [`Task::base`](super::Task::base).
    pub base: Option<BranchName>,
    /// If set, the branch starts from this pull request instead of `base`.
    pub source_pull_request: Option<IssueNumber>,
    /// The open pull request that contains the task's own commits.
    pub open_pull_request: Option<IssueNumber>,
    /// The task's pull request, if it was merged.
    pub merged_pull_request: Option<IssueNumber>,
    /// The last commit pushed to the task's pull request, if that pull request was merged.
    pub merged_commit: Option<Commit>,
    /// If false, `setup` and `check` do not run, and the files in `copy` are not copied into the clone.
    pub can_run_commands: bool,
}

impl Checkout {
    /// Returns the pull request whose base on the forge takes precedence over `base`.
    pub fn get_pull_request(&self) -> Option<IssueNumber> {
        self.source_pull_request.or(self.open_pull_request).or(self.merged_pull_request)
    }
}

/// What an agent does with a task's files in one turn.
#[derive(Clone, Debug, PartialEq)]
pub enum CheckoutUsage {
    Read,
    /// Modifies the task's checkout.
    Build,
    /// Builds and tests this submitted commit, in the copy in which the check ran.
    ReviewCommit(Commit),
    /// Builds and tests work that has not been submitted, in a copy of the task's checkout.
    ReviewWorkingTree,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PullRequestDraft {
    pub commit: Commit,
    pub title: String,
    /// The builder's description of its changes.
    pub result: String,
    /// The check command that passed on `commit`.
    pub check: Option<String>,
    pub review: Option<Review>,
    pub closes: Option<IssueNumber>,
    pub thread: Option<ChatAddress>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TurnSpec {
    pub agent: AgentId,
    pub project: ProjectId,
    pub address: Option<ChatAddress>,
    /// If `None`, the agent gets a read-only copy of the project's tracked files.
    pub checkout: Option<Checkout>,
    /// Identifies the users who can read the thread. `None` for a public channel of the default workspace.
    pub audience: Option<String>,
    pub access: Access,
    /// The turn's changes never reach the checkout.
    pub discard_changes: bool,
    /// After the turn, report whether the files differ from `baseline`, or from the branch's base if it is `None`.
    pub detect_changes: bool,
    pub baseline: Option<Commit>,
    pub handle: Option<SessionHandle>,
    /// The session has not completed a turn yet.
    pub is_first_turn: bool,
    /// The session has not received the entries after `watermark`, up to and including `last_prompt_seq`.
    pub watermark: Seq,
    pub first_required_seq: Seq,
    pub last_prompt_seq: Seq,
    /// Report [`JobEvent::Started`](super::JobEvent::Started) even if the session was resumed.
    pub report_start: bool,
    pub remaining_time: Option<Duration>,
    pub prompt_context: PromptContext,
}

/// Permits a turn to start, or to continue after its agent has spent the previous allowance.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TurnGrant {
    /// The most that the agent may spend until the next grant. `None` if no cost limit applies.
    pub allowance_usd: Option<f64>,
    /// The cumulative cost of the agent's session.
    pub session_usd: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    ReadOnly,
    Write,
}

/// The state of the thread from which the variables of the prompt templates are built.
#[derive(Clone, Debug, PartialEq)]
pub struct PromptContext {
    pub reason: TurnReason,
    pub interrupted: bool,
    pub is_closing_turn: bool,
    pub remaining_exchanges: u32,
    /// The other agents that this agent may mention.
    pub peers: Vec<PeerAgent>,
    pub task: Option<TaskPromptContext>,
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PeerAgent {
    pub name: AgentId,
    pub role: &'static str,
    pub description: String,
    pub is_participant: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TaskPromptContext {
    pub heading: String,
    pub branch: String,
    pub finished: bool,
    pub single_turn: bool,
    /// The code is from a fork, and no user has approved running it.
    pub is_untrusted: bool,
    pub item: Option<ItemId>,
    pub item_kind: Option<WorkItemKind>,
    /// The commit under review.
    pub submission: Option<CommitSummary>,
    pub check_passed: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobResult {
    Turn(TurnResult),
    /// `notice` describes an unexpected start commit.
    Prepared {
        notice: Option<String>,
    },
    /// `run` is `None` if the project has no check command or no files changed.
    Checked {
        commit_summary: CommitSummary,
        run: Option<CommandRun>,
        /// The failed run of the same check on `commit_summary.base`. `None` if it passed or did not run.
        baseline: Option<CommandRun>,
    },
    Committed(CommitSummary),
    BranchSynced,
    Published {
        number: IssueNumber,
        url: String,
        commit: Commit,
    },
    CleanedUp,
    ResourcesReleased,
    /// `message` is a user-facing error message. `output` is the tail of the failed command's output.
    Failed {
        message: String,
        output: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TurnResult {
    pub response: String,
    /// The prompt was sent and remains in the session's history.
    pub prompted: bool,
    /// The turn was cancelled before it finished, by the rules or by a time or cost limit.
    pub stopped: bool,
    /// The turn did not start, because it got no [`TurnGrant`].
    pub deferred: bool,
    pub seconds: f64,
    /// The files differ from `TurnSpec::baseline`.
    pub changed: bool,
    pub error: Option<TurnError>,
}

/// Each message describes the failure, and completes a sentence that starts with the agent's name.
#[derive(Clone, Debug, PartialEq)]
pub enum TurnError {
    /// The agent is not installed or not logged in, so a retry cannot succeed. The message includes the fix.
    Fatal(String),
    /// The model rejected the prompt, so the prompt is not retried.
    Rejected(String),
    /// The model provider reported a rate or usage limit, without a reset time.
    RateLimited(String),
    /// The account has used its quota until `resets_at`, which is unvalidated.
    UsageLimit { description: String, resets_at: Time },
    /// The agent crashed, stalled or returned an error. A retry may succeed.
    Retryable(String),
    /// The agent's execution environment became unavailable. This does not count as a failure of the agent.
    Interrupted(String),
}

/// How the session for a turn was obtained.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionOrigin {
    /// The session was still running, or was resumed with its history.
    Resumed,
    Created,
    /// The previous session could not be resumed, so a new one was created.
    Recreated,
}
