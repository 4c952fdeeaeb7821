//! A line of parsed Markdown.

use std::borrow::Cow;

#[derive(Debug)]
pub enum Line<'a> {
    Prose(Cow<'a, str>),
    /// `block` identifies the code block, which distinguishes adjacent blocks.
    Code {
        block: usize,
        language: &'a str,
        text: Cow<'a, str>,
    },
}

impl Line<'_> {
    /// Inserts a zero-width space into each run of three backticks in `code`. Chat platforms support only that fence,
    /// so code must not contain it.
    pub fn escape_fences(code: &str) -> Cow<'_, str> {
        if !code.contains("```") {
            return code.into();
        }
        let mut escaped = String::new();
        for character in code.chars() {
            escaped.extend(
                (character == '`' && escaped.ends_with("``")).then_some('\u{200b}').into_iter().chain([character]),
            );
        }
        escaped.into()
    }
}
