//! A task's git state, stored as refs in the project's repository. The refs also stop `git gc` from pruning objects
//! that the clone reads through alternates.

use super::repository::Repository;
use crate::{
    domain::{Checkout, Commit},
    ports::RepoResult,
};

#[derive(Clone, Copy)]
pub enum TaskRef {
    /// The tip of the base branch when the clone last received it.
    Base,
    /// A commit that the task built on when a force-push removed it from the base branch.
    RemovedBase,
    /// The clone's tip when it was created or last committed.
    LastCommitted,
    /// The tip of the task branch while it is behind `LastCommitted`, because a user has it checked out or the clone
    /// was recreated after a merge. It contains no new user commits.
    CheckedOutTip,
    /// A commit that was pushed or contains user commits, and must therefore stay in the branch's history.
    Protected,
    /// The last known tip of the pull request's branch on the remote.
    Pushed,
    /// The tip fetched from GitHub, until the next commit merges it.
    Remote,
}

impl TaskRef {
    pub const ALL: [TaskRef; 7] = [
        Self::Base,
        Self::RemovedBase,
        Self::LastCommitted,
        Self::CheckedOutTip,
        Self::Protected,
        Self::Pushed,
        Self::Remote,
    ];

    /// Returns the full ref name, such as `refs/threadcrew/142-dark-mode/saved`.
    pub fn to_ref_name(self, branch: &str) -> String {
        let name = match self {
            Self::Base => "target",
            Self::RemovedBase => "removed",
            Self::LastCommitted => "saved",
            Self::CheckedOutTip => "left",
            Self::Protected => "kept",
            Self::Pushed => "pushed",
            Self::Remote => "remote",
        };
        format!("refs/{branch}/{name}")
    }
}

pub fn format_branch_ref(branch: &str) -> String {
    format!("refs/heads/{branch}")
}

/// The tip of the task branch, and the commit of each [`TaskRef`].
pub struct TaskRefs {
    pub branch_tip: Option<Commit>,
    /// The path of the worktree in which a user has the branch checked out.
    pub worktree_path: Option<String>,
    pub base: Option<Commit>,
    pub removed_base: Option<Commit>,
    pub last_committed: Option<Commit>,
    pub checked_out_tip: Option<Commit>,
    pub protected: Option<Commit>,
    pub pushed: Option<Commit>,
    pub remote: Option<Commit>,
}

impl TaskRefs {
    pub async fn read(repository: &Repository, checkout: &Checkout) -> RepoResult<Self> {
        let branch = &checkout.branch;
        let format = "--format=%(refname) %(objectname) %(worktreepath)";
        let arguments = ["for-each-ref", format, &format_branch_ref(branch), &format!("refs/{branch}/")];
        let output = repository.build_git_command("read the task's branch", &arguments).run_to_string().await?;
        let find_ref =
            |name: &str| output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_once(' '));
        let [base, removed_base, last_committed, checked_out_tip, protected, pushed, remote] =
            TaskRef::ALL.map(|task_ref| find_ref(&task_ref.to_ref_name(branch)).map(|(commit, _)| Commit::new(commit)));
        let (tip, path) = find_ref(&format_branch_ref(branch)).unzip();
        let worktree_path = path.filter(|path| !path.is_empty()).map(str::to_owned);
        let branch_tip = tip.map(Commit::new);
        // Format 1 did not set `CheckedOutTip` when it recreated a clone after a merge.
        let merged_tip =
            branch_tip.clone().filter(|_| branch_tip == checkout.merged_commit && protected == last_committed);
        let checked_out_tip = merged_tip.or(checked_out_tip);
        Ok(TaskRefs {
            branch_tip,
            worktree_path,
            base,
            removed_base,
            last_committed,
            checked_out_tip,
            protected,
            pushed,
            remote,
        })
    }

    /// Returns the local and remote branch tips that users created. The clone may not have them yet.
    pub fn find_user_commits(&self) -> Vec<&Commit> {
        let tips = self.branch_tip.iter().chain(&self.remote);
        let mut user_commits: Vec<_> = tips
            .filter(|tip| {
                ![&self.last_committed, &self.checked_out_tip, &self.protected, &self.pushed]
                    .map(Option::as_ref)
                    .contains(&Some(tip))
            })
            .collect();
        user_commits.dedup();
        user_commits
    }
}
