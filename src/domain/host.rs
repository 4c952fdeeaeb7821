//! Host names and IP addresses in a canonical form, and the patterns of `allowed_hosts`.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
};

use serde::{Deserialize, Serialize};

const MAX_NAME_LENGTH: usize = 253;
const MAX_LABEL_LENGTH: usize = 63;

/// A lowercase ASCII name without a trailing dot, an IPv4 address, or an IPv6 address in brackets. Two spellings of one
/// host are equal.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(transparent)]
pub struct Host(String);

impl Host {
    /// Accepts a DNS name, a dotted-decimal IPv4 address or a bracketed IPv6 address. Other numeric forms, such as
    /// `127.1` and `0x7f000001`, are rejected, because resolvers and upstream proxies disagree on their meaning.
    pub fn parse(input: &str) -> Option<Host> {
        if let Some(address) = parse_address(input) {
            return Some(Host(match address.to_canonical() {
                IpAddr::V4(address) => address.to_string(),
                IpAddr::V6(address) => format!("[{address}]"),
            }));
        }
        let name = input.strip_suffix('.').unwrap_or(input).to_ascii_lowercase();
        let is_valid_label = |label: &str| {
            (1..=MAX_LABEL_LENGTH).contains(&label.len())
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        let last_label = name.rsplit('.').next()?;
        let is_numeric = last_label.bytes().all(|byte| byte.is_ascii_digit())
            || last_label.strip_prefix("0x").is_some_and(|digits| digits.bytes().all(|byte| byte.is_ascii_hexdigit()));
        (name.len() <= MAX_NAME_LENGTH && name.split('.').all(is_valid_label) && !is_numeric).then_some(Host(name))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Returns the address if it is known without a DNS lookup. RFC 6761 reserves `localhost` and its subdomains.
    pub fn get_literal_address(&self) -> Option<IpAddr> {
        let is_localhost = self.0.rsplit('.').next() == Some("localhost");
        parse_address(&self.0).or(is_localhost.then_some(Ipv4Addr::LOCALHOST.into()))
    }
}

fn parse_address(input: &str) -> Option<IpAddr> {
    match input.strip_prefix('[') {
        Some(bracketed) => bracketed.strip_suffix(']')?.parse::<Ipv6Addr>().ok().map(IpAddr::V6),
        None => input.parse::<Ipv4Addr>().ok().map(IpAddr::V4),
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum HostPattern {
    Exact(Host),
    /// `*.NAME` matches subdomains at any depth, but not `NAME` itself.
    Subdomains(Host),
}

impl HostPattern {
    /// The error completes a sentence that starts with `input`, and states the cause and the fix.
    pub fn parse(input: &str) -> Result<HostPattern, &'static str> {
        let parent = input.strip_prefix("*.");
        let Some(host) = Host::parse(parent.unwrap_or(input)) else { return Err(describe_syntax_error(input)) };
        match (parent, host.get_literal_address()) {
            (_, Some(address)) if address.is_loopback() || address.is_unspecified() => {
                Err("is this machine; add the service's port to `host_ports` instead")
            }
            (None, _) => Ok(HostPattern::Exact(host)),
            (Some(_), Some(_)) => Err("has a wildcard before an IP address; list each address"),
            (Some(_), None) if !host.0.contains('.') => {
                Err("matches a whole top-level domain; name a domain, such as \"*.example.com\"")
            }
            (Some(_), None) => Ok(HostPattern::Subdomains(host)),
        }
    }

    pub fn matches_host(&self, host: &Host) -> bool {
        match self {
            HostPattern::Exact(expected) => host == expected,
            HostPattern::Subdomains(parent) => host.0.strip_suffix(&parent.0).is_some_and(|rest| rest.ends_with('.')),
        }
    }
}

fn describe_syntax_error(input: &str) -> &'static str {
    match input {
        "*" => "matches every host; to allow that, set network = \"open\"",
        _ if input.contains(['/', '@']) => {
            "is a URL or an address range; write only a host, such as \"api.example.com\""
        }
        _ if input.contains(|character: char| character == ',' || character.is_whitespace()) => {
            "is not one host; list each as a string of its own, as in [\"a.example.com\", \"b.example.com\"]"
        }
        _ if input.parse::<Ipv6Addr>().is_ok() => "is an IPv6 address; put it in brackets",
        _ if input.rsplit(']').next().is_some_and(|suffix| suffix.contains(':')) => {
            "has a port; remove it, because a host is allowed on every port. A port of this machine goes in `host_ports`"
        }
        _ if input.strip_prefix("*.").unwrap_or(input).contains('*') => {
            "has a misplaced wildcard; use one only as the first label, as in \"*.example.com\""
        }
        _ if !input.is_ascii() => "is not ASCII; write its Punycode form, which starts with xn--",
        _ => "is not a host name or an IP address; write one such as \"api.example.com\" or \"*.example.com\"",
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            HostPattern::Exact(host) => write!(f, "{host}"),
            HostPattern::Subdomains(parent) => write!(f, "*.{parent}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_match_whole_labels_in_any_spelling() {
        let cases = [
            ("API.Example.com.", "api.example.COM", true),
            ("example.com", "api.example.com", false),
            ("*.example.com", "a.b.Example.com.", true),
            ("*.example.com", "example.com", false),
            ("*.example.com", "badexample.com", false),
            ("*.example.com", "example.com.other.test", false),
            ("192.0.2.1", "[::ffff:c000:201]", true),
            ("[2001:DB8:0::1]", "[2001:db8::1]", true),
            ("xn--bcher-kva.example", "XN--BCHER-KVA.example", true),
        ];
        for (pattern, host, expected) in cases {
            let is_match = HostPattern::parse(pattern).unwrap().matches_host(&Host::parse(host).unwrap());
            assert_eq!(is_match, expected, "{pattern} {host}");
        }
    }
}
