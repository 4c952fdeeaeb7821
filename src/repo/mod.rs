//! Checkouts, checks and pushes.
//!
//! git runs on the host only in a project's own repository (`git_command`). A task's clone is writable by the agent, so
//! it is accessed only through scripts that the launcher runs (`script_runner`). Commits move between the two as packs
//! (`transfer`). Task checkouts and check copies start from a project's `snapshot`.

mod agent_directory;
mod base_branch;
mod base_tracking;
mod caches;
mod check_slots;
mod checks;
mod clone_settings;
mod commands;
mod copied_files;
mod dependencies;
mod diagnostics;
mod diff;
mod disk;
mod files;
mod git_command;
mod oversized_files;
mod port;
mod preparation;
mod project_clone;
mod push;
mod read_only_tree;
mod remote;
mod removal;
mod repository;
mod script_failure;
mod script_runner;
mod snapshot;
mod startup;
mod state_record;
mod storage;
mod sync;
mod task_clone;
mod task_refs;
mod transfer;
mod validation;

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    path::{Path, PathBuf},
    sync::{Arc, Once, Weak},
    time::Duration,
};

use tokio::sync::Mutex;
use tokio_util::task::TaskTracker;

use self::{
    check_slots::CheckSlots, project_clone::ProjectClone, repository::Repository, script_runner::ScriptRunner,
    snapshot::SnapshotLocks, task_clone::TaskClone,
};
pub use self::{diagnostics::DryRun, state_record::StateRecord};
use crate::{
    config::{Config, GitHubConfig, Runtime},
    domain::{Checkout, Commit, ExecutionTarget, Mount, Project, ProjectId, Role, RuntimeId, ThreadId},
    launcher::Launchers,
    panic_safety,
    ports::{CommandControl, RepoResult},
    secrets::Redactor,
};

/// Implements [`Checkouts`](crate::ports::Checkouts) with git and the launchers.
pub struct RepoService {
    weak_self: Weak<RepoService>,
    launchers: Launchers,
    redactor: Redactor,
    /// The host and the token for git's fetches and pushes.
    github_config: GitHubConfig,
    repositories: Mutex<HashMap<PathBuf, Arc<Repository>>>,
    read_only_trees: read_only_tree::ReadOnlyTrees,
    runtimes: BTreeMap<RuntimeId, Runtime>,
    /// The runtime whose launcher and settings the snapshots and checks use.
    check_runtime: RuntimeId,
    check_timeout: Option<Duration>,
    check_slots: CheckSlots,
    /// The base commits on which a project's check is known to pass.
    passed_baselines: panic_safety::Mutex<HashSet<(ProjectId, Commit)>>,
    snapshot_locks: panic_safety::Mutex<HashMap<PathBuf, Arc<SnapshotLocks>>>,
    /// The [`ExecutionTarget::generation`] of each clone that an agent has worked in.
    generations: panic_safety::Mutex<HashMap<PathBuf, u64>>,
    /// The parent of the conversations' home directories.
    homes_directory: PathBuf,
    background_tasks: TaskTracker,
    /// Distinguishes this process's discarded directories from those of earlier processes.
    run_id: String,
    /// Checkouts created before a restart may contain secrets from these projects' `copy` files.
    projects: Vec<Project>,
    secrets_registered: Once,
    /// The ignore patterns that this process last installed in each clone.
    installed_patterns: panic_safety::Mutex<HashMap<PathBuf, Vec<u8>>>,
}

impl RepoService {
    pub fn new(config: &Config, launchers: Launchers, redactor: Redactor) -> Arc<Self> {
        Arc::new_cyclic(|weak_self| RepoService {
            weak_self: weak_self.clone(),
            check_runtime: select_check_runtime(config, &launchers),
            launchers,
            redactor,
            github_config: config.github.clone(),
            repositories: Mutex::default(),
            read_only_trees: read_only_tree::ReadOnlyTrees::default(),
            runtimes: config.runtimes.clone(),
            check_timeout: config.settings.limits.check_timeout,
            check_slots: CheckSlots::new(config.settings.limits.concurrent_checks),
            passed_baselines: Default::default(),
            snapshot_locks: Default::default(),
            generations: Default::default(),
            homes_directory: config.state_directory.join("homes"),
            background_tasks: TaskTracker::new(),
            run_id: format!("{:016x}", fastrand::u64(..)),
            projects: config.settings.projects.clone(),
            secrets_registered: Once::new(),
            installed_patterns: Default::default(),
        })
    }

    /// Waits until no snapshot is being built or copied, and every discarded directory is deleted.
    pub async fn wait_for_background_tasks(&self) {
        self.background_tasks.close();
        self.background_tasks.wait().await;
    }

    fn to_arc(&self) -> Arc<Self> {
        self.weak_self.upgrade().expect("`self` is borrowed, so its `Arc` is alive")
    }

    fn create_background_control(&self) -> CommandControl {
        CommandControl { timeout: self.check_timeout, cancellation: Default::default(), phase: Default::default() }
    }

    fn get_generation(&self, clone_path: &Path) -> u64 {
        *self.generations.lock().entry(clone_path.to_owned()).or_insert_with(|| fastrand::u64(..))
    }

    async fn get_repository(&self, project: &Project) -> RepoResult<Arc<Repository>> {
        let mut repositories = self.repositories.lock().await;
        if !repositories.contains_key(&project.path) {
            let repository = Repository::open(project).await?;
            repository.remove_stale_locks();
            repositories.insert(project.path.clone(), Arc::new(repository));
        }
        Ok(repositories[&project.path].clone())
    }

    fn get_work_directory(&self, execution_target: &ExecutionTarget) -> PathBuf {
        self.launchers.get_launcher(&execution_target.runtime).get_work_directory(&execution_target.project)
    }

    fn create_script_runner(&self, execution_target: &ExecutionTarget, directory: &Path) -> ScriptRunner<'_> {
        ScriptRunner {
            launcher: self.launchers.get_launcher(&execution_target.runtime),
            execution_target: ExecutionTarget { home: None, ..execution_target.clone() },
            directory: directory.to_owned(),
            branch: "",
        }
    }

    /// Returns a runner that can access only the clone at `path`, with the project, runtime and thread of `target`.
    fn create_clone_runner<'a>(&'a self, target: &ExecutionTarget, path: PathBuf, branch: &'a str) -> ScriptRunner<'a> {
        let mount_point = self.launchers.get_launcher(&target.runtime).get_mount_point(&target.project);
        let destination = mount_point.unwrap_or_else(|| path.clone());
        let mounts = vec![Mount { source: path, destination: destination.clone() }];
        ScriptRunner {
            branch,
            ..self.create_script_runner(&ExecutionTarget { mounts, ..target.clone() }, &destination)
        }
    }

    /// Returns the clone at `path`, whose commands run with `check_runtime`.
    async fn open_check_clone<'a>(
        &'a self,
        project: &'a Project,
        thread: ThreadId,
        path: PathBuf,
        branch: &'a str,
    ) -> RepoResult<ProjectClone<'a>> {
        let runner =
            self.create_clone_runner(&ExecutionTarget::new(&project.id, &self.check_runtime, thread), path, branch);
        Ok(ProjectClone { service: self, project, repository: self.get_repository(project).await?, runner })
    }

    /// Every access to a clone calls this, so the first call registers the projects' secrets with the redactor.
    fn create_checkout_runner<'a>(&'a self, checkout: &'a Checkout) -> ScriptRunner<'a> {
        self.secrets_registered.call_once(|| {
            self.projects.iter().for_each(|project| copied_files::register_secrets(project, &self.redactor))
        });
        // In the sandbox, `setup` has the same settings in a task's checkout as in the snapshot.
        let runtimes = [&checkout.runtime, &self.check_runtime];
        let runtime = if runtimes.iter().all(|id| self.launchers.is_sandboxed(id)) {
            &self.check_runtime
        } else {
            &checkout.runtime
        };
        let execution_target = ExecutionTarget::new(&checkout.project, runtime, checkout.thread);
        let directory = self.get_work_directory(&execution_target).join("tasks").join(checkout.thread.to_string());
        self.create_clone_runner(&execution_target, directory, &checkout.branch)
    }

    async fn open_task_clone<'a>(&'a self, project: &'a Project, checkout: &'a Checkout) -> RepoResult<TaskClone<'a>> {
        let repository = self.get_repository(project).await?;
        Ok(TaskClone { service: self, project, checkout, repository, runner: self.create_checkout_runner(checkout) })
    }
}

/// Returns the default runtime if an agent uses it, else that of the first builder. A sandboxed builder's runtime takes
/// precedence over an unsandboxed one, because the check runs that builder's code.
fn select_check_runtime(config: &Config, launchers: &Launchers) -> RuntimeId {
    let settings = &config.settings;
    let default_agents = settings.agents.iter().filter(|agent| config.runtimes[&agent.runtime].is_default);
    let agents = default_agents.chain(settings.filter_agents_by_role(Role::Builder));
    let agent = agents.min_by_key(|agent| !launchers.is_sandboxed(&agent.runtime));
    agent.unwrap_or(settings.get_lead()).runtime.clone()
}
