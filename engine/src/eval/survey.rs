//! What a piece of a program mentions, and what it costs.

use language::ir::{Expr, ExprKind, Item, Pattern, PatternKind, Slot};
use language::value::with_stack;

#[derive(Default)]
pub(crate) struct Survey {
    /// The slots read, some of them more than once.
    pub reads: Vec<Slot>,
    /// Whether it calls a function or a kernel, and so may never end.
    pub calls: bool,
    /// Whether it builds a list or a solution.
    pub has_items: bool,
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
        1 + self.nodes / 2
    }

    /// The work of each element of a `for`.
    pub fn cost_of_turn(filter: Option<&Expr>, body: &[Item]) -> u64 {
        2 * Self::of_items(body).cost() + filter.map_or(0, |filter| 3 * Self::of(filter).cost())
    }

    fn expression(&mut self, expr: &Expr) {
        self.nodes += 1;
        self.calls |= matches!(expr.kind, ExprKind::Call(..) | ExprKind::Extern(..));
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
        self.has_items = true;
        for item in items {
            self.nodes += 8;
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
