//! A volunteer's links. A holder of a public ticket keeps [`VOLUNTEER_LINKS`] of them, to the first members in its
//! [`attachment_order`] that take it, and hangs up on any other. It meets no other volunteer.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use libp2p::kad;
use libp2p::multiaddr::Protocol;
use libp2p::swarm::dial_opts::DialOpts;
use model::PeerId;
use protocol::tiers::{VOLUNTEER_LINKS, attachment_order};

use super::Network;
use super::address::{member_id, swarm_id};
use super::address_book::{Backoff, DIALS_FOR_A_RUMOUR};
use super::link::STEADY;

/// The longest waits before one member is tried again: by a volunteer with no link, for each member that it could try;
/// by one that lacks a link; and by one that would only trade a link for a better one.
const ALONE: Duration = Duration::from_secs(3);
const SHORT_OF_A_LINK: Duration = Duration::from_secs(60);
const CONTENT: Duration = Duration::from_secs(300);
const LONGEST_ATTEMPT: Duration = Duration::from_secs(20);
/// A surplus link stays long enough to bring the roster, and to carry a lookup or a circuit.
const SURPLUS_GRACE: Duration = Duration::from_secs(2);
/// Peers that a volunteer with no link has only heard of.
const MOST_RUMOURS: usize = 16;

#[derive(Default)]
pub struct Attachment {
    /// The members that are being dialled, or looked up through Kademlia.
    attempts: HashMap<PeerId, (Instant, Option<kad::QueryId>)>,
    pub backoffs: HashMap<PeerId, Backoff>,
}

impl Network {
    /// Mends the volunteer's links, and says when that is next due.
    pub(super) fn tend_attachment(&mut self, now: Instant) -> Option<Instant> {
        let mut order = attachment_order(self.key.id(), self.keepers());
        let kept: Vec<_> = order.iter().copied().filter(|peer| self.is_up(peer)).take(VOLUNTEER_LINKS).collect();
        self.hang_up_surplus(&kept, now);
        self.forget_stale_attempts(now);
        let longest = match kept.len() {
            0 => (ALONE * order.len().clamp(1, 100) as u32).min(SHORT_OF_A_LINK),
            VOLUNTEER_LINKS => CONTENT,
            _ => SHORT_OF_A_LINK,
        };
        let mut waits = Vec::new();
        if self.links.is_empty() {
            // Any member can tell where those that may keep are.
            let others: Vec<_> = self.book.contacts.keys().copied().filter(|peer| !order.contains(peer)).collect();
            order.extend(others);
            waits.extend(self.dial_seeds(now));
        }
        while self.attachment.attempts.len() < VOLUNTEER_LINKS
            && let Some(peer) = self.next_to_try(&order, now)
        {
            self.try_member(peer, now, longest);
        }
        let wanted = self.attachment.attempts.keys().filter_map(swarm_id).collect();
        self.swarm.behaviour_mut().access.dials.only = Some(wanted);
        waits.extend(self.attachment.backoffs.values().filter_map(Backoff::next).filter(|next| *next > now));
        waits.into_iter().min()
    }

    /// Of the members that would improve on the links in hand, the one that has failed least often.
    fn next_to_try(&self, order: &[PeerId], now: Instant) -> Option<PeerId> {
        let Attachment { attempts, backoffs } = &self.attachment;
        let is_in_hand = |peer: &PeerId| self.is_up(peer) || attempts.contains_key(peer);
        let mut in_hand = order.iter().enumerate().filter(|(_, peer)| is_in_hand(peer));
        let better = &order[..in_hand.nth(VOLUNTEER_LINKS - 1).map_or(order.len(), |(rank, _)| rank)];
        let gate = self.gate.lock();
        let is_due = |peer: &&PeerId| {
            !is_in_hand(peer)
                && !gate.is_resting(peer, now)
                && (self.has_address(peer) || !self.links.is_empty())
                && backoffs.get(peer).and_then(Backoff::next).is_none_or(|next| next <= now)
        };
        better.iter().filter(is_due).min_by_key(|peer| backoffs.get(peer).map_or(0, Backoff::tries)).copied()
    }

    fn has_address(&self, peer: &PeerId) -> bool {
        self.book.contacts.get(peer).is_some_and(|contact| !contact.addresses.is_empty())
    }

    /// Tries the remembered addresses and Kademlia in turn. A lookup dials the member as soon as it hears where that is.
    fn try_member(&mut self, peer: PeerId, now: Instant, longest: Duration) {
        let backoff = self.attachment.backoffs.entry(peer).or_default();
        backoff.is_due(now, longest);
        let is_turn_to_dial = backoff.tries() % 2 == 1 || self.links.is_empty();
        let Some(id) = swarm_id(&peer) else { return };
        if is_turn_to_dial && self.has_address(&peer) {
            let dial = DialOpts::peer_id(id).addresses(self.book.contacts[&peer].addresses.clone()).build();
            if self.swarm.dial(dial).is_ok() {
                self.attachment.attempts.insert(peer, (now, None));
            }
        } else {
            let query = self.swarm.behaviour_mut().grid.kademlia.get_closest_peers(id);
            self.attachment.attempts.insert(peer, (now, Some(query)));
        }
    }

    pub(super) fn end_attempt(&mut self, peer: Option<PeerId>) {
        if let Some((_, query)) = peer.and_then(|peer| self.attachment.attempts.remove(&peer)) {
            query.into_iter().for_each(|query| self.finish_query(query));
            self.do_chores_soon();
        }
    }

    pub(super) fn on_lookup_ended(&mut self, query: kad::QueryId) {
        let mut attempts = self.attachment.attempts.iter();
        self.end_attempt(attempts.find(|(_, (_, its))| *its == Some(query)).map(|(peer, _)| *peer));
    }

    fn forget_stale_attempts(&mut self, now: Instant) {
        let Attachment { attempts, backoffs } = &mut self.attachment;
        attempts.retain(|_, (since, _)| now < *since + LONGEST_ATTEMPT);
        let (gate, is_alone) = (self.gate.lock(), self.links.is_empty());
        let is_hopeless =
            |peer: &PeerId| !is_alone || backoffs.get(peer).is_some_and(|it| it.tries() >= DIALS_FOR_A_RUMOUR);
        self.book
            .contacts
            .retain(|peer, contact| contact.seen.is_some() || gate.is_invited(peer) || !is_hopeless(peer));
        backoffs.retain(|peer, _| {
            let is_steady = self.links.get(peer).is_some_and(|link| now > link.since + STEADY);
            !is_steady && (self.book.contacts.contains_key(peer) || gate.is_invited(peer))
        });
    }

    fn hang_up_surplus(&mut self, kept: &[PeerId], now: Instant) {
        let mut wanted = kept.to_vec();
        if kept.is_empty() {
            let mut links: Vec<_> = self.links.iter().map(|(peer, link)| (link.since, *peer)).collect();
            links.sort_unstable();
            wanted.extend(links.into_iter().take(VOLUNTEER_LINKS).map(|(_, peer)| peer));
        }
        // A relayed connection runs inside the one to its relay.
        let routes = wanted.iter().filter_map(|peer| self.links.get(peer)?.best()).map(|(_, best)| &best.address);
        let relay = |part| if let Protocol::P2p(relay) = part { member_id(&relay) } else { None };
        let relays: Vec<_> = routes.flat_map(|address| address.iter().filter_map(relay)).collect();
        // An attempt may be going through the surplus link.
        let grace = if self.attachment.attempts.is_empty() { SURPLUS_GRACE } else { LONGEST_ATTEMPT };
        let surplus = self
            .links
            .iter()
            .filter(|(peer, link)| !wanted.contains(peer) && !relays.contains(peer) && now > link.since + grace);
        surplus.map(|(peer, _)| *peer).collect::<Vec<_>>().into_iter().for_each(|peer| self.cut(peer));
    }

    /// A peer that the roster does not list is probably another volunteer, so it is tried only for lack of any link.
    pub(super) fn is_worth_a_volunteers_dial(&self, peer: &PeerId) -> bool {
        let rumours = self.book.contacts.values().filter(|contact| contact.seen.is_none());
        self.gate.lock().is_invited(peer) || (self.links.is_empty() && rumours.count() < MOST_RUMOURS)
    }
}
