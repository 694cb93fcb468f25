//! The searched molecules of one layout, as rows in the virtual machine's memory, with their indexes.
//!
//! A row is its state, a pair of links for each chain, its fields, and the keys that are derived from them. Rows with
//! one hash are chained, newest first. The chain with no key holds all rows, oldest first, and serves for scans. A
//! removed row keeps its links onward, so a search that stands on it can go on.
//!
//! Compiled code adds and removes rows itself ([`super::storage`]), and leaves only growth to the host.

use std::cell::RefCell;
use std::rc::Rc;

use language::ir::Slot;
use smallvec::SmallVec;

use super::agenda::FeedingOrder;
use super::bounds::coordinate;
use super::range_index::{Entry, Tree};
use crate::fault::{Fault, Outcome};
use crate::ir::FunctionId;

use crate::vm::object::STRING;
use crate::vm::{Context, Layout, LayoutId, Runtime, Tag, address};

/// A row's state. A stale row can be a partner, but its own search is still to come.
pub(super) const DEAD: i64 = 0;
pub(super) const SEARCHED: i64 = 1;
pub(super) const STALE: i64 = 2;
/// The offsets of a dead row's link to the next free one, and in a pair of links of the address that points to the row.
pub(super) const NEXT_FREE: i64 = 4;
pub(super) const BACK: i64 = 4;

/// The offset of a live row's flags: a bit for each of the first columns, set if no one else has the header of its list.
pub(super) const OWNED: i64 = 4;
pub(super) const OWNED_COLUMNS: usize = 32;

/// The words of a store's header. Rows from `EXTENT` on have never been used.
pub(super) const LEN: i64 = 0;
pub(super) const FREE: i64 = 8;
pub(super) const EXTENT: i64 = 16;
pub(super) const END: i64 = 24;
pub(super) const ROWS: i64 = 32;
/// Each hash table has 2 to the power of this many buckets.
pub(super) const BITS: i64 = 40;
/// The other bits of a word, and the number of the last bucket.
pub(super) const OTHER_BITS: i64 = 48;
pub(super) const MASK: i64 = 56;
/// Stands in for a row at both ends of the chain of all rows, so these are its links.
pub(super) const ENDS: i64 = 64;
/// The fields of the molecule that is having its turn.
pub(super) const ACTIVE: i64 = 72;

pub(super) const KEY_FACTOR: i64 = 0x9e37_79b9_7f4a_7c15_u64 as i64;
const FIRST_ROWS: i64 = 16;
/// The host's memory for a row in a range index.
const TREE_BYTES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum KeyPart {
    Column(usize),
    /// The key of a column whose word does not show identity.
    Hash(usize),
    /// The key of a variable of one of a rule's participants.
    Variable {
        rule: usize,
        position: usize,
        slot: Slot,
    },
    /// The key of a side of an equation in a rule's condition.
    Formula {
        rule: usize,
        position: usize,
        conjunct: usize,
        is_left: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Index {
    pub key: Vec<KeyPart>,
    /// The numeric columns of a range index. A chain has none.
    pub ranges: Vec<usize>,
}

pub(super) struct RangeIndex {
    pub tree: Tree,
    /// The offsets in a row of the key's parts, and of the coordinates with their tags.
    key: Vec<i64>,
    axes: Vec<(i64, Tag)>,
    header: i64,
    stride: i64,
}

impl RangeIndex {
    fn entry(&self, runtime: &Runtime, row: i64) -> Entry {
        let mut point = [0.0; 2];
        point
            .iter_mut()
            .zip(&self.axes)
            .for_each(|(it, (offset, tag))| *it = coordinate(*tag, runtime.get(row + offset)));
        let key = combine(self.key.iter().map(|offset| runtime.get(row + offset)));
        Entry { key, point, row: self.number(runtime, row) }
    }

    fn number(&self, runtime: &Runtime, row: i64) -> u32 {
        (row as u32 - runtime.get(self.header + ROWS) as u32) / self.stride as u32
    }

    /// Adds many rows, in the tree's own order, which is several times as fast.
    fn insert_all(&mut self, runtime: &Runtime, rows: impl Iterator<Item = i64>) {
        let mut entries: Vec<_> = rows.map(|row| self.entry(runtime, row)).collect();
        entries.sort_unstable_by(Entry::order);
        entries.into_iter().for_each(|entry| self.tree.insert(entry));
    }

    pub fn insert(&mut self, runtime: &Runtime, row: i64) {
        self.tree.insert(self.entry(runtime, row));
    }

    pub fn remove(&mut self, runtime: &Runtime, row: i64) {
        self.tree.remove(self.number(runtime, row));
    }

    pub fn row(&self, runtime: &Runtime, number: u32) -> i64 {
        i64::from(runtime.get(self.header + ROWS) as u32) + self.stride * i64::from(number)
    }
}

/// A hash table has at least one and a half buckets for each row, and twice as many while it fits in the cache, where a
/// row with another key costs more than an empty bucket.
fn bucket_bits(capacity: i64) -> i64 {
    i64::from((3 * capacity.max(1)).ilog2()) + i64::from(capacity <= 1 << 14)
}

/// A key of one part is that part.
pub(super) fn combine(parts: impl Iterator<Item = i64>) -> i64 {
    parts.fold(0, |key: i64, part| key.wrapping_mul(KEY_FACTOR).wrapping_add(part))
}

/// A hash index: the addresses of its store's header and of the pointer to its buckets, and the offset of a row's links.
#[derive(PartialEq)]
pub(super) struct Chain {
    pub header: i64,
    table: i64,
    pub links: i64,
}

impl Chain {
    /// The address of a key's bucket. Neighbouring keys get neighbouring buckets, so that small Ints never collide and
    /// share their cache lines.
    #[inline]
    pub fn bucket(&self, runtime: &Runtime, key: i64) -> i64 {
        let bits = runtime.get(self.header + BITS);
        let shift = ((key >> bits).wrapping_mul(KEY_FACTOR) as u64) >> (64 - bits);
        runtime.memory.half(self.table) + 4 * (key.wrapping_add(shift as i64) & ((1 << bits) - 1))
    }
}

/// How a store's rows are laid out, and what leads to them.
#[derive(Clone, Default)]
pub(super) struct Schema {
    pub indexes: Vec<Index>,
    /// Each chain's key, with the address of the pointer to its buckets.
    pub chains: Vec<(Vec<KeyPart>, i64)>,
    pub trees: Vec<(Index, Rc<RefCell<RangeIndex>>)>,
    pub derived: Vec<KeyPart>,
    /// Gives the derived keys of some fields.
    pub derive: Option<FunctionId>,
    width: usize,
}

impl Schema {
    pub fn links(chain: usize) -> i64 {
        8 + 8 * chain as i64
    }

    pub fn field(&self, column: usize) -> i64 {
        Self::links(self.chains.len()) + 8 * column as i64
    }

    pub fn offset(&self, part: &KeyPart) -> i64 {
        match part {
            KeyPart::Column(column) => self.field(*column),
            _ => self.field(self.width + self.derived.iter().take_while(|other| *other != part).count()),
        }
    }

    pub fn stride(&self) -> i64 {
        self.field(self.width + self.derived.len())
    }

    /// Whether a change to a column could move a row in some index.
    pub fn is_indexed(&self, column: usize) -> bool {
        let reads = |part: &KeyPart| !matches!(part, KeyPart::Column(other) | KeyPart::Hash(other) if *other != column);
        self.indexes.iter().any(|index| index.ranges.contains(&column) || index.key.iter().any(reads))
    }
}

pub(super) struct Store {
    pub id: LayoutId,
    pub layout: Rc<Layout>,
    pub header: i64,
    pub schema: Schema,
    capacity: i64,
    /// Whether it ever held a row or is expected to, and so may supply partners.
    pub is_used: bool,
}

impl Store {
    pub fn new(context: &mut Context, id: LayoutId) -> Outcome<Self> {
        let layout = context.layout(id).clone();
        let header = context.allocate_static(ACTIVE as usize / 8 + layout.width())?;
        let schema = Schema { width: layout.width(), ..Schema::default() };
        Ok(Self { id, layout, header: header as u32 as i64, schema, capacity: 0, is_used: false })
    }

    pub fn len(&self, runtime: &Runtime) -> usize {
        runtime.get(self.header + LEN) as usize
    }

    /// The address of a row, by its number.
    pub fn row(&self, runtime: &Runtime, number: u32) -> i64 {
        i64::from(runtime.get(self.header + ROWS) as u32) + self.schema.stride() * i64::from(number)
    }

    /// The addresses of the rows that have ever been used.
    pub fn extent(&self, runtime: &Runtime) -> std::iter::StepBy<std::ops::Range<i64>> {
        (self.row(runtime, 0)..runtime.get(self.header + EXTENT)).step_by(self.schema.stride() as usize)
    }

    /// The addresses of the fields of the rows in this state.
    pub fn rows(&self, runtime: &Runtime, state: i64) -> Vec<u32> {
        let chosen = self.extent(runtime).filter(|row| runtime.memory.half(*row) == state);
        chosen.map(|row| (row + self.schema.field(0)) as u32).collect()
    }

    pub fn words(&self, runtime: &Runtime, fields: i64) -> SmallVec<[i64; 8]> {
        runtime.memory.words(fields, self.layout.width()).collect()
    }

    /// The schema with just these indexes. `derive` is left to the caller.
    pub fn schema_for(&self, context: &mut Context, indexes: Vec<Index>) -> Outcome<Schema> {
        let mut schema = Schema { width: self.layout.width(), ..Schema::default() };
        for index in &indexes {
            for part in index.key.iter().filter(|part| !matches!(part, KeyPart::Column(_))) {
                schema.derived.extend((!schema.derived.contains(part)).then_some(*part));
            }
            if index.ranges.is_empty() {
                schema.chains.push((index.key.clone(), context.allocate_static(1)?));
            }
        }
        for index in indexes.iter().filter(|index| !index.ranges.is_empty()) {
            let key = index.key.iter().map(|part| schema.offset(part)).collect();
            let axes = index.ranges.iter().map(|column| (schema.field(*column), self.layout.tags[*column])).collect();
            let tree = RangeIndex { tree: Tree::default(), key, axes, header: self.header, stride: schema.stride() };
            schema.trees.push((index.clone(), Rc::new(tree.into())));
        }
        Ok(Schema { indexes, ..schema })
    }

    fn derive(&self, context: &mut Context, schema: &Schema, fields: &[i64]) -> Outcome<SmallVec<[i64; 8]>> {
        let Some(derive) = schema.derive else { return Ok(SmallVec::new()) };
        let (work, keys) = (context.get(address::WORK), context.call(derive, fields));
        context.set(address::WORK, work);
        Ok(keys?[1..].into())
    }

    /// Moves the rows to a new array, perhaps with a new schema. They keep their numbers. After a fault nothing has changed.
    pub fn rebuild(&mut self, context: &mut Context, new: Option<Schema>, capacity: Option<i64>) -> Outcome<()> {
        let (is_new, capacity) = (new.is_some(), capacity.unwrap_or(self.capacity));
        let schema = new.unwrap_or_else(|| self.schema.clone());
        let (stride, count) = (schema.stride(), self.extent(context).count() as i64);
        // The key of a long text is its address, which holds only while the text lives.
        let has_pointers = !schema.derived.is_empty() || self.layout.tags.iter().any(|tag| *tag >= STRING);
        if capacity as usize * TREE_BYTES * schema.trees.len() > context.memory_cap {
            return Err(Fault::out_of_memory());
        }
        let rows = context.allocate_block((capacity * stride) as usize, has_pointers)?;
        let mut tables = Vec::new();
        for (key, _) in &schema.chains {
            tables.push(if key.is_empty() { 0 } else { context.allocate_block(4 << bucket_bits(capacity), false)? });
        }
        if is_new {
            // Deriving a key may collect garbage.
            let blocks = || tables.iter().chain([&rows]);
            blocks().for_each(|block| _ = context.pin(*block));
            for (old, row) in self.extent(context).zip((rows..).step_by(stride as usize)) {
                let (state, fields) = (context.memory.half(old), self.words(context, old + self.schema.field(0)));
                let keys = if state == DEAD { SmallVec::new() } else { self.derive(context, &schema, &fields)? };
                context.set(row, state);
                fields
                    .iter()
                    .chain(&keys)
                    .zip(0..)
                    .for_each(|(word, at)| context.set_remembered(row + schema.field(at), *word));
            }
            blocks().for_each(|block| context.unpin(*block));
        } else {
            let start = self.row(context, 0);
            context.memory.copy(start, rows, (count * stride) as usize);
        }
        for pointer in self.schema.chains.iter().map(|chain| chain.1).chain([self.header + ROWS]) {
            let old = context.get(pointer);
            context.free(old);
            context.set(pointer, 0);
        }
        schema.chains.iter().zip(tables).for_each(|(chain, table)| context.set(chain.1, table));
        (self.schema, self.capacity) = (schema, capacity);
        context.set(self.header + ROWS, rows);
        self.reset(context, count);
        context.scan_only_to(rows, self.header + EXTENT);
        self.schema.trees.iter().for_each(|(_, index)| index.borrow_mut().tree.reserve(capacity as usize));
        for row in self.extent(context) {
            match context.memory.half(row) {
                DEAD => self.release(context, row),
                _ => self.link(context, row),
            }
        }
        for (_, tree) in self.schema.trees.iter().filter(|_| is_new) {
            let live = self.extent(context).filter(|row| context.memory.half(*row) != DEAD);
            tree.borrow_mut().insert_all(context, live);
        }
        Ok(())
    }

    fn reset(&self, runtime: &mut Runtime, extent: i64) {
        let (start, stride) = (self.row(runtime, 0), self.schema.stride());
        let bits = bucket_bits(self.capacity);
        for (offset, word) in [
            (FREE, 0),
            (EXTENT, start + extent * stride),
            (END, start + self.capacity * stride),
            (BITS, bits),
            (OTHER_BITS, 64 - bits),
            (MASK, (1 << bits) - 1),
        ] {
            runtime.set(self.header + offset, word);
        }
        if let Some(chain) = self.schema.chains.iter().position(|(key, _)| key.is_empty()) {
            runtime.set(self.header + ENDS, self.end_of_scan(chain) | (self.header + ENDS) << 32);
        }
    }

    /// The row that stands at both ends of the chain of all rows.
    pub fn end_of_scan(&self, chain: usize) -> i64 {
        self.header + ENDS - Schema::links(chain)
    }

    pub fn chain(&self, chain: usize) -> Chain {
        Chain { header: self.header, table: self.schema.chains[chain].1, links: Schema::links(chain) }
    }

    /// How to feed it, if it has a range index. `is_closed` says whether an index is searched by boxes with four sides.
    pub fn feeding_order(&self, is_closed: impl Fn(&Index) -> bool) -> Option<FeedingOrder> {
        let (index, _) = self.schema.trees.first()?;
        let key =
            index.key.iter().filter_map(|part| if let KeyPart::Column(column) = part { Some(*column) } else { None });
        let plane = index.ranges.as_array().copied().filter(|_| is_closed(index));
        let fields = key.chain(plane.is_none().then_some(index.ranges[0])).collect();
        Some(FeedingOrder { shape: self.layout.shape.clone(), fields, plane })
    }

    fn release(&self, runtime: &mut Runtime, row: i64) {
        runtime.set(row, DEAD | runtime.get(self.header + FREE) << 32);
        runtime.set(self.header + FREE, row);
    }

    fn link(&self, runtime: &mut Runtime, row: i64) {
        for (chain, (key, _)) in self.schema.chains.iter().enumerate() {
            let links = Schema::links(chain);
            let before = match key.is_empty() {
                true => runtime.memory.half(self.header + ENDS + BACK),
                false => {
                    let key = combine(key.iter().map(|part| runtime.get(row + self.schema.offset(part))));
                    self.chain(chain).bucket(runtime, key)
                }
            };
            let next = runtime.memory.half(before);
            runtime.set(row + links, next | before << 32);
            runtime.memory.set_half(before, row);
            runtime.memory.set_half(next + links + BACK, row + links);
        }
    }

    pub fn is_full(&self, runtime: &Runtime) -> bool {
        runtime.get(self.header + FREE) == 0 && runtime.get(self.header + EXTENT) == runtime.get(self.header + END)
    }

    /// Makes room for more rows, and for at least as many as are expected.
    pub fn grow(&mut self, context: &mut Context, expected: usize) -> Outcome<()> {
        let factor = if self.capacity < 1 << 18 { 4 } else { 2 };
        self.rebuild(context, None, Some((factor * self.capacity).max(FIRST_ROWS).max(expected as i64)))
    }

    /// Adds a row to a store that is not full, and gives its number. After a fault nothing has changed.
    pub fn insert(&mut self, context: &mut Context, fields: &[i64], state: i64) -> Outcome<u32> {
        let header = self.header;
        let keys = self.derive(context, &self.schema, fields)?;
        let (free, extent, len) = (context.get(header + FREE), context.get(header + EXTENT), self.len(context));
        let (row, next_free) = (if free == 0 { extent } else { free }, context.memory.half(free + NEXT_FREE));
        if free == 0 {
            context.set(header + EXTENT, extent + self.schema.stride())
        } else {
            context.set(header + FREE, next_free)
        }
        context.set(row, state);
        fields
            .iter()
            .chain(&keys)
            .zip(0..)
            .for_each(|(word, at)| context.set_remembered(row + self.schema.field(at), *word));
        self.link(context, row);
        self.schema.trees.iter().for_each(|(_, tree)| tree.borrow_mut().insert(context, row));
        context.set(header + LEN, len as i64 + 1);
        self.is_used = true;
        Ok(((row - self.row(context, 0)) / self.schema.stride()) as u32)
    }

    pub fn remove(&self, runtime: &mut Runtime, row: i64) {
        for links in (0..self.schema.chains.len()).map(Schema::links) {
            let (next, before) = (runtime.memory.half(row + links), runtime.memory.half(row + links + BACK));
            runtime.memory.set_half(before, next);
            runtime.memory.set_half(next + links + BACK, before);
        }
        self.schema.trees.iter().for_each(|(_, tree)| tree.borrow_mut().remove(runtime, row));
        self.release(runtime, row);
        runtime.set(self.header + LEN, self.len(runtime) as i64 - 1);
    }

    /// Forgets every row. It keeps its room for the next solution, if it used a fair part of that.
    pub fn clear(&mut self, runtime: &mut Runtime) {
        let (start, used) = (self.row(runtime, 0), self.extent(runtime).count() as i64);
        if self.capacity > 8 * used.max(FIRST_ROWS) {
            self.capacity = 0;
        }
        runtime.memory.zero(start, (used * self.schema.stride()) as usize);
        for (_, table) in self.schema.chains.iter().filter(|(key, _)| !key.is_empty() && self.capacity > 0) {
            let table = runtime.get(*table);
            runtime.memory.zero(table, 4 << bucket_bits(self.capacity));
        }
        self.schema.trees.iter().for_each(|(_, index)| index.borrow_mut().tree = Tree::default());
        self.reset(runtime, 0);
        runtime.set(self.header + LEN, 0);
    }
}
