//! Fetches the messages that were posted while no socket was open.
//!
//! A channel's history contains its missed top-level messages and shows which threads have new replies; only those
//! threads are fetched. Each channel and thread is fetched once: in sweep order, or immediately if a live message in it
//! must be ordered after the missed ones.

use std::{cmp::Reverse, collections::HashMap, hash::Hash, sync::Arc};

use chrono::{TimeDelta, Utc};
use futures_util::{StreamExt, stream};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    Slack,
    cursor::Cursor,
    error::{ApiError, ApiResult},
    model::{Message, Page, format_ts, parse_ts},
    rate_limit::RateLimitKey,
};
use crate::{
    chat::retry::retry_with_backoff,
    domain::{ChannelId, MessageId, Time},
    orchestrator::WorkspaceHandle,
    panic_safety::Mutex,
};

const HISTORY_METHOD: &str = "conversations.history";
const REPLIES_METHOD: &str = "conversations.replies";
const THREAD_CONCURRENCY: usize = 4;
/// Maximum number of history pages older than `since` to fetch. They show which stored threads have no new replies.
const MAX_OLDER_PAGES: usize = 10;
const MAX_STORED_THREAD_AGE: TimeDelta = TimeDelta::days(30);
const MAX_STORED_THREADS: u32 = 2000;

/// One backfill, of the messages posted after `since`.
pub struct Backfill {
    slack: Arc<Slack>,
    handle: WorkspaceHandle,
    cursor: Arc<Cursor>,
    since: Time,
    started_at: Time,
    stored_threads: OnceCell<HashMap<ChannelId, Vec<MessageId>>>,
    channels: OnceMap<ChannelId, LatestReplies>,
    threads: OnceMap<(ChannelId, MessageId), ()>,
    pub superseded: CancellationToken,
}

/// Maps each fetched top-level message to the time of its latest reply.
type LatestReplies = HashMap<MessageId, Option<Time>>;

/// Runs one job per key and caches its output.
struct OnceMap<Key, Output>(Mutex<HashMap<Key, Arc<OnceCell<Arc<Output>>>>>);

impl<Key: Eq + Hash, Output> OnceMap<Key, Output> {
    async fn get_or_init(&self, key: Key, job: impl Future<Output = Output>) -> Arc<Output> {
        let cell = self.0.lock().entry(key).or_default().clone();
        cell.get_or_init(|| async { Arc::new(job.await) }).await.clone()
    }
}

impl Backfill {
    pub fn new(slack: Arc<Slack>, handle: WorkspaceHandle, cursor: Arc<Cursor>) -> Self {
        Backfill {
            since: cursor.get_backfill_start(),
            slack,
            handle,
            cursor,
            started_at: Utc::now(),
            stored_threads: OnceCell::new(),
            channels: OnceMap(Mutex::default()),
            threads: OnceMap(Mutex::default()),
            superseded: CancellationToken::new(),
        }
    }

    /// Backfills every channel using only spare rate-limit capacity. Never returns if a fatal error prevents
    /// completion.
    pub async fn backfill_all_channels(&self) {
        let stored_threads = self.load_stored_threads().await;
        let mut channels: Vec<_> = self.slack.cache.lock_channels().keys().cloned().collect();
        channels
            .extend(stored_threads.keys().filter(|channel| !channels.contains(channel)).cloned().collect::<Vec<_>>());
        channels.sort_by_key(|channel| !stored_threads.contains_key(channel));
        let rate_limiter = &self.slack.bot.rate_limiter;
        let sweep_channel = |channel: ChannelId| async move {
            rate_limiter.acquire_spare_capacity(&RateLimitKey::Method(HISTORY_METHOD)).await;
            let latest_replies = self.backfill_channel(&channel).await;
            let mut thread_roots: Vec<_> = latest_replies
                .keys()
                .filter(|root| self.should_fetch_replies(&channel, root, &latest_replies))
                .cloned()
                .collect();
            thread_roots.sort_by_key(|root| Reverse(latest_replies[root]));
            thread_roots.extend(
                stored_threads
                    .get(&channel)
                    .into_iter()
                    .flatten()
                    .filter(|root| !latest_replies.contains_key(root))
                    .cloned(),
            );
            let channel = &channel;
            let sweep_thread = |root: MessageId| async move {
                rate_limiter.acquire_spare_capacity(&RateLimitKey::Method(REPLIES_METHOD)).await;
                self.backfill_thread(channel, &root).await;
            };
            stream::iter(thread_roots).for_each_concurrent(THREAD_CONCURRENCY, sweep_thread).await;
        };
        stream::iter(channels).for_each_concurrent(THREAD_CONCURRENCY * 4, sweep_channel).await;
    }

    /// Backfills the channel and thread of the live `message`, so that missed messages are ingested before it.
    pub async fn backfill_before_message(&self, message: &Message) {
        let latest_replies = self.backfill_channel(&message.channel).await;
        let predates_backfill = |root: &&MessageId| parse_ts(root) < Some(self.started_at);
        if let Some(root) = message.get_thread_root().filter(predates_backfill)
            && self.should_fetch_replies(&message.channel, root, &latest_replies)
        {
            self.backfill_thread(&message.channel, root).await;
        }
    }

    fn should_fetch_replies(&self, channel: &ChannelId, root: &MessageId, latest_replies: &LatestReplies) -> bool {
        let watermark = self.cursor.get_thread_watermark(channel, root).max(Some(self.since));
        latest_replies.get(root).is_none_or(|reply_time| *reply_time > watermark)
    }

    /// Returns the root ids of the stored threads in each channel, most recently active first.
    async fn load_stored_threads(&self) -> &HashMap<ChannelId, Vec<MessageId>> {
        let load = || async {
            let since = self.started_at - MAX_STORED_THREAD_AGE;
            let addresses = self
                .handle
                .list_active_thread_addresses(since, MAX_STORED_THREADS)
                .await
                .inspect_err(|error| warn!("cannot load active threads for the backfill: {error}"));
            let mut stored_threads: HashMap<_, Vec<_>> = HashMap::new();
            for address in addresses.into_iter().flatten() {
                stored_threads.entry(address.channel).or_default().extend(address.thread);
            }
            stored_threads
        };
        self.stored_threads.get_or_init(load).await
    }

    async fn backfill_channel(&self, channel: &ChannelId) -> Arc<LatestReplies> {
        let job = async {
            let oldest_root = self.load_stored_threads().await.get(channel).and_then(|roots| roots.iter().min());
            let fetch_history = || self.fetch_channel_history(channel, oldest_root);
            let (missed_messages, latest_replies) =
                default_if_rejected(retry_with_backoff("to fetch missed messages", fetch_history).await).await;
            self.ingest_messages(missed_messages, channel).await;
            latest_replies
        };
        self.channels.get_or_init(channel.clone(), job).await
    }

    async fn fetch_channel_history(
        &self,
        channel: &ChannelId,
        oldest_root: Option<&MessageId>,
    ) -> ApiResult<(Vec<Message>, LatestReplies)> {
        let (mut missed_messages, mut latest_replies, mut older_page_count) = (Vec::new(), LatestReplies::new(), 0);
        let visit_page = |page: Page| {
            let Some(last_message) = page.messages.last() else { return true };
            let is_before_backfill_start = last_message.get_sent_time() <= self.since;
            let has_more_roots = oldest_root.is_some_and(|root| *root < last_message.ts);
            // A `thread_broadcast` reply is ingested with its thread, which may have newer replies.
            for message in page.messages {
                match message.get_thread_root() {
                    Some(root) => drop(latest_replies.entry(root.clone()).or_insert(Some(Time::MAX_UTC))),
                    None => {
                        latest_replies.insert(message.ts.clone(), message.latest_reply.as_ref().and_then(parse_ts));
                        missed_messages.extend((message.get_sent_time() > self.since).then_some(message));
                    }
                }
            }
            older_page_count += usize::from(is_before_backfill_start);
            !is_before_backfill_start || (has_more_roots && older_page_count < MAX_OLDER_PAGES)
        };
        self.slack.bot.fetch_pages(HISTORY_METHOD, &[("channel", channel.as_str())], visit_page).await?;
        Ok((missed_messages, latest_replies))
    }

    async fn backfill_thread(&self, channel: &ChannelId, root: &MessageId) {
        let fetch_replies = || async {
            let (mut missed_messages, oldest) = (Vec::new(), format_ts(self.since));
            let visit_page = |page: Page| {
                missed_messages.extend(
                    page.messages
                        .into_iter()
                        .filter(|message| message.get_thread_root().is_some() && message.get_sent_time() > self.since),
                );
                true
            };
            let form = [("channel", channel.as_str()), ("ts", root.as_str()), ("oldest", &oldest)];
            self.slack.bot.fetch_pages(REPLIES_METHOD, &form, visit_page).await?;
            Ok(missed_messages)
        };
        let job = async {
            let missed_messages =
                default_if_rejected(retry_with_backoff("to fetch missed replies", fetch_replies).await).await;
            let newest_time = missed_messages.iter().map(Message::get_sent_time).max();
            self.ingest_messages(missed_messages, channel).await;
            if let Some(newest_time) = newest_time {
                self.cursor.save_thread_watermark(channel, root, newest_time).await;
            }
        };
        self.threads.get_or_init((channel.clone(), root.clone()), job).await;
    }

    async fn ingest_messages(&self, mut missed_messages: Vec<Message>, channel: &ChannelId) {
        missed_messages.sort_by_key(Message::get_sent_time);
        let mut last_commit = None;
        for message in missed_messages.iter().filter(|message| self.slack.should_ingest(message)) {
            let Ok(incoming) = self.slack.convert_new_message(message, channel, &self.handle.get_settings()).await
            else {
                return wait_for_shutdown().await;
            };
            let Ok(commit) = self.handle.enqueue_message(incoming).await else { return wait_for_shutdown().await };
            last_commit = Some(commit);
        }
        if let Some(commit) = last_commit
            && commit.await.is_err()
        {
            return wait_for_shutdown().await;
        }
        missed_messages.last().into_iter().for_each(|message| self.cursor.record_message_time(message.get_sent_time()));
    }
}

/// Treats a rejected request, such as for an inaccessible channel, as an empty result.
async fn default_if_rejected<T: Default>(result: ApiResult<T>) -> T {
    match result {
        Ok(value) => value,
        Err(error @ ApiError::Rejected { .. }) => {
            if error.get_code() != "thread_not_found" {
                warn!("cannot fetch missed messages: {error}");
            }
            T::default()
        }
        Err(_) => wait_for_shutdown().await,
    }
}

/// Never returns. Called after a token or store failure, which stops the workspace. The watermark does not advance, so
/// the next start repeats the backfill.
async fn wait_for_shutdown<T>() -> T {
    std::future::pending().await
}
