//! What a pattern's form alone tells.

use language::ir::{Expr, ExprKind, Filter, Item, Pattern, PatternKind, RuleDef, Slot};
use language::value::Type;

use crate::shape::TYPES;

/// Tuple fields, from the molecule inwards.
pub(super) type Path = Vec<usize>;

/// The variables that a pattern binds through tuples alone, each with its place.
pub(super) fn variables(pattern: &Pattern) -> Vec<(Slot, Path)> {
    match &pattern.kind {
        PatternKind::Bind(Some(slot), _) => vec![(*slot, Path::new())],
        PatternKind::Tuple(fields) => (fields.iter().enumerate())
            .flat_map(|(place, field)| {
                variables(field).into_iter().map(move |(slot, path)| (slot, [&[place], &path[..]].concat()))
            })
            .collect(),
        _ => Vec::new(),
    }
}

/// True only if both certainly match the same molecules.
pub(super) fn alike(a: &Pattern, b: &Pattern) -> bool {
    same_form(a, b) && !repeat_a_variable([a]) && !repeat_a_variable([b])
}

pub(super) fn repeat_a_variable<'a>(patterns: impl IntoIterator<Item = &'a Pattern>) -> bool {
    let mut seen = std::collections::BTreeSet::new();
    !patterns.into_iter().flat_map(variables).all(|(slot, _)| seen.insert(slot))
}

fn same_form(a: &Pattern, b: &Pattern) -> bool {
    match (&a.kind, &b.kind) {
        (PatternKind::Bind(_, a), PatternKind::Bind(_, b)) => a == b,
        (PatternKind::Literal(a), PatternKind::Literal(b)) => a == b,
        (PatternKind::Constant(a), PatternKind::Constant(b)) => a == b,
        (PatternKind::Tuple(a), PatternKind::Tuple(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_form(a, b))
        }
        _ => false,
    }
}

/// False only if no molecule matches both.
pub(super) fn may_overlap(a: &Pattern, b: &Pattern) -> bool {
    match (&a.kind, &b.kind) {
        (PatternKind::Literal(a), PatternKind::Literal(b)) => a == b,
        (PatternKind::Tuple(a), PatternKind::Tuple(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| may_overlap(a, b))
        }
        (PatternKind::Bind(_, Filter::Named(a)), PatternKind::Bind(_, Filter::Named(b))) => a == b,
        _ => TYPES.iter().any(|&found| admits(a, found) && admits(b, found)),
    }
}

pub(super) fn may_match_rule(pattern: &Pattern) -> bool {
    admits(pattern, Type::Rule)
}

pub(super) fn admits(pattern: &Pattern, found: Type) -> bool {
    match &pattern.kind {
        PatternKind::Bind(_, filter) => filter.admits(found),
        PatternKind::Literal(literal) => literal.to_value().type_of() == found,
        PatternKind::Constant(_) | PatternKind::Local(_) => true,
        PatternKind::Tuple(_) => found == Type::Tuple,
        PatternKind::List(..) => found == Type::List,
        PatternKind::Solution(_) => found == Type::Solution,
    }
}

/// For each reactant, whether the rule merely consults it while it consumes molecules of another kind.
pub(super) fn only_read(rule: &RuleDef) -> Vec<bool> {
    let patterns = &rule.reactants.patterns;
    let read = |(place, pattern): (usize, &Pattern)| {
        !rule.one_shot
            && patterns.len() > 1
            && gives_back(&rule.products, pattern)
            && patterns.iter().enumerate().all(|(other, rival)| other == place || !may_overlap(pattern, rival))
    };
    patterns.iter().enumerate().map(read).collect()
}

pub(super) fn gives_back(items: &[Item], pattern: &Pattern) -> bool {
    items.iter().any(|item| match item {
        Item::One(expr) => rebuilds(expr, pattern),
        Item::If { then, otherwise, .. } => gives_back(then, pattern) || gives_back(otherwise, pattern),
        Item::Let { body, .. } => gives_back(body, pattern),
        Item::Spread(_) | Item::For { .. } => false,
    })
}

fn rebuilds(expr: &Expr, pattern: &Pattern) -> bool {
    match (&expr.kind, &pattern.kind) {
        (ExprKind::Local(used), PatternKind::Bind(Some(bound), _)) => used == bound,
        (ExprKind::Literal(a), PatternKind::Literal(b)) => a == b,
        (ExprKind::Constant(a), PatternKind::Constant(b)) => a == b,
        (ExprKind::Tuple(exprs), PatternKind::Tuple(patterns)) => {
            exprs.len() == patterns.len() && exprs.iter().zip(patterns).all(|(expr, field)| rebuilds(expr, field))
        }
        (ExprKind::If(_, then, otherwise), _) => rebuilds(then, pattern) || rebuilds(otherwise, pattern),
        _ => false,
    }
}
