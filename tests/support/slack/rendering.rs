//! Computes how threadcrew's messages are displayed to users, and which users they notify.

use pulldown_cmark::{Event, Parser, Tag};
use serde_json::{Value, json};

use super::{
    block_kit::{get_string, iterate_array},
    state::SlackState,
    team,
};

#[derive(Default)]
pub struct RenderedMessage {
    /// The author label: a bold name on a separate line before the text.
    pub label: Option<String>,
    pub text: String,
    pub notified_users: Vec<String>,
    /// Pairs of label and action id.
    pub buttons: Vec<(String, String)>,
}

impl SlackState {
    pub fn render_message(&self, text: &str, blocks: &Value) -> RenderedMessage {
        let mut rendered =
            RenderedMessage { notified_users: find_notified_users(text, blocks), ..RenderedMessage::default() };
        let parse_label =
            |line: &str| Some(line.strip_prefix('*')?.strip_suffix('*').filter(|name| !name.contains('*'))?.to_owned());
        let mut markdown = String::new();
        if iterate_array(blocks).count() == 0 {
            let (first_line, rest) = text.split_once('\n').unwrap_or_default();
            rendered.label = parse_label(first_line);
            let body = if rendered.label.is_some() { rest } else { text };
            let body = body.rsplit_once("\n<@").map_or(body, |(body, _pings)| body);
            markdown = body.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
        }
        for block in iterate_array(blocks) {
            match get_string(&block["type"]) {
                "markdown" => markdown += get_string(&block["text"]),
                "section" => markdown += get_string(&block["text"]["text"]),
                "context" if markdown.is_empty() => {
                    rendered.label = parse_label(get_string(&block["elements"][0]["text"]))
                }
                "actions" => {
                    let parse_button = |element: &Value| {
                        (get_string(&element["text"]["text"]).to_owned(), get_string(&element["action_id"]).to_owned())
                    };
                    rendered.buttons.extend(iterate_array(&block["elements"]).map(parse_button));
                }
                _ => {}
            }
        }
        rendered.text = self.render_markdown(&markdown);
        rendered
    }

    fn render_markdown(&self, markdown: &str) -> String {
        let (mut text, mut rest) = (String::new(), markdown);
        while let Some(start) = rest.find(['\\', '`', '[']) {
            text += &rest[..start];
            let (display_text, length) =
                self.parse_token(&rest[start..]).unwrap_or((rest[start..=start].to_owned(), 1));
            text += &display_text;
            rest = &rest[start + length..];
        }
        (text + rest).replace('\u{200b}', "")
    }

    /// Parses an escape, code span or permalink at the start of `markdown`. Returns its display text and source length.
    fn parse_token(&self, markdown: &str) -> Option<(String, usize)> {
        match markdown.as_bytes() {
            [b'\\', escaped, ..] if escaped.is_ascii_punctuation() => Some((char::from(*escaped).to_string(), 2)),
            [b'`', ..] => {
                let (backticks, code) = markdown.split_at(markdown.len() - markdown.trim_start_matches('`').len());
                let length = code.find(backticks)? + 2 * backticks.len();
                Some((markdown[..length].to_owned(), length))
            }
            _ => {
                let link = markdown.strip_prefix("[thread](").or(markdown.strip_prefix("[channel]("))?;
                let (url, after) = link.split_once(')')?;
                let path = url.strip_prefix(&format!("{}archives/", self.get_workspace_url()))?.split('?').next()?;
                let (channel, digits) = path.split_once("/p").unwrap_or((path, ""));
                let root = digits.split_at_checked(10).map(|(seconds, micros)| format!("{seconds}.{micros}"));
                Some((self.to_chat_address(channel, root.as_deref()).format_link(), markdown.len() - after.len()))
            }
        }
    }
}

/// Where Slack's behaviour is unconfirmed, assumes that it notifies: mentions in Markdown blocks count unless they are
/// in code, and so does a bare `@here`.
fn find_notified_users(text: &str, blocks: &Value) -> Vec<String> {
    let (mut markup, mut parsed) = (text.to_owned(), String::new());
    for block in iterate_array(blocks) {
        if block["type"] == "markdown" {
            parsed += &strip_code(get_string(&block["text"]));
        }
        for text in iterate_array(&block["elements"]).chain([&block["text"]]).filter(|text| text["type"] == "mrkdwn") {
            *(if text["verbatim"] == true { &mut markup } else { &mut parsed }) += get_string(&text["text"]);
        }
    }
    markup += &parsed;
    let has_broadcast =
        |keyword: &str| markup.contains(&format!("<!{keyword}")) || parsed.contains(&format!("@{keyword}"));
    let notifies_everyone =
        ["here", "channel", "everyone"].into_iter().any(has_broadcast) || markup.contains("<!subteam");
    let is_notified =
        |member: &&team::Member| [">", "|"].iter().any(|end| markup.contains(&format!("<@{}{end}", member.id)));
    let user_names = team::MEMBERS.iter().filter(is_notified).map(|member| member.name);
    user_names.chain(notifies_everyone.then_some("everyone")).map(str::to_owned).collect()
}

fn strip_code(markdown: &str) -> String {
    let (mut stripped_text, mut copied_until) = (String::new(), 0);
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(_))) {
            stripped_text.extend([&markdown[copied_until..range.start], " "]);
            copied_until = range.end;
        }
    }
    stripped_text + &markdown[copied_until..]
}

/// Converts Markdown blocks to rich text, which is how Slack stores them.
pub fn to_stored_blocks(blocks: &Value) -> Value {
    let convert_block = |block: &Value| match get_string(&block["type"]) {
        "markdown" => {
            let section =
                json!({ "type": "rich_text_section", "elements": [{ "type": "text", "text": block["text"] }] });
            json!({ "type": "rich_text", "block_id": "x1Yz", "elements": [section] })
        }
        _ => block.clone(),
    };
    if blocks.is_null() { Value::Null } else { iterate_array(blocks).map(convert_block).collect() }
}
