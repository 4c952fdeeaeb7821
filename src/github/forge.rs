//! Maps each [`Forge`] method to a request on the project's repository.

use async_trait::async_trait;

use super::{GitHubClient, GitHubRepository, pull_request_body::format_title_and_body};
use crate::{
    domain::{
        BranchName, Checkout, Feedback, Issue, IssueNumber, IssueState, LabelledIssue, Project, PullRequest,
        PullRequestDraft,
    },
    ports::{Forge, ForgeError, ForgeResult},
};

/// Without a token, GitHub allows 60 requests an hour and counts 304 responses too.
const POLLS_PER_ANONYMOUS_REQUEST: u32 = 15;

impl GitHubClient {
    /// Returns a client for the poller's requests. Without a token, it answers most of them from the cache.
    fn get_polling_repository<'a>(&'a self, project: &'a Project) -> ForgeResult<GitHubRepository<'a>> {
        let poll_count = if self.config.token.is_some() { 0 } else { POLLS_PER_ANONYMOUS_REQUEST };
        Ok(GitHubRepository { max_age: self.config.poll_interval * poll_count, ..self.get_repository(project)? })
    }
}

#[async_trait]
impl Forge for GitHubClient {
    async fn fetch_issue(&self, project: &Project, number: IssueNumber) -> ForgeResult<Issue> {
        self.get_repository(project)?.fetch_issue(number).await
    }

    async fn list_open_issues(&self, project: &Project) -> ForgeResult<Vec<(IssueNumber, String)>> {
        self.get_repository(project)?.list_open_issues().await
    }

    async fn fetch_base_branch_name(&self, project: &Project, pull_request: IssueNumber) -> ForgeResult<BranchName> {
        let pull = self.get_repository(project)?.fetch_pull_request(pull_request).await?;
        BranchName::parse(&pull.base.name).map_err(ForgeError::new)
    }

    async fn create_or_update_pull_request(
        &self,
        project: &Project,
        checkout: &Checkout,
        draft: &PullRequestDraft,
        thread_link: Option<&str>,
    ) -> ForgeResult<(IssueNumber, String)> {
        let (title, body) = format_title_and_body(draft, thread_link);
        self.get_repository(project)?
            .create_or_update_pull_request(&checkout.branch, checkout.base.as_ref(), &title, &body)
            .await
    }

    async fn list_labelled_issues(&self, project: &Project, label: &str) -> ForgeResult<Vec<LabelledIssue>> {
        self.get_polling_repository(project)?.list_labelled_issues(label).await
    }

    async fn fetch_issue_state(&self, project: &Project, number: IssueNumber) -> ForgeResult<IssueState> {
        self.get_polling_repository(project)?.fetch_issue_state(number).await
    }

    async fn fetch_feedback(&self, project: &Project, pull_request: &PullRequest) -> ForgeResult<Vec<Feedback>> {
        self.get_polling_repository(project)?.fetch_feedback(pull_request).await
    }
}
