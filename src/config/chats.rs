//! Resolves the chat workspaces with their tokens and routing rules.

use std::collections::BTreeMap;

use super::{ConfigError, ConfigSource, Environment, Token, agents::BotTokenVariables, file, values::StringList};
use crate::domain::{AgentId, AllowBots, ChannelName, ReplyMode, UserId, Workspace, WorkspaceId, quote_user_input};

pub const DISCORD_WORKSPACE_ID: &str = "discord";
pub const BOARD_WORKSPACE_ID: &str = "board";
pub const DISCORD_API_URL: &str = "https://discord.com";
pub const SLACK_API_URL: &str = "https://slack.com/api";

#[derive(Clone, Debug)]
pub struct DiscordConfig {
    pub token: Token,
    pub api_url: String,
    /// The tokens of agents that have a dedicated bot.
    pub agent_tokens: BTreeMap<AgentId, Token>,
}

#[derive(Clone, Debug)]
pub struct SlackConfig {
    pub workspace: WorkspaceId,
    /// The bot token and the app token, or an error that names the missing variable. The error disables only this
    /// workspace.
    pub tokens: Result<(Token, Token), String>,
    pub api_url: String,
    /// A copy of `allowed_users`, because Slack apps have no owner.
    pub owners: Vec<UserId>,
    pub agent_tokens: BTreeMap<AgentId, Token>,
}

pub struct ChatConfigs {
    pub discord: Option<DiscordConfig>,
    pub slack: Vec<SlackConfig>,
    pub workspaces: BTreeMap<WorkspaceId, Workspace>,
    /// Discord if it is configured, or else the first Slack workspace with tokens, or else the board.
    pub default_workspace: WorkspaceId,
}

pub fn resolve_chats(
    file: &file::ConfigFile,
    source: &ConfigSource,
    environment: &Environment,
    bot_token_variables: &BotTokenVariables,
) -> Result<ChatConfigs, ConfigError> {
    // The board has one user, and every message there is addressed to the agents.
    let board = Workspace { require_mention: false, ..Workspace::DEFAULT };
    let mut chats = ChatConfigs {
        discord: None,
        slack: Vec::new(),
        workspaces: [(WorkspaceId::new(BOARD_WORKSPACE_ID), board)].into(),
        default_workspace: WorkspaceId::new(BOARD_WORKSPACE_ID),
    };

    reject_misplaced_keys(file, source)?;
    let rules = resolve_workspace_rules(&file.discord, "discord", source)?;
    if let Some(token) = environment.get_token("DISCORD_TOKEN") {
        let api_url = get_api_url(&file.discord, DISCORD_API_URL);
        chats.discord = Some(DiscordConfig {
            token,
            api_url,
            agent_tokens: resolve_agent_tokens(&bot_token_variables.discord, environment)?,
        });
        chats.workspaces.insert(WorkspaceId::new(DISCORD_WORKSPACE_ID), rules);
    }

    let additional_sections =
        file.slack.workspaces.iter().enumerate().map(|(index, section)| (format!("slack.workspaces.{index}"), section));
    for (key, section) in [("slack".to_owned(), &file.slack)].into_iter().chain(additional_sections) {
        if let Some((mut slack, rules)) = resolve_slack_workspace(section, &key, &file.slack, source, environment)? {
            if key == "slack" {
                slack.agent_tokens = resolve_agent_tokens(&bot_token_variables.slack, environment)?;
            }
            if chats.workspaces.insert(slack.workspace.clone(), rules).is_some() {
                return Err(source
                    .build_error_at_key(&format!("{key}.name"), "two workspaces have this name; give each its own"));
            }
            chats.slack.push(slack);
        }
    }

    let slack = chats.slack.iter().find(|slack| slack.tokens.is_ok()).map(|slack| slack.workspace.clone());
    chats.default_workspace = chats
        .discord
        .as_ref()
        .map(|_| WorkspaceId::new(DISCORD_WORKSPACE_ID))
        .or(slack)
        .unwrap_or(chats.default_workspace);
    Ok(chats)
}

fn reject_misplaced_keys(file: &file::ConfigFile, source: &ConfigSource) -> Result<(), ConfigError> {
    let find_workspace_only_key = |section: &file::ChatSection| {
        let keys = [
            ("name", section.name.is_some()),
            ("bot_token_env", section.bot_token_env.is_some()),
            ("app_token_env", section.app_token_env.is_some()),
        ];
        keys.into_iter().find(|(_, is_set)| *is_set).map(|(key, _)| key)
    };
    let slack_only_key =
        file.discord.dm.map(|_| "dm").or((!file.discord.workspaces.is_empty()).then_some("workspaces"));
    if let Some(key) = slack_only_key.or(find_workspace_only_key(&file.discord)) {
        return Err(
            source.build_error_at_key(&format!("discord.{key}"), &format!("`{key}` is a Slack setting; remove it"))
        );
    }
    match find_workspace_only_key(&file.slack) {
        Some(key) => Err(source
            .build_error_at_key(&format!("slack.{key}"), &format!("`{key}` belongs in [[slack.workspaces]]; move it"))),
        None => Ok(()),
    }
}

/// `key` is the dotted key of `section`: `slack` or `slack.workspaces.N`. Returns `None` if Slack is not configured.
fn resolve_slack_workspace(
    section: &file::ChatSection,
    key: &str,
    primary_section: &file::ChatSection,
    source: &ConfigSource,
    environment: &Environment,
) -> Result<Option<(SlackConfig, Workspace)>, ConfigError> {
    let error_at = |subkey: &str, message: &str| source.build_error_at_key(&format!("{key}.{subkey}"), message);
    let (id, bot_variable, app_variable) = match (&section.name, &section.bot_token_env, &section.app_token_env) {
        _ if key == "slack" => ("slack".to_owned(), "SLACK_BOT_TOKEN", "SLACK_APP_TOKEN"),
        (Some(name), Some(bot), Some(app)) => (format!("slack:{}", name.trim()), bot.0.as_str(), app.0.as_str()),
        _ => {
            return Err(error_at(
                "",
                "each of [[slack.workspaces]] needs `name`, `bot_token_env` and `app_token_env`; add them",
            ));
        }
    };
    if key != "slack" && !section.workspaces.is_empty() {
        return Err(error_at("workspaces", "workspaces cannot be nested; give each its own [[slack.workspaces]]"));
    }
    if !section.allowed_roles.0.is_empty() {
        return Err(error_at("allowed_roles", "Slack has no roles; list the users in `allowed_users`"));
    }
    let dm = section.dm.unwrap_or_default();
    let rules = Workspace {
        dm_thread_session: dm.thread_session.unwrap_or(true),
        dm_reply_mode: dm.reply_to_mode.map_or(ReplyMode::All, |mode| mode.0),
        ..resolve_workspace_rules(section, key, source)?
    };
    if rules.dm_thread_session && rules.dm_reply_mode == ReplyMode::Off {
        let message = "with `thread_session` each DM is answered in its thread, so this cannot be \"off\"; set thread_session = false";
        return Err(error_at("dm.reply_to_mode", message));
    }

    let format_missing_error =
        |variable: &str| format!("{variable} is not set; put it in the environment or in .env, and restart");
    let tokens = match (environment.get_token(bot_variable), environment.get_token(app_variable)) {
        (Some(bot), Some(app)) => Ok((bot, app)),
        (None, None) if key == "slack" && rules.allowed_users.is_empty() => return Ok(None),
        (None, _) => Err(format_missing_error(bot_variable)),
        (_, None) => Err(format_missing_error(app_variable)),
    };
    if rules.allowed_users.is_empty() {
        let fix = "add allowed_users = [\"U…\"] with your member id under [slack] in threadcrew.toml";
        return Err(error_at("allowed_users", &format!("nobody is allowed to use the crew in Slack; {fix}")));
    }
    let api_url = get_api_url(section, &get_api_url(primary_section, SLACK_API_URL));
    let owners = rules.allowed_users.clone();
    Ok(Some((
        SlackConfig { workspace: WorkspaceId(id), tokens, api_url, owners, agent_tokens: BTreeMap::new() },
        rules,
    )))
}

fn get_api_url(section: &file::ChatSection, default: &str) -> String {
    section.api_url.as_ref().map_or(default, |url| &url.0).to_owned()
}

fn resolve_agent_tokens(
    variables: &BTreeMap<AgentId, String>,
    environment: &Environment,
) -> Result<BTreeMap<AgentId, Token>, ConfigError> {
    let resolve_token = |(agent, variable): (&AgentId, &String)| {
        let message = format!("{agent}'s bot token {variable} is not set; set it, or remove that line from {agent}.md");
        Ok((agent.clone(), environment.get_token(variable).ok_or(ConfigError::new(message))?))
    };
    variables.iter().map(resolve_token).collect()
}

fn resolve_workspace_rules(
    section: &file::ChatSection,
    key: &str,
    source: &ConfigSource,
) -> Result<Workspace, ConfigError> {
    let parse_channels = |list: &StringList| list.0.iter().map(|name| ChannelName::new(name)).collect::<Vec<_>>();
    let parse_users = |subkey: &str, list: &StringList| -> Result<Vec<UserId>, ConfigError> {
        let parse_id = if key == DISCORD_WORKSPACE_ID { parse_discord_user_id } else { parse_slack_user_id };
        let ids: Result<_, _> = list.0.iter().map(|id| parse_id(id)).collect();
        ids.map_err(|message| source.build_error_at_key(&format!("{key}.{subkey}"), &message))
    };
    let rules = Workspace {
        summary_channel: section.summary_channel.as_ref().map(|name| ChannelName::new(&name.0)),
        tasks_channel: section.tasks_channel.as_ref().map(|name| ChannelName::new(&name.0)),
        notify: parse_users("notify", &section.notify)?,
        allowed_users: parse_users("allowed_users", &section.allowed_users)?,
        allowed_roles: section.allowed_roles.0.iter().map(|role| role.trim_start_matches('@').to_owned()).collect(),
        allowed_channels: parse_channels(&section.allowed_channels),
        require_mention: section.require_mention.unwrap_or(true),
        free_response_channels: parse_channels(&section.free_response_channels),
        require_mention_channels: parse_channels(&section.require_mention_channels),
        strict_mention: section.strict_mention,
        ignore_other_user_mentions: section.ignore_other_user_mentions.unwrap_or(true),
        allow_bots: section.allow_bots.map_or(AllowBots::None, |mode| mode.0),
        ..Workspace::DEFAULT
    };
    let is_free_response = |name: &&ChannelName| {
        rules.free_response_channels.iter().any(|channel| channel.as_str().eq_ignore_ascii_case(name.as_str()))
    };
    if let Some(name) = rules.require_mention_channels.iter().find(is_free_response) {
        let message = format!("#{} is in `free_response_channels` too; remove it from one of the two", name.as_str());
        return Err(source.build_error_at_key(&format!("{key}.require_mention_channels"), &message));
    }
    if let Some(name) = rules.free_response_channels.iter().find(|name| is_channel_excluded(name, &rules)) {
        let message = format!("#{} is not in `allowed_channels`, so nobody would answer there; add it", name.as_str());
        return Err(source.build_error_at_key(&format!("{key}.free_response_channels"), &message));
    }
    Ok(rules)
}

/// Returns true if `allowed_channels` definitely excludes `channel`. Only the platform can map ids to names, so any id
/// is assumed to match any name.
fn is_channel_excluded(channel: &ChannelName, rules: &Workspace) -> bool {
    let is_id = |name: &ChannelName| {
        name.as_str().chars().all(|character| character.is_ascii_digit() || character.is_ascii_uppercase())
    };
    let may_match = |other: &ChannelName| {
        is_id(other) != is_id(channel) || other.as_str().to_lowercase() == channel.as_str().to_lowercase()
    };
    !rules.allowed_channels.is_empty() && !rules.allowed_channels.iter().chain(&rules.tasks_channel).any(may_match)
}

fn parse_discord_user_id(input: &str) -> Result<UserId, String> {
    parse_user_id(input, |id| id.parse::<u64>().is_ok())
}

pub fn parse_slack_user_id(input: &str) -> Result<UserId, String> {
    parse_user_id(input, |id| {
        id.starts_with(['U', 'W']) && id.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
    })
}

/// Accepts a user id, or a mention such as `<@ID>` copied from a message.
fn parse_user_id(input: &str, is_id: fn(&str) -> bool) -> Result<UserId, String> {
    let id = input.trim().trim_matches(['<', '@', '!', '>']).to_uppercase();
    let format_error = || format!("{} is not a user id; copy the id from the user's profile", quote_user_input(input));
    is_id(&id).then_some(UserId(id)).ok_or_else(format_error)
}
