//! The operators, on boxed values. `&&`, `||` and `try` decide what is evaluated, so they belong to an evaluator.

use std::cell::Cell;
use std::cmp::Ordering;
use std::fmt::Write;

use crate::ir::{BinaryOp, UnaryOp};
use crate::number;
use crate::value::{Data, List, Text, Value, compare_int_float};

/// The most elements of a list or a range, and the most molecules that items may give.
pub const MAX_ELEMENTS: usize = u32::MAX as usize;
/// The most elements that a built-in lays out one by one, as `sort` and `split` do.
pub const MAX_BOXED_ELEMENTS: usize = 1 << 28;
/// The longest string, in bytes of UTF-8.
pub const MAX_STRING_BYTES: usize = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Written in a condition, the operator makes the condition false instead.
    WrongType,
    Other,
    /// This machine could not read a stored file, which is no error of the program.
    Host,
}

impl From<std::io::Error> for OpError {
    fn from(error: std::io::Error) -> Self {
        OpError { kind: ErrorKind::Host, message: error.to_string() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct OpError {
    pub kind: ErrorKind,
    pub message: String,
}

impl OpError {
    pub fn is_wrong_type(&self) -> bool {
        self.kind == ErrorKind::WrongType
    }

    #[cold]
    pub fn other(message: impl Into<String>) -> Self {
        OpError { kind: ErrorKind::Other, message: message.into() }
    }

    /// Says that the operator or built-in `name` takes `wanted`, and not values like `given`.
    #[cold]
    pub fn wrong_type<'a>(name: &str, wanted: &str, given: impl IntoIterator<Item = &'a Value>) -> Self {
        let given = given.into_iter().map(|value| value.type_of().to_string()).collect::<Vec<_>>().join(" and ");
        OpError { kind: ErrorKind::WrongType, message: format!("`{name}` takes {wanted}, not {given}") }
    }
}

pub fn symbol(op: BinaryOp) -> &'static str {
    match op {
        BinaryOp::Equal => "==",
        BinaryOp::NotEqual => "!=",
        BinaryOp::Less => "<",
        BinaryOp::LessOrEqual => "<=",
        BinaryOp::Greater => ">",
        BinaryOp::GreaterOrEqual => ">=",
        BinaryOp::Range => "..",
        BinaryOp::Add => "+",
        BinaryOp::Subtract => "-",
        BinaryOp::Concat => "@",
        BinaryOp::Multiply => "*",
        BinaryOp::Divide => "/",
        BinaryOp::Remainder => "%",
        BinaryOp::Modulo => "mod",
        BinaryOp::Index => "[ ]",
    }
}

/// A condition, or an operand of `&&` or `||`.
#[inline]
pub fn truth(value: &Value) -> Result<bool, OpError> {
    match value {
        Value::Bool(truth) => Ok(*truth),
        _ => Err(OpError {
            kind: ErrorKind::WrongType,
            message: format!("a condition must be a Bool, not {}", value.type_of()),
        }),
    }
}

#[inline]
pub fn equal(a: &Value, b: &Value) -> bool {
    a.equals(b)
}

pub fn unary(op: UnaryOp, value: &Value) -> Result<Value, OpError> {
    match (op, value) {
        (UnaryOp::Not, Value::Bool(truth)) => Ok(Value::Bool(!truth)),
        (UnaryOp::Not, _) => Err(OpError::wrong_type("!", "a Bool", [value])),
        (UnaryOp::Negate, Value::Int(n)) => {
            n.checked_neg().map(Value::Int).ok_or_else(|| overflow(format_args!("-({n})")))
        }
        (UnaryOp::Negate, Value::Float(x)) => Ok(Value::Float(-x)),
        (UnaryOp::Negate, _) => Err(OpError::wrong_type("-", "a number", [value])),
    }
}

#[inline]
pub fn binary(op: BinaryOp, a: &Value, b: &Value) -> Result<Value, OpError> {
    let ordered = |holds: fn(Ordering) -> bool| Ok(Value::Bool(compare(symbol(op), a, b)?.is_some_and(holds)));
    match op {
        BinaryOp::Equal => Ok(Value::Bool(a.equals(b))),
        BinaryOp::NotEqual => Ok(Value::Bool(!a.equals(b))),
        BinaryOp::Less => ordered(Ordering::is_lt),
        BinaryOp::LessOrEqual => ordered(Ordering::is_le),
        BinaryOp::Greater => ordered(Ordering::is_gt),
        BinaryOp::GreaterOrEqual => ordered(Ordering::is_ge),
        BinaryOp::Range => match (a, b) {
            (Value::Int(a), Value::Int(b)) => range_length(*a, *b).map(|_| Value::List(List::range(*a, *b))),
            _ => Err(OpError::wrong_type("..", "two Ints", [a, b])),
        },
        BinaryOp::Concat => concat(a, b),
        BinaryOp::Index => index(a, b),
        BinaryOp::Add if matches!(a, Value::String(_)) || matches!(b, Value::String(_)) => {
            join_texts(&text_of(a)?, &text_of(b)?)
        }
        BinaryOp::Add => arithmetic(op, a, b, i64::checked_add, |x, y| x + y),
        BinaryOp::Subtract => arithmetic(op, a, b, i64::checked_sub, |x, y| x - y),
        BinaryOp::Multiply => arithmetic(op, a, b, i64::checked_mul, |x, y| x * y),
        BinaryOp::Divide => arithmetic(op, a, b, i64::checked_div, |x, y| x / y),
        BinaryOp::Remainder => arithmetic(op, a, b, number::remainder, libm::fmod),
        BinaryOp::Modulo => arithmetic(op, a, b, number::modulo, number::float_modulo),
    }
}

/// How `<` and its kin order two values; `None` when one is a NaN. `name` is for the error.
#[inline]
pub fn compare(name: &str, a: &Value, b: &Value) -> Result<Option<Ordering>, OpError> {
    Ok(match (a, b) {
        (Value::Int(a), Value::Int(b)) => Some(a.cmp(b)),
        (Value::Float(a), Value::Float(b)) => a.partial_cmp(b),
        (Value::Int(n), Value::Float(x)) => (!x.is_nan()).then(|| compare_int_float(*n, *x)),
        (Value::Float(x), Value::Int(n)) => (!x.is_nan()).then(|| compare_int_float(*n, *x).reverse()),
        (Value::String(_), Value::String(_))
        | (Value::Tuple(_), Value::Tuple(_))
        | (Value::List(_), Value::List(_)) => Some(a.cmp(b)),
        _ => return Err(OpError::wrong_type(name, "two numbers, strings, tuples or lists", [a, b])),
    })
}

/// A number as a Float.
#[inline]
pub fn as_float(value: &Value) -> Option<f64> {
    match value {
        Value::Int(n) => Some(*n as f64),
        Value::Float(x) => Some(*x),
        _ => None,
    }
}

#[inline]
fn arithmetic(
    op: BinaryOp,
    a: &Value,
    b: &Value,
    on_ints: impl FnOnce(i64, i64) -> Option<i64>,
    on_floats: impl FnOnce(f64, f64) -> f64,
) -> Result<Value, OpError> {
    if let (Value::Int(a), Value::Int(b)) = (a, b) {
        return on_ints(*a, *b).map(Value::Int).ok_or_else(|| int_failure(op, *a, *b));
    }
    match (as_float(a), as_float(b)) {
        (Some(x), Some(y)) => Ok(Value::Float(on_floats(x, y))),
        _ => Err(OpError::wrong_type(symbol(op), "two numbers", [a, b])),
    }
}

/// Why the arithmetic `a op b` has no result.
#[cold]
pub fn int_failure(op: BinaryOp, a: i64, b: i64) -> OpError {
    match b {
        0 => OpError::other(format!("division by zero in {a} {} 0", symbol(op))),
        _ => overflow(format_args!("{a} {} {b}", symbol(op))),
    }
}

#[cold]
pub(crate) fn overflow(operation: std::fmt::Arguments) -> OpError {
    OpError::other(format!("Int overflow in {operation}"))
}

/// The length of `first..last`, if it is within the limit.
pub fn range_length(first: i64, last: i64) -> Result<usize, OpError> {
    let length = usize::try_from((i128::from(last) - i128::from(first) + 1).max(0)).unwrap_or(usize::MAX);
    within(length, MAX_ELEMENTS)
}

/// The `length` of a list, if it is no more than `limit`.
pub fn within(length: usize, limit: usize) -> Result<usize, OpError> {
    if length <= limit {
        Ok(length)
    } else {
        Err(OpError::other(format!("the list would have more than {limit} elements")))
    }
}

/// The `length` of a string, if it is within the limit.
pub(crate) fn string_length(length: usize) -> Result<usize, OpError> {
    if length <= MAX_STRING_BYTES { Ok(length) } else { Err(string_too_long()) }
}

fn string_too_long() -> OpError {
    OpError::other(format!("the string would be longer than {} GiB", MAX_STRING_BYTES >> 30))
}

fn concat(a: &Value, b: &Value) -> Result<Value, OpError> {
    match (a, b) {
        (Value::String(a), Value::String(b)) => join_texts(a, b),
        (Value::List(a), Value::List(b)) => {
            within(a.len().saturating_add(b.len()), MAX_ELEMENTS)?;
            Ok(Value::List(a.concat(b)))
        }
        _ => Err(OpError::wrong_type("@", "two strings or two lists", [a, b])),
    }
}

fn join_texts(a: &str, b: &str) -> Result<Value, OpError> {
    string_length(a.len() + b.len())?;
    Ok(Value::String([a, b].concat().into()))
}

fn index(sequence: &Value, index: &Value) -> Result<Value, OpError> {
    let wrong_type = || OpError::wrong_type("[ ]", "a string, list or tuple, and an Int", [sequence, index]);
    let Value::Int(index) = index else { return Err(wrong_type()) };
    let at = usize::try_from(*index).unwrap_or(usize::MAX);
    let (element, length) = match sequence {
        Value::List(list) => (list.get(at), list.len()),
        Value::Tuple(fields) => (fields.get(at).cloned(), fields.len()),
        Value::String(text) => {
            ((at < text.char_count()).then(|| Value::string(characters(text, at, at + 1))), text.char_count())
        }
        _ => return Err(wrong_type()),
    };
    element.ok_or_else(|| {
        OpError::other(format!("index {index} is out of range for a {} of length {length}", sequence.type_of()))
    })
}

/// The characters from `from` up to but not including `to`; both stop at the end.
pub(crate) fn characters(text: &Text, from: usize, to: usize) -> &str {
    let to = to.min(text.char_count());
    let from = from.min(to);
    if text.char_count() == text.len() {
        return &text[from..to];
    }
    let rest = &text[byte_offset(text, from)..];
    &rest[..skip(rest, to - from)]
}

/// The bytes in the first `count` characters.
fn skip(text: &str, count: usize) -> usize {
    text.char_indices().nth(count).map_or(text.len(), |(at, _)| at)
}

/// Where a character starts. A long text is searched from the place last asked for, so a walk along it takes linear time.
fn byte_offset(text: &Text, position: usize) -> usize {
    thread_local!(static LAST: Cell<Option<(Text, usize, usize)>> = const { Cell::new(None) });
    if position < 256 {
        return skip(text, position);
    }
    let last = LAST.take().filter(|(known, ..)| known.as_ptr() == text.as_ptr());
    let (known, offset) = last.map_or((0, 0), |(_, known, offset)| (known, offset));
    let offset = match position.checked_sub(known) {
        Some(ahead) => offset + skip(&text[offset..], ahead),
        None => text[..offset].char_indices().nth_back(known - position - 1).map_or(0, |(at, _)| at),
    };
    LAST.set(Some((text.clone(), position, offset)));
    offset
}

/// A text that refuses to grow past a limit, in bytes, and keeps what fits.
struct Bounded(String, usize);

impl Write for Bounded {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        let fits = text.floor_char_boundary(self.1 - self.0.len());
        self.0.push_str(&text[..fits]);
        if fits == text.len() { Ok(()) } else { Err(std::fmt::Error) }
    }
}

/// The built-in `str`.
pub fn text_of(value: &Value) -> Result<Text, OpError> {
    match value {
        Value::String(text) | Value::Symbol(text) => Ok(text.clone()),
        Value::Bytes(bytes) => str::from_utf8(bytes).map(Text::new).map_err(|error| {
            OpError::other(format!("these Bytes are not UTF-8 text, from byte {} on", error.valid_up_to()))
        }),
        Value::File(file) => {
            string_length(usize::try_from(file.reference.size).unwrap_or(usize::MAX))?;
            text_of(&Value::bytes(Data::of_stored(file.reference, &file.files)?.to_vec()?))
        }
        _ => {
            let mut text = Bounded(String::new(), MAX_STRING_BYTES);
            value.write(&mut text).map_err(|_| string_too_long())?;
            Ok(text.0.into())
        }
    }
}

/// How a value prints, cut to a length that suits a message.
pub fn brief(value: &Value) -> String {
    let mut text = Bounded(String::new(), 120);
    if value.write(&mut text).is_ok() { text.0 } else { text.0 + "..." }
}
