//! Runs git on the host, in a project's own repository.

use std::{
    fs::File,
    io::Seek,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::{io::AsyncWriteExt, process::Command};

use super::script_runner::build_command_error;
use crate::ports::{RepoError, RepoResult};

/// Disables hooks, which are meant for the user's own work, and automatic maintenance, which is left to the user.
const CONFIG_OVERRIDES: [&str; 4] =
    ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"];

pub struct GitCommand {
    command: Command,
    directory: PathBuf,
    /// Verb phrase for error messages, which start with "cannot {purpose}".
    purpose: &'static str,
    input: String,
    timeout: Duration,
}

impl GitCommand {
    pub fn new(directory: &Path, purpose: &'static str, arguments: &[&str]) -> Self {
        let mut command = Command::new("git");
        command
            .arg("-C")
            .arg(directory)
            .args(CONFIG_OVERRIDES.iter().flat_map(|setting| ["-c", setting]))
            .args(arguments);
        command.env_remove("GIT_DIR").env_remove("GIT_WORK_TREE").env_remove("GIT_INDEX_FILE").env("LC_ALL", "C");
        command.env("GIT_TERMINAL_PROMPT", "0").env("SSH_ASKPASS", "false").env("SSH_ASKPASS_REQUIRE", "force");
        // Stops git from discovering an enclosing repository, such as one in the home directory.
        command.env("GIT_CEILING_DIRECTORIES", directory.parent().unwrap_or(directory));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        GitCommand { command, directory: directory.to_owned(), purpose, input: String::new(), timeout: Duration::MAX }
    }

    /// Lets git discover a repository in a parent directory.
    pub fn with_parent_discovery(mut self) -> Self {
        self.command.env_remove("GIT_CEILING_DIRECTORIES");
        self
    }

    pub fn with_input(self, input: String) -> Self {
        GitCommand { input, ..self }
    }

    pub fn with_input_file(mut self, file: File) -> Self {
        self.command.stdin(file);
        self
    }

    pub fn with_timeout(self, timeout: Duration) -> Self {
        GitCommand { timeout, ..self }
    }

    /// Passes git configuration through the environment, so that secret values do not appear on the command line.
    pub fn with_config_env(mut self, settings: &[(String, String)]) -> Self {
        for (index, (key, value)) in settings.iter().enumerate() {
            self.command.env(format!("GIT_CONFIG_KEY_{index}"), key).env(format!("GIT_CONFIG_VALUE_{index}"), value);
            self.command.env("GIT_CONFIG_COUNT", (index + 1).to_string());
        }
        self
    }

    /// Runs git with stdout redirected to a temporary file, for output of unbounded size. Returns the rewound file.
    pub async fn run_to_temp_file(mut self) -> RepoResult<File> {
        let mut file = create_temp_file()?;
        self.command.stdout(file.try_clone().map_err(build_temp_file_error)?);
        self.run_to_string().await?;
        file.rewind().map_err(build_temp_file_error)?;
        Ok(file)
    }

    /// Runs git and returns its stdout. A non-zero exit code is an error.
    pub async fn run_to_string(mut self) -> RepoResult<String> {
        let mut child = self.command.spawn().map_err(|error| {
            RepoError::new(format!("cannot run git in {}: {error}; install git", self.directory.display()))
        })?;
        let mut group_guard = ProcessGroupGuard(child.id().and_then(|id| Pid::from_raw(id.cast_signed())));
        let (stdin, input) = (child.stdin.take(), self.input);
        let write_input = async move {
            if let Some(mut stdin) = stdin {
                // A write error is ignored: if git exits without reading stdin, its exit status reports the cause.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
        };
        let result =
            tokio::time::timeout(self.timeout, async { tokio::join!(write_input, child.wait_with_output()).1 }).await;
        let output = result
            .map_err(|_| build_command_error(self.purpose, "Connection timed out"))?
            .map_err(|error| build_command_error(self.purpose, &error.to_string()))?;
        group_guard.0 = None;
        if !output.status.success() {
            return Err(build_command_error(self.purpose, &String::from_utf8_lossy(&output.stderr)));
        }
        Ok(String::from_utf8_lossy(&output.stdout).into_owned())
    }
}

/// Terminates git's process group when dropped. It sends SIGTERM, so that git removes its lock files.
struct ProcessGroupGuard(Option<Pid>);

impl Drop for ProcessGroupGuard {
    fn drop(&mut self) {
        if let Some(group_id) = self.0 {
            let _ = kill_process_group(group_id, Signal::TERM);
        }
    }
}

/// Creates an unnamed temporary file, which a crash cannot leak.
pub fn create_temp_file() -> RepoResult<File> {
    tempfile::tempfile().map_err(build_temp_file_error)
}

pub fn build_temp_file_error(error: std::io::Error) -> RepoError {
    RepoError::new(format!("cannot write a temporary file: {error}; free disk space, or set TMPDIR"))
}
