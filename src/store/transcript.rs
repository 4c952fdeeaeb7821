//! The `entries` table, which contains each thread's transcript.

use std::collections::BTreeMap;

use sqlx::{SqliteConnection, types::Json};

use super::{Result, Store, convert_timestamp};
use crate::domain::{Attachment, Seq, ThreadId, Time, TranscriptEntry, WorkspaceId};

pub(super) async fn append_entries(
    connection: &mut SqliteConnection,
    thread: ThreadId,
    entries: &BTreeMap<Seq, TranscriptEntry>,
    now: Time,
) -> Result<()> {
    for (seq, entry) in entries {
        sqlx::query("INSERT INTO entries (thread, seq, pinned, at, data) VALUES (?, ?, ?, ?, ?)")
            .bind(thread.0)
            .bind(seq.0)
            .bind(entry.pinned)
            .bind(now.timestamp_millis())
            .bind(Json(entry))
            .execute(&mut *connection)
            .await?;
    }
    Ok(())
}

/// The number of threads pruned per transaction, which limits how long pruning blocks decisions.
const PRUNE_BATCH_SIZE: i64 = 100;

impl Store {
    /// Returns the latest `limit` unpinned transcript entries with a sequence number less than `before`, oldest first.
    pub async fn list_unpinned_entries(
        &self,
        thread: ThreadId,
        before: i64,
        limit: u32,
    ) -> Result<Vec<(Seq, Time, TranscriptEntry)>> {
        let sql = "SELECT seq, at, data FROM entries WHERE thread = ? AND seq < ? AND NOT pinned
                   ORDER BY seq DESC LIMIT ?";
        let rows = sqlx::query_as(sql).bind(thread.0).bind(before).bind(limit).fetch_all(&self.readers).await?;
        let entry = |(seq, millis, Json(entry)): (u32, i64, Json<TranscriptEntry>)| {
            (Seq(seq), convert_timestamp(millis), entry)
        };
        Ok(rows.into_iter().rev().map(entry).collect())
    }

    /// Deletes the unpinned entries of threads that have been idle since `cutoff`. Returns the number of deleted
    /// entries.
    pub async fn prune_transcripts(&self, cutoff: Time) -> Result<u64> {
        let max_id: Option<i64> = sqlx::query_scalar("SELECT max(id) FROM threads").fetch_one(&self.readers).await?;
        let mut deleted_count = 0;
        for first_id in (1..=max_id.unwrap_or_default()).step_by(PRUNE_BATCH_SIZE as usize) {
            let sql = "DELETE FROM entries WHERE NOT pinned AND at < ?1 AND thread IN (
                           SELECT id FROM threads WHERE id >= ?2 AND id < ?3 AND active_at < ?1 AND NOT running
                           AND (state IS NULL OR ended_at IS NOT NULL) AND data -> 'step_queue' = '[]')";
            let batch =
                sqlx::query(sql).bind(cutoff.timestamp_millis()).bind(first_id).bind(first_id + PRUNE_BATCH_SIZE);
            deleted_count += batch.execute(&self.writer).await?.rows_affected();
        }
        // Keep message ids for at least 30 days before the newest one. No platform redelivers an older message.
        let prune_ids_sql =
            "DELETE FROM received_messages WHERE at < min(?, (SELECT max(at) FROM received_messages) - 30 * 86400000)";
        sqlx::query(prune_ids_sql).bind(cutoff.timestamp_millis()).execute(&self.writer).await?;
        Ok(deleted_count)
    }

    /// Returns the attachments of all stored entries, each with the workspace of its thread. Scans the whole table.
    pub async fn list_transcript_attachments(&self) -> Result<Vec<(WorkspaceId, Attachment)>> {
        let sql = "SELECT (SELECT workspace FROM threads WHERE threads.id = thread), attachment.value
                   FROM entries, json_each(entries.data, '$.attachments') AS attachment";
        let rows: Vec<(String, Json<Attachment>)> = sqlx::query_as(sql).fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(workspace, Json(attachment))| (WorkspaceId(workspace), attachment)).collect())
    }

    /// Returns the latest `limit` entries in the range `(after, through]` and all pinned entries in it, oldest first.
    pub async fn load_transcript(
        &self,
        thread: ThreadId,
        after: Seq,
        through: Seq,
        limit: u32,
    ) -> Result<Vec<(Seq, TranscriptEntry)>> {
        let window_start = after.0.max(through.0.saturating_sub(limit));
        let sql = "SELECT seq, data FROM entries WHERE thread = ?1 AND pinned AND seq > ?2 AND seq <= ?3
                   UNION ALL SELECT seq, data FROM entries WHERE thread = ?1 AND seq > ?3 AND seq <= ?4 ORDER BY seq";
        let query = sqlx::query_as(sql).bind(thread.0).bind(after.0).bind(window_start).bind(through.0);
        let rows: Vec<(u32, Json<TranscriptEntry>)> = query.fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(seq, Json(entry))| (Seq(seq), entry)).collect())
    }
}
