//! Panics in jobs, effects and workers, and store errors in workers.
//!
//! The binary cannot be made to panic, so those tests run the real engine, store and checkouts in this process, with a
//! chat and agents that panic.

use std::{
    path::PathBuf,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use async_trait::async_trait;
use tempfile::TempDir;
use threadcrew::{
    config::{BOARD_WORKSPACE_ID, Config, Environment, PathOptions},
    domain::{
        AgentId, Attachment, Channel, ChannelId, ChannelKind, ChannelName, ChatAddress, IncomingMessage, MessageId,
        OutgoingMessage, Reaction, SessionHandle, SessionOrigin, ThreadId, ToolCall, TurnError, User, UserId,
        WorkspaceId,
    },
    github::GitHubClient,
    launcher::Launchers,
    orchestrator::{Engine, EngineHandle, Services, StatelessHostGate, run_critical_task, spawn_worker},
    ports::{
        AgentEvent, Agents, Chat, ChatResult, MessageChunk, Priority, Prompt, SearchWindow, Session, SessionSpec,
        TurnChannels, TurnOutput,
    },
    repo::RepoService,
    rules::parse::parse_command_line,
    secrets::Redactor,
    store::Store,
};
use tokio::sync::{oneshot, watch};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::{
    on_every_platform,
    support::{
        FakePlatform, Setup, assert_contains,
        binary::EXECUTABLE,
        observable::Observable,
        project::{Project, write_file},
    },
};

on_every_platform!(poller_continues_after_store_error);

async fn poller_continues_after_store_error(chat: FakePlatform) {
    let setup = Setup::new(chat).await.with_github_token().with_config("github.poll_seconds = 0.05");
    let harness = setup.start_harness().await;
    let task = harness.assign_task("142").await;
    let _builder = harness.wait_for_builder_turn(&task).await;

    // Only the poller loads this row, because it is not a task and has no address.
    let mut database = harness.open_database().await;
    let insert_sql = "INSERT INTO threads (id, workspace, project, running, watched, active_at, data)
                      VALUES (-1, 'none', 'web', 0, 1, 0, 'invalid JSON')";
    sqlx::query(insert_sql).execute(&mut database).await.unwrap();
    assert_contains(&harness.process.wait_for_log("cannot poll GitHub").await, "the database is damaged");
    sqlx::query("DELETE FROM threads WHERE id = -1").execute(&mut database).await.unwrap();

    harness.github.close_issue(142, "not_planned");
    harness.expect_summary(&task, "🚫 #142").await;
}

#[tokio::test]
async fn worker_restarts_after_panic() {
    let start_count = Observable::<u32>::default();
    spawn_worker("the worker", &CancellationToken::new(), start_count.clone(), async |start_count| {
        start_count.update_state(|count| *count += 1);
        panic!("injected");
    });
    start_count.wait_until("a restart", |count| (*count == 2).then_some(())).await;
}

#[tokio::test]
async fn critical_task_panic_triggers_shutdown() {
    let shutdown = CancellationToken::new();
    let error = run_critical_task("the engine", &shutdown, async { panic!("injected") }).await.unwrap_err();
    assert_contains(&format!("{error:#}"), "the engine panicked: an internal error in threadcrew (injected)");
    assert!(shutdown.is_cancelled());
}

#[tokio::test]
async fn turn_panic_pauses_task_and_discards_reviewer_changes() {
    let engine = InProcessEngine::start(PanicSite::Review).await;
    engine.wait_for_message(&format!("qa was stopped by {PANIC_DESCRIPTION}")).await;
    assert_contains(&engine.run_command("tasks").await, "T1 needs you");
    let checkout = engine.ports.checkout.read_state(Clone::clone);
    assert!(checkout.join("builder.txt").exists() && !checkout.join("qa.txt").exists());
    engine.continue_until_review().await;
}

#[tokio::test]
async fn checkout_job_panic_pauses_task() {
    let engine = InProcessEngine::start(PanicSite::Check).await;
    engine.wait_for_message(PANIC_DESCRIPTION).await;
    assert_contains(&engine.run_command("tasks").await, "T1 needs you");
    engine.continue_until_review().await;
}

#[tokio::test]
async fn effect_panic_fails_only_that_effect() {
    let engine = InProcessEngine::start(PanicSite::BuilderResponse).await;
    engine.wait_for_message(PANIC_DESCRIPTION).await;
    engine.continue_until_review().await;
    engine.wait_for_message("builder has finished").await;
}

const SECRET: &str = "made-up-secret";
const PANIC_DESCRIPTION: &str = "an internal error in threadcrew (injected with [secret])";

struct InProcessEngine {
    handle: EngineHandle,
    ports: Arc<PanickingPorts>,
    _shutdown_guard: DropGuard,
    _directory: TempDir,
}

impl InProcessEngine {
    /// Starts the engine with one turn slot, and assigns the task T1.
    async fn start(panic_site: PanicSite) -> Self {
        let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        Project::create(directory.path());
        let config_file = directory.path().join("threadcrew.toml");
        write_file(
            &config_file,
            "runtime = 'unused'\nruntimes.unused = { command = ['false'], launcher = 'local' }\n\
             projects.web = { path = 'web', check = 'true' }\nlimits.concurrent_turns = 1",
        );
        let redactor = Redactor::default();
        redactor.add_secret(SECRET);
        let paths =
            PathOptions { config_file: Some(config_file), state_directory: Some(directory.path().join("state")) };
        let environment = Environment::from_env_file(directory.path(), &redactor).unwrap();
        let config = Config::load_with_environment(&paths, &environment).unwrap();

        let store = Store::open(&config.state_directory).await.unwrap();
        let launchers =
            Launchers::start(&config, &redactor, EXECUTABLE.as_ref(), StatelessHostGate::new(&config.settings))
                .await
                .unwrap();
        let (engine, handle) = Engine::new(store, watch::channel(Arc::new(config.settings.clone())).1).await.unwrap();
        let ports = Arc::new(PanickingPorts {
            panic_site,
            has_panicked: AtomicBool::default(),
            messages: Observable::default(),
            checkout: Observable::default(),
        });
        let services = Services {
            chats: [(WorkspaceId::new(BOARD_WORKSPACE_ID), ports.clone() as Arc<dyn Chat>)].into(),
            agents: Arc::new(PanickingAgents(ports.clone())),
            checkouts: RepoService::new(&config, launchers, redactor.clone()),
            forge: Arc::new(GitHubClient::new(config.github.clone())),
            redactor,
            attachments_dir: config.state_directory.join("attachments"),
        };
        let shutdown = CancellationToken::new();
        tokio::spawn(engine.run_event_loop(services, shutdown.clone()));
        let engine = InProcessEngine { handle, ports, _shutdown_guard: shutdown.drop_guard(), _directory: directory };
        assert_contains(&engine.run_command("assign add a dark theme").await, "T1");
        engine
    }

    async fn run_command(&self, line: &str) -> String {
        let user = User { id: UserId::new("ana"), name: "ana".to_owned(), roles: Vec::new(), is_owner: true };
        let reply = self.handle.run_command(parse_command_line(line).unwrap(), user, None, None).await;
        reply.message.text.to_plain(ChatAddress::to_key)
    }

    async fn wait_for_message(&self, expected_text: &str) {
        let find_message =
            |messages: &Vec<String>| messages.iter().any(|text| text.contains(expected_text)).then_some(());
        self.ports.messages.wait_until(expected_text, find_message).await;
    }

    async fn continue_until_review(&self) {
        self.run_command("continue T1").await;
        self.wait_for_message("qa has finished").await;
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PanicSite {
    BuilderResponse,
    Check,
    Review,
}

/// A chat that records the messages sent to it, and the state that it shares with the agents.
struct PanickingPorts {
    panic_site: PanicSite,
    has_panicked: AtomicBool,
    messages: Observable<Vec<String>>,
    checkout: Observable<PathBuf>,
}

impl PanickingPorts {
    fn panic_once_at(&self, site: PanicSite) {
        if site == self.panic_site && !self.has_panicked.swap(true, Ordering::Relaxed) {
            panic!("injected with {SECRET}");
        }
    }
}

struct PanickingAgents(Arc<PanickingPorts>);

#[async_trait]
impl Agents for PanickingAgents {
    async fn open_session(&self, spec: SessionSpec) -> Result<Box<dyn Session>, TurnError> {
        Ok(Box::new(PanickingSession { ports: self.0.clone(), spec }))
    }

    fn get_open_allowance(&self, _: ThreadId, _: &threadcrew::domain::AgentId) -> Option<f64> {
        None
    }

    async fn terminate_commands(&self, _: ThreadId) {
        self.0.panic_once_at(PanicSite::Check);
    }

    async fn close_sessions(&self, _: ThreadId) {}
}

struct PanickingSession {
    ports: Arc<PanickingPorts>,
    spec: SessionSpec,
}

#[async_trait]
impl Session for PanickingSession {
    fn get_handle(&self) -> SessionHandle {
        SessionHandle::new("session")
    }

    fn get_origin(&self) -> SessionOrigin {
        SessionOrigin::Created
    }

    async fn run_turn(self: Box<Self>, _: Prompt, channels: TurnChannels) -> Result<TurnOutput, TurnError> {
        let (agent, working_directory) = (self.spec.agent.id.as_str(), &self.spec.working_directory);
        let cwd = working_directory.target.to_source_path(&working_directory.cwd);
        if agent == "builder" {
            self.ports.checkout.update_state(|checkout| checkout.clone_from(&cwd));
        }
        if working_directory.target.is_task {
            write_file(&cwd.join(format!("{agent}.txt")), "changed\n");
        }
        if agent == "qa" {
            self.ports.panic_once_at(PanicSite::Review);
        } else if agent == "builder" {
            let (outcome_sender, outcome) = oneshot::channel();
            let call = ToolCall::InboxComplete { result: "Done.".to_owned() };
            channels.events.send(AgentEvent::Tool(Box::new(call), outcome_sender)).await.unwrap();
            outcome.await.unwrap().unwrap();
        }
        Ok(TurnOutput {
            response: format!("{agent} has finished"),
            end: threadcrew::ports::PromptEnd::Completed,
            prompt_discarded: false,
        })
    }
}

#[async_trait]
impl Chat for PanickingPorts {
    async fn render_message(&self, message: &OutgoingMessage) -> ChatResult<Vec<MessageChunk>> {
        Ok(vec![MessageChunk { text: message.text.to_plain(ChatAddress::to_key), ..MessageChunk::default() }])
    }

    async fn send_message(&self, _: &ChatAddress, chunk: &MessageChunk, _: &str) -> ChatResult<MessageId> {
        if chunk.text.contains("builder has finished") {
            self.panic_once_at(PanicSite::BuilderResponse);
        }
        self.messages.update_state(|messages| messages.push(chunk.text.clone()));
        Ok(MessageId::new(self.messages.read_state(Vec::len)))
    }

    async fn find_sent_message(
        &self,
        _: &ChatAddress,
        _: &MessageChunk,
        _: &str,
        _: &SearchWindow,
    ) -> ChatResult<Option<MessageId>> {
        Ok(None)
    }

    async fn edit_message(&self, _: &ChatAddress, _: &MessageId, _: &MessageChunk, _: Priority) -> ChatResult<()> {
        Ok(())
    }

    async fn delete_message(&self, _: &ChatAddress, _: &MessageId, _: Option<&AgentId>) -> ChatResult<()> {
        Ok(())
    }

    async fn add_reaction(&self, _: &ChatAddress, _: &MessageId, _: Reaction) -> ChatResult<()> {
        Ok(())
    }

    async fn open_thread(&self, _: &ChatAddress, _: &str) -> ChatResult<()> {
        Ok(())
    }

    async fn rename_thread(&self, _: &ChatAddress, _: &str) -> ChatResult<()> {
        Ok(())
    }

    async fn send_typing(&self, _: &ChatAddress, _: &AgentId) {}

    async fn wait_for_capacity(&self, _: &ChatAddress, _: Option<&AgentId>) {}

    async fn fetch_history(&self, _: &ChatAddress, _: &MessageId) -> ChatResult<Vec<IncomingMessage>> {
        Ok(Vec::new())
    }

    async fn find_channel(&self, _: &ChannelName, _: Option<&ChannelId>) -> ChatResult<Channel> {
        Ok(Channel { id: ChannelId::new("general"), name: "general".to_owned(), kind: ChannelKind::Public })
    }

    async fn download_attachment(&self, _: &Attachment) -> ChatResult<Vec<u8>> {
        Ok(Vec::new())
    }

    async fn get_permalink(&self, address: &ChatAddress) -> ChatResult<String> {
        Ok(address.to_key())
    }
}
