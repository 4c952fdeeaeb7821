//! The Discord adapter. It receives events over the gateway, and sends everything over the REST API.

mod adapter;
mod backfill;
mod cache;
mod client;
mod commands;
mod connection;
mod cursor;
mod diagnostics;
mod error;
mod files;
mod history;
mod identity;
mod incoming;
mod ingest;
mod interactions;
mod mentions;
mod model;
mod outgoing;
mod permissions;
mod rate_limit;
mod unauthenticated;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

pub use diagnostics::{BotDiagnostics, ChannelDiagnostics, diagnose_bot};
use tokio::sync::{OnceCell, watch};

use self::{cache::Cache, client::Bot, identity::Identity};
use crate::{
    config::{DISCORD_WORKSPACE_ID, DiscordConfig},
    domain::{AgentId, Settings, WorkspaceId},
    orchestrator::WorkspaceHandle,
};

const DEVELOPER_PORTAL_URL: &str = "https://discord.com/developers/applications";

pub struct Discord {
    /// Receives all events, and sends messages for the orchestrator and for agents without their own bot.
    shared_bot: Bot,
    agent_bots: BTreeMap<AgentId, Bot>,
    identity: OnceCell<Identity>,
    cache: watch::Sender<Cache>,
    /// Set when `receive_events` starts.
    handle: OnceLock<WorkspaceHandle>,
    unauthenticated_client: OnceCell<reqwest::Client>,
}

/// An error that ends the connection. Every variant except `Store` requires operator action.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error(
        "Discord rejected the token in {variable}; at {DEVELOPER_PORTAL_URL} open the application, press Reset Token under Bot, \
         set {variable} to the new token and start again"
    )]
    BadToken { variable: String },
    #[error(
        "the bot may not read messages; at {DEVELOPER_PORTAL_URL} open the application, switch on Message Content Intent under Bot, \
         and start again"
    )]
    IntentDisabled,
    #[error("Discord closed the gateway with fatal close code {0}; upgrade threadcrew, or report this")]
    Closed(u16),
    #[error("{0}; check the network and `api_url` under [discord]")]
    ApiUnavailable(String),
    #[error(transparent)]
    Store(#[from] crate::store::StoreError),
}

impl Discord {
    pub fn new(config: DiscordConfig) -> Arc<Discord> {
        let create_bot = |token| Bot::new(token, &config.api_url);
        Arc::new(Discord {
            shared_bot: create_bot(config.token),
            agent_bots: config.agent_tokens.into_iter().map(|(agent, token)| (agent, create_bot(token))).collect(),
            identity: OnceCell::new(),
            cache: watch::Sender::default(),
            handle: OnceLock::new(),
            unauthenticated_client: OnceCell::new(),
        })
    }

    fn get_settings(&self) -> Option<Arc<Settings>> {
        self.handle.get().map(WorkspaceHandle::get_settings)
    }
}

fn get_workspace_id() -> WorkspaceId {
    WorkspaceId::new(DISCORD_WORKSPACE_ID)
}
