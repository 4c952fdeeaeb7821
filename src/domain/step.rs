//! The steps in a thread's queue. Steps are stored, so they persist across pauses and restarts.

use serde::{Deserialize, Serialize};

use super::{AgentId, JobId, MessageId, PendingActions, Question, Seq, TaskOutcome, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Step {
    Turn(TurnRequest),
    /// Create the checkout and run `setup`.
    Prepare,
    /// Commit uncommitted changes and run `check`.
    Check,
    /// Commit uncommitted changes.
    Commit,
    /// Bring external commits on the task's branch, and the latest base branch, into the checkout.
    SyncBranch,
    /// Push and open the pull request.
    Publish,
    /// Remove the checkout.
    CleanUp,
    /// End a completed task's agent processes and free what its checkout can recreate. Users do not see this step.
    ReleaseResources,
    Pause(Pause),
    Finish(TaskOutcome),
}

/// A pending turn for `agent`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TurnRequest {
    pub agent: AgentId,
    pub reason: TurnReason,
    /// Starting this turn increments `Thread::exchanges`.
    pub is_exchange: bool,
    /// The number of chat messages queued for this turn.
    pub message_count: u32,
    /// The most recent queued message, which is the target of `[[reply_to_current]]`.
    pub reply_to_message: Option<MessageId>,
    /// The first transcript entry that the prompt must include, even for a new session.
    pub first_required_seq: Seq,
    /// A previous attempt at this turn was interrupted.
    pub interrupted: bool,
    /// The actions requested by the interrupted attempt's tool calls that remain valid.
    pub pending_actions: PendingActions,
    pub failure_count: u32,
    /// The number of retries after a provider rate limit. They do not count toward `failure_count`.
    pub rate_limit_retries: u32,
    pub not_before: Option<Time>,
    /// The turn was reassigned to a fallback agent, and is not reassigned again.
    pub is_fallback: bool,
}

impl TurnRequest {
    pub fn new(agent: &AgentId, reason: TurnReason, first_required_seq: Seq) -> Self {
        TurnRequest {
            agent: agent.clone(),
            is_exchange: matches!(
                reason,
                TurnReason::HandOff { .. } | TurnReason::Answer { .. } | TurnReason::Changes { .. }
            ),
            reason,
            message_count: 0,
            reply_to_message: None,
            first_required_seq,
            interrupted: false,
            pending_actions: PendingActions::default(),
            failure_count: 0,
            rate_limit_retries: 0,
            not_before: None,
            is_fallback: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(tag = "kind", rename_all = "snake_case", deny_unknown_fields)]
pub enum TurnReason {
    Message,
    Assignment,
    HandOff {
        from: AgentId,
    },
    Answer {
        from: AgentId,
    },
    Review,
    Changes {
        from: AgentId,
    },
    CheckFailed,
    Feedback,
    /// A user returned the branch after a manual takeover.
    PickedUp,
    Reminder,
    Continue,
}

/// A pause that blocks a thread until a user responds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Pause {
    /// The agent that receives the message that ends the pause.
    pub agent: AgentId,
    pub reason: PauseReason,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum PauseReason {
    Stopped {
        by: String,
    },
    ManualTakeover {
        by: String,
    },
    ExchangeLimit {
        summary: String,
    },
    Question(Question),
    CostLimit {
        daily: bool,
    },
    TimeLimit,
    /// A pull request from a fork was reviewed read-only. Running its code requires a user's approval.
    Fork,
    /// Describes the problem that would remain in the pull request if the task finished now.
    PullRequest(String),
    /// `message` is a single line. `output` is the failed command's output, or empty.
    Error {
        message: String,
        output: String,
    },
}

impl PauseReason {
    pub fn from_error(message: impl Into<String>) -> Self {
        PauseReason::Error { message: message.into(), output: String::new() }
    }
}

/// The step in progress.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct RunningStep {
    pub job: JobId,
    pub step: Step,
    /// The last transcript entry included in the turn's prompt.
    pub last_prompt_seq: Seq,
    pub pending_actions: PendingActions,
    /// Cancellation was requested, and the subsequent steps are already in `Thread::step_queue`.
    pub cancel_requested: bool,
    /// A process restart interrupted the turn, and the restart notice has not been posted yet.
    pub restarted: bool,
    pub progress: Progress,
    pub phase: Option<CheckoutPhase>,
}

/// The part of a checkout operation, or of the preparation for a turn, that is in progress.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum CheckoutPhase {
    Copying,
    RunningSetup,
    WaitingForDisk,
    WaitingForCheckSlot,
    RunningCheck,
    /// The check is running on the merge base.
    RunningBaseline,
}

/// The status of a job's single progress message.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub enum Progress {
    None,
    Requested,
    Posted(MessageId),
}

impl RunningStep {
    /// Returns the request that resumes this turn later. The pending `result` and `review` are discarded, because the
    /// files may change before the turn resumes.
    pub fn to_resume_request(&self) -> Option<TurnRequest> {
        let pending_actions = PendingActions { result: None, review: None, ..self.pending_actions.clone() };
        Some(TurnRequest { interrupted: true, message_count: 0, pending_actions, ..self.as_turn_request()?.clone() })
    }

    pub fn as_turn_request(&self) -> Option<&TurnRequest> {
        self.step.as_turn_request()
    }
}

impl Step {
    pub fn as_turn_request(&self) -> Option<&TurnRequest> {
        match self {
            Step::Turn(turn_request) => Some(turn_request),
            _ => None,
        }
    }

    /// Returns true for steps that finalize a task. They stay last in the queue and are removed when the submission is
    /// invalidated.
    pub fn is_finalizing(&self) -> bool {
        matches!(
            self,
            Step::Pause(Pause { reason: PauseReason::PullRequest(_), .. })
                | Step::Publish
                | Step::Finish(TaskOutcome::Complete)
        )
    }

    /// Returns true for a step that finishes a task without completing it.
    pub fn is_abort(&self) -> bool {
        matches!(self, Step::Finish(outcome) if *outcome != TaskOutcome::Complete)
    }

    pub fn as_turn_request_mut(&mut self) -> Option<&mut TurnRequest> {
        match self {
            Step::Turn(turn_request) => Some(turn_request),
            _ => None,
        }
    }
}
