//! Reading and changing a map without boxing the key, or going through the table of built-ins. Like the other operations
//! that are done in place, these leave every error to the language to explain.

use language::ir::Builtin;
use language::value::{Key, Value};

use super::object::*;
use super::{Context, Runtime};
use crate::fault::Outcome;

impl Runtime {
    /// Shows `read` the key's value, if the map has one.
    #[inline(always)]
    fn look_up<T>(&mut self, map: Cell, key: Cell, read: impl FnOnce(Option<&Value>) -> T) -> T {
        let boxed = (!matches!(key.tag, INT | STRING)).then(|| self.export(key));
        let mut spare = [0; 8];
        let key = match &boxed {
            Some(value) => Key::Value(value),
            None if key.tag == INT => Key::Int(key.word),
            None => Key::String(text_bytes(self, key.word, &mut spare)),
        };
        let Some(Value::Map(map)) = self.twin_value(map.word) else { unreachable!("a map is boxed") };
        map.look_up(key, read)
    }
}

impl Context<'_> {
    /// An operand that is not there is [`Cell::NONE`], and so is the result of what is left to the language.
    #[inline(always)]
    pub(super) fn operate_on_map(&mut self, builtin: Builtin, map: Cell, key: Cell, other: Cell) -> Outcome<Cell> {
        match builtin {
            Builtin::Contains | Builtin::Get => {
                let mut boxed = None;
                let found = self.look_up(map, key, |value| match value {
                    _ if builtin == Builtin::Contains => Cell::bool(value.is_some()),
                    None => other,
                    Some(value) => Cell::of_small(value).unwrap_or_else(|| {
                        boxed = Some(value.clone());
                        Cell::NONE
                    }),
                });
                boxed.as_ref().map_or(Ok(found), |value| self.import(value))
            }
            // A key that may hold a NaN or `-0.0` is checked by the language.
            Builtin::Put if self.summary(key) & summary::UNRELEASED == 0 => self.put(map, key, other),
            _ => Ok(Cell::NONE),
        }
    }

    #[inline(never)]
    fn put(&mut self, map: Cell, key: Cell, value: Cell) -> Outcome<Cell> {
        let (key, value) = (self.export(key), self.export(value));
        let Some(Value::Map(map)) = self.twin_value(map.word) else { unreachable!("a map is boxed") };
        self.import(&Value::Map(map.with(key, Some(value))))
    }
}
