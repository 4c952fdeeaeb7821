//! Opens the proxy's outgoing connections.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::{StreamExt, stream::FuturesUnordered};
use hyper::Uri;
use rustls::{ClientConfig, pki_types::ServerName};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    net::{TcpStream, lookup_host},
    sync::OnceCell,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tokio_util::either::Either;

use super::destination::Destination;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// The delay between connection attempts to successive addresses that RFC 8305 recommends.
const ATTEMPT_DELAY: Duration = Duration::from_millis(250);
pub const LOOPBACK_ADDRESSES: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

pub type OutgoingStream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// Resolves `destination`. `localhost` yields both loopback addresses.
pub async fn resolve_addresses(destination: &Destination) -> io::Result<Vec<SocketAddr>> {
    let authority = destination.to_string();
    match (authority.parse(), destination.host.get_literal_address()) {
        (Ok(address), _) => Ok(vec![address]),
        (_, Some(_)) => Ok(LOOPBACK_ADDRESSES.map(|ip| SocketAddr::new(ip, destination.port)).to_vec()),
        (_, None) => Ok(lookup_host(authority).await?.collect()),
    }
}

/// Connects to the first of `addresses` that accepts. An attempt starts when the previous one has failed or has taken
/// [`ATTEMPT_DELAY`], so that an unreachable address does not delay the others.
pub async fn connect_to_any(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let connect = async {
        let (mut remaining, mut attempts) = (addresses.iter(), FuturesUnordered::new());
        let mut first_error = None;
        loop {
            attempts.extend(remaining.next().map(TcpStream::connect));
            tokio::select! {
                result = attempts.next() => match result {
                    Some(Ok(stream)) => return stream.set_nodelay(true).map(|()| stream),
                    Some(Err(error)) => _ = first_error.get_or_insert(error),
                    None => return Err(first_error.unwrap_or_else(|| io::Error::other("the name has no address"))),
                },
                () = sleep(ATTEMPT_DELAY), if remaining.len() > 0 => {}
            }
        }
    };
    timeout(CONNECT_TIMEOUT, connect).await?
}

/// Connects to the upstream proxy at `uri`. The address rules do not apply, because the user configured it.
pub async fn connect_to_upstream(uri: &Uri) -> io::Result<OutgoingStream> {
    let uses_tls = match uri.scheme_str() {
        Some("http") => false,
        Some("https") => true,
        _ => return Err(io::Error::other("SOCKS is not supported; use an HTTP proxy, or set `network` to \"open\"")),
    };
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = uri.port_u16().unwrap_or(if uses_tls { 443 } else { 80 });
    let stream = connect_to_any(&Vec::from_iter(lookup_host((host, port)).await?)).await?;
    if !uses_tls {
        return Ok(Either::Left(stream));
    }
    static TLS_CONFIG: OnceCell<Arc<ClientConfig>> = OnceCell::const_new();
    let config = TLS_CONFIG.get_or_try_init(async || ClientConfig::with_platform_verifier().map(Arc::new)).await;
    let connector = TlsConnector::from(config.map_err(io::Error::other)?.clone());
    let server_name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok(Either::Right(Box::new(timeout(CONNECT_TIMEOUT, connector.connect(server_name, stream)).await??)))
}
