//! Inspects the processes that a scenario's agents have started, through `/proc`.

use std::{
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use super::{agent::Turn, polling::poll_until};

/// Returns false for a zombie process too, because a zombie has no working directory.
pub fn is_running(pid: u32) -> bool {
    std::fs::read_link(format!("/proc/{pid}/cwd")).is_ok()
}

/// Translates `pid_and_namespace` (`PID NAMESPACE`) to a pid in the test's namespace. A sandbox has its own pid
/// namespace.
pub fn resolve_host_pid(pid_and_namespace: &str) -> Option<u32> {
    let (inner_pid, namespace) = pid_and_namespace.trim_end_matches('\n').split_once(' ')?;
    let is_match = |pid: &u32| {
        let has_inner_pid = |line: &str| line.starts_with("NSpid:") && line.rsplit('\t').next() == Some(inner_pid);
        std::fs::read_link(format!("/proc/{pid}/ns/pid")).is_ok_and(|link| link == Path::new(namespace))
            && std::fs::read_to_string(format!("/proc/{pid}/status"))
                .is_ok_and(|status| status.lines().any(has_inner_pid))
    };
    list_pids().find(is_match).or(inner_pid.parse().ok())
}

/// Returns the host path of the file that process `pid` accesses as `path`, from the arguments of its sandbox.
pub fn resolve_host_path(pid: u32, path: &Path) -> PathBuf {
    let read_parent = |pid: &u32| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok())
    };
    let translate = |pid: u32| {
        let command_line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        let arguments: Vec<_> = command_line.split('\0').collect();
        arguments.array_windows().find_map(|[option, source, destination]| {
            let relative_path = path.strip_prefix(destination).ok().filter(|_| option.ends_with("bind-try"))?;
            Some(Path::new(source).components().chain(relative_path.components()).collect())
        })
    };
    std::iter::successors(Some(pid), read_parent).find_map(translate).unwrap_or_else(|| path.to_owned())
}

pub fn list_pids() -> impl Iterator<Item = u32> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

/// Returns the pid of a process named `program` whose working directory is `directory`, or is under it outside a sandbox.
pub fn find_process(program: &str, directory: &Path) -> Option<u32> {
    let get_inode = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    list_pids().find(|pid| {
        let cwd = PathBuf::from(format!("/proc/{pid}/cwd"));
        std::fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name.trim() == program)
            && (cwd.read_link().is_ok_and(|cwd| cwd.starts_with(directory))
                || get_inode(&cwd).is_some_and(|inode| Some(inode) == get_inode(directory)))
    })
}

pub async fn wait_for_process(program: &str, directory: &Path) -> u32 {
    poll_until(&format!("`{program}` to run in {}", directory.display()), async || find_process(program, directory))
        .await
}

/// Starts a command that would outlive its agent, and returns its host pid.
pub async fn start_daemon(turn: &Turn) -> u32 {
    let script = "setsid sleep 600 >/dev/null 2>&1 & echo $! $(readlink /proc/$$/ns/pid)";
    let pid = resolve_host_pid(&turn.run_shell(script).await.1).unwrap();
    assert!(is_running(pid));
    pid
}

/// Returns a `sleep` command with a random duration, which identifies its process. Paths cannot, because other
/// scenarios' pods use the same ones.
pub fn build_unique_sleep_command() -> String {
    format!("/bin/sleep {}", fastrand::u32(1000..1_000_000_000))
}

/// Returns the pid of the process whose command line is `command`.
pub async fn wait_for_command(command: &str) -> u32 {
    let expected_cmdline = command.replace(' ', "\0") + "\0";
    let is_match = |pid: &u32| {
        std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|cmdline| cmdline == expected_cmdline.as_bytes())
    };
    poll_until(command, async || list_pids().find(is_match)).await
}
