//! Read-only access to the store, for views and metrics.

use super::{Result, Store, metrics::Backlog};
use crate::domain::{GlobalState, Seq, Thread, ThreadId, ThreadSelector, Time, TranscriptEntry, Workload, WorkspaceId};

/// Exposes a subset of the queries of [`Store`], where they are documented.
#[derive(Clone)]
pub struct StoreReader(Store);

impl StoreReader {
    pub fn new(store: &Store) -> Self {
        StoreReader(store.clone())
    }

    pub async fn load_global_state(&self) -> Result<GlobalState> {
        self.0.load_global_state().await
    }

    pub async fn find_thread(&self, selector: &ThreadSelector) -> Result<Option<Thread>> {
        self.0.find_thread(selector).await
    }

    pub async fn list_tasks(&self, max_ended_count: usize) -> Result<Vec<Thread>> {
        self.0.list_tasks(Time::UNIX_EPOCH, max_ended_count, |_| true).await
    }

    pub async fn list_active_threads(&self, workspace: &WorkspaceId, since: Time, limit: u32) -> Result<Vec<Thread>> {
        self.0.list_active_threads(workspace, since, limit).await
    }

    pub async fn list_unpinned_entries(
        &self,
        thread: ThreadId,
        before: i64,
        limit: u32,
    ) -> Result<Vec<(Seq, Time, TranscriptEntry)>> {
        self.0.list_unpinned_entries(thread, before, limit).await
    }

    pub async fn load_workload(&self) -> Result<Vec<Workload>> {
        self.0.load_workload().await
    }

    pub async fn load_backlog(&self) -> Result<Backlog> {
        self.0.load_backlog().await
    }

    pub async fn list_recent_turn_durations(&self, limit: u32) -> Result<Vec<f64>> {
        self.0.list_recent_turn_durations(limit).await
    }

    pub async fn list_pinned_entries(&self, thread: &Thread) -> Result<Vec<(Seq, TranscriptEntry)>> {
        self.0.load_transcript(thread.id, Seq(0), thread.last_entry, 0).await
    }
}
