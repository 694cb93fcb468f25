//! Everything that one solution holds in words: its stores, its heap and its registers.

use std::rc::Rc;

use foldhash::HashMap;
use language::value::{Column, Table, Type, Value};

use super::heap::{Heap, is_boxed, is_text};
use super::store::{Layout, Store};
use crate::batch::{Batch, Group};
use crate::scalar::{Register, Registers, float};
use crate::shape::{Shape, parts, split};

/// The store, never filled, of molecules that hold a solution which may still react. Its one field is a box.
pub(super) const NESTED: usize = 0;
/// The store, never filled, of reminders to go on with an unfinished row. Its one field is that row's store.
pub(super) const REMINDER: usize = 1;

pub(super) struct Memory {
    pub stores: Vec<Store>,
    pub heap: Heap,
    pub registers: Registers,
    /// Grows whenever a store gets its first row ever.
    pub epoch: u32,
    /// Whether some store may be sparse.
    pub untidy: bool,
    by_layout: HashMap<Layout, usize>,
    /// The stores of the molecules that were last taken in.
    recent: [usize; 4],
}

impl Memory {
    pub fn new() -> Self {
        let mut registers = Registers::default();
        let stores = [Type::Solution, Type::Int].map(|field| {
            let shape = Shape { tag: None, fields: [field].into_iter().collect() };
            Store::new(Layout { shape, rule: None }, registers.reserve(1))
        });
        let (heap, by_layout) = Default::default();
        Self { stores: stores.into(), heap, registers, epoch: 1, untidy: false, by_layout, recent: [NESTED; 4] }
    }

    pub fn find(&self, layout: &Layout) -> Option<usize> {
        self.by_layout.get(layout).copied()
    }

    pub fn store_for(&mut self, layout: Layout) -> usize {
        self.find(&layout).unwrap_or_else(|| {
            self.stores.push(Store::new(layout.clone(), self.registers.reserve(layout.shape.fields.len())));
            self.by_layout.insert(layout, self.stores.len() - 1);
            self.stores.len() - 1
        })
    }

    /// Appends a molecule's words, and says which store they are for.
    pub fn take_in(&mut self, molecule: &Value, words: &mut Vec<i64>) -> usize {
        match molecule {
            _ if molecule.traits().is_active() => {
                words.push(self.heap.store_boxed(molecule.clone()));
                NESTED
            }
            Value::Rule(rule) => {
                words.extend(rule.captured().iter().map(|field| self.heap.store(field)));
                self.store_for(Layout::of(molecule))
            }
            _ => self.take_in_parts(parts(std::slice::from_ref(molecule)), words),
        }
    }

    /// The same for the parts of a molecule that is no rule and holds nothing that may react.
    #[inline]
    pub fn take_in_parts(&mut self, parts: &[Value], words: &mut Vec<i64>) -> usize {
        split(parts).1.iter().for_each(|field| words.push(self.heap.store(field)));
        let fits = |store: &usize| *store != NESTED && self.stores[*store].layout.shape.fits(parts);
        self.recent.iter().copied().find(fits).unwrap_or_else(|| {
            self.recent.rotate_right(1);
            self.recent[0] = self.store_for(Layout { shape: Shape::of_parts(parts), rule: None });
            self.recent[0]
        })
    }

    /// The molecule that starts with these words.
    pub fn molecule(&self, store: usize, words: &[i64]) -> Value {
        self.stores[store].layout.assemble(|column| words[column], &self.heap)
    }

    /// The molecule whose fields lie in these registers.
    pub fn molecule_in(&self, store: usize, fields: &[Register]) -> Value {
        self.stores[store].layout.assemble(|column| self.registers.0[fields[column]], &self.heap)
    }

    pub fn active_molecule(&self, store: usize) -> Value {
        self.molecule(store, self.active_words(store))
    }

    pub fn active_words(&self, store: usize) -> &[i64] {
        &self.registers.0[self.stores[store].base..][..self.stores[store].width]
    }

    /// Makes the active molecule a row of its store.
    #[inline]
    pub fn settle(&mut self, store: usize) -> u32 {
        self.mark_used(store);
        let store = &mut self.stores[store];
        store.insert(&self.registers.0[store.base..], &self.heap)
    }

    #[inline]
    pub fn mark_used(&mut self, store: usize) {
        if !self.stores[store].used {
            self.stores[store].used = true;
            self.epoch += 1;
        }
    }

    /// Whether two molecules of one store are identical.
    #[inline]
    pub fn identical(&self, store: usize, a: &[i64], b: &[i64]) -> bool {
        let store = &self.stores[store];
        let same_box =
            |column: usize| store.boxed.contains(&column) && self.heap.boxed(a[column]) == self.heap.boxed(b[column]);
        (0..store.width).all(|column| a[column] == b[column] || same_box(column))
    }

    #[inline]
    pub fn release_boxes(stores: &[Store], heap: &mut Heap, store: usize, words: &[i64]) {
        stores[store].boxed.iter().for_each(|column| heap.release(words[*column]));
    }

    /// Molecules of one store, given by column, as part of a batch.
    pub fn export(&self, store: usize, rows: usize, columns: Vec<Vec<i64>>, batch: &mut Batch) {
        let layout = &self.stores[store].layout;
        if store == NESTED || layout.rule.is_some() {
            return (0..rows).for_each(|row| batch.push(&layout.assemble(|column| columns[column][row], &self.heap)));
        }
        let tag = layout.shape.tag.iter().map(|tag| Column::Same(Value::Symbol(tag.clone())));
        let fields = columns.into_iter().zip(&layout.shape.fields).map(|(words, field)| match field {
            Type::Int => Column::Int(words),
            Type::Float => Column::Float(words.into_iter().map(float).collect()),
            _ if is_boxed(*field) => Column::Any(words.into_iter().map(|word| self.heap.load(word, *field)).collect()),
            // A dictionary may repeat itself, which is cheaper than a table of all the texts for a few rows.
            _ if *field != Type::Bool && rows < self.heap.text_count() / 8 => {
                let dictionary = words.into_iter().map(|word| self.heap.load(word, *field)).collect();
                Column::Coded((0..rows as u32).collect(), Rc::new(dictionary))
            }
            _ => {
                let extent = if *field == Type::Bool { 2 } else { self.heap.text_count() };
                let (mut codes, mut dictionary) = (vec![None; extent], Vec::new());
                let code = |word: i64| {
                    *codes[word as usize].get_or_insert_with(|| {
                        dictionary.push(self.heap.load(word, *field));
                        dictionary.len() as u32 - 1
                    })
                };
                Column::Coded(words.into_iter().map(code).collect(), Rc::new(dictionary))
            }
        });
        batch.add_group(Group { shape: layout.shape.clone(), table: Table::new(rows, tag.chain(fields)) });
    }

    /// The texts among a molecule's words.
    pub fn texts<'w>(stores: &'w [Store], store: usize, words: &'w [i64]) -> impl Iterator<Item = i64> + 'w {
        stores[store].layout.shape.fields.iter().zip(words).filter(|(field, _)| is_text(**field)).map(|(_, word)| *word)
    }
}
