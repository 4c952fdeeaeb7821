//! Web API client for one token, and classification of API errors.

use std::{sync::LazyLock, time::Duration};

use reqwest::{RequestBuilder, Response, StatusCode, header::RETRY_AFTER};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{sync::watch, time::Instant};

use super::{
    error::{ApiError, ApiResult},
    model::Page,
    rate_limit::{RateLimitKey, RateLimiter},
};
use crate::{config::Token, domain::ChannelId};

pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// A rate-limited call has had no effect, so the client retries it directly, without the outbox's duplicate search.
const MAX_RATE_LIMITED_ATTEMPTS: u32 = 5;
/// A `Retry-After` above this limit is returned to the caller as an error instead of being awaited.
const MAX_RETRY_AFTER: Duration = Duration::from_mins(1);

/// Request parameters. All Web API methods accept form encoding; only some accept JSON.
pub type FormFields<'a> = [(&'a str, &'a str)];

pub struct ApiClient {
    base_url: String,
    /// Replaced by an error message when Slack rejects the token, so that a rejected token is never sent again.
    token: watch::Sender<Result<Token, String>>,
    pub rate_limiter: RateLimiter,
}

#[derive(Deserialize)]
struct ResponseStatus {
    ok: bool,
    error: Option<String>,
    needed: Option<String>,
}

pub struct ApiResponse<T> {
    pub body: T,
    /// The token's scopes, comma-separated.
    pub scopes: Option<String>,
}

impl ApiClient {
    pub fn new(base_url: &str, token: Result<Token, String>) -> Self {
        ApiClient {
            base_url: base_url.to_owned(),
            token: watch::Sender::new(token),
            rate_limiter: RateLimiter::default(),
        }
    }

    pub fn base_url(&self) -> &str {
        &self.base_url
    }

    pub fn authorize_request(&self, request: RequestBuilder) -> ApiResult<RequestBuilder> {
        let token = self.token.borrow().clone().map_err(ApiError::InvalidToken)?;
        Ok(request.bearer_auth(token.expose_secret()))
    }

    /// Waits until the token is known to be missing or invalid, and returns the error message.
    pub async fn wait_for_token_error(&self) -> String {
        let token = self.token.subscribe().wait_for(Result::is_err).await.map(|token| token.clone());
        token.ok().and_then(Result::err).unwrap_or_default()
    }

    pub async fn call_method<T: DeserializeOwned>(&self, method: &'static str, form: &FormFields<'_>) -> ApiResult<T> {
        Ok(self.call_method_with_scopes(method, form).await?.body)
    }

    pub async fn call_method_with_scopes<T: DeserializeOwned>(
        &self,
        method: &'static str,
        form: &FormFields<'_>,
    ) -> ApiResult<ApiResponse<T>> {
        let limit_key = match (method, form.iter().find(|(name, _)| *name == "channel")) {
            ("chat.postMessage", Some((_, channel))) => RateLimitKey::Posts(ChannelId::new(channel)),
            _ => RateLimitKey::Method(method),
        };
        let (_permit, mut attempt_count) = (self.rate_limiter.acquire_permit(&limit_key).await, 0);
        loop {
            self.rate_limiter.wait_for_slot(&limit_key).await;
            let result = self.send_request(method, form).await;
            let Err(ApiError::Transient { retry_after: Some(retry_after), .. }) = result else { return result };
            self.rate_limiter.apply_retry_after(&limit_key, retry_after, Instant::now());
            attempt_count += 1;
            if attempt_count == MAX_RATE_LIMITED_ATTEMPTS || retry_after > MAX_RETRY_AFTER {
                return result;
            }
        }
    }

    /// Passes each page of a paginated method to `visit_page`, until it returns false or no pages remain.
    pub async fn fetch_pages(
        &self,
        method: &'static str,
        form: &FormFields<'_>,
        mut visit_page: impl FnMut(Page) -> bool,
    ) -> ApiResult<()> {
        let mut cursor: Option<String> = None;
        loop {
            let mut form = [form, &[("limit", "200")]].concat();
            form.extend(cursor.as_deref().map(|cursor| ("cursor", cursor)));
            let page: Page = self.call_method(method, &form).await?;
            cursor = page.get_next_cursor();
            if !visit_page(page) || cursor.is_none() {
                return Ok(());
            }
        }
    }

    async fn send_request<T: DeserializeOwned>(
        &self,
        method: &str,
        form: &FormFields<'_>,
    ) -> ApiResult<ApiResponse<T>> {
        let request =
            get_http_client()?.post(format!("{}/{method}", self.base_url)).timeout(REQUEST_TIMEOUT).form(form);
        let response = check_http_status(self.authorize_request(request)?.send().await?, method)?;
        let (scopes, retry_after) = (get_header(&response, "x-oauth-scopes"), parse_retry_after(&response));
        let body = response.bytes().await?;
        let to_parse_error =
            |_| ApiError::from_transient_message(format!("cannot parse Slack's response to {method}; check `api_url`"));
        let status: ResponseStatus = serde_json::from_slice(&body).map_err(to_parse_error)?;
        if !status.ok {
            return Err(self.classify_error(method, status, retry_after));
        }
        Ok(ApiResponse { body: serde_json::from_slice(&body).map_err(to_parse_error)?, scopes })
    }

    fn classify_error(&self, method: &str, status: ResponseStatus, retry_after: Duration) -> ApiError {
        let code = status.error.unwrap_or_default();
        let missing_scope_message = format!(
            "the Slack app lacks the scope {}; add it under OAuth & Permissions and reinstall the app",
            status.needed.unwrap_or_default()
        );
        let message = match code.as_str() {
            "invalid_auth"
            | "not_authed"
            | "account_inactive"
            | "token_revoked"
            | "token_expired"
            | "team_disabled"
            | "user_removed_from_team"
            | "not_allowed_token_type" => return self.invalidate_token(&code),
            "ratelimited" | "rate_limited" => return create_rate_limit_error(method, retry_after),
            "service_unavailable" | "request_timeout" | "fatal_error" | "internal_error" => {
                return ApiError::from_transient_message(format!(
                    "Slack returned a server error for {method} ({code})"
                ));
            }
            "missing_scope" if method == "apps.connections.open" => {
                "the app token lacks the scope connections:write; generate one that has it under Basic Information"
            }
            "missing_scope" => &missing_scope_message,
            "not_in_channel" | "channel_not_found" => "the bot is not in that channel; invite it there with /invite",
            "is_archived" => "the channel is archived; unarchive it",
            "thread_not_found" | "cannot_reply_to_message" => "the thread no longer exists",
            "message_not_found" => "the message no longer exists",
            code if code.starts_with("restricted_action") || code == "ekm_access_denied" => {
                "a workspace policy forbids this action in this channel; ask a Slack admin to allow it"
            }
            _ => &format!("Slack rejected the call to {method}"),
        };
        ApiError::Rejected { message: format!("{message} ({code})"), code }
    }

    /// Replaces the token with an error message for `code`, which fails all later calls.
    pub fn invalidate_token(&self, code: &str) -> ApiError {
        let hint = match code {
            "not_allowed_token_type" => {
                "the bot token starts with xoxb- and the app token with xapp-; set the right one"
            }
            _ => "copy a valid one from your app at https://api.slack.com/apps, set it",
        };
        let message = match &*self.token.borrow() {
            Ok(token) => format!("Slack rejected the token in {} ({code}); {hint} and restart", token.variable),
            Err(message) => message.clone(),
        };
        self.token.send_modify(|token| *token = Err(message.clone()));
        ApiError::InvalidToken(message)
    }
}

/// Returns the HTTP client. All tokens and workspaces share its connection pool.
pub fn get_http_client() -> ApiResult<&'static reqwest::Client> {
    static CLIENT: LazyLock<ApiResult<reqwest::Client>> = LazyLock::new(|| Ok(reqwest::Client::builder().build()?));
    CLIENT.as_ref().map_err(Clone::clone)
}

/// Converts a non-2xx status to a transient error. `request_name` identifies the request in the error message.
pub fn check_http_status(response: Response, request_name: &str) -> ApiResult<Response> {
    match response.status() {
        StatusCode::TOO_MANY_REQUESTS => Err(create_rate_limit_error(request_name, parse_retry_after(&response))),
        status if status.is_success() => Ok(response),
        status => Err(ApiError::from_transient_message(format!("Slack returned HTTP {status} for {request_name}"))),
    }
}

fn create_rate_limit_error(request_name: &str, retry_after: Duration) -> ApiError {
    ApiError::Transient {
        message: format!("exceeded Slack's rate limit for {request_name}"),
        retry_after: Some(retry_after),
    }
}

pub fn get_header(response: &Response, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

fn parse_retry_after(response: &Response) -> Duration {
    let seconds = get_header(response, RETRY_AFTER.as_str()).and_then(|seconds| seconds.trim().parse::<u32>().ok());
    Duration::from_secs(seconds.unwrap_or(1).into())
}
