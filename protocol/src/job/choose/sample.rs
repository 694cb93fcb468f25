//! A random part of a large job's buckets. A member that needs a few hundred tasks plans for that part and for the
//! buckets that it holds, since making and dealing tens of thousands of tasks would take most of its time.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use model::BucketId;

/// A sample has this many buckets for each task that is needed, so that the longest work can still go first.
const CHOICE: usize = 4;

pub struct Sample {
    hasher: FixedState,
    one_in: u64,
}

impl Sample {
    /// None if the buckets that wait are too few to leave any out.
    pub fn of(waiting: usize, tasks_needed: usize, rng: &mut fastrand::Rng) -> Option<Self> {
        let one_in = (waiting / tasks_needed.max(1) / CHOICE) as u64;
        (one_in > 1).then(|| Self { hasher: FixedState::with_seed(rng.u64(..)), one_in })
    }

    pub fn has(&self, bucket: BucketId) -> bool {
        self.hasher.hash_one(bucket).is_multiple_of(self.one_in)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_sample_has_a_few_buckets_for_each_task_and_none_is_left_out_for_good() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let buckets = || (0..8000).map(|index| BucketId { index, ..BucketId::default() });
        let mut seen = BTreeSet::new();
        for _ in 0..200 {
            let sample = Sample::of(8000, 200, rng).unwrap();
            let drawn: Vec<_> = buckets().filter(|&id| sample.has(id)).collect();
            assert!((650..950).contains(&drawn.len()), "{}", drawn.len());
            seen.extend(drawn);
        }
        assert_eq!(seen.len(), 8000);
        assert!(Sample::of(8000, 1001, rng).is_none());
    }
}
