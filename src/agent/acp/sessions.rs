//! ACP requests that open, configure, prompt and close sessions.

use std::path::Path;

use agent_client_protocol::{
    JsonRpcRequest, JsonRpcResponse,
    v1::schema::{
        self, ContentBlock, SessionConfigKind, SessionConfigOptionCategory, SessionConfigSelectOptions, SessionId,
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{AcpError, Connection, send_request};
use crate::{domain::SessionHandle, ports::Prompt};

/// Parameters of the requests that open a session.
pub struct SessionParams<'a> {
    pub cwd: &'a Path,
    /// A directory outside `cwd` that the session must be able to read.
    pub additional_directory: Option<&'a Path>,
    /// The system prompt. Omitted if the agent does not support one.
    pub instructions: &'a str,
    pub mcp_server_name: &'a str,
    pub mcp_url: &'a str,
    pub mcp_token: &'a str,
    /// Agent-specific settings, sent as `_meta`.
    pub meta: Option<Map<String, Value>>,
}

/// The modes and configuration options that a session offers.
pub struct SessionOptions {
    modes: Option<schema::SessionModeState>,
    options: Vec<schema::SessionConfigOption>,
}

impl SessionOptions {
    pub fn get_current_mode(&self) -> Option<&str> {
        self.modes.as_ref().map(|modes| &*modes.current_mode_id.0)
    }

    /// Returns the id and name of each available model.
    pub fn list_models(&self) -> Vec<(&str, &str)> {
        let options = match self.find_model_option().map(|option| &option.kind) {
            Some(SessionConfigKind::Select(select)) => match &select.options {
                SessionConfigSelectOptions::Ungrouped(options) => options.iter().collect(),
                SessionConfigSelectOptions::Grouped(groups) => groups.iter().flat_map(|group| &group.options).collect(),
                _ => Vec::new(),
            },
            _ => Vec::new(),
        };
        options.into_iter().map(|option| (&*option.value.0, option.name.as_str())).collect()
    }

    fn find_model_option(&self) -> Option<&schema::SessionConfigOption> {
        let is_model = |option: &&schema::SessionConfigOption| {
            option.category == Some(SessionConfigOptionCategory::Model) || &*option.id.0 == "model"
        };
        self.options.iter().find(is_model)
    }
}

/// Why the agent finished processing a prompt, and how many tokens it used. The text arrives separately, as updates.
#[derive(Clone, Copy)]
pub struct PromptCompletion {
    pub stop_reason: StopReason,
    pub token_count: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum StopReason {
    EndTurn,
    Cancelled,
    Refusal,
    /// The agent's own limit on tokens or model requests per turn.
    LimitReached,
}

/// `session/prompt`, with a response type that keeps `usage`. Agents send that field, but the schema crate omits it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonRpcRequest)]
#[request(method = "session/prompt", response = PromptResponseWithUsage)]
struct PromptRequest(schema::PromptRequest);

/// The wire format of the response to `session/prompt`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonRpcResponse)]
#[serde(rename_all = "camelCase")]
struct PromptResponseWithUsage {
    stop_reason: schema::StopReason,
    /// Untyped, so that an unexpected shape does not fail the turn.
    #[serde(default)]
    usage: Value,
}

fn to_session_id(session: &SessionHandle) -> SessionId {
    SessionId::new(session.as_str())
}

/// Sends `session/new`, `session/resume` or `session/load`. The three have distinct types with the same parameters and
/// response fields.
macro_rules! send_open_request {
    ($connection:expr, $request:expr, $params:expr) => {{
        let (connection, params) = ($connection, $params);
        let header = schema::HttpHeader::new("Authorization", format!("Bearer {}", params.mcp_token));
        let mcp_server = schema::McpServerHttp::new(params.mcp_server_name, params.mcp_url).headers(vec![header]);
        let can_add_directories = connection.capabilities.session_capabilities.additional_directories.is_some();
        let directory = params.additional_directory.filter(|_| can_add_directories);
        let system_prompt = || schema::SystemPrompt::new(vec![params.instructions.into()]);
        let open_request = $request
            .mcp_servers(vec![schema::McpServer::Http(mcp_server)])
            .additional_directories(directory.map(Path::to_owned).into_iter().collect())
            .system_prompt(connection.can_set_system_prompt().then(system_prompt))
            .meta(params.meta.clone());
        let mut response = send_request(&connection.peer, open_request).await?;
        let options = response.config_options.take().unwrap_or_default();
        (SessionOptions { modes: response.modes.take(), options }, response)
    }};
}

impl Connection {
    pub async fn create_session(
        &self,
        params: &SessionParams<'_>,
    ) -> Result<(SessionHandle, SessionOptions), AcpError> {
        let (session_options, response) = send_open_request!(self, schema::NewSessionRequest::new(params.cwd), params);
        Ok((SessionHandle::new(response.session_id), session_options))
    }

    /// Prefers `session/resume`, because `session/load` replays the whole history.
    pub async fn restore_session(
        &self,
        session: &SessionHandle,
        params: &SessionParams<'_>,
    ) -> Result<SessionOptions, AcpError> {
        Ok(match self.capabilities.session_capabilities.resume {
            Some(_) => {
                send_open_request!(self, schema::ResumeSessionRequest::new(to_session_id(session), params.cwd), params)
                    .0
            }
            None => {
                send_open_request!(self, schema::LoadSessionRequest::new(to_session_id(session), params.cwd), params).0
            }
        })
    }

    pub async fn set_mode(&self, session: &SessionHandle, mode: &str) -> Result<(), AcpError> {
        send_request(&self.peer, schema::SetSessionModeRequest::new(to_session_id(session), mode.to_owned()))
            .await
            .map(drop)
    }

    pub async fn set_model(
        &self,
        session: &SessionHandle,
        session_options: &SessionOptions,
        model: &str,
    ) -> Result<(), AcpError> {
        let option = session_options.find_model_option().map_or_else(|| "model".into(), |option| option.id.clone());
        let model = schema::SessionConfigValueId::new(model);
        send_request(&self.peer, schema::SetSessionConfigOptionRequest::new(to_session_id(session), option, model))
            .await
            .map(drop)
    }

    pub async fn send_prompt(&self, session: &SessionHandle, prompt: Prompt) -> Result<PromptCompletion, AcpError> {
        let images = prompt.images.into_iter().filter(|_| self.capabilities.prompt_capabilities.image).map(|image| {
            ContentBlock::Image(schema::ImageContent::new(BASE64_STANDARD.encode(image.bytes), image.media_type))
        });
        let blocks = [prompt.text.into()].into_iter().chain(images).collect();
        let mut result =
            send_request(&self.peer, PromptRequest(schema::PromptRequest::new(to_session_id(session), blocks))).await;
        if let Err(AcpError::Rpc(error)) = &mut result {
            error.resets_at = self.quota_status.find_reset_time(error.code, &error.data, chrono::Utc::now());
        }
        let response = result?;
        Ok(PromptCompletion {
            stop_reason: match response.stop_reason {
                schema::StopReason::Cancelled => StopReason::Cancelled,
                schema::StopReason::Refusal => StopReason::Refusal,
                schema::StopReason::MaxTokens | schema::StopReason::MaxTurnRequests => StopReason::LimitReached,
                _ => StopReason::EndTurn,
            },
            token_count: response.usage["totalTokens"].as_u64().unwrap_or_default(),
        })
    }

    pub fn cancel_turn(&self, session: &SessionHandle) {
        // This fails only if the connection is closed, in which case the turn has already ended.
        let _ = self.peer.send_notification(schema::CancelNotification::new(to_session_id(session)));
    }

    pub async fn close_session(&self, session: &SessionHandle) -> Result<(), AcpError> {
        send_request(&self.peer, schema::CloseSessionRequest::new(to_session_id(session))).await.map(drop)
    }
}
