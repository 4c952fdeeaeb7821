//! Parses the host and port of a proxy request.

use std::{fmt, num::NonZero};

use super::address_rules;
use crate::domain::Host;

#[derive(Clone, Debug, PartialEq)]
pub struct Destination {
    pub host: Host,
    pub port: u16,
}

impl Destination {
    /// Parses `HOST:PORT`, or `HOST` if there is a `default_port`. User information is rejected.
    pub fn parse(authority: &str, default_port: Option<u16>) -> Option<Destination> {
        let (host, port) = match authority.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')) {
            Some((_, port)) if port.starts_with('+') => return None,
            Some((host, port)) => (host, port.parse::<NonZero<u16>>().ok()?.get()),
            None => (authority, default_port?),
        };
        Some(Destination { host: Host::parse(host)?, port })
    }

    /// Returns true if the host is known to be this machine without a DNS lookup.
    pub fn is_loopback(&self) -> bool {
        self.host.get_literal_address().is_some_and(address_rules::is_loopback)
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn valid_authorities_are_normalized() {
        let cases = [
            ("Registry.Example.:443", "registry.example:443"),
            ("my_host", "my_host:80"),
            ("1e100.example", "1e100.example:80"),
            ("192.0.2.1:8080", "192.0.2.1:8080"),
            ("[0:0::1]", "[::1]:80"),
            ("[::ffff:7f00:1]:5432", "127.0.0.1:5432"),
        ];
        for (authority, expected) in cases {
            assert_eq!(Destination::parse(authority, Some(80)).unwrap().to_string(), expected);
        }
    }

    #[test]
    fn malformed_and_ambiguous_authorities_are_rejected() {
        let hosts = ["", ".", "a..example", "a b", "a%2eexample", "bücher.example", "user@a.example", "::1", "[::1"];
        let numeric_hosts = ["127.1", "2130706433", "0x7f000001", "0177.0.0.1", "127.0.0.1.", "[fe80::1%eth0]"];
        for host in hosts.into_iter().chain(numeric_hosts) {
            assert_eq!(Destination::parse(&format!("{host}:80"), None), None, "{host}");
        }
        for authority in ["a.example", "a.example:", "a.example:0", "a.example:65536", "a.example:+80"] {
            assert_eq!(Destination::parse(authority, None), None, "{authority}");
        }
    }
}
