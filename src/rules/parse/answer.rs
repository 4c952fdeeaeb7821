//! Parses the control tags in an agent's response. Tags are removed from the text even if they are misplaced or lack a
//! bracket.

use super::find_unquoted_ranges;
use crate::domain::MessageId;

#[derive(Debug, PartialEq)]
pub struct ParsedResponse {
    pub text: String,
    pub reply_tag: Option<ReplyTag>,
    /// The response ends with `NO_REPLY` or `[SILENT]`.
    pub is_no_reply: bool,
}

#[derive(Debug, PartialEq)]
pub enum ReplyTag {
    Current,
    Message(MessageId),
}

const REPLY_TAG_PREFIX: &str = "reply_to";

pub fn parse_response(raw: &str) -> ParsedResponse {
    let (text, reply_tag) = strip_reply_tags(raw);
    // An agent may write text between tool calls and then end with a no-reply marker. Only the marker is removed.
    let has_content = |line: &&str| !is_no_reply_marker(line) && !line.trim().is_empty();
    let mut lines: Vec<&str> = text.lines().collect();
    let content_end = lines.iter().rposition(has_content).map_or(0, |index| index + 1);
    let is_no_reply = lines.drain(content_end..).any(is_no_reply_marker);
    let content_start = lines.iter().position(has_content).unwrap_or_default();
    ParsedResponse { text: lines[content_start..].join("\n").trim_end().to_owned(), reply_tag, is_no_reply }
}

fn is_no_reply_marker(line: &str) -> bool {
    let trimmed_line = line.trim().trim_matches(['*', '`', '.', '"']);
    ["NO_REPLY", "[NO_REPLY]", "[SILENT]"].iter().any(|marker| trimmed_line.eq_ignore_ascii_case(marker))
}

fn strip_reply_tags(raw: &str) -> (String, Option<ReplyTag>) {
    let lowercase = raw.to_ascii_lowercase();
    if !lowercase.contains(REPLY_TAG_PREFIX) {
        return (raw.to_owned(), None);
    }
    let (mut text, mut reply_tag, mut copied_end) = (String::new(), None, 0);
    for range in find_unquoted_ranges(raw) {
        for (offset, _) in lowercase[range.clone()].match_indices(REPLY_TAG_PREFIX) {
            let start = range.start + offset;
            let Some(prefix) = raw.get(copied_end..start) else { continue };
            let prefix_with_brackets = prefix.trim_end_matches(' ');
            let (prefix_without_brackets, rest) =
                (prefix_with_brackets.trim_end_matches('['), &lowercase[start + REPLY_TAG_PREFIX.len()..]);
            let Some((tag, length)) = parse_reply_tag_suffix(rest, &raw[start + REPLY_TAG_PREFIX.len()..]) else {
                continue;
            };
            let suffix_with_brackets = rest[length..].trim_start_matches(' ');
            let suffix_without_brackets = suffix_with_brackets.trim_start_matches(']');
            let has_bracket = |original: &str, stripped: &str| original.len() > stripped.len();
            if has_bracket(prefix_with_brackets, prefix_without_brackets)
                || has_bracket(suffix_with_brackets, suffix_without_brackets)
            {
                text.push_str(if has_bracket(prefix_with_brackets, prefix_without_brackets) {
                    prefix_without_brackets
                } else {
                    prefix
                });
                copied_end = raw.len() - suffix_without_brackets.trim_start_matches(' ').len();
                reply_tag.get_or_insert(tag);
            }
        }
    }
    (text + &raw[copied_end..], reply_tag)
}

/// Parses the text after `reply_to`. Returns the tag and the number of bytes consumed.
fn parse_reply_tag_suffix(lowercase: &str, raw: &str) -> Option<(ReplyTag, usize)> {
    if lowercase.starts_with("_current") {
        return Some((ReplyTag::Current, "_current".len()));
    }
    let id = raw.strip_prefix(':')?.trim_start_matches(' ');
    let end =
        id.find(|character: char| !character.is_ascii_alphanumeric() && !".-".contains(character)).unwrap_or(id.len());
    let tag = if end == 0 { ReplyTag::Current } else { ReplyTag::Message(MessageId::new(&id[..end])) };
    Some((tag, raw.len() - id.len() + end))
}
