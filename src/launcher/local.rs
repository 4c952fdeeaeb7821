//! Runs commands as unsandboxed child processes.

use std::{
    ffi::OsStr,
    io,
    path::{Path, PathBuf},
    process::Stdio,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

use super::{
    ChildProcesses, CommandSpec, LaunchError, Launcher, Process, ProcessHandle,
    process_tree::{LAUNCH_ID_VARIABLE, LaunchIdGenerator, ProcessTree, TERMINATION_GRACE_PERIOD, run_blocking},
};
use crate::domain::{ExecutionTarget, ProjectId};

/// Inherited environment variables: those that common tools need for their paths, network access and locale.
const INHERITED_VARIABLES: &[&str] = &[
    "PATH",
    "HOME",
    "USER",
    "LOGNAME",
    "SHELL",
    "TERM",
    "TZ",
    "TMPDIR",
    "LANG",
    "LC_ALL",
    "XDG_CONFIG_HOME",
    "XDG_DATA_HOME",
    "XDG_CACHE_HOME",
    "CARGO_HOME",
    "RUSTUP_HOME",
    "GOPATH",
    "JAVA_HOME",
    "PYENV_ROOT",
    "NVM_DIR",
    "HTTP_PROXY",
    "HTTPS_PROXY",
    "NO_PROXY",
    "http_proxy",
    "https_proxy",
    "no_proxy",
    "SSL_CERT_FILE",
    "SSL_CERT_DIR",
    "NODE_EXTRA_CA_CERTS",
];

const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];

/// Returns a `NO_PROXY` value that includes loopback, or `None` if no proxy is configured. Without it, agents would
/// send their MCP requests, including the bearer token, to the proxy.
fn build_no_proxy_value(spec: &CommandSpec) -> Option<String> {
    let get_variable = |name: &str| spec.env.get(name).cloned().or_else(|| std::env::var(name).ok());
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY"]
        .into_iter()
        .find_map(|name| get_variable(name).or(get_variable(&name.to_lowercase())))?;
    let mut exempt_hosts: Vec<_> =
        NO_PROXY_VARIABLES.into_iter().filter_map(get_variable).filter(|hosts| !hosts.is_empty()).collect();
    exempt_hosts.dedup();
    if exempt_hosts != ["*"] {
        exempt_hosts.insert(0, "127.0.0.1".to_owned());
    }
    Some(exempt_hosts.join(","))
}

pub struct LocalLauncher {
    /// The parent of the projects' work directories.
    root: PathBuf,
    launch_ids: LaunchIdGenerator,
}

impl LocalLauncher {
    pub async fn start(state_directory: &Path) -> Self {
        let launch_ids = LaunchIdGenerator::new(state_directory);
        launch_ids.kill_orphans().await;
        LocalLauncher { root: state_directory.join("work"), launch_ids }
    }

    /// Builds a `Command` for `program` with the environment of `spec`. The caller adds the arguments.
    pub(super) fn build_command(program: impl AsRef<OsStr>, spec: &CommandSpec) -> Command {
        let mut command = Command::new(program);
        command.env_clear();
        command
            .envs(INHERITED_VARIABLES.iter().filter_map(|name| Some((name, std::env::var_os(name)?))))
            .envs(&spec.env);
        if let Some(hosts) = build_no_proxy_value(spec) {
            command.envs(NO_PROXY_VARIABLES.map(|name| (name, &hosts)));
        }
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    /// Spawns `command` with a launch id, by which its descendants can be found. `wrapper_count` is the number of
    /// wrapper processes above the actual command.
    pub(super) fn spawn_tracked(&self, command: &mut Command, wrapper_count: usize) -> io::Result<Process> {
        let launch_id = self.launch_ids.generate_id();
        let mut child = command.env(LAUNCH_ID_VARIABLE, &launch_id).spawn()?;
        let group = child
            .id()
            .and_then(|id| Pid::from_raw(id.cast_signed()))
            .expect("a child that has not been reaped has a pid");
        Ok(Process {
            stdin: Box::new(child.stdin.take().expect("stdin is piped")),
            stdout: Box::new(child.stdout.take().expect("stdout is piped")),
            stderr: Box::new(child.stderr.take().expect("stderr is piped")),
            handle: Box::new(LocalProcess {
                child,
                group,
                tree: ProcessTree::new(launch_id, group, wrapper_count),
                is_terminated: false,
            }),
        })
    }
}

#[async_trait]
impl Launcher for LocalLauncher {
    fn get_work_directory(&self, project: &ProjectId) -> PathBuf {
        self.root.join(project.as_str())
    }

    async fn spawn_process(&self, target: &ExecutionTarget, spec: CommandSpec) -> Result<Process, LaunchError> {
        let (program, arguments) =
            spec.command.split_first().ok_or(LaunchError::Failed("the command is empty".into()))?;
        let to_launch_error =
            |error| LaunchError::Failed(format!("cannot start `{program}` in {}: {error}", spec.cwd.display()));
        std::fs::create_dir_all(self.get_work_directory(&target.project)).map_err(to_launch_error)?;
        let mut command = LocalLauncher::build_command(program, &spec);
        self.spawn_tracked(command.args(arguments).current_dir(&spec.cwd), 0).map_err(|error| match error.kind() {
            io::ErrorKind::NotFound if spec.cwd.is_dir() => LaunchError::NotInstalled(program.clone()),
            _ => to_launch_error(error),
        })
    }

    async fn resolve_path(&self, _target: &ExecutionTarget, path: &Path) -> Option<PathBuf> {
        resolve_path(path)
    }
}

fn resolve_path(path: &Path) -> Option<PathBuf> {
    let existing_prefix = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let missing_suffix = path
        .strip_prefix(existing_prefix)
        .ok()
        .filter(|missing_suffix| missing_suffix.iter().all(|component| component != ".."))?;
    Some(existing_prefix.canonicalize().ok()?.join(missing_suffix))
}

struct LocalProcess {
    child: Child,
    group: Pid,
    tree: ProcessTree,
    is_terminated: bool,
}

/// Kills `tree` before `group`, while the parent pids still identify the descendants.
fn kill_tree_and_group(tree: &ProcessTree, group: Pid, grace_period: Duration) {
    tree.kill(grace_period);
    // This fails if every process in the group has already exited.
    let _ = kill_process_group(group, Signal::KILL);
}

#[async_trait]
impl ProcessHandle for LocalProcess {
    async fn wait_for_exit(&mut self) -> Option<i32> {
        self.child.wait().await.ok()?.code()
    }

    async fn terminate_tree(&mut self) {
        if !self.is_terminated {
            let (tree, group) = (self.tree.clone(), self.group);
            run_blocking(move || kill_tree_and_group(&tree, group, TERMINATION_GRACE_PERIOD)).await;
            self.is_terminated = true;
        }
        self.wait_for_exit().await;
    }

    fn get_children(&self) -> Arc<dyn ChildProcesses> {
        Arc::new(self.tree.clone())
    }
}

impl Drop for LocalProcess {
    fn drop(&mut self) {
        if !self.is_terminated {
            kill_tree_and_group(&self.tree, self.group, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::{
        domain::{RuntimeId, ThreadId},
        launcher::output::collect_stdout,
    };

    #[test]
    fn resolve_path_follows_symlinks_and_accepts_missing_suffix() {
        let directory = tempfile::tempdir().unwrap();
        let root = directory.path().canonicalize().unwrap();
        std::fs::create_dir(root.join("real")).unwrap();
        symlink(root.join("real"), root.join("link")).unwrap();
        symlink(root.join("nowhere"), root.join("dangling")).unwrap();

        assert_eq!(resolve_path(&root.join("link/new/file")), Some(root.join("real/new/file")));
        assert_eq!(resolve_path(&root.join("dangling")), None);
        assert_eq!(resolve_path(&root.join("real/new/../../file")), None);
    }

    #[cfg(target_os = "linux")]
    #[tokio::test]
    async fn child_outside_process_group_is_terminated_with_parent() {
        let directory = tempfile::tempdir().unwrap();
        let launcher = LocalLauncher::start(directory.path()).await;
        let target = ExecutionTarget::new(&ProjectId::new("web"), &RuntimeId::new("any"), ThreadId(1));
        let script = "echo $(setsid sh -c 'echo $$; exec sleep 600 >/dev/null 2>&1' &)";

        let process =
            launcher.spawn_process(&target, CommandSpec::new(["sh", "-c", script], directory.path())).await.unwrap();
        let stdout = collect_stdout(process, 100).await.unwrap();

        let pid: u32 = String::from_utf8(stdout).unwrap().trim().parse().unwrap();
        assert!(std::fs::read_link(format!("/proc/{pid}/cwd")).is_err(), "process {pid} is still running");
    }
}
