//! Arithmetic that cannot fail while its variables are small and not negative, so that one test guards all of it.

use language::value::Type;
use wasm_encoder::Instruction::*;

use super::emit::Emitter;
use crate::scalar::{Op, Register, Term};

pub(super) const SMALL: i64 = (1 << 48) - 1;

/// The least and the greatest value of a term on Ints, whose variables it lists.
fn bounds(term: &Term, variables: &mut Vec<Register>) -> Option<(i64, i64)> {
    let (op, [a, b]) = match term {
        Term::Word(word) => return Some((*word, *word)),
        Term::Variable(variable) => {
            variables.push(*variable);
            return Some((0, SMALL));
        }
        Term::Apply(op, operands, ..) => (op, operands[..].as_array()?),
        _ => return None,
    };
    let (a, b) = (bounds(a, variables)?, bounds(b, variables)?);
    match op {
        Op::Add => a.0.checked_add(b.0).zip(a.1.checked_add(b.1)),
        Op::Subtract => a.0.checked_sub(b.1).zip(a.1.checked_sub(b.0)),
        Op::Multiply if a.0 >= 0 && b.0 >= 0 => Some((0, a.1.checked_mul(b.1)?)),
        Op::Divide | Op::Remainder | Op::Modulo if a.0 >= 0 && b.0 > 0 => Some((0, a.1)),
        _ => None,
    }
}

/// The variables that have to be small for these short terms to need no other test, if that spares any.
pub(super) fn small_variables(terms: &[Term]) -> Option<Vec<Register>> {
    let mut variables = Vec::new();
    for term in terms {
        bounds(term, &mut variables)?;
    }
    variables.sort_unstable();
    variables.dedup();
    let operations = terms.iter().filter(|term| matches!(term, Term::Apply(..))).count();
    (operations == terms.len()).then_some(variables)
}

impl Emitter<'_> {
    /// Leaves the value of such a term.
    pub(super) fn unchecked(&mut self, term: &Term) {
        let Term::Apply(op, operands, ..) = term else { return self.term(term, Type::Int) };
        if let (Op::Multiply, [Term::Word(factor @ (3 | 5 | 9)), other] | [other, Term::Word(factor @ (3 | 5 | 9))]) =
            (op, &operands[..])
        {
            // This becomes one address computation, which is quicker than a multiplication.
            (0..2).for_each(|_| self.unchecked(other));
            return self.emit([I64Const(factor.ilog2().into()), I64Shl, I64Add]);
        }
        operands.iter().for_each(|operand| self.unchecked(operand));
        self.emit([match op {
            Op::Add => I64Add,
            Op::Subtract => I64Sub,
            Op::Multiply => I64Mul,
            Op::Divide => I64DivU,
            _ => I64RemU,
        }]);
    }
}
