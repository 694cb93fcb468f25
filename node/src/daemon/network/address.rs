//! What an address or a libp2p identity says about a peer.

use std::net::IpAddr;

use libp2p::Multiaddr;
use libp2p::core::ConnectedPoint;
use libp2p::identity::{PublicKey, ed25519};
use libp2p::multiaddr::Protocol;
use model::PeerId;

/// The member behind a libp2p identity, which holds an ed25519 key whole.
pub fn member_id(peer: &libp2p::PeerId) -> Option<PeerId> {
    let key = PublicKey::try_decode_protobuf(peer.as_ref().digest()).ok()?.try_into_ed25519().ok()?;
    Some(PeerId(key.to_bytes()))
}

pub fn swarm_id(member: &PeerId) -> Option<libp2p::PeerId> {
    Some(PublicKey::from(ed25519::PublicKey::try_from_bytes(&member.0).ok()?).to_peer_id())
}

/// Takes the `/p2p/…` off the end of an address.
pub fn split_peer(mut address: Multiaddr) -> (Multiaddr, Option<libp2p::PeerId>) {
    let Some(Protocol::P2p(peer)) = address.iter().last() else { return (address, None) };
    address.pop();
    (address, Some(peer))
}

pub fn ip(address: &Multiaddr) -> Option<IpAddr> {
    match address.iter().next()? {
        Protocol::Ip4(ip) => Some(ip.into()),
        Protocol::Ip6(ip) => Some(ip.into()),
        _ => None,
    }
}

/// Equal for the hosts that one party commonly has: an IPv4 address, or an IPv6 /64. A relayed peer has its relay's, since
/// it could hide any number of others there. 0 for a name.
pub fn site(address: &Multiaddr) -> u64 {
    match ip(address).map(|ip| ip.to_canonical()) {
        // No IPv6 host has an address under these prefixes, which are multicast.
        Some(IpAddr::V4(ip)) => 0xffff_ffff << 32 | u64::from(ip.to_bits()),
        Some(IpAddr::V6(ip)) => ((ip.to_bits() >> 64) as u64).max(1),
        None => 0,
    }
}

/// The address that a connection comes from or goes to. For a relayed one, that is its relay's.
pub fn remote_address(endpoint: &ConnectedPoint) -> Multiaddr {
    let (address, _) = split_peer(match endpoint {
        ConnectedPoint::Listener { local_addr, .. } if endpoint.is_relayed() => local_addr.clone(),
        _ => endpoint.get_remote_address().clone(),
    });
    address
}

pub fn is_relayed(address: &Multiaddr) -> bool {
    address.iter().any(|part| part == Protocol::P2pCircuit)
}

/// From how far an address can be dialled, nearest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Nowhere,
    Machine,
    Site,
    Internet,
}

pub fn scope(address: &Multiaddr) -> Scope {
    let carrier_grade = |octets: [u8; 4]| octets[0] == 100 && octets[1] & 0xc0 == 64;
    match ip(address) {
        Some(ip) if ip.is_unspecified() || ip.is_multicast() => Scope::Nowhere,
        Some(ip) if ip.is_loopback() => Scope::Machine,
        Some(IpAddr::V4(ip)) if ip.is_private() || ip.is_link_local() || carrier_grade(ip.octets()) => Scope::Site,
        Some(IpAddr::V6(ip)) if ip.is_unicast_link_local() => Scope::Nowhere,
        Some(IpAddr::V6(ip)) if ip.is_unique_local() => Scope::Site,
        None if matches!(address.iter().next(), None | Some(Protocol::P2p(_))) => Scope::Nowhere,
        _ => Scope::Internet,
    }
}

/// Whether anyone on the internet could dial it without a relay.
pub fn is_public(address: &Multiaddr) -> bool {
    scope(address) == Scope::Internet && !is_relayed(address)
}

/// Whether two hosts may lie behind one firewall. A campus commonly has a /16 of IPv4 and a /48 of IPv6.
pub fn are_neighbours(one: &Multiaddr, other: &Multiaddr) -> bool {
    match (ip(one), ip(other)) {
        (Some(IpAddr::V4(one)), Some(IpAddr::V4(other))) => one.octets()[..2] == other.octets()[..2],
        (Some(IpAddr::V6(one)), Some(IpAddr::V6(other))) => one.segments()[..3] == other.segments()[..3],
        _ => false,
    }
}

/// The QUIC twin of a TCP address, or the reverse. By default a node uses one port for both, which most routers keep.
pub fn over_other_transport(address: &Multiaddr) -> Option<Multiaddr> {
    let host = Multiaddr::from(ip(address)?);
    match split_peer(address.clone()).0.iter().skip(1).collect::<Vec<_>>()[..] {
        [Protocol::Tcp(port)] => Some(host.with(Protocol::Udp(port)).with(Protocol::QuicV1)),
        [Protocol::Udp(port), Protocol::QuicV1] => Some(host.with(Protocol::Tcp(port))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_member_id_is_its_libp2p_key() {
        let member = model::trust::SecretKey::from_bytes([7; 32]).id();
        let peer = libp2p::identity::Keypair::ed25519_from_bytes([7; 32]).unwrap().public().to_peer_id();
        assert_eq!((member_id(&peer), swarm_id(&member)), (Some(member), Some(peer)));
    }

    #[test]
    fn a_site_is_one_ipv4_address_or_one_ipv6_network() {
        let site = |host: &str| site(&format!("{host}/tcp/1").parse().unwrap());
        assert_eq!(site("/ip4/192.0.2.1"), site("/ip6/::ffff:192.0.2.1"));
        assert_eq!(site("/ip6/2001:db8:0:1::1"), site("/ip6/2001:db8:0:1:ffff::2"));
        let apart =
            ["/ip4/192.0.2.1", "/ip4/192.0.2.2", "/ip6/2001:db8:0:1::1", "/ip6/2001:db8:0:2::1", "/ip6/::1", "/dns/a"];
        assert_eq!(std::collections::BTreeSet::from(apart.map(site)).len(), apart.len());
    }

    #[test]
    fn scopes() {
        for (address, expected) in [
            ("/ip6/fe80::1/tcp/1", Scope::Nowhere),
            ("/ip6/::1/tcp/1", Scope::Machine),
            ("/ip4/100.127.0.1/tcp/1", Scope::Site),
            ("/ip4/100.128.0.1/tcp/1", Scope::Internet),
            ("/dns/example.org/tcp/1", Scope::Internet),
        ] {
            assert_eq!(scope(&address.parse().unwrap()), expected, "{address}");
        }
    }
}
