//! The retry policy for failed effects: attempt limits and backoff.

use std::time::Duration;

use tracing::warn;

use super::{
    EffectOutcome, Outbox, PendingEffect, error::EffectError, execute::make_failure_event, get_partition_id, lookups,
};
use crate::{
    domain::{Backoff, Effect, MessageKind},
    panic_safety::catch_panic,
};

const BACKOFF: Backoff = Backoff { initial: Duration::from_millis(200), max: Duration::from_secs(30) };
/// The attempt limit for non-essential effects, and for a rejected digest, which no user would request again.
const MAX_BOUNDED_ATTEMPTS: u32 = 3;
/// A requester is told of a delay as soon as the retries are known to take this long.
const DELAY_NOTICE_THRESHOLD: Duration = Duration::from_secs(2);

impl Outbox {
    pub(super) async fn execute_with_retry(&self, mut pending: PendingEffect) -> EffectOutcome {
        let (mut attempt_count, mut total_delay) = (0, Duration::ZERO);
        loop {
            let error = match catch_panic(self.execute_effect(&pending)).await {
                Ok(Ok(outcome)) => return outcome,
                Ok(Err(error)) => error,
                Err(panic) => EffectError::Panic(self.services.describe_panic(&panic)),
            };
            attempt_count += 1;
            let effect = &pending.stored_effect.effect;
            let Some(delay) = compute_retry_delay(effect, &error, attempt_count) else {
                warn!("giving up on {}: {error}", effect.describe_kind());
                return EffectOutcome { event: make_failure_event(pending, error), last_sent_message: None };
            };
            warn!("trying {} again in {delay:.1?}: {error}", effect.describe_kind());
            if total_delay < DELAY_NOTICE_THRESHOLD && total_delay + delay >= DELAY_NOTICE_THRESHOLD {
                if let Some(partition) = self.partitions.lock().get_mut(&get_partition_id(&pending.stored_effect)) {
                    partition.delay_cause = Some(error.clone());
                }
                lookups::report_delay(self, effect, &error).await;
            }
            total_delay += delay;
            pending.may_be_delivered = true;
            tokio::time::sleep(delay).await;
        }
    }
}

/// Returns the delay before the next attempt, or `None` if `effect` must not be retried.
fn compute_retry_delay(effect: &Effect, error: &EffectError, attempt_count: u32) -> Option<Duration> {
    let backoff = BACKOFF.get_delay(attempt_count - 1);
    let delay = match (error.get_retry_delay(backoff), effect) {
        (Some(delay), _) => delay,
        (_, Effect::Post { kind: MessageKind::Digest, .. }) if attempt_count < MAX_BOUNDED_ATTEMPTS => backoff,
        _ => return None,
    };
    let should_retry = match effect {
        Effect::Rename { .. } => attempt_count == 1 && delay <= BACKOFF.max,
        Effect::React { .. } => attempt_count < MAX_BOUNDED_ATTEMPTS && delay <= BACKOFF.max,
        Effect::Download { .. } => attempt_count < MAX_BOUNDED_ATTEMPTS,
        // Includes progress messages: one may have been delivered, and its id is needed to delete it.
        _ => true,
    };
    should_retry.then_some(delay)
}
