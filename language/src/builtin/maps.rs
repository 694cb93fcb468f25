//! Built-ins on maps.

use super::Outcome;
use crate::ir::Builtin;
use crate::ops::{MAX_BOXED_ELEMENTS, OpError, brief, text_of, within};
use crate::value::{List, Map, Value};

pub(super) fn call(builtin: Builtin, arguments: &[Value]) -> Outcome {
    Some(match (builtin, arguments) {
        (Builtin::Get, [Value::Map(map), key]) => {
            map.get(key).ok_or_else(|| OpError::other(format!("the map has no key {}", brief(key))))
        }
        (Builtin::Get, [Value::Map(map), key, default]) => Ok(map.get(key).unwrap_or_else(|| default.clone())),
        (Builtin::Put, [Value::Map(map), key, value]) => {
            as_key(key).map(|key| Value::Map(map.with(key, Some(value.clone()))))
        }
        (Builtin::Remove, [Value::Map(map), key]) => Ok(Value::Map(map.with(key.clone(), None))),
        (Builtin::Contains, [Value::Map(map), key]) => Ok(Value::Bool(map.get(key).is_some())),
        (Builtin::Keys, [Value::Map(map)]) => Ok(Value::list(map.iter().map(|(key, _)| key))),
        (Builtin::Values, [Value::Map(map)]) => Ok(Value::list(map.iter().map(|(_, value)| value))),
        (Builtin::MapOf, [Value::List(pairs)]) => of_pairs(pairs),
        (Builtin::Json, [text @ (Value::String(_) | Value::Bytes(_) | Value::File(_))]) => {
            text_of(text).and_then(|text| crate::input::json_value(&text).map_err(OpError::other))
        }
        _ => return None,
    })
}

/// As a solution would hold it, so that equal maps print alike.
fn as_key(key: &Value) -> Result<Value, OpError> {
    key.released().ok_or_else(|| OpError::other("a NaN cannot be part of a map's key"))
}

fn of_pairs(pairs: &List) -> Result<Value, OpError> {
    within(pairs.len(), MAX_BOXED_ELEMENTS)?;
    let entry = |pair: Value| match &pair {
        Value::Tuple(fields) if fields.len() == 2 => Ok((as_key(&fields[0])?, fields[1].clone())),
        _ => Err(OpError::other(format!(
            "a map is made of key:value pairs, not {}; put a tuple that is a key or a value in parentheses",
            brief(&pair)
        ))),
    };
    pairs.iter().map(entry).collect::<Result<Map, _>>().map(Value::Map)
}
