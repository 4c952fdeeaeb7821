//! Builds each project's snapshot when the service starts, and removes what earlier processes left.

use tracing::warn;

use super::{
    RepoService,
    project_clone::Revision,
    remote::Remote,
    snapshot::{Snapshot, is_snapshot_supported, remove_expired_snapshots},
    storage::Storage,
};
use crate::{
    domain::{ExecutionTarget, Project, ThreadId},
    ports::RepoResult,
};

impl RepoService {
    /// Returns at once. The caller must hold the state directory's lock.
    pub fn start_snapshot_builds(&self) {
        for project in self.projects.clone() {
            let (service, baseline) = (self.to_arc(), self.launchers.network.register_baseline(&project.id));
            self.background_tasks.spawn(async move {
                // Covers `setup`, and lasts until the baseline itself is registered.
                let _baseline = baseline;
                if let Err(error) = service.build_missing_snapshot(&project).await {
                    warn!(project = %project.id, "the snapshot was not built: {error}");
                }
            });
        }
    }

    async fn build_missing_snapshot(&self, project: &Project) -> RepoResult<()> {
        let target = ExecutionTarget::new(&project.id, &self.check_runtime, ThreadId::default());
        Storage::new(self, &target).delete_orphaned_trash();
        remove_expired_snapshots(self, project).await?;
        if !is_snapshot_supported(self, project) {
            return Ok(());
        }
        let repository = self.get_repository(project).await?;
        let remote = Remote::from_repository(&repository, project, &self.github_config).await?;
        let base = match remote.read_local_base(project.base.as_ref()).await {
            Ok(base) => base,
            Err(_) => remote.fetch_project_base().await?,
        };
        let Some(snapshot) = Snapshot::open(self, project, &base.name).await? else { return Ok(()) };
        if !snapshot.is_built().await {
            let tip = remote.fetch_project_base().await.ok().filter(|fetched| fetched.name == base.name);
            let revision = Revision::from_base(&base.name, &tip.map_or(base.tip, |fetched| fetched.tip));
            snapshot.refresh_snapshot(&revision, &self.create_background_control()).await?;
        }
        snapshot.start_background_work();
        Ok(())
    }
}
