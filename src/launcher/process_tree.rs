//! Finds the descendants of a command, including those outside its process group, by a launch id in their environment.
//!
//! Requires `/proc`. Without it no descendants are found, and only the process group is killed.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs,
    ops::RangeInclusive,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use async_trait::async_trait;
use rustix::process::{Pid, Signal, kill_process};

use super::ChildProcesses;

pub const LAUNCH_ID_VARIABLE: &str = "THREADCREW_LAUNCH";
/// The unit of the times in `/proc/PID/stat`.
pub const CLOCK_TICK: Duration = Duration::from_millis(10);
/// Pids cannot wrap around within this time, so the descendants of a younger command have higher pids than the command.
const MIN_PID_WRAPAROUND_TIME: Duration = Duration::from_secs(2);
/// Maximum wait after SIGKILL. A process in uninterruptible sleep cannot be killed and must not block the caller.
const KILL_TIMEOUT: Duration = Duration::from_secs(2);
/// Time between SIGTERM and SIGKILL, in which a process can remove lock files and save its state.
pub const TERMINATION_GRACE_PERIOD: Duration = Duration::from_secs(2);
const ALL_PIDS: RangeInclusive<i32> = 1..=i32::MAX;

/// Generates launch ids of the form `PID:START_TIME:NUMBER:STATE_DIR`, where the first two fields identify this
/// process.
pub struct LaunchIdGenerator {
    owner: String,
    state_directory: String,
    launch_count: AtomicU64,
}

impl LaunchIdGenerator {
    pub fn new(state_directory: &Path) -> Self {
        let pid = std::process::id();
        let start_time = ProcessInfo::from_pid(pid.cast_signed()).map(|process| process.start_time).unwrap_or_default();
        let state_directory =
            fs::canonicalize(state_directory).unwrap_or_else(|_| state_directory.to_owned()).display().to_string();
        LaunchIdGenerator { owner: format!("{pid}:{start_time}"), state_directory, launch_count: AtomicU64::new(0) }
    }

    pub fn generate_id(&self) -> String {
        format!("{}:{}:{}", self.owner, self.launch_count.fetch_add(1, Ordering::Relaxed), self.state_directory)
    }

    /// Kills processes spawned for this state directory by a threadcrew process that has exited. Those of a running one
    /// are kept, so that `doctor` can run concurrently.
    pub async fn kill_orphans(&self) {
        let state_directory = self.state_directory.clone();
        let is_orphan = move |process: &ProcessInfo| {
            let launch_id = process.get_variable(LAUNCH_ID_VARIABLE).unwrap_or_default().to_string_lossy();
            let [pid, start_time, _, owner_state_directory] = launch_id.splitn(4, ':').collect::<Vec<_>>()[..] else {
                return false;
            };
            let owner = pid.parse().ok().and_then(ProcessInfo::from_pid);
            owner_state_directory == state_directory
                && owner.is_none_or(|owner| owner.start_time.to_string() != start_time)
        };
        run_blocking(move || {
            terminate_processes(Duration::ZERO, || select_with_descendants(scan_processes(ALL_PIDS), &is_orphan))
        })
        .await;
    }
}

/// A spawned command and its descendants.
#[derive(Clone)]
pub struct ProcessTree {
    pub(super) launch_id: String,
    pub(super) root_pid: i32,
    /// The depth of the actual command below `root_pid`.
    pub(super) wrapper_count: usize,
    spawned_at: Instant,
}

impl ProcessTree {
    pub fn new(launch_id: String, root_pid: Pid, wrapper_count: usize) -> Self {
        ProcessTree { launch_id, root_pid: root_pid.as_raw_pid(), wrapper_count, spawned_at: Instant::now() }
    }

    /// Terminates every process in the tree. Blocks until they have exited.
    pub fn kill(&self, grace_period: Duration) {
        terminate_processes(grace_period, || self.list_processes());
    }

    fn list_processes(&self) -> Vec<ProcessInfo> {
        let read_last_pid = || fs::read_to_string("/proc/loadavg").ok()?.split_whitespace().last()?.parse::<i32>().ok();
        let max_pid = read_last_pid()
            .filter(|last_pid| *last_pid >= self.root_pid && self.spawned_at.elapsed() < MIN_PID_WRAPAROUND_TIME);
        let candidates = scan_processes(max_pid.map_or(ALL_PIDS, |last_pid| self.root_pid..=last_pid));
        select_with_descendants(candidates, |process| {
            process.get_variable(LAUNCH_ID_VARIABLE).is_some_and(|launch_id| *launch_id == *self.launch_id)
        })
    }

    fn list_processes_in(&self, directory: &Path) -> Vec<ProcessInfo> {
        let directory = fs::canonicalize(directory).unwrap_or_else(|_| directory.to_owned());
        let (members, mut excluded_pids) = (self.list_processes(), vec![self.root_pid]);
        for _ in 0..self.wrapper_count {
            // The wrapped process is the oldest child. Later children are orphans that were reparented to the wrapper.
            let children = members.iter().filter(|process| Some(&process.parent_pid) == excluded_pids.last());
            excluded_pids
                .extend(children.min_by_key(|process| (process.start_time, process.pid)).map(|process| process.pid));
        }
        select_with_descendants(members, |process| {
            !excluded_pids.contains(&process.pid) && process.is_in_directory(&directory)
        })
    }
}

#[async_trait]
impl ChildProcesses for ProcessTree {
    async fn measure_cpu_time(&self, directory: &Path) -> Duration {
        let (tree, directory) = (self.clone(), directory.to_owned());
        run_blocking(move || tree.list_processes_in(&directory).iter().map(|process| process.cpu_time).sum()).await
    }

    async fn terminate_in_directory(&self, directory: &Path) {
        let (tree, directory) = (self.clone(), directory.to_owned());
        run_blocking(move || terminate_processes(TERMINATION_GRACE_PERIOD, || tree.list_processes_in(&directory)))
            .await;
    }

    fn get_local_tree(&self) -> Option<ProcessTree> {
        Some(self.clone())
    }
}

pub fn read_launch_id(pid: i32) -> Option<String> {
    Some(ProcessInfo::from_pid(pid)?.get_variable(LAUNCH_ID_VARIABLE)?.to_str()?.to_owned())
}

pub async fn run_blocking<T: Default + Send + 'static>(operation: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(operation).await.unwrap_or_default()
}

/// A snapshot of a running process, read from `/proc`.
struct ProcessInfo {
    pid: i32,
    parent_pid: i32,
    start_time: u64,
    /// Includes the CPU time of reaped children.
    cpu_time: Duration,
    environment: Vec<u8>,
}

impl ProcessInfo {
    fn from_pid(pid: i32) -> Option<ProcessInfo> {
        let stat = fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // Skip the `comm` field, which may contain any character. The next field is number 3 in proc(5).
        let fields: Vec<&str> = stat.rsplit_once(") ")?.1.split(' ').collect();
        let parse_field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        if matches!(fields[0], "Z" | "X") {
            return None;
        }
        Some(ProcessInfo {
            pid,
            parent_pid: parse_field(4)?.try_into().ok()?,
            start_time: parse_field(22)?,
            cpu_time: CLOCK_TICK * (14..=17).filter_map(parse_field).sum::<u64>().try_into().ok()?,
            environment: fs::read(format!("/proc/{pid}/environ")).unwrap_or_default(),
        })
    }

    fn get_variable(&self, name: &str) -> Option<&OsStr> {
        let mut pairs = self.environment.split(|byte| *byte == 0);
        pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).map(OsStr::from_bytes)
    }

    /// Returns whether the process's working directory, or `OLDPWD` if its shell has run `cd`, is inside `directory`.
    fn is_in_directory(&self, directory: &Path) -> bool {
        let cwd = fs::read_link(format!("/proc/{}/cwd", self.pid)).ok();
        cwd.into_iter().chain(self.get_variable("OLDPWD").map(PathBuf::from)).any(|path| path.starts_with(directory))
    }
}

fn scan_processes(pids: RangeInclusive<i32>) -> Vec<ProcessInfo> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let listed_pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    listed_pids
        .filter(|pid| pids.contains(pid) && *pid != std::process::id().cast_signed())
        .filter_map(ProcessInfo::from_pid)
        .collect()
}

/// Returns the processes that satisfy `predicate`, plus their descendants, which may have cleared their environment or
/// changed directory.
fn select_with_descendants(processes: Vec<ProcessInfo>, predicate: impl Fn(&ProcessInfo) -> bool) -> Vec<ProcessInfo> {
    let (mut selected, mut remaining): (Vec<_>, Vec<_>) = processes.into_iter().partition(predicate);
    loop {
        let parents: HashSet<i32> = selected.iter().map(|process| process.pid).collect();
        selected.extend(remaining.extract_if(.., |process| parents.contains(&process.parent_pid)));
        if selected.len() == parents.len() {
            return selected;
        }
    }
}

/// Sends SIGTERM, then SIGKILL after `grace_period`. Calls `find_processes` again after each batch exits, because a
/// process may have forked.
fn terminate_processes(grace_period: Duration, find_processes: impl Fn() -> Vec<ProcessInfo>) {
    let started_at = Instant::now();
    let mut remaining: Vec<ProcessInfo> = Vec::new();
    while started_at.elapsed() < grace_period + KILL_TIMEOUT {
        remaining.retain(|previous| {
            ProcessInfo::from_pid(previous.pid).is_some_and(|current| current.start_time == previous.start_time)
        });
        let (is_new_round, is_overdue) = (remaining.is_empty(), started_at.elapsed() >= grace_period);
        if is_new_round {
            remaining = find_processes();
        }
        if remaining.is_empty() {
            return;
        }
        if is_new_round || is_overdue {
            for pid in remaining.iter().filter_map(|process| Pid::from_raw(process.pid)) {
                // This fails if the process has just exited.
                let _ = kill_process(pid, if is_overdue { Signal::KILL } else { Signal::TERM });
            }
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}
