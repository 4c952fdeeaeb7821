//! The board's implementation of the `Chat` port.

use std::sync::Arc;

use async_trait::async_trait;

use super::{
    Board, BoardError, MESSAGE_NOT_FOUND, MessageChange, build_general_channel, find_root_id, format_route, input,
    parse_board_id, to_message_id,
};
use crate::{
    domain::{
        AgentId, Attachment, Author, Channel, ChannelId, ChannelName, ChatAddress, IncomingMessage, MessageId,
        OutgoingMessage, Reaction, RichText,
    },
    ports::{Chat, ChatError, ChatResult, MessageChunk, Priority, SearchWindow},
    store::{BoardEdit, BoardId, BoardMessageContent},
};

const MAX_HISTORY_MESSAGES: u32 = 50;

impl From<BoardError> for ChatError {
    fn from(error: BoardError) -> Self {
        match error {
            BoardError::NotFound(message) => ChatError::NotFound(message.to_owned()),
            BoardError::Invalid(reason) | BoardError::TooLarge(reason) => ChatError::Rejected(reason),
            other => ChatError::Transient { message: other.to_string(), retry_after: None },
        }
    }
}

/// Deserializes the spans in `chunk.text`. The board's markup is the JSON-encoded spans, so that the page and the
/// terminal can each render them in their own format.
fn parse_spans(chunk: &MessageChunk) -> RichText {
    serde_json::from_str(&chunk.text).expect("the chunk's text is JSON that this adapter serialized")
}

impl Board {
    async fn apply_edit(&self, message: Option<BoardId>, edit: BoardEdit<'_>) -> super::Result<()> {
        let edited_message = self.messages.edit_message(message.ok_or(MESSAGE_NOT_FOUND)?, &edit).await?;
        self.broadcast_change(MessageChange::Edited(Arc::new(edited_message.ok_or(MESSAGE_NOT_FOUND)?)));
        Ok(())
    }
}

#[async_trait]
impl Chat for Board {
    async fn render_message(&self, message: &OutgoingMessage) -> ChatResult<Vec<MessageChunk>> {
        Ok(vec![MessageChunk {
            author: message.author.clone(),
            text: serde_json::to_string(&message.text).expect("serializing spans cannot fail"),
            allowed_mentions: Vec::new(),
            reply_to: message.reply_to.clone(),
            buttons: message.buttons.clone(),
            file: message.file.clone(),
        }])
    }

    async fn send_message(&self, address: &ChatAddress, chunk: &MessageChunk, key: &str) -> ChatResult<MessageId> {
        let mut files = Vec::new();
        if let Some(file) = &chunk.file {
            self.files.write_file(key, file.content.clone()).await?;
            let (name, bytes) = (file.name.clone(), file.content.len() as u64);
            files.push(Attachment {
                id: key.to_owned(),
                name,
                media_type: None,
                size_bytes: bytes,
                source: String::new(),
            });
        }
        let content = BoardMessageContent {
            author: chunk.author.clone().map_or(Author::Orchestrator, Author::Agent),
            text: parse_spans(chunk),
            reply_to: chunk.reply_to.clone(),
            buttons: chunk.buttons.clone(),
            files,
            reaction: None,
            thread_title: None,
        };
        Ok(to_message_id(self.insert_message(key, find_root_id(address), &content).await?))
    }

    async fn find_sent_message(
        &self,
        _: &ChatAddress,
        _: &MessageChunk,
        key: &str,
        _: &SearchWindow,
    ) -> ChatResult<Option<MessageId>> {
        Ok(self.messages.find_message_by_key(key).await.map_err(BoardError::from)?.map(to_message_id))
    }

    async fn edit_message(
        &self,
        _: &ChatAddress,
        message: &MessageId,
        chunk: &MessageChunk,
        _: Priority,
    ) -> ChatResult<()> {
        Ok(self
            .apply_edit(
                parse_board_id(message),
                BoardEdit::Content { text: &parse_spans(chunk), buttons: &chunk.buttons },
            )
            .await?)
    }

    async fn delete_message(&self, _: &ChatAddress, message: &MessageId, _: Option<&AgentId>) -> ChatResult<()> {
        let id = parse_board_id(message).ok_or(MESSAGE_NOT_FOUND)?;
        self.messages.delete_message(id).await.map_err(BoardError::from)?;
        self.broadcast_change(MessageChange::Deleted(id));
        Ok(())
    }

    async fn add_reaction(&self, _: &ChatAddress, message: &MessageId, reaction: Reaction) -> ChatResult<()> {
        Ok(self.apply_edit(parse_board_id(message), BoardEdit::Reaction { reaction }).await?)
    }

    async fn open_thread(&self, address: &ChatAddress, title: &str) -> ChatResult<()> {
        Ok(self.apply_edit(find_root_id(address), BoardEdit::Thread { thread_title: title }).await?)
    }

    async fn rename_thread(&self, address: &ChatAddress, title: &str) -> ChatResult<()> {
        self.open_thread(address, title).await
    }

    /// No-op: the page derives the active agent from the thread's state.
    async fn send_typing(&self, _: &ChatAddress, _: &AgentId) {}

    /// Returns immediately: the board has no rate limit.
    async fn wait_for_capacity(&self, _: &ChatAddress, _: Option<&AgentId>) {}

    async fn fetch_history(&self, address: &ChatAddress, before: &MessageId) -> ChatResult<Vec<IncomingMessage>> {
        let (root, before) = find_root_id(address).zip(parse_board_id(before)).ok_or(MESSAGE_NOT_FOUND)?;
        let root_message = self.messages.load_message(root).await.map_err(BoardError::from)?;
        let replies =
            self.messages.list_messages(Some(root), before, MAX_HISTORY_MESSAGES).await.map_err(BoardError::from)?;
        Ok(root_message.into_iter().chain(replies).map(input::to_incoming_message).collect())
    }

    /// Resolves every name to #general, because a project's `channels` refer to channels of another workspace.
    async fn find_channel(&self, _: &ChannelName, _: Option<&ChannelId>) -> ChatResult<Channel> {
        Ok(build_general_channel())
    }

    async fn download_attachment(&self, attachment: &Attachment) -> ChatResult<Vec<u8>> {
        Ok(self.files.read_file(&attachment.id).await?)
    }

    /// The URL omits the token, because it is included in pull requests.
    async fn get_permalink(&self, address: &ChatAddress) -> ChatResult<String> {
        Ok(format!("{}/{}", self.address.format_base_url(), format_route(find_root_id(address))))
    }
}
