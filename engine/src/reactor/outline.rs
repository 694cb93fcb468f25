//! What can be said of a rule before the types of its reactants are known.

use std::cmp::Ordering;

use language::ir::{BinaryOp, Expr, ExprKind, Filter, Item, Pattern, PatternKind, RuleDef, Slot};
use language::value::{Type, with_stack};

use crate::analysis::most_products;
use crate::survey::Survey;
use crate::vm::{Head, Layout};

pub(super) struct Outline<'p> {
    pub rule: &'p RuleDef,
    /// For each reactant, the product that gives it back unchanged.
    returned_by: Vec<Option<usize>>,
    /// The most that the rule can make, against what it takes.
    pub growth: Ordering,
    /// Whether a match may give back just what it took, and so be no reaction.
    pub may_restore: bool,
    /// The operands of the condition's outermost `&&`s, from left to right, each with the rule's variables that it reads.
    pub conjuncts: Vec<(&'p Expr, Vec<Slot>)>,
    /// How often each slot occurs among the reactants and the captured values.
    mentions: Vec<usize>,
}

impl<'p> Outline<'p> {
    pub fn of(rule: &'p RuleDef) -> Self {
        let (patterns, mut returned_by, mut survey) = (&rule.reactants.patterns, Vec::new(), Survey::default());
        for pattern in patterns {
            let gives_back = |(place, item): (usize, &Item)| {
                matches!(item, Item::One(expr) if rebuilds(expr, pattern)) && !returned_by.contains(&Some(place))
            };
            returned_by.push(rule.products.iter().enumerate().position(gives_back));
            survey.pattern(pattern);
        }
        let mut mentions = vec![0; rule.slots];
        let own = rule.captures.iter().chain(&rule.reactants.rests).chain(&rule.this);
        survey.reads.iter().chain(own).for_each(|slot| mentions[*slot] += 1);
        let (mut conjuncts, mut later) = (Vec::new(), Vec::from_iter(&rule.condition));
        while let Some(expr) = later.pop() {
            match &expr.kind {
                ExprKind::And(left, right) => later.extend([&**right, left]),
                _ => conjuncts
                    .push((expr, Survey::of(expr).reads.into_iter().filter(|slot| mentions[*slot] > 0).collect())),
            }
        }
        let takes = patterns.len() + usize::from(rule.one_shot);
        let growth = most_products(&rule.products).map_or(Ordering::Greater, |most| most.cmp(&takes));
        let may_restore = !rule.one_shot
            && growth.is_ge()
            && rule.products.iter().filter(|item| matches!(item, Item::One(_))).count() <= takes
            && patterns.iter().all(|pattern| may_make(&rule.products, pattern));
        Self { rule, returned_by, growth, may_restore, conjuncts, mentions }
    }

    /// The rule itself is the last participant.
    pub fn pattern(&self, position: usize) -> Option<&'p Pattern> {
        self.rule.reactants.patterns.get(position)
    }

    pub fn consumes(&self, position: usize) -> bool {
        self.returned_by.get(position).map_or(self.rule.one_shot, Option::is_none)
    }

    /// The products that have to be made.
    pub fn new_products(&self) -> impl Iterator<Item = &'p Item> {
        let is_new = |(place, _): &(usize, _)| !self.returned_by.contains(&Some(*place));
        self.rule.products.iter().enumerate().filter(is_new).map(|(_, item)| item)
    }

    /// A participant's pattern for each column, if it takes molecules of this layout apart.
    pub fn parts(&self, position: usize, layout: &Layout) -> Option<Vec<Pattern>> {
        let Some(pattern) = self.pattern(position) else {
            let variable =
                |slot: &Slot| Pattern { kind: PatternKind::Bind(Some(*slot), Filter::Any), span: self.rule.span };
            return Some(self.rule.captures.iter().map(variable).collect());
        };
        let parts = layout.shape.parts(pattern).filter(|_| !matches!(layout.head, Head::Rule(_)))?;
        Some(parts[parts.len() - layout.width()..].to_vec())
    }

    /// The variables that a participant binds before any solution in it is searched.
    pub fn binds(&self, position: usize) -> Vec<Slot> {
        let mut slots = Vec::new();
        match self.pattern(position) {
            Some(pattern) => variables(pattern, &mut slots),
            None => slots.extend(self.rule.captures.iter().chain(&self.rule.this)),
        }
        slots
    }

    /// Whether a product may hold the very value that a reactant has in a column.
    pub fn may_keep(&self, layout: &Layout, column: usize) -> bool {
        let is_kept = |part: &Pattern| match part.kind {
            PatternKind::Bind(Some(slot), _) => {
                self.mentions[slot] > 1
                    || self.new_products().any(|it| Survey::of_items(std::slice::from_ref(it)).may_keep(slot))
            }
            PatternKind::Bind(None, _) | PatternKind::List(..) => false,
            _ => true,
        };
        let mut patterns = self.rule.reactants.patterns.iter().enumerate().filter(|(_, it)| layout.admits(it));
        patterns.any(|(position, _)| self.parts(position, layout).is_none_or(|parts| is_kept(&parts[column])))
    }

    /// Whether the value in a column can decide if the rule reacts.
    pub fn tests(&self, layout: &Layout, column: usize) -> bool {
        let is_free = |pattern: &Pattern| match pattern.kind {
            PatternKind::Bind(_, Filter::Named(_)) => false,
            PatternKind::Bind(None, _) => true,
            PatternKind::Bind(Some(slot), _) => {
                self.mentions[slot] == 1 && self.conjuncts.iter().all(|(_, reads)| !reads.contains(&slot))
            }
            _ => false,
        };
        self.rule.reactants.patterns.iter().enumerate().filter(|(_, it)| layout.admits(it)).any(|(position, whole)| {
            self.may_restore || !self.parts(position, layout).map_or(is_free(whole), |parts| is_free(&parts[column]))
        })
    }
}

/// The variables of a pattern, but for those inside solutions.
pub(super) fn variables(pattern: &Pattern, slots: &mut Vec<Slot>) {
    let (parts, own): (&[Pattern], _) = match &pattern.kind {
        PatternKind::Bind(slot, _) => (&[], *slot),
        PatternKind::Local(slot) => (&[], Some(*slot)),
        PatternKind::Tuple(parts) => (parts, None),
        PatternKind::List(parts, others) => (parts, *others),
        _ => return,
    };
    slots.extend(own);
    with_stack(|| parts.iter().for_each(|part| variables(part, slots)));
}

/// Whether an expression is always the molecule that a pattern matched.
fn rebuilds(expr: &Expr, pattern: &Pattern) -> bool {
    match (&expr.kind, &pattern.kind) {
        (ExprKind::Local(read), PatternKind::Bind(Some(slot), _) | PatternKind::Local(slot)) => read == slot,
        (ExprKind::Literal(made), PatternKind::Literal(taken)) => made == taken,
        (ExprKind::Constant(made), PatternKind::Constant(taken)) => made == taken,
        (ExprKind::Tuple(fields), PatternKind::Tuple(parts)) => {
            fields.len() == parts.len() && fields.iter().zip(parts).all(|(field, part)| rebuilds(field, part))
        }
        _ => false,
    }
}

/// False only if no molecule of these items matches.
fn may_make(items: &[Item], pattern: &Pattern) -> bool {
    let may_be = |item: &Item| match item {
        Item::One(expr) => may_give(expr, pattern),
        Item::Spread(_) => true,
        Item::For { body, .. } | Item::Let { body, .. } => may_make(body, pattern),
        Item::If { then, otherwise, .. } => may_make(then, pattern) || may_make(otherwise, pattern),
    };
    with_stack(|| items.iter().any(may_be))
}

fn may_give(expr: &Expr, pattern: &Pattern) -> bool {
    match (&expr.kind, &pattern.kind) {
        (ExprKind::Tuple(fields), PatternKind::Tuple(parts)) => {
            fields.len() == parts.len() && may_give(&fields[0], &parts[0])
        }
        (ExprKind::Tuple(_), PatternKind::Bind(_, filter)) => filter.admits(Type::Tuple),
        (ExprKind::Literal(made), PatternKind::Literal(taken)) => made.to_value() == taken.to_value(),
        (ExprKind::Binary(op, ..), PatternKind::Tuple(_)) => *op == BinaryOp::Index,
        (ExprKind::Tuple(_), PatternKind::Literal(_)) | (ExprKind::Literal(_), PatternKind::Tuple(_)) => false,
        _ => true,
    }
}
