//! How much the free buckets hold, by which a step's length and its number of pieces are chosen.

use super::round::MOST_WAYS;
use crate::Meta;

/// The sums over some free buckets.
#[derive(Clone, Copy, Debug, Default)]
pub struct FreeWork {
    pub buckets: usize,
    molecules: u64,
    /// The molecules whose cost has been measured, and their work.
    measured: u64,
    work: u64,
}

impl FreeWork {
    pub fn of<'a>(free_buckets: impl Iterator<Item = &'a Meta>) -> Self {
        free_buckets.fold(Self::default(), |sum, meta| Self {
            buckets: sum.buckets + 1,
            molecules: sum.molecules.saturating_add(meta.molecules),
            measured: sum.measured.saturating_add(if meta.cost > 0 { meta.molecules } else { 0 }),
            work: sum.work.saturating_add(meta.cost.saturating_mul(meta.molecules)),
        })
    }

    /// A guess at the work that is left, if any has been measured. The other molecules count as average ones.
    pub fn likely_work(&self) -> Option<u64> {
        let work = (u128::from(self.work) * u128::from(self.molecules)).checked_div(self.measured.into())?;
        Some(u64::try_from(work).unwrap_or(u64::MAX))
    }

    /// The pieces into which one of the buckets should be cut for so many workers. On a large grid the first steps give
    /// way to thieves unevenly, and may leave many small buckets with most of the work in a few large ones. So while
    /// buckets are too few, each is cut in proportion to its share.
    pub fn pieces_for(&self, bucket: &Meta, workers: u32) -> u32 {
        let wanted = 2 * u64::from(workers);
        if workers <= MOST_WAYS || self.buckets as u64 >= wanted {
            return 1;
        }
        (bucket.molecules.saturating_mul(wanted) / self.molecules.max(1)).clamp(1, MOST_WAYS.into()) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{BucketId, Description, SolutionId};

    fn bucket(molecules: u64, cost: u64) -> Meta {
        let description = Description { molecules, cost, ..Description::default() }.into();
        Meta { id: BucketId::default(), solution: SolutionId::ROOT, version: 0, description }
    }

    #[test]
    fn a_bucket_of_unknown_cost_does_not_hide_the_work_that_is_left() {
        let buckets = [bucket(2, 0), bucket(3, 100), bucket(1, 500)];
        assert_eq!(FreeWork::of(buckets.iter()).likely_work(), Some(800 + 2 * 200));
        assert_eq!(FreeWork::of(buckets[..1].iter()).likely_work(), None);
    }

    #[test]
    fn a_bucket_is_cut_by_its_share_only_where_a_large_grid_has_too_few() {
        let (large, small) = (bucket(1000, 0), bucket(10, 0));
        let work = |small_ones| FreeWork::of([&large].into_iter().chain(std::iter::repeat_n(&small, small_ones)));
        assert_eq!([&large, &small].map(|bucket| work(900).pieces_for(bucket, 300)), [1, 1]);
        assert_eq!([&large, &small].map(|bucket| work(400).pieces_for(bucket, 250)), [MOST_WAYS, 1]);
        assert_eq!(FreeWork::of([&large; 20].into_iter()).pieces_for(&large, 100), 10);
        assert_eq!(work(0).pieces_for(&large, 8), 1);
    }
}
