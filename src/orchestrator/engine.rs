//! The single event loop that makes all decisions. It never awaits the network or a subprocess, so one chat thread
//! cannot block another.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use chrono::Utc;
use tokio::sync::{mpsc, watch};
use tokio_util::sync::CancellationToken;

use super::{
    EngineHandle, Services,
    handle::EngineRequest,
    jobs::{JobRunner, PermissionUpdate},
    outbox::Outbox,
    pending_replies::ReplyMessage,
};
use crate::{
    domain::{Event, GlobalState, Reply, ReplyTo, Settings, Signal, ThreadEvent, Time, ToolOutcome},
    rules,
    store::{Result, Store, StoredEffect, Transaction},
};

/// Events that arrive during one commit are batched into the next, which amortizes the fsync cost under load.
const MAX_BATCH_SIZE: usize = 64;
/// Timers do not advance while the system is suspended, so a long sleep rechecks the wall clock at this interval.
const MAX_SLEEP_DURATION: Duration = Duration::from_mins(1);

pub struct Engine {
    handle: EngineHandle,
    requests: mpsc::Receiver<EngineRequest>,
    changes: watch::Sender<()>,
    global_state: GlobalState,
    /// A lower bound for the earliest `Thread::due_at`.
    next_due_at: Option<Time>,
    /// The latest reading of the system clock. An earlier reading means that the clock has moved backward.
    latest_time: Time,
}

/// The effects and signals to dispatch after a transaction commits.
#[derive(Default)]
struct CommitOutput {
    effects: Vec<StoredEffect>,
    signals: Vec<Signal>,
    state_changed: bool,
}

impl Engine {
    pub async fn new(store: Store, settings: watch::Receiver<Arc<Settings>>) -> Result<(Engine, EngineHandle)> {
        let (request_sender, requests) = mpsc::channel(MAX_BATCH_SIZE * 4);
        let (changes, change_receiver) = watch::channel(());
        let (global_state, next_due_at) = (store.load_global_state().await?, store.find_next_due_time().await?);
        let handle = EngineHandle {
            store,
            settings,
            requests: request_sender,
            changes: change_receiver,
            pending_replies: Default::default(),
            health: Default::default(),
        };
        Ok((
            Engine { handle: handle.clone(), requests, changes, global_state, next_due_at, latest_time: Utc::now() },
            handle,
        ))
    }

    /// Resumes the work of the previous process, then runs until `shutdown` fires or the store fails. In both cases it
    /// exits without cleanup, and the next start runs crash recovery.
    pub async fn run_event_loop(mut self, services: Services, shutdown: CancellationToken) -> Result<()> {
        let services = Arc::new(services);
        let worker_shutdown = shutdown.child_token();
        let _shutdown_guard = worker_shutdown.clone().drop_guard();
        let outbox = Outbox::new(self.handle.clone(), services.clone(), worker_shutdown.clone());
        let jobs = JobRunner::new(self.handle.clone(), services, worker_shutdown);

        outbox.resume_effects(self.handle.store.list_pending_effects().await?);
        let mut internal_events = self.collect_startup_events().await?;
        let mut batch = Vec::new();
        loop {
            let (output, outcomes) = self.commit_batch(internal_events, &mut batch).await?;
            internal_events = self.dispatch_outputs(output, &outbox, &jobs);
            for (request, outcome) in batch.drain(..).zip(outcomes) {
                // The submitter may have dropped its receiver.
                let _ = request.commit_sender.send(outcome);
            }
            if internal_events.is_empty() {
                let deadline = self.next_due_at.into_iter().chain(self.global_state.find_next_scheduled_run()).min();
                tokio::select! {
                    biased;
                    () = shutdown.cancelled() => return Ok(()),
                    wakeup = sleep_until(deadline, &mut self.latest_time) => {
                        internal_events = match wakeup {
                            Wakeup::Deadline => self.collect_due_events().await?,
                            Wakeup::ClockMovedBack => self.collect_clock_events().await?,
                        }
                    }
                    Ok(()) = self.handle.settings.changed() => internal_events.push(Event::ScheduleTick),
                    _ = self.requests.recv_many(&mut batch, MAX_BATCH_SIZE) => {}
                }
            }
        }
    }

    async fn collect_startup_events(&mut self) -> Result<Vec<Event>> {
        // The clock may have moved backward while the process was not running.
        let clock_events = self.collect_clock_events().await?;
        let running_threads = self.handle.store.list_running_threads().await?;
        let restart_events = running_threads.into_iter().map(|id| Event::InThread(id, ThreadEvent::Restarted));
        // Reevaluate queued tasks, because `max_tasks` may have increased.
        let settings = self.handle.get_settings();
        let queues = settings.projects.iter().filter_map(|project| {
            Some(self.global_state.projects.get(&project.id)?.queue.iter().take(project.max_tasks))
        });
        let queue_events = queues.flatten().map(|id| Event::InThread(*id, ThreadEvent::Reevaluate));
        Ok(restart_events.chain(queue_events).chain(clock_events).collect())
    }

    /// Returns the events that make the rules correct any stored times that are later than the current time.
    async fn collect_clock_events(&mut self) -> Result<Vec<Event>> {
        self.latest_time = Utc::now();
        let threads = self.handle.store.list_threads_active_after(self.latest_time).await?;
        let thread_events = threads.into_iter().map(|id| Event::InThread(id, ThreadEvent::Reevaluate));
        Ok(thread_events.chain([Event::ScheduleTick]).collect())
    }

    async fn collect_due_events(&mut self) -> Result<Vec<Event>> {
        let now = Utc::now();
        let due_threads = self.handle.store.list_due_threads(now).await?;
        self.next_due_at = self.handle.store.find_next_due_time().await?;
        let schedule_tick =
            self.global_state.find_next_scheduled_run().is_some_and(|time| time <= now).then_some(Event::ScheduleTick);
        Ok(due_threads
            .into_iter()
            .map(|id| Event::InThread(id, ThreadEvent::Reevaluate))
            .chain(schedule_tick)
            .collect())
    }

    async fn commit_batch(
        &mut self,
        internal_events: Vec<Event>,
        batch: &mut [EngineRequest],
    ) -> Result<(CommitOutput, Vec<Option<ToolOutcome>>)> {
        let mut transaction = self.handle.store.begin_transaction().await?;
        let previous_state = self.global_state.clone();
        let (mut output, mut outcomes) = (CommitOutput::default(), Vec::new());
        self.decide_events(internal_events.into(), &mut transaction, &mut output).await?;
        for request in batch {
            if let Some(completion) = &request.completed_effect {
                transaction.delete_effect(completion.effect).await?;
                if let Some((key, message_id)) = &completion.last_sent_message {
                    transaction.set_value(key, message_id).await?;
                }
            }
            let events = request.event.take().into_iter().collect();
            outcomes.push(self.decide_events(events, &mut transaction, &mut output).await?);
        }
        if self.global_state != previous_state {
            transaction.save_global_state(&self.global_state).await?;
            output.state_changed = true;
        }
        transaction.commit().await?;
        Ok((output, outcomes))
    }

    /// Decides `events` and their follow-up events. Returns the outcome of the first tool call among them.
    async fn decide_events(
        &mut self,
        mut events: VecDeque<Event>,
        transaction: &mut Transaction,
        output: &mut CommitOutput,
    ) -> Result<Option<ToolOutcome>> {
        let (settings, mut tool_outcome) = (self.handle.get_settings(), None);
        while let Some(event) = events.pop_front() {
            let now = Utc::now();
            self.latest_time = self.latest_time.max(now);
            let plan = rules::plan_queries(&event, &self.global_state, &settings, now);
            let previous_thread = transaction.find_thread(&plan.selector).await?;
            let plan = rules::omit_unused_queries(plan, &event, previous_thread.as_ref(), &self.global_state);
            let mut results = transaction.execute_query_plan(&plan, &self.global_state.channels).await?;
            if let Event::MessageReceived(message) = &event {
                results.is_duplicate = transaction.record_message_id(message, now).await?;
            }
            let mut decision =
                rules::decide(event, previous_thread.clone(), &mut self.global_state, &results, &settings, now);
            output.effects.extend(transaction.save_decision(&mut decision, previous_thread.as_ref(), now).await?);

            output.state_changed |= decision.thread != previous_thread;
            self.next_due_at =
                self.next_due_at.into_iter().chain(decision.thread.and_then(|thread| thread.due_at)).min();
            output.signals.extend(decision.signals);
            tool_outcome = tool_outcome.or(decision.tool_outcome);
            events.extend(decision.follow_up_events);
        }
        Ok(tool_outcome)
    }

    /// Dispatches the signals and effects in `output`. Returns an event for each deferred reply whose caller has
    /// disconnected, so that the reply is posted instead.
    fn dispatch_outputs(&self, output: CommitOutput, outbox: &Outbox, jobs: &JobRunner) -> Vec<Event> {
        let mut undelivered_replies: Vec<(ReplyTo, Reply)> = Vec::new();
        for signal in output.signals {
            match signal {
                Signal::Start(job) => jobs.start_job(job),
                Signal::Stop(thread) => jobs.cancel_job(thread),
                Signal::Grant(thread, grant) => jobs.deliver_grant(thread, grant),
                Signal::AwaitUser { thread, request } => {
                    jobs.update_permission(thread, request, PermissionUpdate::AwaitingUser)
                }
                Signal::ResolvePermission { thread, request, allow } => {
                    jobs.update_permission(thread, request, PermissionUpdate::Resolved { allow })
                }
                Signal::ExpectReplies(caller, count) => {
                    _ = self.handle.pending_replies.send_to_caller(caller, ReplyMessage::ExpectReplies(count))
                }
                Signal::Reply(reply_to, mut reply) => {
                    outbox.get_redactor().redact_message(&mut reply.message);
                    let message = ReplyMessage::Reply(reply.clone());
                    // If the caller has disconnected, post the reply only when `reply_to.is_deferred` is set. Other
                    // replies are ephemeral and are dropped.
                    if !reply_to
                        .caller
                        .is_some_and(|caller| self.handle.pending_replies.send_to_caller(caller, message))
                        && reply_to.is_deferred
                    {
                        undelivered_replies.push((ReplyTo { caller: None, ..reply_to }, *reply));
                    }
                }
            }
        }
        outbox.enqueue_effects(output.effects);
        if output.state_changed {
            self.changes.send_replace(());
        }
        undelivered_replies.into_iter().map(|(reply_to, reply)| Event::ReplyReady(reply_to, reply)).collect()
    }
}

enum Wakeup {
    Deadline,
    ClockMovedBack,
}

/// Sleeps until `deadline`, or until the clock reads earlier than `latest_time`, which it keeps up to date.
async fn sleep_until(deadline: Option<Time>, latest_time: &mut Time) -> Wakeup {
    loop {
        let now = Utc::now();
        if now < *latest_time {
            return Wakeup::ClockMovedBack;
        }
        *latest_time = now;
        let Some(deadline) = deadline else { return std::future::pending().await };
        let Ok(remaining) = (deadline - now).to_std() else { return Wakeup::Deadline };
        tokio::time::sleep(remaining.min(MAX_SLEEP_DURATION)).await;
    }
}
