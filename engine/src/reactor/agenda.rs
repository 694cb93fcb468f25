//! The molecules that have not been searched yet, and whose turn it is.
//!
//! Products of a rule that changes the solution's size go on a stack. Those of a rule that keeps it wait in line: in the
//! `near` line, ahead of the stack, if they come from a search that is under way, and otherwise in the `far` line,
//! behind the molecules that were fed in. Whatever keeps the stack and the near line busy for long is sent to the back
//! of the far line, so that nothing waits for ever.

use std::collections::VecDeque;

use language::value::Column;

use super::line::{Line, copy};
use super::memory::{Memory, REMINDER};
use super::store::{Layout, Store};
use crate::batch::Group;
use crate::scalar::word;

/// Rows that a feed turns into words at a time.
const CHUNK: usize = 1024;
/// Turns that the stack and the near line may take in a row. It grows by as much each time that it is reached.
const PATIENCE: usize = 4096;
const UNKNOWN: u32 = u32::MAX;

/// The molecules of a stack, from the top down. Each is its fields, then its store's number.
pub(super) fn from_top<'a>(mut stack: &'a [i64], stores: &'a [Store]) -> impl Iterator<Item = (usize, &'a [i64])> {
    std::iter::from_fn(move || {
        let store = *stack.split_off_last()? as usize;
        Some((store, stack.split_off(stack.len() - stores[store].width..)?))
    })
}

/// Batches that are turned into words a little at a time.
#[derive(Default)]
pub(super) struct Feed {
    pub groups: VecDeque<Group>,
    /// The rows of the first group that have been taken.
    pub taken: usize,
    /// For each column of the first group, the words of its dictionary's entries.
    translations: Vec<Vec<u32>>,
    pub ready: Line,
}

impl Feed {
    #[inline(always)]
    pub fn pop(&mut self, memory: &mut Memory) -> Option<usize> {
        if self.ready.is_empty() && !self.groups.is_empty() {
            self.refill(memory);
        }
        self.ready.pop(memory)
    }

    #[inline(never)]
    fn refill(&mut self, memory: &mut Memory) {
        let group = &self.groups[0];
        let rows = self.taken..group.table.rows.min(self.taken + CHUNK);
        if group.fields().iter().any(|column| matches!(**column, Column::Any(_))) {
            rows.clone().for_each(|row| self.ready.push_value(&group.table.get(row), memory));
        } else {
            let store = memory.store_for(Layout { shape: group.shape.clone(), rule: None });
            let stride = 1 + group.fields().len();
            memory.stores[store].queued += rows.len();
            let words = self.ready.end();
            words.resize(rows.len() * stride, store as i64);
            self.translations.resize(stride - 1, Vec::new());
            for (position, (column, known)) in group.fields().iter().zip(&mut self.translations).enumerate() {
                let cells = words.chunks_exact_mut(stride).map(|molecule| &mut molecule[1 + position]);
                match &**column {
                    Column::Int(numbers) => cells.zip(&numbers[rows.clone()]).for_each(|(cell, n)| *cell = *n),
                    Column::Float(numbers) => cells.zip(&numbers[rows.clone()]).for_each(|(cell, n)| *cell = word(*n)),
                    Column::Coded(codes, dictionary) => {
                        known.resize(dictionary.len(), UNKNOWN);
                        for (cell, code) in cells.zip(&codes[rows.clone()]) {
                            let word = &mut known[*code as usize];
                            if *word == UNKNOWN {
                                *word = memory.heap.store(&dictionary[*code as usize]) as u32;
                            }
                            *cell = i64::from(*word);
                        }
                    }
                    Column::Same(_) | Column::Any(_) => unreachable!("these columns are fed by value"),
                }
            }
        }
        self.taken = rows.end;
        if self.taken == group.table.rows {
            self.groups.pop_front();
            self.taken = 0;
            self.translations.clear();
        }
    }

    /// The rows that are not words yet.
    pub fn waiting(&self) -> impl Iterator<Item = (&Group, std::ops::Range<usize>)> {
        self.groups
            .iter()
            .enumerate()
            .map(|(at, group)| (group, if at == 0 { self.taken } else { 0 }..group.table.rows))
    }
}

/// Where the active molecule came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Near,
    Far,
    Crossing,
}

#[derive(Default)]
pub(super) struct Agenda {
    pub stack: Vec<i64>,
    pub near: Line,
    pub feed: Feed,
    pub far: Line,
    /// Inert batches, which go before all else and meet only the store.
    pub crossing: Vec<Feed>,
    /// What has crossed of the last of those. It joins the store when all of it has.
    pub crossed: Line,
    /// The turns that the stack and the near line have taken in a row.
    pub near_turns: usize,
    extra_patience: usize,
}

impl Agenda {
    /// Makes the next molecule the active one of its store.
    #[inline(always)]
    pub fn next(&mut self, memory: &mut Memory) -> Option<(usize, Origin)> {
        if !self.crossing.is_empty()
            && let Some(store) = self.cross(memory)
        {
            return Some((store, Origin::Crossing));
        }
        self.near_turns += 1;
        if self.near_turns > PATIENCE + self.extra_patience {
            self.spill(&memory.stores);
        }
        if let Some(store) = self.near.pop(memory) {
            return Some((store, Origin::Near));
        }
        if let Some(number) = self.stack.pop() {
            let store = &mut memory.stores[number as usize];
            let start = self.stack.len() - store.width;
            copy(&self.stack[start..], &mut memory.registers.0[store.base..]);
            self.stack.truncate(start);
            store.queued -= 1;
            return Some((number as usize, Origin::Near));
        }
        self.near_turns = 0;
        match self.feed.pop(memory) {
            Some(store) => Some((store, Origin::Far)),
            None => Some((self.far.pop(memory)?, Origin::Far)),
        }
    }

    #[inline(never)]
    fn cross(&mut self, memory: &mut Memory) -> Option<usize> {
        loop {
            if let Some(store) = self.crossing.last_mut()?.pop(memory) {
                return Some(store);
            }
            self.crossing.pop();
            while let Some(store) = self.crossed.pop(memory) {
                memory.settle(store);
            }
        }
    }

    #[cold]
    fn spill(&mut self, stores: &[Store]) {
        self.near
            .iter(stores)
            .chain(from_top(&self.stack, stores))
            .for_each(|(store, fields)| self.far.push(store, fields));
        self.near = Line::default();
        self.stack.clear();
        self.extra_patience += PATIENCE;
    }

    /// Moves the top of the stack, down to `mark`, to the back of a line.
    #[inline(always)]
    pub fn line_up(&mut self, mark: usize, origin: Origin, stores: &[Store]) {
        let mut stack = std::mem::take(&mut self.stack);
        let line = self.line_for(origin);
        from_top(&stack[mark..], stores).for_each(|(store, fields)| line.push(store, fields));
        stack.truncate(mark);
        self.stack = stack;
    }

    #[inline(always)]
    pub fn line_for(&mut self, origin: Origin) -> &mut Line {
        if origin == Origin::Near { &mut self.near } else { &mut self.far }
    }

    pub fn is_feeding(&self) -> bool {
        !self.feed.ready.is_empty() || !self.feed.groups.is_empty()
    }

    /// The line whose molecules come after those of the stack.
    #[inline(always)]
    pub fn outer_line(&mut self) -> &mut Line {
        if self.is_feeding() { &mut self.feed.ready } else { &mut self.far }
    }

    /// The store of the next molecule, unless that is crossing or not in words yet.
    #[inline(always)]
    pub fn upcoming(&mut self) -> Option<usize> {
        let near = self.near.front().first().or(self.stack.last()).copied();
        let store = near.or_else(|| self.outer_line().front().first().copied())?;
        self.crossing.is_empty().then_some(store as usize)
    }

    /// How many turns can surely be taken before anything is sent to the back.
    #[inline(always)]
    pub fn patience(&self) -> usize {
        (PATIENCE + self.extra_patience).saturating_sub(self.near_turns)
    }

    /// Hands the next molecules to `take`, while they are of this store and it takes them. Says how many it took. The
    /// near line must be empty.
    #[inline(always)]
    pub fn take_while(
        &mut self,
        store: usize,
        width: usize,
        most: usize,
        mut take: impl FnMut(&[i64]) -> bool,
    ) -> usize {
        let (from_stack, stride, mut taken) = (!self.stack.is_empty(), 1 + width, 0);
        let words = if from_stack { &self.stack[..] } else { self.outer_line().front() };
        // The places of a molecule's number and fields, and the way to the next molecule.
        let (mut start, number, fields, step) = if from_stack {
            (words.len().wrapping_sub(stride), width, 0, stride.wrapping_neg())
        } else {
            (0, 0, 1, stride)
        };
        let most = most.min(words.len() / stride);
        while taken < most {
            let molecule = &words[start..][..stride];
            if molecule[number] != store as i64 || !take(&molecule[fields..][..width]) {
                break;
            }
            (taken, start) = (taken + 1, start.wrapping_add(step));
        }
        if from_stack {
            self.stack.truncate(self.stack.len() - taken * stride);
            self.near_turns += taken;
        } else if taken > 0 {
            self.outer_line().skip(taken * stride);
            self.near_turns = 0;
        }
        taken
    }

    pub fn is_empty(&self) -> bool {
        let lines = [&self.near, &self.feed.ready, &self.far].iter().all(|line| line.is_empty());
        lines && self.stack.is_empty() && self.feed.groups.is_empty() && self.crossing.is_empty()
    }

    pub fn feeds(&self) -> impl Iterator<Item = &Feed> {
        self.crossing.iter().rev().chain([&self.feed])
    }

    /// The unsearched molecules that are words already, roughly in the order of their turns.
    pub fn iter<'a>(&'a self, stores: &'a [Store]) -> impl Iterator<Item = (usize, &'a [i64])> {
        let lines = self.feeds().map(|feed| &feed.ready).chain([&self.far]).flat_map(|line| line.iter(stores));
        self.near.iter(stores).chain(from_top(&self.stack, stores)).chain(lines).filter(|(store, _)| *store != REMINDER)
    }

    /// Makes the feeds look their texts up again, since a sweep may have renumbered them.
    pub fn forget_translations(&mut self) {
        self.crossing.iter_mut().chain([&mut self.feed]).for_each(|feed| feed.translations.clear());
    }

    pub fn words(&self) -> usize {
        self.stack.len() + self.near.words() + self.far.words() + self.crossed.words()
    }
}
