//! The parts of a project's repository that task clones use as git alternates: objects only, with no configuration,
//! hooks or working files.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

pub struct Repository {
    git_dir: PathBuf,
}

impl Repository {
    pub fn discover(project: &Path) -> Option<Self> {
        let mut git = Command::new("git");
        git.arg("-C").arg(project).args(["rev-parse", "--path-format=absolute", "--git-common-dir"]);
        git.env_remove("GIT_DIR").env("GIT_CEILING_DIRECTORIES", project.parent()?);
        let stdout = String::from_utf8(git.output().ok()?.stdout).ok()?;
        Some(Repository { git_dir: stdout.lines().next()?.into() })
    }

    pub fn list_visible_paths(&self) -> Vec<PathBuf> {
        let objects = self.git_dir.join("objects");
        let alternates = fs::read_to_string(objects.join("info/alternates")).unwrap_or_default();
        let alternates = alternates.lines().filter(|line| !line.is_empty()).map(|line| objects.join(line));
        alternates.chain([objects.clone(), self.git_dir.join("modules"), self.git_dir.join("lfs/objects")]).collect()
    }

    pub fn list_hidden_paths(&self) -> Vec<PathBuf> {
        let mut hidden_paths = find_submodule_configs(&self.git_dir.join("modules"));
        hidden_paths.push(self.git_dir.clone());
        hidden_paths
    }
}

/// Returns the `config` file of every submodule under `directory`. They are hidden because a remote URL may contain a
/// token.
fn find_submodule_configs(directory: &Path) -> Vec<PathBuf> {
    if directory.join("HEAD").is_file() {
        return [vec![directory.join("config")], find_submodule_configs(&directory.join("modules"))].concat();
    }
    directory
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .flat_map(|entry| find_submodule_configs(&entry.path()))
        .collect()
}
