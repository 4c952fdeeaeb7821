//! Compares a task's working tree with its base or a commit. The clone is not modified, so an agent may be running.

use super::{
    script_runner::{Script, ScriptError, ScriptRunner},
    task_clone::TaskClone,
};
use crate::{
    domain::{Checkout, Commit},
    ports::RepoResult,
};

/// Prints the paths that differ from commit `$1`, or from the merge base if `$1` is empty. Prints `rewritten` if `$1`
/// is not an ancestor of `HEAD`, so rewritten history counts as a change even if the files are equal.
const LIST_CHANGES: Script = Script {
    purpose: "compare the checkout",
    source: r#"enter_directory; tree=$(run_git_on_working_tree write-tree)
             git diff-tree --name-only "${1:-$(get_merge_base)}" "$tree"
             [ -z "$1" ] || is_ancestor_of_head "$1" || echo rewritten"#,
};
const PRINT_DIFF: Script = Script {
    purpose: "show the changes",
    source: r#"enter_directory; base=$(get_merge_base); run_git_on_working_tree diff-index --cached "$1" -M "$base""#,
};

pub async fn has_changes(
    runner: &ScriptRunner<'_>,
    checkout: &Checkout,
    baseline: Option<&Commit>,
) -> RepoResult<bool> {
    let has_changes_since =
        async |commit: &str| RepoResult::Ok(!runner.run_script(LIST_CHANGES, &[commit]).await?.is_empty());
    // After a merge, the clone may have been recreated from the base branch.
    let was_merged = baseline.is_some() && baseline == checkout.merged_commit.as_ref();
    Ok(has_changes_since(baseline.map_or("", Commit::as_str)).await? && (!was_merged || has_changes_since("").await?))
}

impl TaskClone<'_> {
    /// Returns the diff of the clone or, if there is none, of the committed work in the project's repository.
    pub async fn create_diff(&self, with_binary: bool) -> RepoResult<String> {
        let format_option = if with_binary { "--binary" } else { "--patch" };
        if self.runner.launcher.has_files(&self.runner.execution_target).await? && self.is_prepared().await? {
            // An error is ignored, because the next commit reports its cause.
            let _ = self.refresh_settings().await;
            match self.runner.run_to_string(PRINT_DIFF, &[format_option]).await {
                Err(ScriptError::MissingDirectory) => {}
                patch => return Ok(patch?),
            }
        }
        let (_, [base_tip, last_commit, _]) = self.resolve_task_refs().await?;
        let range = format!("{base_tip}...{last_commit}");
        let arguments = ["diff", format_option, "--no-color", "--no-ext-diff", "--no-textconv", &range, "--"];
        self.repository.build_git_command("show the changes", &arguments).run_to_string().await
    }
}
