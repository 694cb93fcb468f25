//! The searched molecules of one layout, as columns of words.

use std::collections::BTreeMap;
use std::sync::Arc;

use language::value::{Rule, Type, Value};

use super::heap::{Heap, is_boxed};
use super::index::{HashIndex, KeyPart, OrderedIndex, entry, extend_key, hash_at};
use crate::scalar::{LANES, Register, float, ordered_bits};
use crate::shape::Shape;

/// How molecules lie in words. A rule's fields are the values that it captured.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Layout {
    pub shape: Shape,
    /// Definition and name.
    pub rule: Option<(usize, Option<Arc<str>>)>,
}

impl Layout {
    pub fn of(molecule: &Value) -> Self {
        let Value::Rule(rule) = molecule else { return Self { shape: Shape::of(molecule), rule: None } };
        let shape = Shape { tag: None, fields: rule.captured().iter().map(Value::type_of).collect() };
        Self { shape, rule: Some((rule.definition(), rule.name().cloned())) }
    }

    /// The molecule whose fields have these words.
    pub fn assemble(&self, word: impl Fn(usize) -> i64, heap: &Heap) -> Value {
        let fields = self.shape.fields.iter().enumerate().map(|(column, field)| heap.load(word(column), *field));
        let mut all = self.shape.tag.iter().map(|tag| Value::Symbol(tag.clone())).chain(fields);
        match &self.rule {
            Some((definition, name)) => Value::Rule(Rule::new(*definition, name.clone(), all)),
            None if self.shape.arity() == 1 => all.next().expect("there is one field"),
            None => Value::tuple(all),
        }
    }

    /// The type of the molecules.
    pub fn molecule_type(&self) -> Type {
        match (&self.rule, self.shape.arity()) {
            (Some(_), _) => Type::Rule,
            (None, 1) => self.shape.fields.first().copied().unwrap_or(Type::Symbol),
            (None, _) => Type::Tuple,
        }
    }
}

/// Rows keep their number until the store is compacted, which never happens during a search.
pub(super) struct Store {
    pub layout: Layout,
    pub width: usize,
    /// The columns that own boxes.
    pub boxed: Vec<usize>,
    /// Where the fields of this layout's active molecule lie.
    pub base: Register,
    /// Each is a whole number of blocks long.
    pub columns: Vec<Vec<i64>>,
    /// A bit for each row, a word for each block.
    pub alive: Vec<u64>,
    /// No earlier block has a row.
    pub first_block: usize,
    free: Vec<u32>,
    /// Rows, dead ones included.
    pub extent: usize,
    pub len: usize,
    /// Molecules of this layout that wait in a queue.
    pub queued: usize,
    /// Whether it ever held a row, and so may supply partners.
    pub used: bool,
    pub indexes: Vec<HashIndex>,
    pub orders: Vec<OrderedIndex>,
    /// Rows whose own search was put off, with the reactions that they may have on their next turn.
    pub unfinished: BTreeMap<u32, u32>,
    /// Work spent on scans that an ordered index could have shortened.
    pub range_work: u64,
}

impl Store {
    pub fn new(layout: Layout, base: Register) -> Self {
        let width = layout.shape.fields.len();
        Self {
            boxed: (0..width).filter(|column| is_boxed(layout.shape.fields[*column])).collect(),
            layout,
            width,
            base,
            columns: vec![Vec::new(); width],
            alive: Vec::new(),
            first_block: 0,
            free: Vec::new(),
            extent: 0,
            len: 0,
            queued: 0,
            used: false,
            indexes: Vec::new(),
            orders: Vec::new(),
            unfinished: BTreeMap::new(),
            range_work: 0,
        }
    }

    #[inline]
    pub fn is_alive(&self, row: u32) -> bool {
        self.alive[row as usize / LANES] >> (row as usize % LANES) & 1 != 0
    }

    pub fn rows(&self) -> impl Iterator<Item = u32> + '_ {
        (0..self.extent as u32).filter(|row| self.is_alive(*row))
    }

    #[inline(always)]
    pub fn read(&self, row: u32, registers: &mut [i64]) {
        for (register, column) in registers.iter_mut().zip(&self.columns) {
            *register = column[row as usize];
        }
    }

    /// Changes a row's fields to what these registers hold. Its keys must stay as they are.
    #[inline(always)]
    pub fn write(&mut self, row: u32, fields: &[Register], registers: &[i64]) {
        self.columns.iter_mut().zip(fields).for_each(|(column, field)| column[row as usize] = registers[*field]);
    }

    pub fn molecule(&self, row: u32, heap: &Heap) -> Value {
        self.layout.assemble(|column| self.columns[column][row as usize], heap)
    }

    /// Adds a row with the first words of `fields`, and takes over their boxes.
    #[inline]
    pub fn insert(&mut self, fields: &[i64], heap: &Heap) -> u32 {
        let row = match self.free.pop() {
            Some(row) => row,
            // The columns grow by the block, and an index has room for a power of two.
            None if self.extent.is_multiple_of(LANES) || self.extent.is_power_of_two() => self.extend(heap),
            None => {
                self.extent += 1;
                self.extent as u32 - 1
            }
        };
        for (column, field) in self.columns.iter_mut().zip(fields) {
            column[row as usize] = *field;
        }
        self.alive[row as usize / LANES] |= 1 << (row as usize % LANES);
        self.first_block = self.first_block.min(row as usize / LANES);
        self.len += 1;
        for place in 0..self.indexes.len() {
            let key = self.key(&self.indexes[place].parts, row, heap);
            self.indexes[place].insert(key, row);
        }
        for place in 0..self.orders.len() {
            let entry = entry(self.order_key(self.orders[place].column, row), row);
            self.orders[place].entries.insert(entry);
        }
        row
    }

    /// Makes room for the molecules that are queued, and for this many more.
    pub fn reserve(&mut self, more: usize) {
        self.columns.iter_mut().for_each(|column| column.reserve(self.queued + more + LANES));
    }

    #[inline(never)]
    fn extend(&mut self, heap: &Heap) -> u32 {
        if self.extent.is_multiple_of(LANES) {
            self.alive.push(0);
            self.columns.iter_mut().for_each(|column| column.resize(self.extent + LANES, 0));
        }
        self.extent += 1;
        for place in 0..self.indexes.len() {
            if !self.indexes[place].has_room(self.extent) {
                self.rebuild(place, heap);
            }
        }
        self.extent as u32 - 1
    }

    /// Removes a row, and leaves its boxes to the caller.
    #[inline(always)]
    pub fn remove(&mut self, row: u32) {
        self.alive[row as usize / LANES] &= !(1 << (row as usize % LANES));
        self.len -= 1;
        self.free.push(row);
        for index in &mut self.indexes {
            index.remove(row);
        }
        if !self.orders.is_empty() || !self.unfinished.is_empty() {
            self.remove_from_trees(row);
        }
    }

    #[inline(never)]
    fn remove_from_trees(&mut self, row: u32) {
        self.unfinished.remove(&row);
        for place in 0..self.orders.len() {
            let entry = entry(self.order_key(self.orders[place].column, row), row);
            self.orders[place].entries.remove(&entry);
        }
    }

    #[inline]
    fn key(&self, parts: &[KeyPart], row: u32, heap: &Heap) -> u64 {
        parts.iter().fold(0, |key, part| match part {
            KeyPart::Word(column) => extend_key(key, self.columns[*column][row as usize]),
            _ => extend_key(key, self.derived_key(part, row, heap)),
        })
    }

    #[inline(never)]
    fn derived_key(&self, part: &KeyPart, row: u32, heap: &Heap) -> i64 {
        let word = |column: usize| self.columns[column][row as usize];
        match part {
            KeyPart::Word(column) => word(*column),
            KeyPart::Formula(term) => term.evaluate(&word).unwrap_or_default(),
            KeyPart::Hash(Some(column), path) => {
                hash_at(&heap.load(word(*column), self.layout.shape.fields[*column]), path)
            }
            KeyPart::Hash(None, path) => hash_at(&self.molecule(row, heap), path),
        }
    }

    fn rebuild(&mut self, index: usize, heap: &Heap) {
        let mut new = std::mem::take(&mut self.indexes[index]);
        new.reset(self.extent);
        match new.parts[..] {
            [KeyPart::Word(column)] => {
                self.rows().for_each(|row| new.insert(self.columns[column][row as usize] as u64, row))
            }
            _ => self.rows().for_each(|row| new.insert(self.key(&new.parts, row, heap), row)),
        }
        self.indexes[index] = new;
    }

    pub fn rebuild_indexes(&mut self, heap: &Heap) {
        (0..self.indexes.len()).for_each(|index| self.rebuild(index, heap));
    }

    /// Whether some index may depend on a column.
    pub fn is_keyed_on(&self, column: usize) -> bool {
        let mut parts = self.indexes.iter().flat_map(|index| &index.parts);
        parts.any(|part| !matches!(part, KeyPart::Word(other) if *other != column))
    }

    /// The place of the index with this key, which is made if need be.
    pub fn index_on(&mut self, parts: Vec<KeyPart>, heap: &Heap) -> usize {
        self.indexes.iter().position(|index| index.parts == parts).unwrap_or_else(|| {
            self.indexes.push(HashIndex::new(parts));
            self.rebuild(self.indexes.len() - 1, heap);
            self.indexes.len() - 1
        })
    }

    /// A word of a numeric column, as an Int that sorts like it.
    pub fn sortable(&self, column: usize, word: i64) -> i64 {
        if self.layout.shape.fields[column] == Type::Float { ordered_bits(float(word)) } else { word }
    }

    fn order_key(&self, column: usize, row: u32) -> i64 {
        self.sortable(column, self.columns[column][row as usize])
    }

    pub fn order_by(&mut self, column: usize) {
        let entries = self.rows().map(|row| entry(self.order_key(column, row), row)).collect();
        self.orders.push(OrderedIndex { column, entries });
    }

    #[inline]
    pub fn is_sparse(&self) -> bool {
        self.extent > LANES + 3 * self.len
    }

    /// Closes the gaps between rows, keeping their order.
    pub fn compact(&mut self, heap: &Heap) {
        let rows: Vec<u32> = self.rows().collect();
        let renumbered = |old: u32| rows.partition_point(|row| *row < old) as u32;
        self.unfinished = self.unfinished.iter().map(|(row, quota)| (renumbered(*row), *quota)).collect();
        let blocks = rows.len().div_ceil(LANES);
        for column in &mut self.columns {
            *column = rows.iter().map(|row| column[*row as usize]).collect();
            column.resize(blocks * LANES, 0);
        }
        self.alive = (0..blocks).map(|block| u64::MAX >> LANES.saturating_sub(rows.len() - block * LANES)).collect();
        (self.extent, self.first_block, self.free) = (rows.len(), 0, Vec::new());
        self.rebuild_indexes(heap);
        std::mem::take(&mut self.orders).iter().for_each(|order| self.order_by(order.column));
    }

    /// Empties it. Gives the number of the rows whose search is over, and their columns.
    pub fn take_finished(&mut self) -> (usize, Vec<Vec<i64>>) {
        let mut columns: Vec<_> = self.columns.iter_mut().map(std::mem::take).collect();
        self.unfinished.keys().for_each(|row| self.alive[*row as usize / LANES] &= !(1 << (*row as usize % LANES)));
        let rows = self.len - self.unfinished.len();
        for column in &mut columns {
            if rows < self.extent {
                self.rows().enumerate().for_each(|(place, row)| column[place] = column[row as usize]);
            }
            column.truncate(rows);
            if column.capacity() > 4 * rows {
                column.shrink_to_fit();
            }
        }
        self.clear();
        (rows, columns)
    }

    /// Forgets every row, and keeps the indexes' definitions.
    pub fn clear(&mut self) {
        self.columns.iter_mut().for_each(Vec::clear);
        self.indexes.iter_mut().for_each(|index| index.reset(0));
        self.alive.clear();
        self.free.clear();
        self.orders.clear();
        self.unfinished.clear();
        (self.first_block, self.extent, self.len, self.queued, self.range_work) = (0, 0, 0, 0, 0);
    }

    pub fn bytes(&self) -> usize {
        let per_row = 8 * self.width + 20 * self.orders.len();
        per_row * self.extent + 4 * self.free.len() + self.indexes.iter().map(HashIndex::bytes).sum::<usize>()
    }
}
