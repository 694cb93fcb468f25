//! A hot condition as a native loop over a block of rows.
//!
//! Like a vector sieve it only drops rows that would fail, so it changes neither results nor work. It takes over where
//! the sieve lets too many through: hashes, powers, table look-ups, very large or negative operands.

use std::cell::{Cell, OnceCell, RefCell};
use std::ops::Range;

use foldhash::HashMap;
use language::value::Type;

use super::Loaded;
use super::emit::{ENTRY_WORDS, Entry};
use super::unit::Unit;
use crate::eval::Context;
use crate::scalar::{LANES, Register, Term};

/// The rows that fail one by one before the condition is compiled. Tests compile nearly at once.
const HOT: u32 = if cfg!(test) { 100 } else { 200_000 };
/// Fewer rows than this are not worth a call.
const FEW_ROWS: u32 = 8;

pub(crate) struct Scan {
    unit: Unit,
    /// The registers that stand for a row's fields.
    row: Range<Register>,
    heat: Cell<u32>,
    loaded: OnceCell<Option<RefCell<Loaded>>>,
}

impl Scan {
    /// `known` lists the registers that the condition may read, and `types` those that it binds too.
    pub fn new(condition: Term, known: Vec<Register>, types: HashMap<Register, Type>, row: Range<Register>) -> Self {
        Self { unit: Unit::of_condition(condition, known, types), row, heat: Cell::new(0), loaded: OnceCell::new() }
    }

    pub fn note_rejected(&self, rows: u32) {
        self.heat.set(self.heat.get().saturating_add(rows));
    }

    /// Of some rows of a block, those that may pass.
    pub fn narrow(
        &self,
        rows: u64,
        block: usize,
        columns: &[Vec<i64>],
        registers: &[i64],
        context: &mut Context,
    ) -> u64 {
        if self.heat.get() < HOT || rows.count_ones() < FEW_ROWS || !context.native {
            return rows;
        }
        let load = || Loaded::new(&self.unit, Entry::Scan(self.row.clone()), 0, context.machine).map(RefCell::new);
        let Some(loaded) = self.loaded.get_or_init(load) else { return rows };
        let loaded = &mut *loaded.borrow_mut();
        let blocks = loaded.memory.data_mut(&mut loaded.store).as_chunks_mut::<8>().0.chunks_mut(LANES);
        for (register, lanes) in self.unit.instances[0].parameters.iter().zip(blocks) {
            let words = if self.row.contains(register) {
                &columns[register - self.row.start][block * LANES..][..LANES]
            } else {
                &registers[*register..=*register]
            };
            lanes.iter_mut().zip(words).for_each(|(lane, word)| *lane = word.to_le_bytes());
        }
        let mut words = [0; ENTRY_WORDS];
        words[0] = rows as i64;
        // If an operation fails, the rows are tested one by one.
        loaded.enter(1, 0, words, context.host).map_or(rows, |(passing, _)| passing as u64)
    }
}
