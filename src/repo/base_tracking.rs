//! Fetches a task's base, and detects a force-push that removed commits which the task builds on.

use super::{
    base_branch::{BaseBranch, format_upstream_ref},
    remote::Remote,
    task_clone::TaskClone,
    task_refs::{TaskRef, TaskRefs, format_branch_ref},
};
use crate::{
    domain::Commit,
    ports::{PullRequestBase, RepoError, RepoResult},
};

impl TaskClone<'_> {
    /// Fetches the branch of `base`, or the task's stored base if it is `None`. Callers overwrite [`TaskRef::Base`] with
    /// the result, so a force-push is recorded here.
    pub async fn fetch_base_branch(
        &self,
        remote: &Remote<'_>,
        base: Option<PullRequestBase>,
    ) -> RepoResult<BaseBranch> {
        let base = match base {
            Some(base) => self.fetch_pull_request_base(remote, base).await?,
            None => remote.fetch_task_base(self.checkout.base.as_ref()).await?,
        };
        let refs = self.read_refs().await?;
        if self.checkout.base.as_ref().is_none_or(|branch| branch.as_str() != base.name) {
            // The pull request was retargeted, and its new base need not contain the commits of the old one.
            self.repository.update_refs(&[self.format_ref_deletion(TaskRef::RemovedBase)]).await?;
        } else if let Some(tip) = &refs.last_committed
            && let Some(commit) = self.find_removed_commit(&refs, tip, &base).await
        {
            self.repository.update_refs(&[self.format_ref_update(TaskRef::RemovedBase, &commit)]).await?;
        }
        Ok(base)
    }

    /// A local tip is not used, because the result must be what GitHub compares the pull request with.
    async fn fetch_pull_request_base(&self, remote: &Remote<'_>, base: PullRequestBase) -> RepoResult<BaseBranch> {
        let PullRequestBase { pull_request, branch } = base;
        let tip = remote.fetch_ref(&format_branch_ref(branch.as_str()), &format_upstream_ref(&branch)).await?;
        let tip = tip.ok_or_else(|| {
            let fix = match self.checkout.merged_pull_request {
                Some(_) => "restore it, or assign further work as a new task".to_owned(),
                None => format!("change the base of PR #{pull_request}"),
            };
            RepoError::new(format!("origin has no branch `{branch}`; {fix}"))
        })?;
        Ok(BaseBranch { name: branch.to_string(), tip, fetch_error: None, is_missing_on_origin: false })
    }

    /// Fails if the base of a new pull request was deleted, or if `tip` would restore commits that a force-push removed
    /// from the base.
    pub async fn verify_base(&self, remote: &Remote<'_>, tip: &Commit) -> RepoResult<()> {
        let Some(name) = &self.checkout.base else { return Ok(()) };
        // A fetch error is ignored, because the push reports it too.
        let Ok(base) = remote.fetch_base(name).await else { return Ok(()) };
        let (branch, refs) = (&self.checkout.branch, self.read_refs().await?);
        // GitHub retargets an open pull request whose base was merged and deleted.
        if base.is_missing_on_origin && self.checkout.open_pull_request.is_none() {
            return Err(RepoError::new(format!(
                "origin has no branch `{name}` for the pull request to target; push it again, or close the task with \
                 `done` and open a pull request from `{branch}` yourself"
            )));
        }
        let Some(commit) = self.find_removed_commit(&refs, tip, &base).await else { return Ok(()) };
        let commit = commit.to_short_sha();
        // Pushed commits stay in the branch's history until a user force-pushes it.
        let push_step = refs.pushed.map(|_| format!(" and `git push --force-with-lease origin {branch}`"));
        Err(RepoError::new(format!(
            "`{name}` on origin no longer contains {commit}, which this work builds on, so nothing was pushed; use \
             `take`, fetch, run `git rebase --onto origin/{name} {commit} {branch}`{}, then `continue`",
            push_step.unwrap_or_default()
        )))
    }

    /// Returns the newest commit that `tip` shares with an earlier state of `base`, if `base` no longer contains it.
    async fn find_removed_commit(&self, refs: &TaskRefs, tip: &Commit, base: &BaseBranch) -> Option<Commit> {
        if base.fetch_error.is_some() || base.is_missing_on_origin {
            return None;
        }
        for earlier_tip in refs.removed_base.iter().chain(&refs.base) {
            if let Ok(commit) = self.repository.find_merge_base(tip, earlier_tip).await
                && !self.repository.has_ancestor(&base.tip, &commit).await
            {
                return Some(commit);
            }
        }
        None
    }
}
