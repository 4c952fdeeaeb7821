//! Locates files in the user's home directory.

use std::{
    env,
    path::{Path, PathBuf},
};

/// Environment variables that relocate a directory, each with its default path in the user's home directory.
pub const RELOCATION_VARIABLES: &[(&str, &str)] = &[
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_CACHE_HOME", ".cache"),
    ("CARGO_HOME", ".cargo"),
    ("GOPATH", "go"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CODEX_HOME", ".codex"),
    ("GEMINI_CLI_HOME", ""),
];

pub fn get_home_directory() -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/nonexistent".into())
}

pub fn get_path_variable(name: &&str) -> Option<PathBuf> {
    env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

/// Returns the host path of `name`, a path relative to the home directory, after applying `RELOCATION_VARIABLES`.
pub fn resolve_user_path(name: &str) -> PathBuf {
    let relocate = |(variable_name, default_path): &(&str, &str)| {
        Some(get_path_variable(variable_name)?.join(Path::new(name).strip_prefix(default_path).ok()?))
    };
    // `GEMINI_CLI_HOME` is the parent of `.gemini`, and applies to no other path.
    let is_applicable = |(_, default_path): &&(&str, &str)| !default_path.is_empty() || name.starts_with(".gemini/");
    RELOCATION_VARIABLES
        .iter()
        .filter(is_applicable)
        .find_map(relocate)
        .unwrap_or_else(|| get_home_directory().join(name))
}
