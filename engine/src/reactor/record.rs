//! What each rule has done, counted in the virtual machine's memory.

use std::cell::RefCell;

use super::{Reaction, Tally};
use crate::fault::Outcome;
use crate::vm::address::{AT_WORK, COMMITTED_WORK};
use crate::vm::{Context, Runtime};

const WORDS: usize = 4;

pub(super) struct Record {
    counts: i64,
    rules: usize,
    pub log: Option<RefCell<Vec<Reaction>>>,
}

impl Record {
    pub fn new(context: &mut Context, rules: usize, is_logged: bool) -> Outcome<Self> {
        Ok(Self { counts: context.allocate_static(WORDS * rules)?, rules, log: is_logged.then(RefCell::default) })
    }

    pub fn reactions(&self, rule: usize) -> i64 {
        self.counts + (8 * WORDS * rule) as i64
    }

    pub fn work(&self, rule: usize) -> i64 {
        self.reactions(rule) + 8
    }

    pub fn right_types(&self, rule: usize) -> i64 {
        self.reactions(rule) + 16
    }

    pub fn wrong_types(&self, rule: usize) -> i64 {
        self.reactions(rule) + 24
    }

    /// Raises a flag from the end of this turn on, so that a turn that is abandoned leaves no trace.
    pub fn note(runtime: &mut Runtime, flag: i64) {
        if runtime.get(flag) == 0 {
            runtime.set(flag, runtime.get(COMMITTED_WORK) + 1);
        }
    }

    pub fn note_always(runtime: &mut Runtime, flag: i64) {
        runtime.set(flag, -1);
    }

    /// The rule whose role was tried last.
    pub fn at_work(runtime: &Runtime) -> Option<usize> {
        (runtime.get(AT_WORK) as usize).checked_sub(1)
    }

    pub fn all_reactions(&self, runtime: &Runtime) -> u64 {
        (0..self.rules).map(|rule| runtime.get(self.reactions(rule)) as u64).sum()
    }

    pub fn tallies(&self, runtime: &Runtime) -> Vec<Tally> {
        let is_raised = |flag: i64| runtime.get(flag) != 0 && runtime.get(flag) <= runtime.work() as i64;
        let tally = |rule| Tally {
            reactions: runtime.get(self.reactions(rule)) as u64,
            work: runtime.get(self.work(rule)) as u64,
            right_types: is_raised(self.right_types(rule)),
            wrong_types: is_raised(self.wrong_types(rule)),
        };
        (0..self.rules).map(tally).collect()
    }
}
