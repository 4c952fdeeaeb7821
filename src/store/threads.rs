//! Queries and updates for the `threads` table.

use sqlx::{SqliteConnection, sqlite::SqliteArguments, types::Json};

use super::{Result, Store, Transaction};
use crate::domain::{
    ChatThreadStatus, ProjectId, Task, TaskState, Thread, ThreadId, ThreadSelector, Time, WorkspaceId,
};

pub(super) type ThreadQuery = sqlx::query::QueryScalar<'static, sqlx::Sqlite, Json<Thread>, SqliteArguments>;

pub(super) fn build_query(sql: &'static str) -> ThreadQuery {
    sqlx::query_scalar(sql)
}

pub(super) async fn fetch_threads(
    query: ThreadQuery,
    connection: impl sqlx::SqliteExecutor<'_>,
) -> Result<Vec<Thread>> {
    Ok(query.fetch_all(connection).await?.into_iter().map(|Json(thread)| thread).collect())
}

pub(super) async fn save_thread(
    connection: &mut SqliteConnection,
    thread: &Thread,
    previous: Option<&Thread>,
) -> Result<()> {
    let get_address_key = |thread: &Thread| {
        thread
            .address
            .as_ref()
            .filter(|_| thread.chat_status != ChatThreadStatus::Deleted)
            .map(|address| address.to_key())
    };
    let address_key = get_address_key(thread);
    if thread.task.is_some() && address_key.is_some() && previous.and_then(get_address_key).is_none() {
        // A user may reply under the card before its delivery is confirmed, which creates a conversation at the same
        // address. The task takes precedence.
        sqlx::query("UPDATE threads SET address = NULL WHERE address = ?")
            .bind(&address_key)
            .execute(&mut *connection)
            .await?;
    }
    let task = thread.task.as_ref();
    let ended_at = task.and_then(|task| task.ended_at).filter(|_| !thread.has_open_task_state());
    sqlx::query(
        "INSERT INTO threads (id, workspace, address, project, owner, task_number, issue, state, ended_at, running,
                              watched, due_at, active_at, data)
         VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11, ?12, ?13, ?14)
         ON CONFLICT (id) DO UPDATE SET address = iif(?15, ?3, address), owner = ?5, task_number = ?6, issue = ?7, state = ?8,
             ended_at = ?9, running = ?10, watched = ?11, due_at = ?12, active_at = ?13, data = ?14",
    )
    .bind(thread.id.0)
    .bind(thread.workspace.as_str())
    .bind(&address_key)
    .bind(thread.project.as_str())
    .bind(thread.owner.as_ref().map(|owner| owner.as_str()))
    .bind(task.map(|task| task.number.0))
    .bind(task.and_then(|task| task.issue).map(|issue| issue.0))
    .bind(thread.get_task_state().map(TaskState::as_str))
    .bind(ended_at.map(|time| time.timestamp_millis()))
    .bind(thread.running.is_some())
    .bind(task.is_some_and(Task::should_poll_forge))
    .bind(thread.due_at.map(|time| time.timestamp_millis()))
    .bind(thread.active_at.timestamp_millis())
    .bind(Json(thread))
    .bind(previous.and_then(get_address_key) != address_key)
    .execute(connection)
    .await?;
    Ok(())
}

async fn query_thread(selector: &ThreadSelector, connection: impl sqlx::SqliteExecutor<'_>) -> Result<Option<Thread>> {
    let query = match selector {
        ThreadSelector::None => return Ok(None),
        ThreadSelector::Thread(id) => build_query("SELECT data FROM threads WHERE id = ?").bind(id.0),
        ThreadSelector::Address(address) => {
            build_query("SELECT data FROM threads WHERE address = ?").bind(address.to_key())
        }
        ThreadSelector::Task(number) => build_query("SELECT data FROM threads WHERE task_number = ?").bind(number.0),
        ThreadSelector::IssueInAnyProject(preferred_project, issue) => {
            let sql = "SELECT data FROM threads WHERE issue = ?
                       ORDER BY project IS ? DESC, ended_at IS NULL DESC, id DESC LIMIT 1";
            build_query(sql).bind(issue.0).bind(preferred_project.as_ref().map(|project| project.0.clone()))
        }
        ThreadSelector::Issue(project, issue) => {
            build_query("SELECT data FROM threads WHERE issue = ? AND project = ? ORDER BY id DESC LIMIT 1")
                .bind(issue.0)
                .bind(project.0.clone())
        }
    };
    Ok(fetch_threads(query, connection).await?.pop())
}

impl Transaction {
    pub async fn find_thread(&mut self, selector: &ThreadSelector) -> Result<Option<Thread>> {
        query_thread(selector, &mut *self.0).await
    }
}

impl Store {
    pub async fn find_thread(&self, selector: &ThreadSelector) -> Result<Option<Thread>> {
        query_thread(selector, &self.readers).await
    }

    /// Returns the threads that have a running job. At startup, these were interrupted when the previous process
    /// exited.
    pub async fn list_running_threads(&self) -> Result<Vec<ThreadId>> {
        let ids = sqlx::query_scalar("SELECT id FROM threads WHERE running").fetch_all(&self.readers).await?;
        Ok(ids.into_iter().map(ThreadId).collect())
    }

    pub async fn list_due_threads(&self, now: Time) -> Result<Vec<ThreadId>> {
        let query = sqlx::query_scalar("SELECT id FROM threads WHERE due_at <= ?").bind(now.timestamp_millis());
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(ThreadId).collect())
    }

    /// Returns the threads whose `active_at` is later than `now`, which means that the clock has moved backward.
    pub async fn list_threads_active_after(&self, now: Time) -> Result<Vec<ThreadId>> {
        // The index on `active_at` starts with `workspace`, so listing the workspaces avoids a scan of every thread.
        let sql = "WITH RECURSIVE workspaces (name) AS (
                       SELECT min(workspace) FROM threads
                       UNION ALL SELECT (SELECT min(workspace) FROM threads WHERE workspace > name)
                       FROM workspaces WHERE name IS NOT NULL)
                   SELECT id FROM threads WHERE workspace IN workspaces AND active_at > ?";
        let query = sqlx::query_scalar(sql).bind(now.timestamp_millis());
        Ok(query.fetch_all(&self.readers).await?.into_iter().map(ThreadId).collect())
    }

    pub async fn find_next_due_time(&self) -> Result<Option<Time>> {
        let query = sqlx::query_scalar("SELECT min(due_at) FROM threads WHERE due_at IS NOT NULL");
        let millis: Option<i64> = query.fetch_one(&self.readers).await?;
        Ok(millis.and_then(Time::from_timestamp_millis))
    }

    /// Returns up to `limit` threads in `workspace` that were active at or after `since`, most recent first.
    pub async fn list_active_threads(&self, workspace: &WorkspaceId, since: Time, limit: u32) -> Result<Vec<Thread>> {
        let sql = "SELECT data FROM threads WHERE workspace = ? AND active_at >= ? AND address IS NOT NULL
                   ORDER BY active_at DESC LIMIT ?";
        fetch_threads(
            build_query(sql).bind(workspace.0.clone()).bind(since.timestamp_millis()).bind(limit),
            &self.readers,
        )
        .await
    }

    pub async fn has_project_tasks(&self, project: &ProjectId) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT 1 FROM threads WHERE task_number IS NOT NULL AND project = ?)";
        Ok(sqlx::query_scalar(sql).bind(project.as_str()).fetch_one(&self.readers).await?)
    }

    /// Returns the task threads in `project` that a change on GitHub could affect.
    pub async fn list_watched_threads(&self, project: &ProjectId) -> Result<Vec<Thread>> {
        fetch_threads(
            build_query("SELECT data FROM threads WHERE watched AND project = ?").bind(project.0.clone()),
            &self.readers,
        )
        .await
    }
}
