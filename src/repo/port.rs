//! Maps each operation of the [`Checkouts`] port to the module that performs it.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use async_trait::async_trait;

use super::{RepoService, diff, disk, files, read_only_tree, remote::Remote, script_runner::ScriptError, snapshot};
use crate::{
    domain::{
        Agent, BranchName, Checkout, CheckoutUsage, CommandRun, Commit, CommitSummary, DiskUsage, File, Project,
        Settings, TaskBase, ThreadId,
    },
    ports::{
        BaseLookup, CheckOutcome, Checkouts, CommandControl, CommitOutcome, PullRequestBase, RepoResult,
        WorkingDirectory,
    },
};

#[async_trait]
impl Checkouts for RepoService {
    async fn resolve_base(&self, project: &Project, requested_branch: Option<&BranchName>) -> RepoResult<TaskBase> {
        let repository = self.get_repository(project).await?;
        Remote::from_repository(&repository, project, &self.github_config).await?.resolve_base(requested_branch).await
    }

    async fn prepare_checkout(
        &self,
        project: &Project,
        checkout: &Checkout,
        base_lookup: BaseLookup<'_>,
        control: &CommandControl,
    ) -> RepoResult<Option<String>> {
        self.open_task_clone(project, checkout).await?.prepare_checkout(base_lookup, control).await
    }

    async fn restore_checkout(
        &self,
        project: &Project,
        checkout: &Checkout,
        base_lookup: BaseLookup<'_>,
        control: &CommandControl,
    ) -> RepoResult<Option<String>> {
        let clone = self.open_task_clone(project, checkout).await?;
        if control.cancellation.run_until_cancelled(clone.is_prepared()).await.unwrap_or(Ok(true))? {
            // An error is ignored, because the next commit reports its cause.
            control.cancellation.run_until_cancelled(clone.refresh_settings()).await;
            return Ok(None);
        }
        clone.prepare_checkout(base_lookup, control).await?;
        let branch = &checkout.branch;
        Ok(Some(format!(
            "The checkout had been deleted. It is back from `{branch}`, without any work that was not saved there."
        )))
    }

    async fn prepare_task_directory(
        &self,
        project: &Project,
        checkout: &Checkout,
        agent: &Agent,
        usage: &CheckoutUsage,
        control: &CommandControl,
    ) -> RepoResult<(WorkingDirectory, Option<String>)> {
        self.open_task_clone(project, checkout).await?.prepare_agent_directory(agent, usage, control).await
    }

    async fn prepare_read_only_directory(
        &self,
        project: &Project,
        thread: ThreadId,
        agent: &Agent,
        audience: Option<&str>,
    ) -> RepoResult<WorkingDirectory> {
        read_only_tree::open_working_directory(&self.to_arc(), project, thread, agent, audience).await
    }

    async fn has_changes(&self, checkout: &Checkout, baseline: Option<&Commit>) -> RepoResult<bool> {
        diff::has_changes(&self.create_checkout_runner(checkout), checkout, baseline).await
    }

    async fn commit_changes(&self, project: &Project, checkout: &Checkout, message: &str) -> RepoResult<CommitOutcome> {
        let clone = self.open_task_clone(project, checkout).await?;
        if !clone.is_prepared().await? {
            return Err(ScriptError::MissingDirectory.into());
        }
        clone.refresh_settings().await?;
        clone.fetch_user_changes().await?;
        clone.commit_changes(message).await
    }

    async fn validate_commit(
        &self,
        project: &Project,
        checkout: &Checkout,
        summary: &CommitSummary,
    ) -> RepoResult<Option<CommandRun>> {
        self.open_task_clone(project, checkout).await?.validate_commit(summary).await
    }

    async fn run_check(
        &self,
        project: &Project,
        checkout: &Checkout,
        summary: &CommitSummary,
        control: &CommandControl,
    ) -> RepoResult<Option<CheckOutcome>> {
        self.open_task_clone(project, checkout).await?.run_check(summary, control).await
    }

    async fn sync_branch(
        &self,
        project: &Project,
        checkout: &Checkout,
        base: Option<PullRequestBase>,
        should_merge_base: bool,
    ) -> RepoResult<()> {
        let clone = self.open_task_clone(project, checkout).await?;
        clone.refresh_settings().await?;
        clone.sync_branch(base, should_merge_base).await
    }

    async fn push_commit(&self, project: &Project, checkout: &Checkout, commit: &Commit) -> RepoResult<()> {
        self.open_task_clone(project, checkout).await?.push_commit(commit).await
    }

    async fn release_files(&self, project: &Project, checkout: &Checkout) -> RepoResult<()> {
        let clone = self.open_task_clone(project, checkout).await?;
        clone.discard_check_copies().await?;
        clone.drop_dependencies().await?;
        snapshot::remove_expired_snapshots(self, project).await
    }

    async fn remove_checkout(&self, project: &Project, checkout: &Checkout, message: &str) -> RepoResult<()> {
        self.open_task_clone(project, checkout).await?.remove_checkout(message).await
    }

    async fn create_diff(&self, project: &Project, checkout: &Checkout, with_binary: bool) -> RepoResult<String> {
        self.open_task_clone(project, checkout).await?.create_diff(with_binary).await
    }

    async fn read_file(
        &self,
        project: &Project,
        working_directory: &WorkingDirectory,
        path: &Path,
    ) -> RepoResult<File> {
        files::read_file(
            project,
            &self.create_script_runner(&working_directory.to_command_target(), &working_directory.project_files),
            path,
        )
        .await
    }

    async fn write_attachment(&self, working_directory: &WorkingDirectory, file: File) -> RepoResult<PathBuf> {
        files::write_attachment(
            &self.create_script_runner(&working_directory.to_command_target(), &working_directory.cwd),
            file,
        )
        .await
    }

    async fn measure_disk_usage(&self, settings: &Settings) -> DiskUsage {
        let launchers = settings.agents.iter().map(|agent| self.launchers.get_launcher(&agent.runtime));
        let launchers = launchers.filter(|launcher| !launcher.is_remote());
        let directories: BTreeSet<_> = launchers
            .flat_map(|launcher| settings.projects.iter().map(|project| launcher.get_work_directory(&project.id)))
            .collect();
        tokio::task::spawn_blocking(|| disk::measure_disk_usage(directories)).await.unwrap_or_default()
    }
}
