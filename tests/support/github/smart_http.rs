//! git's smart HTTP protocol for a private repository. Every request requires the token.

use std::process::Stdio;

use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use tokio::{io::AsyncWriteExt, process::Command};

use super::{Remote, TOKEN};

pub async fn handle_git_request(
    State(remote): State<Remote>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let get_header = |name| headers.get(name).map_or("", |value| value.to_str().unwrap());
    if get_header("authorization") != format!("Basic {}", STANDARD.encode(format!("x-access-token:{TOKEN}"))) {
        return (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Basic realm=\"GitHub\"")]).into_response();
    }
    let cgi_variables = [
        ("GIT_PROJECT_ROOT", remote.0.to_str().unwrap()),
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REMOTE_USER", "ana"),
        ("REQUEST_METHOD", method.as_str()),
        ("PATH_INFO", uri.path().split_once(".git").unwrap().1),
        ("QUERY_STRING", uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", get_header("content-type")),
        ("HTTP_CONTENT_ENCODING", get_header("content-encoding")),
        ("GIT_PROTOCOL", get_header("git-protocol")),
    ];
    let mut git = Command::new("git");
    let mut git =
        git.arg("http-backend").envs(cgi_variables).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    git.stdin.take().unwrap().write_all(&body).await.unwrap();
    let mut header_bytes = git.wait_with_output().await.unwrap().stdout;
    let body = header_bytes.split_off(header_bytes.windows(4).position(|bytes| bytes == b"\r\n\r\n").unwrap() + 4);
    let content_type =
        str::from_utf8(&header_bytes).unwrap().lines().find_map(|line| line.strip_prefix("Content-Type: "));
    ([(header::CONTENT_TYPE, content_type.unwrap_or("text/plain").to_owned())], body).into_response()
}
