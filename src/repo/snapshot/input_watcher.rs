//! Observes which files `setup` depends on, through inotify. Unlike access times, this works with `noatime` and detects
//! a copy by reflink.

use std::{
    collections::{BTreeSet, HashMap},
    convert::Infallible,
    io,
    mem::MaybeUninit,
    os::{fd::OwnedFd, unix::fs::MetadataExt},
    path::{Path, PathBuf},
};

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use tokio::net::unix::pipe;
use tracing::warn;

use super::inputs::SetupInputs;

const WATCH_FLAGS: WatchFlags = WatchFlags::OPEN
    .union(WatchFlags::ACCESS)
    .union(WatchFlags::ATTRIB)
    .union(WatchFlags::CREATE)
    .union(WatchFlags::DELETE)
    .union(WatchFlags::MOVE);
/// Reading these gives access to the whole commit, as `git describe` and `git ls-files` do.
const COMMIT_PATHS: [&str; 4] = [".git/index", ".git/objects", ".git/refs", ".git/reftable"];

/// Awaits `setup`, and returns its output with the inputs that it used in the clone at `root`.
pub async fn observe_inputs<T>(root: PathBuf, setup: impl Future<Output = T>) -> (T, SetupInputs) {
    let mut watcher = match run_blocking(move || Watcher::start(root)).await {
        Ok(watcher) => watcher,
        Err(error) => return (setup.await, report_failure(&error)),
    };
    let mut setup = std::pin::pin!(setup);
    let output = tokio::select! {
        output = &mut setup => output,
        Err(error) = watcher.record_until_error() => return (setup.await, report_failure(&error)),
    };
    (output, run_blocking(|| watcher.into_inputs()).await.unwrap_or_else(|error| report_failure(&error)))
}

async fn run_blocking<T: Send + 'static>(operation: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(operation).await?
}

fn report_failure(error: &io::Error) -> SetupInputs {
    warn!("cannot observe what `setup` reads ({error}), so every check runs it; raise the fs.inotify limits");
    SetupInputs::All
}

struct Watcher {
    root: PathBuf,
    inotify: OwnedFd,
    /// The directory of each watch descriptor, relative to `root`.
    watched_directories: HashMap<i32, PathBuf>,
    files: Vec<PathBuf>,
    accessed_paths: BTreeSet<PathBuf>,
    listed_directories: BTreeSet<PathBuf>,
}

impl Watcher {
    fn start(root: PathBuf) -> io::Result<Self> {
        let (mut directories, mut files, mut index) = (vec![PathBuf::new()], Vec::new(), 0);
        while let Some(directory) = directories.get(index).cloned() {
            for entry in root.join(&directory).read_dir()? {
                let entry = entry?;
                let paths = if entry.file_type()?.is_dir() { &mut directories } else { &mut files };
                paths.push(directory.join(entry.file_name()));
            }
            index += 1;
        }
        // The watches are added afterwards, because listing a watched directory is an event.
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        let watched_directories = directories
            .into_iter()
            .map(|directory| Ok((inotify::add_watch(&inotify, root.join(&directory), WATCH_FLAGS)?, directory)))
            .collect::<io::Result<_>>()?;
        // Scripts commonly test for a file in the root without opening anything there.
        let listed_directories = BTreeSet::from([PathBuf::new()]);
        Ok(Watcher { root, inotify, watched_directories, files, accessed_paths: BTreeSet::new(), listed_directories })
    }

    /// Reads events as they arrive, because the kernel's queue is bounded.
    async fn record_until_error(&mut self) -> io::Result<Infallible> {
        // The receiver only reports readiness.
        let receiver = pipe::Receiver::from_owned_fd_unchecked(self.inotify.try_clone()?)?;
        loop {
            receiver.readable().await?;
            let read_events = || self.record_queued_events().and(Err::<(), _>(io::ErrorKind::WouldBlock.into()));
            match receiver.try_io(read_events) {
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Err(error),
                _ => {}
            }
        }
    }

    fn record_queued_events(&mut self) -> io::Result<()> {
        let mut buffer = vec![MaybeUninit::uninit(); 64 << 10];
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        loop {
            let event = match reader.next() {
                Err(rustix::io::Errno::WOULDBLOCK) => return Ok(()),
                result => result?,
            };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                return Err(io::Error::other("the event queue overflowed"));
            }
            let Some((directory, name)) = self.watched_directories.get(&event.wd()).zip(event.file_name()) else {
                continue;
            };
            let path = directory.join(name.to_string_lossy().as_ref());
            if flags == ReadFlags::ISDIR | ReadFlags::ACCESS {
                self.listed_directories.insert(path);
            } else if flags != ReadFlags::ISDIR | ReadFlags::OPEN {
                self.accessed_paths.insert(path);
            }
        }
    }

    fn into_inputs(mut self) -> io::Result<SetupInputs> {
        self.record_queued_events()?;
        if self.accessed_paths.iter().any(|path| COMMIT_PATHS.iter().any(|prefix| path.starts_with(prefix))) {
            return Ok(SetupInputs::All);
        }
        // Creating a hard link is not an event in the file's directory.
        let is_linked = |path: &PathBuf| self.root.join(path).symlink_metadata().is_ok_and(|file| file.nlink() > 1);
        self.accessed_paths.extend(self.files.extract_if(.., |path| is_linked(path)));
        // `stat` is not an event, so a name that is added beside an input may have been tested.
        let parents = self.accessed_paths.iter().filter_map(|path| path.parent());
        let to_string = |path: &Path| path.to_string_lossy().into_owned();
        Ok(SetupInputs::Observed {
            directories: self.listed_directories.iter().map(PathBuf::as_path).chain(parents).map(to_string).collect(),
            paths: self.accessed_paths.iter().map(|path| to_string(path)).collect(),
        })
    }
}
