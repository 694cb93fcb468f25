//! Sorts rows by one column of Ints after another.
//!
//! A row's number and 32 bits of its key share a word. Narrow columns are packed into those bits together, and a wide
//! one is taken in two parts.

use std::ops::Range;

/// Fewer rows than this are sorted by comparison.
const MANY: usize = 512;
const RADIX_BITS: u32 = 11;

pub(super) struct Order {
    words: Vec<u64>,
    /// The runs of rows that the keys so far do not tell apart.
    ties: Vec<Range<usize>>,
    /// The bits of key that the tied words hold, and have yet to be sorted by.
    bits: u32,
}

fn sort_by_key_bits(words: &mut [u64], bits: u32) {
    if words.len() < MANY {
        return words.sort_unstable();
    }
    // A merge sort finds long runs, in either direction.
    let falls = words.windows(2).filter(|pair| pair[0] > pair[1]).count();
    if falls.min(words.len() - 1 - falls) <= words.len() / MANY {
        return words.sort();
    }
    let (passes, mut spare) = (bits.div_ceil(RADIX_BITS), vec![0; words.len()]);
    let (width, mut from, mut to) = (bits.div_ceil(passes), words, &mut spare[..]);
    for pass in 0..passes {
        let digit = |word: u64| (word >> (32 + pass * width)) as usize & ((1 << width) - 1) & ((1 << RADIX_BITS) - 1);
        let mut starts = [0u32; 1 << RADIX_BITS];
        from.iter().for_each(|word| starts[digit(*word)] += 1);
        starts.iter_mut().fold(0, |before, count| before + std::mem::replace(count, before));
        for word in from.iter() {
            to[starts[digit(*word)] as usize] = *word;
            starts[digit(*word)] += 1;
        }
        (from, to) = (to, from);
    }
    if passes % 2 == 1 {
        to.copy_from_slice(from);
    }
}

impl Order {
    pub fn new(rows: usize) -> Self {
        Self { words: (0..rows as u64).collect(), ties: Vec::from_iter((rows > 1).then_some(0..rows)), bits: 0 }
    }

    /// Whether another column may matter.
    pub fn has_ties(&mut self) -> bool {
        if self.words.len() >> self.bits.saturating_sub(1) == 0 {
            self.sort();
        }
        !self.ties.is_empty()
    }

    /// The rows that the keys so far do not tell apart.
    pub fn tied_rows(&mut self) -> Vec<u32> {
        self.sort();
        self.ties.iter().flat_map(|run| &self.words[run.clone()]).map(|word| *word as u32).collect()
    }

    /// Tells tied rows apart by a key, which has an entry for each row.
    pub fn refine(&mut self, keys: &[i64]) {
        let (least, greatest) = keys.iter().fold((i64::MAX, i64::MIN), |(low, high), n| (low.min(*n), high.max(*n)));
        let mut left = 64 - greatest.abs_diff(least).leading_zeros();
        while left > 0 {
            let width = left.min(32);
            if self.bits + width > 32 {
                self.sort();
            }
            (left, self.bits) = (left - width, self.bits + width);
            for run in &self.ties {
                for word in &mut self.words[run.clone()] {
                    let row = *word as u32;
                    let part = keys[row as usize].abs_diff(least) >> left & ((1 << width) - 1);
                    *word = (*word >> 32 << width | part) << 32 | u64::from(row);
                }
            }
        }
    }

    fn sort(&mut self) {
        if self.bits == 0 {
            return;
        }
        for run in std::mem::take(&mut self.ties) {
            let (mut start, words) = (run.start, &mut self.words[run]);
            sort_by_key_bits(words, self.bits);
            for equal in words.chunk_by_mut(|a, b| a >> 32 == b >> 32) {
                if equal.len() > 1 {
                    equal.iter_mut().for_each(|word| *word &= u64::from(u32::MAX));
                    self.ties.push(start..start + equal.len());
                }
                start += equal.len();
            }
        }
        self.bits = 0;
    }

    /// The rows in order, and the runs of them that are equal.
    pub fn finish(mut self) -> (Vec<u32>, Vec<Range<usize>>) {
        self.sort();
        (self.words.iter().map(|word| *word as u32).collect(), self.ties)
    }
}
