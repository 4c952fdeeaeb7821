//! Lists the ports on which this machine accepts loopback connections, without connecting to any.

use std::{collections::BTreeSet, net::IpAddr};

use super::proxy::is_loopback;

const SOCKET_TABLES: [&str; 2] = ["/proc/net/tcp", "/proc/net/tcp6"];
const LISTEN_STATE: &str = "0A";

/// Returns no ports on a system other than Linux.
pub fn list_loopback_listeners() -> BTreeSet<u16> {
    let tables = SOCKET_TABLES.map(|path| std::fs::read_to_string(path).unwrap_or_default());
    tables.iter().flat_map(|table| table.lines()).filter_map(parse_listener_port).collect()
}

/// `row` starts with `INDEX: ADDRESS:PORT REMOTE STATE`. The address consists of 32-bit words in native byte order.
fn parse_listener_port(row: &str) -> Option<u16> {
    let mut fields = row.split_whitespace();
    let ((address, port), state) = (fields.nth(1)?.split_once(':')?, fields.nth(1)?);
    let parse_word =
        |index: usize| u32::from_str_radix(address.get(index * 8..index * 8 + 8)?, 16).ok().map(u32::to_ne_bytes);
    let bytes = (0..address.len() / 8).map(parse_word).collect::<Option<Vec<_>>>()?.concat();
    let address = match <[u8; 16]>::try_from(bytes.as_slice()) {
        Ok(octets) => IpAddr::from(octets),
        Err(_) => IpAddr::from(<[u8; 4]>::try_from(bytes).ok()?),
    };
    u16::from_str_radix(port, 16).ok().filter(|_| state == LISTEN_STATE && is_loopback(address))
}
