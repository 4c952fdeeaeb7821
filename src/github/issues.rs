//! Reads issues.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use super::{GitHubRepository, GitHubUser, error::GitHubError, get_login};
use crate::{
    domain::{Issue, IssueKind, IssueNumber, IssueState, LabelledIssue, truncate_text},
    ports::{ForgeError, ForgeResult},
};

const REQUIRED_PERMISSION: &str = "Issues: read";
const MAX_BODY_CHARS: usize = 30_000;
const MAX_COMMENT_CHARS: usize = 4000;
/// A long discussion keeps its first comments, which define the problem, and its last, which give the current status.
const MAX_FIRST_COMMENTS: usize = 5;
const MAX_LAST_COMMENTS: usize = 30;
const MAX_LAST_COMMENTS_BYTES: usize = 24_000;
const AUTOCOMPLETE_MAX_AGE: Duration = Duration::from_mins(1);
/// The chat platform's deadline for an autocomplete response is 3 seconds.
const AUTOCOMPLETE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Deserialize)]
struct IssueResponse {
    title: String,
    body: Option<String>,
    user: Option<GitHubUser>,
    state: String,
    comments: u32,
    pull_request: Option<IgnoredAny>,
}

#[derive(Clone, Deserialize)]
struct Comment {
    body: Option<String>,
    user: Option<GitHubUser>,
}

#[derive(Clone, Deserialize)]
struct IssueSummary {
    number: IssueNumber,
    title: String,
}

/// The fields of an issue or a pull request that the poller reads.
#[derive(Clone, Deserialize)]
struct IssueStateResponse {
    number: IssueNumber,
    state: String,
    state_reason: Option<String>,
    labels: Vec<Label>,
    pull_request: Option<MergeDetails>,
}

#[derive(Clone, Deserialize)]
struct Label {
    name: String,
}

#[derive(Clone, Deserialize)]
struct MergeDetails {
    merged_at: Option<String>,
}

impl GitHubRepository<'_> {
    pub async fn fetch_issue(&self, number: IssueNumber) -> ForgeResult<Issue> {
        let explain_error = |error| match error {
            GitHubError::NotFound => ForgeError::new(format!(
                "there is no issue #{number} in {}; check the number, and that GITHUB_TOKEN may read the repository",
                self.name
            )),
            error => self.explain_error(error, &format!("read #{number}"), REQUIRED_PERMISSION),
        };
        let issue: IssueResponse = self.get_resource(&format!("/issues/{number}")).await.map_err(explain_error)?;
        let comments = match issue.comments {
            0 => Vec::new(),
            _ => self
                .list_all_pages::<Vec<Comment>>(&format!("/issues/{number}/comments"), &[])
                .await
                .map_err(explain_error)?,
        };
        let kind = match issue.pull_request {
            Some(_) => IssueKind::PullRequest { from_fork: self.fetch_pull_request(number).await?.is_from_fork() },
            None => IssueKind::Issue,
        };
        Ok(Issue {
            number,
            title: issue.title,
            author: get_login(issue.user.as_ref()).to_owned(),
            body: truncate_text(&issue.body.unwrap_or_default(), MAX_BODY_CHARS),
            comments: truncate_comments(&comments),
            kind,
            is_open: issue.state == "open",
        })
    }

    /// Returns the 100 most recently updated open issues, including pull requests.
    pub async fn list_open_issues(&self) -> ForgeResult<Vec<(IssueNumber, String)>> {
        let query = [("state", "open"), ("sort", "updated"), ("per_page", "100")];
        let request = self.get_with_max_age::<Vec<IssueSummary>>("/issues", &query, AUTOCOMPLETE_MAX_AGE);
        let result = tokio::time::timeout(AUTOCOMPLETE_TIMEOUT, request).await;
        let result = result.unwrap_or_else(|elapsed| Err(GitHubError::Unavailable(elapsed.to_string())));
        let issues = result.map_err(|error| self.explain_error(error, "list the open issues", REQUIRED_PERMISSION))?;
        Ok(issues.into_iter().map(|issue| (issue.number, issue.title)).collect())
    }

    pub async fn list_labelled_issues(&self, label: &str) -> ForgeResult<Vec<LabelledIssue>> {
        let query = [("labels", label), ("state", "open"), ("direction", "asc")];
        let issues = self.list_all_pages::<Vec<IssueStateResponse>>("/issues", &query).await;
        let issues =
            issues.map_err(|error| self.explain_error(error, "list the labelled issues", REQUIRED_PERMISSION))?;
        let issues = issues.into_iter().filter(|issue| issue.pull_request.is_none());
        Ok(issues
            .map(|issue| LabelledIssue {
                number: issue.number,
                labels: issue.labels.into_iter().map(|label| label.name).collect(),
            })
            .collect())
    }

    pub async fn fetch_issue_state(&self, number: IssueNumber) -> ForgeResult<IssueState> {
        let issue = self.get_resource::<IssueStateResponse>(&format!("/issues/{number}")).await;
        let issue =
            issue.map_err(|error| self.explain_error(error, &format!("read #{number}"), REQUIRED_PERMISSION))?;
        let is_completed = match issue.pull_request {
            Some(merge) => merge.merged_at.is_some(),
            None => issue.state_reason.is_none_or(|reason| reason == "completed"),
        };
        Ok(match issue.state.as_str() {
            "open" => IssueState::Open,
            _ if is_completed => IssueState::Completed,
            _ => IssueState::NotPlanned,
        })
    }
}

fn truncate_comments(comments: &[Comment]) -> Vec<(String, String)> {
    let to_author_and_text = |comment: &Comment| {
        (
            get_login(comment.user.as_ref()).to_owned(),
            truncate_text(comment.body.as_deref().unwrap_or_default(), MAX_COMMENT_CHARS),
        )
    };
    let (first_comments, later_comments) = comments.split_at(MAX_FIRST_COMMENTS.min(comments.len()));
    let mut total_bytes = 0;
    let is_within_limit = |(_, text): &(String, String)| {
        total_bytes += text.len();
        total_bytes <= MAX_LAST_COMMENTS_BYTES
    };
    let last_comments: Vec<_> = later_comments
        .iter()
        .rev()
        .take(MAX_LAST_COMMENTS)
        .map(to_author_and_text)
        .take_while(is_within_limit)
        .collect();
    let omitted_count = later_comments.len() - last_comments.len();
    let omission_marker =
        (omitted_count > 0).then(|| ("threadcrew".to_owned(), format!("({omitted_count} comments are left out here)")));
    first_comments
        .iter()
        .map(to_author_and_text)
        .chain(omission_marker)
        .chain(last_comments.into_iter().rev())
        .collect()
}
