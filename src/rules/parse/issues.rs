//! Parses references to issues and tasks.

use crate::domain::{IssueNumber, Settings, TaskName, TaskNumber};

#[derive(Debug, PartialEq)]
pub struct IssueReference<'a> {
    /// `owner/repo`, if the reference includes it.
    pub repository: Option<&'a str>,
    pub number: IssueNumber,
}

/// Parses `142`, `#142`, `owner/repo#142`, or the URL of an issue or pull request.
pub fn parse_issue_reference(token: &str) -> Option<IssueReference<'_>> {
    let token = token.trim().trim_start_matches('<').trim_end_matches(['>', '.']);
    let (repository, number) = match token.split_once("://") {
        Some((_, url)) => {
            let (_host, path) = url.split_once('/')?;
            let (repository, rest) = path.split_once("/issues/").or_else(|| path.split_once("/pull/"))?;
            (repository, rest.split(['/', '#', '?']).next()?)
        }
        None => token.split_once('#').unwrap_or(("", token)),
    };
    let repository = Some(repository).filter(|repository| !repository.is_empty());
    if repository.is_some_and(|repository| repository.split('/').count() != 2) {
        return None;
    }
    Some(IssueReference { repository, number: IssueNumber(parse_positive_integer(number)?) })
}

fn parse_positive_integer(digits: &str) -> Option<u32> {
    digits.parse().ok().filter(|number| *number > 0 && !digits.starts_with('+'))
}

#[derive(Debug, Default, PartialEq)]
pub struct IssueList<'a> {
    pub issues: Vec<IssueReference<'a>>,
    pub agent: Option<&'a str>,
    pub project: Option<&'a str>,
    pub blocked_by: Option<IssueNumber>,
    pub base: Option<&'a str>,
}

/// Tokens that are ignored in an issue list.
const STOP_WORDS: [&str; 15] = [
    "and",
    "to",
    "please",
    "issue",
    "issues",
    "pr",
    "fix",
    "implement",
    "resolve",
    "do",
    "take",
    "work",
    "on",
    "agent:",
    "project:",
];

fn split_tokens(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split([',', ' ', '\n', '\r', '\t', '\u{a0}']).filter(|token| !token.is_empty())
}

fn is_one_of(names: &[&str], token: &str) -> bool {
    names.iter().any(|name| name.eq_ignore_ascii_case(token))
}

fn is_stop_word(token: &str, next_token: &str) -> bool {
    // `review` is ignored only before a pull request. In `review #143`, #143 may be an issue, which the task would
    // close.
    let is_pull_request = is_one_of(&["pr"], next_token) || next_token.contains("/pull/");
    is_one_of(&STOP_WORDS, token) || (is_one_of(&["review"], token) && is_pull_request)
}

/// Returns true if `remaining_tokens` is one token that has no other meaning in an issue list.
fn is_positional_base<'a>(mut remaining_tokens: impl Iterator<Item = &'a str>) -> bool {
    let is_base =
        |token: &str| parse_issue_reference(token).is_none() && !is_stop_word(token, "") && !token.contains(':');
    remaining_tokens.next().is_some_and(is_base) && remaining_tokens.next().is_none()
}

/// Parses issue references, optionally followed by an agent, a project, a blocking issue and a base. Returns `None` for
/// any other text, which is a task description.
pub fn parse_issue_list<'a>(text: &'a str, settings: &Settings) -> Option<IssueList<'a>> {
    let (mut list, mut tokens, mut previous_token) = (IssueList::default(), split_tokens(text).peekable(), "");
    let starts_with_issue = tokens.peek().is_some_and(|token| parse_issue_reference(token).is_some());
    while let Some(token) = tokens.next() {
        if let Some(issue) = parse_issue_reference(token) {
            // A bare number after a verb is not an issue: `fix 500` refers to an error code.
            let is_bare = !token.contains(['#', '/']) && !is_one_of(&["", "issue", "issues", "pr"], previous_token);
            if is_bare && list.issues.is_empty() {
                return None;
            } else if list.agent.is_some() && list.project.is_some() && tokens.peek().is_none() {
                list.blocked_by = Some(issue.number);
            } else if list.agent.is_some() && list.project.is_some() && is_positional_base(tokens.clone()) {
                (list.blocked_by, list.base) = (Some(issue.number), tokens.next());
            } else if !list.issues.contains(&issue) {
                list.issues.push(issue);
            }
        } else if is_stop_word(token, tokens.peek().unwrap_or(&"")) && settings.find_agent(token).is_none() {
        } else if list.issues.is_empty() {
            return None;
        } else if is_one_of(&["after", "after:"], token) {
            list.blocked_by = Some(parse_issue_reference(tokens.next()?)?.number);
        } else if let Some((name, value)) = token.split_once(':')
            && is_one_of(&["base"], name)
        {
            list.base = Some(if value.is_empty() { tokens.next()? } else { value });
        } else if list.project.is_none() && list.agent.is_some() && settings.find_project(token).is_some() {
            list.project = Some(token);
        } else if list.agent.is_none() && settings.find_agent(token).is_some() {
            list.agent = Some(token);
        } else if list.project.is_none() && settings.find_project(token).is_some() {
            list.project = Some(token);
        } else if list.agent.is_none() && tokens.peek().is_none() && starts_with_issue {
            // `assign 142 biulder` has a misspelled agent name; it is not a task with the description "142 biulder".
            list.agent = Some(token);
        } else {
            return None;
        }
        previous_token = token;
    }
    (!list.issues.is_empty()).then_some(list)
}

/// Returns true for text such as `review #151`, which does not specify whether the number is a pull request.
pub fn is_bare_review_request(text: &str) -> bool {
    let mut tokens =
        split_tokens(text).filter(|token| !is_one_of(&STOP_WORDS, token) && parse_issue_reference(token).is_none());
    tokens.next().is_some_and(|token| is_one_of(&["review"], token)) && tokens.next().is_none()
}

/// Returns the first `#142` or issue URL in a task description.
pub fn find_issue_reference(text: &str) -> Option<IssueReference<'_>> {
    let candidates = split_tokens(text).filter(|token| token.contains(['#', '/']));
    candidates.map(|token| token.trim_matches(['(', ')', '.', ':', ';', '!', '?'])).find_map(parse_issue_reference)
}

/// Parses an issue reference, or a task number such as `T7`.
pub fn parse_task_name(token: &str) -> Option<TaskName> {
    match token.trim().strip_prefix(['T', 't']).and_then(parse_positive_integer) {
        Some(number) => Some(TaskName::Number(TaskNumber(number))),
        None => parse_issue_reference(token)
            .map(|issue| TaskName::Issue { repository: issue.repository.map(str::to_owned), number: issue.number }),
    }
}
