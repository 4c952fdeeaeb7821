//! Parses and resolves the mention tags `<@1>`, `<@&2>` and `<#3>`.

use std::ops::Range;

use twilight_model::id::{Id, marker::GenericMarker};

use super::{incoming::MessageConverter, model::MessageBody};
use crate::{
    chat::mentions::{Mention, MentionTarget, ResolvedText, resolve_mentions},
    domain::UserId,
    rules::parse::format_user_mention,
};

/// The length of `<@!`, twenty digits and `>`.
const MAX_TAG_LENGTH: usize = 24;

#[derive(Clone, Copy, PartialEq)]
pub enum TagKind {
    User,
    Role,
    Channel,
}

pub fn find_mention_tags(text: &str) -> impl Iterator<Item = (Range<usize>, TagKind, Id<GenericMarker>)> {
    text.match_indices('<').filter_map(|(start, _)| {
        let end = start + text[start..].bytes().take(MAX_TAG_LENGTH).position(|byte| byte == b'>')?;
        let kinds = [("<@&", TagKind::Role), ("<@!", TagKind::User), ("<@", TagKind::User), ("<#", TagKind::Channel)];
        let (digits, tag) =
            kinds.into_iter().find_map(|(prefix, tag)| Some((text[start..end].strip_prefix(prefix)?, tag)))?;
        Some((start..end + 1, tag, digits.parse().ok()?))
    })
}

impl MessageConverter<'_> {
    pub fn resolve_text(&self, body: &MessageBody) -> ResolvedText {
        let content = body.content.trim_end();
        let mention = |(range, tag, id)| {
            let (target, name) = self.resolve_mention(tag, id, body);
            Mention { range, target, name }
        };
        resolve_mentions(content, find_mention_tags(content).map(mention))
    }

    /// Returns the target of a mention and its display name. The name is `None` if Discord did not parse the tag as a
    /// mention, such as in code.
    fn resolve_mention(
        &self,
        tag: TagKind,
        id: Id<GenericMarker>,
        body: &MessageBody,
    ) -> (MentionTarget, Option<String>) {
        let format_non_agent_mention = |name: &str| format_user_mention(name, self.settings);
        let role = self.get_guild_roles().iter().find(|role| tag == TagKind::Role && role.id == id.cast());
        // Discord's mention picker lists a bot's managed role next to the bot, under the same name.
        let user =
            if tag == TagKind::User { Some(id.cast()) } else { role.and_then(|role| role.tags.as_ref()?.bot_id) };
        if user == Some(self.identity.bot_id) {
            return (MentionTarget::SharedBot, Some(format_non_agent_mention(&self.identity.name)));
        }
        if let Some(agent) = user.and_then(|user| self.identity.agent_bots.get(&user)) {
            return (MentionTarget::OwnBot, Some(format!("@{agent}")));
        }
        match tag {
            TagKind::User => {
                let mentioned_user = body.mentions.iter().find(|mentioned_user| mentioned_user.id == id.cast());
                (
                    MentionTarget::User(UserId::new(id)),
                    mentioned_user.map(|user| format_non_agent_mention(user.get_display_name(None))),
                )
            }
            TagKind::Role => (MentionTarget::Group, role.map(|role| format_non_agent_mention(&role.name))),
            TagKind::Channel => {
                (MentionTarget::Channel, self.cache.get_channel_name(id.cast()).map(|name| format!("#{name}")))
            }
        }
    }
}
