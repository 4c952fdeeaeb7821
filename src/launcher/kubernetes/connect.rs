//! Startup configuration: the cluster connection, the crew id, and the address at which pods reach threadcrew.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use kube::config::KubeConfigOptions;
use tokio::net::{UdpSocket, lookup_host};

use super::generate_random_name;
use crate::{
    atomic_file::write_atomically,
    config::KubernetesConfig,
    launcher::{CallbackAddress, LaunchError},
};

const CREW_ID_FILE: &str = "kubernetes-crew";

pub async fn load_client_config(config: &KubernetesConfig) -> Result<kube::Config, LaunchError> {
    let result = match config.context.clone() {
        None => kube::Config::infer().await.map_err(|error| error.to_string()),
        context => {
            let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
            kube::Config::from_kubeconfig(&options).await.map_err(|error| error.to_string())
        }
    };
    let mut kube_config = result.map_err(|error| {
        // Keep only the first line. A syntax error also quotes lines of the file, which contains credentials.
        let cause = error.lines().next().unwrap_or_default();
        LaunchError::Failed(format!(
            "found no Kubernetes cluster ({cause}); set KUBECONFIG, or run threadcrew in a pod"
        ))
    })?;
    kube_config.default_namespace = config.namespace.clone().unwrap_or(kube_config.default_namespace);
    Ok(kube_config)
}

/// Reads the crew id, and generates it on first use. It is stored in `state_directory` because a new state directory
/// reuses thread numbers and must not attach old volumes.
pub fn load_or_create_crew_id(state_directory: &Path) -> Result<String, LaunchError> {
    let path = state_directory.join(CREW_ID_FILE);
    let read_or_create = || {
        if !path.exists() {
            write_atomically(&path, generate_random_name(6).as_bytes())?;
        }
        std::fs::read_to_string(&path).map(|name| name.trim().to_owned())
    };
    read_or_create().map_err(|error| LaunchError::Failed(format!("cannot read or create {}: {error}", path.display())))
}

pub async fn resolve_callback_address(
    config: &KubernetesConfig,
    cluster: &kube::Config,
) -> Result<CallbackAddress, LaunchError> {
    if let Some(host) = &config.tools_host {
        let unspecified_address: IpAddr =
            if host.starts_with('[') { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        return Ok(CallbackAddress {
            listen: SocketAddr::new(unspecified_address, config.tools_port),
            host: Some(host.clone()),
        });
    }
    let url = &cluster.cluster_url;
    let cause = match find_local_address(url.host().unwrap_or_default().trim_matches(['[', ']'])).await {
        Ok(local_address) if local_address.is_loopback() => "that is a loopback address".to_owned(),
        Ok(local_address) => {
            return Ok(CallbackAddress { listen: SocketAddr::new(local_address, config.tools_port), host: None });
        }
        Err(error) => error.to_string(),
    };
    Err(LaunchError::Failed(format!(
        "cannot tell from {url} how pods reach this machine ({cause}); set `tools_host` under [kubernetes]"
    )))
}

/// Returns the local address that routes to `host`. No packet is sent to it.
async fn find_local_address(host: &str) -> io::Result<IpAddr> {
    let peer = lookup_host((host, 443)).await?.next().ok_or(io::ErrorKind::NotFound)?;
    let socket = UdpSocket::bind(if peer.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).await?;
    socket.connect(peer).await?;
    Ok(socket.local_addr()?.ip())
}
