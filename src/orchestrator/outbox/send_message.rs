//! Sends a message idempotently: each chunk is delivered once, regardless of the number of attempts.

use std::sync::atomic::Ordering::Relaxed;

use tracing::warn;

use super::{EffectOutcome, Outbox, PendingEffect, get_partition_id, make_thread_event};
use crate::{
    domain::{Channel, ChatAddress, ChatEvent, Destination, MessageKind, OutgoingMessage},
    ports::{Chat, ChatError, ChatResult, MessageChunk, SearchWindow},
    store::{Key, StoreError},
};

/// The text must be constant, because Discord finds a previously sent message only by its text.
const FILE_REJECTED_NOTICE: &str = "⚠️ A file could not be attached. The bot may lack the permission, or the file may be too large; \
                       threadcrew's log says which.";

pub(super) async fn send_message(
    outbox: &Outbox,
    pending: &PendingEffect,
    destination: &Destination,
    message: &OutgoingMessage,
    kind: MessageKind,
) -> ChatResult<EffectOutcome> {
    let stored_effect = &pending.stored_effect;
    let chat = outbox.wait_for_chat(destination.get_workspace()).await;
    let (address, channel) = resolve_destination(chat, destination).await?;
    let (partition, owner) = get_partition_id(stored_effect);
    let last_message_key = Key::last_message(partition, &owner.to_key(), &address);
    let mut window = SearchWindow { since: stored_effect.decided_at, after: None };
    if pending.may_be_delivered {
        let to_transient_error =
            |error: StoreError| ChatError::Transient { message: error.to_string(), retry_after: None };
        window.after = outbox.engine.store.get_value(&last_message_key).await.map_err(to_transient_error)?;
    }
    let mut sender = ChunkSender { chat, window, may_be_delivered: pending.may_be_delivered };
    for (index, chunk) in chat.render_message(message).await?.iter().enumerate().skip(message.delivered_chunk_count) {
        let key = format!("{}{index}", stored_effect.key);
        let threading = message.threading.as_ref().filter(|threading| index == 0 || !threading.first_chunk_only);
        let address = threading.map_or_else(|| address.clone(), |threading| address.with_thread(&threading.root));
        if chunk.file.is_none() {
            sender.send_chunk(&address, chunk, &key).await?;
        } else if !sender.send_file(&address, chunk, &key).await? {
            for (index, chunk) in render_without_file(chat, message, chunk).await?.iter().enumerate() {
                sender.send_chunk(&address, chunk, &format!("{key}x{index}")).await?;
            }
            if message.file.is_none() {
                break;
            }
        }
        pending.delivered_chunk_count.fetch_max(index + 1, Relaxed);
    }
    let message_id = sender.window.after.unwrap_or_default();
    let should_report = matches!(kind, MessageKind::Card | MessageKind::InputRequest(_) | MessageKind::Progress(_));
    let event = ChatEvent::Posted { kind, author: message.author.clone(), message_id: message_id.clone(), channel };
    Ok(EffectOutcome {
        event: make_thread_event(stored_effect, event).filter(|_| should_report),
        last_sent_message: Some((last_message_key, message_id)),
    })
}

/// Sends the chunks of one message, and tracks the last delivered chunk in `window.after`.
struct ChunkSender<'a> {
    chat: &'a dyn Chat,
    window: SearchWindow,
    may_be_delivered: bool,
}

impl ChunkSender<'_> {
    async fn send_chunk(&mut self, address: &ChatAddress, chunk: &MessageChunk, key: &str) -> ChatResult<()> {
        let existing_id = if self.may_be_delivered {
            self.chat.find_sent_message(address, chunk, key, &self.window).await?
        } else {
            None
        };
        let was_delivered = existing_id.is_some();
        self.window.after = Some(match existing_id {
            Some(message_id) => message_id,
            None => self.chat.send_message(address, chunk, key).await?,
        });
        // Chunks are sent in order, so no chunk after a missing one can have been delivered.
        self.may_be_delivered = was_delivered;
        Ok(())
    }

    /// Returns false if the platform rejects the file, on this or a previous attempt. A notice is then sent instead.
    async fn send_file(&mut self, address: &ChatAddress, chunk: &MessageChunk, key: &str) -> ChatResult<bool> {
        let (notice, notice_key) = (
            self.chat.render_message(&OutgoingMessage::new(FILE_REJECTED_NOTICE)).await?.swap_remove(0),
            format!("{key}x"),
        );
        if !self.may_be_delivered
            || self.chat.find_sent_message(address, &notice, &notice_key, &self.window).await?.is_none()
        {
            match self.send_chunk(address, chunk, key).await {
                Err(ChatError::Rejected(reason)) => warn!("posting without a file: {reason}"),
                result => return result.map(|()| true),
            }
        }
        self.send_chunk(address, &notice, &notice_key).await.map(|()| false)
    }
}

/// Returns the chunks that deliver the text of `chunk` after the platform rejected its file.
async fn render_without_file(
    chat: &dyn Chat,
    message: &OutgoingMessage,
    chunk: &MessageChunk,
) -> ChatResult<Vec<MessageChunk>> {
    match message.file {
        Some(_) => Ok(Vec::from_iter((!chunk.text.is_empty()).then(|| MessageChunk { file: None, ..chunk.clone() }))),
        // The file contained the full text of a truncated message.
        None => chat.render_message(&OutgoingMessage { disable_truncation: true, ..message.clone() }).await,
    }
}

async fn resolve_destination(chat: &dyn Chat, destination: &Destination) -> ChatResult<(ChatAddress, Option<Channel>)> {
    let (workspace, name, context_channel, optional) = match destination {
        Destination::Address(address) => return Ok((address.clone(), None)),
        Destination::Named { workspace, name, context_channel, optional } => {
            (workspace, name, context_channel, *optional)
        }
    };
    let make_address = |channel| ChatAddress { workspace: workspace.clone(), channel, thread: None };
    match (chat.find_channel(name, context_channel.as_ref()).await, context_channel) {
        (Ok(channel), _) => Ok((make_address(channel.id.clone()), Some(channel))),
        (Err(ChatError::NotFound(_)), Some(context_channel)) if optional => {
            Ok((make_address(context_channel.clone()), None))
        }
        (Err(error), _) => Err(error),
    }
}
