//! How many links a node takes, and how long it leaves alone a member that had no room for it.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use model::PeerId;
use protocol::tiers::{MOST_ATTACHED, VOLUNTEER_LINKS};

/// Once a node is full, an address with more volunteers than this gives up places to other addresses.
const VOLUNTEERS_PER_SITE: usize = 64;
/// For the store, the steps, and the handshakes that are under way.
const OTHER_OPEN_FILES: usize = 512;
const FIRST_REST: Duration = Duration::from_secs(10);
const LONGEST_REST: Duration = Duration::from_secs(300);

#[derive(Clone, Copy)]
pub struct Place {
    pub is_volunteer: bool,
    /// See [`protocol::Clearance::site`].
    pub site: u64,
    pub since: Instant,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Vacancy {
    Free,
    /// This volunteer must leave first.
    InPlaceOf(PeerId),
    None,
}

#[derive(Default)]
pub struct Room {
    pub max_peers: usize,
    /// What the limit on open files allows.
    most_volunteers: usize,
    /// The other members that are up and may keep.
    pub keepers_up: usize,
    pub places: HashMap<PeerId, Place>,
    /// When a member, and a volunteer, last found no room here.
    pub turned_away: [Option<Instant>; 2],
}

impl Room {
    /// Raises the process's limit on open files, so that all these links fit.
    pub fn new(max_peers: usize) -> Self {
        let others = max_peers.saturating_add(OTHER_OPEN_FILES);
        // A link has a second connection for a while when it is restored, or found twice.
        let files = allow_open_files(others.saturating_add(MOST_ATTACHED * VOLUNTEER_LINKS).saturating_mul(2));
        Self { max_peers, most_volunteers: files.saturating_sub(others).max(files / 4), ..Self::default() }
    }

    /// Each volunteer's links in reserve come on top of those by which volunteers are attached.
    pub fn volunteer_places(&self) -> usize {
        self.most_volunteers.min(MOST_ATTACHED * VOLUNTEER_LINKS.min(1 + self.keepers_up))
    }

    fn volunteers(&self) -> impl Iterator<Item = (&PeerId, &Place)> {
        self.places.iter().filter(|(_, place)| place.is_volunteer)
    }

    pub fn members(&self) -> usize {
        self.places.len() - self.volunteers().count()
    }

    /// Anyone can mint volunteers, so they never take a member's place, and one address cannot shut the others out.
    pub fn vacancy(&self, peer: &PeerId, newcomer: &Place) -> Vacancy {
        let (taken, most) = match newcomer.is_volunteer {
            true => (self.volunteers().count(), self.volunteer_places()),
            false => (self.members(), self.max_peers),
        };
        if taken < most || self.places.contains_key(peer) {
            return Vacancy::Free;
        }
        let mut sites = HashMap::<_, usize>::new();
        self.volunteers().for_each(|(_, place)| *sites.entry(place.site).or_default() += 1);
        let fair = VOLUNTEERS_PER_SITE.max(sites.get(&newcomer.site).map_or(1, |count| count + 1));
        let crowded = self.volunteers().filter(|(_, place)| newcomer.is_volunteer && sites[&place.site] > fair);
        crowded
            .max_by_key(|(_, place)| (sites[&place.site], place.since))
            .map_or(Vacancy::None, |(peer, _)| Vacancy::InPlaceOf(*peer))
    }
}

/// The wait before a member that had no room is dialled again. It doubles with each refusal.
#[derive(Clone, Copy)]
pub struct Rest {
    refusals: u32,
    pub until: Instant,
}

impl Rest {
    pub fn after(earlier: Option<Self>, now: Instant) -> Self {
        match earlier {
            // Dials that were under way together are refused together.
            Some(earlier) if now < earlier.until => earlier,
            _ => {
                let refusals = earlier.map_or(0, |earlier| earlier.refusals + 1).min(8);
                let wait = (FIRST_REST * (1 << refusals)).min(LONGEST_REST);
                Self { refusals, until: now + wait.mul_f64(0.75 + fastrand::f64() / 2.0) }
            }
        }
    }

    /// A member that has not been dialled again for so long is no longer known to be full.
    pub fn is_stale(&self, now: Instant) -> bool {
        now > self.until + LONGEST_REST * 2
    }
}

/// Raises the limit on open files to `wanted`, or as near as is allowed, and returns it.
#[cfg(unix)]
pub fn allow_open_files(wanted: usize) -> usize {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let files = getrlimit(Resource::Nofile);
    let raised = Some((wanted as u64).min(files.maximum.unwrap_or(u64::MAX)));
    if files.current.is_some_and(|current| Some(current) < raised) {
        _ = setrlimit(Resource::Nofile, Rlimit { current: raised, ..files });
    }
    getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok()).unwrap_or(usize::MAX)
}

/// Windows has no such limit on sockets.
#[cfg(not(unix))]
pub fn allow_open_files(wanted: usize) -> usize {
    wanted
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peer(number: usize) -> PeerId {
        PeerId(blake3::hash(&number.to_le_bytes()).into())
    }

    #[test]
    fn one_address_may_fill_a_node_but_then_gives_way_to_others() {
        let mut room = Room { max_peers: 1, most_volunteers: usize::MAX, ..Room::default() };
        let start = Instant::now();
        let volunteer = |site, second| Place { is_volunteer: true, site, since: start + Duration::from_secs(second) };
        for number in 0..MOST_ATTACHED {
            assert_eq!(room.vacancy(&peer(number), &volunteer(1, 0)), Vacancy::Free);
            room.places.insert(peer(number), volunteer(1, number as u64));
        }
        let (late, member) = (peer(9999), Place { is_volunteer: false, ..volunteer(2, 0) });
        assert_eq!(room.vacancy(&late, &volunteer(1, 0)), Vacancy::None);
        assert_eq!(room.vacancy(&late, &volunteer(2, 0)), Vacancy::InPlaceOf(peer(MOST_ATTACHED - 1)));
        assert_eq!(room.vacancy(&late, &member), Vacancy::Free);
        room.places.insert(peer(9998), member);
        assert_eq!(room.vacancy(&late, &member), Vacancy::None);
        room.keepers_up = 1;
        assert_eq!(room.vacancy(&late, &volunteer(1, 0)), Vacancy::Free);
    }

    #[test]
    fn a_node_that_is_refused_for_an_hour_dials_under_twenty_five_times() {
        let start = Instant::now();
        let rests =
            std::iter::successors(Some(Rest::after(None, start)), |rest| Some(Rest::after(Some(*rest), rest.until)));
        let dials = rests.take_while(|rest| rest.until < start + Duration::from_secs(3600)).count();
        assert!((10..25).contains(&dials), "{dials}");
    }
}
