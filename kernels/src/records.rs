//! What a step records about its calls, so that a replay gives the same bytes on a faster or a larger machine.

use foldhash::HashMap;
use model::CallRecord;

use crate::StepTerms;

#[derive(Default)]
pub struct Records {
    /// `None` outside a step, where nothing is replayed.
    terms: Option<StepTerms>,
    /// The calls of the step so far, by their keys. A call that is made again goes as it did the first time.
    known: HashMap<u64, CallRecord>,
    /// Whether the program sees how long the current call takes.
    pub(crate) is_time_seen: bool,
}

impl Records {
    pub(crate) fn begin_step(&mut self, terms: StepTerms) {
        self.known = terms.replay.iter().flatten().map(|record| (record.key, *record)).collect();
        self.terms = Some(terms);
    }

    pub(crate) fn end_step(&mut self) -> Vec<CallRecord> {
        let known = std::mem::take(&mut self.known).into_values();
        let mut records: Vec<_> = known.filter(|record| record.milliseconds > 0 || record.cut.is_some()).collect();
        records.sort_unstable_by_key(|record| record.key);
        self.terms.take().and_then(|terms| terms.replay).unwrap_or(records)
    }

    /// Whether a command that outgrows this machine is to fail, because no other lends more.
    pub fn is_last_resort(&self) -> bool {
        self.terms.as_ref().is_some_and(|terms| terms.last_resort)
    }

    /// The bytes that one call may write to this machine's disk.
    pub fn disk_cap(&self) -> u64 {
        self.terms.as_ref().and_then(|terms| terms.disk_cap).unwrap_or(u64::MAX)
    }
}
