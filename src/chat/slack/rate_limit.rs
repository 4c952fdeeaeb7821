//! Keeps API calls within Slack's rate limits.
//!
//! Slack allows bursts of an undocumented size. Required calls are sent with limited concurrency until Slack returns a
//! rate-limit error, and at the documented rate for one minute after that. Low-priority calls use only a share of that
//! rate.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep, sleep_until},
};

use crate::{
    domain::{ChannelId, MessageId},
    panic_safety::Mutex,
};

const MINUTE: Duration = Duration::from_mins(1);
/// Calls per minute available to low-priority work. Most methods allow 50; the rest is reserved for required calls.
const SPARE_CALLS_PER_MINUTE: u32 = 35;
/// Also bounds the number of calls that can be rejected before the first rate-limit response arrives.
const MAX_CONCURRENT_CALLS: usize = 5;

/// Identifies a rate limit.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RateLimitKey {
    /// `chat.postMessage`, which is limited per channel.
    Posts(ChannelId),
    /// Any other method, which is limited per workspace.
    Method(&'static str),
}

impl RateLimitKey {
    fn get_documented_interval(&self) -> Duration {
        match self {
            RateLimitKey::Posts(_) => Duration::from_secs(1),
            RateLimitKey::Method("users.info" | "files.info" | "chat.postEphemeral") => MINUTE / 100,
            RateLimitKey::Method(_) => MINUTE / 50,
        }
    }
}

#[derive(Default)]
pub struct RateLimiter(Mutex<HashMap<RateLimitKey, Bucket>>);

struct Bucket {
    permits: Arc<Semaphore>,
    last_call: Option<Instant>,
    throttle: Option<Throttle>,
    /// Calls in the last minute that count against spare capacity, each with the id of its target message.
    recent_calls: VecDeque<(Instant, MessageId)>,
}

impl Bucket {
    fn new() -> Self {
        Bucket {
            permits: Arc::new(Semaphore::new(MAX_CONCURRENT_CALLS)),
            last_call: None,
            throttle: None,
            recent_calls: VecDeque::new(),
        }
    }

    fn has_spare_capacity(&self) -> bool {
        self.throttle.is_none() && self.recent_calls.len() < SPARE_CALLS_PER_MINUTE as usize
    }
}

struct Throttle {
    /// End of the `Retry-After` period.
    retry_at: Instant,
    next_slot: Instant,
}

impl RateLimiter {
    fn access_bucket<T>(&self, key: &RateLimitKey, now: Instant, access: impl FnOnce(&mut Bucket) -> T) -> T {
        let mut buckets = self.0.lock();
        let bucket = buckets.entry(key.clone()).or_insert_with(Bucket::new);
        bucket.throttle.take_if(|throttle| now >= throttle.next_slot.max(throttle.retry_at + MINUTE));
        while bucket.recent_calls.pop_front_if(|(called_at, _)| now >= *called_at + MINUTE).is_some() {}
        access(bucket)
    }

    /// Acquires a concurrency permit. A call keeps it across all of its attempts, which preserves its queue position.
    pub async fn acquire_permit(&self, key: &RateLimitKey) -> OwnedSemaphorePermit {
        let permits = self.access_bucket(key, Instant::now(), |bucket| bucket.permits.clone());
        permits.acquire_owned().await.expect("the semaphore is never closed")
    }

    /// Waits until a required call may be sent.
    pub async fn wait_for_slot(&self, key: &RateLimitKey) {
        while let Some(slot) = self.reserve_slot(key, Instant::now()) {
            sleep_until(slot).await;
            // Another rate-limit response may have moved `retry_at` during the sleep.
            if self.access_bucket(key, slot, |bucket| {
                bucket.throttle.as_ref().is_none_or(|throttle| throttle.retry_at <= slot)
            }) {
                return;
            }
        }
    }

    fn reserve_slot(&self, key: &RateLimitKey, now: Instant) -> Option<Instant> {
        self.access_bucket(key, now, |bucket| {
            bucket.last_call = Some(now);
            let throttle = bucket.throttle.as_mut()?;
            let slot = throttle.next_slot.max(now);
            throttle.next_slot = slot + key.get_documented_interval();
            Some(slot)
        })
    }

    pub fn apply_retry_after(&self, key: &RateLimitKey, retry_after: Duration, now: Instant) {
        self.access_bucket(key, now, |bucket| {
            let retry_at = bucket.throttle.as_ref().map_or(now, |throttle| throttle.retry_at).max(now + retry_after);
            let next_slot = bucket.throttle.as_ref().map_or(retry_at, |throttle| throttle.next_slot.max(retry_at));
            bucket.throttle = Some(Throttle { retry_at, next_slot });
        });
    }

    /// Returns true if a call at `now` would have to wait.
    pub fn is_throttled(&self, key: &RateLimitKey, now: Instant) -> bool {
        self.access_bucket(key, now, |bucket| bucket.throttle.as_ref().is_some_and(|throttle| throttle.next_slot > now))
    }

    /// Counts a call against spare capacity.
    pub fn record_call(&self, key: &RateLimitKey, message_id: &MessageId, now: Instant) {
        self.access_bucket(key, now, |bucket| bucket.recent_calls.push_back((now, message_id.clone())));
    }

    /// Consumes one call of spare capacity if available. Messages that request it repeatedly get equal shares.
    pub fn try_acquire_spare_capacity(&self, key: &RateLimitKey, message_id: &MessageId, now: Instant) -> bool {
        self.access_bucket(key, now, |bucket| {
            if !bucket.has_spare_capacity() {
                return false;
            }
            let message_count =
                bucket.recent_calls.iter().map(|(_, message)| message).collect::<HashSet<_>>().len() as u32;
            let last_call = bucket.recent_calls.iter().rfind(|(_, message)| message == message_id);
            let is_due = last_call
                .is_none_or(|(called_at, _)| now >= *called_at + MINUTE / SPARE_CALLS_PER_MINUTE * message_count);
            bucket.recent_calls.extend(is_due.then(|| (now, message_id.clone())));
            is_due
        })
    }

    /// Waits for one call of spare capacity and consumes it.
    pub async fn acquire_spare_capacity(&self, key: &RateLimitKey) {
        while !self.access_bucket(key, Instant::now(), |bucket| bucket.has_spare_capacity()) {
            sleep(MINUTE / SPARE_CALLS_PER_MINUTE).await;
        }
        self.record_call(key, &MessageId::default(), Instant::now());
    }

    /// Waits until one more message keeps the channel within half of its rate limit, and `chat.delete` has spare
    /// capacity to delete that message later.
    pub async fn wait_for_capacity(&self, post_key: &RateLimitKey) {
        let delete_key = RateLimitKey::Method("chat.delete");
        while !(self.access_bucket(&delete_key, Instant::now(), |bucket| bucket.has_spare_capacity())
            && self.try_acquire_idle_slot(post_key, Instant::now()))
        {
            sleep(post_key.get_documented_interval()).await;
        }
        self.record_call(&delete_key, &MessageId::default(), Instant::now());
    }

    fn try_acquire_idle_slot(&self, key: &RateLimitKey, now: Instant) -> bool {
        self.access_bucket(key, now, |bucket| {
            let is_idle = bucket.last_call.is_none_or(|last_call| now >= last_call + key.get_documented_interval() * 2);
            let is_available = is_idle && bucket.throttle.is_none();
            if is_available {
                bucket.last_call = Some(now);
            }
            is_available
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn posts_are_throttled_for_one_minute_after_rate_limit_error() {
        let (rate_limiter, start) = (RateLimiter::default(), Instant::now());
        let [dev, general] = ["dev", "general"].map(|channel| RateLimitKey::Posts(ChannelId::new(channel)));
        assert_eq!([(); 3].map(|()| rate_limiter.reserve_slot(&dev, start)), [None; 3]);

        rate_limiter.apply_retry_after(&dev, SECOND * 5, start);
        assert_eq!(
            [(); 3].map(|()| rate_limiter.reserve_slot(&dev, start)),
            [5, 6, 7].map(|seconds| Some(start + SECOND * seconds))
        );
        assert_eq!(rate_limiter.reserve_slot(&general, start), None);
        assert_eq!(rate_limiter.reserve_slot(&dev, start + SECOND * 65), None);
    }

    #[test]
    fn progress_message_waits_for_idle_channel() {
        let (rate_limiter, start, post_key) =
            (RateLimiter::default(), Instant::now(), RateLimitKey::Posts(ChannelId::new("dev")));
        rate_limiter.reserve_slot(&post_key, start);
        let acquired =
            [1, 2, 2, 3, 4].map(|second| rate_limiter.try_acquire_idle_slot(&post_key, start + SECOND * second));
        assert_eq!(acquired, [false, true, false, false, true]);

        rate_limiter.apply_retry_after(&post_key, SECOND, start + SECOND * 10);
        assert_eq!(
            [30, 80].map(|second| rate_limiter.try_acquire_idle_slot(&post_key, start + SECOND * second)),
            [false, true]
        );
    }

    #[test]
    fn progress_edits_share_spare_capacity_and_yield_to_required_edits() {
        let (rate_limiter, start, update_key) =
            (RateLimiter::default(), Instant::now(), RateLimitKey::Method("chat.update"));
        let mut edit_counts = [0; 8];
        for second in (0..600).step_by(4) {
            for (task, count) in edit_counts.iter_mut().enumerate() {
                *count += u32::from(rate_limiter.try_acquire_spare_capacity(
                    &update_key,
                    &MessageId::new(task),
                    start + SECOND * second,
                ));
            }
        }
        assert!(edit_counts.iter().sum::<u32>() <= SPARE_CALLS_PER_MINUTE * 10, "{edit_counts:?}");
        assert!(edit_counts.iter().all(|count| *count >= 30), "{edit_counts:?}");

        let later = start + SECOND * 1000;
        (0..SPARE_CALLS_PER_MINUTE)
            .for_each(|card| rate_limiter.record_call(&update_key, &MessageId::new(format!("card {card}")), later));
        assert!(!rate_limiter.try_acquire_spare_capacity(&update_key, &MessageId::new(0), later));
    }
}
