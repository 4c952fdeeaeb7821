//! Opens the database under an exclusive instance lock.

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::Path,
    sync::Arc,
};

use sqlx::{
    Connection, SqliteConnection,
    sqlite::{SqliteConnectOptions, SqliteJournalMode, SqlitePoolOptions, SqliteSynchronous},
};

use super::{Result, Store, StoreError, upgrade};

/// The result of [`Store::check_database`].
#[derive(Debug, PartialEq)]
pub enum DatabaseStatus {
    Missing,
    Current,
    /// The database has an older format, and the upgrade succeeded on a copy.
    Upgradable,
}

impl Store {
    pub const FILE_NAME: &str = "threadcrew.db";

    pub async fn open(state_dir: &Path) -> Result<Store> {
        let lock = acquire_instance_lock(state_dir)?;
        let path = state_dir.join(Store::FILE_NAME);
        // The page cache is small because the operating system also caches the file.
        let options = SqliteConnectOptions::new().filename(&path).pragma("cache_size", "-512");
        // `synchronous = FULL`, because an event is acknowledged to the platform as soon as its commit returns.
        let writer_options = options.clone().create_if_missing(true).journal_mode(SqliteJournalMode::Wal);
        let writer = build_pool_options(1).connect_with(writer_options.synchronous(SqliteSynchronous::Full)).await?;
        upgrade::upgrade_database(&mut *writer.acquire().await?, state_dir).await?;
        let readers = build_pool_options(2).connect_lazy_with(options.read_only(true));
        Ok(Store { writer, readers, _instance_lock: Arc::new(lock) })
    }

    /// Verifies that `state_dir` is writable and that its database is intact and readable. Does not modify the database
    /// or take the instance lock.
    pub async fn check_database(state_dir: &Path) -> Result<DatabaseStatus> {
        let probe_file = create_state_directory(state_dir).and_then(|()| tempfile::tempfile_in(state_dir));
        probe_file.map_err(|error| StoreError::StateDirectory(state_dir.to_owned(), error))?;
        let path = state_dir.join(Store::FILE_NAME);
        if !path.metadata().is_ok_and(|metadata| metadata.len() > 0) {
            return Ok(DatabaseStatus::Missing);
        }
        let options = SqliteConnectOptions::new().filename(&path).read_only(true);
        let mut connection = SqliteConnection::connect_with(&options).await?;
        let check_result: String = sqlx::query_scalar("PRAGMA quick_check(1)").fetch_one(&mut connection).await?;
        if check_result != "ok" {
            return Err(StoreError::Corrupt(crate::domain::truncate_line(&check_result, 200)));
        }
        let needs_upgrade = upgrade::verify_database(&mut connection, state_dir).await?;
        connection.close().await?;
        Ok(if needs_upgrade { DatabaseStatus::Upgradable } else { DatabaseStatus::Current })
    }

    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

fn build_pool_options(max_connections: u32) -> SqlitePoolOptions {
    SqlitePoolOptions::new()
        .max_connections(max_connections)
        .test_before_acquire(false)
        .idle_timeout(None)
        .max_lifetime(None)
}

fn create_state_directory(state_dir: &Path) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(state_dir)
}

fn acquire_instance_lock(state_dir: &Path) -> Result<File> {
    let to_store_error = |error| StoreError::StateDirectory(state_dir.to_owned(), error);
    create_state_directory(state_dir).map_err(to_store_error)?;
    let file = File::create(state_dir.join("lock")).map_err(to_store_error)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StoreError::InUse(state_dir.to_owned())),
        Err(TryLockError::Error(error)) => Err(to_store_error(error)),
    }
}
