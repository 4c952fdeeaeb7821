//! Creates the adapters of the configured chat workspaces, and supervises their listeners.

use std::{collections::HashMap, sync::Arc};

use futures_util::TryFutureExt;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tracing::{error, info};

use crate::{
    chat::{discord::Discord, slack::Slack},
    config::{Config, DISCORD_WORKSPACE_ID},
    domain::WorkspaceId,
    orchestrator::{Autocompleter, EngineHandle, Health, WorkspaceHandle, restart_on_failure},
    ports::Chat,
    store::StoreError,
};

pub struct ChatRegistry {
    pub by_workspace: HashMap<WorkspaceId, Arc<dyn Chat>>,
    listeners: JoinSet<(WorkspaceId, anyhow::Result<()>)>,
    health: Health,
    shutdown: CancellationToken,
}

impl ChatRegistry {
    pub fn connect_workspaces(
        config: &Config,
        engine: &EngineHandle,
        autocompleter: &Autocompleter,
        shutdown: &CancellationToken,
    ) -> Self {
        let mut registry = ChatRegistry {
            by_workspace: HashMap::new(),
            listeners: JoinSet::new(),
            health: engine.get_health(),
            shutdown: shutdown.clone(),
        };
        let create_handle =
            |workspace: &WorkspaceId| WorkspaceHandle::new(workspace.clone(), engine.clone(), autocompleter.clone());
        if let Some(discord) = config.discord.clone().map(Discord::new) {
            let workspace = WorkspaceId::new(DISCORD_WORKSPACE_ID);
            let (handle, shutdown) = (create_handle(&workspace), shutdown.clone());
            registry.register_workspace(workspace, discord, move |discord| {
                discord.receive_events(handle.clone(), shutdown.clone())
            });
        }
        for slack_config in &config.slack {
            let (handle, shutdown) = (create_handle(&slack_config.workspace), shutdown.clone());
            registry.register_workspace(
                slack_config.workspace.clone(),
                Slack::new(slack_config.clone()),
                move |slack| slack.receive_events(handle.clone(), shutdown.clone()),
            );
        }
        if registry.listeners.is_empty() {
            info!("DISCORD_TOKEN, SLACK_BOT_TOKEN and SLACK_APP_TOKEN are not set, so the board is the chat");
        }
        registry
    }

    /// Spawns the listener that `listen` returns. It is restarted after a panic or a store error. Its inner error, such
    /// as a rejected token, is permanent.
    fn register_workspace<C, F, E>(
        &mut self,
        workspace: WorkspaceId,
        chat: Arc<C>,
        listen: impl Fn(Arc<C>) -> F + Send + 'static,
    ) where
        C: Chat + 'static,
        F: Future<Output = Result<Result<(), E>, StoreError>> + Send,
        E: Into<anyhow::Error> + Send,
    {
        self.by_workspace.insert(workspace.clone(), chat.clone());
        let (health, shutdown) = (self.health.clone(), self.shutdown.clone());
        self.listeners.spawn(async move {
            let name = format!("the {workspace} listener");
            let start = move || listen(chat.clone()).err_into();
            let on_failure = |error: &anyhow::Error| health.set_status(&workspace, Err(error.to_string()));
            let result = restart_on_failure(&name, &shutdown, start, on_failure).await;
            (workspace, result.unwrap_or(Ok(())).map_err(Into::into))
        });
    }

    /// Waits for all listeners. A permanent error stops only that workspace; if it was the last one, cancels `shutdown`
    /// and returns the error.
    pub async fn wait_for_listeners(mut self) -> anyhow::Result<()> {
        while let Some(join_result) = self.listeners.join_next().await {
            let (workspace, Err(error)) = join_result? else { continue };
            self.health.set_status(&workspace, Err(error.to_string()));
            if self.listeners.is_empty() {
                self.shutdown.cancel();
                return Err(error);
            }
            error!("{workspace} has stopped: {error}");
        }
        Ok(())
    }
}
