//! Operators and built-ins: code of their own for the types that have some, and otherwise a call to the host.

use language::ir::{BinaryOp, Builtin, Span, UnaryOp};

use super::{Compiler, Ty, Val};
use crate::ir::{Instruction, Label, Op, Operand};
use crate::vm::object::{BOOL, FLOAT, INT, LIST, MAP, SOLUTION, STRING, SYMBOL, TUPLE};
use crate::vm::{Operation, Tag};

/// One use of an operator or a built-in.
#[derive(Clone, Copy)]
pub(super) struct Use<'v> {
    pub operation: Operation,
    pub operands: &'v [Val],
    pub span: Span,
}

/// The type of the result, if there is one. A built-in that is not listed may give anything.
fn result_type(operation: Operation, operands: &[Val]) -> Ty {
    use {BinaryOp::*, Builtin as B};
    let types: Vec<Ty> = operands.iter().map(Val::ty).collect();
    let (has, all) = (|wanted: &Ty| types.contains(wanted), |wanted: &Ty| types.iter().all(|known| known == wanted));
    let number = |known: &Ty| if matches!(*known, Ty::INT | Ty::FLOAT) { known.clone() } else { Ty::Any };
    match operation {
        Operation::Unary(UnaryOp::Not) => Ty::BOOL,
        Operation::Unary(UnaryOp::Negate) | Operation::Builtin(B::Abs) => number(&types[0]),
        Operation::Binary(Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual) => Ty::BOOL,
        Operation::Binary(Range) => Ty::list(Ty::INT),
        Operation::Binary(Add | Concat) if has(&Ty::STRING) => Ty::STRING,
        Operation::Binary(Add) if has(&Ty::Any) => Ty::Any,
        Operation::Binary(Add | Subtract | Multiply | Divide | Remainder | Modulo) | Operation::Builtin(B::Pow) => {
            if has(&Ty::FLOAT) {
                Ty::FLOAT
            } else if all(&Ty::INT) {
                Ty::INT
            } else {
                Ty::Any
            }
        }
        Operation::Binary(Concat) if types.iter().all(|known| known.tag() != Some(LIST)) => Ty::Any,
        Operation::Binary(Concat) => Ty::list(types[0].element().join(&types[1].element())),
        Operation::Binary(Index) => {
            if types[0] == Ty::STRING {
                Ty::STRING
            } else {
                types[0].element()
            }
        }
        Operation::Builtin(builtin) => match builtin {
            B::Min | B::Max if types.len() == 1 => types[0].element(),
            B::Min | B::Max => types.iter().fold(Ty::Never, |all, known| all.join(known)),
            _ if language::builtin::gives_float(builtin) => Ty::FLOAT,
            B::Floor | B::Ceil | B::Round | B::Int | B::Length | B::CompareTo | B::Hash | B::MulMod | B::PowMod => {
                Ty::INT
            }
            B::BitAnd | B::BitOr | B::BitXor | B::ShiftLeft | B::ShiftRight | B::Find => Ty::INT,
            B::Str | B::Join | B::Upper | B::Lower | B::Trim | B::ReplaceAll => Ty::STRING,
            B::Split | B::Words => Ty::list(Ty::STRING),
            B::Sort | B::List if matches!(types[0].tag(), Some(LIST | TUPLE | SOLUTION)) => {
                Ty::list(types[0].element())
            }
            B::Put | B::Remove | B::MapOf => Ty::Tag(MAP),
            B::Zip if types.len() > 1 => Ty::list(Ty::Tuple(
                types.iter().map(|it| if it.element() == Ty::Never { Ty::Any } else { it.element() }).collect(),
            ))
            .bounded(),
            B::Keys | B::Values | B::Zip => Ty::list(Ty::Any),
            B::RoundTo => number(&types[0]),
            B::Slice | B::Reverse if matches!(types[0].tag(), Some(LIST | STRING)) => types[0].clone(),
            B::Sum if types[0] == Ty::list(Ty::INT) => Ty::INT,
            B::Contains | B::EqualsIgnoreCase | B::StartsWith | B::EndsWith | B::IsNan => Ty::BOOL,
            B::Error => Ty::Never,
            _ => Ty::Any,
        },
    }
}

/// Whether the types alone show that the operands are wrong.
fn is_mistyped(operation: Operation, operands: &[Val]) -> bool {
    use BinaryOp::*;
    let family = |value: &Val| value.tag().map(|tag| if tag == FLOAT { INT } else { tag });
    let (Operation::Binary(op), [a, b]) = (operation, operands) else { return false };
    match (op, family(a).zip(family(b))) {
        (Less | LessOrEqual | Greater | GreaterOrEqual, Some((a, b))) => a != b || matches!(a, BOOL | SYMBOL),
        (Subtract | Multiply | Divide | Remainder | Modulo, Some(both)) => both != (INT, INT),
        _ => false,
    }
}

/// The tags to try for operands of unknown type: for the first, and for the others.
fn guesses(operation: Operation, operands: &[Val]) -> &'static [[Tag; 2]] {
    match operation {
        Operation::Binary(BinaryOp::Add | BinaryOp::Concat) if operands.iter().any(|it| it.tag() == Some(STRING)) => {
            &[[STRING; 2]]
        }
        Operation::Unary(UnaryOp::Not) => &[[BOOL; 2]],
        Operation::Binary(BinaryOp::Index) | Operation::Builtin(Builtin::Length) => {
            &[[LIST, INT], [STRING, INT], [TUPLE, INT]]
        }
        Operation::Builtin(Builtin::Slice) => &[[LIST, INT], [STRING, INT]],
        Operation::Builtin(Builtin::Sum) => &[[LIST, INT]],
        Operation::Builtin(Builtin::Contains) => &[[LIST, INT], [LIST, STRING], [STRING; 2]],
        Operation::Binary(BinaryOp::Equal | BinaryOp::NotEqual) => &[[INT; 2], [STRING; 2]],
        _ => &[[INT; 2], [FLOAT; 2]],
    }
}

impl Compiler<'_, '_> {
    pub(super) fn operate(&mut self, operation: Operation, operands: &[Val], span: Span) -> Option<Val> {
        let given = Use { operation, operands, span };
        self.unit.span = span;
        if is_mistyped(operation, operands) {
            self.unit.mistyped_calls += usize::from(!self.unit.in_function);
            return self.call_host(given, &Ty::Never);
        }
        if let Some(result) = self.typed(given) {
            return Some(result);
        }
        let mut merge = self.begin_merge();
        let mut tried = Vec::new();
        for guess in
            guesses(operation, operands).iter().filter(|_| operands.iter().any(|operand| operand.tag().is_none()))
        {
            let tags: Vec<_> = operands.iter().zip(0..).map(|(it, at)| it.tag().unwrap_or(guess[at.min(1)])).collect();
            if tried.contains(&tags) {
                continue;
            }
            let (start, depth, other) = (self.function.code.len(), self.depth(), self.block());
            let narrowed: Vec<_> = operands
                .iter()
                .zip(&tags)
                .filter_map(|(it, tag)| {
                    self.emit(Instruction::Guess);
                    self.narrow(it, *tag, other)
                })
                .collect();
            self.emit(Instruction::Guess);
            tried.push(tags);
            match self.typed(Use { operands: &narrowed, ..given }) {
                None => self.rewind(start, depth),
                result => {
                    self.arm(&mut merge, result);
                    self.end();
                }
            }
        }
        if !merge.is_empty() {
            self.emit(Instruction::Guess);
        }
        let mixed = self.mixed_numbers(given);
        self.arm(&mut merge, mixed.clone());
        if mixed.is_some() {
            self.end();
            self.emit(Instruction::Guess);
        }
        let result = self.call_host(given, &result_type(operation, operands));
        self.arm(&mut merge, result);
        self.merged(merge)
    }

    /// Arithmetic on an Int and a Float that are both of unknown type. It leaves a block open for all other cases.
    fn mixed_numbers(&mut self, given: Use) -> Option<Val> {
        use BinaryOp::{Add, Divide, Multiply, Subtract};
        let (Operation::Binary(Add | Subtract | Multiply | Divide), [Val::Any(a, x), Val::Any(b, y)]) =
            (given.operation, given.operands)
        else {
            return None;
        };
        let product = self.apply(Op::Mul, *a, *b);
        let (differ, sum) = (self.apply(Op::Eq, product, INT * FLOAT), self.apply(Op::Add, *a, *b));
        let are_numbers = self.apply(Op::Eq, sum, INT + FLOAT);
        let is_mixed = self.apply(Op::And, differ, are_numbers);
        self.when(is_mixed);
        self.emit(Instruction::Guess);
        let floats = [(*a, *x), (*b, *y)].map(|(tag, word)| {
            let (is_int, converted) = (self.apply(Op::Eq, tag, INT), self.apply(Op::ToFloat, word, 0));
            Val::float(self.select(is_int, converted, word))
        });
        self.typed(Use { operands: &floats, ..given })
    }

    /// Code for operands of these very types. Where there is none, nothing is written.
    fn typed(&mut self, given: Use) -> Option<Val> {
        self.on_numbers(given).or_else(|| self.on_sequences(given)).or_else(|| self.on_words(given))
    }

    fn on_words(&mut self, given: Use) -> Option<Val> {
        let (op, a, b) = match (given.operation, given.operands) {
            (Operation::Unary(UnaryOp::Not), [Val::Word(Ty::BOOL, word)]) => return Some(Val::bool(self.not(*word))),
            (Operation::Binary(op @ (BinaryOp::Equal | BinaryOp::NotEqual)), [a, b]) => (op, a, b),
            _ => return None,
        };
        // Only numbers are `==` without being identical.
        let is_no_number = |value: &Val| value.tag().is_some_and(|tag| !matches!(tag, INT | FLOAT));
        let same = (is_no_number(a) || is_no_number(b)).then(|| self.identical(a, b))?;
        Some(Val::bool(if op == BinaryOp::Equal { same } else { self.not(same) }))
    }

    pub(super) fn call_host(&mut self, Use { operation, operands, span }: Use, result: &Ty) -> Option<Val> {
        let arguments = self.all_boxed(operands);
        // A site that knows its operation when Rust compiles it has no choice left to make at each call.
        macro_rules! specialised {
            ($($kind:ident($($name:path),*)),*) => {
                match operation {
                    $($(Operation::$kind($name) => {
                        self.attempt(&arguments, result, move |context, it| context.operate(Operation::$kind($name), it, span))
                    })*)*
                    _ => self.attempt(&arguments, result, move |context, it| context.operate(operation, it, span)),
                }
            };
        }
        use {BinaryOp as O, Builtin as B};
        specialised!(Binary(O::Add, O::Concat, O::Index), Builtin(B::Slice, B::Get, B::Contains, B::Put, B::Str))
    }

    /// Lets the host explain the error that the operation has under this condition.
    pub(super) fn fails_if(&mut self, condition: Operand, given: Use) {
        let condition = self.unit.guard.map_or(condition, |guard| self.apply(Op::And, condition, guard));
        if condition != 0.into() {
            self.rarely(condition);
            self.call_host(given, &Ty::Never);
            self.end();
        }
    }

    /// The value that `usual` writes, unless that goes to the label to leave the operation to the host.
    pub(super) fn or_else(&mut self, given: Use, usual: impl FnOnce(&mut Self, Label) -> Val) -> Option<Val> {
        let (mut merge, other) = (self.begin_merge(), self.block());
        let result = usual(self, other);
        self.arm(&mut merge, Some(result));
        self.end();
        self.rarely(1.into());
        let result = self.call_host(given, &result_type(given.operation, given.operands));
        self.arm(&mut merge, result);
        self.end();
        self.merged(merge)
    }

    /// The value that `usual` writes, unless under this condition the host has to do the operation.
    pub(super) fn unless(
        &mut self,
        condition: Operand,
        given: Use,
        usual: impl FnOnce(&mut Self) -> Option<Val>,
    ) -> Option<Val> {
        let (mut merge, doubtful_calls) = (self.begin_merge(), self.unit.doubtful_calls);
        self.rarely(condition);
        let result = self.call_host(given, &result_type(given.operation, given.operands));
        self.unit.doubtful_calls = doubtful_calls;
        self.arm(&mut merge, result);
        self.end();
        let result = usual(self);
        self.arm(&mut merge, result);
        self.merged(merge)
    }
}
