//! Converts an `OutgoingMessage` to Discord request bodies.

use std::{borrow::Cow, collections::HashMap};

use serde_json::{Value, json};
use twilight_model::channel::message::{MessageFlags, component};

use super::{
    Discord,
    error::{self, DiscordError},
    model,
};
use crate::{
    chat::markdown::{self, Dialect},
    domain::{
        AgentId, Button, ButtonStyle, ChatAddress, File, OutgoingMessage, Span, UserId, make_plain_span, truncate_text,
    },
    ports::MessageChunk,
};

const MAX_MESSAGE_LENGTH: usize = 2000;
const MAX_FILE_BYTES: usize = 10 << 20;
const MAX_FILE_NAME_LENGTH: usize = 200;
const BUTTONS_PER_ROW: usize = 5;
const MAX_ROWS: usize = 5;

struct DiscordDialect<'a> {
    author: Option<&'a AgentId>,
    owner: Option<model::UserId>,
    links: HashMap<&'a ChatAddress, String>,
}

impl Dialect for DiscordDialect<'_> {
    fn get_max_length(&self) -> usize {
        // The label is reserved for an agent with its own bot too, because the shared bot sends some of its messages.
        MAX_MESSAGE_LENGTH - prepend_label(self.author, "").encode_utf16().count()
    }

    fn format_mention(&self, user: &UserId) -> String {
        format!("<@{user}>")
    }

    fn list_owners(&self) -> Vec<UserId> {
        self.owner.into_iter().map(UserId::new).collect()
    }

    fn format_link(&self, address: &ChatAddress) -> String {
        self.links.get(address).cloned().unwrap_or_else(|| "(its thread)".to_owned())
    }

    /// `allowed_mentions` suppresses the notification. Escaping also stops the text from being displayed as a mention.
    fn escape_mentions(&self, markdown: &str) -> String {
        markdown.replace("<@", "<\u{200b}@").replace("@everyone", "@\u{200b}everyone").replace("@here", "@\u{200b}here")
    }
}

impl Discord {
    /// Renders `message` as chunks. The result must be identical before and after the gateway connects, or a resent
    /// message would not be deduplicated.
    pub(super) async fn render_chunks(&self, message: &OutgoingMessage) -> Result<Vec<MessageChunk>, DiscordError> {
        let mut dialect = DiscordDialect { author: message.author.as_ref(), owner: None, links: HashMap::new() };
        for span in &message.text.0 {
            match span {
                Span::OwnerMention => dialect.owner = self.load_identity().await?.owners.first().copied(),
                Span::Link(address) if address.workspace == super::get_workspace_id() => {
                    match self.build_channel_url(address).await {
                        Ok(url) => drop(dialect.links.insert(address, url)),
                        Err(DiscordError::Api { .. }) => {}
                        Err(transient_error) => return Err(transient_error),
                    }
                }
                _ => {}
            }
        }
        Ok(markdown::render_message(&remove_oversized_file(message), &dialect))
    }
}

fn remove_oversized_file(message: &OutgoingMessage) -> Cow<'_, OutgoingMessage> {
    let Some(file) = message.file.as_ref().filter(|file| file.content.len() > MAX_FILE_BYTES) else {
        return Cow::Borrowed(message);
    };
    let notice = format!(" is not attached: Discord takes files of up to {} MiB.", MAX_FILE_BYTES >> 20);
    Cow::Owned(OutgoingMessage {
        text: message.text.clone().with_suffix("\n").with_suffix(make_plain_span(&file.name)).with_suffix(notice),
        file: None,
        ..message.clone()
    })
}

/// Prepends the name of `agent` on its own line, so that `text` may start with a heading or a code fence.
pub fn prepend_label(agent: Option<&AgentId>, text: &str) -> String {
    agent.map_or_else(|| text.to_owned(), |agent| format!("**{agent}**\n{text}"))
}

pub fn split_label(content: &str) -> (Option<AgentId>, &str) {
    let (first, rest) = content.split_once('\n').unwrap_or((content, ""));
    let is_name = |name: &&str| {
        name.chars().all(|character| character.is_lowercase() || character.is_numeric() || "-_".contains(character))
    };
    match first.strip_prefix("**").and_then(|label| label.strip_suffix("**")).filter(is_name) {
        Some(name) => (Some(AgentId::new(name)), rest),
        None => (None, content),
    }
}

/// Builds the fields shared by create and edit requests. Without `allowed_mentions`, both would notify every user that
/// the text mentions.
pub fn build_body(chunk: &MessageChunk, label: Option<&AgentId>) -> Value {
    let mut mentioned_users: Vec<_> =
        chunk.allowed_mentions.iter().filter_map(|user| user.as_str().parse::<model::UserId>().ok()).collect();
    mentioned_users.sort();
    mentioned_users.dedup();
    let row = |buttons: &[Button]| json!({ "type": component::ComponentType::ActionRow, "components": Vec::from_iter(buttons.iter().map(build_button)) });
    json!({
        "content": prepend_label(label, &chunk.text),
        "allowed_mentions": { "parse": [], "users": mentioned_users },
        "components": Vec::from_iter(chunk.buttons.chunks(BUTTONS_PER_ROW).take(MAX_ROWS).map(row)),
        "flags": MessageFlags::SUPPRESS_EMBEDS,
    })
}

/// Like [`build_body`], and adds the attachment metadata for `chunk.file`.
pub fn build_body_with_file(chunk: &MessageChunk, label: Option<&AgentId>) -> Value {
    let mut body = build_body(chunk, label);
    if let Some(file) = &chunk.file {
        body["attachments"] = json!([{ "id": "0", "filename": truncate_text(&file.name, MAX_FILE_NAME_LENGTH) }]);
    }
    body
}

fn build_button(button: &Button) -> Value {
    let style = match button.style {
        ButtonStyle::Primary => component::ButtonStyle::Primary,
        ButtonStyle::Ordinary => component::ButtonStyle::Secondary,
        ButtonStyle::Danger => component::ButtonStyle::Danger,
    };
    let kind = component::ComponentType::Button;
    json!({ "type": kind, "style": style, "label": button.label, "custom_id": button.id.to_string() })
}

const REJECTED_NOTICE: &str = "⚠️ Discord did not accept a message here, so it is attached. threadcrew's log says why.";
const FILTERED_NOTICE: &str = "⚠️ The server's filter blocked a message here. Ask for it in other words, or exempt the \
                        bot's role under Server Settings → AutoMod.";

/// Sent messages are deduplicated by text, so each fallback text ends with the `key` of the chunk that it replaces.
pub fn build_fallback_texts(key: &str) -> [String; 2] {
    [REJECTED_NOTICE, FILTERED_NOTICE].map(|notice| format!("{notice}\n-# {key}"))
}

/// Returns a replacement for a `chunk` that Discord rejects permanently, so that it does not block later messages in
/// its thread.
pub fn build_fallback_message(chunk: &MessageChunk, key: &str, error: &DiscordError) -> Option<MessageChunk> {
    let [rejected_text, filtered_text] = build_fallback_texts(key);
    let build_fallback = |text: String, file| Some(MessageChunk { text, file, reply_to: None, ..chunk.clone() });
    match error.get_code()? {
        error::REPLY_REQUIRES_HISTORY_PERMISSION => build_fallback(chunk.text.clone(), chunk.file.clone()),
        error::INVALID_BODY | error::EMPTY_MESSAGE => {
            let file = File { name: "message.md".to_owned(), content: chunk.text.clone().into_bytes() };
            build_fallback(rejected_text, Some(file))
        }
        error::AUTOMOD_TEXT | error::LINK_FILTER => build_fallback(filtered_text, None),
        _ => None,
    }
}
