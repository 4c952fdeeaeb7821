//! Resolves the mentions that `mrkdwn` has encoded to user, bot and channel names.

use std::collections::HashMap;

use futures_util::future::join_all;

use super::{
    Slack,
    identity::Identity,
    mrkdwn::{self, EncodedMention},
};
use crate::{
    chat::mentions::{Mention, MentionTarget, ResolvedText, resolve_mentions},
    domain::{ChannelId, Settings, UserId},
    rules::parse::format_user_mention,
};

/// Maximum number of user names resolved per message. Further users are shown by id.
const MAX_RESOLVED_NAMES: usize = 20;

impl Slack {
    pub(super) async fn resolve_mentions(
        &self,
        encoded_text: &str,
        identity: &Identity,
        settings: Option<&Settings>,
    ) -> ResolvedText {
        let encoded_text = encoded_text.trim();
        let classify_mention = |encoded_mention: &EncodedMention| match encoded_mention.sigil {
            '#' => MentionTarget::Channel,
            '^' => MentionTarget::Group,
            _ if encoded_mention.id == identity.shared_bot.user_id.as_str() => MentionTarget::SharedBot,
            _ if identity.find_agent_by_user_id(encoded_mention.id).is_some() => MentionTarget::OwnBot,
            _ => MentionTarget::User(UserId::new(encoded_mention.id)),
        };
        let mut user_ids = Vec::new();
        for encoded_mention in mrkdwn::find_encoded_mentions(encoded_text) {
            if let MentionTarget::User(user_id) = classify_mention(&encoded_mention)
                && user_ids.len() < MAX_RESOLVED_NAMES
                && !user_ids.contains(&user_id)
            {
                user_ids.push(user_id);
            }
        }
        let names = join_all(user_ids.iter().map(|user_id| self.get_user_name(user_id))).await;
        let names: HashMap<&str, String> = user_ids.iter().map(UserId::as_str).zip(names).collect();

        let resolve_mention = |encoded_mention: EncodedMention| {
            let (target, fallback_name) =
                (classify_mention(&encoded_mention), encoded_mention.label.unwrap_or(encoded_mention.id));
            let name = match (&target, identity.find_agent_by_user_id(encoded_mention.id)) {
                (MentionTarget::Channel, _) => {
                    let cached_channels = self.cache.lock_channels();
                    format!(
                        "#{}",
                        cached_channels
                            .get(&ChannelId::new(encoded_mention.id))
                            .map_or(fallback_name, |channel| &channel.name)
                    )
                }
                (MentionTarget::SharedBot, _) => format_handle(&identity.shared_bot.name, settings),
                (_, Some(agent)) => format!("@{agent}"),
                _ => format_handle(names.get(encoded_mention.id).map_or(fallback_name, String::as_str), settings),
            };
            Mention { range: encoded_mention.range, target, name: Some(name) }
        };
        resolve_mentions(encoded_text, mrkdwn::find_encoded_mentions(encoded_text).map(resolve_mention))
    }
}

/// Formats `name` as a single token such as `@Ana.Lee`, so that it parses as one command argument.
fn format_handle(name: &str, settings: Option<&Settings>) -> String {
    format_user_mention(&name.split_whitespace().collect::<Vec<_>>().join("."), settings)
}
