//! A streak in vector lanes: like molecules in line that are each mapped, dropped, or set against one row that stays.

use super::Ledger;
use super::catalog::{Catalog, Role};
use super::memory::Memory;
use super::pot::Bench;
use super::shortcut::{REACTION_WORK, Shortcut};
use super::store::Store;
use crate::scalar::{LANES, Lanes, Sieve};

/// A shorter block does not pay.
const SHORT: usize = 24;

/// A short cut in lanes.
pub(super) struct InLanes {
    matches: Sieve,
    /// One for each exchange. Its outputs are the words that go to the back of the line.
    products: Vec<Sieve>,
}

impl InLanes {
    pub fn new(shortcut: &Shortcut, active: &Store) -> Option<Self> {
        let (mut tests, row) = (shortcut.guard.clone(), active.base..active.base + active.width);
        if let Some(partner) = &shortcut.partner {
            tests.append(Some(&partner.tests).filter(|_| !partner.consumed && partner.key.is_none())?);
        }
        let products = shortcut.exchanges.iter().map(|exchange| {
            let stays_in_line = exchange.waits_in_line || exchange.products.is_empty();
            stays_in_line.then(|| Sieve::exact(&exchange.code, row.clone(), &exchange.words))?
        });
        let products = products.collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())?;
        Some(Self { matches: Sieve::exact(&tests, row, &[])?, products })
    }
}

/// An exchange that some lanes take.
struct Fired {
    role: usize,
    exchange: usize,
    lanes: u64,
    outputs: std::ops::Range<usize>,
}

#[derive(Default)]
pub(super) struct Block {
    columns: Vec<Vec<i64>>,
    scratch: Vec<Lanes>,
    fired: Vec<Fired>,
    outputs: Vec<Lanes>,
}

impl Block {
    /// Turns molecules in line into columns, up to the first of another store. Says how many.
    #[inline(always)]
    fn fill(&mut self, words: &[i64], stride: usize) -> usize {
        let molecules = words.chunks_exact(stride);
        let is_mixed = molecules.clone().fold(0, |others, molecule| others | (molecule[0] ^ words[0])) != 0;
        for (field, column) in (1..stride).zip(&mut self.columns) {
            column.iter_mut().zip(molecules.clone()).for_each(|(cell, molecule)| *cell = molecule[field]);
        }
        if is_mixed { molecules.take_while(|molecule| molecule[0] == words[0]).count() } else { molecules.len() }
    }

    /// Works out one role for the `open` lanes, and gives those that it leaves to later roles.
    fn play(&mut self, place: usize, role: &Role, open: u64, memory: &mut Memory) -> Option<u64> {
        if role.is_idle(&memory.stores) {
            return Some(open);
        }
        let (shortcut, registers) = (role.shortcut.as_ref()?, &mut memory.registers.0);
        let lanes = shortcut.lanes.as_ref()?;
        if let Some(partner) = &shortcut.partner {
            let store = &memory.stores[partner.store];
            let (1, [rows]) = (store.len, &store.alive[..]) else { return None };
            store.read(rows.trailing_zeros(), &mut registers[partner.base..]);
        }
        let (matching, unsure) = lanes.matches.decide(&self.columns, 0, open, registers, &mut self.scratch);
        for (exchange, products) in lanes.products.iter().enumerate().filter(|_| matching & !unsure != 0) {
            let (made, failed) = products.decide(&self.columns, 0, matching & !unsure, registers, &mut self.scratch);
            let start = self.outputs.len();
            products.outputs(&self.columns, &self.scratch).for_each(|lanes| self.outputs.push(*lanes));
            self.fired.push(Fired { role: place, exchange, lanes: made & !failed, outputs: start..self.outputs.len() });
        }
        Some(open & !matching & !unsure)
    }

    /// Appends the products of the lanes that fired, in their order.
    fn append_products(&self, line: &mut Vec<i64>) {
        let producing = || self.fired.iter().filter(|fired| fired.lanes != 0 && !fired.outputs.is_empty());
        let (start, mut left) = (line.len(), producing().fold(0, |all, fired| all | fired.lanes));
        let words: usize = producing().map(|fired| fired.lanes.count_ones() as usize * fired.outputs.len()).sum();
        if let (Some(only), None) = (producing().next(), producing().nth(1))
            && left == u64::MAX
        {
            line.resize(start + words, 0);
            for (place, output) in self.outputs[only.outputs.clone()].iter().enumerate() {
                line[start + place..]
                    .iter_mut()
                    .step_by(only.outputs.len())
                    .zip(output)
                    .for_each(|(word, lane)| *word = *lane);
            }
            return;
        }
        while left != 0 {
            let lane = left.trailing_zeros() as usize;
            left &= left - 1;
            if let Some(fired) = self.fired.iter().find(|fired| fired.lanes >> lane & 1 != 0) {
                self.outputs[fired.outputs.clone()].iter().for_each(|words| line.push(words[lane]));
            }
        }
    }
}

impl Bench {
    /// Takes up to `most` turns of this store's molecules, which are next in line. Says how many it took.
    pub(super) fn take_in_lanes(&mut self, store: usize, most: usize, catalog: &Catalog, ledger: &mut Ledger) -> usize {
        let mut taken = 0;
        loop {
            let count = self.take_block(store, (most - taken).min(LANES), catalog, ledger);
            taken += count;
            if count < LANES {
                return taken;
            }
        }
    }

    fn take_block(&mut self, store: usize, most: usize, catalog: &Catalog, ledger: &mut Ledger) -> usize {
        let (memory, block, line) = (&mut self.memory, &mut self.streaks.block, self.agenda.outer_line());
        let stride = 1 + memory.stores[store].width;
        let words = &line.front()[..line.front().len().min(most * stride)];
        if words.len() < SHORT * stride || words[0] != store as i64 {
            return 0;
        }
        block.columns.resize_with(block.columns.len().max(stride - 1), || vec![0; LANES]);
        let count = match stride {
            // A known stride lets the commonest shapes be moved in vectors.
            2 => block.fill(words, 2),
            3 => block.fill(words, 3),
            _ => block.fill(words, stride),
        };
        block.fired.clear();
        block.outputs.clear();
        catalog.by_store[store].list.iter().try_fold(u64::MAX >> (LANES - count), |open, place| {
            block.play(*place, &catalog.roles[*place], open, memory).filter(|open| *open != 0)
        });
        let count = block.fired.iter().fold(0, |all, fired| all | fired.lanes).trailing_ones() as usize;
        if count == 0 {
            return 0;
        }
        line.skip(count * stride);
        memory.stores[store].queued -= count;
        for fired in &mut block.fired {
            fired.lanes &= u64::MAX >> (LANES - count);
            let (role, reactions) = (&catalog.roles[fired.role], fired.lanes.count_ones());
            ledger.count(role.meeting.rule, reactions.into(), REACTION_WORK);
            let products = role.shortcut.iter().flat_map(|shortcut| &shortcut.exchanges[fired.exchange].products);
            products.for_each(|(store, _)| memory.stores[*store].queued += reactions as usize);
        }
        block.append_products(self.agenda.far.end());
        count
    }
}
