//! Gives a sandbox its own network namespace, and connects that to the proxy and to the forwarded loopback ports.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io,
    net::{Ipv4Addr, SocketAddr},
    os::unix::net::UnixStream,
    sync::Arc,
    time::Duration,
};

use command_fds::{CommandFdExt, FdMapping};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::{
    net::{TcpListener, TcpStream},
    process::Command,
    sync::Semaphore,
    time::sleep,
};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{debug, warn};

use super::listeners::receive_listener;
use crate::{
    config::MIN_HOST_PORT,
    launcher::proxy::{self, LOOPBACK_ADDRESSES, NetworkAccess, Proxy, ProxyClient},
};

/// `init.sh` reads this variable and uses these descriptors.
const PORTS_VARIABLE: &str = "THREADCREW_PORTS";
const CHANNEL_DESCRIPTOR: i32 = 3;
const EXECUTABLE_DESCRIPTOR: i32 = 4;
/// Above Linux's ephemeral range and the usual ports of development servers.
const FIRST_PROXY_PORT: u16 = 61080;
/// Per sandbox. Further connections wait in the listener's backlog.
const MAX_CONNECTIONS: usize = 512;
/// Each connection takes two descriptors, and the usual soft limit is 1024.
const OPEN_FILE_LIMIT: u64 = 65_536;
/// The time for which connections outlive their sandbox, so that the last bytes of a command are delivered.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);

/// A network namespace whose listeners are not served yet.
pub struct NetworkNamespace {
    channel: UnixStream,
    proxy_port: u16,
    loopback_ports: BTreeSet<u16>,
    /// The command's environment before the proxy variables were replaced.
    original_env: BTreeMap<String, String>,
}

impl NetworkNamespace {
    /// Adds the namespace to `bwrap`, which must have its environment and must not have its `--` argument yet.
    ///
    /// `executable` is threadcrew's own. It is passed as a descriptor, which stays valid if the file is replaced.
    /// `probed_ports` get a listener too, but only `loopback_ports` are forwarded.
    pub fn configure(
        bwrap: &mut Command,
        executable: &File,
        loopback_ports: BTreeSet<u16>,
        probed_ports: &BTreeSet<u16>,
    ) -> io::Result<Self> {
        let listener_ports = &loopback_ports | probed_ports;
        let proxy_port = (FIRST_PROXY_PORT..=u16::MAX).find(|port| !listener_ports.contains(port));
        let proxy_port = proxy_port.ok_or_else(|| io::Error::other("`host_ports` leaves no port for the proxy"))?;
        let (channel, sandbox_channel) = UnixStream::pair()?;
        channel.set_nonblocking(true)?;
        let mappings = vec![
            FdMapping { parent_fd: sandbox_channel.into(), child_fd: CHANNEL_DESCRIPTOR },
            FdMapping { parent_fd: executable.try_clone()?.into(), child_fd: EXECUTABLE_DESCRIPTOR },
        ];
        bwrap.fd_mappings(mappings).map_err(io::Error::other)?;

        let variables = bwrap.as_std().get_envs();
        let original_env = variables
            .filter_map(|(name, value)| Some((name.to_str()?.to_owned(), value?.to_str()?.to_owned())))
            .collect();
        let ports = Vec::from_iter(listener_ports.range(MIN_HOST_PORT..).chain([&proxy_port]).map(u16::to_string));
        bwrap.envs(proxy::build_proxy_variables((Ipv4Addr::LOCALHOST, proxy_port).into(), &original_env));
        bwrap.env(PORTS_VARIABLE, ports.join(" ")).arg("--unshare-net");
        Ok(NetworkNamespace { channel, proxy_port, loopback_ports, original_env })
    }

    /// Serves the namespace's connections until the returned guard is dropped.
    pub fn start_forwarder(self, access: Arc<NetworkAccess>, client: ProxyClient) -> io::Result<DropGuard> {
        let channel = tokio::net::UnixStream::from_std(self.channel)?;
        let upstream_proxies = proxy::parse_upstream_proxies(&self.original_env);
        let forwarder = Arc::new(Forwarder {
            proxy: Proxy { access, client, loopback_ports: self.loopback_ports, upstream_proxies },
            proxy_port: self.proxy_port,
            connection_permits: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
            shutdown: CancellationToken::new(),
        });
        let guard = forwarder.shutdown.clone().drop_guard();
        tokio::spawn(async move {
            while let Some(result) = receive_listener(&channel).await.transpose() {
                match result {
                    Ok(listener) => drop(tokio::spawn(forwarder.clone().accept_connections(listener))),
                    Err(error) => return warn!("cannot receive a sandbox's listener: {error}"),
                }
            }
        });
        Ok(guard)
    }
}

struct Forwarder {
    proxy: Proxy,
    proxy_port: u16,
    connection_permits: Arc<Semaphore>,
    shutdown: CancellationToken,
}

impl Forwarder {
    async fn accept_connections(self: Arc<Self>, listener: TcpListener) {
        loop {
            // Biased, so that the backlog is served after a shutdown too.
            let result = tokio::select! {
                biased;
                result = listener.accept() => result,
                () = self.shutdown.cancelled() => return,
            };
            let client = match result {
                Ok((client, _)) => client,
                Err(_) if self.shutdown.is_cancelled() => return,
                Err(error) => {
                    warn!("cannot accept a sandbox's connection: {error}");
                    sleep(ACCEPT_RETRY_DELAY).await;
                    continue;
                }
            };
            let permit = self.connection_permits.clone().acquire_owned().await;
            let forwarder = self.clone();
            tokio::spawn(async move {
                let _permit = permit;
                let drain_timeout = async {
                    forwarder.shutdown.cancelled().await;
                    sleep(DRAIN_TIMEOUT).await;
                };
                tokio::select! {
                    result = forwarder.serve_connection(client) => {
                        _ = result.inspect_err(|error| debug!("a sandbox's connection failed: {error}"));
                    }
                    () = drain_timeout => {}
                }
            });
        }
    }

    async fn serve_connection(&self, client: TcpStream) -> io::Result<()> {
        client.set_nodelay(true)?;
        let address = client.local_addr()?;
        if address.port() == self.proxy_port {
            return self.proxy.serve_connection(client).await;
        }
        if !self.proxy.loopback_ports.contains(&address.port()) {
            self.proxy.access.record_closed_port(address.port());
            return Ok(());
        }
        // The client's connection has already succeeded, so it cannot fall back to the other address family itself.
        let mut addresses = LOOPBACK_ADDRESSES.map(|ip| SocketAddr::new(ip, address.port()));
        addresses.sort_by_key(|candidate| candidate.ip() != address.ip());
        proxy::relay_streams(client, proxy::connect_to_any(&addresses).await?).await
    }
}

/// Raises this process's soft limit on open files towards [`OPEN_FILE_LIMIT`], as far as the hard limit allows.
pub fn raise_open_file_limit() -> io::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let current = current.map(|current| current.max(OPEN_FILE_LIMIT.min(maximum.unwrap_or(u64::MAX))));
    Ok(setrlimit(Resource::Nofile, Rlimit { current, maximum })?)
}
