//! Solves a condition's comparisons for the range in which a field must lie.
//!
//! The range is worked out in Floats and widened past any rounding. It only narrows a search: the condition decides.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Filter, Literal, Pattern, PatternKind, Program, Slot};

use super::range_index::Bounds;
use crate::shape::ordered_bits;
use crate::survey::{Facts, Survey};
use crate::vm::object::{FLOAT, INT};
use crate::vm::{Cell, Tag};

/// One operation on the way from a comparison's side down to a field. The first four have an operand that is known.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    /// The side is at most, or at least, the operand.
    Compared {
        is_upper: bool,
    },
    Plus,
    Minus,
    SubtractedFrom,
    Absolute,
    Square,
    Root,
    /// Part of a sum whose other part is not negative, or of a maximum.
    Part,
}

#[derive(Clone)]
pub(super) struct Constraint {
    pub slot: Slot,
    /// Its place among the rule's conjuncts.
    pub conjunct: usize,
    steps: Vec<Step>,
    /// The operands of the steps that have one.
    pub operands: Vec<Expr>,
}

/// An expression of plain arithmetic, with its `let`s and calls written out. `None` if it is anything else, or large.
fn expand(expr: &Expr, scope: &[(Slot, Expr)], program: &Program, budget: &mut u64) -> Option<Expr> {
    *budget = budget.checked_sub(1)?;
    let mut each = |inner: &Expr| expand(inner, scope, program, budget);
    let name = |pattern: &Pattern| if let PatternKind::Bind(slot, Filter::Any) = pattern.kind { slot } else { None };
    let kind = match &expr.kind {
        ExprKind::Local(slot) if let Some((_, value)) = scope.iter().find(|(bound, _)| bound == slot) => {
            *budget = budget.checked_sub(Survey::of(value).cost())?;
            return Some(value.clone());
        }
        ExprKind::Literal(_) | ExprKind::Local(_) | ExprKind::Constant(_) => expr.kind.clone(),
        ExprKind::Unary(op, a) => ExprKind::Unary(*op, each(a)?.into()),
        ExprKind::Binary(op, a, b) => ExprKind::Binary(*op, each(a)?.into(), each(b)?.into()),
        ExprKind::And(a, b) => ExprKind::And(each(a)?.into(), each(b)?.into()),
        ExprKind::Builtin(builtin, all) => ExprKind::Builtin(*builtin, all.iter().map(each).collect::<Option<_>>()?),
        ExprKind::Let(pattern, value, body) => {
            let scope = [scope, &[(name(pattern)?, each(value)?)]].concat();
            return expand(body, &scope, program, budget);
        }
        ExprKind::Call(function, arguments) => {
            let function = &program.functions[*function];
            let bound =
                function.parameters.iter().zip(arguments).map(|(it, argument)| Some((name(it)?, each(argument)?)));
            return expand(&function.body.expr, &bound.collect::<Option<Vec<_>>>()?, program, budget);
        }
        _ => return None,
    };
    Some(Expr { kind, span: expr.span })
}

fn is_same(a: &Expr, b: &Expr) -> bool {
    match (&a.kind, &b.kind) {
        (ExprKind::Local(a), ExprKind::Local(b)) | (ExprKind::Constant(a), ExprKind::Constant(b)) => a == b,
        (ExprKind::Literal(a), ExprKind::Literal(b)) => a == b,
        (ExprKind::Binary(op, a, b), ExprKind::Binary(other, x, y)) => op == other && is_same(a, x) && is_same(b, y),
        _ => false,
    }
}

/// What an expression squares.
fn squared(expr: &Expr) -> Option<&Expr> {
    let is_two = |it: &Expr| matches!(it.kind, ExprKind::Literal(Literal::Int(2) | Literal::Float(2.0)));
    match &expr.kind {
        ExprKind::Binary(BinaryOp::Multiply, a, b) if is_same(a, b) => Some(a),
        ExprKind::Builtin(Builtin::Pow, operands) if is_two(&operands[1]) => Some(&operands[0]),
        _ => None,
    }
}

fn is_never_negative(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Binary(BinaryOp::Add, a, b) => is_never_negative(a) && is_never_negative(b),
        ExprKind::Builtin(Builtin::Abs | Builtin::Sqrt, _) => true,
        _ => squared(expr).is_some(),
    }
}

struct Solver<'s> {
    is_known: &'s dyn Fn(Slot) -> bool,
    found: Vec<Constraint>,
}

impl Solver<'_> {
    fn knows(&self, expr: &Expr) -> bool {
        Survey::of(expr).reads.iter().all(|slot| (self.is_known)(*slot))
    }

    fn comparisons(&mut self, expr: &Expr, conjunct: usize) {
        use BinaryOp::{Greater, GreaterOrEqual, Less, LessOrEqual};
        let (small, large) = match &expr.kind {
            ExprKind::And(a, b) => return [a, b].into_iter().for_each(|part| self.comparisons(part, conjunct)),
            ExprKind::Binary(Less | LessOrEqual, a, b) | ExprKind::Binary(Greater | GreaterOrEqual, b, a) => (a, b),
            _ => return,
        };
        let empty = Constraint { slot: 0, conjunct, steps: Vec::new(), operands: Vec::new() };
        self.descend(small, &empty, Step::Compared { is_upper: true }, Some(large));
        self.descend(large, &empty, Step::Compared { is_upper: false }, Some(small));
    }

    fn descend(&mut self, expr: &Expr, so_far: &Constraint, step: Step, operand: Option<&Expr>) {
        if self.knows(expr) || operand.is_some_and(|operand| !self.knows(operand)) {
            return;
        }
        let mut here = so_far.clone();
        here.steps.push(step);
        here.operands.extend(operand.cloned());
        match &expr.kind {
            ExprKind::Local(slot) if here.sides() != [false; 2] => self.found.push(Constraint { slot: *slot, ..here }),
            _ if let Some(inner) = squared(expr) => self.descend(inner, &here, Step::Square, None),
            ExprKind::Binary(BinaryOp::Add, a, b) => {
                for (own, other) in [(a, b), (b, a)] {
                    match self.knows(other) {
                        true => self.descend(own, &here, Step::Plus, Some(other)),
                        false if is_never_negative(other) => self.descend(own, &here, Step::Part, None),
                        false => {}
                    }
                }
            }
            ExprKind::Binary(BinaryOp::Subtract, a, b) => {
                self.descend(a, &here, Step::Minus, Some(b));
                self.descend(b, &here, Step::SubtractedFrom, Some(a));
            }
            ExprKind::Builtin(Builtin::Abs, inner) => self.descend(&inner[0], &here, Step::Absolute, None),
            ExprKind::Builtin(Builtin::Sqrt, inner) => self.descend(&inner[0], &here, Step::Root, None),
            ExprKind::Builtin(Builtin::Max, all) if all.len() > 1 => {
                all.iter().for_each(|part| self.descend(part, &here, Step::Part, None));
            }
            _ => {}
        }
    }
}

/// What a conjunct says of variables that are not known yet.
pub(super) fn constraints(
    conjunct: (usize, &Expr),
    program: &Program,
    facts: &Facts,
    is_known: &dyn Fn(Slot) -> bool,
) -> Vec<Constraint> {
    let mut solver = Solver { is_known, found: Vec::new() };
    if facts.is_plain(&Survey::of(conjunct.1))
        && let Some(expr) = expand(conjunct.1, &[], program, &mut 200)
    {
        solver.comparisons(&expr, conjunct.0);
    }
    solver.found
}

/// A number of a column with this tag, as a coordinate.
pub(super) fn coordinate(tag: Tag, word: i64) -> u64 {
    (if tag == FLOAT { ordered_bits(f64::from_bits(word as u64)) } else { word } ^ i64::MIN) as u64
}

impl Constraint {
    /// Whether it bounds the field from below, and from above.
    pub fn sides(&self) -> [bool; 2] {
        let ones = vec![Cell::int(1); self.operands.len()];
        self.range(&mut ones.into_iter()).map(f64::is_finite)
    }

    /// The least and the greatest that the field may be, given the operands' values.
    fn range(&self, operands: &mut impl Iterator<Item = Cell>) -> [f64; 2] {
        const ALL: [f64; 2] = [f64::NEG_INFINITY, f64::INFINITY];
        let ([mut low, mut high], mut are_numbers) = (ALL, true);
        for step in &self.steps {
            let has_operand = matches!(step, Step::Compared { .. } | Step::Plus | Step::Minus | Step::SubtractedFrom);
            let known = match if has_operand { operands.next() } else { Some(Cell::int(0)) } {
                Some(Cell { tag: INT, word }) => word as f64,
                Some(cell @ Cell { tag: FLOAT, .. }) => cell.float(),
                _ => f64::NAN,
            };
            are_numbers &= known.is_finite();
            [low, high] = match step {
                Step::Compared { is_upper: true } => [low, known],
                Step::Compared { is_upper: false } => [known, high],
                Step::Plus => [low - known, high - known],
                Step::Minus => [low + known, high + known],
                Step::SubtractedFrom => [known - high, known - low],
                Step::Absolute => [-high, high],
                Step::Square => [-high.abs().sqrt(), high.abs().sqrt()],
                Step::Root => [ALL[0], high * high],
                Step::Part => [ALL[0], high],
            };
            let slack = |end: f64| 1e-12 * (end.abs().min(f64::MAX) + known.abs()) + 1e-150;
            [low, high] = [low - slack(low), high + slack(high)];
        }
        if are_numbers && !low.is_nan() && !high.is_nan() { [low, high] } else { ALL }
    }

    /// Narrows one axis of a box, whose column has this tag.
    pub fn narrow(&self, bounds: &mut Bounds, axis: usize, tag: Tag, operands: &mut impl Iterator<Item = Cell>) {
        let [low, high] = self.range(operands);
        let [low, high] =
            if tag == FLOAT { [low, high].map(|end| end.to_bits() as i64) } else { [low as i64, high as i64] };
        bounds.low[axis] = bounds.low[axis].max(coordinate(tag, low));
        bounds.high[axis] = bounds.high[axis].min(coordinate(tag, high));
    }
}
