//! Finds the files of a git work tree that were changed by commits of task branches which no base branch contains.

use std::{
    collections::{BTreeMap, BTreeSet},
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    process::Command,
};

use crate::domain::{
    DEFAULT_BRANCH_NAMES, LOCAL_BASE_REF_PREFIX, TASK_BRANCH_PREFIX, UPSTREAM_REF_PREFIX, escape_branch_name,
};

/// Selects the output format that [`parse_raw_diff`] reads.
const RAW_DIFF_OPTIONS: [&str; 5] = ["-r", "-z", "--no-renames", "--no-abbrev", "--ignore-submodules=none"];

/// What a commit has at one path. Files and symlinks have the id of their blob.
#[derive(Clone, Debug, PartialEq)]
pub enum TreeEntry {
    Absent,
    File(String),
    Symlink(String),
    Submodule,
}

/// The commits that a work tree has from task branches, and the files that they changed.
pub struct UnmergedChanges {
    root: PathBuf,
    base_tips: Vec<String>,
    /// For each changed path, relative to `root`: the task commits that have changed it, each with its entry. There are
    /// none if only the base has changed it.
    changes: BTreeMap<PathBuf, Vec<(String, TreeEntry)>>,
    /// The newest commit of the base branches that `HEAD` was started from.
    merged_commit: String,
}

impl UnmergedChanges {
    /// Returns `None` if `root` is not a repository, or if its `HEAD` has no unmerged commit of a task branch.
    pub fn find(root: &Path) -> io::Result<Option<Self>> {
        let format = "--format=%(objectname) %(refname) %(symref)";
        let patterns = ["refs/heads", "refs/remotes", UPSTREAM_REF_PREFIX, LOCAL_BASE_REF_PREFIX];
        // No task can have a branch in a repository that git cannot open.
        let Ok(refs) = read_lines(root, [&["for-each-ref", format][..], &patterns].concat()) else { return Ok(None) };
        let (mut task_tips, base_tips) = classify_refs(&refs);
        let list_unmerged_commit = ["rev-list", "-1", "--ignore-missing", "HEAD", "--not"];
        if task_tips.is_empty()
            || base_tips.is_empty()
            || read_lines(root, join_arguments(&list_unmerged_commit, &base_tips))?.is_empty()
        {
            return Ok(None);
        }
        // The reflogs have the commits that an agent has since amended or rebased.
        let patterns = [format!("--branches={TASK_BRANCH_PREFIX}"), format!("--remotes=*/{TASK_BRANCH_PREFIX}*")];
        task_tips.extend(read_lines(root, join_arguments(&["rev-list", "--walk-reflogs"], &patterns))?);
        let find_base_commit = |commit: &str| -> io::Result<String> {
            let merge_base = find_merge_bases(root, commit, &base_tips)?.into_iter().next();
            Ok(merge_base.unwrap_or_else(|| base_tips[0].clone()))
        };
        let mut changes = BTreeMap::<_, Vec<_>>::new();
        for commit in find_merge_bases(root, "HEAD", &Vec::from_iter(task_tips))? {
            for (path, entry) in list_changes(root, [find_base_commit(&commit)?, commit.clone()])? {
                changes.entry(path).or_default().push((commit.clone(), entry));
            }
        }
        if changes.is_empty() {
            return Ok(None);
        }
        // The base may have become stricter since the task started, and checking out the task must not undo that.
        let start_commit = find_base_commit("HEAD")?;
        let list_descendant = ["rev-list", "-1", "--date-order", "--ancestry-path", &format!("^{start_commit}")];
        let merged_commit =
            read_lines(root, join_arguments(&list_descendant, &base_tips))?.pop().unwrap_or(start_commit.clone());
        for (path, _) in list_changes(root, [start_commit, merged_commit.clone()])? {
            changes.entry(path).or_default();
        }
        Ok(Some(UnmergedChanges { root: root.to_owned(), base_tips, changes, merged_commit }))
    }

    /// Returns the changed paths at or below `path`. All are relative to the root of the work tree.
    pub fn list_changed_paths(&self, path: &Path) -> impl Iterator<Item = &Path> {
        let following_paths = self.changes.range(path.to_owned()..).map(|(path, _)| path.as_path());
        following_paths.take_while(move |changed_path| changed_path.starts_with(path))
    }

    /// Returns the merged version of `path`, or `None` if the version in the work tree has no unmerged change.
    pub fn find_merged_entry(&self, path: &Path) -> io::Result<Option<TreeEntry>> {
        let Some(task_changes) = self.changes.get(path) else { return Ok(None) };
        let mut is_replaced = task_changes.is_empty();
        for (commit, entry) in task_changes {
            is_replaced = is_replaced || !self.list_later_base_entries(commit, path)?.contains(entry);
        }
        if !is_replaced {
            return Ok(None);
        }
        let arguments = ["ls-tree", "-z", &self.merged_commit, "--"].map(OsStr::new);
        let output = run_git(&self.root, arguments.into_iter().chain([path.as_os_str()]))?;
        let output = String::from_utf8_lossy(&output);
        Ok(Some(match output.splitn(4, [' ', '\t']).collect::<Vec<_>>()[..] {
            [mode, _, id, _] => parse_entry(mode, id),
            _ => TreeEntry::Absent,
        }))
    }

    /// Returns the versions that base branches gave `path` outside the history of `commit`, as a squash merge does.
    fn list_later_base_entries(&self, commit: &str, path: &Path) -> io::Result<Vec<TreeEntry>> {
        let options = ["log", "--format=", "--raw", "--no-show-signature", "--no-follow"];
        let revisions = [&self.base_tips[..], &[format!("^{commit}"), "--".to_owned()]].concat();
        let arguments = join_arguments(&[&options[..], &RAW_DIFF_OPTIONS].concat(), &revisions);
        let output = run_git(&self.root, arguments.iter().map(OsStr::new).chain([path.as_os_str()]))?;
        Ok(parse_raw_diff(&output).filter(|(changed_path, _)| changed_path == path).map(|(_, entry)| entry).collect())
    }
}

/// Returns each path that differs between the two commits of `range`, with its entry in the second.
fn list_changes(root: &Path, range: [String; 2]) -> io::Result<Vec<(PathBuf, TreeEntry)>> {
    let diff = run_git(root, join_arguments(&[&["diff-tree"][..], &RAW_DIFF_OPTIONS].concat(), &range))?;
    Ok(parse_raw_diff(&diff).collect())
}

pub fn read_blob(root: &Path, id: &str) -> io::Result<Vec<u8>> {
    run_git(root, ["cat-file", "blob", id])
}

/// Returns the tips of the task branches and of the base branches among `refs`, which are lines of an object id, a ref
/// name and a symbolic ref's target. The configuration is not consulted, because a task could have changed its `base`.
fn classify_refs(refs: &[String]) -> (BTreeSet<String>, Vec<String>) {
    let mut base_names: BTreeSet<String> = DEFAULT_BRANCH_NAMES.map(str::to_owned).into();
    let (mut task_tips, mut candidates) = (BTreeSet::new(), Vec::new());
    for line in refs {
        let [id, name, target] = line.splitn(3, ' ').collect::<Vec<_>>()[..] else { continue };
        if let Some(base) = name.strip_prefix(UPSTREAM_REF_PREFIX).or(name.strip_prefix(LOCAL_BASE_REF_PREFIX)) {
            // A task can be based on another task's branch, which does not merge that branch.
            if !base.starts_with(&escape_branch_name(TASK_BRANCH_PREFIX)) {
                base_names.insert(base.to_owned());
                candidates.push((base.to_owned(), id));
            }
        } else if name == "refs/remotes/origin/HEAD" {
            base_names.extend(parse_branch_name(target).map(escape_branch_name));
        } else if let Some(branch) = parse_branch_name(name) {
            if branch.starts_with(TASK_BRANCH_PREFIX) {
                task_tips.insert(id.to_owned());
            } else {
                candidates.push((escape_branch_name(branch), id));
            }
        }
    }
    // Without a branch of a known name, any branch can be the default branch.
    if candidates.iter().any(|(name, _)| base_names.contains(name)) {
        candidates.retain(|(name, _)| base_names.contains(name));
    }
    (task_tips, candidates.into_iter().map(|(_, id)| id.to_owned()).collect())
}

/// Returns the branch that a local or remote-tracking `ref_name` refers to.
fn parse_branch_name(ref_name: &str) -> Option<&str> {
    let parse_remote_branch = || Some(ref_name.strip_prefix("refs/remotes/")?.split_once('/')?.1);
    ref_name.strip_prefix("refs/heads/").or_else(parse_remote_branch)
}

/// Returns the newest commits in the history of `commit` that any of `tips` contains.
fn find_merge_bases(root: &Path, commit: &str, tips: &[String]) -> io::Result<Vec<String>> {
    read_lines(root, join_arguments(&["merge-base", "--all", commit], tips))
}

/// Returns each path with its new entry, from records of `:OLD_MODE NEW_MODE OLD_ID NEW_ID STATUS\0PATH\0`.
fn parse_raw_diff(output: &[u8]) -> impl Iterator<Item = (PathBuf, TreeEntry)> {
    let mut fields = output.split(|byte| *byte == 0);
    std::iter::from_fn(move || {
        let (header, path) = (String::from_utf8_lossy(fields.next()?), fields.next()?);
        let [_, mode, _, id, _] = header.split(' ').collect::<Vec<_>>()[..] else { return None };
        Some((OsStr::from_bytes(path).into(), parse_entry(mode, id)))
    })
}

/// A directory is [`TreeEntry::Absent`], because git tracks only the files in it.
fn parse_entry(mode: &str, id: &str) -> TreeEntry {
    match mode {
        "000000" | "040000" => TreeEntry::Absent,
        "120000" => TreeEntry::Symlink(id.to_owned()),
        "160000" => TreeEntry::Submodule,
        _ => TreeEntry::File(id.to_owned()),
    }
}

fn join_arguments(options: &[&str], operands: &[String]) -> Vec<String> {
    options.iter().map(|option| (*option).to_owned()).chain(operands.iter().cloned()).collect()
}

fn read_lines(root: &Path, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<Vec<String>> {
    Ok(String::from_utf8_lossy(&run_git(root, arguments)?).lines().map(str::to_owned).collect())
}

/// Exit code 1 without a message is not an error: `git merge-base` exits so if there is no common ancestor.
fn run_git(root: &Path, arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> io::Result<Vec<u8>> {
    let mut command = Command::new("git");
    command.arg("-C").arg(root).arg("--literal-pathspecs").args(arguments);
    command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE");
    let output = command.env("GIT_CEILING_DIRECTORIES", root.parent().unwrap_or(root)).output()?;
    if output.status.success() || (output.status.code() == Some(1) && output.stderr.is_empty()) {
        return Ok(output.stdout);
    }
    let message = String::from_utf8_lossy(&output.stderr);
    Err(io::Error::other(format!("git cannot read the history of {}: {}", root.display(), message.trim())))
}
