//! The parts of a condition become keys, ranges, and tests at the first level that can make them.
//!
//! Only arithmetic on words is moved ahead. It always ends, and if it fails the whole condition is evaluated again from
//! the left, so no error is raised that evaluation in order would not raise.

use std::ops::Range;

use language::ir::{BinaryOp, Expr, ExprKind};
use language::value::Type;

use super::super::heap::is_boxed;
use super::super::index::KeyPart;
use super::super::plan::{Access, Probe};
use super::{Binding, Hopeless, Planner};
use crate::eval::Survey;
use crate::scalar::{Op, Register, Term, Typed};

/// Both readings of a comparison: each side with the other, and how the first stands to the second.
fn readings(expr: &Expr) -> Vec<(&Expr, BinaryOp, &Expr)> {
    let ExprKind::Binary(op, left, right) = &expr.kind else { return Vec::new() };
    let (forwards, backwards) = match op {
        BinaryOp::Equal => (BinaryOp::Equal, BinaryOp::Equal),
        BinaryOp::Less | BinaryOp::LessOrEqual => (BinaryOp::Less, BinaryOp::Greater),
        BinaryOp::Greater | BinaryOp::GreaterOrEqual => (BinaryOp::Greater, BinaryOp::Less),
        _ => return Vec::new(),
    };
    vec![(left, forwards, right), (right, backwards, left)]
}

/// A term on one row's registers, as a term on its columns.
fn on_columns(term: &Term, row: &Range<Register>) -> Option<Term> {
    let all = |terms: &[Term]| terms.iter().map(|term| on_columns(term, row)).collect::<Option<Vec<_>>>();
    match term {
        Term::Word(_) => Some(term.clone()),
        Term::Variable(register) => row.contains(register).then(|| Term::Variable(register - row.start)),
        Term::Apply(op, operands, signature, span) => Some(Term::Apply(*op, all(operands)?, *signature, *span)),
        Term::If(parts) => Some(Term::If(all(&parts[..])?.try_into().ok()?)),
        Term::Let(..) | Term::Element(..) | Term::Call(..) | Term::Compound(..) => None,
    }
}

fn may_read(term: &Term, row: &Range<Register>) -> bool {
    match term {
        Term::Word(_) => false,
        Term::Variable(register) => row.contains(register),
        Term::Apply(_, operands, ..) => operands.iter().any(|operand| may_read(operand, row)),
        _ => true,
    }
}

/// Solves `own op bound` for a column of the row, through sums, differences and absolute values of Ints.
fn isolate(own: Term, op: BinaryOp, bound: Term, row: &Range<Register>, bounds: &mut Vec<(usize, BinaryOp, Term)>) {
    let (own_op, operands, signature, span) = match own {
        Term::Variable(register) if row.contains(&register) => return bounds.push((register - row.start, op, bound)),
        Term::Apply(own_op, operands, signature, span) => (own_op, operands, signature, span),
        _ => return,
    };
    let apply = |op, a: &Term, b: &Term| Term::Apply(op, vec![a.clone(), b.clone()], signature, span);
    let flipped = if op == BinaryOp::Less { BinaryOp::Greater } else { BinaryOp::Less };
    let mut solve = |inner: &Term, op, bound| isolate(inner.clone(), op, bound, row, bounds);
    match (own_op, &operands[..]) {
        (Op::Add, [inner, known] | [known, inner]) if !may_read(known, row) => {
            solve(inner, op, apply(Op::Subtract, &bound, known))
        }
        (Op::Subtract, [inner, known]) if !may_read(known, row) => solve(inner, op, apply(Op::Add, &bound, known)),
        (Op::Subtract, [known, inner]) if !may_read(known, row) => {
            solve(inner, flipped, apply(Op::Subtract, known, &bound))
        }
        (Op::Abs, [inner]) if op == BinaryOp::Less => {
            solve(inner, flipped, apply(Op::Subtract, &Term::Word(0), &bound));
            solve(inner, op, bound);
        }
        _ => {}
    }
}

impl Planner<'_, '_> {
    fn binding_of(&self, expr: &Expr) -> Option<Binding> {
        if let ExprKind::Local(slot) = expr.kind { self.bindings[slot].clone() } else { None }
    }

    fn is_known_earlier(&self, expr: &Expr) -> bool {
        self.level_of(&Survey::of(expr)).is_some_and(|level| level < self.depth())
    }

    /// Adds code that runs before the level is searched.
    fn prepare(&mut self, term: &Term) -> Register {
        let depth = self.depth();
        self.levels[depth].prepare.compute(term, &mut self.resources.memory.registers)
    }

    pub(super) fn find_keys(&mut self) {
        for place in 0..self.conditions.len() {
            let guards_hold = self.conditions[..place].iter().all(|earlier| earlier.hoisted_to.is_some());
            for (own, op, other) in readings(self.conditions[place].expr) {
                if op == BinaryOp::Equal {
                    self.find_key(own, other, guards_hold);
                }
            }
        }
    }

    /// Keys on `own == other`. A function is called early only if all that is written before it has been tested.
    fn find_key(&mut self, own: &Expr, other: &Expr, guards_hold: bool) -> Option<()> {
        let here = self.binding_of(own).filter(|binding| binding.level == self.depth());
        if let (Some(here), Some(known)) = (&here, self.binding_of(other)) {
            self.add_key(here, &known);
            return Some(());
        }
        if !self.is_known_earlier(other) || self.level_of(&Survey::of(own)).is_some_and(|level| level < self.depth()) {
            return None;
        }
        let level = &self.levels[self.depth()];
        let row = level.base..level.base + self.resources.memory.stores[level.store].width;
        let key = match (self.typer().term(own), self.typer().term(other)) {
            (Some(Typed(own, found)), Some(Typed(other, wanted)))
                if found == wanted && found != Type::Float && !is_boxed(found) =>
            {
                let part = match on_columns(&own, &row)? {
                    Term::Variable(column) => KeyPart::Word(column),
                    formula => KeyPart::Formula(formula),
                };
                (part, Probe::Word(self.prepare(&other)))
            }
            _ => {
                let survey = Survey::of(other);
                let part = self.hashed_part(&here?).filter(|_| guards_hold || !survey.calls)?;
                (part, Probe::Computed(self.loads(&survey), self.scope().expression(other)))
            }
        };
        self.key.push(key);
        Some(())
    }

    /// Bounds on one numeric column of the level in the making; two if there are.
    pub(super) fn find_range(&mut self) -> Access {
        let (level, mut bounds) = (&self.levels[self.depth()], Vec::new());
        let row = level.base..level.base + self.resources.memory.stores[level.store].width;
        for place in 0..self.conditions.len() {
            for (own, op, other) in readings(self.conditions[place].expr) {
                if op != BinaryOp::Equal
                    && self.is_known_earlier(other)
                    && let Some(Typed(own, found @ (Type::Int | Type::Float))) = self.typer().term(own)
                    && let Some(bound) = self.typer().of_type(other, found)
                {
                    isolate(own, op, bound, &row, &mut bounds);
                }
            }
        }
        let side =
            |column: usize, op| bounds.iter().find(|bound| bound.0 == column && bound.1 == op).map(|bound| &bound.2);
        let sides = |column: &usize| [side(*column, BinaryOp::Greater), side(*column, BinaryOp::Less)];
        let best = bounds.iter().rev().map(|bound| bound.0).max_by_key(|column| sides(column).iter().flatten().count());
        best.map_or(Access::Scan, |column| {
            let [low, high] = sides(&column).map(|bound| bound.map(|term| self.prepare(term)));
            Access::Range { column, low, high }
        })
    }

    /// Returns what it added to the tests of the level in the making, as one term.
    pub(super) fn hoist_conditions(&mut self) -> Result<Option<Term>, Hopeless> {
        let (depth, mut hoisted) = (self.depth(), Vec::new());
        for place in 0..self.conditions.len() {
            let condition = &self.conditions[place];
            if condition.hoisted_to.is_some() || self.level_of(&condition.survey) != Some(depth) {
                continue;
            }
            let expr = condition.expr;
            if self.compares_unlike_types(expr) {
                self.tally.wrong_types = true;
                return Err(Hopeless);
            }
            let Some(term) = self.typer().of_type(expr, Type::Bool) else { continue };
            if term == Term::Word(0) {
                self.tally.right_types = true;
                return Err(Hopeless);
            }
            self.levels[depth].tests.require(&term, &mut self.resources.memory.registers);
            self.conditions[place].hoisted_to = Some(depth);
            hoisted.push(term);
        }
        let all_hold = |later, first| Term::If(Box::new([first, later, Term::Word(0)]));
        Ok((!hoisted.is_empty()).then(|| hoisted.into_iter().rfold(Term::Word(1), all_hold)))
    }

    /// Whether this is `<` or its kin on values that it never compares.
    fn compares_unlike_types(&mut self, expr: &Expr) -> bool {
        let mut family = |side: &Expr| {
            let direct = self.binding_of(side).filter(|binding| binding.path.is_empty());
            let found =
                direct.map(|binding| self.type_of(&binding.source)).or_else(|| Some(self.typer().term(side)?.1))?;
            Some(if found == Type::Float { Type::Int } else { found })
        };
        let Some(&(left, BinaryOp::Less | BinaryOp::Greater, right)) = readings(expr).first() else { return false };
        let ordered = |found| matches!(found, Type::Int | Type::String | Type::Tuple | Type::List);
        family(left).zip(family(right)).is_some_and(|(left, right)| left != right || !ordered(left))
    }
}
