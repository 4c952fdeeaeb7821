//! Stores a decision with its transcript entries, usage and effects, and deduplicates the messages that cause decisions.

use super::{Key, Result, StoredEffect, Transaction, effects, key_value, queries, threads, transcript};
use crate::domain::{Decision, IncomingMessage, Thread, Time};

impl Transaction {
    /// Records the id of `message`. Returns true if the id was already recorded, meaning that `message` is a duplicate.
    pub async fn record_message_id(&mut self, message: &IncomingMessage, now: Time) -> Result<bool> {
        let origin = &message.origin;
        let result = sqlx::query("INSERT OR IGNORE INTO received_messages (message, at) VALUES (?, ?)")
            .bind(format!("{}/{}/{}", origin.workspace, origin.channel.id, message.id))
            .bind(now.timestamp_millis())
            .execute(&mut *self.0)
            .await?;
        Ok(result.rows_affected() == 0)
    }

    /// Stores `decision`. `previous` is the thread as it was loaded. Drains `decision.effects` and returns them with
    /// their ids and idempotency keys.
    pub async fn save_decision(
        &mut self,
        decision: &mut Decision,
        previous: Option<&Thread>,
        now: Time,
    ) -> Result<Vec<StoredEffect>> {
        let connection = &mut *self.0;
        if let Some(thread) = &decision.thread {
            if previous != Some(thread) {
                threads::save_thread(connection, thread, previous).await?;
            }
            transcript::append_entries(connection, thread.id, &decision.entries, now).await?;
            queries::add_usage(connection, thread.id, &decision.usage, now).await?;
        }
        for (address, reason) in &decision.routing_reasons {
            key_value::write_value(connection, &Key::routing_reason(address), reason).await?;
        }
        let thread = decision.thread.as_ref().map(|thread| thread.id);
        let mut stored_effects = Vec::new();
        for effect in decision.effects.drain(..) {
            stored_effects.push(effects::insert_effect(connection, thread, effect, now).await?);
        }
        Ok(stored_effects)
    }
}
