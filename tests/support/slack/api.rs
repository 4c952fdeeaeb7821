//! Web API request handling: authentication, scopes, rate limits and fault injection. Also serves the response, upload
//! and download URLs.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use axum::{
    Form, Json,
    body::Bytes,
    extract::{Path, State},
    http::{HeaderMap, StatusCode},
    response::{Html, IntoResponse, Response},
};
use serde_json::{Value, json};

use super::{
    SharedState, block_kit,
    state::{MethodFault, SlackState},
    team::{self, Member},
};
use crate::support::platform::Fault;

pub struct ApiCall {
    pub method: String,
    pub bot: Member,
    pub received_at: Instant,
    form: HashMap<String, String>,
}

pub enum CallError {
    Code(&'static str),
    /// A request that threadcrew must never send. Contains Slack's error code and a description of the violation.
    Malformed(&'static str, String),
    MissingScope(String),
    RateLimited(Duration),
    ServerError,
    Hang,
    /// `auth.test` accepts the app token, but its response identifies no bot.
    NotABot,
}

pub type CallResult<T = Value> = Result<T, CallError>;

impl ApiCall {
    pub fn get_optional_field(&self, name: &str) -> &str {
        self.form.get(name).map_or("", String::as_str)
    }

    pub fn get_required_field(&self, name: &str) -> CallResult<&str> {
        let value = Some(self.get_optional_field(name)).filter(|value| !value.is_empty());
        value.ok_or_else(|| CallError::Malformed("invalid_arguments", format!("`{name}` is missing")))
    }

    pub fn parse_json_field(&self, name: &str) -> CallResult {
        match self.get_optional_field(name) {
            "" => Ok(Value::Null),
            json => {
                serde_json::from_str(json).map_err(|error| CallError::Malformed("invalid_arguments", error.to_string()))
            }
        }
    }

    /// Returns the name of channel `id`, or an error if the calling bot is not a member.
    pub fn check_channel_access(&self, id: &str) -> CallResult<&'static str> {
        match team::find_channel_name(id) {
            Some(name) if team::is_channel_member(&self.bot, name) => Ok(name),
            Some(name) if team::get_channel_type(name) == "channel" => Err(CallError::Code("not_in_channel")),
            _ => Err(CallError::Code("channel_not_found")),
        }
    }
}

fn get_bearer_token(headers: &HeaderMap) -> &str {
    headers.get("authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer ")).unwrap_or_default()
}

pub async fn handle_api_request(
    State(shared_state): State<SharedState>,
    Path(method): Path<String>,
    headers: HeaderMap,
    Form(form): Form<HashMap<String, String>>,
) -> Response {
    let latency = shared_state.lock_state().latency;
    simulate_latency(latency).await;
    let mut call = ApiCall { method, bot: team::CREW, received_at: Instant::now(), form };
    let response = {
        let mut state = shared_state.lock_state();
        state.record.update_state(|record| record.api_calls.push(call.method.clone()));
        let result =
            state.authenticate_call(&mut call, get_bearer_token(&headers)).and_then(|()| state.dispatch_call(&call));
        state.build_response(&call, result)
    };
    simulate_latency(latency).await;
    match response {
        Some(response) => response,
        None => std::future::pending().await,
    }
}

/// Skips the sleep for zero `latency`, because even a zero-length sleep lasts until the timer's next millisecond.
async fn simulate_latency(latency: Duration) {
    if !latency.is_zero() {
        tokio::time::sleep(latency).await;
    }
}

impl SlackState {
    pub fn require_scope(&self, scope: &str) -> CallResult<()> {
        if self.has_scope(scope) { Ok(()) } else { Err(CallError::MissingScope(scope.to_owned())) }
    }

    fn authenticate_call(&self, call: &mut ApiCall, token: &str) -> CallResult<()> {
        let bot = [team::CREW, team::QA].into_iter().find(|bot| self.get_bot_token(bot) == token);
        call.bot = bot.unwrap_or(team::CREW);
        match bot {
            _ if token.is_empty() => Err(CallError::Code("not_authed")),
            None if token != self.get_app_token() => Err(CallError::Code("invalid_auth")),
            None if call.method == "auth.test" => Err(CallError::NotABot),
            _ if self.is_token_revoked => Err(CallError::Code("token_revoked")),
            _ if bot.is_some() == (call.method == "apps.connections.open") => {
                Err(CallError::Code("not_allowed_token_type"))
            }
            _ => Ok(()),
        }
    }

    fn dispatch_call(&mut self, call: &ApiCall) -> CallResult {
        match self.method_faults.get(&call.method) {
            Some(MethodFault::Hang) => return Err(CallError::Hang),
            Some(MethodFault::Error(code)) => return Err(CallError::Code(code)),
            None => self.rate_limits.check_call(call).map_err(CallError::RateLimited)?,
        }
        match call.method.as_str() {
            "apps.connections.open" => {
                let ticket = self.generate_id('K');
                self.sockets.tickets.insert(ticket.clone());
                Ok(json!({ "url": format!("ws://{}/link/{ticket}?app_id=A0CREW", self.address) }))
            }
            "auth.test" => {
                let Member { name, id, bot_id } = call.bot;
                Ok(
                    json!({ "url": self.get_workspace_url(), "team": "Acme", "user": name, "user_id": id, "bot_id": bot_id }),
                )
            }
            "users.info" => self.get_user_info(call),
            "users.conversations" => self.list_conversations(call),
            "conversations.info" => self.get_conversation_info(call),
            "conversations.history" => self.list_history(call),
            "conversations.replies" => self.list_replies(call),
            "chat.postMessage" => {
                self.post_with_faults(call, call.get_optional_field("channel"), SlackState::post_message)
            }
            "chat.postEphemeral" => self.post_ephemeral(call),
            "chat.update" => self.update_message(call),
            "chat.delete" => self.delete_message(call),
            "reactions.add" => self.add_reaction(call),
            "files.info" => match self.require_scope("files:read").map(|()| call.get_optional_field("file"))? {
                id if self.files.contains_key(id) => Ok(json!({ "file": self.build_file_json(id) })),
                _ => Err(CallError::Code("file_not_found")),
            },
            "files.getUploadURLExternal" => self.begin_upload(call),
            "files.completeUploadExternal" => {
                self.post_with_faults(call, call.get_optional_field("channel_id"), SlackState::complete_upload)
            }
            _ => Err(CallError::Malformed("unknown_method", String::new())),
        }
    }

    fn post_with_faults(
        &mut self,
        call: &ApiCall,
        channel: &str,
        post: fn(&mut SlackState, &ApiCall) -> CallResult,
    ) -> CallResult {
        let address =
            self.to_chat_address(channel, Some(call.get_optional_field("thread_ts")).filter(|root| !root.is_empty()));
        let pending_fault = self.faults.iter_mut().find(|(fault_address, _, remaining_count)| {
            *remaining_count > 0 && fault_address.as_ref().is_none_or(|fault_address| *fault_address == address)
        });
        let Some((_, fault, remaining_count)) = pending_fault else { return post(self, call) };
        *remaining_count -= 1;
        match *fault {
            Fault::ServerError => Err(CallError::ServerError),
            Fault::ResponseLost => post(self, call).and(Err(CallError::ServerError)),
            Fault::Hang => post(self, call).and(Err(CallError::Hang)),
            Fault::RateLimit(retry_after) => Err(CallError::RateLimited(retry_after)),
            Fault::NoFault => post(self, call),
            Fault::Forbidden => Err(CallError::Code("restricted_action")),
        }
    }

    fn build_response(&self, call: &ApiCall, result: CallResult) -> Option<Response> {
        let mut body = match result {
            Ok(body) => body,
            Err(CallError::NotABot) => json!({ "app_name": "threadcrew", "app_id": "A0CREW" }),
            Err(CallError::Code(error)) => json!({ "error": error }),
            Err(CallError::MissingScope(scope)) => json!({ "error": "missing_scope", "needed": scope }),
            Err(CallError::Malformed(error, reason)) => {
                self.record_violation(format!("{}: {error}: {reason}", call.method));
                json!({ "error": error })
            }
            Err(CallError::RateLimited(retry_after)) => {
                self.record.update_state(|record| record.rate_limited_count += 1);
                let header = [("retry-after", retry_after.as_secs_f64().ceil().to_string())];
                let body = Json(json!({ "ok": false, "error": "ratelimited" }));
                return Some((StatusCode::TOO_MANY_REQUESTS, header, body).into_response());
            }
            Err(CallError::ServerError) => {
                return Some((StatusCode::BAD_GATEWAY, Html("<h1>502</h1>")).into_response());
            }
            Err(CallError::Hang) => return None,
        };
        body["ok"] = body["error"].is_null().into();
        Some(([("x-oauth-scopes", self.scopes.join(","))], Json(body)).into_response())
    }
}

/// Handles a POST to a response URL, which accepts at most five messages.
pub async fn handle_response_url(
    State(shared_state): State<SharedState>,
    Path(id): Path<String>,
    Json(body): Json<Value>,
) -> StatusCode {
    let state = shared_state.lock_state();
    let text = body["text"].as_str().unwrap_or_default();
    let validation = match block_kit::validate_message(text, &body["blocks"], false) {
        _ if body["response_type"] != "ephemeral" || body["replace_original"] != false => {
            Err("expected response_type=ephemeral and replace_original=false".into())
        }
        _ if state.responses.read_state(|responses| responses.get(&id).is_none_or(|replies| replies.len() == 5)) => {
            Err("used_url".into())
        }
        validation => validation.map_err(|(error, reason)| format!("{error}: {reason}")),
    };
    match validation {
        Err(reason) => state.record_violation(format!("invalid ephemeral reply: {reason}")),
        Ok(())
            if (state.rejects_markdown || state.responses_reject_markdown)
                && block_kit::has_markdown(&body["blocks"]) => {}
        Ok(()) => {
            let rendered_text = state.render_message(text, &body["blocks"]).text;
            state.responses.update_state(|responses| responses.entry(id).or_default().push(rendered_text));
            return StatusCode::OK;
        }
    }
    StatusCode::BAD_REQUEST
}

pub async fn handle_upload(State(shared_state): State<SharedState>, Path(id): Path<String>, body: Bytes) -> StatusCode {
    let mut state = shared_state.lock_state();
    match state.files.get_mut(&id).filter(|file| file.length == body.len()) {
        Some(file) => file.content = Some(body.into()),
        None => state.record_violation("upload size differs from the declared `length`".to_owned()),
    }
    StatusCode::OK
}

pub async fn handle_download(
    State(shared_state): State<SharedState>,
    Path(id): Path<String>,
    headers: HeaderMap,
) -> Response {
    let state = shared_state.lock_state();
    if get_bearer_token(&headers) != state.get_bot_token(&team::CREW) || !state.has_scope("files:read") {
        return Html("<!DOCTYPE html><title>Sign in | Slack</title>").into_response();
    }
    match state.files.get(&id) {
        Some(file) => ([("content-type", file.media_type.clone())], file.content.clone().unwrap()).into_response(),
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
