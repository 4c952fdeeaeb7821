//! Retries a turn that failed because another process used the login's refresh token first. The process that loses
//! such a race can fail before the other one has stored the new tokens, so the retry waits for them.

use tracing::info;

use super::{process::AgentProcess, session_pool::Slot};
use crate::domain::TurnError;

/// Converts a fatal `error` to an interruption if the login of `process` has changed since it started. A second failure
/// in a row is not converted, because a provider can reject every new token.
pub async fn reclassify_login_error(error: TurnError, process: &AgentProcess, slot: &mut Slot) -> TurnError {
    let Some(login) = process.get_login() else { return error };
    if matches!(error, TurnError::Retryable(_)) {
        // opencode reports a rejected refresh as an internal error, which is retried anyway.
        login.wait_for_refresh().await;
    }
    let TurnError::Fatal(description) = &error else { return error };
    if std::mem::take(&mut slot.is_retrying_login) || !login.wait_for_change().await {
        return error;
    }
    info!("the agent {description}; retrying with the new login");
    slot.is_retrying_login = true;
    TurnError::Interrupted("used a login that has since been refreshed".to_owned())
}
