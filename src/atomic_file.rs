//! Writes a file under a temporary name and renames it, so that a reader sees either the old content or the new.

use std::{
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

/// Replaces `path` with a file that has mode 600 and is synced to disk. Creates missing parent directories.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<File> {
    write_atomically_with(path, content, File::sync_all)
}

/// Like [`write_atomically`], but calls `before_rename` instead of syncing the file.
pub fn write_atomically_with(
    path: &Path,
    content: &[u8],
    before_rename: fn(&File) -> io::Result<()>,
) -> io::Result<File> {
    let directory = path.parent().ok_or(io::ErrorKind::InvalidFilename)?;
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(content)?;
    before_rename(file.as_file())?;
    Ok(file.persist(path)?)
}

/// Runs [`write_atomically`] on the blocking thread pool, and returns `content`.
pub async fn write_atomically_async<C: AsRef<[u8]> + Send + 'static>(path: PathBuf, content: C) -> io::Result<C> {
    tokio::task::spawn_blocking(move || write_atomically(&path, content.as_ref()).map(|_| content)).await?
}
