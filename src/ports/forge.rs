//! The port for issues and pull requests. Every call is safe to repeat after a crash at any point.

use std::time::Duration;

use async_trait::async_trait;

use crate::domain::{
    BranchName, Checkout, Feedback, Issue, IssueNumber, IssueState, LabelledIssue, Project, PullRequest,
    PullRequestDraft,
};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ForgeError {
    /// A user-facing error message with the cause and the fix. It contains no token.
    pub message: String,
    /// The retry delay for a transient error, such as a rate limit or an outage.
    pub retry_after: Option<Duration>,
}

impl ForgeError {
    pub fn new(message: impl Into<String>) -> Self {
        ForgeError { message: message.into(), retry_after: None }
    }
}

pub type ForgeResult<T> = Result<T, ForgeError>;

#[async_trait]
pub trait Forge: Send + Sync {
    async fn fetch_issue(&self, project: &Project, number: IssueNumber) -> ForgeResult<Issue>;

    /// Returns issue numbers and titles for autocomplete, so it must have low latency.
    async fn list_open_issues(&self, project: &Project) -> ForgeResult<Vec<(IssueNumber, String)>>;

    async fn fetch_base_branch_name(&self, project: &Project, pull_request: IssueNumber) -> ForgeResult<BranchName>;

    /// Opens a pull request from `checkout.branch`, which must be pushed, into `checkout.base`, or updates the branch's
    /// open one. Returns the number and URL.
    async fn create_or_update_pull_request(
        &self,
        project: &Project,
        checkout: &Checkout,
        draft: &PullRequestDraft,
        thread_link: Option<&str>,
    ) -> ForgeResult<(IssueNumber, String)>;

    // The remaining methods are polled, so they must be cheap if nothing has changed.

    /// Returns the open issues that have `label`, oldest first, excluding pull requests.
    async fn list_labelled_issues(&self, project: &Project, label: &str) -> ForgeResult<Vec<LabelledIssue>>;

    async fn fetch_issue_state(&self, project: &Project, number: IssueNumber) -> ForgeResult<IssueState>;

    /// Returns the merge conflicts, failed checks and review comments by users with write access that are not in
    /// `pull_request.handled_feedback_keys`.
    async fn fetch_feedback(&self, project: &Project, pull_request: &PullRequest) -> ForgeResult<Vec<Feedback>>;
}
