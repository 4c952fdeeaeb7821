//! Assembles an agent's response from streamed chunks.

use crate::domain::MAX_RESPONSE_BYTES;

const TRUNCATION_NOTICE: &str = "\n\n[The answer was cut here, at the limit of 1 MiB.]";
const AGENT_LIMIT_NOTICE: &str = "\n\n[The agent stopped here, at its own limit for one turn.]";

#[derive(Default)]
pub struct ResponseBuffer {
    text: String,
    /// Byte offset in `text` of the text that follows the last tool call.
    segment_start: usize,
    is_after_tool_call: bool,
    is_truncated: bool,
}

impl ResponseBuffer {
    pub fn push_chunk(&mut self, mut chunk: &str) {
        if self.is_truncated || (self.is_after_tool_call && chunk.trim().is_empty()) {
            return;
        }
        if std::mem::take(&mut self.is_after_tool_call) && !self.text.is_empty() {
            self.text.truncate(self.text.trim_end().len());
            self.text.push_str("\n\n");
            self.segment_start = self.text.len();
            chunk = chunk.trim_start_matches('\n');
        }
        let remaining_bytes = (MAX_RESPONSE_BYTES - TRUNCATION_NOTICE.len()).saturating_sub(self.text.len());
        self.is_truncated = chunk.len() > remaining_bytes;
        self.text.push_str(&chunk[..chunk.floor_char_boundary(remaining_bytes)]);
    }

    /// Makes the next chunk start a new paragraph.
    pub fn record_tool_call(&mut self) {
        self.is_after_tool_call = true;
    }

    pub fn get_last_segment(&self) -> &str {
        &self.text[self.segment_start..]
    }

    /// Returns the text with a notice that the agent reached its own token or request limit.
    pub fn into_text_with_limit_notice(mut self) -> String {
        self.push_chunk(AGENT_LIMIT_NOTICE);
        self.into_text()
    }

    pub fn into_text(mut self) -> String {
        if self.is_truncated {
            self.text.push_str(TRUNCATION_NOTICE);
        }
        self.text
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tool_call_starts_new_paragraph() {
        let mut response = ResponseBuffer::default();
        response.record_tool_call();
        ["Look", "ing.\n"].into_iter().for_each(|chunk| response.push_chunk(chunk));
        response.record_tool_call();
        response.record_tool_call();
        ["\n", "Do", "ne."].into_iter().for_each(|chunk| response.push_chunk(chunk));
        response.record_tool_call();
        assert_eq!(response.get_last_segment(), "Done.");
        assert_eq!(response.into_text(), "Looking.\n\nDone.");
    }

    #[test]
    fn oversized_response_is_truncated_at_char_boundary_with_notice() {
        let mut response = ResponseBuffer::default();
        (0..200_000).for_each(|_| response.push_chunk("€€€"));
        let text = response.into_text();
        assert!(text.len() <= MAX_RESPONSE_BYTES);
        assert!(text.ends_with(&format!("€{TRUNCATION_NOTICE}")));
    }
}
