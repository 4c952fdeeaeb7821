//! The port for opening agent sessions and running turns.

use std::{path::PathBuf, time::Duration};

use async_trait::async_trait;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::WorkingDirectory;
use crate::domain::{
    Access, Action, Agent, AgentId, SessionHandle, SessionOrigin, ThreadId, ToolCall, ToolOutcome, TurnError, Usage,
};

/// The parameters for opening the session of one agent in one thread.
#[derive(Clone, Debug)]
pub struct SessionSpec {
    pub agent: Agent,
    pub working_directory: WorkingDirectory,
    pub access: Access,
    /// The session to resume. `None` creates a new session, even if a previous one is still running.
    pub handle: Option<SessionHandle>,
    /// The persona and general rules. A new session receives them as its system prompt, or before its first prompt.
    pub instructions: String,
    /// The session has not completed a turn, so it may lack `instructions` even if it can be resumed.
    pub is_first_turn: bool,
    /// The session's cumulative cost before this turn, which is excluded from usage reports.
    pub session_usd: f64,
    /// The most that the session may spend, for an agent that can enforce a limit. An open session that may spend more
    /// is reopened.
    pub allowance_usd: Option<f64>,
}

#[derive(Debug)]
pub struct TurnOutput {
    /// The agent's full message text, excluding reasoning.
    pub response: String,
    pub end: PromptEnd,
    /// The prompt is not in the session's history.
    pub prompt_discarded: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PromptEnd {
    Completed,
    Cancelled,
    /// The agent stopped at `SessionSpec::allowance_usd`. It can continue after its session is opened again.
    AllowanceSpent,
}

#[derive(Clone, Debug, Default)]
pub struct Prompt {
    pub text: String,
    pub images: Vec<Image>,
}

#[derive(Clone, Debug)]
pub struct Image {
    pub media_type: String,
    pub bytes: Vec<u8>,
}

/// The communication channels between a running turn and the orchestrator.
pub struct TurnChannels {
    pub events: mpsc::Sender<AgentEvent>,
    /// A watch channel retains only the latest value, so frequent updates do not accumulate.
    pub activity: watch::Sender<Activity>,
    pub cancellation: CancellationToken,
    /// The maximum time without agent activity. Time spent awaiting a permission or running a busy command is excluded.
    pub stall_timeout: Option<Duration>,
}

/// Large payloads are boxed, because each turn's channels preallocate dozens of slots.
#[derive(Debug)]
pub enum AgentEvent {
    /// Dropping the sender denies the request.
    Permission(Box<Action>, oneshot::Sender<bool>),
    Tool(Box<ToolCall>, oneshot::Sender<ToolOutcome>),
    /// A `share_file` call, with the unvalidated path from the agent.
    ShareFile(PathBuf, oneshot::Sender<ToolOutcome>),
    /// The usage since the previous `UsageReported` event.
    UsageReported(Usage),
    /// The agent's cumulative cost dropped to this value in USD, which can happen after its process is killed.
    CostTotalDecreased(f64),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    /// The current activity, such as `Editing src/theme.ts`.
    pub description: Option<String>,
    /// The current step number in the agent's plan, and the step count.
    pub step: Option<(usize, usize)>,
}

#[async_trait]
pub trait Agents: Send + Sync {
    /// Starts the agent's process and session unless they are already running. Cancellation-safe.
    async fn open_session(&self, spec: SessionSpec) -> Result<Box<dyn Session>, TurnError>;

    /// Returns what the open session of `agent` in `thread` may still spend, in USD. Returns `None` if no session is
    /// open, or if it has no allowance.
    fn get_open_allowance(&self, thread: ThreadId, agent: &AgentId) -> Option<f64>;

    /// Terminates background processes, such as servers, started by the agents of `thread`. The sessions remain usable.
    async fn terminate_commands(&self, thread: ThreadId);

    /// Closes the sessions that work in a checkout of `thread`. Returns
    /// after their processes have exited. A later turn resumes its session in a new process.
    async fn close_sessions(&self, thread: ThreadId);
}

/// A session that is ready for one prompt.
#[async_trait]
pub trait Session: Send {
    fn get_handle(&self) -> SessionHandle;

    fn get_origin(&self) -> SessionOrigin;

    /// Sends `prompt` and awaits the response. After `channels.cancellation` fires, returns the partial response, but
    /// only once the agent has stopped working.
    async fn run_turn(self: Box<Self>, prompt: Prompt, channels: TurnChannels) -> Result<TurnOutput, TurnError>;
}
