//! The port through which a sandbox's proxy asks whether a host is allowed.

use async_trait::async_trait;

use crate::domain::{AddressScope, ConnectionRequest, Host, HostVerdict, ProjectId};

/// Each method returns after any resulting change is stored.
#[async_trait]
pub trait HostGate: Send + Sync {
    /// Decides `request`, and posts the question about its host if one is due.
    async fn authorize_connection(&self, request: &ConnectionRequest) -> HostVerdict;

    /// Records that code from the base branch contacted `host` at an address in `scope`.
    async fn record_base_host(&self, project: &ProjectId, host: &Host, scope: AddressScope);

    async fn record_baseline(&self, project: &ProjectId);
}
