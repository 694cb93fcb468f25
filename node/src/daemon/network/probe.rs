//! Finding out whether the internet can dial this node, by having a member on another network dial it back.
//!
//! libp2p's AutoNAT v2 does not serve for this. It asks any peer, so a neighbour behind the same firewall can confirm an
//! address; it never tests an address twice; and it tests nothing on a node that only takes connections.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use libp2p::Multiaddr;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::ConnectionId;
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use model::PeerId;

use super::address::{are_neighbours, ip, is_public, is_relayed, over_other_transport, split_peer};
use super::link::{Connection, Link};
use super::{Channel, Network, Purpose, Request, Response};

const BETWEEN_PROBES: Duration = Duration::from_secs(300);
/// The wait after a first failure. It doubles with each further one.
const FIRST_RETRY: Duration = Duration::from_secs(5);
/// A single failure may be the fault of the member that dialled.
const FAILURES_TO_WITHDRAW: u32 = 2;
/// An address that no member has been there to test for this long is no longer taken to be public.
const LIFETIME: Duration = Duration::from_secs(900);
const MAX_CANDIDATES: usize = 16;

/// An address at which the node may be reachable.
struct Candidate {
    is_confirmed: bool,
    /// Since the last success.
    failures: u32,
    tested: Instant,
    due: Instant,
}

#[derive(Default)]
pub struct Probes {
    candidates: BTreeMap<Multiaddr, Candidate>,
    /// One at a time, so that a dial that times out never fills the membership lane.
    under_way: Option<Multiaddr>,
    /// The dials that this node is making for other members.
    dial_backs: HashMap<ConnectionId, (PeerId, Channel)>,
}

impl Probes {
    pub fn confirmed(&self) -> impl Iterator<Item = &Multiaddr> {
        self.candidates.iter().filter(|(_, candidate)| candidate.is_confirmed).map(|(address, _)| address)
    }

    /// An address to which the last dial did not arrive.
    pub fn failed(&self) -> Option<&Multiaddr> {
        self.candidates.iter().find(|(_, candidate)| candidate.failures > 0).map(|(address, _)| address)
    }

    /// Has every address tested again.
    pub fn hurry(&mut self, now: Instant) {
        self.candidates.values_mut().for_each(|candidate| candidate.due = now);
    }

    /// For when the machine has lost an address, and so may be on another network.
    pub fn forget_host(&mut self, lost: &Multiaddr, now: Instant) {
        self.candidates.retain(|address, _| ip(address) != ip(lost));
        self.hurry(now);
    }

    fn suggest(&mut self, address: Multiaddr, now: Instant) {
        if self.candidates.len() < MAX_CANDIDATES {
            self.candidates.entry(address).or_insert(Candidate {
                is_confirmed: false,
                failures: 0,
                tested: now,
                due: now,
            });
        }
    }

    /// The addresses that may be tested now, the longest overdue first.
    fn due(&mut self, now: Instant) -> Vec<Multiaddr> {
        self.candidates.retain(|_, candidate| now < candidate.tested + LIFETIME);
        let due = self.candidates.iter().filter(|(_, candidate)| self.under_way.is_none() && candidate.due <= now);
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|(_, candidate)| candidate.due);
        due.into_iter().map(|(address, _)| address.clone()).collect()
    }

    /// `arrived` is `None` if the member did not dial, or did not answer.
    pub fn on_outcome(&mut self, arrived: Option<bool>, now: Instant) {
        let Some(candidate) = self.under_way.take().and_then(|address| self.candidates.get_mut(&address)) else {
            return;
        };
        match arrived {
            None => candidate.due = now + FIRST_RETRY,
            Some(true) => {
                *candidate = Candidate { is_confirmed: true, failures: 0, tested: now, due: now + BETWEEN_PROBES };
            }
            Some(false) => {
                candidate.due = now + (FIRST_RETRY * (1 << candidate.failures.min(8))).min(BETWEEN_PROBES);
                (candidate.failures, candidate.tested) = (candidate.failures.saturating_add(1), now);
                candidate.is_confirmed &= candidate.failures < FAILURES_TO_WITHDRAW;
            }
        }
    }
}

impl Connection {
    /// Where the member at the other end sees this node, if that member is on another network.
    pub fn seen_from_outside(&self) -> Option<&Multiaddr> {
        let observed = self.observed.as_ref().filter(|observed| is_public(observed) && ip(observed).is_some())?;
        (is_public(&self.address) && !are_neighbours(&self.address, observed)).then_some(observed)
    }
}

impl Network {
    /// Takes the host at which an outsider sees this node, with each port that it listens on, as addresses to test.
    pub(super) fn suggest_addresses(&mut self, seen_at: &Multiaddr, was_dialled: bool) {
        let (Some(host), now) = (ip(seen_at), Instant::now()) else { return };
        let listeners = self.swarm.listeners().filter(|own| !is_relayed(own));
        let same_family = listeners.filter(|own| ip(own).is_some_and(|own| own.is_ipv4() == host.is_ipv4()));
        let own = same_family.filter_map(|own| split_peer(own.clone()).0.replace(0, |_| Some(Protocol::from(host))));
        // A router may forward from another port than the node's own.
        for address in own.chain(was_dialled.then(|| seen_at.clone())) {
            if !self.settings.external.contains(&address) {
                self.reach.probes.suggest(address, now);
            }
        }
    }

    pub(super) fn tend_probes(&mut self, now: Instant) {
        for address in self.reach.probes.due(now) {
            let sees_it = |link: &Link| {
                link.connections.values().filter_map(Connection::seen_from_outside).any(|seen| ip(seen) == ip(&address))
            };
            let witnesses = self.links.iter().filter(|(_, link)| sees_it(link));
            if let Some((&witness, _)) = witnesses.min_by_key(|(_, link)| (link.standing.public, fastrand::u32(..))) {
                self.reach.probes.under_way = Some(address.clone());
                self.request(witness, Request::DialBack(address), Purpose::Probe);
                break;
            }
        }
        self.update_public_addresses();
        self.retell_offers(now);
    }

    /// Dials only the host that the member is connected from, so that no member can point this node at a third party.
    pub(super) fn dial_back(&mut self, from: PeerId, address: Multiaddr, channel: Channel) {
        let is_own = |link: &&Link| {
            let mut direct = link.connections.values().filter(|connection| !is_relayed(&connection.address));
            // Only a plain TCP or QUIC address has a twin.
            !link.standing.public
                && over_other_transport(&address).is_some()
                && direct.any(|connection| ip(&connection.address) == ip(&address))
        };
        let is_busy = self.reach.probes.dial_backs.values().any(|(peer, _)| *peer == from);
        let Some(link) = self.links.get(&from).filter(is_own).filter(|_| !is_busy) else {
            return self.respond(channel, Response::Noted);
        };
        // From the port that this node listens on, the dial could pass through a hole that the member has punched.
        let dial = DialOpts::peer_id(link.swarm_id).addresses(vec![address]).condition(PeerCondition::Always);
        let dial = dial.allocate_new_port().build();
        let id = dial.connection_id();
        match self.swarm.dial(dial) {
            Ok(()) => _ = self.reach.probes.dial_backs.insert(id, (from, channel)),
            Err(_) => self.respond(channel, Response::Noted),
        }
    }

    pub(super) fn on_dial_back_ended(&mut self, dial: ConnectionId, arrived: bool) {
        if let Some((_, channel)) = self.reach.probes.dial_backs.remove(&dial) {
            self.respond(channel, Response::DialledBack { arrived });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Probes of one address, which are run at given seconds.
    struct Trial(Probes, Instant);

    impl Trial {
        fn confirmed() -> Self {
            let mut trial = Self(Probes::default(), Instant::now());
            trial.0.suggest("/ip4/198.51.100.1/tcp/7407".parse().unwrap(), trial.1);
            assert_eq!((trial.0.confirmed().count(), trial.probe(0, Some(true))), (0, (true, true)));
            trial
        }

        /// Whether a probe was due, and whether the address is public after it.
        fn probe(&mut self, second: u64, arrived: Option<bool>) -> (bool, bool) {
            let now = self.1 + Duration::from_secs(second);
            self.0.under_way = self.0.due(now).pop();
            let was_due = self.0.under_way.is_some();
            self.0.on_outcome(arrived, now);
            (was_due, self.0.confirmed().count() == 1)
        }
    }

    #[test]
    fn an_address_is_tested_again_and_withdrawn_after_two_failures() {
        let mut trial = Trial::confirmed();
        let failing = [299, 300, 304, 305].map(|second| trial.probe(second, Some(false)));
        assert_eq!(failing, [(false, true), (true, true), (false, true), (true, false)]);
        assert_eq!(trial.probe(315, Some(true)), (true, true));
    }

    #[test]
    fn an_address_that_nobody_tests_expires() {
        let mut trial = Trial::confirmed();
        assert_eq!([899, 900].map(|second| trial.probe(second, None).1), [true, false]);
    }
}
