//! The launcher of a runtime that needs the sandbox on a machine that has none. It runs nothing.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use async_trait::async_trait;

use super::{CommandSpec, LaunchError, Launcher, Process, local::LocalLauncher, sandbox::SandboxUnavailable};
use crate::domain::{ExecutionTarget, ProjectId, RuntimeId};

pub struct UnavailableLauncher {
    pub error: LaunchError,
    pub local: Arc<LocalLauncher>,
}

impl UnavailableLauncher {
    pub fn build_error(runtime: &RuntimeId, reason: &SandboxUnavailable) -> LaunchError {
        LaunchError::Failed(format!(
            "{runtime} needs a sandbox, but {reason}. To run it without one, with access to all your files, \
             set launcher = \"local\" under [runtimes.{runtime}]"
        ))
    }
}

#[async_trait]
impl Launcher for UnavailableLauncher {
    fn get_work_directory(&self, project: &ProjectId) -> PathBuf {
        self.local.get_work_directory(project)
    }

    async fn spawn_process(&self, _target: &ExecutionTarget, _spec: CommandSpec) -> Result<Process, LaunchError> {
        Err(self.error.clone())
    }

    async fn resolve_path(&self, _target: &ExecutionTarget, _path: &Path) -> Option<PathBuf> {
        None
    }
}
