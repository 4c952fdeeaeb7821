//! Reloads agent files and prompts when they change. Other settings require a restart.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use tokio::sync::watch;
use tracing::{info, warn};

use crate::{
    config::{Config, find_repository_root},
    domain::{Event, Settings},
    orchestrator::EngineHandle,
    secrets::Redactor,
};

/// Polling a few files is cheaper than a file watcher thread, and works on every file system.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

type Fingerprint = Vec<(PathBuf, u64, Option<SystemTime>)>;

#[derive(Clone)]
pub struct Reloader {
    config: Config,
    loaded_fingerprint: Fingerprint,
    settings: watch::Sender<Arc<Settings>>,
}

impl Reloader {
    pub fn new(config: &Config) -> (Self, watch::Receiver<Arc<Settings>>) {
        let (settings, receiver) = watch::channel(Arc::new(config.settings.clone()));
        (
            Reloader {
                config: config.clone(),
                loaded_fingerprint: compute_fingerprint(&config.crew_directories),
                settings,
            },
            receiver,
        )
    }

    pub async fn poll_for_changes(mut self, engine_handle: EngineHandle, redactor: Redactor) -> anyhow::Result<()> {
        let post_warning = async |warning: String| {
            warn!("{warning}");
            engine_handle.submit_event(Event::Warning(warning)).await
        };
        if let Some(warning) = self.config.format_unmerged_warning() {
            post_warning(warning).await?;
        }
        let (mut current_fingerprint, mut last_error) = (self.loaded_fingerprint.clone(), None);
        while !self.config.crew_directories.is_empty() {
            tokio::time::sleep(POLL_INTERVAL).await;
            let previous_fingerprint =
                std::mem::replace(&mut current_fingerprint, compute_fingerprint(&self.config.crew_directories));
            let has_changed = current_fingerprint != self.loaded_fingerprint;
            // Reload only when two consecutive polls match, so that a partially written file is not read. A merge can
            // make an unmerged change apply without touching its file.
            if current_fingerprint != previous_fingerprint || (!has_changed && self.config.unmerged_paths.is_empty()) {
                continue;
            }
            if let Some(lock) = self.config.crew_directories.iter().find_map(|directory| find_index_lock(directory)) {
                let warning = format!("An edit waits for git. If none is running, delete {}.", lock.display());
                if has_changed && last_error.replace(warning.clone()).as_ref() != Some(&warning) {
                    post_warning(warning).await?;
                }
                continue;
            }
            let (config, redactor) = (self.config.clone(), redactor.clone());
            let result = tokio::task::spawn_blocking(move || config.reload_crew(&redactor)).await?;
            // A `git switch` during the reload could pair the files of one branch with the history of another.
            if compute_fingerprint(&self.config.crew_directories) != current_fingerprint {
                continue;
            }
            self.loaded_fingerprint.clone_from(&current_fingerprint);
            match result.map_err(anyhow::Error::from).and_then(|config| self.apply_crew(config, has_changed)) {
                Ok(warning) => {
                    last_error = None;
                    if let Some(warning) = warning {
                        post_warning(warning).await?;
                    }
                }
                Err(error) => {
                    let warning =
                        format!("An edit was not applied, and the agents and prompts stay as they were: {error}");
                    if last_error.replace(warning.clone()).as_ref() != Some(&warning) || has_changed {
                        post_warning(warning).await?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Publishes the agents and prompts of `config`. Returns a warning if it has `unmerged_paths` that are new.
    fn apply_crew(&mut self, config: Config, has_changed: bool) -> anyhow::Result<Option<String>> {
        anyhow::ensure!(
            self.config.uses_built_in_agents || !config.uses_built_in_agents,
            "all agent files were deleted; restore them, or restart to use the built-in crew"
        );
        if !has_changed && config.unmerged_paths == self.config.unmerged_paths {
            return Ok(None);
        }
        let has_new_paths = !config.unmerged_paths.is_subset(&self.config.unmerged_paths);
        let warning = config.format_unmerged_warning().filter(|_| has_new_paths);
        self.config.uses_built_in_agents = config.uses_built_in_agents;
        self.config.unmerged_paths = config.unmerged_paths;
        let Settings { agents, prompts, .. } = config.settings;
        self.settings
            .send_modify(|settings| *settings = Arc::new(Settings { agents, prompts, ..Settings::clone(settings) }));
        info!("reloaded the agents and prompts");
        Ok(warning)
    }
}

/// git holds the lock of its index while it writes the files of another branch, and moves `HEAD` only afterwards.
fn find_index_lock(directory: &Path) -> Option<PathBuf> {
    let directory = directory.canonicalize().unwrap_or_else(|_| directory.to_owned());
    let root = find_repository_root(&directory)?;
    // In a linked worktree, `.git` is a file with the path of the git directory.
    let link = std::fs::read_to_string(root.join(".git")).unwrap_or_default();
    Some(root.join(link.trim_end().strip_prefix("gitdir: ").unwrap_or(".git")).join("index.lock"))
        .filter(|lock| lock.exists())
}

fn compute_fingerprint(directories: &[PathBuf]) -> Fingerprint {
    let files = directories
        .iter()
        .filter_map(|directory| directory.read_dir().ok())
        .flatten()
        .flatten()
        .map(|entry| entry.path());
    let read_entry =
        |path: PathBuf| path.metadata().ok().map(|metadata| (path, metadata.len(), metadata.modified().ok()));
    let mut entries: Fingerprint = files.filter_map(read_entry).collect();
    entries.sort();
    entries
}
