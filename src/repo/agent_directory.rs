//! The directories of an agent in a task: the clone that it works in, and its own home directory.

use std::path::PathBuf;

use super::{dependencies::link_missing_files, project_clone::ProjectClone, task_clone::TaskClone};
use crate::{
    domain::{Agent, CheckoutPhase, CheckoutUsage, ExecutionTarget, Mount},
    launcher::get_command_home,
    ports::{CommandControl, RepoResult, WorkingDirectory},
};

impl TaskClone<'_> {
    /// Returns the parent of the home directories of the task's agents.
    pub fn get_agent_homes(&self) -> PathBuf {
        self.runner.launcher.get_work_directory(&self.project.id).join("homes").join(self.checkout.thread.to_string())
    }

    pub async fn prepare_agent_directory(
        &self,
        agent: &Agent,
        usage: &CheckoutUsage,
        control: &CommandControl,
    ) -> RepoResult<(WorkingDirectory, Option<String>)> {
        let notice = match usage {
            CheckoutUsage::Build | CheckoutUsage::ReviewWorkingTree => self.restore_dependencies(control).await?,
            CheckoutUsage::Read | CheckoutUsage::ReviewCommit(_) => None,
        };
        let clone = self.prepare_clone_for(usage, control).await?;
        let has_mounts =
            self.service.launchers.get_launcher(&agent.runtime).get_mount_point(&self.project.id).is_some();
        let source = clone.get_path();
        let project_files = if has_mounts { clone.runner.directory.clone() } else { source.clone() };
        // Agents run the hooks and plug-ins configured in their working directory, so an untrusted checkout is read
        // from a sibling directory.
        let untrusted_cwd = (!self.checkout.can_run_commands).then(|| self.get_untrusted_cwd());
        let mounts =
            [Some(Mount { source, destination: project_files.clone() }), untrusted_cwd.clone().map(Mount::from_path)];

        // An agent with read-only access gets another home, in which it cannot plant settings for one with write access.
        let access = if *usage == CheckoutUsage::Read { "read" } else { "write" };
        let home_name = format!("{}.{}.{access}", agent.id, agent.runtime).replace('/', "-");
        let target = ExecutionTarget {
            runtime: agent.runtime.clone(),
            mounts: mounts.into_iter().flatten().collect(),
            home: Some(self.get_agent_homes().join(&home_name)),
            generation: self.service.get_generation(&clone.get_path()),
            ..clone.runner.execution_target.clone()
        };
        // The agent's commands get what `setup` and the check left in their home directory. The agent does not.
        let (marker, clone_home) = (clone.get_state_path(format!("{home_name}.commands")), clone.get_home());
        if let Some(command_home) = target.home.as_deref().map(get_command_home)
            && has_mounts
            && *usage != CheckoutUsage::Read
            && clone_home.is_dir()
            && !marker.exists()
        {
            link_missing_files(clone_home, command_home, vec![PathBuf::new()]).await?;
            clone.open_storage().create_directories(&[&marker]).await?;
        }
        Ok((
            WorkingDirectory { target, cwd: untrusted_cwd.unwrap_or_else(|| project_files.clone()), project_files },
            notice,
        ))
    }

    async fn prepare_clone_for(&self, usage: &CheckoutUsage, control: &CommandControl) -> RepoResult<ProjectClone<'_>> {
        let clone = self.to_project_clone();
        match usage {
            CheckoutUsage::Read | CheckoutUsage::Build => Ok(clone),
            CheckoutUsage::ReviewCommit(commit) => self.prepare_review_copy(commit, control).await,
            CheckoutUsage::ReviewWorkingTree => {
                control.report_phase(CheckoutPhase::Copying);
                let copy = clone.with_path(self.open_check_copy().await?.get_path());
                control.run_until_cancelled(copy.copy_from(&clone)).await.map(|()| copy)
            }
        }
    }
}
