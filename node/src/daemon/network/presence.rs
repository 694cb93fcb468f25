//! Telling members what this machine is and does, and hearing the same of theirs.

use std::time::{Duration, Instant};

use model::PeerId;

use super::gate::printable;
use super::{Event, Network, Purpose, Request};
use crate::control::{Machine, Presence};

/// However often its activity changes, a node reports it at most this often.
const PERIOD: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct OwnPresence {
    /// With a number that rises at each change, since requests can overtake each other.
    latest: Option<(u64, Presence)>,
    asked_at: Option<Instant>,
}

/// What has passed between this node and one member.
#[derive(Default)]
pub struct Presences {
    pub heard: Option<(u64, Presence)>,
    /// The number of the last presence that was sent, unless sending it failed.
    pub sent: Option<u64>,
}

impl Network {
    pub fn presence(&self) -> Option<&Presence> {
        self.presence.latest.as_ref().map(|(_, presence)| presence)
    }

    pub fn set_presence(&mut self, presence: Presence) {
        if self.presence() != Some(&presence) {
            let serial = self.presence.latest.as_ref().map_or(0, |(serial, _)| serial + 1);
            self.presence.latest = Some((serial, presence));
            self.send_presence();
        }
    }

    pub(super) fn tend_presence(&mut self, now: Instant) {
        if self.presence.asked_at.is_none_or(|asked| now >= asked + PERIOD) {
            self.presence.asked_at = Some(now);
            self.events.push_back(Event::PresenceWanted);
        }
        self.send_presence();
    }

    /// Whether a desktop is in use tells when its owner is in, so holders of a public ticket are sent nothing.
    fn send_presence(&mut self) {
        let Some((serial, presence)) = self.presence.latest.clone() else { return };
        let vouched_for = self.links.iter_mut().filter(|(_, link)| !link.standing.public);
        let behind = vouched_for
            .filter_map(|(peer, link)| (link.presences.sent.replace(serial) != Some(serial)).then_some(*peer));
        for peer in behind.collect::<Vec<_>>() {
            self.request(peer, Request::Presence { serial, presence: presence.clone() }, Purpose::Presence);
        }
    }

    pub(super) fn on_presence(&mut self, from: PeerId, serial: u64, Presence { activity, machine }: Presence) {
        let Some(link) = self.links.get_mut(&from) else { return };
        if link.presences.heard.as_ref().is_some_and(|(heard, _)| *heard > serial) {
            return;
        }
        let machine =
            Machine { platform: printable(&machine.platform), version: printable(&machine.version), ..machine };
        link.presences.heard = Some((serial, Presence { activity, machine: machine.clone() }));
        if let Some(contact) = self.book.contact_mut(&from)
            && contact.machine.replace(machine).is_none()
            && !link.standing.public
        {
            self.events.push_back(Event::Learned);
        }
    }
}
