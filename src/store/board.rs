//! Storage for the board's messages.

use serde::{Deserialize, Serialize};
use sqlx::{sqlite::SqliteArguments, types::Json};

use super::{Result, Store, convert_timestamp};
use crate::domain::{Attachment, Author, Button, MessageId, Reaction, RichText, Time};

/// A monotonically increasing message id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, sqlx::Type)]
#[sqlx(transparent)]
pub struct BoardId(pub i64);

#[derive(Clone, Debug, PartialEq)]
pub struct BoardMessage {
    pub id: BoardId,
    /// The root message of the thread, or `None` for a message in #general.
    pub thread: Option<BoardId>,
    pub created_at: Time,
    pub content: BoardMessageContent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct BoardMessageContent {
    pub author: Author,
    pub text: RichText,
    pub reply_to: Option<MessageId>,
    pub buttons: Vec<Button>,
    pub files: Vec<Attachment>,
    pub reaction: Option<Reaction>,
    /// Set once a thread is created on this message.
    pub thread_title: Option<String>,
}

/// A JSON patch that replaces only the listed fields, so edits from different outbox partitions cannot overwrite each
/// other.
#[derive(Serialize)]
#[serde(untagged)]
pub enum BoardEdit<'a> {
    Content { text: &'a RichText, buttons: &'a [Button] },
    Reaction { reaction: Reaction },
    Thread { thread_title: &'a str },
}

type MessageRow = (BoardId, Option<BoardId>, i64, Json<BoardMessageContent>);
type MessageQuery<'a> = sqlx::query::QueryAs<'a, sqlx::Sqlite, MessageRow, SqliteArguments>;

/// Fetches all rows, because a statement with `RETURNING` commits only after its last row is read.
async fn fetch_messages(query: MessageQuery<'_>, pool: &sqlx::SqlitePool) -> Result<Vec<BoardMessage>> {
    let to_message = |(id, thread, created_at, Json(content)): MessageRow| BoardMessage {
        id,
        thread,
        created_at: convert_timestamp(created_at),
        content,
    };
    Ok(query.fetch_all(pool).await?.into_iter().map(to_message).collect())
}

/// Access to the board's messages, and to no other table.
#[derive(Clone)]
pub struct BoardMessageStore(Store);

impl BoardMessageStore {
    pub fn new(store: &Store) -> Self {
        BoardMessageStore(store.clone())
    }

    /// Inserts a message. Returns `None` if a message with `key` already exists.
    pub async fn add_message(
        &self,
        key: &str,
        thread: Option<BoardId>,
        content: &BoardMessageContent,
        now: Time,
    ) -> Result<Option<BoardMessage>> {
        let sql = "INSERT INTO board_messages (key, thread, pending, at, data) VALUES (?, ?, ?, ?, ?)
                   ON CONFLICT (key) DO NOTHING RETURNING id, thread, at, data";
        let is_unprocessed = matches!(content.author, Author::User(_));
        let insert = sqlx::query_as(sql).bind(key).bind(thread).bind(is_unprocessed).bind(now.timestamp_millis());
        Ok(fetch_messages(insert.bind(Json(content)), &self.0.writer).await?.pop())
    }

    pub async fn edit_message(&self, id: BoardId, edit: &BoardEdit<'_>) -> Result<Option<BoardMessage>> {
        let sql = "UPDATE board_messages SET data = json_patch(data, ?) WHERE id = ? RETURNING id, thread, at, data";
        Ok(fetch_messages(sqlx::query_as(sql).bind(Json(edit)).bind(id), &self.0.writer).await?.pop())
    }

    pub async fn delete_message(&self, id: BoardId) -> Result<()> {
        sqlx::query("DELETE FROM board_messages WHERE id = ?").bind(id).execute(&self.0.writer).await?;
        Ok(())
    }

    pub async fn load_message(&self, id: BoardId) -> Result<Option<BoardMessage>> {
        let sql = "SELECT id, thread, at, data FROM board_messages WHERE id = ?";
        Ok(fetch_messages(sqlx::query_as(sql).bind(id), &self.0.readers).await?.pop())
    }

    pub async fn find_message_by_key(&self, key: &str) -> Result<Option<BoardId>> {
        let query = sqlx::query_scalar("SELECT id FROM board_messages WHERE key = ?").bind(key);
        Ok(query.fetch_optional(&self.0.readers).await?)
    }

    /// Returns the latest `limit` messages with an id less than `before`, oldest first.
    pub async fn list_messages(
        &self,
        thread: Option<BoardId>,
        before: BoardId,
        limit: u32,
    ) -> Result<Vec<BoardMessage>> {
        let sql =
            "SELECT id, thread, at, data FROM board_messages WHERE thread IS ? AND id < ? ORDER BY id DESC LIMIT ?";
        let mut messages =
            fetch_messages(sqlx::query_as(sql).bind(thread).bind(before).bind(limit), &self.0.readers).await?;
        messages.reverse();
        Ok(messages)
    }

    pub async fn list_unprocessed_messages(&self) -> Result<Vec<BoardMessage>> {
        let sql = "SELECT id, thread, at, data FROM board_messages WHERE pending ORDER BY id";
        fetch_messages(sqlx::query_as(sql), &self.0.readers).await
    }

    pub async fn mark_message_processed(&self, id: BoardId) -> Result<()> {
        sqlx::query("UPDATE board_messages SET pending = FALSE WHERE id = ?").bind(id).execute(&self.0.writer).await?;
        Ok(())
    }
}
