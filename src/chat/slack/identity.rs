//! The user ids of our bots, and the scopes of the shared bot's token.

use serde::Deserialize;
use tracing::warn;

use super::{
    Slack,
    client::ApiResponse,
    error::{ApiError, ApiResult},
    model::Message,
};
use crate::domain::{AgentId, Author, UserId};

pub struct Identity {
    pub shared_bot: Bot,
    pub agent_bots: Vec<(AgentId, Bot)>,
    /// `None` if the response had no `x-oauth-scopes` header.
    pub scopes: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Bot {
    pub user_id: UserId,
    pub bot_id: String,
    #[serde(rename = "user")]
    pub name: String,
    pub team: String,
    /// The workspace URL.
    pub url: String,
}

impl Identity {
    pub fn is_missing_scope(&self, scope: &str) -> bool {
        self.scopes.as_ref().is_some_and(|scopes| !scopes.iter().any(|granted_scope| granted_scope == scope))
    }

    /// Returns the orchestrator or agent that posted `message`, or `None` if it is not from one of threadcrew's bots.
    pub fn get_own_author(&self, message: &Message) -> Option<Author> {
        let is_author =
            |bot: &Bot| message.bot_id.as_ref() == Some(&bot.bot_id) || message.user.as_ref() == Some(&bot.user_id);
        if is_author(&self.shared_bot) {
            return Some(
                message
                    .get_metadata_field("agent")
                    .map_or(Author::Orchestrator, |agent| Author::Agent(AgentId::new(agent))),
            );
        }
        self.agent_bots.iter().find(|(_, bot)| is_author(bot)).map(|(agent, _)| Author::Agent(agent.clone()))
    }

    pub fn find_agent_by_user_id(&self, user: &str) -> Option<&AgentId> {
        self.agent_bots.iter().find(|(_, bot)| bot.user_id.as_str() == user).map(|(agent, _)| agent)
    }
}

impl Slack {
    pub(super) async fn get_identity(&self) -> ApiResult<&Identity> {
        self.cache.identity.get_or_try_init(|| Box::pin(self.fetch_bot_identities())).await
    }

    async fn fetch_bot_identities(&self) -> ApiResult<Identity> {
        let ApiResponse { body: shared_bot, scopes } =
            self.bot.call_method_with_scopes::<Bot>("auth.test", &[]).await?;
        // `auth.test` also accepts user tokens and app tokens, which have no `bot_id`.
        if shared_bot.bot_id.is_empty() {
            return Err(self.bot.invalidate_token("not_allowed_token_type"));
        }
        let mut agent_bots = Vec::new();
        for (agent, client) in &self.agent_bots {
            match client.call_method("auth.test", &[]).await {
                Ok(bot) => agent_bots.push((agent.clone(), bot)),
                Err(error @ ApiError::Transient { .. }) => return Err(error),
                Err(error) => warn!("{agent} posts through the shared bot: {error}"),
            }
        }
        let scopes = scopes.map(|scopes| scopes.split(',').map(|scope| scope.trim().to_owned()).collect());
        Ok(Identity { shared_bot, agent_bots, scopes })
    }
}
