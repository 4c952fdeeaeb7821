//! Deletes old transcripts and attachments if a retention period is configured.

use std::{
    collections::HashSet,
    ffi::OsString,
    path::{Path, PathBuf},
    time::Duration,
};

use chrono::Utc;
use tracing::info;

use super::attachments::format_file_name;
use crate::{
    domain::Time,
    store::{Result, Store},
};

/// Deletes data older than `retention_period` at startup and then every 24 hours.
pub async fn enforce_retention(store: Store, attachments_dir: PathBuf, retention_period: Duration) -> Result<()> {
    loop {
        let cutoff = Utc::now() - retention_period;
        let entry_count = store.prune_transcripts(cutoff).await?;
        let file_count = prune_attachments(&store, &attachments_dir, cutoff).await?;
        info!("pruned {entry_count} old messages and {file_count} attachments");
        tokio::time::sleep(Duration::from_hours(24)).await;
    }
}

/// Deletes the files older than `cutoff` that no transcript entry refers to, because a new session's prompt can include
/// any stored entry. Returns the number of deleted files.
async fn prune_attachments(store: &Store, attachments_dir: &Path, cutoff: Time) -> Result<usize> {
    let attachments = store.list_transcript_attachments().await?;
    let referenced_names: HashSet<OsString> =
        attachments.iter().map(|(workspace, attachment)| format_file_name(workspace, attachment).into()).collect();
    let mut deleted_count = 0;
    for file in attachments_dir.read_dir().into_iter().flatten().flatten() {
        let is_expired =
            file.metadata().and_then(|metadata| metadata.modified()).is_ok_and(|time| cutoff > Time::from(time));
        if is_expired && !referenced_names.contains(&file.file_name()) {
            deleted_count += usize::from(tokio::fs::remove_file(file.path()).await.is_ok());
        }
    }
    Ok(deleted_count)
}
