//! The record of a run, and its one source of chance.

use language::value::mix;

use super::catalog::Roles;
use super::{Options, Reaction, Tally};
use crate::host::Failure;

/// What the pots of one reactor share.
pub(super) struct Ledger {
    pub reactions: u64,
    pub tallies: Vec<Tally>,
    /// The rules that the step in hand has searched, in order, with their tallies before that.
    pub before: Vec<(usize, Tally)>,
    pub keep_going: bool,
    pub failures: Vec<Failure>,
    pub fatal: Option<Failure>,
    pub log: Option<Vec<Reaction>>,
    random: u64,
    /// Turns until a molecule starts with some other role than its first.
    pub until_shuffle: u32,
    all_shuffles: u64,
    /// Shuffles since waiting molecules were last gathered, and how often they have been.
    shuffles: u64,
    gatherings: u64,
}

impl Ledger {
    pub fn new(rules: usize, seed: u64, options: &Options) -> Self {
        Self {
            reactions: 0,
            tallies: vec![Tally::default(); rules],
            before: Vec::new(),
            keep_going: options.keep_going,
            failures: Vec::new(),
            fatal: None,
            log: options.log.then(Vec::new),
            random: seed,
            until_shuffle: (mix(seed, 0) % 64) as u32,
            all_shuffles: 0,
            shuffles: 0,
            gatherings: 0,
        }
    }

    #[inline(always)]
    pub fn count(&mut self, rule: usize, reactions: u64, work_each: u64) {
        self.reactions += reactions;
        let tally = &mut self.tallies[rule];
        tally.reactions += reactions;
        tally.work += reactions * work_each;
    }

    #[inline(always)]
    pub fn turn_to(&mut self, rule: usize) {
        if self.before.last().is_none_or(|(last, _)| *last != rule) {
            self.before.push((rule, self.tallies[rule].clone()));
        }
    }

    /// Forgets a step that was not completed, and says which rule it had got to.
    pub fn roll_back(&mut self) -> Option<usize> {
        let at_work = self.before.last().map(|(rule, _)| *rule);
        self.before.drain(..).rev().for_each(|(rule, tally)| self.tallies[rule] = tally);
        at_work
    }

    /// Now and then a rival role goes first, and more seldom any role, so that no rule starves.
    #[inline(always)]
    pub fn first_role(&mut self, roles: &Roles) -> usize {
        if self.until_shuffle > 0 {
            self.until_shuffle -= 1;
            return 0;
        }
        self.random = mix(self.random, self.reactions).wrapping_add(1);
        let [wait, wide, low, high, ..] = self.random.to_le_bytes();
        (self.shuffles, self.all_shuffles) = (self.shuffles + 1, self.all_shuffles + 1);
        // Gathered molecules are shuffled at once, while they can meet. A long run shuffles less often, since that costs.
        let just_gathered = self.gatherings > 0 && self.shuffles < 8;
        self.until_shuffle = if just_gathered { 0 } else { u32::from(wait / 4) << (self.all_shuffles / 128).min(6) };
        let among = if wide < 16 || just_gathered { roles.list.len() } else { roles.rivals };
        (usize::from(u16::from_le_bytes([low, high])) * among) >> 16
    }

    #[inline(always)]
    pub fn gathering_is_due(&mut self) -> bool {
        let due = self.shuffles > 64 * (self.gatherings + 1);
        if due {
            (self.shuffles, self.gatherings, self.until_shuffle) = (0, self.gatherings + 1, 0);
        }
        due
    }
}
