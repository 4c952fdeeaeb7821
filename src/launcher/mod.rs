//! The only interface for running a command or accessing a file in a task's execution environment. It is independent of
//! the command that it runs.

mod kubernetes;
mod limits;
mod local;
mod logins;
mod loopback_listeners;
mod no_follow_directory;
mod output;
mod placement;
mod process_tree;
mod proxy;
mod registry;
mod sandbox;
mod unavailable;
mod user_paths;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
pub use limits::{LimitNotice, ResourceMonitor};
pub use logins::{AgentLogin, Logins};
pub use loopback_listeners::list_loopback_listeners;
pub use no_follow_directory::NoFollowDirectory;
pub use output::{collect_stdout, read_tail};
pub use placement::Placement;
pub use proxy::{ActiveThreadGuard, ActiveThreads, NetworkAccess, PendingBaseline};
pub use registry::{Launchers, OWN_EXECUTABLE};
pub use sandbox::{AGENT_HOME, exec_wrapped_program, get_command_home, is_landlock_available, send_listeners};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::domain::{ExecutionTarget, ProjectId};

/// A command to run. Its environment is `env` plus a small allowlist of threadcrew's variables.
#[derive(Clone, Default)]
pub struct CommandSpec {
    /// The program, followed by its arguments.
    pub command: Vec<String>,
    pub cwd: PathBuf,
    pub env: BTreeMap<String, String>,
    /// The command must not modify the target's mounts. Launchers enforce this where they can.
    pub read_only: bool,
    /// The command is the runtime's agent, and receives its login and settings.
    pub is_agent: bool,
    /// The port of threadcrew's tool server, if the command needs it. The sandbox forwards it.
    pub tool_server_port: Option<u16>,
    /// The port on which threadcrew relays the agent's token refreshes. The sandbox forwards it.
    pub token_endpoint_port: Option<u16>,
    pub login_mount: Option<LoginMount>,
    /// Applied to the agent's home directory in a sandbox with a restricted network.
    pub restricted_network_edit: Option<SettingsEdit>,
    /// For a process that threads share. Their allowed hosts apply, and a refused host is asked about in them. `None`
    /// stands for the target's thread.
    pub active_threads: Option<ActiveThreads>,
}

/// A change to the sandbox's copy of a settings file.
#[derive(Clone)]
pub struct SettingsEdit {
    /// The path of the file, relative to the home directory.
    pub name: &'static str,
    /// Maps the content, which is empty for a missing file, to the new content. `None` leaves the file unchanged.
    pub transform: fn(&str) -> Option<String>,
}

/// The directory with the login that the sandboxed agents of a preset share.
#[derive(Clone)]
pub struct LoginMount {
    pub directory: PathBuf,
    /// The variable that must contain the mount point.
    pub variable: Option<&'static str>,
}

impl CommandSpec {
    pub fn new<S: ToString>(command: impl IntoIterator<Item = S>, cwd: &Path) -> Self {
        CommandSpec {
            command: command.into_iter().map(|argument| argument.to_string()).collect(),
            cwd: cwd.to_owned(),
            ..CommandSpec::default()
        }
    }
}

pub struct Process {
    pub stdin: Box<dyn AsyncWrite + Send + Unpin>,
    pub stdout: Box<dyn AsyncRead + Send + Unpin>,
    pub stderr: Box<dyn AsyncRead + Send + Unpin>,
    pub handle: Box<dyn ProcessHandle>,
}

/// Controls a spawned process. Dropping the handle kills the process and its descendants.
#[async_trait]
pub trait ProcessHandle: Send + Sync {
    /// Returns the exit code, or `None` if the process was killed. Cancel-safe, and can be called repeatedly.
    async fn wait_for_exit(&mut self) -> Option<i32>;

    /// Terminates the process and its descendants, and returns after they have exited.
    async fn terminate_tree(&mut self);

    /// Returns the error if the process ended because its pod became unavailable. The exit code is then meaningless.
    fn get_infrastructure_error(&self) -> Option<LaunchError> {
        None
    }

    fn get_children(&self) -> Arc<dyn ChildProcesses>;
}

/// The descendants of a process, selected by working directory. The process itself is never included.
#[async_trait]
pub trait ChildProcesses: Send + Sync {
    /// Returns the CPU time used by the running descendants in `directory`.
    async fn measure_cpu_time(&self, directory: &Path) -> Duration;

    /// Terminates the descendants in `directory`, and returns after they have exited.
    async fn terminate_in_directory(&self, directory: &Path);

    /// Returns the whole process tree if it runs on this machine.
    fn get_local_tree(&self) -> Option<process_tree::ProcessTree> {
        None
    }
}

/// The messages are user-facing, and state the cause and the fix.
#[derive(Clone, Debug, thiserror::Error)]
pub enum LaunchError {
    #[error("`{0}` is not installed, or not on the PATH")]
    NotInstalled(String),
    /// A transient error: the execution environment is not available yet, so the caller should retry.
    #[error("{0}")]
    Unavailable(String),
    #[error("{0}")]
    Failed(String),
}

#[async_trait]
pub trait Launcher: Send + Sync {
    /// Returns the directory that contains the checkouts of `project`.
    fn get_work_directory(&self, project: &ProjectId) -> PathBuf;

    /// Returns the path at which every checkout of `project` can be mounted, or `None` if the launcher has no mounts.
    /// Copies of a checkout stay valid only at one path, because virtual environments and build caches record it.
    fn get_mount_point(&self, _project: &ProjectId) -> Option<PathBuf> {
        None
    }

    async fn spawn_process(&self, target: &ExecutionTarget, spec: CommandSpec) -> Result<Process, LaunchError>;

    /// Resolves the symlinks in `path`, which need not exist. Returns `None` if the path cannot be resolved.
    async fn resolve_path(&self, target: &ExecutionTarget, path: &Path) -> Option<PathBuf>;

    /// Returns true if the resolved `path` is inside, or contains, files of an agent that this launcher keeps from its
    /// commands.
    fn overlaps_credentials(&self, _path: &Path) -> bool {
        false
    }

    /// Returns true if commands cannot access this machine's files and each task has its own pod.
    fn is_remote(&self) -> bool {
        false
    }

    /// Returns false if `target` is known to have no files, so that callers need not create a pod to find out.
    async fn has_files(&self, _target: &ExecutionTarget) -> Result<bool, LaunchError> {
        Ok(true)
    }

    /// Reserves a new environment for the commands of `target`, whose `is_check` must be set. Dropping the returned
    /// guard deletes that environment with its files. Returns `None` if the launcher has no such environments.
    fn reserve_check_environment(&self, _target: &ExecutionTarget) -> Option<Box<dyn Send + Sync>> {
        None
    }

    /// Deletes a task's pod and volume, including all files.
    async fn release_resources(&self, _target: &ExecutionTarget) -> Result<(), LaunchError> {
        Ok(())
    }
}

/// The address at which spawned commands reach threadcrew's tool server.
#[derive(Clone, Debug)]
pub struct CallbackAddress {
    pub listen: SocketAddr,
    /// The host name that commands use for this machine, if it differs from the `listen` address.
    pub host: Option<String>,
}
