//! Reading and changing a map without boxing the key, or going through the table of built-ins. Like the other operations
//! that are done in place, these leave every error to the language to explain.

use language::ir::Builtin;
use language::value::{Key, Value};

use super::object::*;
use super::{Context, Runtime};
use crate::fault::Outcome;

impl Runtime {
    /// Shows `read` the key's value, if the map has one.
    #[inline]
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
    /// An operand that is not there has the tag 0.
    #[inline]
    pub(super) fn operate_on_map(&mut self, builtin: Builtin, [map, key, other]: [Cell; 3]) -> Outcome<Option<Cell>> {
        match builtin {
            Builtin::Contains => Ok(Some(Cell::bool(self.look_up(map, key, |value| value.is_some())))),
            Builtin::Get => match self.look_up(map, key, |value| value.cloned()) {
                Some(value) => self.import(&value).map(Some),
                None => Ok((other.tag != 0).then_some(other)),
            },
            // A key that may hold a NaN or `-0.0` is checked by the language.
            Builtin::Put if self.summary(key) & summary::UNRELEASED == 0 => {
                let (key, value) = (self.export(key), self.export(other));
                let Some(Value::Map(map)) = self.twin_value(map.word) else { unreachable!("a map is boxed") };
                self.import(&Value::Map(map.with(key, Some(value)))).map(Some)
            }
            _ => Ok(None),
        }
    }
}
