//! Measures and frees the in-memory directories of a sandbox from outside it.

use std::{
    cmp::Reverse,
    ffi::CStr,
    fs::{File, Metadata},
    os::unix::fs::MetadataExt,
};

use rustix::fs::{AtFlags, Dir, Mode, OFlags, fstatvfs, openat, unlinkat};

/// The writable in-memory directories of every sandbox.
pub const TEMPORARY_DIRECTORIES: [&str; 3] = ["/tmp", "/var/tmp", "/dev/shm"];
/// Bounds the recursion and the number of open directories.
const MAX_DEPTH: usize = 64;
const OPEN_FLAGS: OFlags = OFlags::NOFOLLOW.union(OFlags::CLOEXEC).union(OFlags::NONBLOCK);

pub struct TemporaryDirectory {
    pub path: &'static str,
    directory: File,
    device: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Space {
    pub size_bytes: u64,
    pub used_bytes: u64,
    pub is_full: bool,
    is_half_free: bool,
}

impl TemporaryDirectory {
    /// Opens `path` in the sandbox whose init process is `pid`. Returns `None` if it is this machine's own directory,
    /// as it is until the sandbox is set up, or if `sandbox_write` names it.
    pub fn open(pid: i32, path: &'static str) -> Option<Self> {
        let root = File::open(format!("/proc/{pid}/root")).ok()?;
        let (directory, metadata) = open_child(&root, path.trim_start_matches('/'))?;
        let device = metadata.dev();
        let is_shared = std::fs::metadata(path).is_ok_and(|own| own.dev() == device);
        (!is_shared && is_tmpfs(&directory)).then_some(TemporaryDirectory { path, directory, device })
    }

    pub fn measure_space(&self) -> Space {
        let Ok(stats) = fstatvfs(&self.directory) else { return Space::default() };
        Space {
            size_bytes: stats.f_blocks * stats.f_frsize,
            used_bytes: (stats.f_blocks - stats.f_bfree) * stats.f_frsize,
            is_full: stats.f_bfree == 0 || stats.f_ffree == 0,
            is_half_free: stats.f_bfree >= stats.f_blocks / 2 && stats.f_ffree >= stats.f_files / 2,
        }
    }

    /// Deletes regular files, largest first, until half of the space is free. Directories and small files stay, because
    /// agents keep their own state there.
    pub fn delete_largest_files(&self) {
        let mut sizes = Vec::new();
        self.visit_files(&mut |_, _, size| sizes.push(Reverse(size)));
        sizes.sort_unstable();
        let space = self.measure_space();
        let mut excess_bytes = space.used_bytes.saturating_sub(space.size_bytes / 2);
        let is_last = |Reverse(size): &Reverse<u64>| {
            excess_bytes = excess_bytes.saturating_sub(*size);
            excess_bytes == 0
        };
        // If inodes are exhausted and not bytes, files of every size are candidates.
        let has_byte_excess = space.used_bytes > space.size_bytes / 2;
        let min_size = sizes.into_iter().find(is_last).filter(|_| has_byte_excess).map_or(0, |Reverse(size)| size);
        for sizes in [min_size + 1..=u64::MAX, min_size..=min_size] {
            self.visit_files(&mut |parent, name, size| {
                if sizes.contains(&size) && !self.measure_space().is_half_free {
                    // Truncation frees the space even if a process has the file open.
                    drop(openat(parent, name, OFlags::WRONLY | OFlags::TRUNC | OPEN_FLAGS, Mode::empty()));
                    let _ = unlinkat(parent, name, AtFlags::empty());
                }
            });
        }
    }

    fn visit_files(&self, visit: &mut dyn FnMut(&File, &CStr, u64)) {
        self.visit_directory(&self.directory, 0, visit);
    }

    /// Calls `visit` with the parent, name and allocated size of each regular file. Follows no symlink, and skips
    /// whatever is mounted below this directory, such as a checkout.
    fn visit_directory(&self, parent: &File, depth: usize, visit: &mut dyn FnMut(&File, &CStr, u64)) {
        let entries = Dir::read_from(parent).into_iter().flatten().map_while(Result::ok);
        for entry in entries.filter(|entry| ![c".", c".."].contains(&entry.file_name())) {
            let name = entry.file_name();
            let Some((child, metadata)) = open_child(parent, name) else { continue };
            match metadata {
                _ if metadata.dev() != self.device => {}
                _ if metadata.is_dir() && depth < MAX_DEPTH => self.visit_directory(&child, depth + 1, visit),
                _ if metadata.is_file() => visit(parent, name, metadata.blocks() * 512),
                _ => {}
            }
        }
    }
}

fn open_child(parent: &File, name: impl rustix::path::Arg) -> Option<(File, Metadata)> {
    let child = File::from(openat(parent, name, OFlags::RDONLY | OPEN_FLAGS, Mode::empty()).ok()?);
    let metadata = child.metadata().ok()?;
    Some((child, metadata))
}

fn is_tmpfs(directory: &File) -> bool {
    const TMPFS_MAGIC: u32 = 0x0102_1994;
    rustix::fs::fstatfs(directory).is_ok_and(|stats| u32::try_from(stats.f_type) == Ok(TMPFS_MAGIC))
}
