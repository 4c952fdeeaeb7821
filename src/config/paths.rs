//! Locates the configuration file and the state directory, and resolves paths in the configuration.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use sha2::{Digest, Sha256};

use super::{
    CONFIG_FILE_NAME, ConfigError,
    files::{ConfigFiles, find_repository_root},
    source::is_file,
};

/// The `--config` and `--state-dir` options.
#[derive(Clone, Debug, Default)]
pub struct PathOptions {
    pub config_file: Option<PathBuf>,
    pub state_directory: Option<PathBuf>,
}

impl PathOptions {
    /// Returns the configuration file, if there is one, and the base directory for relative paths.
    pub fn find_config(&self) -> Result<(Option<PathBuf>, PathBuf), ConfigError> {
        self.find_config_in(&ConfigFiles::default())
    }

    pub(super) fn find_config_in(&self, files: &ConfigFiles) -> Result<(Option<PathBuf>, PathBuf), ConfigError> {
        let current_directory =
            std::env::current_dir().map_err(|error| ConfigError::from_io_error(Path::new("."), &error))?;
        let repository = find_repository_root(&current_directory).unwrap_or(&current_directory);
        let file = match &self.config_file {
            Some(path) => {
                let resolved_path = files.read_bytes(path, 0).and_then(|_| files.resolve_symlinks(path));
                Some(resolved_path.map_err(|error| ConfigError::from_io_error(path, &error))?)
            }
            None => {
                let paths = [&current_directory, repository].map(|directory| directory.join(CONFIG_FILE_NAME));
                let find_file = |path: PathBuf| is_file(files, &path).map(|exists| exists.then_some(path));
                paths.into_iter().find_map(|path| find_file(path).transpose()).transpose()?
            }
        };
        let directory = file.as_deref().and_then(Path::parent).unwrap_or(repository).to_owned();
        Ok((file, directory))
    }

    /// Returns `state_directory` if it is set, or else a directory that is unique to the configuration directory.
    pub fn resolve_state_directory(&self) -> Result<PathBuf, ConfigError> {
        self.resolve_state_directory_in(&ConfigFiles::default())
    }

    pub(super) fn resolve_state_directory_in(&self, files: &ConfigFiles) -> Result<PathBuf, ConfigError> {
        if let Some(path) = &self.state_directory {
            return std::path::absolute(path).map_err(|error| ConfigError::from_io_error(path, &error));
        }
        let to_home_error = |_| ConfigError::new("cannot find a home directory for the state; pass --state-dir");
        let base_directories = etcetera::choose_base_strategy().map_err(to_home_error)?;
        let name = derive_state_directory_name(&self.find_config_in(files)?.1);
        Ok(base_directories.state_dir().unwrap_or_else(|| base_directories.data_dir()).join("threadcrew").join(name))
    }
}

/// Returns 12 hexadecimal digits that identify `path`. They appear in stored file names, so the result cannot change.
pub fn hash_path(path: &Path) -> String {
    let hash = Sha256::digest(path.as_os_str().as_encoded_bytes());
    hash[..6].iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Uses only ASCII letters, digits and `-`: checkouts are stored under this name, and other characters in a path break
/// some builds.
fn derive_state_directory_name(directory: &Path) -> String {
    let name = directory.file_name().unwrap_or_default().to_string_lossy();
    let segments =
        name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|segment| !segment.is_empty());
    let hash = hash_path(directory);
    segments.take(4).chain([hash.as_str()]).collect::<Vec<_>>().join("-")
}

/// Expands a leading `~`, or joins `path` to `directory`. Symlinks are not resolved.
pub fn expand_path(path: &Path, directory: &Path) -> PathBuf {
    let home_path = path.strip_prefix("~").ok().and_then(|rest| Some(std::env::home_dir()?.join(rest)));
    home_path.unwrap_or_else(|| directory.join(path))
}

/// Like [`expand_path`], but also resolves symlinks if the path exists.
pub fn resolve_path(path: &Path, directory: &Path) -> PathBuf {
    let path = expand_path(path, directory);
    std::fs::canonicalize(&path).unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn state_directory_name_is_ascii_and_stable() {
        assert_eq!(derive_state_directory_name(Path::new("/home/ana/My 100% café")), "My-100-caf-b6980f691ca5");
        assert_ne!(derive_state_directory_name(Path::new("/a/web")), derive_state_directory_name(Path::new("/b/web")));
    }
}
