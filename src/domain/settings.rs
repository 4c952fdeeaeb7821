//! The validated, platform-independent configuration that the rules use, with defaults applied.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    time::Duration,
};

use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::{AgentId, BranchName, ChannelName, HostPattern, ProjectId, RuntimeId, Time, TimeZone, UserId, WorkspaceId};

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Never empty.
    pub agents: Vec<Agent>,
    /// Never empty.
    pub projects: Vec<Project>,
    pub workspaces: BTreeMap<WorkspaceId, Workspace>,
    /// The workspace for tasks that do not originate in a chat: from the CLI, a label or a configured schedule.
    pub default_workspace: WorkspaceId,
    pub limits: Limits,
    pub reset: SessionResetPolicy,
    pub schedules: Vec<Schedule>,
    /// Determines day boundaries.
    pub timezone: TimeZone,
    /// Prompt templates by name.
    pub prompts: BTreeMap<String, String>,
    /// The runtimes whose sandbox confines commands and hides the login from them. The server fills it in at startup.
    pub confined_runtimes: BTreeSet<RuntimeId>,
}

impl Settings {
    /// Finds an agent by `name`, ignoring case and a leading `@`.
    pub fn find_agent(&self, name: &str) -> Option<&Agent> {
        let name = name.trim().trim_start_matches('@');
        self.agents.iter().find(|agent| agent.id.0.eq_ignore_ascii_case(name))
    }

    pub fn get_role(&self, agent: &AgentId) -> Option<Role> {
        self.find_agent(agent.as_str()).map(|agent| agent.role)
    }

    pub fn filter_agents_by_role(&self, role: Role) -> impl Iterator<Item = &Agent> {
        self.agents.iter().filter(move |agent| agent.role == role)
    }

    /// Returns the agent that responds to messages that mention no agent.
    pub fn get_lead(&self) -> &Agent {
        self.filter_agents_by_role(Role::Orchestrator).next().unwrap_or(&self.agents[0])
    }

    /// Finds a project by `name`, ignoring case.
    pub fn find_project(&self, name: &str) -> Option<&Project> {
        self.projects.iter().find(|project| project.id.0.eq_ignore_ascii_case(name.trim()))
    }

    /// Resolves a stored `project` id. Fails if the project has since been removed from the configuration.
    pub fn require_project(&self, project: &ProjectId) -> Result<&Project, String> {
        let format_error = || format!("project `{project}` is no longer configured; restore its configuration");
        self.find_project(project.as_str()).ok_or_else(format_error)
    }

    pub fn to_local_date(&self, time: Time) -> NaiveDate {
        self.timezone.to_local_time(time).date_naive()
    }

    /// Returns the settings of workspace `id`, or [`Workspace::DEFAULT`] if it is no longer configured.
    pub fn get_workspace(&self, id: &WorkspaceId) -> &Workspace {
        static DEFAULT: Workspace = Workspace::DEFAULT;
        self.workspaces.get(id).unwrap_or(&DEFAULT)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Agent {
    pub id: AgentId,
    pub role: Role,
    pub description: String,
    pub persona: String,
    pub runtime: RuntimeId,
    /// The runtime's launcher is the sandbox.
    pub is_sandboxed: bool,
    pub model: Option<String>,
    pub permissions: Permissions,
    /// The agent that replaces this one after repeated failures.
    pub fallback: Option<AgentId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Orchestrator,
    Builder,
    Reviewer,
    Advisor,
}

impl Role {
    pub fn as_str(self) -> &'static str {
        match self {
            Role::Orchestrator => "orchestrator",
            Role::Builder => "builder",
            Role::Reviewer => "reviewer",
            Role::Advisor => "advisor",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Permissions {
    /// Like `Allow` for edits and commands where the sandbox confines them, and otherwise like `Ask`.
    #[default]
    Auto,
    Ask,
    Allow,
    ReadOnly,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Project {
    pub id: ProjectId,
    pub path: PathBuf,
    /// `owner/repo`.
    pub github: Option<String>,
    /// A GitHub repository and token are configured, so approved work is published as a pull request.
    pub can_publish: bool,
    /// `None` selects the repository's default branch.
    pub base: Option<BranchName>,
    pub setup: Option<String>,
    pub copy: Vec<PathBuf>,
    /// Build caches, relative to the project's root and without `.` components.
    pub cache: Vec<PathBuf>,
    pub allowed_hosts: Vec<HostPattern>,
    /// The ports of this machine's loopback interface that sandboxed commands can connect to.
    pub host_ports: Vec<u16>,
    pub network: NetworkMode,
    pub check: Option<String>,
    pub max_tasks: usize,
    pub label: Option<String>,
    /// Work assigned in these channels belongs to this project.
    pub channels: Vec<ChannelName>,
}

/// How a project's sandboxed commands access the network.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// Each command has its own network namespace, which it leaves only through the proxy and the forwarded ports.
    #[default]
    Restricted,
    /// Commands share this machine's network namespace.
    Open,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Workspace {
    /// `None` defaults to #general, except for tasks in private channels.
    pub summary_channel: Option<ChannelName>,
    pub tasks_channel: Option<ChannelName>,
    pub notify: Vec<UserId>,
    pub allowed_users: Vec<UserId>,
    pub allowed_roles: Vec<String>,
    /// An empty list allows all channels.
    pub allowed_channels: Vec<ChannelName>,
    pub require_mention: bool,
    pub free_response_channels: Vec<ChannelName>,
    pub require_mention_channels: Vec<ChannelName>,
    pub strict_mention: bool,
    pub ignore_other_user_mentions: bool,
    pub allow_bots: AllowBots,
    /// Each top-level DM starts a separate session, and the response is posted in that message's thread.
    pub dm_thread_session: bool,
    pub dm_reply_mode: ReplyMode,
}

impl Workspace {
    pub const DEFAULT: Workspace = Workspace {
        summary_channel: None,
        tasks_channel: None,
        notify: Vec::new(),
        allowed_users: Vec::new(),
        allowed_roles: Vec::new(),
        allowed_channels: Vec::new(),
        require_mention: true,
        free_response_channels: Vec::new(),
        require_mention_channels: Vec::new(),
        strict_mention: false,
        ignore_other_user_mentions: true,
        allow_bots: AllowBots::None,
        dm_thread_session: false,
        dm_reply_mode: ReplyMode::Off,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AllowBots {
    None,
    Mentions,
    All,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReplyMode {
    Off,
    First,
    All,
}

/// `None` disables a time or cost limit.
#[derive(Clone, Debug, PartialEq)]
pub struct Limits {
    pub exchanges: u32,
    pub max_thread_agents: usize,
    pub concurrent_turns: usize,
    /// The configuration layer lowers the default to the number of cores.
    pub concurrent_checks: usize,
    pub stall_timeout: Option<Duration>,
    pub check_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub task_usd: Option<f64>,
    pub daily_usd: Option<f64>,
    pub task_time: Option<Duration>,
    pub approval_timeout: Option<Duration>,
    /// The delay before the first retry after a provider rate limit. It doubles on each further retry.
    pub initial_backoff: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        let minutes = |count| Some(Duration::from_mins(count));
        Limits {
            exchanges: 3,
            max_thread_agents: 4,
            concurrent_turns: 8,
            concurrent_checks: 4,
            stall_timeout: minutes(15),
            check_timeout: minutes(30),
            idle_timeout: minutes(5),
            task_usd: Some(10.0),
            daily_usd: Some(50.0),
            task_time: minutes(120),
            approval_timeout: minutes(60),
            initial_backoff: Duration::from_secs(30),
        }
    }
}

/// When an agent's session is reset automatically.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SessionResetPolicy {
    Never,
    Idle(Duration),
    Daily,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct Schedule {
    /// Five crontab fields.
    pub cron: String,
    pub timezone: TimeZone,
    pub action: ScheduledAction,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum ScheduledAction {
    Digest,
    Task { task: String, agent: Option<AgentId>, project: ProjectId },
}
