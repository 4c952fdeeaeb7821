//! Runs coding agents over ACP: manages their processes and sessions, and serves threadcrew's MCP tools to them.

mod acp;
mod diagnostics;
mod error;
mod login_retry;
mod presets;
mod process;
mod sandbox_settings;
mod session;
mod session_events;
mod session_pool;
mod tools;
mod turn;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use async_trait::async_trait;

use self::{
    login_retry::reclassify_login_error,
    process::ProcessPool,
    session::OpenSession,
    session_pool::{Lease, SessionPool},
    tools::ToolServer,
};
use crate::{
    config::{Config, Runtime},
    domain::{AgentId, RuntimeId, SessionHandle, SessionOrigin, ThreadId, TurnError, format_duration},
    launcher::{ActiveThreadGuard, Launchers, Logins},
    panic_safety::catch_panic,
    ports::{Agents, Prompt, Session, SessionSpec, TurnChannels, TurnOutput, WorkingDirectory},
    secrets::Redactor,
};

/// Bounds of the timeout for opening a session. Within them, the timeout equals the stall timeout.
const MIN_OPEN_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_OPEN_TIMEOUT: Duration = Duration::from_mins(3);

/// Implements the `Agents` port with ACP agent processes.
pub struct AcpAgents {
    runtimes: BTreeMap<RuntimeId, Runtime>,
    launchers: Launchers,
    processes: ProcessPool,
    sessions: Arc<SessionPool>,
    tool_server: ToolServer,
    open_timeout: Duration,
}

impl AcpAgents {
    /// Starts the tool server. Agent processes are spawned on demand.
    pub async fn start(config: &Config, launchers: Launchers, redactor: Redactor) -> anyhow::Result<Arc<AcpAgents>> {
        let limits = &config.settings.limits;
        let callback_address = launchers.get_callback_address();
        let bind_error_context = || format!("cannot listen on {} for the agents' tool calls", callback_address.listen);
        let tool_server = ToolServer::start(&callback_address).await.with_context(bind_error_context)?;
        Ok(Arc::new(AcpAgents {
            runtimes: config.runtimes.clone(),
            processes: ProcessPool::new(
                launchers.clone(),
                Logins::open(config, &redactor),
                redactor,
                tool_server.port(),
            ),
            launchers,
            sessions: SessionPool::new(limits.idle_timeout),
            tool_server,
            open_timeout: limits.stall_timeout.unwrap_or(MAX_OPEN_TIMEOUT).clamp(MIN_OPEN_TIMEOUT, MAX_OPEN_TIMEOUT),
        }))
    }

    /// Terminates every agent process and its descendants. Running turns fail, so stop the orchestrator first.
    pub async fn shutdown(&self) {
        self.processes.terminate_all().await;
    }
}

#[async_trait]
impl Agents for AcpAgents {
    async fn open_session(&self, mut spec: SessionSpec) -> Result<Box<dyn Session>, TurnError> {
        let runtime = self.runtimes.get(&spec.agent.runtime).ok_or_else(|| {
            TurnError::Fatal(format!("uses the new runtime `{}`; restart threadcrew", spec.agent.runtime))
        })?;
        let mut lease = self.sessions.acquire_lease(spec.working_directory.target.thread, spec.agent.id.clone()).await;
        let process = self.processes.get_or_spawn_process(runtime, &spec);
        let _thread_guard = process.active_threads.add_thread(spec.working_directory.target.thread);
        let is_reusable = |session: &OpenSession| session.is_open_in(&process) && session.matches_spec(&spec);
        let (session, origin) = match lease.session.take() {
            Some(session) if is_reusable(&session) => (session, SessionOrigin::Resumed),
            stale_session => {
                if let Some(mut stale_session) = stale_session {
                    stale_session.close().await;
                }
                let launcher = self.launchers.get_launcher(&runtime.id);
                if let Some(preset) = runtime.preset.filter(|_| spec.agent.is_sandboxed)
                    && let Some(text) = sandbox_settings::read_checkout_instructions(preset, &spec, launcher).await
                {
                    spec.instructions = format!("{}\n\n{text}", spec.instructions);
                }
                let open_future = OpenSession::open(process.clone(), &spec, &self.tool_server);
                let Ok(open_result) = tokio::time::timeout(self.open_timeout, open_future).await else {
                    process.kill().await;
                    let timeout_text = format_duration(self.open_timeout.as_secs());
                    return Err(TurnError::Retryable(format!("did not open a session within {timeout_text}")));
                };
                let opened_session = match open_result {
                    Ok(opened_session) => opened_session,
                    Err(error) => return Err(reclassify_login_error(error, &process, &mut lease).await),
                };
                if let Some(login) = process.get_login() {
                    let target = &spec.working_directory.target;
                    login.register_secrets(self.launchers.get_launcher(&target.runtime), target).await;
                }
                opened_session
            }
        };
        let handle = session.handle.clone();
        lease.session = Some(session);
        Ok(Box::new(ReadySession { lease, handle, origin, launchers: self.launchers.clone(), _thread_guard }))
    }

    fn get_open_allowance(&self, thread: ThreadId, agent: &AgentId) -> Option<f64> {
        self.sessions.get_open_allowance(thread, agent)
    }

    async fn terminate_commands(&self, thread: ThreadId) {
        for agent in self.sessions.list_agents(thread) {
            if let Some(session) = &mut self.sessions.acquire_lease(thread, agent).await.session {
                session.terminate_commands().await;
            }
        }
    }

    async fn close_sessions(&self, thread: ThreadId) {
        self.sessions.evict_sessions(thread, |session| session.working_directory.target.is_task).await;
    }
}

/// A leased session that accepts one prompt.
struct ReadySession {
    lease: Lease,
    handle: SessionHandle,
    origin: SessionOrigin,
    launchers: Launchers,
    _thread_guard: ActiveThreadGuard,
}

#[async_trait]
impl Session for ReadySession {
    fn get_handle(&self) -> SessionHandle {
        self.handle.clone()
    }

    fn get_origin(&self) -> SessionOrigin {
        self.origin
    }

    async fn run_turn(mut self: Box<Self>, prompt: Prompt, channels: TurnChannels) -> Result<TurnOutput, TurnError> {
        let session = self.lease.session.as_mut().expect("the lease of a ready session contains a session");
        let WorkingDirectory { target, cwd, .. } = &session.working_directory;
        let launcher = self.launchers.get_launcher(&target.runtime);
        let _monitor_guard = self.launchers.monitor.watch_turn(target.thread, cwd, session.process.get_children());
        let outcome = match catch_panic(turn::run_turn(session, launcher, prompt, channels)).await {
            Ok(outcome) => outcome,
            Err(panic) => {
                // The agent may still be running the prompt.
                session.process.kill().await;
                return Err(session.process.error_classifier().classify_panic(&panic));
            }
        };
        let process = session.process.clone();
        if let Some(login) = process.get_login().filter(|_| outcome.is_ok()) {
            login.register_secrets(launcher, &session.working_directory.target).await;
        }
        // After a fatal error, close the session so that the process can exit: a fix such as a new login may take
        // effect only in a new process.
        if matches!(outcome, Err(TurnError::Fatal(_))) && session.connection.can_restore() {
            session.close().await;
            self.lease.session = None;
        }
        match outcome {
            Ok(output) => {
                self.lease.is_retrying_login = false;
                Ok(output)
            }
            Err(error) => Err(reclassify_login_error(error, &process, &mut self.lease).await),
        }
    }
}
