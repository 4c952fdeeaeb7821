//! Removes a task's files after saving its work.

use super::{
    script_runner::{Script, ScriptRunner},
    task_clone::TaskClone,
    task_refs::TaskRef,
};
use crate::ports::{CommitOutcome, RepoError, RepoResult};

/// Prints the changes and commits that commit `$1` lacks (`unknown` if git fails), a NUL byte, and the Git LFS files.
const LIST_LOCAL_WORK: Script = Script {
    purpose: "look for unsaved work",
    source: r#"enter_directory; git status --porcelain --ignore-submodules=none &&
             git rev-list -1 HEAD --branches --glob='refs/stas[h]' --not "$1" refs/threadcrew/target &&
             git submodule -q foreach --recursive 'git rev-list -1 HEAD --not --remotes --tags' || echo unknown
             printf '\0'; [ ! -d .git/lfs/objects ] || find .git/lfs/objects -type f"#,
};

impl TaskClone<'_> {
    pub async fn remove_checkout(&self, message: &str) -> RepoResult<()> {
        let ScriptRunner { launcher, execution_target, .. } = &self.runner;
        if launcher.has_files(execution_target).await? {
            self.discard_check_copies().await?;
            if self.is_prepared().await? {
                self.save_all_work(message).await?;
            }
            let clone = self.to_project_clone();
            self.get_dependency_source().discard_files().await?;
            clone.discard_files().await?;
            self.service.installed_patterns.lock().remove(&clone.get_path());
            clone.open_storage().discard_directories(&[self.get_untrusted_cwd(), self.get_agent_homes()]).await?;
        }
        launcher.release_resources(execution_target).await?;
        let refs = self.read_refs().await?;
        // The refs are kept while a pull request is open, because they are needed to detect a force-push.
        if refs.last_committed.is_none()
            || refs.last_committed != refs.branch_tip
            || self.checkout.open_pull_request.is_some()
        {
            return Ok(());
        }
        self.repository.update_refs(&TaskRef::ALL.map(|task_ref| self.format_ref_deletion(task_ref))).await
    }

    /// Commits all changes, and fails if the clone still has work that the branch lacks.
    async fn save_all_work(&self, message: &str) -> RepoResult<()> {
        self.refresh_settings().await?;
        self.apply_rewrites(None).await?;
        let CommitOutcome { summary, oversized_files } = self.commit_changes(message).await?;
        let remaining_files = oversized_files.iter().filter(|file| file.is_in_working_tree);
        let names = Vec::from_iter(remaining_files.map(|file| format!("`{}`", file.path))).join(", ");
        let output = self.runner.run_to_string(LIST_LOCAL_WORK, &[summary.commit.as_str()]).await?;
        let (unsaved_work, lfs_files) = output.split_once('\0').unwrap_or((&output, ""));
        let path = self.runner.get_source_path().display().to_string();
        Err(RepoError::new(if !names.is_empty() {
            format!("{path} contains files that are too large to commit: {names}; save or delete them")
        } else if !unsaved_work.is_empty() {
            format!("{path} contains a stash, another branch or changes in a submodule; save or delete them")
        } else if !lfs_files.is_empty()
            && self.list_lfs_objects(&summary.commit, &[&summary.base]).await?.iter().any(|id| lfs_files.contains(id))
        {
            format!(
                "{path}/.git/lfs/objects contains the branch's Git LFS files; move its contents to the project's \
                 .git/lfs/objects"
            )
        } else {
            return Ok(());
        }))
    }
}
