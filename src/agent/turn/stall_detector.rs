//! Distinguishes a stalled agent from a long-running command that prints nothing.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Commands count as busy if they use at least 1/`BUSY_CPU_DIVISOR` of one core. An idle program uses less.
const BUSY_CPU_DIVISOR: u32 = 50;

/// Samples the commands' CPU time twice per period of inactivity: after half of `timeout`, and at its end.
pub struct StallDetector {
    timeout: Option<Duration>,
    /// Start of the current half of `timeout`.
    interval_start: Instant,
    first_sample: Option<Duration>,
}

impl StallDetector {
    pub fn new(timeout: Option<Duration>) -> Self {
        StallDetector { timeout, interval_start: Instant::now(), first_sample: None }
    }

    pub fn reset_timer(&mut self) {
        *self = StallDetector::new(self.timeout);
    }

    pub async fn wait_for_next_sample(&self) {
        let Some(timeout) = self.timeout else { return std::future::pending().await };
        sleep_until(self.interval_start + timeout / 2).await;
    }

    /// Records the `cpu_time` sample and returns whether the turn has stalled. CPU use counts as activity only if
    /// `has_open_call`, so that a background server cannot mask a stall.
    pub fn check_for_stall(&mut self, cpu_time: Duration, has_open_call: bool) -> bool {
        // Start the second half now, so that a late sample does not shorten it.
        self.interval_start = Instant::now();
        let Some(first_sample) = self.first_sample.replace(cpu_time) else { return false };
        self.reset_timer();
        !(has_open_call && cpu_time.abs_diff(first_sample) >= self.timeout.unwrap_or_default() / 2 / BUSY_CPU_DIVISOR)
    }
}
