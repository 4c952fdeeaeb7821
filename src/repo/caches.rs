//! Finds the directories that may carry over from one clone to another although `setup` did not create them.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::SystemTime,
};

use super::{
    project_clone::ProjectClone,
    script_runner::Script,
    storage::{can_create_path, is_real_directory},
};
use crate::{
    launcher::NoFollowDirectory,
    ports::{RepoError, RepoResult},
};

/// Download and build caches, relative to the home directory. Their tools validate every entry before using it.
const HOME_CACHES: &[&str] = &[
    ".bun/install/cache",
    ".cache",
    ".cargo/git",
    ".cargo/registry",
    ".gradle/caches",
    ".gradle/wrapper",
    ".hex/packages",
    ".ivy2/cache",
    ".local/share/pnpm/store",
    ".m2/repository",
    ".m2/wrapper",
    ".npm/_cacache",
    ".nuget/packages",
    ".pub-cache",
    ".yarn/berry/cache",
    "go/pkg/mod",
];
/// Virtual environments inside [`HOME_CACHES`]. A removed dependency stays importable in them.
const HOME_ENVIRONMENTS: &[&str] = &[".cache/pypoetry/virtualenvs"];
/// Relative to the home directory.
const GO_BUILD_CACHE: &str = ".cache/go-build";
const CACHE_TAG: &str = "CACHEDIR.TAG";
const TOUCH_TRACKED_FILES: Script = Script {
    purpose: "update the modification times",
    source: "enter_directory; git ls-files -z --recurse-submodules | xargs -0 -r touch -c -h --",
};

/// Returns the caches that exist in `home`.
pub fn list_home_caches(home: &Path) -> Vec<PathBuf> {
    filter_real_directories(home, HOME_CACHES)
}

/// Returns those of `relative_paths` that are directories in `root`, as absolute paths.
pub fn filter_real_directories(root: &Path, relative_paths: &[impl AsRef<Path>]) -> Vec<PathBuf> {
    relative_paths.iter().filter(|path| is_real_directory(root, path.as_ref())).map(|path| root.join(path)).collect()
}

/// Copies the caches that are valid for any commit into the new clone `destination`: those in the home directory, and
/// the project's `cache` paths.
pub async fn copy_caches(source: &ProjectClone<'_>, destination: &ProjectClone<'_>) -> RepoResult<()> {
    let storage = destination.open_storage();
    let home_caches: Vec<_> = HOME_CACHES.iter().map(PathBuf::from).collect();
    for (source_root, destination_root, paths) in [
        (source.get_home(), destination.get_home(), &home_caches),
        (source.get_path(), destination.get_path(), &source.project.cache),
    ] {
        for path in paths {
            if is_real_directory(&source_root, path) && can_create_path(&destination_root, path) {
                storage.copy_directory(&source_root.join(path), &destination_root.join(path)).await?;
            }
        }
    }
    // A baseline may have written a cache after `destination` was checked out. Build tools that compare modification
    // times would then reuse its output for files that differ.
    if !source.project.cache.is_empty() {
        destination.runner.run_script(TOUCH_TRACKED_FILES, &[]).await?;
    }
    storage.discard_directories(&filter_real_directories(&destination.get_home(), HOME_ENVIRONMENTS)).await
}

/// Replaces the caches of `snapshot` with those of `source`, a copy of it in which the check has run. Directories with
/// a `CACHEDIR.TAG` are included, and `tracked_directories` are not. Returns true if any cache was moved.
pub async fn move_caches(
    source: &ProjectClone<'_>,
    snapshot: &ProjectClone<'_>,
    tracked_directories: HashSet<PathBuf>,
) -> RepoResult<bool> {
    let (storage, root) = (snapshot.open_storage(), source.get_path());
    let mut clone_caches = source.project.cache.clone();
    clone_caches.extend(tokio::task::spawn_blocking(move || find_tagged_directories(&root)).await.unwrap_or_default());
    clone_caches.retain(|path| !tracked_directories.contains(path));
    let mut has_moved_cache = false;
    for (source_root, snapshot_root, paths) in [
        (source.get_home(), snapshot.get_home(), HOME_CACHES.iter().map(PathBuf::from).collect()),
        (source.get_path(), snapshot.get_path(), clone_caches),
    ] {
        for path in paths.iter().filter(|path| is_real_directory(&source_root, path)) {
            storage.discard_directories(&filter_real_directories(&snapshot_root, &[path])).await?;
            if can_create_path(&snapshot_root, path) {
                storage.move_directory(&source_root.join(path), &snapshot_root.join(path)).await?;
                has_moved_cache = true;
            }
        }
    }
    expire_go_test_results(&snapshot.get_home())
        .map_err(|error| RepoError::new(format!("cannot expire Go's cached test results: {error}")))?;
    Ok(has_moved_cache)
}

/// Does what `go clean -testcache` does. Go reuses a test's result although a file that its subprocess read has changed.
fn expire_go_test_results(home: &Path) -> std::io::Result<()> {
    if !is_real_directory(home, GO_BUILD_CACHE.as_ref()) {
        return Ok(());
    }
    let now = SystemTime::now();
    let nanoseconds = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    NoFollowDirectory::open(&home.join(GO_BUILD_CACHE))?.write_file("testexpire.txt", &format!("{nanoseconds}\n"), now)
}

/// Returns the outermost directories below `root` that contain a `CACHEDIR.TAG`, relative to `root`.
fn find_tagged_directories(root: &Path) -> Vec<PathBuf> {
    let (mut pending_directories, mut tagged_directories) = (vec![PathBuf::new()], Vec::new());
    while let Some(directory) = pending_directories.pop() {
        for entry in root.join(&directory).read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|file_type| file_type.is_dir()) && entry.file_name() != ".git" {
                let is_tagged = entry.path().join(CACHE_TAG).is_file();
                let paths = if is_tagged { &mut tagged_directories } else { &mut pending_directories };
                paths.push(directory.join(entry.file_name()));
            }
        }
    }
    tagged_directories
}
