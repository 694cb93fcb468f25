//! Joins many rows at once, a level at a time.
//!
//! Each pass is a short loop with no branch on what it reads, so its waits for memory overlap.

use super::super::index::{NO_ROW, extend_key};
use super::super::memory::Memory;
use super::super::plan::{Access, Plan};
use crate::scalar::{LANES, Lanes, Register, Sieve, Verdict};

/// The most rows that one level may offer.
const MOST_ROWS: usize = 1 << 20;
const ROW_COST: u64 = 3;

/// A level and a column of its store.
type Cell = (usize, usize);

/// What one level reads of itself and the earlier ones.
pub(super) struct Probe {
    /// For each column of the key, where its word comes from, unless it is a constant.
    key: Vec<Option<Cell>>,
    tested: Vec<(Register, Cell)>,
    sieve: Option<Sieve>,
}

impl Probe {
    pub fn new(plan: &Plan, depth: usize, memory: &Memory) -> Self {
        let cell = |register: Register| {
            plan.levels.iter().enumerate().find_map(|(at, level)| {
                let column = register.checked_sub(level.base)?;
                (column < memory.stores[level.store].width).then_some((at, column))
            })
        };
        let level = &plan.levels[depth];
        let key = level.direct_key();
        let tested: Vec<_> = level.tests.operands().into_iter().filter_map(|at| Some((at, cell(at)?))).collect();
        let sieve = Sieve::exact(&level.tests, tested.iter().map(|(register, _)| *register), &[]);
        Self { key: key.iter().map(|(_, register)| cell(*register)).collect(), tested, sieve }
    }
}

#[derive(Default)]
pub(super) struct Join {
    /// By level: its row in each match so far.
    rows: Vec<Vec<u32>>,
    /// The matches that go on, each with its row at the level in hand.
    found: Vec<(u32, u32)>,
    /// By column of a key, or by register that is tested: its word in each match.
    words: Vec<Vec<i64>>,
    keys: Vec<u64>,
    spare: Vec<u32>,
    scratch: Vec<Lanes>,
}

#[inline(always)]
fn retain(found: &mut Vec<(u32, u32)>, keep: impl Fn(usize, usize) -> bool) {
    let (all, mut kept) = (&mut found[..], 0);
    for at in 0..all.len() {
        let (earlier, row) = all[at];
        all[kept] = (earlier, row);
        kept += usize::from(keep(earlier as usize, row as usize));
    }
    found.truncate(kept);
}

impl Join {
    /// Finds the matches that start from these rows, and those for which a test fails with an error. Gives the work,
    /// or `None` if they are too many.
    pub fn run(
        &mut self,
        first: impl Iterator<Item = u32>,
        plan: &Plan,
        probes: &[Probe],
        memory: &mut Memory,
        vectors: bool,
    ) -> Option<u64> {
        self.rows.resize_with(plan.levels.len(), Vec::new);
        self.rows.iter_mut().for_each(Vec::clear);
        self.rows[0].extend(first);
        let mut work = 0;
        for (depth, probe) in probes.iter().enumerate() {
            if depth > 0 && !self.rows[0].is_empty() {
                work += ROW_COST * self.look_up(depth, plan, probe, memory)? as u64;
            }
            if plan.levels[depth].tests.len() > 0 && !self.rows[0].is_empty() {
                self.test(depth, plan, probe, memory, vectors);
            }
        }
        Some(work)
    }

    /// Appends each match: this number, then its rows.
    pub fn append_matches(&self, number: u32, matches: &mut Vec<u32>) {
        for at in 0..self.rows[0].len() {
            matches.push(number);
            matches.extend(self.rows.iter().map(|rows| rows[at]));
        }
    }

    fn gather(&mut self, place: usize, (level, column): Cell, plan: &Plan, memory: &Memory) {
        let column = &memory.stores[plan.levels[level].store].columns[column][..];
        self.words[place].clear();
        self.words[place].extend(self.rows[level].iter().map(|row| column[*row as usize]));
    }

    /// Extends each match with every row of this level that has its key. Says how many rows it looked at.
    fn look_up(&mut self, depth: usize, plan: &Plan, probe: &Probe, memory: &Memory) -> Option<usize> {
        let (level, count) = (&plan.levels[depth], self.rows[0].len());
        let (store, Access::Direct(key)) = (&memory.stores[level.store], &level.access) else { return None };
        self.words.resize_with(self.words.len().max(key.columns.len()), Vec::new);
        self.keys.clear();
        self.keys.resize(count, 0);
        for (place, (cell, (_, register))) in probe.key.iter().zip(&key.columns).enumerate() {
            match cell {
                Some(cell) => self.gather(place, *cell, plan, memory),
                None => self.words[place] = vec![memory.registers.0[*register]; count],
            }
            self.keys.iter_mut().zip(&self.words[place]).for_each(|(key, word)| *key = extend_key(*key, *word));
        }
        let (index, found) = (&store.indexes[key.index], &mut self.found);
        found.clear();
        found.extend(self.keys.iter().zip(0..).map(|(key, earlier)| (earlier, index.first(*key))));
        retain(found, |_, row| row != NO_ROW as usize);
        let mut frontier = 0..found.len();
        while !frontier.is_empty() {
            if frontier.end > MOST_ROWS {
                return None;
            }
            found.resize(frontier.end + frontier.len(), (0, 0));
            let ((known, next), mut kept) = (found.split_at_mut(frontier.end), 0);
            for (earlier, row) in &known[frontier.start..] {
                let after = index.after(*row);
                next[kept] = (*earlier, after);
                kept += usize::from(after != NO_ROW);
            }
            frontier = frontier.end..frontier.end + kept;
        }
        found.truncate(frontier.end);
        for ((column, _), wanted) in key.columns.iter().zip(&self.words) {
            let (column, wanted) = (&store.columns[*column][..], &wanted[..]);
            retain(found, |earlier, row| column[row] == wanted[earlier]);
        }
        for (_, taken) in
            plan.levels[..depth].iter().zip(&self.rows).filter(|(earlier, _)| earlier.store == level.store)
        {
            retain(found, |earlier, row| taken[earlier] as usize != row);
        }
        self.keep_found(depth);
        Some(count + frontier.end)
    }

    fn keep_found(&mut self, depth: usize) {
        for rows in &mut self.rows[..depth] {
            self.spare.clear();
            self.spare.extend(self.found.iter().map(|(earlier, _)| rows[*earlier as usize]));
            std::mem::swap(rows, &mut self.spare);
        }
        self.rows[depth].clear();
        self.rows[depth].extend(self.found.iter().map(|(_, row)| *row));
    }

    /// Drops the matches that fail this level's tests.
    fn test(&mut self, depth: usize, plan: &Plan, probe: &Probe, memory: &mut Memory, vectors: bool) {
        let count = self.rows[0].len();
        self.words.resize_with(self.words.len().max(probe.tested.len()), Vec::new);
        for (place, (_, cell)) in probe.tested.iter().enumerate() {
            self.gather(place, *cell, plan, memory);
            self.words[place].resize(count.next_multiple_of(LANES), 0);
        }
        self.found.clear();
        let registers = &mut memory.registers.0[..];
        for (block, start) in (0..count).step_by(LANES).enumerate() {
            let all = u64::MAX >> LANES.saturating_sub(count - start);
            let (passing, unsure) = match probe.sieve.as_ref().filter(|_| vectors) {
                Some(sieve) => sieve.decide(&self.words, block, all, registers, &mut self.scratch),
                None => (0, all),
            };
            let mut left = passing | unsure;
            while left != 0 {
                let (at, is_unsure) =
                    (start + left.trailing_zeros() as usize, unsure >> left.trailing_zeros() & 1 != 0);
                left &= left - 1;
                if is_unsure {
                    probe
                        .tested
                        .iter()
                        .zip(&self.words)
                        .for_each(|((register, _), words)| registers[*register] = words[at]);
                    if plan.levels[depth].tests.run(registers) == Verdict::Fails {
                        continue;
                    }
                }
                self.found.push((at as u32, self.rows[depth][at]));
            }
        }
        self.keep_found(depth);
    }
}
