//! The stored state of one thread.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    AgentId, Channel, ChatAddress, ChatContext, Host, IncomingMessage, InputRequestId, KnownChannels, MessageId,
    MessageKind, OutgoingMessage, Pause, ProjectId, ReplyTo, RequestId, RichText, RunningStep, Seq, SessionHandle,
    Step, StepQueue, Task, TaskOutcome, TaskState, ThreadHosts, ThreadId, Time, Usage, User, WorkItemKind, WorkspaceId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Thread {
    pub id: ThreadId,
    pub workspace: WorkspaceId,
    /// The parent channel. Until a task's card is posted, the channel of its request.
    pub channel: Option<Channel>,
    /// The channel in which the task was requested. `None` for a conversation, or a request from outside the chat.
    pub request_channel: Option<Channel>,
    /// The address at which the thread receives messages and posts responses.
    pub address: Option<ChatAddress>,
    pub chat_status: ChatThreadStatus,
    pub project: ProjectId,
    /// `None` until the first turn is enqueued.
    pub owner: Option<AgentId>,
    /// The user to mention when the thread needs input.
    pub requester: Option<User>,
    /// `None` in a conversation.
    pub task: Option<Task>,
    pub opened_at: Time,
    pub active_at: Time,

    pub engaged: bool,
    pub exchanges: u32,
    /// One line per exchange since the last user message, used if the closing turn produces no summary.
    pub exchange_summaries: Vec<String>,
    /// Contains an entry for every participating agent.
    pub sessions: BTreeMap<AgentId, Session>,
    /// Maps each fallback that has taken over because of a usage limit to the agent that it replaces.
    pub substitutions: BTreeMap<AgentId, AgentId>,
    pub last_entry: Seq,

    pub running: Option<RunningStep>,
    pub step_queue: StepQueue,
    /// While set, no step in `step_queue` starts.
    pub pause: Option<Pause>,
    pub input_requests: Vec<InputRequest>,
    /// When the thread must next be reevaluated, because a retry is due, or a hold or permission request expires.
    pub due_at: Option<Time>,
    /// A user clicked This task, so permission requests in this thread are approved automatically.
    pub auto_approve: bool,
    pub hosts: ThreadHosts,

    pub total_usage: Usage,
    pub last_turn_usage: Usage,
    /// The amounts that the Continue button has added to the cost and time limits.
    pub budget_extension: Usage,
    /// Messages that the platform rejected. They are resent on the next user action in this thread.
    pub undelivered_messages: Vec<(MessageKind, OutgoingMessage)>,
    /// The last number allocated for a job, input request or work item id.
    pub last_local_id: u32,
}

/// The lifecycle status of the thread on the chat platform.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum ChatThreadStatus {
    /// The task's card and thread are being created. The result is reported to this recipient.
    Creating(ReplyTo),
    /// An existing platform thread is being imported. These messages are buffered until its history is loaded.
    LoadingHistory(Vec<IncomingMessage>),
    #[default]
    Active,
    /// The platform thread was deleted, or its creation failed.
    Deleted,
}

/// The state of one agent's session in one thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Session {
    pub handle: Option<SessionHandle>,
    /// The last transcript entry that was sent to the agent.
    pub watermark: Seq,
    pub last_turn_at: Option<Time>,
    /// The cumulative cost. The agent reports a running total, which continues from this value after a resume.
    pub usd: f64,
}

/// A message with buttons. The record is deleted after the buttons are removed from the message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct InputRequest {
    pub id: InputRequestId,
    pub kind: InputRequestKind,
    pub message: OutgoingMessage,
    pub message_id: Option<MessageId>,
    /// The text that replaces the buttons once the request is resolved.
    pub outcome: Option<RichText>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum InputRequestKind {
    Pause,
    Permission { request: RequestId, command_prefix: Option<String>, expires_at: Option<Time> },
    // Nothing waits for the answer to this one.
    Host(Host),
}

impl Thread {
    pub fn allocate_local_id(&mut self) -> u32 {
        self.last_local_id += 1;
        self.last_local_id
    }

    /// Returns the sequence number of the next transcript entry.
    pub fn get_next_seq(&self) -> Seq {
        Seq(self.last_entry.0 + 1)
    }

    pub fn to_chat_context(&self) -> Option<ChatContext> {
        let thread = self.address.as_ref()?.thread.clone();
        Some(ChatContext { workspace: self.workspace.clone(), channel: self.channel.clone()?, thread })
    }

    pub fn get_open_task(&self) -> Option<&Task> {
        self.task.as_ref().filter(|task| task.outcome.is_none())
    }

    /// Returns true if the task is unfinished, or has a follow-up turn running or queued. A follow-up reopens a finished
    /// task only when its turn ends, but may already have edited files.
    pub fn has_unfinished_task_work(&self) -> bool {
        let has_pending_turn = self.get_running_agent().is_some() || self.step_queue.iter_turns().next().is_some();
        self.task.as_ref().is_some_and(|task| task.outcome.is_none() || has_pending_turn)
    }

    /// Clears every session handle, so that each agent's next turn creates a new session.
    pub fn reset_sessions(&mut self) {
        self.sessions.values_mut().for_each(|session| session.handle = None);
    }

    /// Returns the agent whose turn is running.
    pub fn get_running_agent(&self) -> Option<AgentId> {
        Some(self.running.as_ref()?.as_turn_request()?.agent.clone())
    }

    /// Returns the running step, unless it is `ReleaseResources`, which does not make a finished task busy.
    pub fn get_foreground_step(&self) -> Option<&RunningStep> {
        self.running.as_ref().filter(|running| running.step != Step::ReleaseResources)
    }

    /// Returns true if no foreground step is running, and none is queued or the thread is paused.
    pub fn is_idle(&self) -> bool {
        self.get_foreground_step().is_none() && (!self.step_queue.has_foreground_steps() || self.pause.is_some())
    }

    /// Pull request feedback is processed only while the task is complete and the thread is idle and active. Until
    /// then, the feedback remains pending on GitHub.
    pub fn can_accept_feedback(&self) -> bool {
        let is_complete = self.task.as_ref().is_some_and(|task| task.outcome == Some(TaskOutcome::Complete));
        is_complete && self.is_idle() && self.chat_status == ChatThreadStatus::Active
    }

    /// Derives the task's state from the thread's other fields, so that the two cannot be inconsistent.
    pub fn get_task_state(&self) -> Option<TaskState> {
        let task = self.task.as_ref()?;
        let needs_input = self.pause.is_some() || self.iter_open_input_requests().next().is_some();
        Some(match &task.outcome {
            // A follow-up on a finished task can also need user input.
            _ if needs_input && self.chat_status != ChatThreadStatus::Deleted => TaskState::NeedsHuman,
            Some(TaskOutcome::Complete | TaskOutcome::Closed(_)) => TaskState::Complete,
            Some(TaskOutcome::Failed(_)) => TaskState::Failed,
            Some(TaskOutcome::Cancelled) => TaskState::Cancelled,
            None if !task.has_slot && self.running.is_none() => TaskState::Queued,
            None if task.items.iter().any(|item| item.kind == WorkItemKind::Review) => TaskState::InReview,
            None => TaskState::Working,
        })
    }

    /// Returns true if the task is unfinished, or is finished but needs user input.
    pub fn has_open_task_state(&self) -> bool {
        self.get_task_state().is_some_and(|state| TaskState::OPEN.contains(&state))
    }

    /// Returns true if the task may be listed or controlled at `address`, which must be in the same workspace. A task
    /// that was requested in a private channel is visible only there and in its thread's parent channel.
    pub fn is_visible_from(&self, address: &ChatAddress, channels: &KnownChannels) -> bool {
        let Some(channel) = self.channel.as_ref().filter(|_| address.workspace == self.workspace) else { return false };
        match self.request_channel.as_ref().filter(|channel| !channels.is_public(&self.workspace, channel)) {
            Some(request_channel) => address.channel == request_channel.id || address.channel == channel.id,
            None => channels.is_visible_from(&self.workspace, channel, address),
        }
    }

    /// Returns the open requests that the thread is waiting for, which excludes questions about hosts.
    pub fn iter_open_input_requests(&self) -> impl Iterator<Item = &InputRequest> {
        let is_blocking = |request: &InputRequest| !matches!(request.kind, InputRequestKind::Host(_));
        self.input_requests.iter().filter(move |request| request.outcome.is_none() && is_blocking(request))
    }

    /// Returns the open questions about hosts.
    pub fn iter_host_questions(&self) -> impl Iterator<Item = (InputRequestId, &Host)> {
        self.input_requests.iter().filter_map(|request| match &request.kind {
            InputRequestKind::Host(host) if request.outcome.is_none() => Some((request.id, host)),
            _ => None,
        })
    }

    pub fn count_queued_messages(&self) -> u32 {
        self.step_queue.iter_turns().map(|turn_request| turn_request.message_count).sum()
    }
}
