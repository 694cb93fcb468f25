//! What a member does about steps that run out of memory.
//!
//! Steps share the machine's memory for as long as they fit. One that does not is taken again with the machine to
//! itself. If that fails too, the step is left to members that lend more. Where there is none, the step is taken as a
//! last resort: a call that outgrows the memory then fails, as it would at its own limit.

use std::collections::BTreeMap;
use std::time::Duration;

use model::{BucketId, State};

use crate::pace::seconds;

/// After this many steps in a row have fitted, twice as many run side by side again.
const CALM_STEPS: u32 = 8;
/// A step that failed even as a last resort is tried this seldom, in case other things held the memory.
const HOPELESS_WAIT: Duration = seconds(600);

#[derive(Debug, Default)]
pub struct Memory {
    /// Each step takes up `2^crowding` threads, so that fewer compete for the memory.
    crowding: u32,
    calm_steps: u32,
    /// The buckets of steps that did not fit although they were alone.
    oversized: BTreeMap<BucketId, Oversized>,
}

#[derive(Clone, Copy, Debug)]
struct Oversized {
    since: Duration,
    hopeless: bool,
}

impl Memory {
    /// The threads that a new step takes up.
    pub fn width(&self) -> u32 {
        1 << self.crowding
    }

    /// A step ran out of memory beside others, on a machine with this many threads.
    pub fn on_crowded(&mut self, threads: u32) {
        (self.crowding, self.calm_steps) = ((self.crowding + 1).min(threads.max(1).ilog2()), 0);
    }

    pub fn on_fitted(&mut self) {
        self.calm_steps += 1;
        if self.calm_steps == CALM_STEPS {
            (self.crowding, self.calm_steps) = (self.crowding.saturating_sub(1), 0);
        }
    }

    pub fn on_oversized(&mut self, now: Duration, buckets: &[BucketId], was_last_resort: bool) {
        self.oversized.extend(buckets.iter().map(|&id| (id, Oversized { since: now, hopeless: was_last_resort })));
    }

    /// Forgets the buckets that another member has spent.
    pub fn tidy(&mut self, view: &State) {
        self.oversized.retain(|&bucket, _| view.get(bucket).is_some());
    }

    pub fn is_short(&self) -> bool {
        !self.oversized.is_empty()
    }

    pub fn is_oversized(&self, buckets: &[BucketId]) -> bool {
        buckets.iter().any(|bucket| self.oversized.contains_key(bucket))
    }

    /// The buckets to leave alone now. `is_last_resort` says whether to take one that has waited since a given time.
    pub fn avoided(&self, now: Duration, is_last_resort: impl Fn(Duration) -> bool) -> impl Iterator<Item = BucketId> {
        let waits = move |it: &Oversized| (it.hopeless && now < it.since + HOPELESS_WAIT) || !is_last_resort(it.since);
        self.oversized.iter().filter(move |(_, it)| waits(it)).map(|(&bucket, _)| bucket)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn crowding_halves_the_steps_side_by_side_and_calm_doubles_them() {
        let mut memory = Memory::default();
        let widths = [(); 4].map(|()| {
            memory.on_crowded(6);
            memory.width()
        });
        assert_eq!(widths, [2, 4, 4, 4]);
        (0..CALM_STEPS).for_each(|_| memory.on_fitted());
        assert_eq!(memory.width(), 2);
    }

    #[test]
    fn an_oversized_step_is_taken_again_only_as_a_last_resort_and_then_seldom() {
        let (mut memory, bucket) = (Memory::default(), BucketId::default());
        let avoids = |memory: &Memory, now, last| memory.avoided(seconds(now), move |_| last).count() == 1;
        memory.on_oversized(seconds(0), &[bucket], false);
        assert!(avoids(&memory, 1, false) && !avoids(&memory, 1, true));
        memory.on_oversized(seconds(2), &[bucket], true);
        assert!(avoids(&memory, 500, true) && !avoids(&memory, 700, true));
    }
}
