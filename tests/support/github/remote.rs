//! The bare repository behind the fake GitHub.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::PullRequest;

#[derive(Clone)]
pub struct Remote(pub PathBuf);

fn run_git(directory: &Path, arguments: &[&str]) -> Option<String> {
    let mut command = Command::new("git");
    command.arg("-C").arg(directory).args(["-c", "user.name=Bo", "-c", "user.email=bo@example.com"]).args(arguments);
    let output = command.env("GIT_CONFIG_GLOBAL", "/dev/null").output().unwrap();
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim_end().to_owned())
}

impl Remote {
    /// Returns git's stdout, or `None` if it fails.
    pub fn run_git(&self, arguments: &[&str]) -> Option<String> {
        run_git(&self.0, arguments)
    }

    pub fn get_branch_tip(&self, branch: &str) -> Option<String> {
        self.run_git(&["rev-parse", "--verify", &format!("refs/heads/{branch}")])
    }

    pub fn read_file(&self, branch: &str, path: &str) -> Option<String> {
        self.run_git(&["show", &format!("{branch}:{path}")])
    }

    /// Pushes a commit by another user that writes one file, and returns its SHA. A new branch starts from `main`.
    pub fn push_commit(&self, branch: &str, path: &str, content: &str) -> String {
        let directory = tempfile::tempdir().unwrap();
        let run_in_clone =
            |arguments: &[&str]| run_git(directory.path(), arguments).unwrap_or_else(|| panic!("git {arguments:?}"));
        run_in_clone(&[
            "clone",
            "-q",
            "-b",
            self.get_branch_tip(branch).map_or("main", |_| branch),
            self.0.to_str().unwrap(),
            ".",
        ]);
        std::fs::write(directory.path().join(path), content).unwrap();
        run_in_clone(&["add", "-A"]);
        run_in_clone(&["commit", "-qm", &format!("Write {path}")]);
        run_in_clone(&["push", "-q", "origin", &format!("HEAD:refs/heads/{branch}")]);
        run_in_clone(&["rev-parse", "HEAD"])
    }

    pub(super) fn resolve_pull_head(&self, number: u32, pull: &PullRequest) -> String {
        let branch = self.get_branch_tip(&pull.head).filter(|_| !pull.from_fork);
        branch.or_else(|| self.run_git(&["rev-parse", &format!("refs/pull/{number}/head")])).unwrap()
    }

    pub(super) fn write_merge_tree(&self, head: &str) -> Option<String> {
        self.run_git(&["merge-tree", "--write-tree", "main", head])
    }

    pub(super) fn merge_into_main(&self, head: &str) -> Option<String> {
        let merge =
            self.run_git(&["commit-tree", "-p", "main", "-p", head, "-m", "Merge", &self.write_merge_tree(head)?])?;
        self.run_git(&["update-ref", "refs/heads/main", &merge])
    }
}
