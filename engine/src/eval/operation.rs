//! Operators and built-ins on boxed values, with their cost.

use language::ir::{BinaryOp, Builtin, Span, UnaryOp};
use language::value::{List, Value};
use language::{builtin, ops};

use super::{Context, Fault, FaultKind, Outcome};
use crate::batch::Batch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operation {
    Unary(UnaryOp),
    Binary(BinaryOp),
    Builtin(Builtin),
}

/// The work of making a list out of others, or of a range.
pub(crate) const LIST_COST: u64 = 30;

/// The work of reading an element of a list.
pub(crate) const ELEMENT_COST: u64 = 2;

/// The work of reading a value through. Numbers and Bools are free, as they are in native code.
#[inline]
fn size(value: &Value) -> u64 {
    match value {
        Value::String(text) => 10 + text.len() as u64 / 4,
        Value::Bytes(bytes) => bytes.len() as u64 / 4,
        Value::Tuple(fields) => 2 * fields.len() as u64,
        Value::List(list) => ELEMENT_COST * list.len().min(1 << 32) as u64,
        Value::Solution(solution) => 8 * solution.len().min(1 << 32) as u64,
        _ => 0,
    }
}

/// Whether a list is long enough, and flat enough, to sort faster as a batch.
fn sorts_in_columns(list: &List) -> bool {
    (256..=ops::MAX_BOXED_ELEMENTS).contains(&list.len())
        && list.contents().depth <= 1
        && !list.contents().has_odd_float()
}

impl Operation {
    #[inline]
    pub fn apply(self, operands: &[Value], span: Span) -> Outcome<Value> {
        match self {
            Self::Unary(op) => ops::unary(op, &operands[0]),
            Self::Binary(op) => ops::binary(op, &operands[0], &operands[1]),
            Self::Builtin(builtin) => builtin::call(builtin, operands),
        }
        .map_err(|error| Fault::from_operator(error, span))
    }

    fn cost(self, operands: &[Value], result: &Value) -> u64 {
        let sizes = operands.iter().map(size);
        match self {
            Self::Builtin(Builtin::Length) | Self::Binary(BinaryOp::Index) => 0,
            Self::Builtin(Builtin::Slice) | Self::Binary(BinaryOp::Concat | BinaryOp::Range | BinaryOp::Add) => {
                if matches!(result, Value::List(_)) { LIST_COST } else { size(result) }
            }
            Self::Unary(_) | Self::Binary(_) => sizes.min().unwrap_or(0),
            Self::Builtin(Builtin::Sort | Builtin::Split | Builtin::Words | Builtin::List) => 20 * size(result),
            Self::Builtin(_) => sizes.sum::<u64>() + size(result),
        }
    }

    /// Applies it, charges for it, and holds the result to the limits.
    pub fn run(self, operands: &[Value], span: Span, context: &mut Context) -> Outcome<Value> {
        if !self.fits(operands, context.memory_cap) {
            return Err(Fault::interruption(FaultKind::OutOfMemory));
        }
        let result = match (self, operands) {
            (Self::Builtin(Builtin::Sort), [Value::List(list)]) if sorts_in_columns(list) => {
                Value::List(Batch::from_list(list, |_| true).sorted_list())
            }
            _ => self.apply(operands, span)?,
        };
        context.charge(self.cost(operands, &result))?;
        Fault::check_limits(result, span)
    }
}
