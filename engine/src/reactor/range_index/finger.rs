//! What is known of one key's rows outside the latest leaf. A sweep along an axis mostly needs that leaf alone.

use smallvec::SmallVec;

use super::node::places;
use super::{Bounds, Entry, NodeId, Tree};

#[derive(Default)]
pub(super) struct Finger {
    pub leaf: u32,
    key: i64,
    pub searches: u32,
    /// Around those before the leaf, and those after it. Worked out at the second search.
    pub outside: [Bounds; 2],
}

impl Tree {
    /// Adds a key's rows under a node to the finger's boxes. `side` is 0 until the walk has met the finger's leaf, which
    /// lies on this path from the root.
    fn survey(&mut self, id: NodeId, path: &[u32], side: &mut usize) {
        let key = self.finger.key;
        if id == (0, path[0]) {
            return *side = 1;
        } else if id.0 == 0 {
            let own = (0..self.node(id).len).map(|at| self.node(id).get(at)).filter(|entry| entry.key == key);
            return self.finger.outside[*side] =
                own.fold(self.finger.outside[*side], |all, it| all.with(Bounds::of(it.point)));
        }
        let holders = self.node(id).holders(key);
        for at in places(holders) {
            let child = (id.0 - 1, self.children(id).numbers[at]);
            let is_between = holders >> at & 2 != 0 && holders & ((1 << at) - 1) != 0;
            if is_between && child.1 != path[child.0] {
                self.finger.outside[*side] = self.finger.outside[*side].with(self.children(id).bounds(at));
            } else {
                self.survey(child, path, side);
            }
        }
    }

    /// Whether all of a key's rows in a box are known to lie in the latest leaf.
    #[inline(always)]
    pub(super) fn is_local(&mut self, key: i64, wanted: &Bounds) -> bool {
        if (self.finger.leaf, self.finger.key) != (self.latest, key) {
            self.finger = Finger { leaf: self.latest, key, ..Finger::default() };
        }
        self.finger.searches = self.finger.searches.saturating_add(1);
        if self.finger.searches == 2 {
            let path = std::iter::successors(Some((0, self.latest)), |id| Some(self.parent(*id)?.0));
            let path: SmallVec<[u32; 16]> = path.map(|id| id.1).collect();
            let ends =
                [(Bounds::ALL.low, 0), (Bounds::ALL.high, u32::MAX)].map(|(point, row)| Entry { key, point, row });
            self.finger.outside = [Bounds::EMPTY; 2];
            self.survey(self.covering(&ends[0], &ends[1]), &path, &mut 0);
        }
        self.finger.searches >= 2 && !self.finger.outside.iter().any(|side| side.meets(wanted))
    }
}
