//! Rate limits. Discord documents only the global limit, so the others are commonly observed values.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{
    Json,
    http::{HeaderMap, StatusCode},
    response::IntoResponse,
};
use serde_json::json;

use super::rest::{ApiError, ApiRequest};

#[derive(Default)]
pub struct RateLimits {
    pub enforced: bool,
    /// Routes that always respond with a 429 of this scope and delay.
    pub blocked_routes: HashMap<String, (Scope, Duration)>,
    /// The end and request count of the current window, by bot id and bucket.
    windows: HashMap<(u64, String), (Instant, u32)>,
}

#[derive(Clone, Copy)]
pub enum Scope {
    Route,
    /// The bucket headers are omitted, as for the global limit and for thread renames.
    Global,
}

impl RateLimits {
    pub fn check_request(&mut self, request: &ApiRequest, headers: &mut HeaderMap) -> Result<(), ApiError> {
        if let Some((scope, retry_after)) = self.blocked_routes.get(&request.route) {
            return Err(build_rate_limit_error(request, *scope, *retry_after));
        }
        if !self.enforced || !(request.path.starts_with("/channels") || request.method == "GET") {
            return Ok(());
        }
        self.consume_quota(request, "global".to_owned(), 50, Duration::from_secs(1))
            .map_err(|retry_after| build_rate_limit_error(request, Scope::Global, retry_after))?;
        let (limit, millis, scope) = match request.route.as_str() {
            "PATCH /channels/{id}" if request.body["name"].is_string() => (2, 600_000, Scope::Global),
            "POST /channels/{id}/messages" | "PATCH /channels/{id}/messages/{id}" | "POST /channels/{id}/typing" => {
                (5, 5000, Scope::Route)
            }
            "DELETE /channels/{id}/messages/{id}" | "GET /channels/{id}/messages" => (5, 1000, Scope::Route),
            "PUT /channels/{id}/messages/{id}/reactions/{id}/@me" => (1, 250, Scope::Route),
            _ => return Ok(()),
        };
        let bucket = format!("{} {}", request.route, request.path.split('/').nth(2).unwrap_or_default());
        let quota = self.consume_quota(request, bucket, limit, Duration::from_millis(millis));
        let (remaining, reset_after) =
            quota.map_err(|retry_after| build_rate_limit_error(request, scope, retry_after))?;
        // As in Discord's documentation, a successful response has no scope header.
        if let Scope::Route = scope {
            *headers = build_bucket_headers(request, limit, remaining, reset_after);
        }
        Ok(())
    }

    /// Counts `request` against `bucket`. Returns the remaining requests and time in the window, or the delay as `Err`
    /// if `limit` is exceeded.
    fn consume_quota(
        &mut self,
        request: &ApiRequest,
        bucket: String,
        limit: u32,
        window: Duration,
    ) -> Result<(u32, Duration), Duration> {
        let (ends_at, request_count) = self.windows.entry((request.bot.id, bucket)).or_insert((request.received_at, 0));
        if *ends_at <= request.received_at {
            (*ends_at, *request_count) = (request.received_at + window, 0);
        }
        *request_count += 1;
        let reset_after = *ends_at - request.received_at;
        limit.checked_sub(*request_count).map(|remaining| (remaining, reset_after)).ok_or(reset_after)
    }
}

pub fn build_rate_limit_error(request: &ApiRequest, scope: Scope, retry_after: Duration) -> ApiError {
    let (mut headers, scope_name) = match scope {
        Scope::Route => (build_bucket_headers(request, 5, 0, retry_after), "user"),
        Scope::Global => (HeaderMap::new(), "global"),
    };
    headers.insert("x-ratelimit-scope", scope_name.parse().unwrap());
    headers.insert("retry-after", (retry_after.as_secs() + 1).into());
    let body = json!({ "message": "You are being rate limited.", "retry_after": retry_after.as_secs_f64(), "global": scope_name == "global" });
    ApiError::RateLimited(Box::new((StatusCode::TOO_MANY_REQUESTS, headers, Json(body)).into_response()))
}

fn build_bucket_headers(request: &ApiRequest, limit: u32, remaining: u32, reset_after: Duration) -> HeaderMap {
    let mut headers = HeaderMap::new();
    headers.insert("x-ratelimit-bucket", request.route.parse().unwrap());
    headers.insert("x-ratelimit-limit", limit.into());
    headers.insert("x-ratelimit-remaining", remaining.into());
    headers.insert("x-ratelimit-reset-after", format!("{:.3}", reset_after.as_secs_f64() + 0.001).parse().unwrap());
    headers
}
