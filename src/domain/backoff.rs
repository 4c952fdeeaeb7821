//! Exponential backoff.

use std::time::Duration;

/// A delay that starts at `initial` and doubles with each retry, up to `max`.
#[derive(Clone, Copy, Debug)]
pub struct Backoff {
    pub initial: Duration,
    pub max: Duration,
}

impl Backoff {
    /// Returns the delay before a retry. `retry_index` is 0 for the first retry.
    pub fn get_delay(self, retry_index: u32) -> Duration {
        self.initial.saturating_mul(2_u32.saturating_pow(retry_index)).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delay_doubles_up_to_the_maximum() {
        let backoff = Backoff { initial: Duration::from_secs(3), max: Duration::from_secs(20) };
        assert_eq!([0, 1, 2, 3, u32::MAX].map(|index| backoff.get_delay(index).as_secs()), [3, 6, 12, 20, 20]);
    }
}
