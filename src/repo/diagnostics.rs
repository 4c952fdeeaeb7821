//! Project diagnostics for `doctor`. The service may be using the same repository concurrently.

use std::{collections::BTreeSet, path::Path, time::Duration};

use super::{
    RepoService,
    commands::build_setup_error,
    project_clone::Revision,
    remote::Remote,
    repository::Repository,
    snapshot::{Snapshot, create_clean_clone, is_snapshot_supported},
    storage::Storage,
};
use crate::{
    config::MIN_HOST_PORT,
    domain::{BranchName, CommandRun, ExecutionTarget, NetworkMode, Project, ThreadId},
    launcher::list_loopback_listeners,
    ports::{CommandControl, RepoResult},
};

/// Cannot collide with a task branch, whose name starts with the task number.
const DRY_RUN_BRANCH: &str = "threadcrew/doctor";

pub struct DryRun {
    pub check: Option<CommandRun>,
    /// The time that a copy of the snapshot takes, and its size in bytes. `None` if the project has no snapshot.
    pub copy_cost: Option<(Duration, u64)>,
}

impl RepoService {
    /// Returns the branch that a task without its own `base` would start from, and whether `origin` responded that it
    /// has no such branch.
    pub async fn inspect_base(&self, project: &Project) -> RepoResult<(BranchName, bool)> {
        let repository = Repository::open(project).await?;
        let remote = Remote::from_repository(&repository, project, &self.github_config).await?;
        let branch = remote.resolve_base(None).await?.branch;
        let is_missing_on_origin = remote.is_configured() && matches!(remote.has_branch(&branch).await, Ok(false));
        Ok((branch, is_missing_on_origin))
    }

    /// Tests fetch access to `origin`, and push access if the project opens pull requests. Returns false if there is no
    /// remote.
    pub async fn verify_origin_access(&self, project: &Project) -> RepoResult<bool> {
        let repository = Repository::open(project).await?;
        Remote::from_repository(&repository, project, &self.github_config).await?.verify_access(DRY_RUN_BRANCH).await
    }

    /// Runs `setup` and `check` on the project's base as the service would, in a directory that is deleted afterwards.
    pub async fn run_setup_and_check(&self, project: &Project, control: &CommandControl) -> RepoResult<DryRun> {
        // `get_repository` would delete the lock files of a running service.
        self.repositories.lock().await.insert(project.path.clone(), Repository::open(project).await?.into());
        // Thread ids start at 1, so id 0 is unused.
        let storage = Storage::new(self, &ExecutionTarget::new(&project.id, &self.check_runtime, ThreadId::default()));
        let directory =
            [self.launchers.get_launcher(&self.check_runtime).get_work_directory(&project.id).join("doctor")];
        // Removes what an interrupted dry run left.
        storage.discard_directories(&directory).await?;
        let result = self.run_in_directory(project, &directory[0], control).await;
        storage.discard_directories(&directory).await?;
        self.wait_for_background_tasks().await;
        result
    }

    /// Repeats the dry run, and returns the ports that it tried to connect to, that are closed to the sandbox, and that
    /// have a listener on this machine. Only a repetition can watch them, because commands then cannot listen on them.
    pub async fn find_missing_host_ports(&self, project: &Project, control: &CommandControl) -> BTreeSet<u16> {
        let mut ports = list_loopback_listeners();
        ports.retain(|port| *port >= MIN_HOST_PORT && !project.host_ports.contains(port));
        if ports.is_empty() || project.network == NetworkMode::Open || !is_snapshot_supported(self, project) {
            return BTreeSet::new();
        }
        self.launchers.network.detect_contacted_ports(ports, self.run_setup_and_check(project, control)).await
    }

    async fn run_in_directory(
        &self,
        project: &Project,
        directory: &Path,
        control: &CommandControl,
    ) -> RepoResult<DryRun> {
        let repository = self.get_repository(project).await?;
        let base =
            Remote::from_repository(&repository, project, &self.github_config).await?.fetch_project_base().await?;
        let revision = Revision::from_base(&base.name, &base.tip);
        if is_snapshot_supported(self, project) {
            let snapshot = Snapshot::open_directory(self, project, directory.to_owned()).await?;
            snapshot.refresh_snapshot(&revision, control).await?;
            let check = snapshot.run_missing_baseline(snapshot.register_baseline(), control).await?;
            return Ok(DryRun { check, copy_cost: Some(snapshot.measure_copy(control).await?) });
        }
        let mut clone =
            self.open_check_clone(project, ThreadId::default(), directory.join("clone"), DRY_RUN_BRANCH).await?;
        clone.runner.execution_target.is_base_code = true;
        if let Some(run) = create_clean_clone(&clone, &revision, None, control).await? {
            return Err(build_setup_error(run, &format!("on `{}`", base.name)));
        }
        let check = match &project.check {
            Some(check) => Some(clone.run_check(check, control).await?),
            None => None,
        };
        Ok(DryRun { check, copy_cost: None })
    }
}
