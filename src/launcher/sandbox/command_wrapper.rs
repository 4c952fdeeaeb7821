//! The wrapper through which an agent's commands start. It runs in the sandbox, where threadcrew's executable is
//! mounted over every shell and over git, so an agent needs no setting to use it.
//!
//! The wrapper removes the agent's variables and applies Landlock rules that exclude the agent's home directory.
//! Landlock also denies access to the environment, memory and descriptors of the agent's processes in `/proc`.

use std::{
    collections::{BTreeMap, BTreeSet},
    env, fs, io,
    os::unix::{fs::MetadataExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, ExitCode},
};

use serde::{Deserialize, Serialize};

use crate::config::Preset;

/// The home directory of an agent's own processes, with its login, settings and sessions.
pub const AGENT_HOME: &str = "/sandbox/agent";
/// The [`CommandPolicy`], on a read-only mount, so that no command can change its mode. Landlock denies it to commands,
/// which is how a nested wrapper detects that it is already restricted.
pub const POLICY_PATH: &str = "/sandbox/policy.json";
/// Contains each wrapped program under its absolute path.
const ORIGINALS_DIRECTORY: &str = "/sandbox/programs";
/// The directories in [`AGENT_HOME`] where `npx`, `pnpm dlx` and `uvx` install an MCP server, which they then start
/// through a shell. Commands can read and execute their files. They cannot write them, because the agent may run them too.
#[cfg(target_os = "linux")]
const PACKAGE_DIRECTORIES: &[&str] = &[".npm/_npx", ".cache/pnpm/dlx", ".cache/uv", ".local/share/uv/python"];
/// The shells' exit code for a program that cannot be executed.
const EXIT_CODE_CANNOT_EXECUTE: u8 = 126;

/// How the environment and file access of a command differ from its agent's.
#[derive(Default, Serialize, Deserialize)]
pub struct CommandPolicy {
    /// The variables to remove, besides those of every preset.
    pub hidden_variables: BTreeSet<String>,
    /// The variables that are never removed.
    pub kept_variables: BTreeSet<String>,
    pub replaced_variables: BTreeMap<String, String>,
    /// The agent's `PATH`, and the user's `PATH` that replaces it, if they differ.
    pub path_replacement: Option<(String, String)>,
    /// Directories in [`AGENT_HOME`] that commands may read and write.
    pub shared_directories: Vec<PathBuf>,
    pub uses_landlock: bool,
    /// The sandbox shares this machine's network namespace, whose abstract sockets commands must not reach.
    pub is_network_open: bool,
    /// Identifies the sandbox's PID 1, of which it is an argument.
    pub init_script: String,
}

/// Returns the path at which the wrapped `program` itself is mounted.
pub fn get_original_path(program: &Path) -> PathBuf {
    Path::new(ORIGINALS_DIRECTORY).join(program.strip_prefix("/").unwrap_or(program))
}

/// Replaces this process with the program that its executable is mounted over. Returns `None` if it is not mounted over
/// one, and an exit code if the program cannot be started.
pub fn exec_wrapped_program() -> Option<ExitCode> {
    let executable = env::current_exe().ok()?;
    // The kernel appends the suffix after an upgrade has replaced the mount's source.
    let program = executable.to_str()?.trim_end_matches(" (deleted)");
    let original = Some(get_original_path(program.as_ref())).filter(|original| original.is_file())?;
    let mut arguments = env::args_os();
    let mut command = Command::new(original);
    command.arg0(arguments.next().unwrap_or_default()).args(arguments);
    let error = restrict_command(&mut command).err().unwrap_or_else(|| command.exec());
    eprintln!("threadcrew: cannot start {program} in the sandbox: {error}");
    Some(ExitCode::from(EXIT_CODE_CANNOT_EXECUTE))
}

fn restrict_command(command: &mut Command) -> io::Result<()> {
    let policy: CommandPolicy = match fs::read(POLICY_PATH) {
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => return Ok(()),
        result => serde_json::from_slice(&result?)?,
    };
    let is_nested = !policy.uses_landlock && env::var_os("HOME").is_some_and(|home| home != AGENT_HOME);
    if is_nested || is_starting_agent(&policy.init_script) {
        return Ok(());
    }
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if (policy.hidden_variables.contains(&name) || Preset::is_agent_variable(&name))
            && !policy.kept_variables.contains(&name)
        {
            command.env_remove(name);
        }
    }
    command.envs(&policy.replaced_variables);
    if let Some((agent_path, user_path)) = &policy.path_replacement {
        // Keep the entries that a program such as `npx` has added.
        let path = env::var("PATH").ok().filter(|path| path.contains(agent_path));
        command.env("PATH", path.map_or_else(|| user_path.clone(), |path| path.replacen(agent_path, user_path, 1)));
    }
    if policy.uses_landlock { apply_landlock_rules(&policy) } else { Ok(()) }
}

/// Returns true if this process has the stdin and stdout of the sandbox's PID 1, which carry the agent's protocol. It is
/// then a shell that starts the agent, as those of `npx` and of version managers do. A command's output is captured.
fn is_starting_agent(init_script: &str) -> bool {
    let identify_stream = |process: &str, descriptor: u8| {
        fs::metadata(format!("/proc/{process}/fd/{descriptor}")).ok().map(|metadata| (metadata.dev(), metadata.ino()))
    };
    let is_inherited =
        |descriptor| identify_stream("1", descriptor).is_some_and(|id| Some(id) == identify_stream("self", descriptor));
    // In an agent's own nested sandbox, PID 1 has the streams of a command.
    let is_init = |command_line: String| command_line.split('\0').nth(2) == Some(init_script);
    is_inherited(0) && is_inherited(1) && fs::read_to_string("/proc/1/cmdline").is_ok_and(is_init)
}

/// Returns true if the kernel can restrict commands. That requires Linux 5.19: before, Landlock makes every rename
/// between directories fail.
#[cfg(target_os = "linux")]
pub fn is_landlock_available() -> bool {
    use landlock::{AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr};
    let rules = Ruleset::default().set_compatibility(CompatLevel::HardRequirement).handle_access(AccessFs::Refer);
    rules.and_then(Ruleset::create).is_ok()
}

/// Denies [`AGENT_HOME`] and [`POLICY_PATH`]. Landlock has only rules that allow, so each of their siblings gets one.
/// Directories can still be listed, or `ls /` would fail.
#[cfg(target_os = "linux")]
fn apply_landlock_rules(policy: &CommandPolicy) -> io::Result<()> {
    use landlock::{ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus, Scope};
    let mut allowed_paths = policy.shared_directories.clone();
    for directory in Path::new(AGENT_HOME).ancestors().skip(1) {
        for entry in directory.read_dir()? {
            let (entry, denied_paths) = (entry?, [AGENT_HOME, POLICY_PATH].map(Path::new));
            if !entry.file_type()?.is_symlink() && !denied_paths.iter().any(|path| path.starts_with(entry.path())) {
                allowed_paths.push(entry.path());
            }
        }
    }
    let access = AccessFs::from_all(ABI::V9) & !(AccessFs::ReadDir | AccessFs::IoctlDev);
    let apply_rules = || {
        let mut rules = Ruleset::default().handle_access(access)?;
        if policy.is_network_open {
            rules = rules.scope(Scope::AbstractUnixSocket)?;
        }
        let package_directories = PACKAGE_DIRECTORIES.iter().map(|name| Path::new(AGENT_HOME).join(name));
        rules
            .create()?
            .add_rules(landlock::path_beneath_rules(allowed_paths, access))?
            .add_rules(landlock::path_beneath_rules(package_directories, AccessFs::ReadFile | AccessFs::Execute))?
            .restrict_self()
    };
    match apply_rules().map_err(io::Error::other)?.ruleset {
        RulesetStatus::NotEnforced => Err(io::Error::other("Landlock is not available to this process")),
        RulesetStatus::FullyEnforced | RulesetStatus::PartiallyEnforced => Ok(()),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn is_landlock_available() -> bool {
    false
}

#[cfg(not(target_os = "linux"))]
fn apply_landlock_rules(_policy: &CommandPolicy) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
