//! Rules that give back all that they took, and more: once such a rule has reacted, it can do so for ever.

use super::molecule_shapes;
use crate::diagnostic::Diagnostic;
use crate::ir::{Expr, ExprKind, Filter, Item, Literal, Pattern, PatternKind, Program, RuleDef};

pub(super) fn find(program: &Program) -> impl Iterator<Item = Diagnostic> + '_ {
    let endless = program.rules.iter().filter(|rule| only_adds(rule)).take(crate::diagnostic::MAX_DIAGNOSTICS);
    endless.filter(|rule| !program.rules.iter().any(|other| may_stop(other, rule))).map(|rule| {
        Diagnostic::warning(rule.span, "this rule gives back all that it takes, and more, so it never ends")
            .note("a solution may hold a molecule many times, so the same reactants react again and again")
            .help("have it use up one of its reactants, as the recipe for reachability in docs/recipes.md does")
    })
}

fn only_adds(rule: &RuleDef) -> bool {
    let certain = rule.products.iter().filter_map(|item| if let Item::One(expr) = item { Some(expr) } else { None });
    let mut spare: Vec<_> = certain.collect();
    let mut is_given_back = |pattern| {
        spare.iter().position(|product| rebuilds(product, pattern)).map(|place| spare.swap_remove(place)).is_some()
    };
    !rule.one_shot && rule.reactants.patterns.iter().all(&mut is_given_back) && !spare.is_empty()
}

/// Whether the expression is the very value that the pattern matched.
fn rebuilds(expr: &Expr, pattern: &Pattern) -> bool {
    crate::with_stack(|| match (&expr.kind, &pattern.kind) {
        (ExprKind::Local(used), PatternKind::Bind(Some(bound), _) | PatternKind::Local(bound)) => used == bound,
        (ExprKind::Literal(made), PatternKind::Literal(wanted)) => made == wanted,
        (ExprKind::Constant(made), PatternKind::Constant(wanted)) => made == wanted,
        (ExprKind::Tuple(fields), PatternKind::Tuple(parts)) => {
            fields.len() == parts.len() && fields.iter().zip(parts).all(|(field, part)| rebuilds(field, part))
        }
        _ => false,
    })
}

fn tag(pattern: &Pattern) -> Option<&str> {
    match &pattern.kind {
        PatternKind::Literal(Literal::Symbol(name)) => Some(name),
        PatternKind::Tuple(parts) => tag(&parts[0]),
        _ => None,
    }
}

/// Whether `other` may take away `rule` itself, or the last molecule of a kind that it needs.
fn may_stop(other: &RuleDef, rule: &RuleDef) -> bool {
    let mut products = Vec::new();
    molecule_shapes(&other.products, &mut products);
    other.reactants.patterns.iter().any(|taken| match &taken.kind {
        PatternKind::Bind(_, Filter::Named(name)) => rule.name.as_ref() == Some(name),
        PatternKind::Bind(_, Filter::Type(crate::value::Type::Rule)) => true,
        _ => rule.reactants.patterns.iter().any(|needed| {
            tag(needed).is_some() && tag(needed) == tag(taken) && !products.iter().any(|made| made.may_match(needed))
        }),
    })
}
