//! Fetches a thread's history, and searches history for an already sent message.

use std::{collections::VecDeque, time::Duration};

use chrono::TimeDelta;
use futures_util::future::join_all;
use tracing::debug;

use super::{
    Slack,
    error::{ApiError, ApiResult},
    files::get_upload_content,
    model::{Message, Page, format_ts, parse_ts},
};
use crate::{
    domain::{ChatAddress, IncomingMessage, MessageId},
    ports::{MessageChunk, SearchWindow},
};

const MAX_HISTORY_MESSAGES: usize = 50;
/// Maximum amount by which the local clock may be ahead of Slack's.
const MAX_CLOCK_SKEW: TimeDelta = TimeDelta::minutes(5);
/// Slack creates a file's message asynchronously after the upload, so the search is retried after each delay.
const FILE_SEARCH_DELAYS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(4)];

impl Slack {
    /// Finds an already sent `chunk` by the `key` in its metadata, because Slack has no idempotency keys.
    pub(super) async fn search_history_for_chunk(
        &self,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: &str,
        search_window: &SearchWindow,
    ) -> ApiResult<Option<MessageId>> {
        let identity = self.get_identity().await?;
        // A file message has no metadata key. It is matched by name and size, and must be newer than
        // `search_window.after`.
        let matches_chunk = |message: &Message| match &chunk.file {
            None => message.get_metadata_field("key") == Some(key),
            Some(file) => {
                let size = Some(get_upload_content(file).len() as u64);
                search_window.after.as_ref().is_none_or(|after| parse_ts(after) < Some(message.get_sent_time()))
                    && message.get_files().iter().any(|uploaded_file| {
                        uploaded_file.name.as_ref() == Some(&file.name) && uploaded_file.size == size
                    })
            }
        };
        let oldest = format_ts(search_window.since - MAX_CLOCK_SKEW);
        let mut form =
            vec![("channel", address.channel.as_str()), ("oldest", &oldest), ("include_all_metadata", "true")];
        form.extend(address.thread.as_ref().map(|root| ("ts", root.as_str())));
        let method = if address.thread.is_some() { "conversations.replies" } else { "conversations.history" };
        let (mut matching_message, mut delays) =
            (None, FILE_SEARCH_DELAYS.into_iter().filter(|_| chunk.file.is_some()));
        loop {
            let visit_page = |page: Page| {
                matching_message = page
                    .messages
                    .into_iter()
                    .find(|message| identity.get_own_author(message).is_some() && matches_chunk(message));
                matching_message.is_none()
            };
            match self.bot.fetch_pages(method, &form, visit_page).await {
                // Treat as not found: the send will show whether the address is accessible, and a duplicate is better
                // than a lost message.
                Err(error @ ApiError::Rejected { .. }) => {
                    debug!("cannot search for a previously sent message: {error}")
                }
                result => result?,
            }
            let Some(delay) = delays.next().filter(|_| matching_message.is_none()) else { break };
            tokio::time::sleep(delay).await;
        }
        Ok(matching_message.map(|message| message.ts))
    }

    pub(super) async fn fetch_thread_messages(
        &self,
        address: &ChatAddress,
        before: &MessageId,
    ) -> ApiResult<Vec<IncomingMessage>> {
        let Some(root) = &address.thread else { return Ok(Vec::new()) };
        let (mut root_message, mut latest_replies) = (None, VecDeque::new());
        // `conversations.replies` returns the oldest messages first, so finding the latest ones requires all pages.
        let visit_page = |page: Page| {
            for message in page.messages.into_iter().filter(Message::is_content_message) {
                if message.ts == *root {
                    root_message = Some(message);
                } else if message.ts < *before {
                    latest_replies.push_back(message);
                }
            }
            latest_replies.drain(..latest_replies.len().saturating_sub(MAX_HISTORY_MESSAGES));
            true
        };
        let form = [
            ("channel", address.channel.as_str()),
            ("ts", root.as_str()),
            ("latest", before.as_str()),
            ("include_all_metadata", "true"),
        ];
        self.bot.fetch_pages("conversations.replies", &form, visit_page).await?;
        let channel = self.get_channel(&address.channel).await?;
        let messages = root_message.iter().chain(&latest_replies);
        join_all(messages.map(|message| self.convert_message(message, channel.clone(), None)))
            .await
            .into_iter()
            .collect()
    }
}
