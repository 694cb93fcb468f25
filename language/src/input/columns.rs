//! The cells of declared columns, gathered unboxed.

use std::borrow::Cow;
use std::ops::Range;
use std::rc::Rc;

use super::cells::{self, MISSING, quoted};
use super::decimals::{self, Marks};
use super::layout::Layout;
use super::names::is_numeric;
use super::notes::Notes;
use super::sink::{Place, Sink};
use super::split::Cell;
use super::text::Text;
use super::{BOXED_BYTES, Decimal, InputError, Separator, json, plain};
use crate::ir::{Field, Filter};
use crate::ops;
use crate::value::{self, Column, Interner, List, Table, Type, Value};

/// A column with more distinct strings than this is no longer searched for repeats.
const MAX_INTERNED: usize = 1 << 19;
/// Nor is a longer text, in a column where hardly any of more than so many has come twice. Such are lines, not names.
const LONGEST_KEY: usize = 40;
const PROSE_SAMPLE: usize = 1 << 13;
/// Every whole number of up to this many digits is a Float exactly.
pub(super) const EXACT_DIGITS: usize = 15;

#[derive(Default)]
pub(super) struct Strings {
    codes: Vec<u32>,
    dictionary: Interner,
}

impl Strings {
    #[inline(always)]
    pub fn push(&mut self, whole: &str, part: Range<usize>) {
        let distinct = self.dictionary.extent();
        let is_prose = part.len() > LONGEST_KEY && distinct > PROSE_SAMPLE && distinct > self.codes.len() / 16 * 15;
        self.codes.push(if distinct < MAX_INTERNED && !is_prose {
            self.dictionary.number_of_part(whole, part)
        } else {
            self.dictionary.add_unlisted(value::Text::new(&whole[part]))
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

    /// Adds a value of the column's type, or any value once the column has had one of another.
    fn push(&mut self, value: Value) {
        match (&mut *self, value) {
            (Self::Ints(numbers), Value::Int(number)) => numbers.push(number),
            (Self::Floats(numbers), Value::Float(number)) => numbers.push(number),
            (Self::Strings(strings), Value::String(text)) => strings.push(&text, 0..text.len()),
            (Self::Values(values), value) => values.push(value),
            (_, value) => {
                let (rows, column) = std::mem::replace(self, Self::Values(Vec::new())).finish();
                *self = Self::Values((0..rows).map(|row| column.get(row)).chain([value]).collect());
            }
        }
    }

    fn held_bytes(&self) -> usize {
        match self {
            Self::Ints(numbers) => size_of_val(&numbers[..]),
            Self::Floats(numbers) => size_of_val(&numbers[..]),
            Self::Strings(strings) => size_of_val(&strings.codes[..]) + strings.dictionary.bytes(),
            Self::Values(values) => size_of_val(&values[..]),
        }
    }

    fn sum(&self, rows: Range<usize>) -> f64 {
        match self {
            Self::Ints(numbers) => numbers[rows].iter().map(|number| *number as f64).sum(),
            Self::Floats(numbers) => numbers[rows].iter().sum(),
            Self::Strings(_) => 0.0,
            Self::Values(values) => values[rows].iter().filter_map(ops::as_float).sum(),
        }
    }

    fn finish(self) -> (usize, Column) {
        match self {
            Self::Ints(numbers) => (numbers.len(), Column::Int(numbers)),
            Self::Floats(numbers) => (numbers.len(), Column::Float(numbers)),
            Self::Strings(Strings { codes, dictionary }) => {
                (codes.len(), Column::Coded(codes, Rc::new(dictionary.into_texts().map(Value::String).collect())))
            }
            Self::Values(values) => (values.len(), Column::Any(values)),
        }
    }
}

pub(super) struct Columns<'a> {
    pub fields: &'a [Field],
    pub cells: Vec<Cells>,
    pub rows: usize,
    pub mark: Option<Decimal>,
    pub marks: Marks,
    missing: Value,
    /// The memory of the texts and lists in `Cells::Values`.
    boxed_bytes: u64,
    /// Where the rows of this file start.
    first_row: usize,
    /// The sums of this file's columns up to a row.
    summed: (Vec<f64>, usize),
    notes: Notes,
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
            cells: fields.iter().map(empty).collect(),
            rows: 0,
            mark: None,
            marks: Marks::default(),
            missing: Value::symbol(MISSING),
            boxed_bytes: 0,
            first_row: 0,
            summed: Default::default(),
            notes: Notes::default(),
        }
    }

    /// Drops the cells of an unfinished row, and makes room for more rows.
    pub fn prepare_for(&mut self, more: usize) {
        self.cells.iter_mut().for_each(|cells| cells.resize(self.rows, more));
    }

    fn tell_change(
        &mut self,
        things: &'static str,
        column: usize,
        place: Place,
        from: &str,
        to: impl std::fmt::Display,
    ) {
        let name = &self.fields[column].name;
        self.notes
            .add(things, column, || format!("{}: in column `{name}`, {} was read as {to}", place(), quoted(from)));
    }

    fn push_missing(&mut self, column: usize, place: Place, written: &str) {
        self.tell_change("missing values", column, place, written, MISSING);
        self.cells[column].push(self.missing.clone());
    }

    fn push_value(&mut self, column: usize, value: Value, written: &str) {
        self.boxed_bytes += match value {
            Value::Bool(_) | Value::Int(_) | Value::Float(_) => 0,
            // A row that holds a list is boxed whole, and an element may take just two characters to write.
            Value::List(_) => BOXED_BYTES * (2 + self.fields.len() as u64) + BOXED_BYTES / 4 * written.len() as u64,
            _ => BOXED_BYTES + written.len() as u64,
        };
        self.cells[column].push(value);
    }

    /// `written` has a decimal point, if it has decimals.
    fn number(&mut self, column: usize, written: &str, place: Place) -> Result<Value, String> {
        let filter = &self.fields[column].filter;
        if *filter == Filter::Type(Type::Int) || *filter == Filter::Number && cells::is_whole(written) {
            let is_sure = self.mark.is_some_and(|mark| mark != Decimal::Keep);
            let whole = written.split_once('.').filter(|(_, fraction)| is_sure && fraction.bytes().all(|b| b == b'0'));
            return cells::int(whole.map_or(written, |(whole, _)| whole)).map(Value::Int);
        }
        let number = cells::float(written).ok_or_else(|| cells::misfit(written, "a number"))?;
        if written.len() > EXACT_DIGITS && cells::is_whole(written) && written.parse() != Ok(number as i128) {
            self.tell_change("rounded numbers", column, place, written, format_args!("{number:.0}"));
        }
        // Adding zero makes `-0.0` into `0.0`, as a solution would, and so lets the column stay unboxed.
        Ok(Value::Float(number + 0.0))
    }

    fn push_number(&mut self, column: usize, text: &str, place: Place) -> Result<(), String> {
        let is_int = self.fields[column].filter == Filter::Type(Type::Int);
        let written: Cow<str> = match self.mark {
            Some(mark) => match decimals::with_point(text, mark) {
                Some(number) => number.into(),
                None if mark == Decimal::Comma && text.contains('.') => {
                    return Err(format!("{} has a decimal point, in spite of --decimal comma", quoted(text)));
                }
                None => text.into(),
            },
            None if is_int => text.into(),
            None if text.contains(',') => self.marks.rewrite(text, place)?.map_or(text.into(), Cow::Owned),
            None => self.marks.see(text).map(|()| text.into())?,
        };
        let value = self.number(column, &written, place).map_err(|why| {
            let is_marked =
                self.mark.is_none() && (cells::float(text).is_none() || cells::may_group_thousands(text, '.'));
            match decimals::advice(text).filter(|_| is_marked) {
                Some(advice) => format!("{why}; {advice}"),
                None => why,
            }
        })?;
        if written != text {
            self.tell_change("cells", column, place, text, &value);
        }
        self.cells[column].push(value);
        Ok(())
    }

    pub fn finish(self) -> List {
        if self.rows == 0 {
            List::default()
        } else {
            List::from_table(Table::new(self.rows, self.cells.into_iter().map(|cells| cells.finish().1)))
        }
    }
}

/// How to let a column have missing values.
fn allow_missing(field: &Field) -> String {
    format!("declare `{}::{}?` to read it as {MISSING}", field.name, type_name(&field.filter))
}

fn type_name(filter: &Filter) -> String {
    if let Filter::Type(wanted) = filter { wanted.to_string() } else { format!("{filter:?}") }
}

impl Sink for Columns<'_> {
    fn begin_file(&mut self, text: &Text, separator: Option<Separator>) {
        self.mark = if separator.is_some() { text.options.decimal } else { Some(Decimal::Keep) };
        (self.first_row, self.summed) = (self.rows, (vec![0.0; self.fields.len()], self.rows));
        let lines = memchr::memchr_iter(b'\n', text.window().as_bytes()).count() as u64;
        let expected = lines * text.length() / text.window().len().max(1) as u64 * 9 / 8;
        self.prepare_for(expected.min(text.options.room() / (8 * self.fields.len() as u64)) as usize);
    }

    fn take_plain_rows(&mut self, lines: &str, start: usize, layout: &Layout) -> usize {
        plain::read(lines, start, layout, self)
    }

    #[inline]
    fn push(&mut self, column: usize, cell: &Cell, place: Place) -> Result<(), String> {
        let (field, text) = (&self.fields[column], &*cell.text);
        let explain = |why| {
            let advice =
                if cells::is_missing(cell, field) { format!("; {}", allow_missing(field)) } else { String::new() };
            format!("in column `{}`, {why}{advice}", field.name)
        };
        match &mut self.cells[column] {
            _ if field.allows_missing && cells::is_missing(cell, field) => self.push_missing(column, place, text),
            Cells::Strings(strings) => strings.push(text, 0..text.len()),
            Cells::Ints(numbers) if let Ok(number) = text.parse() => numbers.push(number),
            _ if is_numeric(field) => self.push_number(column, text, place).map_err(explain)?,
            _ => self.push_value(column, cells::value(text, &field.filter).map_err(explain)?, text),
        }
        Ok(())
    }

    fn push_json(&mut self, column: usize, raw: Option<&str>, place: Place) -> Result<(), String> {
        let field = &self.fields[column];
        let (filter, wrong) = (&field.filter, |why: String| format!("in column `{}`, {why}", field.name));
        let Some(raw) = raw.filter(|raw| *raw != "null") else {
            if !field.allows_missing {
                return Err(wrong(format!("the value is null; {}", allow_missing(field))));
            }
            self.push_missing(column, place, raw.unwrap_or_default());
            return Ok(());
        };
        let found = match raw.as_bytes()[0] {
            b'"' => Type::String,
            b'[' => Type::List,
            b't' | b'f' => Type::Bool,
            b'{' => Type::Map,
            _ => Type::Float,
        };
        match (filter, found) {
            (Filter::Type(Type::String | Type::Symbol), Type::String) => {
                self.push(column, &json::cell(raw).map_err(wrong)?, place)
            }
            // JSON has no infinity, so results have it as a string too.
            (Filter::Type(Type::Float) | Filter::Number, _) if matches!(raw, "\"inf\"" | "\"-inf\"") => {
                self.push(column, &json::cell(raw).map_err(wrong)?, place)
            }
            (Filter::Any | Filter::Object, _) if filter.admits(found) => {
                json::nested(raw).map(|value| self.push_value(column, value, raw)).map_err(wrong)
            }
            _ if filter.admits(found) || found == Type::Float && filter.admits(Type::Int) => {
                self.push(column, &Cell { text: raw.into(), is_quoted: false }, place)
            }
            _ => {
                let found = if found == Type::Float { "Number".into() } else { found.to_string() };
                let (shown, declared) = (&raw[..raw.floor_char_boundary(80)], type_name(filter));
                Err(wrong(format!("{shown} is a {found}, but the program declares {declared}")))
            }
        }
    }

    #[inline]
    fn end_row(&mut self) -> Result<(), String> {
        self.rows = ops::within(self.rows + 1, ops::MAX_BOXED_ELEMENTS).map_err(|error| error.to_string())?;
        Ok(())
    }

    fn rows(&self) -> usize {
        self.rows - self.first_row
    }

    fn sums(&mut self) -> Vec<f64> {
        let (sums, summed) = &mut self.summed;
        sums.iter_mut().zip(&self.cells).for_each(|(sum, cells)| *sum += cells.sum(*summed..self.rows));
        *summed = self.rows;
        sums.clone()
    }

    fn held_bytes(&self) -> u64 {
        self.cells.iter().map(Cells::held_bytes).sum::<usize>() as u64 + self.boxed_bytes
    }

    fn end_file(&mut self, _: &Text) -> Result<(), InputError> {
        std::mem::take(&mut self.marks).finish()
    }

    fn notes(&mut self) -> &mut Notes {
        &mut self.notes
    }
}
