//! Measures the local disk usage of the projects' work directories, and the space that is left.

use std::{
    collections::HashSet,
    fs::DirEntry,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::domain::DiskUsage;

pub const SNAPSHOTS_DIRECTORY: &str = "snapshots";
pub const CHECKS_DIRECTORY: &str = "checks";

/// Measures `work_directories`. Does not follow symlinks, and skips entries that are deleted during the scan. A
/// hard-linked file counts once: for a snapshot if one contains it, else for a check copy if one does.
pub fn measure_disk_usage(work_directories: impl IntoIterator<Item = PathBuf>) -> DiskUsage {
    let (mut usage, mut scanner) = (DiskUsage::default(), Scanner::default());
    for work_directory in work_directories {
        let (snapshots, checks) = (work_directory.join(SNAPSHOTS_DIRECTORY), work_directory.join(CHECKS_DIRECTORY));
        usage.snapshots.count += list_subdirectories(&snapshots).count() as u32;
        usage.snapshots.bytes += scanner.measure_contents(&snapshots, &[]);
        // An entry with an extension, such as `THREAD.home`, belongs to the copy `THREAD`.
        usage.check_copies.count +=
            list_subdirectories(&checks).filter(|path| path.extension().is_none()).count() as u32;
        usage.check_copies.bytes += scanner.measure_contents(&checks, &[]);
        usage.total_bytes += scanner.measure_contents(&work_directory, &[snapshots, checks]);
    }
    usage.total_bytes += usage.snapshots.bytes + usage.check_copies.bytes;
    usage
}

/// Returns the bytes allocated under `directories`.
pub fn measure_directories(directories: &[PathBuf]) -> u64 {
    let mut scanner = Scanner::default();
    directories.iter().map(|directory| scanner.measure_contents(directory, &[])).sum()
}

/// Returns true if the file system of `directory` has room for a copy of `bytes`, or copies files without duplicating
/// their data. Like any command, a copy may use `reserve_bytes` only if it takes at most half of what is left.
pub fn can_store_copy(directory: &Path, bytes: u64, reserve_bytes: u64) -> bool {
    let bytes = bytes.saturating_add(bytes.min(reserve_bytes));
    let available_bytes = rustix::fs::statvfs(directory).map(|stats| stats.f_bavail.saturating_mul(stats.f_frsize));
    available_bytes.map_or(true, |available_bytes| available_bytes >= bytes) || create_reflink(directory).is_ok()
}

/// Clones one temporary file into another in `directory`.
fn create_reflink(directory: &Path) -> std::io::Result<()> {
    let files = (tempfile::tempfile_in(directory)?, tempfile::tempfile_in(directory)?);
    cfg_select! {
        target_os = "linux" => Ok(rustix::fs::ioctl_ficlone(files.0, files.1)?),
        _ => Err(std::io::ErrorKind::Unsupported.into()),
    }
}

#[derive(Default)]
struct Scanner {
    /// The device and inode number of each hard-linked file that has been counted.
    counted_inodes: HashSet<(u64, u64)>,
}

impl Scanner {
    /// Returns the bytes allocated under `root`, except under `excluded_directories`.
    fn measure_contents(&mut self, root: &Path, excluded_directories: &[PathBuf]) -> u64 {
        let (mut total_bytes, mut directories) = (0, vec![root.to_owned()]);
        while let Some(directory) = directories.pop() {
            for entry in list_entries(&directory) {
                let Ok(metadata) = entry.metadata() else { continue };
                if metadata.is_dir() {
                    directories.extend(Some(entry.path()).filter(|path| !excluded_directories.contains(path)));
                } else if metadata.nlink() > 1 && !self.counted_inodes.insert((metadata.dev(), metadata.ino())) {
                    continue;
                }
                total_bytes += metadata.blocks() * 512;
            }
        }
        total_bytes
    }
}

fn list_entries(directory: &Path) -> impl Iterator<Item = DirEntry> {
    directory.read_dir().into_iter().flatten().flatten()
}

fn list_subdirectories(directory: &Path) -> impl Iterator<Item = PathBuf> {
    list_entries(directory).filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}
