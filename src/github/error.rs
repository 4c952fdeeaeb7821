//! Classifies GitHub API failures and formats their user-facing messages.

use std::time::Duration;

use reqwest::{Response, StatusCode};
use serde_json::Value;

use super::GitHubRepository;
use crate::{
    domain::{format_duration, format_root_cause, truncate_line},
    ports::ForgeError,
};

const OUTAGE_RETRY_DELAY: Duration = Duration::from_secs(15);
const MAX_RATE_LIMIT_DELAY_SECONDS: u64 = 3600;

#[derive(Debug)]
pub enum GitHubError {
    InvalidToken,
    Forbidden(String),
    /// Also returned for a private repository that the token cannot access.
    NotFound,
    InvalidRequest(String),
    RateLimited(Duration),
    Unavailable(String),
}

impl GitHubError {
    pub fn from_transport_error(error: &reqwest::Error) -> Self {
        GitHubError::Unavailable(format_root_cause(error))
    }

    pub async fn from_response(response: Response) -> Self {
        let parse_header = |name| response.headers().get(name)?.to_str().ok()?.parse::<u64>().ok();
        let now = chrono::Utc::now().timestamp().unsigned_abs();
        let reset_time = parse_header("x-ratelimit-reset").filter(|_| parse_header("x-ratelimit-remaining") == Some(0));
        let retry_seconds = parse_header("retry-after").or(reset_time.map(|reset_time| reset_time.saturating_sub(now)));

        let status = response.status();
        let body: Value = response.json().await.unwrap_or_default();
        let details = body["errors"].as_array().into_iter().flatten().map(|error| match &error["message"] {
            Value::String(message) => message.clone(),
            _ => format!("{} is {}", error["field"], error["code"]).replace('"', ""),
        });
        let api_message: Vec<_> = body["message"].as_str().map(str::to_owned).into_iter().chain(details).collect();
        let api_message = truncate_line(&api_message.join(": "), 200);
        let rate_limit_error = GitHubError::RateLimited(Duration::from_secs(
            retry_seconds.unwrap_or(60).clamp(1, MAX_RATE_LIMIT_DELAY_SECONDS),
        ));
        match status {
            StatusCode::TOO_MANY_REQUESTS => rate_limit_error,
            StatusCode::FORBIDDEN if retry_seconds.is_some() || api_message.contains("rate limit") => rate_limit_error,
            StatusCode::FORBIDDEN => GitHubError::Forbidden(api_message),
            StatusCode::UNAUTHORIZED => GitHubError::InvalidToken,
            StatusCode::NOT_FOUND | StatusCode::GONE => GitHubError::NotFound,
            status if status.is_server_error() => GitHubError::Unavailable(status.to_string()),
            _ => GitHubError::InvalidRequest(api_message),
        }
    }
}

impl GitHubRepository<'_> {
    /// Converts `error` to a user-facing error that starts with "cannot {purpose}". `permission` is the fine-grained
    /// token permission that the request needs.
    pub(super) fn explain_error(&self, error: GitHubError, purpose: &str, permission: &str) -> ForgeError {
        let name = self.name;
        let fix = match self.github.config.token {
            Some(_) => format!("give GITHUB_TOKEN the `repo` scope, or `{permission}` on {name}"),
            None => "set GITHUB_TOKEN and restart".to_owned(),
        };
        let (reason, retry_after) = match error {
            GitHubError::InvalidToken => {
                ("GitHub rejected GITHUB_TOKEN; issue a new one, set it and restart".to_owned(), None)
            }
            GitHubError::Forbidden(api_message) => (format!("GitHub returned \"{api_message}\"; {fix}"), None),
            GitHubError::NotFound => (format!("GitHub returned 404 for {name}; if the resource exists, {fix}"), None),
            GitHubError::InvalidRequest(api_message) => (format!("GitHub returned \"{api_message}\""), None),
            GitHubError::RateLimited(retry_delay) => (
                format!("GitHub's rate limit is exhausted for {}", format_duration(retry_delay.as_secs().max(1))),
                Some(retry_delay),
            ),
            GitHubError::Unavailable(cause) => (
                format!("GitHub is unavailable ({cause})"),
                Some(OUTAGE_RETRY_DELAY.min(self.github.config.poll_interval)),
            ),
        };
        ForgeError { message: format!("cannot {purpose}: {reason}"), retry_after }
    }
}
