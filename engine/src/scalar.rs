//! Typed arithmetic on unboxed 64-bit words: the one form that the register code, the vector scans and native code
//! are all made from.

mod code;
mod compound;
mod grid;
mod kind;
mod lookups;
mod typing;
mod vector;

use std::rc::Rc;

use language::ir::Span;
use language::number;
use language::value::{Type, Value, with_stack};

pub(crate) use code::{Code, Register, Registers, Verdict};
pub(crate) use compound::{Compound, Over, Yield};
pub(crate) use grid::Grid;
pub(crate) use kind::{Kind, LONGEST_LIST};
pub(crate) use lookups::with_bindings;
pub(crate) use typing::{Environment, Typed, Typer, on_two_ints};
pub(crate) use vector::{LANES, Lanes, Sieve};

use crate::eval::{Operation, Outcome};

#[inline]
pub(crate) fn float(word: i64) -> f64 {
    f64::from_bits(word as u64)
}

#[inline]
pub(crate) fn word(number: f64) -> i64 {
    number.to_bits() as i64
}

/// An Int that sorts as the Float does.
pub(crate) fn ordered_bits(number: f64) -> i64 {
    let bits = word(number + 0.0);
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

/// The word of a Bool or a number.
#[inline]
pub(crate) fn unbox(value: &Value) -> Option<i64> {
    match value {
        Value::Bool(truth) => Some(i64::from(*truth)),
        Value::Int(number) => Some(*number),
        Value::Float(number) => Some(word(*number)),
        _ => None,
    }
}

/// The Bool or number that a word stands for.
#[inline]
pub(crate) fn rebox(word: i64, found: Type) -> Value {
    match found {
        Type::Bool => Value::Bool(word != 0),
        Type::Float => Value::Float(float(word)),
        _ => Value::Int(word),
    }
}

/// An operator or built-in with the types of its operands, which are Bools or numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Signature {
    pub operation: Operation,
    pub operands: [Option<Type>; 3],
}

impl Signature {
    /// What the language itself makes of these operands.
    #[cold]
    pub fn apply(self, words: [i64; 3], span: Span) -> Outcome<i64> {
        let operands = std::array::from_fn::<_, 3, _>(|at| rebox(words[at], self.operands[at].unwrap_or(Type::Int)));
        let result = self.operation.apply(&operands[..self.operands.iter().flatten().count()], span)?;
        Ok(unbox(&result).unwrap_or_default())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Op {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Modulo,
    Negate,
    Abs,
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    Pow,
    MulMod,
    Hash,
    Random,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    FloatAdd,
    FloatSubtract,
    FloatMultiply,
    FloatDivide,
    FloatNegate,
    FloatAbs,
    Sqrt,
    FloatEqual,
    FloatNotEqual,
    FloatLess,
    FloatLessOrEqual,
    FloatGreater,
    FloatGreaterOrEqual,
    ToFloat,
    Truncate,
    Floor,
    Ceil,
    Round,
    /// The first operand if the third is true, or else the second.
    Select,
    /// A cell, by row and column, of the table that [`Code`] has at this place.
    Element(u32),
    /// Too rare for code of its own.
    General(Signature),
}

impl Op {
    pub fn makes_float_whole(self) -> bool {
        matches!(self, Self::Truncate | Self::Floor | Self::Ceil | Self::Round)
    }

    /// `None` where the language has an error.
    #[inline(always)]
    pub fn apply(self, a: i64, b: i64, c: impl FnOnce() -> i64) -> Option<i64> {
        Some(match self {
            Self::Add => a.checked_add(b)?,
            Self::Subtract => a.checked_sub(b)?,
            Self::Multiply => a.checked_mul(b)?,
            Self::Divide => a.checked_div(b)?,
            Self::Remainder => number::remainder(a, b)?,
            Self::Modulo => number::modulo(a, b)?,
            Self::Negate => a.checked_neg()?,
            Self::Abs => a.checked_abs()?,
            Self::Min => a.min(b),
            Self::Max => a.max(b),
            Self::And => a & b,
            Self::Or => a | b,
            Self::Xor => a ^ b,
            Self::ShiftLeft => number::shl(a, b)?,
            Self::ShiftRight => number::shr(a, b)?,
            Self::Pow => number::pow(a, b)?,
            Self::MulMod => number::mulmod(a, b, c())?,
            Self::Hash => number::hash(a),
            Self::Random => word(number::random(a)),
            Self::Equal => i64::from(a == b),
            Self::NotEqual => i64::from(a != b),
            Self::Less => i64::from(a < b),
            Self::LessOrEqual => i64::from(a <= b),
            Self::Greater => i64::from(a > b),
            Self::GreaterOrEqual => i64::from(a >= b),
            Self::FloatAdd => word(float(a) + float(b)),
            Self::FloatSubtract => word(float(a) - float(b)),
            Self::FloatMultiply => word(float(a) * float(b)),
            Self::FloatDivide => word(float(a) / float(b)),
            Self::FloatNegate => word(-float(a)),
            Self::FloatAbs => word(float(a).abs()),
            Self::Sqrt => word(float(a).sqrt()),
            Self::FloatEqual => i64::from(float(a) == float(b)),
            Self::FloatNotEqual => i64::from(float(a) != float(b)),
            Self::FloatLess => i64::from(float(a) < float(b)),
            Self::FloatLessOrEqual => i64::from(float(a) <= float(b)),
            Self::FloatGreater => i64::from(float(a) > float(b)),
            Self::FloatGreaterOrEqual => i64::from(float(a) >= float(b)),
            Self::ToFloat => word(a as f64),
            Self::Truncate => number::to_int(float(a))?,
            Self::Floor => number::to_int(float(a).floor())?,
            Self::Ceil => number::to_int(float(a).ceil())?,
            Self::Round => number::to_int(float(a).round())?,
            Self::Select => std::hint::select_unpredictable(c() != 0, a, b),
            Self::Element(_) => return None,
            Self::General(signature) => signature.apply([a, b, c()], Span::default()).ok()?,
        })
    }
}

/// An expression on words.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Term {
    Word(i64),
    Variable(Register),
    /// With what was written, which explains a failure.
    Apply(Op, Vec<Term>, Signature, Span),
    /// Condition, then, else.
    If(Box<[Term; 3]>),
    /// Value and body.
    Let(Register, Box<[Term; 2]>),
    /// Row and column, and where each index is written.
    Element(Rc<Grid>, Box<[Term; 2]>, [Span; 2]),
    /// A function as [`Environment::function`] numbered it.
    Call(usize, Vec<Term>, Span),
    /// With the kind of its value.
    Compound(Box<Compound>, Kind),
}

impl Term {
    /// Whether a call may be the last thing that it does.
    fn ends_in_call(&self) -> bool {
        with_stack(|| match self {
            Self::If(parts) => parts[1..].iter().any(Self::ends_in_call),
            Self::Let(_, parts) => parts[1].ends_in_call(),
            _ => matches!(self, Self::Call(..)),
        })
    }

    /// The value of a term that has only operations and choices.
    pub fn evaluate(&self, variable: &impl Fn(Register) -> i64) -> Option<i64> {
        match self {
            Self::Word(word) => Some(*word),
            Self::Variable(register) => Some(variable(*register)),
            Self::Apply(op, operands, ..) => {
                let operand = |at: usize| operands.get(at).map_or(Some(0), |term| term.evaluate(variable));
                let (a, b, c) = (operand(0)?, operand(1)?, operand(2)?);
                op.apply(a, b, || c)
            }
            Self::If(parts) => parts[if parts[0].evaluate(variable)? != 0 { 1 } else { 2 }].evaluate(variable),
            Self::Let(..) | Self::Element(..) | Self::Call(..) | Self::Compound(..) => None,
        }
    }
}
