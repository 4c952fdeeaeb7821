//! Separates an agent from the commands that it runs: each side gets its own home directory, and the
//! [wrapper](super::command_wrapper) is mounted over the programs through which commands start.

use std::{
    collections::BTreeSet,
    env,
    ffi::OsString,
    fs::{self, File},
    io,
    os::fd::AsRawFd,
    path::{Path, PathBuf},
};

use rustix::fs::{AtFlags, CWD, linkat};
use tokio::process::Command;

use super::{
    command_wrapper::{AGENT_HOME, CommandPolicy, POLICY_PATH, get_original_path, is_landlock_available},
    home::PrivateHome,
    mounts::MountTable,
    paths::SHARED_DIRECTORIES,
    requirements::{BIN_SIBLINGS, Requirements},
};
use crate::{
    atomic_file::write_atomically_with,
    config::{Preset, Runtime},
    domain::ExecutionTarget,
    launcher::{CommandSpec, LoginMount, logins::LOGIN_MOUNT_POINT, user_paths::resolve_user_path},
    secrets::{list_secret_variables, parse_settings_file},
};

/// The shells that agents use, and git, which starts the programs that a checkout's `.git/config` names.
const WRAPPED_PROGRAMS: &[&str] = &["sh", "bash", "dash", "zsh", "ksh", "fish", "pwsh", "git"];
/// Agents search these for a shell even if they are not on the `PATH`.
const SHELL_DIRECTORIES: &[&str] = &["/bin", "/usr/bin", "/usr/local/bin"];
/// Commands can create any path below these.
const WRITABLE_DIRECTORIES: &[&str] = &["/sandbox", "/tmp", "/var/tmp", "/dev"];
/// The paths that agents pass to the user's hooks. They match the presets' patterns.
const HOOK_VARIABLES: &[&str] = &["CLAUDE_PROJECT_DIR", "CLAUDE_PLUGIN_ROOT", "GEMINI_PROJECT_DIR"];
/// On SIGUSR1, Node.js opens a debugger port, through which a command could run code in the agent.
const NODE_OPTION: &str = "--disable-sigusr1";

pub struct AgentIsolation {
    /// The mount source of the wrapper. threadcrew's own path can be deleted or replaced while it runs.
    wrapper_path: PathBuf,
    executable: File,
    /// Where the commands' home directory is mounted.
    command_home: &'static str,
    init_script: &'static str,
    pub uses_landlock: bool,
}

impl AgentIsolation {
    pub fn new(
        state_directory: &Path,
        executable: File,
        command_home: &'static str,
        init_script: &'static str,
    ) -> Self {
        let wrapper_path = state_directory.join("command-wrapper");
        AgentIsolation { wrapper_path, executable, command_home, init_script, uses_landlock: is_landlock_available() }
    }

    /// Adds both home directories and the wrapper to `bwrap`, which must have the mounts of `mount_table`.
    /// `command_requirements` determines the content of the commands' home directory.
    pub fn configure_sandbox(
        &self,
        bwrap: &mut Command,
        (target, runtime, spec): (&ExecutionTarget, &Runtime, &CommandSpec),
        command_requirements: &Requirements,
        mount_table: &MountTable,
        is_network_open: bool,
    ) -> io::Result<()> {
        let agent_home = target.home.as_deref().ok_or_else(|| io::Error::other("an agent needs a home directory"))?;
        let command_home = get_command_home(agent_home);
        PrivateHome::open(&command_home)?.populate_files(command_requirements);
        bwrap.arg("--bind").arg(command_home).arg(self.command_home);
        bwrap.arg("--bind").arg(agent_home).arg(AGENT_HOME).env("HOME", AGENT_HOME);
        if let Some(LoginMount { directory, variable }) = &spec.login_mount {
            let mount_point = Path::new(AGENT_HOME).join(LOGIN_MOUNT_POINT);
            bwrap.arg("--bind").arg(directory).arg(&mount_point).envs(variable.map(|name| (name, &mount_point)));
        }

        let mut policy = self.build_policy(runtime, spec, is_network_open);
        let path = bwrap.as_std().get_envs().find_map(|(name, value)| value.filter(|_| name == "PATH"));
        let path = path.unwrap_or_default().to_owned();
        let agent_path = remove_writable_directories(&path, runtime)?;
        if agent_path != path {
            policy.path_replacement = Some((agent_path.display().to_string(), path.display().to_string()));
        }
        let node_options = spec.env.get("NODE_OPTIONS").map_or("", String::as_str);
        bwrap.env("PATH", agent_path).env("NODE_OPTIONS", format!("{node_options} {NODE_OPTION}").trim_start());
        let home = PrivateHome::open(agent_home)?;
        for (_, name) in
            SHARED_DIRECTORIES.iter().filter(|(preset, name)| runtime.preset == Some(*preset) && !home.is_linked(name))
        {
            home.directory.create_directory(name.as_ref())?;
            policy.shared_directories.push(Path::new(AGENT_HOME).join(name));
        }
        let (policy_path, policy) = (agent_home.with_added_extension("policy"), serde_json::to_vec(&policy)?);
        if fs::read(&policy_path).ok().as_ref() != Some(&policy) {
            write_atomically_with(&policy_path, &policy, |_| Ok(()))?;
        }
        bwrap.arg("--ro-bind").arg(policy_path).arg(POLICY_PATH);

        self.install_wrapper()?;
        self.mount_wrapper(bwrap, &find_wrapped_programs(&path, mount_table));
        Ok(())
    }

    fn build_policy(&self, runtime: &Runtime, spec: &CommandSpec, is_network_open: bool) -> CommandPolicy {
        let mut hidden_variables = BTreeSet::from_iter(spec.env.keys().cloned().chain(["NODE_OPTIONS".to_owned()]));
        for name in runtime.preset.into_iter().flat_map(Preset::get_settings_files) {
            let text = fs::read_to_string(resolve_user_path(name)).unwrap_or_default();
            hidden_variables.extend(list_secret_variables(&parse_settings_file(name, &text)));
        }
        let kept_variables = runtime.command_env.keys().map(String::as_str).chain(HOOK_VARIABLES.iter().copied());
        let node_options = runtime.command_env.get("NODE_OPTIONS").map(|value| ("NODE_OPTIONS", value.as_str()));
        let replaced_variables = node_options.into_iter().chain([("HOME", self.command_home)]);
        CommandPolicy {
            hidden_variables,
            kept_variables: kept_variables.map(str::to_owned).collect(),
            replaced_variables: replaced_variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            path_replacement: None,
            shared_directories: Vec::new(),
            uses_landlock: self.uses_landlock,
            is_network_open,
            init_script: self.init_script.to_owned(),
        }
    }

    /// Links or copies the running executable to `wrapper_path`, unless it is there.
    fn install_wrapper(&self) -> io::Result<()> {
        let get_version = |metadata: fs::Metadata| io::Result::Ok((metadata.len(), metadata.modified()?));
        let version = get_version(self.executable.metadata()?)?;
        if self.wrapper_path.metadata().and_then(get_version).is_ok_and(|installed| installed == version) {
            return Ok(());
        }
        let source = format!("/proc/self/fd/{}", self.executable.as_raw_fd());
        let temp_path = self.wrapper_path.with_added_extension(std::process::id().to_string());
        let _ = fs::remove_file(&temp_path);
        if linkat(CWD, &source, CWD, &temp_path, AtFlags::SYMLINK_FOLLOW).is_err() {
            fs::copy(&source, &temp_path)?;
            File::open(&temp_path)?.set_modified(version.1)?;
        }
        fs::rename(temp_path, &self.wrapper_path)
    }

    fn mount_wrapper(&self, bwrap: &mut Command, programs: &BTreeSet<PathBuf>) {
        let mut libraries = BTreeSet::new();
        for program in programs {
            bwrap.arg("--ro-bind").arg(program).arg(get_original_path(program));
            bwrap.arg("--ro-bind").arg(&self.wrapper_path).arg(program);
            // A relocatable program, such as conda's git, finds its files relative to its executable.
            let prefix = program.parent().and_then(Path::parent);
            libraries.extend(prefix.iter().flat_map(|prefix| BIN_SIBLINGS.iter().map(|name| prefix.join(name))));
        }
        let contains_program = |directory: &Path| programs.iter().any(|program| program.starts_with(directory));
        for directory in libraries.iter().filter(|directory| directory.exists() && !contains_program(directory)) {
            bwrap.arg("--symlink").arg(directory).arg(get_original_path(directory));
        }
    }
}

/// Returns the host path of the home directory of the commands that the agent with `agent_home` runs.
pub fn get_command_home(agent_home: &Path) -> PathBuf {
    agent_home.with_added_extension("commands")
}

/// Returns the canonical paths of the `SHELL` and of [`WRAPPED_PROGRAMS`].
fn find_wrapped_programs(path: &OsString, mount_table: &MountTable) -> BTreeSet<PathBuf> {
    let directories = env::split_paths(path).chain(SHELL_DIRECTORIES.iter().map(PathBuf::from));
    let programs = directories.flat_map(|directory| WRAPPED_PROGRAMS.iter().map(move |name| directory.join(name)));
    programs
        .chain(env::var_os("SHELL").map(PathBuf::from))
        .filter(|program| program.is_absolute() && program.is_file())
        .filter_map(|program| program.canonicalize().ok())
        .filter(|program| mount_table.is_read_only(program))
        .collect()
}

/// Returns `path` without the directories in which a command could create a program for the agent to run.
fn remove_writable_directories(path: &OsString, runtime: &Runtime) -> io::Result<OsString> {
    let is_writable = |directory: &PathBuf| {
        // A directory that exists is mounted read-only.
        let can_be_created = WRITABLE_DIRECTORIES.iter().any(|root| directory.starts_with(root)) && !directory.exists();
        directory.is_relative()
            || can_be_created
            || runtime.sandbox_write.iter().any(|root| directory.starts_with(root))
    };
    env::join_paths(env::split_paths(path).filter(|directory| !is_writable(directory))).map_err(io::Error::other)
}
