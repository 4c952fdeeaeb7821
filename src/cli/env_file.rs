//! The `.env` file in the configuration directory. It may also contain the project's own variables.

use std::{
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::Context;

use crate::{
    atomic_file::write_atomically,
    config::{ENV_FILE, Token, set_env_variable},
};

pub struct EnvFile {
    config_dir: PathBuf,
    pub path: PathBuf,
}

impl EnvFile {
    pub fn new(config_dir: &Path) -> Self {
        EnvFile { config_dir: config_dir.to_owned(), path: config_dir.join(ENV_FILE) }
    }

    /// Runs `git` with `arguments` followed by `.env`, and returns its exit code.
    fn run_git(&self, arguments: &[&str]) -> Option<i32> {
        let mut git = Command::new("git");
        git.current_dir(&self.config_dir).args(arguments).arg(ENV_FILE).stdout(Stdio::null()).stderr(Stdio::null());
        git.status().ok()?.code()
    }

    pub fn is_tracked(&self) -> bool {
        self.run_git(&["ls-files", "--error-unmatch"]) == Some(0)
    }

    /// Returns true if the file is inside a git repository and is not ignored. Outside a repository, `git check-ignore`
    /// exits with a code other than 1.
    pub fn can_be_committed(&self) -> bool {
        self.run_git(&["check-ignore", "-q"]) == Some(1)
    }

    pub fn is_private(&self) -> bool {
        self.path.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o077 == 0)
    }

    pub fn add_to_gitignore(&self) -> anyhow::Result<()> {
        let path = self.config_dir.join(".gitignore");
        let text = format!("{}{ENV_FILE}\n", read_with_trailing_newline(&path)?);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    }

    /// Sets the variables in `tokens`, preserves all other lines, and sets the file's mode to 600.
    pub fn store_tokens(&self, tokens: &[Token]) -> anyhow::Result<()> {
        let mut text = read_with_trailing_newline(&self.path)?;
        for token in tokens {
            text = set_env_variable(&text, &token.variable, token.expose_secret())
                .map_err(|error| error.to_config_error(&self.path))?;
        }

        // If the path is a symlink, replace its target and keep the symlink.
        let path = self.path.canonicalize().unwrap_or_else(|_| self.path.clone());
        write_atomically(&path, text.as_bytes()).map(drop).with_context(|| format!("cannot write {}", path.display()))
    }
}

/// Returns the content of `path`, ending in a newline unless it is empty. Returns an empty string if the file does not
/// exist.
fn read_with_trailing_newline(path: &Path) -> anyhow::Result<String> {
    match std::fs::read_to_string(path) {
        Ok(text) if text.is_empty() || text.ends_with('\n') => Ok(text),
        Ok(text) => Ok(text + "\n"),
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(String::new()),
        Err(error) => Err(error).with_context(|| format!("cannot read {}", path.display())),
    }
}
