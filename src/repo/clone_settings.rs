//! The settings that a clone inherits from the project's repository: the user's ignore patterns and the path of the
//! shared objects. Both can change during a task. The patterns are copied, because a sandbox or a pod cannot read
//! their files.

use std::path::PathBuf;

use super::{repository::Repository, script_runner::Script, task_clone::TaskClone, transfer};
use crate::ports::RepoResult;

const UPDATE_CLONE_SETTINGS: Script = Script {
    purpose: "update the checkout's settings",
    source: concat!(include_str!("scripts/update_clone_settings.sh"), include_str!("scripts/upgrade_clone.sh")),
};
const UTF8_BOM: &[u8] = b"\xEF\xBB\xBF";

impl TaskClone<'_> {
    pub async fn update_settings(&self) -> RepoResult<()> {
        self.service.installed_patterns.lock().remove(&self.runner.get_source_path());
        self.refresh_settings().await
    }

    /// Updates the settings, unless this process has already installed the current ones in the clone.
    pub async fn refresh_settings(&self) -> RepoResult<()> {
        let (path, patterns) = (self.runner.get_source_path(), read_ignore_patterns(&self.repository).await?);
        if self.service.installed_patterns.lock().get(&path) == Some(&patterns) {
            return Ok(());
        }
        let [git_directory, _] = transfer::build_alternates_arguments(&self.repository, &self.runner);
        self.runner.run_with_input(UPDATE_CLONE_SETTINGS, &[&git_directory], patterns.as_slice()).await?;
        self.service.installed_patterns.lock().insert(path, patterns);
        Ok(())
    }
}

/// Returns the content of `core.excludesFile` followed by `.git/info/exclude`. The last matching pattern applies, so
/// this order preserves git's precedence.
async fn read_ignore_patterns(repository: &Repository) -> RepoResult<Vec<u8>> {
    let default_file = get_default_excludes_file().unwrap_or_default();
    let arguments = ["config", "-z", "--path", "--default", &default_file.to_string_lossy(), "core.excludesFile"];
    let excludes_file = repository.build_git_command("read `core.excludesFile`", &arguments).run_to_string().await?;
    let mut patterns = Vec::new();
    for path in
        [repository.path.join(excludes_file.trim_end_matches('\0')), repository.git_directory.join("info/exclude")]
    {
        // git also skips a file that it cannot read.
        let content = std::fs::read(path).unwrap_or_default();
        patterns.extend(content.strip_prefix(UTF8_BOM).unwrap_or(&content));
        patterns.push(b'\n');
    }
    Ok(patterns)
}

/// Returns the file that git reads if `core.excludesFile` is not set.
fn get_default_excludes_file() -> Option<PathBuf> {
    let config_home = std::env::var_os("XDG_CONFIG_HOME").filter(|path| !path.is_empty()).map(PathBuf::from);
    Some(config_home.or_else(|| Some(std::env::home_dir()?.join(".config")))?.join("git/ignore"))
}
