//! Who is let in. The [`handshake`] runs on every connection after encryption and before the swarm hears of it, so a
//! non-member reaches no protocol at all: not Identify, Kademlia, gossip or the relay.

pub(super) mod handshake;

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use config::Settings;
use libp2p::Multiaddr;
use model::PeerId;
use model::trust::{Credential, Distrust, GridId, Rights, Roster, Standing};
use serde::{Deserialize, Serialize};
use tracing::{debug, info, warn};

pub use self::handshake::{WIRE_VERSION, admit};
use super::link::label;
use super::room::{Place, Rest, Room, Vacancy};
use crate::control::OtherVersion;
use crate::daemon::unix_time;

const MAX_NAME_CHARACTERS: usize = 64;
const MAX_REFUSALS_LOGGED: usize = 256;
const MAX_OTHER_VERSIONS: usize = 1024;
/// A member that is up is dialled, or dials, at least every five minutes.
const OTHER_VERSION_REMEMBERED: Duration = Duration::from_secs(400);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Greeting {
    pub credential: Credential,
    pub name: String,
    /// Differs after a restart, which tells others that their old connections to this node are dead.
    pub incarnation: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Distrust(Distrust),
    #[error("it speaks another protocol")]
    Foreign,
    #[error("it speaks wire version {0}, and this node speaks version {WIRE_VERSION}")]
    Version(u32),
    #[error("its certificate gives no right to work, submit or keep")]
    NoRights,
    #[error("it misbehaved a moment ago")]
    Shunned,
    #[error("there is no room for another connection")]
    Full,
    #[error("a holder of a public ticket connects only to the members that it chooses")]
    Volunteer,
}

/// Members that may keep, each with some of its addresses.
pub type Referrals = Vec<(PeerId, Vec<Multiaddr>)>;

/// What the handshakes share with the swarm's owner.
pub struct Gate {
    pub roster: Roster,
    pub greeting: Greeting,
    /// The latest greeting of each admitted peer, and when it came.
    pub admitted: HashMap<PeerId, (Greeting, Instant)>,
    /// Peers that are turned away until then.
    pub shunned: HashMap<PeerId, Instant>,
    /// Why a member last turned this node away.
    pub rebuff: Option<Refusal>,
    pub room: Room,
    /// The members that had no room for this node.
    pub full_members: BTreeMap<PeerId, Rest>,
    /// Where a peer that finds no room here may try instead, and where this node was last told to.
    pub referrals: Referrals,
    pub referrals_heard: Referrals,
    /// Peers that were dialled and proved to be volunteers, whose addresses are to be forgotten.
    pub volunteers_dialled: Vec<PeerId>,
    /// Members that speak another wire version, and when each was last heard.
    other_versions: BTreeMap<PeerId, (OtherVersion, Instant)>,
    logged: HashMap<PeerId, Refusal>,
}

impl Gate {
    /// `None` if the roster has no credential for `me`.
    pub fn new(roster: Roster, me: PeerId, settings: &Settings) -> Option<Self> {
        let credential = roster.credential(&me, unix_time())?.clone();
        let greeting = Greeting { credential, name: settings.name.clone(), incarnation: fastrand::u64(..) };
        let (admitted, shunned, other_versions, logged) = Default::default();
        let (full_members, referrals, referrals_heard, volunteers_dialled) = Default::default();
        let room = Room::new(settings.max_peers);
        Some(Self {
            roster,
            greeting,
            admitted,
            shunned,
            rebuff: None,
            room,
            full_members,
            referrals,
            referrals_heard,
            volunteers_dialled,
            other_versions,
            logged,
        })
    }

    /// Whether this node holds a public ticket and no other.
    pub fn is_volunteer(&self) -> bool {
        self.greeting.credential.claims().public
    }

    /// Whether the peer is known to have a private invitation.
    pub fn is_invited(&self, peer: &PeerId) -> bool {
        match self.roster.standing(peer, unix_time()) {
            Err(Distrust::Unknown) => self.greeting.credential.sponsors().any(|sponsor| sponsor == *peer),
            standing => standing.is_ok_and(|standing| !standing.public),
        }
    }

    /// Whether a member that had no room should still be left alone.
    pub fn is_resting(&self, peer: &PeerId, now: Instant) -> bool {
        self.full_members.get(peer).is_some_and(|rest| now < rest.until)
    }

    /// The credential of any member, whether or not the roster had room for it.
    pub fn credential(&self, peer: &PeerId) -> Option<&Credential> {
        self.roster.credential(peer, unix_time()).or_else(|| Some(&self.admitted.get(peer)?.0.credential))
    }

    /// Whether the peer may have a link, and which volunteer must then leave.
    pub fn find_place(&mut self, peer: &PeerId, place: &Place, dialled_out: bool) -> Result<Option<PeerId>, Refusal> {
        if self.is_volunteer() {
            let is_unasked = !dialled_out && !self.room.places.is_empty() && !self.room.places.contains_key(peer);
            return if place.is_volunteer || is_unasked { Err(Refusal::Volunteer) } else { Ok(None) };
        }
        match self.room.vacancy(peer, place) {
            Vacancy::Free => Ok(None),
            Vacancy::InPlaceOf(volunteer) => Ok(Some(volunteer)),
            Vacancy::None => {
                self.room.turned_away[usize::from(place.is_volunteer)] = Some(Instant::now());
                Err(Refusal::Full)
            }
        }
    }

    fn identity(&self) -> (GridId, PeerId) {
        (self.roster.grid(), self.greeting.credential.subject())
    }

    pub fn other_versions(&self) -> impl Iterator<Item = &OtherVersion> {
        let recent = self.other_versions.values().filter(|(_, heard)| heard.elapsed() < OTHER_VERSION_REMEMBERED);
        recent.map(|(member, _)| member)
    }

    /// Remembers a peer of another version if it is a member, and says whether it is. One that the roster does not list
    /// counts if it shows a certificate, knows the grid, or is among those who invited this node.
    fn note_other_version(
        &mut self,
        id: PeerId,
        wire_version: u32,
        shown: Option<&Greeting>,
        knows_grid: bool,
    ) -> bool {
        let shown = shown.filter(|shown| self.roster.judge(&id, &shown.credential, unix_time()).is_ok());
        let is_member = match self.roster.standing(&id, unix_time()) {
            Err(Distrust::Unknown) => knows_grid || self.greeting.credential.sponsors().any(|sponsor| sponsor == id),
            standing => standing.is_ok(),
        };
        if !is_member && shown.is_none() {
            return false;
        }
        self.other_versions.retain(|_, (_, heard)| heard.elapsed() < OTHER_VERSION_REMEMBERED);
        let known = self.other_versions.remove(&id).map(|(member, _)| member);
        let is_news = known.as_ref().is_none_or(|known| known.wire_version != wire_version);
        let name = shown.map(|shown| printable(&shown.name)).or(known.map(|known| known.name)).unwrap_or_default();
        if self.other_versions.len() < MAX_OTHER_VERSIONS {
            let member = OtherVersion { id, name, wire_version };
            if is_news {
                warn!("{}", member.describe());
            }
            self.other_versions.insert(id, (member, Instant::now()));
        }
        true
    }

    /// The standing of any member, whether or not the roster had room for it.
    pub fn standing(&self, peer: &PeerId) -> Result<Standing, Distrust> {
        match self.admitted.get(peer) {
            Some((greeting, _)) => self.roster.standing_with(&greeting.credential, unix_time()),
            None => self.roster.standing(peer, unix_time()),
        }
    }

    /// The members that may revoke `member`, the founder first.
    pub fn revokers_of(&self, member: &PeerId) -> Vec<PeerId> {
        let sponsors = self.credential(member).into_iter().flat_map(Credential::sponsors);
        sponsors.filter(|sponsor| self.standing(sponsor).is_ok_and(|it| it.rights.contains(Rights::INVITE))).collect()
    }

    fn judge(
        &mut self,
        peer: PeerId,
        mut greeting: Greeting,
        site: u64,
        dialled_out: bool,
    ) -> Result<Standing, Refusal> {
        if self.shunned.get(&peer).is_some_and(|&until| Instant::now() < until) {
            return Err(Refusal::Shunned);
        }
        let standing = self.roster.judge(&peer, &greeting.credential, unix_time()).map_err(Refusal::Distrust)?;
        if Rights::INVITE.contains(standing.rights) {
            return Err(Refusal::NoRights);
        }
        self.find_place(&peer, &Place { is_volunteer: standing.public, site, since: Instant::now() }, dialled_out)?;
        greeting.name = printable(&greeting.name);
        self.other_versions.remove(&peer);
        self.admitted.insert(peer, (greeting, Instant::now()));
        Ok(standing)
    }

    fn log_refusal(&mut self, peer: PeerId, refusal: Refusal) {
        // A member of another version has had a warning of its own.
        if !self.other_versions.contains_key(&peer)
            && self.logged.len() < MAX_REFUSALS_LOGGED
            && self.logged.insert(peer, refusal) != Some(refusal)
        {
            info!("refused {peer:.12}: {refusal}");
        } else {
            debug!("refused {peer}: {refusal}");
        }
    }

    fn note_rebuff(&mut self, peer: PeerId, refusal: Refusal) {
        if refusal == Refusal::Volunteer {
            self.volunteers_dialled.push(peer);
        } else if refusal == Refusal::Full {
            let earlier = self.full_members.get(&peer).copied();
            if earlier.is_none() {
                info!("{peer:.12} has no room for this node, which will try again later");
            }
            self.full_members.insert(peer, Rest::after(earlier, Instant::now()));
        } else if self.rebuff.replace(refusal) != Some(refusal) {
            warn!("{peer:.12} refused this node: {refusal}");
        }
    }
}

impl OtherVersion {
    pub fn describe(&self) -> String {
        let (member, why) = (label(self.id, &self.name), Refusal::Version(self.wire_version));
        format!("{member} is a member, but runs {} brownian: {why}", self.age())
    }

    pub fn age(&self) -> &'static str {
        if self.wire_version < WIRE_VERSION { "an older" } else { "a newer" }
    }
}

/// Cuts short what a member says of itself, and removes control characters, since it ends up on terminals.
pub fn printable(text: &str) -> String {
    text.chars().filter(|c| !c.is_control()).take(MAX_NAME_CHARACTERS).collect()
}
