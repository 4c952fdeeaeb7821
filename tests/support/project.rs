//! A small git repository with a bare remote.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

pub struct Project {
    pub path: PathBuf,
    pub remote: PathBuf,
}

impl Project {
    pub fn create(directory: &Path) -> Project {
        run_git(directory, &["init", "-q", "--bare", "-b", "main", "remote.git"]);
        run_git(directory, &["init", "-q", "-b", "main", "web"]);
        let project = Project { path: directory.join("web"), remote: directory.join("remote.git") };
        project.run_git(&["remote", "add", "origin", project.remote.to_str().unwrap()]);
        project.commit_files(&[("README.md", "# Web\n"), ("theme.css", "body { color: black }\n")]);
        project
    }

    /// Writes `files`, commits them on the current branch, and pushes that branch.
    pub fn commit_files(&self, files: &[(&str, &str)]) {
        for (name, content) in files {
            write_file(&self.path.join(name), content);
            self.run_git(&["add", name]);
        }
        self.run_git(&["commit", "-q", "-m", "Change some files"]);
        self.run_git(&["push", "-q", "-u", "origin", "HEAD"]);
    }

    pub fn run_git(&self, arguments: &[&str]) -> String {
        run_git(&self.path, arguments)
    }

    pub fn list_files(&self, branch: &str) -> Vec<String> {
        self.run_git(&["ls-tree", "-r", "--name-only", branch]).lines().map(str::to_owned).collect()
    }
}

pub fn run_git(directory: &Path, arguments: &[&str]) -> String {
    let output = Command::new("git")
        .current_dir(directory)
        .env("GIT_CONFIG_GLOBAL", "/dev/null")
        .args(["-c", "user.name=Ana", "-c", "user.email=ana@example.com", "-c", "protocol.file.allow=always"])
        .args(arguments)
        .output()
        .unwrap();
    assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

pub fn write_file(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}
