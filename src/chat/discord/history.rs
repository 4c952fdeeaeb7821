//! Fetches message history, members and archived threads over REST.

use std::collections::HashSet;

use chrono::TimeDelta;
use serde::Deserialize;
use twilight_http::routing::Route;

use super::{
    Discord,
    adapter::{parse_id, parse_target_channel},
    cache::Location,
    error::DiscordError,
    get_workspace_id,
    incoming::{Members, MessageConverter},
    model::{self, ChannelId, Message, MessageId},
    outgoing::{build_fallback_texts, split_label},
};
use crate::{
    domain::{self, ChatAddress, IncomingMessage},
    ports::{MessageChunk, SearchWindow},
};

const PAGE_SIZE: u16 = 100;
/// The number of recent messages fetched when an existing thread is imported.
const THREAD_HISTORY_LIMIT: u16 = 50;
/// The maximum by which the local clock is assumed to be ahead of Discord's.
const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::minutes(2);

pub struct Page {
    /// Sorted oldest first.
    pub messages: Vec<Message>,
    /// The `after` cursor of the next page, or `None` if this page is the last.
    pub next: Option<MessageId>,
}

#[derive(Deserialize)]
struct ArchivedThreads {
    threads: Vec<model::Channel>,
    has_more: bool,
}

impl Discord {
    pub(super) async fn fetch_page_after(&self, channel: ChannelId, after: MessageId) -> Result<Page, DiscordError> {
        let (channel_id, after) = (channel.get(), Some(after.get()));
        let route = Route::GetMessages { channel_id, after, before: None, around: None, limit: Some(PAGE_SIZE) };
        let mut messages: Vec<Message> = self.shared_bot.get_json(route).await?;
        messages.sort_by_key(|message| message.id);
        let next = messages.last().map(|last| last.id).filter(|_| messages.len() == usize::from(PAGE_SIZE));
        Ok(Page { messages, next })
    }

    /// Finds an already sent `chunk` by comparing text, because history omits nonces and Discord discards them after a
    /// few minutes.
    pub(super) async fn search_history_for_chunk(
        &self,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: &str,
        window: &SearchWindow,
    ) -> Result<Option<domain::MessageId>, DiscordError> {
        let identity = self.load_identity().await?;
        let fallback_texts = build_fallback_texts(key);
        let matches_chunk = |message: &&Message| {
            let (author, text) = match identity.agent_bots.get(&message.author.id) {
                Some(agent) => (Some(agent.clone()), message.body.content.as_str()),
                None if message.author.id != identity.bot_id => return false,
                None if chunk.author.is_some() => split_label(&message.body.content),
                None => (None, message.body.content.as_str()),
            };
            author == chunk.author
                && fallback_texts
                    .iter()
                    .chain([&chunk.text])
                    .any(|sent_text| normalize_text(text).eq(normalize_text(sent_text)))
        };
        let previous = window.after.as_ref().and_then(|message| parse_id(message.as_str()).ok());
        let mut next = previous.max(Some(model::compute_min_id(window.since - MAX_CLOCK_SKEW)));
        while let Some(after) = next {
            let page = self.fetch_page_after(parse_target_channel(address)?, after).await?;
            if let Some(message) = page.messages.iter().find(matches_chunk) {
                return Ok(Some(domain::MessageId::new(message.id)));
            }
            next = page.next;
        }
        Ok(None)
    }

    pub(super) async fn fetch_thread_messages(
        &self,
        address: &ChatAddress,
        before: &domain::MessageId,
    ) -> Result<Vec<IncomingMessage>, DiscordError> {
        let (thread, before): (_, u64) = (parse_target_channel(address)?, parse_id(before.as_str())?);
        let location = self.resolve_location(thread).await?;
        let (channel_id, limit) = (thread.get(), Some(THREAD_HISTORY_LIMIT));
        let route = Route::GetMessages { channel_id, after: None, before: Some(before), around: None, limit };
        let (mut messages, root): (Vec<Message>, _) =
            tokio::try_join!(self.shared_bot.get_json(route), self.fetch_root_message(address))?;
        messages.extend(root.filter(|root| root.id.get() < before));
        messages.sort_by_key(|message| message.id);
        messages.dedup_by_key(|message| message.id);

        let (identity, members) = (self.load_identity().await?, self.fetch_members(&location, &messages).await?);
        let (cache, settings) = (self.cache.borrow(), self.get_settings());
        let converter = MessageConverter {
            identity,
            cache: &cache,
            settings: settings.as_deref(),
            location: &location,
            members: &members,
        };
        Ok(messages.iter().filter_map(|message| converter.convert_message(message)).collect())
    }

    /// Fetches the thread's root message from the parent channel or, for a forum post, from the thread itself. Some
    /// threads have no root.
    async fn fetch_root_message(&self, address: &ChatAddress) -> Result<Option<Message>, DiscordError> {
        let message_id = parse_target_channel(address)?.get();
        for channel_id in [parse_id(address.channel.as_str())?, message_id] {
            match self.shared_bot.get_json(Route::GetMessage { channel_id, message_id }).await {
                Err(DiscordError::Api { .. }) => {}
                root => return root.map(Some),
            }
        }
        Ok(None)
    }

    /// Fetches the guild members who wrote `messages`, if the workspace uses `allowed_roles`.
    pub(super) async fn fetch_members(
        &self,
        location: &Location,
        messages: &[Message],
    ) -> Result<Members, DiscordError> {
        let mut members = Members::new();
        let needs_roles = self
            .get_settings()
            .is_none_or(|settings| !settings.get_workspace(&get_workspace_id()).allowed_roles.is_empty());
        let Some(guild) = location.guild.filter(|_| needs_roles) else { return Ok(members) };
        let user_ids: HashSet<_> =
            messages.iter().filter(|message| !message.author.bot).map(|message| message.author.id).collect();
        for user_id in user_ids {
            match self.shared_bot.get_json(Route::GetMember { guild_id: guild.get(), user_id: user_id.get() }).await {
                Ok(member) => drop(members.insert(user_id, member)),
                // The user has left the guild.
                Err(DiscordError::Api { .. }) => {}
                Err(transient_error) => return Err(transient_error),
            }
        }
        Ok(members)
    }

    /// Fetches the public threads of `parent` that were archived after the message `since`. The gateway lists only
    /// active threads.
    pub(super) async fn fetch_threads_archived_since(
        &self,
        parent: ChannelId,
        since: MessageId,
    ) -> Result<Vec<model::Channel>, DiscordError> {
        let (mut threads, mut before) = (Vec::new(), None::<String>);
        loop {
            let route =
                Route::GetPublicArchivedThreads { channel_id: parent.get(), before: before.as_deref(), limit: None };
            let page: ArchivedThreads = self.shared_bot.get_json(route).await?;
            let oldest = page.threads.last().and_then(|thread| thread.thread_metadata.as_ref()?.archive_timestamp);
            threads.extend(page.threads);
            match oldest.filter(|oldest| page.has_more && *oldest > model::extract_timestamp(since)) {
                Some(oldest) => before = Some(oldest.to_rfc3339_opts(chrono::SecondsFormat::Micros, true)),
                None => return Ok(threads),
            }
        }
    }
}

/// Keeps only alphanumerics and ASCII punctuation, because Discord may strip whitespace and invisible characters from
/// stored content.
fn normalize_text(text: &str) -> impl Iterator<Item = char> {
    text.chars().filter(|character| character.is_alphanumeric() || character.is_ascii_punctuation())
}
