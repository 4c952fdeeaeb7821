//! Slack's documented rate limits, with a burst allowance of `POST_BURST` messages.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::api::ApiCall;

const POST_BURST: u32 = 4;
const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct RateLimits {
    pub is_enforced: bool,
    /// Per bot and channel: the time at which the leaky bucket for `chat.postMessage` is empty.
    post_buckets: HashMap<(&'static str, String), Instant>,
    /// Per bot and method: the end of the current one-minute window, and its call count.
    windows: HashMap<(&'static str, String), (Instant, u32)>,
}

impl RateLimits {
    /// Counts `call`. If it exceeds the limit, the error is the `Retry-After` duration.
    pub fn check_call(&mut self, call: &ApiCall) -> Result<(), Duration> {
        let now = call.received_at;
        let calls_per_minute = match call.method.as_str() {
            _ if !self.is_enforced => return Ok(()),
            "chat.postMessage" => {
                let empty_at = self
                    .post_buckets
                    .entry((call.bot.id, call.get_optional_field("channel").to_owned()))
                    .or_insert(now);
                if *empty_at > now + SECOND * POST_BURST {
                    return Err(SECOND);
                }
                *empty_at = now.max(*empty_at) + SECOND;
                return Ok(());
            }
            "auth.test" => return Ok(()),
            method if method.starts_with("files.") => 100,
            "users.info" | "chat.postEphemeral" => 100,
            _ => 50,
        };
        let (window_end, call_count) = self.windows.entry((call.bot.id, call.method.clone())).or_insert((now, 0));
        if *window_end <= now {
            (*window_end, *call_count) = (now + MINUTE, 0);
        }
        *call_count += 1;
        if *call_count > calls_per_minute { Err(*window_end - now) } else { Ok(()) }
    }
}
