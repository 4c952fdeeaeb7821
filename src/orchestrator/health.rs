//! Tracks whether each workspace is connected to its platform.

use std::collections::BTreeMap;

use tokio::sync::watch;

use crate::domain::WorkspaceId;

type WorkspaceStatuses = BTreeMap<WorkspaceId, Result<(), String>>;

#[derive(Clone, Default)]
pub struct Health(watch::Sender<WorkspaceStatuses>);

impl Health {
    /// Adapters call this when they connect or disconnect. An `Err` status describes the connection failure.
    pub fn set_status(&self, workspace: &WorkspaceId, status: Result<(), String>) {
        self.0.send_if_modified(|statuses| statuses.insert(workspace.clone(), status.clone()) != Some(status));
    }

    pub fn get_statuses(&self) -> WorkspaceStatuses {
        self.0.borrow().clone()
    }

    pub fn subscribe_to_changes(&self) -> watch::Receiver<WorkspaceStatuses> {
        self.0.subscribe()
    }
}
