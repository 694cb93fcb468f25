//! Lists in memory: slices of buffers that grow at either end.
//!
//! A list whose neighbouring cell is free takes that cell, and no other list can see the change. So `made @ [x]` is a
//! push, with no count of owners. Where a long list would have to be copied again and again, it stays a boxed rope.

use std::ops::Range;

use language::value::{Leaf, List, Table, Value};

use super::Context;
use super::object::*;
use crate::fault::Outcome;

/// A list up to this long is copied or laid out without a second thought.
const SHORT: usize = 256;
/// A loop reads a boxed list in pieces of this many elements.
const PIECE: usize = 512;
const LONGEST_FLAT: usize = 1 << 25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum End {
    Front,
    Back,
}

impl Context<'_> {
    /// A list of cells that are yet to be written, with free cells before and after them.
    #[inline]
    pub fn new_list(&mut self, before: usize, length: usize, after: usize) -> Outcome<i64> {
        let bytes = HEADER as usize + CELL as usize * (before + length + after + 2);
        let object = self.allocate(bytes)?;
        self.set(object + HEADER, EDGE);
        self.set(object + super::class_of(bytes).map_or(bytes, |(_, size)| size) as i64 - CELL, EDGE);
        self.set_header(object, summary::EMPTY, length, object + HEADER + CELL * (1 + before as i64));
        Ok(object)
    }

    /// An empty list with room for so many elements, as far as that is a small part of the memory.
    pub fn empty_list(&mut self, room: usize) -> Outcome<i64> {
        self.new_list(0, 0, room.min(self.memory_cap / 256))
    }

    /// A list with the same elements and no free cells.
    pub fn shrunk(&mut self, list: i64) -> Outcome<i64> {
        let (length, data) = (self.list_length(list), self.get(list + DATA));
        if data == 0 {
            return Ok(list);
        }
        let copy = self.new_list(0, length, 0)?;
        let (cells, bound) = (self.get(copy + DATA), self.get(list + SUMMARY));
        self.memory.copy(data, cells, CELL as usize * length);
        self.set(copy + SUMMARY, bound);
        Ok(copy)
    }

    #[inline]
    pub(super) fn set_header(&mut self, object: i64, summary: i64, length: usize, data: i64) {
        self.set(object + SUMMARY, summary);
        self.set(object + LENGTH, length as i64 | (length as i64) << 32);
        self.set(object + DATA, data);
    }

    #[inline]
    fn header(&mut self, summary: i64, length: usize, data: i64) -> Outcome<i64> {
        let object = self.allocate(HEADER as usize)?;
        self.set_header(object, summary, length, data);
        Ok(object)
    }

    pub fn list_of(&mut self, elements: &[Cell]) -> Outcome<i64> {
        let list = self.new_list(0, elements.len(), 0)?;
        let (data, mut all) = (self.get(list + DATA), summary::EMPTY);
        for (element, place) in elements.iter().zip(0..) {
            all = summary::include(all, self.summary(*element));
            self.set_cell(data + CELL * place, *element);
        }
        self.set(list + SUMMARY, all);
        Ok(list)
    }

    pub(super) fn list_length(&self, list: i64) -> usize {
        self.memory.half(list + LENGTH) as usize
    }

    /// A flat list of the elements of a boxed one.
    fn lay_out(&mut self, elements: &List) -> Outcome<i64> {
        let list = self.new_list(0, elements.len(), 0)?;
        let mut next = self.get(list + DATA);
        for leaf in elements.leaves() {
            let Leaf::Rows(table, rows) = leaf else {
                for element in leaf {
                    let cell = self.import(&element)?;
                    self.set_cell(next, cell);
                    next += CELL;
                }
                continue;
            };
            let (first, count) = (next, rows.len() as i64);
            next += CELL * count;
            if let [bare] = &table.columns[..] {
                self.import_column(bare, rows, |runtime, row, cell| runtime.set_cell(first + CELL * row, cell))?;
                continue;
            }
            for start in rows.clone().step_by(PIECE) {
                let cells = first + CELL * (start - rows.start) as i64;
                self.lay_out_tuples(table, start..rows.end.min(start + PIECE), cells)?;
            }
        }
        Ok(list)
    }

    /// Makes tuples of some rows of a table, and writes their cells from an address on. They share one block, which the
    /// collector keeps while anything points into it.
    fn lay_out_tuples(&mut self, table: &Table, rows: Range<usize>, cells: i64) -> Outcome<()> {
        let (width, count) = (table.columns.len() as i64, rows.len() as i64);
        let stride = FIELDS + CELL * width;
        let block = self.allocate((stride * count) as usize)?;
        let plain = summary::EMPTY + summary::WEIGHT * width;
        let tuples: Vec<_> = (0..count).map(|row| block + stride * row).collect();
        for (&tuple, row) in tuples.iter().zip(0..) {
            self.set(tuple + SUMMARY, plain);
            self.set(tuple + LENGTH, width);
            self.set_cell(cells + CELL * row, Cell::new(TUPLE, tuple));
        }
        for (column, field) in table.columns.iter().zip((FIELDS..).step_by(CELL as usize)) {
            self.import_part(column, rows.clone(), field, &tuples)?;
        }
        Ok(())
    }

    /// The address of a list's cells. A boxed one is laid out if it is short, or once reading it has cost about as
    /// much. `effort` is what this read would cost otherwise, in elements.
    #[inline]
    pub(super) fn cells_to_read(&mut self, list: i64, effort: usize) -> Outcome<Option<i64>> {
        match self.get(list + DATA) {
            0 => self.lay_out_if_due(list, effort),
            data => Ok(Some(data)),
        }
    }

    fn lay_out_if_due(&mut self, list: i64, effort: usize) -> Outcome<Option<i64>> {
        let (length, room) = (self.list_length(list), self.memory_cap / 256);
        let Some(twin) = self.twin(list) else { return Ok(None) };
        twin.reads += effort;
        if length > SHORT / 8 && (twin.reads <= length || length > LONGEST_FLAT.min(room)) {
            return Ok(None);
        }
        let elements = self.export_list(list);
        let flat = self.lay_out(&elements)?;
        let (summary, data) = (self.get(list + SUMMARY), self.get(flat + DATA));
        self.set_header(list, summary, length, data);
        self.set_remembered(list + DATA, data);
        Ok(Some(data))
    }

    /// The element at a position that the list has.
    pub fn element(&mut self, list: i64, place: usize) -> Outcome<Cell> {
        match self.cells_to_read(list, 8)? {
            Some(data) => Ok(self.cell(data + CELL * place as i64)),
            None => {
                let element = self.export_list(list).get(place).expect("the list has the position");
                self.import(&element)
            }
        }
    }

    /// A flat list of one or more elements, from a position that the list has.
    pub fn piece(&mut self, list: i64, from: usize) -> Outcome<i64> {
        let length = self.list_length(list) - from;
        match self.cells_to_read(list, length.min(PIECE))? {
            Some(data) => self.header(summary::EMPTY, length, data + CELL * from as i64),
            None => {
                let piece = self.export_list(list).slice(from, from + PIECE);
                self.lay_out(&piece)
            }
        }
    }

    pub fn slice(&mut self, list: i64, from: usize, to: usize) -> Outcome<i64> {
        let (whole, to) = (self.list_length(list), to.min(self.list_length(list)));
        let from = from.min(to);
        let Some(data) = self.cells_to_read(list, 0)? else {
            let part = Value::List(self.export_list(list).slice(from, to));
            return Ok(self.import(&part)?.word);
        };
        let (data, length, mut bound) = (data + CELL * from as i64, to - from, self.get(list + SUMMARY));
        if bound == summary::EMPTY + summary::WEIGHT * whole as i64 {
            bound = summary::EMPTY + summary::WEIGHT * length as i64;
        } else if length <= SHORT {
            bound =
                self.cells(data, length).fold(summary::EMPTY, |all, cell| summary::include(all, self.summary(cell)));
        }
        self.header(bound, length, data)
    }

    /// The tag of the first of `count` cells that is not free, walking from an address; 0 if all are free.
    fn obstacle(&self, from: i64, step: i64, count: usize) -> Tag {
        (0..count as i64).map(|place| self.get(from + step * place)).find(|tag| *tag != 0).unwrap_or(0)
    }

    fn has_room(&self, list: i64, count: usize) -> bool {
        self.obstacle(self.get(list + DATA) + CELL * self.memory.half(list + FLAT_LENGTH), CELL, count) == 0
    }

    /// `left @ [middle] @ right`, which is how a program replaces an element. A short list is copied only once.
    pub fn splice(&mut self, left: i64, middle: Cell, right: i64) -> Outcome<i64> {
        let (first, second) = (self.list_length(left), self.list_length(right));
        if first + second < SHORT
            && let Some((a, b)) = self.cells_to_read(left, SHORT + 1)?.zip(self.cells_to_read(right, SHORT + 1)?)
        {
            let list = self.new_list(0, first + 1 + second, 0)?;
            let (data, gap) = (self.get(list + DATA), CELL * first as i64);
            self.memory.copy(a, data, gap as usize);
            self.set_cell(data + gap, middle);
            self.memory.copy(b, data + gap + CELL, CELL as usize * second);
            let ends = summary::merge(self.get(left + SUMMARY) - summary::WEIGHT, self.get(right + SUMMARY));
            let bound = summary::include(ends, self.summary(middle));
            self.set(list + SUMMARY, bound);
            return Ok(list);
        }
        let middle = self.list_of(&[middle])?;
        let start = self.concat(left, middle)?;
        self.concat(start, right)
    }

    /// Adds an element at an end where the neighbouring cell is not free.
    pub fn add_element(&mut self, list: i64, element: Cell, end: End) -> Outcome<i64> {
        let (length, data) = (self.list_length(list), self.get(list + DATA));
        if data == 0 || length >= SHORT || end == End::Back && self.get(data + CELL * length as i64) == EDGE {
            let single = self.list_of(&[element])?;
            return if end == End::Back { self.concat(list, single) } else { self.concat(single, list) };
        }
        // Another list has taken that cell, as happens wherever a search branches.
        let (before, after) = if end == End::Back { (0, 1 + length / 8) } else { (3 + length / 4, 0) };
        let longer = self.new_list(before, length + 1, after)?;
        let (copy, bound) =
            (self.get(longer + DATA), summary::include(self.get(list + SUMMARY), self.summary(element)));
        let (others, own) = if end == End::Back { (0, CELL * length as i64) } else { (CELL, 0) };
        self.memory.copy(data, copy + others, CELL as usize * length);
        self.set_cell(copy + own, element);
        self.set(longer + SUMMARY, bound);
        Ok(longer)
    }

    /// Tuples of the elements of some flat lists, given by the addresses of their cells. They share one block.
    pub(super) fn zip(&mut self, lists: &[i64], length: usize) -> Outcome<i64> {
        let stride = FIELDS + CELL * lists.len() as i64;
        let (list, mut all) = (self.new_list(0, length, 0)?, summary::EMPTY);
        let (data, block) = (self.get(list + DATA), self.allocate(stride as usize * length)?);
        for row in 0..length as i64 {
            let (tuple, mut own) = (block + stride * row, summary::EMPTY);
            for (cells, field) in lists.iter().zip((tuple + FIELDS..).step_by(CELL as usize)) {
                let cell = self.cell(cells + CELL * row);
                own = summary::include(own, self.summary(cell));
                self.set_cell(field, cell);
            }
            self.set(tuple + SUMMARY, own);
            self.set(tuple + LENGTH, lists.len() as i64);
            self.set_cell(data + CELL * row, Cell::new(TUPLE, tuple));
            all = summary::include(all, own);
        }
        self.set(list + SUMMARY, all);
        Ok(list)
    }

    /// Copies cells into a buffer that may be old.
    fn fill_free_cells(&mut self, from: i64, to: i64, count: usize) {
        for at in (0..count as i64).map(|place| CELL * place) {
            let cell = self.cell(from + at);
            self.set(to + at, cell.tag);
            self.set_remembered(to + at + 8, cell.word);
        }
    }

    /// Joins two lists under a header that no one else has.
    pub fn concat(&mut self, left: i64, right: i64) -> Outcome<i64> {
        let (first, second) = (self.list_length(left), self.list_length(right));
        let (total, grows_back) = (first + second, first >= second || (second <= 4 && self.has_room(left, second)));
        let bound = summary::merge(self.get(left + SUMMARY) - summary::WEIGHT, self.get(right + SUMMARY));
        let effort = if total <= SHORT { SHORT + 1 } else { 8 };
        if let Some((a, b)) = self.cells_to_read(left, effort)?.zip(self.cells_to_read(right, effort)?) {
            let (a_bytes, b_bytes) = (CELL * first as i64, CELL * second as i64);
            let (tip, step) = if grows_back { (a + a_bytes, CELL) } else { (b - CELL, -CELL) };
            let obstacle = self.obstacle(tip, step, if grows_back { second } else { first });
            if obstacle == 0 && grows_back {
                self.fill_free_cells(b, tip, second);
                return self.header(bound, total, a);
            } else if obstacle == 0 {
                self.fill_free_cells(a, b - a_bytes, first);
                return self.header(bound, total, b - a_bytes);
            }
            let is_balanced = 4 * first.min(second) >= total && total <= 1 << 16;
            if total <= SHORT || is_balanced || (obstacle == EDGE && total <= LONGEST_FLAT) {
                // A list that has filled its buffer gets room to grow, once: a second copy of it would be a branch.
                let room = if obstacle == EDGE { total / 2 + 2 } else { total / 8 };
                let behind = if total > 16 { room / 4 } else { 0 };
                let list =
                    if grows_back { self.new_list(behind, total, room) } else { self.new_list(room, total, behind) }?;
                if obstacle == EDGE {
                    self.set(tip, TAKEN);
                }
                let data = self.get(list + DATA);
                self.memory.copy(a, data, a_bytes as usize);
                self.memory.copy(b, data + a_bytes, b_bytes as usize);
                self.set(list + SUMMARY, bound);
                return Ok(list);
            }
        }
        let joined = Value::List(self.export_list(left).concat(&self.export_list(right)));
        Ok(self.import(&joined)?.word)
    }
}
