//! A molecule as one JSON object.

use std::borrow::Borrow;
use std::fmt::{self, Write};

use crate::value::{Map, Value, with_stack};

pub(super) fn write_row(molecule: &Value, names: &super::Names, out: &mut impl Write) -> fmt::Result {
    let (tag, fields) = super::row(molecule);
    out.write_char('{')?;
    if let Some(tag) = tag {
        out.write_str("\"tag\":")?;
        write_string(tag, out)?;
    }
    let declared = names.declared(tag, fields.len());
    for (position, field) in fields.iter().enumerate() {
        out.write_str(if position == 0 && tag.is_none() { "\"" } else { ",\"" })?;
        match declared {
            Some(names) => out.write_str(&names[position])?,
            None => {
                ["field", itoa::Buffer::new().format(position + 1)].iter().try_for_each(|part| out.write_str(part))?
            }
        }
        out.write_str("\":")?;
        write_value(field, out)?;
    }
    out.write_char('}')
}

/// What JSON has no form for, such as `inf`, Bytes or a rule, is a string of how it prints.
fn write_value(value: &Value, out: &mut impl Write) -> fmt::Result {
    match value {
        Value::Bool(_) | Value::Int(_) => value.write(out),
        Value::Float(number) if number.is_finite() => value.write(out),
        Value::String(text) | Value::Symbol(text) => write_string(text, out),
        Value::Tuple(fields) => write_array(fields.iter(), out),
        Value::List(elements) => write_array(elements.iter(), out),
        Value::Map(map) if map.iter().all(|(key, _)| matches!(key, Value::String(_))) => write_object(map, out),
        Value::Map(map) => write_array(map.pairs().iter(), out),
        Value::Solution(solution) => write_array(solution.sorted().iter(), out),
        Value::Float(_) | Value::Bytes(_) | Value::File(_) | Value::Rule(_) => write_string(&value.to_string(), out),
    }
}

fn write_array(elements: impl Iterator<Item = impl Borrow<Value>>, out: &mut impl Write) -> fmt::Result {
    out.write_char('[')?;
    for (position, element) in elements.enumerate() {
        out.write_str(if position == 0 { "" } else { "," })?;
        with_stack(|| write_value(element.borrow(), out))?;
    }
    out.write_char(']')
}

fn write_object(map: &Map, out: &mut impl Write) -> fmt::Result {
    out.write_char('{')?;
    for (position, (key, value)) in map.iter().enumerate() {
        out.write_str(if position == 0 { "" } else { "," })?;
        write_value(&key, out)?;
        out.write_char(':')?;
        with_stack(|| write_value(&value, out))?;
    }
    out.write_char('}')
}

fn write_string(text: &str, out: &mut impl Write) -> fmt::Result {
    if text.bytes().any(|byte| byte < b' ' || byte == b'"' || byte == b'\\') {
        return out.write_str(&serde_json::to_string(text).map_err(|_| fmt::Error)?);
    }
    ["\"", text, "\""].into_iter().try_for_each(|part| out.write_str(part))
}
