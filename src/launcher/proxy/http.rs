//! Sends a client's request to its destination or to the upstream proxy. Bodies are streamed.

use std::io;

use axum::body::Body;
use hyper::{
    HeaderMap, Request, Response, Uri, Version,
    body::Incoming,
    client::conn::http1,
    header::{CONNECTION, HOST, HeaderValue, PROXY_AUTHORIZATION},
    upgrade::Upgraded,
};
use hyper_util::{client::proxy::matcher::Intercept, rt::TokioIo};
use tokio_util::either::Either;

use super::{connect::OutgoingStream, destination::Destination};

/// `Transfer-Encoding` is not listed, because hyper frames the forwarded body according to it.
const HOP_BY_HOP_HEADERS: [&str; 7] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "te", "upgrade"];

/// The outgoing side of a `CONNECT` tunnel.
pub type TunnelStream = Either<OutgoingStream, TokioIo<Upgraded>>;

/// Returns a byte stream to `destination`. `stream` is connected to `upstream` if there is one, or else to `destination`.
pub async fn open_tunnel(
    stream: OutgoingStream,
    destination: &Destination,
    upstream: Option<&Intercept>,
) -> io::Result<TunnelStream> {
    if upstream.is_none() {
        return Ok(Either::Left(stream));
    }
    let authority = destination.to_string();
    let request =
        Request::connect(&authority).header(HOST, &authority).body(Body::empty()).map_err(io::Error::other)?;
    let response = send_request(stream, request, upstream).await?;
    if !response.status().is_success() {
        return Err(io::Error::other(format!("its response was {}", response.status())));
    }
    Ok(Either::Right(TokioIo::new(hyper::upgrade::on(response).await.map_err(io::Error::other)?)))
}

/// Forwards the absolute-form `request`. `stream` is connected to `upstream` if there is one, or else to `destination`.
pub async fn forward_request(
    stream: OutgoingStream,
    mut request: Request<Incoming>,
    destination: &Destination,
    upstream: Option<&Intercept>,
) -> io::Result<Response<Body>> {
    // The URI and `Host` are rebuilt from `destination`, so that the recipient sees the host that was checked.
    let authority = destination.to_string();
    let authority = authority.strip_suffix(":80").unwrap_or(&authority);
    let origin = upstream.map(|_| format!("http://{authority}")).unwrap_or_default();
    let query = request.uri().query().map(|query| format!("?{query}")).unwrap_or_default();
    *request.uri_mut() = Uri::try_from(format!("{origin}{}{query}", request.uri().path())).map_err(io::Error::other)?;
    *request.version_mut() = Version::HTTP_11;
    remove_hop_by_hop_headers(request.headers_mut());
    request.headers_mut().insert(HOST, HeaderValue::from_str(authority).map_err(io::Error::other)?);

    let mut response = send_request(stream, request.map(Body::new), upstream).await?;
    *response.version_mut() = Version::HTTP_11;
    remove_hop_by_hop_headers(response.headers_mut());
    Ok(response.map(Body::new))
}

async fn send_request(
    stream: OutgoingStream,
    mut request: Request<Body>,
    upstream: Option<&Intercept>,
) -> io::Result<Response<Incoming>> {
    if let Some(credentials) = upstream.and_then(Intercept::basic_auth) {
        request.headers_mut().insert(PROXY_AUTHORIZATION, credentials.clone());
    }
    let mut builder = http1::Builder::new();
    let handshake = builder.preserve_header_case(true).title_case_headers(true).handshake(TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.map_err(io::Error::other)?;
    // The task ends when the response is complete or dropped.
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(io::Error::other)
}

fn remove_hop_by_hop_headers(headers: &mut HeaderMap) {
    let connection_values = headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let listed_names = Vec::from_iter(connection_values.flat_map(|value| value.split(',')).map(str::to_owned));
    for name in listed_names.iter().map(|name| name.trim()).chain(HOP_BY_HOP_HEADERS) {
        headers.remove(name);
    }
}
