//! Executes one attempt at an effect and converts its result to an event.

use super::{EffectOutcome, Outbox, PendingEffect, error::EffectError, lookups, make_thread_event, send_message};
use crate::{
    domain::{ChatEvent, DeliveryError, Effect, Event, OutgoingMessage, Reply, WorkspaceId},
    orchestrator::attachments,
    ports::{Chat, ChatError, Priority},
};

impl Outbox {
    pub(super) async fn execute_effect(&self, pending: &PendingEffect) -> Result<EffectOutcome, EffectError> {
        let stored_effect = &pending.stored_effect;
        let event = match &stored_effect.effect {
            Effect::Post { destination, message, kind } => {
                return Ok(send_message::send_message(self, pending, destination, message, *kind).await?);
            }
            Effect::Edit { address, message_id, message } => {
                let chat = self.wait_for_chat(&address.workspace).await;
                let chunk = chat.render_message(message).await?.pop().unwrap_or_default();
                chat.edit_message(address, message_id, &chunk, Priority::Low).await.map(|()| None)?
            }
            Effect::Delete { address, message_id, author } => self
                .wait_for_chat(&address.workspace)
                .await
                .delete_message(address, message_id, author.as_ref())
                .await
                .map(|()| None)?,
            Effect::React { address, message_id, reaction } => self
                .wait_for_chat(&address.workspace)
                .await
                .add_reaction(address, message_id, *reaction)
                .await
                .map(|()| None)?,
            Effect::Rename { address, title } => {
                self.wait_for_chat(&address.workspace).await.rename_thread(address, title).await.map(|()| None)?
            }
            Effect::OpenThread { address, title } => {
                self.wait_for_chat(&address.workspace).await.open_thread(address, title).await?;
                make_thread_event(stored_effect, ChatEvent::ThreadOpened(Ok(())))
            }
            Effect::ReadHistory { address, before } => make_thread_event(
                stored_effect,
                ChatEvent::History(self.wait_for_chat(&address.workspace).await.fetch_history(address, before).await?),
            ),
            Effect::Download { workspace, attachment } => {
                attachments::fetch_attachment(&self.services, workspace, attachment).await.map(|_| None)?
            }
            Effect::ResolveAssignment(assignment) => Some(lookups::resolve_assignment(self, assignment).await?),
            Effect::ShowDiff { checkout, label, reply_to } => Some(Event::ReplyReady(
                reply_to.clone(),
                lookups::build_diff_reply(self, checkout, label, reply_to).await,
            )),
        };
        Ok(EffectOutcome { event, last_sent_message: None })
    }

    /// Never completes if `workspace` is not configured, so its effects stay stored until a later start configures it.
    pub(super) async fn wait_for_chat(&self, workspace: &WorkspaceId) -> &dyn Chat {
        match self.services.chats.get(workspace) {
            Some(chat) => chat.as_ref(),
            None => std::future::pending().await,
        }
    }
}

/// Returns the event for an effect that failed permanently, or `None` if the rules do not handle that failure.
pub(super) fn make_failure_event(pending: PendingEffect, error: EffectError) -> Option<Event> {
    let (stored_effect, reason) = (pending.stored_effect, error.to_string());
    match &stored_effect.effect {
        Effect::Post { message, kind, .. } => {
            let delivery_error = DeliveryError {
                message: reason.clone(),
                is_not_found: matches!(error, EffectError::Chat(ChatError::NotFound(_))),
            };
            let delivered_chunk_count = message.delivered_chunk_count.max(pending.delivered_chunk_count.into_inner());
            let event = ChatEvent::DeliveryFailed {
                kind: *kind,
                message: OutgoingMessage { delivered_chunk_count, ..message.clone() },
                error: delivery_error,
            };
            make_thread_event(&stored_effect, event).or(Some(Event::DeliveryFailed(*kind, reason)))
        }
        Effect::OpenThread { .. } => make_thread_event(&stored_effect, ChatEvent::ThreadOpened(Err(reason))),
        Effect::ReadHistory { .. } => make_thread_event(&stored_effect, ChatEvent::History(Vec::new())),
        Effect::ResolveAssignment(assignment) => Some(Event::AssignmentResolved(assignment.clone(), Err(reason))),
        Effect::ShowDiff { reply_to, .. } => Some(Event::ReplyReady(reply_to.clone(), Reply::from_error(reason))),
        _ => None,
    }
}
