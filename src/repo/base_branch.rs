//! Resolves the name and the tip of a base: the branch that work starts from and is merged into.

use tracing::{debug, warn};

use super::{remote::Remote, task_refs::format_branch_ref};
use crate::{
    domain::{
        BranchName, Commit, DEFAULT_BRANCH_NAMES, LOCAL_BASE_REF_PREFIX, TASK_BRANCH_PREFIX, TaskBase,
        UPSTREAM_REF_PREFIX, escape_branch_name,
    },
    ports::{RepoError, RepoResult},
};

const ORIGIN_HEAD_REF: &str = "refs/remotes/origin/HEAD";

pub struct BaseBranch {
    pub name: String,
    pub tip: Commit,
    /// Set if the fetch from `origin` failed, in which case `tip` may be stale.
    pub fetch_error: Option<RepoError>,
    /// `origin` responded, and has no such branch.
    pub is_missing_on_origin: bool,
}

/// The default branch according to the repository's own refs.
enum LocalDefault {
    OriginHead(BranchName),
    Inferred(RepoResult<BranchName>),
}

/// Returns the fetch destination for `branch`. The user's `origin/*` refs are never updated, because `git push
/// --force-with-lease` relies on them.
pub fn format_upstream_ref(branch: &BranchName) -> String {
    format!("{UPSTREAM_REF_PREFIX}{}", escape_branch_name(branch.as_str()))
}

impl Remote<'_> {
    /// Resolves `requested_branch`, else the project's `base`, else the default branch, and verifies that it exists.
    pub async fn resolve_base(&self, requested_branch: Option<&BranchName>) -> RepoResult<TaskBase> {
        let explicit_branch = requested_branch.or(self.project.base.as_ref());
        let base = match explicit_branch {
            Some(branch) => TaskBase { branch: branch.clone(), default_branch: self.read_default_branch().await.ok() },
            None => {
                let branch = self.resolve_default_branch().await?;
                TaskBase { default_branch: Some(branch.clone()), branch }
            }
        };
        let (branch, path) = (&base.branch, self.repository.path.display());
        if self.select_tip(branch, None).await?.is_some() {
            return Ok(base);
        }
        match self.has_branch(branch).await {
            Ok(true) => return Ok(base),
            // Without a commit on the default branch, the repository is empty, which is the cause to report.
            Err(error) if explicit_branch.is_some() => return Err(error),
            Ok(false) | Err(_) => {}
        }
        let locations = if self.is_configured() { format!("on origin or in {path}") } else { format!("in {path}") };
        let fix = match (requested_branch, explicit_branch) {
            (_, None) => return Err(self.build_no_commit_error(branch)),
            _ if branch.as_str().starts_with("origin/") => "omit `origin/`".to_owned(),
            (Some(_), _) => "correct `base`, or create the branch".to_owned(),
            (None, _) => format!("correct `base` under [projects.{}], or create the branch", self.project.id),
        };
        Err(RepoError::new(format!("there is no branch `{branch}` {locations}; {fix}")))
    }

    /// Returns the branch that `origin/HEAD` names, else the default branch of `origin`, else an inferred one.
    /// `origin/HEAD` is ignored if `origin` no longer has that branch, as after a rename.
    async fn resolve_default_branch(&self) -> RepoResult<BranchName> {
        match self.read_local_default().await? {
            LocalDefault::OriginHead(branch) => match self.query_default_branch().await {
                Some(origin_default)
                    if origin_default != branch && matches!(self.has_branch(&branch).await, Ok(false)) =>
                {
                    Ok(origin_default)
                }
                _ => Ok(branch),
            },
            LocalDefault::Inferred(branch) => self.query_default_branch().await.map_or(branch, Ok),
        }
    }

    /// Like [`Self::resolve_default_branch`], without network access.
    async fn read_default_branch(&self) -> RepoResult<BranchName> {
        match self.read_local_default().await? {
            LocalDefault::OriginHead(branch) => Ok(branch),
            LocalDefault::Inferred(branch) => self.repository.origin_default_branch.lock().clone().map_or(branch, Ok),
        }
    }

    async fn read_local_default(&self) -> RepoResult<LocalDefault> {
        let format = "--format=%(refname) %(symref:lstrip=3) %(HEAD)";
        let arguments = ["for-each-ref", format, "refs/heads", ORIGIN_HEAD_REF];
        let output = self.repository.build_git_command("list the branches", &arguments).run_to_string().await?;
        let refs: Vec<Vec<_>> = output.lines().map(|line| line.split(' ').collect()).collect();
        if let Some(fields) = refs.iter().find(|fields| fields[0] == ORIGIN_HEAD_REF)
            && let Ok(branch) = BranchName::parse(fields[1])
        {
            return Ok(LocalDefault::OriginHead(branch));
        }
        let local_branches =
            refs.iter().filter_map(|fields| Some((fields[0].strip_prefix("refs/heads/")?, fields[2] == "*")));
        let user_branches: Vec<_> = local_branches.filter(|(name, _)| !name.starts_with(TASK_BRANCH_PREFIX)).collect();
        let conventional_name =
            DEFAULT_BRANCH_NAMES.into_iter().find(|candidate| user_branches.iter().any(|(name, _)| name == candidate));
        let name = match (conventional_name, &user_branches[..]) {
            (Some(name), _) | (None, &[(name, _)]) => Some(name),
            (None, []) => Some(DEFAULT_BRANCH_NAMES[0]),
            (None, branches) => branches.iter().find(|(_, is_current)| *is_current).map(|(name, _)| *name),
        };
        Ok(LocalDefault::Inferred(name.and_then(|name| BranchName::parse(name).ok()).ok_or_else(|| {
            RepoError::new(format!(
                "cannot determine the default branch of {}; check out that branch, or set `base` under [projects.{}]",
                self.repository.path.display(),
                self.project.id
            ))
        })))
    }

    /// Fetches the project's `base`, or else its default branch.
    pub async fn fetch_project_base(&self) -> RepoResult<BaseBranch> {
        match &self.project.base {
            Some(branch) => self.fetch_base(branch).await,
            None => self.fetch_base(&self.resolve_default_branch().await?).await,
        }
    }

    /// Fetches a task's base. A task without a stored `branch` uses the default branch of `origin`, as its pull request
    /// does.
    pub async fn fetch_task_base(&self, branch: Option<&BranchName>) -> RepoResult<BaseBranch> {
        match branch {
            Some(branch) => self.fetch_base(branch).await,
            None if let Some(branch) = self.query_default_branch().await => self.fetch_base(&branch).await,
            None => self.fetch_base(&self.read_default_branch().await?).await,
        }
    }

    /// Fetches `branch`. Falls back to local refs if the fetch fails or `origin` has no such branch.
    pub async fn fetch_base(&self, branch: &BranchName) -> RepoResult<BaseBranch> {
        let fetch_result = match self.is_configured() {
            true => self.fetch_ref(&format_branch_ref(branch.as_str()), &format_upstream_ref(branch)).await,
            false => Ok(None),
        };
        let is_missing_on_origin = self.is_configured() && matches!(fetch_result, Ok(None));
        if is_missing_on_origin {
            self.repository.origin_default_branch.lock().take_if(|default_branch| default_branch == branch);
        }
        let fetch_error = fetch_result.clone().err();
        if let Some(error) = &fetch_error {
            warn!(project = %self.project.id, "{error}; falling back to local refs");
        }
        let was_fetched = matches!(fetch_result, Ok(Some(_)));
        let tip = self.select_tip(branch, fetch_result.unwrap_or(None)).await?;
        let tip = tip.ok_or_else(|| fetch_error.clone().unwrap_or_else(|| self.build_no_commit_error(branch)))?;
        if !was_fetched {
            let update = format!("update {LOCAL_BASE_REF_PREFIX}{} {tip}", escape_branch_name(branch.as_str()));
            // The ref's name matters, not its commit, so a conflict with a concurrent update is harmless.
            if let Err(error) = self.repository.update_refs(&[update]).await {
                debug!(project = %self.project.id, "cannot record the base `{branch}`: {error}");
            }
        }
        Ok(BaseBranch { name: branch.to_string(), tip, fetch_error, is_missing_on_origin })
    }

    /// Resolves `branch`, or the default branch if it is `None`, without network access.
    pub async fn read_local_base(&self, branch: Option<&BranchName>) -> RepoResult<BaseBranch> {
        let branch = match branch {
            Some(branch) => branch,
            None => &self.read_default_branch().await?,
        };
        let tip = self.select_tip(branch, None).await?.ok_or_else(|| self.build_no_commit_error(branch))?;
        Ok(BaseBranch { name: branch.to_string(), tip, fetch_error: None, is_missing_on_origin: false })
    }

    /// Selects the commit of `branch` to start from. Returns `None` if there is no `fetched_tip` and no local ref.
    async fn select_tip(&self, branch: &BranchName, fetched_tip: Option<Commit>) -> RepoResult<Option<Commit>> {
        // The user's unpushed commits must not be published in a pull request.
        if self.project.can_publish && fetched_tip.is_some() {
            return Ok(fetched_tip);
        }
        let [upstream_ref, tracking_ref, local_ref] =
            [format_upstream_ref(branch), format!("refs/remotes/origin/{branch}"), format_branch_ref(branch.as_str())];
        let arguments = ["for-each-ref", "--format=%(refname) %(objectname)", &upstream_ref, &tracking_ref, &local_ref];
        let output = self.repository.build_git_command("list the branches", &arguments).run_to_string().await?;
        let find_tip =
            |name: &str| output.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')).map(Commit::new);
        let upstream_tip = match fetched_tip {
            Some(tip) => Some(tip),
            None => self.select_newer_commit(find_tip(&upstream_ref), find_tip(&tracking_ref)).await,
        };
        let local_tip = find_tip(&local_ref).filter(|_| !self.project.can_publish || upstream_tip.is_none());
        Ok(self.select_newer_commit(upstream_tip, local_tip).await)
    }

    /// Returns `first`, unless it is `None` or `second` is its descendant.
    async fn select_newer_commit(&self, first: Option<Commit>, second: Option<Commit>) -> Option<Commit> {
        match (first, second) {
            (Some(first), Some(second)) if first != second && self.repository.has_ancestor(&second, &first).await => {
                Some(second)
            }
            (first, second) => first.or(second),
        }
    }

    fn build_no_commit_error(&self, branch: &BranchName) -> RepoError {
        RepoError::new(format!("{} has no commit on `{branch}`; create one first", self.repository.path.display()))
    }
}
