//! Solves a condition's comparisons for the range in which a field must lie.
//!
//! The range is worked out in Floats and widened past any rounding. It only narrows a search: the condition decides.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Filter, Literal, Pattern, PatternKind, Program, Slot};

use crate::compile::{Compiler, Val};
use crate::ir::{Op, Operand};
use crate::survey::{Facts, Survey};
use crate::vm::Tag;
use crate::vm::object::{FLOAT, INT};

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
    operands: Vec<Expr>,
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

/// What is added to the numbers of a column with this tag to make coordinates. Ints are moved to where Floats are
/// evenly spaced, so that their bits sort as an Int's do.
fn origin(tag: Tag) -> f64 {
    if tag == FLOAT { 0.0 } else { (3u64 << 51) as f64 }
}

/// The coordinate of a word in a column with this tag.
pub(super) fn coordinate(tag: Tag, word: i64) -> f64 {
    origin(tag) + if tag == FLOAT { f64::from_bits(word as u64) } else { word as f64 }
}

pub(super) fn float(number: f64) -> Operand {
    (number.to_bits() as i64).into()
}

/// A number as a Float, and any other value as a NaN, which bounds nothing.
fn write_number(code: &mut Compiler, value: &Val) -> Operand {
    let [tag, word] = code.boxed(value);
    let (is_int, is_float) = (code.apply(Op::Eq, tag, INT), code.apply(Op::Eq, tag, FLOAT));
    let (converted, otherwise) = (code.apply(Op::ToFloat, word, 0), code.select(is_float, word, float(f64::NAN)));
    code.select(is_int, converted, otherwise)
}

impl Constraint {
    /// Whether it bounds the field from below, and from above.
    pub fn sides(&self) -> [bool; 2] {
        self.steps.iter().fold([false; 2], |[low, high], step| match step {
            Step::Compared { is_upper } => [!is_upper, *is_upper],
            Step::Plus | Step::Minus => [low, high],
            Step::SubtractedFrom => [high, low],
            Step::Absolute | Step::Square => [high, high],
            Step::Root | Step::Part => [false, high],
        })
    }

    /// Narrows the least and the greatest coordinate that the field may have, in a column with this tag.
    pub fn write_narrowing(&self, code: &mut Compiler, tag: Tag, ends: &mut [Operand; 2]) -> Option<()> {
        let (mut operands, mut range) = (self.operands.iter(), [None; 2]);
        for step in &self.steps {
            let has_operand = matches!(step, Step::Compared { .. } | Step::Plus | Step::Minus | Step::SubtractedFrom);
            let known = if has_operand { code.expression(operands.next()?)? } else { Val::int(0) };
            let (known, [low, high]) = (write_number(code, &known), range);
            let size = high.map(|high| code.apply(Op::And, high, i64::MAX));
            let mut each =
                |op, ends: [Option<Operand>; 2], operand| ends.map(|end| Some(code.apply(op, end?, operand)));
            range = match step {
                Step::Compared { is_upper } => [!is_upper, *is_upper].map(|is_bound| is_bound.then_some(known)),
                Step::Plus => each(Op::FloatSub, range, known),
                Step::Minus => each(Op::FloatAdd, range, known),
                Step::SubtractedFrom => [high, low].map(|end| Some(code.apply(Op::FloatSub, known, end?))),
                Step::Absolute | Step::Square => {
                    let reach = if *step == Step::Square { each(Op::Sqrt, [None, size], known)[1] } else { high };
                    [reach.map(|reach| code.apply(Op::Xor, reach, i64::MIN)), reach]
                }
                Step::Root => [None, high.map(|high| code.apply(Op::FloatMul, high, high))],
                Step::Part => [None, high],
            };
            for (end, outward) in range.iter_mut().zip([Op::FloatSub, Op::FloatAdd]) {
                *end = end.map(|end| {
                    let sizes = [end, known].map(|number| code.apply(Op::And, number, i64::MAX));
                    let size = code.apply(Op::FloatAdd, sizes[0], sizes[1]);
                    let slack = code.apply(Op::FloatMul, size, float(1e-12));
                    let slack = code.apply(Op::FloatAdd, slack, float(1e-150));
                    code.apply(outward, end, slack)
                });
            }
        }
        for (side, end) in range.into_iter().enumerate().filter_map(|(side, end)| Some((side, end?))) {
            let (old, new) = (ends[side], code.apply(Op::FloatAdd, end, float(origin(tag))));
            let is_narrower =
                if side == 0 { code.apply(Op::FloatLt, old, new) } else { code.apply(Op::FloatLt, new, old) };
            ends[side] = code.select(is_narrower, new, old);
        }
        Some(())
    }
}
