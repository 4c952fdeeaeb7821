//! Parses Markdown line by line, and rewrites the syntax that chat platforms do not support.

use std::borrow::Cow;

use super::{line::Line, table};

pub fn parse_lines(markdown: &str) -> Vec<Line<'_>> {
    let source: Vec<&str> = markdown.lines().collect();
    let (mut lines, mut rest) = (Vec::new(), source.as_slice());
    while let [first, after @ ..] = rest {
        let block = lines.len();
        if let Some((fence, info)) = parse_opening_fence(first) {
            let is_closing_fence =
                |line: &&str| line.trim().starts_with(fence) && line.trim().trim_start_matches(&fence[..1]).is_empty();
            let code = &after[..after.iter().position(is_closing_fence).unwrap_or(after.len())];
            let is_language = info.len() <= 20
                && info.chars().all(|character| character.is_ascii_alphanumeric() || "+#-_.".contains(character));
            let has_code = code.iter().any(|line| !line.trim().is_empty());
            let is_shown_on_fence = is_language && has_code;
            if !info.is_empty() && !is_shown_on_fence {
                lines.push(Line::Prose(Line::escape_fences(info)));
            }
            let (language, indent) = (if is_language { info } else { "" }, first.len() - first.trim_start().len());
            let line = |text| Line::Code { block, language, text: Line::escape_fences(strip_indent(text, indent)) };
            lines.extend(code.iter().copied().filter(|_| has_code).map(line));
            rest = after.get(code.len() + 1..).unwrap_or_default();
        } else if let Some(length) = table::count_table_lines(rest) {
            lines.extend(table::rewrite_table(&rest[..length], block));
            rest = &rest[length..];
        } else {
            lines.push(Line::Prose(rewrite_prose_line(first)));
            rest = after;
        }
    }
    lines
}

/// Returns the fence and its info string if `line` opens a code block.
fn parse_opening_fence(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let marker = line.chars().next().filter(|marker| "`~".contains(*marker))?;
    let (fence, info) = line.split_at(line.len() - line.trim_start_matches(marker).len());
    (fence.len() >= 3 && !info.contains(marker)).then_some((fence, info.trim()))
}

fn strip_indent(line: &str, indent: usize) -> &str {
    &line[indent.min(line.len() - line.trim_start_matches(' ').len())..]
}

/// Rewrites horizontal rules, unsupported headings and task list items. Returns any other `line` unchanged.
fn rewrite_prose_line(line: &str) -> Cow<'_, str> {
    let trimmed = line.trim();
    let is_rule = |marker: char| {
        trimmed.matches(marker).count() >= 3 && trimmed.chars().all(|character| character == marker || character == ' ')
    };
    if ['-', '*', '_'].into_iter().any(is_rule) {
        return "──────────".into();
    }
    let level = trimmed.len() - trimmed.trim_start_matches('#').len();
    if let Some(title) = trimmed[level..].strip_prefix(' ').filter(|_| (1..=6).contains(&level)) {
        return match title.trim() {
            title if !title.contains(char::is_alphanumeric) => super::escape_markdown(title, true).into(),
            title if level > 3 && title.contains("**") => title.into(),
            title if level > 3 => format!("**{title}**").into(),
            _ => line.into(),
        };
    }
    let checkboxes = [("[ ] ", "☐ "), ("[x] ", "☑ "), ("[X] ", "☑ ")];
    let item = trimmed.strip_prefix(['-', '*', '+']).and_then(|item| item.strip_prefix(' '));
    match checkboxes.iter().find(|(markup, _)| item.is_some_and(|item| item.starts_with(markup))) {
        Some((markup, symbol)) => line.replacen(markup, symbol, 1).into(),
        None => line.into(),
    }
}
