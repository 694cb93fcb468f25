//! Keeps a long call of a sweep from holding up the other calls in its bucket.
//!
//! A step gives nothing back until it ends. So when one call takes long, the step drops it and ends, and leaves the calls
//! that are not done in buckets of their own. There the long one runs undisturbed.

use std::time::{Duration, Instant};

use engine::{Progress, Verdict};
use protocol::Assignment;

/// The most buckets that one bucket is cut into.
const MOST_WAYS: u64 = 64;
const PATIENCE: Duration = Duration::from_secs(1);
/// A sweep with more than [`MOST_WAYS`] calls a bucket has too many calls for a bucket each. Its buckets are cut only
/// for a call that has taken this long, and this many times as long as those before it.
const OUTLIER: (Duration, u32) = (Duration::from_secs(10), 100);
/// A longer time between two polls is a pause, and not the call's doing.
const LONGEST_GAP: Duration = Duration::from_millis(250);

pub struct LongCall {
    ways: u32,
    is_large_sweep: bool,
    polled: Instant,
    reactions: u64,
    /// The time that those reactions took, and the time since.
    before: Duration,
    in_hand: Duration,
}

impl LongCall {
    /// None for a step in which no call can wait for another.
    pub fn watch(assignment: &Assignment) -> Option<Self> {
        let options = &assignment.spec.options;
        let calls = assignment.inputs.iter().map(|meta| meta.molecules).fold(0, u64::saturating_add);
        (options.stream && calls > 1 && assignment.replay_of.is_none()).then(|| Self {
            ways: calls.min(MOST_WAYS) as u32,
            is_large_sweep: options.bucket_molecules.is_none_or(|calls| calls > MOST_WAYS),
            polled: Instant::now(),
            reactions: 0,
            before: Duration::ZERO,
            in_hand: Duration::ZERO,
        })
    }

    /// The verdict to give in place of `verdict`.
    pub fn review(&mut self, progress: Progress, verdict: Verdict) -> Verdict {
        let now = Instant::now();
        self.in_hand += (now - std::mem::replace(&mut self.polled, now)).min(LONGEST_GAP);
        if progress.reactions > self.reactions {
            (self.reactions, self.before) = (progress.reactions, self.before + std::mem::take(&mut self.in_hand));
        }
        let patience = match u32::try_from(self.reactions) {
            _ if !self.is_large_sweep => PATIENCE,
            Ok(reactions @ 1..) => OUTLIER.0.max(self.before / reactions * OUTLIER.1),
            _ => Duration::MAX,
        };
        if self.in_hand >= patience && verdict != Verdict::Cancel {
            Verdict::StopNow { ways: self.ways }
        } else {
            verdict
        }
    }
}
