//! Collects what blocks a pull request from merging: conflicts, review comments and failed checks (see `checks`).

use std::time::Duration;

use serde::Deserialize;

use super::{GitHubRepository, GitHubUser, error::GitHubError, get_login, pulls::PullResponse};
use crate::{
    domain::{Feedback, FeedbackKey, PullRequest, truncate_text},
    ports::ForgeResult,
};

const MAX_COMMENT_CHARS: usize = 4000;
const MAX_HUNK_LINES: usize = 8;
const MAX_EARLIER_COMMENTS: usize = 5;
/// Items beyond this count are returned in the next feedback round.
const MAX_ITEMS: usize = 40;
const PERMISSION_MAX_AGE: Duration = Duration::from_mins(10);

/// A review, or a review comment on a diff line.
#[derive(Clone, Deserialize)]
struct ReviewComment {
    id: u64,
    user: Option<GitHubUser>,
    body: Option<String>,
    state: Option<String>,
    path: Option<String>,
    start_line: Option<u32>,
    line: Option<u32>,
    /// The diff context, which ends with the commented line.
    diff_hunk: Option<String>,
    in_reply_to_id: Option<u64>,
}

impl ReviewComment {
    fn format_body(&self) -> String {
        truncate_text(self.body.as_deref().unwrap_or_default().trim(), MAX_COMMENT_CHARS)
    }

    fn format_headline(&self, login: &str) -> String {
        match (&self.path, self.start_line, self.line) {
            (Some(path), Some(first), Some(last)) => format!("{login} commented on {path}:{first}-{last}"),
            (Some(path), None, Some(line)) => format!("{login} commented on {path}:{line}"),
            (Some(path), _, None) => format!("{login} commented on {path}"),
            (None, ..) => format!("{login} reviewed it"),
        }
    }

    /// Prefixes the body with the diff hunk and the earlier comments of its review thread. The builder cannot fetch
    /// either, and a reply such as "yes, fix that" needs them.
    fn format_with_context(&self, all_comments: &[ReviewComment]) -> String {
        let hunk: Vec<_> = self.diff_hunk.iter().flat_map(|hunk| hunk.lines()).collect();
        let hunk_tail = truncate_text(&hunk[hunk.len().saturating_sub(MAX_HUNK_LINES)..].join("\n"), MAX_COMMENT_CHARS);
        // `in_reply_to_id` is the id of the first comment in the review thread.
        let is_earlier = |comment: &&ReviewComment| {
            comment.id < self.id && Some(comment.in_reply_to_id.unwrap_or(comment.id)) == self.in_reply_to_id
        };
        let quote_comment = |comment: &ReviewComment| {
            format!("> {}: {}", get_login(comment.user.as_ref()), comment.format_body().replace(['\n', '\r'], "\n> "))
        };
        let earlier_comments: Vec<_> = all_comments.iter().filter(is_earlier).map(quote_comment).collect();
        let earlier_comments =
            earlier_comments[earlier_comments.len().saturating_sub(MAX_EARLIER_COMMENTS)..].join("\n");
        [hunk_tail, earlier_comments, self.format_body()]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect::<Vec<_>>()
            .join("\n\n")
    }
}

#[derive(Clone, Deserialize)]
struct Collaborator {
    permission: String,
}

impl GitHubRepository<'_> {
    pub async fn fetch_feedback(&self, pull_request: &PullRequest) -> ForgeResult<Vec<Feedback>> {
        let (number, is_new) =
            (pull_request.number, |key: &FeedbackKey| !pull_request.handled_feedback_keys.contains(key));
        let pull = self.fetch_pull_request(number).await?;
        let review_feedback = self.fetch_review_feedback(&pull, &is_new).await;
        let review_feedback =
            review_feedback.map_err(|error| self.explain_error(error, "read reviews", "Pull requests: read"))?;
        let conflict = build_conflict_feedback(&pull).filter(|conflict| is_new(&conflict.key));
        let checks = match self.fetch_failed_checks(&pull.head.sha, &is_new).await {
            // Returns the feedback that was read. A persistent error is reported by the next poll.
            Err(_) if conflict.is_some() || !review_feedback.is_empty() => Vec::new(),
            checks => {
                checks.map_err(|error| self.explain_error(error, "read checks", "Actions and Commit statuses: read"))?
            }
        };
        Ok(conflict.into_iter().chain(checks).chain(review_feedback).take(MAX_ITEMS).collect())
    }

    async fn fetch_review_feedback(
        &self,
        pull: &PullResponse,
        is_new: &(impl Fn(&FeedbackKey) -> bool + Sync),
    ) -> Result<Vec<Feedback>, GitHubError> {
        let mut feedback = Vec::new();
        let review_key: fn(u64) -> FeedbackKey = |id| FeedbackKey::Review { id };
        for (endpoint, build_key) in [("reviews", review_key), ("comments", |id| FeedbackKey::ReviewComment { id })] {
            let comments =
                self.list_all_pages::<Vec<ReviewComment>>(&format!("/pulls/{}/{endpoint}", pull.number), &[]).await?;
            for comment in &comments {
                let key = build_key(comment.id);
                // Skips approvals, which request no change, and pending or dismissed reviews.
                let is_actionable =
                    comment.state.as_deref().is_none_or(|state| ["CHANGES_REQUESTED", "COMMENTED"].contains(&state));
                let Some(GitHubUser { login, kind }) =
                    comment.user.as_ref().filter(|_| is_actionable && !comment.format_body().is_empty())
                else {
                    continue;
                };
                if is_new(&key) && kind != "Bot" && self.has_write_access(login).await? {
                    feedback.push(Feedback {
                        key,
                        summary: comment.format_headline(login),
                        text: comment.format_with_context(&comments),
                    });
                }
            }
        }
        Ok(feedback)
    }

    /// Queries the user's permission, because a comment's `author_association` also matches read-only members.
    async fn has_write_access(&self, login: &str) -> Result<bool, GitHubError> {
        let path = format!("/collaborators/{login}/permission");
        match self.get_with_max_age::<Collaborator>(&path, &[], PERMISSION_MAX_AGE).await {
            Err(GitHubError::NotFound) => Ok(false),
            collaborator => Ok(["admin", "write"].contains(&collaborator?.permission.as_str())),
        }
    }
}

fn build_conflict_feedback(pull: &PullResponse) -> Option<Feedback> {
    let base = &pull.base.name;
    (pull.mergeable == Some(false)).then(|| Feedback {
        key: FeedbackKey::Conflict { commit: pull.head.sha.clone() },
        summary: format!("it conflicts with {base}"),
        text: format!(
            "The newest {base} is being merged into your checkout. Resolve the conflict markers in the files."
        ),
    })
}
