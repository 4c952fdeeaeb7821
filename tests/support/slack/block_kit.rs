//! Validates a message's text and blocks against Slack's limits. Lengths are in UTF-16 code units, the stricter
//! interpretation.

use std::collections::HashSet;

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::Value;

/// The error contains Slack's error code and a description of the violation.
type ValidationResult = Result<(), (&'static str, String)>;

pub fn iterate_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

pub fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn has_markdown(blocks: &Value) -> bool {
    iterate_array(blocks).any(|block| block["type"] == "markdown")
}

fn count_utf16_units(text: &str) -> usize {
    text.encode_utf16().count()
}

fn require_condition(condition: bool, error: &'static str, describe: impl FnOnce() -> String) -> ValidationResult {
    if condition { Ok(()) } else { Err((error, describe())) }
}

pub fn validate_message(text: &str, blocks: &Value, is_edit: bool) -> ValidationResult {
    require_condition(blocks.is_null() || blocks.is_array(), "invalid_blocks_format", || blocks.to_string())?;
    require_condition(!text.trim().is_empty() || iterate_array(blocks).count() > 0, "no_text", String::new)?;
    let fits = if is_edit { text.len() <= 4000 } else { count_utf16_units(text) <= 40_000 };
    require_condition(fits, "msg_too_long", || format!("{} bytes of text", text.len()))?;
    iterate_array(blocks).try_for_each(validate_block)?;

    let markdown =
        || iterate_array(blocks).filter(|block| block["type"] == "markdown").map(|block| get_string(&block["text"]));
    let count =
        iterate_array(blocks).count() - markdown().count() + markdown().map(count_expanded_blocks).sum::<usize>();
    require_condition(count <= 50, "invalid_blocks", || format!("{count} blocks"))?;
    require_condition(markdown().map(count_utf16_units).sum::<usize>() <= 12_000, "msg_blocks_too_long", || {
        "Markdown exceeds 12,000 characters".into()
    })?;
    require_condition(sum_text_lengths(blocks) <= 13_200, "msg_blocks_too_long", || {
        format!("{} characters", sum_text_lengths(blocks))
    })?;
    validate_unique_ids(iterate_array(blocks).map(|block| &block["block_id"]))
}

fn validate_block(block: &Value) -> ValidationResult {
    let validate_element_count = |max_count: usize| {
        let count = iterate_array(&block["elements"]).count();
        require_condition((1..=max_count).contains(&count), "invalid_blocks", || format!("{count} elements"))
    };
    match get_string(&block["type"]) {
        "markdown" => validate_text_length(get_string(&block["text"]), 12_000),
        "section" => validate_text_object(&block["text"], 3000),
        "context" => validate_element_count(10)
            .and_then(|()| iterate_array(&block["elements"]).try_for_each(|text| validate_text_object(text, 3000))),
        "actions" => {
            validate_element_count(25)?;
            validate_unique_ids(iterate_array(&block["elements"]).map(|button| &button["action_id"]))?;
            iterate_array(&block["elements"]).try_for_each(validate_button)
        }
        kind => Err(("invalid_blocks", format!("unsupported block type `{kind}`"))),
    }
}

fn validate_button(button: &Value) -> ValidationResult {
    let has_valid_style = button.get("style").is_none_or(|style| style == "primary" || style == "danger");
    let is_button = button["type"] == "button" && button["text"]["type"] == "plain_text" && has_valid_style;
    require_condition(is_button, "invalid_blocks", || button.to_string())?;
    validate_text_object(&button["text"], 75)
}

fn validate_text_object(text: &Value, max_length: usize) -> ValidationResult {
    let is_valid = match get_string(&text["type"]) {
        "plain_text" => text.get("verbatim").is_none(),
        kind => kind == "mrkdwn" && text.get("emoji").is_none(),
    };
    require_condition(is_valid, "invalid_blocks", || text.to_string())?;
    validate_text_length(get_string(&text["text"]), max_length)
}

fn validate_text_length(text: &str, max_length: usize) -> ValidationResult {
    require_condition(!text.trim().is_empty() && count_utf16_units(text) <= max_length, "invalid_blocks", || {
        format!("blank or oversized text of length {}", count_utf16_units(text))
    })
}

fn validate_unique_ids<'a>(ids: impl Iterator<Item = &'a Value>) -> ValidationResult {
    let mut seen_ids = HashSet::new();
    ids.filter_map(Value::as_str).try_for_each(|id| {
        require_condition(id.len() <= 255 && seen_ids.insert(id), "invalid_blocks", || {
            format!("duplicate or oversized id `{id}`")
        })
    })
}

fn sum_text_lengths(value: &Value) -> usize {
    match value {
        Value::String(text) => count_utf16_units(text),
        Value::Array(values) => values.iter().map(sum_text_lengths).sum(),
        Value::Object(fields) => fields.values().map(sum_text_lengths).sum(),
        _ => 0,
    }
}

/// Counts the blocks that Slack expands a Markdown block into: one per heading, rule and table, and one per run of
/// other content.
fn count_expanded_blocks(markdown: &str) -> usize {
    let (mut count, mut counted_until) = (0, 0);
    let mut depth = 0;
    for (event, range) in Parser::new_ext(markdown, Options::ENABLE_TABLES).into_offset_iter() {
        if depth == 0 && matches!(event, Event::Rule | Event::Start(Tag::Heading { .. } | Tag::Table(_))) {
            count += 1 + usize::from(!markdown[counted_until..range.start].trim().is_empty());
            counted_until = range.end;
        }
        match event {
            Event::Start(_) => depth += 1,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    count + usize::from(!markdown[counted_until..].trim().is_empty())
}
