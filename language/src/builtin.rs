//! The built-in functions, on boxed values.

mod maps;
mod numbers;
mod sequences;

pub use self::numbers::{binary_float_function, float_function};
pub use self::sequences::sum_of_ints;
use crate::ir::Builtin;
use crate::ops::{OpError, text_of};
use crate::value::Value;

/// Each built-in's name, with the least and the most arguments that it takes.
pub const BUILTINS: [(&str, Builtin, usize, usize); 71] = [
    ("abs", Builtin::Abs, 1, 1),
    ("min", Builtin::Min, 1, usize::MAX),
    ("max", Builtin::Max, 1, usize::MAX),
    ("sqrt", Builtin::Sqrt, 1, 1),
    ("exp", Builtin::Exp, 1, 1),
    ("log", Builtin::Log, 1, 1),
    ("sin", Builtin::Sin, 1, 1),
    ("cos", Builtin::Cos, 1, 1),
    ("tan", Builtin::Tan, 1, 1),
    ("atan2", Builtin::Atan2, 2, 2),
    ("pow", Builtin::Pow, 2, 2),
    ("floor", Builtin::Floor, 1, 1),
    ("ceil", Builtin::Ceil, 1, 1),
    ("round", Builtin::Round, 1, 1),
    ("mulmod", Builtin::MulMod, 3, 3),
    ("powmod", Builtin::PowMod, 3, 3),
    ("band", Builtin::BitAnd, 2, 2),
    ("bor", Builtin::BitOr, 2, 2),
    ("bxor", Builtin::BitXor, 2, 2),
    ("shl", Builtin::ShiftLeft, 2, 2),
    ("shr", Builtin::ShiftRight, 2, 2),
    ("hash", Builtin::Hash, 1, 2),
    ("random", Builtin::Random, 1, 2),
    ("int", Builtin::Int, 1, 1),
    ("float", Builtin::Float, 1, 1),
    ("str", Builtin::Str, 1, 1),
    ("list", Builtin::List, 1, 1),
    ("length", Builtin::Length, 1, 1),
    ("slice", Builtin::Slice, 2, 3),
    ("contains", Builtin::Contains, 2, 2),
    ("sum", Builtin::Sum, 1, 1),
    ("sort", Builtin::Sort, 1, 1),
    ("split", Builtin::Split, 2, 2),
    ("words", Builtin::Words, 1, 1),
    ("join", Builtin::Join, 2, 2),
    ("upper", Builtin::Upper, 1, 1),
    ("lower", Builtin::Lower, 1, 1),
    ("trim", Builtin::Trim, 1, 1),
    ("error", Builtin::Error, 1, 1),
    ("equalsIgnoreCase", Builtin::EqualsIgnoreCase, 2, 2),
    ("compareTo", Builtin::CompareTo, 2, 2),
    ("log10", Builtin::Log10, 1, 1),
    ("log2", Builtin::Log2, 1, 1),
    ("asin", Builtin::Asin, 1, 1),
    ("acos", Builtin::Acos, 1, 1),
    ("atan", Builtin::Atan, 1, 1),
    ("sinh", Builtin::Sinh, 1, 1),
    ("cosh", Builtin::Cosh, 1, 1),
    ("tanh", Builtin::Tanh, 1, 1),
    ("asinh", Builtin::Asinh, 1, 1),
    ("acosh", Builtin::Acosh, 1, 1),
    ("atanh", Builtin::Atanh, 1, 1),
    ("erf", Builtin::Erf, 1, 1),
    ("erfc", Builtin::Erfc, 1, 1),
    ("isnan", Builtin::IsNan, 1, 1),
    ("round", Builtin::RoundTo, 2, 2),
    ("normal", Builtin::Normal, 1, 2),
    ("mean", Builtin::Mean, 1, 1),
    ("zip", Builtin::Zip, 2, usize::MAX),
    ("reverse", Builtin::Reverse, 1, 1),
    ("find", Builtin::Find, 2, 2),
    ("replaceAll", Builtin::ReplaceAll, 3, 3),
    ("startsWith", Builtin::StartsWith, 2, 2),
    ("endsWith", Builtin::EndsWith, 2, 2),
    ("get", Builtin::Get, 2, 3),
    ("put", Builtin::Put, 3, 3),
    ("remove", Builtin::Remove, 2, 2),
    ("keys", Builtin::Keys, 1, 1),
    ("values", Builtin::Values, 1, 1),
    ("{ }", Builtin::MapOf, 1, 1),
    ("json", Builtin::Json, 1, 1),
];

/// What a built-in gives; `None` when the arguments have the wrong types.
type Outcome = Option<Result<Value, OpError>>;

pub fn name(builtin: Builtin) -> &'static str {
    BUILTINS.iter().find(|entry| entry.1 == builtin).map_or("", |entry| entry.0)
}

pub fn call(builtin: Builtin, arguments: &[Value]) -> Result<Value, OpError> {
    match (builtin, arguments) {
        (Builtin::Str, [value]) => text_of(value).map(Value::String),
        (Builtin::Error, [message]) => Err(OpError::other(&*text_of(message)?)),
        _ => maps::call(builtin, arguments)
            .or_else(|| numbers::call(builtin, arguments))
            .or_else(|| sequences::call(builtin, arguments))
            .unwrap_or_else(|| Err(OpError::wrong_type(name(builtin), wanted(builtin), arguments))),
    }
}

/// Whether its result is a Float, whatever it is given.
pub fn gives_float(builtin: Builtin) -> bool {
    use Builtin::{Atan2, Float, Mean, Normal, Random};
    float_function(builtin).is_some() || matches!(builtin, Atan2 | Float | Mean | Normal | Random)
}

/// About the most memory that the result takes, for the built-ins that lay out more than they were given in memory.
pub fn made_bytes(builtin: Builtin, arguments: &[Value]) -> usize {
    const VALUE: usize = size_of::<Value>();
    const TUPLE: usize = 8 * VALUE;
    let elements = || arguments.iter().filter_map(sequences::length).min().unwrap_or(0);
    match (builtin, arguments) {
        (Builtin::Reverse, [Value::List(_)]) => elements().saturating_mul(VALUE),
        (Builtin::Zip, _) => elements().saturating_mul(TUPLE + VALUE * arguments.len()),
        (Builtin::MapOf, _) | (Builtin::List | Builtin::Keys | Builtin::Values, [Value::Map(_)]) => {
            elements().saturating_mul(TUPLE)
        }
        (Builtin::Json, _) => elements().saturating_mul(VALUE),
        (Builtin::ReplaceAll, [Value::String(text), Value::String(old), Value::String(new)]) => {
            sequences::length_when_replaced(text, old, new)
        }
        _ => 0,
    }
}

fn wanted(builtin: Builtin) -> &'static str {
    use Builtin::*;
    match builtin {
        Abs | Sqrt | Exp | Log | Sin | Cos | Tan | Floor | Ceil | Round => "a number",
        Log10 | Log2 | Asin | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Erf | Erfc | IsNan => {
            "a number"
        }
        RoundTo => "a number and an Int",
        Zip => "lists",
        Reverse => "a list or a string",
        Find => "two strings, or a list and a value",
        ReplaceAll => "three strings",
        Get | Put | Remove => "a map first",
        Keys | Values => "a map",
        MapOf => "a list of pairs",
        Json => "a string or Bytes",
        Atan2 | Pow => "two numbers",
        Min | Max => "two or more values, or a list",
        MulMod | PowMod | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight | Hash | Random | Normal => "Ints",
        Int | Float => "a number or a string",
        Str | Error | CompareTo => "values that print or compare",
        List => "a solution, tuple, map or list",
        Length => "a string, Bytes, list, tuple, map or solution",
        Slice => "a string, Bytes or list, and Ints",
        Contains => "two strings, or a list, tuple, map or solution and a value",
        Sum | Mean => "a list of numbers",
        Sort => "a list",
        Split | EqualsIgnoreCase | StartsWith | EndsWith => "two strings",
        Words | Upper | Lower | Trim => "a string",
        Join => "a list and a string",
    }
}
