//! Loads a configuration from a temporary directory, in the test process.

use std::path::Path;

use tempfile::TempDir;
use threadcrew::{
    config::{Config, Environment, PathOptions},
    secrets::Redactor,
};

use super::project::write_file;

pub const CONFIG_FILE: &str = "threadcrew.toml";
pub const AGENT_FILE: &str = "agents/dev.md";

pub fn create_config_directory(files: &[(&str, &str)]) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in [(".git", ""), (CONFIG_FILE, "")].iter().chain(files) {
        write_file(&directory.path().join(name), text);
    }
    directory
}

/// Loads the configuration with the variables in `.env`, ignoring the test process's environment.
pub fn load_from_directory(directory: &Path) -> Result<Config, String> {
    let path_options =
        PathOptions { config_file: Some(directory.join(CONFIG_FILE)), state_directory: Some(directory.join("state")) };
    let result = Environment::from_env_file(directory, &Redactor::default())
        .and_then(|environment| Config::load_with_environment(&path_options, &environment));
    result.map_err(|error| error.to_string())
}
