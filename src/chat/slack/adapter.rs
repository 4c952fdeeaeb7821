//! Implements the [`Chat`] port for Slack.

use async_trait::async_trait;
use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::json;
use tokio::time::Instant;
use tracing::{debug, warn};

use super::{
    Slack,
    cache::is_direct_channel,
    client::ApiClient,
    error::{ApiError, ApiResult},
    model::Message,
    outgoing::{self, Payload, TextFormat},
    rate_limit::RateLimitKey,
};
use crate::{
    domain::{
        AgentId, Attachment, Channel, ChannelId, ChannelKind, ChannelName, ChatAddress, IncomingMessage, MessageId,
        OutgoingMessage, Reaction,
    },
    ports::{Chat, ChatError, ChatResult, MessageChunk, Priority, SearchWindow},
};

#[derive(Deserialize)]
pub struct PostMessageResponse {
    pub channel: ChannelId,
    ts: MessageId,
    message: Option<Message>,
}

#[async_trait]
impl Chat for Slack {
    async fn render_message(&self, message: &OutgoingMessage) -> ChatResult<Vec<MessageChunk>> {
        Ok(self.split_into_chunks(message).await?)
    }

    async fn send_message(&self, address: &ChatAddress, chunk: &MessageChunk, key: &str) -> ChatResult<MessageId> {
        // Slack sends a click to the app that posted the button, and only the shared bot's app has an open socket.
        let author = chunk.author.as_ref().filter(|_| chunk.buttons.is_empty());
        let send_with_bot = |bot| async move {
            match &chunk.file {
                Some(file) => self.upload_file(bot, address, file).await,
                None => Ok(self.post_message(bot, address, chunk, key).await?.ts),
            }
        };
        Ok(self.call_as_author(author, address, send_with_bot).await?)
    }

    async fn find_sent_message(
        &self,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: &str,
        search_window: &SearchWindow,
    ) -> ChatResult<Option<MessageId>> {
        Ok(self.search_history_for_chunk(address, chunk, key, search_window).await?)
    }

    async fn edit_message(
        &self,
        address: &ChatAddress,
        message: &MessageId,
        chunk: &MessageChunk,
        priority: Priority,
    ) -> ChatResult<()> {
        let edit_with_bot = |bot| self.update_message(bot, address, message, chunk, priority);
        Ok(self.call_as_author(chunk.author.as_ref(), address, edit_with_bot).await?)
    }

    async fn delete_message(
        &self,
        address: &ChatAddress,
        message: &MessageId,
        author: Option<&AgentId>,
    ) -> ChatResult<()> {
        Ok(self.call_as_author(author, address, |bot| delete_message(bot, &address.channel, message)).await?)
    }

    async fn add_reaction(&self, address: &ChatAddress, message: &MessageId, reaction: Reaction) -> ChatResult<()> {
        let name = match reaction {
            Reaction::Queued => "eyes",
            Reaction::Muted => "zipper_mouth_face",
        };
        let form = [("channel", address.channel.as_str()), ("timestamp", message.as_str()), ("name", name)];
        Ok(ignore_error_code(self.bot.call_method("reactions.add", &form).await, "already_reacted")?)
    }

    /// No-op: Slack creates a thread implicitly with its first reply.
    async fn open_thread(&self, _: &ChatAddress, _: &str) -> ChatResult<()> {
        Ok(())
    }

    /// No-op: Slack threads have no titles.
    async fn rename_thread(&self, _: &ChatAddress, _: &str) -> ChatResult<()> {
        Ok(())
    }

    async fn send_typing(&self, _: &ChatAddress, _: &AgentId) {}

    async fn wait_for_capacity(&self, address: &ChatAddress, author: Option<&AgentId>) {
        let rate_limiter = &self.get_agent_bot(author, address).unwrap_or(&self.bot).rate_limiter;
        rate_limiter.wait_for_capacity(&RateLimitKey::Posts(address.channel.clone())).await;
    }

    async fn fetch_history(&self, address: &ChatAddress, before: &MessageId) -> ChatResult<Vec<IncomingMessage>> {
        Ok(self.fetch_thread_messages(address, before).await?)
    }

    async fn find_channel(&self, name: &ChannelName, _: Option<&ChannelId>) -> ChatResult<Channel> {
        let is_match = |channel: &Channel| channel.kind != ChannelKind::Direct && name.matches_channel(channel);
        let cached_channel = self.cache.lock_channels().values().find(|channel| is_match(channel)).cloned();
        let matching_channel = match cached_channel {
            Some(channel) => Some(channel),
            None => self.fetch_joined_channels().await?.into_iter().find(is_match),
        };
        matching_channel.ok_or_else(|| ChatError::NotFound(format_not_joined_error(name)))
    }

    async fn download_attachment(&self, attachment: &Attachment) -> ChatResult<Vec<u8>> {
        self.download_file(attachment).await
    }

    async fn get_permalink(&self, address: &ChatAddress) -> ChatResult<String> {
        Ok(outgoing::format_permalink(&self.get_identity().await?.shared_bot.url, address))
    }
}

pub fn format_not_joined_error(name: &ChannelName) -> String {
    format!("the bot is in no channel called #{}; create it if need be, and invite the bot with /invite", name.as_str())
}

impl Slack {
    /// Runs `call` with the dedicated bot of `author`, if there is one. Falls back to the shared bot in a DM, in a
    /// channel that the agent's bot has not joined, and for a message that the shared bot posted.
    async fn call_as_author<'a, T, Call: Future<Output = ApiResult<T>>>(
        &'a self,
        author: Option<&AgentId>,
        address: &ChatAddress,
        call: impl Fn(&'a ApiClient) -> Call,
    ) -> ApiResult<T> {
        if let Some(agent_bot) = self.get_agent_bot(author, address) {
            match call(agent_bot).await {
                Err(error @ (ApiError::Rejected { .. } | ApiError::InvalidToken(_))) => {
                    debug!("using the shared bot: {error}")
                }
                result => return result,
            }
        }
        call(&self.bot).await
    }

    fn get_agent_bot(&self, author: Option<&AgentId>, address: &ChatAddress) -> Option<&ApiClient> {
        self.agent_bots.get(author?).filter(|_| !is_direct_channel(&address.channel))
    }

    /// Returns the agent whose name must be displayed if `bot` posts `chunk`, which applies only to the shared bot.
    fn get_displayed_agent<'a>(&self, bot: &ApiClient, chunk: &'a MessageChunk) -> Option<&'a AgentId> {
        chunk.author.as_ref().filter(|_| std::ptr::eq(bot, &self.bot))
    }

    pub(super) async fn post_message(
        &self,
        bot: &ApiClient,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: &str,
    ) -> ApiResult<PostMessageResponse> {
        let agent = self.get_displayed_agent(bot, chunk);
        let can_set_username = !self.get_identity().await?.is_missing_scope("chat:write.customize");
        let mut metadata = json!({ "event_type": "threadcrew_post", "event_payload": { "key": key } });
        if let Some(author) = &chunk.author {
            metadata["event_payload"]["agent"] = author.as_str().into();
        }
        let metadata = metadata.to_string();
        // Unfurling is disabled because it would make Slack fetch any URL that an agent writes.
        let mut form = vec![
            ("channel", address.channel.as_str()),
            ("metadata", &metadata),
            ("unfurl_links", "false"),
            ("unfurl_media", "false"),
        ];
        form.extend(address.thread.as_ref().map(|root| ("thread_ts", root.as_str())));
        form.extend(agent.filter(|_| can_set_username).map(|agent| ("username", agent.as_str())));
        let response: PostMessageResponse =
            send_with_plain_text_fallback(bot, "chat.postMessage", &form, chunk, agent.filter(|_| !can_set_username))
                .await?;

        // Slack may post a reply to a deleted root at the channel's top level, where agents must not post.
        if address.thread.is_some() && response.message.as_ref().is_some_and(|message| message.thread_ts.is_none()) {
            delete_message(bot, &address.channel, &response.ts).await?;
            return Err(ApiError::Rejected {
                code: "thread_not_found".into(),
                message: "the thread no longer exists".into(),
            });
        }
        Ok(response)
    }

    async fn update_message(
        &self,
        bot: &ApiClient,
        address: &ChatAddress,
        ts: &MessageId,
        chunk: &MessageChunk,
        priority: Priority,
    ) -> ApiResult<()> {
        let limit_key = RateLimitKey::Method("chat.update");
        match priority {
            // Edits have a separate rate limit, so a low-priority edit does not delay new messages.
            Priority::High | Priority::Low => bot.rate_limiter.record_call(&limit_key, ts, Instant::now()),
            Priority::BestEffort if bot.rate_limiter.try_acquire_spare_capacity(&limit_key, ts, Instant::now()) => {}
            Priority::BestEffort => return Ok(()),
        }
        // `chat.update` cannot set `username` and may remove it, so the author is rendered as a label block.
        let form = [("channel", address.channel.as_str()), ("ts", ts.as_str())];
        send_with_plain_text_fallback::<IgnoredAny>(
            bot,
            "chat.update",
            &form,
            chunk,
            self.get_displayed_agent(bot, chunk),
        )
        .await
        .map(drop)
    }
}

/// Sends `chunk` as Markdown, and retries as plain text if Slack rejects the blocks or the length.
async fn send_with_plain_text_fallback<T: DeserializeOwned>(
    bot: &ApiClient,
    method: &'static str,
    base_fields: &[(&str, &str)],
    chunk: &MessageChunk,
    label: Option<&AgentId>,
) -> ApiResult<T> {
    let send_in_format = |text_format| async move {
        let Payload { text, blocks } = outgoing::build_payload(chunk, label, text_format);
        bot.call_method(
            method,
            &[base_fields, &[("text", &text), ("blocks", &blocks.to_string()), ("parse", "none")]].concat(),
        )
        .await
    };
    match send_in_format(TextFormat::Markdown).await {
        Err(error) if error.get_code().contains("blocks") || error.get_code() == "msg_too_long" => {
            warn!("sending plain text instead of Markdown: {error}");
        }
        result => return result,
    }
    send_in_format(TextFormat::Plain).await
}

async fn delete_message(bot: &ApiClient, channel: &ChannelId, message: &MessageId) -> ApiResult<()> {
    ignore_error_code(
        bot.call_method("chat.delete", &[("channel", channel.as_str()), ("ts", message.as_str())]).await,
        "message_not_found",
    )
}

/// Treats the error `code` as success. It indicates that an earlier attempt already took effect.
fn ignore_error_code(result: ApiResult<IgnoredAny>, code: &str) -> ApiResult<()> {
    result.map(drop).or_else(|error| if error.get_code() == code { Ok(()) } else { Err(error) })
}
