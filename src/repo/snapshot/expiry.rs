//! Removes the snapshots of branches that tasks no longer start from.

use std::time::Duration;

use super::{Snapshot, get_snapshots_directory, is_snapshot_supported};
use crate::{
    domain::{Project, escape_branch_name},
    ports::RepoResult,
    repo::{RepoService, remote::Remote},
};

const MAX_IDLE_TIME: Duration = Duration::from_hours(7 * 24);

/// Removes the snapshots that are incomplete or have been idle for `MAX_IDLE_TIME`. That of the project's own base
/// is kept. Also removes what an interrupted update or baseline left.
pub async fn remove_expired_snapshots(service: &RepoService, project: &Project) -> RepoResult<()> {
    for entry in get_snapshots_directory(service, project).read_dir().into_iter().flatten().flatten() {
        let snapshot = Snapshot::open_directory(service, project, entry.path()).await?;
        let locks = &snapshot.locks;
        let (Ok(_baseline_guard), Ok(_update_guard), Ok(_files_guard)) =
            (locks.baseline.try_lock(), locks.update.try_lock(), locks.files.try_write())
        else {
            continue;
        };
        let is_project_base = async {
            let remote = Remote::from_repository(&snapshot.current.repository, project, &service.github_config).await?;
            RepoResult::Ok(
                entry.file_name() == *escape_branch_name(&remote.read_local_base(project.base.as_ref()).await?.name),
            )
        };
        let is_needed = snapshot.get_manifest_file().get_idle_time().is_some_and(|idle_time| idle_time < MAX_IDLE_TIME)
            || is_project_base.await.unwrap_or(false);
        if is_needed && is_snapshot_supported(service, project) {
            snapshot.get_sibling("next").discard_files().await?;
            snapshot.get_sibling("baseline").discard_files().await?;
        } else {
            snapshot.current.open_storage().discard_directories(&[entry.path()]).await?;
        }
    }
    Ok(())
}
