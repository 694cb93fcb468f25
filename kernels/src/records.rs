//! What a step records about its calls, so that a replay gives the same bytes on a faster or a larger machine.

use std::time::Duration;

use foldhash::HashMap;
use model::{CallRecord, Cut};

use crate::account::Bounds;
use crate::{Call, StepTerms, Wanted};

/// A call with no record is said to have run at this speed.
const INSTRUCTIONS_A_MILLISECOND: u64 = 4_000_000;
/// Receipts must stay small, so a time is recorded only if that estimate is further off than this, and so many times.
const TOLERANCE_MILLISECONDS: u64 = 20;
const MOST_TIMES: usize = 256;

#[derive(Default)]
pub struct Records {
    /// `None` outside a step, where nothing is replayed.
    terms: Option<StepTerms>,
    /// The calls of the step so far, by their keys. A call that is made again goes as it did the first time.
    known: HashMap<u64, Option<CallRecord>>,
    times_recorded: usize,
}

/// A call that has begun.
pub(crate) struct Begun {
    pub bounds: Bounds,
    /// `None` if the call cannot need a record.
    key: Option<u64>,
    shows_time: bool,
}

impl Records {
    pub(crate) fn begin_step(&mut self, terms: StepTerms) {
        let known = terms.replay.iter().flatten().map(|record| (record.key, Some(*record))).collect();
        *self = Self { terms: Some(terms), known, times_recorded: 0 };
    }

    pub(crate) fn end_step(&mut self) -> Vec<CallRecord> {
        let Self { terms, known, .. } = std::mem::take(self);
        let mut records: Vec<_> = known.into_values().flatten().collect();
        records.sort_unstable_by_key(|record| record.key);
        terms.and_then(|terms| terms.replay).unwrap_or(records)
    }

    /// Whether a command that outgrows this machine is to fail, because no other lends more.
    pub fn is_last_resort(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.last_resort && terms.replay.is_none())
    }

    /// The bytes that one call may write to this machine's disk.
    pub fn disk_cap(&self) -> u64 {
        self.terms.as_ref().and_then(|terms| terms.disk_cap).unwrap_or(u64::MAX)
    }

    fn is_replay(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.replay.is_some())
    }

    pub(crate) fn begin_call(&self, kernel: &str, call: &Call, wanted: Wanted) -> Begun {
        let (shows_time, last_resort) = (wanted == Wanted::Outcome, self.is_last_resort());
        let may_have_record = if self.is_replay() { !self.known.is_empty() } else { shows_time || last_resort };
        let key = (self.terms.is_some() && may_have_record).then(|| {
            let hash = blake3::hash(&model::canonical_bytes(&(kernel, call.seed(), call.timeout, wanted as u8)));
            u64::from_le_bytes(hash.as_bytes().as_chunks().0[0])
        });
        let (known, disk_cap) = (key.and_then(|key| self.known.get(&key)), Some(self.disk_cap()));
        let bounds = if known.is_some() || self.is_replay() {
            let may_be = |cut: &Cut| call.timeout.is_some() || !matches!(cut, Cut::Time(_));
            let recorded = known.copied().flatten().and_then(|record| record.cut).filter(may_be);
            Bounds { recorded, disk_cap, ..Bounds::default() }
        } else {
            Bounds {
                recorded: None,
                timeout: call.timeout.or(shows_time.then_some(Duration::MAX)),
                last_resort,
                disk_cap,
            }
        };
        Begun { bounds, key, shows_time }
    }

    /// Gives the time that the program is told the call took.
    pub(crate) fn end_call(
        &mut self,
        begun: Begun,
        instructions: u64,
        elapsed: Duration,
        cut: Option<Cut>,
    ) -> Duration {
        if self.terms.is_none() {
            return elapsed;
        }
        let (estimate, milliseconds) = (instructions / INSTRUCTIONS_A_MILLISECOND, elapsed.as_millis() as u64);
        let is_off = begun.shows_time && milliseconds.abs_diff(estimate) > TOLERANCE_MILLISECONDS;
        let is_needed = !self.is_replay() && (cut.is_some() || is_off && self.times_recorded < MOST_TIMES);
        let record = begun.key.and_then(|key| {
            *self.known.entry(key).or_insert_with(|| {
                self.times_recorded += usize::from(is_needed);
                is_needed.then_some(CallRecord { key, milliseconds, cut })
            })
        });
        Duration::from_millis(record.map_or(estimate, |record| record.milliseconds))
    }
}
