//! Adapter for one Slack workspace. Receives events over Socket Mode and sends through the Web API.

mod adapter;
mod backfill;
mod blocks;
mod cache;
mod client;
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
mod mrkdwn;
mod outgoing;
mod rate_limit;
mod socket;

use std::{collections::BTreeMap, sync::Arc};

use cache::Cache;
use client::ApiClient;
pub use diagnostics::{MANIFEST, check_app_token, check_bot_token};

use crate::{
    config::SlackConfig,
    domain::{AgentId, UserId, WorkspaceId},
};

/// A fatal error that stops one workspace. Contains a user-facing error message.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

/// The adapter for one Slack workspace.
pub struct Slack {
    workspace: WorkspaceId,
    owners: Vec<UserId>,
    /// Client with the shared bot's token.
    bot: ApiClient,
    /// Client with the app token. Used only for `apps.connections.open`.
    app: ApiClient,
    /// Clients for the agents that have a dedicated bot token.
    agent_bots: BTreeMap<AgentId, ApiClient>,
    cache: Cache,
}

impl Slack {
    pub fn new(config: SlackConfig) -> Arc<Slack> {
        let create_client = |token| ApiClient::new(&config.api_url, token);
        Arc::new(Slack {
            bot: create_client(config.tokens.clone().map(|(bot, _)| bot)),
            app: create_client(config.tokens.clone().map(|(_, app)| app)),
            agent_bots: config
                .agent_tokens
                .into_iter()
                .map(|(agent, token)| (agent, create_client(Ok(token))))
                .collect(),
            workspace: config.workspace,
            owners: config.owners,
            cache: Cache::default(),
        })
    }
}
