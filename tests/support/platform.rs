//! The interface of every fake chat platform, so that one scenario runs on all of them.
//!
//! Each fake has the users `ana` (an owner), `bo` (allowed) and `eve` (unauthorized), the third-party bot `ci`, the
//! shared bot `crew`, the public channels `general`, `dev` and `tasks`, and the private channel `secret`.

use std::{fmt, time::Duration};

use async_trait::async_trait;

use super::observable::Observable;

/// A channel name (or `dm:ana`) and, for a thread, the id of its root message.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ChatAddress {
    pub channel: String,
    pub thread: Option<String>,
}

impl ChatAddress {
    pub fn from_channel(name: &str) -> ChatAddress {
        ChatAddress { channel: name.to_owned(), thread: None }
    }

    pub fn with_thread(&self, root_id: &str) -> ChatAddress {
        ChatAddress { channel: self.channel.clone(), thread: Some(root_id.to_owned()) }
    }

    /// Formats a link to this address as it appears in [`SentMessage::text`].
    pub fn format_link(&self) -> String {
        format!("<{}/{}>", self.channel, self.thread.as_deref().unwrap_or_default())
    }
}

/// The current state of a message that threadcrew sent, as a user sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SentMessage {
    pub id: String,
    pub address: ChatAddress,
    /// The displayed author: an agent name, or `threadcrew`.
    pub author: String,
    /// True if the agent's own bot sent the message, and false if the shared bot did.
    pub is_own_bot: bool,
    /// The Markdown content without the author label and escapes. Mentions appear as `@ana`, and links as
    /// [`ChatAddress::format_link`] formats them.
    pub text: String,
    /// The names that received a notification, including `everyone`.
    pub pinged_names: Vec<String>,
    pub reply_to: Option<String>,
    pub buttons: Vec<String>,
    pub files: Vec<(String, Vec<u8>)>,
    pub edit_count: u32,
    pub deleted: bool,
    /// When the fake server received the request that created the message.
    pub received_at: Option<std::time::Instant>,
}

/// Everything that threadcrew has done on a fake platform.
#[derive(Default)]
pub struct PlatformRecord {
    pub messages: Vec<SentMessage>,
    /// Each created thread with its current title, on platforms where threads have titles.
    pub threads: Vec<(ChatAddress, String)>,
    /// Pairs of message id and emoji, such as 👀.
    pub reactions: Vec<(String, String)>,
    /// The route of every API call, such as `POST /channels/{id}/messages` or `chat.postMessage`.
    pub api_calls: Vec<String>,
    /// The number of calls answered with 429.
    pub rate_limited_count: u32,
    /// Requests that the real platform would have rejected as malformed. Any entry fails the test.
    pub violations: Vec<String>,
    /// True while threadcrew is connected and receives events.
    pub connected: bool,
}

impl fmt::Debug for PlatformRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for message in &self.messages {
            let deleted_suffix = if message.deleted { " (deleted)" } else { "" };
            writeln!(
                f,
                "{} {}: {:?} {:?}{deleted_suffix}",
                message.address.format_link(),
                message.author,
                message.text,
                message.buttons
            )?;
        }
        write!(f, "connected: {}, violations: {:?}", self.connected, self.violations)
    }
}

/// A message from a user or a third-party bot.
#[derive(Clone, Default)]
pub struct UserMessage {
    /// `@crew`, user names, and `@@qa` (an agent's own bot) are converted to native mentions.
    pub text: String,
    /// The id of the message that this one replies to, on platforms with native replies.
    pub reply_to: Option<String>,
    /// Each attachment's name, media type and content.
    pub files: Vec<(String, String, Vec<u8>)>,
    /// The age of the message. If it is not zero, the message is added to the history without an event.
    pub age: Duration,
}

/// A fault to inject into requests that send a message. See [`Platform::inject_send_fault`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The response is a 5xx, and the message is not stored.
    ServerError,
    /// The message is stored, but the response is a 5xx. The idempotency key is discarded, as after a long outage.
    ResponseLost,
    /// The message is stored, but the server never responds.
    Hang,
    RateLimit(Duration),
    /// The bot lacks a permission.
    Forbidden,
    /// The request succeeds. This delays the next queued fault.
    NoFault,
}

#[async_trait]
pub trait Platform: Send + Sync {
    /// Returns `discord` or `slack`, the name of the platform's configuration section.
    fn get_name(&self) -> &'static str;

    /// Returns the TOML lines of that section: `api_url`, and `allowed_users` with ana and bo.
    fn build_config_section(&self) -> String;

    /// Returns the token environment variables, including `QA_BOT_TOKEN` for qa's own bot.
    fn build_environment(&self) -> Vec<(String, String)>;

    fn get_record(&self) -> &Observable<PlatformRecord>;

    /// Returns the number of recorded API calls to `endpoint`, which is a Slack method or a Discord route.
    fn count_calls(&self, endpoint: &str) -> usize {
        self.get_record().read_state(|record| record.api_calls.iter().filter(|call| *call == endpoint).count())
    }

    async fn wait_until_connected(&self) {
        self.get_record().wait_until("a connection", |record| record.connected.then_some(())).await;
    }

    fn get_user_id(&self, name: &str) -> String;

    /// Stores `message` in the history, sends its events if threadcrew is connected, and returns its id.
    fn send_user_message(&self, user_name: &str, address: &ChatAddress, message: UserMessage) -> String;

    /// Creates the thread `root` on its root message, as a user does before posting in it.
    fn create_thread(&self, root: &ChatAddress);

    fn delete_thread(&self, thread: &ChatAddress);

    fn set_channel_private(&self, channel: &'static str, is_private: bool);

    /// Sends the events of the message `message_id` again.
    fn redeliver_message(&self, message_id: &str);

    /// Runs a slash command such as `access allow`, and returns the ephemeral reply in the format of
    /// [`SentMessage::text`].
    async fn run_slash_command(
        &self,
        user_name: &str,
        address: &ChatAddress,
        command_name: &str,
        arguments: &[(&str, &str)],
    ) -> String;

    /// Clicks the button `label` that the message has or once had, and returns the ephemeral reply.
    async fn click_button(&self, user_name: &str, message_id: &str, label: &str) -> String;

    /// Applies `fault` to the next `count` requests that send a message to `address`, or to any address if it is
    /// `None`.
    fn inject_send_fault(&self, address: Option<&ChatAddress>, fault: Fault, count: u32);

    fn clear_faults(&self);

    /// Revokes the bot's permission to attach files in #general and its threads.
    fn deny_file_uploads(&self);

    /// Drops the connection without a close frame. The session can be resumed only if `resumable` is true.
    fn drop_connection(&self, resumable: bool);

    /// Delays each API request and each response by `one_way_latency`.
    fn set_latency(&self, one_way_latency: Duration);

    /// Enables the platform's real rate limits. They are off by default, so that scenarios do not wait.
    fn enforce_rate_limits(&self);
}

pub fn create_text_message(text: &str) -> UserMessage {
    UserMessage { text: text.to_owned(), ..UserMessage::default() }
}
