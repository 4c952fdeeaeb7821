//! The schema of `threadcrew.toml`, with one field per key. The module that resolves a section applies the defaults of
//! its `Option` fields.

use std::{collections::BTreeMap, path::PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::values::{
    AnyCase, ApiUrl, CommandLine, Identifier, Limit, ListenAddress, PositiveCount, Seconds, StringList, VariableName,
    WholeLimit, deserialize_any_case,
};
use crate::domain::{AllowBots, NetworkMode, ReplyMode, TimeZone};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ConfigFile {
    pub runtime: Option<String>,
    pub timezone: Option<TimeZone>,
    pub agents_dir: Option<PathBuf>,
    pub prompts_dir: Option<PathBuf>,
    pub runtimes: BTreeMap<String, RuntimeSection>,
    pub kubernetes: Option<KubernetesConfig>,
    pub projects: BTreeMap<String, ProjectSection>,
    pub limits: LimitsSection,
    pub sessions: SessionsSection,
    pub discord: ChatSection,
    pub slack: ChatSection,
    pub github: GitHubSection,
    pub board: BoardSection,
    pub schedules: Vec<ScheduleSection>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RuntimeSection {
    pub command: Option<CommandLine>,
    pub env: StringList,
    pub share_process: Option<bool>,
    #[serde(deserialize_with = "deserialize_any_case")]
    pub launcher: LauncherKind,
    pub sandbox_read: StringList,
    pub sandbox_write: StringList,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LauncherKind {
    #[default]
    Auto,
    Local,
    Sandbox,
    Kubernetes,
}

impl LauncherKind {
    pub fn is_sandbox(self) -> bool {
        matches!(self, LauncherKind::Auto | LauncherKind::Sandbox)
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KubernetesConfig {
    pub image: String,
    pub context: Option<String>,
    pub namespace: Option<String>,
    /// The name of a Secret whose keys become environment variables in each pod.
    pub secret: Option<String>,
    /// A number, or a quantity such as `500m`.
    pub cpu: Value,
    pub memory: String,
    pub storage: String,
    pub storage_class: Option<String>,
    /// In URL form, so an IPv6 address is in brackets.
    pub tools_host: Option<String>,
    pub tools_port: u16,
    /// Merged into the pod's `spec`.
    pub pod: Map<String, Value>,
    pub container: Map<String, Value>,
}

impl Default for KubernetesConfig {
    fn default() -> Self {
        KubernetesConfig {
            image: String::new(),
            context: None,
            namespace: None,
            secret: None,
            cpu: 1.into(),
            memory: "2Gi".to_owned(),
            storage: "10Gi".to_owned(),
            storage_class: None,
            tools_host: None,
            tools_port: 0,
            pod: Map::new(),
            container: Map::new(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ProjectSection {
    pub path: Option<PathBuf>,
    pub github: Option<String>,
    pub base: Option<String>,
    pub setup: Option<String>,
    pub copy: StringList,
    pub cache: StringList,
    pub allowed_hosts: StringList,
    pub host_ports: StringList,
    #[serde(deserialize_with = "deserialize_any_case")]
    pub network: NetworkMode,
    pub check: Option<String>,
    pub max_tasks: Option<PositiveCount>,
    pub label: Option<String>,
    pub channels: StringList,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LimitsSection {
    pub exchanges: Option<PositiveCount>,
    pub max_thread_agents: Option<PositiveCount>,
    pub concurrent_turns: Option<PositiveCount>,
    pub concurrent_checks: Option<PositiveCount>,
    pub stall_minutes: Option<Limit>,
    pub check_minutes: Option<Limit>,
    pub hibernate_minutes: Option<Limit>,
    pub task_usd: Option<Limit>,
    pub daily_usd: Option<Limit>,
    pub task_minutes: Option<Limit>,
    pub approval_minutes: Option<Limit>,
    pub retry_seconds: Option<Seconds>,
    pub task_memory_mb: Option<WholeLimit>,
    pub task_processes: Option<WholeLimit>,
    pub disk_reserve_mb: Option<WholeLimit>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SessionsSection {
    #[serde(deserialize_with = "deserialize_any_case")]
    pub reset: ResetMode,
    pub idle_hours: Option<Limit>,
    pub keep_days: Option<Limit>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ResetMode {
    #[default]
    Never,
    Idle,
    Daily,
}

/// `[discord]`, `[slack]`, or one entry of `[[slack.workspaces]]`.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ChatSection {
    pub summary_channel: Option<Identifier>,
    pub tasks_channel: Option<Identifier>,
    pub notify: StringList,
    pub allowed_users: StringList,
    pub allowed_roles: StringList,
    pub allowed_channels: StringList,
    pub require_mention: Option<bool>,
    pub free_response_channels: StringList,
    pub require_mention_channels: StringList,
    pub strict_mention: bool,
    pub ignore_other_user_mentions: Option<bool>,
    pub allow_bots: Option<AnyCase<AllowBots>>,
    pub api_url: Option<ApiUrl>,
    // Slack only.
    pub dm: Option<DirectMessagesSection>,
    pub workspaces: Vec<ChatSection>,
    // Only in `[[slack.workspaces]]`.
    pub name: Option<String>,
    pub bot_token_env: Option<VariableName>,
    pub app_token_env: Option<VariableName>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DirectMessagesSection {
    pub thread_session: Option<bool>,
    pub reply_to_mode: Option<AnyCase<ReplyMode>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GitHubSection {
    pub api_url: Option<ApiUrl>,
    pub poll_seconds: Option<Seconds>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BoardSection {
    pub listen: Option<ListenAddress>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScheduleSection {
    pub cron: String,
    pub timezone: Option<TimeZone>,
    #[serde(default)]
    pub digest: bool,
    pub task: Option<String>,
    pub agent: Option<String>,
    pub project: Option<String>,
}
