//! The state of the fake GitHub.

use std::{collections::BTreeMap, fmt, time::Duration};

use serde_json::Value;
use tokio_util::sync::CancellationToken;

#[derive(Default)]
pub struct GitHubState {
    /// Includes pull requests, which share the issue number sequence.
    pub issues: BTreeMap<u32, Issue>,
    /// Pairs of a job and its log.
    pub jobs: Vec<(Value, String)>,
    /// Pairs of a commit SHA and a status.
    pub statuses: Vec<(String, Value)>,
    pub requests: Vec<RecordedRequest>,
    pub denied_scopes: Vec<Scope>,
    /// If set, every API request fails with this HTTP status.
    pub outage_status: Option<u16>,
    /// The next pull request is created, but the response is a 502.
    pub should_fail_after_create: bool,
    /// The request line prefix that triggers a rate limit, and the limit's duration.
    pub pending_rate_limit: Option<(String, Duration)>,
    /// The request line prefix of the next response to delay, and the token that releases it.
    pub pending_delay: Option<(String, CancellationToken)>,
    /// Unix time in seconds.
    pub rate_limited_until: i64,
    last_id: u64,
}

#[derive(Clone, Debug)]
pub struct RecordedRequest {
    /// The method and URL without the repository prefix, such as `GET /issues?labels=agent`.
    pub request_line: String,
    pub status: u16,
}

/// A fine-grained token's permissions.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scope {
    ReadIssues,
    ReadChecks,
    WritePulls,
}

#[derive(Clone, Debug, Default)]
pub struct Issue {
    pub title: String,
    pub body: String,
    pub labels: Vec<String>,
    pub comments: Vec<Value>,
    pub close_reason: Option<&'static str>,
    pub pull: Option<PullRequest>,
}

#[derive(Clone, Debug, Default)]
pub struct PullRequest {
    pub head: String,
    pub base: String,
    pub from_fork: bool,
    pub is_merged: bool,
    pub reviews: Vec<Value>,
    pub comments: Vec<Value>,
}

impl GitHubState {
    pub fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        4_000_000_000 + self.last_id
    }

    pub fn list_pull_requests(&self) -> impl Iterator<Item = (u32, &Issue)> {
        self.issues.iter().filter(|(_, issue)| issue.pull.is_some()).map(|(number, issue)| (*number, issue))
    }
}

impl fmt::Debug for GitHubState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.list_pull_requests().try_for_each(|pull| writeln!(f, "{pull:?}"))?;
        self.requests
            .iter()
            .rev()
            .take(20)
            .rev()
            .try_for_each(|request| writeln!(f, "{} {}", request.status, request.request_line))
    }
}

impl Issue {
    pub fn new(title: &str, body: &str) -> Self {
        Issue { title: title.to_owned(), body: body.to_owned(), ..Issue::default() }
    }

    /// Returns the issue numbers that `body` references with a closing keyword.
    pub fn parse_closed_issues(&self) -> Vec<u32> {
        let body = self.body.to_lowercase();
        let tokens: Vec<_> = body.split_whitespace().map(|token| token.trim_end_matches([':', '.', ','])).collect();
        let is_keyword = |token: &str| ["close", "fix", "resolve"].iter().any(|stem| token.starts_with(stem));
        tokens
            .windows(2)
            .filter(|pair| is_keyword(pair[0]))
            .filter_map(|pair| pair[1].strip_prefix('#')?.parse().ok())
            .collect()
    }
}

impl PullRequest {
    pub fn new(head: &str, base: &str) -> Self {
        PullRequest { head: head.to_owned(), base: base.to_owned(), ..PullRequest::default() }
    }
}
