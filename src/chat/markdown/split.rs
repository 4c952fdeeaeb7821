//! Packs lines into messages. A code block that spans two messages is closed in the first and reopened in the second.

use unicode_segmentation::UnicodeSegmentation;

use super::line::Line;

const CLOSING_FENCE: &str = "\n```";
/// The length reserved for an opening fence with its language, a closing fence, and their newlines.
const FENCE_OVERHEAD: usize = 32;
/// Longer than any markup that must be measured as one unit, such as a mention.
const MAX_WORD_LENGTH: usize = 64;

/// Packs `lines` into messages of at most `max_length`, as measured by `measure_length`. Returns early once there are
/// more than `max_messages`.
pub fn split_into_messages(
    lines: &[Line],
    max_length: usize,
    max_messages: usize,
    measure_length: &dyn Fn(&str) -> usize,
) -> Vec<String> {
    let mut packer = Packer { max_length, messages: Vec::new(), text: String::new(), used_length: 0, open_block: None };
    for line in lines {
        let (text, code) = match line {
            Line::Prose(text) => (text, None),
            Line::Code { block, language, text } => (text, Some((*block, *language))),
        };
        for (segment, length) in split_line(text, max_length - FENCE_OVERHEAD, measure_length) {
            packer.add_line(segment, length, code);
            if packer.messages.len() > max_messages {
                return packer.messages;
            }
        }
    }
    packer.finish_message();
    packer.messages
}

struct Packer {
    max_length: usize,
    messages: Vec<String>,
    text: String,
    used_length: usize,
    open_block: Option<usize>,
}

impl Packer {
    fn add_line(&mut self, line: &str, length: usize, code: Option<(usize, &str)>) {
        let block = code.map(|(block, _)| block);
        if self.open_block != block {
            self.close_block();
        }
        let fence_length = match code {
            Some(_) if self.open_block.is_none() => FENCE_OVERHEAD,
            _ => CLOSING_FENCE.len() + 1,
        };
        if self.used_length + length + fence_length > self.max_length {
            self.finish_message();
        }
        if self.text.is_empty() && line.trim().is_empty() {
            return;
        }
        if let Some((_, language)) = code.filter(|_| self.open_block.is_none()) {
            self.push_line(&format!("```{language}"), 3 + language.len());
            self.open_block = block;
        }
        self.push_line(line, length);
    }

    fn push_line(&mut self, line: &str, length: usize) {
        self.text.extend([if self.text.is_empty() { "" } else { "\n" }, line]);
        self.used_length += length + 1;
    }

    fn close_block(&mut self) {
        if self.open_block.take().is_some() {
            self.text += CLOSING_FENCE;
            self.used_length += CLOSING_FENCE.len();
        }
    }

    fn finish_message(&mut self) {
        self.close_block();
        let text = std::mem::take(&mut self.text);
        self.messages.extend((!text.is_empty()).then(|| text.trim_end().to_owned()));
        self.used_length = 0;
    }
}

/// Yields `line` with its length or, if it exceeds `limit`, segments of it that are split at spaces where possible.
fn split_line<'a>(
    line: &'a str,
    limit: usize,
    measure_length: &'a dyn Fn(&str) -> usize,
) -> impl Iterator<Item = (&'a str, usize)> {
    let mut rest = Some(line);
    std::iter::from_fn(move || {
        let text = rest.take()?;
        // A character has at most four bytes, and `measure_length` counts at least 1 for it.
        let mut end = text.floor_char_boundary(limit * 4);
        loop {
            let length = measure_length(&text[..end]);
            if length <= limit || text[..end].chars().nth(1).is_none() {
                rest = Some(&text[end..]).filter(|rest| !rest.is_empty());
                return Some((&text[..end], length));
            }
            end = find_split_index(text, (end * limit / length).min(end - 1));
        }
    })
}

/// Returns the last suitable split index up to `end`: after a space, or else at a grapheme boundary. At least one
/// character precedes it.
fn find_split_index(text: &str, end: usize) -> usize {
    let head = &text[..text.floor_char_boundary(end)];
    let after_space =
        head.rfind(' ').map(|space| space + 1).filter(|split_index| head.len() - split_index < MAX_WORD_LENGTH);
    let grapheme_boundary =
        || head.grapheme_indices(true).next_back().map(|(index, _)| index).filter(|index| *index > 0);
    after_space.or_else(grapheme_boundary).unwrap_or(head.len()).max(text.ceil_char_boundary(1))
}
