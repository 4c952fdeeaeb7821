//! Reads configuration files, and reports errors with their line numbers.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use super::{error_hints::explain_parse_error, files::ConfigFiles};

const MAX_FILE_BYTES: usize = 1 << 20;

/// A user-facing error message with the location, the cause and the fix.
#[derive(Debug, thiserror::Error, PartialEq)]
#[error("{0}")]
pub struct ConfigError(String);

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        ConfigError(message.into())
    }

    pub fn from_file_line(path: &Path, line: usize, message: &str) -> Self {
        ConfigError(format!("{}:{line}: {message}", path.display()))
    }

    pub fn from_io_error(path: &Path, error: &std::io::Error) -> Self {
        let fix = match error.kind() {
            std::io::ErrorKind::InvalidData => "save it as UTF-8",
            _ => "check the path and its permissions",
        };
        ConfigError(format!("cannot read {}: {error}; {fix}", path.display()))
    }
}

/// Reads a UTF-8 file of at most `MAX_FILE_BYTES`, strips a byte-order mark and converts line endings to LF.
pub fn read_text(files: &ConfigFiles, path: &Path) -> Result<String, ConfigError> {
    let to_config_error = |error| ConfigError::from_io_error(path, &error);
    let bytes = files.read_bytes(path, MAX_FILE_BYTES + 1).map_err(to_config_error)?;
    if bytes.len() > MAX_FILE_BYTES {
        return Err(ConfigError(format!(
            "{} is over the limit of 1 MiB; check that it is the right file",
            path.display()
        )));
    }
    let text = std::io::read_to_string(bytes.as_slice()).map_err(to_config_error)?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n"))
}

pub fn is_file(files: &ConfigFiles, path: &Path) -> Result<bool, ConfigError> {
    files.is_file(path).map_err(|error| ConfigError::from_io_error(path, &error))
}

/// The path and text of the configuration file. Both are empty if there is no file.
#[derive(Debug, Default)]
pub struct ConfigSource {
    pub path: Option<PathBuf>,
    text: String,
}

impl ConfigSource {
    pub fn read(files: &ConfigFiles, path: Option<&Path>) -> Result<Self, ConfigError> {
        let text = path.map(|path| read_text(files, path)).transpose()?.unwrap_or_default();
        Ok(ConfigSource { path: path.map(Path::to_owned), text })
    }

    pub fn parse_toml<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = self.text.lines().nth(self.get_line_number(offset) - 1).unwrap_or_default();
            self.build_error_at_offset(offset, &explain_parse_error(error.message(), line))
        })
    }

    /// Builds an error at the line of a dotted `key`, such as `slack.workspaces.0.dm`, or of its longest prefix that
    /// the file contains.
    pub fn build_error_at_key(&self, key: &str, message: &str) -> ConfigError {
        let root = DeTable::parse(&self.text).map(|table| DeValue::Table(table.into_inner()));
        let (mut value, mut offset) = (root.as_ref().ok(), 0);
        for name in key.split('.') {
            let Some(child) = value
                .and_then(|value| name.parse::<usize>().map_or_else(|_| value.get(name), |index| value.get(index)))
            else {
                break;
            };
            (value, offset) = (Some(child.get_ref()), child.span().start);
        }
        self.build_error_at_offset(offset, message)
    }

    fn get_line_number(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
    }

    fn build_error_at_offset(&self, offset: usize, message: &str) -> ConfigError {
        let line = self.get_line_number(offset);
        self.path
            .as_ref()
            .map_or_else(|| ConfigError::new(message), |path| ConfigError::from_file_line(path, line, message))
    }
}
