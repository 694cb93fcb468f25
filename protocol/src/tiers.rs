//! The two tiers of a grid, and the limits that keep what each machine holds and hears from growing with it.
//!
//! A job's *full members* follow its ledger and capture its buckets. Every other worker is *attached* to one of them,
//! and takes steps from it as that member's own threads do. The node and the simulator both go by these definitions.

use model::PeerId;

/// The most full members of one job. A private grid of this size or less has no attached workers.
pub const FULL_MEMBERS: usize = 32;
/// The most workers that are attached to one full member.
pub const MOST_ATTACHED: usize = 512;
/// The connections of a holder of a public ticket: to the member that it is attached to, and to one in reserve.
pub const VOLUNTEER_LINKS: usize = 2;

/// Of the members that may keep jobs, those that serve as full members. They are the ones with the lowest ids, so that
/// machines that know the same members choose alike without a word.
pub fn full_members(keepers: impl IntoIterator<Item = PeerId>) -> Vec<PeerId> {
    let mut keepers: Vec<_> = keepers.into_iter().collect();
    keepers.sort_unstable();
    keepers.truncate(FULL_MEMBERS);
    keepers
}

/// The order in which a worker tries the members that may keep jobs: first the full members, in an order of its own,
/// which spreads workers evenly over them; then the others, by id.
pub fn attachment_order(worker: PeerId, keepers: impl IntoIterator<Item = PeerId>) -> Vec<PeerId> {
    let mut keepers: Vec<_> = keepers.into_iter().collect();
    keepers.sort_unstable();
    let full = keepers.len().min(FULL_MEMBERS);
    keepers[..full].sort_by_cached_key(|keeper| *blake3::keyed_hash(&worker.0, &keeper.0).as_bytes());
    keepers
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    fn peer(number: u32) -> PeerId {
        PeerId(blake3::hash(&number.to_le_bytes()).into())
    }

    #[test]
    fn ten_thousand_workers_spread_evenly_over_the_full_members_alone() {
        let mut attached = BTreeMap::<_, usize>::new();
        for worker in (1000..11_000).map(peer) {
            *attached.entry(attachment_order(worker, (0..50).map(peer))[0]).or_default() += 1;
        }
        assert_eq!(Vec::from_iter(attached.keys().copied()), full_members((0..50).map(peer)));
        assert!(attached.values().all(|count| (230..400).contains(count)), "{attached:?}");
    }
}
