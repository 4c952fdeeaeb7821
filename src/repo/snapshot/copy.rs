//! Creates clones that no agent has modified, from a snapshot where that gives the same result as a new clone.

use std::time::{Duration, Instant};

use tracing::debug;

use super::Snapshot;
use crate::{
    domain::{CheckoutPhase, CommandRun},
    ports::{CommandControl, RepoError, RepoResult},
    repo::{
        disk,
        project_clone::{ProjectClone, Revision},
        script_runner::Script,
    },
};

const DISK_RETRY_DELAY: Duration = Duration::from_secs(5);
/// Exists in the state directory of a complete spare copy.
const READY_MARKER: &str = "ready";
/// The first git command in a copy reads every tracked file, so the spare copy does that in advance.
const REFRESH_INDEX: Script =
    Script { purpose: "refresh the index", source: "enter_directory; git update-index -q --refresh || true" };

/// Replaces `clone` with the equivalent of a new clone of `revision` in which `setup` has run. Returns the run of
/// `setup` if it failed.
pub async fn create_clean_clone(
    clone: &ProjectClone<'_>,
    revision: &Revision,
    snapshot: Option<&Snapshot<'_>>,
    control: &CommandControl,
) -> RepoResult<Option<CommandRun>> {
    let snapshot = snapshot.filter(|_| clone.is_relocatable());
    control.report_phase(CheckoutPhase::Copying);
    // `setup` may prepare a shared database, whose state no snapshot contains.
    let needs_setup =
        clone.runner.execution_target.is_check && clone.project.setup.is_some() && clone.can_reach_host_ports();
    let create_files = async {
        if let Some(snapshot) = snapshot.filter(|_| !needs_setup)
            && snapshot.try_copy_to(clone, revision, control).await?
        {
            return Ok(true);
        }
        clone.create_clone(revision).await?;
        clone.populate_clone().await?;
        if let Some(snapshot) = snapshot {
            snapshot.copy_caches_to(clone).await?;
        }
        Ok(false)
    };
    let is_copy = control.run_until_cancelled(create_files).await?;
    snapshot.inspect(|snapshot| snapshot.start_background_work());
    if is_copy { Ok(None) } else { clone.run_setup(control).await }
}

impl Snapshot<'_> {
    /// Returns false if the snapshot is missing, or is not valid for `revision`.
    async fn try_copy_to(
        &self,
        clone: &ProjectClone<'_>,
        revision: &Revision,
        control: &CommandControl,
    ) -> RepoResult<bool> {
        let files_guard = self.locks.files.read().await;
        match self.read_valid_manifest() {
            Some(manifest) if self.is_valid_for(&manifest, &revision.commit).await => {
                self.take_copy(clone, manifest.bytes, control).await?
            }
            _ => return Ok(false),
        }
        drop(files_guard);
        // This fails if `revision` would overwrite a file that `setup` created, or if the copy's commit was pruned.
        Ok(clone.check_out_revision(revision).await.inspect_err(|error| debug!("a copy is unusable: {error}")).is_ok())
    }

    /// Replaces `clone` with the spare copy, or else with a new copy of `bytes`. The caller must hold `locks.files`.
    pub(super) async fn take_copy(
        &self,
        clone: &ProjectClone<'_>,
        bytes: u64,
        control: &CommandControl,
    ) -> RepoResult<()> {
        let (spare_guard, spare) = (self.locks.spare.lock().await, self.get_sibling("spare"));
        if std::fs::remove_dir(spare.get_state_path(READY_MARKER)).is_ok() {
            return clone.move_from(&spare).await;
        }
        drop(spare_guard);
        clone.discard_files().await?;
        if !self.can_store_copy(bytes) {
            control.report_phase(CheckoutPhase::WaitingForDisk);
            let (size_mib, directory) = (bytes.div_ceil(1 << 20), self.directory.display());
            let message = format!("a copy of the project needs {size_mib} MiB; free disk space for {directory}");
            return Err(RepoError { retry_after: Some(DISK_RETRY_DELAY), ..RepoError::new(message) });
        }
        clone.copy_from(&self.current).await
    }

    fn can_store_copy(&self, bytes: u64) -> bool {
        disk::can_store_copy(&self.directory, bytes, self.current.service.launchers.monitor.disk_reserve_bytes)
    }

    /// Copies the snapshot once. Returns the time that this took, and the size of the copy in bytes.
    pub async fn measure_copy(&self, control: &CommandControl) -> RepoResult<(Duration, u64)> {
        let (_files_guard, bytes) = (self.locks.files.read().await, self.measure_size().await);
        let started_at = Instant::now();
        control.run_until_cancelled(self.take_copy(&self.get_sibling("measured"), bytes, control)).await?;
        Ok((started_at.elapsed(), bytes))
    }

    /// Creates the spare copy, unless it exists or would use the space that the next copy needs.
    pub async fn create_spare(&self) -> RepoResult<()> {
        let (_files_guard, _spare_guard) = (self.locks.files.read().await, self.locks.spare.lock().await);
        let (spare, manifest) = (self.get_sibling("spare"), self.read_valid_manifest());
        let marker = spare.get_state_path(READY_MARKER);
        if marker.exists() {
            return Ok(());
        }
        if manifest.is_none_or(|manifest| !self.can_store_copy(manifest.bytes.saturating_mul(2))) {
            return spare.discard_files().await;
        }
        spare.copy_from(&self.current).await?;
        spare.runner.run_script(REFRESH_INDEX, &[]).await?;
        spare.open_storage().create_directories(&[&marker]).await
    }
}
