//! SQLite storage, the single source of truth. One connection performs all writes, so decisions are stored in order.

mod backup;
mod board;
mod decisions;
mod effects;
mod key_value;
mod keys;
mod metrics;
mod open;
mod queries;
mod reader;
mod threads;
mod transaction;
mod transcript;
mod upgrade;

use std::{fs::File, path::PathBuf, sync::Arc};

pub use board::{BoardEdit, BoardId, BoardMessage, BoardMessageContent, BoardMessageStore};
pub use effects::StoredEffect;
pub use key_value::StoredValue;
pub use keys::{BackfillChannels, Key, TimeCursor};
pub use open::DatabaseStatus;
pub use reader::StoreReader;
use sqlx::SqlitePool;
pub use transaction::Transaction;

use crate::domain::Time;

#[derive(Clone)]
pub struct Store {
    writer: SqlitePool,
    readers: SqlitePool,
    /// The exclusive file lock, held until the last clone of the store is dropped.
    _instance_lock: Arc<File>,
}

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("another threadcrew is running on {0}; stop it first, or give this one its own --state-dir")]
    InUse(PathBuf),
    #[error("{0} was written by a newer threadcrew and has not been touched; upgrade, or restore a backup")]
    NewerFormat(PathBuf),
    #[error(
        "row {row_id} of the database's table `{table}` is invalid ({cause}); nothing was changed, so repair that row \
         or restore a backup"
    )]
    InvalidDocument { table: &'static str, row_id: i64, cause: serde_json::Error },
    #[error("cannot use {0}: {1}; check that it is writable, or choose another --state-dir")]
    StateDirectory(PathBuf, std::io::Error),
    #[error("the state directory's disk is full; nothing was deleted, so free some space and restart")]
    DiskFull,
    #[error("the database is damaged ({0}); nothing was deleted, so restore a backup and start again")]
    Corrupt(String),
    #[error("the database failed: {0}; nothing was deleted, so check the disk and start again")]
    Other(String),
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        const CORRUPT: u32 = 11;
        const FULL: u32 = 13;
        const NOT_A_DATABASE: u32 = 26;
        let code = error.as_database_error().and_then(|error| error.code()?.parse::<u32>().ok());
        match (code.map(|extended_code| extended_code & 0xff), &error) {
            (Some(FULL), _) => StoreError::DiskFull,
            (Some(CORRUPT | NOT_A_DATABASE), _) | (_, sqlx::Error::ColumnDecode { .. }) => {
                StoreError::Corrupt(error.to_string())
            }
            _ => StoreError::Other(error.to_string()),
        }
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

fn convert_timestamp(millis: i64) -> Time {
    Time::from_timestamp_millis(millis).unwrap_or_default()
}
