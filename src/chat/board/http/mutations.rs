//! Handlers for requests that change state, sent by the page or by a terminal command.

use std::collections::{BTreeMap, HashMap};

use axum::{
    Json,
    body::{Body, HttpBody},
    extract::State,
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::BoardState;
use crate::{
    chat::board::{Board, BoardError, MessageDraft, Result, input},
    domain::{MAX_ATTACHMENT_BYTES, Reply, ReplyStatus, Span},
    orchestrator::Stopped,
    panic_safety::catch_panic,
    rules::parse,
    store::BoardId,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct CommandLineRequest {
    thread: Option<BoardId>,
    line: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ClickRequest {
    button: String,
}

/// A command from `COMMANDS` with its named arguments. It can address tasks in every workspace.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TerminalCommand {
    pub name: String,
    #[serde(default)]
    pub arguments: BTreeMap<String, String>,
}

/// The response to a [`TerminalCommand`], in the format that `--json` prints. The response to a request that is still
/// pending has `ok: false` and the HTTP status 202.
#[derive(Debug, Serialize, Deserialize)]
pub struct TerminalResponse {
    pub ok: bool,
    pub text: String,
    pub data: Value,
}

impl TerminalCommand {
    pub fn parse_invocation(&self) -> std::result::Result<crate::domain::Invocation, String> {
        let arguments: Vec<_> = self.arguments.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        parse::parse_command_arguments(&self.name, &arguments)
    }
}

pub(super) async fn post_message(State(board): BoardState, Json(draft): Json<MessageDraft>) -> Result<Json<Value>> {
    // Spawned so that a client disconnect cannot cancel it between storing the message and submitting it.
    let task = tokio::spawn(async move { catch_panic(board.post_user_message(draft)).await? });
    let id = task.await.map_err(|_| Stopped)??;
    Ok(Json(json!({ "id": id })))
}

pub(super) async fn upload_file(State(board): BoardState, body: Body) -> Result<Json<Value>> {
    let limit = MAX_ATTACHMENT_BYTES >> 20;
    let build_size_error =
        || BoardError::TooLarge(format!("That file is over the {limit} MiB limit. Send a smaller part of it."));
    if body.size_hint().lower() > MAX_ATTACHMENT_BYTES {
        return Err(build_size_error());
    }
    let content = axum::body::to_bytes(body, MAX_ATTACHMENT_BYTES as usize).await.map_err(|_| build_size_error())?;
    let id = input::generate_random_id();
    board.files.write_file(&id, content).await?;
    Ok(Json(json!({ "id": id })))
}

pub(super) async fn execute_command(State(board): BoardState, Json(command): Json<CommandLineRequest>) -> Json<Value> {
    build_page_response(&board, board.execute_command(command.thread, &command.line).await)
}

pub(super) async fn handle_click(State(board): BoardState, Json(request): Json<ClickRequest>) -> Result<Json<Value>> {
    let button = request.button.parse().map_err(|_| BoardError::NotFound("The board has no such button."))?;
    Ok(build_page_response(&board, board.click_button(button).await))
}

fn build_page_response(board: &Board, reply: Reply) -> Json<Value> {
    let file =
        reply.message.file.map(|file| json!({ "name": file.name, "text": String::from_utf8_lossy(&file.content) }));
    // The page needs to know only whether the request was accepted, which a pending one is.
    let is_accepted = reply.status != ReplyStatus::Error;
    Json(json!({ "ok": is_accepted, "html": board.render_redacted_html(reply.message.text), "file": file }))
}

pub(super) async fn execute_terminal_command(
    State(board): BoardState,
    Json(command): Json<TerminalCommand>,
) -> (StatusCode, Json<TerminalResponse>) {
    let Reply { status, mut message, mut data } = match command.parse_invocation() {
        Ok(invocation) => board.engine.run_command(invocation, board.user.clone(), None, None).await,
        Err(parse_error) => Reply::from_error(parse_error),
    };
    let mut links = HashMap::new();
    for span in &mut message.text.0 {
        match span {
            Span::Link(address) => drop(links.insert(address.clone(), board.resolve_url(address).await)),
            Span::Markdown(markdown) => *markdown = markdown.replace("**", ""),
            _ => {}
        }
    }
    redact_json_strings(&board, &mut data);
    let text =
        message.text.to_plain(|address| links[address].clone().unwrap_or_else(|| format!("in {}", address.workspace)));
    let status_code = if status == ReplyStatus::Pending { StatusCode::ACCEPTED } else { StatusCode::OK };
    (status_code, Json(TerminalResponse { ok: status == ReplyStatus::Ok, text, data }))
}

/// Redacts every string in `value`. The orchestrator redacts a reply's text, but not its `data`.
fn redact_json_strings(board: &Board, value: &mut Value) {
    match value {
        Value::String(text) => board.redactor.redact_text(text),
        Value::Array(values) => values.iter_mut().for_each(|value| redact_json_strings(board, value)),
        Value::Object(fields) => fields.values_mut().for_each(|value| redact_json_strings(board, value)),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}
