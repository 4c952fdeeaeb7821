//! Slack API errors, and their conversion to the `Chat` port's errors.

use std::time::Duration;

use crate::{chat::retry::Retryable, ports::ChatError};

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The token is missing or invalid.
    #[error("{0}")]
    InvalidToken(String),
    /// The request may succeed if retried.
    #[error("{message}")]
    Transient { message: String, retry_after: Option<Duration> },
    /// Slack rejected the request with the error `code`. A retry cannot succeed.
    #[error("{message}")]
    Rejected { code: String, message: String },
}

pub type ApiResult<T> = Result<T, ApiError>;

impl ApiError {
    pub fn from_transient_message(message: impl Into<String>) -> Self {
        ApiError::Transient { message: message.into(), retry_after: None }
    }

    pub fn get_code(&self) -> &str {
        if let ApiError::Rejected { code, .. } = self { code } else { "" }
    }
}

impl Retryable for ApiError {
    fn get_retry_delay(&self) -> Option<Duration> {
        if let ApiError::Transient { retry_after, .. } = self { Some(retry_after.unwrap_or_default()) } else { None }
    }
}

impl From<reqwest::Error> for ApiError {
    fn from(error: reqwest::Error) -> Self {
        // Response URLs and upload URLs are secrets, so the URL is removed from the error.
        ApiError::from_transient_message(format!("cannot reach Slack: {:#}", anyhow::Error::new(error.without_url())))
    }
}

impl From<ApiError> for ChatError {
    fn from(error: ApiError) -> Self {
        match error {
            // Reported as transient so that queued effects stay in the outbox until a restart with a valid token.
            ApiError::InvalidToken(message) => {
                ChatError::Transient { message, retry_after: Some(Duration::from_hours(24)) }
            }
            ApiError::Transient { message, retry_after } => ChatError::Transient { message, retry_after },
            ApiError::Rejected { code, message } => match code.as_str() {
                "message_not_found" | "thread_not_found" | "cannot_reply_to_message" => ChatError::NotFound(message),
                _ => ChatError::Rejected(message),
            },
        }
    }
}
