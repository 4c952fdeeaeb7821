//! Cross-thread queries whose results are passed to the rules.

use futures_util::TryStreamExt;
use sqlx::{SqliteConnection, types::Json};

use super::{Key, Result, Store, Transaction, key_value, threads};
use crate::domain::{
    AgentId, JobId, KnownChannels, QueryPlan, QueryResults, TaskQuery, TaskState, Thread, ThreadId, ThreadSelector,
    Time, Usage, UsageRow, Viewer, Workload,
};

impl Transaction {
    pub async fn execute_query_plan(&mut self, plan: &QueryPlan, channels: &KnownChannels) -> Result<QueryResults> {
        let connection = &mut *self.0;
        let mut results = QueryResults::default();
        if plan.workload {
            results.workload = query_workload(connection).await?;
        }
        if plan.disk_usage {
            results.disk_usage = key_value::read_value(&mut *connection, &Key::disk_usage()).await?;
        }
        if let ThreadSelector::IssueInAnyProject(_, issue) = plan.selector {
            let sql =
                "SELECT data FROM threads WHERE id IN (SELECT max(id) FROM threads WHERE issue = ? GROUP BY project)";
            results.tasks_with_same_issue =
                threads::fetch_threads(threads::build_query(sql).bind(issue.0), &mut *connection).await?;
        }
        if let Some(since) = plan.usage_since {
            results.usage = query_usage(connection, since).await?;
        }
        if let Some(address) = &plan.routing_reason_address {
            results.routing_reason = key_value::read_value(connection, &Key::routing_reason(address)).await?;
        }
        if let Some(query) = &plan.tasks {
            results.tasks = self.query_visible_tasks(query, &plan.selector, channels).await?;
        }
        Ok(results)
    }

    async fn query_visible_tasks(
        &mut self,
        query: &TaskQuery,
        selector: &ThreadSelector,
        channels: &KnownChannels,
    ) -> Result<Vec<Thread>> {
        let address = match &query.viewer {
            Viewer::Unrestricted => None,
            Viewer::Address(address) => Some(address.clone()),
            Viewer::SelectedThread => match self.find_thread(selector).await? {
                Some(Thread { address: Some(address), .. }) => Some(address),
                _ => return Ok(Vec::new()),
            },
        };
        let is_visible =
            |thread: &Thread| address.as_ref().is_none_or(|address| thread.is_visible_from(address, channels));
        query_tasks(&mut self.0, query.ended_after, query.max_ended_count, is_visible).await
    }
}

impl Store {
    pub async fn load_workload(&self) -> Result<Vec<Workload>> {
        query_workload(&mut *self.readers.acquire().await?).await
    }

    /// Returns the tasks that satisfy `predicate`: every open one, starting with those that need user input, then the
    /// latest `max_ended_count` that ended after `ended_after`.
    pub async fn list_tasks(
        &self,
        ended_after: Time,
        max_ended_count: usize,
        predicate: impl Fn(&Thread) -> bool,
    ) -> Result<Vec<Thread>> {
        query_tasks(&mut *self.readers.acquire().await?, ended_after, max_ended_count, predicate).await
    }
}

async fn query_workload(connection: &mut SqliteConnection) -> Result<Vec<Workload>> {
    let sql = "SELECT state, owner, count(*) FROM threads WHERE state IS NOT NULL AND ended_at IS NULL GROUP BY 1, 2";
    let rows: Vec<(String, String, u32)> = sqlx::query_as(sql).fetch_all(connection).await?;
    let to_workload = |(state, owner, count): (String, String, u32)| {
        let state = TaskState::OPEN.into_iter().find(|open_state| open_state.as_str() == state)?;
        Some(Workload { owner: AgentId(owner), state, count })
    };
    Ok(rows.into_iter().filter_map(to_workload).collect())
}

async fn query_tasks(
    connection: &mut SqliteConnection,
    ended_after: Time,
    max_ended_count: usize,
    predicate: impl Fn(&Thread) -> bool,
) -> Result<Vec<Thread>> {
    let mut tasks = Vec::new();
    for state in TaskState::OPEN {
        let open_query =
            threads::build_query("SELECT data FROM threads WHERE state = ? AND ended_at IS NULL ORDER BY id");
        tasks.extend(threads::fetch_threads(open_query.bind(state.as_str()), &mut *connection).await?);
    }
    tasks.retain(&predicate);

    // The limit applies after `predicate`, so the rows are streamed until enough of them match.
    let ended_query = threads::build_query("SELECT data FROM threads WHERE ended_at > ? ORDER BY ended_at DESC");
    let mut rows = ended_query.bind(ended_after.timestamp_millis()).fetch(connection);
    let open_count = tasks.len();
    while tasks.len() - open_count < max_ended_count
        && let Some(Json(thread)) = rows.try_next().await?
    {
        if predicate(&thread) {
            tasks.push(thread);
        }
    }
    Ok(tasks)
}

async fn query_usage(connection: &mut SqliteConnection, since: Time) -> Result<Vec<UsageRow>> {
    let sql = "SELECT day, agent, sum(usd), sum(tokens), total(seconds) FROM turns WHERE at > ? GROUP BY 1, 2";
    let rows = sqlx::query_as(sql).bind(since.timestamp_millis()).fetch_all(connection).await?;
    let to_usage_row = |(day, agent, usd, tokens, seconds)| UsageRow {
        day,
        agent: AgentId(agent),
        usage: Usage { usd, tokens, seconds },
    };
    Ok(rows.into_iter().map(to_usage_row).collect())
}

pub(super) async fn add_usage(
    connection: &mut SqliteConnection,
    thread: ThreadId,
    rows: &[(JobId, UsageRow)],
    now: Time,
) -> Result<()> {
    for (job, row) in rows {
        sqlx::query(
            "INSERT INTO turns (thread, job, day, agent, at, usd, tokens, seconds) VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8)
             ON CONFLICT DO UPDATE SET usd = coalesce(usd + ?6, usd, ?6), tokens = tokens + ?7, seconds = seconds + ?8",
        )
        .bind(thread.0)
        .bind(job.0)
        .bind(&row.day)
        .bind(row.agent.as_str())
        .bind(now.timestamp_millis())
        .bind(row.usage.usd)
        .bind(i64::try_from(row.usage.tokens).unwrap_or_default())
        .bind(row.usage.seconds)
        .execute(&mut *connection)
        .await?;
    }
    Ok(())
}
