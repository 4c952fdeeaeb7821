//! In-memory fakes of the store, the chat platform and the workers.

use std::collections::{BTreeMap, VecDeque};

use super::github::{ASSIGN_LABEL, GitHubModel, find_issue_thread};
use crate::{
    domain::*,
    rules::{decide, plan_queries},
};

pub const AGENTS: [(&str, Role); 5] = [
    ("lead", Role::Orchestrator),
    ("builder", Role::Builder),
    ("qa", Role::Reviewer),
    ("architect", Role::Advisor),
    ("coder", Role::Builder),
];

pub fn build_settings() -> Settings {
    let build_agent = |(name, role): (&str, Role)| Agent {
        id: AgentId::new(name),
        role,
        description: String::new(),
        persona: String::new(),
        runtime: RuntimeId::new(if name == "coder" { "other" } else { "any" }),
        is_sandboxed: false,
        model: None,
        permissions: Permissions::Ask,
        fallback: (name == "builder").then(|| AgentId::new("coder")),
    };
    let project = Project {
        id: ProjectId::new("web"),
        path: "web".into(),
        github: Some("acme/web".into()),
        can_publish: false,
        base: None,
        setup: None,
        copy: Vec::new(),
        cache: Vec::new(),
        allowed_hosts: Vec::new(),
        host_ports: Vec::new(),
        network: Default::default(),
        check: Some("test".into()),
        max_tasks: 2,
        label: Some(ASSIGN_LABEL.into()),
        channels: Vec::new(),
    };
    let workspace = Workspace { allow_bots: AllowBots::Mentions, ..Workspace::DEFAULT };
    Settings {
        confined_runtimes: Default::default(),
        agents: AGENTS.map(build_agent).into(),
        projects: vec![project],
        workspaces: [(WorkspaceId::new("chat"), workspace)].into(),
        default_workspace: WorkspaceId::new("chat"),
        limits: Limits::default(),
        reset: SessionResetPolicy::Never,
        schedules: Vec::new(),
        timezone: TimeZone::UTC,
        prompts: BTreeMap::new(),
    }
}

/// Only the user `ana` is an owner, and therefore authorized.
pub fn build_user(name: &str) -> User {
    User { id: UserId::new(name), name: name.into(), roles: Vec::new(), is_owner: name == "ana" }
}

pub fn build_chat_context(thread: Option<&Thread>) -> ChatContext {
    let channel = Channel { id: ChannelId::new("general"), name: "general".into(), kind: ChannelKind::Public };
    ChatContext {
        workspace: WorkspaceId::new("chat"),
        channel,
        thread: thread.and_then(|thread| thread.address.clone()?.thread),
    }
}

/// The first thread that a test creates.
pub const THREAD: ThreadId = ThreadId(1);

/// Returns a state in which the builder's first turn is running in [`THREAD`].
pub fn start_task() -> TestState {
    let mut state = TestState::new();
    state.send_owner_message(None, "@builder dark mode");
    state.flush_outbox();
    state.send_job_event(THREAD, JobEvent::Finished(JobResult::Prepared { notice: None }));
    state
}

pub struct TestState {
    pub settings: Settings,
    pub global_state: GlobalState,
    pub github: GitHubModel,
    pub now: Time,
    /// The time between sending a message and receiving it.
    pub message_delay: chrono::TimeDelta,
    pub threads: BTreeMap<ThreadId, Thread>,
    pub jobs: BTreeMap<ThreadId, Job>,
    pub outbox: VecDeque<(Option<ThreadId>, Effect)>,
    /// All decisions, oldest first.
    pub decisions: Vec<Decision>,
    last_message_id: u32,
}

impl TestState {
    pub fn new() -> TestState {
        TestState {
            settings: build_settings(),
            global_state: GlobalState::default(),
            github: GitHubModel::new(),
            now: "2027-01-04T08:00:00Z".parse().unwrap(),
            message_delay: chrono::TimeDelta::zero(),
            threads: BTreeMap::new(),
            jobs: BTreeMap::new(),
            outbox: VecDeque::new(),
            decisions: Vec::new(),
            last_message_id: 0,
        }
    }

    pub fn apply_event(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let thread = match plan_queries(&event, &self.global_state, &self.settings, self.now).selector {
                ThreadSelector::Thread(id) => self.threads.get(&id),
                ThreadSelector::Address(address) => self.threads.values().find(|thread| {
                    thread.address.as_ref() == Some(&address) && thread.chat_status != ChatThreadStatus::Deleted
                }),
                ThreadSelector::Issue(_, issue) => find_issue_thread(&self.threads, issue),
                _ => None,
            };
            let decision = decide(
                event,
                thread.cloned(),
                &mut self.global_state,
                &QueryResults::default(),
                &self.settings,
                self.now,
            );
            let id = decision.thread.as_ref().map(|thread| thread.id);
            self.threads.extend(id.zip(decision.thread.clone()));
            self.outbox.extend(decision.effects.iter().map(|effect| (id, effect.clone())));
            for signal in &decision.signals {
                if let Signal::Start(job) = signal {
                    assert!(
                        self.jobs.insert(job.thread, job.clone()).is_none(),
                        "a thread started two concurrent jobs"
                    );
                }
            }
            events.extend(decision.follow_up_events.clone());
            self.decisions.push(decision);
        }
    }

    fn allocate_message_id(&mut self) -> MessageId {
        self.last_message_id += 1;
        MessageId::new(self.last_message_id)
    }

    pub fn send_message(&mut self, author: Author, thread: Option<ThreadId>, text: &str) {
        let message = IncomingMessage {
            id: self.allocate_message_id(),
            origin: build_chat_context(thread.map(|id| &self.threads[&id])),
            author,
            sent_at: self.now - self.message_delay,
            text: text.into(),
            mentions_bot: false,
            mentioned_user: None,
            leading_mention: if text.starts_with("@bo ") { LeadingMention::OtherUser } else { LeadingMention::None },
            reply_to: None,
            attachments: Vec::new(),
        };
        self.apply_event(Event::MessageReceived(Box::new(message)));
    }

    pub fn send_owner_message(&mut self, thread: Option<ThreadId>, text: &str) {
        self.send_message(Author::User(build_user("ana")), thread, text);
    }

    /// Executes the effects in the outbox, including those that they cause, until it is empty.
    pub fn flush_outbox(&mut self) {
        while let Some((thread, effect)) = self.outbox.pop_front() {
            let event = match effect {
                Effect::ResolveAssignment(assignment) => {
                    let issue = match assignment.source {
                        TaskSource::Issue(number) => Some(self.github.fetch_issue(number)),
                        TaskSource::Description { .. } => None,
                    };
                    let base = TaskBase { branch: BranchName::parse("main").unwrap(), default_branch: None };
                    self.apply_event(Event::AssignmentResolved(assignment, Ok((issue, base))));
                    continue;
                }
                Effect::OpenThread { .. } => ChatEvent::ThreadOpened(Ok(())),
                Effect::ReadHistory { .. } => ChatEvent::History(Vec::new()),
                Effect::Post { message, kind, .. } => {
                    let channel = Some(build_chat_context(None).channel);
                    ChatEvent::Posted { kind, author: message.author, message_id: self.allocate_message_id(), channel }
                }
                _ => continue,
            };
            thread.into_iter().for_each(|id| self.apply_event(Event::InThread(id, ThreadEvent::Chat(event.clone()))));
        }
    }

    pub fn send_job_event(&mut self, thread_id: ThreadId, event: JobEvent) {
        let job_id = self.jobs[&thread_id].id;
        if matches!(event, JobEvent::Finished(_)) {
            self.jobs.remove(&thread_id);
        }
        self.apply_event(Event::InThread(thread_id, ThreadEvent::Job(job_id, event)));
    }

    pub fn respond_as_agent(&mut self, thread_id: ThreadId, response_text: &str) {
        self.send_job_event(thread_id, JobEvent::Started(SessionHandle::new("session"), SessionOrigin::Resumed));
        let result = TurnResult { response: response_text.into(), prompted: true, ..TurnResult::default() };
        self.send_job_event(thread_id, JobEvent::Finished(JobResult::Turn(result)));
    }

    /// Round-trips the persistent state through JSON, and restarts the running jobs.
    pub fn simulate_restart(&mut self) {
        let serialized =
            serde_json::to_string(&(&self.global_state, self.threads.values().collect::<Vec<_>>(), &self.outbox));
        let threads: Vec<Thread>;
        (self.global_state, threads, self.outbox) = serde_json::from_str(&serialized.unwrap()).unwrap();
        self.threads = threads.into_iter().map(|thread| (thread.id, thread)).collect();
        self.github.labelled_issues.clear();
        for thread in std::mem::take(&mut self.jobs).into_keys() {
            self.apply_event(Event::InThread(thread, ThreadEvent::Restarted));
        }
        self.apply_event(Event::ScheduleTick);
    }

    /// Advances the clock by `seconds`, which may be negative, and fires the timers that are due.
    pub fn advance_clock(&mut self, seconds: i64) {
        self.now += chrono::TimeDelta::seconds(seconds);
        let due_threads = self
            .threads
            .values()
            .filter(|thread| thread.active_at > self.now || thread.due_at.is_some_and(|time| time <= self.now));
        for id in due_threads.map(|thread| thread.id).collect::<Vec<_>>() {
            self.apply_event(Event::InThread(id, ThreadEvent::Reevaluate));
        }
        self.apply_event(Event::ScheduleTick);
    }

    pub fn list_turns(&self) -> Vec<&TurnSpec> {
        self.decisions.iter().flat_map(list_started_turns).collect()
    }

    pub fn count_messages_containing(&self, substring: &str) -> usize {
        self.decisions.iter().flat_map(list_posted_messages).filter(|(_, _, text)| text.contains(substring)).count()
    }
}

pub fn list_started_turns(decision: &Decision) -> impl Iterator<Item = &TurnSpec> {
    decision.signals.iter().filter_map(|signal| match signal {
        Signal::Start(Job { spec: JobSpec::Turn(turn_spec), .. }) => Some(turn_spec.as_ref()),
        _ => None,
    })
}

pub fn list_posted_messages(decision: &Decision) -> impl Iterator<Item = (&Destination, &OutgoingMessage, String)> {
    decision.effects.iter().filter_map(|effect| match effect {
        Effect::Post { destination, message, .. } => {
            Some((destination, message, message.text.to_plain(ChatAddress::to_key)))
        }
        _ => None,
    })
}
