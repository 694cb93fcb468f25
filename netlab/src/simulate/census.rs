//! Counts of what happened, so that a run shows which faults it really met.

use std::collections::BTreeMap;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Census {
    pub events: u64,
    pub counts: BTreeMap<&'static str, u64>,
}

impl Census {
    pub fn count(&mut self, what: &'static str) {
        self.add(what, 1);
    }

    pub fn add(&mut self, what: &'static str, count: u64) {
        if count > 0 {
            *self.counts.entry(what).or_default() += count;
        }
    }

    pub fn get(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Self) {
        self.events += other.events;
        other.counts.iter().for_each(|(what, &count)| self.add(what, count));
    }
}
