//! Keeping the roster in step with the other members', and acting on it: inviting, confirming and revoking.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use libp2p::multiaddr::Protocol;
use libp2p::{Multiaddr, kad};
use model::PeerId;
use model::trust::{Distrust, Entries, Invitation, Revocation, Rights, SecretKey, Ticket};
use tracing::info;

use super::address::{Scope, is_public, scope};
use super::gate::Gate;
use super::{Channel, Event, Network, Purpose, Request, Response};
use crate::control::{Invited, MemberInfo, Objection, OtherVersion, Revoked, Terms};
use crate::daemon::unix_time;

/// A greeting is kept this long for a connection that the swarm has yet to report.
const GREETING_GRACE: Duration = Duration::from_secs(30);
/// News is pushed when it is made, so comparing rosters this often only repairs what was lost.
const BETWEEN_COMPARISONS: Duration = Duration::from_secs(60);
/// Memberships end on a whole second, and looking at each of a thousand links is too slow to do at every join.
const BETWEEN_REVIEWS: Duration = Duration::from_millis(900);
const OWN_ADDRESSES_IN_A_TICKET: usize = 6;
const OTHER_ADDRESSES_IN_A_TICKET: usize = 4;
/// Shorter starts of an id are too easy to type for the wrong member.
const SHORTEST_PREFIX: usize = 4;

#[derive(Default)]
pub struct Chores {
    review_at: Option<Instant>,
    compare_at: Option<Instant>,
}

/// The part of the roster that passes over a link, with its digest.
fn shared_part(gate: &Gate, has_volunteer_at_an_end: bool) -> ([u8; 32], Entries) {
    if has_volunteer_at_an_end {
        let entries = gate.roster.shared_with_volunteers();
        (blake3::hash(&model::canonical_bytes(&entries)).into(), entries)
    } else {
        (gate.roster.digest(), gate.roster.shared())
    }
}

impl Network {
    pub(super) fn on_membership_request(&mut self, from: PeerId, request: Request, channel: Channel) {
        let response = match request {
            Request::Roster(digest) => {
                let (own, entries) = shared_part(&self.gate.lock(), !self.is_vouched_for(from));
                Response::Roster(if own == digest { Entries::default() } else { entries })
            }
            Request::Volunteers if self.is_vouched_for(from) => Response::Volunteers(self.volunteers()),
            // Checking signatures is slow, so strangers do not get to bring any.
            Request::News(entries) if self.is_vouched_for(from) => {
                self.merge(entries);
                Response::Noted
            }
            Request::Time => Response::Time(unix_time()),
            Request::Presence { serial, presence } => {
                self.on_presence(from, serial, presence);
                Response::Noted
            }
            Request::AskPresence if self.is_vouched_for(from) => self.presence_response(),
            Request::DialBack(address) => return self.dial_back(from, address, channel),
            _ => Response::Noted,
        };
        self.respond(channel, response);
    }

    fn is_vouched_for(&self, peer: PeerId) -> bool {
        self.links.get(&peer).is_some_and(|link| !link.standing.public)
    }

    pub(super) fn pull_roster(&mut self, peer: PeerId) {
        if self.is_vouched_for(peer) {
            let is_volunteer = self.is_volunteer();
            let (digest, _) = shared_part(&self.gate.lock(), is_volunteer);
            self.request(peer, Request::Roster(digest), Purpose::Roster);
        }
    }

    /// Adds to the roster, and tells every member of the confirmations and revocations that come of it.
    pub(super) fn merge(&mut self, entries: Entries) {
        let (now, me) = (unix_time(), self.key.id());
        let mut gate = self.gate.lock();
        let added = gate.roster.merge(entries);
        if added.is_empty() {
            return;
        }
        let news = Entries { revocations: added.revocations, ..gate.roster.confirm(&self.key, now) };
        let was_volunteer = gate.is_volunteer();
        if let Some(best) = gate.roster.credential(&me, now).cloned() {
            gate.greeting.credential = best;
        }
        let is_volunteer = gate.is_volunteer();
        drop(gate);
        self.events.push_back(Event::Learned);
        self.enforce_roster();
        self.do_chores_soon();
        if is_volunteer != was_volunteer {
            // What a connection may carry is settled when it is made.
            self.links.keys().copied().collect::<Vec<_>>().into_iter().for_each(|peer| self.cut(peer));
        } else if !news.is_empty() && !is_volunteer {
            self.spread(news);
        }
    }

    /// Volunteers hear nothing that is only about other volunteers.
    fn spread(&mut self, news: Entries) {
        let (mut for_volunteers, shown) = (news.clone(), self.gate.lock().roster.shared_with_volunteers().revocations);
        for_volunteers.revocations.retain(|revocation| shown.contains(revocation));
        for peer in self.links.keys().copied().collect::<Vec<_>>() {
            let news = if self.is_vouched_for(peer) { &news } else { &for_volunteers };
            if !news.is_empty() {
                self.request(peer, Request::News(news.clone()), Purpose::Notice);
            }
        }
    }

    /// Cuts off members whose standing has ended, and reports those whose rights have changed.
    fn enforce_roster(&mut self) {
        let gate = self.gate.lock();
        let standings: Vec<_> = self.links.keys().map(|peer| (*peer, gate.standing(peer))).collect();
        drop(gate);
        for (peer, standing) in standings {
            match (standing, self.links.get_mut(&peer)) {
                (Ok(standing), Some(link)) => {
                    let old = std::mem::replace(&mut link.standing, standing);
                    if old.public != standing.public {
                        self.cut(peer);
                    } else if old.rights != standing.rights {
                        self.events.push_back(Event::Up(peer));
                    }
                }
                (Err(why), Some(link)) => {
                    info!("cutting off {peer:.12}: {why}");
                    self.swarm.behaviour_mut().grid.kademlia.remove_peer(&link.swarm_id);
                    self.cut(peer);
                    // It may come back with a new ticket, but then it dials.
                    self.book.contacts.entry(peer).and_modify(|contact| contact.addresses.clear());
                }
                (_, None) => {}
            }
        }
    }

    pub(super) fn tend_membership(&mut self, now: Instant) {
        let mode = if self.is_volunteer() { kad::Mode::Client } else { kad::Mode::Server };
        if self.swarm.behaviour().grid.kademlia.mode() != mode {
            self.swarm.behaviour_mut().grid.kademlia.set_mode(Some(mode));
        }
        if self.membership_chores.review_at.is_some_and(|due| now < due) {
            return;
        }
        self.membership_chores.review_at = Some(now + BETWEEN_REVIEWS);
        self.enforce_roster();
        self.save_volunteers(now);
        let mut gate = self.gate.lock();
        gate.admitted.retain(|peer, (_, since)| self.links.contains_key(peer) || now < *since + GREETING_GRACE);
        gate.shunned.retain(|_, until| now < *until);
        drop(gate);
        let next = now + BETWEEN_COMPARISONS.mul_f64(0.75 + fastrand::f64() / 2.0);
        if now >= *self.membership_chores.compare_at.get_or_insert(next) {
            self.membership_chores.compare_at = Some(next);
            let invited: Vec<_> = self.links.keys().copied().filter(|peer| self.is_vouched_for(*peer)).collect();
            fastrand::choice(invited).into_iter().for_each(|peer| self.pull_roster(peer));
        }
    }

    pub fn invite(&self, terms: Terms) -> Result<Invited, Objection> {
        if Rights::INVITE.contains(terms.rights) {
            return Err(Objection::Invalid("a ticket must give the right to work, submit or keep".into()));
        }
        let now = unix_time();
        let after =
            |time: Duration| now.saturating_add(time.as_secs()).saturating_add((time.subsec_nanos() > 0).into());
        let (admits_until, membership_ends) = (terms.admits_for.map(after), terms.member_for.map(after));
        let invitation = Invitation { rights: terms.rights, public: terms.public, admits_until, membership_ends };
        let gate = self.gate.lock();
        gate.standing(&self.key.id()).map_err(|why| refused(format!("this node cannot invite: {why}")))?;
        let key = SecretKey::from_bytes(config::private::random_key().map_err(refused)?);
        let mut ticket = Ticket::issue(&self.key, &gate.greeting.credential, key, invitation, now).map_err(refused)?;

        let addresses = if terms.addresses { self.ticket_addresses() } else { Vec::new() };
        let note = match addresses.iter().map(scope).max() {
            Some(Scope::Internet) => None,
            Some(Scope::Site) => Some(
                "This ticket's addresses work only on this network. For machines elsewhere, run a node with a public \
                 address first; `brownian doctor` says how.",
            ),
            Some(_) => Some("This node listens only on loopback, so this ticket works only on this machine."),
            None => {
                Some("This ticket holds no address: machines must find the grid by mDNS, --bootstrap or --rendezvous.")
            }
        };
        ticket.addresses = addresses.iter().map(Multiaddr::to_vec).collect();
        Ok(Invited { ticket: ticket.to_string(), id: ticket.id(), notes: note.into_iter().map(String::from).collect() })
    }

    /// This node's own, then those of the bootstrap peers and relays that it knows, in case it is away.
    fn ticket_addresses(&self) -> Vec<Multiaddr> {
        let own = self.addresses().into_iter().map(|address| address.with(Protocol::P2p(self.swarm_id())));
        let relays = self.links.iter().filter(|(_, link)| link.offers_relay && !link.standing.public);
        let relays = relays.filter_map(|(peer, link)| {
            let address = self.book.contacts.get(peer)?.addresses.iter().find(|address| is_public(address))?;
            Some(address.clone().with(Protocol::P2p(link.swarm_id)))
        });
        let others = relays.take(OTHER_ADDRESSES_IN_A_TICKET).chain(self.settings.bootstrap.iter().cloned());
        own.take(OWN_ADDRESSES_IN_A_TICKET).chain(others).collect()
    }

    pub fn members(&self) -> Vec<MemberInfo> {
        let (gate, me) = (self.gate.lock(), self.key.id());
        let describe = |id| {
            let (credential, contact) = (gate.credential(&id)?, self.book.contact(&id));
            let up = id == me || self.links.contains_key(&id);
            let name = if id == me { Some(&self.settings.name) } else { contact.map(|contact| &contact.name) };
            let heard = self.links.get(&id).and_then(|link| link.presences.heard.as_ref());
            let presence = if id == me { self.presence() } else { heard.map(|(_, presence)| presence) };
            let machine = presence.map(|presence| &presence.machine).or(contact.and_then(|it| it.machine.as_ref()));
            Some(MemberInfo {
                id,
                name: name.cloned().unwrap_or_default(),
                standing: credential.claims(),
                lapsed: gate.standing(&id).err(),
                ticket: credential.ticket(),
                is_me: id == me,
                up,
                may_revoke: gate.revokers_of(&id).contains(&me),
                activity: presence.map(|presence| presence.activity),
                machine: machine.cloned(),
                other_version: gate.other_versions().any(|other| other.id == id),
                last_seen: if up { Some(unix_time()) } else { contact.and_then(|contact| contact.seen) },
                credit: Default::default(),
            })
        };
        let known: BTreeSet<_> = gate.roster.members().chain(gate.admitted.keys().copied()).collect();
        known.into_iter().filter_map(describe).collect()
    }

    /// The members that are up, but speak another wire version.
    pub fn other_versions(&self) -> Vec<OtherVersion> {
        let mut members: Vec<_> = self.gate.lock().other_versions().cloned().collect();
        for member in members.iter_mut().filter(|member| member.name.is_empty()) {
            member.name = self.book.contact(&member.id).map(|contact| contact.name.clone()).unwrap_or_default();
        }
        members
    }

    /// By name, or by the start of its id.
    pub fn find_member(&self, text: &str) -> Result<MemberInfo, Objection> {
        let text = text.trim();
        let has_id = |member: &MemberInfo| starts_with(member.id, text);
        let (by_id, others): (Vec<_>, Vec<_>) = self.members().into_iter().partition(has_id);
        // Members choose their own names, so a name never stands in for an id.
        let named = others.into_iter().filter(|member| fits(member, text));
        let mut found = if by_id.is_empty() { named.collect() } else { by_id };
        match (found.pop(), found.len()) {
            (Some(member), 0) => Ok(member),
            (Some(_), more) => {
                Err(Objection::Invalid(format!("`{text}` fits {} members; give more of the id", more + 1)))
            }
            (None, _) => {
                Err(Objection::Invalid(format!("no member is called `{text}`; `brownian members` lists them")))
            }
        }
    }

    pub fn revoke(&mut self, whom: &str) -> Result<Revoked, Objection> {
        let before = self.members();
        let (grid, me) = (self.gate.lock().roster.grid(), self.key.id());
        // A ticket that nobody has used is known only by its text or its whole id.
        let used = before.iter().filter_map(|member| member.ticket).find(|ticket| starts_with(*ticket, whom.trim()));
        let ticket = whom.parse::<Ticket>().ok().map(|ticket| ticket.id()).or(used).or(whom.trim().parse().ok());
        let (member, ticket) = match (self.find_member(whom), ticket) {
            // Or else it would come straight back under a new key.
            (Ok(member), _) => (Some(member.id), member.ticket.filter(|_| !member.standing.public)),
            (Err(_), Some(ticket)) => (None, Some(ticket)),
            (Err(unknown), None) => return Err(unknown),
        };
        let gate = self.gate.lock();
        if !gate.standing(&me).is_ok_and(|standing| standing.rights.contains(Rights::INVITE)) {
            return Err(refused("this node lacks the right to invite, so it cannot revoke"));
        } else if member == Some(me) {
            return Err(Objection::Invalid("a node cannot revoke itself".into()));
        } else if member.is_some_and(|member| !gate.revokers_of(&member).contains(&me)) {
            return Err(refused("only the member who invited it, or one above that, can revoke it"));
        } else if whom
            .parse::<Ticket>()
            .is_ok_and(|ticket| ticket.grid() != grid || !ticket.sponsors().any(|by| by == me))
        {
            return Err(refused("only the member who issued that ticket, or one above that, can revoke it"));
        }
        drop(gate);
        let revocations =
            member.into_iter().chain(ticket).map(|subject| Revocation::new(grid, subject, &self.key)).collect();
        self.merge(Entries { credentials: Vec::new(), revocations });
        let gate = self.gate.lock();
        let ended = before.iter().filter(|old| old.lapsed.is_none() || Some(old.id) == member).map(|old| old.id);
        Ok(Revoked { members: ended.filter(|id| gate.standing(id) == Err(Distrust::Revoked)).collect(), ticket })
    }
}

/// Whether `text` is the member's name, or the start of its id.
pub(super) fn fits(member: &MemberInfo, text: &str) -> bool {
    starts_with(member.id, text) || (!text.is_empty() && member.name.eq_ignore_ascii_case(text))
}

fn starts_with(id: PeerId, text: &str) -> bool {
    text.len() >= SHORTEST_PREFIX && id.to_string().starts_with(&text.to_ascii_lowercase())
}

fn refused(why: impl ToString) -> Objection {
    Objection::Refused(why.to_string())
}
