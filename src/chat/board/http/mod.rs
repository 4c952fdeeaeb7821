//! The board's HTTP server: static assets, the API, `/healthz` and `/metrics`.

mod auth;
mod monitoring;
mod mutations;
mod prometheus;
mod queries;
mod sse;

use std::sync::Arc;

use axum::{
    Router,
    http::{StatusCode, header},
    middleware::from_fn_with_state,
    response::{IntoResponse, Response},
    routing::{get, post},
    serve::ListenerExt,
};
pub use mutations::{TerminalCommand, TerminalResponse};
use tokio::net::TcpListener;

use super::{Board, BoardError};

type BoardState = axum::extract::State<Arc<Board>>;

macro_rules! embed_assets {
    ($($media_type:literal: $($name:literal),*;)*) => {
        &[$($((concat!("/", $name), $media_type, include_str!(concat!("../assets/", $name))),)*)*]
    };
}

/// The path, media type and content of each static asset. They contain no user data, so they require no token.
const ASSETS: &[(&str, &str, &str)] = embed_assets! {
    "text/html; charset=utf-8": "index.html";
    "image/svg+xml": "icon.svg";
    "text/css; charset=utf-8": "base.css", "tasks.css", "chat.css";
    "text/javascript; charset=utf-8":
        "main.js", "api.js", "dom.js", "header.js", "tasks.js", "panel.js", "feed.js", "message.js", "composer.js",
        "patch.js", "keys.js";
};

pub(super) async fn serve_http(board: Arc<Board>, listener: TcpListener) -> std::io::Result<()> {
    let api = Router::new()
        .route("/overview", get(queries::get_overview))
        .route("/events", get(sse::stream_events))
        .route("/threads/{name}", get(queries::get_thread_details))
        .route("/threads/{name}/messages", get(queries::list_thread_messages))
        .route("/threads/{name}/diff", get(queries::get_diff))
        .route("/messages", get(queries::list_general_messages).post(mutations::post_message))
        .route("/completions", get(queries::list_completions))
        .route("/files", post(mutations::upload_file))
        .route("/files/{id}", get(queries::download_file))
        .route("/commands", post(mutations::execute_command))
        .route("/clicks", post(mutations::handle_click))
        .route("/terminal", post(mutations::execute_terminal_command))
        .layer(from_fn_with_state(board.clone(), auth::require_token));
    let mut router = Router::new()
        .nest("/api", api)
        .route("/healthz", get(monitoring::get_health))
        .route("/metrics", get(monitoring::get_metrics));
    for (path, media_type, content) in ASSETS {
        let asset = get(async || ([(header::CONTENT_TYPE, *media_type)], *content));
        router = router.route(path.trim_end_matches("index.html"), asset);
    }
    let router = router.layer(from_fn_with_state(board.clone(), auth::require_same_origin)).with_state(board);
    // Without `TCP_NODELAY`, a small event can be delayed until the previous one is acknowledged.
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, router).await
}

impl IntoResponse for BoardError {
    fn into_response(self) -> Response {
        let status = match self {
            BoardError::Invalid(_) => StatusCode::BAD_REQUEST,
            BoardError::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            BoardError::NotFound(_) => StatusCode::NOT_FOUND,
            BoardError::Stopped(_) => StatusCode::SERVICE_UNAVAILABLE,
            BoardError::Listen(..) | BoardError::Io(..) | BoardError::Store(_) | BoardError::Panic(_) => {
                StatusCode::INTERNAL_SERVER_ERROR
            }
        };
        (status, self.to_string()).into_response()
    }
}
