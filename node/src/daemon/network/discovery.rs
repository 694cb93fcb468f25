//! Finding members, and dialling them again and again: bootstrap addresses, remembered peers and Kademlia.

use std::collections::HashMap;
use std::mem::take;
use std::time::{Duration, Instant};

use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, DialError, FromSwarm, NetworkBehaviour, NewExternalAddrCandidate};
use libp2p::{Multiaddr, identify, kad, relay};
use model::BlobHash;

use super::address::{Scope, is_public, member_id, over_other_transport, scope, split_peer, swarm_id};
use super::address_book::Backoff;
use super::gate::Refusal;
use super::rendezvous::Report;
use super::room::Rest;
use super::survey::may_keep;
use super::{Event, Network};
use crate::daemon::unix_time;

/// The longest waits between tries. A node that is alone has nothing better to do.
const ALONE: Duration = Duration::from_secs(3);
const IN_COMPANY: Duration = Duration::from_secs(60);
const BETWEEN_LOOKUPS: Duration = Duration::from_secs(300);
const DIALS_AT_ONCE: usize = 32;
/// So many members and addresses fit one message of the handshake.
const REFERRALS: usize = 8;
const ADDRESSES_IN_A_REFERRAL: usize = 3;

/// A bootstrap peer, from the settings or the ticket.
#[derive(Default)]
pub struct Seed {
    pub addresses: Vec<Multiaddr>,
    /// As its addresses name it, or else as it last answered.
    pub peer: Option<libp2p::PeerId>,
    is_named: bool,
    pub backoff: Backoff,
    dial: Option<ConnectionId>,
    /// Why the last dial failed.
    pub failure: Option<String>,
    /// Set while it has no room for this node.
    pub rest: Option<Rest>,
}

#[derive(Default)]
pub struct Discovery {
    pub seeds: Vec<Seed>,
    lookups: Backoff,
    /// Kademlia's searches for blobs.
    pub searches: HashMap<kad::QueryId, BlobHash>,
    pub rendezvous_answers: Option<bool>,
}

impl Discovery {
    pub fn new<'a>(addresses: impl Iterator<Item = &'a Multiaddr>, me: libp2p::PeerId) -> Self {
        let mut seeds: Vec<Seed> = Vec::new();
        for (address, peer) in addresses.cloned().map(split_peer).filter(|(_, peer)| *peer != Some(me)) {
            match seeds.iter_mut().find(|seed| seed.peer == peer && (seed.is_named || seed.addresses[0] == address)) {
                Some(seed) => seed.addresses.push(address),
                None => {
                    seeds.push(Seed { addresses: vec![address], peer, is_named: peer.is_some(), ..Seed::default() })
                }
            }
        }
        Self { seeds, ..Self::default() }
    }

    pub fn on_dial_ended(&mut self, dial: ConnectionId, outcome: Result<libp2p::PeerId, &DialError>) {
        let Some(index) = self.seeds.iter().position(|seed| seed.dial == Some(dial)) else { return };
        let seed = &mut self.seeds[index];
        seed.dial = None;
        let earlier = seed.rest.take();
        match outcome {
            Ok(peer) => (seed.peer, seed.failure) = (Some(peer), None),
            // One settings file often serves a whole grid, its bootstrap peer included.
            Err(DialError::LocalPeerId { .. }) => _ = self.seeds.remove(index),
            Err(DialError::WrongPeerId { .. }) => seed.failure = Some("another node answers there".into()),
            Err(DialError::Transport(errors)) => {
                // libp2p's layers hide the error's type, so a refusal is told by its words.
                let causes: Vec<_> = errors.iter().map(|(_, error)| root_cause(error)).collect();
                let is_full = causes.iter().any(|cause| cause.ends_with(&Refusal::Full.to_string()));
                seed.rest = is_full.then(|| Rest::after(earlier, Instant::now()));
                seed.rest.inspect(|rest| seed.backoff.postpone(rest.until));
                seed.failure = causes.into_iter().next();
            }
            Err(error) => seed.failure = Some(error.to_string()),
        }
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}

impl Network {
    /// Dials whoever is due, and says when the next one is.
    pub(super) fn discover(&mut self, now: Instant) -> Option<Instant> {
        if self.invited_links() >= self.settings.max_peers {
            return None;
        }
        [self.dial_seeds(now), self.dial_contacts(now), self.look_up(now)].into_iter().flatten().min()
    }

    /// How many privately invited members are up.
    fn invited_links(&self) -> usize {
        self.gate.lock().room.members()
    }

    pub(super) fn on_dial_failed(&mut self, peer: model::PeerId) {
        self.end_attempt(Some(peer));
        let mut gate = self.gate.lock();
        // Another refusal would have begun another rest, so this member has gone rather than stayed full.
        if !gate.is_resting(&peer, Instant::now()) {
            gate.full_members.remove(&peer);
        }
    }

    /// Acts on what the handshakes have heard, and tells them what to say to a peer that finds no room.
    pub(super) fn hear_refusals(&mut self, now: Instant) {
        let keepers: Vec<_> =
            self.links.iter().filter(|(_, link)| may_keep(&link.standing)).map(|(peer, _)| peer).collect();
        let mut gate = self.gate.lock();
        gate.room.keepers_up = keepers.len();
        let referral = |peer: &model::PeerId| {
            Some((
                *peer,
                self.book.contacts.get(peer)?.addresses.iter().take(ADDRESSES_IN_A_REFERRAL).cloned().collect(),
            ))
        };
        gate.referrals = fastrand::choose_multiple(keepers, REFERRALS).into_iter().filter_map(referral).collect();
        gate.full_members.retain(|_, rest| !rest.is_stale(now));
        for peer in take(&mut gate.volunteers_dialled).iter().filter(|peer| !gate.is_invited(peer)) {
            self.book.contacts.remove(peer);
        }
        let referrals = take(&mut gate.referrals_heard);
        drop(gate);
        for (peer, addresses) in referrals {
            swarm_id(&peer).into_iter().for_each(|peer| self.hear_of(peer, addresses.clone()));
        }
    }

    pub(super) fn dial_seeds(&mut self, now: Instant) -> Option<Instant> {
        let longest = if self.invited_links() == 0 { ALONE } else { IN_COMPANY };
        let mut waits = Vec::new();
        for seed in &mut self.discovery.seeds {
            if seed.peer.is_some_and(|peer| self.swarm.is_connected(&peer)) {
                continue;
            }
            if seed.backoff.is_due(now, longest) && seed.dial.is_none() {
                let dial = match seed.peer.filter(|_| seed.is_named) {
                    Some(peer) => DialOpts::peer_id(peer).addresses(seed.addresses.clone()).build(),
                    None => DialOpts::unknown_peer_id().address(seed.addresses[0].clone()).build(),
                };
                let id = dial.connection_id();
                seed.dial = self.swarm.dial(dial).is_ok().then_some(id);
            }
            waits.extend(seed.backoff.next());
        }
        waits.into_iter().min()
    }

    fn dial_contacts(&mut self, now: Instant) -> Option<Instant> {
        self.book.forget_rumours();
        let (unix_time, mut dials, mut waits) = (unix_time(), 0, Vec::new());
        for (peer, contact) in &mut self.book.contacts {
            if self.links.contains_key(peer) || contact.addresses.is_empty() || self.gate.lock().is_resting(peer, now) {
                continue;
            }
            if dials < DIALS_AT_ONCE
                && contact.backoff.is_due(now, contact.longest_delay(unix_time))
                && let Some(id) = swarm_id(peer)
            {
                // A first try follows news, which must not wait for a dial to older addresses to time out.
                let is_news = contact.backoff.tries() == 1 && contact.seen.is_some_and(|seen| seen < unix_time);
                let condition =
                    if is_news { PeerCondition::Disconnected } else { PeerCondition::DisconnectedAndNotDialing };
                _ = self
                    .swarm
                    .dial(DialOpts::peer_id(id).condition(condition).addresses(contact.addresses.clone()).build());
                dials += 1;
            }
            waits.push(contact.backoff.next().unwrap_or(now));
        }
        waits.into_iter().min()
    }

    /// A lookup dials every peer that it hears of, which is how a node meets the rest of its grid.
    fn look_up(&mut self, now: Instant) -> Option<Instant> {
        let links = self.invited_links();
        if links == 0 {
            return None;
        }
        if self.discovery.lookups.is_due(now, BETWEEN_LOOKUPS) {
            let (gate, me) = (self.gate.lock(), self.key.id());
            let absent =
                gate.roster.members().filter(|peer| *peer != me).filter(|peer| {
                    !self.links.contains_key(peer) && gate.is_invited(peer) && !gate.is_resting(peer, now)
                });
            let mut targets: Vec<_> = absent.collect();
            fastrand::shuffle(&mut targets);
            // Each lookup reaches one neighbourhood, so a larger grid takes more of them.
            let has_met_all = targets.is_empty() && self.discovery.lookups.tries() > 1;
            let count = if has_met_all { 0 } else { 1 + links / kad::K_VALUE.get() };
            let targets = targets.iter().filter_map(swarm_id).chain(std::iter::repeat_with(libp2p::PeerId::random));
            for target in targets.take(count) {
                self.swarm.behaviour_mut().grid.kademlia.get_closest_peers(target);
            }
        }
        self.discovery.lookups.next()
    }

    /// Looks for members soon, because there may be more within reach than before.
    pub(super) fn look_around(&mut self) {
        self.discovery.lookups.hurry(Instant::now());
        self.do_chores_soon();
    }

    /// Notes a peer that may or may not be a member.
    pub(super) fn hear_of(&mut self, peer: libp2p::PeerId, addresses: Vec<Multiaddr>) {
        let is_wanted = |peer: &model::PeerId| match self.is_volunteer() {
            true => self.is_worth_a_volunteers_dial(peer),
            false => !self.gate.lock().credential(peer).is_some_and(|credential| credential.claims().public),
        };
        if let Some(peer) = member_id(&peer).filter(|peer| *peer != self.key.id() && is_wanted(peer)) {
            self.book.learn(peer, addresses.into_iter().map(|address| split_peer(address).0).collect(), Instant::now());
            self.do_chores_soon();
        }
    }

    pub(super) fn on_rendezvous(&mut self, report: Report) {
        match report {
            Report::Found(peer, addresses) => self.hear_of(peer, addresses),
            Report::Answered(answered) => self.discovery.rendezvous_answers = Some(answered),
        }
    }

    pub(super) fn on_identified(&mut self, swarm_id: libp2p::PeerId, id: ConnectionId, info: identify::Info) {
        let Some(peer) = self.member_of(&swarm_id) else { return };
        let Some(link) = self.links.get_mut(&peer) else { return };
        let Some(connection) = link.connections.get_mut(&id) else { return };
        connection.observed = Some(split_peer(info.observed_addr.clone()).0);
        if link.standing.public {
            // Nobody dials a volunteer, so its addresses are of no use. It can still show where it sees this node.
            let (seen_at, was_dialled) = (connection.seen_from_outside().cloned(), !connection.dialled_out);
            return seen_at.into_iter().for_each(|seen_at| self.suggest_addresses(&seen_at, was_dialled));
        }
        link.offers_relay = info.protocols.contains(&relay::HOP_PROTOCOL_NAME);
        // Another machine's loopback is this machine's own.
        let nearest = scope(&connection.address).clamp(Scope::Machine, Scope::Site);
        let (seen_at, was_dialled) = (connection.seen_from_outside().cloned(), !connection.dialled_out);
        let mut addresses: Vec<_> = info.listen_addrs.into_iter().map(|address| split_peer(address).0).collect();
        addresses.retain(|address| scope(address) >= nearest);
        addresses.sort_by_cached_key(|address| (std::cmp::Reverse(scope(address)), address.to_vec()));
        addresses.dedup();

        if self.book.learn(peer, addresses.clone(), Instant::now()) {
            self.events.push_back(Event::Learned);
        }
        let kept = self.book.contacts.get(&peer).map_or(&[][..], |contact| &contact.addresses);
        for address in addresses.into_iter().filter(|address| kept.contains(address)) {
            self.swarm.behaviour_mut().grid.kademlia.add_address(&swarm_id, address);
        }
        // Kademlia starts a lookup whenever a small routing table gains a peer, and no setting stops that. Starting one
        // here, and ending it before it sends anything, clears that plan. `look_up` says when a lookup is needed.
        if let Ok(query) = self.swarm.behaviour_mut().grid.kademlia.bootstrap() {
            self.finish_query(query);
        }
        // A node is observed over one transport only, and a punch needs both ends to offer the same one.
        if let Some(addr) = &over_other_transport(&info.observed_addr).filter(is_public) {
            let candidate = FromSwarm::NewExternalAddrCandidate(NewExternalAddrCandidate { addr });
            self.swarm.behaviour_mut().nat.hole_punching.on_swarm_event(candidate);
        }
        if let Some(seen_at) = seen_at {
            self.suggest_addresses(&seen_at, was_dialled);
        }
        self.do_chores_soon();
    }
}
