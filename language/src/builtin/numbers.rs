//! Built-ins that give numbers from numbers.

use super::{Outcome, name};
use crate::ir::Builtin;
use crate::number;
use crate::ops::{OpError, as_float, brief, overflow};
use crate::value::Value::{self, Float, Int};

pub(super) fn call(builtin: Builtin, arguments: &[Value]) -> Outcome {
    let checked = |result: Option<i64>, needs: &str| {
        Some(result.map(Int).ok_or_else(|| OpError::other(format!("`{}` needs {needs}", name(builtin)))))
    };
    Some(Ok(match (builtin, arguments) {
        (Builtin::Abs, [Int(n)]) => {
            return Some(n.checked_abs().map(Int).ok_or_else(|| overflow(format_args!("abs({n})"))));
        }
        (Builtin::Abs, [Float(x)]) => Float(x.abs()),
        (Builtin::Sqrt, [x]) => Float(libm::sqrt(as_float(x)?)),
        (Builtin::Exp, [x]) => Float(libm::exp(as_float(x)?)),
        (Builtin::Log, [x]) => Float(libm::log(as_float(x)?)),
        (Builtin::Sin, [x]) => Float(libm::sin(as_float(x)?)),
        (Builtin::Cos, [x]) => Float(libm::cos(as_float(x)?)),
        (Builtin::Tan, [x]) => Float(libm::tan(as_float(x)?)),
        (Builtin::Atan2, [y, x]) => Float(libm::atan2(as_float(y)?, as_float(x)?)),
        (Builtin::Pow, [Int(_), Int(..0)]) => {
            return checked(None, "a Float for a negative exponent, as in `pow(2.0, -1)`");
        }
        (Builtin::Pow, [Int(a), Int(b)]) => {
            return Some(number::pow(*a, *b).map(Int).ok_or_else(|| overflow(format_args!("pow({a}, {b})"))));
        }
        (Builtin::Pow, [x, y]) => Float(libm::pow(as_float(x)?, as_float(y)?)),
        (Builtin::Floor | Builtin::Ceil | Builtin::Round | Builtin::Int, [Int(n)]) => Int(*n),
        (Builtin::Floor, [Float(x)]) => return Some(to_int(libm::floor(*x))),
        (Builtin::Ceil, [Float(x)]) => return Some(to_int(libm::ceil(*x))),
        (Builtin::Round, [Float(x)]) => return Some(to_int(libm::round(*x))),
        (Builtin::Int, [Float(x)]) => return Some(to_int(*x)),
        (Builtin::Int, [value @ Value::String(text)]) => {
            return Some(text.trim().parse().map(Int).map_err(|_| unreadable(value, "an Int")));
        }
        (Builtin::Float, [value @ Value::String(text)]) => {
            return Some(text.trim().parse().map(Float).map_err(|_| unreadable(value, "a Float")));
        }
        (Builtin::Float, [x]) => Float(as_float(x)?),
        (Builtin::MulMod, [Int(a), Int(b), Int(m)]) => {
            return checked(number::mulmod(*a, *b, *m), "a positive modulus");
        }
        (Builtin::PowMod, [Int(a), Int(b), Int(m)]) => {
            return checked(number::powmod(*a, *b, *m), "a positive modulus, and an exponent of 0 or more");
        }
        (Builtin::BitAnd, [Int(a), Int(b)]) => Int(a & b),
        (Builtin::BitOr, [Int(a), Int(b)]) => Int(a | b),
        (Builtin::BitXor, [Int(a), Int(b)]) => Int(a ^ b),
        (Builtin::ShiftLeft, [Int(n), Int(count)]) => return checked(number::shl(*n, *count), "a count of 0 or more"),
        (Builtin::ShiftRight, [Int(n), Int(count)]) => return checked(number::shr(*n, *count), "a count of 0 or more"),
        (Builtin::Hash, _) => Int(number::hash(seed(arguments)?)),
        (Builtin::Random, _) => Float(number::random(seed(arguments)?)),
        _ => return None,
    }))
}

fn seed(arguments: &[Value]) -> Option<i64> {
    match arguments {
        [Int(seed)] => Some(*seed),
        [Int(stream), Int(index)] => Some(number::stream_seed(*stream, *index)),
        _ => None,
    }
}

fn to_int(x: f64) -> Result<Value, OpError> {
    number::to_int(x).map(Int).ok_or_else(|| OpError::other(format!("{} does not fit an Int", Float(x))))
}

fn unreadable(text: &Value, wanted: &str) -> OpError {
    OpError::other(format!("{} is not {wanted}", brief(text)))
}
