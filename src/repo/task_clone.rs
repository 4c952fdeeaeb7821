//! A task's clone and branch, and how the clone's changes are committed to that branch.

use std::{path::PathBuf, sync::Arc};

use super::{
    RepoService, copied_files,
    project_clone::{ProjectClone, Revision, UNPREPARED_MARKER},
    remote::Remote,
    repository::Repository,
    script_runner::{Script, ScriptRunner},
    task_refs::{TaskRef, TaskRefs, format_branch_ref},
    transfer,
};
use crate::{
    domain::{Checkout, Commit, Project},
    ports::{CommitOutcome, MAX_COMMITTED_FILE_BYTES, RepoError, RepoResult},
};

const COMMIT_CHANGES: Script = Script { purpose: "commit the work", source: include_str!("scripts/commit.sh") };

#[derive(Clone)]
pub struct TaskClone<'a> {
    pub service: &'a RepoService,
    pub project: &'a Project,
    pub checkout: &'a Checkout,
    pub repository: Arc<Repository>,
    pub runner: ScriptRunner<'a>,
}

impl<'a> TaskClone<'a> {
    pub fn to_project_clone(&self) -> ProjectClone<'a> {
        let TaskClone { service, project, repository, runner, .. } = self.clone();
        ProjectClone { service, project, repository, runner }
    }

    /// Returns the directory in which the reviewer of an untrusted checkout runs.
    pub fn get_untrusted_cwd(&self) -> PathBuf {
        self.runner.get_source_path().with_added_extension("desk")
    }

    /// Returns false if the clone is missing, or its preparation was interrupted.
    pub async fn is_prepared(&self) -> RepoResult<bool> {
        Ok(self.runner.has_directory_without(Some(UNPREPARED_MARKER)).await?)
    }

    /// Returns `commit` with the task's base branch as the clone last received it.
    pub async fn read_revision(&self, commit: &Commit) -> RepoResult<Revision> {
        let (_, [base_tip, ..]) = self.resolve_task_refs().await?;
        let base_name = match &self.checkout.base {
            Some(branch) => branch.to_string(),
            None => self.open_remote().await?.read_local_base(None).await?.name,
        };
        Ok(Revision { commit: commit.clone(), base_name, base_tip })
    }

    pub async fn open_remote(&self) -> RepoResult<Remote<'_>> {
        Remote::from_repository(&self.repository, self.project, &self.service.github_config).await
    }

    pub async fn read_refs(&self) -> RepoResult<TaskRefs> {
        TaskRefs::read(&self.repository, self.checkout).await
    }

    /// Formats a command for [`Repository::update_refs`] that sets `task_ref` to `commit`.
    pub fn format_ref_update(&self, task_ref: TaskRef, commit: &Commit) -> String {
        format!("update {} {commit}", task_ref.to_ref_name(&self.checkout.branch))
    }

    pub fn format_ref_deletion(&self, task_ref: TaskRef) -> String {
        format!("delete {}", task_ref.to_ref_name(&self.checkout.branch))
    }

    /// Returns the refs, and the commits of `Base`, `LastCommitted` and `Protected`. Those three refs are deleted with
    /// the clone, so each has a fallback.
    pub async fn resolve_task_refs(&self) -> RepoResult<(TaskRefs, [Commit; 3])> {
        let mut refs = self.read_refs().await?;
        let base_tip = match refs.base.take() {
            Some(base_tip) => base_tip,
            None => self.open_remote().await?.read_local_base(self.checkout.base.as_ref()).await?.tip,
        };
        let last_commit = refs.last_committed.clone().or(refs.branch_tip.clone()).unwrap_or(base_tip.clone());
        let protected_commit = refs.protected.clone().unwrap_or(last_commit.clone());
        Ok((refs, [base_tip, last_commit, protected_commit]))
    }

    pub async fn commit_changes(&self, message: &str) -> RepoResult<CommitOutcome> {
        let (refs, [base_tip, last_commit, protected_commit]) = self.resolve_task_refs().await?;
        let user_commits = refs.find_user_commits();
        let saved_commits = [&[&base_tip, &last_commit, &protected_commit], &user_commits[..]].concat();
        let [user_commit_ids, saved_commit_ids] =
            [&user_commits, &saved_commits].map(|commits| join_commit_ids(commits));
        let min_blob_bytes = (MAX_COMMITTED_FILE_BYTES + 1).to_string();
        let arguments = [message, protected_commit.as_str(), &user_commit_ids, &saved_commit_ids, &min_blob_bytes];
        let output = self.run_with_commits(COMMIT_CHANGES, &arguments, &user_commits, &last_commit).await?;
        let blob_ids = Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix('~')));
        let (output, oversized_files) =
            self.drop_oversized_files(message, &blob_ids, &saved_commits).await?.unwrap_or((output, Vec::new()));
        let tip = self.parse_tip(&output)?;
        if tip != last_commit {
            transfer::fetch_from_clone(&self.repository, &self.runner, &tip, &[&base_tip, &last_commit]).await?;
        }
        self.update_branch(&refs, &tip).await?;
        Ok(CommitOutcome { summary: self.repository.summarize_commit(tip, &base_tip).await?, oversized_files })
    }

    /// Runs `script` with `arguments`, followed by the `copy` paths that it must not commit. If the clone lacks
    /// `commits`, they are sent without the history of `common_commit`.
    pub async fn run_with_commits(
        &self,
        script: Script,
        arguments: &[&str],
        commits: &[&Commit],
        common_commit: &Commit,
    ) -> RepoResult<String> {
        let (repository, runner, copied_paths) =
            (&self.repository, &self.runner, copied_files::list_paths(self.project));
        let arguments = Vec::from_iter(arguments.iter().copied().chain(copied_paths.iter().map(String::as_str)));
        let output =
            transfer::run_script_with_commits(repository, runner, script, &arguments, commits, Some(common_commit));
        Ok(String::from_utf8_lossy(&output.await?).into_owned())
    }

    fn parse_tip(&self, script_output: &str) -> RepoResult<Commit> {
        let tip = Commit::new(script_output.lines().next().unwrap_or_default());
        if tip.0.is_empty() || !tip.0.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            let directory = self.runner.get_source_path().display().to_string();
            return Err(RepoError::new(format!(
                "`git rev-parse HEAD` in {directory} returned no commit SHA; ask the agent to repair `.git`"
            )));
        }
        Ok(tip)
    }

    async fn update_branch(&self, refs: &TaskRefs, tip: &Commit) -> RepoResult<()> {
        let branch = &self.checkout.branch;
        let mut changes = vec![self.format_ref_update(TaskRef::LastCommitted, tip)];
        changes.extend((!refs.find_user_commits().is_empty()).then(|| self.format_ref_update(TaskRef::Protected, tip)));
        changes.extend(refs.remote.as_ref().map(|_| self.format_ref_deletion(TaskRef::Remote)));
        let checked_out_tip = refs.branch_tip.as_ref().filter(|_| refs.worktree_path.is_some());
        changes.push(checked_out_tip.map_or_else(
            || self.format_ref_deletion(TaskRef::CheckedOutTip),
            |checked_out_tip| self.format_ref_update(TaskRef::CheckedOutTip, checked_out_tip),
        ));
        if refs.worktree_path.is_none() {
            // Passing `old_tip` makes the update fail if a user committed after `refs` was read.
            let old_tip = refs.branch_tip.as_ref().map_or("", Commit::as_str);
            changes.push(format!("update {} {tip} {old_tip}", format_branch_ref(branch)));
        }
        self.repository.update_refs(&changes).await?;
        // A checked-out branch is not updated, because the user's files would appear modified. That is not an error if
        // the project opens pull requests, because the user can pull.
        match refs.worktree_path.as_ref().filter(|_| refs.branch_tip.as_ref() != Some(tip) && !self.project.can_publish)
        {
            Some(worktree_path) => Err(RepoError::new(format!(
                "`{branch}` is checked out in {worktree_path}, so it cannot be updated; switch to another branch there"
            ))),
            None => Ok(()),
        }
    }
}

pub fn join_commit_ids(commits: &[&Commit]) -> String {
    commits.iter().map(|commit| commit.as_str()).collect::<Vec<_>>().join(" ")
}
