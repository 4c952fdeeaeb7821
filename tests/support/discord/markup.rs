//! Converts between Discord's markup and the platform-neutral text that scenarios use.

use serde_json::Value;

use super::{
    guild::{ROLES, USERS},
    state::DiscordState,
};

const CHANNEL_URL_PREFIX: &str = "https://discord.com/channels/";

/// Converts each `@name` to a native mention, as the Discord client's mention picker does.
pub fn encode_mentions(text: &str) -> String {
    USERS.iter().fold(text.to_owned(), |text, user| {
        let name = format!("@{}", user.name);
        let mut pieces = text.split(&name);
        let first = pieces.next().unwrap_or_default().to_owned();
        pieces.fold(first, |encoded, rest| match rest.starts_with(char::is_alphanumeric) {
            true => format!("{encoded}{name}{rest}"),
            false => format!("{encoded}<@{}>{rest}", user.id),
        })
    })
}

/// Returns the label and custom id of each button in `body`.
pub fn parse_buttons(body: &Value) -> Vec<(String, String)> {
    let rows = body["components"].as_array().into_iter().flatten();
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let buttons = rows.filter_map(|row| row["components"].as_array()).flatten();
    buttons.map(|button| (text(&button["label"]), text(&button["custom_id"]))).collect()
}

pub fn list_pinged_names(body: &Value) -> Vec<String> {
    let (content, allowed) = (body["content"].as_str().unwrap_or_default(), &body["allowed_mentions"]);
    let allows = |field: &str, item: &str| {
        allowed[field].as_array().is_some_and(|items| items.iter().any(|entry| entry == item))
    };
    let is_pinged = |kind: &str, prefix: &str, id: u64| {
        content.contains(&format!("<{prefix}{id}>")) && (allows("parse", kind) || allows(kind, &id.to_string()))
    };
    let users = USERS.iter().filter(|user| is_pinged("users", "@", user.id) || is_pinged("users", "@!", user.id));
    let roles = ROLES.iter().filter(|(id, ..)| is_pinged("roles", "@&", *id)).map(|(_, name, _)| *name);
    let everyone = allows("parse", "everyone") && (content.contains("@everyone") || content.contains("@here"));
    users.map(|user| user.name).chain(roles).chain(everyone.then_some("everyone")).map(str::to_owned).collect()
}

impl DiscordState {
    /// Returns the displayed author and the decoded text of a message from one of our bots.
    pub fn parse_author_and_text(&self, content: &str, is_own_bot: bool) -> (String, String) {
        let (first, rest) = content.split_once('\n').unwrap_or((content, ""));
        let label = first.strip_prefix("**").and_then(|label| label.strip_suffix("**"));
        match label.filter(|name| {
            name.chars().all(|character| character.is_lowercase() || character.is_numeric() || "-_".contains(character))
        }) {
            _ if is_own_bot => ("qa".to_owned(), self.decode_markup(content)),
            Some(agent) => (agent.to_owned(), self.decode_markup(rest)),
            None => ("threadcrew".to_owned(), self.decode_markup(content)),
        }
    }

    pub fn decode_markup(&self, markup: &str) -> String {
        let (mut text, mut rest) = (String::new(), markup);
        while let Some(character) = rest.chars().next() {
            let (decoded, length) =
                self.decode_next_token(rest).unwrap_or((character.to_string(), character.len_utf8()));
            text += &decoded;
            rest = &rest[length..];
        }
        text.replace('\u{200b}', "")
    }

    /// Decodes the escape, code span, mention or link at the start of `markup`. Returns its text and its length in
    /// `markup`.
    fn decode_next_token(&self, markup: &str) -> Option<(String, usize)> {
        match markup.as_bytes() {
            [b'\\', escaped, ..] if escaped.is_ascii_punctuation() => Some((char::from(*escaped).to_string(), 2)),
            [b'`', ..] => {
                let (ticks, code) = markup.split_at(markup.len() - markup.trim_start_matches('`').len());
                let length = code.find(ticks)? + 2 * ticks.len();
                Some((markup[..length].to_owned(), length))
            }
            [b'<', b'@', ..] => {
                let (id, _) = markup[2..].split_once('>')?;
                let user = USERS.iter().find(|user| user.id.to_string() == id)?;
                Some((format!("@{}", user.name), id.len() + 3))
            }
            _ => {
                let (guild, rest) = markup.strip_prefix(CHANNEL_URL_PREFIX)?.split_once('/')?;
                let id = rest.split(|character: char| !character.is_ascii_digit()).next()?;
                Some((
                    self.get_address(id.parse().ok()?).format_link(),
                    CHANNEL_URL_PREFIX.len() + guild.len() + 1 + id.len(),
                ))
            }
        }
    }
}
