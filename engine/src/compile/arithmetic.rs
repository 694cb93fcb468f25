//! Operators and built-ins on Ints and Floats.

use language::builtin::{binary_float_function, float_function};
use language::ir::{BinaryOp, Builtin, UnaryOp};

use super::operation::Use;
use super::{Compiler, Ty, Val};
use crate::cost;
use crate::ir::Op;
use crate::ir::Operand::{self, Const};
use crate::vm::Cell;
use crate::vm::Operation::{Binary, Builtin as Call, Unary};

fn bits(number: f64) -> i64 {
    number.to_bits() as i64
}

impl Compiler<'_, '_> {
    pub(super) fn on_numbers(&mut self, given: Use) -> Option<Val> {
        let word = |value: &Val| match value {
            Val::Word(Ty::INT | Ty::FLOAT, word) => Some(*word),
            _ => None,
        };
        let words: Vec<_> = given.operands.iter().map(word).collect::<Option<_>>()?;
        let is_int = |value: &Val| matches!(value, Val::Word(Ty::INT, _));
        if given.operands.iter().all(is_int)
            && let Some(result) = self.on_ints(given, &words)
        {
            return Some(result);
        }
        // An Int becomes a Float in arithmetic, but a comparison is exact, and `min` keeps the type.
        let is_exact = |value: &Val| !is_int(value) || matches!(value, Val::Word(_, Const(-0xffff_ffff..=0xffff_ffff)));
        let may_convert = match given.operation {
            Binary(BinaryOp::Add | BinaryOp::Subtract | BinaryOp::Multiply | BinaryOp::Divide) => true,
            Call(Builtin::Sqrt | Builtin::Float) => true,
            Call(Builtin::Pow) if words[1] == Const(2) && is_int(&given.operands[1]) => {
                return Some(Val::float(self.apply(Op::FloatMul, words[0], words[0])));
            }
            Call(Builtin::Pow) => !given.operands.iter().all(is_int),
            Call(builtin) if builtin == Builtin::Atan2 || float_function(builtin).is_some() => true,
            Binary(_) => given.operands.iter().all(is_exact),
            _ => !given.operands.iter().any(is_int),
        };
        let (start, depth) = (self.function.code.len(), self.depth());
        let as_float = |(value, word)| if is_int(value) { self.apply(Op::ToFloat, word, 0) } else { word };
        let floats: Vec<_> = given.operands.iter().zip(words).map(as_float).collect();
        let result = if may_convert { self.on_floats(given, &floats) } else { None };
        if result.is_none() {
            self.rewind(start, depth);
        }
        result
    }

    pub(super) fn comparison(&mut self, op: BinaryOp, [eq, lt, le]: [Op; 3], a: Operand, b: Operand) -> Option<Val> {
        Some(Val::bool(match op {
            BinaryOp::Equal => self.apply(eq, a, b),
            BinaryOp::NotEqual => {
                let equal = self.apply(eq, a, b);
                self.not(equal)
            }
            BinaryOp::Less => self.apply(lt, a, b),
            BinaryOp::LessOrEqual => self.apply(le, a, b),
            BinaryOp::Greater => self.apply(lt, b, a),
            BinaryOp::GreaterOrEqual => self.apply(le, b, a),
            _ => return None,
        }))
    }

    fn on_ints(&mut self, given: Use, words: &[Operand]) -> Option<Val> {
        Some(Val::int(match (given.operation, words) {
            (Binary(BinaryOp::Add), &[a, b]) => self.add(Op::Add, a, b, given),
            (Binary(BinaryOp::Subtract), &[a, b]) => self.add(Op::Sub, a, b, given),
            (Unary(UnaryOp::Negate), &[a]) => self.add(Op::Sub, Const(0), a, given),
            (Binary(BinaryOp::Multiply), &[a, b]) => self.multiply(a, b, given),
            (Call(Builtin::Pow), &[a, Const(2)]) => self.multiply(a, a, given),
            (Binary(op @ (BinaryOp::Divide | BinaryOp::Remainder | BinaryOp::Modulo)), &[a, b]) => {
                if matches!(b, Const(1..)) {
                    return Some(Val::int(self.divide(op, a, b)));
                }
                let is_odd = self.apply(Op::Le, b, 0);
                return self.unless(is_odd, given, |this| Some(Val::int(this.divide(op, a, b))));
            }
            (Binary(op), &[a, b]) => return self.comparison(op, [Op::Eq, Op::Lt, Op::Le], a, b),
            (Call(Builtin::Abs), &[a]) => {
                let (negated, is_negative) = (self.add(Op::Sub, Const(0), a, given), self.apply(Op::Lt, a, 0));
                self.select(is_negative, negated, a)
            }
            (Call(which @ (Builtin::Min | Builtin::Max)), &[first, _, ..]) => {
                words[1..].iter().fold(first, |best, next| {
                    let is_less = self.apply(Op::Lt, *next, best);
                    if which == Builtin::Min {
                        self.select(is_less, *next, best)
                    } else {
                        self.select(is_less, best, *next)
                    }
                })
            }
            (Call(Builtin::Floor | Builtin::Ceil | Builtin::Round | Builtin::Int), &[a]) => a,
            (Call(Builtin::BitAnd), &[a, b]) => self.apply(Op::And, a, b),
            (Call(Builtin::BitOr), &[a, b]) => self.apply(Op::Or, a, b),
            (Call(Builtin::BitXor), &[a, b]) => self.apply(Op::Xor, a, b),
            (Call(which @ (Builtin::ShiftLeft | Builtin::ShiftRight)), &[a, count]) => {
                let (op, is_odd) = (
                    if which == Builtin::ShiftLeft { Op::Shl } else { Op::Shr },
                    self.apply(Op::LtUnsigned, 63, count),
                );
                return self.unless(is_odd, given, |this| Some(Val::int(this.apply(op, a, count))));
            }
            (Call(Builtin::MulMod), &[a, b, modulus]) => {
                let (product, overflows) = self.wide_product(a, b);
                let is_odd = self.apply(Op::Le, modulus, 0);
                let is_odd = self.apply(Op::Or, is_odd, overflows);
                return self
                    .unless(is_odd, given, |this| Some(Val::int(this.divide(BinaryOp::Modulo, product, modulus))));
            }
            (Call(which @ (Builtin::Hash | Builtin::Random)), &[first, ..]) => {
                let mut mixed = self.split_mix(first);
                if let Some(index) = words.get(1) {
                    let stream = self.apply(Op::ShrUnsigned, mixed, 1);
                    let seed = self.apply(Op::Xor, stream, *index);
                    mixed = self.split_mix(seed);
                }
                if which == Builtin::Random {
                    let high = self.apply(Op::ShrUnsigned, mixed, 11);
                    let high = self.apply(Op::ToFloat, high, 0);
                    return Some(Val::float(self.apply(Op::FloatMul, high, bits(1.0 / (1u64 << 53) as f64))));
                }
                self.apply(Op::ShrUnsigned, mixed, 1)
            }
            _ => return None,
        }))
    }

    fn add(&mut self, op: Op, a: Operand, b: Operand, given: Use) -> Operand {
        let (result, overflows) = self.wide_sum(op, a, b);
        self.fails_if(overflows, given);
        result
    }

    /// A sum or a difference, and whether it overflows.
    pub(super) fn wide_sum(&mut self, op: Op, a: Operand, b: Operand) -> (Operand, Operand) {
        let result = self.apply(op, a, b);
        let overflows = match (op, a, b) {
            (Op::Add, other, Const(small @ 0..)) | (Op::Add, Const(small @ 0..), other) => {
                self.apply(Op::Lt, i64::MAX - small, other)
            }
            (Op::Sub, other, Const(small @ 0..)) => self.apply(Op::Lt, other, i64::MIN + small),
            (Op::Sub, Const(0), other) => self.apply(Op::Eq, other, i64::MIN),
            _ => {
                let first = self.apply(Op::Xor, a, result);
                let second = self.apply(Op::Xor, b, if op == Op::Add { result } else { a });
                let both = self.apply(Op::And, first, second);
                self.apply(Op::Lt, both, 0)
            }
        };
        (result, overflows)
    }

    /// A product, and whether it overflows.
    fn wide_product(&mut self, a: Operand, b: Operand) -> (Operand, Operand) {
        let product = self.apply(Op::Mul, a, b);
        if let (other, Const(factor @ 2..)) | (Const(factor @ 2..), other) = (a, b) {
            let above_least = self.apply(Op::Sub, other, i64::MIN / factor);
            return (
                product,
                self.apply(Op::LtUnsigned, (i64::MAX / factor).wrapping_sub(i64::MIN / factor), above_least),
            );
        }
        let (high, sign) = (self.apply(Op::MulHigh, a, b), self.apply(Op::Shr, product, 63));
        (product, self.apply(Op::Ne, high, sign))
    }

    fn multiply(&mut self, a: Operand, b: Operand, given: Use) -> Operand {
        let (product, overflows) = self.wide_product(a, b);
        self.fails_if(overflows, given);
        product
    }

    /// For a positive divisor.
    fn divide(&mut self, op: BinaryOp, a: Operand, b: Operand) -> Operand {
        match (op, b) {
            (BinaryOp::Divide, _) => self.apply(Op::Div, a, b),
            (BinaryOp::Remainder, _) => self.apply(Op::Rem, a, b),
            (_, Const(power @ 1..)) if power.count_ones() == 1 => self.apply(Op::And, a, power - 1),
            _ => {
                let remainder = self.apply(Op::Rem, a, b);
                let sign = self.apply(Op::Shr, remainder, 63);
                let correction = self.apply(Op::And, sign, b);
                self.apply(Op::Add, remainder, correction)
            }
        }
    }

    /// As in [`language::number::hash`].
    fn split_mix(&mut self, seed: Operand) -> Operand {
        let mut state = self.apply(Op::Add, seed, 0x9e37_79b9_7f4a_7c15_u64 as i64);
        for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9_u64), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
            let high = self.apply(Op::ShrUnsigned, state, shift);
            let mixed = self.apply(Op::Xor, state, high);
            state = self.apply(Op::Mul, mixed, factor as i64);
        }
        state
    }

    fn on_floats(&mut self, given: Use, words: &[Operand]) -> Option<Val> {
        Some(Val::float(match (given.operation, words) {
            (Binary(BinaryOp::Add), &[a, b]) => self.apply(Op::FloatAdd, a, b),
            (Binary(BinaryOp::Subtract), &[a, b]) => self.apply(Op::FloatSub, a, b),
            (Binary(BinaryOp::Multiply), &[a, b]) => self.apply(Op::FloatMul, a, b),
            (Binary(BinaryOp::Divide), &[a, b]) => self.apply(Op::FloatDiv, a, b),
            (Binary(op), &[a, b]) => return self.comparison(op, [Op::FloatEq, Op::FloatLt, Op::FloatLe], a, b),
            (Unary(UnaryOp::Negate), &[a]) => self.apply(Op::Xor, a, i64::MIN),
            (Call(Builtin::Abs), &[a]) => self.apply(Op::And, a, i64::MAX),
            (Call(Builtin::Sqrt), &[a]) => self.apply(Op::Sqrt, a, 0),
            (Call(Builtin::Float), &[a]) => a,
            (Call(which @ (Builtin::Min | Builtin::Max)), &[a, b]) => {
                // A NaN is left to the host.
                let (is_less, is_not) = (self.apply(Op::FloatLt, b, a), self.apply(Op::FloatLe, a, b));
                let (is_odd, is_more) = (self.apply(Op::Eq, is_less, is_not), self.apply(Op::FloatLt, a, b));
                let takes_second = if which == Builtin::Min { is_less } else { is_more };
                return self.unless(is_odd, given, |this| Some(Val::float(this.select(takes_second, b, a))));
            }
            (Call(which @ (Builtin::Floor | Builtin::Ceil | Builtin::Round | Builtin::Int)), &[a]) => {
                let size = self.apply(Op::And, a, i64::MAX);
                let is_odd = self.apply(Op::Le, bits((1u64 << 62) as f64), size);
                return self.unless(is_odd, given, |this| {
                    let whole = this.round(which, a);
                    Some(Val::int(this.apply(Op::ToInt, whole, 0)))
                });
            }
            (Call(builtin), &[a]) if let Some(function) = float_function(builtin) => {
                self.call_library([a, a], move |x, _| function(x))
            }
            (Call(builtin), &[a, b]) if let Some(function) = binary_float_function(builtin) => {
                self.call_library([a, b], function)
            }
            _ => return None,
        }))
    }

    /// Calls a function of the mathematical library, which cannot fail and needs nothing boxed.
    fn call_library(&mut self, operands: [Operand; 2], function: impl Fn(f64, f64) -> f64 + 'static) -> Operand {
        self.charge(cost::LIBRARY_CALL);
        let float = |word: i64| f64::from_bits(word as u64);
        self.host(&operands, move |_, words| Ok(Cell::int(bits(function(float(words[0]), float(words[1]))))))[1]
    }

    /// A Float that gives the rounded number once it is truncated.
    fn round(&mut self, which: Builtin, number: Operand) -> Operand {
        match which {
            Builtin::Floor => self.apply(Op::Floor, number, 0),
            Builtin::Ceil => self.apply(Op::Ceil, number, 0),
            Builtin::Round => {
                let sign = self.apply(Op::And, number, i64::MIN);
                let almost_half = self.apply(Op::Or, sign, bits(0.5f64.next_down()));
                self.apply(Op::FloatAdd, number, almost_half)
            }
            _ => number,
        }
    }
}
