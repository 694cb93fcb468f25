//! An index on a key and one or two numbers together: a B-tree in Z-order whose branches know their bounding boxes.
//!
//! The boxes answer two ranges at once, as for neighbours in a plane, and also two open ones, as for the intervals
//! that contain a point. Work mostly goes on near where it last was, so it climbs from the latest leaf only as far as
//! it must, where a plain B-tree would come down from its root.

mod finger;
mod node;
#[cfg(test)]
mod tests;

use self::finger::Finger;
pub(super) use self::node::{Bounds, Entry};
use self::node::{Children, FANOUT, Node, places};

const FIRST_BATCH: usize = 8;
/// The parent of the root.
const NONE: u32 = u32::MAX;

/// A node by its height above the leaves and its number among the nodes of that height.
type NodeId = (usize, u32);

/// The nodes of one height. Leaves have no children.
#[derive(Default)]
struct Level {
    nodes: Vec<Node>,
    children: Vec<Children>,
    free: Vec<u32>,
}

pub(super) struct Tree {
    /// The highest has only the root, as its node 0.
    levels: Vec<Level>,
    /// The leaf of each row.
    leaves: Vec<u32>,
    /// The leaf that was changed last.
    latest: u32,
    finger: Finger,
    /// The key and the box of the last search, if that has ended since the last change, and the rows that it found.
    last: Option<(i64, Bounds)>,
    last_rows: Vec<u32>,
}

impl Default for Tree {
    fn default() -> Self {
        let mut tree = Self {
            levels: vec![Level::default()],
            leaves: Vec::new(),
            latest: 0,
            finger: Finger::default(),
            last: None,
            last_rows: Vec::new(),
        };
        tree.add_node(0);
        tree
    }
}

impl Tree {
    #[inline(always)]
    fn node(&self, (height, number): NodeId) -> &Node {
        &self.levels[height].nodes[number as usize]
    }

    #[inline(always)]
    fn node_mut(&mut self, (height, number): NodeId) -> &mut Node {
        &mut self.levels[height].nodes[number as usize]
    }

    #[inline(always)]
    fn children(&self, (height, number): NodeId) -> &Children {
        &self.levels[height].children[number as usize]
    }

    #[inline(always)]
    fn children_mut(&mut self, (height, number): NodeId) -> &mut Children {
        &mut self.levels[height].children[number as usize]
    }

    /// A node's parent, and its place there.
    #[inline(always)]
    fn parent(&self, id: NodeId) -> Option<(NodeId, usize)> {
        let node = self.node(id);
        (node.parent != NONE).then_some(((id.0 + 1, node.parent), node.place as usize % FANOUT))
    }

    fn add_node(&mut self, height: usize) -> NodeId {
        let level = &mut self.levels[height];
        let number = level.free.pop().unwrap_or_else(|| {
            level.nodes.push(Node::default());
            level.children.extend((height > 0).then(Children::default));
            level.nodes.len() as u32 - 1
        });
        level.nodes[number as usize].parent = NONE;
        (height, number)
    }

    fn bounds(&self, id: NodeId) -> Bounds {
        match id.0 {
            0 => self.node(id).bounds(),
            _ => (0..self.node(id).len).fold(Bounds::EMPTY, |all, at| all.with(self.children(id).bounds(at))),
        }
    }

    /// The lowest node above the latest leaf that has everything from `first` to `last`.
    #[inline(always)]
    fn covering(&self, first: &Entry, last: &Entry) -> NodeId {
        let mut id = (0, self.latest);
        let (mut found, mut is_closed) = (id, [false; 2]);
        while is_closed != [true; 2]
            && let Some((parent, at)) = self.parent(id)
        {
            let (node, has_end) = (self.node(parent), [at > 0, at + 1 < self.node(parent).len]);
            let is_outside = [
                has_end[0] && !is_closed[0] && first.is_before(&node.get(at)),
                has_end[1] && !is_closed[1] && !last.is_before(&node.get(at + 1)),
            ];
            is_closed = [is_closed[0] | has_end[0], is_closed[1] | has_end[1]];
            if is_outside != [false; 2] {
                (found, is_closed) = (parent, [false; 2]);
            }
            id = parent;
        }
        found
    }

    /// Fills a place of a node. In a branch the entry stands for a child, given with its bounds.
    #[inline(always)]
    fn put(&mut self, id: NodeId, at: usize, (entry, child, bounds): (Entry, u32, Bounds)) {
        self.node_mut(id).set(at, entry);
        if id.0 > 0 {
            let children = self.children_mut(id);
            children.numbers[at] = child;
            children.set_bounds(at, bounds);
            let child = self.node_mut((id.0 - 1, child));
            (child.parent, child.place) = (id.1, at as u32);
        }
    }

    #[inline(always)]
    fn take(&self, id: NodeId, at: usize) -> (Entry, u32, Bounds) {
        let entry = self.node(id).get(at);
        match id.0 {
            0 => (entry, entry.row, Bounds::EMPTY),
            _ => (entry, self.children(id).numbers[at], self.children(id).bounds(at)),
        }
    }

    /// Puts a row or a child into a node that has room.
    #[inline(always)]
    fn adopt(&mut self, id: NodeId, at: usize, member: (Entry, u32, Bounds)) {
        for place in (at..self.node(id).len).rev() {
            self.put(id, place + 1, self.take(id, place));
        }
        self.put(id, at, member);
        self.node_mut(id).len += 1;
        if id.0 == 0 {
            self.leaves[member.1 as usize] = id.1;
        }
    }

    /// Moves the upper part of a full node, which has just gained this place, to a new one.
    fn split(&mut self, id: NodeId, gained: usize) {
        if self.node(id).parent == NONE {
            self.levels.push(Level::default());
            let root = self.add_node(id.0 + 1);
            self.adopt(root, 0, (Entry::default(), id.1, Bounds::EMPTY));
        }
        let Some((parent, at)) = self.parent(id) else { return };
        // Rows that come in order would otherwise leave every node half empty.
        let (upper, kept) = (self.add_node(id.0), if gained + 1 == FANOUT { FANOUT - 3 } else { FANOUT / 2 });
        (kept..FANOUT).for_each(|place| self.adopt(upper, place - kept, self.take(id, place)));
        self.node_mut(id).len = kept;
        let lower_bounds = self.bounds(id);
        self.children_mut(parent).set_bounds(at, lower_bounds);
        self.adopt(parent, at + 1, (self.node(upper).get(0), upper.1, self.bounds(upper)));
        if self.node(parent).len == FANOUT {
            self.split(parent, at + 1);
        }
    }

    /// Makes room for about so many rows in all, since each outgrown copy of the leaves would take memory too.
    pub fn reserve(&mut self, rows: usize) {
        let leaves = &mut self.levels[0].nodes;
        let _ = leaves.try_reserve((2 * rows / FANOUT).saturating_sub(leaves.len()));
    }

    pub fn insert(&mut self, entry: Entry) {
        if self.leaves.len() <= entry.row as usize {
            self.leaves.resize(entry.row as usize + 1, NONE);
        }
        let mut leaf = self.covering(&entry, &entry);
        while leaf.0 > 0 {
            leaf = (leaf.0 - 1, self.children(leaf).numbers[self.node(leaf).rank(1, &entry)]);
        }
        let (at, mut id) = (self.node((0, leaf.1)).rank(0, &entry), leaf);
        self.adopt((0, leaf.1), at, (entry, entry.row, Bounds::EMPTY));
        while let Some((parent, place)) = self.parent(id)
            && let old = self.children(parent).bounds(place)
            && let new = old.with(Bounds::of(entry.point))
            && new != old
        {
            self.children_mut(parent).set_bounds(place, new);
            id = parent;
        }
        if self.node(leaf).len == FANOUT {
            self.split(leaf, at);
            self.finger.searches = 0;
        }
        self.latest = self.leaves[entry.row as usize];
        self.note_change(leaf.1);
    }

    #[inline(always)]
    fn note_change(&mut self, leaf: u32) {
        self.last = None;
        self.finger.searches *= u32::from(leaf == self.finger.leaf);
    }

    /// Closes the gap that a row or a child leaves.
    #[inline(always)]
    fn close(&mut self, id: NodeId, at: usize) {
        self.node_mut(id).len -= 1;
        (at..self.node(id).len).for_each(|place| self.put(id, place, self.take(id, place + 1)));
    }

    /// Removes a row that is there.
    pub fn remove(&mut self, row: u32) {
        let mut id = (0, self.leaves[row as usize]);
        self.note_change(id.1);
        self.close((0, id.1), self.node(id).place_of(row));
        while self.node(id).len == 0 {
            let Some((parent, at)) = self.parent(id) else {
                return *self = Self { leaves: std::mem::take(&mut self.leaves), ..Self::default() };
            };
            self.levels[id.0].free.push(id.1);
            self.finger.searches = 0;
            self.close(parent, at);
            id = parent;
        }
        self.latest = (1..=id.0).rfold(id.1, |number, height| self.children((height, number)).numbers[0]);
        while let Some((parent, at)) = self.parent(id)
            && let new = self.bounds(id)
            && new != self.children(parent).bounds(at)
        {
            self.children_mut(parent).set_bounds(at, new);
            id = parent;
        }
    }

    /// Says whether the search may go on after this node.
    fn search(&self, mut id: NodeId, search: &mut Search) -> bool {
        let goes_on = search.batch > FIRST_BATCH;
        while id.0 > 0 {
            let (node, children) = (self.node(id), self.children(id));
            let done = if goes_on { node.rank(1, &search.from) } else { 0 };
            let candidates = children.candidates(node, search.from.key, &search.wanted) >> done << done;
            // Where the way is the last search's, the processor can go ahead without waiting for the test.
            let usual = &mut search.way[id.0 % FANOUT];
            if candidates != 1 << *usual {
                *usual = candidates.checked_ilog2().unwrap_or(0);
                return places(candidates).all(|at| self.search((id.0 - 1, children.numbers[at]), search));
            }
            id = (id.0 - 1, children.numbers[*usual as usize % FANOUT]);
        }
        let node = self.node((0, id.1));
        for entry in places(node.within(&search.wanted)).map(|at| node.get(at)) {
            if entry.key == search.from.key && !(goes_on && entry.is_before(&search.from)) {
                search.found.push(entry.row);
                if search.found.len() == search.batch {
                    search.from = Entry { row: entry.row + 1, ..entry };
                    return false;
                }
            }
        }
        true
    }
}

/// A search under way. It finds ever larger batches, since the first row often ends it.
#[derive(Default)]
pub(super) struct Search {
    wanted: Bounds,
    from: Entry,
    /// The batch, and how many of its rows have been given out.
    found: Vec<u32>,
    given: usize,
    batch: usize,
    is_over: bool,
    /// Whether the box lacks a side, so that the order of the tree says little of where its rows lie.
    is_open: bool,
    /// For each height, the place of the child that was last gone into.
    way: [u32; FANOUT],
}

impl Search {
    #[inline]
    pub fn start(&mut self, key: i64, wanted: Bounds) {
        (self.wanted, self.from) = (wanted, Entry { key, point: wanted.low, row: 0 });
        self.is_open = [wanted.low, wanted.high].as_flattened().iter().any(|side| side.is_infinite());
        (self.given, self.batch, self.is_over) = (self.found.len(), FIRST_BATCH / 2, false);
    }

    /// The next row. It may have been removed since the search began.
    #[inline]
    pub fn next(&mut self, tree: &mut Tree) -> Option<u32> {
        if self.given >= self.found.len() && !self.is_over {
            self.found.clear();
            (self.given, self.batch) = (0, (2 * self.batch).min(256));
            let (asked, is_first) = ((self.from.key, self.wanted), self.batch == FIRST_BATCH);
            if is_first && tree.last == Some(asked) {
                // A rule that is the same both ways round asks twice.
                self.found.extend_from_slice(&tree.last_rows);
                self.is_over = true;
            } else if self.is_open && tree.is_local(asked.0, &asked.1) {
                self.is_over = tree.search((0, tree.latest), self);
            } else {
                let last = Entry { point: self.wanted.high, row: u32::MAX, ..self.from };
                self.is_over = tree.search(tree.covering(&self.from, &last), self);
                if is_first && self.is_over && !self.is_open {
                    tree.last = Some(asked);
                    tree.last_rows.clone_from(&self.found);
                }
            }
        }
        self.given += 1;
        self.found.get(self.given - 1).copied()
    }
}
