//! Many turns at once, in vector lanes: a run of like molecules that are each mapped, dropped, or set against one row
//! that stays. It does exactly what the short cuts would do one turn at a time, and stops before any other kind of turn.

use super::Ledger;
use super::catalog::{Catalog, Role};
use super::memory::Memory;
use super::pot::Bench;
use super::shortcut::REACTION_WORK;
use crate::scalar::{LANES, Lanes, Sieve};

/// A shorter streak does not pay, and puts the next attempt off, by at most this many turns.
const SHORT: usize = 8;
const LONGEST_PAUSE: u32 = 4096;

/// A short cut in lanes.
pub(super) struct InLanes {
    pub matches: Sieve,
    /// Its outputs are the words that go to the back of the line.
    pub products: Sieve,
}

#[derive(Default)]
pub(super) struct Streaks {
    /// Turns until the next attempt, and how many there were before this one.
    pub wait: u32,
    pause: u32,
    columns: Vec<Vec<i64>>,
    scratch: Vec<Lanes>,
    /// For each role that fires: its place in the catalog, its lanes, and where its outputs lie.
    fired: Vec<(usize, u64, std::ops::Range<usize>)>,
    outputs: Vec<Lanes>,
}

impl Streaks {
    /// Works out one role for the `open` lanes, and gives those that it leaves to later roles.
    fn play(&mut self, place: usize, role: &Role, open: u64, memory: &mut Memory) -> Option<u64> {
        let Some(shortcut) = &role.shortcut else { return role.is_idle(&memory.stores).then_some(open) };
        let (lanes, registers) = (shortcut.lanes.as_ref()?, &mut memory.registers.0);
        if memory.stores[shortcut.holder].len == 0 {
            return None;
        }
        if let Some(partner) = &shortcut.partner {
            let store = &memory.stores[partner.store];
            let (1, [rows]) = (store.len, &store.alive[..]) else { return None };
            store.read(rows.trailing_zeros(), &mut registers[partner.base..]);
        }
        let (matching, unsure) = lanes.matches.decide(&self.columns, open, registers, &mut self.scratch);
        let (made, failed) = lanes.products.decide(&self.columns, matching & !unsure, registers, &mut self.scratch);
        let start = self.outputs.len();
        self.outputs.extend(lanes.products.outputs(&self.columns, &self.scratch));
        self.fired.push((place, made & !failed, start..self.outputs.len()));
        Some(open & !matching & !unsure)
    }
}

impl Bench {
    /// Takes up to `most` turns of this store's molecules, if they are next. Says how many it took.
    #[inline(never)]
    pub(super) fn streak(&mut self, store: usize, most: u64, catalog: &Catalog, ledger: &mut Ledger) -> u64 {
        let mut taken = 0;
        loop {
            let count = self.take_block(store, (most - taken).min(LANES as u64) as usize, catalog, ledger);
            taken += count as u64;
            if count < LANES {
                let streaks = &mut self.streaks;
                streaks.pause = if taken < SHORT as u64 { (2 * streaks.pause + 1).min(LONGEST_PAUSE) } else { 0 };
                streaks.wait = streaks.pause;
                return taken;
            }
        }
    }

    fn take_block(&mut self, store: usize, most: usize, catalog: &Catalog, ledger: &mut Ledger) -> usize {
        let (memory, streaks, roles) = (&mut self.memory, &mut self.streaks, &catalog.by_store[store]);
        let stride = 1 + memory.stores[store].width;
        let Some(line) = self.agenda.next_line().filter(|_| roles.epoch == memory.epoch) else { return 0 };
        let run = line.waiting().chunks_exact(stride).take(most).take_while(|molecule| molecule[0] == store as i64);
        let count = run.clone().count();
        if count < SHORT {
            return 0;
        }
        streaks.columns.resize_with(streaks.columns.len().max(stride - 1), || vec![0; LANES]);
        for (field, column) in (1..stride).zip(&mut streaks.columns) {
            column
                .iter_mut()
                .zip(line.waiting().chunks_exact(stride))
                .for_each(|(cell, molecule)| *cell = molecule[field]);
        }
        streaks.fired.clear();
        streaks.outputs.clear();
        roles.list.iter().try_fold(u64::MAX >> (LANES - count), |open, place| {
            streaks.play(*place, &catalog.roles[*place], open, memory).filter(|open| *open != 0)
        });
        let count = streaks.fired.iter().fold(0, |all, (_, lanes, _)| all | lanes).trailing_ones() as usize;
        if count == 0 {
            return 0;
        }
        line.skip(count * stride);
        memory.stores[store].queued -= count;
        for (place, lanes, _) in &streaks.fired {
            let (role, reactions) = (&catalog.roles[*place], (lanes << (LANES - count)).count_ones());
            ledger.count(role.meeting.rule, reactions.into(), REACTION_WORK);
            let products = role.shortcut.iter().flat_map(|shortcut| shortcut.product_stores());
            products.for_each(|store| memory.stores[store].queued += reactions as usize);
        }
        streaks.fired.retain(|(_, lanes, outputs)| *lanes != 0 && !outputs.is_empty());
        for lane in 0..if streaks.fired.is_empty() { 0 } else { count } {
            if let Some((_, _, outputs)) = streaks.fired.iter().find(|(_, lanes, _)| lanes >> lane & 1 != 0) {
                self.agenda.far.words.extend(streaks.outputs[outputs.clone()].iter().map(|words| words[lane]));
            }
        }
        count
    }
}
