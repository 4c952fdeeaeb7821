//! Outgoing text as a list of typed spans, so that only the orchestrator can create mentions and untrusted text is not
//! interpreted as markup.

use std::error::Error;

use serde::{Deserialize, Serialize};

use super::{ChatAddress, UserId};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct RichText(pub Vec<Span>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub enum Span {
    /// Rendered with formatting. Mentions in it do not notify anyone.
    Markdown(String),
    /// Rendered verbatim.
    Plain(String),
    /// A code block on separate lines. `code` may contain backticks.
    CodeBlock {
        language: String,
        code: String,
    },
    Mention {
        user: UserId,
        name: String,
    },
    /// Mentions the owner of the installation, whose id only the adapter knows.
    OwnerMention,
    Link(ChatAddress),
}

/// Concatenates Markdown strings, spans and other rich text into one [`RichText`].
#[macro_export]
macro_rules! text {
    ($($piece:expr),* $(,)?) => { $crate::domain::RichText::default()$(.with_suffix($piece))* };
}

pub fn make_plain_span(text: impl ToString) -> Span {
    Span::Plain(text.to_string())
}

pub fn make_code_block(language: &str, code: impl ToString) -> Span {
    Span::CodeBlock { language: language.to_owned(), code: code.to_string() }
}

/// Truncates `text` to at most `limit` characters, ending in `…` if characters were removed.
pub fn truncate_text(text: &str, limit: usize) -> String {
    if text.chars().nth(limit).is_none() {
        return text.to_owned();
    }
    let prefix: String = text.chars().take(limit.saturating_sub(1)).collect();
    format!("{}…", prefix.trim_end())
}

/// Collapses whitespace in `text` to produce a single line, then applies [`truncate_text`].
pub fn truncate_line(text: &str, limit: usize) -> String {
    truncate_text(&text.split_whitespace().take(limit).collect::<Vec<_>>().join(" "), limit)
}

/// Formats user input as a truncated inline code span that is safe to embed in Markdown.
pub fn quote_user_input(text: &str) -> String {
    format!("`{}`", truncate_line(text, 60).replace('`', "'"))
}

/// Returns the message of the innermost source of `error`, which is the most specific and contains no URL.
pub fn format_root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// Formats `seconds` as `14 s`, `6 min` or `2 h 5 min`.
pub fn format_duration(seconds: u64) -> String {
    match seconds {
        0..60 => format!("{seconds} s"),
        60..3600 => format!("{} min", seconds / 60),
        _ => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
    }
}

impl RichText {
    pub fn with_suffix(mut self, suffix: impl Into<RichText>) -> Self {
        self.0.extend(suffix.into().0);
        self
    }

    pub fn from_lines(lines: impl IntoIterator<Item = RichText>) -> Self {
        lines
            .into_iter()
            .reduce(|joined_text, line| joined_text.with_suffix("\n").with_suffix(line))
            .unwrap_or_default()
    }

    /// Renders plain text for a prompt, a log or a terminal. `format_link` renders each [`Span::Link`].
    pub fn to_plain(&self, format_link: impl Fn(&ChatAddress) -> String) -> String {
        let format_span = |span: &Span| match span {
            Span::Markdown(text) | Span::Plain(text) => text.clone(),
            Span::CodeBlock { language, code } => format!("\n```{language}\n{}\n```\n", code.trim_end()),
            Span::Mention { name, .. } => format!("@{name}"),
            Span::OwnerMention => "@owner".to_owned(),
            Span::Link(address) => format_link(address),
        };
        self.0.iter().map(format_span).collect()
    }

    /// Iterates over all free-text fields, for secret redaction.
    pub fn iter_text_mut(&mut self) -> impl Iterator<Item = &mut String> {
        self.0.iter_mut().filter_map(|span| match span {
            Span::Markdown(text) | Span::Plain(text) | Span::CodeBlock { code: text, .. } => Some(text),
            Span::Mention { .. } | Span::OwnerMention | Span::Link(_) => None,
        })
    }
}

impl From<Span> for RichText {
    fn from(span: Span) -> Self {
        RichText(vec![span])
    }
}

impl From<String> for RichText {
    fn from(markdown: String) -> Self {
        Span::Markdown(markdown).into()
    }
}

impl From<&str> for RichText {
    fn from(markdown: &str) -> Self {
        markdown.to_owned().into()
    }
}

impl<T: Into<RichText>> From<Option<T>> for RichText {
    fn from(text: Option<T>) -> Self {
        text.map(Into::into).unwrap_or_default()
    }
}
