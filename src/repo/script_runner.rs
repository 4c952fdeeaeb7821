//! Runs threadcrew's shell scripts through a launcher. All commands that access a checkout or a session's working
//! directory go through this module.

use std::{path::PathBuf, time::Duration};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::script_failure::ScriptFailure;
use crate::{
    domain::ExecutionTarget,
    launcher::{CommandSpec, LaunchError, Launcher, Process},
    ports::{MAX_COMMITTED_FILE_BYTES, RepoError},
};

const PRELUDE: &str = include_str!("scripts/prelude.sh");
const MAX_STDERR_BYTES: u64 = 16_000;
/// Larger than `MAX_ATTACHMENT_BYTES`, so that any shareable file fits.
const MAX_STDOUT_BYTES: u64 = 32 << 20;
const LAUNCHER_RETRY_DELAY: Duration = Duration::from_secs(5);

/// A script that performs one complete operation, so that each operation spawns only one process through the launcher.
#[derive(Clone, Copy)]
pub struct Script {
    /// Verb phrase for error messages, which start with "cannot {purpose}".
    pub purpose: &'static str,
    pub source: &'static str,
}

#[derive(Debug)]
pub enum ScriptError {
    /// The runner's directory does not exist.
    MissingDirectory,
    /// The repository in the directory lacks required commits. Send them and run the script again.
    MissingCommits,
    Failed(RepoError),
}

impl From<ScriptError> for RepoError {
    fn from(error: ScriptError) -> Self {
        match error {
            ScriptError::MissingDirectory => RepoError::new(
                "the task's checkout has been deleted; message the builder to restore it from its branch",
            ),
            ScriptError::MissingCommits => {
                RepoError::new("commits are missing from the project's repository; run `git fsck` there")
            }
            ScriptError::Failed(error) => error,
        }
    }
}

impl From<RepoError> for ScriptError {
    fn from(error: RepoError) -> Self {
        ScriptError::Failed(error)
    }
}

impl From<LaunchError> for RepoError {
    fn from(error: LaunchError) -> Self {
        let retry_after = matches!(error, LaunchError::Unavailable(_)).then_some(LAUNCHER_RETRY_DELAY);
        RepoError { retry_after, ..RepoError::new(error.to_string()) }
    }
}

/// Runs scripts on one directory through a launcher.
#[derive(Clone)]
pub struct ScriptRunner<'a> {
    pub launcher: &'a dyn Launcher,
    pub execution_target: ExecutionTarget,
    /// The path at which commands access the directory.
    pub directory: PathBuf,
    /// The task branch. Empty if `directory` is not a task's clone.
    pub branch: &'a str,
}

impl ScriptRunner<'_> {
    /// Returns the path of `directory` outside any sandbox.
    pub fn get_source_path(&self) -> PathBuf {
        self.execution_target.to_source_path(&self.directory)
    }

    pub async fn has_directory(&self) -> Result<bool, ScriptError> {
        self.has_directory_without(None).await
    }

    /// Returns true if `directory` exists and does not contain `file`.
    pub async fn has_directory_without(&self, file: Option<&str>) -> Result<bool, ScriptError> {
        // A local directory is checked without spawning a process.
        if !self.launcher.is_remote() {
            let path = self.get_source_path();
            return Ok(path.is_dir() && file.is_none_or(|file| path.join(file).symlink_metadata().is_err()));
        }
        let script = Script {
            purpose: "locate the checkout",
            source: r#"enter_directory; [ ! -e "$1" ] || exit $EXIT_MISSING_PATH"#,
        };
        match self.run_script(script, &[file.unwrap_or_default()]).await {
            Err(ScriptError::MissingDirectory) => Ok(false),
            result => result.map(|_| true),
        }
    }

    /// Runs `script` and returns its stdout. Fails if the output exceeds `MAX_STDOUT_BYTES`.
    pub async fn run_script(&self, script: Script, arguments: &[&str]) -> Result<Vec<u8>, ScriptError> {
        let mut output = Vec::new();
        self.run_with_streams(script, arguments, tokio::io::empty(), &mut output, MAX_STDOUT_BYTES + 1).await?;
        if output.len() as u64 > MAX_STDOUT_BYTES {
            let message = format!(
                "cannot {}: the output exceeds {} MiB; run git directly",
                script.purpose,
                MAX_STDOUT_BYTES >> 20
            );
            return Err(RepoError::new(message).into());
        }
        Ok(output)
    }

    /// Like [`Self::run_script`], for a script that prints text.
    pub async fn run_to_string(&self, script: Script, arguments: &[&str]) -> Result<String, ScriptError> {
        Ok(String::from_utf8_lossy(&self.run_script(script, arguments).await?).into_owned())
    }

    /// Runs `script` with `input` as its stdin, and discards its stdout.
    pub async fn run_with_input(
        &self,
        script: Script,
        arguments: &[&str],
        input: impl AsyncRead + Unpin,
    ) -> Result<(), ScriptError> {
        self.run_with_streams(script, arguments, input, &mut tokio::io::sink(), 0).await
    }

    /// Runs `script` with `input` as its stdin, and copies at most `max_bytes` of its stdout to `output`.
    pub async fn run_with_streams(
        &self,
        script: Script,
        arguments: &[&str],
        mut input: impl AsyncRead + Unpin,
        output: &mut (impl AsyncWrite + Unpin),
        max_bytes: u64,
    ) -> Result<(), ScriptError> {
        let source = format!("MAX_COMMITTED_FILE_BYTES={MAX_COMMITTED_FILE_BYTES}\n{PRELUDE}\n{}", script.source);
        let directory = self.directory.to_string_lossy();
        let command = ["sh", "-c", &source, "threadcrew", &directory, self.branch];
        let command_spec = CommandSpec::new(
            command.iter().chain(arguments),
            &self.launcher.get_work_directory(&self.execution_target.project),
        );
        let Process { mut stdin, stdout, stderr, handle: mut process_handle } =
            self.launcher.spawn_process(&self.execution_target, command_spec).await.map_err(RepoError::from)?;

        let write_input = async move {
            // A failing script may exit without reading all of its input.
            let _ = tokio::io::copy(&mut input, &mut stdin).await;
            let _ = stdin.shutdown().await;
        };
        let wait_for_exit = async {
            let exit_code = process_handle.wait_for_exit().await;
            process_handle.terminate_tree().await;
            exit_code
        };
        let mut stderr_output = Vec::new();
        let ((), copy_result, _, exit_code) = tokio::join!(
            write_input,
            copy_prefix_and_drain(stdout, output, max_bytes),
            copy_prefix_and_drain(stderr, &mut stderr_output, MAX_STDERR_BYTES),
            wait_for_exit
        );
        if let Some(error) = process_handle.get_infrastructure_error() {
            return Err(RepoError::from(error).into());
        }
        // Users need the path outside the sandbox.
        let source_path = self.get_source_path();
        let stderr_output =
            String::from_utf8_lossy(&stderr_output).replace(&*directory, &source_path.to_string_lossy());
        match (exit_code, copy_result) {
            (_, Err(error)) => Err(RepoError::new(format!("cannot {}: {error}", script.purpose)).into()),
            (Some(0), _) => Ok(()),
            (Some(90), _) => Err(ScriptError::MissingDirectory),
            (Some(91), _) => Err(ScriptError::MissingCommits),
            (Some(92), _) if let Some(failure) = ScriptFailure::parse(&stderr_output, &source_path, self.branch) => {
                Err(RepoError::new(failure.to_string()).into())
            }
            _ => Err(build_command_error(script.purpose, &stderr_output).into()),
        }
    }
}

/// Copies the first `max_bytes` of `stream` to `output`, then discards the remainder so that the writer does not block.
async fn copy_prefix_and_drain(
    mut stream: impl AsyncRead + Unpin,
    output: &mut (impl AsyncWrite + Unpin),
    max_bytes: u64,
) -> std::io::Result<()> {
    tokio::io::copy(&mut (&mut stream).take(max_bytes), output).await?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}

/// Builds an error from the `output` of a failed command. The message quotes the first `fatal:` or `error:` line, or
/// else the last line.
pub fn build_command_error(purpose: &str, output: &str) -> RepoError {
    let mut lines = output.lines().filter(|line| !line.contains("unable to read askpass response"));
    let error_line = lines.find_map(|line| line.strip_prefix("fatal: ").or(line.strip_prefix("error: ")));
    let cause = error_line.or(output.lines().last()).unwrap_or("the process was killed");
    let message = format!("cannot {purpose}: {}", crate::domain::truncate_line(cause, 200));
    RepoError { output: output.to_owned(), ..RepoError::new(message) }
}
