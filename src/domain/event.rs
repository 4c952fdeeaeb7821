//! Events: the only way in which external changes reach the rules.

use super::{
    Action, AddressScope, AgentId, Assignment, BranchName, ButtonClick, CallerId, Channel, CheckoutPhase,
    CommandRequest, Feedback, Host, IncomingMessage, Issue, IssueNumber, JobId, JobResult, MessageId, MessageKind,
    OutgoingMessage, ProjectId, Reply, ReplyTo, RequestId, RichText, RuntimeId, SessionHandle, SessionOrigin, TaskBase,
    ThreadId, Time, ToolCall, TranscriptEntry, Usage, User, WorkspaceId,
};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    MessageReceived(Box<IncomingMessage>),
    CommandInvoked(Box<CommandRequest>),
    ButtonClicked(ButtonClick, CallerId),
    /// An open issue has the project's configured `label`.
    IssueLabelled(ProjectId, IssueNumber),
    /// The result of [`Effect::ResolveAssignment`](super::Effect::ResolveAssignment). The error is a user-facing
    /// message.
    AssignmentResolved(Box<Assignment>, Result<(Option<Issue>, TaskBase), String>),
    /// A background worker produced the reply to a command.
    ReplyReady(ReplyTo, Reply),
    /// The platform rejected a message outside any thread, with this error message.
    DeliveryFailed(MessageKind, String),
    /// The current names and kinds of some of a workspace's channels.
    ChannelsReported(WorkspaceId, Vec<Channel>),
    /// A warning to post for the operators.
    Warning(String),
    /// The process started, the settings changed, or a schedule is due.
    ScheduleTick,
    /// Code from the project's base branch connected to the host, at an address in this scope.
    BaseHostContacted(ProjectId, Host, AddressScope),
    /// The project's check has run on its base branch.
    BaselineEnded(ProjectId),
    InThread(ThreadId, ThreadEvent),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ThreadEvent {
    /// A condition that blocked the thread may have cleared: a timer expired, a slot was freed, or `resume` was run.
    Reevaluate,
    /// The process started, and the thread's job was running when the previous process exited.
    Restarted,
    Chat(ChatEvent),
    Job(JobId, JobEvent),
    Forge(ForgeEvent),
    /// A resource limit was enforced on an agent or its commands, with this explanation. A job may be running or not.
    ResourceLimitEnforced(String),
    /// The proxy refused to connect one of the thread's commands to the host.
    HostRefused(Host),
    /// The user pressed Always for the host in another thread of the project.
    HostAlwaysAllowed(Host, User),
    /// A status line from a task that this thread's lead created. It does not enqueue a turn.
    ChildReported(RichText),
    /// The response of a single-turn task, for the lead that requested it. Users see it in that task's own thread.
    ChildResponded(TranscriptEntry),
}

#[derive(Clone, Debug, PartialEq)]
pub enum ChatEvent {
    /// `message_id` is the id of the last chunk. `channel` is set if the destination was looked up by name.
    Posted {
        kind: MessageKind,
        author: Option<AgentId>,
        message_id: MessageId,
        channel: Option<Channel>,
    },
    DeliveryFailed {
        kind: MessageKind,
        message: OutgoingMessage,
        error: DeliveryError,
    },
    ThreadOpened(Result<(), String>),
    /// The thread's messages, oldest first, beginning with the root message.
    History(Vec<IncomingMessage>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct DeliveryError {
    /// A user-facing error message.
    pub message: String,
    /// The destination channel or thread no longer exists.
    pub is_not_found: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum JobEvent {
    /// The turn has a `concurrent_turns` slot and requests a [`TurnGrant`](super::TurnGrant).
    GrantRequested {
        /// What the agent's open session may still spend, if the agent enforces an allowance itself.
        open_allowance_usd: Option<f64>,
    },
    /// The session is open and the prompt is about to be sent.
    Started(SessionHandle, SessionOrigin),
    /// The job has run long enough to post this progress line.
    Progress(String),
    /// The job entered this phase, or left its last one.
    PhaseChanged(Option<CheckoutPhase>),
    /// The job is blocked by this transient error and retries automatically.
    Waiting(String),
    /// A notice to post in the thread. The job continues.
    Notice(String),
    /// The task's pull request targets this branch, which differs from the task's base.
    BaseChanged(BranchName),
    Tool(ToolCall),
    /// A request from a turn that runs on this runtime.
    Permission(RequestId, Action, RuntimeId),
    UsageReported(Usage),
    /// The agent's cumulative session cost dropped to this value in USD. Later costs are relative to it.
    CostTotalDecreased(f64),
    /// The turn is about to fail with a usage limit that resets at this time. Reported before the turn releases its
    /// slot, so that the next turn is already held.
    UsageLimitReached(Time),
    Finished(JobResult),
}

/// A result of polling. The thread may have changed during the poll, so events for a pull request include its number.
#[derive(Clone, Debug, PartialEq)]
pub enum ForgeEvent {
    IssueClosed,
    /// The issue was closed as not planned or, if it is a pull request, closed without a merge.
    IssueClosedNotPlanned,
    Merged(IssueNumber),
    PullRequestClosed(IssueNumber),
    /// The issue in `Task::blocked_by` was merged.
    Unblocked,
    /// The issue in `Task::blocked_by` was closed without being completed.
    DependencyAbandoned,
    Feedback(IssueNumber, Vec<Feedback>),
}
