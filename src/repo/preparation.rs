//! Creates a task's clone, and its branch in the project's repository.

use super::{
    base_branch::BaseBranch,
    commands::build_setup_error,
    project_clone::{Revision, UNPREPARED_MARKER},
    remote::Remote,
    script_runner::Script,
    snapshot::{Snapshot, create_clean_clone, is_trusted_base},
    task_clone::TaskClone,
    task_refs::{TaskRef, TaskRefs, format_branch_ref},
};
use crate::{
    domain::{CheckoutPhase, Commit, IssueNumber, Mount},
    ports::{BaseLookup, CommandControl, RepoError, RepoResult},
};

const DELETE_MARKER: Script =
    Script { purpose: "finish preparing the checkout", source: r#"enter_directory; rm -r "$1""# };
const WRITE_REVIEW_DIFF: Script = Script {
    purpose: "write the pull request's diff",
    source: r#"enter_directory; git diff-tree -p -M "$(get_merge_base)" HEAD >"$1/changes.diff""#,
};

/// Where a new clone starts.
struct StartPoint {
    revision: Revision,
    /// The commands for `Repository::update_refs` that record the clone.
    ref_changes: Vec<String>,
    notice: Option<String>,
}

impl TaskClone<'_> {
    /// Creates the clone unless it is prepared already. Returns a notice for the thread, if there is one.
    pub async fn prepare_checkout(
        &self,
        base_lookup: BaseLookup<'_>,
        control: &CommandControl,
    ) -> RepoResult<Option<String>> {
        if control.run_until_cancelled(self.is_prepared()).await? {
            return self.update_settings().await.map(|()| None);
        }
        control.report_phase(CheckoutPhase::Copying);
        let StartPoint { revision, ref_changes, notice } =
            control.run_until_cancelled(self.resolve_start_point(base_lookup)).await?;
        // A pull request under review is built only in its check copy.
        let is_build = self.checkout.source_pull_request.is_none();
        let snapshot = match self.checkout.can_run_commands {
            true => Snapshot::open(self.service, self.project, &revision.base_name).await?,
            false => None,
        };
        if let Some(snapshot) = &snapshot {
            let result =
                snapshot.refresh_snapshot(&Revision::from_base(&revision.base_name, &revision.base_tip), control).await;
            // Another commit may repair a `setup` that fails on the base.
            if is_build && revision.commit == revision.base_tip {
                result?;
            }
        }

        let mut clone = self.to_project_clone();
        // Without a snapshot, this clone is the one that fetches the base's submodules and Git LFS files.
        clone.runner.execution_target.is_base_code = is_build
            && snapshot.is_none()
            && revision.commit == revision.base_tip
            && is_trusted_base(&revision.base_name);
        if !is_build {
            snapshot.inspect(Snapshot::start_background_work);
            control.run_until_cancelled(self.create_review_clone(&revision)).await?;
        } else if let Some(run) = create_clean_clone(&clone, &revision, snapshot.as_ref(), control).await? {
            return Err(build_setup_error(run, "in the checkout"));
        }
        self.update_settings().await?;
        self.exclude_dependencies(&self.to_project_clone(), &revision.commit).await?;
        // The branch is created last, so that a retry after a failed `setup` starts from the newest base.
        self.repository.update_refs(&ref_changes).await?;
        self.runner.run_script(DELETE_MARKER, &[UNPREPARED_MARKER]).await?;
        Ok(notice)
    }

    async fn create_review_clone(&self, revision: &Revision) -> RepoResult<()> {
        let (clone, untrusted_cwd) = (self.to_project_clone(), self.get_untrusted_cwd());
        clone.create_clone(revision).await?;
        if self.checkout.can_run_commands {
            return clone.populate_clone().await;
        }
        clone.open_storage().create_directories(&[&untrusted_cwd]).await?;
        let mut runner = self.runner.clone();
        runner.execution_target.mounts.push(Mount::from_path(untrusted_cwd.clone()));
        Ok(runner.run_script(WRITE_REVIEW_DIFF, &[&untrusted_cwd.to_string_lossy()]).await.map(drop)?)
    }

    async fn resolve_start_point(&self, base_lookup: BaseLookup<'_>) -> RepoResult<StartPoint> {
        let (remote, refs) = (self.open_remote().await?, self.read_refs().await?);
        let base = self.fetch_base_branch(&remote, base_lookup.await?).await?;
        self.validate_base(&base)?;
        let previous_tip = match (&refs.last_committed, &refs.branch_tip, self.checkout.source_pull_request) {
            // The branch may be ahead of `last_commit`, or behind it because a user had the branch checked out.
            (Some(last_commit), Some(branch), _) if self.repository.has_ancestor(branch, last_commit).await => {
                branch.clone()
            }
            (Some(tip), ..) | (None, Some(tip), _) => tip.clone(),
            (None, None, Some(pull_number)) => self.fetch_pull_head(&remote, pull_number).await?,
            (None, None, None) => base.tip.clone(),
        };
        let commit = match &self.checkout.merged_commit {
            Some(merged_commit) => {
                self.repository
                    .resolve_start_after_merge(previous_tip.clone(), merged_commit, &base.tip, &remote.git_config)
                    .await?
            }
            None => previous_tip.clone(),
        };

        let (name, tip, branch) = (&base.name, base.tip.to_short_sha(), &self.checkout.branch);
        let notice = if self.checkout.source_pull_request.is_none()
            && !self.repository.has_ancestor(&base.tip, &commit).await
        {
            Some(format!("`{branch}` exists already, so this builds on its commits."))
        } else {
            base.fetch_error.map(|error| format!("Starting from `{name}` at {tip}, which may be out of date: {error}"))
        };
        let revision = Revision { commit, base_name: base.name, base_tip: base.tip };
        Ok(StartPoint { ref_changes: self.build_ref_changes(&refs, &revision, &previous_tip), revision, notice })
    }

    fn validate_base(&self, base: &BaseBranch) -> RepoResult<()> {
        if base.name == self.checkout.branch {
            let fix = "`cancel` the task, and assign the work with another `base`";
            return Err(RepoError::new(format!("`{}` is the task's own branch; {fix}", base.name)));
        } else if base.is_missing_on_origin && self.project.can_publish {
            return Err(RepoError::new(format!(
                "origin has no branch `{}` for the pull request to target; push it, or `cancel` the task and use another \
                 `base`",
                base.name
            )));
        }
        Ok(())
    }

    fn build_ref_changes(&self, refs: &TaskRefs, revision: &Revision, previous_tip: &Commit) -> Vec<String> {
        let commit = &revision.commit;
        let mut changes = vec![
            self.format_ref_update(TaskRef::Base, &revision.base_tip),
            self.format_ref_update(TaskRef::LastCommitted, commit),
        ];
        if refs.last_committed.as_ref() != Some(commit) {
            changes.push(self.format_ref_update(TaskRef::Protected, commit));
        }
        if refs.branch_tip.is_none() {
            changes.push(format!("create {} {commit}", format_branch_ref(&self.checkout.branch)));
        }
        // The branch stays at `previous_tip` until the next commit, which must not be mistaken for a reset.
        if previous_tip != commit && refs.branch_tip.as_ref() == Some(previous_tip) {
            changes.push(self.format_ref_update(TaskRef::CheckedOutTip, previous_tip));
        }
        changes
    }

    async fn fetch_pull_head(&self, remote: &Remote<'_>, pull_number: IssueNumber) -> RepoResult<Commit> {
        let head = remote
            .fetch_ref(&format!("refs/pull/{pull_number}/head"), &TaskRef::Remote.to_ref_name(&self.checkout.branch))
            .await?;
        let fix = "point the `origin` remote at the project's GitHub repository";
        head.ok_or_else(|| RepoError::new(format!("origin does not have PR #{pull_number}; {fix}")))
    }
}
