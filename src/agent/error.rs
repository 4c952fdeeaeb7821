//! Classifies agent errors as fatal, retryable or rate-limited, and builds their user-facing messages.

use super::acp::{DisconnectReason, MAX_LINE_BYTES, QUOTA_EXHAUSTED, RpcError};
use crate::{
    config::{Preset, Runtime},
    domain::{RuntimeId, TurnError, truncate_line},
    launcher::LaunchError,
    panic_safety::Panic,
    secrets::Redactor,
};

/// The JSON-RPC error code for a missing login.
const LOGIN_REQUIRED: i32 = -32000;
/// Substrings of provider errors that waiting does not resolve.
const PERMANENT_ERROR_PATTERNS: [&str; 8] = [
    "not exist",
    "not found",
    "not supported",
    "invalid request",
    "bad request",
    "too long",
    "context length",
    "context window",
];
const MAX_QUOTED_CHARS: usize = 300;
const MAX_QUOTED_LINES: usize = 4;

pub struct ErrorClassifier {
    runtime: RuntimeId,
    preset: Option<Preset>,
    redactor: Redactor,
}

impl ErrorClassifier {
    pub fn new(runtime: &Runtime, redactor: Redactor) -> Self {
        ErrorClassifier { runtime: runtime.id.clone(), preset: runtime.preset, redactor }
    }

    pub fn classify_launch_error(&self, error: &LaunchError) -> TurnError {
        let fix = match self.preset {
            Some(preset) => format!("run `npm install -g {}`", preset.get_npm_package()),
            None => format!("install it, or correct `command` under [runtimes.{}]", self.runtime),
        };
        match error {
            LaunchError::NotInstalled(_) => TurnError::Fatal(format!("cannot start: {error}; {fix}")),
            LaunchError::Unavailable(reason) => TurnError::Interrupted(format!("cannot start yet: {reason}")),
            LaunchError::Failed(reason) => TurnError::Fatal(format!("cannot start: {reason}")),
        }
    }

    pub fn classify_infrastructure_error(&self, error: &LaunchError) -> TurnError {
        match error {
            LaunchError::Unavailable(reason) => TurnError::Interrupted(format!("was interrupted: {reason}")),
            _ => TurnError::Fatal(format!("cannot continue: {error}")),
        }
    }

    pub fn classify_panic(&self, panic: &Panic) -> TurnError {
        let mut message = format!("was stopped by {panic}");
        self.redactor.redact_text(&mut message);
        TurnError::Fatal(message)
    }

    pub fn classify_exit(
        &self,
        disconnect_reason: DisconnectReason,
        exit_code: Option<i32>,
        stderr: &[u8],
    ) -> TurnError {
        match disconnect_reason {
            DisconnectReason::LineTooLong => {
                TurnError::Retryable(format!("sent a message over the limit of {} MiB", MAX_LINE_BYTES >> 20))
            }
            DisconnectReason::UnsupportedVersion => {
                TurnError::Fatal("does not support ACP version 1; install a release that does".to_owned())
            }
            DisconnectReason::Closed => {
                let exit_description =
                    exit_code.map_or("was killed".to_owned(), |code| format!("crashed with exit code {code}"));
                let stderr = self.redactor.redact_bytes(stderr);
                let stderr = String::from_utf8_lossy(&stderr);
                let lines: Vec<&str> = stderr.lines().filter(|line| !line.trim().is_empty()).collect();
                let last_lines = lines[lines.len().saturating_sub(MAX_QUOTED_LINES)..].join(" ");
                let start_index =
                    last_lines.char_indices().rev().nth(MAX_QUOTED_CHARS - 1).map_or(0, |(index, _)| index);
                TurnError::Retryable(format!("{exit_description}{}", self.quote_output(&last_lines[start_index..])))
            }
        }
    }

    /// Classifies a JSON-RPC error. Gemini CLI reports the provider's HTTP status as `code`, and Claude Code reports
    /// `data.errorKind`.
    pub fn classify_rpc_error(&self, rpc_error: &RpcError) -> TurnError {
        let details = rpc_error.data["details"].as_str().or(rpc_error.data.as_str()).unwrap_or_default();
        let message = format!("{} {details}", rpc_error.message);
        let error_kind = rpc_error.data["errorKind"].as_str().unwrap_or_default();
        match (rpc_error.code, error_kind) {
            _ if let Some(resets_at) = rpc_error.resets_at => TurnError::UsageLimit {
                description: format!("reached its provider's usage limit{}", self.quote_output(&message)),
                resets_at,
            },
            _ if let Some((cause, fix)) = describe_account_error(error_kind) => {
                TurnError::Fatal(format!("{cause}{}; {fix}", self.quote_output(&message)))
            }
            _ if rpc_error.data["errorName"] == "APIError" => self.classify_provider_error(&message),
            (LOGIN_REQUIRED | 401 | 403, _) | (_, "authentication_failed") => self.build_login_error(&message),
            (QUOTA_EXHAUSTED | 429 | 500..600, _) | (_, "rate_limit" | "overloaded" | "server_error") => {
                self.build_rate_limit_error(&message)
            }
            (402, _) | (_, "billing_error") => self.build_billing_error(&message),
            _ => TurnError::Retryable(format!("returned an error{}", self.quote_output(&message))),
        }
    }

    /// Classifies a provider error by `message`, which is all that opencode and Codex forward. A message that matches
    /// no permanent error is treated as transient.
    pub fn classify_provider_error(&self, message: &str) -> TurnError {
        let normalized = message.to_lowercase().replace(['-', '_'], " ");
        let contains_any = |patterns: &[&str]| patterns.iter().any(|pattern| normalized.contains(pattern));
        if contains_any(&["rate limit", "too many requests", "overloaded"]) {
            self.build_rate_limit_error(message)
        } else if contains_any(&["api key", "unauthorized", "authenticat"]) {
            self.build_login_error(message)
        } else if contains_any(&["credit balance", "insufficient credit", "insufficient balance", "payment required"]) {
            self.build_billing_error(message)
        } else if contains_any(&PERMANENT_ERROR_PATTERNS) {
            TurnError::Retryable(format!("got an error from its model's provider{}", self.quote_output(message)))
        } else {
            self.build_rate_limit_error(message)
        }
    }

    fn build_login_error(&self, message: &str) -> TurnError {
        TurnError::Fatal(format!("is not logged in{}; {}", self.quote_output(message), self.get_login_hint()))
    }

    fn build_billing_error(&self, message: &str) -> TurnError {
        TurnError::Fatal(format!(
            "has no credit with its provider{}; add credit to the account",
            self.quote_output(message)
        ))
    }

    fn build_rate_limit_error(&self, message: &str) -> TurnError {
        TurnError::RateLimited(format!("got a temporary error from its model's provider{}", self.quote_output(message)))
    }

    fn get_login_hint(&self) -> String {
        match self.preset {
            Some(preset) => preset.get_login_hint().to_owned(),
            None => format!(
                "log in with the agent, or list its API key variable in `env` under [runtimes.{}]",
                self.runtime
            ),
        }
    }

    /// Formats agent output for an error message: redacted, truncated to one line, and in a code span so that it is not
    /// parsed as markup. The result is a parenthesized suffix with a leading space, or empty if `text` is blank.
    pub fn quote_output(&self, text: &str) -> String {
        let mut text = text.to_owned();
        self.redactor.redact_text(&mut text);
        let line = truncate_line(&text, MAX_QUOTED_CHARS).replace('`', "'").replace(char::is_control, "");
        if line.is_empty() { line } else { format!(" (`{line}`)") }
    }
}

/// Returns the cause and the fix for an `errorKind` of Claude Code that only a change to the account or the
/// configuration resolves.
fn describe_account_error(error_kind: &str) -> Option<(&'static str, &'static str)> {
    Some(match error_kind {
        "oauth_org_not_allowed" => (
            "is logged in to an organization that does not allow this use",
            "ask its administrator for access, or log in with another account",
        ),
        "account_on_hold" => {
            ("uses an account that is on hold", "resolve that with the provider, or use another account")
        }
        "verification_required" => {
            ("uses an account that requires verification", "complete the verification on the provider's website")
        }
        "cloud_credential_error" => (
            "cannot get credentials for its cloud provider",
            "renew them, and check that the runtime's `env` and `sandbox_read` include them",
        ),
        "model_not_found" => (
            "requested a model that the account does not have",
            "correct or remove `model` in the agent's file or in the runtime's own settings",
        ),
        _ => return None,
    })
}
