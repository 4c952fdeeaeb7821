//! A clone in which `setup` and `check` run: a snapshot, a task's checkout or a check copy.
//!
//! A clone at `PATH` has two siblings. `PATH.home` is the home directory of its sandboxed commands, and `PATH.state` has
//! markers that those commands cannot access.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    RepoService, commands, copied_files,
    remote::Remote,
    repository::Repository,
    script_runner::{Script, ScriptRunner},
    storage::{self, Storage},
    transfer,
};
use crate::{
    domain::{CheckoutPhase, CommandRun, Commit, ExecutionTarget, Mount, NetworkMode, Project},
    ports::{CommandControl, RepoResult},
};

/// Exists in every new clone. It is deleted when a task's checkout is ready, so a clone that has it contains no work.
pub const UNPREPARED_MARKER: &str = ".git/threadcrew-unprepared";
const CHECK_OUT_COMMIT: Script =
    Script { purpose: "create the checkout", source: include_str!("scripts/check_out_commit.sh") };
const INIT_SUBMODULES: Script =
    Script { purpose: "fetch the submodules", source: include_str!("scripts/init_submodules.sh") };

/// The commit to check out, and the base branch that git commands in the clone can compare it with.
#[derive(Clone)]
pub struct Revision {
    pub commit: Commit,
    pub base_name: String,
    pub base_tip: Commit,
}

impl Revision {
    pub fn from_base(base_name: &str, base_tip: &Commit) -> Self {
        Revision { commit: base_tip.clone(), base_name: base_name.to_owned(), base_tip: base_tip.clone() }
    }
}

#[derive(Clone)]
pub struct ProjectClone<'a> {
    pub service: &'a RepoService,
    pub project: &'a Project,
    pub repository: Arc<Repository>,
    pub runner: ScriptRunner<'a>,
}

impl<'a> ProjectClone<'a> {
    /// Returns the clone at `path` that has the same launcher and branch.
    pub fn with_path(&self, path: PathBuf) -> ProjectClone<'a> {
        let runner = self.service.create_clone_runner(&self.runner.execution_target, path, self.runner.branch);
        ProjectClone { runner, ..self.clone() }
    }

    pub fn get_path(&self) -> PathBuf {
        self.runner.get_source_path()
    }

    pub fn get_home(&self) -> PathBuf {
        self.get_path().with_added_extension("home")
    }

    pub fn get_state_path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.get_path().with_added_extension("state").join(name)
    }

    pub fn open_storage(&self) -> Storage<'a> {
        Storage::new(self.service, &self.runner.execution_target)
    }

    /// Returns true if commands access the clone at the launcher's mount point, so that it can be copied or moved.
    pub fn is_relocatable(&self) -> bool {
        self.runner.launcher.get_mount_point(&self.project.id).is_some()
    }

    /// Returns true if the clone's commands can reach ports of this machine, which they share with other clones.
    pub fn can_reach_host_ports(&self) -> bool {
        let is_isolated = self.is_relocatable() && self.project.network == NetworkMode::Restricted;
        !self.runner.launcher.is_remote() && !(is_isolated && self.project.host_ports.is_empty())
    }

    /// Removes the clone and its siblings, if they exist.
    pub async fn discard_files(&self) -> RepoResult<()> {
        let path = self.get_path();
        self.service.generations.lock().remove(&path);
        let [state, home, staging] = ["state", "home", "new"].map(|extension| path.with_added_extension(extension));
        self.open_storage().discard_directories(&[state, path, home, staging]).await
    }

    /// Replaces the clone with a new one that has only the tracked files of `revision`, without submodules.
    pub async fn create_clone(&self, revision: &Revision) -> RepoResult<()> {
        self.discard_files().await?;
        let (storage, path) = (self.open_storage(), self.get_path());
        if self.is_relocatable() {
            storage.create_directories(&[&self.get_home()]).await?;
        }
        storage.create_with_marker(&path.with_added_extension("new"), &path, UNPREPARED_MARKER.as_ref()).await?;
        self.check_out_revision(revision).await
    }

    /// Replaces the clone and its home directory with a copy of those of `source`.
    pub async fn copy_from(&self, source: &ProjectClone<'_>) -> RepoResult<()> {
        self.discard_files().await?;
        let (storage, staging) = (self.open_storage(), self.get_path().with_added_extension("new"));
        let copy_home = async {
            match source.is_relocatable() {
                true => storage.copy_directory(&source.get_home(), &self.get_home()).await,
                false => Ok(()),
            }
        };
        // The copy runs where the commands of `source` do, because one of them may be replacing a directory with a symlink.
        let mut runner = source.runner.clone();
        runner.execution_target.mounts.push(Mount::from_path(staging.clone()));
        storage.create_directories(&[&staging]).await?;
        let source_files = runner.directory.join(".");
        tokio::try_join!(storage::copy_directory(&runner, &source_files, &staging), copy_home)?;
        storage.move_directory(&staging, &self.get_path()).await
    }

    /// Replaces the clone and its home directory by moving those of `source`, which must be relocatable.
    pub async fn move_from(&self, source: &ProjectClone<'_>) -> RepoResult<()> {
        self.discard_files().await?;
        let storage = self.open_storage();
        storage.move_directory(&source.get_home(), &self.get_home()).await?;
        storage.move_directory(&source.get_path(), &self.get_path()).await
    }

    /// Points the clone's branch at `revision`, and writes only the tracked files that differ.
    pub async fn check_out_revision(&self, revision: &Revision) -> RepoResult<()> {
        let remote = Remote::from_repository(&self.repository, self.project, &self.service.github_config).await?;
        let [git_directory, shallow_commits] = transfer::build_alternates_arguments(&self.repository, &self.runner);
        let arguments = [
            &git_directory,
            &shallow_commits,
            &revision.commit.0,
            &revision.base_tip.0,
            &revision.base_name,
            &remote.get_sanitized_url(),
            &remote.git_config.user_name,
            &remote.git_config.user_email,
        ];
        let (arguments, commits) = (arguments.map(String::as_str), [&revision.commit, &revision.base_tip]);
        transfer::run_script_with_commits(&self.repository, &self.runner, CHECK_OUT_COMMIT, &arguments, &commits, None)
            .await?;
        Ok(())
    }

    /// Initializes the submodules and copies the `copy` files.
    pub async fn populate_clone(&self) -> RepoResult<()> {
        let [git_directory, _] = transfer::build_alternates_arguments(&self.repository, &self.runner);
        self.runner.run_script(INIT_SUBMODULES, &[&git_directory]).await?;
        copied_files::copy_into_clone(self.project, &self.repository, &self.runner, &self.service.redactor).await
    }

    /// Runs `setup`, if the project has one. Returns the run if it failed.
    pub async fn run_setup(&self, control: &CommandControl) -> RepoResult<Option<CommandRun>> {
        let Some(setup) = &self.project.setup else { return Ok(None) };
        control.report_phase(CheckoutPhase::RunningSetup);
        Ok(Some(self.run_command(setup, &[], control).await?).filter(|run| !run.passed))
    }

    pub async fn run_check(&self, check: &str, control: &CommandControl) -> RepoResult<CommandRun> {
        control.report_phase(CheckoutPhase::RunningCheck);
        // HTTP mocks for Node.js, such as nock, miss a request that the built-in clients send to a proxy.
        self.run_command(check, &[("NODE_USE_ENV_PROXY", "0")], control).await
    }

    /// The runtime's `command_env` overrides `default_env`.
    async fn run_command(
        &self,
        command: &str,
        default_env: &[(&str, &str)],
        control: &CommandControl,
    ) -> RepoResult<CommandRun> {
        let execution_target = ExecutionTarget { home: Some(self.get_home()), ..self.runner.execution_target.clone() };
        let runtime = self.service.runtimes.get(&execution_target.runtime);
        let mut env =
            BTreeMap::from_iter(default_env.iter().map(|(name, value)| (name.to_string(), value.to_string())));
        env.extend(runtime.into_iter().flat_map(|runtime| runtime.command_env.clone()));
        let runner = ScriptRunner { execution_target, ..self.runner.clone() };
        commands::run_command(&runner, &self.service.launchers.monitor, env, command, control).await
    }
}
