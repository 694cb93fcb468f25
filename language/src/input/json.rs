//! JSON Lines, and one JSON array of rows.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::evidence::Row;
use super::names::{self, Wanted};
use super::sink::Sink;
use super::split::Cell;
use super::text::Text;
use super::{InputError, cells, layout};
use crate::ir::Filter;
use crate::value::{Type, Value};

const MAX_DEPTH: usize = 128;
/// Whether a first array is a header is judged against this many more.
const SAMPLE_ROWS: usize = 30;

/// The value that a text starts with, and what follows it.
fn first_value(text: &str) -> Option<Result<(&str, &str), serde_json::Error>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    Some(values.next()?.map(|value| (value.get(), &text[values.byte_offset()..])))
}

/// By its name, or else by starting with an array or an object that has its line to itself.
pub(super) fn is_json(text: &Text) -> bool {
    let top = text.window().trim_start();
    let fills_line = || match first_value(top) {
        Some(Ok((_, rest))) => matches!(rest.trim_start_matches(' ').chars().next(), None | Some('\n' | '\r')),
        Some(Err(error)) => error.is_eof() && !text.is_at_end(),
        None => false,
    };
    text.options.separator.is_none()
        && (text.file.has_extension(&[".jsonl", ".ndjson", ".json"])
            || top.trim_start_matches('[').starts_with("{\"")
            || top.starts_with(['[', '{']) && fills_line())
}

/// A string, borrowed unless it has escapes.
#[derive(serde::Deserialize)]
struct Unescaped<'a>(#[serde(borrow)] Cow<'a, str>);

/// The keys of an object and their values, in order.
#[derive(Default)]
struct Object<'a> {
    keys: Vec<Cow<'a, str>>,
    values: Vec<&'a RawValue>,
}

impl<'a> Visitor<'a> for Object<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<Self, M::Error> {
        while let Some((Unescaped(key), value)) = map.next_entry()? {
            self.keys.push(key);
            self.values.push(value);
        }
        Ok(self)
    }
}

impl<'a> Deserialize<'a> for Object<'a> {
    fn deserialize<D: Deserializer<'a>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Object::default())
    }
}

/// What may come next in the file.
#[derive(Clone, Copy, PartialEq)]
enum Expecting {
    /// A row, in JSON Lines.
    Line,
    /// The opening bracket of the array that holds all rows.
    Array,
    ElementOrEnd,
    CommaOrEnd,
    Element,
    Nothing,
}

impl Expecting {
    /// Tells one array of rows from a first row that is an array.
    fn at_top(text: &Text, wanted: &Wanted) -> Self {
        let top = text.window().trim_start();
        let Some(inside) = top.strip_prefix('[').map(str::trim_start) else { return Self::Line };
        let has_lists = wanted.fields.unwrap_or_default().iter().any(|field| field.filter.admits(Type::List));
        let is_called_json = text.file.has_extension(&[".json"]);
        let holds_rows = match inside.chars().next() {
            Some('{' | ']') => true,
            Some('[') => !has_lists || is_called_json,
            _ => !has_lists && is_called_json && wanted.fields.is_none_or(|fields| fields.len() == 1),
        };
        let is_followed = matches!(first_value(top), Some(Ok((_, rest))) if !rest.trim().is_empty());
        if holds_rows && !is_followed { Self::Array } else { Self::Line }
    }

    /// The next row from `at` on, which moves past it. `None` at the end of the window.
    fn next_row<'t>(&mut self, text: &'t Text, at: &mut usize) -> Result<Option<&'t str>, InputError> {
        let window = text.window();
        loop {
            let rest = window[*at..].trim_start_matches([' ', '\t', '\r', '\n', '\u{feff}']);
            *at = window.len() - rest.len();
            let wrong = |why| Err(text.error(*at, format!("this is not valid JSON: {why}")));
            *self = match (*self, rest.as_bytes().first()) {
                (Self::Line | Self::Nothing, None) => return Ok(None),
                (_, None) => return if text.is_at_end() { wrong("the array never closes") } else { Ok(None) },
                (Self::Array, _) => Self::ElementOrEnd,
                (Self::ElementOrEnd | Self::CommaOrEnd, Some(b']')) => Self::Nothing,
                (Self::CommaOrEnd, Some(b',')) => Self::Element,
                (Self::CommaOrEnd, _) => return wrong("expected `,` or `]`"),
                (Self::Nothing, _) => return wrong("there is more after the array of rows"),
                (Self::Line | Self::Element | Self::ElementOrEnd, _) => break,
            };
            *at += 1;
        }
        match first_value(&window[*at..]) {
            // A number may go on beyond the window.
            Some(Ok((row, rest))) if !rest.is_empty() || text.is_at_end() => {
                *at = window.len() - rest.len();
                *self = if *self == Self::Line { Self::Line } else { Self::CommaOrEnd };
                Ok(Some(row))
            }
            Some(Err(error)) if !error.is_eof() || text.is_at_end() => {
                let (line, whole) = (text.line(*at) + error.line() - 1, error.to_string());
                let why = whole.rsplit_once(" at line").map_or(&*whole, |(why, _)| why);
                let place = format!("{}:{line}:{}", text.name(), error.column());
                let faulty = window[*at..]
                    .lines()
                    .nth(error.line().saturating_sub(1))
                    .and_then(|line| line.get(error.column().saturating_sub(1)..));
                let is_python = faulty.is_some_and(|rest| rest.starts_with("NaN") || rest.starts_with("Infinity"));
                let why = if is_python { "JSON has no NaN or Infinity; write null for a missing value" } else { why };
                Err(InputError::new(format!("{place}: this is not valid JSON: {why}")))
            }
            _ => Ok(None),
        }
    }
}

pub(super) fn read(text: &mut Text, wanted: &Wanted, sink: &mut impl Sink) -> Result<(), InputError> {
    sink.begin_file(text, None);
    let mut expecting = Expecting::at_top(text, wanted);
    let mut rows = Rows { wanted, sink, keys: None, positions: Vec::new(), arrays: None, found: Vec::new() };
    loop {
        let mut at = 0;
        while let Some(row) = expecting.next_row(text, &mut at)? {
            let start = at - row.len();
            let following = || {
                let (mut expecting, mut at) = (expecting, at);
                std::iter::from_fn(|| expecting.next_row(text, &mut at).ok()?).take(SAMPLE_ROWS).collect()
            };
            let read = rows.read(row, &|position| text.cell_place(start, position), text.options.header, following);
            read.map_err(|(position, why)| text.cell_error(start, position, why))?;
        }
        text.options.check_memory(rows.sink.held_bytes(), text.name())?;
        // A line feed may be about to follow a carriage return, and the two are one line end.
        if !text.advance(at - usize::from(text.window()[..at].ends_with('\r')))? {
            break;
        }
    }
    // A key that no row has is more likely misspelt than always missing.
    match (rows.found.iter().position(|is_found| !is_found), &rows.keys) {
        (Some(absent), Some(keys)) => {
            Err(InputError::new(format!("{}: {}", text.name(), names::no_such_column(wanted.names[absent], keys))))
        }
        _ => Ok(()),
    }
}

/// A position in a row, and what is wrong there.
type Fault = (usize, String);

struct Rows<'r, S> {
    wanted: &'r Wanted<'r>,
    sink: &'r mut S,
    /// The keys of the last row, if it was an object. Objects nearly always repeat the keys of the one before.
    keys: Option<Vec<String>>,
    /// For each column, its position in the last row.
    positions: Vec<Option<usize>>,
    /// The names of the positions in an array, once there has been one.
    arrays: Option<Vec<String>>,
    /// For each declared column, whether some row has had it.
    found: Vec<bool>,
}

fn parse<'a, T: Deserialize<'a>>(row: &'a str) -> Result<T, Fault> {
    serde_json::from_str(row).map_err(|error| (0, format!("this is not valid JSON: {error}")))
}

impl<S: Sink> Rows<'_, S> {
    fn read<'t>(
        &mut self,
        row: &'t str,
        place: &dyn Fn(usize) -> String,
        has_header: Option<bool>,
        following: impl FnOnce() -> Vec<&'t str>,
    ) -> Result<(), Fault> {
        let values = if row.starts_with('{') {
            let Object { keys, values } = parse(row)?;
            if !self.keys.as_ref().is_some_and(|known| known.iter().eq(&keys)) {
                let is_nested = |value: &&RawValue| value.get().starts_with(['{', '[']);
                let is_frame = || {
                    keys.iter().any(|key| key == "columns") || values.iter().all(|value| value.get().starts_with('{'))
                };
                if self.sink.rows() == 0 && values.iter().all(is_nested) && is_frame() && following().is_empty() {
                    let advice = "write an object for each row, as pandas does with orient=\"records\"";
                    return Err((0, format!("this is one object that holds whole columns; {advice}")));
                }
                let keys: Vec<_> = keys.into_iter().map(String::from).collect();
                self.place_columns(&keys)?;
                self.keys = Some(keys);
            }
            values
        } else {
            let values = self.elements(row)?;
            let is_first = self.arrays.is_none();
            if is_first && self.takes_header(&values, has_header, following)? {
                return Ok(());
            }
            let names = self.arrays.clone().filter(|_| self.keys.take().is_some() || is_first);
            names.map_or(Ok(()), |names| self.place_columns(&names))?;
            let width = self.arrays.as_ref().map_or(0, Vec::len);
            if values.len() != width {
                let message = format!("this row should have {width} values, but has {}", values.len());
                return Err((values.len().min(width), message));
            }
            values
        };
        for (column, position) in self.positions.iter().enumerate() {
            let (raw, position) = (position.map(|position| values[position].get()), position.unwrap_or(0));
            self.sink.push_json(column, raw, &|| place(position)).map_err(|why| (position, why))?;
        }
        self.sink.end_row().map_err(|why| (0, why))
    }

    /// The values of a row that is no object.
    fn elements<'t>(&self, row: &'t str) -> Result<Vec<&'t RawValue>, Fault> {
        let is_one_list = matches!(self.wanted.fields, Some([only]) if only.filter == Filter::Type(Type::List))
            && self.arrays.as_ref().is_none_or(|names| names.len() == 1);
        if row.starts_with('[') && !is_one_list { parse(row) } else { Ok(vec![parse(row)?]) }
    }

    /// Names the positions in arrays, and tells whether this first one was their header.
    fn takes_header<'t>(
        &mut self,
        values: &[&'t RawValue],
        stated: Option<bool>,
        following: impl FnOnce() -> Vec<&'t str>,
    ) -> Result<bool, Fault> {
        let as_row = |values: &[&'t RawValue]| {
            let cells = values.iter().map(|value| cell(value.get()).ok()).collect::<Option<Vec<_>>>();
            cells.filter(|cells| !cells.is_empty()).map(|cells| Row::new(0, 0, false, cells))
        };
        let is_words = self.sink.rows() == 0 && values.iter().all(|value| value.get().starts_with('"'));
        if let Some(first) = as_row(values).filter(|_| is_words) {
            let below: Vec<_> = following().into_iter().filter_map(|row| as_row(&self.elements(row).ok()?)).collect();
            if layout::is_header(&first, &below, self.wanted, stated).map_err(|why| (0, why))? {
                let mut names: Vec<_> = first.cells.iter().map(|cell| cell.text.to_string()).collect();
                if self.wanted.fields.is_some() {
                    let positions = names::positions(&self.wanted.names, &names, stated.is_some())?;
                    positions.iter().zip(&self.wanted.names).for_each(|(at, name)| names[*at] = (*name).into());
                }
                self.place_columns(&names)?;
                self.arrays = Some(names);
                return Ok(true);
            }
        }
        self.arrays = Some(match self.wanted.fields {
            Some(fields) => fields.iter().map(|field| field.name.clone()).collect(),
            None => (1..=values.len()).map(|number| number.to_string()).collect(),
        });
        Ok(false)
    }

    fn place_columns(&mut self, keys: &[String]) -> Result<(), Fault> {
        let Some(fields) = self.wanted.fields else {
            self.positions = (0..keys.len()).map(Some).collect();
            return self.sink.name_columns(keys, true).map_err(|why| (0, why));
        };
        self.positions = names::find_all(&self.wanted.names, keys)?;
        self.found.resize(fields.len(), false);
        for (column, (field, position)) in fields.iter().zip(&self.positions).enumerate() {
            self.found[column] |= position.is_some();
            if position.is_none() && !field.allows_missing {
                let advice = "if only some rows lack it, put a `?` after its type";
                return Err((column, format!("{}; {advice}", names::no_such_column(&field.name, keys))));
            }
        }
        Ok(())
    }
}

/// A JSON value as the cell of a table: a string without its quotes, null as nothing, and any other as it is written.
pub(super) fn cell(raw: &str) -> Result<Cell<'_>, String> {
    let is_quoted = raw.starts_with('"');
    let text = match raw {
        "null" => "".into(),
        _ if is_quoted => serde_json::from_str::<Unescaped>(raw).map_err(|error| error.to_string())?.0,
        _ => raw.into(),
    };
    Ok(Cell { text, is_quoted })
}

/// Any JSON text as a value, with the place of an error.
pub(crate) fn json_value(text: &str) -> Result<Value, String> {
    let whole = serde_json::from_str::<&RawValue>(text.trim_start_matches('\u{feff}'));
    nested(whole.map_err(|error| format!("this is not JSON: {error}"))?.get())
}

/// A JSON text as a value: an array is a list, an object is a map, and `null` is `Missing`.
pub(super) fn nested(text: &str) -> Result<Value, String> {
    fn convert(raw: &str, depth: usize) -> Option<Result<Value, String>> {
        let inner = |element: &&RawValue| convert(element.get(), depth + 1);
        Some(match raw.as_bytes().first()? {
            b'[' | b'{' if depth >= MAX_DEPTH => Err(format!("JSON may nest at most {MAX_DEPTH} deep")),
            b'[' => {
                let elements: Vec<&RawValue> = serde_json::from_str(raw).ok()?;
                elements.iter().map(inner).collect::<Option<Result<_, _>>>()?.map(Value::List)
            }
            b'{' => {
                let Object { keys, values } = serde_json::from_str(raw).ok()?;
                let values = values.iter().map(inner).collect::<Option<Result<Vec<_>, _>>>()?;
                values.map(|values| Value::Map(keys.iter().map(|key| Value::string(key)).zip(values).collect()))
            }
            b'"' => cell(raw).map(|cell| Value::string(&cell.text)),
            b't' | b'f' => Ok(Value::Bool(raw == "true")),
            b'n' => Ok(Value::symbol("Missing")),
            _ if cells::is_whole(raw) => cells::int(raw).map(Value::Int),
            _ => {
                cells::float(raw).map(|number| Value::Float(number + 0.0)).ok_or_else(|| cells::misfit(raw, "a Float"))
            }
        })
    }
    convert(text.trim(), 0).unwrap_or_else(|| Err(cells::misfit(text, "JSON")))
}
