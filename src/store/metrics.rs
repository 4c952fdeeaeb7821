//! Queries for `/metrics`.

use super::{Result, Store, convert_timestamp, threads};
use crate::domain::Time;

/// Queue statistics.
pub struct Backlog {
    pub running_jobs: u32,
    /// The number of messages queued behind running turns.
    pub queued_messages: u32,
    pub effect_count: u32,
    pub oldest_effect_at: Option<Time>,
}

impl Store {
    pub async fn load_backlog(&self) -> Result<Backlog> {
        let running_query = threads::build_query("SELECT data FROM threads WHERE running");
        let running_threads = threads::fetch_threads(running_query, &self.readers).await?;
        let outbox_query = sqlx::query_as("SELECT count(*), (SELECT at FROM effects ORDER BY id LIMIT 1) FROM effects");
        let (effect_count, oldest_millis): (u32, Option<i64>) = outbox_query.fetch_one(&self.readers).await?;
        Ok(Backlog {
            running_jobs: running_threads.len() as u32,
            queued_messages: running_threads.iter().map(|thread| thread.count_queued_messages()).sum(),
            effect_count,
            oldest_effect_at: oldest_millis.map(convert_timestamp),
        })
    }

    /// Returns the durations in seconds of the latest `limit` finished turns, in ascending order.
    pub async fn list_recent_turn_durations(&self, limit: u32) -> Result<Vec<f64>> {
        let sql =
            "SELECT seconds FROM (SELECT seconds FROM turns ORDER BY at DESC LIMIT ?) WHERE seconds > 0 ORDER BY 1";
        Ok(sqlx::query_scalar(sql).bind(limit).fetch_all(&self.readers).await?)
    }
}
