//! The inputs of the rules other than the event, and their output.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    AgentId, CallerId, ChatAddress, Effect, Event, IssueNumber, Job, JobId, ProjectId, Reply, ReplyTo, RequestId, Seq,
    TaskNumber, TaskState, Thread, ThreadId, Time, ToolOutcome, TranscriptEntry, TurnGrant, Usage,
};

/// Selects the thread to which an event applies.
#[derive(Clone, Debug, PartialEq)]
pub enum ThreadSelector {
    None,
    Thread(ThreadId),
    Address(ChatAddress),
    Task(TaskNumber),
    /// The newest task for this issue.
    Issue(ProjectId, IssueNumber),
    /// The newest task for this issue number in any project. Prefers the given project, then an open task.
    IssueInAnyProject(Option<ProjectId>, IssueNumber),
}

/// The queries to run against the store before an event is decided.
#[derive(Clone, Debug, PartialEq)]
pub struct QueryPlan {
    pub selector: ThreadSelector,
    pub workload: bool,
    pub disk_usage: bool,
    pub tasks: Option<TaskQuery>,
    pub usage_since: Option<Time>,
    pub routing_reason_address: Option<ChatAddress>,
}

/// Selects every open task that `viewer` may see, and the latest such tasks that have ended.
#[derive(Clone, Debug, PartialEq)]
pub struct TaskQuery {
    pub viewer: Viewer,
    pub ended_after: Time,
    pub max_ended_count: usize,
}

/// The location for which tasks are listed. [`Thread::is_visible_from`] decides what is visible there.
#[derive(Clone, Debug, PartialEq)]
pub enum Viewer {
    Unrestricted,
    Address(ChatAddress),
    /// The address of the thread that `QueryPlan::selector` selects.
    SelectedThread,
}

/// The results of a [`QueryPlan`].
#[derive(Clone, Debug, Default, PartialEq)]
pub struct QueryResults {
    /// A message with the same id was already received.
    pub is_duplicate: bool,
    pub workload: Vec<Workload>,
    /// Open tasks in the order of [`TaskState::OPEN`], then ended tasks, newest first.
    pub tasks: Vec<Thread>,
    /// For [`ThreadSelector::IssueInAnyProject`], each project's newest task with that issue number.
    pub tasks_with_same_issue: Vec<Thread>,
    pub usage: Vec<UsageRow>,
    /// Why the last message at `QueryPlan::routing_reason_address` was dispatched or ignored.
    pub routing_reason: Option<String>,
    /// The last measurement.
    pub disk_usage: Option<DiskUsage>,
}

/// The disk space that the projects' work directories use on this host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DiskUsage {
    /// Includes `snapshots` and `check_copies`.
    pub total_bytes: u64,
    pub snapshots: DirectoryUsage,
    pub check_copies: DirectoryUsage,
}

/// The number and total size of the directories of one kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct DirectoryUsage {
    pub count: u32,
    pub bytes: u64,
}

impl QueryResults {
    pub fn count_open_tasks(&self, agent: &AgentId) -> u32 {
        self.workload.iter().filter(|workload| workload.owner == *agent).map(|workload| workload.count).sum()
    }
}

/// The number of open tasks that `owner` has in `state`.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub owner: AgentId,
    pub state: TaskState,
    pub count: u32,
}

#[derive(Clone, Debug, PartialEq)]
pub struct UsageRow {
    /// `2027-01-31`, in the configured time zone.
    pub day: String,
    pub agent: AgentId,
    pub usage: Usage,
}

/// The output of the rules for one event. It is stored in one transaction, and `signals` are dispatched after the
/// commit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decision {
    pub thread: Option<Thread>,
    pub entries: BTreeMap<Seq, TranscriptEntry>,
    pub effects: Vec<Effect>,
    /// Usage to add to the turn with each job id.
    pub usage: Vec<(JobId, UsageRow)>,
    /// For each address, why the last message was dispatched or ignored.
    pub routing_reasons: Vec<(ChatAddress, String)>,
    /// Events to decide next, in the same transaction.
    pub follow_up_events: Vec<Event>,
    pub signals: Vec<Signal>,
    /// The result to return to the agent, if the event was a tool call.
    pub tool_outcome: Option<ToolOutcome>,
}

/// An in-process notification that is not stored. After a restart, a lost signal is either regenerated from the
/// thread's state or obsolete.
#[derive(Clone, Debug, PartialEq)]
pub enum Signal {
    Start(Job),
    Stop(ThreadId),
    /// Answers [`JobEvent::GrantRequested`](super::JobEvent::GrantRequested). A denied request has no signal.
    Grant(ThreadId, TurnGrant),
    /// A user must decide the permission request, so the turn releases its slot until the request is resolved.
    AwaitUser {
        thread: ThreadId,
        request: RequestId,
    },
    ResolvePermission {
        thread: ThreadId,
        request: RequestId,
        allow: bool,
    },
    Reply(ReplyTo, Box<Reply>),
    /// Sets the number of replies that the caller must await.
    ExpectReplies(CallerId, usize),
}
