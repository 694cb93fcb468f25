//! The members that this node remembers, and when to dial each again.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use libp2p::Multiaddr;
use model::PeerId;
use serde::{Deserialize, Serialize};

use crate::control::Machine;

const MAX_ADDRESSES: usize = 16;
const MAX_CONTACTS: usize = 4096;
/// A peer that was only heard of, perhaps of another grid, is dropped after this many dials.
pub const DIALS_FOR_A_RUMOUR: u32 = 8;
const FIRST_DELAY: Duration = Duration::from_millis(100);

/// When to try again: at once, then at doubling delays.
#[derive(Clone, Debug, Default)]
pub struct Backoff {
    tries: u32,
    next: Option<Instant>,
}

impl Backoff {
    /// Whether it is time to try. If so, the try is counted.
    pub fn is_due(&mut self, now: Instant, longest: Duration) -> bool {
        let due = self.next.is_none_or(|next| next <= now);
        if due {
            // Jitter keeps two peers from dialling each other in step.
            let delay = (FIRST_DELAY * (1 << self.tries.min(16))).min(longest).mul_f64(0.75 + fastrand::f64() / 2.0);
            *self = Self { tries: self.tries.saturating_add(1), next: Some(now + delay) };
        }
        due
    }

    pub fn tries(&self) -> u32 {
        self.tries
    }

    pub fn next(&self) -> Option<Instant> {
        self.next
    }

    pub fn postpone(&mut self, until: Instant) {
        self.next = self.next.max(Some(until));
    }

    /// Tries again soon, unless the last try was only just made.
    pub fn hurry(&mut self, now: Instant) {
        *self = Self { tries: 0, next: self.next.map(|next| next.min(now + FIRST_DELAY)) };
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Contact {
    pub name: String,
    /// The likeliest first.
    pub addresses: Vec<Multiaddr>,
    /// When it was last connected, in seconds since the epoch.
    pub seen: Option<u64>,
    /// As it last described itself.
    #[serde(default)]
    pub machine: Option<Machine>,
    #[serde(skip)]
    pub backoff: Backoff,
}

impl Contact {
    /// A member that was here a moment ago is probably restarting; one that has been gone for days, or that keeps
    /// hanging up, is not.
    pub fn longest_delay(&self, unix_time: u64) -> Duration {
        let away = self.seen.map_or(0, |seen| unix_time.saturating_sub(seen));
        Duration::from_secs((away / 60).max((self.backoff.tries / 8).into()).clamp(3, 300))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AddressBook {
    pub contacts: HashMap<PeerId, Contact>,
    /// The holders of public tickets that have linked to this node. They are never dialled, so they have no addresses.
    #[serde(default)]
    pub volunteers: HashMap<PeerId, Contact>,
    /// The addresses in the ticket that this node joined with.
    pub ticket: Vec<Multiaddr>,
    /// The port that the node chose for itself, so that others find it there after a restart.
    pub port: Option<u16>,
}

impl AddressBook {
    pub fn contact(&self, peer: &PeerId) -> Option<&Contact> {
        self.contacts.get(peer).or_else(|| self.volunteers.get(peer))
    }

    pub fn contact_mut(&mut self, peer: &PeerId) -> Option<&mut Contact> {
        self.contacts.get_mut(peer).or_else(|| self.volunteers.get_mut(peer))
    }

    /// Puts `addresses` ahead of those known, and says whether any was new.
    pub fn learn(&mut self, peer: PeerId, mut addresses: Vec<Multiaddr>, now: Instant) -> bool {
        if self.contacts.len() >= MAX_CONTACTS
            && !self.contacts.contains_key(&peer)
            && let Some((&stalest, _)) = self.contacts.iter().min_by_key(|(_, contact)| contact.seen)
        {
            self.contacts.remove(&stalest);
        }
        let contact = self.contacts.entry(peer).or_default();
        addresses.truncate(MAX_ADDRESSES);
        let news = addresses.iter().any(|address| !contact.addresses.contains(address));
        contact.addresses.retain(|address| !addresses.contains(address));
        contact.addresses.splice(..0, addresses);
        contact.addresses.truncate(MAX_ADDRESSES);
        if news {
            contact.backoff.hurry(now);
        }
        news
    }

    pub fn forget_rumours(&mut self) {
        self.contacts.retain(|_, contact| contact.seen.is_some() || contact.backoff.tries < DIALS_FOR_A_RUMOUR);
    }
}
