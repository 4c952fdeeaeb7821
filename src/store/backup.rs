//! Creates a consistent copy of the database, even while another process is writing to it.

use std::path::Path;

use sqlx::{ConnectOptions, sqlite::SqliteConnectOptions};

use super::{Result, Store};

impl Store {
    /// Copies the database in `state_dir` to `destination`, which must not exist or must be empty.
    pub async fn create_backup(state_dir: &Path, destination: &Path) -> Result<()> {
        let options = SqliteConnectOptions::new().filename(state_dir.join(Store::FILE_NAME)).read_only(true);
        sqlx::query("VACUUM INTO ?").bind(destination.to_string_lossy()).execute(&mut options.connect().await?).await?;
        Ok(())
    }
}
