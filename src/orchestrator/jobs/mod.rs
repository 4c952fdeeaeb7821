//! Runs at most one job per thread and reports its result.

mod checkout;
mod context;
mod progress;
mod prompt_builder;
mod turn;
mod turn_supervisor;

use std::{collections::HashMap, fmt::Display, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::{Semaphore, mpsc, watch};
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info_span};

use self::context::JobContext;
use super::{EngineHandle, Services, supervisor::spawn_cancellable};
use crate::{
    domain::{Job, JobEvent, JobResult, JobSpec, RequestId, ThreadId, TurnError, TurnGrant, TurnResult},
    panic_safety::{Mutex, catch_panic},
    ports::Activity,
};

#[derive(Clone)]
pub(super) struct JobRunner {
    engine: EngineHandle,
    services: Arc<Services>,
    turn_slots: Arc<Semaphore>,
    running: Arc<Mutex<HashMap<ThreadId, JobHandle>>>,
    shutdown: CancellationToken,
}

struct JobHandle {
    cancellation: CancellationToken,
    permission_sender: mpsc::UnboundedSender<(RequestId, PermissionUpdate)>,
    grant: Arc<Mutex<Option<TurnGrant>>>,
}

pub(super) enum PermissionUpdate {
    AwaitingUser,
    Resolved { allow: bool },
}

/// Receives the updates to a turn's permission requests.
type PermissionReceiver = mpsc::UnboundedReceiver<(RequestId, PermissionUpdate)>;

impl JobRunner {
    pub fn new(engine: EngineHandle, services: Arc<Services>, shutdown: CancellationToken) -> Self {
        let turn_slots = Arc::new(Semaphore::new(engine.get_settings().limits.concurrent_turns));
        JobRunner { engine, services, turn_slots, running: Arc::default(), shutdown }
    }

    pub fn start_job(&self, job: Job) {
        let (cancellation, (permission_sender, permission_receiver)) =
            (CancellationToken::new(), mpsc::unbounded_channel());
        if job.cancel_requested {
            cancellation.cancel();
        }
        let grant = Arc::<Mutex<_>>::default();
        let handle = JobHandle { cancellation: cancellation.clone(), permission_sender, grant: grant.clone() };
        self.running.lock().insert(job.thread, handle);
        let (engine, services, turn_slots) = (self.engine.clone(), self.services.clone(), self.turn_slots.clone());
        let phase = watch::Sender::default();
        let context =
            JobContext { thread: job.thread, job: job.id, engine, services, turn_slots, cancellation, phase, grant };

        let agent = match &job.spec {
            JobSpec::Turn(spec) => Some(spec.agent.as_str()),
            JobSpec::Checkout(..) => None,
        };
        let span = info_span!("job", task = job.task, thread = job.thread.0, agent);
        let runner = self.clone();
        let job_future = async move {
            let (activity, activity_receiver) = watch::channel(Activity::default());
            // A panic while showing progress does not end the job, because its processes would keep running.
            let progress_future = catch_panic(Box::pin(progress::show_progress(&context, &job, activity_receiver)));
            let result = tokio::select! {
                biased;
                result = run_job(&context, &job.spec, permission_receiver, activity) => result,
                never = progress_future.then(|_| std::future::pending()) => never,
            };
            runner.running.lock().remove(&job.thread);
            context.report_event(JobEvent::Finished(result)).await;
        };
        spawn_cancellable(job_future.instrument(span), &self.shutdown);
    }

    pub fn cancel_job(&self, thread: ThreadId) {
        if let Some(handle) = self.running.lock().get(&thread) {
            handle.cancellation.cancel();
        }
    }

    pub fn deliver_grant(&self, thread: ThreadId, grant: TurnGrant) {
        if let Some(handle) = self.running.lock().get(&thread) {
            *handle.grant.lock() = Some(grant);
        }
    }

    pub fn update_permission(&self, thread: ThreadId, request: RequestId, update: PermissionUpdate) {
        if let Some(handle) = self.running.lock().get(&thread) {
            // The send fails if the turn is finishing, in which case the update is not needed.
            let _ = handle.permission_sender.send((request, update));
        }
    }
}

/// Runs the job that `spec` describes. A panic is returned as the job's failure.
async fn run_job(
    context: &JobContext,
    spec: &JobSpec,
    permission_receiver: PermissionReceiver,
    activity: watch::Sender<Activity>,
) -> JobResult {
    match spec {
        JobSpec::Turn(spec) => {
            let result = catch_panic(Box::pin(turn::run_turn(context, spec, permission_receiver, activity))).await;
            JobResult::Turn(result.unwrap_or_else(|panic| TurnResult {
                error: Some(context.make_panic_error(&panic)),
                ..TurnResult::default()
            }))
        }
        JobSpec::Checkout(checkout, operation) => {
            let result = catch_panic(Box::pin(checkout::run_operation(context, checkout, operation))).await;
            result.unwrap_or_else(|panic| JobResult::Failed {
                message: context.services.describe_panic(&panic),
                output: String::new(),
            })
        }
    }
}

fn make_start_error(reason: impl Display) -> TurnError {
    TurnError::Fatal(format!("cannot start: {reason}"))
}
