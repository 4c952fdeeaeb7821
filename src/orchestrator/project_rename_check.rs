//! Detects renamed projects. Tasks, notes and checkouts are keyed by project name, so a rename would orphan them.

use std::{collections::BTreeMap, path::PathBuf};

use crate::{
    domain::{ProjectId, Settings},
    store::{Key, Store},
};

/// `previous_paths` has the path that each project's repository had at the last start, if it is known.
pub async fn reject_renamed_projects(
    settings: &Settings,
    previous_paths: &BTreeMap<ProjectId, PathBuf>,
    store: &Store,
) -> anyhow::Result<()> {
    let stored_paths = store.get_value(&Key::project_paths()).await?.unwrap_or_default();
    for new_project in settings.projects.iter().filter(|project| !stored_paths.contains_key(&project.id)) {
        let known_paths = [Some(&new_project.path), previous_paths.get(&new_project.id)];
        for (old_id, _) in stored_paths
            .iter()
            .filter(|(old_id, path)| known_paths.contains(&Some(path)) && settings.require_project(old_id).is_err())
        {
            anyhow::ensure!(
                !store.has_project_tasks(old_id).await?,
                "the project `{}` was called `{old_id}`, and its tasks are stored under that name; rename it back to \
                 `{old_id}` with a [projects.{old_id}] section, or use a new --state-dir",
                new_project.id
            );
        }
    }
    let mut paths = stored_paths.clone();
    paths.extend(settings.projects.iter().map(|project| (project.id.clone(), project.path.clone())));
    if paths != stored_paths {
        store.set_value(&Key::project_paths(), &paths).await?;
    }
    Ok(())
}
