//! Many turns at once. A streak does exactly what the short cuts would do one turn at a time, and stops before any other
//! kind of turn, so nothing but the time shows whether there was one.

use super::Ledger;
use super::catalog::Catalog;
use super::circuit::Circuits;
use super::lanes::Block;
use super::memory::{Memory, REMINDER};
use super::pot::Bench;
use crate::eval::Context;

/// A shorter streak does not pay, and puts the next attempt off, by at most this many turns.
const SHORT: usize = 4;
const LONGEST_PAUSE: u32 = 4096;

#[derive(Default)]
pub(super) struct Streaks {
    /// Turns until the next attempt, and how many there were before this one.
    pub wait: u32,
    pause: u32,
    pub block: Block,
    pub circuits: Circuits,
}

impl Bench {
    /// Takes up to `most` turns, and says how many.
    #[inline(never)]
    pub(super) fn streak(
        &mut self,
        most: usize,
        catalog: &Catalog,
        ledger: &mut Ledger,
        context: &mut Context,
    ) -> usize {
        let (most, mut taken) = (most.min(self.agenda.patience()), 0);
        let next = self.agenda.upcoming().filter(|store| *store > REMINDER && catalog.is_current(*store, &self.memory));
        if let Some(store) = next.filter(|_| most > 0) {
            if self.cursors.vectors && self.agenda.near.is_empty() {
                taken = self.take_alike(store, most, catalog, ledger);
            }
            if taken < SHORT && context.native {
                self.streaks.circuits.heat += self.streaks.pause as usize + 1;
                taken +=
                    self.take_natively(store, (most - taken).min(self.agenda.patience()), catalog, ledger, context);
            }
        }
        let streaks = &mut self.streaks;
        streaks.pause = if taken < SHORT { (2 * streaks.pause + 1).min(LONGEST_PAUSE) } else { 0 };
        streaks.wait = streaks.pause;
        taken
    }

    /// A streak of the molecules of one store.
    #[inline(always)]
    fn take_alike(&mut self, number: usize, most: usize, catalog: &Catalog, ledger: &mut Ledger) -> usize {
        if let Some(taken) = self.fold(number, most, catalog, ledger) {
            return taken;
        }
        let (Memory { stores, heap, .. }, places) = (&mut self.memory, &catalog.by_store[number].list);
        if stores[number].len > 0 && places.iter().all(|place| catalog.roles[*place].is_idle(stores)) {
            let store = &mut stores[number];
            let taken = self.agenda.take_while(number, store.width, most, |fields| {
                store.insert(fields, heap);
                true
            });
            store.queued -= taken;
            return taken;
        }
        if self.agenda.stack.is_empty() && self.agenda.near_turns == 0 {
            self.take_in_lanes(number, most, catalog, ledger)
        } else {
            0
        }
    }
}
