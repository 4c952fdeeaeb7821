//! Storage for the attachments of board messages.

use std::path::{Path, PathBuf};

use super::{BoardError, Result};
use crate::atomic_file::write_atomically_async;

const FILE_NOT_FOUND: BoardError = BoardError::NotFound("The board has no such file. Attach it again.");

pub(super) struct FileStore(PathBuf);

impl FileStore {
    pub fn new(state_dir: &Path) -> Self {
        FileStore(state_dir.join("board-files"))
    }

    fn resolve_path(&self, id: &str) -> Result<PathBuf> {
        let is_valid_id = !id.is_empty() && id.chars().all(|character| character.is_ascii_alphanumeric());
        is_valid_id.then(|| self.0.join(id)).ok_or(FILE_NOT_FOUND)
    }

    /// Writes `content` atomically. The file is durable when this returns.
    pub async fn write_file(&self, id: &str, content: impl AsRef<[u8]> + Send + 'static) -> Result<()> {
        write_atomically_async(self.resolve_path(id)?, content)
            .await
            .map(drop)
            .map_err(|error| BoardError::Io(self.0.clone(), error))
    }

    pub async fn open_file(&self, id: &str) -> Result<tokio::fs::File> {
        tokio::fs::File::open(self.resolve_path(id)?).await.map_err(|_| FILE_NOT_FOUND)
    }

    pub async fn read_file(&self, id: &str) -> Result<Vec<u8>> {
        tokio::fs::read(self.resolve_path(id)?).await.map_err(|_| FILE_NOT_FOUND)
    }

    pub async fn get_file_size(&self, id: &str) -> Result<u64> {
        tokio::fs::metadata(self.resolve_path(id)?).await.map(|metadata| metadata.len()).map_err(|_| FILE_NOT_FOUND)
    }
}
