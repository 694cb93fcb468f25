//! Finds the rules that pass the rest of a solution on without looking at it.

use language::ir::{Expr, ExprKind, Item, Pattern, PatternKind, Reactants, RuleDef, Slot};
use language::value::Type;

use super::patterns::{Path, admits};
use super::walk::{Node, descendants};

/// Where such a rule takes its solution apart.
pub(crate) struct BlindRest {
    pub reactant: usize,
    pub path: Path,
    /// Whether it takes anything but rules out of the solution.
    pub takes_data: bool,
}

pub(super) fn blind_rest(rule: &RuleDef) -> Option<BlindRest> {
    let mut found = Vec::new();
    for (reactant, pattern) in rule.reactants.patterns.iter().enumerate() {
        solution_patterns(pattern, &mut Path::new(), &mut |path, inside| found.push((reactant, path, inside)));
    }
    let [(reactant, path, inside)] = &found[..] else { return None };
    let [rest] = inside.rests[..] else { return None };
    // A symbol stands in for the molecules that stay where they are, so no pattern may take just any symbol.
    let takes_any_symbol =
        |pattern: &Pattern| matches!(pattern.kind, PatternKind::Bind(..)) && admits(pattern, Type::Symbol);
    let uses: usize = descendants(Node::parts_of(rule)).map(|node| uses(&node, rest)).sum();
    let blind = !inside.patterns.iter().any(takes_any_symbol) && uses <= 1 && uses == releases(&rule.products, rest);
    let takes_data = inside.patterns.iter().any(|pattern| !admits(pattern, Type::Rule));
    blind.then(|| BlindRest { reactant: *reactant, path: path.clone(), takes_data })
}

fn solution_patterns<'a>(pattern: &'a Pattern, path: &mut Path, found: &mut impl FnMut(Path, &'a Reactants)) {
    match &pattern.kind {
        PatternKind::Solution(inside) => found(path.clone(), inside),
        PatternKind::Tuple(fields) => {
            for (place, field) in fields.iter().enumerate() {
                path.push(place);
                solution_patterns(field, path, found);
                path.pop();
            }
        }
        _ => {}
    }
}

/// How often a node itself mentions the rest, other than to bind it in the one solution pattern.
fn uses(node: &Node, rest: Slot) -> usize {
    let is_rest = |slots: &[Slot]| slots.iter().filter(|&&slot| slot == rest).count();
    match node {
        Node::Expr(Expr { kind: ExprKind::Local(slot), .. }) => is_rest(&[*slot]),
        Node::Expr(Expr { kind: ExprKind::Rule(_, captured), .. }) => is_rest(captured),
        Node::Pattern(Pattern { kind, .. }) => match kind {
            PatternKind::Bind(Some(slot), _) | PatternKind::Local(slot) | PatternKind::List(_, Some(slot)) => {
                is_rest(&[*slot])
            }
            PatternKind::Solution(inside) => {
                let nested = descendants(inside.patterns.iter().map(Node::Pattern));
                let binds_again = |node| matches!(node, Node::Pattern(Pattern { kind: PatternKind::Solution(inner), .. }) if inner.rests.contains(&rest));
                nested.map(binds_again).filter(|&again| again).count()
            }
            _ => 0,
        },
        _ => 0,
    }
}

/// How often the products pour the rest straight into a solution that is released.
fn releases(items: &[Item], rest: Slot) -> usize {
    let count = |item: &Item| match item {
        Item::Spread(Expr { kind: ExprKind::Local(slot), .. }) => usize::from(*slot == rest),
        Item::One(molecule) => releases_within(molecule, rest),
        Item::If { then, otherwise, .. } => releases(then, rest) + releases(otherwise, rest),
        Item::Let { body, .. } => releases(body, rest),
        Item::Spread(_) | Item::For { .. } => 0,
    };
    items.iter().map(count).sum()
}

fn releases_within(molecule: &Expr, rest: Slot) -> usize {
    match &molecule.kind {
        ExprKind::Solution(items) => releases(items, rest),
        ExprKind::Tuple(fields) => fields.iter().map(|field| releases_within(field, rest)).sum(),
        _ => 0,
    }
}
