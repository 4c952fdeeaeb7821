//! Pushes an approved commit, unless it contains a secret, a Git LFS file or commits that its base has dropped.

use std::io::{BufRead, BufReader};

use super::{git_command::GitCommand, remote::Remote, task_clone::TaskClone, task_refs::TaskRef};
use crate::{
    domain::Commit,
    ports::{RepoError, RepoResult},
};

impl TaskClone<'_> {
    pub async fn push_commit(&self, commit: &Commit) -> RepoResult<()> {
        let remote = self.open_remote().await?;
        let (_, [base_tip, ..]) = self.resolve_task_refs().await?;
        // A remote launcher may register the agents' secrets with the redactor only when it connects to their pod.
        self.runner.has_directory().await?;
        // The commit has passed validation, but a value can have become a known secret since.
        if let Some(finding) = self.find_secret(commit, &base_tip).await? {
            let fix = "ask the builder to remove it from its commits";
            return Err(RepoError::new(format!("{finding}, so nothing was pushed; {fix}")));
        }
        self.reject_lfs_files(&remote, commit, &base_tip).await?;
        self.verify_base(&remote, commit).await?;
        remote.push_commit(commit, &self.checkout.branch).await?;
        self.record_pushed_tip(commit).await
    }

    pub async fn record_pushed_tip(&self, tip: &Commit) -> RepoResult<()> {
        let ref_updates = [TaskRef::Protected, TaskRef::Pushed].map(|task_ref| self.format_ref_update(task_ref, tip));
        self.repository.update_refs(&ref_updates).await
    }

    /// Fails if unpushed commits add a Git LFS pointer. threadcrew cannot upload LFS objects, so a user must push those
    /// commits.
    async fn reject_lfs_files(&self, remote: &Remote<'_>, tip: &Commit, base_tip: &Commit) -> RepoResult<()> {
        if self.list_lfs_objects(tip, &[base_tip]).await?.is_empty() {
            return Ok(());
        }
        let (branch, project_path) = (&self.checkout.branch, self.repository.path.display());
        match self.fetch_task_branch(remote).await? {
            Some(remote_tip) if self.list_lfs_objects(tip, &[base_tip, &remote_tip]).await?.is_empty() => Ok(()),
            _ => Err(RepoError::new(format!(
                "the work changes Git LFS files, which threadcrew cannot upload; move the contents of \
                 {}/.git/lfs/objects to {project_path}/.git/lfs/objects, and run `git push origin {branch}` there",
                self.runner.get_source_path().display()
            ))),
        }
    }

    /// Returns the object ids of the Git LFS pointers that are added in `tip`, but not in `excluded_commits`.
    pub async fn list_lfs_objects(&self, tip: &Commit, excluded_commits: &[&Commit]) -> RepoResult<Vec<String>> {
        let options = ["-p", "--format=", "-G^oid sha256:"];
        let log = self.build_log_command(&options, tip, excluded_commits).run_to_string().await?;
        Ok(log.lines().filter_map(|line| line.strip_prefix("+oid sha256:")).map(str::to_owned).collect())
    }

    /// Describes where a commit in `base_tip..tip` adds a secret. Each commit is scanned, because a secret that a later
    /// commit removes would still be published.
    pub async fn find_secret(&self, tip: &Commit, base_tip: &Commit) -> RepoResult<Option<String>> {
        let options = ["--cc", "--dst-prefix=b/", "--format=commit %h%n%w(0,1,1)%an %ae%n%B"];
        let log = self.build_log_command(&options, tip, &[base_tip]).run_to_temp_file().await?;
        let redactor = self.service.redactor.clone();
        let scan_log = move || {
            let (mut commit, mut location) = (String::new(), String::new());
            for line in BufReader::new(log).split(b'\n') {
                let line = line?;
                if let Some(id) = line.strip_prefix(b"commit ") {
                    (commit, location) = (String::from_utf8_lossy(id).into_owned(), "its message".to_owned());
                } else if let Some(path) = line.strip_prefix(b"+++ b/") {
                    location = String::from_utf8_lossy(&redactor.redact_bytes(path)).trim_end().to_owned();
                } else if line.starts_with(b"diff --") {
                    location = "a file".to_owned();
                }
                if !line.starts_with(b"-") && !line.starts_with(b"@@") && redactor.contains_secret(&line) {
                    let excerpt = redactor.format_excerpt(line.strip_prefix(b"+").unwrap_or(&line));
                    return Ok(Some(format!("commit {commit} adds a secret to {location}, in the line `{excerpt}`")));
                }
            }
            std::io::Result::Ok(None)
        };
        let result = tokio::task::spawn_blocking(scan_log).await.expect("the secret scan does not panic");
        result.map_err(|error| RepoError::new(format!("cannot search the commits for secrets: {error}")))
    }

    /// Builds a `git log` command whose patches do not depend on the user's configuration.
    fn build_log_command(&self, options: &[&str], tip: &Commit, excluded_commits: &[&Commit]) -> GitCommand {
        let command = ["log", "--text", "-U0", "--no-color", "--no-ext-diff", "--no-textconv", "--no-show-signature"];
        let excluded_ids = Vec::from_iter(excluded_commits.iter().map(|commit| commit.as_str()));
        let arguments = [&command, options, &[tip.as_str(), "--not"], &excluded_ids, &["--"]].concat();
        self.repository.build_git_command("read the task's commits", &arguments)
    }
}
