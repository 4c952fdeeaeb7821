//! Agent processes. Sessions share a process through `Arc<AgentProcess>`, and it exits when the last reference is
//! dropped.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::{
    sync::{SetOnce, oneshot},
    time::{sleep, timeout},
};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};
use tracing::{Instrument, info, info_span};

use super::{
    acp::{self, AcpError, Connection, DisconnectReason, RpcError},
    error::ErrorClassifier,
    presets, sandbox_settings,
};
use crate::{
    config::{Preset, Runtime},
    domain::{Access, AgentId, ExecutionTarget, ProjectId, RuntimeId, TurnError},
    launcher::{self, ActiveThreads, AgentLogin, ChildProcesses, CommandSpec, Launchers, Logins},
    panic_safety::{Mutex, catch_panic},
    ports::SessionSpec,
    secrets::Redactor,
};

/// Time that an agent gets to save its sessions and exit after its stdin is closed.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(2);
/// Time to wait for the remaining output after the process has exited.
const OUTPUT_DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
const MAX_STDERR_BYTES: usize = 8000;

/// Sessions with equal keys share a process.
#[derive(PartialEq, Eq, Hash)]
struct ProcessKey {
    agent: AgentId,
    runtime: RuntimeId,
    project: ProjectId,
    access: Access,
    arguments: Vec<String>,
    /// Conversations have the same home directory only if the same users can read them.
    home: Option<PathBuf>,
    /// `Some` if the process serves only this target, as it does for every task.
    exclusive_target: Option<ExecutionTarget>,
}

pub struct ProcessPool {
    running: Mutex<HashMap<ProcessKey, Weak<AgentProcess>>>,
    launchers: Launchers,
    logins: Arc<Logins>,
    redactor: Redactor,
    tool_server_port: u16,
    shutdown: CancellationToken,
    supervisors: TaskTracker,
}

impl ProcessPool {
    pub fn new(launchers: Launchers, logins: Logins, redactor: Redactor, tool_server_port: u16) -> Self {
        let (shutdown, supervisors) = (CancellationToken::new(), TaskTracker::new());
        ProcessPool {
            running: Mutex::default(),
            launchers,
            logins: Arc::new(logins),
            redactor,
            tool_server_port,
            shutdown,
            supervisors,
        }
    }

    /// Returns the process for `spec`, and spawns one if none is alive. The process may still be starting.
    pub fn get_or_spawn_process(&self, runtime: &Runtime, spec: &SessionSpec) -> Arc<AgentProcess> {
        let target = &spec.working_directory.target;
        let key = ProcessKey {
            agent: spec.agent.id.clone(),
            runtime: runtime.id.clone(),
            project: target.project.clone(),
            access: spec.access,
            arguments: presets::build_arguments(runtime.preset, spec),
            home: target.home.clone(),
            exclusive_target: (target.is_task || !runtime.share_process).then(|| target.clone()),
        };
        let mut running = self.running.lock();
        if let Some(process) = running.get(&key).and_then(Weak::upgrade).filter(|process| process.is_alive()) {
            return process;
        }
        let active_threads = ActiveThreads::default();
        let command_spec = CommandSpec {
            command: [runtime.command.as_slice(), &key.arguments].concat(),
            cwd: self.launchers.get_launcher(&target.runtime).get_work_directory(&target.project),
            env: presets::build_environment(runtime, spec),
            read_only: spec.access == Access::ReadOnly,
            is_agent: true,
            tool_server_port: Some(self.tool_server_port),
            restricted_network_edit: runtime.preset.and_then(sandbox_settings::get_restricted_network_edit),
            active_threads: key.exclusive_target.is_none().then(|| active_threads.clone()),
            ..CommandSpec::default()
        };
        let state = Arc::new(ProcessState {
            error_classifier: ErrorClassifier::new(runtime, self.redactor.clone()),
            handshake_result: SetOnce::new(),
            children: SetOnce::new(),
            login: SetOnce::new(),
            exit_error: SetOnce::new(),
            shutdown: self.shutdown.child_token(),
            kill: CancellationToken::new(),
        });
        let process = Arc::new(AgentProcess {
            preset: runtime.preset,
            active_threads,
            _shutdown_guard: state.shutdown.clone().drop_guard(),
            state: state.clone(),
        });
        let span = info_span!(parent: None, "process", agent = %key.agent, project = %key.project);
        self.supervisors.spawn(
            state
                .supervise_process(
                    self.launchers.clone(),
                    self.logins.clone(),
                    runtime.clone(),
                    target.clone(),
                    command_spec,
                )
                .instrument(span),
        );
        running.retain(|_, process| process.strong_count() > 0);
        running.insert(key, Arc::downgrade(&process));
        process
    }

    pub async fn terminate_all(&self) {
        self.shutdown.cancel();
        self.supervisors.close();
        self.supervisors.wait().await;
        self.logins.shutdown().await;
    }
}

pub struct AgentProcess {
    pub preset: Option<Preset>,
    /// The threads whose session is being opened or is running a turn.
    pub active_threads: ActiveThreads,
    state: Arc<ProcessState>,
    _shutdown_guard: DropGuard,
}

impl AgentProcess {
    pub fn is_alive(&self) -> bool {
        !self.state.shutdown.is_cancelled()
    }

    pub fn error_classifier(&self) -> &ErrorClassifier {
        &self.state.error_classifier
    }

    pub fn get_login(&self) -> Option<&AgentLogin> {
        self.state.login.get()
    }

    /// Waits for the `initialize` handshake and returns the connection.
    pub async fn wait_for_connection(&self) -> Result<Connection, TurnError> {
        tokio::select! {
            biased;
            exit_error = self.state.exit_error.wait() => Err(exit_error.clone()),
            handshake_result = self.state.handshake_result.wait() => match handshake_result {
                Ok(connection) => Ok(connection.clone()),
                Err(error) => Err(self.error_classifier().classify_rpc_error(error)),
            },
        }
    }

    /// Awaits `request`. The inner result is the agent's response. The outer error means that the process exited first.
    pub async fn await_response<T>(
        &self,
        request: impl Future<Output = Result<T, AcpError>>,
    ) -> Result<Result<T, RpcError>, TurnError> {
        tokio::select! {
            biased;
            result = request => match result {
                Ok(response) => Ok(Ok(response)),
                Err(AcpError::Rpc(error)) => Ok(Err(error)),
                Err(AcpError::Disconnected) => Err(self.state.exit_error.wait().await.clone()),
            },
            exit_error = self.state.exit_error.wait() => Err(exit_error.clone()),
        }
    }

    pub async fn measure_cpu_time(&self, directory: &Path) -> Duration {
        let Some(children) = self.state.children.get() else { return Duration::ZERO };
        children.measure_cpu_time(directory).await
    }

    /// Returns `None` until the process has been spawned.
    pub fn get_children(&self) -> Option<&dyn ChildProcesses> {
        self.state.children.get().map(Arc::as_ref)
    }

    pub async fn terminate_children(&self, directory: &Path) {
        if let Some(children) = self.state.children.get() {
            children.terminate_in_directory(directory).await;
        }
    }

    /// Kills an unresponsive process with no grace period. Returns after the process and its descendants have exited.
    pub async fn kill(&self) {
        self.state.kill.cancel();
        self.terminate().await;
    }

    /// Asks the process to exit within `SHUTDOWN_GRACE_PERIOD`. Returns after it and its descendants have exited.
    pub async fn terminate(&self) {
        self.state.shutdown.cancel();
        self.state.exit_error.wait().await;
    }
}

/// State shared between an `AgentProcess` and its supervisor task.
struct ProcessState {
    error_classifier: ErrorClassifier,
    handshake_result: SetOnce<Result<Connection, RpcError>>,
    children: SetOnce<Arc<dyn ChildProcesses>>,
    /// Set before the process starts, if its runtime is a preset.
    login: SetOnce<AgentLogin>,
    /// Set after the process and all its descendants have exited.
    exit_error: SetOnce<TurnError>,
    /// Cancelled when the process must exit, or has exited.
    shutdown: CancellationToken,
    /// Cancelled to skip `SHUTDOWN_GRACE_PERIOD`.
    kill: CancellationToken,
}

impl ProcessState {
    async fn supervise_process(
        self: Arc<Self>,
        launchers: Launchers,
        logins: Arc<Logins>,
        runtime: Runtime,
        target: ExecutionTarget,
        mut command_spec: CommandSpec,
    ) {
        let run_process = async {
            let launcher = launchers.get_launcher(&target.runtime);
            let spawn_process = async {
                if let Some(login) = logins.attach_login(&runtime, launcher, &target, &mut command_spec).await? {
                    let _ = self.login.set(login);
                }
                launcher.spawn_process(&target, command_spec).await
            };
            match self.shutdown.run_until_cancelled(spawn_process).await {
                Some(Ok(process)) => {
                    let _monitor_guard = launchers.monitor.watch_agent(&target, process.handle.as_ref());
                    self.run_until_exit(process).await
                }
                Some(Err(error)) => self.error_classifier.classify_launch_error(&error),
                None => TurnError::Retryable("was stopped during startup".to_owned()),
            }
        };
        // Turns wait for `exit_error`, so it must be set after a panic too.
        let exit_error =
            catch_panic(run_process).await.unwrap_or_else(|panic| self.error_classifier.classify_panic(&panic));
        self.shutdown.cancel();
        let _ = self.exit_error.set(exit_error);
    }

    async fn run_until_exit(&self, process: launcher::Process) -> TurnError {
        info!("agent started");
        let launcher::Process { stdin, stdout, stderr, mut handle } = process;
        let _ = self.children.set(handle.get_children());
        let on_initialized = |result| _ = self.handshake_result.set(result);
        let (mut disconnect_reason, mut stderr_tail) = (None, Vec::new());
        let (drained_sender, drained_receiver) = oneshot::channel();
        let serve_connection = async {
            disconnect_reason =
                self.shutdown.run_until_cancelled(acp::serve_connection(stdin, stdout, on_initialized)).await;
            self.shutdown.cancel();
        };
        let read_output = async {
            tokio::join!(serve_connection, async {
                stderr_tail = launcher::read_tail(stderr, MAX_STDERR_BYTES).await.0
            });
            let _ = drained_sender.send(());
            std::future::pending().await
        };
        let wait_for_exit = async {
            let grace_period_expired = async {
                self.shutdown.cancelled().await;
                self.kill.run_until_cancelled(sleep(SHUTDOWN_GRACE_PERIOD)).await;
            };
            let code = tokio::select! { code = handle.wait_for_exit() => code, () = grace_period_expired => None };
            handle.terminate_tree().await;
            let _ = timeout(OUTPUT_DRAIN_TIMEOUT, drained_receiver).await;
            code
        };
        let code = tokio::select! { code = wait_for_exit => code, never = read_output => never };
        info!(code, "agent ended");
        if self.kill.is_cancelled() {
            return TurnError::Retryable("was restarted, because it stopped responding in another thread".to_owned());
        }
        if let Some(error) = handle.get_infrastructure_error() {
            return self.error_classifier.classify_infrastructure_error(&error);
        }
        self.error_classifier.classify_exit(disconnect_reason.unwrap_or(DisconnectReason::Closed), code, &stderr_tail)
    }
}
