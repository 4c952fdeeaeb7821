//! The gateway connection, over which Discord delivers events.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use futures_util::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use tokio::{
    task::JoinSet,
    time::{Instant, sleep, sleep_until},
};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use twilight_gateway::{ConfigBuilder, Intents, Message, Shard, ShardId, ShardState, queue::IDENTIFY_DELAY};
use twilight_http::routing::Route;
use twilight_model::gateway::{
    CloseCode, SessionStartLimit, connection_info::BotConnectionInfo, event::GatewayEventDeserializer,
};

use super::{
    ConnectError, Discord, commands,
    cursor::Cursor,
    identity::Identity,
    ingest::Ingestor,
    interactions,
    model::{self, ChannelId, GuildId, IdOnly, InteractionId, RoleId},
};
use crate::{
    chat::retry::retry_with_backoff, domain::format_duration, orchestrator::WorkspaceHandle, store::StoreError,
};

const INTENTS: Intents =
    Intents::GUILDS.union(Intents::GUILD_MESSAGES).union(Intents::DIRECT_MESSAGES).union(Intents::MESSAGE_CONTENT);
/// Session starts are throttled once fewer than this many of the daily 1,000 remain. Discord resets the token of a bot
/// that exceeds the limit.
const SESSION_THROTTLE_THRESHOLD: u32 = 200;
const RESERVED_SESSIONS: u32 = 10;
/// After this many attempts the session has expired, and twilight's backoff would grow to minutes.
const MAX_RECONNECT_ATTEMPTS: u8 = 5;
/// twilight reconnects immediately, however often the connection is closed.
const MIN_RECONNECT_INTERVAL: Duration = Duration::from_secs(1);
const MAX_RECENT_INTERACTIONS: usize = 64;

struct Listener<'a> {
    discord: &'a Arc<Discord>,
    identity: &'a Identity,
    handle: &'a WorkspaceHandle,
    ingestor: Ingestor<'a>,
    /// Aborted when the listener is dropped.
    tasks: JoinSet<()>,
    /// Used for deduplication: an event can be delivered twice, and the store deduplicates only messages.
    recent_interactions: VecDeque<InteractionId>,
}

#[derive(Deserialize)]
struct Ready {
    guilds: Vec<IdOnly<GuildId>>,
}

#[derive(Deserialize)]
struct RoleChange {
    guild_id: GuildId,
    role: Option<model::Role>,
    role_id: Option<RoleId>,
}

impl Discord {
    /// Receives events until `shutdown` is cancelled, reconnecting after any outage. The outer error is recoverable:
    /// this can be called again.
    pub async fn receive_events(
        self: Arc<Self>,
        handle: WorkspaceHandle,
        shutdown: CancellationToken,
    ) -> Result<Result<(), ConnectError>, StoreError> {
        handle.report_disconnected("not connected to Discord yet");
        let handle = self.handle.get_or_init(|| handle);
        let result = shutdown.run_until_cancelled(self.maintain_connection(handle)).await.unwrap_or(Ok(()));
        match result {
            Err(ConnectError::Store(error)) => Err(error),
            result => Ok(result),
        }
    }

    async fn maintain_connection(self: &Arc<Self>, handle: &WorkspaceHandle) -> Result<(), ConnectError> {
        let identity = retry_with_backoff("to connect", || self.load_identity()).await?;
        if !identity.has_message_content_intent {
            return Err(ConnectError::IntentDisabled);
        }
        let ingestor = Ingestor::new(self, identity, handle, Cursor::load(handle.clone()).await?);
        let (tasks, recent_interactions) = Default::default();
        let mut listener = Listener { discord: self, identity, handle, ingestor, tasks, recent_interactions };
        listener.tasks.spawn(commands::register_commands(self.clone(), identity.application, handle.clone()));
        loop {
            let url = listener.wait_for_session_quota().await?;
            let next_session_at = Instant::now() + IDENTIFY_DELAY;
            let config = ConfigBuilder::new(self.shared_bot.token.expose_secret().to_owned(), INTENTS).proxy_url(url);
            listener.run_session(Shard::with_config(ShardId::ONE, config.build())).await?;
            sleep_until(next_session_at).await;
        }
    }
}

impl Listener<'_> {
    /// Waits until the session start limit allows a new session, and returns the gateway URL. Discord tracks that
    /// limit, so it persists across restarts.
    async fn wait_for_session_quota(&mut self) -> Result<String, ConnectError> {
        let fetch_connection_info = || self.discord.shared_bot.get_json::<BotConnectionInfo>(Route::GetGatewayBot);
        let BotConnectionInfo { url, session_start_limit: limit, .. } =
            retry_with_backoff("to connect", fetch_connection_info).await?;
        if let Some(delay) = compute_session_delay(&limit) {
            let (remaining, formatted_delay) = (limit.remaining, format_duration(delay.as_secs()));
            self.report_disconnected(format!(
                "the bot has only {remaining} of today's Discord sessions left, so it waits {formatted_delay} before it connects; \
                 look for a crash loop, or for another program that uses its token"
            ));
            sleep(delay).await;
        }
        Ok(url.trim_end_matches('/').to_owned())
    }

    /// Runs one session, including its resumes. Heartbeats are sent only while `shard` is polled, so this loop must not
    /// block.
    async fn run_session(&mut self, mut shard: Shard) -> Result<(), ConnectError> {
        let mut next_reconnect_at = Instant::now();
        loop {
            let frame = tokio::select! {
                frame = shard.next() => frame,
                fetch_result = self.ingestor.wait_for_fetch() => {
                    self.ingestor.handle_fetch_result(fetch_result).await?;
                    continue;
                }
            };
            let was_closed = matches!(frame, Some(Ok(Message::Close(_))));
            match frame {
                Some(Ok(Message::Text(json))) => self.dispatch_event(&json, shard.state()).await?,
                Some(Ok(Message::Close(Some(frame)))) if shard.state() == ShardState::FatallyClosed => {
                    return Err(self.convert_close_code(frame.code));
                }
                Some(Ok(Message::Close(_))) => {
                    self.report_disconnected("lost the connection to Discord; reconnecting".to_owned())
                }
                Some(Err(error)) => {
                    warn!("Discord gateway error: {}", super::error::DiscordError::from_transport_error(&error))
                }
                None => return Ok(()),
            }
            self.ingestor.advance_cursor(shard.state() == ShardState::Active).await?;

            if let ShardState::Disconnected { reconnect_attempts } = shard.state()
                && (shard.session().is_none() || reconnect_attempts >= MAX_RECONNECT_ATTEMPTS)
            {
                self.report_disconnected("the session with Discord has ended; starting another".to_owned());
                return Ok(());
            }
            if was_closed {
                sleep_until(next_reconnect_at).await;
                next_reconnect_at = Instant::now() + MIN_RECONNECT_INTERVAL;
            }
        }
    }

    async fn dispatch_event(&mut self, json: &str, state: ShardState) -> Result<(), ConnectError> {
        let Some(event) = GatewayEventDeserializer::from_json(json) else { return Ok(()) };
        let cache = &self.discord.cache;
        let event_type = event.event_type().unwrap_or_default();
        match event_type {
            "MESSAGE_CREATE" if let Some(message) = parse_event_data(json) => {
                self.ingestor.handle_message_create(message).await?
            }
            // Only replayed interactions are checked for expiry, so that an incorrect local clock cannot block all
            // commands.
            "INTERACTION_CREATE"
                if let Some(interaction) = parse_event_data(json)
                    && !(state == ShardState::Resuming && interactions::is_expired(&interaction)) =>
            {
                self.spawn_interaction_handler(interaction);
            }
            "READY" if let Some(ready) = parse_event_data(json) => self.handle_ready(&ready),
            "RESUMED" => {
                info!("reconnected to Discord");
                self.handle.report_connected();
            }
            "GUILD_CREATE" if let Some(guild) = parse_event_data(json) => self.ingestor.handle_guild_create(guild),
            "GUILD_DELETE" if let Some(guild) = parse_event_data::<model::Guild>(json) => match guild.unavailable {
                true => cache.send_modify(|cache| cache.insert_guild(guild)),
                false => cache.send_modify(|cache| cache.remove_guild(guild.id)),
            },
            "CHANNEL_CREATE" | "CHANNEL_UPDATE" | "THREAD_CREATE" | "THREAD_UPDATE"
                if let Some(channel) = parse_event_data::<model::Channel>(json) =>
            {
                match channel.thread_metadata.as_ref().is_some_and(|thread| thread.archived) {
                    true => cache.send_modify(|cache| cache.remove_channel(channel.id)),
                    false => cache.send_modify(|cache| cache.insert_channel(channel)),
                }
            }
            "CHANNEL_DELETE" | "THREAD_DELETE" if let Some(channel) = parse_event_data::<IdOnly<ChannelId>>(json) => {
                cache.send_modify(|cache| cache.remove_channel(channel.id));
            }
            "GUILD_ROLE_CREATE" | "GUILD_ROLE_UPDATE" | "GUILD_ROLE_DELETE"
                if let Some(RoleChange { guild_id, role, role_id }) = parse_event_data(json)
                    && let Some(id) = role_id.or(role.as_ref().map(|role| role.id)) =>
            {
                cache.send_modify(|cache| cache.set_role(guild_id, id, role));
            }
            _ => {}
        }
        // These events can change who may view a channel.
        if matches!(event_type, "GUILD_CREATE" | "CHANNEL_CREATE" | "CHANNEL_UPDATE" | "GUILD_ROLE_UPDATE") {
            let channels = self.discord.cache.borrow().list_channels();
            self.handle.report_channels(channels).await;
        }
        Ok(())
    }

    fn handle_ready(&mut self, ready: &Ready) {
        self.discord
            .cache
            .send_modify(|cache| cache.start_session(ready.guilds.iter().map(|guild| guild.id).collect()));
        self.ingestor.handle_session_start();
        self.handle.report_connected();
        info!("connected to Discord as {}", self.identity.name);
        if ready.guilds.is_empty() {
            warn!("the bot is in no server yet; add it to yours with {}", self.identity.build_invite_link());
        }
    }

    fn spawn_interaction_handler(&mut self, interaction: model::Interaction) {
        if self.recent_interactions.contains(&interaction.id) {
            return;
        }
        self.recent_interactions.push_front(interaction.id);
        self.recent_interactions.truncate(MAX_RECENT_INTERACTIONS);
        while self.tasks.try_join_next().is_some() {}
        self.tasks.spawn(interactions::handle_interaction(self.discord.clone(), self.handle.clone(), interaction));
    }

    fn report_disconnected(&self, reason: String) {
        warn!("{reason}");
        self.handle.report_disconnected(reason);
    }

    fn convert_close_code(&self, code: u16) -> ConnectError {
        match CloseCode::try_from(code) {
            Ok(CloseCode::AuthenticationFailed) => {
                ConnectError::BadToken { variable: self.discord.shared_bot.token.variable.clone() }
            }
            Ok(CloseCode::DisallowedIntents) => ConnectError::IntentDisabled,
            _ => ConnectError::Closed(code),
        }
    }
}

/// Returns the delay that spreads the remaining sessions over the time until `limit` resets, or `None` if no throttling
/// is needed.
fn compute_session_delay(limit: &SessionStartLimit) -> Option<Duration> {
    let usable_sessions = limit.remaining.saturating_sub(RESERVED_SESSIONS).max(1);
    (limit.remaining < SESSION_THROTTLE_THRESHOLD).then(|| Duration::from_millis(limit.reset_after) / usable_sessions)
}

fn parse_event_data<T: DeserializeOwned>(json: &str) -> Option<T> {
    #[derive(Deserialize)]
    struct Frame<T> {
        d: T,
    }
    // Only the column is logged, because the error text can quote message content.
    let log_parse_error = |error: &serde_json::Error| {
        warn!("skipped a Discord event: cannot parse {} at column {}", std::any::type_name::<T>(), error.column());
    };
    serde_json::from_str::<Frame<T>>(json).inspect_err(log_parse_error).ok().map(|frame| frame.d)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crash_loop_does_not_exhaust_daily_sessions() {
        let mut limit = SessionStartLimit { max_concurrency: 1, remaining: 1000, reset_after: 86_400_000, total: 1000 };
        loop {
            let elapsed_millis = compute_session_delay(&limit).unwrap_or_default().as_millis() as u64 + 1000;
            let Some(reset_after) = limit.reset_after.checked_sub(elapsed_millis) else { break };
            (limit.reset_after, limit.remaining) = (reset_after, limit.remaining - 1);
        }
        assert!(limit.remaining >= RESERVED_SESSIONS, "{limit:?}");
    }
}
