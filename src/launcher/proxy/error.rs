//! The errors that the proxy reports to its clients.

use std::net::IpAddr;

use axum::response::{IntoResponse, Response};
use hyper::{StatusCode, ext::ReasonPhrase};

use crate::domain::{Host, HostRefusal};

/// The messages are user-facing, and state the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum ProxyError {
    #[error(
        "expected `CONNECT HOST:PORT` or an absolute http:// URL, with a DNS name or a standard IP address as host"
    )]
    InvalidTarget,
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error("{0}")]
    Unreachable(String),
}

/// The messages are user-facing, and state the cause and the fix.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error("{host} is not an allowed host; {advice}", host = .0, advice = get_advice(*.1))]
    Host(Host, HostRefusal),
    #[error(
        "the name resolves to the private address {0}; \
         if the project needs it, add the exact name to its `allowed_hosts` in threadcrew.toml"
    )]
    PrivateAddress(IpAddr),
    #[error(
        "port {0} of this machine's loopback interface is closed to the sandbox; \
         add it to the project's `host_ports` in threadcrew.toml"
    )]
    LoopbackPort(u16),
    #[error(
        "{0} is a link-local or cloud metadata address; \
         if the project needs it, set its `network` to \"open\" in threadcrew.toml"
    )]
    LinkLocalOrMetadata(IpAddr),
}

fn get_advice(refusal: HostRefusal) -> &'static str {
    match refusal {
        HostRefusal::AwaitingAnswer => "a person has been asked in the thread",
        HostRefusal::Denied => "a person denied it",
        HostRefusal::TooManyQuestions => "try again after a person has answered the questions about other hosts",
        HostRefusal::NotListed => "if the project needs it, add it to its `allowed_hosts` in threadcrew.toml",
    }
}

impl IntoResponse for ProxyError {
    fn into_response(self) -> Response {
        let status = match self {
            ProxyError::InvalidTarget => StatusCode::BAD_REQUEST,
            ProxyError::Refused(_) => StatusCode::FORBIDDEN,
            ProxyError::Unreachable(_) => StatusCode::BAD_GATEWAY,
        };
        let message = format!("threadcrew's proxy: {self}");
        let mut response = (status, format!("{message}\n")).into_response();
        // Most clients discard the body of a response to `CONNECT`, but many print its status line.
        if let Ok(reason_phrase) = ReasonPhrase::try_from(message) {
            response.extensions_mut().insert(reason_phrase);
        }
        response
    }
}
