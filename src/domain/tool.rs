//! The tool calls and permission requests that an agent can make during a turn.

use serde::{Deserialize, Serialize};

use super::{AgentId, File, ProjectId, Role};

/// A call to a built-in MCP tool, with the unvalidated arguments from the agent.
#[derive(Clone, Debug, PartialEq)]
pub enum ToolCall {
    Spawn { agent: String, task: String, new_thread: bool, single_turn: bool, project: Option<String> },
    TasksList,
    InboxComplete { result: String },
    Review { verdict: Verdict, notes: String },
    AskHuman { question: String, choices: Vec<String> },
    ShareFile(File),
    Remember { fact: String },
}

/// Identifies a built-in MCP tool.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tool {
    SessionsSpawn,
    TasksList,
    InboxComplete,
    Review,
    AskHuman,
    ShareFile,
    Remember,
}

impl Tool {
    pub fn is_available_to(self, role: Role) -> bool {
        match self {
            Tool::SessionsSpawn | Tool::TasksList => role == Role::Orchestrator,
            Tool::Review => role == Role::Reviewer,
            Tool::InboxComplete | Tool::AskHuman | Tool::ShareFile | Tool::Remember => true,
        }
    }
}

impl ToolCall {
    /// Returns all free-text arguments, for secret redaction.
    pub fn collect_text_mut(&mut self) -> Vec<&mut String> {
        match self {
            ToolCall::Spawn { task: text, .. }
            | ToolCall::InboxComplete { result: text }
            | ToolCall::Review { notes: text, .. }
            | ToolCall::Remember { fact: text } => vec![text],
            ToolCall::AskHuman { question, choices } => choices.iter_mut().chain([question]).collect(),
            ToolCall::TasksList | ToolCall::ShareFile(_) => Vec::new(),
        }
    }

    pub fn to_tool(&self) -> Tool {
        match self {
            ToolCall::Spawn { .. } => Tool::SessionsSpawn,
            ToolCall::TasksList => Tool::TasksList,
            ToolCall::InboxComplete { .. } => Tool::InboxComplete,
            ToolCall::Review { .. } => Tool::Review,
            ToolCall::AskHuman { .. } => Tool::AskHuman,
            ToolCall::ShareFile(_) => Tool::ShareFile,
            ToolCall::Remember { .. } => Tool::Remember,
        }
    }
}

/// The result returned to the agent: a confirmation, or the reason why the call was rejected.
pub type ToolOutcome = Result<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Approve,
    Changes,
}

/// The actions requested by an agent's tool calls. They are applied when the turn ends.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct PendingActions {
    pub question: Option<Question>,
    pub review: Option<Review>,
    pub result: Option<String>,
    pub spawns: Vec<Spawn>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Question {
    pub text: String,
    pub choices: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Review {
    pub reviewer: AgentId,
    pub verdict: Verdict,
    pub notes: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Spawn {
    pub agent: AgentId,
    pub task: String,
    pub new_thread: bool,
    pub single_turn: bool,
    pub project: Option<ProjectId>,
}

/// An operation for which an agent requests permission.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    BuiltInTool,
    Read {
        paths: Vec<String>,
        scope: PathScope,
    },
    Edit {
        paths: Vec<String>,
        scope: PathScope,
        diff: String,
    },
    Run {
        command: String,
    },
    /// A web search, or an HTTP request that the agent's process sends.
    Fetch {
        title: String,
        detail: String,
    },
    Other {
        title: String,
        detail: String,
    },
}

/// Where a path leads after resolving symlinks, from least to most sensitive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathScope {
    /// The session's own files. For an edit, this excludes git's and agents' settings.
    Checkout,
    Elsewhere,
    /// The agent's login, settings or environment, which the launcher keeps from commands.
    Credentials,
}

/// Resource usage, to the extent that agents report it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Usage {
    /// `None` if no cost was reported. The cost is never estimated.
    pub usd: Option<f64>,
    pub tokens: u64,
    pub seconds: f64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Usage) {
        self.usd = other.usd.map_or(self.usd, |usd| Some(usd + self.usd.unwrap_or_default()));
        self.tokens += other.tokens;
        self.seconds += other.seconds;
    }
}

impl Usage {
    /// Formats `usd` if it is set, otherwise `tokens`. Returns `None` if neither was reported.
    pub fn format_cost(&self) -> Option<String> {
        match (self.usd, self.tokens) {
            (Some(usd), _) => Some(format!("${usd:.2}")),
            (None, 0) => None,
            (None, tokens @ ..10_000) => Some(format!("{tokens} tokens")),
            (None, tokens) => Some(format!("{}k tokens", tokens / 1000)),
        }
    }
}
