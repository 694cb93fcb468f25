//! Between boxed values and values in memory. A list comes in as a header around its boxed twin, and is laid out only
//! if it is read enough.

use foldhash::HashMap;
use language::ir::Span;
use language::value::{Column, List, Table, Text, Value, mix, with_stack};
use smallvec::SmallVec;

use super::object::*;
use super::{Context, Runtime};
use crate::fault::{Fault, Outcome};

/// A heavier tuple or list may share its parts, so each is converted once.
const HEAVY: u64 = 256;
/// A longer text or list keeps the boxed value that was made of it.
const LONG: usize = 64;
const RECENT_TEXTS: usize = 512;

/// Boxed values share their contents, so only the outside of a large one counts.
fn own_bytes(value: &Value) -> usize {
    96 + match value {
        Value::Bytes(bytes) => bytes.len(),
        Value::String(text) => text.len(),
        Value::List(list) => 16 * list.len().min(256),
        Value::Solution(solution) => 16 * solution.len().min(256),
        _ => 0,
    }
}

impl Runtime {
    #[inline]
    pub fn export(&mut self, cell: Cell) -> Value {
        match cell.tag {
            INT => Value::Int(cell.word),
            FLOAT => Value::Float(cell.float()),
            _ => self.export_shared(cell, &mut None),
        }
    }

    fn export_shared(&mut self, cell: Cell, known: &mut Option<HashMap<i64, Value>>) -> Value {
        let text = |runtime: &Self| {
            Text::new(str::from_utf8(text_bytes(runtime, cell.word, &mut [0; 8])).expect("texts are UTF-8"))
        };
        let value = match cell.tag {
            BOOL => return Value::Bool(cell.word != 0),
            INT | FLOAT => return self.export(cell),
            STRING | SYMBOL if !cell.is_pointer() => {
                self.exported.resize(RECENT_TEXTS, None);
                let place = mix(0, cell.word as u64) as usize % RECENT_TEXTS;
                let known = self.exported[place].take().filter(|(word, _)| *word == cell.word);
                let (_, text) = known.unwrap_or_else(|| (cell.word, text(self)));
                self.exported[place] = Some((cell.word, text.clone()));
                return if cell.tag == STRING { Value::String(text) } else { Value::Symbol(text) };
            }
            SYMBOL => return Value::Symbol(text(self)),
            TUPLE => return self.export_parts(cell, cell.word + FIELDS, known),
            _ if let Some(twin) = self.twin(cell.word) => return twin.value.clone(),
            STRING => Value::String(text(self)),
            _ => self.export_parts(cell, self.get(cell.word + DATA), known),
        };
        if self.length(cell) > if cell.tag == STRING { 4 * LONG } else { LONG } {
            let twin = self.add_twin(cell.word, value.clone(), own_bytes(&value));
            self.set(cell.word + TWIN, twin);
        }
        value
    }

    fn export_parts(&mut self, cell: Cell, cells: i64, known: &mut Option<HashMap<i64, Value>>) -> Value {
        let (bound, length) = (self.summary(cell), self.length(cell) as i64);
        let is_heavy = bound / summary::WEIGHT > HEAVY as i64;
        if let Some(value) = known.as_ref().filter(|_| is_heavy).and_then(|known| known.get(&cell.word)) {
            return value.clone();
        }
        let mut build = || {
            if let Some(column) = self.column_of_numbers(cell, cells) {
                return Value::List(List::from_table(Table::new(length as usize, [column])));
            }
            let parts = (0..length).map(|place| match self.cell(cells + CELL * place) {
                Cell { tag: INT, word } => Value::Int(word),
                part => self.export_shared(part, known),
            });
            if cell.tag == TUPLE { Value::tuple(parts) } else { Value::list(parts) }
        };
        let value = if bound & summary::DEPTHS > 8 * summary::DEPTH { with_stack(build) } else { build() };
        if is_heavy {
            known.get_or_insert_default().insert(cell.word, value.clone());
        }
        value
    }

    /// The elements of a long list of Ints or of Floats, which take half the room when they are not boxed.
    fn column_of_numbers(&self, list: Cell, cells: i64) -> Option<Column> {
        let elements =
            (list.tag == LIST && self.length(list) > LONG / 2).then(|| self.cells(cells, self.length(list)))?;
        match self.get(cells) {
            tag if !matches!(tag, INT | FLOAT) || elements.clone().any(|element| element.tag != tag) => None,
            INT => Some(Column::Int(elements.map(|element| element.word).collect())),
            _ => Some(Column::Float(elements.map(Cell::float).collect())),
        }
    }

    pub fn export_list(&mut self, list: i64) -> List {
        let Value::List(list) = self.export(Cell::new(LIST, list)) else { unreachable!("a list is exported as one") };
        list
    }

    /// Holds a new value to the limits. Its summary is only a bound, so it is worked out anew before it is refused.
    #[inline]
    pub fn check_limits(&mut self, cell: Cell, span: Span) -> Outcome<Cell> {
        if cell.tag > SYMBOL && !is_within_limits(self.summary(cell)) { self.recount(cell, span) } else { Ok(cell) }
    }

    #[cold]
    fn recount(&mut self, cell: Cell, span: Span) -> Outcome<Cell> {
        let exact = Fault::check_limits(self.export(cell), span)?.traits();
        self.set(cell.word + SUMMARY, summary_of(exact));
        // A list that is being built still changes.
        if cell.tag == LIST && self.get(cell.word + DATA) != 0 {
            self.set(cell.word + TWIN, 0);
        }
        Ok(cell)
    }
}

impl Context<'_> {
    #[inline]
    pub fn import(&mut self, value: &Value) -> Outcome<Cell> {
        match value {
            Value::Int(number) => Ok(Cell::int(*number)),
            Value::String(text) => Ok(Cell::new(STRING, self.text(text.as_bytes())?)),
            _ => self.import_shared(value, &mut None),
        }
    }

    fn import_shared(&mut self, value: &Value, known: &mut Option<HashMap<*const Value, Cell>>) -> Outcome<Cell> {
        let length = match value {
            Value::Bool(truth) => return Ok(Cell::bool(*truth)),
            Value::Int(_) | Value::String(_) => return self.import(value),
            Value::Float(number) => return Ok(Cell::new(FLOAT, number.to_bits() as i64)),
            Value::Symbol(text) => return Ok(Cell::new(SYMBOL, self.text(text.as_bytes())?)),
            Value::Tuple(fields) => {
                let traits = value.traits();
                if let Some(cell) = known.as_ref().and_then(|known| known.get(&fields.as_ptr())) {
                    return Ok(*cell);
                }
                let mut cells = SmallVec::<[Cell; 8]>::new();
                let mut each =
                    || fields.iter().try_for_each(|field| self.import_shared(field, known).map(|it| cells.push(it)));
                if traits.depth > 8 { with_stack(each) } else { each() }?;
                let tuple = self.tuple(&cells)?;
                if traits.weight > HEAVY {
                    known.get_or_insert_default().insert(fields.as_ptr(), tuple);
                }
                return Ok(tuple);
            }
            // A twin would take more room than the cells of so short a list.
            Value::List(list) if list.len() <= 3 && list.contents().depth == 0 => {
                let mut cells = [Cell::NONE; 3];
                for (cell, element) in cells.iter_mut().zip(list.iter()) {
                    *cell = self.import(&element)?;
                }
                return Ok(Cell::new(LIST, self.list_of(&cells[..list.len()])?));
            }
            Value::List(list) => list.len(),
            Value::Solution(solution) => solution.len(),
            Value::Map(map) => map.len(),
            _ => 0,
        };
        let object = self.allocate(HEADER as usize)?;
        let twin = self.add_twin(object, value.clone(), own_bytes(value));
        self.set(object + SUMMARY, summary_of(value.traits()));
        self.set(object + LENGTH, length.min(u32::MAX as usize) as i64);
        self.set(object + TWIN, twin);
        Ok(Cell::new(tag_of(value.type_of()), object))
    }
}
