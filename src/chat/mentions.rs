//! Replaces a platform's mention markup with names, and reports who was mentioned.

use std::ops::Range;

use crate::{
    domain::{LeadingMention, UserId},
    rules::parse::find_unquoted_ranges,
};

pub struct Mention {
    pub range: Range<usize>,
    pub target: MentionTarget,
    /// The replacement, including its `@` or `#`. With `None`, the original markup is kept.
    pub name: Option<String>,
}

pub enum MentionTarget {
    SharedBot,
    OwnBot,
    User(UserId),
    Group,
    Channel,
}

/// The fields of an [`IncomingMessage`](crate::domain::IncomingMessage) that are derived from its text.
pub struct ResolvedText {
    pub text: String,
    pub mentions_bot: bool,
    pub mentioned_user: Option<UserId>,
    pub leading_mention: LeadingMention,
}

/// Replaces each of `mentions` in `markdown` with its name. `mentions` must be sorted by position.
pub fn resolve_mentions(markdown: &str, mentions: impl Iterator<Item = Mention>) -> ResolvedText {
    let mut resolved = ResolvedText {
        text: String::new(),
        mentions_bot: false,
        mentioned_user: None,
        leading_mention: LeadingMention::None,
    };
    let (mut unquoted_ranges, mut copied_end) = (None, 0);
    for Mention { range, target, name } in mentions {
        let unquoted_ranges = unquoted_ranges.get_or_insert_with(|| find_unquoted_ranges(markdown));
        let is_unquoted = unquoted_ranges
            .get(unquoted_ranges.partition_point(|unquoted| unquoted.end <= range.start))
            .is_some_and(|unquoted| unquoted.contains(&range.start));
        let is_leading = is_unquoted && markdown[..range.start].trim().is_empty();
        resolved.text.push_str(&markdown[copied_end..range.start]);
        copied_end = range.end;
        match target {
            MentionTarget::SharedBot if is_leading => {
                (resolved.mentions_bot, resolved.leading_mention) = (true, LeadingMention::Bot);
                resolved.text.clear();
                let rest = markdown[copied_end..].trim_start().trim_start_matches([':', ',']).trim_start();
                copied_end = markdown.len() - rest.len();
                continue;
            }
            MentionTarget::SharedBot => resolved.mentions_bot |= is_unquoted,
            MentionTarget::User(_) | MentionTarget::Group if is_leading => {
                resolved.leading_mention = LeadingMention::OtherUser
            }
            _ => {}
        }
        if let MentionTarget::User(user_id) = target
            && is_unquoted
        {
            resolved.mentioned_user.get_or_insert(user_id);
        }
        let Some(name) = name else {
            resolved.text.push_str(&markdown[range]);
            continue;
        };
        // Mention markup may be adjacent to alphanumeric text, but a name needs a separating space.
        resolved.text.extend(resolved.text.ends_with(char::is_alphanumeric).then_some(' '));
        resolved.text.push_str(&name);
        resolved.text.extend(markdown[copied_end..].starts_with(char::is_alphanumeric).then_some(' '));
    }
    resolved.text.push_str(&markdown[copied_end..]);
    resolved
}
