//! Loads the configuration file, the environment, the agent files and the prompt templates. All of them are optional.

mod agents;
mod chats;
mod env_syntax;
mod environment;
mod error_hints;
mod file;
mod files;
mod kubernetes;
mod limits;
mod paths;
mod presets;
mod projects;
mod runtimes;
mod schedules;
mod source;
mod unmerged;
mod validation;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

pub use agents::{BUILT_IN_AGENTS, BUILT_IN_PROMPTS, has_agent_files};
pub use chats::{
    BOARD_WORKSPACE_ID, DISCORD_API_URL, DISCORD_WORKSPACE_ID, DiscordConfig, SLACK_API_URL, SlackConfig,
    parse_slack_user_id,
};
pub use env_syntax::set_env_variable;
pub use environment::{ENV_FILE, Environment, Token};
pub use file::{KubernetesConfig, LauncherKind};
use files::ConfigFiles;
pub use files::find_repository_root;
pub use limits::ResourceLimitsConfig;
pub use paths::{PathOptions, hash_path};
pub use presets::Preset;
pub use projects::{MIN_HOST_PORT, derive_project_name, detect_github_repository};
pub use runtimes::{RESERVED_TOKEN_VARIABLES, Runtime};
pub use source::ConfigError;
use source::ConfigSource;
pub use values::parse_api_url;

use crate::{
    domain::{RuntimeId, Settings, TimeZone},
    secrets::Redactor,
};

pub const CONFIG_FILE_NAME: &str = "threadcrew.toml";
pub const GITHUB_API_URL: &str = "https://api.github.com";

#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    /// The directory of the configuration file, or the repository root if there is no file. `.env` is read from it.
    pub directory: PathBuf,
    pub file_path: Option<PathBuf>,
    /// The directories that are searched for agent files and prompt templates.
    pub crew_directories: Vec<PathBuf>,
    /// True if no agent files were found, so the built-in agents are used.
    pub uses_built_in_agents: bool,
    /// The files that a task's unmerged commits changed, and whose merged version was read instead.
    pub unmerged_paths: BTreeSet<PathBuf>,
    pub state_directory: PathBuf,
    /// `None` keeps transcripts indefinitely.
    pub transcript_retention: Option<Duration>,
    pub resource_limits: ResourceLimitsConfig,
    pub runtimes: BTreeMap<RuntimeId, Runtime>,
    pub kubernetes: Option<KubernetesConfig>,
    pub discord: Option<DiscordConfig>,
    pub slack: Vec<SlackConfig>,
    pub github: GitHubConfig,
    /// `None` lets the board choose a port.
    pub board_listen_address: Option<SocketAddr>,
    source: Arc<ConfigSource>,
}

#[derive(Clone, Debug)]
pub struct GitHubConfig {
    pub api_url: String,
    pub token: Option<Token>,
    pub poll_interval: Duration,
}

impl GitHubConfig {
    pub fn new(api_url: &str, token: Option<Token>) -> Self {
        GitHubConfig { api_url: api_url.to_owned(), token, poll_interval: Duration::from_mins(1) }
    }
}

impl Config {
    /// Registers every secret that it reads with `redactor`.
    pub fn load(paths: &PathOptions, redactor: &Redactor) -> Result<Config, ConfigError> {
        let files = ConfigFiles::default();
        Config::load_from_files(
            &files,
            paths,
            &Environment::read_in(&files, &paths.find_config_in(&files)?.1, redactor)?,
        )
    }

    pub fn load_with_environment(paths: &PathOptions, environment: &Environment) -> Result<Config, ConfigError> {
        Config::load_from_files(&ConfigFiles::default(), paths, environment)
    }

    fn load_from_files(
        files: &ConfigFiles,
        paths: &PathOptions,
        environment: &Environment,
    ) -> Result<Config, ConfigError> {
        let (path, directory) = paths.find_config_in(files)?;
        let source = Arc::new(ConfigSource::read(files, path.as_deref())?);
        Config::from_source(files, source, directory, paths.resolve_state_directory_in(files)?, environment)
    }

    /// Reloads `.env`, the agent files and the prompt templates. The configuration file is not read again, because it
    /// may have been edited or be on another branch.
    pub fn reload_crew(&self, redactor: &Redactor) -> Result<Config, ConfigError> {
        let (files, directory) = (ConfigFiles::default(), self.directory.clone());
        let environment = Environment::read_in(&files, &directory, redactor)?;
        Config::from_source(&files, self.source.clone(), directory, self.state_directory.clone(), &environment)
    }

    /// Returns a user-facing warning about `unmerged_paths`, if there are any.
    pub fn format_unmerged_warning(&self) -> Option<String> {
        const MAX_LISTED_PATHS: usize = 10;
        let format_path =
            |path: &PathBuf| format!("`{}`", path.strip_prefix(&self.directory).unwrap_or(path).display());
        let mut names: Vec<_> = self.unmerged_paths.iter().take(MAX_LISTED_PATHS).map(format_path).collect();
        names.extend((self.unmerged_paths.len() > MAX_LISTED_PATHS).then(|| "…".to_owned()));
        (!names.is_empty()).then(|| {
            format!(
                "The checked-out branch has unmerged commits of a task, and differs from its base in {}. Agents cannot reconfigure the \
                 crew, so the merged version stays in use. To apply the changes, merge them into the base branch.",
                names.join(", ")
            )
        })
    }

    fn from_source(
        files: &ConfigFiles,
        source: Arc<ConfigSource>,
        directory: PathBuf,
        state_directory: PathBuf,
        environment: &Environment,
    ) -> Result<Config, ConfigError> {
        let file: file::ConfigFile = source.parse_toml()?;

        let api_url = file.github.api_url.as_ref().map_or(GITHUB_API_URL, |url| &url.0);
        let mut github = GitHubConfig::new(api_url, environment.get_token("GITHUB_TOKEN"));
        github.poll_interval = file.github.poll_seconds.map_or(github.poll_interval, |seconds| seconds.0);
        let (runtimes, default_runtime) = runtimes::resolve_runtimes(&file, &source, &directory, environment)?;
        let crew = agents::load_crew(files, &file, &source, &directory, &runtimes, &default_runtime)?;
        let kubernetes = kubernetes::resolve_kubernetes(&file, &source, &runtimes, &crew.agents)?;
        let chats = chats::resolve_chats(&file, &source, environment, &crew.bot_token_variables)?;
        let mut settings = Settings {
            agents: crew.agents,
            projects: projects::resolve_projects(&file, &source, &directory, &github)?,
            workspaces: chats.workspaces,
            default_workspace: chats.default_workspace,
            limits: limits::resolve_limits(&file.limits),
            reset: limits::resolve_reset_policy(&file.sessions, &source)?,
            schedules: Vec::new(),
            timezone: file.timezone.clone().unwrap_or_else(detect_system_time_zone),
            prompts: crew.prompts,
            confined_runtimes: BTreeSet::new(),
        };
        settings.schedules = schedules::resolve_schedules(&file, &settings, &source)?;
        let config = Config {
            settings,
            file_path: source.path.clone(),
            crew_directories: crew.directories,
            uses_built_in_agents: crew.is_built_in,
            unmerged_paths: files.list_replaced_paths(),
            directory,
            state_directory,
            transcript_retention: limits::resolve_transcript_retention(&file.sessions),
            resource_limits: limits::resolve_resource_limits(&file.limits),
            runtimes,
            kubernetes,
            discord: chats.discord,
            slack: chats.slack,
            github,
            board_listen_address: file.board.listen.map(|listen| listen.0),
            source: source.clone(),
        };
        validation::validate_config(&config, &file, &source)?;
        Ok(config)
    }
}

fn detect_system_time_zone() -> TimeZone {
    let mut names = std::env::var("TZ").into_iter().chain(iana_time_zone::get_timezone());
    names.find_map(|name| TimeZone::from_name(name.trim_start_matches(':')).ok()).unwrap_or(TimeZone::UTC)
}
