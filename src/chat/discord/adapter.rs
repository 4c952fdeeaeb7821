//! Implements the `Chat` port for Discord.

use std::str::FromStr;

use async_trait::async_trait;
use serde_json::json;
use twilight_http::{
    request::{Request, channel::reaction::RequestReactionType},
    routing::Route,
};
use twilight_model::channel::thread::AutoArchiveDuration;

use super::{
    Discord,
    client::{Bot, build_json_request, build_request, build_upload_request},
    error::{self, DiscordError, RequestContext},
    model,
    outgoing::{build_body, build_body_with_file, build_fallback_message},
};
use crate::{
    domain::{
        AgentId, Attachment, Channel, ChannelId, ChannelName, ChatAddress, IncomingMessage, MessageId, OutgoingMessage,
        Reaction, truncate_line,
    },
    ports::{Chat, ChatError, ChatResult, MessageChunk, Priority, SearchWindow},
};

const MAX_TITLE_LENGTH: usize = 100;

/// The bot that sends a message on behalf of its author.
struct Sender<'a> {
    bot: &'a Bot,
    /// The agent whose name is written above the text.
    label: Option<&'a AgentId>,
    /// The agent that owns `bot`, or `None` for the shared bot.
    owner: Option<&'a AgentId>,
}

#[async_trait]
impl Chat for Discord {
    async fn render_message(&self, message: &OutgoingMessage) -> ChatResult<Vec<MessageChunk>> {
        self.render_chunks(message)
            .await
            .map_err(|error| ChatError::Transient { message: error.to_string(), retry_after: error.get_retry_after() })
    }

    async fn send_message(&self, address: &ChatAddress, chunk: &MessageChunk, key: &str) -> ChatResult<MessageId> {
        let sender =
            self.select_sender(address, chunk.author.as_ref().filter(|_| chunk.buttons.is_empty()), chunk).await?;
        let result = match self.create_message(address, chunk, Some(key), &sender).await {
            // The nonce belongs to a message that has since been deleted.
            Err(error) if error.get_code() == Some(error::UNKNOWN_MESSAGE) => {
                self.create_message(address, chunk, None, &sender).await
            }
            Err(error) if let Some(fallback) = build_fallback_message(chunk, key, &error) => {
                tracing::warn!("sending a fallback message because the original was rejected: {error}");
                self.create_message(address, &fallback, Some(key), &sender).await
            }
            result => result,
        };
        let send_permission = if address.thread.is_some() { "Send Messages in Threads" } else { "Send Messages" };
        let permission = format!("{send_permission}{}", if chunk.file.is_some() { " or Attach Files" } else { "" });
        result.map_err(|error| self.convert_error(error, address, sender.owner, &permission))
    }

    async fn find_sent_message(
        &self,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: &str,
        window: &SearchWindow,
    ) -> ChatResult<Option<MessageId>> {
        match self.search_history_for_chunk(address, chunk, key, window).await {
            // The following send either reports the error, or succeeds without the permission to read history.
            Err(DiscordError::Api { .. }) => Ok(None),
            result => result.map_err(|error| self.convert_error(error, address, None, "Read Message History")),
        }
    }

    async fn edit_message(
        &self,
        address: &ChatAddress,
        message: &MessageId,
        chunk: &MessageChunk,
        priority: Priority,
    ) -> ChatResult<()> {
        let edit = async |sender: &Sender<'_>| {
            let route = Route::UpdateMessage {
                channel_id: parse_target_channel(address)?.get(),
                message_id: parse_id(message.as_str())?,
            };
            self.send_with_unarchive(
                sender.bot,
                address,
                build_json_request(route, &build_body(chunk, sender.label)),
                priority,
            )
            .await
        };
        let sender = self.select_sender(address, chunk.author.as_ref(), chunk).await?;
        let result = match edit(&sender).await {
            // The message had buttons, so the shared bot sent it.
            Err(error) if error.get_code() == Some(error::NOT_MESSAGE_AUTHOR) => {
                edit(&self.build_shared_sender(chunk)).await
            }
            result => result,
        };
        match result {
            Ok(_) | Err(DiscordError::Skipped) => Ok(()),
            Err(error) => Err(self.convert_error(error, address, sender.owner, "View Channel")),
        }
    }

    async fn delete_message(
        &self,
        address: &ChatAddress,
        message: &MessageId,
        author: Option<&AgentId>,
    ) -> ChatResult<()> {
        let chunk = MessageChunk::default();
        let sender = self.select_sender(address, author, &chunk).await?;
        let delete = async {
            let route = Route::DeleteMessage {
                channel_id: parse_target_channel(address)?.get(),
                message_id: parse_id(message.as_str())?,
            };
            self.send_with_unarchive(sender.bot, address, build_request(route), Priority::Low).await
        };
        match delete.await.map_err(|error| self.convert_error(error, address, sender.owner, "View Channel")) {
            Ok(_) | Err(ChatError::NotFound(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    async fn add_reaction(&self, address: &ChatAddress, message: &MessageId, reaction: Reaction) -> ChatResult<()> {
        let name = match reaction {
            Reaction::Queued => "👀",
            Reaction::Muted => "🤐",
        };
        let react = async {
            let (channel_id, message_id) = (parse_target_channel(address)?.get(), parse_id(message.as_str())?);
            let request = build_request(Route::CreateReaction {
                channel_id,
                message_id,
                emoji: &RequestReactionType::Unicode { name },
            });
            self.send_with_unarchive(&self.shared_bot, address, request, Priority::Low).await
        };
        react.await.map(drop).map_err(|error| self.convert_error(error, address, None, "Add Reactions"))
    }

    async fn open_thread(&self, address: &ChatAddress, title: &str) -> ChatResult<()> {
        let create_thread = async |title: &str| {
            let (channel_id, message_id) = (parse_id(address.channel.as_str())?, parse_target_channel(address)?.get());
            let body = json!({ "name": format_thread_name(title), "auto_archive_duration": AutoArchiveDuration::Week });
            let request = build_json_request(Route::CreateThreadFromMessage { channel_id, message_id }, &body);
            self.shared_bot.send_request(request, Priority::High).await
        };
        let result = match create_thread(title).await {
            Err(error) if matches!(error.get_code(), Some(error::AUTOMOD_TITLE | error::INVALID_BODY)) => {
                create_thread("").await
            }
            result => result,
        };
        match result {
            Err(error) if error.get_code() != Some(error::THREAD_EXISTS) => {
                Err(self.convert_error(error, address, None, "Create Public Threads"))
            }
            _ => Ok(()),
        }
    }

    async fn rename_thread(&self, address: &ChatAddress, title: &str) -> ChatResult<()> {
        let rename = async {
            let route = Route::UpdateChannel { channel_id: parse_target_channel(address)?.get() };
            let body = json!({ "name": format_thread_name(title), "archived": false });
            self.shared_bot.send_request(build_json_request(route, &body), Priority::Low).await
        };
        rename.await.map(drop).map_err(|error| self.convert_error(error, address, None, "Manage Threads"))
    }

    async fn send_typing(&self, address: &ChatAddress, agent: &AgentId) {
        if let (Ok(sender), Ok(channel)) =
            (self.select_sender(address, Some(agent), &MessageChunk::default()).await, parse_target_channel(address))
        {
            // The typing indicator is optional, and sending the response reports any error.
            let _ = sender
                .bot
                .send_request(
                    build_request(Route::CreateTypingTrigger { channel_id: channel.get() }),
                    Priority::BestEffort,
                )
                .await;
        }
    }

    async fn wait_for_capacity(&self, _: &ChatAddress, author: Option<&AgentId>) {
        let bot = author.and_then(|agent| self.agent_bots.get(agent)).unwrap_or(&self.shared_bot);
        bot.rate_limiter.reserve_spare_capacity().await;
    }

    async fn fetch_history(&self, address: &ChatAddress, before: &MessageId) -> ChatResult<Vec<IncomingMessage>> {
        self.wait_until_loaded(|_| false).await;
        let history = self.fetch_thread_messages(address, before).await;
        history.map_err(|error| self.convert_error(error, address, None, "Read Message History"))
    }

    async fn find_channel(&self, name: &ChannelName, context_channel: Option<&ChannelId>) -> ChatResult<Channel> {
        let context_channel = context_channel.and_then(|context_channel| parse_id(context_channel.as_str()).ok());
        self.wait_until_loaded(|cache| {
            cache.is_guild_loaded_for(context_channel) && cache.find_channel(name, context_channel).is_some()
        })
        .await;
        let cache = self.cache.borrow();
        cache.find_channel(name, context_channel).ok_or_else(|| {
            match cache.is_loaded() || cache.is_guild_loaded_for(context_channel) {
                true => ChatError::NotFound(format!(
                    "There is no text channel #{}. Create it, or name another in threadcrew.toml.",
                    name.as_str()
                )),
                false => ChatError::Transient { message: "not connected to Discord yet".to_owned(), retry_after: None },
            }
        })
    }

    async fn download_attachment(&self, attachment: &Attachment) -> ChatResult<Vec<u8>> {
        self.fetch_attachment_content(attachment).await
    }

    async fn get_permalink(&self, address: &ChatAddress) -> ChatResult<String> {
        self.build_channel_url(address).await.map_err(|error| self.convert_error(error, address, None, "View Channel"))
    }
}

impl Discord {
    pub(super) async fn build_channel_url(&self, address: &ChatAddress) -> Result<String, DiscordError> {
        let guild = self.resolve_location(parse_id(address.channel.as_str())?).await?.guild;
        let guild = guild.map_or("@me".to_owned(), |guild| guild.to_string());
        Ok(format!("https://discord.com/channels/{guild}/{}", parse_target_channel(address)?))
    }

    /// Selects the bot that sends for `agent`. Only the shared bot receives events, so it sends DMs and messages with
    /// buttons, whose responses go to the sending bot alone. It also replaces a bot whose token was rejected.
    async fn select_sender<'a>(
        &'a self,
        address: &ChatAddress,
        agent: Option<&AgentId>,
        chunk: &'a MessageChunk,
    ) -> ChatResult<Sender<'a>> {
        let own_bot = agent.and_then(|agent| self.agent_bots.get_key_value(agent));
        let Some((agent, bot)) = own_bot.filter(|(_, bot)| !bot.is_token_rejected()) else {
            return Ok(self.build_shared_sender(chunk));
        };
        let location = async { self.resolve_location(parse_id(address.channel.as_str())?).await }.await;
        match location.map_err(|error| self.convert_error(error, address, None, "View Channel"))?.guild {
            Some(_) => Ok(Sender { bot, label: None, owner: Some(agent) }),
            None => Ok(self.build_shared_sender(chunk)),
        }
    }

    fn build_shared_sender<'a>(&'a self, chunk: &'a MessageChunk) -> Sender<'a> {
        Sender { bot: &self.shared_bot, label: chunk.author.as_ref(), owner: None }
    }

    async fn create_message(
        &self,
        address: &ChatAddress,
        chunk: &MessageChunk,
        key: Option<&str>,
        sender: &Sender<'_>,
    ) -> Result<MessageId, DiscordError> {
        let mut body = build_body_with_file(chunk, sender.label);
        if let Some(key) = key {
            body["nonce"] = key.into();
            body["enforce_nonce"] = true.into();
        }
        if let Some(message) = &chunk.reply_to {
            body["message_reference"] = json!({ "message_id": message, "fail_if_not_exists": false });
        }
        let request = build_upload_request(
            Route::CreateMessage { channel_id: parse_target_channel(address)?.get() },
            &body,
            chunk.file.as_ref(),
        );
        let response = self.send_with_unarchive(sender.bot, address, request, Priority::High).await?;
        let parsed = serde_json::from_slice::<model::IdOnly<MessageId>>(&response);
        parsed.map(|message| message.id).map_err(|error| DiscordError::from_transport_error(&error))
    }

    /// Sends `request`. If Discord reports that the thread is archived, unarchives it and sends `request` again.
    async fn send_with_unarchive(
        &self,
        bot: &Bot,
        address: &ChatAddress,
        request: Request,
        priority: Priority,
    ) -> Result<Vec<u8>, DiscordError> {
        match bot.send_request(request.clone(), priority).await {
            Err(error) if error.get_code() == Some(error::THREAD_ARCHIVED) => {
                let unarchive_request = build_json_request(
                    Route::UpdateChannel { channel_id: parse_target_channel(address)?.get() },
                    &json!({ "archived": false }),
                );
                match self.shared_bot.send_request(unarchive_request, priority).await {
                    Ok(_) => bot.send_request(request, priority).await,
                    Err(DiscordError::Api { .. }) => Err(error),
                    Err(transient_error) => Err(transient_error),
                }
            }
            result => result,
        }
    }

    fn convert_error(
        &self,
        error: DiscordError,
        address: &ChatAddress,
        owner: Option<&AgentId>,
        permission: &str,
    ) -> ChatError {
        let channel = match parse_id(address.channel.as_str())
            .ok()
            .and_then(|id| Some(self.cache.borrow().get_channel_name(id)?.to_owned()))
        {
            Some(name) if name.is_empty() => "a direct message".to_owned(),
            Some(name) => format!("#{name}"),
            None => format!("<#{}>", address.channel),
        };
        let bot_name = owner.map_or("the bot".to_owned(), |agent| format!("{agent}'s bot"));
        error.into_chat_error(RequestContext { bot_name: &bot_name, channel: &channel, permission })
    }
}

/// Returns the Discord channel id of `address`. In Discord, a thread is a channel whose id is that of its root message.
pub fn parse_target_channel(address: &ChatAddress) -> Result<model::ChannelId, DiscordError> {
    parse_id(address.thread.as_ref().map_or(address.channel.as_str(), MessageId::as_str))
}

pub fn parse_id<T: FromStr>(text: &str) -> Result<T, DiscordError> {
    let to_not_found =
        |_| DiscordError::Api { status: 404, code: error::UNKNOWN_CHANNEL, message: "invalid id".to_owned() };
    text.parse().map_err(to_not_found)
}

fn format_thread_name(title: &str) -> String {
    match truncate_line(title, MAX_TITLE_LENGTH) {
        name if name.is_empty() => "Conversation".to_owned(),
        name => name,
    }
}
