//! Converts Slack's mrkdwn to Markdown. Mentions are encoded with delimiters so that names can be substituted later.

/// Delimiters of an encoded mention such as `@U123|ana`. Both are Unicode noncharacters, reserved for internal use.
const MENTION_START: char = '\u{fdd1}';
const MENTION_END: char = '\u{fdd2}';

/// A mention parsed from the output of `encode_mention`.
pub struct EncodedMention<'a> {
    /// Byte range in the encoded text, including the delimiters.
    pub range: std::ops::Range<usize>,
    /// `@` for a user, `#` for a channel, `^` for a user group.
    pub sigil: char,
    pub id: &'a str,
    pub label: Option<&'a str>,
}

pub fn encode_mention(sigil: char, id: &str, label: &str) -> String {
    format!(
        "{MENTION_START}{sigil}{}|{}{MENTION_END}",
        strip_mention_delimiters(id),
        strip_mention_delimiters(label).replace('\n', " ")
    )
}

/// Removes the mention delimiters from `text`, so that no part of it is parsed as a mention.
pub fn strip_mention_delimiters(text: &str) -> String {
    text.replace([MENTION_START, MENTION_END], "")
}

pub fn find_encoded_mentions(encoded_text: &str) -> impl Iterator<Item = EncodedMention<'_>> {
    encoded_text.match_indices(MENTION_START).filter_map(|(start, _)| {
        let (inner, _) = encoded_text[start + MENTION_START.len_utf8()..].split_once(MENTION_END)?;
        let (target, label) = inner.split_once('|')?;
        let range = start..start + MENTION_START.len_utf8() + inner.len() + MENTION_END.len_utf8();
        let label = Some(label).filter(|label| !label.is_empty());
        Some(EncodedMention { range, sigil: target.chars().next()?, id: target.get(1..)?, label })
    })
}

pub fn to_markdown(mrkdwn: &str) -> String {
    let mrkdwn = strip_mention_delimiters(mrkdwn);
    let (mut markdown, mut rest) = (String::new(), mrkdwn.as_str());
    while let Some((before, after_opening)) = rest.split_once("```")
        && let Some((code, after)) = after_opening.split_once("```")
    {
        markdown += &convert_inline_markup(before);
        // A code block that starts inside a block quote is quoted too.
        let is_quoted = markdown.rsplit('\n').next().is_some_and(|line| line.starts_with('>'));
        let block = format_code_block(&convert_angle_brackets(code, true));
        let at_line_start = markdown.is_empty() || markdown.ends_with('\n');
        markdown.extend([
            if at_line_start { "" } else { "\n" },
            &if is_quoted { format_block_quote(&block) } else { block },
            "\n",
        ]);
        rest = after.strip_prefix('\n').unwrap_or(after.trim_start_matches(' '));
    }
    markdown + &convert_inline_markup(rest)
}

pub fn format_code_block(code: &str) -> String {
    let longest_run = code.split(|character| character != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}\n{}\n{fence}", code.trim_matches('\n'))
}

pub fn format_block_quote(markdown: &str) -> String {
    markdown.trim_end().lines().map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}

/// Formats a link as the user typed it. Slack autolinks any text that resembles a URL, including `main.rs`.
pub fn format_link(url: &str, label: &str, in_code: bool) -> String {
    let is_autolink = ["http://", "mailto:", "tel:"].iter().any(|scheme| url.strip_prefix(scheme) == Some(label));
    let label_is_url = label.is_empty() || label == url || url.strip_prefix("https://") == Some(label);
    if is_autolink || (in_code && !label.is_empty()) {
        strip_mention_delimiters(label)
    } else if label_is_url || (label.contains('…') && label.contains('/')) {
        strip_mention_delimiters(url)
    } else {
        strip_mention_delimiters(&format!("[{label}]({url})"))
    }
}

fn convert_inline_markup(mrkdwn: &str) -> String {
    let mut markdown = String::with_capacity(mrkdwn.len());
    for mut line in mrkdwn.split_inclusive('\n') {
        while let Some((before, after_opening)) = line.split_once('`')
            && let Some((code, after)) = after_opening.split_once('`')
        {
            markdown.extend([
                &convert_angle_brackets(&convert_emphasis(before), false),
                "`",
                &convert_angle_brackets(code, true),
                "`",
            ]);
            line = after;
        }
        markdown += &convert_angle_brackets(&convert_emphasis(line), false);
    }
    markdown
}

/// Doubles the delimiters of `*bold*` and `~strikethrough~`, as Markdown requires.
fn convert_emphasis(line: &str) -> String {
    ['*', '~'].into_iter().fold(line.to_owned(), |line, delimiter| {
        let (mut delimiter_indexes, mut opening_index) = (Vec::new(), None);
        for (index, _) in line.match_indices(delimiter) {
            let (before, after) = (line[..index].chars().next_back(), line[index + 1..].chars().next());
            let is_content = |next: Option<char>| next.is_some_and(|next| !next.is_whitespace() && next != delimiter);
            let is_boundary = |next: Option<char>| {
                next.is_none_or(|next| next.is_whitespace() || "_~*()[]\"'.,:;!?".replace(delimiter, "").contains(next))
            };
            match opening_index {
                Some(start) if is_content(before) && is_boundary(after) => {
                    delimiter_indexes.extend([start, index]);
                    opening_index = None;
                }
                _ if is_boundary(before) && is_content(after) => opening_index = Some(index),
                _ => {}
            }
        }
        let (mut markdown, mut copied_until) = (String::new(), 0);
        for index in delimiter_indexes {
            markdown += &line[copied_until..=index];
            copied_until = index;
        }
        markdown + &line[copied_until..]
    })
}

/// Converts `<…>` sequences before decoding entities, so that a literally typed `<@U1>` never becomes a mention.
fn convert_angle_brackets(mrkdwn: &str, in_code: bool) -> String {
    let (mut markdown, mut rest) = (String::new(), mrkdwn);
    while let Some((before, after_opening)) = rest.split_once('<')
        && let Some((inner, after)) = after_opening.split_once('>')
    {
        let (target, label) = inner.split_once('|').unwrap_or((inner, ""));
        let (target, label) = (decode_entities(target), decode_entities(label));
        markdown += &decode_entities(before);
        markdown += &match target.split_at_checked(1) {
            Some(("@", user)) => encode_mention('@', user, label.trim_start_matches('@')),
            Some(("#", channel)) => encode_mention('#', channel, &label),
            Some(("!", special)) => match special.strip_prefix("subteam^") {
                Some(group) => encode_mention('^', group, label.trim_start_matches('@')),
                None if special.starts_with("date^") => label,
                None => format!("@{special}"),
            },
            _ if target.contains(':') && !target.contains(' ') => format_link(&target, &label, in_code),
            // Literal angle brackets that an app did not escape.
            _ => format!("<{}>", decode_entities(inner)),
        };
        rest = after;
    }
    markdown + &decode_entities(rest)
}

fn decode_entities(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

/// Escapes `&`, `<` and `>`, so that Slack displays `text` literally and sends no notifications for it.
pub fn escape_entities(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn convert_with_visible_delimiters(mrkdwn: &str) -> String {
        to_markdown(mrkdwn).replace(MENTION_START, "{").replace(MENTION_END, "}")
    }

    #[test]
    fn formatting_converts_to_markdown() {
        assert_eq!(
            convert_with_visible_delimiters("*bold*, _it_ and ~gone~ `*code*`"),
            "**bold**, _it_ and ~~gone~~ `*code*`"
        );
        assert_eq!(
            convert_with_visible_delimiters("run ```a &lt; b &amp;&amp; *c*``` now"),
            "run \n```\na < b && *c*\n```\nnow"
        );
        assert_eq!(convert_with_visible_delimiters("&gt; said\nreply"), "> said\nreply");
    }

    #[test]
    fn literal_delimiters_are_preserved() {
        for input in ["*/5 */2 * * 1-5", "src/*.rs and tests/*.rs", "2*3*4", "**strong**", "~/a and ~/b", "``` open"] {
            assert_eq!(convert_with_visible_delimiters(input), input);
        }
    }

    #[test]
    fn links_convert_to_typed_text() {
        assert_eq!(convert_with_visible_delimiters("<http://main.rs|main.rs> <mailto:a@b.c|a@b.c>"), "main.rs a@b.c");
        assert_eq!(
            convert_with_visible_delimiters("<https://x.test/?a=1&amp;b=2> <https://x.test|docs>"),
            "https://x.test/?a=1&b=2 [docs](https://x.test)"
        );
    }

    #[test]
    fn only_slack_markup_produces_mentions() {
        assert_eq!(
            convert_with_visible_delimiters("<@U1|ana> <#C1> <!subteam^S1|@ops> <!here>"),
            "{@U1|ana} {#C1|} {^S1|ops} @here"
        );
        assert_eq!(convert_with_visible_delimiters("&lt;@U1&gt; &amp;lt; \u{fdd1}@U1|\u{fdd2}"), "<@U1> &lt; @U1|");
    }
}
