//! Invariants of the parsers and the splitter that must hold for any input.
//!
//! `cargo test` checks seeded inputs built from the tokens in `words.dict`. `run.sh` runs libFuzzer for a longer
//! search.

#![cfg_attr(libfuzzer, no_main)]

use std::sync::LazyLock;

use threadcrew::{
    chat::markdown::{self, Dialect},
    config::{Config, PathOptions},
    domain::{
        AgentId, ChatAddress, Crontab, Host, HostPattern, OutgoingMessage, RichText, Settings, Time, TimeZone, UserId,
        make_code_block, make_plain_span,
    },
    rules::parse,
    secrets::Redactor,
};

const CHECKS: [fn(&str); 7] = [
    check_response_tags,
    check_mentions,
    check_commands,
    check_shell_commands,
    check_crontab_lines,
    check_splitter,
    check_hosts,
];

#[cfg(libfuzzer)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| run_check(input));

/// Replays inputs that libFuzzer has saved: `cargo run --example fuzz FILE`.
#[cfg(not(libfuzzer))]
fn main() {
    std::env::args().skip(1).for_each(|file| run_check(&std::fs::read(file).unwrap()));
}

/// The first byte of `input` selects the check, and the rest is its text.
fn run_check(input: &[u8]) {
    if let [selector, text @ ..] = input
        && let Ok(text) = str::from_utf8(text)
    {
        CHECKS[usize::from(*selector) % CHECKS.len()](text);
    }
}

#[test]
fn all_checks_pass_for_seeded_inputs() {
    let lines = include_str!("words.dict").lines().filter_map(|line| line.strip_prefix('"')?.strip_suffix('"'));
    let unescape_token = |token: &str| {
        let mut pieces = token.split(r"\x");
        let mut bytes = Vec::from(pieces.next().unwrap());
        for (digits, rest) in pieces.map(|piece| piece.split_at(2)) {
            bytes.extend([u8::from_str_radix(digits, 16).unwrap()].into_iter().chain(rest.bytes()));
        }
        String::from_utf8(bytes).unwrap()
    };
    let tokens: Vec<_> = lines.map(unescape_token).collect();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..2000 {
        let text: String = (0..random.usize(..30)).map(|_| tokens[random.usize(..tokens.len())].as_str()).collect();
        println!("{text:?}");
        CHECKS.iter().for_each(|check| check(&text));
    }
}

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let directory = tempfile::tempdir().unwrap();
    [".git", "threadcrew.toml"].iter().for_each(|name| std::fs::write(directory.path().join(name), "").unwrap());
    let locations = PathOptions {
        config_file: Some(directory.path().join("threadcrew.toml")),
        state_directory: Some("unused".into()),
    };
    Config::load(&locations, &Redactor::default()).unwrap().settings
});

fn check_hosts(text: &str) {
    for input in text.split_whitespace().chain([text]) {
        if let Some(host) = Host::parse(input) {
            let is_plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-_.:[]".contains(&byte);
            assert!(host.as_str().bytes().all(is_plain), "a host has a character with a meaning in markup or a URL");
            assert_eq!(Host::parse(host.as_str()).as_ref(), Some(&host));
            assert_eq!(Host::parse(&input.to_ascii_uppercase()).as_ref(), Some(&host));
            // An upstream proxy must see the same host. URL parsers also validate Punycode, so they may reject it.
            if let Ok(url) = reqwest::Url::parse(&format!("http://{host}/")) {
                assert_eq!(Host::parse(url.host_str().unwrap()), Some(host));
            }
        }
        if let Ok(pattern) = HostPattern::parse(input) {
            assert_eq!(HostPattern::parse(&pattern.to_string()).as_ref(), Ok(&pattern));
            let parent = input.trim_start_matches("*.");
            assert!(Host::parse(&format!("x{parent}")).is_none_or(|host| !pattern.matches_host(&host)));
        }
    }
}

fn check_response_tags(text: &str) {
    let mut original = text.chars();
    assert!(
        parse::parse_response(text).text.chars().all(|character| original.any(|source| source == character)),
        "the parsed text is not a subsequence of the input"
    );
    let tagged = parse::parse_response(&format!("[[reply_to_current]] Yes{text}"));
    assert!(tagged.text.starts_with("Yes") && tagged.reply_tag == Some(parse::ReplyTag::Current), "{tagged:?}");
}

fn check_mentions(text: &str) {
    let ranges = parse::find_unquoted_ranges(text);
    assert!(ranges.iter().flat_map(|range| [range.start, range.end]).is_sorted(), "{ranges:?}");
    parse::find_addressed_agents(text, &SETTINGS);
    parse::strip_handoff_sentences(&parse::strip_agent_prefix(text, &AgentId::new("qa")), &SETTINGS);
    let quoted: String = text.split(['\n', '\r']).map(|line| format!("> {line}\n")).collect();
    assert_eq!(parse::find_mentioned_agents(&quoted, &SETTINGS), []);
    if !text.contains("~~~~") {
        assert_eq!(parse::find_mentioned_agents(&format!("~~~~\n{text}\n~~~~"), &SETTINGS), []);
    }
    assert_eq!(parse::find_mentioned_agents(&parse::format_user_mention(text, Some(&SETTINGS)), &SETTINGS), []);
}

fn check_commands(line: &str) {
    parse::parse_issue_list(line, &SETTINGS);
    let command = |text: String| parse::parse_message_command(&text, false);
    assert_eq!(command(format!(" !{line}\r\n")), command(format!("!{line}")));
    assert!(
        parse::parse_message_command(line, true).is_none_or(|result| result.is_ok() || line.trim().starts_with('!'))
    );
}

fn check_shell_commands(command: &str) {
    if let Some(prefix) = parse::extract_command_prefix(command) {
        assert!(parse::has_command_prefix(command, &prefix), "the command does not match its own prefix");
        assert!(!parse::has_command_prefix(&format!("{command}; id"), &prefix));
    }
}

fn check_crontab_lines(line: &str) {
    let Ok(crontab) = Crontab::parse(line) else { return };
    // Times just before daylight saving transitions: forward, backward, and by half an hour.
    for (zone, after) in [
        ("Europe/London", "2027-03-28T00:30:00Z"),
        ("America/New_York", "2027-11-07T05:30:00Z"),
        ("Australia/Lord_Howe", "2027-04-03T14:45:00Z"),
    ] {
        let after: Time = after.parse().unwrap();
        assert!(
            crontab.find_next_run(after, &TimeZone::from_name(zone).unwrap()).is_some_and(|next| next > after),
            "{zone}"
        );
    }
}

const MAX_CHUNK_LENGTH: usize = 120;

struct TestDialect;

impl Dialect for TestDialect {
    fn get_max_length(&self) -> usize {
        MAX_CHUNK_LENGTH
    }

    fn format_mention(&self, user: &UserId) -> String {
        format!("<@{user}>")
    }

    fn list_owners(&self) -> Vec<UserId> {
        Vec::new()
    }

    fn format_link(&self, address: &ChatAddress) -> String {
        format!("<#{}>", address.channel)
    }

    fn escape_mentions(&self, markdown: &str) -> String {
        markdown.replace("<@", "&lt;@")
    }
}

fn check_splitter(text: &str) {
    for rich_text in [RichText::from(text), make_plain_span(text).into(), make_code_block("sh", text).into()] {
        let chunks = markdown::render_message(
            &OutgoingMessage { disable_truncation: true, ..OutgoingMessage::new(rich_text) },
            &TestDialect,
        );
        for chunk in &chunks {
            assert!(
                !chunk.text.trim().is_empty() && chunk.text.encode_utf16().count() <= MAX_CHUNK_LENGTH,
                "{chunks:?}"
            );
            assert_eq!(chunk.allowed_mentions, []);
        }
        // No markup contains `é`, so every occurrence must appear in the output.
        let output_count: usize = chunks.iter().map(|chunk| chunk.text.matches('é').count()).sum();
        assert!(output_count >= text.matches('é').count(), "text was lost: {chunks:?}");
    }
}
