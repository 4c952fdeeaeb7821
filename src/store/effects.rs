//! The `effects` table, which backs the outbox.

use sqlx::{SqliteConnection, types::Json};

use super::{Result, Store, Transaction};
use crate::domain::{Effect, EffectId, ThreadId, Time};

#[derive(Debug)]
pub struct StoredEffect {
    pub id: EffectId,
    pub thread: Option<ThreadId>,
    /// The idempotency key. It is random, so that restoring a backup cannot reuse a key for a different effect.
    pub key: String,
    pub decided_at: Time,
    pub effect: Effect,
}

pub(super) async fn insert_effect(
    connection: &mut SqliteConnection,
    thread: Option<ThreadId>,
    effect: Effect,
    now: Time,
) -> Result<StoredEffect> {
    let key: String = std::iter::repeat_with(fastrand::alphanumeric).take(16).collect();
    let result = sqlx::query("INSERT INTO effects (thread, key, at, data) VALUES (?, ?, ?, ?)")
        .bind(thread.map(|thread| thread.0))
        .bind(&key)
        .bind(now.timestamp_millis())
        .bind(Json(&effect))
        .execute(connection)
        .await?;
    Ok(StoredEffect { id: EffectId(result.last_insert_rowid()), thread, key, decided_at: now, effect })
}

impl Store {
    /// Returns the effects that have not been executed, in insertion order.
    pub async fn list_pending_effects(&self) -> Result<Vec<StoredEffect>> {
        let sql = "SELECT id, thread, key, at, data FROM effects ORDER BY id";
        let to_stored_effect =
            |(id, thread, key, millis, Json(effect)): (i64, Option<i64>, String, i64, Json<Effect>)| StoredEffect {
                id: EffectId(id),
                thread: thread.map(ThreadId),
                key,
                decided_at: Time::from_timestamp_millis(millis).unwrap_or_default(),
                effect,
            };
        Ok(sqlx::query_as(sql).fetch_all(&self.readers).await?.into_iter().map(to_stored_effect).collect())
    }
}

impl Transaction {
    pub async fn delete_effect(&mut self, id: EffectId) -> Result<()> {
        sqlx::query("DELETE FROM effects WHERE id = ?").bind(id.0).execute(&mut *self.0).await?;
        Ok(())
    }
}
