//! Telling members what this machine is and does, and hearing the same of theirs.
//!
//! A member passes between working and idle with every job, and telling all others each time would cost more than a
//! short job's own messages. So that one change is sent only to whoever asks, as a command that lists members does.

use std::time::{Duration, Instant};

use model::PeerId;

use super::gate::printable;
use super::{Event, Network, Purpose, Request, Response};
use crate::control::{Activity, Machine, Presence};

/// However often its activity changes, a node reports it at most this often.
const PERIOD: Duration = Duration::from_millis(900);

#[derive(Default)]
pub struct OwnPresence {
    /// With a number that rises at each change, since requests can overtake each other.
    latest: Option<(u64, Presence)>,
    asked_at: Option<Instant>,
    /// The number of the latest change that every member must be told of.
    news: u64,
    /// When the other members were last asked for theirs.
    surveyed_at: Option<Instant>,
}

/// What has passed between this node and one member.
#[derive(Default)]
pub struct Presences {
    pub heard: Option<(u64, Presence)>,
    /// The number of the last news that was sent, unless sending it failed.
    pub sent: Option<u64>,
}

impl Network {
    pub fn presence(&self) -> Option<&Presence> {
        self.presence.latest.as_ref().map(|(_, presence)| presence)
    }

    pub fn set_presence(&mut self, presence: Presence) {
        if self.presence() != Some(&presence) {
            let serial = self.presence.latest.as_ref().map_or(0, |(serial, _)| serial + 1);
            let is_available = |presence: &Presence| matches!(presence.activity, Activity::Working | Activity::Idle);
            // A volunteer has only two links, and its members have too many volunteers to ask them all.
            if !(is_available(&presence) && self.presence().is_some_and(is_available)) || self.is_volunteer() {
                self.presence.news = serial;
            }
            self.presence.latest = Some((serial, presence));
            self.send_presence();
        }
    }

    pub(super) fn presence_response(&self) -> Response {
        self.presence.latest.clone().map_or(Response::Noted, |(serial, presence)| Response::Presence(serial, presence))
    }

    /// The members to ask whether they are at work. There are none if they were asked a moment ago.
    pub fn presences_to_ask_for(&mut self) -> Vec<PeerId> {
        let now = Instant::now();
        if self.presence.surveyed_at.is_some_and(|at| now < at + PERIOD) {
            return Vec::new();
        }
        self.presence.surveyed_at = Some(now);
        self.links.iter().filter(|(_, link)| !link.standing.public).map(|(peer, _)| *peer).collect()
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
        let (news, vouched_for) = (self.presence.news, self.links.iter_mut().filter(|(_, link)| !link.standing.public));
        let behind =
            vouched_for.filter_map(|(peer, link)| (link.presences.sent.replace(news) != Some(news)).then_some(*peer));
        for peer in behind.collect::<Vec<_>>() {
            self.request(peer, Request::Presence { serial, presence: presence.clone() }, Purpose::Presence);
        }
    }

    pub fn on_presence(&mut self, from: PeerId, serial: u64, Presence { activity, machine }: Presence) {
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
