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
        (_, [x]) if let Some(function) = float_function(builtin) => Float(function(as_float(x)?)),
        (Builtin::IsNan, [x]) => Value::Bool(as_float(x)?.is_nan()),
        (Builtin::RoundTo, [Float(x), Int(digits)]) => Float(round_float(*x, *digits)),
        (Builtin::RoundTo, [Int(n), Int(digits)]) => {
            return Some(round_int(*n, *digits).map(Int).ok_or_else(|| overflow(format_args!("round({n}, {digits})"))));
        }
        (Builtin::Normal, _) => Float(number::normal(seed(arguments)?)),
        (Builtin::Pow, [Int(_), Int(..0)]) => {
            return checked(None, "a Float for a negative exponent, as in `pow(2.0, -1)`");
        }
        (Builtin::Pow, [Int(a), Int(b)]) => {
            return Some(number::pow(*a, *b).map(Int).ok_or_else(|| overflow(format_args!("pow({a}, {b})"))));
        }
        (_, [x, y]) if let Some(function) = binary_float_function(builtin) => {
            Float(function(as_float(x)?, as_float(y)?))
        }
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

/// The functions from a Float to a Float. `libm` is the same code everywhere, where the system's library is not.
pub fn float_function(builtin: Builtin) -> Option<fn(f64) -> f64> {
    Some(match builtin {
        Builtin::Sqrt => libm::sqrt,
        Builtin::Exp => libm::exp,
        Builtin::Log => libm::log,
        Builtin::Sin => libm::sin,
        Builtin::Cos => libm::cos,
        Builtin::Tan => libm::tan,
        Builtin::Log10 => libm::log10,
        Builtin::Log2 => libm::log2,
        Builtin::Asin => libm::asin,
        Builtin::Acos => libm::acos,
        Builtin::Atan => libm::atan,
        Builtin::Sinh => libm::sinh,
        Builtin::Cosh => libm::cosh,
        Builtin::Tanh => libm::tanh,
        Builtin::Asinh => libm::asinh,
        Builtin::Acosh => libm::acosh,
        Builtin::Atanh => libm::atanh,
        Builtin::Erf => libm::erf,
        Builtin::Erfc => libm::erfc,
        _ => return None,
    })
}

pub fn binary_float_function(builtin: Builtin) -> Option<fn(f64, f64) -> f64> {
    match builtin {
        Builtin::Atan2 => Some(libm::atan2),
        Builtin::Pow => Some(libm::pow),
        _ => None,
    }
}

/// The Float nearest to `x` rounded to so many decimals, by its exact value. A tie goes away from zero.
fn round_float(x: f64, digits: i64) -> f64 {
    // Where the scaled number is far enough from a tie, its own rounding error cannot matter.
    if let Ok(power @ 0..=15) = u32::try_from(digits) {
        let scale = 10u64.pow(power) as f64;
        let (scaled, rounded) = (x * scale, libm::round(x * scale));
        if scaled.abs() < 1e12 && (scaled - rounded).abs() < 0.499 {
            return rounded / scale;
        }
    }
    // No Float has a digit more than 1,074 places after the point, or 309 before it.
    let (exact, digits) = (format!("0{:.1075}", x.abs()), digits.clamp(-400, 1074));
    let Some((whole, fraction)) = exact.split_once('.') else { return x };
    let Ok(kept) = usize::try_from(whole.len() as i64 + digits) else { return 0f64.copysign(x) };
    let mut figures = [whole, fraction].concat().into_bytes();
    let is_up = figures[kept] >= b'5';
    figures.truncate(kept);
    if is_up && let Some(last) = figures.iter().rposition(|figure| *figure != b'9') {
        figures[last] += 1;
        figures[last + 1..].fill(b'0');
    }
    format!("0{}e{}", String::from_utf8_lossy(&figures), -digits).parse().map_or(x, |rounded: f64| rounded.copysign(x))
}

fn round_int(n: i64, digits: i64) -> Option<i64> {
    let unit = 10i128.pow(digits.clamp(-20, 0).unsigned_abs() as u32);
    i64::try_from((i128::from(n).abs() + unit / 2) / unit * unit * i128::from(n.signum())).ok()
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
