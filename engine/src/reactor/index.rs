//! Indexes on a store's rows: hash chains for equality, and a tree for ranges.

use std::collections::BTreeSet;

use language::value::{Value, mix};

use crate::scalar::Term;

pub(super) const NO_ROW: u32 = u32::MAX;
/// Marks the link back from the first row of a chain, which names the bucket.
const BUCKET: u32 = 1 << 31;
/// Rows and buckets are numbered below this.
pub(super) const MAX_ROWS: usize = BUCKET as usize / 2;
const FEWEST_BUCKETS: usize = 8;

/// One part of a key.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum KeyPart {
    /// A column's own word.
    Word(usize),
    /// The word of a term whose variables are columns.
    Formula(Term),
    /// The portable hash of what lies at a path in a column, or with no column in the whole molecule.
    Hash(Option<usize>, Vec<usize>),
}

/// The portable hash at a path of positions in tuples and lists; 0 if there is nothing there.
pub(super) fn hash_at(value: &Value, path: &[usize]) -> i64 {
    match (path, value) {
        ([], _) => value.portable_hash() as i64,
        ([first, later @ ..], Value::Tuple(fields)) => fields.get(*first).map_or(0, |field| hash_at(field, later)),
        ([first, later @ ..], Value::List(list)) => list.get(*first).map_or(0, |element| hash_at(&element, later)),
        _ => 0,
    }
}

/// Adds a part to a key that starts as 0. A key of one part is that part.
#[inline]
pub(super) fn extend_key(key: u64, part: i64) -> u64 {
    key.wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(part as u64)
}

/// Rows whose keys fall in one bucket are chained, newest first. A removed row keeps its link onward, so a search that
/// stands on it can go on.
#[derive(Default)]
pub(super) struct HashIndex {
    pub parts: Vec<KeyPart>,
    heads: Vec<u32>,
    /// Onward and back.
    links: Vec<[u32; 2]>,
}

impl HashIndex {
    pub fn new(parts: Vec<KeyPart>) -> Self {
        Self { parts, heads: vec![NO_ROW; FEWEST_BUCKETS], links: Vec::new() }
    }

    /// Empties it, and makes room for this many rows.
    pub fn reset(&mut self, rows: usize) {
        self.heads.clear();
        self.heads.resize(rows.next_power_of_two().max(FEWEST_BUCKETS), NO_ROW);
        self.links.clear();
        self.links.resize(rows, [NO_ROW; 2]);
    }

    pub fn has_room(&self, rows: usize) -> bool {
        rows <= self.heads.len()
    }

    /// Neighbouring keys get neighbouring buckets, so that small Ints and texts never collide.
    #[inline]
    fn bucket(&self, key: u64) -> usize {
        key.wrapping_add(mix(0, key >> self.heads.len().trailing_zeros())) as usize & (self.heads.len() - 1)
    }

    #[inline]
    pub fn first(&self, key: u64) -> u32 {
        self.heads[self.bucket(key)]
    }

    #[inline]
    pub fn after(&self, row: u32) -> u32 {
        self.links[row as usize][0]
    }

    #[inline]
    pub fn insert(&mut self, key: u64, row: u32) {
        let bucket = self.bucket(key);
        let next = std::mem::replace(&mut self.heads[bucket], row);
        if row as usize >= self.links.len() {
            self.links.resize(row as usize + 1, [NO_ROW; 2]);
        }
        self.links[row as usize] = [next, BUCKET | bucket as u32];
        if next != NO_ROW {
            self.links[next as usize][1] = row;
        }
    }

    #[inline]
    pub fn remove(&mut self, row: u32) {
        let [next, previous] = self.links[row as usize];
        if previous & BUCKET != 0 {
            self.heads[(previous ^ BUCKET) as usize] = next;
        } else {
            self.links[previous as usize][0] = next;
        }
        if next != NO_ROW {
            self.links[next as usize][1] = previous;
        }
    }

    pub fn bytes(&self) -> usize {
        4 * self.heads.len() + 8 * self.links.len()
    }
}

/// A key and a row, in twelve bytes that sort by key.
pub(super) type Entry = (i32, u32, u32);

pub(super) fn entry(key: i64, row: u32) -> Entry {
    ((key >> 32) as i32, key as u32, row)
}

/// The rows in the order of one numeric column.
pub(super) struct OrderedIndex {
    pub column: usize,
    pub entries: BTreeSet<Entry>,
}
