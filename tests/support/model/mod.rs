//! A fake model server for real coding agents. The test scripts each response.

mod agents;
mod api_formats;
pub mod login_server;

use std::sync::Arc;

pub use agents::{ModelAction, use_real_agent};
use api_formats::{ApiFormat, ModelOutput};
use axum::{
    Json, Router,
    extract::{DefaultBodyLimit, State},
    http::{StatusCode, Uri},
    response::{IntoResponse, Response},
    routing::post,
};
use serde_json::{Value, json};
use threadcrew::config::Preset;
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc, oneshot},
};
use tokio_util::task::AbortOnDropHandle;

use super::observable::WAIT_TIMEOUT;

const TOKENS_PER_CALL: u32 = 1000;

pub struct ScriptedModel {
    pub url: String,
    requests: Mutex<mpsc::UnboundedReceiver<ModelRequest>>,
    _server_task: AbortOnDropHandle<std::io::Result<()>>,
}

/// A model request that awaits its scripted response.
pub struct ModelRequest {
    pub body: Value,
    api_format: ApiFormat,
    preset: Preset,
    response_sender: oneshot::Sender<Response>,
}

impl ScriptedModel {
    pub async fn start(preset: Preset) -> ScriptedModel {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = mpsc::unbounded_channel();
        let routes = Router::new().fallback(post(handle_request)).layer(DefaultBodyLimit::disable());
        let server = axum::serve(listener, routes.with_state(Arc::new((preset, sender)))).into_future();
        ScriptedModel {
            url,
            requests: Mutex::new(requests),
            _server_task: AbortOnDropHandle::new(tokio::spawn(server)),
        }
    }

    /// Waits for the next request, and asserts that it comes from `agent`.
    pub async fn wait_for_request(&self, agent: &str) -> ModelRequest {
        let request = tokio::time::timeout(2 * WAIT_TIMEOUT, self.wait_for_any_request()).await;
        let request = request.unwrap_or_else(|_| panic!("timed out waiting for {agent} to call the model"));
        assert!(
            request.contains_text(&format!("You are {agent}, the ")),
            "not {agent}'s request: {}",
            request.get_latest_input()
        );
        request
    }

    pub async fn wait_for_any_request(&self) -> ModelRequest {
        self.requests.lock().await.recv().await.expect("the server is running")
    }
}

impl ModelRequest {
    /// Returns whether `text` occurs in the instructions, tools or history.
    pub fn contains_text(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
    }

    /// Returns the input that follows the model's last output: a prompt or a tool result.
    pub fn get_latest_input(&self) -> String {
        self.api_format.extract_latest_input(&self.body)
    }

    pub fn respond_with_text(self, text: &str) {
        self.send_output(&ModelOutput::Text(text.to_owned()));
    }

    pub fn respond_with_action(self, action: ModelAction) {
        let call = action.to_tool_call(self.preset);
        self.send_output(&call);
    }

    pub fn respond_with_error(self, status: u16, message: &str) {
        let error = json!({ "type": "error", "error": { "code": status, "type": "refused", "message": message } });
        // `x-should-retry` disables the clients' automatic retries.
        let headers = [("retry-after", "0"), ("x-should-retry", "false")];
        let _ =
            self.response_sender.send((StatusCode::from_u16(status).unwrap(), headers, Json(error)).into_response());
    }

    /// Responds as the provider does when a subscription's five-hour limit is used up until `resets_at`.
    pub fn respond_with_usage_limit(self, resets_at: threadcrew::domain::Time) {
        let reset_seconds = resets_at.timestamp().to_string();
        let headers = [
            ("x-should-retry", "false"),
            ("anthropic-ratelimit-unified-status", "rejected"),
            ("anthropic-ratelimit-unified-representative-claim", "five_hour"),
            ("anthropic-ratelimit-unified-reset", &reset_seconds),
            ("x-codex-primary-used-percent", "100"),
            ("x-codex-primary-window-minutes", "300"),
            ("x-codex-primary-reset-at", &reset_seconds),
        ];
        let error_type = if self.preset == Preset::Codex { "usage_limit_reached" } else { "rate_limit_error" };
        let error = json!({ "type": error_type, "message": "Limit reached", "resets_at": resets_at.timestamp() });
        let body = Json(json!({ "type": "error", "error": error }));
        let _ = self.response_sender.send((StatusCode::TOO_MANY_REQUESTS, headers, body).into_response());
    }

    fn send_output(self, output: &ModelOutput) {
        let _ = self.response_sender.send(self.api_format.build_stream_response(output, TOKENS_PER_CALL));
    }
}

type ServerState = Arc<(Preset, mpsc::UnboundedSender<ModelRequest>)>;

async fn handle_request(State(shared): State<ServerState>, uri: Uri, Json(body): Json<Value>) -> Response {
    let Some(api_format) = ApiFormat::from_path(uri.path()) else { return StatusCode::NOT_FOUND.into_response() };
    // Agents also request session titles. Those responses use no tokens, so that a test can predict the total usage.
    if body["tools"].as_array().is_none_or(Vec::is_empty) || body["text"]["format"].is_object() {
        return api_format.build_stream_response(&ModelOutput::Text("A title".to_owned()), 0);
    }
    let (response_sender, response_receiver) = oneshot::channel();
    let _ = shared.1.send(ModelRequest { body, api_format, preset: shared.0, response_sender });
    response_receiver.await.unwrap_or_else(|_| StatusCode::BAD_REQUEST.into_response())
}
