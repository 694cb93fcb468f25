//! Between columns and values in memory, many rows at a time.

use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashMapExt};
use language::value::{Column, Type, Value};

use super::heap::Twin;
use super::object::*;
use super::{Context, Runtime};
use crate::fault::Outcome;

const RECENT_DICTIONARIES: usize = 8;
/// From so many rows on, tuples and lists of up to so many parts are exported as a column for each part.
const NESTED_FROM: usize = 16;
const MOST_PARTS: usize = 12;

impl Runtime {
    /// The column of some values with one tag.
    pub(super) fn export_column(&mut self, tag: Tag, words: Vec<i64>) -> Column {
        match tag {
            INT => Column::Int(words),
            FLOAT => Column::Float(words.into_iter().map(|word| f64::from_bits(word as u64)).collect()),
            BOOL | STRING | SYMBOL => {
                let (mut codes, mut dictionary) = (HashMap::with_capacity(words.len().min(1 << 12)), Vec::new());
                let code = |word: i64| {
                    *codes.entry(word).or_insert_with(|| {
                        dictionary.push(self.export(Cell::new(tag, word)));
                        dictionary.len() as u32 - 1
                    })
                };
                Column::Coded(words.into_iter().map(code).collect(), Rc::new(dictionary))
            }
            TUPLE | LIST if let Some(parts) = self.alike_parts(tag, &words) => {
                let parts = parts.into_iter().map(|(tag, words)| self.export_column(tag, words).into());
                Column::Nested(type_of(tag), parts.collect())
            }
            _ => Column::Any(words.into_iter().map(|word| self.export(Cell::new(tag, word))).collect()),
        }
    }

    /// The tag and the words at each position of some tuples or lists, if those are short, flat and all alike. A box for
    /// each would take ten times the room.
    fn alike_parts(&self, tag: Tag, objects: &[i64]) -> Option<Vec<(Tag, Vec<i64>)>> {
        let length = self.length(Cell::new(tag, *objects.first().filter(|_| objects.len() >= NESTED_FROM)?));
        let cells = |object: i64| {
            let start = if tag == TUPLE { object + FIELDS } else { self.get(object + DATA) };
            let is_fit = start != 0
                && self.length(Cell::new(tag, object)) == length
                && self.get(object + SUMMARY) & summary::UNRELEASED == 0;
            is_fit.then(|| self.cells(start, length))
        };
        let first = cells(objects[0]).filter(|_| (1..=MOST_PARTS).contains(&length))?;
        let column = |cell: Cell| (cell.tag <= SYMBOL).then(|| (cell.tag, Vec::with_capacity(objects.len())));
        let mut parts: Vec<_> = first.map(column).collect::<Option<_>>()?;
        for object in objects {
            for (cell, (tag, words)) in cells(*object)?.zip(&mut parts) {
                words.push((cell.tag == *tag).then_some(cell.word)?);
            }
        }
        Some(parts)
    }
}

impl Context<'_> {
    /// An entry of a dictionary. A long string keeps its box, so that a row that only passes through is not copied.
    #[inline]
    fn import_entry(&mut self, entry: &Value) -> Outcome<Cell> {
        let cell = self.import(entry)?;
        if cell.tag == STRING && cell.is_pointer() && self.get(cell.word + TWIN) == 0 {
            let twin = self.add_twin(cell.word, entry.clone(), size_of::<Twin>());
            self.set(cell.word + TWIN, twin);
        }
        Ok(cell)
    }

    /// Some rows of a nested column.
    fn import_nested(&mut self, kind: Type, parts: &[Rc<Column>], rows: Range<usize>) -> Outcome<Vec<i64>> {
        let (width, is_tuple) = (parts.len() as i64, kind == Type::Tuple);
        let first = if is_tuple { FIELDS } else { HEADER + CELL };
        let mut objects = Vec::with_capacity(rows.len());
        for _ in rows.clone() {
            let object = if is_tuple {
                self.allocate((first + CELL * width) as usize)
            } else {
                self.new_list(0, parts.len(), 0)
            }?;
            if is_tuple {
                self.set(object + LENGTH, width);
            }
            self.set(object + SUMMARY, summary::EMPTY + summary::WEIGHT * width);
            objects.push(object);
        }
        for (part, offset) in parts.iter().zip((first..).step_by(CELL as usize)) {
            self.import_part(part, rows.clone(), offset, &objects)?;
        }
        Ok(objects)
    }

    /// Writes a column into one cell of some new tuples or lists, whose summaries count it as a plain word so far.
    pub(super) fn import_part(
        &mut self,
        column: &Column,
        rows: Range<usize>,
        offset: i64,
        objects: &[i64],
    ) -> Outcome<()> {
        self.import_column(column, rows, |runtime, row, cell| {
            let (object, own) = (objects[row as usize], runtime.summary(cell));
            runtime.set_cell(object + offset, cell);
            if own != summary::WEIGHT {
                runtime.set(object + SUMMARY, summary::include(runtime.get(object + SUMMARY) - summary::WEIGHT, own));
            }
        })
    }

    /// Calls `put` with each of these rows' place among them, and its value.
    #[inline]
    pub fn import_column(
        &mut self,
        column: &Column,
        rows: Range<usize>,
        mut put: impl FnMut(&mut Runtime, i64, Cell),
    ) -> Outcome<()> {
        match column {
            Column::Int(numbers) => numbers[rows].iter().zip(0..).for_each(|(n, at)| put(self, at, Cell::int(*n))),
            Column::Float(numbers) => {
                numbers[rows].iter().zip(0..).for_each(|(x, at)| put(self, at, Cell::new(FLOAT, x.to_bits() as i64)));
            }
            Column::Same(value) => {
                let cell = self.import(value)?;
                (0..rows.len() as i64).for_each(|at| put(self, at, cell));
            }
            Column::Coded(codes, dictionary) if dictionary.len() < rows.len() => {
                let cells = dictionary.iter().map(|entry| self.import(entry)).collect::<Outcome<Vec<_>>>()?;
                codes[rows].iter().zip(0..).for_each(|(code, at)| put(self, at, cells[*code as usize]));
            }
            Column::Coded(codes, dictionary) if dictionary.len() <= codes.len() / 2 => {
                let known = self.dictionaries.iter().position(|(known, _)| Rc::ptr_eq(known, dictionary));
                let fresh = || (dictionary.clone(), vec![0; dictionary.len()]);
                let (entries, mut words) = known.map_or_else(fresh, |place| self.dictionaries.remove(place));
                let tag = tag_of(entries[0].type_of());
                for (code, at) in codes[rows].iter().map(|code| *code as usize).zip(0..) {
                    let cell =
                        if words[code] == 0 { self.import_entry(&entries[code])? } else { Cell::new(tag, words[code]) };
                    words[code] = cell.word;
                    put(self, at, cell);
                }
                self.dictionaries.truncate(RECENT_DICTIONARIES - 1);
                self.dictionaries.insert(0, (entries, words));
            }
            Column::Nested(kind, parts) => {
                let (tag, objects) = (tag_of(*kind), self.import_nested(*kind, parts, rows)?);
                objects.into_iter().zip(0..).for_each(|(object, at)| put(self, at, Cell::new(tag, object)));
            }
            _ => {
                for (row, at) in rows.zip(0..) {
                    let cell = match column {
                        Column::Coded(codes, dictionary) => self.import_entry(&dictionary[codes[row] as usize])?,
                        Column::Any(values) => self.import(&values[row])?,
                        _ => self.import(&column.get(row))?,
                    };
                    put(self, at, cell);
                }
            }
        }
        Ok(())
    }
}
