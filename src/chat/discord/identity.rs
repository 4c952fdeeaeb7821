//! The user ids of our bots, and the owners of the Discord application.

use std::collections::HashMap;

use futures_util::future::try_join_all;
use serde::Deserialize;
use twilight_http::routing::Route;
use twilight_model::oauth::ApplicationFlags;

use super::{
    Discord,
    client::Bot,
    error::DiscordError,
    model::{ApplicationId, DiscordUser, IdOnly, UserId},
    permissions::REQUESTED_PERMISSIONS,
};
use crate::domain::AgentId;

const MEMBERSHIP_ACCEPTED: u8 = 2;

pub struct Identity {
    pub bot_id: UserId,
    pub name: String,
    pub application: ApplicationId,
    pub has_message_content_intent: bool,
    /// The owner of the application or of its team is first.
    pub owners: Vec<UserId>,
    pub agent_bots: HashMap<UserId, AgentId>,
}

#[derive(Deserialize)]
struct Application {
    id: ApplicationId,
    flags: Option<ApplicationFlags>,
    owner: Option<IdOnly<UserId>>,
    team: Option<Team>,
}

#[derive(Deserialize)]
struct Team {
    owner_user_id: UserId,
    members: Vec<TeamMember>,
}

#[derive(Deserialize)]
struct TeamMember {
    user: IdOnly<UserId>,
    membership_state: u8,
    role: String,
}

impl Identity {
    pub async fn fetch_for_bot(bot: &Bot) -> Result<Identity, DiscordError> {
        let (user, application): (DiscordUser, Application) =
            tokio::try_join!(bot.get_json(Route::GetCurrentUser), bot.get_json(Route::GetCurrentUserApplicationInfo))?;
        let intent = ApplicationFlags::GATEWAY_MESSAGE_CONTENT | ApplicationFlags::GATEWAY_MESSAGE_CONTENT_LIMITED;
        Ok(Identity {
            bot_id: user.id,
            name: user.username,
            application: application.id,
            has_message_content_intent: application.flags.is_some_and(|flags| flags.intersects(intent)),
            owners: application.into_owner_ids(),
            agent_bots: HashMap::new(),
        })
    }

    pub fn is_managed_bot(&self, user: UserId) -> bool {
        user == self.bot_id || self.agent_bots.contains_key(&user)
    }

    pub fn build_invite_link(&self) -> String {
        let (application, permissions) =
            (self.application, REQUESTED_PERMISSIONS.iter().map(|(permission, _)| permission.bits()).sum::<u64>());
        format!(
            "https://discord.com/oauth2/authorize?client_id={application}&scope=bot+applications.commands\
             &permissions={permissions}"
        )
    }
}

impl Application {
    /// Returns the application's owner or, for a team, the members who already have access to the bot token.
    fn into_owner_ids(self) -> Vec<UserId> {
        let Some(team) = self.team else { return self.owner.into_iter().map(|owner| owner.id).collect() };
        let is_trusted = |member: &&TeamMember| {
            member.membership_state == MEMBERSHIP_ACCEPTED && ["admin", "developer"].contains(&member.role.as_str())
        };
        let members = team.members.iter().filter(is_trusted).map(|member| member.user.id);
        [team.owner_user_id].into_iter().chain(members).collect()
    }
}

impl Discord {
    pub(super) async fn load_identity(&self) -> Result<&Identity, DiscordError> {
        let fetch_identity = || async {
            let users = try_join_all(self.agent_bots.iter().map(|(agent, bot)| async move {
                match bot.get_json::<DiscordUser>(Route::GetCurrentUser).await {
                    Err(DiscordError::BadToken { .. }) => Ok(None),
                    user => user.map(|user| Some((user.id, agent.clone()))),
                }
            }));
            let (identity, users) = tokio::try_join!(Identity::fetch_for_bot(&self.shared_bot), users)?;
            Ok(Identity { agent_bots: users.into_iter().flatten().collect(), ..identity })
        };
        self.identity.get_or_try_init(|| Box::pin(fetch_identity())).await
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn owners_exclude_read_only_and_invited_team_members() {
        let member = |id, state, role| json!({ "user": { "id": id }, "membership_state": state, "role": role });
        let members = [member("3", 2, "developer"), member("4", 2, "read_only"), member("5", 1, "admin")];
        let application =
            json!({ "id": "9", "owner": { "id": "1" }, "team": { "owner_user_id": "2", "members": members } });
        let owners = serde_json::from_value::<Application>(application).unwrap().into_owner_ids();
        assert_eq!(owners, [UserId::new(2), UserId::new(3)]);
    }
}
