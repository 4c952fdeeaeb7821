//! Supervises a running turn: handles the agent's tool calls and permission requests, and measures its working time.

use std::{
    collections::{HashMap, HashSet},
    path::Path,
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, mpsc, oneshot, watch},
    time::Instant,
};

use super::{JobContext, PermissionReceiver, PermissionUpdate};
use crate::{
    domain::{Action, JobEvent, Project, RequestId, ToolCall, ToolOutcome, TurnError},
    panic_safety::catch_panic,
    ports::{Activity, AgentEvent, Prompt, Session, TurnChannels, TurnOutput, WorkingDirectory},
};

pub(super) struct TurnSupervisor<'a> {
    context: &'a JobContext,
    project: &'a Project,
    working_directory: &'a WorkingDirectory,
    /// Released while `requests_awaiting_user` is not empty. `stopwatch` is paused during that time.
    slot: Option<OwnedSemaphorePermit>,
    stopwatch: Stopwatch,
    pending_permissions: HashMap<RequestId, oneshot::Sender<bool>>,
    /// The keys of `pending_permissions` that the rules did not decide automatically.
    requests_awaiting_user: HashSet<RequestId>,
    request_count: u32,
}

impl<'a> TurnSupervisor<'a> {
    pub fn new(
        context: &'a JobContext,
        project: &'a Project,
        working_directory: &'a WorkingDirectory,
        slot: OwnedSemaphorePermit,
    ) -> Self {
        TurnSupervisor {
            context,
            project,
            working_directory,
            slot: Some(slot),
            stopwatch: Stopwatch::default(),
            pending_permissions: HashMap::new(),
            requests_awaiting_user: HashSet::new(),
            request_count: 0,
        }
    }

    pub fn get_working_time(&self) -> Duration {
        self.stopwatch.get_elapsed_time()
    }

    /// Runs one prompt. A turn has another prompt after each renewal of its allowance.
    pub async fn run_prompt(
        &mut self,
        session: Box<dyn Session>,
        prompt: Prompt,
        activity: watch::Sender<Activity>,
        permission_receiver: &mut PermissionReceiver,
        remaining_time: Option<Duration>,
        stall_timeout: Option<Duration>,
    ) -> Result<TurnOutput, TurnError> {
        // The permission requests of the previous prompt ended with it.
        self.pending_permissions.clear();
        self.requests_awaiting_user.clear();
        if self.slot.is_none() {
            self.slot = self.context.acquire_turn_slot().await;
        }
        self.stopwatch.resume_timing();
        let (events, event_receiver) = mpsc::channel(16);
        let cancellation = self.context.cancellation.child_token();
        let turn_future = session
            .run_turn(prompt, TurnChannels { events, activity, cancellation: cancellation.clone(), stall_timeout });
        let context = self.context;
        let event_loop = async {
            // A panic drops both, so the agent is cancelled and `turn_future` never waits for channel capacity.
            let (mut event_receiver, cancellation_guard) = (event_receiver, cancellation.drop_guard_ref());
            loop {
                let timeout = remaining_time
                    .filter(|_| self.requests_awaiting_user.is_empty())
                    .map(|limit| limit.saturating_sub(self.stopwatch.get_elapsed_time()));
                tokio::select! {
                    event = event_receiver.recv() => match event {
                        Some(event) => self.handle_agent_event(event).await,
                        None => break,
                    },
                    Some((request, update)) = permission_receiver.recv() => match update {
                        PermissionUpdate::AwaitingUser => self.await_user(request),
                        PermissionUpdate::Resolved { allow } => self.resolve_permission(request, allow).await,
                    },
                    () = tokio::time::sleep(timeout.unwrap_or_default()), if timeout.is_some() && !cancellation.is_cancelled() => cancellation.cancel(),
                }
            }
            cancellation_guard.disarm();
        };
        // The event sender is dropped when `turn_future` completes, so `event_loop` handles every event before this
        // returns.
        let (output, event_loop_result) = tokio::join!(turn_future, catch_panic(event_loop));
        self.stopwatch.pause_timing();
        event_loop_result.map_err(|panic| context.make_panic_error(&panic)).and(output)
    }

    async fn handle_agent_event(&mut self, event: AgentEvent) {
        match event {
            AgentEvent::CostTotalDecreased(usd) => self.context.report_event(JobEvent::CostTotalDecreased(usd)).await,
            AgentEvent::UsageReported(usage) => self.context.report_event(JobEvent::UsageReported(usage)).await,
            // The send fails if the agent abandoned the call, in which case the outcome is not needed.
            AgentEvent::Tool(call, outcome_sender) => drop(outcome_sender.send(self.submit_tool_call(*call).await)),
            AgentEvent::ShareFile(path, outcome_sender) => drop(outcome_sender.send(self.share_file(&path).await)),
            AgentEvent::Permission(mut action, response_sender) => {
                if let Action::Run { command: detail }
                | Action::Edit { diff: detail, .. }
                | Action::Fetch { detail, .. }
                | Action::Other { detail, .. } = &mut *action
                {
                    self.context.services.redactor.redact_text(detail);
                }
                self.request_count += 1;
                self.pending_permissions.insert(RequestId(self.request_count), response_sender);
                let runtime = self.working_directory.target.runtime.clone();
                self.context.report_event(JobEvent::Permission(RequestId(self.request_count), *action, runtime)).await;
            }
        }
    }

    fn await_user(&mut self, request: RequestId) {
        if !self.pending_permissions.contains_key(&request) {
            return;
        }
        self.requests_awaiting_user.insert(request);
        self.slot = None;
        self.stopwatch.pause_timing();
    }

    async fn resolve_permission(&mut self, request: RequestId, allow: bool) {
        let Some(response_sender) = self.pending_permissions.remove(&request) else { return };
        if self.requests_awaiting_user.remove(&request) && self.requests_awaiting_user.is_empty() {
            self.slot = self.context.acquire_turn_slot().await;
            self.stopwatch.resume_timing();
        }
        let _ = response_sender.send(allow);
    }

    async fn submit_tool_call(&self, mut call: ToolCall) -> ToolOutcome {
        call.collect_text_mut().into_iter().for_each(|text| self.context.services.redactor.redact_text(text));
        let outcome =
            Box::pin(self.context.engine.submit_request(Some(self.context.wrap_event(JobEvent::Tool(call))), None))
                .await;
        outcome.ok().flatten().unwrap_or_else(|| Err("This turn has ended.".to_owned()))
    }

    async fn share_file(&self, path: &Path) -> ToolOutcome {
        let file = self
            .context
            .services
            .checkouts
            .read_file(self.project, self.working_directory, path)
            .await
            .map_err(|error| error.message)?;
        self.submit_tool_call(ToolCall::ShareFile(file)).await
    }
}

/// Measures working time, which excludes time spent waiting for a user.
#[derive(Default)]
struct Stopwatch {
    accumulated: Duration,
    running_since: Option<Instant>,
}

impl Stopwatch {
    fn get_elapsed_time(&self) -> Duration {
        self.accumulated + self.running_since.map(|since| since.elapsed()).unwrap_or_default()
    }

    fn pause_timing(&mut self) {
        *self = Stopwatch { accumulated: self.get_elapsed_time(), running_since: None };
    }

    fn resume_timing(&mut self) {
        self.running_since.get_or_insert_with(Instant::now);
    }
}
