//! Renders a message's text, blocks and attachments as Markdown with encoded mentions.

use serde_json::Value;

use super::{
    model::Message,
    mrkdwn::{
        encode_mention, format_block_quote, format_code_block, format_link, strip_mention_delimiters, to_markdown,
    },
    outgoing::BLOCK_ID_PREFIX,
};

pub fn render_message(message: &Message, is_from_other_app: bool) -> String {
    let blocks_text = render_blocks(&message.blocks);
    // If a message has blocks, `text` duplicates them for notifications. The exception is an alert from another app,
    // which may have its headline only in `text`.
    let has_rich_text = iterate_array(&message.blocks).any(|block| block["type"] == "rich_text");
    let text = (blocks_text.is_empty() || (is_from_other_app && !has_rich_text))
        .then(|| to_markdown(message.text.as_deref().unwrap_or_default()));
    let text = text.filter(|text| !blocks_text.contains(text.trim()));
    let attachments = iterate_array(&message.attachments).filter_map(|attachments| {
        let is_shared_message = attachments["is_share"] == true || attachments["is_msg_unfurl"] == true;
        match attachments["from_url"].is_string() {
            _ if is_shared_message => Some(format_block_quote(&render_attachment(attachments))),
            // A preview of a link that the message already contains.
            true => None,
            false if is_from_other_app => Some(render_attachment(attachments)),
            false => Some(format_block_quote(&render_attachment(attachments))),
        }
    });
    join_non_empty(text.into_iter().chain([blocks_text]).chain(attachments), "\n\n")
}

fn iterate_array(array: &Value) -> impl Iterator<Item = &Value> {
    array.as_array().into_iter().flatten()
}

fn get_string(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn join_non_empty(segments: impl IntoIterator<Item = String>, separator: &str) -> String {
    let segments: Vec<_> = segments.into_iter().filter(|segment| !segment.trim().is_empty()).collect();
    segments.iter().map(|segment| segment.trim_end()).collect::<Vec<_>>().join(separator)
}

fn render_blocks(blocks: &Value) -> String {
    join_non_empty(
        iterate_array(blocks)
            .filter(|block| !get_string(&block["block_id"]).starts_with(BLOCK_ID_PREFIX))
            .map(render_block),
        "\n",
    )
}

fn render_block(block: &Value) -> String {
    let render_children =
        |separator| join_non_empty(iterate_array(&block["elements"]).map(self::render_block), separator);
    match get_string(&block["type"]) {
        "mrkdwn" => to_markdown(get_string(&block["text"])),
        "plain_text" | "raw_text" | "markdown" => strip_mention_delimiters(get_string(&block["text"])),
        "header" => format!("## {}", self::render_block(&block["text"])),
        "section" => {
            let parts =
                [&block["text"]].into_iter().chain(iterate_array(&block["fields"])).chain([&block["accessory"]]);
            join_non_empty(parts.map(self::render_block), "\n")
        }
        "context" | "actions" => render_children(" · "),
        "button" if block["url"].is_string() => {
            format_link(get_string(&block["url"]), &self::render_block(&block["text"]), false)
        }
        "image" if block["image_url"].is_string() => {
            format_link(get_string(&block["image_url"]), get_string(&block["alt_text"]), false)
        }
        "table" => {
            let render_row =
                |render_row| iterate_array(render_row).map(self::render_block).collect::<Vec<_>>().join(" | ");
            join_non_empty(iterate_array(&block["rows"]).map(render_row), "\n")
        }
        "rich_text" => render_children("\n"),
        "rich_text_section" => render_inline_elements(block, false),
        "rich_text_preformatted" => format_code_block(&render_inline_elements(block, true)),
        "rich_text_quote" => format_block_quote(&render_inline_elements(block, false)),
        "rich_text_list" => render_list(block),
        _ => String::new(),
    }
}

fn render_list(list: &Value) -> String {
    let indent = "   ".repeat(list["indent"].as_u64().unwrap_or_default().min(8) as usize);
    let render_item = |(number, render_item): (u64, _)| match get_string(&list["style"]) {
        "ordered" => format!("{indent}{number}. {}", render_block(render_item)),
        _ => format!("{indent}- {}", render_block(render_item)),
    };
    let first_number = list["offset"].as_u64().unwrap_or_default().min(1 << 32) + 1;
    let lines = join_non_empty((first_number..).zip(iterate_array(&list["elements"])).map(render_item), "\n");
    if list["border"] == 1 { format_block_quote(&lines) } else { lines }
}

fn render_inline_elements(parent: &Value, in_code_block: bool) -> String {
    let render_element = |element: &Value| {
        let has_style = |style: &str| element["style"][style] == true;
        let text = match get_string(&element["type"]) {
            "user" => encode_mention('@', get_string(&element["user_id"]), ""),
            "channel" => encode_mention('#', get_string(&element["channel_id"]), ""),
            "usergroup" => encode_mention('^', get_string(&element["usergroup_id"]), ""),
            "broadcast" => strip_mention_delimiters(&format!("@{}", get_string(&element["range"]))),
            "emoji" => strip_mention_delimiters(&format!(":{}:", get_string(&element["name"]))),
            // Links, and smart chips that refer to an issue or a message.
            _ if element["url"].is_string() => format_link(
                get_string(&element["url"]),
                get_string(&element["text"]),
                in_code_block || has_style("code"),
            ),
            _ => {
                strip_mention_delimiters(element["text"].as_str().or(element["fallback"].as_str()).unwrap_or_default())
            }
        };
        let style_delimiters = [("code", "`"), ("italic", "_"), ("bold", "**"), ("strike", "~~")];
        // Only the `code` style applies to a user mention, so that a bold mention still counts as a leading mention.
        let should_apply = |style| has_style(style) && !in_code_block && (style == "code" || element["type"] != "user");
        style_delimiters
            .iter()
            .filter(|(style, _)| should_apply(*style))
            .fold(text, |text, (_, delimiter)| wrap_in_delimiter(&text, delimiter))
    };
    iterate_array(&parent["elements"]).map(render_element).collect()
}

/// Wraps the trimmed part of `text` in `delimiter`. Markdown ignores delimiters next to inner whitespace.
fn wrap_in_delimiter(text: &str, delimiter: &str) -> String {
    match text.trim() {
        "" => text.to_owned(),
        trimmed_text => text.replacen(trimmed_text, &format!("{delimiter}{trimmed_text}{delimiter}"), 1),
    }
}

fn render_attachment(attachment: &Value) -> String {
    let render_mrkdwn = |value: &Value| to_markdown(get_string(value));
    let title = match attachment["title_link"].as_str() {
        Some(url) => format_link(url, get_string(&attachment["title"]), false),
        None => render_mrkdwn(&attachment["title"]),
    };
    let fields = iterate_array(&attachment["fields"])
        .map(|field| join_non_empty([render_mrkdwn(&field["title"]), render_mrkdwn(&field["value"])], ": "));
    let buttons = iterate_array(&attachment["actions"])
        .filter_map(|action| Some(format_link(action["url"].as_str()?, get_string(&action["text"]), false)));
    let head = [
        render_mrkdwn(&attachment["pretext"]),
        strip_mention_delimiters(get_string(&attachment["author_name"])),
        title,
        render_mrkdwn(&attachment["text"]),
    ];
    let tail = [render_blocks(&attachment["blocks"]), render_mrkdwn(&attachment["footer"])];
    let markdown = join_non_empty(head.into_iter().chain(fields).chain(buttons).chain(tail), "\n");
    if markdown.is_empty() { render_mrkdwn(&attachment["fallback"]) } else { markdown }
}
