//! Where a command runs, and which files it can access.

use std::path::{Path, PathBuf};

use super::{ProjectId, RuntimeId, ThreadId};

/// Identifies the environment of a command. `runtime` selects the launcher.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ExecutionTarget {
    pub project: ProjectId,
    pub runtime: RuntimeId,
    pub thread: ThreadId,
    /// False for the environment that conversations share.
    pub is_task: bool,
    /// The command is part of a task's check. A remote launcher uses a separate pod for it.
    pub is_check: bool,
    /// The command runs only code from the base branch, so it may reach any host.
    pub is_base_code: bool,
    /// The parts of the project's work directory that the command needs. A sandbox hides the rest.
    pub mounts: Vec<Mount>,
    /// The directory that a sandbox uses as the home directory. `None` selects an empty, temporary one.
    pub home: Option<PathBuf>,
    /// Changes when a source in `mounts` is replaced, because a running process would keep the old directory.
    pub generation: u64,
}

/// The directory `source`, which commands access as `destination`. The two differ only in a sandbox.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mount {
    pub source: PathBuf,
    pub destination: PathBuf,
}

impl Mount {
    pub fn from_path(path: PathBuf) -> Self {
        Mount { source: path.clone(), destination: path }
    }
}

impl ExecutionTarget {
    /// Returns the target of a task, without mounts or a home directory.
    pub fn new(project: &ProjectId, runtime: &RuntimeId, thread: ThreadId) -> Self {
        let (project, runtime) = (project.clone(), runtime.clone());
        ExecutionTarget {
            project,
            runtime,
            thread,
            is_task: true,
            is_check: false,
            is_base_code: false,
            mounts: Vec::new(),
            home: None,
            generation: 0,
        }
    }

    /// Returns the path in the work directory of the file that commands access as `path`.
    pub fn to_source_path(&self, path: &Path) -> PathBuf {
        let translate = |mount: &Mount| {
            let relative_path = path.strip_prefix(&mount.destination).ok()?;
            Some(mount.source.components().chain(relative_path.components()).collect())
        };
        self.mounts.iter().find_map(translate).unwrap_or_else(|| path.to_owned())
    }
}
