//! Supervises background work. A worker is restarted after a failure; the failure of a critical task ends the process.

use std::time::Duration;

use anyhow::Context;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tracing::error;

use crate::{domain::Backoff, panic_safety::catch_panic};

const RESTART_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_mins(1) };

/// Spawns `run` with a clone of `state`, and runs it again with a new clone after each error or panic, until it returns
/// `Ok` or `shutdown` fires.
pub fn spawn_worker<S, F>(
    name: &'static str,
    shutdown: &CancellationToken,
    state: S,
    run: impl Fn(S) -> F + Send + 'static,
) where
    S: Clone + Send + 'static,
    F: Future<Output = anyhow::Result<()>> + Send,
{
    let (worker_shutdown, start) = (shutdown.clone(), move || run(state.clone()));
    spawn_cancellable(async move { restart_on_failure(name, &worker_shutdown, start, |_| {}).await }, shutdown);
}

/// Runs the future that `start` returns until it returns `Ok`. After an error or a panic, logs it, calls `on_failure`
/// and restarts with backoff. `shutdown` prevents a restart, which returns `None`, but does not cancel a running future.
pub async fn restart_on_failure<T, F: Future<Output = anyhow::Result<T>>>(
    name: &str,
    shutdown: &CancellationToken,
    mut start: impl FnMut() -> F,
    on_failure: impl Fn(&anyhow::Error),
) -> Option<T> {
    let mut retry_index = 0;
    loop {
        let start_time = Instant::now();
        let error = match catch_panic(start()).await.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(output) => return Some(output),
            Err(_) if shutdown.is_cancelled() => return None,
            Err(error) => error,
        };
        if start_time.elapsed() >= RESTART_BACKOFF.max {
            retry_index = 0;
        }
        let delay = RESTART_BACKOFF.get_delay(retry_index);
        retry_index += 1;
        error!("{name} failed and restarts in {delay:?}: {error}");
        on_failure(&error);
        shutdown.run_until_cancelled(sleep(delay)).await?;
    }
}

/// Runs a task that the process cannot serve without, and cancels `shutdown` when it returns or panics.
pub async fn run_critical_task(
    name: &str,
    shutdown: &CancellationToken,
    future: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let _shutdown_guard = shutdown.drop_guard_ref();
    catch_panic(future).await.with_context(|| format!("{name} panicked"))?
}

/// Spawns `future` without supervision, so `future` must catch its own panics.
pub(super) fn spawn_cancellable(future: impl Future<Output: Send> + Send + 'static, cancellation: &CancellationToken) {
    tokio::spawn(run_until_cancelled(future, cancellation));
}

/// Runs `future` until `cancellation` fires. `future` is boxed, because the wrapping future would otherwise reserve
/// space for it twice.
pub fn run_until_cancelled<F: Future>(
    future: F,
    cancellation: &CancellationToken,
) -> impl Future<Output = Option<F::Output>> + use<F> {
    cancellation.clone().run_until_cancelled_owned(Box::pin(future))
}
