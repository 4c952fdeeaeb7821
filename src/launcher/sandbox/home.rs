//! The private home directory of a sandbox. It is persistent, so caches and agent sessions survive a restart.

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::SystemTime,
};

use tracing::warn;

use super::requirements::{ContentFilter, Requirements};
use crate::launcher::{NoFollowDirectory, SettingsEdit, user_paths::resolve_user_path};

pub struct PrivateHome {
    pub path: PathBuf,
    pub directory: NoFollowDirectory,
}

impl PrivateHome {
    pub fn open(path: &Path) -> io::Result<Self> {
        fs::create_dir_all(path)?;
        Ok(PrivateHome { directory: NoFollowDirectory::open(path)?, path: path.to_owned() })
    }

    /// Creates the symlinks and copies in `requirements`. An entry that a command has obstructed is
    /// logged and skipped, so that commands still run.
    pub fn populate_files(&self, requirements: &Requirements) {
        let log_error = |name: &Path, result: io::Result<()>| {
            if let Err(error) = result {
                warn!("cannot update {}: {error}; delete it", self.path.join(name).display());
            }
        };
        requirements
            .symlinks
            .iter()
            .for_each(|(name, target)| log_error(name, self.directory.create_symlink(name, target)));
        for (name, filter) in &requirements.copied_files {
            log_error(name.as_ref(), self.sync_file(name, &resolve_user_path(name), *filter));
        }
    }

    /// Returns true if `name` or one of its parents is a symlink, as a path in `sandbox_read` or `sandbox_write` is. It
    /// is then the user's own file, which threadcrew must not create or change.
    pub fn is_linked(&self, name: &str) -> bool {
        let mut ancestors = Path::new(name).ancestors().filter(|path| !path.as_os_str().is_empty());
        ancestors.any(|path| self.path.join(path).is_symlink())
    }

    /// Applies `edit` to the copy of a settings file. A linked file is left unchanged.
    pub fn edit_settings(&self, edit: &SettingsEdit) -> io::Result<()> {
        match (edit.transform)(&self.directory.read_file(edit.name).unwrap_or_default()) {
            Some(text) if !self.is_linked(edit.name) => self.directory.write_file(edit.name, &text, SystemTime::now()),
            _ => Ok(()),
        }
    }

    /// Copies `original` to `name` through `filter`, but only if `original` has changed, because programs modify their
    /// own settings. If the user deletes `original`, the copy is deleted too.
    ///
    /// The marker file `.copied/NAME` has the modification time of the last version read, and contains whether that
    /// version was copied.
    fn sync_file(&self, name: &str, original: &Path, filter: ContentFilter) -> io::Result<()> {
        let marker_path = format!(".copied/{name}");
        let modified_time = original.metadata().and_then(|metadata| metadata.modified()).ok();
        let was_copied = self.directory.read_file(&marker_path).is_ok_and(|content| content == "true");
        let copy_exists = self.directory.get_modified_time(name).is_some();
        if self.directory.get_modified_time(&marker_path) == modified_time && (copy_exists || !was_copied) {
            return Ok(());
        }
        let filtered_content =
            modified_time.map(|_| fs::read_to_string(original)).transpose()?.and_then(|text| filter(&text));
        match &filtered_content {
            Some(text) => self.directory.write_file(name, text, SystemTime::now())?,
            None if was_copied && copy_exists => self.directory.remove_file(name)?,
            None => {}
        }
        match modified_time {
            Some(modified_time) => {
                self.directory.write_file(&marker_path, &filtered_content.is_some().to_string(), modified_time)
            }
            None => self.directory.remove_file(&marker_path),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn deleting_original_removes_copy_but_not_file_created_by_command() {
        let (inside, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let (home, original) = (PrivateHome::open(inside.path()).unwrap(), outside.path().join("settings"));
        let sync_and_read = || {
            home.sync_file("tool/settings", &original, |text| Some(text.to_owned())).unwrap();
            home.directory.read_file("tool/settings").ok()
        };
        fs::write(&original, "made-up key").unwrap();
        assert_eq!(sync_and_read().as_deref(), Some("made-up key"));
        fs::remove_file(&original).unwrap();
        assert_eq!(sync_and_read(), None);
        fs::write(inside.path().join("tool/settings"), "its own").unwrap();
        assert_eq!(sync_and_read().as_deref(), Some("its own"));
    }
}
