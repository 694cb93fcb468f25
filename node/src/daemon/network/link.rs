//! The connections to each member that is up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use libp2p::core::ConnectedPoint;
use libp2p::swarm::ConnectionId;
use libp2p::{Multiaddr, ping};
use model::PeerId;
use model::trust::{Entries, Standing};
use tracing::{debug, info};

use super::address::{member_id, remote_address, site};
use super::conduct::Conduct;
use super::gate::Greeting;
use super::presence::Presences;
use super::room::Place;
use super::{Event, Network};
use crate::control::{PeerInfo, Route};
use crate::daemon::unix_time;

/// A relayed connection stays this long beside a direct one, by when both ends have the direct one.
const RELAYED_GRACE: Duration = Duration::from_secs(2);
/// A spare direct connection stays long enough for pings to find out whether the older one is dead.
const SPARE_GRACE: Duration = Duration::from_secs(30);
/// A link that broke sooner is redialled no faster than before.
pub const STEADY: Duration = Duration::from_secs(5);

pub struct Connection {
    pub address: Multiaddr,
    pub route: Route,
    pub dialled_out: bool,
    /// Where the member sees this node.
    pub observed: Option<Multiaddr>,
    since: Instant,
}

pub struct Link {
    pub swarm_id: libp2p::PeerId,
    pub standing: Standing,
    pub connections: BTreeMap<ConnectionId, Connection>,
    pub conduct: Conduct,
    pub offers_relay: bool,
    pub presences: Presences,
    round_trip: Option<Duration>,
    incarnation: u64,
    pub since: Instant,
}

impl Link {
    /// The oldest direct connection, or else the oldest.
    pub fn best(&self) -> Option<(&ConnectionId, &Connection)> {
        self.connections.iter().min_by_key(|(_, connection)| (connection.route == Route::Relayed, connection.since))
    }
}

impl Network {
    /// The member that is up under a libp2p identity, whose last 32 bytes are its key.
    pub(super) fn member_of(&self, peer: &libp2p::PeerId) -> Option<PeerId> {
        let member = PeerId(*peer.as_ref().digest().last_chunk()?);
        self.links.get(&member).is_some_and(|link| link.swarm_id == *peer).then_some(member)
    }

    pub(super) fn on_connected(&mut self, swarm_id: libp2p::PeerId, id: ConnectionId, endpoint: &ConnectedPoint) {
        let now = Instant::now();
        let (address, dialled_out) = (remote_address(endpoint), endpoint.is_dialer());
        let admitted = member_id(&swarm_id).and_then(|peer| {
            let gate = self.gate.lock();
            Some((peer, gate.admitted.get(&peer)?.0.clone(), gate.standing(&peer).ok()?))
        });
        // Handshakes that ran together may all have been promised the last place.
        let welcome = admitted.and_then(|(peer, greeting, standing)| {
            let place = Place { is_volunteer: standing.public, site: site(&address), since: now };
            let displaced = self.gate.lock().find_place(&peer, &place, dialled_out).ok()?;
            Some((peer, greeting, standing, place, displaced))
        });
        let Some((peer, greeting, standing, place, displaced)) = welcome else {
            debug!("no room for {swarm_id}, or its membership has just ended");
            self.swarm.close_connection(id);
            return;
        };
        if self.links.get(&peer).is_some_and(|link| link.incarnation != greeting.incarnation) {
            // Every protocol must see a restarted peer go and come, so the new connection goes too.
            self.cut(peer);
            return self.book.contacts.get_mut(&peer).into_iter().for_each(|contact| contact.backoff.hurry(now));
        }
        let is_new = !self.links.contains_key(&peer);
        let link = self.links.entry(peer).or_insert_with(|| Link {
            swarm_id,
            standing,
            connections: BTreeMap::new(),
            conduct: Conduct::new(standing.public, now),
            offers_relay: false,
            presences: Presences::default(),
            round_trip: None,
            incarnation: greeting.incarnation,
            since: now,
        });
        let announced = self.book.contacts.get(&peer).is_some_and(|contact| contact.addresses.contains(&address));
        let route = match link.best().map(|(_, best)| best.route) {
            _ if endpoint.is_relayed() => Route::Relayed,
            Some(Route::Relayed | Route::Punched) if !announced => Route::Punched,
            _ => Route::Direct,
        };
        link.connections
            .insert(id, Connection { address: address.clone(), route, dialled_out, observed: None, since: now });
        if !standing.public {
            self.book.learn(peer, Vec::from_iter((dialled_out && route == Route::Direct).then_some(address)), now);
        }
        if is_new {
            displaced.into_iter().for_each(|volunteer| self.cut(volunteer));
            self.on_linked(peer, swarm_id, greeting, place);
        }
    }

    fn on_linked(&mut self, peer: PeerId, swarm_id: libp2p::PeerId, greeting: Greeting, place: Place) {
        info!("{} is up", label(peer, &greeting.name));
        let mut gate = self.gate.lock();
        gate.room.places.insert(peer, place);
        gate.full_members.remove(&peer);
        gate.rebuff = None;
        let is_first = gate.room.members() == 1;
        drop(gate);
        self.events.push_back(Event::Up(peer));
        if place.is_volunteer {
            self.swarm.behaviour_mut().grid.kademlia.remove_peer(&swarm_id);
            return self.remember_volunteer(greeting, Some(unix_time()));
        }
        self.book.volunteers.remove(&peer);
        let contact = self.book.contacts.entry(peer).or_default();
        (contact.name, contact.seen) = (greeting.name, Some(unix_time()));
        self.events.push_back(Event::Learned);
        self.merge(Entries { credentials: vec![greeting.credential], revocations: Vec::new() });
        self.pull_roster(peer);
        if is_first {
            self.look_around();
        }
    }

    pub(super) fn on_closed(&mut self, swarm_id: libp2p::PeerId, id: ConnectionId) {
        let Some(peer) = self.member_of(&swarm_id) else { return };
        if self
            .links
            .get_mut(&peer)
            .is_some_and(|link| link.connections.remove(&id).is_some() && link.connections.is_empty())
        {
            self.unlink(peer);
        }
    }

    /// Closes every connection to a member.
    pub(super) fn cut(&mut self, peer: PeerId) {
        if let Some(link) = self.unlink(peer) {
            _ = self.swarm.disconnect_peer_id(link.swarm_id);
        }
    }

    fn unlink(&mut self, peer: PeerId) -> Option<Link> {
        let link = self.links.remove(&peer)?;
        self.gate.lock().room.places.remove(&peer);
        if let Some(contact) = self.book.contact_mut(&peer) {
            info!("{} is down", label(peer, &contact.name));
            contact.seen = Some(unix_time());
            if link.since.elapsed() > STEADY {
                contact.backoff.hurry(Instant::now());
            }
        }
        self.events.push_back(Event::Down(peer));
        self.outbox.abandon(peer).into_iter().for_each(|purpose| self.on_outcome(purpose, None));
        self.do_chores_soon();
        Some(link)
    }

    pub(super) fn on_ping(&mut self, peer: libp2p::PeerId, id: ConnectionId, result: Result<Duration, ping::Failure>) {
        match (result, self.member_of(&peer).and_then(|peer| self.links.get_mut(&peer))) {
            (Ok(round_trip), Some(link)) => link.round_trip = Some(round_trip),
            (Err(ping::Failure::Unsupported), Some(_)) => {}
            _ => _ = self.swarm.close_connection(id),
        }
    }

    /// Leaves one connection to each member. Only one end chooses, so that the two never close different ones.
    pub(super) fn prune_connections(&mut self, now: Instant) {
        let me = self.key.id();
        for link in self.links.iter().filter(|(peer, _)| me < **peer).map(|(_, link)| link) {
            let Some((best_id, best)) = link.best() else { continue };
            for (id, spare) in link.connections.iter().filter(|(id, _)| *id != best_id) {
                let superseded = spare.route == Route::Relayed && best.route != Route::Relayed;
                if now > best.since.max(spare.since) + if superseded { RELAYED_GRACE } else { SPARE_GRACE } {
                    self.swarm.close_connection(*id);
                }
            }
        }
    }

    pub fn label(&self, peer: PeerId) -> String {
        label(peer, self.book.contact(&peer).map_or("", |contact| &contact.name))
    }

    pub fn peers(&self) -> Vec<PeerInfo> {
        let describe = |(&id, link): (&PeerId, &Link)| {
            let ((_, best), contact) = (link.best()?, self.book.contact(&id).cloned().unwrap_or_default());
            let others = contact.addresses.iter().filter(|address| **address != best.address);
            let addresses = [&best.address].into_iter().chain(others).map(Multiaddr::to_string).collect();
            let round_trip_ms = link.round_trip.map(|time| time.as_secs_f64() * 1000.0);
            Some(PeerInfo {
                id,
                name: contact.name,
                rights: link.standing.rights,
                addresses,
                route: best.route,
                round_trip_ms,
                presence: link.presences.heard.clone().map(|(_, presence)| presence),
            })
        };
        let mut peers: Vec<_> = self.links.iter().filter_map(describe).collect();
        peers.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
        peers
    }
}

pub fn label(peer: PeerId, name: &str) -> String {
    if name.is_empty() { format!("{peer:.12}") } else { format!("{name} ({peer:.12})") }
}
