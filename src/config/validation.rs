//! Rejects combinations of settings that are valid individually but conflict with each other.

use std::{collections::BTreeSet, path::Path};

use super::{Config, ConfigError, ConfigSource, ENV_FILE, Environment, RESERVED_TOKEN_VARIABLES, file::ConfigFile};
use crate::{domain::Project, secrets::Redactor};

pub fn validate_config(config: &Config, file: &ConfigFile, source: &ConfigSource) -> Result<(), ConfigError> {
    let projects = &config.settings.projects;
    projects
        .iter()
        .enumerate()
        .try_for_each(|(index, project)| reject_project_conflicts(project, &projects[..index], source))?;
    let tokens = list_token_variables(config);
    tokens.iter().try_for_each(|token| reject_token_in_runtime_env(token, config, file, source))?;
    reject_tokens_in_copied_files(&tokens, config, source)
}

fn reject_project_conflicts(
    project: &Project,
    earlier_projects: &[Project],
    source: &ConfigSource,
) -> Result<(), ConfigError> {
    let error_at = |key: &str, message: String| {
        Err(source.build_error_at_key(&format!("projects.{}.{key}", project.id), &message))
    };
    for other in earlier_projects {
        if other.id.0.eq_ignore_ascii_case(&project.id.0) {
            return error_at("", format!("this name differs from `{}` only in case; rename one of them", other.id));
        }
        let is_duplicate =
            |name: &&str| other.channels.iter().any(|channel| channel.as_str().eq_ignore_ascii_case(name));
        if let Some(name) = project.channels.iter().map(|name| name.as_str()).find(is_duplicate) {
            return error_at("channels", format!("#{name} belongs to `{}` too; remove it from one project", other.id));
        }
    }
    Ok(())
}

/// Fails if a runtime would receive the variable `token`. A variable listed in `env` is rejected even if it is unset,
/// so that the error appears before the token is configured.
fn reject_token_in_runtime_env(
    token: &str,
    config: &Config,
    file: &ConfigFile,
    source: &ConfigSource,
) -> Result<(), ConfigError> {
    let listed_variables =
        file.runtimes.iter().flat_map(|(id, runtime)| runtime.env.0.iter().map(move |name| (id.as_str(), name)));
    let forwarded_variables =
        config.runtimes.values().flat_map(|runtime| runtime.env.keys().map(|name| (runtime.id.as_str(), name)));
    let Some((runtime, _)) =
        listed_variables.chain(forwarded_variables).find(|(_, name)| name.eq_ignore_ascii_case(token))
    else {
        return Ok(());
    };
    let message = format!("agents must not receive {token}; remove it from `env`, or rename the variable");
    Err(source.build_error_at_key(&format!("runtimes.{runtime}.env"), &message))
}

fn reject_tokens_in_copied_files(
    tokens: &BTreeSet<&str>,
    config: &Config,
    source: &ConfigSource,
) -> Result<(), ConfigError> {
    let env_file = config.directory.join(ENV_FILE);
    let Some(project) = config.settings.projects.iter().find(|project| is_copied_by_project(project, &env_file)) else {
        return Ok(());
    };
    let file_environment = Environment::from_env_file(&config.directory, &Redactor::default())?;
    let Some(token) = tokens.iter().find(|token| file_environment.get_token(token).is_some()) else { return Ok(()) };
    let message = format!(
        "`copy` would give agents the {token} in {ENV_FILE}; set that in the environment instead, or copy a file that \
         contains only the project's own settings"
    );
    Err(source.build_error_at_key(&format!("projects.{}.copy", project.id), &message))
}

/// Returns the names of threadcrew's own token variables. The standard names are included even if they are unset.
fn list_token_variables(config: &Config) -> BTreeSet<&str> {
    let discord = config.discord.iter().flat_map(|discord| discord.agent_tokens.values().chain([&discord.token]));
    let slack = config
        .slack
        .iter()
        .flat_map(|slack| slack.tokens.iter().flat_map(|(bot, app)| [bot, app]).chain(slack.agent_tokens.values()));
    discord
        .chain(slack)
        .chain(&config.github.token)
        .map(|token| token.variable.as_str())
        .chain(RESERVED_TOKEN_VARIABLES)
        .collect()
}

fn is_copied_by_project(project: &Project, file: &Path) -> bool {
    let mut copied_paths = project.copy.iter().filter_map(|path| project.path.join(path).canonicalize().ok());
    file.canonicalize().is_ok_and(|file| copied_paths.any(|path| file.starts_with(path)))
}
