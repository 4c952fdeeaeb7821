//! Read-only diagnostics for the GitHub token.

use std::time::Duration;

use serde::{Deserialize, de::IgnoredAny};

use super::{GitHubClient, GitHubRepository};
use crate::{
    config::GitHubConfig,
    ports::{ForgeError, ForgeResult},
};

#[derive(Clone, Deserialize)]
struct RepositoryResponse {
    /// The permissions of the token's account. Absent for an unauthenticated request.
    permissions: Option<Permissions>,
}

#[derive(Clone, Deserialize)]
struct Permissions {
    push: bool,
}

/// Verifies that the token can read repository `name` (`owner/repo`) and its issues, and that its account can push.
pub async fn check_github_access(config: GitHubConfig, name: &str) -> ForgeResult<()> {
    let repository = GitHubRepository { github: &GitHubClient::new(config), name, max_age: Duration::ZERO };
    let (details, issues) = tokio::join!(
        repository.get_resource::<RepositoryResponse>(""),
        repository.get_resource::<IgnoredAny>("/issues?per_page=1")
    );
    let details =
        details.map_err(|error| repository.explain_error(error, &format!("read {name}"), "Contents: write"))?;
    issues.map_err(|error| repository.explain_error(error, "read the issues", "Issues: read"))?;
    if details.permissions.is_some_and(|permissions| !permissions.push) {
        return Err(ForgeError::new(format!("GITHUB_TOKEN's account may not push to {name}; give it write access")));
    }
    Ok(())
}
