//! One prompt to a scripted agent, and the actions with which a test responds. Every action tolerates a threadcrew
//! process that has exited.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Instant,
};

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::{State, relay_connection::RelayConnection};
use crate::support::observable::{Observable, WAIT_TIMEOUT};

#[derive(Clone, Debug)]
pub struct TurnInfo {
    pub agent: String,
    /// The prompt without any prepended instructions.
    pub prompt: String,
    pub instructions: String,
    pub session: String,
    pub previous_prompt_count: usize,
    /// The working directory as the test accesses it.
    pub cwd: PathBuf,
    /// The working directory as the agent accesses it, which differs in a sandbox.
    pub session_cwd: PathBuf,
    /// The media type and bytes of each image.
    pub images: Vec<(String, Vec<u8>)>,
    pub model: String,
    /// The part of the session's `maxBudgetUsd` that was unspent when the prompt arrived.
    pub allowance_usd: Option<f64>,
    pub pid: u32,
    pub received_at: Instant,
}

/// Dropping a `Turn` leaves the prompt with no response. A cancel is acknowledged automatically but terminates no
/// command.
pub struct Turn {
    info: TurnInfo,
    pending_prompt: Arc<PendingPrompt>,
    mcp_client: McpClient,
    state: Observable<State>,
}

impl Deref for Turn {
    type Target = TurnInfo;

    fn deref(&self) -> &TurnInfo {
        &self.info
    }
}

impl Turn {
    pub(super) fn new(
        info: TurnInfo,
        pending_prompt: Arc<PendingPrompt>,
        mcp_client: McpClient,
        state: Observable<State>,
    ) -> Turn {
        Turn { info, pending_prompt, mcp_client, state }
    }

    /// Returns true if the prompt has no response, has not been cancelled, and the agent process is alive.
    pub fn is_running(&self) -> bool {
        self.pending_prompt.is_running()
    }

    /// Sends an arbitrary `session/update` notification.
    pub async fn send_update(&self, payload: Value) {
        self.send_if_running(payload);
    }

    fn send_if_running(&self, update: Value) {
        if self.is_running() {
            self.pending_prompt.connection.send_update(&self.session, update);
        }
    }

    /// Prints an arbitrary line to the agent's stdout.
    pub async fn print_line(&self, line: &str) {
        self.pending_prompt.connection.print_line(line);
    }

    pub async fn send_text(&self, text: &str) {
        self.send_if_running(
            json!({ "sessionUpdate": "agent_message_chunk", "content": { "type": "text", "text": text } }),
        );
    }

    pub async fn send_thought(&self, text: &str) {
        self.send_if_running(
            json!({ "sessionUpdate": "agent_thought_chunk", "content": { "type": "text", "text": text } }),
        );
    }

    /// Adds `usd` to the session's cumulative cost and reports the new total.
    pub async fn report_cost(&self, usd: f64) {
        self.send_if_running(build_usage_update(self.state.update_state(|state| {
            let stored = state.sessions.entry(self.session.clone()).or_default();
            stored.usd += usd;
            stored.usd
        })));
    }

    /// Starts a tool call that never finishes.
    pub async fn start_tool_call(&self, title: &str) {
        self.send_tool_call(json!({ "title": title }));
    }

    fn send_tool_call(&self, mut call: Value) -> String {
        let id = format!("call-{}", self.pending_prompt.connection.allocate_id());
        (call["sessionUpdate"], call["toolCallId"]) = (json!("tool_call"), json!(id));
        self.send_if_running(call);
        id
    }

    /// Calls one of threadcrew's tools over MCP.
    pub async fn call_tool(&self, name: &str, arguments: Value) -> Result<String, String> {
        let result =
            self.mcp_client.send_request("tools/call", json!({ "name": name, "arguments": arguments })).await?;
        let text = result["content"][0]["text"].as_str().unwrap_or_default().to_owned();
        if result["isError"] == true { Err(text) } else { Ok(text) }
    }

    pub async fn list_tool_definitions(&self) -> Value {
        self.mcp_client.send_request("tools/list", json!({})).await.unwrap_or_default()["tools"].take()
    }

    pub async fn list_tool_names(&self) -> Vec<String> {
        self.list_tool_definitions()
            .await
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|tool| Some(tool["name"].as_str()?.to_owned()))
            .collect()
    }

    /// Returns the MCP server's URL and this session's `Authorization` header.
    pub fn get_mcp_endpoint(&self) -> (&str, &str) {
        (&self.mcp_client.url, &self.mcp_client.authorization)
    }

    /// Writes a file unless the turn has ended. The test process writes local files, and the agent process writes files
    /// in a pod.
    pub async fn write_file(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let locations = json!([{ "path": self.session_cwd.join(&path) }]);
        let id = self.send_tool_call(json!({ "title": "Write", "kind": "edit", "locations": locations }));
        let path = self.cwd.join(path);
        if self.cwd.starts_with("/threadcrew") {
            let octal: String = content.as_ref().iter().map(|byte| format!("\\{byte:03o}")).collect();
            let script = format!("file='{}'; mkdir -p \"${{file%/*}}\" && printf '{octal}' >\"$file\"", path.display());
            let result = self.pending_prompt.connection.run_command(&self.cwd, &script).await;
            assert!(result.is_none_or(|outcome| outcome[0] == 0), "cannot write {}", path.display());
        } else if self.is_running() {
            let result = std::fs::create_dir_all(path.parent().unwrap()).and_then(|()| std::fs::write(&path, content));
            assert!(result.is_ok() || !self.is_running(), "cannot write {}: {result:?}", path.display());
        }
        self.send_if_running(build_completed_update(&id));
    }

    /// Starts `command` immediately in the agent's process, with no permission request. The future returns the exit
    /// code (-1 if killed) and the output.
    pub fn run_shell(&self, command: &str) -> impl Future<Output = (i32, String)> + Send + use<> {
        let id =
            self.send_tool_call(json!({ "title": command, "kind": "execute", "rawInput": { "command": command } }));
        let (pending_prompt, session) = (self.pending_prompt.clone(), self.session.clone());
        let result_future = pending_prompt.connection.run_command(&self.session_cwd, command);
        async move {
            let outcome = result_future.await.and_then(|outcome| serde_json::from_value(outcome).ok());
            if pending_prompt.is_running() {
                pending_prompt.connection.send_update(&session, build_completed_update(&id));
            }
            outcome.unwrap_or((-1, String::new()))
        }
    }

    /// Runs `program -c script` as the agent's child, with no tool call. Returns the exit code and the output.
    pub async fn run_with_program(&self, program: &str, script: &str) -> (i32, String) {
        let outcome = self.pending_prompt.connection.run_in_shell(program, &self.session_cwd, script).await;
        serde_json::from_value(outcome.expect("the agent is running")).unwrap()
    }

    /// Runs `script` in the sandbox with the agent's own access, as its login refresh has, not with a command's.
    pub async fn run_as_agent(&self, script: &str) -> (i32, String) {
        let shell = std::fs::canonicalize("/bin/sh").unwrap();
        self.run_with_program(&format!("/sandbox/programs{}", shell.display()), script).await
    }

    /// Sends the permission request immediately. The returned future can be awaited, spawned or dropped.
    pub fn request_command_permission(&self, command: &str) -> impl Future<Output = bool> + Send + use<> {
        self.request_permission(
            json!({ "title": command, "kind": "execute", "rawInput": { "command": ["bash", "-lc", command] } }),
        )
    }

    /// Requests permission for an arbitrary ACP tool call.
    pub fn request_permission(&self, mut call: Value) -> impl Future<Output = bool> + Send + use<> {
        call["toolCallId"] = json!(format!("call-{}", self.pending_prompt.connection.allocate_id()));
        let options = [("a", "allow_always"), ("b", "reject_once"), ("c", "allow_once")]
            .map(|(id, kind)| json!({ "optionId": id, "name": kind, "kind": kind }));
        let params = json!({ "sessionId": self.session, "toolCall": call, "options": options });
        let response = self.pending_prompt.connection.send_request("session/request_permission", params);
        async move {
            let selected_option = response.await.unwrap_or_default()["outcome"]["optionId"].clone();
            assert_ne!(selected_option, "a", "threadcrew selected `allow_always`");
            selected_option == "c"
        }
    }

    /// Keeps the turn running after a cancel, until the session is closed.
    pub fn ignore_cancel(&self) {
        self.pending_prompt.ignores_cancel.store(true, SeqCst);
    }

    /// Responds to neither `session/cancel` nor `session/close`.
    pub fn ignore_cancel_and_close(&self) {
        self.ignore_cancel();
        self.pending_prompt.ignores_close.store(true, SeqCst);
    }

    /// Waits until the turn is cancelled or the agent process exits.
    pub async fn wait_for_cancel(&self) {
        let cancel =
            self.pending_prompt.connection.disconnected.run_until_cancelled(self.pending_prompt.cancelled.cancelled());
        assert!(tokio::time::timeout(WAIT_TIMEOUT, cancel).await.is_ok(), "{}'s turn was never cancelled", self.agent);
    }

    pub async fn finish_with_text(self, text: &str) {
        self.send_text(text).await;
        self.finish().await;
    }

    pub async fn finish(self) {
        self.pending_prompt.send_response(Ok(json!({ "stopReason": "end_turn" })));
    }

    pub async fn finish_with_refusal(self) {
        self.pending_prompt.send_response(Ok(json!({ "stopReason": "refusal" })));
    }

    pub async fn finish_with_max_tokens(self) {
        self.pending_prompt.send_response(Ok(json!({ "stopReason": "max_tokens" })));
    }

    /// Responds with a JSON-RPC error. `code` is 429 for a rate limit, -32000 for a missing login, and -32603 for any
    /// other error.
    pub async fn finish_with_error(self, code: i32, message: &str) {
        self.pending_prompt.send_response(Err(json!({ "code": code, "message": message })));
    }

    /// Sends `message` as text and then as a JSON-RPC error with `data`, as Claude Code and Codex do.
    pub async fn finish_with_error_data(self, code: i32, message: &str, data: Value) {
        self.send_text(message).await;
        self.pending_prompt.send_response(Err(json!({ "code": code, "message": message, "data": data })));
    }

    /// Spends `allowance_usd` and stops, as Claude Code does.
    pub async fn spend_allowance(self) {
        self.report_cost(self.allowance_usd.expect("the session has no `maxBudgetUsd`")).await;
        self.finish_with_error(-32603, "Internal error: Reached maximum budget").await;
    }

    pub async fn crash_process(self) {
        self.crash_with_stderr("out of memory").await;
    }

    /// Prints `stderr` and exits with code 1. Returns after the process has exited.
    pub async fn crash_with_stderr(self, stderr: &str) {
        self.pending_prompt.connection.exit_process(1, stderr);
        self.pending_prompt.connection.disconnected.cancelled().await;
    }
}

fn build_usage_update(usd: f64) -> Value {
    json!({ "sessionUpdate": "usage_update", "used": 1, "size": 9, "cost": { "amount": usd, "currency": "USD" } })
}

fn build_completed_update(call_id: &str) -> Value {
    json!({ "sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": "completed" })
}

/// A `session/prompt` request, which receives at most one response.
pub(super) struct PendingPrompt {
    connection: Arc<RelayConnection>,
    id: Value,
    has_response: AtomicBool,
    ignores_cancel: AtomicBool,
    ignores_close: AtomicBool,
    cancelled: CancellationToken,
}

impl PendingPrompt {
    pub fn new(connection: Arc<RelayConnection>, id: Value) -> Self {
        let [has_response, ignores_cancel, ignores_close] = Default::default();
        PendingPrompt {
            connection,
            id,
            has_response,
            ignores_cancel,
            ignores_close,
            cancelled: CancellationToken::new(),
        }
    }

    pub fn is_running(&self) -> bool {
        !self.has_response.load(SeqCst) && !self.connection.disconnected.is_cancelled()
    }

    fn send_response(&self, outcome: Result<Value, Value>) {
        if !self.has_response.swap(true, SeqCst) {
            self.connection.send_response(&self.id, outcome);
        }
    }

    pub fn handle_cancel(&self) {
        if !self.ignores_cancel.load(SeqCst) {
            self.send_response(Ok(json!({ "stopReason": "cancelled" })));
        }
        self.cancelled.cancel();
    }

    /// Returns false if `session/close` must get no response.
    pub fn handle_close(&self) -> bool {
        let should_respond = !self.ignores_close.load(SeqCst);
        if should_respond {
            self.send_response(Ok(json!({ "stopReason": "cancelled" })));
        }
        should_respond
    }
}

/// A client for the MCP server that was passed to a session.
#[derive(Clone)]
pub(super) struct McpClient {
    url: String,
    authorization: String,
}

/// Connection pooling is disabled, because each test has its own Tokio runtime.
static HTTP_CLIENT: LazyLock<reqwest::Client> = LazyLock::new(|| {
    crate::support::install_tls_provider();
    reqwest::Client::builder().no_proxy().tls_certs_only([]).pool_max_idle_per_host(0).build().unwrap()
});

impl McpClient {
    pub fn from_servers(servers: &Value) -> Option<McpClient> {
        let server = servers.as_array()?.iter().find(|server| server["name"] == "threadcrew")?;
        let authorization = server["headers"][0]["value"].as_str()?.to_owned();
        Some(McpClient { url: server["url"].as_str()?.to_owned(), authorization })
    }

    async fn send_request(&self, method: &str, params: Value) -> Result<Value, String> {
        let request = HTTP_CLIENT
            .post(&self.url)
            .header("Authorization", &self.authorization)
            .header("Accept", "application/json, text/event-stream")
            .header("MCP-Protocol-Version", "2025-06-18")
            .json(&json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }));
        let response = async { request.send().await?.error_for_status()?.json::<Value>().await };
        let response = response.await.map_err(|error| error.to_string())?;
        response.get("result").cloned().ok_or_else(|| response["error"].to_string())
    }
}
