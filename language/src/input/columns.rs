//! Cells gathered into unboxed columns.

use std::borrow::Borrow;
use std::hash::{Hash, Hasher};
use std::rc::Rc;

use super::cells::{self, Decimals};
use crate::ir::{Field, Filter};
use crate::ops;
use crate::value::{Column, List, Table, Text, Type, Value};

/// A column with more distinct strings than this is no longer searched for repeats.
const MAX_INTERNED: usize = 1 << 19;

#[derive(PartialEq, Eq)]
struct Key(Text);

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        str::hash(&self.0, state);
    }
}

impl Borrow<str> for Key {
    fn borrow(&self) -> &str {
        &self.0
    }
}

#[derive(Default)]
struct Strings {
    codes: Vec<u32>,
    dictionary: Vec<Value>,
    known: foldhash::HashMap<Key, u32>,
}

impl Strings {
    #[inline]
    fn push(&mut self, text: &str) {
        let is_interning = self.known.len() < MAX_INTERNED;
        let known = if is_interning { self.known.get(text).copied() } else { None };
        self.codes.push(known.unwrap_or_else(|| {
            let (code, text) = (self.dictionary.len() as u32, Text::new(text));
            if is_interning {
                self.known.insert(Key(text.clone()), code);
            }
            self.dictionary.push(Value::String(text));
            code
        }));
    }
}

enum Cells {
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Strings(Strings),
    Values(Vec<Value>),
}

pub(super) struct Columns<'a> {
    pub fields: &'a [Field],
    /// Whether the columns came from the file's own header, and take any cell as text.
    pub is_text: bool,
    pub decimals: Decimals,
    cells: Vec<Cells>,
    pub rows: usize,
}

impl<'a> Columns<'a> {
    pub fn new(fields: &'a [Field]) -> Self {
        let empty = |field: &Field| match field.filter {
            Filter::Type(Type::Int) => Cells::Ints(Vec::new()),
            Filter::Type(Type::Float) => Cells::Floats(Vec::new()),
            Filter::Type(Type::String) => Cells::Strings(Strings::default()),
            _ => Cells::Values(Vec::new()),
        };
        Columns {
            fields,
            is_text: false,
            decimals: Decimals::default(),
            cells: fields.iter().map(empty).collect(),
            rows: 0,
        }
    }

    pub fn of_text(fields: &'a [Field]) -> Self {
        Columns { is_text: true, ..Self::new(fields) }
    }

    /// Adds a cell to `column`. `place` is the offset of its row and its position there.
    #[inline]
    pub fn push(&mut self, column: usize, text: &str, place: (usize, usize)) -> Result<(), String> {
        match &mut self.cells[column] {
            Cells::Ints(numbers) => numbers.push(cells::int(text)?),
            Cells::Floats(numbers) => numbers.push(self.decimals.float(text, place)?),
            Cells::Strings(strings) => strings.push(text),
            Cells::Values(values) => {
                values.push(cells::value(text, &self.fields[column].filter, &mut self.decimals, place)?)
            }
        }
        Ok(())
    }

    /// Adds a cell to a `column` of no single type.
    pub fn push_value(&mut self, column: usize, value: Value) {
        if let Cells::Values(values) = &mut self.cells[column] {
            values.push(value);
        }
    }

    /// Whether the last row, of three or more from `first_row` on, has the sum of the others in every numeric column.
    pub fn ends_with_sums(&self, first_row: usize) -> bool {
        let is_sum = |cells: &Cells| match cells {
            Cells::Ints(all) => all[first_row..]
                .split_last()
                .map(|(last, rest)| rest.iter().map(|n| i128::from(*n)).sum::<i128>() == i128::from(*last)),
            Cells::Floats(all) => {
                all[first_row..].split_last().map(|(last, rest)| (rest.iter().sum::<f64>() - last).abs() <= 0.005)
            }
            _ => None,
        };
        self.rows - first_row >= 3 && self.cells.iter().filter_map(is_sum).reduce(|a, b| a && b) == Some(true)
    }

    #[inline]
    pub fn end_row(&mut self) -> Result<(), ops::OpError> {
        self.rows = ops::within(self.rows + 1, ops::MAX_BOXED_ELEMENTS)?;
        Ok(())
    }

    pub fn finish(self) -> List {
        let column = |cells| match cells {
            Cells::Ints(numbers) => Column::Int(numbers),
            Cells::Floats(numbers) => Column::Float(numbers),
            Cells::Strings(strings) => Column::Coded(strings.codes, Rc::new(strings.dictionary)),
            Cells::Values(values) => Column::Any(values),
        };
        if self.rows == 0 {
            List::default()
        } else {
            List::from_table(Table::new(self.rows, self.cells.into_iter().map(column)))
        }
    }
}
