//! Runs the real `threadcrew` binary as a child process.

use std::{
    path::Path,
    process::{ExitStatus, Stdio},
};

use rustix::process::{Pid, Signal, kill_process};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    task::JoinHandle,
};

use super::observable::{Observable, WAIT_TIMEOUT};

pub const EXECUTABLE: &str = env!("CARGO_BIN_EXE_threadcrew");

/// Builds a `threadcrew` command that runs in `working_directory` with `HOME` set to `home`. It inherits no environment
/// variable except `PATH`.
pub fn build_threadcrew_command(working_directory: &Path, home: &Path) -> Command {
    build_command_for_executable(EXECUTABLE.as_ref(), working_directory, home)
}

pub fn build_command_for_executable(executable: &Path, working_directory: &Path, home: &Path) -> Command {
    let mut command = Command::new(executable);
    command.current_dir(working_directory).env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
    command.stdin(Stdio::null()).kill_on_drop(true);
    command
}

/// The lines that the process wrote to stderr. `Debug` prints the last 60.
#[derive(Default)]
pub struct Log(pub Vec<String>);

impl std::fmt::Debug for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0[self.0.len().saturating_sub(60)..].iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}

pub struct ThreadcrewProcess {
    child: Child,
    stderr_reader: Option<JoinHandle<()>>,
    pub log: Observable<Log>,
}

impl ThreadcrewProcess {
    pub fn start(command: &mut Command) -> ThreadcrewProcess {
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let log = Observable::<Log>::default();
        let shared_log = log.clone();
        let stderr_reader = tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                shared_log.update_state(|log| log.0.push(line));
            }
        });
        ThreadcrewProcess { child, stderr_reader: Some(stderr_reader), log }
    }

    pub fn get_pid(&self) -> u32 {
        self.child.id().expect("the child process has not been reaped")
    }

    /// Waits for a log line that contains `expected`, and returns that line.
    pub async fn wait_for_log(&self, expected: &str) -> String {
        self.log
            .wait_until(&format!("`{expected}` in the log"), |log| {
                log.0.iter().find(|line| line.contains(expected)).cloned()
            })
            .await
    }

    /// Waits for the process to exit, and returns its exit status and complete log.
    pub async fn wait_for_exit(&mut self) -> (ExitStatus, String) {
        let exit_result = tokio::time::timeout(WAIT_TIMEOUT, self.child.wait()).await;
        let status = exit_result
            .unwrap_or_else(|_| self.log.read_state(|log| panic!("threadcrew did not exit:\n{log:?}")))
            .unwrap();
        if let Some(reader) = self.stderr_reader.take() {
            reader.await.unwrap();
        }
        (status, self.log.read_state(|log| log.0.join("\n")))
    }

    /// Sends `signal`, waits for the process to exit, and returns its exit status and complete log.
    pub async fn stop_with_signal(&mut self, signal: Signal) -> (ExitStatus, String) {
        if let Some(pid) = self.child.id() {
            kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
        }
        self.wait_for_exit().await
    }
}

impl Drop for ThreadcrewProcess {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.log.read_state(|log| eprintln!("threadcrew's log:\n{log:?}"));
        }
    }
}
