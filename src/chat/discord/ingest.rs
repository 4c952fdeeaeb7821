//! Submits messages to the engine in order, backfilled messages first. A channel that needs a fetch does not block
//! other channels.

use std::sync::Arc;

use super::{
    Discord,
    backfill::{Backfill, FetchResult, MessageBatch},
    cache::Location,
    cursor::Cursor,
    identity::Identity,
    incoming::{Members, MessageConverter},
    model::{ChannelId, Guild, Message},
};
use crate::{
    domain::{Author, IncomingMessage},
    orchestrator::WorkspaceHandle,
    store::Result,
};

pub struct Ingestor<'a> {
    discord: &'a Arc<Discord>,
    identity: &'a Identity,
    handle: &'a WorkspaceHandle,
    cursor: Cursor,
    backfill: Backfill,
}

impl<'a> Ingestor<'a> {
    pub fn new(discord: &'a Arc<Discord>, identity: &'a Identity, handle: &'a WorkspaceHandle, cursor: Cursor) -> Self {
        Ingestor { discord, identity, handle, cursor, backfill: Backfill::new(discord.clone()) }
    }

    pub fn handle_session_start(&mut self) {
        self.discord.cache.send_modify(|cache| cache.last_home_guild = self.cursor.home_guild);
        for direct_channel in self.cursor.backfill_channels.direct_channels.clone() {
            self.discord.cache.send_modify(|cache| cache.insert_direct_channel(direct_channel));
            self.backfill.schedule_channel(direct_channel, self.cursor.position);
        }
        self.backfill.start_queued_fetches();
    }

    pub fn handle_guild_create(&mut self, guild: Guild) {
        self.backfill.schedule_guild(&guild, self.identity.bot_id, &self.cursor);
        self.discord.cache.send_modify(|cache| cache.insert_guild(guild));
        self.backfill.start_queued_fetches();
    }

    pub async fn handle_message_create(&mut self, message: Message) -> Result<()> {
        let channel = message.channel_id;
        if message.guild_id.is_none() {
            self.discord.cache.send_modify(|cache| cache.insert_direct_channel(channel));
        }
        if self.identity.is_managed_bot(message.author.id) {
            return self.record_own_message(&message).await;
        }
        let location = self.discord.cache.borrow().get_location(channel);
        match location.filter(|_| !self.backfill.is_pending(channel)) {
            Some(location) => self.submit_messages(&[message], &location, &Members::new()).await?,
            None => self.backfill.buffer_live_message(message),
        }
        Ok(())
    }

    pub async fn wait_for_fetch(&mut self) -> FetchResult {
        self.backfill.wait_for_fetch().await
    }

    pub async fn handle_fetch_result(&mut self, result: FetchResult) -> Result<()> {
        if let Some(MessageBatch { messages, location, members }) = self.backfill.apply_fetch_result(result) {
            self.submit_messages(&messages, &location, &members).await?;
        }
        self.backfill.start_queued_fetches();
        Ok(())
    }

    /// Stores the home guild, and advances the cursor if no backfill is pending. Called after every gateway frame, with
    /// `is_connected` false if the session may be dead.
    pub async fn advance_cursor(&mut self, is_connected: bool) -> Result<()> {
        let home_guild = self.discord.cache.borrow().get_home_guild();
        if let Some(home_guild) = home_guild.filter(|home_guild| Some(*home_guild) != self.cursor.home_guild) {
            self.discord.cache.send_modify(|cache| cache.last_home_guild = Some(home_guild));
            self.cursor.save_home_guild(home_guild).await?;
        }
        let is_idle = self.backfill.is_idle() && self.discord.cache.borrow().is_loaded();
        if is_connected && is_idle {
            return self.cursor.advance_position().await;
        }
        self.cursor.discard_pending_position();
        Ok(())
    }

    async fn submit_messages(&mut self, messages: &[Message], location: &Location, members: &Members) -> Result<()> {
        let settings = self.handle.get_settings();
        for message in messages {
            if self.identity.is_managed_bot(message.author.id) {
                self.record_own_message(message).await?;
                continue;
            }
            self.cursor.record_message_id(message.id);
            let incoming = {
                let cache = &self.discord.cache.borrow();
                MessageConverter { identity: self.identity, cache, settings: Some(&settings), location, members }
                    .convert_message(message)
            };
            let Some(incoming) = incoming else { continue };
            self.record_direct_channel(message.channel_id, &incoming).await?;
            self.cursor.set_last_commit(match self.handle.enqueue_message(incoming).await {
                Ok(commit) => Box::pin(commit),
                Err(stopped) => Box::pin(async move { Err(stopped) }),
            });
        }
        Ok(())
    }

    /// Updates the cursor for a message from one of our bots. It is not submitted: the rules would ignore it, so this
    /// saves a commit.
    async fn record_own_message(&mut self, message: &Message) -> Result<()> {
        self.cursor.record_message_id(message.id);
        let parent = self.discord.cache.borrow().get_thread_parent(message.channel_id);
        if parent.is_some_and(|parent| self.cursor.backfill_channels.thread_parents.insert(parent)) {
            self.cursor.save_backfill_channels().await?;
        }
        Ok(())
    }

    /// Stores `channel` for backfill if it is a DM with an authorized user, because Discord does not list a bot's DMs.
    /// Other DMs are not stored, since each costs one request per session.
    async fn record_direct_channel(&mut self, channel: ChannelId, message: &IncomingMessage) -> Result<()> {
        if let Author::User(user) = &message.author
            && message.origin.is_direct()
            && !self.cursor.backfill_channels.direct_channels.contains(&channel)
            && self.handle.is_authorized(user, &message.origin).await?
        {
            self.cursor.backfill_channels.direct_channels.insert(channel);
            self.cursor.save_backfill_channels().await?;
        }
        Ok(())
    }
}
