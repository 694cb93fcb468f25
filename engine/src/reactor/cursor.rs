//! Walks through one level's candidates. Rows are only removed while a cursor is in use, never added or moved.

use super::heap::Heap;
use super::index::{Entry, NO_ROW, entry, extend_key, hash_at};
use super::memory::Memory;
use super::plan::{Access, Level, Probe};
use super::store::Store;
use crate::eval::{Context, Outcome, may_match};
use crate::scalar::{LANES, Lanes, Verdict};

const CHAIN_STEP_COST: u64 = 4;
const TREE_STEP_COST: u64 = 60;
/// A store gets an ordered index once it has this many rows, and scans have cost this much for each.
const ORDER_FROM_ROWS: usize = 1024;
const ORDER_FROM_WORK: u64 = 100;
/// Fewer rows than this are not worth a sieve.
const FEW_ROWS: usize = 8;
/// The blocks that a sieve takes between two polls.
const STRETCH: usize = 1024;

#[derive(Clone, Copy)]
enum Position {
    /// The next block, and of the one before it the rows that are left and how many there were.
    Scan {
        block: usize,
        left: u64,
        offered: u32,
    },
    Chain {
        index: usize,
        next: u32,
    },
    /// After `steps` more rows a scan is the better bet.
    Tree {
        order: usize,
        from: Entry,
        to: Entry,
        steps: usize,
    },
}

#[derive(Clone, Copy)]
pub(super) struct Cursor {
    /// The row that was found last.
    pub row: u32,
    /// The next row of the chain, where the key is direct. That is too common to go through `position`.
    next: u32,
    position: Position,
}

impl Default for Cursor {
    fn default() -> Self {
        Self { row: NO_ROW, next: NO_ROW, position: Position::Scan { block: 0, left: 0, offered: 0 } }
    }
}

/// One cursor for each level of the plan that is being searched.
#[derive(Default)]
pub(super) struct Cursors {
    pub all: Vec<Cursor>,
    /// Whether a level's tests could not decide, so that the whole condition has to be evaluated.
    pub unsure: bool,
    pub vectors: bool,
    scratch: Vec<Lanes>,
}

#[inline]
fn scan_from_start(store: &mut Store) -> Position {
    while store.alive.get(store.first_block) == Some(&0) {
        store.first_block += 1;
    }
    Position::Scan { block: store.first_block, left: 0, offered: 0 }
}

/// `None` if the key fails to evaluate; a scan then finds out whether that matters.
#[inline(never)]
fn boxed_probe(probe: &Probe, memory: &Memory, context: &mut Context) -> Outcome<Option<i64>> {
    context.charge(30)?;
    match probe {
        Probe::Word(register) => Ok(Some(memory.registers.0[*register])),
        Probe::Hash(source, path) => Ok(Some(hash_at(&source.value(memory), path))),
        Probe::Computed(loads, code) => {
            loads.run(memory, context);
            match code.value(context) {
                Ok(value) => Ok(Some(hash_at(&value, &[]))),
                Err(fault) if fault.interrupts() => Err(fault),
                Err(_) => Ok(None),
            }
        }
    }
}

#[inline(never)]
fn enter_tree(level: &Level, memory: &mut Memory) -> Option<Position> {
    let Access::Range { column, low, high } = level.access else { return None };
    let store = &mut memory.stores[level.store];
    if !store.orders.iter().any(|order| order.column == column) && store.range_work > ORDER_FROM_WORK * store.len as u64
    {
        store.order_by(column);
    }
    let order = store.orders.iter().position(|order| order.column == column)?;
    if level.prepare.run(&mut memory.registers.0) != Verdict::Holds {
        return None;
    }
    let bound = |register: Option<usize>| register.map(|register| store.sortable(column, memory.registers.0[register]));
    let (from, to) = (entry(bound(low).unwrap_or(i64::MIN), 0), entry(bound(high).unwrap_or(i64::MAX), NO_ROW));
    Some(Position::Tree { order, from, to, steps: 4 + store.len / 1024 })
}

/// Whether the molecule in a level's registers passes its tests, or may do.
#[inline(always)]
pub(super) fn passes(level: &Level, registers: &mut [i64], heap: &Heap, unsure: &mut bool) -> bool {
    match level.tests.run(registers) {
        Verdict::Fails => return false,
        Verdict::Unsure => *unsure = true,
        Verdict::Holds => {}
    }
    level.glances.iter().all(|(register, pattern)| may_match(pattern, heap.boxed(registers[*register])))
}

impl Cursors {
    #[inline(always)]
    pub fn open(&mut self, depth: usize, level: &Level, memory: &mut Memory, context: &mut Context) -> Outcome<()> {
        let position = match &level.access {
            Access::Direct(key) => {
                self.all[depth].next = key.first(&memory.stores[level.store], &memory.registers.0);
                return Ok(());
            }
            Access::Lookup(index, probes) => 'lookup: {
                if level.prepare.len() > 0 && level.prepare.run(&mut memory.registers.0) != Verdict::Holds {
                    break 'lookup None;
                }
                let mut key = 0;
                for probe in probes {
                    let part = match probe {
                        Probe::Word(register) => Some(memory.registers.0[*register]),
                        _ => boxed_probe(probe, memory, context)?,
                    };
                    let Some(part) = part else { break 'lookup None };
                    key = extend_key(key, part);
                }
                Some(Position::Chain { index: *index, next: memory.stores[level.store].indexes[*index].first(key) })
            }
            Access::Range { .. } if memory.stores[level.store].len >= ORDER_FROM_ROWS => enter_tree(level, memory),
            _ => None,
        };
        self.all[depth].position = position.unwrap_or_else(|| scan_from_start(&mut memory.stores[level.store]));
        Ok(())
    }

    /// Moves to the next row that passes the level's tests, and loads it.
    #[inline(always)]
    pub fn advance(
        &mut self,
        depth: usize,
        level: &Level,
        memory: &mut Memory,
        context: &mut Context,
    ) -> Outcome<bool> {
        let Access::Direct(key) = &level.access else { return self.advance_in_general(depth, level, memory, context) };
        let (store, registers) = (&memory.stores[level.store], &mut memory.registers.0[..]);
        let (index, mut next, mut work) = (&store.indexes[key.index], self.all[depth].next, 0);
        let found = loop {
            if next == NO_ROW {
                break false;
            }
            let row = next;
            (next, work) = (index.after(row), work + CHAIN_STEP_COST);
            if key.fits(store, row, registers) && store.is_alive(row) && self.is_free(row, level) {
                store.read(row, &mut registers[level.base..]);
                if passes(level, registers, &memory.heap, &mut self.unsure) {
                    let cursor = &mut self.all[depth];
                    (cursor.row, cursor.next) = (row, next);
                    break true;
                }
            }
        };
        context.charge(work).map(|()| found)
    }

    /// Whether no earlier level has taken the row.
    #[inline(always)]
    fn is_free(&self, row: u32, level: &Level) -> bool {
        level.distinct_from.iter().all(|earlier| self.all[*earlier].row != row)
    }

    #[inline(never)]
    fn advance_in_general(
        &mut self,
        depth: usize,
        level: &Level,
        memory: &mut Memory,
        context: &mut Context,
    ) -> Outcome<bool> {
        loop {
            let store = &memory.stores[level.store];
            let row = match &mut self.all[depth].position {
                Position::Chain { next: NO_ROW, .. } => return Ok(false),
                Position::Chain { index, next } => {
                    context.charge(CHAIN_STEP_COST)?;
                    std::mem::replace(next, store.indexes[*index].after(*next))
                }
                Position::Scan { block, left: 0, .. } if *block >= store.alive.len() => return Ok(false),
                Position::Scan { block, left: left @ 0, .. } if store.len < FEW_ROWS => {
                    context.charge(2)?;
                    (*left, *block) = (store.alive[*block], *block + 1);
                    continue;
                }
                Position::Scan { left: 0, .. } | Position::Tree { .. } => {
                    match self.step_far(depth, level, memory, context)? {
                        Some(row) => row,
                        None => continue,
                    }
                }
                Position::Scan { block, left, .. } => {
                    let row = (*block - 1) * LANES + left.trailing_zeros() as usize;
                    *left &= *left - 1;
                    row as u32
                }
            };
            let store = &memory.stores[level.store];
            if store.is_alive(row) && self.is_free(row, level) {
                store.read(row, &mut memory.registers.0[level.base..]);
                if passes(level, &mut memory.registers.0, &memory.heap, &mut self.unsure) {
                    self.all[depth].row = row;
                    return Ok(true);
                }
            }
        }
    }

    /// Gives the next row of a tree, or moves a scan to its next block of interest.
    #[inline(never)]
    fn step_far(
        &mut self,
        depth: usize,
        level: &Level,
        memory: &mut Memory,
        context: &mut Context,
    ) -> Outcome<Option<u32>> {
        let (store, position) = (&mut memory.stores[level.store], &mut self.all[depth].position);
        match position {
            Position::Tree { steps: 0, .. } => *position = scan_from_start(store),
            Position::Tree { order, from, to, steps } => {
                context.charge(TREE_STEP_COST)?;
                if let Some(&found) = store.orders[*order].entries.range(*from..).next().filter(|found| *found <= to) {
                    (*from, *steps) = ((found.0, found.1, found.2 + 1), *steps - 1);
                    return Ok(Some(found.2));
                }
                *position = Position::Chain { index: 0, next: NO_ROW };
            }
            Position::Scan { block, left, offered } => {
                let blocks = *block..store.alive.len().min(*block + STRETCH);
                let found = match level.sieve.as_ref().filter(|_| self.vectors) {
                    Some(sieve) => sieve.first_block(
                        &store.columns,
                        &store.alive[blocks.clone()],
                        blocks.start,
                        &memory.registers.0,
                        &mut self.scratch,
                    ),
                    None => Some((*block, store.alive[*block], 0)),
                };
                (*block, *left) =
                    found.map_or((blocks.end, 0), |(found, passing, unsure)| (found + 1, passing | unsure));
                if let Some(native) = &level.native {
                    native.note_rejected(*offered);
                    *left = native.narrow(*left, *block - 1, &store.columns, &memory.registers.0, context);
                    *offered = left.count_ones();
                }
                // The charge is by the block, so that it is the same whether or not a sieve skipped any.
                let per_block =
                    if level.sieve.is_some() { 8 + 8 * level.tests.len() } else { 8 + LANES * level.tests.len() };
                let work = ((*block - blocks.start) * per_block) as u64;
                if matches!(level.access, Access::Range { .. }) && store.len >= ORDER_FROM_ROWS {
                    store.range_work += work;
                }
                context.charge(work)?;
            }
            Position::Chain { .. } => {}
        }
        Ok(None)
    }
}
