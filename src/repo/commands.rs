//! Runs a project's `setup` and `check` commands in a clone.

use std::{collections::BTreeMap, time::Instant};

use tokio::io::AsyncReadExt;

use super::script_runner::ScriptRunner;
use crate::{
    domain::{CommandRun, format_duration},
    launcher::{CommandSpec, Process, ResourceMonitor, read_tail},
    ports::{CommandControl, RepoError, RepoResult},
};

const MAX_OUTPUT_BYTES: usize = 8000;

/// Runs `command` with `sh` and the variables in `env`. A timeout or an exceeded resource limit returns a failed
/// [`CommandRun`]; cancellation returns an error.
pub async fn run_command(
    runner: &ScriptRunner<'_>,
    monitor: &ResourceMonitor,
    env: BTreeMap<String, String>,
    command: &str,
    control: &CommandControl,
) -> RepoResult<CommandRun> {
    let mut command_spec =
        CommandSpec::new(["sh", "-c", &format!("exec 2>&1 </dev/null\n{command}")], &runner.directory);
    command_spec.env = env;
    // Disables watch mode in test runners.
    command_spec.env.extend([("CI".to_owned(), "true".to_owned())]);
    let started_at = Instant::now();
    let Process { stdout, stderr, handle: mut process_handle, .. } =
        runner.launcher.spawn_process(&runner.execution_target, command_spec).await?;
    let monitor_guard = monitor.watch_command(&runner.execution_target, process_handle.as_ref());

    // stderr is read too, because the shell reports a syntax error in the first line before it applies the redirection.
    let read_output = read_tail(stdout.chain(stderr), MAX_OUTPUT_BYTES);
    let timeout = control.timeout.unwrap_or(std::time::Duration::MAX);
    let wait_for_exit = async {
        let exit_result = control
            .cancellation
            .run_until_cancelled(tokio::time::timeout(timeout, process_handle.wait_for_exit()))
            .await;
        process_handle.terminate_tree().await;
        exit_result
    };
    let ((output_tail, was_truncated), exit_result) = tokio::join!(read_output, wait_for_exit);
    let exit_result = exit_result.ok_or_else(|| RepoError::new(format!("`{command}` was cancelled")))?;
    if let Some(error) = process_handle.get_infrastructure_error() {
        return Err(error.into());
    }

    // Drops a truncated first line: it could contain the suffix of a secret, which the redactor would not match.
    let partial_line_end =
        output_tail.iter().position(|byte| *byte == b'\n').filter(|index| was_truncated && *index < 1000);
    let mut output =
        strip_escape_sequences(&String::from_utf8_lossy(&output_tail[partial_line_end.map_or(0, |index| index + 1)..]));
    if exit_result.is_err() {
        output += &format!("\nStopped after {}, the limit in `check_minutes`.", format_duration(timeout.as_secs()));
    }
    let termination_reason = monitor_guard.as_ref().and_then(|guard| guard.get_termination_reason());
    output.extend(termination_reason.map(|reason| format!("\n{reason}")));
    Ok(CommandRun {
        command: command.to_owned(),
        passed: exit_result == Ok(Some(0)) && termination_reason.is_none(),
        seconds: started_at.elapsed().as_secs(),
        output,
    })
}

/// `location` completes "`setup` failed".
pub fn build_setup_error(run: CommandRun, location: &str) -> RepoError {
    let message = format!("`setup` failed {location}; fix the cause, or change the command `{}`", run.command);
    RepoError { output: run.output, ..RepoError::new(message) }
}

/// Removes terminal escape sequences, such as colours. This must precede redaction, because a sequence can split a
/// secret. Each line is stripped separately, so that an unterminated sequence cannot hide the following lines.
fn strip_escape_sequences(output: &str) -> String {
    output.split('\n').map(|line| anstream::adapter::strip_str(line).to_string()).collect::<Vec<_>>().join("\n")
}
