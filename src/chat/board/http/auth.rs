//! Authentication and origin checks. The token allows code execution on this host.
//!
//! The token is sent in a header, never in a cookie, because a browser sends a host's cookies to every port on that
//! host, including any server that an agent starts.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::BoardState;

const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; \
                      connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (header::CONTENT_SECURITY_POLICY, CONTENT_SECURITY_POLICY),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

fn get_header(request: &Request, name: HeaderName) -> Option<&str> {
    request.headers().get(name).map(|value| value.to_str().unwrap_or_default())
}

/// Rejects requests with a foreign `Host` or `Origin` header, and adds `SECURITY_HEADERS` to every response.
pub(super) async fn require_same_origin(State(board): BoardState, request: Request, next: Next) -> Response {
    let host = get_header(&request, header::HOST).unwrap_or_default();
    let is_same_origin =
        |origin: &str| origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host));
    // On a loopback listener, a non-loopback `Host` indicates DNS rebinding. On other listeners the valid host names
    // are unknown.
    let mut response = if board.address.listen.ip().is_loopback() && !is_loopback_host(host) {
        (StatusCode::FORBIDDEN, "The Host header must be localhost or a loopback address.").into_response()
    } else if !get_header(&request, header::ORIGIN).is_none_or(is_same_origin) {
        (StatusCode::FORBIDDEN, "The board rejects cross-origin requests.").into_response()
    } else {
        next.run(request).await
    };
    response.headers_mut().extend(SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

/// Ignores the port in `host`, so that the board works through port forwarding.
fn is_loopback_host(host: &str) -> bool {
    host.parse::<Authority>().is_ok_and(|authority| {
        let name = authority.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    })
}

pub(super) async fn require_token(State(board): BoardState, request: Request, next: Next) -> Response {
    let provided_token =
        get_header(&request, header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer ")).unwrap_or_default();
    if is_equal_constant_time(provided_token, &board.address.token) {
        return next.run(request).await;
    }
    let message = "The board needs its token. Open the link that `threadcrew board` prints.";
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], message).into_response()
}

/// The running time does not depend on the position of the first differing byte.
fn is_equal_constant_time(provided: &str, expected: &str) -> bool {
    let difference = provided
        .bytes()
        .zip(expected.bytes())
        .fold(0, |accumulator, (a, b)| std::hint::black_box(accumulator | (a ^ b)));
    provided.len() == expected.len() && difference == 0
}
