//! Decides which IP addresses a sandbox may connect to.

use std::{
    collections::BTreeSet,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
};

use super::error::Refusal;
use crate::domain::AddressScope;

/// The metadata services of Alibaba Cloud, Azure and Oracle Cloud. The other IPv4 ones are link-local.
const METADATA_ADDRESSES: [Ipv4Addr; 3] =
    [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16), Ipv4Addr::new(192, 0, 0, 192)];
/// The first two segments of the IPv6 metadata services of AWS, Google Cloud and Oracle Cloud.
const METADATA_PREFIXES: [[u16; 2]; 3] = [[0xfd00, 0xec2], [0xfd20, 0xce], [0xfd00, 0xc1]];

/// Returns true if a connection to `address` goes to the loopback interface, as one to the unspecified address does.
pub fn is_loopback(address: IpAddr) -> bool {
    let address = extract_embedded_ipv4(address);
    address.is_loopback() || address.is_unspecified()
}

/// Returns `Public` only for an address that is routed on the internet.
pub fn classify_address(address: IpAddr) -> AddressScope {
    let is_private = match extract_embedded_ipv4(address) {
        // The ranges are "this network", carrier-grade NAT (which VPNs also use), and multicast and above.
        IpAddr::V4(ip) => ip.is_private() || matches!(ip.octets(), [0, ..] | [100, 64..128, ..] | [224..=255, ..]),
        // Global unicast addresses are in 2000::/3.
        IpAddr::V6(ip) => !matches!(ip.segments(), [0x2000..0x4000, ..]),
    };
    if is_private || is_loopback(address) { AddressScope::Private } else { AddressScope::Public }
}

pub fn check_address(address: SocketAddr, scope: AddressScope, loopback_ports: &BTreeSet<u16>) -> Result<(), Refusal> {
    let is_link_local_or_metadata = match extract_embedded_ipv4(address.ip()) {
        IpAddr::V4(ip) => ip.is_link_local() || METADATA_ADDRESSES.contains(&ip),
        IpAddr::V6(ip) => {
            ip.is_unicast_link_local() || METADATA_PREFIXES.iter().any(|prefix| ip.segments().starts_with(prefix))
        }
    };
    if is_link_local_or_metadata {
        Err(Refusal::LinkLocalOrMetadata(address.ip()))
    } else if is_loopback(address.ip()) && !loopback_ports.contains(&address.port()) {
        Err(Refusal::LoopbackPort(address.port()))
    } else if classify_address(address.ip()) > scope {
        Err(Refusal::PrivateAddress(address.ip()))
    } else {
        Ok(())
    }
}

/// Converts an IPv4-mapped, IPv4-compatible or NAT64 `address` to IPv4, and returns any other unchanged.
fn extract_embedded_ipv4(address: IpAddr) -> IpAddr {
    let IpAddr::V6(ip) = address else { return address };
    match ip.segments() {
        _ if ip == Ipv6Addr::LOCALHOST => address,
        [0, 0, 0, 0, 0, 0 | 0xffff, high, low] | [0x64, 0xff9b, 0, 0, 0, 0, high, low] => {
            Ipv4Addr::from_bits(u32::from(high) << 16 | u32::from(low)).into()
        }
        _ => address,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_ip(ip: &str, port: u16) -> Result<(), Refusal> {
        check_address(SocketAddr::new(ip.parse().unwrap(), port), AddressScope::Private, &BTreeSet::from([5432]))
    }

    #[test]
    fn loopback_is_allowed_only_on_listed_ports() {
        for ip in ["127.0.0.1", "127.9.8.7", "0.0.0.0", "::1", "::", "::ffff:127.0.0.1", "::ffff:0.0.0.0", "::7f00:1"] {
            assert_eq!((check_ip(ip, 5432), check_ip(ip, 7878)), (Ok(()), Err(Refusal::LoopbackPort(7878))), "{ip}");
        }
    }

    #[test]
    fn link_local_and_metadata_addresses_are_refused_on_every_port() {
        let ipv4 = ["169.254.169.254", "169.254.0.1", "100.100.100.200", "168.63.129.16"];
        let ipv6 = ["fe80::1", "fd00:ec2::254", "fd20:ce::254", "::ffff:169.254.169.254", "64:ff9b::a9fe:a9fe"];
        for ip in ipv4.into_iter().chain(ipv6) {
            assert_eq!(check_ip(ip, 5432), Err(Refusal::LinkLocalOrMetadata(ip.parse().unwrap())));
        }
    }

    #[test]
    fn private_addresses_need_private_scope() {
        let check_public =
            |ip: &str| check_address(SocketAddr::new(ip.parse().unwrap(), 443), AddressScope::Public, &[443].into());
        for ip in ["203.0.113.7", "172.32.0.1", "100.128.0.1", "2001:db8::1", "64:ff9b::cb00:7107"] {
            assert_eq!(check_public(ip), Ok(()), "{ip}");
        }
        let ipv4 = ["10.0.0.1", "172.16.0.1", "192.168.1.1", "100.64.0.1", "0.1.2.3", "224.0.0.1"];
        for ip in ipv4.into_iter().chain(["fd12::1", "fec0::1", "::ffff:10.0.0.1", "64:ff9b::a00:1"]) {
            assert_eq!(
                (check_public(ip), check_ip(ip, 443)),
                (Err(Refusal::PrivateAddress(ip.parse().unwrap())), Ok(()))
            );
        }
        assert_eq!(check_public("127.0.0.1"), Err(Refusal::PrivateAddress(Ipv4Addr::LOCALHOST.into())));
    }
}
