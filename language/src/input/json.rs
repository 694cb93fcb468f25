//! JSON Lines, and one JSON array of rows.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::columns::Columns;
use super::layout::{header_positions, named_count};
use super::source::Document;
use super::{InputError, cells};
use crate::ir::Filter;
use crate::value::{Type, Value};

/// By its name, or else by starting with an array or an object that has its line to itself.
pub(super) fn is_json(document: &Document) -> bool {
    let text = document.text.trim_start();
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    let mut fills_line = || {
        values.next().is_some_and(|first| first.is_ok())
            && matches!(text[values.byte_offset()..].trim_start_matches(' ').chars().next(), None | Some('\n' | '\r'))
    };
    document.has_extension(&[".jsonl", ".ndjson", ".json"])
        || text.starts_with("{\"")
        || text.starts_with(['[', '{']) && fills_line()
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

fn offset_of(document: &Document, value: &RawValue) -> usize {
    value.get().as_ptr().addr() - document.text.as_ptr().addr()
}

fn parse<'a, T: Deserialize<'a>>(document: &Document, value: &'a RawValue) -> Result<T, InputError> {
    serde_json::from_str(value.get())
        .map_err(|error| document.error(offset_of(document, value), format!("this is not valid JSON: {error}")))
}

/// The rows. With `has_lists`, a lone array of arrays in a file not called `.json` is one row.
fn rows<'a>(document: &Document<'a>, has_lists: bool) -> Result<Vec<&'a RawValue>, InputError> {
    let values =
        serde_json::Deserializer::from_str(document.text).into_iter::<&RawValue>().collect::<Result<Vec<_>, _>>();
    let values = values.map_err(|error| {
        InputError(format!("{}:{}:{}: this is not valid JSON: {error}", document.name, error.line(), error.column()))
    })?;
    if let [only] = values[..]
        && only.get().starts_with('[')
    {
        let elements: Vec<&RawValue> = parse(document, only)?;
        let is_row = |element: &&RawValue| {
            element.get().starts_with('{')
                || element.get().starts_with('[') && (!has_lists || document.has_extension(&[".json"]))
        };
        if elements.iter().all(is_row) {
            return Ok(elements);
        }
    }
    Ok(values)
}

/// The keys of the first row.
pub(super) fn first_keys(document: &Document) -> Result<Vec<String>, InputError> {
    match rows(document, false)?.first() {
        Some(row) if row.get().starts_with('{') => {
            Ok(parse::<Object>(document, row)?.keys.into_iter().map(String::from).collect())
        }
        Some(row) => Ok(serde_json::from_str(row.get()).unwrap_or_default()),
        None => Ok(Vec::new()),
    }
}

pub(super) fn read(document: &Document, table: &mut Columns) -> Result<(), InputError> {
    let fields = table.fields;
    let has_lists = fields.iter().any(|field| field.filter.admits(Type::List));
    let (mut in_array, mut width): (Vec<usize>, _) = ((0..fields.len()).collect(), fields.len());
    // Objects nearly always repeat the keys of the one before.
    let (mut keys, mut in_object) = (None, Vec::new());
    for (number, row) in rows(document, has_lists)?.into_iter().enumerate() {
        let offset = offset_of(document, row);
        let located = |(position, why)| document.cell_error(offset, position, why);
        let (values, positions) = if row.get().starts_with('{') {
            let object: Object = parse(document, row)?;
            if keys.as_ref() != Some(&object.keys) {
                in_object = header_positions(fields, &object.keys).map_err(located)?;
                keys = Some(object.keys);
            }
            (object.values, &in_object)
        } else {
            let header = (number == 0).then(|| serde_json::from_str::<Vec<String>>(row.get()).ok()).flatten();
            if let Some(header) = header.filter(|header| named_count(fields, header) > 0) {
                (in_array, width) = (header_positions(fields, &header).map_err(located)?, header.len());
                continue;
            }
            let is_bare = !row.get().starts_with('[') || width == 1 && fields[0].filter == Filter::Type(Type::List);
            let values: Vec<&RawValue> = if is_bare { vec![row] } else { parse(document, row)? };
            if values.len() != width {
                return Err(located((
                    values.len().min(width),
                    format!("this row should have {width} values, but has {}", values.len()),
                )));
            }
            (values, &in_array)
        };
        for (column, &position) in positions.iter().enumerate() {
            let pushed = push(table, column, values[position].get());
            pushed.map_err(|why| located((position, format!("in column `{}`, {why}", fields[column].name))))?;
        }
        table.end_row().map_err(|error| document.error(offset, error))?;
    }
    table.decimals = cells::Decimals::default();
    Ok(())
}

fn push(table: &mut Columns, column: usize, raw: &str) -> Result<(), String> {
    let filter = &table.fields[column].filter;
    let found = match raw.as_bytes()[0] {
        b'"' => Type::String,
        b'[' => Type::List,
        b't' | b'f' => Type::Bool,
        b'n' if table.is_text => return table.push(column, "", (0, 0)),
        b'n' => return Err("the value is null; fill it in, or delete the row".into()),
        b'{' if !table.is_text => return Err("the value is an object; move its fields up into the row".into()),
        _ => Type::Float,
    };
    match (filter, found) {
        (Filter::Type(Type::String | Type::Symbol), Type::String) => {
            let Unescaped(text) = serde_json::from_str(raw).map_err(|error| error.to_string())?;
            table.push(column, &text, (0, 0))
        }
        (Filter::Any | Filter::Object, _) if filter.admits(found) => {
            nested(raw).map(|value| table.push_value(column, value))
        }
        _ if table.is_text || filter.admits(found) || found == Type::Float && filter.admits(Type::Int) => {
            table.push(column, raw, (0, 0))
        }
        _ => {
            let found = if found == Type::Float { "Number".into() } else { found.to_string() };
            let wanted = if let Filter::Type(wanted) = filter { wanted.to_string() } else { format!("{filter:?}") };
            Err(format!("{} is a {found}, but the program declares {wanted}", &raw[..raw.floor_char_boundary(80)]))
        }
    }
}

/// A JSON text of Bools, numbers, strings and arrays as a value. The parser limits their depth to 128.
pub(super) fn nested(text: &str) -> Result<Value, String> {
    fn convert(json: &serde_json::Value) -> Option<Value> {
        Some(match json {
            serde_json::Value::Bool(truth) => Value::Bool(*truth),
            serde_json::Value::Number(number) => {
                number.as_i64().map(Value::Int).or(number.as_f64().map(Value::Float))?
            }
            serde_json::Value::String(text) => Value::string(text),
            serde_json::Value::Array(elements) => Value::List(elements.iter().map(convert).collect::<Option<_>>()?),
            serde_json::Value::Null | serde_json::Value::Object(_) => return None,
        })
    }
    let value = serde_json::from_str(text).ok().and_then(|json| convert(&json));
    value.ok_or_else(|| cells::misfit(text, "a list of Bools, numbers, strings and lists"))
}
