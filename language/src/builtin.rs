//! The built-in functions, on boxed values.

mod numbers;
mod sequences;

pub use self::sequences::sum_of_ints;
use crate::ir::Builtin;
use crate::ops::{OpError, text_of};
use crate::value::Value;

/// Each built-in's name, with the least and the most arguments that it takes.
pub const BUILTINS: [(&str, Builtin, usize, usize); 41] = [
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
        _ => numbers::call(builtin, arguments)
            .or_else(|| sequences::call(builtin, arguments))
            .unwrap_or_else(|| Err(OpError::wrong_type(name(builtin), wanted(builtin), arguments))),
    }
}

fn wanted(builtin: Builtin) -> &'static str {
    use Builtin::*;
    match builtin {
        Abs | Sqrt | Exp | Log | Sin | Cos | Tan | Floor | Ceil | Round => "a number",
        Atan2 | Pow => "two numbers",
        Min | Max => "two or more values, or a list",
        MulMod | PowMod | BitAnd | BitOr | BitXor | ShiftLeft | ShiftRight | Hash | Random => "Ints",
        Int | Float => "a number or a string",
        Str | Error | CompareTo => "values that print or compare",
        List => "a solution, tuple or list",
        Length => "a string, Bytes, list, tuple or solution",
        Slice => "a string, Bytes or list, and Ints",
        Contains => "two strings, or a list, tuple or solution and a value",
        Sum => "a list of numbers",
        Sort => "a list",
        Split | EqualsIgnoreCase => "two strings",
        Words | Upper | Lower | Trim => "a string",
        Join => "a list and a string",
    }
}
