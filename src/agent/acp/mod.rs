//! Client for version 1 of the Agent Client Protocol. No code outside this module uses the ACP crate or its messages.

mod incoming;
mod quota;
mod sessions;
mod transport;

use std::{
    collections::HashMap,
    sync::{Arc, MutexGuard},
};

use agent_client_protocol::{
    Agent, Client, JsonRpcRequest, UntypedMessage, is_incoming_transport_closed, on_receive_notification,
    on_receive_request,
    schema::ProtocolVersion,
    v1::{ConnectionTo, schema},
};
pub use incoming::{FileChange, PermissionRequest, ToolCallKind, ToolCallUpdate, Update};
pub use quota::QUOTA_EXHAUSTED;
use quota::QuotaStatus;
use serde_json::Value;
pub use sessions::{PromptCompletion, SessionOptions, SessionParams, StopReason};
use tokio::io::{AsyncRead, AsyncWrite};
pub use transport::MAX_LINE_BYTES;

use crate::{
    domain::{SessionHandle, Time},
    panic_safety::Mutex,
};

/// Receives the messages of one session. Methods must not block, because one task dispatches for all sessions of a
/// process.
pub trait Listener: Send + Sync {
    fn handle_update(&self, update: Update);

    fn handle_permission_request(&self, request: PermissionRequest);
}

#[derive(Clone, Debug)]
pub enum AcpError {
    /// The connection is closed.
    Disconnected,
    Rpc(RpcError),
}

/// A JSON-RPC error response.
#[derive(Clone, Debug)]
pub struct RpcError {
    pub code: i32,
    pub message: String,
    pub data: Value,
    /// The reset time of the usage limit that rejected a prompt.
    pub resets_at: Option<Time>,
}

impl RpcError {
    /// True for JSON-RPC's generic "Internal error" code, which does not identify a cause.
    pub fn is_internal(&self) -> bool {
        self.code == i32::from(schema::ErrorCode::InternalError)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DisconnectReason {
    Closed,
    LineTooLong,
    UnsupportedVersion,
}

#[derive(Clone, Default)]
struct Listeners(Arc<Mutex<HashMap<SessionHandle, Arc<dyn Listener>>>>);

impl Listeners {
    fn lock_map(&self) -> MutexGuard<'_, HashMap<SessionHandle, Arc<dyn Listener>>> {
        self.0.lock()
    }

    fn get_listener(&self, session: &schema::SessionId) -> Option<Arc<dyn Listener>> {
        self.lock_map().get(&SessionHandle::new(session)).cloned()
    }
}

#[derive(Clone)]
pub struct Connection {
    peer: ConnectionTo<Agent>,
    capabilities: Arc<schema::AgentCapabilities>,
    listeners: Listeners,
    quota_status: QuotaStatus,
}

/// Runs the ACP connection until the agent disconnects. Passes the result of `initialize` to `on_initialized`. Dropping
/// the future closes the agent's stdin.
pub async fn serve_connection(
    stdin: impl AsyncWrite + Send + Unpin + 'static,
    stdout: impl AsyncRead + Send + Unpin + 'static,
    on_initialized: impl FnOnce(Result<Connection, RpcError>) + Send,
) -> DisconnectReason {
    let listeners = Listeners::default();
    let (update_listeners, request_listeners) = (listeners.clone(), listeners.clone());
    let quota_status = QuotaStatus::default();
    let notified_quota_status = quota_status.clone();
    let (lines, overflow) = transport::create_line_transport(stdin, stdout);
    let connection_future = Client
        .v1()
        .on_receive_notification(
            // Untyped, so that an unknown notification is dropped here instead of being queued for a later handler.
            async move |message: UntypedMessage, _| {
                if message.method == quota::STATUS_UPDATE_METHOD {
                    notified_quota_status.apply_update(&message.params);
                } else if let Some((session, update)) = incoming::parse_update(message) {
                    update_listeners.get_listener(&session).inspect(move |listener| listener.handle_update(update));
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: schema::RequestPermissionRequest, responder, _| {
                let listener = request_listeners.get_listener(&request.session_id);
                let request = PermissionRequest::new(request, responder);
                listener.inspect(move |listener| listener.handle_permission_request(request));
                Ok(())
            },
            on_receive_request!(),
        )
        .connect_with(lines, async move |peer: ConnectionTo<Agent>| {
            match send_request(&peer, build_initialize_request()).await {
                Ok(response) if response.protocol_version != ProtocolVersion::V1 => {
                    return Ok(DisconnectReason::UnsupportedVersion);
                }
                Ok(response) => {
                    let capabilities = Arc::new(response.agent_capabilities);
                    on_initialized(Ok(Connection { peer: peer.clone(), capabilities, listeners, quota_status }));
                }
                Err(AcpError::Rpc(error)) => on_initialized(Err(error)),
                Err(AcpError::Disconnected) => {}
            }
            peer.incoming_closed().await;
            Ok(DisconnectReason::Closed)
        });
    let reason = connection_future.await.unwrap_or(DisconnectReason::Closed);
    if overflow.is_cancelled() { DisconnectReason::LineTooLong } else { reason }
}

fn build_initialize_request() -> schema::InitializeRequest {
    // Without the `notices` capability, Claude Code includes its warnings in the response text.
    let session = schema::ClientSessionCapabilities::new().notices(schema::NoticeCapabilities::new());
    schema::InitializeRequest::new(ProtocolVersion::V1)
        .client_capabilities(schema::ClientCapabilities::new().session(session))
        .client_info(schema::Implementation::new("threadcrew", env!("CARGO_PKG_VERSION")))
}

async fn send_request<R: JsonRpcRequest>(peer: &ConnectionTo<Agent>, rpc_request: R) -> Result<R::Response, AcpError> {
    peer.send_request(rpc_request).block_task().await.map_err(|error| {
        if is_incoming_transport_closed(&error) || peer.termination().is_some() {
            return AcpError::Disconnected;
        }
        let data = error.data.unwrap_or_default();
        AcpError::Rpc(RpcError { code: error.code.into(), message: error.message, data, resets_at: None })
    })
}

impl Connection {
    /// For a session with no listener, updates are dropped and permission requests are cancelled.
    pub fn add_listener(&self, session: &SessionHandle, listener: Arc<dyn Listener>) {
        self.listeners.lock_map().insert(session.clone(), listener);
    }

    pub fn remove_listener(&self, session: &SessionHandle) {
        self.listeners.lock_map().remove(session);
    }

    pub fn can_restore(&self) -> bool {
        self.capabilities.session_capabilities.resume.is_some() || self.capabilities.load_session
    }

    pub fn can_close(&self) -> bool {
        self.capabilities.session_capabilities.close.is_some()
    }

    pub fn can_set_system_prompt(&self) -> bool {
        self.capabilities.session_capabilities.system_prompt.is_some()
    }

    pub fn can_use_http_mcp(&self) -> bool {
        self.capabilities.mcp_capabilities.http
    }
}
