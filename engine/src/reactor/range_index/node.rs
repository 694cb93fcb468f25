//! The nodes of a range index. Each field is an array, so that a search tests a whole node with no branch.

use std::cmp::Ordering;

use wide::f64x2;

pub(super) const FANOUT: usize = 16;

/// Floats, since every processor compares several of those at once. None is a NaN or `-0.0`.
pub(in crate::reactor) type Point = [f64; 2];

#[derive(Clone, Copy, Default)]
pub(in crate::reactor) struct Entry {
    pub key: i64,
    pub point: Point,
    pub row: u32,
}

impl Entry {
    /// By key, then as if the bits of the coordinates were interleaved, then by row.
    #[inline(always)]
    pub fn is_before(&self, other: &Self) -> bool {
        let [x, y] = [0, 1].map(|axis| self.point[axis].to_bits() ^ other.point[axis].to_bits());
        let [by_x, by_y] = [0, 1].map(|axis| self.point[axis] < other.point[axis]);
        let by_point = if (x < y) & (x < x ^ y) { by_y } else { by_x };
        (self.key < other.key) | (self.key == other.key) & (by_point | (x | y == 0) & (self.row < other.row))
    }

    pub fn order(&self, other: &Self) -> Ordering {
        other.is_before(self).cmp(&self.is_before(other))
    }
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(in crate::reactor) struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    pub const ALL: Self = Self { low: [f64::NEG_INFINITY; 2], high: [f64::INFINITY; 2] };
    pub(super) const EMPTY: Self = Self { low: Self::ALL.high, high: Self::ALL.low };

    #[inline(always)]
    pub(super) fn meets(&self, other: &Self) -> bool {
        (0..2).all(|axis| self.low[axis] <= other.high[axis] && other.low[axis] <= self.high[axis])
    }

    pub(super) fn of(point: Point) -> Self {
        Self { low: point, high: point }
    }

    #[inline(always)]
    pub(super) fn with(self, other: Self) -> Self {
        let (least, greatest) = (|a, b| if a < b { a } else { b }, |a, b| if a > b { a } else { b });
        Self {
            low: [0, 1].map(|axis| least(self.low[axis], other.low[axis])),
            high: [0, 1].map(|axis| greatest(self.high[axis], other.high[axis])),
        }
    }
}

/// One point for each place in a node.
type Points = [[f64; FANOUT]; 2];

/// A bit for each of these boxes that meets the wanted one.
#[inline(always)]
fn meeting(low: &Points, high: &Points, wanted: &Bounds) -> u32 {
    let mut bits = 0;
    for part in (0..FANOUT / 2).rev() {
        let two = |coordinates: &[f64; FANOUT]| f64x2::from_array(coordinates.as_chunks().0[part]);
        let mut meet = two(&low[0]).simd_le(f64x2::splat(wanted.high[0]));
        meet &= two(&low[1]).simd_le(f64x2::splat(wanted.high[1]));
        meet &= f64x2::splat(wanted.low[0]).simd_le(two(&high[0]));
        meet &= f64x2::splat(wanted.low[1]).simd_le(two(&high[1]));
        bits = 4 * bits + meet.to_bitmask();
    }
    bits
}

/// The places of the bits that are set.
#[inline(always)]
pub(super) fn places(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let place = (bits != 0).then(|| bits.trailing_zeros() as usize % FANOUT)?;
        bits &= bits - 1;
        Some(place)
    })
}

/// Entries in order. In a branch each stands for a child, none of whose entries comes before it, the first child's apart.
#[derive(Clone, Default)]
pub(super) struct Node {
    pub len: usize,
    /// Its parent, and its place there.
    pub parent: u32,
    pub place: u32,
    keys: [i64; FANOUT],
    points: Points,
    rows: [u32; FANOUT],
}

impl Node {
    #[inline(always)]
    pub fn get(&self, at: usize) -> Entry {
        Entry { key: self.keys[at], point: [self.points[0][at], self.points[1][at]], row: self.rows[at] }
    }

    #[inline(always)]
    pub fn set(&mut self, at: usize, entry: Entry) {
        (self.keys[at], [self.points[0][at], self.points[1][at]], self.rows[at]) = (entry.key, entry.point, entry.row);
    }

    /// How many of the entries from `start` on do not come after this one.
    #[inline(always)]
    pub fn rank(&self, start: usize, entry: &Entry) -> usize {
        // Rows mostly come in order, so the end is the likeliest place.
        if self.len <= start || !entry.is_before(&self.get(self.len - 1)) {
            return self.len.saturating_sub(start);
        }
        let (mut low, mut size) = (start, self.len - start);
        while size > 1 {
            let half = size / 2;
            low += half * usize::from(!entry.is_before(&self.get((low + half - 1) % FANOUT)));
            size -= half;
        }
        low - start
    }

    /// A bit for each child that may hold a key. A child holds the keys from its own entry's to the next one's.
    #[inline(always)]
    pub fn holders(&self, key: i64) -> u32 {
        let keys = &self.keys[1..self.len];
        let first = keys.iter().take_while(|other| **other < key).count();
        let last = keys.len() - keys.iter().rev().take_while(|other| **other > key).count();
        (2 << last) - (1 << first)
    }

    pub fn place_of(&self, row: u32) -> usize {
        self.rows.iter().take_while(|other| **other != row).count()
    }

    /// A bit for each entry in the box.
    #[inline(always)]
    pub fn within(&self, wanted: &Bounds) -> u32 {
        meeting(&self.points, &self.points, wanted) & ((1 << self.len) - 1)
    }

    pub fn bounds(&self) -> Bounds {
        (0..self.len).fold(Bounds::EMPTY, |all, at| all.with(Bounds::of(self.get(at).point)))
    }
}

/// What a node above the leaves has beside its entries.
#[derive(Clone, Default)]
pub(super) struct Children {
    pub numbers: [u32; FANOUT],
    low: Points,
    high: Points,
}

impl Children {
    #[inline(always)]
    pub fn bounds(&self, at: usize) -> Bounds {
        Bounds { low: [self.low[0][at], self.low[1][at]], high: [self.high[0][at], self.high[1][at]] }
    }

    #[inline(always)]
    pub fn set_bounds(&mut self, at: usize, bounds: Bounds) {
        ([self.low[0][at], self.low[1][at]], [self.high[0][at], self.high[1][at]]) = (bounds.low, bounds.high);
    }

    /// A bit for each child that may hold an entry with this key in the box.
    #[inline(always)]
    pub fn candidates(&self, node: &Node, key: i64, wanted: &Bounds) -> u32 {
        meeting(&self.low, &self.high, wanted) & node.holders(key)
    }
}
