//! Built-ins on strings, lists, tuples and solutions.

use std::cmp::Ordering;

use super::{Outcome, name};
use crate::ir::{BinaryOp, Builtin};
use crate::ops::{self, MAX_BOXED_ELEMENTS, OpError, characters, string_length, text_of, within};
use crate::value::{Column, Data, Leaf, List, Value};

pub(super) fn call(builtin: Builtin, arguments: &[Value]) -> Outcome {
    use Value::{Bool, Int, String};
    Some(match (builtin, arguments) {
        (Builtin::Min | Builtin::Max, [one]) => extreme(builtin, elements(one)?.iter()),
        (Builtin::Min | Builtin::Max, _) => extreme(builtin, arguments.iter().cloned()),
        (Builtin::CompareTo, [a, b]) => {
            ops::compare("compareTo", a, b).map(|order| Int(order.unwrap_or_else(|| a.cmp(b)) as i64))
        }
        (Builtin::List, [Value::Tuple(fields)]) => Ok(Value::list(fields.iter().cloned())),
        (Builtin::List, [Value::Map(map)]) => Ok(Value::List(map.pairs().clone())),
        (Builtin::List, [value]) => Ok(Value::List(elements(value)?.clone())),
        (Builtin::Length, [value]) => Ok(Int(length(value)? as i64)),
        (Builtin::Slice, [value, Int(from)]) => return slice(value, *from, i64::MAX),
        (Builtin::Slice, [value, Int(from), Int(to)]) => return slice(value, *from, *to),
        (Builtin::Contains, [String(text), String(part)]) => Ok(Bool(text.contains(&**part))),
        (Builtin::Contains, [Value::Tuple(fields), wanted]) => {
            Ok(Bool(fields.iter().any(|field| field.equals(wanted))))
        }
        (Builtin::Contains, [Value::List(list), wanted]) => Ok(Bool(contains(list, wanted))),
        (Builtin::Contains, [Value::Solution(solution), wanted]) => Ok(Bool(contains(solution.molecules(), wanted))),
        (Builtin::Sum, [value]) => elements(value)?.iter().try_fold(Int(0), add),
        (Builtin::Mean, [value]) => mean(elements(value)?),
        (Builtin::Zip, _) => zip(&arguments.iter().map(elements).collect::<Option<Vec<_>>>()?),
        (Builtin::Reverse, [String(text)]) => string(text.chars().rev().collect()),
        (Builtin::Reverse, [value]) => {
            let list = elements(value)?;
            within(list.len(), MAX_BOXED_ELEMENTS).map(|_| Value::list(list.to_vec().into_iter().rev()))
        }
        (Builtin::Find, [String(text), String(part)]) => {
            Ok(Int(text.find(&**part).map_or(-1, |at| text[..at].chars().count() as i64)))
        }
        (Builtin::Find, [Value::List(list), wanted]) => {
            Ok(Int(list.iter().position(|element| element.equals(wanted)).map_or(-1, |at| at as i64)))
        }
        (Builtin::ReplaceAll, [String(text), String(old), String(new)]) => {
            string_length(length_when_replaced(text, old, new)).and_then(|_| string(text.replace(&**old, new)))
        }
        (Builtin::StartsWith, [String(text), String(part)]) => Ok(Bool(text.starts_with(&**part))),
        (Builtin::EndsWith, [String(text), String(part)]) => Ok(Bool(text.ends_with(&**part))),
        (Builtin::Sort, [Value::List(list)]) => {
            within(list.len(), MAX_BOXED_ELEMENTS).map(|_| Value::List(list.sorted()))
        }
        (Builtin::Sort, [Value::Solution(solution)]) => Ok(Value::List(solution.sorted().clone())),
        (Builtin::Split, [String(text), String(separator)]) if separator.is_empty() => {
            strings(text.split_inclusive(|_| true))
        }
        (Builtin::Split, [String(text), String(separator)]) => strings(text.split(&**separator)),
        (Builtin::Words, [String(text)]) => strings(text.split_whitespace()),
        (Builtin::Join, [parts, String(separator)]) => join(elements(parts)?, separator),
        (Builtin::Upper, [String(text)]) => string(text.to_uppercase()),
        (Builtin::Lower, [String(text)]) => string(text.to_lowercase()),
        (Builtin::Trim, [String(text)]) => Ok(Value::string(text.trim())),
        (Builtin::EqualsIgnoreCase, [String(a), String(b)]) => Ok(Bool(a.to_lowercase() == b.to_lowercase())),
        _ => return None,
    })
}

/// A list, or a solution's molecules in canonical order.
fn elements(value: &Value) -> Option<&List> {
    match value {
        Value::List(list) => Some(list),
        Value::Solution(solution) => Some(solution.sorted()),
        _ => None,
    }
}

pub(super) fn length(value: &Value) -> Option<usize> {
    Some(match value {
        Value::String(text) => text.char_count(),
        Value::Bytes(bytes) => bytes.len(),
        Value::File(file) => file.reference.size as usize,
        Value::List(list) => list.len(),
        Value::Tuple(fields) => fields.len(),
        Value::Map(map) => map.len(),
        Value::Solution(solution) => solution.len(),
        _ => return None,
    })
}

/// Ties go by canonical order, so that the order of the values does not matter. A NaN wins.
fn extreme(builtin: Builtin, mut values: impl Iterator<Item = Value>) -> Result<Value, OpError> {
    let (label, better) = if builtin == Builtin::Min { ("min", Ordering::Less) } else { ("max", Ordering::Greater) };
    let first = values.next().ok_or_else(|| OpError::other(format!("`{}` of an empty list", name(builtin))))?;
    values.try_fold(first, |best, value| {
        Ok(match ops::compare(label, &value, &best)? {
            None => Value::Float(f64::NAN),
            Some(order) if order.then_with(|| value.cmp(&best)) == better => value,
            Some(_) => best,
        })
    })
}

fn slice(value: &Value, from: i64, to: i64) -> Outcome {
    let position = |at: i64| usize::try_from(at.max(0)).unwrap_or(usize::MAX);
    let (start, end) = (position(from), position(to));
    let part = match value {
        Value::String(text) => Value::string(characters(text, start, end)),
        Value::List(list) => Value::List(list.slice(start, end)),
        _ => match Data::of(value)?.read_at(start as u64, end.saturating_sub(start) as u64) {
            Ok(bytes) => Value::bytes(bytes),
            Err(error) => return Some(Err(error.into())),
        },
    };
    Some(match from.min(to) {
        negative @ ..0 => Err(OpError::other(format!("index {negative} is out of range: `slice` counts from 0"))),
        _ => Ok(part),
    })
}

fn contains(list: &List, wanted: &Value) -> bool {
    list.leaves().any(|mut leaf| match (&leaf, wanted) {
        (Leaf::Values(values), _) => values.iter().any(|value| value.equals(wanted)),
        (Leaf::Range(first, length), Value::Int(n)) => n >= first && n.abs_diff(*first) < *length as u64,
        _ => leaf.any(|value| value.equals(wanted)),
    })
}

/// `None` if there is anything but Ints, or an overflow.
#[inline]
pub fn sum_of_ints(terms: &List) -> Option<i64> {
    let add = |total: i64, term: &Value| if let Value::Int(term) = term { total.checked_add(*term) } else { None };
    if let Some(values) = terms.as_slice() {
        return values.iter().try_fold(0, add);
    }
    terms.leaves().try_fold(0i64, |total, mut leaf| match &leaf {
        Leaf::Rows(table, rows)
            if let [column] = &table.columns[..]
                && let Column::Int(numbers) = &**column =>
        {
            numbers[rows.clone()].iter().try_fold(total, |total, term| total.checked_add(*term))
        }
        _ => leaf.try_fold(total, |total, term| add(total, &term)),
    })
}

fn add(total: Value, term: Value) -> Result<Value, OpError> {
    match term {
        Value::Int(_) | Value::Float(_) => ops::binary(BinaryOp::Add, &total, &term),
        _ => Err(OpError::wrong_type("sum", "numbers", [&term])),
    }
}

/// Ints are added exactly, so that their mean cannot overflow.
fn mean(numbers: &List) -> Result<Value, OpError> {
    if numbers.is_empty() {
        return Err(OpError::other("`mean` of an empty list"));
    }
    let (ints, floats) = numbers.iter().try_fold((0i128, 0.0), |(ints, floats), number| match number {
        Value::Int(n) => Ok((ints + i128::from(n), floats)),
        Value::Float(x) => Ok((ints, floats + x)),
        other => Err(OpError::wrong_type("mean", "numbers", [&other])),
    })?;
    Ok(Value::Float((ints as f64 + floats) / numbers.len() as f64))
}

fn zip(lists: &[&List]) -> Result<Value, OpError> {
    let length = within(lists.iter().map(|list| list.len()).min().unwrap_or(0), MAX_BOXED_ELEMENTS)?;
    let mut columns: Vec<_> = lists.iter().map(|list| list.iter()).collect();
    Ok(Value::list((0..length).map(|_| Value::tuple(columns.iter_mut().filter_map(Iterator::next)))))
}

pub(super) fn length_when_replaced(text: &str, old: &str, new: &str) -> usize {
    let count = text.matches(old).count();
    (text.len() - count * old.len()).saturating_add(count.saturating_mul(new.len()))
}

fn string(text: String) -> Result<Value, OpError> {
    string_length(text.len()).map(|_| Value::String(text.into()))
}

fn strings<'a>(parts: impl Iterator<Item = &'a str> + Clone) -> Result<Value, OpError> {
    let mut values = Vec::with_capacity(within(parts.clone().count(), MAX_BOXED_ELEMENTS)?);
    values.extend(parts.map(Value::string));
    Ok(Value::List(values.into()))
}

fn join(parts: &List, separator: &str) -> Result<Value, OpError> {
    within(parts.len(), MAX_BOXED_ELEMENTS)?;
    let mut joined = String::new();
    for (position, part) in parts.iter().enumerate() {
        let (before, text) = (if position == 0 { "" } else { separator }, text_of(&part)?);
        string_length(joined.len() + before.len() + text.len())?;
        joined.extend([before, &text]);
    }
    string(joined)
}
