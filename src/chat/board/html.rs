//! Renders rich text as HTML. Only this module emits tags, and all input text is escaped, so input cannot inject
//! markup.

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TextMergeStream};

use super::{find_root_id, format_route};
use crate::domain::{RichText, Span};

/// Delimits the index of a pre-rendered HTML fragment, which replaces a non-Markdown span in the Markdown source.
/// U+FDD0 is a noncharacter, reserved for internal use.
const PLACEHOLDER_DELIMITER: char = '\u{fdd0}';

pub(super) fn render_html(text: &RichText) -> String {
    let mut html = String::new();
    let (mut source, mut fragments) = (String::new(), Vec::new());
    for span in &text.0 {
        let fragment = match span {
            Span::Markdown(markdown) => {
                source.extend(markdown.split(PLACEHOLDER_DELIMITER));
                continue;
            }
            Span::CodeBlock { language, code } => {
                write_markdown(&std::mem::take(&mut source), &fragments, &mut html);
                html.extend([select_code_block_start(language), &escape_html(code.trim_end()), CODE_BLOCK_END]);
                continue;
            }
            Span::Plain(plain_text) => escape_html(plain_text).replace('\n', "<br>"),
            Span::Mention { name, .. } => format!("<span class=\"ping\">@{}</span>", escape_html(name)),
            Span::OwnerMention => "<span class=\"ping\">@you</span>".to_owned(),
            Span::Link(address) => {
                format!("<a class=\"to-thread\" href=\"{}\">thread</a>", format_route(find_root_id(address)))
            }
        };
        source += &format!("{PLACEHOLDER_DELIMITER}{}{PLACEHOLDER_DELIMITER}", fragments.len());
        fragments.push(fragment);
    }
    write_markdown(&source, &fragments, &mut html);
    html
}

const CODE_BLOCK_END: &str = "</code></pre>";

fn select_code_block_start(language: &str) -> &'static str {
    if language == "diff" { "<pre class=\"patch\"><code>" } else { "<pre><code>" }
}

fn write_markdown(source: &str, fragments: &[String], html: &mut String) {
    let options = Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let mut closing_tags = Vec::new();
    // The number of open link, image and code block tags. Bare URLs are not linkified inside them.
    let mut literal_depth = 0_usize;
    for event in TextMergeStream::new(Parser::new_ext(source, options)) {
        match event {
            Event::Start(tag) => {
                let is_literal = matches!(tag, Tag::CodeBlock(_) | Tag::Link { .. } | Tag::Image { .. });
                literal_depth += usize::from(is_literal);
                closing_tags.push((write_opening_tag(&tag, html), is_literal));
            }
            Event::End(_) => {
                let (closing_tag, was_literal) = closing_tags.pop().unwrap_or_default();
                literal_depth -= usize::from(was_literal);
                *html += closing_tag;
            }
            Event::Text(text) if literal_depth == 0 => expand_placeholders(&text, fragments, escape_and_linkify, html),
            Event::Text(text) => expand_placeholders(&text, fragments, escape_html, html),
            Event::Code(code) => {
                *html += "<code>";
                expand_placeholders(&code, fragments, escape_html, html);
                *html += "</code>";
            }
            Event::Html(raw_html) | Event::InlineHtml(raw_html) => {
                expand_placeholders(&raw_html, fragments, escape_html, html)
            }
            Event::SoftBreak | Event::HardBreak => *html += "<br>",
            Event::Rule => *html += "<hr>",
            Event::TaskListMarker(is_checked) => *html += if is_checked { "☑ " } else { "☐ " },
            Event::InlineMath(_) | Event::DisplayMath(_) | Event::FootnoteReference(_) => {}
        }
    }
}

/// Appends the opening tag for `tag` to `html` and returns the closing tag.
fn write_opening_tag(tag: &Tag, html: &mut String) -> &'static str {
    let (opening_tag, closing_tag) = match tag {
        // An image is rendered as a link, because loading it would reveal the viewer to the image's server.
        Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. } if is_http_url(dest_url) => {
            *html += &format_link_start(dest_url);
            (if matches!(tag, Tag::Image { .. }) { "🖼 " } else { "" }, "</a>")
        }
        Tag::List(Some(first_number)) => {
            *html += &format!("<ol start=\"{first_number}\">");
            ("", "</ol>")
        }
        Tag::List(None) => ("<ul>", "</ul>"),
        Tag::Item => ("<li>", "</li>"),
        Tag::Paragraph => ("<p>", "</p>"),
        Tag::HtmlBlock => ("<p class=\"verbatim\">", "</p>"),
        Tag::Heading { .. } => ("<h4>", "</h4>"),
        Tag::BlockQuote(_) => ("<blockquote>", "</blockquote>"),
        Tag::CodeBlock(CodeBlockKind::Fenced(language)) => (select_code_block_start(language), CODE_BLOCK_END),
        Tag::CodeBlock(CodeBlockKind::Indented) => (select_code_block_start(""), CODE_BLOCK_END),
        Tag::Table(_) => ("<table>", "</table>"),
        Tag::TableHead => ("<thead><tr>", "</tr></thead>"),
        Tag::TableRow => ("<tr>", "</tr>"),
        Tag::TableCell => ("<td>", "</td>"),
        Tag::Emphasis => ("<em>", "</em>"),
        Tag::Strong => ("<strong>", "</strong>"),
        Tag::Strikethrough => ("<del>", "</del>"),
        _ => ("", ""),
    };
    *html += opening_tag;
    closing_tag
}

/// Appends `text` to `html`, replacing each placeholder with its entry in `fragments` and passing the rest through
/// `encode`.
fn expand_placeholders(text: &str, fragments: &[String], encode: fn(&str) -> String, html: &mut String) {
    for (index, segment) in text.split(PLACEHOLDER_DELIMITER).enumerate() {
        match segment
            .parse()
            .ok()
            .and_then(|fragment_index: usize| fragments.get(fragment_index))
            .filter(|_| index % 2 == 1)
        {
            Some(fragment) => *html += fragment,
            None => *html += &encode(segment),
        }
    }
}

pub(super) fn is_http_url(url: &str) -> bool {
    let starts_with = |scheme: &str| url.get(..scheme.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(scheme));
    starts_with("https://") || starts_with("http://")
}

fn format_link_start(url: &str) -> String {
    format!("<a href=\"{0}\" title=\"{0}\" target=\"_blank\" rel=\"noopener noreferrer\">", escape_html(url))
}

/// Escapes `text` and converts each bare HTTP URL in it to a link.
fn escape_and_linkify(text: &str) -> String {
    let mut html = String::with_capacity(text.len());
    for token in text.split_inclusive(char::is_whitespace) {
        let (prefix, rest) = token.split_at(token.len() - token.trim_start_matches('(').len());
        let url = rest.trim_end().trim_end_matches(['.', ',', ';', ':', '!', '?']);
        let url = if url.contains('(') { url } else { url.trim_end_matches(')') };
        if is_http_url(url) {
            html.extend([prefix, &format_link_start(url), &escape_html(url), "</a>", &rest[url.len()..]]);
        } else {
            html += &escape_html(token);
        }
    }
    html
}

fn escape_html(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;
    use crate::{
        domain::{make_code_block, make_plain_span},
        text,
    };

    fn render_text(text: impl Into<RichText>) -> String {
        render_html(&text.into())
    }

    #[test]
    fn markdown_renders_as_html() {
        assert_eq!(
            render_text("**a** `b<`\nc\n\n3. d"),
            "<p><strong>a</strong> <code>b&lt;</code><br>c</p><ol start=\"3\"><li>d</li></ol>"
        );
        assert_eq!(
            render_text(text!["Run:", make_code_block("sh", "a\n```\n<b>"), "ok"]),
            "<p>Run:</p><pre><code>a\n```\n&lt;b&gt;</code></pre><p>ok</p>"
        );
    }

    #[test]
    fn raw_html_and_plain_spans_are_escaped() {
        assert_eq!(render_text("a <b>bold</b>"), "<p>a &lt;b&gt;bold&lt;/b&gt;</p>");
        assert_eq!(
            render_text(text!["**", make_plain_span("# *a* <i>"), "**"]),
            "<p><strong># *a* &lt;i&gt;</strong></p>"
        );
    }

    #[test]
    fn only_http_urls_become_links_and_images_are_not_embedded() {
        assert_eq!(render_text("[a](javascript:alert(1)) [b](/api) ![c](data:image/png,x)"), "<p>a b c</p>");
        let link = format_link_start("https://example.com/a?b&c");
        assert_eq!(render_text("![c](https://example.com/a?b&c)"), format!("<p>{link}🖼 c</a></p>"));
        assert_eq!(
            render_text("(https://example.com/a?b&c)."),
            format!("<p>({link}https://example.com/a?b&amp;c</a>).</p>")
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn input_cannot_inject_tags_or_attributes(
            input in r#"(<x|<x y="|>|"|" x="|\[|\]\(|\)|!|https://a|`|```|\n|\n\n| |\*|&lt;x|&#xfdd0;0&#xfdd0;|\|){0,30}"#
        ) {
            let html = render_text(text![input.as_str(), make_plain_span(&input), input.as_str(), make_code_block(&input, &input)]);
            prop_assert!(!html.contains("<x") && !html.contains("\" x=\""), "{html}");
        }
    }
}
