//! Arithmetic tried on the guess that every variable in it is an Int, which needs no boxes and no errors.
//!
//! Such arithmetic costs no work and changes nothing, so where the guess is wrong the general code just starts over.

use language::ir::{Builtin, Expr, ExprKind, Literal};
use language::value::{Value, with_stack};

use super::{Context, Operation, Scope};
use crate::scalar::{Op, on_two_ints};

type Run = Box<dyn Fn(&Context) -> Option<i64>>;

pub(crate) enum Guess {
    Local(usize),
    Int(i64),
    Run(Run),
}

impl Guess {
    #[inline(always)]
    pub fn word(&self, context: &Context) -> Option<i64> {
        match self {
            Self::Local(place) => {
                if let Value::Int(number) = context.local(*place) {
                    Some(*number)
                } else {
                    None
                }
            }
            Self::Int(number) => Some(*number),
            Self::Run(run) => run(context),
        }
    }

    fn apply(op: Op, a: Self, b: Self) -> Self {
        macro_rules! specialised {
            ($($name:ident)*) => {
                match op {
                    $(Op::$name => Box::new(move |context| Op::$name.apply(a.word(context)?, b.word(context)?, || 0)),)*
                    _ => Box::new(move |context| op.apply(a.word(context)?, b.word(context)?, || 0)),
                }
            };
        }
        Self::Run(
            specialised!(Add Subtract Multiply And Or ShiftLeft ShiftRight Equal NotEqual Less LessOrEqual Greater),
        )
    }
}

impl Scope<'_> {
    /// An operation on two Ints, whose result is a Bool if `is_test` and otherwise an Int.
    pub(super) fn guess(&self, expr: &Expr, is_test: bool) -> Option<Guess> {
        let (operation, a, b) = match &expr.kind {
            _ if self.guessed => return None,
            ExprKind::Binary(op, a, b) => (Operation::Binary(*op), &**a, &**b),
            ExprKind::Builtin(builtin, operands) if operands.len() == 2 => {
                (Operation::Builtin(*builtin), &operands[0], &operands[1])
            }
            _ => return None,
        };
        let op = on_two_ints(operation, is_test)?;
        Some(Guess::apply(op, self.operand(a)?, self.operand(b)?))
    }

    fn operand(&self, expr: &Expr) -> Option<Guess> {
        Some(match &expr.kind {
            ExprKind::Literal(Literal::Int(number)) => Guess::Int(*number),
            ExprKind::Local(slot) => Guess::Local(self.places[*slot]),
            &ExprKind::Constant(index) => Guess::Run(Box::new(move |context| context.machine.known_int(index))),
            ExprKind::Builtin(Builtin::Length, operands) => {
                let [Expr { kind: ExprKind::Local(slot), .. }] = operands[..] else { return None };
                let place = self.places[slot];
                Guess::Run(Box::new(move |context| match context.local(place) {
                    Value::List(list) => Some(list.len() as i64),
                    Value::String(text) => Some(text.char_count() as i64),
                    _ => None,
                }))
            }
            _ => return with_stack(|| self.guess(expr, false)),
        })
    }

    /// Compiles the general code behind a guess, which needs no guesses of its own.
    pub(super) fn behind_guess<T>(&mut self, compile: impl FnOnce(&mut Self) -> T) -> T {
        self.guessed = true;
        let general = compile(self);
        self.guessed = false;
        general
    }
}
