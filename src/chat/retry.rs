//! Retries API calls that an adapter makes on its own behalf. The outbox retries effects separately.

use std::{fmt::Display, time::Duration};

use tracing::warn;

use crate::domain::Backoff;

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(500), max: Duration::from_secs(30) };

pub trait Retryable: Display {
    /// Returns the minimum delay before a retry, or `None` if the error is permanent.
    fn get_retry_delay(&self) -> Option<Duration>;
}

/// Repeats `call` with exponential backoff until it succeeds or returns a permanent error. `action` completes the log
/// line "trying … again", as in `to connect`.
pub async fn retry_with_backoff<T, E: Retryable, F>(action: &str, mut call: impl FnMut() -> F) -> Result<T, E>
where
    F: Future<Output = Result<T, E>>,
{
    let mut retry_index = 0;
    loop {
        match call().await {
            Err(error) if let Some(min_delay) = error.get_retry_delay() => {
                let delay = min_delay.max(BACKOFF.get_delay(retry_index));
                warn!("trying {action} again in {delay:.1?}: {error}");
                tokio::time::sleep(delay).await;
                retry_index += 1;
            }
            result => return result,
        }
    }
}
