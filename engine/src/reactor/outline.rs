//! What can be said of a rule before the types of its reactants are known.

use std::cmp::Ordering;

use language::ir::{Expr, ExprKind, Item, Pattern, PatternKind, RuleDef};

use crate::analysis::most_products;

pub(super) struct Outline {
    /// For each reactant, the product that gives it back unchanged.
    pub returned_by: Vec<Option<usize>>,
    /// The most that the rule can make, against what it takes.
    pub growth: Ordering,
}

impl Outline {
    pub fn of(rule: &RuleDef) -> Self {
        let mut returned_by = Vec::new();
        for pattern in &rule.reactants.patterns {
            let gives_back = |(place, item): (usize, &Item)| {
                matches!(item, Item::One(expr) if rebuilds(expr, pattern)) && !returned_by.contains(&Some(place))
            };
            returned_by.push(rule.products.iter().enumerate().position(gives_back));
        }
        let takes = rule.reactants.patterns.len() + usize::from(rule.one_shot);
        Self { returned_by, growth: most_products(&rule.products).map_or(Ordering::Greater, |most| most.cmp(&takes)) }
    }

    /// The products that have to be made.
    pub fn new_products(&self, rule: &RuleDef) -> Vec<Item> {
        let new = (0..rule.products.len()).filter(|place| !self.returned_by.contains(&Some(*place)));
        new.map(|place| rule.products[place].clone()).collect()
    }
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

/// The operands of a condition's outermost `&&`s, from left to right.
pub(super) fn conjuncts(rule: &RuleDef) -> Vec<&Expr> {
    let (mut found, mut later) = (Vec::new(), Vec::from_iter(&rule.condition));
    while let Some(expr) = later.pop() {
        match &expr.kind {
            ExprKind::And(left, right) => later.extend([&**right, left]),
            _ => found.push(expr),
        }
    }
    found
}
