//! Limits the memory, processes, temporary space and disk space of the commands that run on this machine.
//!
//! One thread samples `/proc`, `policy` selects the command to terminate, and `termination` kills it. A sandbox also has
//! kernel limits, which bound the usage between two samples.

mod capacity;
mod explanation;
mod monitor;
mod policy;
#[cfg(test)]
mod policy_tests;
mod process_table;
mod sampler;
mod temporary_space;
mod termination;

use std::{
    collections::HashMap,
    io,
    num::NonZero,
    path::Path,
    sync::{Arc, OnceLock, mpsc},
    thread,
};

pub use monitor::LimitNotice;
use tokio::{process::Command, sync::broadcast};

use self::{
    capacity::Capacity,
    monitor::{Monitor, Request, Turn},
    policy::ResourceLimits,
    process_table::Launch,
    sampler::Sampler,
    temporary_space::TEMPORARY_DIRECTORIES,
};
use super::{ChildProcesses, ProcessHandle};
use crate::{
    config::Config,
    domain::{ExecutionTarget, ThreadId},
};

/// Build tools start a process for each core, and each process may start a thread for each core.
const DEFAULT_THREADS_PER_CORE: u64 = 128;
const MIN_DEFAULT_THREADS: u64 = 2048;
const NOTICE_CAPACITY: usize = 64;
/// `init.sh` reads these variables.
const MAX_THREADS_VARIABLE: &str = "THREADCREW_MAX_THREADS";
const TEMPORARY_DIRECTORIES_VARIABLE: &str = "THREADCREW_TEMPORARY_DIRECTORIES";

impl ResourceLimits {
    /// Applies the defaults that depend on this machine.
    fn from_config(config: &Config, capacity: &Capacity) -> Self {
        let settings = &config.resource_limits;
        let core_count = thread::available_parallelism().map_or(1, NonZero::get) as u64;
        let default_threads = MIN_DEFAULT_THREADS.max(core_count * DEFAULT_THREADS_PER_CORE);
        let default_memory_bytes = capacity.read_memory_state().map(|memory| memory.total_bytes / 2);
        ResourceLimits {
            task_memory_bytes: settings.task_memory_bytes.unwrap_or(default_memory_bytes),
            task_threads: settings.task_processes.unwrap_or(Some(default_threads)),
            // The last quarter is for threadcrew and other programs.
            total_threads: capacity.max_threads / 4 * 3,
            disk_reserve_bytes: settings.disk_reserve_bytes,
        }
    }
}

/// The limits that the kernel enforces in each sandbox.
pub struct SandboxLimits {
    temporary_directory_bytes: Option<u64>,
    max_threads: Option<u64>,
}

impl SandboxLimits {
    pub async fn new(config: &Config, bwrap: &Path) -> Self {
        let limits = ResourceLimits::from_config(config, &Capacity::discover(Path::new("/")));
        // Before version 0.7, bubblewrap has no `--size`. The directories then count only as memory.
        let help = Command::new(bwrap).arg("--help").output().await;
        let can_set_size = help.is_ok_and(|help| String::from_utf8_lossy(&help.stdout).contains("--size"));
        SandboxLimits {
            temporary_directory_bytes: limits.task_memory_bytes.filter(|_| can_set_size).map(|bytes| bytes / 2),
            // This is higher than the monitor's limit, so that the monitor sees the violation and explains it.
            max_threads: limits
                .task_threads
                .filter(|_| capacity::is_process_limit_per_namespace())
                .map(|limit| limit * 2),
        }
    }

    /// Adds `/dev`, the in-memory directories and the limit on threads to `bwrap`.
    pub fn configure_sandbox(&self, bwrap: &mut Command) {
        bwrap.args(["--dev", "/dev"]);
        TEMPORARY_DIRECTORIES.iter().for_each(|path| self.add_temporary_directory(bwrap, path));
        bwrap.env(TEMPORARY_DIRECTORIES_VARIABLE, TEMPORARY_DIRECTORIES.join(" "));
        // `/dev` is an in-memory directory too, and has no size option.
        bwrap.args(["--remount-ro", "/dev"]);
        bwrap.envs(self.max_threads.map(|limit| (MAX_THREADS_VARIABLE, limit.to_string())));
    }

    pub fn add_temporary_directory(&self, bwrap: &mut Command, path: &str) {
        if let Some(bytes) = self.temporary_directory_bytes {
            bwrap.arg("--size").arg(bytes.to_string());
        }
        bwrap.args(["--tmpfs", path]);
    }
}

/// The handle of the monitor's thread, which exits when the last clone and guard are dropped.
#[derive(Clone)]
pub struct ResourceMonitor {
    pub disk_reserve_bytes: u64,
    requests: mpsc::Sender<Request>,
    notices: broadcast::Sender<LimitNotice>,
}

impl ResourceMonitor {
    pub(super) fn start(config: &Config) -> io::Result<Self> {
        let capacity = Capacity::discover(Path::new("/"));
        let (limits, state_directory) =
            (ResourceLimits::from_config(config, &capacity), config.state_directory.clone());
        let ((requests, receiver), notices) = (mpsc::channel(), broadcast::Sender::new(NOTICE_CAPACITY));
        let disk_reserve_bytes = limits.disk_reserve_bytes.unwrap_or(0);
        let monitor = Monitor {
            limits,
            sampler: Sampler::new(capacity, state_directory.clone(), disk_reserve_bytes),
            state_directory,
            notices: notices.clone(),
            launches: HashMap::new(),
            turns: HashMap::new(),
        };
        thread::Builder::new().name("limits".to_owned()).spawn(move || monitor.run_loop(&receiver))?;
        Ok(ResourceMonitor { disk_reserve_bytes, requests, notices })
    }

    /// Returns the notices about agents and their commands. `setup` and `check` report theirs in their output.
    pub fn subscribe_to_notices(&self) -> broadcast::Receiver<LimitNotice> {
        self.notices.subscribe()
    }

    /// Enforces the limits on an agent and its commands until the guard is dropped.
    pub fn watch_agent(&self, target: &ExecutionTarget, handle: &dyn ProcessHandle) -> Option<MonitorGuard> {
        self.watch_launch(target, handle, true)
    }

    /// Enforces the limits on `setup` or `check` until the guard is dropped.
    pub fn watch_command(&self, target: &ExecutionTarget, handle: &dyn ProcessHandle) -> Option<MonitorGuard> {
        self.watch_launch(target, handle, false)
    }

    /// Keeps sampling until the guard is dropped, because the agent that works in `directory` may start a command.
    /// `children` identifies that agent's launch.
    pub fn watch_turn(
        &self,
        thread: ThreadId,
        directory: &Path,
        children: Option<&dyn ChildProcesses>,
    ) -> MonitorGuard {
        let launch_id = children.and_then(ChildProcesses::get_local_tree).map(|tree| tree.launch_id);
        let turn = Turn { launch_id, working_directory: directory.to_owned() };
        self.create_guard(Request::BeginTurn(thread, turn), Request::EndTurn(thread), None)
    }

    /// Returns `None` if the process is not on this machine, or if there is no `/proc`.
    fn watch_launch(
        &self,
        target: &ExecutionTarget,
        handle: &dyn ProcessHandle,
        is_agent: bool,
    ) -> Option<MonitorGuard> {
        let tree = handle.get_children().get_local_tree().filter(|_| cfg!(target_os = "linux"))?;
        let on_drop = Request::RemoveLaunch(tree.launch_id.clone());
        let launch = Arc::new(Launch { tree, target: target.clone(), is_agent, termination_reason: OnceLock::new() });
        Some(self.create_guard(Request::AddLaunch(launch.clone()), on_drop, Some(launch)))
    }

    fn create_guard(&self, request: Request, on_drop: Request, launch: Option<Arc<Launch>>) -> MonitorGuard {
        // The thread runs as long as a sender exists.
        let _ = self.requests.send(request);
        MonitorGuard { requests: self.requests.clone(), on_drop: Some(on_drop), launch }
    }
}

pub struct MonitorGuard {
    requests: mpsc::Sender<Request>,
    on_drop: Option<Request>,
    launch: Option<Arc<Launch>>,
}

impl MonitorGuard {
    /// Returns the explanation if the monitor has terminated the watched `setup` or `check`.
    pub fn get_termination_reason(&self) -> Option<&str> {
        self.launch.as_ref()?.termination_reason.get().map(String::as_str)
    }
}

impl Drop for MonitorGuard {
    fn drop(&mut self) {
        self.on_drop.take().into_iter().for_each(|request| _ = self.requests.send(request));
    }
}
