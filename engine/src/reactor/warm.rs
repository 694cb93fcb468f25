//! Reads ahead the rows that the next few molecules will look up, and changes nothing.
//!
//! A search follows one link at a time, so in a store that outgrows the cache it mostly waits for memory. Here many
//! chains advance side by side, and their waits overlap.

use super::catalog::Catalog;
use super::index::{NO_ROW, extend_key};
use super::memory::Memory;
use super::plan::{Access, Plan};
use super::pot::Bench;

/// Stores of fewer bytes stay in the cache anyway.
const LARGE: usize = 3 << 19;
const MOLECULES: usize = 32;
/// The most rows that are read of one chain, and for one level.
const HOPS: usize = 16;
const ROWS: usize = 1024;

#[derive(Default)]
pub(super) struct Warmth {
    /// Turns until the next reading.
    left: usize,
    /// The rows that were reached at each level.
    rows: Vec<Vec<u32>>,
}

impl Warmth {
    fn read(&mut self, plan: &Plan, molecules: &[&[i64]], memory: &Memory) -> Option<()> {
        self.rows.resize(self.rows.len().max(plan.levels.len()), Vec::new());
        for (depth, level) in plan.levels.iter().enumerate().skip(1) {
            let Access::Direct(key) = &level.access else { return None };
            let (store, (earlier, later)) = (&memory.stores[level.store], self.rows.split_at_mut(depth));
            let fields =
                |at: &usize| plan.levels[*at].base..plan.levels[*at].base + memory.stores[plan.levels[*at].store].width;
            let from = (0..depth).find(|at| key.columns.iter().all(|(_, register)| fields(at).contains(register)))?;
            let (index, rows, source, base) =
                (&store.indexes[key.index], &mut later[0], plan.levels[from].store, fields(&from).start);
            let first = |word: &dyn Fn(usize) -> i64| {
                index.first(key.columns.iter().fold(0, |key, (_, register)| extend_key(key, word(register - base))))
            };
            rows.clear();
            if from == 0 {
                rows.extend(molecules.iter().map(|molecule| first(&|column| molecule[column])));
            } else {
                rows.extend(
                    earlier[from]
                        .iter()
                        .map(|row| first(&|column| memory.stores[source].columns[column][*row as usize])),
                );
            }
            let mut frontier = 0;
            for hop in 0..=HOPS {
                // Without a branch on what was read, so that no read waits for another.
                let mut end = frontier;
                for at in frontier..rows.len() {
                    rows[end] = rows[at];
                    end += usize::from(rows[end] != NO_ROW);
                }
                rows.truncate(end);
                if end == frontier || end > ROWS || hop == HOPS {
                    break;
                }
                rows.extend_from_within(frontier..);
                rows[end..].iter_mut().for_each(|row| *row = index.after(*row));
                frontier = end;
            }
            for column in &store.columns {
                std::hint::black_box(rows.iter().fold(0, |sum, row| sum ^ column[*row as usize]));
            }
        }
        Some(())
    }
}

impl Bench {
    /// Now and then reads ahead for the next molecules of the active one's store.
    #[inline(always)]
    pub(super) fn warm_if_due(&mut self, store: usize, catalog: &Catalog) {
        match self.warmth.left.checked_sub(1) {
            Some(left) => self.warmth.left = left,
            None => self.warm(store, catalog),
        }
    }

    #[inline(never)]
    fn warm(&mut self, store: usize, catalog: &Catalog) {
        let stores = &self.memory.stores;
        let plans = catalog.by_store[store].list.iter().filter_map(|place| catalog.roles[*place].plan.as_deref());
        let mut plans =
            plans.filter(|plan| plan.levels[1..].iter().any(|level| stores[level.store].bytes() >= LARGE)).peekable();
        if plans.peek().is_none() {
            self.warmth.left = if stores.iter().take(MOLECULES).any(|store| store.bytes() >= LARGE) {
                MOLECULES
            } else {
                64 * MOLECULES
            };
            return;
        }
        self.warmth.left = MOLECULES;
        let molecules =
            self.agenda.iter(stores).take(MOLECULES).filter(|molecule| molecule.0 == store).map(|molecule| molecule.1);
        let molecules: smallvec::SmallVec<[_; MOLECULES]> = molecules.collect();
        for plan in plans {
            self.warmth.read(plan, &molecules, &self.memory);
        }
    }
}
