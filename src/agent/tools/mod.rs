//! The MCP server for threadcrew's tools. A caller is identified by its session's bearer token, never by an argument.

mod catalog;

use std::{
    collections::HashMap,
    io,
    sync::{Arc, MutexGuard},
};

use axum::{
    Router,
    extract::{Request, State},
    http::{StatusCode, header::AUTHORIZATION, request::Parts},
    response::{IntoResponse, Response},
    routing::any,
    serve::ListenerExt,
};
pub use catalog::is_tool_name;
use rmcp::{
    ErrorData, RoleServer, ServerHandler,
    model::{
        CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
        PaginatedRequestParams, ServerCapabilities, ServerConfig,
    },
    service::RequestContext,
    transport::streamable_http_server::{
        StreamableHttpServerConfig, StreamableHttpService, session::never::NeverSessionManager,
    },
};
use tokio::{net::TcpListener, sync::oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::session_events::{SessionEvent, SessionEventRouter};
use crate::{
    domain::{Role, ToolOutcome},
    launcher::CallbackAddress,
    panic_safety::Mutex,
    secrets::generate_token,
};

pub const SERVER_NAME: &str = "threadcrew";

#[derive(Clone)]
struct Caller {
    role: Role,
    event_router: Arc<SessionEventRouter>,
}

#[derive(Clone, Default)]
struct Callers(Arc<Mutex<HashMap<String, Caller>>>);

impl Callers {
    fn lock_map(&self) -> MutexGuard<'_, HashMap<String, Caller>> {
        self.0.lock()
    }
}

pub struct ToolServer {
    url: String,
    port: u16,
    callers: Callers,
    _server_task: AbortOnDropHandle<io::Result<()>>,
}

/// A session's bearer token. Dropping the guard revokes it.
pub struct TokenGuard {
    token: String,
    callers: Callers,
}

type McpService = StreamableHttpService<ToolHandler, NeverSessionManager>;

impl ToolServer {
    pub async fn start(callback_address: &CallbackAddress) -> io::Result<Self> {
        let listener = TcpListener::bind(callback_address.listen).await?;
        let local_address = listener.local_addr()?;
        let address = callback_address
            .host
            .as_ref()
            .map_or(local_address.to_string(), |host| format!("{host}:{}", local_address.port()));
        let url = format!("http://{address}/mcp");
        let callers = Callers::default();
        // Stateless mode: an idle session keeps no stream or task open.
        let config = StreamableHttpServerConfig::default().with_legacy_session_mode(false).with_json_response(true);
        let mcp = McpService::new(|| Ok(ToolHandler), Arc::default(), config.with_allowed_hosts([address]));
        let routes = Router::new().route("/mcp", any(handle_http_request)).with_state((callers.clone(), mcp));
        let server = axum::serve(listener.tap_io(|stream| _ = stream.set_nodelay(true)), routes);
        Ok(ToolServer {
            url,
            port: local_address.port(),
            callers,
            _server_task: AbortOnDropHandle::new(tokio::spawn(server.into_future())),
        })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn issue_token(&self, role: Role, event_router: Arc<SessionEventRouter>) -> TokenGuard {
        let token = generate_token();
        self.callers.lock_map().insert(token.clone(), Caller { role, event_router });
        TokenGuard { token, callers: self.callers.clone() }
    }
}

impl TokenGuard {
    pub fn token(&self) -> &str {
        &self.token
    }
}

impl Drop for TokenGuard {
    fn drop(&mut self) {
        self.callers.lock_map().remove(&self.token);
    }
}

async fn handle_http_request(State((callers, mcp)): State<(Callers, McpService)>, mut request: Request) -> Response {
    let token = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
    // Respond with 403, because 401 makes a client start OAuth discovery.
    let Some(caller) = token.and_then(|token| callers.lock_map().get(token).cloned()) else {
        return (StatusCode::FORBIDDEN, "Missing or revoked session token.").into_response();
    };
    request.extensions_mut().insert(caller);
    mcp.handle(request).await.into_response()
}

struct ToolHandler;

impl ServerHandler for ToolHandler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new(SERVER_NAME, env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalog::list_tools_for_role(get_caller(&context)?.role)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match dispatch_tool_call(get_caller(&context)?, request).await {
            Ok(text) => CallToolResult::success(vec![ContentBlock::text(text)]),
            Err(text) => CallToolResult::error(vec![ContentBlock::text(text)]),
        };
        Ok(result.into())
    }
}

fn get_caller(context: &RequestContext<RoleServer>) -> Result<&Caller, ErrorData> {
    let caller = context.extensions.get::<Parts>().and_then(|http| http.extensions.get());
    caller.ok_or_else(|| ErrorData::internal_error("the request has no `Caller` extension", None))
}

async fn dispatch_tool_call(caller: &Caller, request: CallToolRequestParams) -> ToolOutcome {
    let (sender, outcome) = oneshot::channel();
    let event = catalog::parse_tool_call(&request.name, request.arguments.unwrap_or_default(), sender)?;
    caller.event_router.route_event(SessionEvent::Agent(event));
    outcome.await.unwrap_or_else(|_| Err("This turn has ended.".to_owned()))
}
