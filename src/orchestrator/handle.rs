//! The only entry point to the engine. When a submit call returns, its event and all follow-up events are committed.

use std::sync::Arc;

use tokio::sync::{mpsc, oneshot, watch};

use super::{Health, Stopped, pending_replies::PendingReplies};
use crate::{
    domain::{
        ButtonClick, ChatContext, CommandRequest, EffectId, Event, IncomingMessage, Invocation, MessageId, Reply,
        ReplyTo, Settings, ToolOutcome, User, UserId,
    },
    store::{Key, Store},
};

#[derive(Clone)]
pub struct EngineHandle {
    /// Threads are modified only through events.
    pub(super) store: Store,
    pub(super) health: Health,
    pub(super) settings: watch::Receiver<Arc<Settings>>,
    pub(super) requests: mpsc::Sender<EngineRequest>,
    pub(super) pending_replies: PendingReplies,
    pub(super) changes: watch::Receiver<()>,
}

pub(super) struct EngineRequest {
    pub event: Option<Event>,
    pub completed_effect: Option<CompletedEffect>,
    pub commit_sender: oneshot::Sender<Option<ToolOutcome>>,
}

/// An executed effect, which is deleted in the transaction that stores its result.
pub(super) struct CompletedEffect {
    pub effect: EffectId,
    /// The store key for the partition's last sent message, and the id of that message.
    pub last_sent_message: Option<(Key<MessageId>, MessageId)>,
}

impl EngineHandle {
    pub fn get_settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn get_health(&self) -> Health {
        self.health.clone()
    }

    /// Returns true if `user` may use the crew from `origin`.
    pub(super) async fn is_authorized(&self, user: &User, origin: &ChatContext) -> crate::store::Result<bool> {
        Ok(crate::rules::is_authorized(user, origin, &self.store.load_global_state().await?, &self.get_settings()))
    }

    /// Returns a receiver that is notified after every commit that changes a thread or the global state.
    pub fn subscribe_to_changes(&self) -> watch::Receiver<()> {
        self.changes.clone()
    }

    /// Submits `message` and awaits its commit. Duplicates are ignored, so an adapter can safely resubmit a message.
    pub async fn submit_message(&self, message: IncomingMessage) -> Result<(), Stopped> {
        self.submit_event(Event::MessageReceived(Box::new(message))).await
    }

    /// Enqueues `message` and returns a future that resolves when it is committed. Messages are decided in call order.
    pub async fn enqueue_message(
        &self,
        message: IncomingMessage,
    ) -> Result<impl Future<Output = Result<(), Stopped>> + Send + use<>, Stopped> {
        let commit_receiver = self.enqueue_request(Some(Event::MessageReceived(Box::new(message))), None).await?;
        Ok(async { commit_receiver.await.map(drop).map_err(|_| Stopped) })
    }

    pub async fn submit_event(&self, event: Event) -> Result<(), Stopped> {
        self.submit_request(Some(event), None).await.map(drop)
    }

    /// Runs a command and returns its reply, which is private to `user`. `origin` is `None` for the CLI.
    pub async fn run_command(
        &self,
        invocation: Invocation,
        user: User,
        mentioned_user: Option<UserId>,
        origin: Option<ChatContext>,
    ) -> Reply {
        let caller = self.pending_replies.register_caller();
        let reply_to = ReplyTo { caller: Some(caller.id), origin, ..ReplyTo::default() };
        let request = CommandRequest { invocation, user, mentioned_user, context: Vec::new(), reply_to };
        let submit_result = self.submit_event(Event::CommandInvoked(Box::new(request))).await;
        caller.wait_for_reply(submit_result).await
    }

    pub async fn submit_click(&self, click: ButtonClick) -> Reply {
        let caller = self.pending_replies.register_caller();
        let submit_result = self.submit_event(Event::ButtonClicked(click, caller.id)).await;
        caller.wait_for_reply(submit_result).await
    }

    pub(super) async fn submit_request(
        &self,
        event: Option<Event>,
        completed_effect: Option<CompletedEffect>,
    ) -> Result<Option<ToolOutcome>, Stopped> {
        self.enqueue_request(event, completed_effect).await?.await.map_err(|_| Stopped)
    }

    pub(super) async fn enqueue_request(
        &self,
        event: Option<Event>,
        completed_effect: Option<CompletedEffect>,
    ) -> Result<oneshot::Receiver<Option<ToolOutcome>>, Stopped> {
        let (commit_sender, receiver) = oneshot::channel();
        self.requests.send(EngineRequest { event, completed_effect, commit_sender }).await.map_err(|_| Stopped)?;
        Ok(receiver)
    }
}
