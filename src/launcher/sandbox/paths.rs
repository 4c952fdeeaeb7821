//! Resolves a path as a sandboxed command would, without spawning one.

use std::path::{Component, Path, PathBuf};

use super::command_wrapper::AGENT_HOME;
use crate::{config::Preset, domain::ExecutionTarget, panic_safety::Mutex};

/// The directories in an agent's home that commands may use. The agent runs their files only in a shell.
pub const SHARED_DIRECTORIES: &[(Preset, &str)] =
    &[(Preset::Claude, ".claude/shell-snapshots"), (Preset::Opencode, ".local/share/opencode/tool-output")];
/// The kernel's limit.
const MAX_SYMLINK_COUNT: usize = 40;

/// Resolves paths in the file system of a running agent's sandbox, because its `/tmp` exists nowhere else.
#[derive(Default)]
pub struct PathResolver {
    /// The home directory of each agent, and the pid of its bwrap process. The newest is last.
    agents: Mutex<Vec<(PathBuf, i32)>>,
}

impl PathResolver {
    pub fn add_agent(&self, home: PathBuf, bwrap_pid: i32) {
        let mut agents = self.agents.lock();
        agents.retain(|(_, pid)| *pid != bwrap_pid && Path::new(&format!("/proc/{pid}")).exists());
        agents.push((home, bwrap_pid));
    }

    /// Uses only the mounts of `target` if no agent with its home directory is running.
    pub fn resolve_path(&self, target: &ExecutionTarget, path: &Path) -> Option<PathBuf> {
        let agents = self.agents.lock();
        let mut pids = agents.iter().rev().filter(|(home, _)| Some(home) == target.home.as_ref()).map(|(_, pid)| *pid);
        match pids.find_map(find_root_directory) {
            Some(root) => resolve_path(path, |path| root.join(path.strip_prefix("/").unwrap_or(path))),
            None => resolve_path(path, |path| target.to_source_path(path)),
        }
    }
}

/// Returns true if the resolved `path` is inside, or contains, what commands may not access.
pub fn overlaps_private_path(path: &Path) -> bool {
    let is_shared = SHARED_DIRECTORIES.iter().any(|(_, name)| path.starts_with(Path::new(AGENT_HOME).join(name)));
    let overlaps = |private_path: &Path| path.starts_with(private_path) || private_path.starts_with(path);
    !is_shared && [AGENT_HOME, "/proc"].map(Path::new).into_iter().any(overlaps)
}

/// Returns the root directory of the sandbox's init process, which is the only child of bwrap.
fn find_root_directory(bwrap_pid: i32) -> Option<PathBuf> {
    let children = std::fs::read_to_string(format!("/proc/{bwrap_pid}/task/{bwrap_pid}/children")).ok()?;
    Some(PathBuf::from(format!("/proc/{}/root", children.split_whitespace().next()?))).filter(|root| root.is_dir())
}

/// Resolves the symlinks in the absolute `path`, which need not exist. Returns `None` for a symlink loop, or for `..`
/// after a missing component. A path through `/proc` resolves to `/proc`, because its links depend on the reader.
fn resolve_path(path: &Path, to_host_path: impl Fn(&Path) -> PathBuf) -> Option<PathBuf> {
    let (mut resolved, mut remaining) = (PathBuf::new(), path.to_owned());
    for _ in 0..=MAX_SYMLINK_COUNT {
        let mut components = remaining.components();
        remaining = loop {
            match components.next() {
                None => return Some(resolved),
                Some(Component::CurDir) => {}
                Some(Component::ParentDir) if to_host_path(&resolved).is_dir() => _ = resolved.pop(),
                Some(Component::ParentDir) => return None,
                Some(component) => resolved.push(component),
            }
            if resolved == Path::new("/proc") {
                return Some(resolved);
            }
            if let Ok(link_target) = to_host_path(&resolved).read_link() {
                resolved.pop();
                break link_target.join(components.as_path());
            }
        };
    }
    None
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::domain::{Mount, ProjectId, RuntimeId, ThreadId};

    #[test]
    fn symlinks_resolve_against_mount_destinations() {
        let directory = tempfile::tempdir().unwrap();
        let source = directory.path().canonicalize().unwrap();
        std::fs::create_dir(source.join("real")).unwrap();
        for (name, link_target) in
            [("absolute", "/sandbox/web/real"), ("relative", "real/.."), ("outside", "../home"), ("loop", "loop")]
        {
            symlink(link_target, source.join(name)).unwrap();
        }
        let target = ExecutionTarget {
            mounts: vec![Mount { source, destination: "/sandbox/web".into() }],
            ..ExecutionTarget::new(&ProjectId::new("web"), &RuntimeId::new("any"), ThreadId(1))
        };

        for (path, expected_path) in [
            ("absolute/new/file", Some("/sandbox/web/real/new/file")),
            ("relative/absolute", Some("/sandbox/web/real")),
            ("outside/key", Some("/sandbox/home/key")),
            ("loop", None),
            ("missing/../real", None),
        ] {
            let resolved_path = PathResolver::default().resolve_path(&target, &Path::new("/sandbox/web").join(path));
            assert_eq!(resolved_path, expected_path.map(PathBuf::from), "{path}");
        }
    }
}
