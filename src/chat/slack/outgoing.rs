//! Splits an outgoing message into chunks, and builds the `text` and `blocks` of each chunk's Slack message.

use std::collections::HashMap;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};
use serde_json::{Value, json};

use super::{Slack, error::ApiResult, mrkdwn::escape_entities};
use crate::{
    chat::markdown::{self, Dialect},
    domain::{
        AgentId, Button, ButtonStyle, ChatAddress, OutgoingMessage, Span, UserId, WorkspaceId, truncate_line,
        truncate_text,
    },
    ports::MessageChunk,
};

/// Prefix of the `block_id` of each block that threadcrew adds to the author's content.
pub const BLOCK_ID_PREFIX: &str = "threadcrew-";

/// Chunk size limits, tried in order. Slack accepts 12,000 characters of Markdown and about 13,000 in total, including
/// buttons. It also converts each heading to a block and accepts 50 blocks, so text with many headings needs a smaller
/// limit.
const CHUNK_SIZE_LIMITS: [usize; 4] = [8000, 2000, 500, 120];
const MAX_BLOCKS: usize = 44;
const MAX_SECTION_CHARACTERS: usize = 1500;
const MAX_BUTTONS_PER_BLOCK: usize = 25;
const MAX_NOTIFICATION_CHARACTERS: usize = 300;
const MAX_EDITED_TEXT_BYTES: usize = 4000;

#[derive(Clone, Copy, PartialEq)]
pub enum TextFormat {
    Markdown,
    /// The fallback if Slack rejects the Markdown block.
    Plain,
}

pub struct Payload {
    pub text: String,
    pub blocks: Value,
}

struct SlackStyle<'a> {
    max_chunk_size: usize,
    workspace: &'a WorkspaceId,
    workspace_url: &'a str,
    owners: &'a [UserId],
    user_names: &'a HashMap<UserId, String>,
}

impl Dialect for SlackStyle<'_> {
    fn get_max_length(&self) -> usize {
        self.max_chunk_size
    }

    /// Renders only the name, because only mrkdwn mentions notify reliably. `build_payload` adds the mention in a
    /// separate block.
    fn format_mention(&self, user: &UserId) -> String {
        let name = self.user_names.get(user).map_or(user.as_str(), String::as_str);
        let is_safe_character = |character: &char| character.is_alphanumeric() || " .-'_".contains(*character);
        self.escape_mentions(&format!("@{}", name.chars().filter(is_safe_character).take(40).collect::<String>()))
    }

    fn list_owners(&self) -> Vec<UserId> {
        self.owners.to_vec()
    }

    fn format_link(&self, address: &ChatAddress) -> String {
        match &address.thread {
            _ if address.workspace != *self.workspace => format!("its thread in {}", address.workspace),
            Some(_) => format!("[thread]({})", format_permalink(self.workspace_url, address)),
            None => format!("[channel]({})", format_permalink(self.workspace_url, address)),
        }
    }

    fn escape_mentions(&self, markdown: &str) -> String {
        let mut escaped = String::with_capacity(markdown.len());
        for (index, character) in markdown.char_indices() {
            let rest = &markdown[index + character.len_utf8()..];
            let is_followed_by =
                |keyword: &&str| rest.get(..keyword.len()).is_some_and(|next| next.eq_ignore_ascii_case(keyword));
            let could_ping = match character {
                '<' => rest.starts_with(['@', '!']),
                '@' => ["here", "channel", "everyone"].iter().any(is_followed_by),
                _ => false,
            };
            escaped.extend([character].into_iter().chain(could_ping.then_some('\u{200b}')));
        }
        escaped
    }
}

/// Builds the permalink locally. The format is fixed, so no API call is needed.
pub fn format_permalink(workspace_url: &str, address: &ChatAddress) -> String {
    let (base, channel) = (workspace_url.trim_end_matches('/'), &address.channel);
    match &address.thread {
        Some(root) => format!("{base}/archives/{channel}/p{}?thread_ts={root}", root.as_str().replace('.', "")),
        None => format!("{base}/archives/{channel}"),
    }
}

impl Slack {
    pub(super) async fn split_into_chunks(&self, message: &OutgoingMessage) -> ApiResult<Vec<MessageChunk>> {
        let mut user_names = HashMap::new();
        for span in &message.text.0 {
            match (span, self.owners.first()) {
                (Span::Mention { user, .. }, _) | (Span::OwnerMention, Some(user)) => {
                    user_names.insert(user.clone(), self.get_user_name(user).await);
                }
                _ => {}
            }
        }
        let workspace_url = &self.get_identity().await?.shared_bot.url;
        let mut chunks = Vec::new();
        for max_chunk_size in CHUNK_SIZE_LIMITS {
            let style = SlackStyle {
                max_chunk_size,
                workspace: &self.workspace,
                workspace_url,
                owners: &self.owners,
                user_names: &user_names,
            };
            chunks = markdown::render_message(message, &style);
            if chunks.iter().all(|chunk| count_blocks(&chunk.text) <= MAX_BLOCKS) {
                break;
            }
        }
        // Slack posts a file as a separate message. It goes before the last chunk if that chunk has buttons, which must
        // stay last, or if it is a truncated response that refers to the file.
        if let Some(file) = chunks.last_mut().and_then(|last_chunk| last_chunk.file.take()) {
            let index = chunks.len() - usize::from(!message.buttons.is_empty() || message.file.is_none());
            chunks.insert(
                index,
                MessageChunk { author: message.author.clone(), file: Some(file), ..MessageChunk::default() },
            );
        }
        Ok(chunks)
    }
}

/// Counts the blocks that Slack creates from `markdown`: one per heading, rule and table, and one per run of other
/// content.
fn count_blocks(markdown: &str) -> usize {
    let (mut count, mut depth, mut in_text_run) = (0, 0, false);
    for event in Parser::new_ext(markdown, Options::ENABLE_TABLES) {
        let is_standalone_block = matches!(event, Event::Rule | Event::Start(Tag::Heading { .. } | Tag::Table(_)));
        if depth == 0 {
            count += usize::from(is_standalone_block || !in_text_run);
            in_text_run = !is_standalone_block;
        }
        depth += i32::from(matches!(event, Event::Start(_))) - i32::from(matches!(event, Event::End(_)));
    }
    count
}

/// `label` is an author name to render inside the message, for cases where Slack does not display a custom username.
pub fn build_payload(chunk: &MessageChunk, label: Option<&AgentId>, text_format: TextFormat) -> Payload {
    let pings = chunk.allowed_mentions.iter().map(|user| format!("<@{user}>")).collect::<Vec<_>>().join(" ");
    if text_format == TextFormat::Plain && chunk.buttons.is_empty() {
        let label = label.map(|agent| format!("*{agent}*\n")).unwrap_or_default();
        let text = format!("{label}{}\n{pings}", escape_entities(&chunk.text)).trim_end().to_owned();
        if text.len() <= MAX_EDITED_TEXT_BYTES {
            return Payload { text, blocks: json!([]) };
        }
    }
    let build_context_block = |name: &str, mrkdwn: String| {
        let text = json!({ "type": "mrkdwn", "text": mrkdwn, "verbatim": true });
        json!({ "type": "context", "block_id": format!("{BLOCK_ID_PREFIX}{name}"), "elements": [text] })
    };
    let mut blocks = Vec::from_iter(label.map(|agent| build_context_block("author", format!("*{agent}*"))));
    match text_format {
        TextFormat::Markdown => blocks.push(json!({ "type": "markdown", "text": chunk.text })),
        TextFormat::Plain => blocks.extend(build_plain_text_sections(&chunk.text)),
    }
    blocks.extend((!pings.is_empty()).then(|| build_context_block("pings", format!("🔔 {pings}"))));
    let build_actions_block = |buttons: &[Button]| json!({ "type": "actions", "elements": Vec::from_iter(buttons.iter().map(build_button_element)) });
    blocks.extend(chunk.buttons.chunks(MAX_BUTTONS_PER_BLOCK).map(build_actions_block));
    Payload { text: escape_entities(&format_notification_text(&chunk.text)), blocks: blocks.into() }
}

/// Returns the start of `markdown` as plain text, for use in notifications.
fn format_notification_text(markdown: &str) -> String {
    let prefix = truncate_text(markdown, MAX_NOTIFICATION_CHARACTERS * 2);
    let text = Parser::new(&prefix).filter_map(|event| match event {
        Event::Text(text) | Event::Code(text) | Event::Html(text) | Event::InlineHtml(text) => Some(text),
        Event::SoftBreak | Event::HardBreak => Some(" ".into()),
        Event::End(end) if !matches!(end, TagEnd::Strong | TagEnd::Emphasis | TagEnd::Link) => Some(" ".into()),
        _ => None,
    });
    let text: String = text.map(|text| text.into_string()).collect();
    truncate_line(if text.trim().is_empty() { &prefix } else { &text }, MAX_NOTIFICATION_CHARACTERS)
}

fn build_plain_text_sections(text: &str) -> Vec<Value> {
    let characters: Vec<char> = text.chars().collect();
    let segments =
        characters.chunks(MAX_SECTION_CHARACTERS).map(String::from_iter).filter(|segment| !segment.trim().is_empty());
    segments
        .map(|segment| json!({ "type": "section", "text": { "type": "plain_text", "text": segment, "emoji": false } }))
        .collect()
}

fn build_button_element(button: &Button) -> Value {
    let label = if button.label.trim().is_empty() { "…" } else { &button.label };
    let mut element = json!({ "type": "button", "action_id": button.id.to_string(), "text": { "type": "plain_text", "text": label } });
    match button.style {
        ButtonStyle::Primary => element["style"] = "primary".into(),
        ButtonStyle::Danger => element["style"] = "danger".into(),
        ButtonStyle::Ordinary => {}
    }
    element
}
