//! One exec of a `pod.sh` subcommand, and its exit status.

use kube::api::AttachedProcess;
use tokio::io::AsyncWrite;

use super::{api::Api, exit_sentinel::ExitSentinel, manifests::CONTAINER_NAME, script};
use crate::launcher::LaunchError;

/// A shell reports death by signal as this value plus the signal number.
pub const SIGNAL_EXIT_BASE: i32 = 128;

/// Dropping an `Exec` closes the connection but does not terminate the subcommand.
pub struct Exec {
    attached: AttachedProcess,
    sentinel: ExitSentinel,
}

impl Exec {
    /// `variables` have the form `NAME=value`. They and `arguments` become part of a URL that the cluster may log.
    pub async fn start(api: &Api, pod: &str, variables: &[&str], arguments: &[&str]) -> Result<Self, LaunchError> {
        let sentinel = ExitSentinel::new();
        let command = [&["env"], variables, &script::build_invocation(&sentinel.token, arguments)].concat();
        Ok(Exec { attached: api.exec_command(pod, CONTAINER_NAME, &command).await?, sentinel })
    }

    pub fn take_stdin(&mut self) -> impl AsyncWrite + Unpin + use<> {
        self.attached.stdin().expect("stdin is taken only once")
    }

    /// Forwards the output to `stdout` and `stderr`, and returns the exit code. The error explains why no exit code was
    /// received.
    pub async fn forward_until_exit(
        &mut self,
        stdout: impl AsyncWrite + Unpin,
        stderr: impl AsyncWrite + Unpin,
    ) -> Result<i32, String> {
        let (remote_stdout, remote_stderr) =
            self.attached.stdout().zip(self.attached.stderr()).expect("the output streams are taken only once");
        match tokio::join!(
            self.sentinel.copy_until_exit_code(remote_stdout, stdout),
            self.sentinel.copy_until_exit_code(remote_stderr, stderr)
        ) {
            (Some(code), Some(_)) => Ok(code),
            _ => self.read_signal_exit_code().await,
        }
    }

    /// A killed subcommand writes no sentinel, so its exit code is read from the exec status. Only signal exit codes
    /// are trusted from that source.
    async fn read_signal_exit_code(&mut self) -> Result<i32, String> {
        let status = self.attached.take_status().expect("the status is taken only once").await.unwrap_or_default();
        let mut causes = status.details.and_then(|details| details.causes).into_iter().flatten();
        let exit_cause = causes.find(|cause| cause.reason.as_deref() == Some("ExitCode"));
        let exit_code =
            exit_cause.and_then(|cause| cause.message?.parse().ok()).filter(|code| *code > SIGNAL_EXIT_BASE);
        exit_code.ok_or(status.message.unwrap_or_else(|| "the connection was lost".to_owned()))
    }
}
