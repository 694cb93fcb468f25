//! An index on a key and one or two numbers together: a B-tree in Z-order whose branches know their bounding boxes.
//!
//! The boxes answer two ranges at once, as for neighbours in a plane, and also two open ones, as for the intervals
//! that contain a point.

use std::cmp::Ordering;

const FANOUT: usize = 24;
const FIRST_BATCH: usize = 8;

/// Coordinates that sort like the numbers that they stand for.
pub(super) type Point = [u64; 2];

#[derive(Clone, Copy, Default)]
pub(super) struct Entry {
    pub key: i64,
    pub point: Point,
    pub row: u32,
}

impl Entry {
    /// By key, then as if the bits of the coordinates were interleaved, then by row.
    #[inline(always)]
    fn order(&self, other: &Self) -> Ordering {
        let (x, y) = (self.point[0] ^ other.point[0], self.point[1] ^ other.point[1]);
        let axis = usize::from(x < y && x < x ^ y);
        (self.key, self.point[axis], self.row).cmp(&(other.key, other.point[axis], other.row))
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Bounds {
    pub low: Point,
    pub high: Point,
}

impl Bounds {
    const EMPTY: Self = Self { low: [u64::MAX; 2], high: [0; 2] };

    fn of(point: Point) -> Self {
        Self { low: point, high: point }
    }

    #[inline(always)]
    fn with(self, other: Self) -> Self {
        Self {
            low: [0, 1].map(|axis| self.low[axis].min(other.low[axis])),
            high: [0, 1].map(|axis| self.high[axis].max(other.high[axis])),
        }
    }

    #[inline(always)]
    fn meets(&self, other: &Self) -> bool {
        (0..2).fold(true, |all, axis| all & (self.low[axis] <= other.high[axis]) & (other.low[axis] <= self.high[axis]))
    }
}

struct Branch {
    /// No entry of this branch comes before it, unless the branch is its node's first.
    first: Entry,
    bounds: Bounds,
    node: Node,
}

enum Node {
    Leaf(Vec<Entry>),
    Inner(Vec<Branch>),
}

#[inline]
fn branch_for(branches: &[Branch], entry: &Entry) -> usize {
    // Rows mostly come in order, so the last branch is the likeliest.
    match branches.split_last() {
        Some((last, others)) if others.is_empty() || last.first.order(entry).is_le() => others.len(),
        _ => branches[1..].partition_point(|branch| branch.first.order(entry).is_le()),
    }
}

impl Node {
    fn bounds(&self) -> Bounds {
        match self {
            Self::Leaf(entries) => entries.iter().fold(Bounds::EMPTY, |all, entry| all.with(Bounds::of(entry.point))),
            Self::Inner(branches) => branches.iter().fold(Bounds::EMPTY, |all, branch| all.with(branch.bounds)),
        }
    }

    fn is_empty(&self) -> bool {
        matches!(self, Self::Leaf(all) if all.is_empty()) || matches!(self, Self::Inner(all) if all.is_empty())
    }

    fn into_branch(self) -> Branch {
        let first = match &self {
            Self::Leaf(entries) => entries[0],
            Self::Inner(branches) => branches[0].first,
        };
        Branch { first, bounds: self.bounds(), node: self }
    }

    /// Gives the upper half, if the node has had to split.
    fn insert(&mut self, entry: Entry) -> Option<Self> {
        match self {
            Self::Leaf(entries) => {
                entries.insert(entries.partition_point(|other| other.order(&entry).is_lt()), entry);
                (entries.len() >= FANOUT).then(|| Self::Leaf(entries.split_off(FANOUT / 2)))
            }
            Self::Inner(branches) => {
                let place = branch_for(branches, &entry);
                let branch = &mut branches[place];
                branch.bounds = branch.bounds.with(Bounds::of(entry.point));
                let upper = branch.node.insert(entry)?;
                branch.bounds = branch.node.bounds();
                branches.insert(place + 1, upper.into_branch());
                (branches.len() >= FANOUT).then(|| Self::Inner(branches.split_off(FANOUT / 2)))
            }
        }
    }

    fn remove(&mut self, entry: &Entry) {
        match self {
            Self::Leaf(entries) => _ = entries.remove(entries.partition_point(|other| other.order(entry).is_lt())),
            Self::Inner(branches) => {
                let place = branch_for(branches, entry);
                let Branch { bounds, node, .. } = &mut branches[place];
                node.remove(entry);
                let is_on_edge = |axis: usize| {
                    bounds.low[axis] < bounds.high[axis]
                        && [bounds.low[axis], bounds.high[axis]].contains(&entry.point[axis])
                };
                if node.is_empty() {
                    branches.remove(place);
                } else if is_on_edge(0) || is_on_edge(1) {
                    *bounds = node.bounds();
                }
            }
        }
    }

    /// Says whether the search may go on after this node.
    fn search(&self, search: &mut Search) -> bool {
        match self {
            Self::Leaf(entries) => {
                for entry in entries {
                    if (entry.key == search.from.key) & search.wanted.meets(&Bounds::of(entry.point))
                        && entry.order(&search.from).is_ge()
                    {
                        search.found.push(entry.row);
                        if search.found.len() == search.batch {
                            search.from = Entry { row: entry.row + 1, ..*entry };
                            return false;
                        }
                    }
                }
                true
            }
            Self::Inner(branches) => {
                // A branch holds the keys from its first entry's to the next branch's.
                let key = search.from.key;
                let start = match search.batch {
                    FIRST_BATCH => branches[1..].iter().take_while(|branch| branch.first.key < key).count(),
                    _ => branch_for(branches, &search.from),
                };
                for (place, branch) in branches.iter().enumerate().skip(start) {
                    if place > 0 && branch.first.key > key {
                        break;
                    }
                    if branch.bounds.meets(&search.wanted) && !branch.node.search(search) {
                        return false;
                    }
                }
                true
            }
        }
    }
}

/// A search under way. It finds ever larger batches, since the first row often ends it.
#[derive(Default)]
pub(super) struct Search {
    wanted: Bounds,
    from: Entry,
    /// The rest of the batch, the next row last.
    found: Vec<u32>,
    batch: usize,
    is_over: bool,
}

impl Search {
    pub fn start(&mut self, key: i64, wanted: Bounds) {
        self.found.clear();
        (self.wanted, self.from, self.batch, self.is_over) =
            (wanted, Entry { key, point: wanted.low, row: 0 }, FIRST_BATCH / 2, false);
    }

    /// The next row. It may have been removed since the search began.
    pub fn next(&mut self, tree: &Tree) -> Option<u32> {
        if self.found.is_empty() && !self.is_over {
            self.batch = (2 * self.batch).min(256);
            self.is_over = tree.0.search(self);
            self.found.reverse();
        }
        self.found.pop()
    }
}

pub(super) struct Tree(Node);

impl Default for Tree {
    fn default() -> Self {
        Self(Node::Leaf(Vec::new()))
    }
}

impl Tree {
    pub fn insert(&mut self, entry: Entry) {
        if let Some(upper) = self.0.insert(entry) {
            let lower = std::mem::take(self).0;
            self.0 = Node::Inner(vec![lower.into_branch(), upper.into_branch()]);
        }
    }

    /// Removes an entry that is there.
    pub fn remove(&mut self, entry: &Entry) {
        self.0.remove(entry);
        if self.0.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_search_finds_what_a_scan_finds() {
        let (mut random, mut tree, mut all) = (fastrand::Rng::with_seed(1), Tree::default(), Vec::<Entry>::new());
        for row in 0..12_000 {
            let mut point = || [random.u64(..300), random.u64(..300)];
            let (low, size, entry) = (point(), point(), Entry { key: i64::from(row % 3), point: point(), row });
            if !all.is_empty() && random.u32(..12_000) < row {
                tree.remove(&all.swap_remove(random.usize(..all.len())));
            } else {
                tree.insert(entry);
                all.push(entry);
            }
            if row % 20 == 0 {
                let (wanted, mut search) =
                    (Bounds { low, high: [low[0] + size[0], low[1] + size[1]] }, Search::default());
                search.start(entry.key, wanted);
                let mut found: Vec<_> = std::iter::from_fn(|| search.next(&tree)).collect();
                let fits = |it: &&Entry| it.key == entry.key && wanted.meets(&Bounds::of(it.point));
                let mut expected: Vec<_> = all.iter().filter(fits).map(|it| it.row).collect();
                found.sort_unstable();
                expected.sort_unstable();
                assert_eq!(found, expected);
            }
        }
    }
}
