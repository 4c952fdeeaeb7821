//! The board's socket address and token, written to the state directory for the terminal commands.

use std::{
    fs::{File, TryLockError},
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
};

use serde::{Deserialize, Serialize};
use tokio::net::TcpListener;

use super::{BoardError, Result};
use crate::{
    atomic_file::write_atomically_with,
    secrets::{TOKEN_DIGITS, generate_token},
};

const DEFAULT_PORT: u16 = 7878;

#[derive(Clone, Serialize, Deserialize)]
pub struct BoardAddress {
    pub listen: SocketAddr,
    pub token: String,
}

impl BoardAddress {
    pub const FILE_NAME: &str = "board.json";

    /// Reads `board.json` from `state_dir`. Returns `None` unless a running process has the file locked, so the token
    /// is never sent to another process that has since bound the port.
    pub fn load_if_running(state_dir: &Path) -> io::Result<Option<BoardAddress>> {
        let file = match File::open(state_dir.join(BoardAddress::FILE_NAME)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        match file.try_lock_shared() {
            Ok(()) => Ok(None),
            Err(TryLockError::WouldBlock) => Ok(Some(serde_json::from_str(&io::read_to_string(file)?)?)),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// Returns the board's URL for clients on this host, without a trailing slash.
    pub fn format_base_url(&self) -> String {
        let mut socket_address = self.listen;
        if socket_address.ip().is_unspecified() {
            socket_address.set_ip(if socket_address.is_ipv4() {
                Ipv4Addr::LOCALHOST.into()
            } else {
                Ipv6Addr::LOCALHOST.into()
            });
        }
        format!("http://{socket_address}")
    }

    /// Returns the URL that signs a browser in. The token is in the fragment, which browsers do not send to servers.
    pub fn format_login_url(&self) -> String {
        format!("{}/#token={}", self.format_base_url(), self.token)
    }
}

/// Binds the listener and writes `board.json`. [`BoardAddress::load_if_running`] returns the address for as long as the
/// returned file is open.
pub(super) async fn bind_and_publish_address(
    configured_address: Option<SocketAddr>,
    state_dir: &Path,
) -> Result<(TcpListener, BoardAddress, File)> {
    let path = state_dir.join(BoardAddress::FILE_NAME);
    let to_io_error = |error| BoardError::Io(path.clone(), error);
    // Reuse the previous token and port, so that an open page reconnects after a restart.
    let previous = std::fs::read(&path).ok().and_then(|json| serde_json::from_slice::<BoardAddress>(&json).ok());
    let previous = previous.filter(|previous| previous.token.len() == TOKEN_DIGITS);
    let listener = match configured_address {
        Some(address) => TcpListener::bind(address).await.map_err(|error| BoardError::Listen(address, error))?,
        None => {
            bind_first_free_port(
                [DEFAULT_PORT].into_iter().chain(previous.as_ref().map(|previous| previous.listen.port())),
            )
            .await?
        }
    };
    let token = previous.map_or_else(generate_token, |previous| previous.token);
    let address = BoardAddress { listen: listener.local_addr().map_err(to_io_error)?, token };
    let file = write_address_file(&address, state_dir).map_err(to_io_error)?;
    Ok((listener, address, file))
}

async fn bind_first_free_port(ports: impl Iterator<Item = u16>) -> Result<TcpListener> {
    let candidates: Vec<SocketAddr> = ports.chain([0]).map(|port| (Ipv4Addr::LOCALHOST, port).into()).collect();
    TcpListener::bind(candidates.as_slice()).await.map_err(|error| BoardError::Listen(candidates[0], error))
}

/// Writes `board.json`, which is locked before it becomes visible. It is not synced, because every start rewrites it.
fn write_address_file(address: &BoardAddress, state_dir: &Path) -> io::Result<File> {
    write_atomically_with(&state_dir.join(BoardAddress::FILE_NAME), &serde_json::to_vec_pretty(address)?, File::lock)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn occupied_port_falls_back_to_free_port() {
        let existing_listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = existing_listener.local_addr().unwrap().port();
        let bound_address = bind_first_free_port([port].into_iter()).await.unwrap().local_addr().unwrap();
        assert!(bound_address.ip().is_loopback() && bound_address.port() != port);
    }
}
