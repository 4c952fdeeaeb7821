//! Validates a workspace's configuration without opening a socket.

use serde_json::Value;

use super::{
    ConnectError, Slack, adapter::format_not_joined_error, client::ApiClient, error::ApiError, identity::Bot, socket,
};
use crate::{
    config::Token,
    domain::{Channel, ChannelKind, Workspace},
};

pub const MANIFEST: &str = include_str!("../../../deploy/slack-manifest.yaml");

#[derive(Debug)]
pub struct DiagnosticReport {
    pub team_name: String,
    pub bot_name: String,
    /// The channels that the bot is a member of.
    pub channels: Vec<Channel>,
    /// User-facing messages for non-fatal configuration errors.
    pub warnings: Vec<String>,
}

fn to_connect_error(error: ApiError) -> ConnectError {
    ConnectError(error.to_string())
}

/// Validates `token` with `auth.test`, and returns the bot name and the workspace name.
pub async fn check_bot_token(token: &Token, api_url: &str) -> Result<(String, String), ConnectError> {
    let bot: Bot =
        ApiClient::new(api_url, Ok(token.clone())).call_method("auth.test", &[]).await.map_err(to_connect_error)?;
    if bot.bot_id.is_empty() {
        let hint = "use the Bot User OAuth Token, which starts with xoxb-";
        return Err(ConnectError(format!("{} is not a bot token; {hint}", token.variable)));
    }
    Ok((bot.name, bot.team))
}

pub async fn check_app_token(token: &Token, api_url: &str) -> Result<(), ConnectError> {
    socket::request_socket_url(&ApiClient::new(api_url, Ok(token.clone()))).await.map(drop).map_err(to_connect_error)
}

impl Slack {
    /// Checks scopes, agent bots, owners and channels. Fails if Slack is unreachable or rejects the bot or app token.
    pub async fn run_diagnostics(&self, workspace_config: &Workspace) -> Result<DiagnosticReport, ConnectError> {
        let identity = self.get_identity().await.map_err(to_connect_error)?;
        socket::request_socket_url(&self.app).await.map_err(to_connect_error)?;

        let mut warnings = Vec::new();
        let missing_scopes: Vec<_> =
            parse_required_scopes().into_iter().filter(|scope| identity.is_missing_scope(scope)).collect();
        if !missing_scopes.is_empty() {
            let hint = "add them under OAuth & Permissions and reinstall the app";
            warnings.push(format!("the Slack app lacks these scopes: {}; {hint}", missing_scopes.join(", ")));
        }
        for (agent, bot) in &self.agent_bots {
            if !identity.agent_bots.iter().any(|(agent_id, _)| agent_id == agent) {
                warnings.extend(bot.call_method::<Value>("auth.test", &[]).await.err().map(|error| error.to_string()));
            }
        }
        for owner in &self.owners {
            if self
                .bot
                .call_method::<Value>("users.info", &[("user", owner.as_str())])
                .await
                .is_err_and(|error| error.get_code() == "user_not_found")
            {
                warnings.push(format!(
                    "{owner} in `allowed_users` is not in this workspace; copy the member id from the user's profile"
                ));
            }
        }

        let mut channels = self
            .fetch_joined_channels()
            .await
            .inspect_err(|error| warnings.push(error.to_string()))
            .unwrap_or_default();
        channels.retain(|channel| channel.kind != ChannelKind::Direct);
        let configured_channels = workspace_config
            .summary_channel
            .iter()
            .chain(&workspace_config.tasks_channel)
            .chain(&workspace_config.allowed_channels);
        let configured_channels = configured_channels.chain(&workspace_config.free_response_channels);
        warnings.extend(
            configured_channels
                .filter(|name| !channels.iter().any(|channel| name.matches_channel(channel)))
                .map(format_not_joined_error),
        );
        if channels.is_empty() {
            warnings.push(format!("the bot is in no channel yet; type /invite @{} in one", identity.shared_bot.name));
        }
        Ok(DiagnosticReport {
            team_name: identity.shared_bot.team.clone(),
            bot_name: identity.shared_bot.name.clone(),
            channels,
            warnings,
        })
    }
}

fn parse_required_scopes() -> Vec<String> {
    let mut manifest: Value = serde_saphyr::from_str(MANIFEST).expect("MANIFEST is valid YAML");
    serde_json::from_value(manifest["oauth_config"]["scopes"]["bot"].take()).expect("MANIFEST lists the bot scopes")
}
