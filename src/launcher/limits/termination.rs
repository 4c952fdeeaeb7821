//! Stops, inspects and kills the processes that a violation selects.

use std::{
    collections::HashSet,
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, getpgrp, kill_process, kill_process_group};

use super::{
    policy::{Role, Violation},
    process_table::{Launches, Member, ProcessTable},
};

/// Bounds the wait for a fork loop to stop, and for killed processes to release their memory.
const TIMEOUT: Duration = Duration::from_secs(5);
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Processes that have received SIGSTOP, oldest first. Dropping the value kills them.
pub struct StoppedProcesses(pub Vec<Member>);

impl StoppedProcesses {
    /// Stops the processes that `violation` selects, and scans again until they have no running descendant. Killing
    /// them at once would free pids for a fork loop, and would detach the children that it has just created.
    pub fn stop_selected(table: &mut ProcessTable, launches: &Launches, violation: &Violation) -> Self {
        let (mut stopped, mut stopped_pids, started_at) =
            (StoppedProcesses(Vec::new()), HashSet::new(), Instant::now());
        loop {
            let mut members = table.scan_launches(launches).remove(&violation.launch_id).unwrap_or_default();
            members.retain(|member| violation.scope.contains(member.role) && stopped_pids.insert(member.pid));
            // A signal to a process group also reaches a child that is being forked.
            let groups = HashSet::<_>::from_iter(members.iter().filter_map(|member| match member.role {
                Role::AgentCommand(group) => Pid::from_raw(group).filter(|group| *group != getpgrp()),
                Role::Agent | Role::ProjectCommand => None,
            }));
            groups.into_iter().for_each(|group| _ = kill_process_group(group, Signal::STOP));
            send_signal(&members, Signal::STOP);
            if members.is_empty() || started_at.elapsed() > TIMEOUT {
                stopped.0.extend(members);
                return stopped;
            }
            stopped.0.extend(members);
        }
    }

    /// Returns the path, as the processes see it, and the allocated size of the largest file that they have open for
    /// writing on the file system of `directory`.
    pub fn find_largest_output(&self, directory: &Path) -> Option<(PathBuf, u64)> {
        let device = directory.metadata().ok()?.dev();
        let descriptors = self.0.iter().flat_map(|member| fs::read_dir(format!("/proc/{}/fd", member.pid))).flatten();
        let files = descriptors.flatten().filter_map(|descriptor| {
            // The link's own permissions are the descriptor's access mode.
            let is_writable = descriptor.metadata().ok()?.mode() & 0o200 != 0;
            let file = descriptor.path().metadata().ok()?;
            let is_output = is_writable && file.is_file() && file.dev() == device && file.nlink() > 0;
            is_output.then_some((descriptor.path().read_link().ok()?, file.blocks() * 512))
        });
        files.max_by_key(|(_, bytes)| *bytes)
    }

    /// Writes `text` to the stderr of the oldest process, so that an agent reads it in the command's output. Does
    /// nothing where the kernel refuses access to the descriptor.
    pub fn write_to_stderr(&self, text: &str) {
        #[cfg(target_os = "linux")]
        let _ = self.0.first().and_then(|member| {
            use rustix::{fs, process};
            let pidfd = process::pidfd_open(Pid::from_raw(member.pid)?, process::PidfdFlags::empty()).ok()?;
            let stderr = process::pidfd_getfd(pidfd, 2, process::PidfdGetfdFlags::empty()).ok()?;
            let flags = fs::fcntl_getfl(&stderr).ok()?;
            // A full pipe must not block the monitor.
            fs::fcntl_setfl(&stderr, flags | fs::OFlags::NONBLOCK).ok()?;
            let _ = rustix::io::write(&stderr, text.as_bytes());
            fs::fcntl_setfl(&stderr, flags).ok()
        });
    }
}

impl Drop for StoppedProcesses {
    /// Returns after the processes have released their memory, so that the next sample selects no other command for it.
    fn drop(&mut self) {
        send_signal(&self.0, Signal::KILL);
        let started_at = Instant::now();
        for member in &self.0 {
            // A zombie has no working directory.
            while fs::read_link(format!("/proc/{}/cwd", member.pid)).is_ok() && started_at.elapsed() < TIMEOUT {
                std::thread::sleep(EXIT_POLL_INTERVAL);
            }
        }
    }
}

fn send_signal(members: &[Member], signal: Signal) {
    // This fails if the process has just exited.
    members.iter().filter_map(|member| Pid::from_raw(member.pid)).for_each(|pid| _ = kill_process(pid, signal));
}
