//! Fetches the messages that were posted while no gateway session was open, and buffers a channel's live messages until
//! its missed ones have been fetched.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
};

use tokio::task::JoinSet;
use tracing::warn;

use super::{
    Discord,
    cache::Location,
    cursor::Cursor,
    error::DiscordError,
    history::Page,
    incoming::Members,
    model::{self, ChannelId, Guild, Message, MessageId, UserId},
    permissions::PermissionSubject,
};
use crate::chat::retry::retry_with_backoff;

/// Limits backfill, so that most of the rate limit remains for responses.
const FETCH_CONCURRENCY: usize = 4;

pub struct Backfill {
    discord: Arc<Discord>,
    /// For each channel with missed messages, the id after which they start.
    cursors: HashMap<ChannelId, MessageId>,
    /// The order in which channels are backfilled. A live message starts its channel's backfill immediately.
    queue: VecDeque<ChannelId>,
    /// For each channel with a fetch in progress, the live messages that are buffered until it completes.
    buffered_messages: HashMap<ChannelId, Vec<Message>>,
    fetches: JoinSet<FetchResult>,
}

pub enum FetchResult {
    Channel(ChannelId, Result<Box<BackfillPage>, DiscordError>),
    ArchivedThreads(Vec<model::Channel>, MessageId),
}

pub struct BackfillPage {
    location: Location,
    page: Page,
    members: Members,
}

/// Messages of one channel, in the order in which they must be submitted.
pub struct MessageBatch {
    pub messages: Vec<Message>,
    pub location: Location,
    pub members: Members,
}

impl Backfill {
    pub fn new(discord: Arc<Discord>) -> Self {
        let (cursors, queue, buffered_messages, fetches) = Default::default();
        Backfill { discord, cursors, queue, buffered_messages, fetches }
    }

    pub fn is_idle(&self) -> bool {
        self.fetches.is_empty() && self.cursors.is_empty()
    }

    /// Returns true if `channel` has a scheduled or running fetch, whose messages precede any live message.
    pub fn is_pending(&self, channel: ChannelId) -> bool {
        self.cursors.contains_key(&channel) || self.buffered_messages.contains_key(&channel)
    }

    /// Buffers `message` until its channel has been fetched, and starts that fetch unless it is running.
    pub fn buffer_live_message(&mut self, message: Message) {
        let channel = message.channel_id;
        if !self.buffered_messages.contains_key(&channel) {
            self.spawn_fetch(channel);
        }
        self.buffered_messages.entry(channel).or_default().push(message);
    }

    /// Schedules each visible channel and thread of `guild` that has messages after `cursor.position`.
    pub fn schedule_guild(&mut self, guild: &Guild, bot_id: UserId, cursor: &Cursor) {
        let since = cursor.position.max(model::compute_min_id(guild.joined_at.unwrap_or_default()));
        let member = guild.members.iter().find(|member| member.user.as_ref().is_some_and(|user| user.id == bot_id));
        let subject_with_roles =
            |roles| PermissionSubject { guild: guild.id, guild_roles: &guild.roles, user: Some(bot_id), roles };
        let bot_subject = member.map(|member| subject_with_roles(&member.roles));
        let visible_channels = guild.channels.iter().filter(|channel| {
            bot_subject.as_ref().is_none_or(|subject| subject.can_view(&channel.permission_overwrites))
        });
        for channel in visible_channels.chain(&guild.threads) {
            // A forum's `last_message_id` is the id of its latest post, which is also listed in `guild.threads`.
            if channel.last_message_id > Some(since) && !is_forum(channel) {
                self.schedule_channel(channel.id, since);
            }
            if cursor.backfill_channels.thread_parents.contains(&channel.id) {
                let (discord, parent) = (self.discord.clone(), channel.id);
                self.fetches.spawn(async move {
                    let threads = retry_with_backoff("to list archived threads", || {
                        discord.fetch_threads_archived_since(parent, since)
                    })
                    .await;
                    FetchResult::ArchivedThreads(threads.unwrap_or_default(), since)
                });
            }
        }
    }

    /// Waits for the next fetch to complete. Stays pending while no fetch is in progress.
    pub async fn wait_for_fetch(&mut self) -> FetchResult {
        match self.fetches.join_next().await {
            Some(result) => result.expect("a fetch task neither panics nor is aborted"),
            None => std::future::pending().await,
        }
    }

    /// Returns the messages that `result` makes ready. A channel's buffered live messages follow its last page.
    pub fn apply_fetch_result(&mut self, result: FetchResult) -> Option<MessageBatch> {
        match result {
            FetchResult::ArchivedThreads(threads, since) => {
                for thread in threads.into_iter().filter(|thread| thread.last_message_id > Some(since)) {
                    self.schedule_channel(thread.id, since);
                    self.discord.cache.send_modify(|cache| cache.insert_channel(thread));
                }
                None
            }
            FetchResult::Channel(channel, Ok(backfill_page)) => {
                let BackfillPage { location, page: Page { mut messages, next }, members } = *backfill_page;
                self.cursors.extend(next.map(|next| (channel, next)));
                if self.cursors.contains_key(&channel) {
                    self.spawn_fetch(channel);
                } else {
                    messages.extend(self.buffered_messages.remove(&channel).unwrap_or_default());
                }
                Some(MessageBatch { messages, location, members })
            }
            FetchResult::Channel(channel, Err(error)) => {
                warn!("cannot read channel {channel}: {error}");
                self.buffered_messages.remove(&channel);
                None
            }
        }
    }

    pub fn schedule_channel(&mut self, channel: ChannelId, since: MessageId) {
        self.cursors.entry(channel).or_insert(since);
        self.queue.push_back(channel);
    }

    pub fn start_queued_fetches(&mut self) {
        while self.fetches.len() < FETCH_CONCURRENCY
            && let Some(channel) = self.queue.pop_front()
        {
            if self.cursors.contains_key(&channel) && !self.buffered_messages.contains_key(&channel) {
                self.spawn_fetch(channel);
            }
        }
    }

    /// Spawns a task that resolves the location of `channel` and fetches one page of its missed messages.
    fn spawn_fetch(&mut self, channel: ChannelId) {
        let (discord, since) = (self.discord.clone(), self.cursors.remove(&channel));
        self.buffered_messages.entry(channel).or_default();
        self.fetches.spawn(async move {
            let result =
                retry_with_backoff("to read missed messages", || fetch_backfill_page(&discord, channel, since)).await;
            FetchResult::Channel(channel, result.map(Box::new))
        });
    }
}

async fn fetch_backfill_page(
    discord: &Discord,
    channel: ChannelId,
    since: Option<MessageId>,
) -> Result<BackfillPage, DiscordError> {
    let location = discord.resolve_location(channel).await?;
    let empty_page = || Page { messages: Vec::new(), next: None };
    let page = match since {
        None => empty_page(),
        Some(since) => match discord.fetch_page_after(channel, since).await {
            // Live messages are still processed if the bot lacks the permission to read history.
            Err(error @ DiscordError::Api { .. }) => {
                warn!("cannot backfill channel {channel}: {error}");
                empty_page()
            }
            page => page?,
        },
    };
    let members = discord.fetch_members(&location, &page.messages).await?;
    Ok(BackfillPage { location, page, members })
}

fn is_forum(channel: &model::Channel) -> bool {
    use twilight_model::channel::ChannelType::{GuildForum, GuildMedia};
    matches!(channel.kind, GuildForum | GuildMedia)
}
