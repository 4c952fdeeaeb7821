//! Creates, copies, moves and deletes whole directories in a project's work directory.
//!
//! These commands are not sandboxed. Callers pass only paths whose parents no sandboxed command can write, or paths that
//! `is_real_directory` has accepted.

use std::path::{Path, PathBuf};

use tracing::warn;

use super::{
    RepoService,
    script_runner::{Script, ScriptRunner},
};
use crate::{domain::ExecutionTarget, ports::RepoResult};

const TRASH_DIRECTORY: &str = "trash";
const CREATE_DIRECTORIES: Script = Script { purpose: "create a directory", source: r#"mkdir -p "$@""# };
const CREATE_WITH_MARKER: Script =
    Script { purpose: "create a directory", source: r#"mkdir -p "$1/$3"; mv "$1" "$2""# };
const MOVE_DIRECTORY: Script = Script { purpose: "move a directory", source: r#"mkdir -p "${2%/*}"; mv "$1" "$2""# };
/// `-a` preserves modification times, which build tools compare. BusyBox and macOS have no `--reflink`.
const COPY_DIRECTORY: Script = Script {
    purpose: "copy a directory",
    source: r#"mkdir -p "${2%/*}"
             case $(cp --help 2>&1) in *--reflink=*|*--reflink\[*) set -- --reflink=auto "$@" ;; esac
             cp -a "$@""#,
};
const MOVE_TO_TRASH: Script = Script {
    purpose: "delete a directory",
    source: concat!(include_str!("scripts/trash.sh"), r#"move_to_trash "$@""#),
};
const DELETE_DIRECTORY: Script = Script {
    purpose: "delete a directory",
    source: concat!(include_str!("scripts/trash.sh"), r#"delete_directory "$1""#),
};
/// An interrupted run may have left the trash directory `$1`.
const DELETE_THROUGH_TRASH: Script = Script {
    purpose: "delete a directory",
    source: concat!(
        include_str!("scripts/trash.sh"),
        r#"delete_directory "$1"; move_to_trash "$@"; delete_directory "$1""#
    ),
};

pub struct Storage<'a> {
    service: &'a RepoService,
    runner: ScriptRunner<'a>,
}

impl<'a> Storage<'a> {
    pub fn new(service: &'a RepoService, target: &ExecutionTarget) -> Self {
        let launcher = service.launchers.get_storage_launcher(&target.runtime);
        let execution_target = ExecutionTarget { mounts: Vec::new(), home: None, ..target.clone() };
        let directory = launcher.get_work_directory(&target.project);
        Storage { service, runner: ScriptRunner { launcher, execution_target, directory, branch: "" } }
    }

    pub async fn has_directory(&self, path: &Path) -> RepoResult<bool> {
        Ok(ScriptRunner { directory: path.to_owned(), ..self.runner.clone() }.has_directory().await?)
    }

    pub async fn create_directories(&self, paths: &[&Path]) -> RepoResult<()> {
        self.run_script(CREATE_DIRECTORIES, paths).await
    }

    /// Atomically creates `path` with the subdirectory `marker`, by renaming `staging`. `path` must not exist.
    pub async fn create_with_marker(&self, staging: &Path, path: &Path, marker: &Path) -> RepoResult<()> {
        self.run_script(CREATE_WITH_MARKER, &[staging, path, marker]).await
    }

    /// `destination` must not exist.
    pub async fn move_directory(&self, source: &Path, destination: &Path) -> RepoResult<()> {
        self.run_script(MOVE_DIRECTORY, &[source, destination]).await
    }

    /// `destination` must not exist. An interrupted copy leaves a part of it.
    pub async fn copy_directory(&self, source: &Path, destination: &Path) -> RepoResult<()> {
        copy_directory(&self.runner, source, destination).await
    }

    /// Removes those of `paths` that exist, each atomically. On this machine, their space is freed in the background.
    pub async fn discard_directories(&self, paths: &[PathBuf]) -> RepoResult<()> {
        let is_remote = self.runner.launcher.is_remote();
        let paths: Vec<_> = paths.iter().filter(|path| is_remote || path.is_dir()).map(PathBuf::as_path).collect();
        let Some(first_path) = paths.first() else { return Ok(()) };
        if !self.runner.launcher.has_files(&self.runner.execution_target).await? {
            return Ok(());
        } else if is_remote {
            // A sibling is on the same volume.
            let trash = first_path.with_added_extension(TRASH_DIRECTORY);
            return self.run_script(DELETE_THROUGH_TRASH, &[&[trash.as_path()], &paths[..]].concat()).await;
        }
        let trash = self.runner.directory.join(TRASH_DIRECTORY).join(format!(
            "{}-{:x}",
            self.service.run_id,
            fastrand::u64(..)
        ));
        let result = self.run_script(MOVE_TO_TRASH, &[&[trash.as_path()], &paths[..]].concat()).await;
        self.delete_in_background(trash);
        result
    }

    /// Deletes what earlier processes discarded and did not delete.
    pub fn delete_orphaned_trash(&self) {
        for entry in self.runner.directory.join(TRASH_DIRECTORY).read_dir().into_iter().flatten().flatten() {
            if !entry.file_name().to_string_lossy().starts_with(&self.service.run_id) {
                self.delete_in_background(entry.path());
            }
        }
    }

    fn delete_in_background(&self, path: PathBuf) {
        let (service, target) = (self.service.to_arc(), self.runner.execution_target.clone());
        self.service.background_tasks.spawn(async move {
            if let Err(error) = Storage::new(&service, &target).run_script(DELETE_DIRECTORY, &[&path]).await {
                warn!("{error}; delete {}", path.display());
            }
        });
    }

    async fn run_script(&self, script: Script, paths: &[&Path]) -> RepoResult<()> {
        run_with_paths(&self.runner, script, paths).await
    }
}

/// Like [`Storage::copy_directory`], but with the access of `runner`.
pub async fn copy_directory(runner: &ScriptRunner<'_>, source: &Path, destination: &Path) -> RepoResult<()> {
    run_with_paths(runner, COPY_DIRECTORY, &[source, destination]).await
}

async fn run_with_paths(runner: &ScriptRunner<'_>, script: Script, paths: &[&Path]) -> RepoResult<()> {
    let arguments: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
    Ok(runner.run_script(script, &Vec::from_iter(arguments.iter().map(AsRef::as_ref))).await.map(drop)?)
}

/// Returns true if `relative_path` is a directory in `root` and none of its components is a symlink. A sandboxed command
/// can create a symlink to any directory of the user.
pub fn is_real_directory(root: &Path, relative_path: &Path) -> bool {
    relative_path.ancestors().all(|path| root.join(path).symlink_metadata().is_ok_and(|metadata| metadata.is_dir()))
}

/// Returns true if creating `relative_path` in `root` would replace nothing and follow no symlink.
pub fn can_create_path(root: &Path, relative_path: &Path) -> bool {
    let existing_path = relative_path.ancestors().find(|path| root.join(path).symlink_metadata().is_ok());
    existing_path.is_some_and(|path| path != relative_path && is_real_directory(root, path))
}
