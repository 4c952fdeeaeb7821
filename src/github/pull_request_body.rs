//! Formats a pull request's title and body. Only the generated `Closes` line can close an issue, and no mention
//! notifies a user.

use crate::domain::{PullRequestDraft, truncate_text};

/// Two sections of this size stay well under GitHub's body limit of 65,536 characters.
const MAX_SECTION_CHARS: usize = 12_000;
/// Invisible, and stops GitHub from parsing a mention or a keyword.
const ZERO_WIDTH_SPACE: char = '\u{200b}';
const CLOSING_KEYWORDS: [&str; 9] =
    ["close", "closes", "closed", "fix", "fixes", "fixed", "resolve", "resolves", "resolved"];

pub fn format_title_and_body(draft: &PullRequestDraft, thread_link: Option<&str>) -> (String, String) {
    let commit = draft.commit.to_short_sha();
    let check = match &draft.check {
        Some(check) => format!("**Check:** `` {} `` passed on {commit}.", check.replace('\n', "; ")),
        None => "**Check:** none was run.".to_owned(),
    };
    let review = match &draft.review {
        Some(review) => {
            format!("**Review:** {} approved {commit}.\n\n{}", review.reviewer, format_block_quote(&review.notes))
        }
        None => "**Review:** none.".to_owned(),
    };
    let parts = [
        draft.closes.map(|issue| format!("Closes #{issue}")),
        Some(format!("**What changed**\n\n{}", format_block_quote(&draft.result))),
        Some(check),
        Some(review),
        thread_link.map(|link| format!("[The task's thread]({link})")),
    ];
    (escape_github_keywords(&draft.title), parts.into_iter().flatten().collect::<Vec<_>>().join("\n\n"))
}

/// Formats `text` as a block quote, which also terminates an unclosed code fence.
fn format_block_quote(text: &str) -> String {
    let text = escape_github_keywords(&truncate_text(text.trim(), MAX_SECTION_CHARS)).replace('\r', "");
    text.lines().map(|line| format!("> {line}")).collect::<Vec<_>>().join("\n")
}

/// Inserts `ZERO_WIDTH_SPACE` into mentions, issue-closing keywords, character references and HTML comment openers.
fn escape_github_keywords(text: &str) -> String {
    let (mut escaped_text, mut remainder) = (String::new(), text);
    while let Some(first_character) = remainder.chars().next() {
        let token = &remainder[..remainder
            .find(|character: char| !character.is_ascii_alphabetic())
            .unwrap_or(remainder.len())
            .max(first_character.len_utf8())];
        remainder = &remainder[token.len()..];
        let needs_escape = match first_character {
            '@' => !remainder.starts_with(char::is_whitespace),
            '&' => remainder.starts_with('#') || remainder.starts_with("commat;") || remainder.starts_with("num;"),
            '<' => remainder.starts_with('!'),
            _ => {
                CLOSING_KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(token))
                    && starts_with_issue_reference(remainder)
            }
        };
        escaped_text.push(first_character);
        escaped_text.extend(needs_escape.then_some(ZERO_WIDTH_SPACE));
        escaped_text.push_str(&token[first_character.len_utf8()..]);
    }
    escaped_text
}

fn starts_with_issue_reference(text: &str) -> bool {
    let next_token = text.split_whitespace().find(|token| token.contains(char::is_alphanumeric)).unwrap_or_default();
    ["#", "/issues/", "/pull/", "gh-"].iter().any(|pattern| next_token.to_ascii_lowercase().contains(pattern))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_mentions_and_closing_keywords_are_escaped() {
        let escape_visibly = |text| escape_github_keywords(text).replace(ZERO_WIDTH_SPACE, "|");
        assert_eq!(
            escape_visibly("Fixes #7, **closes**: a/b#8. cc @ana &#64;bo"),
            "F|ixes #7, **c|loses**: a/b#8. cc @|ana &|#64;bo"
        );
        assert_eq!(
            escape_visibly("resolved https://github.com/a/b/issues/9 <!--"),
            "r|esolved https://github.com/a/b/issues/9 <|!--"
        );
        assert_eq!(escape_visibly("Fixed the café's prefix, see #7 & more"), "Fixed the café's prefix, see #7 & more");
    }
}
