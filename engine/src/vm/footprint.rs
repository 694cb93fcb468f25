//! The memory that one operation would take, found before it takes it: nothing polls the host in mid-operation.

use std::fmt::{self, Write};

use language::ir::{BinaryOp, Builtin};
use language::value::Value;

use super::operation::Operation;

/// No number or Bool prints longer.
const SCALAR_BYTES: usize = 32;
/// What a list takes for each element that it sorts, and for each piece of a text.
const SORTED_BYTES: usize = 32;
const PIECE_BYTES: usize = 72;

/// The bytes that are left. Writing text to it only counts.
struct Room(usize);

impl Room {
    fn take(&mut self, count: usize, bytes_each: usize) -> fmt::Result {
        self.0 = self.0.checked_sub(count.saturating_mul(bytes_each)).ok_or(fmt::Error)?;
        Ok(())
    }

    fn take_text(&mut self, value: &Value) -> fmt::Result {
        match value {
            Value::String(text) | Value::Symbol(text) => self.take(text.len(), 1),
            Value::Bytes(bytes) => self.take(bytes.len(), 1),
            Value::File(file) => self.take(file.reference.size as usize, 1),
            Value::Bool(_) | Value::Int(_) | Value::Float(_) => self.take(1, SCALAR_BYTES),
            // Parts may be shared, so a small value can print without end.
            _ => write!(self, "{value}"),
        }
    }

    fn take_pieces<'a>(&mut self, text: &str, mut pieces: impl Iterator<Item = &'a str>) -> fmt::Result {
        if text.len() < self.0 / PIECE_BYTES {
            return Ok(());
        }
        pieces.try_for_each(|piece| self.take(1, PIECE_BYTES + piece.len()))
    }
}

impl Write for Room {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.take(text.len(), 1)
    }
}

impl Operation {
    /// Whether the result would fit. It gets a quarter of the cap: it is copied once, and the step holds other things.
    #[inline]
    pub(super) fn fits(self, operands: &[Value], memory_cap: usize) -> bool {
        let may_be_large = matches!(self, Self::Binary(BinaryOp::Add | BinaryOp::Concat) | Self::Builtin(_));
        memory_cap == usize::MAX || !may_be_large || self.measure(operands, &mut Room(memory_cap / 4)).is_ok()
    }

    fn measure(self, operands: &[Value], room: &mut Room) -> fmt::Result {
        use Builtin::{Error, Join, Lower, Slice, Sort, Split, Str, Upper, Words};
        use Value::{List, Solution, String};
        match (self, operands) {
            (Self::Binary(_), [String(_), _] | [_, String(_)]) | (Self::Builtin(Str | Error | Upper | Lower), _) => {
                operands.iter().try_for_each(|operand| room.take_text(operand))
            }
            (Self::Builtin(Slice), [Value::File(file), Value::Int(from), to @ ..]) => {
                let to = if let [Value::Int(to)] = to { *to } else { i64::MAX };
                room.take(to.min(file.reference.size as i64).saturating_sub(*from).max(0) as usize, 1)
            }
            (Self::Builtin(Sort), [List(list)]) => room.take(list.len(), SORTED_BYTES),
            (Self::Builtin(Split), [String(text), String(separator)]) => {
                room.take_pieces(text, text.split(&**separator))
            }
            (Self::Builtin(Words), [String(text)]) => room.take_pieces(text, text.split_whitespace()),
            (Self::Builtin(Join), [parts, String(separator)]) => {
                let parts = match parts {
                    List(list) => list,
                    Solution(solution) => solution.molecules(),
                    _ => return Ok(()),
                };
                room.take(parts.len(), separator.len().max(1))?;
                parts.iter().try_for_each(|part| room.take_text(&part))
            }
            (Self::Builtin(other), _) => room.take(language::builtin::made_bytes(other, operands), 1),
            _ => Ok(()),
        }
    }
}
