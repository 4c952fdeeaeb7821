//! Stops a start that would orphan existing tasks because the configuration or a repository was moved.

use std::collections::BTreeMap;

use tracing::warn;

use crate::{config::Config, orchestrator::reject_renamed_projects, repo::StateRecord, store::Store};

/// Fails if `config.state_directory` has no database and the configuration has a state elsewhere. Call only for the
/// default state directory, whose name depends on the configuration's path.
pub async fn reject_empty_state_after_move(config: &Config) -> anyhow::Result<()> {
    if config.state_directory.join(Store::FILE_NAME).exists() {
        return Ok(());
    }
    for project in &config.settings.projects {
        anyhow::ensure!(
            project.path.exists(),
            "{} does not exist; set `path` under [projects.{}] to the repository's current path",
            project.path.display(),
            project.id
        );
        for record in StateRecord::read_all(project).await {
            let (old_state, new_state) = (record.state_directory.display(), config.state_directory.display());
            anyhow::ensure!(
                !(record.may_belong_to(config) && record.state_directory.join(Store::FILE_NAME).exists()),
                "the project `{}` has its state in {old_state}, last used from {}; to continue with it, pass \
                 `--state-dir {old_state}` to every command, or to start with an empty state, pass \
                 `--state-dir {new_state}` once",
                project.id,
                record.config_directory.display()
            );
        }
    }
    Ok(())
}

/// Fails if a project with tasks has another name than at the last start, even if its repository was moved. Then
/// records the current paths in each repository.
pub async fn verify_and_record_projects(config: &Config, store: &Store) -> anyhow::Result<()> {
    let (mut previous_paths, mut outdated_projects) = (BTreeMap::new(), Vec::new());
    for project in &config.settings.projects {
        let mut records = StateRecord::read_all(project).await.into_iter();
        let record = records.find(|record| record.state_directory == config.state_directory);
        let is_current =
            |record: &StateRecord| record.project_path == project.path && record.config_directory == config.directory;
        if !record.as_ref().is_some_and(is_current) {
            outdated_projects.push(project);
        }
        previous_paths.extend(record.map(|record| (project.id.clone(), record.project_path)));
    }
    reject_renamed_projects(&config.settings, &previous_paths, store).await?;
    for project in outdated_projects {
        if let Err(error) = StateRecord::write(config, project).await {
            warn!("a move of the project `{}` will not be detected: {error}", project.id);
        }
    }
    Ok(())
}
