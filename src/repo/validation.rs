//! Rejects a commit for reasons that do not depend on the project's check. The commit is read in the project's
//! repository, so the clone is accessed only if the commit has conflict markers or submodules.

use super::{script_runner::Script, task_clone::TaskClone};
use crate::{
    domain::{CommandRun, CommitSummary, truncate_text},
    ports::RepoResult,
};

const MAX_FINDINGS_CHARS: usize = 4000;
/// Matches only `<` and `>` markers, because a line of `=` may be a heading underline.
const MARKER_FILTER: &str = "-G^(<{7}|>{7}) ";
const SECRET_ADVICE: &str = "A token or key must be in no commit, even if a later one deletes it. Remove it from the files, \
    and rewrite your commits, for example with `git reset --soft` to the base commit.";
const NESTED_REPOSITORY_ADVICE: &str = "A directory with a .git of its own is committed without its files. Delete that \
    .git and run `git rm --cached` on the directory, or add it as a submodule.";
const SUBMODULE_ADVICE: &str =
    "Changes inside a submodule are not committed. Undo them, and ask a person if they are needed.";
/// git exits with 2 if it has findings.
const CHECK_DIFF: Script = Script {
    purpose: "locate the conflict markers",
    source: r#"enter_directory; git diff-tree -r -M --check "$@" || [ $? -eq 2 ]"#,
};
/// Prints the submodules that have changes, a NUL byte, and those that had changes after `setup`.
const LIST_CHANGED_SUBMODULES: Script = Script {
    purpose: "list the changed submodules",
    source: r"enter_directory; list_changed_submodules || true
             printf '\0'; cat .git/threadcrew/changed-at-start || true",
};

impl TaskClone<'_> {
    /// Returns the first violated rule as a failed run of a command that shows the violation.
    pub async fn validate_commit(&self, summary: &CommitSummary) -> RepoResult<Option<CommandRun>> {
        let submodules = self.list_declared_submodules(summary).await;
        let (command, findings, advice) =
            if let Some(finding) = self.find_secret(&summary.commit, &summary.base).await? {
                ("git log --patch", finding, SECRET_ADVICE)
            } else if let Some(markers) = self.find_conflict_markers(summary).await? {
                ("git diff --check", markers, "")
            } else if let Some(paths) = self.find_nested_repositories(summary, &submodules).await? {
                ("git ls-files --stage", paths, NESTED_REPOSITORY_ADVICE)
            } else if !submodules.is_empty()
                && let Some(paths) = self.find_changed_submodules().await?
            {
                ("git status", paths, SUBMODULE_ADVICE)
            } else {
                return Ok(None);
            };
        let output = format!("{}\n{advice}", truncate_text(&findings, MAX_FINDINGS_CHARS));
        Ok(Some(CommandRun::from_failure(command, &output)))
    }

    async fn find_conflict_markers(&self, summary: &CommitSummary) -> RepoResult<Option<String>> {
        if self.list_changes(summary, &["-M", "--text", MARKER_FILTER]).await?.is_empty() {
            return Ok(None);
        }
        // `--check` reads `conflict-marker-size` from the working tree, so it must run in the clone.
        let arguments = [MARKER_FILTER, summary.base.as_str(), summary.commit.as_str()];
        let output = self.runner.run_to_string(CHECK_DIFF, &arguments).await?;
        Ok(join_findings(output.lines().filter(|line| line.ends_with(": leftover conflict marker"))))
    }

    /// Finds the new gitlinks whose paths are not in `submodules`.
    async fn find_nested_repositories(
        &self,
        summary: &CommitSummary,
        submodules: &[String],
    ) -> RepoResult<Option<String>> {
        let output = self.list_changes(summary, &["--diff-filter=AT", "--ignore-submodules=none"]).await?;
        let fields = Vec::from_iter(output.split('\0'));
        let gitlinks = fields.as_chunks().0.iter().filter(|[modes, _]| modes.split(' ').nth(1) == Some("160000"));
        Ok(join_findings(gitlinks.map(|[_, path]| *path).filter(|path| !submodules.iter().any(|known| known == path))))
    }

    async fn find_changed_submodules(&self) -> RepoResult<Option<String>> {
        let output = self.runner.run_to_string(LIST_CHANGED_SUBMODULES, &[]).await?;
        let (paths, setup_paths) = output.split_once('\0').unwrap_or_default();
        Ok(join_findings(paths.lines().filter(|path| !setup_paths.lines().any(|known| known == *path))))
    }

    /// Returns the paths in `.gitmodules`. git fails if the commit lacks that file, or if it declares no path.
    async fn list_declared_submodules(&self, summary: &CommitSummary) -> Vec<String> {
        let arguments =
            ["config", "-z", "--blob", &format!("{}:.gitmodules", summary.commit), "--get-regexp", r"\.path$"];
        let output = self.repository.build_git_command("list the submodules", &arguments).run_to_string().await;
        output.unwrap_or_default().split('\0').filter_map(|entry| Some(entry.split_once('\n')?.1.to_owned())).collect()
    }

    /// Returns the raw, NUL-separated output of `git diff-tree` with `options`.
    async fn list_changes(&self, summary: &CommitSummary, options: &[&str]) -> RepoResult<String> {
        let arguments =
            [&["diff-tree", "-r", "-z"], options, &[summary.base.as_str(), summary.commit.as_str()]].concat();
        self.repository.build_git_command("validate the commit", &arguments).run_to_string().await
    }
}

fn join_findings<'a>(findings: impl Iterator<Item = &'a str>) -> Option<String> {
    Some(Vec::from_iter(findings).join("\n")).filter(|text| !text.is_empty())
}
