//! Discord API errors, and their conversion to user-facing messages.

use std::{error::Error, time::Duration};

use super::ConnectError;
use crate::{chat::retry::Retryable, domain::format_root_cause, ports::ChatError};

pub const UNKNOWN_CHANNEL: u64 = 10003;
pub const UNKNOWN_MESSAGE: u64 = 10008;
pub const REQUEST_TOO_LARGE: u64 = 40005;
pub const FORUM_POST_REQUIRES_CONTENT: u64 = 40058;
pub const MISSING_ACCESS: u64 = 50001;
pub const INVALID_IN_DM: u64 = 50003;
pub const NOT_MESSAGE_AUTHOR: u64 = 50005;
pub const EMPTY_MESSAGE: u64 = 50006;
pub const DMS_DISABLED: u64 = 50007;
pub const NON_TEXT_CHANNEL: u64 = 50008;
pub const MISSING_PERMISSIONS: u64 = 50013;
pub const WRONG_CHANNEL_TYPE: u64 = 50024;
pub const INVALID_BODY: u64 = 50035;
pub const FILE_TOO_LARGE: u64 = 50045;
pub const THREAD_ARCHIVED: u64 = 50083;
pub const REPLY_REQUIRES_HISTORY_PERMISSION: u64 = 160_002;
pub const THREAD_EXISTS: u64 = 160_004;
pub const THREAD_LOCKED: u64 = 160_005;
pub const TOO_MANY_THREADS: u64 = 160_006;
pub const AUTOMOD_TEXT: u64 = 200_000;
pub const AUTOMOD_TITLE: u64 = 200_001;
pub const LINK_FILTER: u64 = 240_000;
/// Error codes for slow mode, and for the rate limits on writes and on edits of old messages.
const WRITE_LIMIT_CODES: [u64; 4] = [20016, 20028, 20029, 30046];

#[derive(Clone, Debug, thiserror::Error)]
pub enum DiscordError {
    #[error("Discord rejected the request: {message} (code {code})")]
    Api { status: u16, code: u64, message: String },
    #[error("the bot is rate-limited by Discord")]
    RateLimited(Duration),
    /// The request may have taken effect.
    #[error("cannot reach Discord: {0}")]
    Unreachable(String),
    #[error("{}", ConnectError::BadToken { variable: variable.clone() })]
    BadToken { variable: String },
    #[error("request skipped to stay within Discord's rate limit")]
    Skipped,
}

/// The context of a failed request, used to describe the fix in the error message.
pub struct RequestContext<'a> {
    /// For example, `the bot` or `qa's bot`.
    pub bot_name: &'a str,
    /// For example, `#general`.
    pub channel: &'a str,
    /// The required permission, as named in Discord's settings.
    pub permission: &'a str,
}

impl DiscordError {
    pub fn from_transport_error(error: &(dyn Error + 'static)) -> Self {
        DiscordError::Unreachable(format_root_cause(error))
    }

    /// Creates the error for a response whose `status` does not identify a problem with the request.
    pub fn from_status(status: u16) -> Self {
        DiscordError::Unreachable(format!("unexpected HTTP status {status}"))
    }

    pub fn get_code(&self) -> Option<u64> {
        match self {
            DiscordError::Api { code, .. } => Some(*code),
            _ => None,
        }
    }

    pub fn get_retry_after(&self) -> Option<Duration> {
        match self {
            DiscordError::RateLimited(delay) => Some(*delay),
            _ => None,
        }
    }

    pub fn into_chat_error(self, RequestContext { bot_name, channel, permission }: RequestContext) -> ChatError {
        // A rejected token is transient, so that the message is retried with the shared bot or after the token is
        // replaced.
        let Some(code) = self.get_code().filter(|code| !WRITE_LIMIT_CODES.contains(code)) else {
            return ChatError::Transient { message: self.to_string(), retry_after: self.get_retry_after() };
        };
        let grant_hint = "Grant it under Edit Channel → Permissions.";
        ChatError::Rejected(match code {
            UNKNOWN_CHANNEL => return ChatError::NotFound("The channel or thread has been deleted.".to_owned()),
            UNKNOWN_MESSAGE => return ChatError::NotFound("The message has been deleted.".to_owned()),
            MISSING_ACCESS => {
                format!(
                    "{bot_name} is not in the server, or lacks the View Channel permission in {channel}. {grant_hint}"
                )
            }
            MISSING_PERMISSIONS => format!("{bot_name} lacks the {permission} permission in {channel}. {grant_hint}"),
            THREAD_LOCKED | THREAD_ARCHIVED => {
                format!("The thread is locked. Unlock it, or grant {bot_name} Manage Threads in {channel}.")
            }
            REQUEST_TOO_LARGE | FILE_TOO_LARGE => "The upload exceeds this server's size limit.".to_owned(),
            TOO_MANY_THREADS => "The server has as many active threads as Discord allows. Close some.".to_owned(),
            DMS_DISABLED => {
                "This user does not accept direct messages from the bot. They can allow them in the server's \
                           privacy settings."
                    .to_owned()
            }
            FORUM_POST_REQUIRES_CONTENT | NON_TEXT_CHANNEL | INVALID_IN_DM | WRONG_CHANNEL_TYPE => {
                format!(
                    "Not supported in {channel}. Use a server's text channel, or set `tasks_channel` to one. A private request needs a private `tasks_channel`."
                )
            }
            _ => format!("{self}. Check the settings of {channel} and of the server."),
        })
    }
}

impl Retryable for DiscordError {
    fn get_retry_delay(&self) -> Option<Duration> {
        self.get_retry_after().or(matches!(self, DiscordError::Unreachable(_)).then_some(Duration::ZERO))
    }
}

impl From<DiscordError> for ConnectError {
    fn from(error: DiscordError) -> Self {
        match error {
            DiscordError::BadToken { variable } => ConnectError::BadToken { variable },
            other => ConnectError::ApiUnavailable(other.to_string()),
        }
    }
}
