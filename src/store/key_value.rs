//! Reads and writes the `key_values` table.

use serde::{Serialize, de::DeserializeOwned};
use sqlx::{SqliteConnection, SqliteExecutor, types::Json};

use super::{Key, Result, Store, Transaction};
use crate::domain::GlobalState;

pub(super) async fn read_value<T>(connection: impl SqliteExecutor<'_>, key: &Key<T>) -> Result<Option<T>>
where
    T: DeserializeOwned + Send + Unpin + 'static,
{
    let query = sqlx::query_scalar("SELECT data FROM key_values WHERE key = ?").bind(key.as_str());
    Ok(query.fetch_optional(connection).await?.map(|Json(value)| value))
}

pub(super) async fn write_value<T: Serialize + Sync>(
    connection: &mut SqliteConnection,
    key: &Key<T>,
    value: &T,
) -> Result<()> {
    let upsert = sqlx::query("INSERT INTO key_values (key, data) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET data = ?2");
    upsert.bind(key.as_str()).bind(Json(value)).execute(connection).await?;
    Ok(())
}

impl Store {
    pub async fn load_global_state(&self) -> Result<GlobalState> {
        Ok(self.get_value(&Key::global_state()).await?.unwrap_or_default())
    }

    pub async fn get_value<T: DeserializeOwned + Send + Unpin + 'static>(&self, key: &Key<T>) -> Result<Option<T>> {
        read_value(&self.readers, key).await
    }

    /// Stores `value` under `key`. The write is durable when this returns.
    pub async fn set_value<T: Serialize + Sync>(&self, key: &Key<T>, value: &T) -> Result<()> {
        write_value(&mut *self.writer.acquire().await?, key, value).await
    }
}

impl Transaction {
    pub async fn save_global_state(&mut self, global_state: &GlobalState) -> Result<()> {
        write_value(&mut self.0, &Key::global_state(), global_state).await
    }

    pub async fn set_value<T: Serialize + Sync>(&mut self, key: &Key<T>, value: &T) -> Result<()> {
        write_value(&mut self.0, key, value).await
    }
}

/// Access to the value of one key, and to nothing else in the store.
pub struct StoredValue<T> {
    store: Store,
    key: Key<T>,
}

impl<T: Serialize + DeserializeOwned + Send + Sync + Unpin + 'static> StoredValue<T> {
    pub fn new(store: &Store, key: Key<T>) -> Self {
        StoredValue { store: store.clone(), key }
    }

    pub async fn load(&self) -> Result<Option<T>> {
        self.store.get_value(&self.key).await
    }

    /// The write is durable when this returns.
    pub async fn save(&self, value: &T) -> Result<()> {
        self.store.set_value(&self.key, value).await
    }
}
