//! Choices. Short arms are both evaluated, which spares a branch that may be hard to predict.

use language::value::{Type, with_stack};
use wasm_encoder::BlockType;
use wasm_encoder::Instruction::*;

use super::arithmetic::can_speculate;
use super::bounded::{SMALL, small_variables};
use super::emit::{Emitter, value_type};
use crate::scalar::Term;

/// The most operations in both arms together.
const SHORT_ARMS: usize = 6;

impl Emitter<'_> {
    pub(super) fn choice(&mut self, parts: &[Term; 3], found: Type) {
        let condition = self.hold(&parts[0], Type::Bool);
        if self.is_strict {
            parts[1..].iter().for_each(|arm| self.term(arm, found));
            return self.emit([LocalGet(condition), Select]);
        }
        let block = BlockType::Result(value_type(found));
        let branch = |this: &mut Self| {
            this.emit([LocalGet(condition), If(block)]);
            this.term(&parts[1], found);
            this.emit([Else]);
            this.term(&parts[2], found);
            this.emit([End]);
        };
        if !is_short(parts) {
            return branch(self);
        }
        if self.doubt.is_none()
            && let Some(variables) = small_variables(&parts[1..]).filter(|_| found == Type::Int)
        {
            self.emit([I64Const(0)]);
            variables.iter().for_each(|variable| self.emit([LocalGet(self.variables[variable]), I64Or]));
            self.emit([I64Const(SMALL), I64GtU]);
            self.rarely(block);
            branch(self);
            self.emit([Else]);
            parts[1..].iter().for_each(|arm| self.unchecked(arm));
            return self.emit([LocalGet(condition), Select, End]);
        }
        let (outer, doubt) = (self.doubt, self.doubt.unwrap_or_else(|| self.local(Type::Bool)));
        if outer.is_none() {
            self.emit([I32Const(0), LocalSet(doubt)]);
        }
        self.doubt = Some(doubt);
        let arms = [self.hold(&parts[1], found), self.hold(&parts[2], found)];
        self.doubt = outer;
        let select = [LocalGet(arms[0]), LocalGet(arms[1]), LocalGet(condition), Select];
        if outer.is_some() {
            return self.emit(select);
        }
        self.emit([LocalGet(doubt)]);
        self.rarely(block);
        branch(self);
        self.emit([Else].into_iter().chain(select).chain([End]));
    }
}

/// The number of operations in a term, if it is harmless to evaluate in vain.
fn speculative_size(term: &Term) -> Option<usize> {
    let all = |terms: &[Term]| with_stack(|| terms.iter().map(speculative_size).sum::<Option<usize>>());
    match term {
        Term::Word(_) | Term::Variable(_) => Some(0),
        Term::Apply(op, operands, ..) if can_speculate(*op, operands) => Some(1 + all(operands)?),
        Term::If(parts) => Some(1 + all(&parts[..])?),
        _ => None,
    }
}

pub(super) fn is_short(parts: &[Term; 3]) -> bool {
    speculative_size(&parts[1]).zip(speculative_size(&parts[2])).is_some_and(|(a, b)| a + b <= SHORT_ARMS)
}
