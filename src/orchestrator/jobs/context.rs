//! The services available to a running job, and its methods for reporting events.

use std::sync::Arc;

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    domain::{CheckoutPhase, Event, JobEvent, JobId, ThreadEvent, ThreadId, TurnError, TurnGrant},
    orchestrator::{EngineHandle, Services},
    panic_safety::{Mutex, Panic},
    ports::{CommandControl, RepoResult},
};

/// Limits the notices per retry loop, so that an error whose message keeps changing does not flood the thread.
const MAX_RETRY_NOTICES: usize = 5;

pub(super) struct JobContext {
    pub thread: ThreadId,
    pub job: JobId,
    pub engine: EngineHandle,
    pub services: Arc<Services>,
    pub turn_slots: Arc<Semaphore>,
    pub cancellation: CancellationToken,
    pub phase: watch::Sender<Option<CheckoutPhase>>,
    /// The answer to the pending `request_grant` call.
    pub grant: Arc<Mutex<Option<TurnGrant>>>,
}

impl JobContext {
    pub fn create_command_control(&self) -> CommandControl {
        let timeout = self.engine.get_settings().limits.check_timeout;
        CommandControl { timeout, cancellation: self.cancellation.clone(), phase: self.phase.clone() }
    }

    pub fn clear_phase(&self) {
        self.phase.send_if_modified(|phase| phase.take().is_some());
    }

    /// Acquires one of the `concurrent_turns` slots. Returns `None` if the job is cancelled first.
    pub async fn acquire_turn_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.cancellation.run_until_cancelled(self.turn_slots.clone().acquire_owned()).await?.ok()
    }

    /// Asks the rules whether the turn may start or continue, and what it may spend. Returns `None` if it may not.
    pub async fn request_grant(&self, open_allowance_usd: Option<f64>) -> Option<TurnGrant> {
        // The engine dispatches a decision's signals before it confirms the commit.
        let event = self.wrap_event(JobEvent::GrantRequested { open_allowance_usd });
        Box::pin(self.engine.submit_event(event)).await.ok()?;
        self.grant.lock().take()
    }

    pub fn make_panic_error(&self, panic: &Panic) -> TurnError {
        TurnError::Fatal(format!("was stopped by {}", self.services.describe_panic(panic)))
    }

    pub fn wrap_event(&self, event: JobEvent) -> Event {
        Event::InThread(self.thread, ThreadEvent::Job(self.job, event))
    }

    /// Enqueues `event` in order without awaiting its commit. Errors are ignored, because this job is cancelled when
    /// the engine stops.
    ///
    /// The future is boxed, so that each turn's future does not reserve space for several events for its whole
    /// lifetime.
    pub fn report_event(&self, event: JobEvent) -> BoxFuture<'_, ()> {
        self.engine.enqueue_request(Some(self.wrap_event(event)), None).map(drop).boxed()
    }

    /// Redacts `notice` and posts it in the thread, if it is `Some`.
    pub async fn report_notice(&self, notice: Option<String>) {
        if let Some(mut notice) = notice {
            self.services.redactor.redact_text(&mut notice);
            self.report_event(JobEvent::Notice(notice)).await;
        }
    }

    /// Retries `operation` while it fails with a transient error, and reports each distinct error to the thread.
    pub async fn retry_transient<T, F>(&self, operation: impl Fn() -> F) -> RepoResult<T>
    where
        F: Future<Output = RepoResult<T>>,
    {
        let mut reported_errors = Vec::new();
        loop {
            let error = match operation().await {
                Err(error) if error.retry_after.is_some() => error,
                result => return result,
            };
            // This phase describes the wait for the next attempt. Every other one ends with its attempt.
            if *self.phase.borrow() != Some(CheckoutPhase::WaitingForDisk) {
                self.clear_phase();
            }
            if reported_errors.len() < MAX_RETRY_NOTICES && !reported_errors.contains(&error.message) {
                reported_errors.push(error.message.clone());
                let mut message = error.message.clone();
                self.services.redactor.redact_text(&mut message);
                self.report_event(JobEvent::Waiting(message)).await;
            }
            let backoff = tokio::time::sleep(error.retry_after.unwrap_or_default());
            self.cancellation.run_until_cancelled(backoff).await.ok_or(error)?;
        }
    }
}
