//! Inspects a bot token for `init` and `doctor`, without using a gateway session.

use twilight_http::routing::Route;
use twilight_model::channel::ChannelType;

use super::{
    ConnectError,
    client::Bot,
    identity::Identity,
    model::{Channel, Guild, Member, Role},
    permissions::{PermissionSubject, REQUESTED_PERMISSIONS},
};
use crate::{
    config::Token,
    domain::{self, ChannelId, ChannelKind},
};

#[derive(Debug)]
pub struct BotDiagnostics {
    pub bot_name: String,
    /// True if the Message Content intent is enabled.
    pub has_message_content_intent: bool,
    pub invite_link: String,
    /// The names of the servers that the bot has joined.
    pub servers: Vec<String>,
    /// The text channels of those servers.
    pub channels: Vec<ChannelDiagnostics>,
}

#[derive(Debug)]
pub struct ChannelDiagnostics {
    pub server: String,
    pub channel: domain::Channel,
    /// Permission names as shown in Discord's settings. `View Channel` is first.
    pub missing_permissions: Vec<&'static str>,
}

pub async fn diagnose_bot(token: &Token, api_url: &str) -> Result<BotDiagnostics, ConnectError> {
    let bot = Bot::new(token.clone(), api_url);
    let identity = Identity::fetch_for_bot(&bot).await?;
    let guilds: Vec<Guild> =
        bot.get_json(Route::GetGuilds { after: None, before: None, limit: None, shard: None }).await?;
    let mut channel_diagnostics = Vec::new();
    for guild in &guilds {
        let guild_id = guild.id.get();
        let (roles, member, channels): (Vec<Role>, Member, Vec<Channel>) = tokio::try_join!(
            bot.get_json(Route::GetGuildRoles { guild_id }),
            bot.get_json(Route::GetMember { guild_id, user_id: identity.bot_id.get() }),
            bot.get_json(Route::GetChannels { guild_id }),
        )?;
        let bot_subject = PermissionSubject {
            guild: guild.id,
            guild_roles: &roles,
            user: Some(identity.bot_id),
            roles: &member.roles,
        };
        let everyone = PermissionSubject { user: None, roles: &[], ..bot_subject };
        for channel in channels {
            if matches!(channel.kind, ChannelType::GuildText | ChannelType::GuildAnnouncement) {
                let granted = bot_subject.compute_permissions(&channel.permission_overwrites);
                let is_public = everyone.can_view(&channel.permission_overwrites);
                channel_diagnostics.push(ChannelDiagnostics {
                    server: guild.name.clone(),
                    channel: domain::Channel {
                        id: ChannelId::new(channel.id),
                        name: channel.name.unwrap_or_default(),
                        kind: if is_public { ChannelKind::Public } else { ChannelKind::Private },
                    },
                    missing_permissions: REQUESTED_PERMISSIONS
                        .iter()
                        .filter(|(permission, _)| !granted.contains(*permission))
                        .map(|(_, name)| *name)
                        .collect(),
                });
            }
        }
    }
    Ok(BotDiagnostics {
        invite_link: identity.build_invite_link(),
        bot_name: identity.name,
        has_message_content_intent: identity.has_message_content_intent,
        servers: guilds.into_iter().map(|guild| guild.name).collect(),
        channels: channel_diagnostics,
    })
}
