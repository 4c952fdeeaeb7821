//! Waits until one of a few files may have changed.

use std::{path::PathBuf, time::Duration};

/// Bounds the delay where there are no events: outside Linux, at an inotify limit, and in a missing directory.
pub const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct FileWatcher {
    #[cfg(target_os = "linux")]
    events: Option<inotify::Events>,
    is_watching_all_paths: bool,
}

impl FileWatcher {
    /// Replaces the watched files. Their directories are watched, because a file that is replaced by renaming has a new
    /// inode.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub fn set_paths(&mut self, paths: &[PathBuf]) {
        #[cfg(target_os = "linux")]
        {
            self.events = self.events.take().or_else(|| inotify::Events::open().ok());
            self.is_watching_all_paths = self.events.as_mut().is_some_and(|events| events.set_paths(paths));
        }
    }

    /// Returns after `POLL_INTERVAL` at the latest if a watch could not be added.
    pub async fn wait_for_change(&self) {
        let timer = tokio::time::sleep(POLL_INTERVAL);
        #[cfg(target_os = "linux")]
        if let Some(events) = &self.events {
            if self.is_watching_all_paths && events.wait_for_write().await.is_ok() {
                return;
            }
            return tokio::select! { () = timer => {}, Ok(()) = events.wait_for_write() => {} };
        }
        timer.await;
    }
}

#[cfg(target_os = "linux")]
mod inotify {
    use std::{collections::BTreeSet, ffi::OsString, io, mem::MaybeUninit, path::PathBuf};

    use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
    use tokio::net::unix::pipe::Receiver;

    pub struct Events {
        /// Not a pipe, but `Receiver` is the only safe way to await the readiness of a descriptor.
        descriptor: Receiver,
        watch_ids: BTreeSet<i32>,
        file_names: Vec<OsString>,
    }

    impl Events {
        pub fn open() -> io::Result<Self> {
            let descriptor = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
            let descriptor = Receiver::from_owned_fd_unchecked(descriptor)?;
            Ok(Events { descriptor, watch_ids: BTreeSet::new(), file_names: Vec::new() })
        }

        /// Returns false if the directory of one of `paths` cannot be watched.
        pub fn set_paths(&mut self, paths: &[PathBuf]) -> bool {
            let flags = WatchFlags::CLOSE_WRITE
                | WatchFlags::MOVED_TO
                | WatchFlags::MOVED_FROM
                | WatchFlags::DELETE
                | WatchFlags::MOVE_SELF;
            let add_watch = |path: &PathBuf| inotify::add_watch(&self.descriptor, path.parent()?, flags).ok();
            let new_ids = Vec::from_iter(paths.iter().filter_map(add_watch));
            let old_ids = std::mem::replace(&mut self.watch_ids, new_ids.iter().copied().collect());
            // The watch of a deleted directory no longer exists.
            old_ids.difference(&self.watch_ids).for_each(|id| _ = inotify::remove_watch(&self.descriptor, *id));
            self.file_names = paths.iter().filter_map(|path| path.file_name()).map(OsString::from).collect();
            new_ids.len() == paths.len()
        }

        pub async fn wait_for_write(&self) -> io::Result<()> {
            let read_until_match = || {
                let mut buffer = [MaybeUninit::uninit(); 4096];
                let mut reader = inotify::Reader::new(&self.descriptor, &mut buffer);
                loop {
                    // An event without a name reports a queue overflow, or a moved or deleted directory.
                    let event = reader.next()?;
                    let Some(name) = event.file_name() else { return Ok(()) };
                    if self.file_names.iter().any(|file_name| file_name.as_encoded_bytes() == name.to_bytes()) {
                        return Ok(());
                    }
                }
            };
            loop {
                self.descriptor.readable().await?;
                match self.descriptor.try_io(read_until_match) {
                    Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                    result => return result,
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn watcher_polls_only_until_directory_exists() {
        let directory = tempfile::tempdir().unwrap();
        let (paths, mut watcher) = ([directory.path().join("new/auth.json")], FileWatcher::default());
        watcher.set_paths(&paths);
        assert!(!watcher.is_watching_all_paths);

        std::fs::create_dir(directory.path().join("new")).unwrap();
        watcher.set_paths(&paths);
        assert_eq!(watcher.is_watching_all_paths, cfg!(target_os = "linux"));
        crate::atomic_file::write_atomically(&paths[0], b"{}").unwrap();
        assert!(tokio::time::timeout(Duration::from_mins(1), watcher.wait_for_change()).await.is_ok());
    }
}
