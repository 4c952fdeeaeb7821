//! Waits for state changes that produce no event.

use std::time::Duration;

use super::observable::WAIT_TIMEOUT;

const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Polls `condition` until it is true. Panics after `WAIT_TIMEOUT`.
pub async fn wait_until(description: &str, condition: impl AsyncFn() -> bool) {
    poll_until(description, async || condition().await.then_some(())).await;
}

/// Polls `probe` until it returns `Some`. Panics after `WAIT_TIMEOUT`.
pub async fn poll_until<T>(description: &str, probe: impl AsyncFn() -> Option<T>) -> T {
    let mut poll_interval = tokio::time::interval(POLL_INTERVAL);
    let started_at = poll_interval.tick().await;
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(started_at.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}");
        poll_interval.tick().await;
    }
}
