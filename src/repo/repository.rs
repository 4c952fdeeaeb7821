//! A project's own repository. threadcrew writes only objects, `threadcrew/*` branches and refs under `refs/threadcrew`
//! to it.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
};

use tokio::sync::Mutex;

use super::git_command::GitCommand;
use crate::{
    domain::{BranchName, Commit, CommitSummary, Project},
    panic_safety,
    ports::{RepoError, RepoResult},
};

pub struct Repository {
    pub path: PathBuf,
    pub git_directory: PathBuf,
    /// Caches the branch that the remote's `HEAD` names, until a fetch finds that branch missing.
    pub origin_default_branch: panic_safety::Mutex<Option<BranchName>>,
    /// Serializes fetches, because concurrent fetches into the same ref fail.
    pub fetch_lock: Mutex<()>,
}

/// Values read from the repository's git configuration.
pub struct GitConfig {
    pub origin_url: Option<String>,
    pub user_name: String,
    pub user_email: String,
}

impl Repository {
    pub async fn open(project: &Project) -> RepoResult<Self> {
        let path = project.path.clone();
        let arguments = ["rev-parse", "--path-format=absolute", "--git-common-dir"];
        let git_directory = match GitCommand::new(&path, "open the repository", &arguments).run_to_string().await {
            Err(error) if error.output.contains("not a git repository") || !path.is_dir() => {
                return Err(explain_missing_repository(project).await);
            }
            result => result?,
        };
        let git_directory = PathBuf::from(git_directory.trim_end_matches('\n'));
        Ok(Repository { path, git_directory, origin_default_branch: Default::default(), fetch_lock: Mutex::default() })
    }

    /// Deletes lock files on threadcrew's refs. Call only from the service process, before it runs git in this
    /// repository.
    pub fn remove_stale_locks(&self) {
        ["refs/threadcrew", "refs/heads/threadcrew"]
            .iter()
            .for_each(|ref_prefix| remove_lock_files(&self.git_directory.join(ref_prefix)));
    }

    pub fn build_git_command(&self, purpose: &'static str, arguments: &[&str]) -> GitCommand {
        GitCommand::new(&self.path, purpose, arguments)
    }

    pub async fn read_git_config(&self) -> RepoResult<GitConfig> {
        let output =
            self.build_git_command("read git's configuration", &["config", "--list", "-z"]).run_to_string().await?;
        let values: HashMap<_, _> = output.split('\0').filter_map(|entry| entry.split_once('\n')).collect();
        // A task's clone reads objects through alternates, so it cannot fetch those that a partial clone omits.
        if values.contains_key("extensions.partialclone")
            || values
                .iter()
                .any(|(key, value)| key.starts_with("remote.") && key.ends_with(".promisor") && *value == "true")
        {
            let fix = "clone it again without `--filter` (`--depth` is fine)";
            return Err(RepoError::new(format!(
                "{} is a partial clone, which lacks files; {fix}",
                self.path.display()
            )));
        }
        let get_value = |key| values.get(key).filter(|value| !value.is_empty()).map(|value| (*value).to_owned());
        Ok(GitConfig {
            origin_url: get_value("remote.origin.url"),
            user_name: get_value("user.name").unwrap_or_else(|| "threadcrew".to_owned()),
            user_email: get_value("user.email").unwrap_or_else(|| "threadcrew@localhost".to_owned()),
        })
    }

    /// Applies `changes`, which are commands for `git update-ref --stdin`, atomically.
    pub async fn update_refs(&self, changes: &[String]) -> RepoResult<()> {
        let update = self.build_git_command("update the task's branch", &["update-ref", "-m", "threadcrew", "--stdin"]);
        update.with_input(changes.iter().map(|change| format!("{change}\n")).collect()).run_to_string().await.map(drop)
    }

    /// Returns true if `commit` is `tip` or one of its ancestors.
    pub async fn has_ancestor(&self, tip: &Commit, commit: &Commit) -> bool {
        let arguments = ["merge-base", "--is-ancestor", commit.as_str(), tip.as_str()];
        tip == commit || self.build_git_command("compare commits", &arguments).run_to_string().await.is_ok()
    }

    pub async fn find_merge_base(&self, first: &Commit, second: &Commit) -> RepoResult<Commit> {
        let arguments = ["merge-base", first.as_str(), second.as_str()];
        Ok(Commit::new(self.build_git_command("find the merge base", &arguments).run_to_string().await?.trim()))
    }

    pub async fn resolve_commit(&self, revision: &str) -> RepoResult<Commit> {
        let output =
            self.build_git_command("resolve a revision", &["rev-parse", "--verify", revision]).run_to_string().await?;
        Ok(Commit::new(output.trim()))
    }

    /// Returns the start commit for follow-up work on a branch whose pull request was merged at commit `merged`. The
    /// result has the tree of `base_tip`, unless `tip` contains changes that were not merged. Without this, git would
    /// treat the old commits as new work after a squash merge.
    pub async fn resolve_start_after_merge(
        &self,
        tip: Commit,
        merged: &Commit,
        base_tip: &Commit,
        git_config: &GitConfig,
    ) -> RepoResult<Commit> {
        if self.has_ancestor(base_tip, &tip).await {
            return Ok(base_tip.clone());
        } else if tip != *merged && self.summarize_commit(tip.clone(), base_tip).await?.files > 0 {
            return Ok(tip);
        }
        // `tip` stays a parent, so that the next push is a fast-forward.
        let (name, email) =
            (format!("user.name={}", git_config.user_name), format!("user.email={}", git_config.user_email));
        let (tree, message) = (format!("{base_tip}^{{tree}}"), "Start again from the merged work");
        let parents = ["-p", tip.as_str(), "-p", base_tip.as_str()];
        let arguments = [&["-c", &name, "-c", &email, "commit-tree", "-m", message, &tree], &parents[..]].concat();
        Ok(Commit::new(
            self.build_git_command("update the branch after the merge", &arguments).run_to_string().await?.trim(),
        ))
    }

    /// Counts the files and lines that `commit` changes relative to its merge base with `base_tip`.
    pub async fn summarize_commit(&self, commit: Commit, base_tip: &Commit) -> RepoResult<CommitSummary> {
        let base = self.find_merge_base(&commit, base_tip).await?;
        let arguments = ["diff-tree", "-r", "-M", "--numstat", base.as_str(), commit.as_str()];
        let changes = self.build_git_command("count the changes", &arguments).run_to_string().await?;
        let mut summary = CommitSummary { commit, base, files: 0, added: 0, removed: 0 };
        for line in changes.lines() {
            // `--numstat` prints dashes instead of line counts for a binary file.
            let mut counts = line.split('\t').map(|count| count.parse::<u32>().unwrap_or(0));
            summary.files += 1;
            summary.added += counts.next().unwrap_or(0);
            summary.removed += counts.next().unwrap_or(0);
        }
        Ok(summary)
    }
}

/// Distinguishes a tracked subdirectory of a repository from a directory that no repository tracks.
async fn explain_missing_repository(project: &Project) -> RepoError {
    let run_git = async |arguments: &[&str]| {
        let command = GitCommand::new(&project.path, "find the enclosing repository", arguments);
        command.with_parent_discovery().run_to_string().await.ok().filter(|output| !output.is_empty())
    };
    let (path, setting) = (project.path.display(), format!("`path` under [projects.{}]", project.id));
    if run_git(&["ls-tree", "HEAD"]).await.is_some()
        && let Some(output) = run_git(&["rev-parse", "--show-toplevel", "--show-prefix"]).await
        && let Some((root, prefix)) = output.trim_end().split_once('\n')
    {
        return RepoError::new(format!(
            "{path} is a subdirectory of the repository {root}, and tasks check out a whole repository; set {setting} \
             to {root}, and start `setup` and `check` with `cd {prefix} &&`"
        ));
    }
    RepoError::new(format!(
        "{path} is not a git repository; run `git init` and commit there, or set {setting} to a repository root"
    ))
}

/// Recursively deletes the ref lock files in `directory`, which a killed process left.
fn remove_lock_files(directory: &Path) {
    for path in std::fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path()) {
        if path.extension().is_some_and(|extension| extension == "lock") {
            // A failure is ignored: git reports the lock file's path when it next updates the ref.
            let _ = std::fs::remove_file(path);
        } else {
            remove_lock_files(&path);
        }
    }
}
