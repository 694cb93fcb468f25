//! Cells gathered into unboxed columns.

use std::ops::Range;
use std::rc::Rc;

use super::cells::{self, Decimals};
use crate::ir::{Field, Filter};
use crate::ops;
use crate::value::{Column, Interner, List, Table, Text, Type, Value};

/// A column with more distinct strings than this is no longer searched for repeats.
const MAX_INTERNED: usize = 1 << 19;

#[derive(Default)]
pub(super) struct Strings {
    codes: Vec<u32>,
    dictionary: Interner,
}

impl Strings {
    #[inline(always)]
    pub fn push(&mut self, whole: &str, part: Range<usize>) {
        self.codes.push(if self.dictionary.extent() < MAX_INTERNED {
            self.dictionary.number_of_part(whole, part)
        } else {
            self.dictionary.add_unlisted(Text::new(&whole[part]))
        });
    }
}

pub(super) enum Cells {
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    Strings(Strings),
    Values(Vec<Value>),
}

impl Cells {
    /// Drops the cells past `rows`, and makes room for `more`.
    fn resize(&mut self, rows: usize, more: usize) {
        fn resize<T>(cells: &mut Vec<T>, rows: usize, more: usize) {
            cells.truncate(rows);
            // Without the room, a column grows as it fills.
            let _ = cells.try_reserve(more);
        }
        match self {
            Self::Ints(numbers) => resize(numbers, rows, more),
            Self::Floats(numbers) => resize(numbers, rows, more),
            Self::Strings(strings) => resize(&mut strings.codes, rows, more),
            Self::Values(values) => resize(values, rows, more),
        }
    }
}

pub(super) struct Columns<'a> {
    pub fields: &'a [Field],
    /// Whether the columns came from the file's own header, and take any cell as text.
    pub is_text: bool,
    pub decimals: Decimals,
    pub cells: Vec<Cells>,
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
            Cells::Strings(strings) => strings.push(text, 0..text.len()),
            Cells::Values(values) => {
                values.push(cells::value(text, &self.fields[column].filter, &mut self.decimals, place)?)
            }
        }
        Ok(())
    }

    /// Drops the cells of an unfinished row, and makes room for more rows.
    pub fn prepare_for(&mut self, more: usize) {
        self.cells.iter_mut().for_each(|cells| cells.resize(self.rows, more));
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
            Cells::Strings(strings) => {
                Column::Coded(strings.codes, Rc::new(strings.dictionary.into_texts().map(Value::String).collect()))
            }
            Cells::Values(values) => Column::Any(values),
        };
        if self.rows == 0 {
            List::default()
        } else {
            List::from_table(Table::new(self.rows, self.cells.into_iter().map(column)))
        }
    }
}
