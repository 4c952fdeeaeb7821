//! Stores decisions and executes the effects and jobs that they request.
//!
//! All events enter through an [`EngineHandle`]. The engine commits each event's decision before it passes the effects
//! to the outbox and starts the jobs. Their results are submitted through the handle as new events.

mod attachments;
mod autocomplete;
mod disk_usage;
mod engine;
mod forge_poller;
mod handle;
mod health;
mod host_gate;
mod jobs;
mod outbox;
mod pending_replies;
mod project_rename_check;
mod retention;
mod supervisor;
mod workspace_handle;

use std::{collections::HashMap, path::PathBuf, sync::Arc};

pub use autocomplete::{Autocompleter, Suggestion};
pub use disk_usage::track_disk_usage;
pub use engine::Engine;
pub use forge_poller::ForgePoller;
pub use handle::EngineHandle;
pub use health::Health;
pub use host_gate::StatelessHostGate;
pub use project_rename_check::reject_renamed_projects;
pub use retention::enforce_retention;
pub use supervisor::{restart_on_failure, run_critical_task, run_until_cancelled, spawn_worker};
pub use workspace_handle::WorkspaceHandle;

use crate::{
    domain::WorkspaceId,
    panic_safety::Panic,
    ports::{Agents, Chat, Checkouts, Forge},
    secrets::Redactor,
};

/// The engine is shutting down. The event was not stored, so it must not be acknowledged.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("threadcrew is stopping")]
pub struct Stopped;

/// The external services that jobs and the outbox use.
pub struct Services {
    pub chats: HashMap<WorkspaceId, Arc<dyn Chat>>,
    pub agents: Arc<dyn Agents>,
    pub checkouts: Arc<dyn Checkouts>,
    pub forge: Arc<dyn Forge>,
    pub redactor: Redactor,
    /// The cache directory for downloaded attachments.
    pub attachments_dir: PathBuf,
}

impl Services {
    /// Returns the redacted, user-facing description of `panic`.
    fn describe_panic(&self, panic: &Panic) -> String {
        let mut description = panic.to_string();
        self.redactor.redact_text(&mut description);
        description
    }
}
