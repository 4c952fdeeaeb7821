//! Keeps one bot within Discord's rate limits. twilight applies them only after a request has been rejected.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{Mutex as Queue, MutexGuard, OwnedMutexGuard},
    time::{Instant, sleep, sleep_until},
};
use twilight_http::request::Request;

use super::error::DiscordError;
use crate::{domain::Backoff, panic_safety::Mutex, ports::Priority};

const RATE_LIMIT_BACKOFF: Backoff = Backoff { initial: Duration::from_secs(1), max: Duration::from_secs(32) };
const REQUESTS_PER_WINDOW: usize = 50;
/// One second, plus a margin for varying request latency.
const WINDOW: Duration = Duration::from_millis(1050);
/// Low-priority and best-effort requests are sent only while the window has fewer requests than this. The rest is
/// reserved for high priority.
const SPARE_CAPACITY_PER_WINDOW: usize = 30;
/// If a bucket resets later than this, `acquire_bucket` returns `RateLimited` with the delay instead of waiting.
const MAX_BUCKET_WAIT: Duration = Duration::from_secs(10);
/// Discord bans an IP address after 10,000 rejected requests in ten minutes. This penalty allows 3,000.
const REJECTION_PENALTY: Duration = Duration::from_millis(200);
const PENALTY_ALLOWANCE: Duration = Duration::from_secs(10);
const EVICTION_INTERVAL_ROUTES: usize = 256;

pub struct RateLimiter {
    routes: Mutex<HashMap<String, Arc<Queue<Bucket>>>>,
    /// The send times of the most recent requests, newest first.
    recent_requests: Queue<VecDeque<Instant>>,
    /// Orders the low-priority requests that wait for spare capacity.
    low_priority_queue: Queue<()>,
    /// End of the throttling penalty. Each 401, 403 or 429 response adds `REJECTION_PENALTY`.
    penalty_ends_at: Mutex<Instant>,
}

/// The rate limit state that Discord last reported for one route in one channel.
pub struct Bucket {
    remaining: u32,
    resets_at: Instant,
    consecutive_rejections: u32,
}

impl RateLimiter {
    pub fn new() -> Self {
        let (routes, recent_requests, low_priority_queue) = Default::default();
        RateLimiter { routes, recent_requests, low_priority_queue, penalty_ends_at: Mutex::new(Instant::now()) }
    }

    /// Waits until `request` may be sent. Other requests on the same route wait until the returned guard is dropped.
    pub async fn acquire_bucket(
        &self,
        request: &Request,
        priority: Priority,
    ) -> Result<OwnedMutexGuard<Bucket>, DiscordError> {
        if priority == Priority::Low {
            drop(self.wait_for_capacity().await);
        }
        let route = self.get_bucket(request);
        let (bucket, mut recent_requests) = match priority {
            Priority::High | Priority::Low => {
                let bucket = route.lock_owned().await;
                if let Some(delay) = bucket.get_required_delay(0) {
                    if delay > MAX_BUCKET_WAIT {
                        return Err(DiscordError::RateLimited(delay));
                    }
                    sleep_until(bucket.resets_at).await;
                }
                let recent_requests = self.recent_requests.lock().await;
                if let Some(deadline) = self.get_blocked_until(&recent_requests, REQUESTS_PER_WINDOW) {
                    sleep_until(deadline).await;
                }
                (bucket, recent_requests)
            }
            Priority::BestEffort => {
                let bucket = route.try_lock_owned().ok().filter(|bucket| bucket.get_required_delay(1).is_none());
                let recent_requests = self.recent_requests.try_lock().ok();
                let recent_requests = recent_requests.filter(|recent_requests| {
                    self.get_blocked_until(recent_requests, SPARE_CAPACITY_PER_WINDOW).is_none()
                });
                bucket.zip(recent_requests).ok_or(DiscordError::Skipped)?
            }
        };
        recent_requests.push_front(Instant::now());
        recent_requests.truncate(REQUESTS_PER_WINDOW);
        Ok(bucket)
    }

    /// Waits for spare capacity on behalf of a request that is sent and counted shortly afterwards. The queue lock is
    /// held for that interval, so the next waiter sees the request.
    pub async fn reserve_spare_capacity(&self) {
        let _queue_guard = self.wait_for_capacity().await;
        sleep(WINDOW / SPARE_CAPACITY_PER_WINDOW as u32).await;
    }

    /// Waits until no high-priority request is waiting and the window has spare capacity. Returns the guard of
    /// `low_priority_queue`.
    async fn wait_for_capacity(&self) -> MutexGuard<'_, ()> {
        let queue_guard = self.low_priority_queue.lock().await;
        loop {
            let blocked_until = self.get_blocked_until(&*self.recent_requests.lock().await, SPARE_CAPACITY_PER_WINDOW);
            let Some(deadline) = blocked_until else { return queue_guard };
            sleep_until(deadline).await;
        }
    }

    /// Adds `REJECTION_PENALTY` for a 401, 403 or 429 response.
    pub fn record_rejection(&self) {
        let mut penalty_ends_at = self.penalty_ends_at.lock();
        *penalty_ends_at = Instant::now().max(*penalty_ends_at) + REJECTION_PENALTY;
    }

    fn get_blocked_until(&self, recent_requests: &VecDeque<Instant>, max_requests: usize) -> Option<Instant> {
        let throttled_until = self.penalty_ends_at.lock().checked_sub(PENALTY_ALLOWANCE);
        recent_requests
            .get(max_requests - 1)
            .map(|oldest| *oldest + WINDOW)
            .max(throttled_until)
            .filter(|deadline| *deadline > Instant::now())
    }

    fn get_bucket(&self, request: &Request) -> Arc<Queue<Bucket>> {
        // `channels/1/messages/2` shares its bucket with every other message in channel 1.
        let path = request.path().split('?').next().unwrap_or_default();
        let path_prefix: Vec<_> = path.split('/').take(3).collect();
        let route_key = format!("{} {} {}", request.method().name(), path_prefix.join("/"), path.split('/').count());

        let mut routes = self.routes.lock();
        if !routes.contains_key(&route_key) && routes.len().is_multiple_of(EVICTION_INTERVAL_ROUTES) {
            let is_idle = |route: &Queue<Bucket>| {
                route.try_lock().is_ok_and(|bucket| bucket.resets_at.elapsed() > MAX_BUCKET_WAIT)
            };
            routes.retain(|_, route| Arc::strong_count(route) > 1 || !is_idle(route));
        }
        let new_bucket =
            || Arc::new(Queue::new(Bucket { remaining: 0, resets_at: Instant::now(), consecutive_rejections: 0 }));
        routes.entry(route_key).or_insert_with(new_bucket).clone()
    }
}

impl Bucket {
    /// Returns how long a request must wait in order to leave `reserved` requests in the bucket, or `None` if it need
    /// not wait.
    fn get_required_delay(&self, reserved: u32) -> Option<Duration> {
        let delay = self.resets_at.saturating_duration_since(Instant::now());
        (self.remaining <= reserved && !delay.is_zero()).then_some(delay)
    }

    pub fn record_success<'a>(&mut self, headers: impl Iterator<Item = (&'a str, &'a [u8])>) {
        self.consecutive_rejections = 0;
        for (name, value) in headers {
            let value = str::from_utf8(value).unwrap_or_default();
            match name {
                "x-ratelimit-remaining" => self.remaining = value.parse().unwrap_or_default(),
                "x-ratelimit-reset-after" => {
                    let reset_after = value.parse().ok().and_then(|seconds| Duration::try_from_secs_f32(seconds).ok());
                    self.resets_at = Instant::now() + reset_after.unwrap_or_default().min(Duration::from_hours(1));
                }
                _ => {}
            }
        }
    }

    /// Handles a 429 with exponential backoff, because twilight does not expose `retry_after`. Returns the remaining
    /// delay, which is zero if twilight has already waited that long.
    pub fn record_rate_limit(&mut self, sent_at: Instant) -> Duration {
        self.remaining = 0;
        self.resets_at = sent_at + RATE_LIMIT_BACKOFF.get_delay(self.consecutive_rejections);
        self.consecutive_rejections += 1;
        self.get_required_delay(0).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use twilight_http::routing::Route;

    use super::*;

    fn build_edit_request(channel_id: u64, message_id: u64) -> Request {
        Request::from_route(&Route::UpdateMessage { channel_id, message_id })
    }

    fn build_headers(remaining: &'static str) -> impl Iterator<Item = (&'static str, &'static [u8])> {
        [("x-ratelimit-remaining", remaining.as_bytes()), ("x-ratelimit-reset-after", b"600")].into_iter()
    }

    #[tokio::test]
    async fn best_effort_request_does_not_use_last_bucket_slot() {
        let limiter = RateLimiter::new();
        limiter
            .acquire_bucket(&build_edit_request(1, 10), Priority::High)
            .await
            .unwrap()
            .record_success(build_headers("1"));

        assert!(matches!(
            limiter.acquire_bucket(&build_edit_request(1, 11), Priority::BestEffort).await,
            Err(DiscordError::Skipped)
        ));
        assert!(limiter.acquire_bucket(&build_edit_request(2, 12), Priority::BestEffort).await.is_ok());
        limiter
            .acquire_bucket(&build_edit_request(1, 11), Priority::High)
            .await
            .unwrap()
            .record_success(build_headers("0"));
        assert!(matches!(
            limiter.acquire_bucket(&build_edit_request(1, 11), Priority::High).await,
            Err(DiscordError::RateLimited(_))
        ));
    }

    #[tokio::test]
    async fn low_priority_request_waits_without_spare_capacity() {
        let limiter = RateLimiter::new();
        // The timestamps are in the future, so that the window does not expire however slowly the test runs.
        limiter
            .recent_requests
            .lock()
            .await
            .extend([Instant::now() + Duration::from_hours(1); SPARE_CAPACITY_PER_WINDOW]);

        let request = build_edit_request(1, 10);
        let mut low_priority_request = std::pin::pin!(limiter.acquire_bucket(&request, Priority::Low));
        assert!(low_priority_request.as_mut().now_or_never().is_none());
        assert!(limiter.acquire_bucket(&request, Priority::High).now_or_never().is_some());
    }

    #[tokio::test]
    async fn rejection_penalty_throttles_every_route() {
        let limiter = RateLimiter::new();
        (0..1000).for_each(|_| limiter.record_rejection());
        assert!(matches!(
            limiter.acquire_bucket(&build_edit_request(1, 10), Priority::BestEffort).await,
            Err(DiscordError::Skipped)
        ));
    }
}
