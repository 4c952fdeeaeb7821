//! Per project and base branch, a clone in which `setup` has run, with the caches that the check filled. Only code from
//! the base branch runs in it. Tasks and checks start from copies of it.
//!
//! `snapshots/BRANCH` contains the snapshot, `current`, and up to three other clones: `next` while it is rebuilt,
//! `baseline` while its check runs, and `spare`, a copy that is made in advance.

mod baseline;
mod copy;
mod expiry;
#[cfg(target_os = "linux")]
mod input_watcher;
mod inputs;
mod manifest;
mod refresh;

use std::{path::PathBuf, sync::Arc, time::Instant};

use tokio::sync::{Mutex, RwLock};
use tracing::{debug, warn};

use self::manifest::{Manifest, ManifestFile};
pub use self::{copy::create_clean_clone, expiry::remove_expired_snapshots};
use super::{
    RepoService,
    disk::{SNAPSHOTS_DIRECTORY, measure_directories},
    project_clone::ProjectClone,
};
use crate::{
    domain::{Commit, Project, TASK_BRANCH_PREFIX, ThreadId, escape_branch_name},
    ports::{RepoError, RepoResult},
};

/// Cannot collide with a task branch, whose name starts with the task number.
pub const SNAPSHOT_BRANCH: &str = "threadcrew/snapshot";

/// The locks of one snapshot, in the order in which they are acquired.
#[derive(Default)]
pub struct SnapshotLocks {
    /// Held while the baseline runs.
    baseline: Mutex<()>,
    /// Held for the whole of an update. Contains the last failed one.
    update: Mutex<Option<FailedUpdate>>,
    /// Shared while `current` is read, and exclusive while it is modified.
    files: RwLock<()>,
    /// Held while `spare` is created or taken.
    spare: Mutex<()>,
}

struct FailedUpdate {
    commit: Commit,
    failed_at: Instant,
    error: RepoError,
}

pub struct Snapshot<'a> {
    current: ProjectClone<'a>,
    directory: PathBuf,
    fingerprint: String,
    locks: Arc<SnapshotLocks>,
}

impl<'a> Snapshot<'a> {
    /// Returns the snapshot of `base_name`, which need not exist yet. Returns `None` if that branch can have none.
    pub async fn open(service: &'a RepoService, project: &'a Project, base_name: &str) -> RepoResult<Option<Self>> {
        if !is_snapshot_supported(service, project) || !is_trusted_base(base_name) {
            return Ok(None);
        }
        let directory = get_snapshots_directory(service, project).join(escape_branch_name(base_name));
        Snapshot::open_directory(service, project, directory).await.map(Some)
    }

    pub async fn open_directory(
        service: &'a RepoService,
        project: &'a Project,
        directory: PathBuf,
    ) -> RepoResult<Self> {
        let mut current =
            service.open_check_clone(project, ThreadId::default(), directory.join("current"), SNAPSHOT_BRANCH).await?;
        // The siblings inherit this.
        current.runner.execution_target.is_base_code = true;
        let locks = service.snapshot_locks.lock().entry(directory.clone()).or_default().clone();
        Ok(Snapshot { fingerprint: manifest::compute_fingerprint(&current).await, current, directory, locks })
    }

    /// Returns true if the snapshot has been built with the current settings.
    pub async fn is_built(&self) -> bool {
        let _files_guard = self.locks.files.read().await;
        self.read_valid_manifest().is_some()
    }

    /// In the background, runs the baseline if it is missing and then creates the spare copy.
    pub fn start_background_work(&self) {
        let service = self.current.service;
        let (owned_service, project, directory) =
            (service.to_arc(), self.current.project.clone(), self.directory.clone());
        let baseline = self.register_baseline();
        service.background_tasks.spawn(async move {
            let run_work = async {
                let snapshot = Snapshot::open_directory(&owned_service, &project, directory).await?;
                snapshot.run_missing_baseline(baseline, &owned_service.create_background_control()).await?;
                snapshot.create_spare().await
            };
            if let Err(error) = run_work.await {
                warn!(project = %project.id, "the snapshot has no build caches or no spare copy: {error}");
            }
        });
    }

    fn get_sibling(&self, name: &str) -> ProjectClone<'a> {
        self.current.with_path(self.directory.join(name))
    }

    fn get_manifest_file(&self) -> ManifestFile {
        ManifestFile(self.current.get_state_path("manifest.json"))
    }

    /// The caller must hold `locks.update` or `locks.files`.
    fn read_valid_manifest(&self) -> Option<Manifest> {
        let manifest = self.get_manifest_file().read_manifest()?;
        (manifest.fingerprint == self.fingerprint && self.current.get_path().is_dir()).then_some(manifest)
    }

    /// Returns true if checking out `commit` in a copy gives the same result as running `setup` in a new clone.
    async fn is_valid_for(&self, manifest: &Manifest, commit: &Commit) -> bool {
        if manifest.commit == *commit {
            return true;
        }
        let arguments = ["diff-tree", "-r", "-t", "-z", manifest.commit.as_str(), commit.as_str()];
        // This fails if a force-push removed the snapshot's commit and the repository has pruned it.
        let Ok(output) = self.current.repository.build_git_command("compare commits", &arguments).run_to_string().await
        else {
            return false;
        };
        let path = inputs::find_invalidating_change(&manifest.inputs, &inputs::parse_tree_changes(&output));
        path.inspect(|path| debug!(commit = commit.to_short_sha(), path, "a change requires a new clone")).is_none()
    }

    async fn measure_size(&self) -> u64 {
        let directories = [self.current.get_path(), self.current.get_home()];
        tokio::task::spawn_blocking(move || measure_directories(&directories)).await.unwrap_or_default()
    }
}

/// No user has approved the code on a task's branch.
pub fn is_trusted_base(base_name: &str) -> bool {
    !base_name.starts_with(TASK_BRANCH_PREFIX)
}

/// A snapshot needs a mount point, and saves nothing for a project without commands.
pub fn is_snapshot_supported(service: &RepoService, project: &Project) -> bool {
    service.launchers.get_launcher(&service.check_runtime).get_mount_point(&project.id).is_some()
        && (project.setup.is_some() || project.check.is_some())
}

fn get_snapshots_directory(service: &RepoService, project: &Project) -> PathBuf {
    service.launchers.get_launcher(&service.check_runtime).get_work_directory(&project.id).join(SNAPSHOTS_DIRECTORY)
}
