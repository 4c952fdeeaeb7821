//! The write transaction. The module of each table adds its own operations to it.

use sqlx::Sqlite;

use super::{Result, Store};

pub struct Transaction(pub(super) sqlx::Transaction<'static, Sqlite>);

impl Store {
    pub async fn begin_transaction(&self) -> Result<Transaction> {
        // A deferred transaction that upgrades to a write can fail with `SQLITE_BUSY` without waiting for the lock.
        Ok(Transaction(self.writer.begin_with("BEGIN IMMEDIATE").await?))
    }
}

impl Transaction {
    pub async fn commit(self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}
