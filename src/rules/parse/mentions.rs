//! Finds `@name` mentions in Markdown. Mentions in code and block quotes are ignored.

use std::ops::Range;

use pulldown_cmark::{Event, Parser, Tag};
use unicode_segmentation::UnicodeSegmentation;

use crate::domain::{AgentId, Settings};

/// Returns the byte ranges of `markdown` that are outside code and block quotes, in order.
pub fn find_unquoted_ranges(markdown: &str) -> Vec<Range<usize>> {
    let mut ranges = Vec::new();
    let mut next_start = 0;
    for (event, range) in Parser::new(markdown).into_offset_iter() {
        let excluded_range = match event {
            Event::Code(_) | Event::Start(Tag::CodeBlock(_)) => range,
            // On chat platforms, a block quote ends at its last `>` line, and `>>>` quotes the rest of the message.
            Event::Start(Tag::BlockQuote(_)) if markdown[range.clone()].starts_with(">>>") => {
                range.start..markdown.len()
            }
            Event::Start(Tag::BlockQuote(_)) => {
                let lines = markdown[range.clone()].split_inclusive('\n');
                let quote_length: usize =
                    lines.take_while(|line| line.trim_start().starts_with('>')).map(str::len).sum();
                range.start..range.start + quote_length
            }
            _ => continue,
        };
        if excluded_range.start >= next_start {
            ranges.push(next_start..excluded_range.start);
        }
        next_start = next_start.max(excluded_range.end);
    }
    ranges.push(next_start..markdown.len());
    ranges
}

/// Returns the agents that `markdown` mentions with `@`, in order and without duplicates.
pub fn find_mentioned_agents(markdown: &str, settings: &Settings) -> Vec<AgentId> {
    let mut agents = Vec::new();
    if !markdown.contains('@') {
        return agents;
    }
    for range in find_unquoted_ranges(markdown) {
        for (offset, _) in markdown[range.clone()].match_indices('@') {
            let agent = parse_mention_name(markdown, range.start + offset).and_then(|name| settings.find_agent(name));
            if let Some(agent) = agent.filter(|agent| !agents.contains(&agent.id)) {
                agents.push(agent.id.clone());
            }
        }
    }
    agents
}

/// Returns the name after the `@` at `offset`, unless it is part of an email address, a path or a package name.
fn parse_mention_name(text: &str, offset: usize) -> Option<&str> {
    if text[..offset].ends_with(|character: char| character.is_alphanumeric() || "/@.\\".contains(character)) {
        return None;
    }
    let rest = &text[offset + 1..];
    let end =
        rest.find(|character: char| !character.is_alphanumeric() && !"-_".contains(character)).unwrap_or(rest.len());
    let is_path_or_domain =
        rest[end..].strip_prefix(['/', '.']).is_some_and(|suffix| suffix.starts_with(char::is_alphanumeric));
    (!is_path_or_domain).then(|| rest[..end].trim_end_matches(['-', '_']))
}

/// Formats `@name` for a user or role. If `name` matches an agent (a role QA and the agent qa), inserts U+2060 WORD
/// JOINER so that the result is not parsed as a mention of that agent.
pub fn format_user_mention(name: &str, settings: Option<&Settings>) -> String {
    let mention = format!("@{name}");
    let matches_agent = settings.is_some_and(|settings| !find_mentioned_agents(&mention, settings).is_empty());
    if matches_agent { mention.replace('@', "@\u{2060}") } else { mention }
}

/// Like [`find_mentioned_agents`], but also accepts a leading `qa:`, which users may write.
pub fn find_addressed_agents(markdown: &str, settings: &Settings) -> Vec<AgentId> {
    let prefixed_agent =
        markdown.split_once(':').and_then(|(name, _)| settings.find_agent(name)).map(|agent| agent.id.clone());
    let mentioned_agents =
        find_mentioned_agents(markdown, settings).into_iter().filter(|agent| Some(agent) != prefixed_agent.as_ref());
    prefixed_agent.clone().into_iter().chain(mentioned_agents).collect()
}

/// Returns `text` without a leading `@builder` or `builder:`.
pub fn strip_agent_prefix(text: &str, agent: &AgentId) -> String {
    let text = text.trim();
    let unprefixed_text = text.strip_prefix('@').unwrap_or(text);
    let rest = unprefixed_text.split_at_checked(agent.0.len()).filter(|(name, _)| name.eq_ignore_ascii_case(&agent.0));
    let rest = rest.map(|(_, rest)| rest).filter(|rest| !rest.starts_with(char::is_alphanumeric));
    rest.map_or(text, |rest| rest.trim_start().trim_start_matches([':', ',']).trim_start()).to_owned()
}

/// Returns the first 2,000 characters of `response_text` without the sentences that mention an agent.
pub fn strip_handoff_sentences(response_text: &str, settings: &Settings) -> String {
    let is_handoff = |sentence: &&str| !find_mentioned_agents(sentence, settings).is_empty();
    // Unicode sentence segmentation does not break before a lowercase `@name`, so insert a line break.
    let truncated_text = crate::domain::truncate_text(response_text, 2000).replace(". @", ".\n@");
    let sentences = truncated_text.split_sentence_bounds().filter(|sentence| !is_handoff(sentence));
    sentences.collect::<String>().trim().to_owned()
}
