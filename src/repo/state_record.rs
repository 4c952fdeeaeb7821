//! Records in a project's git directory which state directories have used it. A record moves with the repository, so
//! the state is found again after the repository or the configuration is moved.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::repository::Repository;
use crate::{
    config::{Config, hash_path},
    domain::Project,
    ports::{RepoError, RepoResult},
};

const RECORDS_DIRECTORY: &str = "threadcrew-states";

/// The paths at the last start with `state_directory`.
#[derive(Serialize, Deserialize)]
pub struct StateRecord {
    pub state_directory: PathBuf,
    /// Canonical. It determines the name of the default state directory.
    pub config_directory: PathBuf,
    pub project_path: PathBuf,
    git_directory: PathBuf,
}

impl StateRecord {
    /// Returns the records in the repository of `project`, or none if it cannot be opened.
    pub async fn read_all(project: &Project) -> Vec<StateRecord> {
        let Ok(repository) = Repository::open(project).await else { return Vec::new() };
        let entries = std::fs::read_dir(repository.git_directory.join(RECORDS_DIRECTORY)).into_iter().flatten();
        entries.filter_map(|entry| serde_json::from_slice(&std::fs::read(entry.ok()?.path()).ok()?).ok()).collect()
    }

    pub async fn write(config: &Config, project: &Project) -> RepoResult<()> {
        let record = StateRecord {
            state_directory: config.state_directory.clone(),
            config_directory: config.directory.clone(),
            project_path: project.path.clone(),
            git_directory: Repository::open(project).await?.git_directory,
        };
        let path = record.get_file_path();
        let write_file = || {
            std::fs::create_dir_all(record.git_directory.join(RECORDS_DIRECTORY))?;
            std::fs::write(&path, serde_json::to_vec_pretty(&record)?)
        };
        write_file().map_err(|error| RepoError::new(format!("cannot write {}: {error}", path.display())))
    }

    /// Returns true if the recorded configuration is `config`, or no longer exists at its recorded path. A copy of a
    /// repository does not inherit the state, because the original still exists.
    pub fn may_belong_to(&self, config: &Config) -> bool {
        let is_config_moved = !self.config_directory.canonicalize().is_ok_and(|path| path == self.config_directory);
        // A new clone may have replaced the repository that contained the configuration.
        let is_repository_moved =
            self.config_directory.starts_with(&self.project_path) && !self.get_file_path().exists();
        self.config_directory == config.directory || is_config_moved || is_repository_moved
    }

    fn get_file_path(&self) -> PathBuf {
        self.git_directory.join(RECORDS_DIRECTORY).join(hash_path(&self.state_directory)).with_extension("json")
    }
}
