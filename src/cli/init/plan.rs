//! Generates the files that `init` writes.

use std::{
    fmt::Write,
    path::{Path, PathBuf},
};

use anyhow::Context;
use toml::Value;

use super::detect_commands::ProjectCommands;
use crate::{
    cli::output::write_file,
    config::{BUILT_IN_AGENTS, BUILT_IN_PROMPTS, Preset, derive_project_name, has_agent_files},
    domain::UserId,
};

/// Used when the repository already has an unrelated `agents` or `prompts` directory.
const FALLBACK_AGENTS_DIR: &str = ".threadcrew/agents";
const FALLBACK_PROMPTS_DIR: &str = ".threadcrew/prompts";

#[derive(Default)]
pub struct InitPlan {
    pub repository: PathBuf,
    pub runtime: Option<Preset>,
    pub commands: ProjectCommands,
    pub slack_users: Vec<UserId>,
    /// Pairs of configuration section and `api_url`, for URLs that were given as options.
    pub api_urls: Vec<(&'static str, String)>,
    pub unattended: bool,
    /// Sets `launcher = "local"` for `runtime`.
    pub is_local: bool,
}

/// The directory for agent files. `name` is relative to the configuration directory.
pub struct AgentsDirectory {
    pub name: &'static str,
    pub has_agents: bool,
}

impl AgentsDirectory {
    pub fn from_config_dir(config_dir: &Path) -> anyhow::Result<Self> {
        let try_directory = |name| {
            let directory = config_dir.join(name);
            let is_empty = directory
                .read_dir()
                .map_or(directory.symlink_metadata().is_err(), |mut entries| entries.next().is_none());
            (is_empty || has_agent_files(&directory)).then_some(AgentsDirectory { name, has_agents: !is_empty })
        };
        let error_message =
            format!("{FALLBACK_AGENTS_DIR} contains files that are not agent definitions; move them elsewhere");
        try_directory("agents").or_else(|| try_directory(FALLBACK_AGENTS_DIR)).context(error_message)
    }
}

impl InitPlan {
    /// Writes the agent files and the configuration. Only the configuration `file` is ever overwritten.
    pub fn write_files(
        &self,
        file: &Path,
        config_dir: &Path,
        agents_directory: &AgentsDirectory,
    ) -> anyhow::Result<()> {
        for (name, text) in BUILT_IN_AGENTS.into_iter().filter(|_| !agents_directory.has_agents) {
            write_file(
                &config_dir.join(agents_directory.name).join(format!("{name}.md")),
                &self.render_agent_file(text),
            )?;
        }
        let is_template = |path: PathBuf| std::fs::read_to_string(path).map(|text| text.contains("{{ name }}"));
        let has_conflict = |(name, _): &(&str, &str)| {
            is_template(config_dir.join(format!("prompts/{name}.md"))).is_ok_and(|is_valid| !is_valid)
        };
        let prompts_dir = BUILT_IN_PROMPTS.iter().any(has_conflict).then_some(FALLBACK_PROMPTS_DIR);
        if let Some(directory) = prompts_dir.map(|name| config_dir.join(name)).filter(|directory| !directory.exists()) {
            // git does not track empty directories.
            write_file(
                &directory.join("README.md"),
                "A `session.md` or `turn.md` here replaces threadcrew's own template.\n",
            )?;
        }
        write_file(file, &self.render_configuration(config_dir, agents_directory.name, prompts_dir)?)
    }

    fn render_agent_file(&self, template: &str) -> String {
        let runs_commands = ["builder", "reviewer"].iter().any(|role| template.contains(&format!("role: {role}\n")));
        match self.unattended && runs_commands {
            true => template.replacen("\n---\n", "\npermissions: allow\n---\n", 1),
            false => template.to_owned(),
        }
    }

    fn render_configuration(
        &self,
        config_dir: &Path,
        agents_dir: &str,
        prompts_dir: Option<&str>,
    ) -> Result<String, std::fmt::Error> {
        let format_entry =
            |key: &str, value: Option<&str>| value.map(|value| format!("{key} = {}\n", Value::from(value)));
        let mut text = "# Tokens are in .env. `threadcrew doctor` checks both.\n".to_owned();
        text.extend(format_entry("runtime", self.runtime.map(Preset::as_str)));
        text.extend(format_entry("agents_dir", Some(agents_dir).filter(|name| *name == FALLBACK_AGENTS_DIR)));
        text.extend(format_entry("prompts_dir", prompts_dir));

        if self.is_local {
            let preset = self.runtime.unwrap_or(Preset::ALL[0]);
            writeln!(text, "\n[runtimes.{}]\nlauncher = \"local\"", preset.as_str())?;
        }

        let name = derive_project_name(&self.repository);
        writeln!(text, "\n[projects.{}]", if name.is_ascii() { name } else { Value::from(name).to_string() })?;
        text.extend(format_entry("path", self.resolve_project_path(config_dir).as_deref()));
        text.extend(format_entry("setup", self.commands.setup.as_deref()));
        text +=
            &format_entry("check", self.commands.check.as_deref()).unwrap_or("# check = \"make test\"\n".to_owned());

        for section in ["discord", "slack", "github"] {
            let url = self.api_urls.iter().find(|(name, _)| *name == section).map(|(_, url)| url.as_str());
            let mut lines = format_entry("api_url", url).unwrap_or_default();
            if section == "slack" && !self.slack_users.is_empty() {
                let users: Vec<_> = self.slack_users.iter().map(UserId::as_str).collect();
                writeln!(lines, "allowed_users = {}", Value::from(users))?;
            }
            if !lines.is_empty() {
                write!(text, "\n[{section}]\n{lines}")?;
            }
        }
        Ok(text)
    }

    /// Returns the repository's path for the configuration in `config_dir`, relative if possible. Returns `None` if
    /// `config_dir` is the repository's root.
    fn resolve_project_path(&self, config_dir: &Path) -> Option<String> {
        match config_dir.strip_prefix(&self.repository).map(|relative_path| relative_path.components().count()) {
            Ok(0) => None,
            Ok(depth) => Some(vec![".."; depth].join("/")),
            Err(_) => Some(self.repository.display().to_string()),
        }
    }
}
