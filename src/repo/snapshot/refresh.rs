//! Builds a snapshot, and moves it to a newer commit of its base branch.

use std::time::Instant;

use tracing::{debug, info};

use super::{FailedUpdate, Snapshot, inputs::SetupInputs, manifest::Manifest};
use crate::{
    domain::{CheckoutPhase, CommandRun},
    ports::{CommandControl, RepoResult},
    repo::{
        caches,
        commands::build_setup_error,
        project_clone::{ProjectClone, Revision},
    },
};

impl Snapshot<'_> {
    /// Makes the snapshot match `revision`, which must be a tip of its base branch. If `setup` fails, the previous
    /// snapshot is kept.
    pub async fn refresh_snapshot(&self, revision: &Revision, control: &CommandControl) -> RepoResult<()> {
        let requested_at = Instant::now();
        if self.locks.update.try_lock().is_err() && self.current.project.setup.is_some() {
            control.report_phase(CheckoutPhase::RunningSetup);
        }
        let mut failed_update = control.run_until_cancelled(async { Ok(self.locks.update.lock().await) }).await?;
        // Callers that waited for a failed attempt share its result. Otherwise each would wait for another timeout.
        if let Some(FailedUpdate { commit, failed_at, error }) = &*failed_update
            && *commit == revision.commit
            && *failed_at > requested_at
        {
            return Err(error.clone());
        }
        let result = self.update_files(revision, control).await;
        *failed_update = (result.clone().err().filter(|_| !control.cancellation.is_cancelled()))
            .map(|error| FailedUpdate { commit: revision.commit.clone(), failed_at: Instant::now(), error });
        result
    }

    async fn update_files(&self, revision: &Revision, control: &CommandControl) -> RepoResult<()> {
        match self.read_valid_manifest() {
            Some(manifest) if manifest.commit == revision.commit => return self.get_manifest_file().record_use(),
            Some(manifest) if self.is_valid_for(&manifest, &revision.commit).await => {
                match self.advance_commit(manifest, revision, control).await {
                    Err(error) if !control.cancellation.is_cancelled() => debug!("the snapshot is rebuilt: {error}"),
                    result => return result,
                }
            }
            _ => {}
        }
        let next = self.get_sibling("next");
        let result = self.rebuild_in(&next, revision, control).await;
        next.discard_files().await.and(result)
    }

    /// The spare copy is kept, because any revision that is valid for the snapshot can be checked out in it too.
    async fn advance_commit(
        &self,
        manifest: Manifest,
        revision: &Revision,
        control: &CommandControl,
    ) -> RepoResult<()> {
        let _files_guard = control.run_until_cancelled(async { Ok(self.locks.files.write().await) }).await?;
        let manifest_file = self.get_manifest_file();
        manifest_file.delete_manifest()?;
        self.current.check_out_revision(revision).await?;
        manifest_file.write_manifest(&Manifest { commit: revision.commit.clone(), has_baseline: false, ..manifest })
    }

    async fn rebuild_in(
        &self,
        next: &ProjectClone<'_>,
        revision: &Revision,
        control: &CommandControl,
    ) -> RepoResult<()> {
        control.report_phase(CheckoutPhase::Copying);
        let create_clone = async {
            next.create_clone(revision).await?;
            next.populate_clone().await?;
            self.copy_caches_to(next).await
        };
        control.run_until_cancelled(create_clone).await?;
        let (failed_setup, inputs) = run_observed_setup(next, control).await;
        if let Some(run) = failed_setup? {
            return Err(build_setup_error(run, &format!("on `{}`", revision.base_name)));
        }

        let _files_guard = self.locks.files.write().await;
        self.get_sibling("spare").discard_files().await?;
        self.current.move_from(next).await?;
        self.get_manifest_file().write_manifest(&Manifest {
            fingerprint: self.fingerprint.clone(),
            base_name: revision.base_name.clone(),
            commit: revision.commit.clone(),
            inputs,
            bytes: self.measure_size().await,
            has_baseline: false,
        })?;
        info!(project = %next.project.id, commit = revision.commit.to_short_sha(), "built the snapshot");
        Ok(())
    }

    /// Copies the caches that are valid for any commit and any settings, if the snapshot exists.
    pub(super) async fn copy_caches_to(&self, clone: &ProjectClone<'_>) -> RepoResult<()> {
        let _files_guard = self.locks.files.read().await;
        match self.get_manifest_file().read_manifest() {
            Some(_) => caches::copy_caches(&self.current, clone).await,
            None => Ok(()),
        }
    }
}

async fn run_observed_setup(
    clone: &ProjectClone<'_>,
    control: &CommandControl,
) -> (RepoResult<Option<CommandRun>>, SetupInputs) {
    if clone.project.setup.is_none() {
        return (Ok(None), SetupInputs::NONE);
    }
    cfg_select! {
        target_os = "linux" => super::input_watcher::observe_inputs(clone.get_path(), clone.run_setup(control)).await,
        _ => (clone.run_setup(control).await, SetupInputs::All),
    }
}
