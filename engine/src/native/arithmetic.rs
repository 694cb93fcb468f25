//! Each operation as WebAssembly: a fast way, and a guard that sends awkward operands to the host.

use language::ir::Span;
use language::value::Type;
use wasm_encoder::BlockType;
use wasm_encoder::Instruction::{self, *};

use super::emit::{Emitter, Site, value_type};
use crate::scalar::{Op, Signature, Term, word};

type Instructions = Vec<Instruction<'static>>;

enum Guard {
    None,
    /// True only where the operation fails.
    Fails(Instructions),
    /// True where the host has to work it out.
    Awkward(Instructions),
}

fn divisor(operands: &[Term]) -> Option<i64> {
    if let [_, Term::Word(divisor @ 1..)] = operands { Some(*divisor) } else { None }
}

/// Whether the fast way is cheap and cannot trap.
pub(super) fn can_speculate(op: Op, operands: &[Term]) -> bool {
    match op {
        Op::Divide | Op::Remainder | Op::Modulo => divisor(operands).is_some(),
        _ if op.makes_float_whole() => false,
        _ => !matches!(op, Op::General(_) | Op::Pow | Op::MulMod | Op::Sqrt | Op::FloatDivide | Op::Hash | Op::Random),
    }
}

/// The one instruction of an operation that cannot fail.
fn plain(op: Op) -> Option<Instruction<'static>> {
    Some(match op {
        Op::And => I64And,
        Op::Or => I64Or,
        Op::Xor => I64Xor,
        Op::Equal => I64Eq,
        Op::NotEqual => I64Ne,
        Op::Less => I64LtS,
        Op::LessOrEqual => I64LeS,
        Op::Greater => I64GtS,
        Op::GreaterOrEqual => I64GeS,
        Op::FloatAdd => F64Add,
        Op::FloatSubtract => F64Sub,
        Op::FloatMultiply => F64Mul,
        Op::FloatDivide => F64Div,
        Op::FloatNegate => F64Neg,
        Op::FloatAbs => F64Abs,
        Op::Sqrt => F64Sqrt,
        Op::FloatEqual => F64Eq,
        Op::FloatNotEqual => F64Ne,
        Op::FloatLess => F64Lt,
        Op::FloatLessOrEqual => F64Le,
        Op::FloatGreater => F64Gt,
        Op::FloatGreaterOrEqual => F64Ge,
        Op::ToFloat => F64ConvertI64S,
        _ => return None,
    })
}

fn is_unary(op: Op) -> bool {
    use Op::*;
    matches!(op, Negate | Abs | Hash | Random | FloatNegate | FloatAbs | Sqrt | ToFloat) || op.makes_float_whole()
}

/// Of an operation's operands and of its result, with Bools as operands counted as Ints.
fn types_of(op: Op) -> (Type, Type) {
    use Op::*;
    match op {
        Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual => (Type::Int, Type::Bool),
        FloatEqual | FloatNotEqual | FloatLess | FloatLessOrEqual | FloatGreater | FloatGreaterOrEqual => {
            (Type::Float, Type::Bool)
        }
        FloatAdd | FloatSubtract | FloatMultiply | FloatDivide | FloatNegate | FloatAbs | Sqrt => {
            (Type::Float, Type::Float)
        }
        ToFloat | Random => (Type::Int, Type::Float),
        _ if op.makes_float_whole() => (Type::Float, Type::Int),
        _ => (Type::Int, Type::Int),
    }
}

/// True unless `low <= value <= high`.
fn outside(value: &Instruction<'static>, low: i64, high: i64) -> Instructions {
    vec![value.clone(), I64Const(low), I64Sub, I64Const(high.wrapping_sub(low)), I64GtU]
}

impl Emitter<'_> {
    pub(super) fn operation(&mut self, op: Op, operands: &[Term], signature: Signature, span: Span, found: Type) {
        // Whether a remainder by a power of two is 0 shows in the low bits, whatever the sign.
        if let (Op::Equal | Op::NotEqual, [Term::Apply(Op::Remainder, inner, ..), Term::Word(0)]) = (op, operands)
            && let Some(power) = divisor(inner).filter(|divisor| divisor.count_ones() == 1)
        {
            self.term(&inner[0], Type::Int);
            return self.emit([I64Const(power - 1), I64And, I64Const(0)].into_iter().chain(plain(op)));
        }
        let mut held = Vec::new();
        for (operand, found) in operands.iter().zip(signature.operands.into_iter().flatten()) {
            let constant =
                if let (Term::Word(word), Type::Int) = (operand, found) { Some(I64Const(*word)) } else { None };
            held.push((constant.unwrap_or_else(|| LocalGet(self.hold(operand, found))), found));
        }
        let values: Instructions = held.iter().map(|(value, _)| value.clone()).collect();
        let (site, block) = (Site::Operation(op, signature, span), BlockType::Result(value_type(found)));
        let Some((guard, fast)) = self.fast_way(op, &values, held[0].1) else {
            self.assist(site, &held);
            return self.unpack(found);
        };
        match (guard, self.doubt) {
            (Guard::None, _) => self.emit(fast),
            (Guard::Fails(test) | Guard::Awkward(test), Some(doubt)) => {
                self.emit(test.into_iter().chain([LocalGet(doubt), I32Or, LocalSet(doubt)]).chain(fast));
            }
            (Guard::Fails(test), None) => {
                self.emit(test);
                self.rarely(BlockType::Empty);
                self.assist(site, &held);
                self.emit([Unreachable, End].into_iter().chain(fast));
            }
            (Guard::Awkward(test), None) => {
                self.emit(test);
                self.rarely(block);
                self.assist(site, &held);
                self.unpack(found);
                self.emit([Else].into_iter().chain(fast).chain([End]));
            }
        }
    }

    /// Leaves the word of an operation on words, or branches this many blocks out where it has no fast way.
    pub(super) fn operation_or_leave(&mut self, op: Op, words: [Instruction<'static>; 3], blocks: u32) {
        let (operand, result) = types_of(op);
        let count = if op == Op::MulMod { 3 } else { 2 - usize::from(is_unary(op)) };
        let mut values = words[..count].to_vec();
        for value in values.iter_mut().filter(|_| operand == Type::Float) {
            let local = self.local(Type::Float);
            self.emit([std::mem::replace(value, LocalGet(local)), F64ReinterpretI64, LocalSet(local)]);
        }
        let Some((guard, fast)) = self.fast_way(op, &values, operand) else { return self.emit([Br(blocks)]) };
        if let Guard::Fails(test) | Guard::Awkward(test) = guard {
            self.emit(test);
            self.rarely(BlockType::Empty);
            self.emit([Br(blocks + 1), End]);
        }
        self.emit(fast);
        self.pack(result);
    }

    /// Puts the word that these instructions leave in a new local.
    pub(super) fn take(&mut self, value: impl IntoIterator<Item = Instruction<'static>>) -> u32 {
        let local = self.local(Type::Int);
        self.emit(value.into_iter().chain([LocalSet(local)]));
        local
    }

    fn keep(&mut self, value: impl IntoIterator<Item = Instruction<'static>>) -> Instruction<'static> {
        LocalGet(self.take(value))
    }

    /// The product's low word, and a test of whether there is more to it.
    fn multiply(&mut self, a: &Instruction<'static>, b: &Instruction<'static>) -> (Instruction<'static>, Instructions) {
        if let (I64Const(factor @ 1..), other) | (other, I64Const(factor @ 1..)) = (a, b) {
            return (self.keep([a.clone(), b.clone(), I64Mul]), outside(other, i64::MIN / factor, i64::MAX / factor));
        }
        let high = self.keep([a.clone(), b.clone(), I64MulWideS]);
        let low = self.keep([]);
        (low.clone(), vec![low, I64Const(63), I64ShrS, high, I64Ne])
    }

    /// `a mod b` for a positive `b`.
    fn modulo(&mut self, a: Instruction<'static>, b: Instruction<'static>) -> Instructions {
        let rest = self.local(Type::Int);
        vec![a, b.clone(), I64RemS, LocalTee(rest), LocalGet(rest), I64Const(63), I64ShrS, b, I64And, I64Add]
    }

    fn split_mix(&mut self, seed: Instruction<'static>) -> Instructions {
        let mut state = self.keep([seed, I64Const(0x9e37_79b9_7f4a_7c15_u64 as i64), I64Add]);
        for (shift, factor) in [(30, 0xbf58_476d_1ce4_e5b9_u64), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
            state =
                self.keep([state.clone(), state, I64Const(shift), I64ShrU, I64Xor, I64Const(factor as i64), I64Mul]);
        }
        vec![state]
    }

    /// `None` if only the host knows the operation.
    fn fast_way(&mut self, op: Op, values: &[Instruction<'static>], first: Type) -> Option<(Guard, Instructions)> {
        let (a, b) = (|| values[0].clone(), || values[1].clone());
        let constant = if let Some(I64Const(constant)) = values.get(1) { Some(*constant) } else { None };
        let not_positive = |value| vec![value, I64Const(0), I64LeS];
        Some(match (op, constant) {
            (Op::Equal, _) if first == Type::Bool => (Guard::None, vec![a(), b(), I32Eq]),
            (Op::NotEqual | Op::Xor, _) if first == Type::Bool => (Guard::None, vec![a(), b(), I32Ne]),
            (Op::Add, Some(step @ 0..)) => {
                (Guard::Fails(vec![a(), I64Const(i64::MAX - step), I64GtS]), vec![a(), b(), I64Add])
            }
            (Op::Subtract, Some(step @ 0..)) => {
                (Guard::Fails(vec![a(), I64Const(i64::MIN + step), I64LtS]), vec![a(), b(), I64Sub])
            }
            (Op::Add | Op::Subtract, _) => {
                let result = self.keep([a(), b(), if op == Op::Add { I64Add } else { I64Sub }]);
                let other = if op == Op::Add { result.clone() } else { a() };
                (
                    Guard::Fails(vec![a(), result.clone(), I64Xor, b(), other, I64Xor, I64And, I64Const(0), I64LtS]),
                    vec![result],
                )
            }
            (Op::Multiply, _) | (Op::Pow, Some(2)) => {
                let (product, overflows) = self.multiply(&a(), &if op == Op::Pow { a() } else { b() });
                (Guard::Fails(overflows), vec![product])
            }
            (Op::Modulo, Some(power @ 1..)) if power.count_ones() == 1 => {
                (Guard::None, vec![a(), I64Const(power - 1), I64And])
            }
            (Op::Divide | Op::Remainder | Op::Modulo, _) => {
                let guard = if matches!(constant, Some(1..)) { Guard::None } else { Guard::Awkward(not_positive(b())) };
                let direct = vec![a(), b(), if op == Op::Divide { I64DivS } else { I64RemS }];
                (guard, if op == Op::Modulo { self.modulo(a(), b()) } else { direct })
            }
            (Op::MulMod, _) => {
                let (product, overflows) = self.multiply(&a(), &b());
                let guard = Guard::Awkward([overflows, not_positive(values[2].clone()), vec![I32Or]].concat());
                (guard, self.modulo(product, values[2].clone()))
            }
            (Op::Negate | Op::Abs, _) => {
                let choose = if op == Op::Abs { vec![a(), a(), I64Const(0), I64LtS, Select] } else { Vec::new() };
                (Guard::Fails(vec![a(), I64Const(i64::MIN), I64Eq]), [vec![I64Const(0), a(), I64Sub], choose].concat())
            }
            (Op::Min | Op::Max, _) => {
                (Guard::None, vec![a(), b(), a(), b(), if op == Op::Min { I64LtS } else { I64GtS }, Select])
            }
            (Op::ShiftLeft | Op::ShiftRight, _) => {
                let guard =
                    if matches!(constant, Some(0..64)) { Guard::None } else { Guard::Awkward(outside(&b(), 0, 63)) };
                (guard, vec![a(), b(), if op == Op::ShiftLeft { I64Shl } else { I64ShrS }])
            }
            (Op::Hash, _) => (Guard::None, [self.split_mix(a()), vec![I64Const(1), I64ShrU]].concat()),
            (Op::Random, _) => {
                let scale =
                    [I64Const(11), I64ShrU, F64ConvertI64S, F64Const((1.0 / (1u64 << 53) as f64).into()), F64Mul];
                (Guard::None, [self.split_mix(a()), scale.into()].concat())
            }
            _ if op.makes_float_whole() => {
                let limit = [I64Const(word(-(i64::MIN as f64))), F64ReinterpretI64];
                let rounding = match op {
                    Op::Floor => vec![F64Floor],
                    Op::Ceil => vec![F64Ceil],
                    // The Float just below a half sends halves away from zero, and nothing less.
                    Op::Round => vec![F64Const(0.5f64.next_down().into()), a(), F64Copysign, F64Add],
                    _ => Vec::new(),
                };
                let guard = Guard::Awkward([&[a(), F64Abs][..], &limit, &[F64Lt, I32Eqz]].concat());
                (guard, [vec![a()], rounding, vec![I64TruncSatF64S]].concat())
            }
            _ => (Guard::None, [values, &[plain(op)?]].concat()),
        })
    }
}
