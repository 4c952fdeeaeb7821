//! The error of one attempt at an effect.

use std::time::Duration;

use crate::ports::{ChatError, ForgeError, RepoError};

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum EffectError {
    #[error(transparent)]
    Chat(#[from] ChatError),
    #[error(transparent)]
    Repo(#[from] RepoError),
    #[error(transparent)]
    Forge(#[from] ForgeError),
    /// The attempt panicked. The value is a user-facing message.
    #[error("{0}")]
    Panic(String),
}

impl EffectError {
    /// Returns the retry delay that the service requested, or `backoff` if it requested none. Returns `None` if the
    /// error is permanent.
    pub fn get_retry_delay(&self, backoff: Duration) -> Option<Duration> {
        match self {
            EffectError::Chat(ChatError::Transient { retry_after, .. }) => Some(retry_after.unwrap_or(backoff)),
            EffectError::Chat(ChatError::Rejected(_) | ChatError::NotFound(_)) | EffectError::Panic(_) => None,
            EffectError::Repo(RepoError { retry_after, .. }) | EffectError::Forge(ForgeError { retry_after, .. }) => {
                *retry_after
            }
        }
    }
}
