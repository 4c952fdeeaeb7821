//! A temporary directory with a project and a configuration that points at the fake servers.

use std::{collections::BTreeMap, path::PathBuf, sync::Arc};

use sqlx::{ConnectOptions, SqliteConnection, sqlite::SqliteConnectOptions};
use tempfile::TempDir;
use tokio::process::Command;

use super::{
    FakePlatform,
    agent::ScriptedAgents,
    binary::{EXECUTABLE, ThreadcrewProcess, build_command_for_executable},
    discord::FakeDiscord,
    github::FakeGitHub,
    harness::TestHarness,
    project::{Project, write_file},
    sandbox_probe::select_launcher,
    slack::FakeSlack,
};

/// The project's check command. It passes unless an agent has created a file named `broken`.
pub const CHECK_COMMAND: &str = "! cat broken";

pub struct Setup {
    pub chat: FakePlatform,
    pub agents: ScriptedAgents,
    pub github: FakeGitHub,
    pub project: Project,
    pub environment: BTreeMap<String, String>,
    pub executable: PathBuf,
    config: toml::Table,
    directory: TempDir,
}

impl Setup {
    /// Configures the built-in agents with the scripted runtime, and the project `web` with issue 142 and no GitHub
    /// token.
    pub async fn new(chat: FakePlatform) -> Setup {
        // Not under /tmp, because the sandbox mounts over /tmp.
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        // An empty `.git` file stops git from discovering threadcrew's own repository in a parent directory.
        write_file(&directory.path().join(".git"), "");
        std::fs::create_dir(directory.path().join("home")).unwrap();
        let project = Project::create(directory.path());
        let (agents, github) = (ScriptedAgents::start().await, FakeGitHub::start(&project.remote).await);
        github.add_issue(142, "Dark mode", "Add a dark theme.");
        let base_config = format!(
            "runtime = 'scripted'\n\
             runtimes.scripted.command = {command:?}\n\
             projects.web = {{ path = 'web', github = 'acme/web', check = '{CHECK_COMMAND}' }}\n\
             github.api_url = '{github}'\n\
             board.listen = '127.0.0.1:0'\n\
             [{section}]\n{settings}",
            command = agents.get_command(),
            github = github.url(),
            section = chat.get_name(),
            settings = chat.build_config_section(),
        );
        let environment = chat.build_environment().into_iter().collect();
        Setup {
            chat,
            agents,
            github,
            project,
            environment,
            executable: EXECUTABLE.into(),
            config: base_config.parse().unwrap(),
            directory,
        }
    }

    /// For scenarios whose behavior does not depend on the chat platform.
    pub async fn for_discord() -> Setup {
        create_discord_setup().await.1
    }

    /// Merges `toml` into the configuration. The key `chat` is an alias for the platform's section.
    pub fn with_config(mut self, toml: &str) -> Setup {
        self.merge_config(toml);
        self
    }

    pub fn merge_config(&mut self, toml: &str) {
        let mut overrides: toml::Table = toml.parse().unwrap();
        if let Some(section) = overrides.remove("chat") {
            overrides.insert(self.chat.get_name().to_owned(), section);
        }
        merge_tables(&mut self.config, overrides);
    }

    pub fn remove_project(&mut self, name: &str) {
        self.config["projects"].as_table_mut().unwrap().remove(name).unwrap();
    }

    pub fn with_env_var(mut self, name: &str, value: &str) -> Setup {
        self.environment.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn with_github_token(self) -> Setup {
        let token = self.github.get_token().to_string();
        self.with_env_var("GITHUB_TOKEN", &token)
    }

    /// Adds the agent `name` to the built-in agents, or replaces the built-in agent of that name.
    pub fn with_agent(self, name: &str, front_matter: &str) -> Setup {
        if !self.resolve_path("agents").exists() {
            for (name, text) in threadcrew::config::BUILT_IN_AGENTS {
                write_file(&self.resolve_path(&format!("agents/{name}.md")), text);
            }
        }
        write_file(
            &self.resolve_path(&format!("agents/{name}.md")),
            &format!("---\n{front_matter}\n---\nYou do your part.\n"),
        );
        self
    }

    /// Makes the builder ask before commands, whether or not this machine has a sandbox.
    pub fn with_permission_requests(self) -> Setup {
        self.with_agent("builder", "role: builder\npermissions: ask")
    }

    /// Resolves `relative_path` against the directory that contains the configuration file.
    pub fn resolve_path(&self, relative_path: &str) -> PathBuf {
        self.directory.path().join(relative_path)
    }

    /// Writes the configuration file, and builds a `threadcrew` command with `arguments` and this setup's state
    /// directory.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut config = self.config.clone();
        select_available_launcher(&mut config);
        write_file(&self.resolve_path("threadcrew.toml"), &config.to_string());
        let mut command =
            build_command_for_executable(&self.executable, self.directory.path(), &self.resolve_path("home"));
        command.envs(&self.environment).arg("--state-dir").arg(self.resolve_path("state")).args(arguments);
        command
    }

    /// Runs the service, asserts that it exits with an error, and returns its log.
    pub async fn expect_startup_failure(&self) -> String {
        let (status, log) = ThreadcrewProcess::start(&mut self.build_command(&[])).wait_for_exit().await;
        assert!(!status.success(), "{log}");
        log
    }

    pub async fn open_database(&self) -> SqliteConnection {
        SqliteConnectOptions::new().filename(self.resolve_path("state/threadcrew.db")).connect().await.unwrap()
    }

    pub async fn start_harness(self) -> TestHarness {
        TestHarness::launch(self).await
    }
}

pub async fn create_discord_setup() -> (Arc<FakeDiscord>, Setup) {
    let discord = Arc::new(FakeDiscord::start().await);
    (discord.clone(), Setup::new(discord).await)
}

pub async fn create_slack_setup() -> (Arc<FakeSlack>, Setup) {
    let slack = Arc::new(FakeSlack::start().await);
    (slack.clone(), Setup::new(slack).await)
}

/// On a machine without a sandbox, selects `local` for each runtime in `config` that names no launcher.
fn select_available_launcher(config: &mut toml::Table) {
    for (_, runtime) in config["runtimes"].as_table_mut().unwrap() {
        let runtime = runtime.as_table_mut().unwrap();
        if select_launcher() == "local" && !runtime.contains_key("launcher") {
            runtime.insert("launcher".to_owned(), "local".into());
            runtime.remove("sandbox_write");
        }
    }
}

fn merge_tables(target: &mut toml::Table, overrides: toml::Table) {
    for (key, value) in overrides {
        match (target.get_mut(&key), value) {
            (Some(toml::Value::Table(nested)), toml::Value::Table(overrides)) => merge_tables(nested, overrides),
            (_, value) => drop(target.insert(key, value)),
        }
    }
}
