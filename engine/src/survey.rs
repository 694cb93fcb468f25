//! What a piece of a program mentions, and what it costs.

use language::ir::{BinaryOp, Builtin, Expr, ExprKind, Item, Pattern, PatternKind, Program, Slot};
use language::value::with_stack;

use crate::cost;

/// A function with no more nodes, those of its callees included, is written out where it is called.
const SMALL: u64 = 80;

/// What is known of each function of a program.
pub(crate) struct Facts {
    surveys: Vec<Survey>,
    /// Its nodes with those of its callees, and whether any has a loop. `None` if it may recurse or call a kernel.
    totals: Vec<Option<(u64, bool)>>,
}

impl Facts {
    pub fn of(program: &Program) -> Self {
        let surveys: Vec<_> = program.functions.iter().map(|function| Survey::of(&function.body.expr)).collect();
        let (mut seen, mut facts) = (vec![false; surveys.len()], Self { totals: vec![None; surveys.len()], surveys });
        (0..seen.len()).for_each(|function| facts.visit(function, &mut seen));
        facts
    }

    /// A function that is met again on the way has no total yet, and so neither do its callers.
    fn visit(&mut self, function: usize, seen: &mut [bool]) {
        if !std::mem::replace(&mut seen[function], true) {
            self.surveys[function]
                .callees
                .clone()
                .into_iter()
                .for_each(|callee| with_stack(|| self.visit(callee, seen)));
            self.totals[function] = self.total(&self.surveys[function]);
        }
    }

    fn total(&self, survey: &Survey) -> Option<(u64, bool)> {
        let own = (!survey.calls_kernel).then_some((survey.nodes, survey.has_items))?;
        let add = |all: (u64, bool), callee: &usize| {
            self.totals[*callee].map(|it| (all.0.saturating_add(it.0), all.1 || it.1))
        };
        survey.callees.iter().try_fold(own, add)
    }

    pub fn cost(&self, function: usize) -> u64 {
        self.surveys[function].cost()
    }

    pub fn is_small(&self, function: usize) -> bool {
        self.totals[function].is_some_and(|(nodes, _)| nodes <= SMALL)
    }

    /// Whether code has no loop and calls no kernel, so that it may be evaluated early, or in vain.
    pub fn is_plain(&self, survey: &Survey) -> bool {
        self.total(survey).is_some_and(|(nodes, has_items)| !has_items && nodes <= 100 * SMALL)
    }
}

#[derive(Default)]
pub(crate) struct Survey {
    /// The slots read, some of them more than once.
    pub reads: Vec<Slot>,
    /// Those of the reads that only look into a list, and keep no hold on its header.
    glances: Vec<Slot>,
    /// The functions that it calls, and whether it calls a kernel.
    callees: Vec<usize>,
    calls_kernel: bool,
    /// Whether it has a `for` or a spread.
    has_items: bool,
    nodes: u64,
}

impl Survey {
    pub fn of(expr: &Expr) -> Self {
        let mut survey = Self::default();
        survey.expression(expr);
        survey
    }

    pub fn of_items(items: &[Item]) -> Self {
        let mut survey = Self::default();
        survey.items(items);
        survey
    }

    /// The work of one evaluation, leaving out calls and loops.
    pub fn cost(&self) -> u64 {
        cost::of_nodes(self.nodes)
    }

    /// The work of each element of a `for`.
    pub fn cost_of_turn(filter: Option<&Expr>, body: &[Item]) -> u64 {
        Self::of_items(body).cost() + filter.map_or(0, |filter| Self::of(filter).cost())
    }

    /// Whether a variable's value may live on as it is.
    pub fn may_keep(&self, slot: Slot) -> bool {
        let count = |slots: &[Slot]| slots.iter().filter(|read| **read == slot).count();
        count(&self.reads) > count(&self.glances)
    }

    fn glance(&mut self, expr: &Expr) {
        if let ExprKind::Local(slot) = expr.kind {
            self.glances.push(slot);
        }
    }

    fn expression(&mut self, expr: &Expr) {
        self.nodes += 1;
        match &expr.kind {
            ExprKind::Binary(BinaryOp::Concat | BinaryOp::Index, a, b) => {
                [a, b].into_iter().for_each(|it| self.glance(it))
            }
            ExprKind::Builtin(Builtin::Length | Builtin::Sum | Builtin::Contains, all) => self.glance(&all[0]),
            _ => {}
        }
        self.calls_kernel |= matches!(expr.kind, ExprKind::Extern(..));
        if let ExprKind::Call(function, _) = expr.kind {
            self.callees.push(function);
        }
        with_stack(|| match &expr.kind {
            ExprKind::Literal(_) | ExprKind::Constant(_) => {}
            ExprKind::Local(slot) => self.reads.push(*slot),
            ExprKind::Rule(_, captured) => self.reads.extend(captured),
            ExprKind::List(items) | ExprKind::Solution(items) => self.items(items),
            ExprKind::Unary(_, inner) | ExprKind::InstanceOf(inner, _) | ExprKind::Try(inner) => self.expression(inner),
            ExprKind::Binary(_, a, b) | ExprKind::And(a, b) | ExprKind::Or(a, b) => self.all([&**a, b]),
            ExprKind::If(a, b, c) => self.all([&**a, b, c]),
            ExprKind::Let(pattern, value, body) => {
                self.pattern(pattern);
                self.all([&**value, body]);
            }
            ExprKind::Tuple(all) | ExprKind::Call(_, all) | ExprKind::Builtin(_, all) | ExprKind::Extern(_, all) => {
                self.all(all);
            }
        });
    }

    fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) {
        exprs.into_iter().for_each(|expr| self.expression(expr));
    }

    fn items(&mut self, items: &[Item]) {
        for item in items {
            self.has_items |= matches!(item, Item::For { .. } | Item::Spread(_));
            self.nodes += 2;
            if let Item::For { source, .. } | Item::Spread(source) = item {
                self.glance(source);
            }
            with_stack(|| match item {
                Item::One(expr) | Item::Spread(expr) => self.expression(expr),
                Item::For { pattern, source, filter, body } => {
                    self.pattern(pattern);
                    self.all([source].into_iter().chain(filter));
                    self.items(body);
                }
                Item::If { condition, then, otherwise } => {
                    self.expression(condition);
                    self.items(then);
                    self.items(otherwise);
                }
                Item::Let { pattern, value, body } => {
                    self.pattern(pattern);
                    self.expression(value);
                    self.items(body);
                }
            });
        }
    }

    /// Counts the variables of a pattern as read, since a repeated one is.
    pub fn pattern(&mut self, pattern: &Pattern) {
        let (inner, slots): (&[Pattern], &[Slot]) = match &pattern.kind {
            PatternKind::Literal(_) | PatternKind::Constant(_) => return,
            PatternKind::Bind(slot, _) => (&[], slot.as_slice()),
            PatternKind::Local(slot) => (&[], std::slice::from_ref(slot)),
            PatternKind::Tuple(fields) => (fields, &[]),
            PatternKind::List(first, others) => (first, others.as_slice()),
            PatternKind::Solution(reactants) => (&reactants.patterns, &reactants.rests),
        };
        self.reads.extend(slots);
        with_stack(|| inner.iter().for_each(|pattern| self.pattern(pattern)));
    }
}
