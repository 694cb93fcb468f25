//! Molecules that wait in line, first in, first out. Each is its store's number, then its fields.
//!
//! A long line lies in pieces, so it is never copied, and its end takes the memory that its head has left.

use std::collections::VecDeque;

use language::value::Value;

use super::memory::Memory;
use super::store::Store;

/// A piece takes no more molecules once it has this many words. Tests make many pieces.
const PIECE: usize = if cfg!(test) { 100 } else { 7 << 10 };

#[inline(always)]
pub(super) fn copy(from: &[i64], to: &mut [i64]) {
    // Most molecules are short, and a call to `memcpy` would cost more than the rest of a turn.
    match (from, to) {
        ([a], [x, ..]) => *x = *a,
        ([a, b], [x, y, ..]) => (*x, *y) = (*a, *b),
        ([a, b, c], [x, y, z, ..]) => (*x, *y, *z) = (*a, *b, *c),
        (_, to) => to[..from.len()].copy_from_slice(from),
    }
}

#[derive(Default)]
pub(super) struct Line {
    /// Empty only if the line is.
    first: Vec<i64>,
    head: usize,
    later: VecDeque<Vec<i64>>,
}

impl Line {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.first.is_empty()
    }

    /// Where to append whole molecules.
    #[inline(always)]
    pub fn end(&mut self) -> &mut Vec<i64> {
        if self.first.len() < PIECE && self.later.is_empty() { &mut self.first } else { self.later_end() }
    }

    fn later_end(&mut self) -> &mut Vec<i64> {
        if self.later.back().is_none_or(|last| last.len() >= PIECE) {
            self.later.push_back(Vec::with_capacity(PIECE + PIECE / 7));
        }
        self.later.back_mut().expect("there is a later piece")
    }

    #[inline]
    pub fn push(&mut self, store: usize, fields: &[i64]) {
        let words = self.end();
        words.push(store as i64);
        fields.iter().for_each(|field| words.push(*field));
    }

    pub fn push_value(&mut self, molecule: &Value, memory: &mut Memory) {
        let words = self.end();
        let start = words.len();
        words.push(0);
        let store = memory.take_in(molecule, words);
        words[start] = store as i64;
        memory.stores[store].queued += 1;
    }

    /// Makes the first molecule the active one of its store.
    #[inline(always)]
    pub fn pop(&mut self, memory: &mut Memory) -> Option<usize> {
        let number = *self.first.get(self.head)? as usize;
        let store = &mut memory.stores[number];
        copy(&self.first[self.head + 1..][..store.width], &mut memory.registers.0[store.base..]);
        store.queued -= 1;
        self.skip(1 + store.width);
        Some(number)
    }

    /// The words of the first few molecules, or of all.
    #[inline(always)]
    pub fn front(&self) -> &[i64] {
        &self.first[self.head..]
    }

    /// The words of all the molecules, if they lie together.
    pub fn whole(&self) -> Option<&[i64]> {
        self.later.iter().all(Vec::is_empty).then(|| self.front())
    }

    /// Drops some words of the front.
    #[inline(always)]
    pub fn skip(&mut self, words: usize) {
        self.head += words;
        if self.head == self.first.len() {
            self.head = 0;
            self.first.clear();
            if let Some(next) = self.later.pop_front() {
                self.first = next;
            }
        }
    }

    fn pieces(&self) -> impl Iterator<Item = &[i64]> {
        [self.front()].into_iter().chain(self.later.iter().map(Vec::as_slice))
    }

    pub fn words(&self) -> usize {
        self.pieces().map(<[i64]>::len).sum()
    }

    pub fn iter<'a>(&'a self, stores: &'a [Store]) -> impl Iterator<Item = (usize, &'a [i64])> {
        self.pieces().flat_map(move |mut words| {
            std::iter::from_fn(move || {
                let store = *words.split_off_first()? as usize;
                Some((store, words.split_off(..stores[store].width)?))
            })
        })
    }
}
