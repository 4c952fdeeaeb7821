//! The port for project repositories and task checkouts. Every call is safe to repeat after a crash at any point.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::ForgeError;
use crate::domain::{
    Agent, BranchName, Checkout, CheckoutPhase, CheckoutUsage, CommandRun, Commit, CommitSummary, DiskUsage,
    ExecutionTarget, File, IssueNumber, Project, Settings, TaskBase, ThreadId,
};

/// The directories of a session. The paths are valid inside the launcher's execution environment.
#[derive(Clone, Debug, PartialEq)]
pub struct WorkingDirectory {
    pub target: ExecutionTarget,
    /// Unique among the sessions of one agent.
    pub cwd: PathBuf,
    /// The checkout or its copy for a task; otherwise a shared copy of the project's tracked files.
    pub project_files: PathBuf,
}

impl WorkingDirectory {
    /// Returns the target for threadcrew's own commands in these directories. It lacks the agent's home directory, which
    /// a symlink in them could lead to.
    pub fn to_command_target(&self) -> ExecutionTarget {
        ExecutionTarget { home: None, ..self.target.clone() }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct RepoError {
    /// A user-facing error message with the cause and the fix. It contains no token.
    pub message: String,
    /// The tail of the failed command's output, or empty.
    pub output: String,
    /// The retry delay for a transient error, such as a rate limit, an outage or a pending pod.
    pub retry_after: Option<Duration>,
}

impl RepoError {
    pub fn new(message: impl Into<String>) -> Self {
        RepoError { message: message.into(), output: String::new(), retry_after: None }
    }
}

/// A checkout operation fails if a forge request that it includes fails.
impl From<ForgeError> for RepoError {
    fn from(ForgeError { message, retry_after }: ForgeError) -> Self {
        RepoError { message, output: String::new(), retry_after }
    }
}

pub type RepoResult<T> = Result<T, RepoError>;

/// GitHub rejects a push that contains a larger file.
pub const MAX_COMMITTED_FILE_BYTES: u64 = 100 << 20;

/// A new file that was left out of the commits because it exceeds [`MAX_COMMITTED_FILE_BYTES`].
#[derive(Clone, Debug, PartialEq)]
pub struct OversizedFile {
    pub path: String,
    /// False if only an earlier commit had the oversized content.
    pub is_in_working_tree: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct CommitOutcome {
    pub summary: CommitSummary,
    pub oversized_files: Vec<OversizedFile>,
}

impl CommitOutcome {
    /// Returns a user-facing sentence that names `oversized_files`, or `None` if there are none.
    pub fn describe_oversized_files(&self) -> Option<String> {
        let describe_file = |file: &OversizedFile| match file.is_in_working_tree {
            true => format!("`{}` (still in the checkout)", file.path),
            false => format!("`{}` (only in earlier commits, which are now squashed)", file.path),
        };
        let files: Vec<_> = self.oversized_files.iter().map(describe_file).collect();
        let limit_mib = MAX_COMMITTED_FILE_BYTES >> 20;
        (!files.is_empty())
            .then(|| format!("Files over {limit_mib} MiB were left out of the branch: {}.", files.join(", ")))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CheckOutcome {
    /// The run of `setup` if that failed, otherwise of the check. Its duration includes all waiting and preparation.
    pub run: CommandRun,
    /// The same for the commit's merge base, if both failed.
    pub baseline: Option<CommandRun>,
}

/// The branch that a pull request is to be merged into.
#[derive(Clone, Debug)]
pub struct PullRequestBase {
    pub pull_request: IssueNumber,
    pub branch: BranchName,
}

/// Resolves to the base of a new clone, or to `None` for `Checkout::base`. It may send a request, so it is awaited
/// only if the clone is missing.
pub type BaseLookup<'a> = BoxFuture<'a, RepoResult<Option<PullRequestBase>>>;

/// Limits a project's `setup` or `check` command and receives the operation's phase. On timeout or cancellation, all of
/// the command's processes are terminated.
#[derive(Clone, Debug)]
pub struct CommandControl {
    pub timeout: Option<Duration>,
    pub cancellation: CancellationToken,
    pub phase: watch::Sender<Option<CheckoutPhase>>,
}

impl CommandControl {
    /// Shows `phase` to users until the next phase is reported or the operation ends. Never blocks.
    pub fn report_phase(&self, phase: CheckoutPhase) {
        self.phase.send_replace(Some(phase));
    }

    /// Awaits `operation`, or drops it and fails when `cancellation` fires.
    pub async fn run_until_cancelled<T>(&self, operation: impl Future<Output = RepoResult<T>>) -> RepoResult<T> {
        let result = self.cancellation.run_until_cancelled(operation).await;
        result.unwrap_or_else(|| Err(RepoError::new("the operation was cancelled")))
    }
}

#[async_trait]
pub trait Checkouts: Send + Sync {
    /// Returns the base of a new task: `requested_branch`, else the project's. Fails if the branch does not exist, or if
    /// task checkouts cannot be cloned from `project`.
    async fn resolve_base(&self, project: &Project, requested_branch: Option<&BranchName>) -> RepoResult<TaskBase>;

    /// Creates a clone with the `copy` files and the output of `setup`, unless one exists. An existing branch is reused.
    /// Returns an optional notice to post in the thread.
    async fn prepare_checkout(
        &self,
        project: &Project,
        checkout: &Checkout,
        base_lookup: BaseLookup<'_>,
        control: &CommandControl,
    ) -> RepoResult<Option<String>>;

    /// Prepares `checkout` again if it was deleted or only partially prepared. Otherwise this is a cheap no-op.
    async fn restore_checkout(
        &self,
        project: &Project,
        checkout: &Checkout,
        base_lookup: BaseLookup<'_>,
        control: &CommandControl,
    ) -> RepoResult<Option<String>>;

    /// Returns the directory of `agent` for one turn in a prepared `checkout`. Restores what `release_files` deleted,
    /// and returns a notice for the thread if that fails.
    async fn prepare_task_directory(
        &self,
        project: &Project,
        checkout: &Checkout,
        agent: &Agent,
        usage: &CheckoutUsage,
        control: &CommandControl,
    ) -> RepoResult<(WorkingDirectory, Option<String>)>;

    /// Returns the directory of `agent` in a conversation. `audience` is that of [`TurnSpec`](crate::domain::TurnSpec).
    async fn prepare_read_only_directory(
        &self,
        project: &Project,
        thread: ThreadId,
        agent: &Agent,
        audience: Option<&str>,
    ) -> RepoResult<WorkingDirectory>;

    /// Returns true if the files differ from `baseline`, or from the branch's base if it is `None`.
    async fn has_changes(&self, checkout: &Checkout, baseline: Option<&Commit>) -> RepoResult<bool>;

    /// Commits uncommitted changes and stores the branch in the project's repository, without oversized files.
    async fn commit_changes(&self, project: &Project, checkout: &Checkout, message: &str) -> RepoResult<CommitOutcome>;

    /// Returns a failed run if `summary.commit` has conflict markers, or omits work in a nested repository.
    async fn validate_commit(
        &self,
        project: &Project,
        checkout: &Checkout,
        summary: &CommitSummary,
    ) -> RepoResult<Option<CommandRun>>;

    /// Runs the check on `summary.commit` in a clone that no agent has modified. Returns `None` if the project has no
    /// check command.
    async fn run_check(
        &self,
        project: &Project,
        checkout: &Checkout,
        summary: &CommitSummary,
        control: &CommandControl,
    ) -> RepoResult<Option<CheckOutcome>>;

    /// Applies users' commits and resets on the branch, locally or on the remote, and fetches `base`, or
    /// `checkout.base` if it is `None`. The base is merged if `should_merge_base` is set, or if it conflicts with a pushed
    /// branch.
    async fn sync_branch(
        &self,
        project: &Project,
        checkout: &Checkout,
        base: Option<PullRequestBase>,
        should_merge_base: bool,
    ) -> RepoResult<()>;

    /// Pushes `commit` to the task's branch on the remote, unless its history contains a secret. Never force-pushes.
    async fn push_commit(&self, project: &Project, checkout: &Checkout, commit: &Commit) -> RepoResult<()>;

    /// Deletes the files of a completed task that can be recreated: its check copy, ignored files and caches.
    async fn release_files(&self, project: &Project, checkout: &Checkout) -> RepoResult<()>;

    /// Commits uncommitted changes, then deletes the clone. The clone is kept if its changes cannot be saved.
    async fn remove_checkout(&self, project: &Project, checkout: &Checkout, message: &str) -> RepoResult<()>;

    /// Returns all of the task's changes, committed or not, as a patch. Works even if the clone was deleted.
    async fn create_diff(&self, project: &Project, checkout: &Checkout, with_binary: bool) -> RepoResult<String>;

    /// Reads a file for `share_file`. `path` must be inside `working_directory.project_files`, and not in `copy` or
    /// `.git`.
    async fn read_file(&self, project: &Project, working_directory: &WorkingDirectory, path: &Path)
    -> RepoResult<File>;

    /// Writes `file` where the session can read it and git does not commit it. Returns its path.
    async fn write_attachment(&self, working_directory: &WorkingDirectory, file: File) -> RepoResult<PathBuf>;

    /// Measures the projects' work directories on this host. Walks every directory, so it can be slow.
    async fn measure_disk_usage(&self, settings: &Settings) -> DiskUsage;
}
