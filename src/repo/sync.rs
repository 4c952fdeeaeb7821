//! Applies the changes that users made to a task branch, locally or on GitHub: new commits, resets and force-pushes.

use super::{
    remote::Remote,
    script_runner::Script,
    task_clone::{TaskClone, join_commit_ids},
    task_refs::{TaskRef, TaskRefs, format_branch_ref},
};
use crate::{
    domain::Commit,
    ports::{PullRequestBase, RepoResult},
};

const SYNC_BRANCH: Script = Script { purpose: "merge new commits", source: include_str!("scripts/sync.sh") };
const APPLY_REWRITE: Script =
    Script { purpose: "apply the rewritten branch", source: include_str!("scripts/apply_rewrite.sh") };
const KEEP_IN_HISTORY: Script =
    Script { purpose: "keep the pushed commits", source: include_str!("scripts/keep_in_history.sh") };
const SAVE_MESSAGE: &str = "Save work in progress";

impl TaskClone<'_> {
    /// Applies a reset or a force-push, and fetches the commits that users pushed to the pull request, so that they
    /// are checked and reviewed with the agent's work.
    pub async fn fetch_user_changes(&self) -> RepoResult<()> {
        let remote_tip = match self.read_refs().await?.pushed {
            // A fetch error is ignored, so that committing works without GitHub. The push fails later if a commit was
            // missed.
            Some(_) => self.fetch_task_branch(&self.open_remote().await?).await.unwrap_or(None),
            None => None,
        };
        self.apply_rewrites(remote_tip.as_ref()).await
    }

    pub async fn fetch_task_branch(&self, remote: &Remote<'_>) -> RepoResult<Option<Commit>> {
        let branch = &self.checkout.branch;
        remote.fetch_ref(&format_branch_ref(branch), &TaskRef::Remote.to_ref_name(branch)).await
    }

    pub async fn sync_branch(&self, base: Option<PullRequestBase>, should_merge_base: bool) -> RepoResult<()> {
        let remote = self.open_remote().await?;
        let remote_tip = if self.project.can_publish { self.fetch_task_branch(&remote).await? } else { None };
        self.apply_rewrites(remote_tip.as_ref()).await?;
        let base = self.fetch_base_branch(&remote, base).await?;
        let (refs, [_, last_commit, _]) = self.resolve_task_refs().await?;
        let user_commits = refs.find_user_commits();
        let merge_mode = match (should_merge_base, &remote_tip) {
            (true, _) => "always",
            (false, Some(_)) => "on-conflict",
            (false, None) => "never",
        };
        let arguments = [SAVE_MESSAGE, &join_commit_ids(&user_commits), base.tip.as_str(), &base.name, merge_mode];
        let commits = [&user_commits[..], &[&base.tip]].concat();
        self.run_with_commits(SYNC_BRANCH, &arguments, &commits, &last_commit).await?;
        self.repository.update_refs(&[self.format_ref_update(TaskRef::Base, &base.tip)]).await
    }

    /// Moves the clone to the tip that a user gave the task branch with a reset, an amend or a rebase: first in the
    /// project's repository, then on the remote. The clone's own changes are reapplied on top, because a merge would
    /// restore everything that the user removed.
    pub async fn apply_rewrites(&self, remote_tip: Option<&Commit>) -> RepoResult<()> {
        let mut refs = self.read_refs().await?;
        if let (Some(last_commit), Some(new_tip)) = (&refs.last_committed, &refs.branch_tip)
            && !self.has_any_ancestor(new_tip, self.list_known_tips(&refs).await).await
        {
            let old_tip = refs.checked_out_tip.as_ref().unwrap_or(last_commit);
            self.apply_rewrite(old_tip, new_tip, last_commit).await?;
            // A `remote_tip` that the user has not had on the branch is applied later, as user commits or as a rewrite.
            if let Some(tip) = remote_tip
                && (self.repository.has_ancestor(new_tip, tip).await
                    || self.repository.has_ancestor(old_tip, tip).await)
            {
                refs.pushed = Some(tip.clone());
            }
            self.record_local_rewrite(new_tip, refs.pushed.as_ref(), last_commit).await?;
        }
        if let (Some(old_tip), Some(new_tip)) = (&refs.pushed, remote_tip)
            && !self.repository.has_ancestor(new_tip, old_tip).await
        {
            self.apply_rewrite(old_tip, new_tip, old_tip).await?;
            self.record_pushed_tip(new_tip).await?;
        }
        Ok(())
    }

    /// Returns the commits that a user can build on without rewriting the local branch: the tip that it last had, and
    /// the newer tips that it was behind.
    async fn list_known_tips<'a>(&self, refs: &'a TaskRefs) -> Vec<&'a Commit> {
        let mut tips = Vec::from_iter(refs.checked_out_tip.iter().chain(&refs.last_committed));
        if let (Some(old_tip), Some(pushed_tip)) = (&refs.checked_out_tip, &refs.pushed)
            && !self.repository.has_ancestor(old_tip, pushed_tip).await
        {
            tips.push(pushed_tip);
        }
        tips
    }

    async fn has_any_ancestor(&self, tip: &Commit, commits: Vec<&Commit>) -> bool {
        for commit in commits {
            if self.repository.has_ancestor(tip, commit).await {
                return true;
            }
        }
        false
    }

    async fn apply_rewrite(&self, old_tip: &Commit, new_tip: &Commit, common_commit: &Commit) -> RepoResult<()> {
        let arguments = [SAVE_MESSAGE, "Reapply work on the rewritten branch", old_tip.as_str(), new_tip.as_str()];
        self.run_with_commits(APPLY_REWRITE, &arguments, &[old_tip, new_tip], common_commit).await.map(drop)
    }

    /// Pushes are never forced, so `pushed_tip` is kept as an ancestor of the clone's tip. Of its changes, only those
    /// from the base branch are merged.
    async fn record_local_rewrite(
        &self,
        new_tip: &Commit,
        pushed_tip: Option<&Commit>,
        last_commit: &Commit,
    ) -> RepoResult<()> {
        let mut changes = vec![
            self.format_ref_update(TaskRef::LastCommitted, new_tip),
            self.format_ref_update(TaskRef::Protected, pushed_tip.unwrap_or(new_tip)),
            self.format_ref_deletion(TaskRef::CheckedOutTip),
        ];
        if let Some(pushed_tip) = pushed_tip {
            let base = self.fetch_base_branch(&self.open_remote().await?, None).await?;
            let base_commit = self.repository.find_merge_base(pushed_tip, &base.tip).await?;
            let arguments = ["Merge the base branch", pushed_tip.as_str(), base_commit.as_str()];
            self.run_with_commits(KEEP_IN_HISTORY, &arguments, &[pushed_tip], last_commit).await?;
            changes.push(self.format_ref_update(TaskRef::Pushed, pushed_tip));
        }
        self.repository.update_refs(&changes).await
    }
}
