//! Handlers for read-only requests.

use axum::{
    Json,
    body::Body,
    extract::{Path, Query, State},
    http::header,
    response::IntoResponse,
};
use serde::Deserialize;
use tokio_util::io::ReaderStream;

use super::BoardState;
use crate::{
    chat::board::{
        BoardError, Result,
        completion::Completion,
        views::{MessagePage, Overview, ThreadDetails},
    },
    rules,
};

#[derive(Deserialize)]
pub(super) struct PaginationQuery {
    before: Option<i64>,
}

#[derive(Deserialize)]
pub(super) struct CompletionQuery {
    input: String,
}

pub(super) async fn get_overview(State(board): BoardState) -> Result<Json<Overview>> {
    board.load_overview().await.map(Json)
}

pub(super) async fn get_thread_details(
    State(board): BoardState,
    Path(name): Path<String>,
) -> Result<Json<ThreadDetails>> {
    board.load_thread_details(&board.load_thread_by_name(&name).await?).await.map(Json)
}

pub(super) async fn list_general_messages(
    State(board): BoardState,
    Query(pagination): Query<PaginationQuery>,
) -> Result<Json<MessagePage>> {
    board.load_message_page(None, pagination.before).await.map(Json)
}

pub(super) async fn list_thread_messages(
    State(board): BoardState,
    Path(name): Path<String>,
    Query(pagination): Query<PaginationQuery>,
) -> Result<Json<MessagePage>> {
    board.load_message_page(Some(&board.load_thread_by_name(&name).await?), pagination.before).await.map(Json)
}

pub(super) async fn get_diff(State(board): BoardState, Path(name): Path<String>) -> Result<String> {
    let (thread, settings) = (board.load_thread_by_name(&name).await?, board.engine.get_settings());
    let checkout = rules::get_task_checkout(&thread).ok_or(BoardError::NotFound("Only tasks have a branch."))?;
    let project = settings.require_project(&checkout.project).map_err(BoardError::Invalid)?;
    let mut patch = board.checkouts.create_diff(project, &checkout, false).await.map_err(|error| error.message);
    let (Ok(text) | Err(text)) = &mut patch;
    board.redactor.redact_text(text);
    patch.map_err(BoardError::Invalid)
}

pub(super) async fn list_completions(
    State(board): BoardState,
    Query(query): Query<CompletionQuery>,
) -> Json<Vec<Completion>> {
    Json(board.list_completions(&query.input).await)
}

/// Always responds with an `application/octet-stream` attachment, so that no file is rendered under the board's origin.
pub(super) async fn download_file(State(board): BoardState, Path(id): Path<String>) -> Result<impl IntoResponse> {
    let headers = [(header::CONTENT_TYPE, "application/octet-stream"), (header::CONTENT_DISPOSITION, "attachment")];
    Ok((headers, Body::from_stream(ReaderStream::with_capacity(board.files.open_file(&id).await?, 64 << 10))))
}
