//! Arithmetic on Ints, worked out in 128 bits and without the language's own code, so that a mistake there shows.

use language::Value;
use language::ir::BinaryOp;
use language::ops::{self, OpError};

/// A binary operator. The language only words the errors.
pub fn binary(op: BinaryOp, left: &Value, right: &Value) -> Result<Value, OpError> {
    let (&Value::Int(a), &Value::Int(b)) = (left, right) else { return ops::binary(op, left, right) };
    let (x, y) = (i128::from(a), i128::from(b));
    let quotient = (y != 0).then(|| x.abs() / y.abs() * x.signum() * y.signum());
    let exact = match op {
        BinaryOp::Add => Some(x + y),
        BinaryOp::Subtract => Some(x - y),
        BinaryOp::Multiply => Some(x * y),
        BinaryOp::Divide => quotient,
        BinaryOp::Remainder => quotient.map(|quotient| x - quotient * y),
        BinaryOp::Modulo => quotient.map(|quotient| (x - quotient * y + y) % y),
        _ => return ops::binary(op, left, right),
    };
    exact.and_then(|exact| i64::try_from(exact).ok()).map(Value::Int).ok_or_else(|| ops::int_failure(op, a, b))
}
