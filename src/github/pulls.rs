//! Reads and opens pull requests.

use reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{GitHubRepository, error::GitHubError};
use crate::{
    domain::{BranchName, Commit, IssueNumber},
    ports::{ForgeError, ForgeResult},
};

#[derive(Clone, Deserialize)]
pub struct PullResponse {
    pub number: IssueNumber,
    pub html_url: String,
    pub head: PullBranch,
    pub base: PullBranch,
    /// `None` until GitHub has computed it.
    pub mergeable: Option<bool>,
}

#[derive(Clone, Deserialize)]
pub struct PullBranch {
    #[serde(rename = "ref")]
    pub name: String,
    pub sha: Commit,
    /// `None` if the fork was deleted.
    repo: Option<RepositoryName>,
}

#[derive(Clone, PartialEq, Deserialize)]
struct RepositoryName {
    full_name: String,
}

#[derive(Clone, Deserialize)]
struct RepositoryResponse {
    full_name: String,
    default_branch: String,
}

impl PullResponse {
    pub fn is_from_fork(&self) -> bool {
        self.head.repo.is_none() || self.head.repo != self.base.repo
    }
}

impl GitHubRepository<'_> {
    pub async fn fetch_pull_request(&self, number: IssueNumber) -> ForgeResult<PullResponse> {
        let pull = self.get_resource(&format!("/pulls/{number}")).await;
        pull.map_err(|error| self.explain_error(error, &format!("read PR #{number}"), "Pull requests: read"))
    }

    /// Opens a pull request from `branch` into `base`, or into the default branch if it is `None`. If `branch` has an open
    /// one, updates its body instead. Returns the number and URL.
    pub async fn create_or_update_pull_request(
        &self,
        branch: &str,
        base: Option<&BranchName>,
        title: &str,
        body: &str,
    ) -> ForgeResult<(IssueNumber, String)> {
        let explain_error = |error| self.explain_error(error, "open a pull request", "Pull requests: write");
        let repository: RepositoryResponse = self.get_resource("").await.map_err(explain_error)?;
        let base = base.map_or(repository.default_branch.as_str(), BranchName::as_str);
        // Searches by head only: a user may have changed the base, and GitHub would then accept a second pull request.
        let head = format!("{}:{branch}", repository.full_name.split('/').next().unwrap_or_default());
        let open_pulls =
            self.list_all_pages::<Vec<PullResponse>>("/pulls", &[("head", &head), ("state", "open")]).await;
        let response = match open_pulls.map_err(explain_error)?.pop() {
            Some(open_pull) => {
                self.send_json(Method::PATCH, &format!("/pulls/{}", open_pull.number), json!({ "body": body })).await
            }
            None => {
                let payload = json!({ "title": title, "body": body, "head": branch, "base": base });
                self.send_json(Method::POST, "/pulls", payload).await
            }
        };
        let pull: PullResponse = response.map_err(|error| match error {
            GitHubError::InvalidRequest(api_message) => {
                explain_validation_error(&api_message, branch, base, &repository.full_name)
            }
            error => explain_error(error),
        })?;
        Ok((pull.number, pull.html_url))
    }
}

fn explain_validation_error(api_message: &str, branch: &str, base: &str, full_name: &str) -> ForgeError {
    let fix = if api_message.contains("No commits between") {
        format!("`{base}` already contains these commits, so close the task with `done`")
    } else if api_message.contains("already exists") {
        "it was opened concurrently, so press Continue".to_owned()
    } else {
        format!("check that `origin` is {full_name}, and that `{branch}` there shares history with `{base}`")
    };
    ForgeError::new(format!("cannot open a pull request: GitHub returned \"{api_message}\"; {fix}"))
}
