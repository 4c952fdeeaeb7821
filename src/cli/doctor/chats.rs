//! Checks chat tokens, intents and each bot's channel permissions, without opening an event connection.

use std::collections::BTreeMap;

use crate::{
    chat::{
        discord::{self, BotDiagnostics, ChannelDiagnostics},
        slack::Slack,
    },
    cli::finding::{Finding, Severity},
    config::{DISCORD_WORKSPACE_ID, DiscordConfig, SlackConfig},
    domain::{ChannelName, Settings, Workspace, WorkspaceId},
};

const MAX_LISTED_CHANNELS: usize = 12;

pub async fn check_discord(config: &DiscordConfig, settings: &Settings) -> Vec<Finding> {
    let workspace_rules = settings.get_workspace(&WorkspaceId::new(DISCORD_WORKSPACE_ID));
    let mut findings = Vec::new();
    let agent_bots = config.agent_tokens.values().map(|token| (token, false));
    for (token, is_main_bot) in [(&config.token, true)].into_iter().chain(agent_bots) {
        let bot = match discord::diagnose_bot(token, &config.api_url).await {
            Ok(bot) => bot,
            Err(error) => {
                findings.push(Severity::Error.with_message(error));
                continue;
            }
        };
        findings.push(Severity::Success.with_message(format!("{} belongs to {}", token.variable, bot.bot_name)));
        if is_main_bot {
            let intent = bot.has_message_content_intent.then_some("Message Content Intent is on");
            findings.push(Finding::from_result(intent.ok_or(discord::ConnectError::IntentDisabled)));
        }
        if bot.servers.is_empty() {
            findings.push(
                Severity::Error.with_message(format!("{} is in no server; open\n{}", bot.bot_name, bot.invite_link)),
            );
        } else {
            findings.extend(check_channel_permissions(&bot, workspace_rules));
        }
    }
    findings
}

fn check_channel_permissions(bot: &BotDiagnostics, workspace_rules: &Workspace) -> Vec<Finding> {
    let configured_channels = workspace_rules
        .summary_channel
        .iter()
        .chain(&workspace_rules.tasks_channel)
        .chain(&workspace_rules.allowed_channels);
    let configured_channels: Vec<_> = configured_channels.chain(&workspace_rules.free_response_channels).collect();
    let general = ChannelName::new("general");
    let summary_channel = workspace_rules.summary_channel.as_ref().unwrap_or(&general);
    let is_required = |entry: &ChannelDiagnostics| {
        configured_channels.iter().chain([&summary_channel]).any(|name| name.matches_channel(&entry.channel))
    };
    let has_channel = |name: &ChannelName| bot.channels.iter().any(|entry| name.matches_channel(&entry.channel));

    // Group channels by their missing permissions, and report one finding per group.
    let mut channel_groups = BTreeMap::<_, Vec<String>>::new();
    for entry in bot.channels.iter().filter(|entry| is_required(entry) || workspace_rules.allowed_channels.is_empty()) {
        let server = if bot.servers.len() > 1 { format!(" ({})", entry.server) } else { String::new() };
        let is_error = !entry.missing_permissions.is_empty() && is_required(entry);
        channel_groups
            .entry((entry.missing_permissions.as_slice(), is_error))
            .or_default()
            .push(format!("#{}{server}", entry.channel.name));
    }
    let bot_name = &bot.bot_name;
    let mut findings = Vec::new();
    for ((missing, is_error), names) in &channel_groups {
        let names = format_channel_list(names);
        let message =
            format!("{bot_name} lacks {} in {names}; grant that under Edit Channel → Permissions", missing.join(", "));
        findings.push(match missing.first() {
            None => Severity::Success.with_message(format!("{bot_name} has every permission in {names}")),
            Some(_) if *is_error => Severity::Error.with_message(message),
            Some(&"View Channel") => Severity::Info.with_message(format!("{bot_name} cannot see {names}")),
            Some(_) => Severity::Warning.with_message(message),
        });
    }
    for name in configured_channels.iter().filter(|name| !has_channel(name)) {
        let message = format!("there is no text channel #{}; create it, or correct [discord]", name.as_str());
        findings.push(Severity::Error.with_message(message));
    }
    if workspace_rules.summary_channel.is_none() && !has_channel(&general) {
        findings.push(
            Severity::Warning.with_message("there is no #general for summaries; set `summary_channel` under [discord]"),
        );
    }
    if !bot.channels.iter().any(|entry| entry.missing_permissions.is_empty()) {
        let message = format!(
            "{bot_name} lacks required permissions in every channel; invite it again with\n{}",
            bot.invite_link
        );
        findings.push(Severity::Error.with_message(message));
    }
    findings
}

fn format_channel_list(names: &[String]) -> String {
    match names.split_at_checked(MAX_LISTED_CHANNELS) {
        Some((head, tail)) if !tail.is_empty() => format!("{} and {} more", head.join(", "), tail.len()),
        _ => names.join(", "),
    }
}

pub fn format_slack_title(config: &SlackConfig) -> String {
    config.workspace.as_str().replacen("slack", "Slack", 1).replacen(':', " ", 1)
}

pub async fn check_slack(config: &SlackConfig, settings: &Settings) -> Vec<Finding> {
    let report = match Slack::new(config.clone()).run_diagnostics(settings.get_workspace(&config.workspace)).await {
        Ok(report) => report,
        Err(error) => return vec![Severity::Error.with_message(error)],
    };
    let names: Vec<_> = report.channels.iter().map(|channel| format!("#{}", channel.name)).collect();
    let mut findings = vec![
        Severity::Success.with_message(format!("both tokens work, for {} in {}", report.bot_name, report.team_name)),
    ];
    findings.extend(
        (!names.is_empty())
            .then(|| Severity::Success.with_message(format!("it is in {}", format_channel_list(&names)))),
    );
    findings.extend(report.warnings.iter().map(|message| Severity::Error.with_message(message)));
    findings
}
