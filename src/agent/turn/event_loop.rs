//! The event loop of a turn: handles the agent's updates, tool calls and permission requests.

use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio::sync::{mpsc, oneshot};

use super::{
    outcome::StreamedOutput, permission, response::ResponseBuffer, stall_detector::StallDetector,
    tool_calls::OpenToolCalls,
};
use crate::{
    agent::{
        acp::{PermissionRequest, ToolCallUpdate, Update},
        process::AgentProcess,
        session_events::SessionEvent,
    },
    domain::{Action, Usage},
    launcher::Launcher,
    ports::{AgentEvent, TurnChannels, WorkingDirectory},
};

/// A tool call's id and the action that was approved for it.
type Approval = (String, Action);

pub struct TurnEventLoop<'a> {
    events: mpsc::UnboundedReceiver<SessionEvent>,
    channels: &'a TurnChannels,
    working_directory: &'a WorkingDirectory,
    launcher: &'a dyn Launcher,
    process: &'a AgentProcess,
    /// Whether the latest permission request was denied.
    is_denied: &'a AtomicBool,
    /// The latest permission request, if it was approved. opencode sends two requests for a call that accesses a path
    /// outside its `cwd`.
    last_approval: Option<Approval>,
    response: ResponseBuffer,
    tool_calls: OpenToolCalls,
    stall_detector: StallDetector,
    has_model_failed: bool,
    /// Pending sends to the orchestrator. They are polled concurrently, so a busy orchestrator never blocks this loop.
    pending_sends: FuturesUnordered<BoxFuture<'a, ()>>,
    /// Permission requests that await a decision. Dropping a future cancels its request.
    pending_permissions: FuturesUnordered<BoxFuture<'a, Option<Approval>>>,
}

impl<'a> TurnEventLoop<'a> {
    pub fn new(
        events: mpsc::UnboundedReceiver<SessionEvent>,
        channels: &'a TurnChannels,
        working_directory: &'a WorkingDirectory,
        launcher: &'a dyn Launcher,
        process: &'a AgentProcess,
        is_denied: &'a AtomicBool,
    ) -> Self {
        TurnEventLoop {
            events,
            channels,
            working_directory,
            launcher,
            process,
            is_denied,
            last_approval: None,
            response: ResponseBuffer::default(),
            tool_calls: OpenToolCalls::default(),
            stall_detector: StallDetector::new(channels.stall_timeout),
            has_model_failed: false,
            pending_sends: FuturesUnordered::new(),
            pending_permissions: FuturesUnordered::new(),
        }
    }

    /// Handles events until `prompt_future` completes. Returns `None` if the turn is stopped or stalls first.
    pub async fn run_until_complete<T>(&mut self, mut prompt_future: impl Future<Output = T> + Unpin) -> Option<T> {
        loop {
            tokio::select! {
                biased;
                () = self.channels.cancellation.cancelled() => return None,
                result = &mut prompt_future => return Some(result),
                Some(()) = self.pending_sends.next() => {}
                Some(approval) = self.pending_permissions.next() => {
                    self.last_approval = approval;
                    self.stall_detector.reset_timer();
                }
                Some(event) = self.events.recv() => self.handle_event(event),
                () = self.stall_detector.wait_for_next_sample(), if self.pending_permissions.is_empty() => {
                    let cpu_time = self.process.measure_cpu_time(&self.working_directory.cwd).await;
                    let has_stalled = self.stall_detector.check_for_stall(cpu_time, self.tool_calls.has_open_calls());
                    if has_stalled && self.events.is_empty() {
                        return None;
                    }
                }
            }
        }
    }

    /// Handles events after a cancel until `prompt_future` completes. All permission requests are cancelled.
    pub async fn drain_after_cancel<T>(&mut self, mut prompt_future: impl Future<Output = T> + Unpin) -> T {
        loop {
            self.pending_permissions.clear();
            tokio::select! {
                biased;
                result = &mut prompt_future => return result,
                Some(()) = self.pending_sends.next() => {}
                Some(event) = self.events.recv() => self.handle_event(event),
            }
        }
    }

    pub fn report_token_usage(&mut self, token_count: u64) {
        if token_count > 0 {
            self.send_event(AgentEvent::UsageReported(Usage { tokens: token_count, ..Usage::default() }));
        }
    }

    /// Handles the remaining events, and returns what the agent streamed during the turn.
    pub async fn finish_turn(mut self) -> StreamedOutput {
        self.events.close();
        while let Ok(event) = self.events.try_recv() {
            self.handle_event(event);
        }
        // Poll once, so that a permission request that the agent did not wait for is still reported: its action was not
        // performed.
        while let Some(Some(_)) = self.pending_permissions.next().now_or_never() {}
        self.pending_permissions.clear();
        while self.pending_sends.next().await.is_some() {}
        StreamedOutput { response: self.response, has_model_failed: self.has_model_failed }
    }

    fn handle_event(&mut self, event: SessionEvent) {
        self.stall_detector.reset_timer();
        match event {
            SessionEvent::Update(Update::TextChunk(chunk)) => self.response.push_chunk(&chunk),
            SessionEvent::Update(Update::ToolCall(update)) => self.handle_tool_call_update(*update),
            SessionEvent::Update(Update::PlanStep(step)) => {
                self.channels.activity.send_modify(|activity| activity.step = step)
            }
            SessionEvent::Update(Update::ModelFailed) => self.has_model_failed = true,
            SessionEvent::Update(Update::TotalCost(_) | Update::Other) => {}
            SessionEvent::Agent(agent_event) => self.send_event(agent_event),
            SessionEvent::Permission(request) => self.handle_permission_request(*request),
        }
    }

    fn handle_tool_call_update(&mut self, update: ToolCallUpdate) {
        // Only a new call starts a paragraph, because a background call can finish in the middle of a sentence.
        if !self.tool_calls.is_open(&update.id) {
            self.response.record_tool_call();
        }
        let call = self.tool_calls.merge_update(update);
        if let Some(description) = call.describe_activity(self.working_directory).filter(|_| !call.is_finished) {
            self.channels
                .activity
                .send_if_modified(|activity| activity.description.replace(description) != activity.description);
        }
    }

    fn send_event(&mut self, event: AgentEvent) {
        self.pending_sends.push(self.channels.events.send(event).map(drop).boxed());
    }

    fn handle_permission_request(&mut self, mut request: PermissionRequest) {
        self.response.record_tool_call();
        let update = ToolCallUpdate { is_finished: false, ..std::mem::take(&mut request.call) };
        let call = self.tool_calls.merge_update(update).into_owned();
        let TurnEventLoop { channels, working_directory, launcher, process, is_denied, .. } = *self;
        let last_approval = self.last_approval.take();
        self.pending_permissions.push(Box::pin(async move {
            let action = permission::classify_tool_call(&call, process.preset, working_directory, launcher).await;
            let requested_approval = Some((call.id, action.clone()));
            let is_allowed = requested_approval == last_approval || {
                let (sender, receiver) = oneshot::channel();
                let _ = channels.events.send(AgentEvent::Permission(Box::new(action), sender)).await;
                receiver.await.unwrap_or(false)
            };
            is_denied.store(!is_allowed, Ordering::Relaxed);
            request.send_decision(is_allowed);
            requested_approval.filter(|_| is_allowed)
        }));
    }
}
