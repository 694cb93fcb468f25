//! How others reach this node: listening, public addresses, and relays.

use std::collections::{BTreeSet, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, UdpSocket};
use std::time::{Duration, Instant};
use std::{cmp, io};

use futures::StreamExt;
use libp2p::core::transport::ListenerId;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::SwarmEvent;
use libp2p::{Multiaddr, TransportError, relay, upnp};
use model::PeerId;
use tracing::{debug, info, warn};

use super::address::{Scope, ip, is_public, is_relayed, scope, split_peer};
use super::address_book::Backoff;
use super::behaviour::BehaviourEvent;
use super::probe::Probes;
use super::{Event, Network};
use crate::control::Route;
use crate::daemon::Error;

const USUAL_PORT: u16 = 7407;
/// With two, one relay's failure does not cut a node off.
const RELAYS: usize = 2;
const BETWEEN_RESERVATIONS: Duration = Duration::from_secs(30);
/// Identify tells of a change by itself, but not to a member with which its first exchange is still under way.
const RETELLING_DELAYS: [Duration; 2] = [Duration::from_secs(12), Duration::from_secs(1)];
/// A machine with no network at all has no address to wait for.
const FIRST_ADDRESS_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Reach {
    /// Addresses at which the node is known to be reachable from the internet.
    pub public: Vec<Multiaddr>,
    pub probes: Probes,
    /// Addresses that the router forwards, by UPnP.
    mapped: BTreeSet<Multiaddr>,
    pub upnp_failure: Option<&'static str>,
    relays: HashMap<ListenerId, PeerId>,
    reservations: Backoff,
    /// When to tell members again what this node offers, the latest first.
    retellings: Vec<Instant>,
}

impl Reach {
    pub fn on_upnp(&mut self, event: upnp::Event) {
        self.upnp_failure = match event {
            upnp::Event::NewExternalAddr { .. } => None,
            upnp::Event::ExpiredExternalAddr { .. } => Some("the router did not renew the port mapping"),
            upnp::Event::GatewayNotFound => Some("no router answered"),
            upnp::Event::NonRoutableGateway => Some("the router is itself behind a NAT"),
        };
        self.upnp_failure.inspect(|failure| warn!("UPnP: {failure}"));
    }
}

impl Network {
    pub(super) async fn listen(&mut self) -> Result<(), Error> {
        for address in self.settings.listen.clone() {
            self.listen_on(split_peer(address).0)?;
        }
        if self.settings.listen.is_empty() {
            self.listen_everywhere()?;
        }
        self.update_public_addresses();
        let first_address = async {
            while self.swarm.listeners().next().is_none() {
                let event = self.swarm.select_next_some().await;
                self.on_swarm_event(event);
            }
        };
        if tokio::time::timeout(FIRST_ADDRESS_WAIT, first_address).await.is_err() {
            warn!("this machine has no network address yet");
        }
        Ok(())
    }

    fn listen_everywhere(&mut self) -> Result<(), Error> {
        let [v4, v6]: [IpAddr; 2] = [Ipv4Addr::UNSPECIFIED.into(), Ipv6Addr::UNSPECIFIED.into()];
        let free = |port| {
            let port = TcpListener::bind((v4, port))?.local_addr()?.port();
            UdpSocket::bind((v4, port)).map(|_| port)
        };
        let port = free(self.book.port.unwrap_or(USUAL_PORT)).or_else(|_| free(0)).or_else(|_| free(0))?;
        if self.book.port.replace(port) != Some(port) {
            self.events.push_back(Event::Learned);
        }
        let tcp = |ip| Multiaddr::from(ip).with(Protocol::Tcp(port));
        let quic = |ip| Multiaddr::from(ip).with(Protocol::Udp(port)).with(Protocol::QuicV1);
        self.listen_on(tcp(v4))?;
        for address in [quic(v4), tcp(v6), quic(v6)] {
            // Many machines have no IPv6.
            _ = self.swarm.listen_on(address).inspect_err(|error| debug!("cannot listen: {error:?}"));
        }
        Ok(())
    }

    fn listen_on(&mut self, address: Multiaddr) -> Result<(), Error> {
        // libp2p shares its TCP ports, so without this two nodes could take one and split its connections.
        let taken = match (ip(&address), address.iter().nth(1)) {
            // On some systems this would clash with the node's own IPv4 listener.
            (Some(IpAddr::V6(Ipv6Addr::UNSPECIFIED)), _) => None,
            (Some(ip), Some(Protocol::Tcp(port))) => TcpListener::bind((ip, port)).err(),
            _ => None,
        };
        let listening =
            taken.map_or_else(|| self.swarm.listen_on(address.clone()), |error| Err(TransportError::Other(error)));
        listening.map(drop).map_err(|error| {
            let cause = match error {
                TransportError::Other(cause) => cause,
                TransportError::MultiaddrNotSupported(_) => io::Error::other("it needs an IP address, not a name"),
            };
            Error::Listen { address, cause }
        })
    }

    pub(super) fn on_address_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::NewListenAddr { address, .. } => {
                if scope(&address) != Scope::Nowhere {
                    info!("listening on {address}");
                }
                // The machine may have just found its network again.
                let now = Instant::now();
                self.book.contacts.values_mut().for_each(|contact| contact.backoff.hurry(now));
                self.attachment.backoffs.values_mut().for_each(|backoff| backoff.hurry(now));
                self.look_around();
            }
            SwarmEvent::ExpiredListenAddr { address, .. } if !is_relayed(&address) => {
                self.reach.probes.forget_host(&address, Instant::now())
            }
            SwarmEvent::ExpiredListenAddr { .. } => {}
            SwarmEvent::ExternalAddrConfirmed { address } if is_public(&address) => {
                self.reach.mapped.insert(split_peer(address).0);
            }
            SwarmEvent::ExternalAddrExpired { address } => _ = self.reach.mapped.remove(&split_peer(address).0),
            SwarmEvent::ListenerClosed { listener_id, reason, .. } => {
                if self.reach.relays.remove(&listener_id).is_some() {
                    debug!("a relay is gone: {reason:?}");
                    self.do_chores_soon();
                } else {
                    warn!("a listener has closed: {reason:?}");
                }
            }
            _ => return,
        }
        self.announce();
    }

    /// The public addresses are those that the settings name, that the router has mapped, or that a probe has confirmed.
    pub(super) fn update_public_addresses(&mut self) {
        let named = self.settings.external.iter().map(|address| split_peer(address.clone()).0);
        let mut public = Vec::new();
        for address in named.chain(self.reach.mapped.iter().chain(self.reach.probes.confirmed()).cloned()) {
            if !public.contains(&address) {
                public.push(address);
            }
        }
        if public == self.reach.public {
            return;
        }
        for address in self.reach.public.iter().filter(|address| !public.contains(address)) {
            info!("no longer reachable from outside at {address}");
            self.swarm.remove_external_address(address);
        }
        for address in public.iter().filter(|address| !self.reach.public.contains(address)) {
            info!("reachable from outside at {address}");
            self.swarm.add_external_address(address.clone());
        }
        self.reach.public = public;
        self.offer_relay();
        self.announce();
    }

    /// Has the rendezvous name this node's addresses, unless it is a volunteer, which nobody dials.
    fn announce(&self) {
        self.announced.send_replace(if self.is_volunteer() { Vec::new() } else { self.addresses() });
    }

    fn offer_relay(&mut self) {
        let offered = self.settings.relay && !self.is_volunteer() && !self.reach.public.is_empty();
        let status = if offered { relay::Status::Enable } else { relay::Status::Disable };
        self.swarm.behaviour_mut().nat.relay.set_status(Some(status));
        self.reach.retellings = RETELLING_DELAYS.map(|delay| Instant::now() + delay).into();
    }

    pub(super) fn retell_offers(&mut self, now: Instant) {
        if self.reach.retellings.pop_if(|due| *due <= now).is_some() {
            self.swarm.behaviour_mut().grid.identify.push(self.links.values().map(|link| link.swarm_id));
        }
    }

    /// Only a node whose settings name a public address does without relays: a probe proves that one member can dial the
    /// node, not that all can. One that is public over IPv6 alone is out of many members' reach too.
    pub(super) fn reserve_relays(&mut self, now: Instant) {
        let open = self.settings.external.iter().any(|address| ip(address).is_none_or(|ip| ip.is_ipv4()));
        if open || self.reach.relays.len() >= RELAYS {
            return self.reach.reservations.hurry(now);
        }
        let offers = self
            .links
            .iter()
            .filter(|(peer, link)| link.offers_relay && !self.reach.relays.values().any(|used| used == *peer));
        let direct = offers.filter_map(|(peer, link)| {
            Some((peer, link, link.best().filter(|(_, best)| best.route != Route::Relayed)?.1))
        });
        let best = direct.min_by_key(|(_, link, connection)| {
            // A relay behind this node's own firewall is of no use to those outside it.
            let is_inside = connection.seen_from_outside().is_none();
            let is_seed = self.discovery.seeds.iter().any(|seed| seed.peer == Some(link.swarm_id));
            (is_inside, !is_seed, fastrand::u32(..))
        });
        let Some((&peer, link, connection)) = best else { return };
        if self.reach.reservations.is_due(now, BETWEEN_RESERVATIONS) {
            let circuit = connection.address.clone().with(Protocol::P2p(link.swarm_id)).with(Protocol::P2pCircuit);
            match self.swarm.listen_on(circuit) {
                Ok(listener) => _ = self.reach.relays.insert(listener, peer),
                Err(error) => debug!("cannot use {peer:.12} as a relay: {error}"),
            }
        }
    }

    /// Where others can dial this node, the farthest-reaching first. Loopback counts only if there is nothing else.
    pub fn addresses(&self) -> Vec<Multiaddr> {
        let mut own: Vec<_> = self.swarm.listeners().map(|address| split_peer(address.clone()).0).collect();
        own.sort_by_key(|address| (cmp::Reverse(scope(address)), is_relayed(address)));
        let nearest = own.first().map_or(Scope::Machine, scope).clamp(Scope::Machine, Scope::Site);
        own.retain(|address| scope(address) >= nearest && !self.reach.public.contains(address));
        self.reach.public.iter().cloned().chain(own).collect()
    }

    pub fn swarm_id(&self) -> libp2p::PeerId {
        *self.swarm.local_peer_id()
    }
}
