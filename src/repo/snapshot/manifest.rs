//! The description of a snapshot. It is written last and deleted first, so a snapshot without one is never used.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::inputs::SetupInputs;
use crate::{
    atomic_file::write_atomically_with,
    domain::Commit,
    ports::{RepoError, RepoResult},
    repo::project_clone::ProjectClone,
};

/// Changes at every boot. A snapshot's files are not flushed to disk, so a power failure can truncate them.
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    /// The result of [`compute_fingerprint`] when the snapshot was built.
    pub fingerprint: String,
    pub base_name: String,
    pub commit: Commit,
    pub inputs: SetupInputs,
    /// The size of the clone and its home directory.
    pub bytes: u64,
    /// The check has run on `commit`, and its caches are in the snapshot.
    pub has_baseline: bool,
}

pub struct ManifestFile(pub PathBuf);

impl ManifestFile {
    pub fn read_manifest(&self) -> Option<Manifest> {
        serde_json::from_slice(&fs::read(&self.0).ok()?).ok()
    }

    pub fn write_manifest(&self, manifest: &Manifest) -> RepoResult<()> {
        let write_file = || write_atomically_with(&self.0, &serde_json::to_vec(manifest)?, |_| Ok(())).map(drop);
        write_file().map_err(|error| self.build_error(&error))
    }

    pub fn delete_manifest(&self) -> RepoResult<()> {
        fs::remove_file(&self.0).map_err(|error| self.build_error(&error))
    }

    /// Restarts the time that [`Self::get_idle_time`] measures.
    pub fn record_use(&self) -> RepoResult<()> {
        fs::File::open(&self.0)
            .and_then(|file| file.set_modified(SystemTime::now()))
            .map_err(|error| self.build_error(&error))
    }

    pub fn get_idle_time(&self) -> Option<Duration> {
        Some(self.0.metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default())
    }

    fn build_error(&self, error: &std::io::Error) -> RepoError {
        RepoError::new(format!("cannot update {}: {error}", self.0.display()))
    }
}

/// Returns a hash of everything besides the commit that the content of the snapshot in `clone` depends on.
pub async fn compute_fingerprint(clone: &ProjectClone<'_>) -> String {
    let (project, runtime) = (clone.project, clone.service.runtimes.get(&clone.runner.execution_target.runtime));
    let settings = format!(
        "{:?}",
        (
            (env!("CARGO_PKG_VERSION"), fs::read_to_string(BOOT_ID_PATH).ok(), std::env::var_os("PATH")),
            (&clone.repository.git_directory, &project.setup, &project.check, &project.copy, &project.cache),
            runtime.map(|runtime| (&runtime.command_env, &runtime.sandbox_read, &runtime.sandbox_write)),
        )
    );
    let copied_paths: Vec<_> = project.copy.iter().map(|path| project.path.join(path)).collect();
    let compute_hash = move || {
        let mut hasher = Sha256::new_with_prefix(settings);
        copied_paths.iter().for_each(|path| hash_metadata(path, &mut hasher));
        hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect()
    };
    tokio::task::spawn_blocking(compute_hash).await.expect("hashing does not panic")
}

/// Hashes the name, size and modification time of every file in `path`. Follows symlinks, as `copy` does.
fn hash_metadata(path: &Path, hasher: &mut Sha256) {
    let Ok(metadata) = path.metadata() else { return };
    hasher.update(format!("{:?}", (path, metadata.len(), metadata.modified().ok())));
    path.read_dir().into_iter().flatten().flatten().for_each(|entry| hash_metadata(&entry.path(), hasher));
}
