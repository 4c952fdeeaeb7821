//! Runs a project's check on a submitted commit, in a check copy: a clone that no agent has modified.
//!
//! With a remote launcher, that clone is in a pod of its own and is deleted with it. The reviewer then gets another copy,
//! on the task's volume.

use std::time::Instant;

use futures_util::FutureExt;
use tracing::warn;

use super::{
    disk::CHECKS_DIRECTORY,
    project_clone::{ProjectClone, Revision},
    snapshot::{Snapshot, create_clean_clone},
    task_clone::TaskClone,
};
use crate::{
    domain::{CheckoutPhase, CommandRun, Commit, CommitSummary},
    ports::{CheckOutcome, CommandControl, RepoResult},
};

impl<'a> TaskClone<'a> {
    pub async fn open_check_copy(&self) -> RepoResult<ProjectClone<'a>> {
        let (service, thread) = (self.service, self.checkout.thread);
        let checks_directory = service
            .launchers
            .get_launcher(&service.check_runtime)
            .get_work_directory(&self.project.id)
            .join(CHECKS_DIRECTORY);
        service
            .open_check_clone(self.project, thread, checks_directory.join(thread.to_string()), self.runner.branch)
            .await
    }

    /// Returns `None` if the project has no check command, or the checkout is untrusted.
    pub async fn run_check(
        &self,
        summary: &CommitSummary,
        control: &CommandControl,
    ) -> RepoResult<Option<CheckOutcome>> {
        let Some(check) = self.project.check.as_ref().filter(|_| self.checkout.can_run_commands) else {
            return Ok(None);
        };
        let (started_at, copy) = (Instant::now(), self.open_check_copy().await?);
        let revision = self.read_revision(&summary.commit).await?;
        let snapshot = Snapshot::open(self.service, self.project, &revision.base_name).await?;
        // This deletes the previous reviewer's copy, which a check in another pod does not replace.
        copy.discard_files().await?;
        let copy = to_check_environment(copy);
        control.report_phase(CheckoutPhase::WaitingForCheckSlot);
        // The check's connections can wait only for a baseline that got its slot first.
        let baselines = self.service.launchers.network.wait_for_queued_baselines(&self.project.id);
        control.run_until_cancelled(baselines.map(Ok)).await?;
        let _slot = self.service.check_slots.acquire_slot(&copy, control).await?;
        let run = run_in_clean_clone(&copy, &revision, snapshot.as_ref(), check, control).await?;
        let run = CommandRun { seconds: started_at.elapsed().as_secs(), ..run };

        // A failure in a build task goes back to the builder, so no reviewer needs the copy.
        let is_reviewable = run.passed || self.checkout.source_pull_request.is_some();
        if is_reviewable && !copy.runner.launcher.is_remote() {
            mark_as_reviewable(&copy, &summary.commit).await?;
        } else {
            copy.discard_files().await?;
        }
        let baseline = match run.passed {
            true => None,
            false => {
                let merge_base = Revision::from_base(&revision.base_name, &summary.base);
                let baseline_copy = get_baseline_copy(&copy);
                // The task's own verdict stands without a baseline.
                let result =
                    find_baseline_failure(&baseline_copy, &merge_base, snapshot.as_ref(), check, control).await;
                result.inspect_err(|error| warn!("the check did not run on the base: {error}")).unwrap_or_default()
            }
        };
        Ok(Some(CheckOutcome { run, baseline }))
    }

    /// Returns the check copy of `commit`, and creates it if no check has. A reviewer's changes to it are kept.
    pub async fn prepare_review_copy(&self, commit: &Commit, control: &CommandControl) -> RepoResult<ProjectClone<'a>> {
        let copy = self.open_check_copy().await?;
        let storage = copy.open_storage();
        if !storage.has_directory(&copy.get_state_path(commit.as_str())).await?
            || !storage.has_directory(&copy.get_path()).await?
        {
            let revision = self.read_revision(commit).await?;
            let snapshot = Snapshot::open(self.service, self.project, &revision.base_name).await?;
            // The files can be reviewed even if `setup` fails.
            create_clean_clone(&copy, &revision, snapshot.as_ref(), control).await?;
            mark_as_reviewable(&copy, commit).await?;
        }
        Ok(copy)
    }

    pub async fn discard_check_copies(&self) -> RepoResult<()> {
        // Deleting files on a task's own volume frees no space for other tasks, and may require a new pod.
        if self.runner.launcher.is_remote() {
            return Ok(());
        }
        let copy = self.open_check_copy().await?;
        get_baseline_copy(&copy).discard_files().await?;
        copy.discard_files().await
    }
}

fn to_check_environment(mut copy: ProjectClone<'_>) -> ProjectClone<'_> {
    copy.runner.execution_target.is_check = true;
    copy
}

fn get_baseline_copy<'a>(check_copy: &ProjectClone<'a>) -> ProjectClone<'a> {
    check_copy.with_path(check_copy.get_path().with_added_extension("base"))
}

async fn mark_as_reviewable(copy: &ProjectClone<'_>, commit: &Commit) -> RepoResult<()> {
    copy.open_storage().create_directories(&[&copy.get_state_path(commit.as_str())]).await
}

/// Returns the run of `setup` if it failed, and otherwise the run of `check`.
async fn run_in_clean_clone(
    clone: &ProjectClone<'_>,
    revision: &Revision,
    snapshot: Option<&Snapshot<'_>>,
    check: &str,
    control: &CommandControl,
) -> RepoResult<CommandRun> {
    let _environment_guard = clone.runner.launcher.reserve_check_environment(&clone.runner.execution_target);
    if let Some(failed_setup) = create_clean_clone(clone, revision, snapshot, control).await? {
        return Ok(CommandRun { command: format!("setup: {}", failed_setup.command), ..failed_setup });
    }
    clone.run_check(check, control).await
}

/// Returns the run of `check` on `merge_base` if it fails. Only a pass is remembered: a failure may be flaky, or have a
/// cause outside the commit that has since been fixed.
async fn find_baseline_failure(
    clone: &ProjectClone<'_>,
    merge_base: &Revision,
    snapshot: Option<&Snapshot<'_>>,
    check: &str,
    control: &CommandControl,
) -> RepoResult<Option<CommandRun>> {
    let (passed_baselines, key) =
        (&clone.service.passed_baselines, (clone.project.id.clone(), merge_base.commit.clone()));
    if passed_baselines.lock().contains(&key) {
        return Ok(None);
    }
    control.report_phase(CheckoutPhase::RunningBaseline);
    let control = CommandControl { phase: Default::default(), ..control.clone() };
    let result = run_in_clean_clone(clone, merge_base, snapshot, check, &control).await;
    let run = clone.discard_files().await.and(result)?;
    if run.passed {
        passed_baselines.lock().insert(key);
    }
    Ok(Some(run).filter(|run| !run.passed))
}
