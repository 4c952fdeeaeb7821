//! A command that runs in a pod. Closing an exec does not terminate its command, so termination requires a second exec.

use std::{path::Path, pin::pin, sync::Arc, time::Duration};

use async_trait::async_trait;
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, duplex},
    sync::SetOnce,
    time::timeout,
};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{
    api::PIPE_BUFFER_BYTES,
    exec::{Exec, SIGNAL_EXIT_BASE},
    generate_random_name,
    pod::ManagedPod,
    pod_pool::PodLease,
    script,
};
use crate::{
    launcher::{
        ChildProcesses, CommandSpec, LaunchError, Process, ProcessHandle,
        process_tree::{CLOCK_TICK, LAUNCH_ID_VARIABLE},
    },
    panic_safety::catch_panic,
};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
const SIGKILL_EXIT_CODE: i32 = SIGNAL_EXIT_BASE + 9;

/// Runs `spec` in the ready pod `uid`. `LaunchError::Unavailable` means that the pod did not accept the command.
pub async fn spawn_in_pod(
    lease: PodLease,
    uid: String,
    spec: &CommandSpec,
    work_directory: &Path,
) -> Result<Process, LaunchError> {
    let launch_id = generate_random_name(16);
    let launch_line = script::build_launch_line(spec, work_directory, &lease.state.borrow().agent_variables);
    let mut exec =
        Exec::start(&lease.cluster.api, &lease.name, &[&format!("{LAUNCH_ID_VARIABLE}={launch_id}")], &["run"]).await?;
    // Unlike the exec's own pipes, these close when dropped and break when the command exits.
    let [(mut stdin, stdin_reader), (stdout_writer, stdout), (stderr_writer, stderr)] =
        [PIPE_BUFFER_BYTES; 3].map(duplex);
    let mut stdout = BufReader::new(stdout);
    let exec_future = async move {
        let stdin_future = forward_stdin(stdin_reader, exec.take_stdin());
        run_with_background(exec.forward_until_exit(stdout_writer, stderr_writer), stdin_future).await
    };

    let tree = PodProcessTree { pod: lease.clone_pod(), uid, launch_id, runner_pid: String::new() };
    let exit_result = Arc::new(SetOnce::new());
    let stop = CancellationToken::new();
    tokio::spawn(supervise_exec(exec_future, tree.clone(), lease, stop.clone(), exit_result.clone()));
    let mut handle = PodProcess { tree, exit_result, _stop_guard: stop.clone().drop_guard(), stop };

    let mut response = String::new();
    let handshake = async {
        stdin.write_all(launch_line.as_bytes()).await?;
        (&mut stdout).take(100).read_line(&mut response).await
    };
    // Any failure leaves `response` without a valid line, which is handled below.
    let _ = timeout(HANDSHAKE_TIMEOUT, handshake).await;
    let pod = &handle.tree.pod;
    let program = spec.command.first().map_or("", String::as_str);
    match response.split_whitespace().collect::<Vec<_>>()[..] {
        ["started", runner_pid] => runner_pid.clone_into(&mut handle.tree.runner_pid),
        ["no-program"] => {
            let image = &pod.cluster.manifests.config.image;
            return Err(LaunchError::Failed(format!("the image `{image}` has no `{program}`; install it there")));
        }
        ["no-directory"] => {
            return Err(LaunchError::Failed(format!("cannot enter {} in `{}`", spec.cwd.display(), pod.name)));
        }
        _ => {
            let no_response_error =
                LaunchError::Unavailable(format!("the pod `{}` is not accepting commands", pod.name));
            handle.terminate_tree().await;
            return Err(handle.get_infrastructure_error().unwrap_or(no_response_error));
        }
    }
    Ok(Process { stdin: Box::new(stdin), stdout: Box::new(stdout), stderr: Box::new(stderr), handle: Box::new(handle) })
}

/// The exit code, `None` if the command was killed, or an error if the pod became unavailable.
type ExitResult = Result<Option<i32>, LaunchError>;

async fn supervise_exec(
    exec_future: impl Future<Output = Result<i32, String>>,
    tree: PodProcessTree,
    _lease: PodLease,
    stop: CancellationToken,
    exit_result: Arc<SetOnce<ExitResult>>,
) {
    // A panic is handled like a broken connection, so that `exit_result` is still set.
    let mut exec_future = pin!(async { catch_panic(exec_future).await.map_err(|panic| panic.to_string())? });
    let exit = stop.run_until_cancelled(&mut exec_future).await;
    let terminate_arguments = ["terminate", &tree.launch_id];
    let _ = exit_result.set(match exit {
        // `pod.sh` has already terminated the command's remaining descendants.
        Some(Ok(code @ ..=SIGNAL_EXIT_BASE)) => Ok(Some(code)),
        // The signal may have killed the whole pod, in which case this second exec fails.
        Some(Ok(code)) => tree
            .terminate_or_abandon_pod(&terminate_arguments)
            .await
            .map(|()| (code != SIGKILL_EXIT_CODE).then_some(code)),
        // Keep forwarding the command's output while it terminates.
        None => {
            run_with_background(tree.terminate_or_abandon_pod(&terminate_arguments), exec_future).await.map(|()| None)
        }
        Some(Err(_)) => Err(tree.pod.abandon_pod(&tree.uid).await),
    });
}

async fn forward_stdin(mut input: impl AsyncRead + Unpin, mut stdin: impl AsyncWrite + Unpin) {
    // Both streams are in-memory pipes, so errors are not expected.
    let _ = tokio::io::copy(&mut input, &mut stdin).await;
    let _ = stdin.shutdown().await;
}

/// Polls `background` concurrently until `main` completes, and returns the output of `main`.
async fn run_with_background<T>(main: impl Future<Output = T>, background: impl Future) -> T {
    let mut main = pin!(main);
    tokio::select! {
        biased;
        output = &mut main => output,
        _ = background => main.await,
    }
}

struct PodProcess {
    tree: PodProcessTree,
    exit_result: Arc<SetOnce<ExitResult>>,
    stop: CancellationToken,
    _stop_guard: DropGuard,
}

#[async_trait]
impl ProcessHandle for PodProcess {
    async fn wait_for_exit(&mut self) -> Option<i32> {
        *self.exit_result.wait().await.as_ref().ok()?
    }

    async fn terminate_tree(&mut self) {
        self.stop.cancel();
        self.exit_result.wait().await;
    }

    fn get_infrastructure_error(&self) -> Option<LaunchError> {
        self.exit_result.get()?.clone().err()
    }

    fn get_children(&self) -> Arc<dyn ChildProcesses> {
        Arc::new(self.tree.clone())
    }
}

/// A command in a pod and its descendants.
#[derive(Clone)]
struct PodProcessTree {
    pod: Arc<ManagedPod>,
    uid: String,
    launch_id: String,
    /// The pid of the shell that spawned the command.
    runner_pid: String,
}

impl PodProcessTree {
    /// Runs the `terminate` subcommand given in `arguments`. If that fails, deletes the pod to terminate the processes.
    async fn terminate_or_abandon_pod(&self, arguments: &[&str]) -> Result<(), LaunchError> {
        let is_owned = || self.pod.state.borrow().uid.as_ref() == Some(&self.uid);
        if is_owned() && self.pod.run_subcommand(arguments).await.is_ok() && is_owned() {
            return Ok(());
        }
        Err(self.pod.abandon_pod(&self.uid).await)
    }
}

#[async_trait]
impl ChildProcesses for PodProcessTree {
    async fn measure_cpu_time(&self, directory: &Path) -> Duration {
        let ticks = self
            .pod
            .run_subcommand(&["count_ticks", &self.launch_id, &self.runner_pid, &directory.to_string_lossy()])
            .await;
        CLOCK_TICK * ticks.ok().and_then(|ticks| ticks.trim().parse().ok()).unwrap_or(0)
    }

    async fn terminate_in_directory(&self, directory: &Path) {
        // `supervise_exec` reports a lost pod, so the error is ignored here.
        let _ = self
            .terminate_or_abandon_pod(&["terminate", &self.launch_id, &self.runner_pid, &directory.to_string_lossy()])
            .await;
    }
}
