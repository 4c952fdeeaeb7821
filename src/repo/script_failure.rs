//! The failures that scripts report with `fail` from `prelude.sh`.

use std::path::Path;

#[derive(Debug, thiserror::Error)]
pub enum ScriptFailure<'a> {
    #[error("{0} has no .git; rename the directory, then message the builder to restore the checkout from its branch")]
    MissingGitDirectory(&'a Path),
    #[error("the rebase in {0} did not finish; ask the agent to complete or abort it")]
    UnfinishedRebase(&'a Path),
    #[error("cannot update submodule {path} to {commit}; ask the builder to check out that commit in it")]
    SubmoduleUpdate { commit: &'a str, path: &'a str },
    #[error("user commits on `{branch}` conflict with the agent's; use `take`, then `continue`, to have it merge them")]
    UserCommitConflict { branch: &'a str },
    #[error("that path is outside the project's files; only a file inside them can be shared")]
    PathOutsideDirectory,
    #[error("no such file; pass a path relative to the project root")]
    MissingFile,
    #[error("a directory that the commit removes contains untracked files")]
    RemovedDirectoryRemains,
    #[error("`{path}` in {directory} is larger than the free disk space, so it cannot be committed; delete it")]
    FileExceedsFreeSpace { path: &'a str, directory: &'a Path },
    #[error("the disk is too full to commit the changes in {0}; free disk space on its file system")]
    InsufficientDiskSpace(&'a Path),
}

impl<'a> ScriptFailure<'a> {
    /// Parses the last line of `stderr`, from a script that ran on `directory` and `branch`.
    pub fn parse(stderr: &'a str, directory: &'a Path, branch: &'a str) -> Option<Self> {
        let line = stderr.lines().last()?;
        Some(match Vec::from_iter(line.splitn(3, ' '))[..] {
            ["MissingGitDirectory"] => Self::MissingGitDirectory(directory),
            ["UnfinishedRebase"] => Self::UnfinishedRebase(directory),
            ["SubmoduleUpdate", commit, path] => Self::SubmoduleUpdate { commit, path },
            ["UserCommitConflict"] => Self::UserCommitConflict { branch },
            ["PathOutsideDirectory"] => Self::PathOutsideDirectory,
            ["MissingFile"] => Self::MissingFile,
            ["RemovedDirectoryRemains"] => Self::RemovedDirectoryRemains,
            ["FileExceedsFreeSpace", ..] => Self::FileExceedsFreeSpace { path: line.split_once(' ')?.1, directory },
            ["InsufficientDiskSpace"] => Self::InsufficientDiskSpace(directory),
            _ => return None,
        })
    }
}
