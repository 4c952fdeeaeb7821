//! Handles `/crew` commands and button clicks. Replies are ephemeral: only the requester sees them.

use std::{pin::pin, sync::Arc, time::Duration};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Value, json};
use tokio::time::timeout;
use tracing::warn;

use super::{
    Slack,
    client::{REQUEST_TIMEOUT, check_http_status, get_http_client},
    error::{ApiError, ApiResult},
    mrkdwn,
    outgoing::{Payload, TextFormat, build_payload},
    socket::Ack,
};
use crate::{
    domain::{ButtonClick, ChannelId, ChatAddress, ChatContext, File, MessageId, OutgoingMessage, Reply, UserId},
    orchestrator::WorkspaceHandle,
    ports::MessageChunk,
    rules::parse::parse_command_line,
};

/// Slack shows an error if there is no acknowledgement within 3 s. A slower command has been stored by this deadline.
const ACK_DEADLINE: Duration = Duration::from_secs(2);
/// Slack's limit on messages per response URL.
const MAX_RESPONSES: usize = 5;

/// The recipient and location of an ephemeral reply.
struct Requester {
    user: UserId,
    channel: ChannelId,
    thread: Option<MessageId>,
    response_url: String,
}

pub async fn handle_slash_command(slack: Arc<Slack>, handle: WorkspaceHandle, payload: Value, ack: Ack) {
    #[derive(Deserialize)]
    struct SlashCommand {
        user_id: UserId,
        channel_id: ChannelId,
        #[serde(default)]
        text: String,
        response_url: String,
    }
    let Ok(slash_command) = SlashCommand::deserialize(payload) else { return ack.send() };
    let requester = Requester {
        user: slash_command.user_id,
        channel: slash_command.channel_id,
        thread: None,
        response_url: slash_command.response_url,
    };
    let reply = async {
        let (markdown, settings) = (mrkdwn::to_markdown(&slash_command.text), handle.get_settings());
        let line = slack.resolve_mentions(&markdown, slack.get_identity().await?, Some(&settings)).await;
        let invocation = match parse_command_line(&line.text) {
            Ok(invocation) => invocation,
            Err(parse_error) => return Ok(Reply::from_error(parse_error)),
        };
        let (user, context) = tokio::join!(slack.resolve_user(&requester.user), slack.resolve_chat_context(&requester));
        Ok(handle.run_command(invocation, user, line.mentioned_user, context?).await)
    };
    slack.acknowledge_and_reply(&requester, reply, ack).await;
}

pub async fn handle_click(slack: Arc<Slack>, handle: WorkspaceHandle, payload: Value, ack: Ack) {
    let get_field = |path: &str| payload.pointer(path).and_then(Value::as_str);
    let parse_payload = || {
        let requester = Requester {
            user: UserId::new(get_field("/user/id")?),
            channel: ChannelId::new(get_field("/channel/id")?),
            thread: get_field("/container/thread_ts").or(get_field("/message/thread_ts")).map(MessageId::new),
            response_url: get_field("/response_url")?.to_owned(),
        };
        Some((requester, get_field("/actions/0/action_id")?.parse().ok()?))
    };
    let Some((requester, button)) = parse_payload() else { return ack.send() };
    let reply = async {
        let (user, context) = tokio::join!(slack.resolve_user(&requester.user), slack.resolve_chat_context(&requester));
        Ok(handle.submit_click(ButtonClick { button, user, origin: context? }).await)
    };
    slack.acknowledge_and_reply(&requester, reply, ack).await;
}

impl Slack {
    async fn resolve_chat_context(&self, requester: &Requester) -> ApiResult<ChatContext> {
        let channel = self.get_channel(&requester.channel).await?;
        Ok(ChatContext { workspace: self.workspace.clone(), channel, thread: requester.thread.clone() })
    }

    /// Sends `ack` when `reply` is ready or after `ACK_DEADLINE`, whichever is first, and then sends the reply.
    async fn acknowledge_and_reply(
        &self,
        requester: &Requester,
        reply: impl Future<Output = ApiResult<Reply>>,
        ack: Ack,
    ) {
        let mut reply = pin!(reply);
        let early_reply = timeout(ACK_DEADLINE, &mut reply).await;
        ack.send();
        let reply = match early_reply {
            Ok(reply) => reply,
            Err(_) => reply.await,
        };
        let reply = reply.unwrap_or_else(|error| Reply::from_error(format!("Nothing was done: {error}. Try again.")));
        if let Err(error) = self.send_reply(requester, &reply.message).await {
            warn!("cannot reply to a command or click: {error}");
        }
    }

    async fn send_reply(&self, requester: &Requester, message: &OutgoingMessage) -> ApiResult<()> {
        let mut chunks = self.split_into_chunks(message).await?;
        let file = chunks.extract_if(.., |chunk| chunk.file.is_some()).find_map(|chunk| chunk.file);
        if let Some(file) = file {
            let status_text = match self.send_file_by_dm(&requester.user, &file).await {
                Ok(()) => "\nI sent you the file in a direct message.".to_owned(),
                Err(error) => format!("\nI could not send you the file: {error}"),
            };
            chunks.last_mut().into_iter().for_each(|last_chunk| last_chunk.text += &status_text);
        }
        for chunk in chunks.iter().take(MAX_RESPONSES) {
            // A response URL returns no error details, so any rejection is assumed to be caused by the Markdown block.
            let is_delivered = self.post_to_response_url(requester, chunk, TextFormat::Markdown).await?
                || self.post_ephemeral(requester, chunk).await.is_ok()
                || self.post_to_response_url(requester, chunk, TextFormat::Plain).await?;
            if !is_delivered {
                return Err(ApiError::from_transient_message(
                    "Slack rejected the ephemeral reply as Markdown and as plain text",
                ));
            }
        }
        Ok(())
    }

    /// Returns true if Slack accepted `chunk`.
    async fn post_to_response_url(
        &self,
        requester: &Requester,
        chunk: &MessageChunk,
        text_format: TextFormat,
    ) -> ApiResult<bool> {
        let Payload { text, blocks } = build_payload(chunk, None, text_format);
        let mut body =
            json!({ "response_type": "ephemeral", "replace_original": false, "text": text, "blocks": blocks });
        if let Some(root) = &requester.thread {
            body["thread_ts"] = root.as_str().into();
        }
        let response =
            get_http_client()?.post(&requester.response_url).timeout(REQUEST_TIMEOUT).json(&body).send().await?;
        Ok(check_http_status(response, "a reply").is_ok())
    }

    /// `chat.postEphemeral` accepts Markdown when a response URL does not, but only in channels that the bot has
    /// joined.
    async fn post_ephemeral(&self, requester: &Requester, chunk: &MessageChunk) -> ApiResult<IgnoredAny> {
        let Payload { text, blocks } = build_payload(chunk, None, TextFormat::Markdown);
        let (blocks, channel, user) = (blocks.to_string(), requester.channel.as_str(), requester.user.as_str());
        let mut form =
            vec![("channel", channel), ("user", user), ("text", &text), ("blocks", &blocks), ("parse", "none")];
        form.extend(requester.thread.as_ref().map(|root| ("thread_ts", root.as_str())));
        self.bot.call_method("chat.postEphemeral", &form).await
    }

    /// Sends `file` to `user` in a DM, because an ephemeral reply cannot contain a file.
    async fn send_file_by_dm(&self, user: &UserId, file: &File) -> ApiResult<()> {
        let dm_address = ChatAddress { workspace: self.workspace.clone(), channel: ChannelId::new(user), thread: None };
        let intro_chunk = MessageChunk { text: "The file that you asked for:".to_owned(), ..MessageChunk::default() };
        let channel = self.post_message(&self.bot, &dm_address, &intro_chunk, "file").await?.channel;
        self.upload_file(&self.bot, &ChatAddress { channel, ..dm_address }, file).await.map(drop)
    }
}
