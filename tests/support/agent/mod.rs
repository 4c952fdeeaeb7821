//! A fake ACP agent that the test scripts turn by turn.
//!
//! threadcrew spawns a small relay as its agent, and this module implements the protocol. Sessions persist across
//! restarts.

mod protocol;
mod relay_connection;
mod schema;
mod snapshot;
mod turn;

use std::{
    collections::HashMap,
    net::SocketAddr,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use threadcrew::domain::truncate_text;
use tokio::{net::TcpListener, sync::Notify};
use tokio_util::task::AbortOnDropHandle;
pub use turn::{Turn, TurnInfo};

use super::observable::{Observable, WAIT_TIMEOUT};

/// The agent's capabilities and login state. A process keeps the capabilities that it started with.
#[derive(Clone, Copy, Debug)]
pub struct AgentBehavior {
    pub resume: bool,
    pub load: bool,
    pub close: bool,
    pub system_prompt: bool,
    pub logged_in: bool,
}

impl Default for AgentBehavior {
    fn default() -> Self {
        AgentBehavior { resume: true, load: true, close: true, system_prompt: true, logged_in: true }
    }
}

/// The session state that a real agent would persist on disk.
#[derive(Clone, Debug, Default)]
struct StoredSession {
    instructions: String,
    cwd: PathBuf,
    prompt_count: usize,
    usd: f64,
}

#[derive(Debug, Default)]
struct State {
    behavior: AgentBehavior,
    sessions: HashMap<String, StoredSession>,
    created_session_count: usize,
    open_session_count: usize,
    prompt_count: usize,
    process_count: usize,
    running_pids: Vec<u32>,
    /// Protocol violations by threadcrew.
    violations: Vec<String>,
}

#[derive(Default)]
struct SharedState {
    state: Observable<State>,
    pending_turns: Mutex<Vec<Turn>>,
    turn_added: Notify,
}

/// Clones share their state. Dropping the last clone fails the test if threadcrew violated the protocol.
#[derive(Clone)]
pub struct ScriptedAgents {
    shared: Arc<SharedState>,
    server: Arc<Server>,
}

struct Server {
    address: SocketAddr,
    state: Observable<State>,
    _task: AbortOnDropHandle<()>,
}

impl Drop for Server {
    fn drop(&mut self) {
        let violations = self.state.read_state(|state| state.violations.clone());
        assert!(violations.is_empty() || std::thread::panicking(), "threadcrew violated the protocol: {violations:#?}");
    }
}

impl ScriptedAgents {
    pub async fn start() -> ScriptedAgents {
        tokio::task::spawn_blocking(|| relay_connection::RELAY_PATH.as_path()).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, shared) = (listener.local_addr().unwrap(), Arc::<SharedState>::default());
        let server_state = shared.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(protocol::serve_connection(socket, server_state.clone()));
            }
        }));
        ScriptedAgents { server: Arc::new(Server { address, state: shared.state.clone(), _task: task }), shared }
    }

    /// Returns the value for a runtime's `command` setting.
    pub fn get_command(&self) -> Vec<String> {
        vec![relay_connection::RELAY_PATH.display().to_string(), format!("tcp://{}", self.get_address())]
    }

    pub fn get_address(&self) -> SocketAddr {
        self.server.address
    }

    pub fn configure_behavior(&self, update: impl FnOnce(&mut AgentBehavior)) {
        self.shared.state.update_state(|state| update(&mut state.behavior));
    }

    /// Deletes the stored sessions, so that only open sessions remain usable.
    pub fn delete_stored_sessions(&self) {
        self.shared.state.update_state(|state| state.sessions.clear());
    }

    pub async fn wait_for_turn(&self, agent: &str) -> Turn {
        self.take_turn_with_timeout(&format!("a turn of {agent}"), |turn| turn.agent == agent).await
    }

    pub async fn wait_for_matching_turn(&self, predicate: impl Fn(&TurnInfo) -> bool) -> Turn {
        self.take_turn_with_timeout("a matching turn", predicate).await
    }

    /// Waits for any turn, with no timeout. Cancel-safe.
    pub async fn wait_for_any_turn(&self) -> Turn {
        self.take_turn(|_| true).await
    }

    async fn take_turn_with_timeout(&self, description: &str, predicate: impl Fn(&TurnInfo) -> bool) -> Turn {
        let turn = tokio::time::timeout(WAIT_TIMEOUT, self.take_turn(predicate)).await;
        turn.unwrap_or_else(|_| {
            let violations = self.shared.state.read_state(|state| state.violations.clone());
            let pending_turns = Vec::from_iter(self.list_pending_prompts().iter().map(|prompt| truncate_text(prompt, 200)));
            panic!("timed out waiting for {description}.\nPending turns: {pending_turns:?}\nProtocol violations: {violations:?}")
        })
    }

    /// Waits for a turn that satisfies `predicate`. Skips turns that were cancelled, or whose process exited, before
    /// the test took them.
    async fn take_turn(&self, predicate: impl Fn(&TurnInfo) -> bool) -> Turn {
        loop {
            let turn_added = self.shared.turn_added.notified();
            {
                let mut pending_turns = self.shared.pending_turns.lock().unwrap();
                pending_turns.retain(Turn::is_running);
                if let Some(index) = pending_turns.iter().position(|turn| predicate(turn)) {
                    return pending_turns.remove(index);
                }
            }
            turn_added.await;
        }
    }

    /// Returns the prompts of the running turns that the test has not taken.
    pub fn list_pending_prompts(&self) -> Vec<String> {
        let pending_turns = self.shared.pending_turns.lock().unwrap();
        pending_turns.iter().filter(|turn| turn.is_running()).map(|turn| turn.prompt.clone()).collect()
    }

    pub fn count_prompts(&self) -> usize {
        self.shared.state.read_state(|state| state.prompt_count)
    }

    /// Returns the total number of agent processes started, including those that have exited.
    pub fn count_started_processes(&self) -> usize {
        self.shared.state.read_state(|state| state.process_count)
    }

    pub fn list_running_pids(&self) -> Vec<u32> {
        self.shared.state.read_state(|state| state.running_pids.clone())
    }

    pub async fn wait_until_all_processes_exit(&self) {
        self.shared
            .state
            .wait_until("every agent process to end", |state| state.running_pids.is_empty().then_some(()))
            .await;
    }

    pub async fn wait_for_open_session_count(&self, count: usize) {
        let description = format!("{count} open sessions");
        self.shared.state.wait_until(&description, |state| (state.open_session_count == count).then_some(())).await;
    }
}
