//! Runs the check on a snapshot's commit, and adds the caches that it fills to the snapshot.

use std::path::PathBuf;

use tracing::info;

use super::{Snapshot, manifest::Manifest};
use crate::{
    domain::{CommandRun, Commit},
    launcher::PendingBaseline,
    ports::{CommandControl, RepoResult},
    repo::{
        caches,
        project_clone::{ProjectClone, Revision},
    },
};

impl Snapshot<'_> {
    /// Lets connections to unknown hosts wait for a baseline that is about to start.
    pub fn register_baseline(&self) -> PendingBaseline {
        self.current.service.launchers.network.register_baseline(&self.current.project.id)
    }

    /// Runs the baseline until the snapshot's commit has one, unless another call is doing so. Returns the last run.
    pub async fn run_missing_baseline(
        &self,
        baseline: PendingBaseline,
        control: &CommandControl,
    ) -> RepoResult<Option<CommandRun>> {
        let (Some(check), Ok(_baseline_guard)) = (&self.current.project.check, self.locks.baseline.try_lock()) else {
            return Ok(None);
        };
        let (clone, mut last_run) = (self.get_sibling("baseline"), None);
        let is_missing = async || {
            let _files_guard = self.locks.files.read().await;
            self.read_valid_manifest().is_some_and(|manifest| !manifest.has_baseline)
        };
        let mut first_baseline = Some(baseline);
        while is_missing().await {
            let baseline = first_baseline.take().unwrap_or_else(|| self.register_baseline());
            let result = self.run_baseline(&clone, check, baseline, control).await;
            last_run = clone.discard_files().await.and(result)?;
        }
        Ok(last_run)
    }

    /// The check runs in `clone`, because nothing that it writes outside the caches may reach the snapshot.
    async fn run_baseline(
        &self,
        clone: &ProjectClone<'_>,
        check: &str,
        mut baseline: PendingBaseline,
        control: &CommandControl,
    ) -> RepoResult<Option<CommandRun>> {
        let slot = clone.service.check_slots.acquire_slot(clone, control).await?;
        baseline.mark_as_running();
        let files_guard = self.locks.files.read().await;
        let Some(Manifest { commit, base_name, bytes, .. }) = self.read_valid_manifest() else { return Ok(None) };
        self.take_copy(clone, bytes, control).await?;
        drop(files_guard);
        clone.check_out_revision(&Revision::from_base(&base_name, &commit)).await?;
        let run = clone.run_check(check, control).await?;
        baseline.finish().await;
        drop(slot);
        if run.passed {
            clone.service.passed_baselines.lock().insert((clone.project.id.clone(), commit.clone()));
        }
        self.store_caches(clone, &commit).await?;
        info!(project = %clone.project.id, commit = commit.to_short_sha(), passed = run.passed, "ran the baseline");
        Ok(Some(run))
    }

    async fn store_caches(&self, clone: &ProjectClone<'_>, commit: &Commit) -> RepoResult<()> {
        let arguments = ["ls-tree", "-r", "-d", "-z", "--name-only", commit.as_str()];
        let listing = clone.repository.build_git_command("list the directories", &arguments).run_to_string().await?;
        let (_update_guard, _files_guard) = (self.locks.update.lock().await, self.locks.files.write().await);
        // Caches of another commit can be newer than the files that differ, and would then pass for up to date.
        let Some(manifest) = self.read_valid_manifest().filter(|manifest| manifest.commit == *commit) else {
            return Ok(());
        };
        let manifest_file = self.get_manifest_file();
        manifest_file.delete_manifest()?;
        if caches::move_caches(clone, &self.current, listing.split('\0').map(PathBuf::from).collect()).await? {
            self.get_sibling("spare").discard_files().await?;
        }
        let bytes = self.measure_size().await;
        manifest_file.write_manifest(&Manifest { bytes, has_baseline: true, ..manifest })
    }
}
