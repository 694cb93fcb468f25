//! The rotating deal, by which members that share a view pick different parts of it without a word.

/// The indices among `items` that fall to the member of this rank in this round. Hands are disjoint and cover all.
pub fn hand(items: usize, members: usize, rank: usize, round: u64) -> impl Iterator<Item = usize> {
    let members = members.max(1);
    let first = (rank % members + (round % members as u64) as usize) % members;
    (first..items).step_by(members)
}

/// A hand in a deal where each item goes to `2^doublings` members, for items that their first taker has left lying.
pub(crate) fn shared_hand(items: usize, members: usize, rank: usize, round: u64, doublings: u32) -> Vec<usize> {
    let dealt = items.saturating_mul(1 << doublings.min(20)).min(items.max(members));
    hand(dealt, members, rank, round).map(|index| index % items).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hands_are_disjoint_and_cover_all() {
        for (items, members, round) in [(0, 3, 0), (2, 5, 7), (17, 4, u64::MAX), (5, 1, 3)] {
            let mut dealt: Vec<_> = (0..members).flat_map(|rank| hand(items, members, rank, round)).collect();
            dealt.sort_unstable();
            assert_eq!(dealt, (0..items).collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_item_left_lying_reaches_twice_as_many_members_each_time() {
        let takers = |doublings| (0..10).filter(|&rank| shared_hand(1, 10, rank, 3, doublings) == [0]).count();
        assert_eq!([0, 1, 2, 3, 4, 99].map(takers), [1, 2, 4, 8, 10, 10]);
    }
}
