//! Loads the agents and the prompt templates from the directories beside the configuration file, or uses the built-in
//! ones.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use super::{
    ConfigError, ConfigSource, Runtime,
    error_hints::explain_parse_error,
    file,
    files::ConfigFiles,
    paths, runtimes,
    source::{is_file, read_text},
    values::{AnyCase, VariableName, deserialize_any_case},
};
use crate::domain::{Agent, AgentId, Permissions, Role, RuntimeId};

pub const BUILT_IN_AGENTS: [(&str, &str); 4] = [
    ("lead", include_str!("../../agents/lead.md")),
    ("builder", include_str!("../../agents/builder.md")),
    ("architect", include_str!("../../agents/architect.md")),
    ("qa", include_str!("../../agents/qa.md")),
];

pub const BUILT_IN_PROMPTS: [(&str, &str); 2] =
    [("session", include_str!("../../prompts/session.md")), ("turn", include_str!("../../prompts/turn.md"))];

/// These names have a special meaning in chat mentions.
const RESERVED_NAMES: [&str; 4] = ["threadcrew", "everyone", "here", "channel"];

#[derive(Default)]
pub struct CrewConfig {
    pub agents: Vec<Agent>,
    pub bot_token_variables: BotTokenVariables,
    pub prompts: BTreeMap<String, String>,
    pub directories: Vec<PathBuf>,
    pub is_built_in: bool,
}

/// For each agent with a dedicated bot, the name of the environment variable that contains its token.
#[derive(Default)]
pub struct BotTokenVariables {
    pub discord: BTreeMap<AgentId, String>,
    pub slack: BTreeMap<AgentId, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FrontMatter {
    #[serde(deserialize_with = "deserialize_any_case")]
    role: Role,
    #[serde(default)]
    description: String,
    runtime: Option<String>,
    model: Option<String>,
    permissions: Option<AnyCase<Permissions>>,
    fallback: Option<String>,
    discord_token_env: Option<VariableName>,
    slack_token_env: Option<VariableName>,
}

pub fn load_crew(
    config_files: &ConfigFiles,
    file: &file::ConfigFile,
    source: &ConfigSource,
    directory: &Path,
    runtimes: &BTreeMap<RuntimeId, Runtime>,
    default_runtime: &RuntimeId,
) -> Result<CrewConfig, ConfigError> {
    // Without a configuration file the default directories are not read, because they may be unrelated parts of the
    // repository.
    let resolve_directory = |key: &str, configured_path: &Option<PathBuf>, default_name: &str| {
        let Some(path) = configured_path.as_ref().map(|path| paths::expand_path(path, directory)) else {
            return Ok(source.path.as_ref().map(|_| directory.join(default_name)));
        };
        if !config_files.is_directory(&path).map_err(|error| ConfigError::from_io_error(&path, &error))? {
            return Err(source.build_error_at_key(key, &format!("{} is not a directory; create it", path.display())));
        }
        Ok(Some(path))
    };
    let agents_directory = resolve_directory("agents_dir", &file.agents_dir, "agents")?;
    let prompts_directory = resolve_directory("prompts_dir", &file.prompts_dir, "prompts")?;

    let mut files = agents_directory
        .as_deref()
        .map(|directory| read_agent_files(config_files, directory))
        .transpose()?
        .unwrap_or_default();
    let is_built_in = files.is_empty();
    if is_built_in {
        files = BUILT_IN_AGENTS
            .iter()
            .map(|(name, text)| (PathBuf::from(format!("{name}.md")), (*text).to_owned()))
            .collect();
    }
    let mut crew = CrewConfig {
        prompts: load_prompts(config_files, prompts_directory.as_deref())?,
        is_built_in,
        ..CrewConfig::default()
    };
    for (path, text) in &files {
        add_agent(path, text, runtimes, default_runtime, &mut crew)?;
    }
    for (agent, (path, text)) in crew.agents.iter().zip(&files) {
        let is_valid_fallback = |other: &Agent| {
            agent.fallback.as_ref() == Some(&other.id) && other.id != agent.id && other.role == agent.role
        };
        if agent.fallback.is_some() && !crew.agents.iter().any(is_valid_fallback) {
            let message = format!("`fallback` must name another agent with the role {}; add one", agent.role.as_str());
            return Err(ConfigError::from_file_line(path, find_key_line("fallback", text), &message));
        }
    }
    crew.directories = agents_directory.into_iter().chain(prompts_directory).collect();
    Ok(crew)
}

/// Returns true if `directory` has Markdown files and each declares a valid `role`, which distinguishes agent files
/// from unrelated project files. The files are not otherwise validated.
pub fn has_agent_files(directory: &Path) -> bool {
    let is_role =
        |name: &str| deserialize_any_case::<_, Role>(toml::Value::from(name.trim_matches([' ', '"', '\'']))).is_ok();
    let has_role =
        |line: &str| line.strip_prefix("role:").and_then(|value| value.split('#').next()).is_some_and(is_role);
    read_agent_files(&ConfigFiles::default(), directory)
        .is_ok_and(|files| !files.is_empty() && files.iter().all(|(_, text)| text.lines().any(has_role)))
}

fn read_agent_files(files: &ConfigFiles, directory: &Path) -> Result<Vec<(PathBuf, String)>, ConfigError> {
    let is_agent_file = |name: &OsStr| {
        let name = name.to_string_lossy().to_lowercase();
        name.ends_with(".md") && !name.starts_with('.') && name != "readme.md"
    };
    let paths = files.list_directory(directory, is_agent_file);
    let paths = paths.map_err(|error| ConfigError::from_io_error(directory, &error))?;
    paths.into_iter().map(|path| read_text(files, &path).map(|text| (path, text))).collect()
}

fn add_agent(
    path: &Path,
    text: &str,
    runtimes: &BTreeMap<RuntimeId, Runtime>,
    default_runtime: &RuntimeId,
    crew: &mut CrewConfig,
) -> Result<(), ConfigError> {
    let id = AgentId(path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase());
    let is_valid_name =
        id.0.len() <= 32 && id.0.chars().all(|character| character.is_ascii_alphanumeric() || "-_".contains(character));
    if !is_valid_name || crew.agents.iter().any(|agent| agent.id == id) {
        let message =
            "the file name is the agent's name, and must be unique and at most 32 letters, digits, - and _; rename it";
        return Err(ConfigError::from_file_line(path, 1, message));
    }
    if RESERVED_NAMES.contains(&id.as_str()) {
        return Err(ConfigError::from_file_line(path, 1, &format!("@{id} is a reserved mention; rename the file")));
    }
    let (front_matter, persona) = parse_front_matter(path, text)?;
    let runtime = front_matter.runtime.map(|name| runtimes::find_runtime_id(&name, runtimes)).transpose();
    let runtime =
        runtime.map_err(|message| ConfigError::from_file_line(path, find_key_line("runtime", text), &message))?;
    let runtime = runtime.unwrap_or_else(|| default_runtime.clone());
    crew.bot_token_variables.discord.extend(front_matter.discord_token_env.map(|variable| (id.clone(), variable.0)));
    crew.bot_token_variables.slack.extend(front_matter.slack_token_env.map(|variable| (id.clone(), variable.0)));
    crew.agents.push(Agent {
        id,
        role: front_matter.role,
        description: front_matter.description.trim().to_owned(),
        persona: persona.trim().to_owned(),
        is_sandboxed: runtimes[&runtime].launcher.is_sandbox(),
        runtime,
        model: front_matter.model.map(|model| model.trim().to_owned()).filter(|model| !model.is_empty()),
        permissions: front_matter.permissions.map(|permissions| permissions.0).unwrap_or_default(),
        fallback: front_matter.fallback.map(|name| AgentId(name.trim().to_lowercase())),
    });
    Ok(())
}

/// Returns the parsed front matter of an agent file, and the text after it.
fn parse_front_matter(path: &Path, text: &str) -> Result<(FrontMatter, String), ConfigError> {
    let lines: Vec<&str> = text.lines().collect();
    let is_delimiter = |line: &&str| line.trim() == "---";
    let start_index =
        lines.iter().position(|line| !line.trim().is_empty()).filter(|index| is_delimiter(&lines[*index]));
    let Some((start_index, line_count)) = start_index
        .and_then(|start_index| Some((start_index, lines[start_index + 1..].iter().position(is_delimiter)?)))
    else {
        let message = "an agent file starts with `role: builder` between two lines of ---; add that, or set \
                       `agents_dir` if this directory is not for threadcrew";
        return Err(ConfigError::from_file_line(path, 1, message));
    };
    // Blank lines replace the opening delimiter, so that the parser's line numbers match the file.
    let yaml = "\n".repeat(start_index + 1) + &lines[start_index + 1..=start_index + line_count].join("\n");
    let front_matter = serde_saphyr::from_str(&yaml).map_err(|error| {
        let line = error.location().map_or(start_index + 1, |location| location.line() as usize);
        let parse_error = error.without_snippet().to_string();
        let parse_error = parse_error.rsplit_once(" at line ").map_or(parse_error.as_str(), |(message, _)| message);
        ConfigError::from_file_line(
            path,
            line,
            &explain_parse_error(parse_error, lines.get(line.saturating_sub(1)).unwrap_or(&"")),
        )
    })?;
    Ok((front_matter, lines[start_index + line_count + 2..].join("\n")))
}

fn find_key_line(key: &str, text: &str) -> usize {
    text.lines().position(|line| line.trim_start().starts_with(key)).unwrap_or_default() + 1
}

fn load_prompts(files: &ConfigFiles, directory: Option<&Path>) -> Result<BTreeMap<String, String>, ConfigError> {
    let load_template = |(name, built_in_text): (&str, &str)| {
        let path = match directory.map(|directory| directory.join(format!("{name}.md"))) {
            Some(path) if is_file(files, &path)? => path,
            _ => return Ok((name.to_owned(), built_in_text.to_owned())),
        };
        let text = read_text(files, &path)?;
        crate::prompt::validate_template(&text)
            .map_err(|(line, message)| ConfigError::from_file_line(&path, line, &message))?;
        Ok((name.to_owned(), text))
    };
    BUILT_IN_PROMPTS.into_iter().map(load_template).collect()
}
