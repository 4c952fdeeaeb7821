//! The part of the orchestrator that the adapter of one chat workspace may use.

use std::sync::Arc;

use super::{Autocompleter, EngineHandle, Stopped, Suggestion};
use crate::{
    domain::{
        ArgumentKind, ButtonClick, Channel, ChatAddress, ChatContext, Event, IncomingMessage, Invocation, MessageId,
        Reply, Settings, Time, User, UserId, WorkspaceId,
    },
    store::{self, BackfillChannels, Key, StoredValue, TimeCursor},
};

/// Submits a workspace's input, and accesses its connection status and its own stored values.
#[derive(Clone)]
pub struct WorkspaceHandle {
    workspace: WorkspaceId,
    engine: EngineHandle,
    autocompleter: Autocompleter,
}

impl WorkspaceHandle {
    pub fn new(workspace: WorkspaceId, engine: EngineHandle, autocompleter: Autocompleter) -> Self {
        WorkspaceHandle { workspace, engine, autocompleter }
    }

    pub fn get_settings(&self) -> Arc<Settings> {
        self.engine.get_settings()
    }

    pub fn report_connected(&self) {
        self.engine.health.set_status(&self.workspace, Ok(()));
    }

    pub fn report_disconnected(&self, reason: impl Into<String>) {
        self.engine.health.set_status(&self.workspace, Err(reason.into()));
    }

    /// See [`EngineHandle::enqueue_message`].
    pub async fn enqueue_message(
        &self,
        message: IncomingMessage,
    ) -> Result<impl Future<Output = Result<(), Stopped>> + Send + use<>, Stopped> {
        self.engine.enqueue_message(message).await
    }

    /// Reports the current state of `channels`. It applies to all input that is submitted afterwards.
    pub async fn report_channels(&self, channels: Vec<Channel>) {
        // An error means that the engine has stopped, and the next start reports all channels.
        let _ =
            self.engine.enqueue_request(Some(Event::ChannelsReported(self.workspace.clone(), channels)), None).await;
    }

    pub async fn run_command(
        &self,
        invocation: Invocation,
        user: User,
        mentioned_user: Option<UserId>,
        origin: ChatContext,
    ) -> Reply {
        self.engine.run_command(invocation, user, mentioned_user, Some(origin)).await
    }

    pub async fn submit_click(&self, click: ButtonClick) -> Reply {
        self.engine.submit_click(click).await
    }

    pub async fn list_suggestions(
        &self,
        kind: ArgumentKind,
        input: &str,
        user: &User,
        origin: &ChatContext,
    ) -> Vec<Suggestion> {
        self.autocompleter.list_suggestions(kind, input, user, origin).await
    }

    pub async fn is_authorized(&self, user: &User, origin: &ChatContext) -> store::Result<bool> {
        self.engine.is_authorized(user, origin).await
    }

    /// Returns the addresses of up to `limit` threads that were active after `since`, most recently active first.
    pub async fn list_active_thread_addresses(&self, since: Time, limit: u32) -> store::Result<Vec<ChatAddress>> {
        let threads = self.engine.store.list_active_threads(&self.workspace, since, limit).await?;
        Ok(threads.into_iter().filter_map(|thread| thread.address).collect())
    }

    pub fn open_id_cursor(&self) -> StoredValue<MessageId> {
        StoredValue::new(&self.engine.store, Key::id_cursor(&self.workspace))
    }

    pub fn open_time_cursor(&self) -> StoredValue<TimeCursor> {
        StoredValue::new(&self.engine.store, Key::time_cursor(&self.workspace))
    }

    pub fn open_backfill_channels(&self) -> StoredValue<BackfillChannels> {
        StoredValue::new(&self.engine.store, Key::backfill_channels(&self.workspace))
    }

    pub fn open_home_server(&self) -> StoredValue<String> {
        StoredValue::new(&self.engine.store, Key::home_server(&self.workspace))
    }

    pub fn open_registered_commands(&self, application: &str) -> StoredValue<serde_json::Value> {
        StoredValue::new(&self.engine.store, Key::registered_commands(application))
    }
}
