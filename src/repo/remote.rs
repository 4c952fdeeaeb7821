//! Fetches from and pushes to a project's `origin`.

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use tracing::warn;

use super::{
    git_command::GitCommand,
    repository::{GitConfig, Repository},
    task_refs::format_branch_ref,
};
use crate::{
    config::GitHubConfig,
    domain::{BranchName, Commit, Project, truncate_line},
    ports::{RepoError, RepoResult},
};

const FETCH_TIMEOUT: Duration = Duration::from_mins(2);
const PUSH_TIMEOUT: Duration = Duration::from_mins(10);
const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
const DRY_RUN_TIMEOUT: Duration = Duration::from_secs(30);
const OUTAGE_RETRY_DELAY: Duration = Duration::from_secs(30);
const OUTAGE_PATTERNS: [&str; 7] = [
    "Could not resolve host",
    "Failed to connect",
    "Connection refused",
    "Connection reset",
    "timed out",
    "returned error: 5",
    "returned error: 429",
];

pub struct Remote<'a> {
    pub repository: &'a Repository,
    pub project: &'a Project,
    pub git_config: GitConfig,
    /// `origin`, or else the project's GitHub URL. `None` if the repository has no remote.
    name_or_url: Option<String>,
    /// git configuration entries that authenticate with the GitHub token.
    auth_config: Vec<(String, String)>,
}

impl<'a> Remote<'a> {
    pub async fn from_repository(
        repository: &'a Repository,
        project: &'a Project,
        github: &GitHubConfig,
    ) -> RepoResult<Self> {
        let git_config = repository.read_git_config().await?;
        let github_url = github.api_url.trim_end_matches("/api/v3").replacen("://api.", "://", 1);
        let clone_url = project.github.as_ref().map(|repository_name| format!("{github_url}/{repository_name}.git"));
        let name_or_url = git_config.origin_url.as_ref().map(|_| "origin".to_owned()).or(clone_url);
        // git sends the header only to `github_url`. The empty value resets any header that is already configured.
        let auth_config = github.token.iter().flat_map(|token| {
            let header = format!(
                "Authorization: Basic {}",
                STANDARD.encode(format!("x-access-token:{}", token.expose_secret()))
            );
            let [reset_header, header] =
                [String::new(), header].map(|value| (format!("http.{github_url}/.extraHeader"), value));
            // Disables credential helpers: if the token were rejected, git would erase the user's stored credentials.
            [reset_header, header, (format!("credential.{github_url}.helper"), String::new())]
        });
        Ok(Remote { repository, project, git_config, name_or_url, auth_config: auth_config.collect() })
    }

    /// Returns the `origin` URL for use in a checkout: without credentials, and absolute if it is a relative path.
    pub fn get_sanitized_url(&self) -> String {
        let origin_url = self.git_config.origin_url.as_deref().unwrap_or_default();
        match reqwest::Url::parse(origin_url) {
            Ok(mut url) if url.scheme().starts_with("http") => {
                let _ = (url.set_username(""), url.set_password(None));
                url.into()
            }
            _ if origin_url.starts_with('.') => self.repository.path.join(origin_url).to_string_lossy().into_owned(),
            _ => origin_url.to_owned(),
        }
    }

    pub fn is_configured(&self) -> bool {
        self.name_or_url.is_some()
    }

    fn build_git_command(&self, purpose: &'static str, command: &[&str], refspec: &str) -> GitCommand {
        let name_or_url = self.name_or_url.as_deref().unwrap_or("origin");
        self.repository
            .build_git_command(purpose, &[command, &[name_or_url, refspec]].concat())
            .with_config_env(&self.auth_config)
    }

    /// Fetches `remote_ref` into `local_ref` and returns its commit, or `None` if the remote has no such ref.
    pub async fn fetch_ref(&self, remote_ref: &str, local_ref: &str) -> RepoResult<Option<Commit>> {
        let arguments = ["fetch", "-q", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--refmap="];
        let _fetch_guard = self.repository.fetch_lock.lock().await;
        match self
            .build_git_command("fetch from origin", &arguments, &format!("+{remote_ref}:{local_ref}"))
            .with_timeout(FETCH_TIMEOUT)
            .run_to_string()
            .await
        {
            Ok(_) => self.repository.resolve_commit(local_ref).await.map(Some),
            Err(error) if error.output.contains("couldn't find remote ref") => Ok(None),
            Err(error) => Err(classify_outage(error)),
        }
    }

    /// Pushes `commit` to `branch`. Never force-pushes.
    pub async fn push_commit(&self, commit: &Commit, branch: &str) -> RepoResult<()> {
        let arguments = ["push", "-q", "--no-verify", "--no-follow-tags", "--no-signed", "--recurse-submodules=no"];
        let result = self
            .build_git_command("push", &arguments, &format!("{commit}:{}", format_branch_ref(branch)))
            .with_timeout(PUSH_TIMEOUT)
            .run_to_string()
            .await;
        result.map(drop).map_err(|error| explain_push_error(classify_outage(error), branch))
    }

    /// Tests fetch access, and push access if the project opens pull requests, without changing either repository.
    /// Returns false if there is no remote.
    pub async fn verify_access(&self, branch: &str) -> RepoResult<bool> {
        if !self.is_configured() {
            return Ok(false);
        }
        self.build_git_command("fetch from origin", &["ls-remote"], "HEAD")
            .with_timeout(DRY_RUN_TIMEOUT)
            .run_to_string()
            .await?;
        if self.project.can_publish {
            // Any commit serves for a dry run, and the project's base may not have been fetched yet.
            let arguments = ["rev-list", "-1", "--all"];
            let commit = self.repository.build_git_command("find a commit", &arguments).run_to_string().await?;
            let refspec = format!("{}:{}", commit.trim(), format_branch_ref(branch));
            let push_command = self.build_git_command(
                "push",
                &["push", "--dry-run", "--no-verify", "--recurse-submodules=no"],
                &refspec,
            );
            push_command
                .with_timeout(DRY_RUN_TIMEOUT)
                .run_to_string()
                .await
                .map_err(|error| explain_push_error(error, branch))?;
        }
        Ok(true)
    }

    /// Returns false if the remote has no such branch, or if there is no remote.
    pub async fn has_branch(&self, branch: &BranchName) -> RepoResult<bool> {
        let branch_ref = format_branch_ref(branch.as_str());
        let output = self.list_remote_refs(&branch_ref).await?;
        Ok(output.lines().any(|line| line.split_once('\t').is_some_and(|(_, name)| name == branch_ref)))
    }

    /// Returns the branch that the remote's `HEAD` names, or `None` if it names none or is unreachable.
    pub async fn query_default_branch(&self) -> Option<BranchName> {
        if let Some(branch) = self.repository.origin_default_branch.lock().clone() {
            return Some(branch);
        }
        let output = self.list_remote_refs("HEAD").await;
        let output = output.inspect_err(|error| warn!(project = %self.project.id, "{error}")).ok()?;
        let name = output.lines().find_map(|line| line.strip_prefix("ref: refs/heads/")?.strip_suffix("\tHEAD"))?;
        Some(self.repository.origin_default_branch.lock().insert(BranchName::parse(name).ok()?).clone())
    }

    async fn list_remote_refs(&self, pattern: &str) -> RepoResult<String> {
        if !self.is_configured() {
            return Ok(String::new());
        }
        let command = self.build_git_command("list the branches of origin", &["ls-remote", "--symref"], pattern);
        command.with_timeout(QUERY_TIMEOUT).run_to_string().await.map_err(classify_outage)
    }
}

/// Sets `retry_after` if the output indicates an outage. It matches text because git has one exit code for all
/// failures.
fn classify_outage(error: RepoError) -> RepoError {
    let is_outage = OUTAGE_PATTERNS.iter().any(|pattern| error.output.contains(pattern));
    RepoError { retry_after: is_outage.then_some(OUTAGE_RETRY_DELAY), ..error }
}

fn explain_push_error(error: RepoError, branch: &str) -> RepoError {
    let output_contains = |text| error.output.contains(text);
    let message = if error.retry_after.is_some() {
        return error;
    } else if output_contains("(fetch first)") || output_contains("(non-fast-forward)") {
        format!("`{branch}` has other commits on GitHub; use `take`, then `continue`, to build on them")
    } else if output_contains("`workflow` scope") || output_contains("`workflows` permission") {
        "the work changes a GitHub workflow; give GITHUB_TOKEN the `workflow` scope".to_owned()
    } else if let Some((_, reason)) = error.output.split_once("[remote rejected]") {
        let reason = reason.lines().next().and_then(|line| line.split_once('(')).map_or("", |(_, reason)| reason);
        let reason = truncate_line(reason.trim_end_matches(')'), 100);
        format!("the push was rejected ({reason}); let the repository's rules accept `threadcrew/*` branches")
    } else {
        format!("{}; check that GITHUB_TOKEN, or this machine's SSH key, may write to the repository", error.message)
    };
    RepoError { message, ..error }
}
