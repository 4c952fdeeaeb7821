//! Converts typed text to mrkdwn and rich text, as Slack's message composer does.

use serde_json::{Value, json};
use threadcrew::domain::{ArgumentKind, COMMANDS};

use super::team;

enum Token<'a> {
    Text(&'a str),
    Mention(&'static str),
    Link(&'a str),
}

fn tokenize_input(mut input: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut offset) = (Vec::new(), 0);
    while offset < input.len() {
        let rest = input.get(offset..).unwrap_or_default();
        let is_mentioned = |member: &&team::Member| {
            let after = rest.strip_prefix('@').and_then(|name| name.strip_prefix(member.name));
            !member.id.is_empty() && after.is_some_and(|after| !after.starts_with(char::is_alphanumeric))
        };
        let (token, length) = if let Some(member) = team::MEMBERS.iter().find(is_mentioned) {
            (Token::Mention(member.id), member.name.len() + 1)
        } else if rest.starts_with("https://") {
            let url = rest.split_whitespace().next().unwrap();
            (Token::Link(url), url.len())
        } else {
            offset += 1;
            continue;
        };
        tokens.extend((offset > 0).then(|| Token::Text(&input[..offset])).into_iter().chain([token]));
        (input, offset) = (&input[offset + length..], 0);
    }
    tokens.extend((!input.is_empty()).then_some(Token::Text(input)));
    tokens
}

pub fn to_mrkdwn(input: &str) -> String {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let format_token = |token| match token {
        Token::Text(text) => escape(text),
        Token::Mention(id) => format!("<@{id}>"),
        Token::Link(url) => format!("<{}>", escape(url)),
    };
    tokenize_input(input).into_iter().map(format_token).collect()
}

pub fn to_rich_text(input: &str) -> Value {
    let mut parts: Vec<(&str, String)> = Vec::new();
    for (index, segment) in input.split("```").enumerate() {
        if index % 2 == 1 {
            parts.push(("rich_text_preformatted", segment.trim_matches('\n').to_owned()));
            continue;
        }
        for line in segment.split_inclusive('\n') {
            let quote = line.strip_prefix('>').map(|content| ("rich_text_quote", content.trim_start_matches(' ')));
            let (kind, content) = quote.unwrap_or(("rich_text_section", line));
            match parts.last_mut() {
                Some((last_kind, text)) if *last_kind == kind => *text += content,
                _ => parts.push((kind, content.to_owned())),
            }
        }
    }
    let build_section =
        |(kind, text): &(&str, String)| json!({ "type": kind, "elements": build_inline_elements(text) });
    json!([{ "type": "rich_text", "block_id": "a1Bc", "elements": Vec::from_iter(parts.iter().map(build_section)) }])
}

fn build_inline_elements(input: &str) -> Vec<Value> {
    let mut elements = Vec::new();
    for (index, segment) in input.split('`').enumerate() {
        for token in tokenize_input(segment) {
            let mut element = match token {
                Token::Text(text) => json!({ "type": "text", "text": text }),
                Token::Mention(id) => json!({ "type": "user", "user_id": id }),
                Token::Link(url) => json!({ "type": "link", "url": url }),
            };
            if index % 2 == 1 {
                element["style"] = json!({ "code": true });
            }
            elements.push(element);
        }
    }
    elements
}

/// Serializes `arguments` into the single text argument of `/crew`: required values in order, then `name:value` pairs.
pub fn format_command_line(command: &str, arguments: &[(&str, &str)]) -> String {
    let mut line = command.to_owned();
    for argument in COMMANDS.iter().find(|spec| spec.name == command).map_or(&[][..], |spec| spec.arguments) {
        let Some((name, value)) = arguments.iter().find(|(name, _)| *name == argument.name) else { continue };
        let member = team::find_member_by_id(value).filter(|_| argument.kind == ArgumentKind::User);
        line += &match member {
            Some(member) => format!(" @{}", member.name),
            None if *name == "cron" => format!(" \"{value}\""),
            None if argument.required => format!(" {value}"),
            None => format!(" {name}:{value}"),
        };
    }
    line
}
