//! Implements the [`Forge`](crate::ports::Forge) port with the GitHub REST API.

mod checks;
mod client;
mod diagnostics;
mod error;
mod feedback;
mod forge;
mod issues;
mod pull_request_body;
mod pulls;

use std::time::Duration;

pub use client::GitHubClient;
pub use diagnostics::check_github_access;
use serde::Deserialize;

use crate::{
    domain::Project,
    ports::{ForgeError, ForgeResult},
};

/// API client for one GitHub repository.
struct GitHubRepository<'a> {
    github: &'a GitHubClient,
    /// `owner/repo`.
    name: &'a str,
    /// A cached response younger than this is returned without a request.
    max_age: Duration,
}

impl GitHubClient {
    fn get_repository<'a>(&'a self, project: &'a Project) -> ForgeResult<GitHubRepository<'a>> {
        let fix = format!(
            "give a task description instead, or set `github = \"owner/repo\"` under [projects.{}]",
            project.id
        );
        let name = project.github.as_deref();
        let name = name.ok_or_else(|| ForgeError::new(format!("`{}` has no GitHub repository; {fix}", project.id)))?;
        Ok(GitHubRepository { github: self, name, max_age: Duration::ZERO })
    }
}

#[derive(Clone, Deserialize)]
struct GitHubUser {
    login: String,
    #[serde(default, rename = "type")]
    kind: String,
}

/// Returns the login of `user`, or `ghost` for a deleted account, which the API returns as `null`.
fn get_login(user: Option<&GitHubUser>) -> &str {
    user.map_or("ghost", |user| &user.login)
}
