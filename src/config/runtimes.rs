//! Resolves the runtimes that agents run on: the four presets, and any other ACP command.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use super::{
    ConfigError, ConfigSource, Environment, LauncherKind, Preset, file,
    paths::{expand_path, resolve_path},
    values::StringList,
};
use crate::domain::RuntimeId;

/// The variables that contain threadcrew's own tokens. They are never passed to a runtime.
pub const RESERVED_TOKEN_VARIABLES: [&str; 4] = ["DISCORD_TOKEN", "SLACK_BOT_TOKEN", "SLACK_APP_TOKEN", "GITHUB_TOKEN"];

#[derive(Clone, PartialEq)]
pub struct Runtime {
    pub id: RuntimeId,
    /// Derived from the runtime's name, even if `command` is overridden.
    pub preset: Option<Preset>,
    /// Never empty.
    pub command: Vec<String>,
    /// Passed to the agent process, in addition to the launcher's allowlist of variables.
    pub env: BTreeMap<String, String>,
    /// The variables of `setup` and `check`: those that the user listed in `env`, except the preset's own.
    pub command_env: BTreeMap<String, String>,
    /// Agents that name no runtime use this one.
    pub is_default: bool,
    pub share_process: bool,
    pub launcher: LauncherKind,
    /// Paths that the sandbox mounts in addition to its defaults.
    pub sandbox_read: Vec<PathBuf>,
    pub sandbox_write: Vec<PathBuf>,
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // `env` is omitted because it contains secrets.
        f.debug_struct("Runtime").field("id", &self.id).field("command", &self.command).finish_non_exhaustive()
    }
}

/// Returns all runtimes, and the id of the default runtime for agents that specify none.
pub fn resolve_runtimes(
    file: &file::ConfigFile,
    source: &ConfigSource,
    directory: &Path,
    environment: &Environment,
) -> Result<(BTreeMap<RuntimeId, Runtime>, RuntimeId), ConfigError> {
    let empty_section = file::RuntimeSection::default();
    let presets = Preset::ALL.map(|preset| (preset.as_str(), &empty_section));
    let mut runtimes = BTreeMap::new();
    for (name, section) in
        presets.into_iter().chain(file.runtimes.iter().map(|(name, section)| (name.as_str(), section)))
    {
        let runtime = resolve_runtime(name, section, source, directory, environment)?;
        runtimes.insert(runtime.id.clone(), runtime);
    }

    let default_runtime = match &file.runtime {
        Some(name) => {
            find_runtime_id(name, &runtimes).map_err(|message| source.build_error_at_key("runtime", &message))?
        }
        None => {
            let sole_configured_name =
                file.runtimes.keys().next().filter(|_| file.runtimes.len() == 1).map(|name| name.to_lowercase());
            let find_installed_preset =
                || Preset::ALL.into_iter().find(|preset| preset.is_installed()).unwrap_or(Preset::Claude);
            RuntimeId(sole_configured_name.unwrap_or_else(|| find_installed_preset().as_str().to_owned()))
        }
    };
    runtimes.values_mut().for_each(|runtime| runtime.is_default = runtime.id == default_runtime);
    Ok((runtimes, default_runtime))
}

pub fn find_runtime_id(name: &str, runtimes: &BTreeMap<RuntimeId, Runtime>) -> Result<RuntimeId, String> {
    let id = RuntimeId(name.trim().to_lowercase());
    let list_runtimes = || runtimes.keys().map(RuntimeId::as_str).collect::<Vec<_>>().join(", ");
    let format_error = || {
        format!("there is no runtime `{name}`; choose one of {}, or add [runtimes.{id}] and restart", list_runtimes())
    };
    runtimes.get(&id).map(|runtime| runtime.id.clone()).ok_or_else(format_error)
}

fn resolve_runtime(
    name: &str,
    section: &file::RuntimeSection,
    source: &ConfigSource,
    directory: &Path,
    environment: &Environment,
) -> Result<Runtime, ConfigError> {
    let preset = Preset::ALL.into_iter().find(|preset| preset.as_str().eq_ignore_ascii_case(name));
    let preset_command = preset.map(|preset| preset.get_command().iter().map(ToString::to_string).collect());
    let mut command: Vec<String> =
        section.command.as_ref().map(|command_line| command_line.0.clone()).or(preset_command).unwrap_or_default();
    if command.is_empty() {
        let message =
            format!("the runtime `{name}` has no command; add one such as command = [\"my-agent\", \"--acp\"]");
        return Err(source.build_error_at_key(&format!("runtimes.{name}.command"), &message));
    }
    if section.launcher != LauncherKind::Kubernetes {
        expand_paths(&mut command, directory);
    }
    let mut env = environment.select_variables(preset.map_or(&[][..], Preset::get_env_patterns).iter().copied());
    let mut command_env = environment.select_variables(section.env.0.iter().map(String::as_str));
    command_env.retain(|name, _| !env.contains_key(name));
    env.extend(command_env.clone());
    let resolve_paths = |key: &str, list: &StringList| {
        resolve_sandbox_paths(list, section.launcher, directory)
            .map_err(|message| source.build_error_at_key(&format!("runtimes.{name}.{key}"), &message))
    };
    Ok(Runtime {
        id: RuntimeId(name.to_lowercase()),
        preset,
        command,
        env,
        command_env,
        is_default: false,
        share_process: section.share_process.unwrap_or(true),
        launcher: section.launcher,
        sandbox_read: resolve_paths("sandbox_read", &section.sandbox_read)?,
        sandbox_write: resolve_paths("sandbox_write", &section.sandbox_write)?,
    })
}

fn expand_paths(command: &mut [String], directory: &Path) {
    for (index, argument) in command.iter_mut().enumerate() {
        // An argument such as `@scope/package` or `provider/model` is not a path.
        if (index == 0 && argument.contains('/'))
            || ["./", "../", "~/"].iter().any(|prefix| argument.starts_with(prefix))
        {
            *argument = expand_path(argument.as_ref(), directory).to_string_lossy().into_owned();
        }
    }
}

fn resolve_sandbox_paths(list: &StringList, launcher: LauncherKind, directory: &Path) -> Result<Vec<PathBuf>, String> {
    let resolve_entry = |input: &String| match resolve_sandbox_path(input.as_ref(), directory) {
        _ if !launcher.is_sandbox() => {
            Err("this has no effect without the sandbox; remove it, or set launcher = \"sandbox\"".to_owned())
        }
        path if path.exists() => Ok(path),
        path => Err(format!("{} does not exist; create it, or remove it from the list", path.display())),
    };
    list.0.iter().map(resolve_entry).collect()
}

/// Symlinks in a `~` path are not resolved, because tools open files such as `~/.npmrc` by the link's path.
fn resolve_sandbox_path(path: &Path, directory: &Path) -> PathBuf {
    if path.starts_with("~") { expand_path(path, directory) } else { resolve_path(path, directory) }
}
