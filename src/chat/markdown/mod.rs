//! Renders an `OutgoingMessage` as chat-compatible Markdown, split into chunks that fit the platform's length limit.

mod line;
mod parse;
mod split;
mod table;

use line::Line;
use pulldown_cmark::{Event, Parser, Tag};

use crate::{
    domain::{ChatAddress, File, MAX_RESPONSE_CHUNKS, OutgoingMessage, RichText, Span, UserId},
    ports::MessageChunk,
};

/// The platform-specific parts of rendering.
pub trait Dialect {
    /// Returns the maximum length of one chunk in UTF-16 code units, excluding the author label.
    fn get_max_length(&self) -> usize;

    fn format_mention(&self, user: &UserId) -> String;

    fn list_owners(&self) -> Vec<UserId>;

    fn format_link(&self, address: &ChatAddress) -> String;

    /// Escapes everything in `markdown_outside_code` that the platform would treat as a mention.
    fn escape_mentions(&self, markdown_outside_code: &str) -> String;
}

/// Represents a mention or link while the surrounding text is escaped. U+FDD0 is a noncharacter, which Unicode reserves
/// for internal use.
const PLACEHOLDER: char = '\u{fdd0}';

/// The text that replaces one [`PLACEHOLDER`], and the users that it mentions.
type Substitution = (String, Vec<UserId>);

/// Renders `message` as one or more chunks, none of which is empty.
pub fn render_message(message: &OutgoingMessage, dialect: &impl Dialect) -> Vec<MessageChunk> {
    let (source, substitutions) = build_markdown_source(&message.text, dialect);
    let placeholder_length =
        substitutions.iter().map(|(substitution, _)| count_utf16_units(substitution)).max().unwrap_or_default();
    let measure_length = |line: &str| {
        count_utf16_units(&dialect.escape_mentions(line)).max(count_utf16_units(line))
            + line.matches(PLACEHOLDER).count() * placeholder_length
    };
    let lines = parse::parse_lines(&source);

    let mut file = message.file.clone();
    let max_chunks = if file.is_none() && !message.disable_truncation { MAX_RESPONSE_CHUNKS } else { usize::MAX };
    let mut texts = split::split_into_messages(&lines, dialect.get_max_length(), max_chunks, &measure_length);
    if texts.len() > max_chunks {
        const TRUNCATION_NOTICE: &str = "\n… The whole answer is in the attached file.";
        texts = split::split_into_messages(
            &lines,
            dialect.get_max_length() - count_utf16_units(TRUNCATION_NOTICE),
            1,
            &measure_length,
        );
        texts = vec![texts.swap_remove(0) + TRUNCATION_NOTICE];
        file = Some(File {
            name: "answer.md".to_owned(),
            content: message.text.to_plain(|address| dialect.format_link(address)).into_bytes(),
        });
    }
    if texts.is_empty() {
        texts.push("(empty)".to_owned());
    }

    let mut substitutions = substitutions.into_iter();
    let mut chunks: Vec<MessageChunk> =
        texts.iter().map(|text| build_chunk(text, &mut substitutions, message, dialect)).collect();
    chunks[0].reply_to.clone_from(&message.reply_to);
    if let Some(last) = chunks.last_mut() {
        last.buttons.clone_from(&message.buttons);
        last.file = file;
    }
    chunks
}

fn count_utf16_units(text: &str) -> usize {
    text.encode_utf16().count()
}

/// Joins the spans of `text` into one Markdown string. Mentions and links, which only the orchestrator may produce,
/// become placeholders.
fn build_markdown_source(text: &RichText, dialect: &impl Dialect) -> (String, Vec<Substitution>) {
    let (mut source, mut substitutions) = (String::new(), Vec::new());
    let mention_users = |users: Vec<UserId>| {
        (users.iter().map(|user| dialect.format_mention(user)).collect::<Vec<_>>().join(" "), users)
    };
    for span in &text.0 {
        let at_line_start = source.is_empty() || source.ends_with('\n');
        let substitution = match span {
            Span::Mention { user, .. } => mention_users(vec![user.clone()]),
            Span::OwnerMention => mention_users(dialect.list_owners().into_iter().take(1).collect()),
            Span::Link(address) => (dialect.format_link(address), Vec::new()),
            Span::Markdown(markdown) => {
                source.extend(markdown.split(PLACEHOLDER));
                continue;
            }
            Span::Plain(plain_text) => {
                source.extend(escape_markdown(plain_text, at_line_start).split(PLACEHOLDER));
                continue;
            }
            Span::CodeBlock { language, code } => {
                let code = Line::escape_fences(code).replace(PLACEHOLDER, "");
                source +=
                    &format!("{}```{language}\n{}\n```\n", if at_line_start { "" } else { "\n" }, code.trim_end());
                continue;
            }
        };
        source.push(PLACEHOLDER);
        substitutions.push(substitution);
    }
    (source, substitutions)
}

/// Escapes only the characters that would be parsed as markup, so that `Issue #142` and `snake_case` are unchanged.
fn escape_markdown(text: &str, mut at_line_start: bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for word in text.split_inclusive(char::is_whitespace) {
        let is_url =
            word.starts_with("http") && word.contains("://") && !word.contains(['*', '`', '[', '<', '|', '\\']);
        let starts_block = at_line_start
            && (word.starts_with('>') || word.trim_end().chars().all(|character| "#-+=".contains(character)));
        for (index, character) in word.char_indices() {
            let is_markup = match character {
                '\\' | '*' | '~' | '`' | '|' | '[' | '<' => true,
                '_' => {
                    !(word[..index].ends_with(char::is_alphanumeric)
                        && word[index + 1..].starts_with(char::is_alphanumeric))
                }
                '#' | '-' | '+' | '=' | '>' => starts_block && index == 0,
                _ => false,
            };
            escaped.extend((is_markup && !is_url).then_some('\\').into_iter().chain([character]));
        }
        at_line_start = word.ends_with('\n') || (at_line_start && word.trim().is_empty());
    }
    escaped
}

/// Escapes the mentions in `text` and substitutes its placeholders. Each chunk is escaped separately, so that a split
/// inside inline code cannot expose a mention.
fn build_chunk(
    text: &str,
    substitutions: &mut impl Iterator<Item = Substitution>,
    message: &OutgoingMessage,
    dialect: &impl Dialect,
) -> MessageChunk {
    let (mut escaped, mut copied_end) = (String::new(), 0);
    for (event, range) in Parser::new(text).into_offset_iter() {
        if matches!(event, Event::Code(_) | Event::Start(Tag::CodeBlock(pulldown_cmark::CodeBlockKind::Fenced(_)))) {
            escaped += &dialect.escape_mentions(&text[copied_end..range.start]);
            escaped += &text[range.clone()];
            copied_end = range.end;
        }
    }
    escaped += &dialect.escape_mentions(&text[copied_end..]);

    let mut pieces = escaped.split(PLACEHOLDER);
    let mut chunk = MessageChunk {
        author: message.author.clone(),
        text: pieces.next().unwrap_or_default().to_owned(),
        ..MessageChunk::default()
    };
    for (piece, (substitution, mentioned_users)) in pieces.zip(substitutions) {
        chunk.text.extend([&substitution, piece]);
        chunk.allowed_mentions.extend(mentioned_users);
    }
    chunk
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        domain::{make_code_block, make_plain_span},
        text,
    };

    struct TestDialect;

    impl Dialect for TestDialect {
        fn get_max_length(&self) -> usize {
            120
        }

        fn format_mention(&self, user: &UserId) -> String {
            format!("<@{user}>")
        }

        fn list_owners(&self) -> Vec<UserId> {
            vec![UserId::new("owner")]
        }

        fn format_link(&self, address: &ChatAddress) -> String {
            format!("<#{}>", address.channel)
        }

        fn escape_mentions(&self, markdown: &str) -> String {
            markdown.replace("<@", "&lt;@")
        }
    }

    fn render_texts(text: impl Into<RichText>) -> Vec<String> {
        render_message(&OutgoingMessage::new(text), &TestDialect).into_iter().map(|chunk| chunk.text).collect()
    }

    #[test]
    fn only_mention_spans_notify_users() {
        let chunks =
            render_message(&OutgoingMessage::new(text!["<@eve> and `<@bo>` ", Span::OwnerMention]), &TestDialect);
        assert_eq!(chunks[0].text, "&lt;@eve> and `<@bo>` <@owner>");
        assert_eq!(chunks[0].allowed_mentions, [UserId::new("owner")]);
    }

    #[test]
    fn plain_text_and_code_spans_are_escaped() {
        assert_eq!(
            render_texts(make_plain_span("# Issue #1: *a* _b_ a_b [x](y)")),
            [r"\# Issue #1: \*a\* \_b\_ a_b \[x](y)"]
        );
        assert_eq!(
            render_texts(text!["Run:", make_code_block("sh", "a\n```\nb")]),
            ["Run:\n```sh\na\n``\u{200b}`\nb\n```"]
        );
    }

    #[test]
    fn split_code_block_is_closed_and_reopened() {
        let chunks = render_texts(format!("```rust\n{}```\nafter", "let answer = 42;\n".repeat(10)));
        assert_eq!(chunks.len(), 2);
        assert!(chunks[0].starts_with("```rust\nlet") && chunks[0].ends_with(";\n```"), "{chunks:?}");
        assert!(chunks[1].starts_with("```rust\nlet") && chunks[1].ends_with(";\n```\nafter"), "{chunks:?}");
        assert_eq!(chunks.concat().matches("let answer").count(), 10);
    }

    #[test]
    fn narrow_table_is_aligned_and_wide_table_becomes_list() {
        assert_eq!(render_texts("| a | long |\n|---|--:|\n| **x** | |\n| y |"), ["```\na  long\n-  ----\nx\ny\n```"]);
        let wide_table = format!("Name | Note\n-|-\nqa | {}", "word ".repeat(10).trim());
        assert_eq!(render_texts(wide_table), [format!("**Name: qa**\n- Note: {}", "word ".repeat(10).trim())]);
    }

    #[test]
    fn unsupported_markdown_is_rewritten() {
        assert_eq!(
            render_texts("#### Deep\n- [x] done\n\n```\n```\n---\n# ***"),
            ["**Deep**\n- ☑ done\n\n──────────\n\\*\\*\\*"]
        );
    }

    #[test]
    fn oversized_message_is_truncated_and_attached_as_file() {
        let long_text = "A line of an answer.\n".repeat(100);
        let chunks = render_message(&OutgoingMessage::new(long_text.as_str()), &TestDialect);
        assert_eq!(chunks.len(), 1);
        assert!(chunks[0].text.starts_with("A line") && count_utf16_units(&chunks[0].text) <= 120);
        assert_eq!(chunks[0].file.as_ref().unwrap().content, long_text.as_bytes());
    }
}
