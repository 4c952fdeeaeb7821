//! The HTTP proxy through which a sandbox reaches the network. It tunnels `CONNECT` requests without intercepting TLS,
//! and forwards plain HTTP requests.

mod access;
mod address_rules;
mod configured_urls;
mod connect;
mod destination;
mod error;
mod http;
mod variables;

use std::{collections::BTreeSet, convert::Infallible, io, net::SocketAddr, sync::Arc};

pub use access::{ActiveThreadGuard, ActiveThreads, NetworkAccess, PendingBaseline, ProxyClient};
pub use address_rules::is_loopback;
use axum::response::{IntoResponse, Response};
pub use configured_urls::{extract_service_settings, find_base_url_hosts, find_loopback_ports};
pub use connect::{LOOPBACK_ADDRESSES, connect_to_any};
use hyper::{Method, Request, Uri, body::Incoming, server::conn::http1, service::service_fn, upgrade::OnUpgrade};
use hyper_util::{
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};
use tokio::{
    io::{AsyncRead, AsyncWrite, copy_bidirectional_with_sizes},
    net::TcpStream,
};
use tokio_util::either::Either;
use tracing::info;
pub use variables::{build_proxy_variables, parse_upstream_proxies};

use self::{
    destination::Destination,
    error::{ProxyError, Refusal},
    http::TunnelStream,
};
use crate::{domain::AddressScope, panic_safety::Mutex};

/// Per direction of a connection. With the default of 8 KiB, system calls dominate a download's time.
const COPY_BUFFER_BYTES: usize = 128 << 10;

/// The proxy of one sandboxed command.
pub struct Proxy {
    pub access: Arc<NetworkAccess>,
    pub client: ProxyClient,
    /// The ports of this machine's loopback interface that the command may connect to.
    pub loopback_ports: BTreeSet<u16>,
    pub upstream_proxies: Matcher,
}

enum Route {
    /// Addresses that have passed the address rules. The name is not resolved again.
    Direct(Vec<SocketAddr>),
    Upstream(Intercept),
}

/// An accepted `CONNECT` request, whose client connection becomes available after the response is sent.
type PendingTunnel = Mutex<Option<(OnUpgrade, TunnelStream)>>;

impl Proxy {
    /// Serves the requests of `client`, and then its tunnel if it opened one.
    pub async fn serve_connection(&self, client: TcpStream) -> io::Result<()> {
        let tunnel = PendingTunnel::default();
        let service = service_fn(|request| async {
            Ok::<_, Infallible>(self.handle_request(request, &tunnel).await.into_response())
        });
        let mut builder = http1::Builder::new();
        let connection = builder.preserve_header_case(true).serve_connection(TokioIo::new(client), service);
        connection.with_upgrades().await.map_err(io::Error::other)?;
        let Some((upgrade, server)) = tunnel.lock().take() else { return Ok(()) };
        relay_streams(TokioIo::new(upgrade.await.map_err(io::Error::other)?), server).await
    }

    async fn handle_request(&self, request: Request<Incoming>, tunnel: &PendingTunnel) -> Result<Response, ProxyError> {
        let is_tunnel = request.method() == Method::CONNECT;
        let destination = parse_destination(request.uri(), is_tunnel).ok_or(ProxyError::InvalidTarget)?;
        let route = self.select_route(&destination, is_tunnel).await.inspect_err(|error| {
            // Many clients do not print the body of a response to `CONNECT`.
            if let ProxyError::Refused(refusal) = error {
                info!("refused a connection of project {} to {destination}: {refusal}", self.client.target.project);
            }
            if let ProxyError::Refused(Refusal::LoopbackPort(port)) = error {
                self.access.record_closed_port(*port);
            }
        })?;
        let exchange = async {
            let (stream, upstream) = match &route {
                Route::Direct(addresses) => (Either::Left(connect_to_any(addresses).await?), None),
                Route::Upstream(upstream) => (connect::connect_to_upstream(upstream.uri()).await?, Some(upstream)),
            };
            if !is_tunnel {
                return http::forward_request(stream, request, &destination, upstream).await;
            }
            let server = http::open_tunnel(stream, &destination, upstream).await?;
            *tunnel.lock() = Some((hyper::upgrade::on(request), server));
            Ok(Response::default())
        };
        exchange.await.map_err(|error| {
            ProxyError::Unreachable(match &route {
                Route::Direct(_) => format!("cannot reach {destination}: {error}"),
                Route::Upstream(upstream) => {
                    format!("cannot reach {destination} through the proxy {}: {error}", upstream.uri())
                }
            })
        })
    }

    /// Must precede any DNS lookup, because a lookup sends the name to whoever serves its domain.
    async fn authorize_destination(&self, destination: &Destination) -> Result<AddressScope, Refusal> {
        let Destination { host, port } = destination;
        let address = host.get_literal_address();
        // No answer could allow an address that these rules refuse, so it causes no question.
        if let Some(address) = address {
            address_rules::check_address((address, *port).into(), AddressScope::Private, &self.loopback_ports)?;
        }
        if destination.is_loopback() {
            return Ok(AddressScope::Private);
        }
        let result = self.access.authorize_host(&self.client, host).await;
        let scope = result.map_err(|refusal| Refusal::Host(host.clone(), refusal))?;
        // Whoever allowed an address knew where it leads.
        Ok(address.map_or(scope, |_| AddressScope::Private))
    }

    async fn select_route(&self, destination: &Destination, is_tunnel: bool) -> Result<Route, ProxyError> {
        let scope = self.authorize_destination(destination).await?;
        let resolution = connect::resolve_addresses(destination).await;
        let addresses = resolution.as_deref().unwrap_or_default();
        addresses.iter().try_for_each(|address| address_rules::check_address(*address, scope, &self.loopback_ports))?;
        let is_loopback = addresses.iter().any(|address| address_rules::is_loopback(address.ip()));
        if self.client.target.is_base_code && !destination.is_loopback() {
            let used_scope = addresses.iter().map(|address| address_rules::classify_address(address.ip())).max();
            let project = &self.client.target.project;
            self.access.record_base_host(project, &destination.host, used_scope.unwrap_or(AddressScope::Public)).await;
        }
        let uri = format!("{}://{destination}", if is_tunnel { "https" } else { "http" });
        let uri = Uri::try_from(uri).map_err(|_| ProxyError::InvalidTarget)?;
        match (self.upstream_proxies.intercept(&uri).filter(|_| !is_loopback), resolution) {
            // On some networks only the upstream proxy can resolve public names.
            (Some(upstream), _) => Ok(Route::Upstream(upstream)),
            (None, Ok(addresses)) => Ok(Route::Direct(addresses)),
            (None, Err(error)) => Err(ProxyError::Unreachable(format!("cannot resolve {destination}: {error}"))),
        }
    }
}

/// Copies bytes in both directions until both streams have ended.
pub async fn relay_streams(
    mut client: impl AsyncRead + AsyncWrite + Unpin,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    copy_bidirectional_with_sizes(&mut client, &mut server, COPY_BUFFER_BYTES, COPY_BUFFER_BYTES).await.map(drop)
}

fn parse_destination(uri: &Uri, is_tunnel: bool) -> Option<Destination> {
    match (is_tunnel, uri.scheme_str()) {
        (true, None) => Destination::parse(uri.authority()?.as_str(), None),
        (false, Some("http")) => Destination::parse(uri.authority()?.as_str(), Some(80)),
        _ => None,
    }
}
