//! Rewrites and verifies the JSON documents in the `data` columns, in batches so that memory use is bounded.

use serde::de::DeserializeOwned;
use serde_json::Value;
use sqlx::{AssertSqlSafe, SqliteConnection, types::Json};

use super::edit::{Edit, apply_edits};
use crate::{
    domain::{Effect, GlobalState, Thread, TranscriptEntry},
    store::{BoardMessageContent, Result, StoreError},
};

const BATCH_SIZE: u32 = 256;

/// The rows that contain the documents of one type.
pub struct Rows {
    pub table: &'static str,
    /// A SQL expression that gives each row a unique, positive integer.
    pub id: &'static str,
    /// A SQL condition.
    pub filter: &'static str,
}

impl Rows {
    pub const fn from_table(table: &'static str) -> Self {
        Rows { table, id: "rowid", filter: "TRUE" }
    }

    /// Returns the next documents after `last_id`, with their ids.
    async fn read_batch<T: DeserializeOwned>(
        &self,
        connection: &mut SqliteConnection,
        last_id: i64,
    ) -> Result<Vec<(i64, T)>> {
        let Rows { table, id, filter } = *self;
        let sql = format!("SELECT {id}, data FROM {table} WHERE {filter} AND {id} > ? ORDER BY 1 LIMIT {BATCH_SIZE}");
        let rows: Vec<(i64, String)> = sqlx::query_as(AssertSqlSafe(sql)).bind(last_id).fetch_all(connection).await?;
        let parse_row = |(row_id, json): (i64, String)| match serde_json::from_str(&json) {
            Ok(document) => Ok((row_id, document)),
            Err(cause) => Err(StoreError::InvalidDocument { table, row_id, cause }),
        };
        rows.into_iter().map(parse_row).collect()
    }

    async fn write_batch(&self, connection: &mut SqliteConnection, batch: &[(i64, Value)]) -> Result<()> {
        let Rows { table, id, filter } = *self;
        let sql = format!(
            "WITH batch (row_id, document) AS MATERIALIZED (SELECT value ->> 0, value -> 1 FROM json_each(?))
             UPDATE {table} SET data = document FROM batch WHERE {filter} AND {id} = row_id"
        );
        sqlx::query(AssertSqlSafe(sql)).bind(Json(batch)).execute(connection).await?;
        Ok(())
    }
}

pub async fn rewrite_documents(connection: &mut SqliteConnection, rows: &Rows, edits: &[Edit]) -> Result<()> {
    let mut last_id = 0;
    loop {
        let mut batch = rows.read_batch(connection, last_id).await?;
        let Some((id, _)) = batch.last() else { return Ok(()) };
        last_id = *id;
        batch.iter_mut().for_each(|(_, document)| apply_edits(document, edits));
        rows.write_batch(connection, &batch).await?;
    }
}

/// Fails unless every thread, transcript entry, effect and board message, and the global state, deserializes into its
/// current type.
pub async fn verify_documents(connection: &mut SqliteConnection) -> Result<()> {
    verify_rows::<Thread>(connection, Rows::from_table("threads")).await?;
    verify_rows::<TranscriptEntry>(connection, Rows::from_table("entries")).await?;
    verify_rows::<Effect>(connection, Rows::from_table("effects")).await?;
    verify_rows::<BoardMessageContent>(connection, Rows::from_table("board_messages")).await?;
    verify_rows::<GlobalState>(connection, Rows { table: "key_values", id: "1", filter: "key = 'global_state'" }).await
}

async fn verify_rows<T: DeserializeOwned>(connection: &mut SqliteConnection, rows: Rows) -> Result<()> {
    let mut last_id = 0;
    while let Some((id, _)) = rows.read_batch::<T>(connection, last_id).await?.pop() {
        last_id = id;
    }
    Ok(())
}
