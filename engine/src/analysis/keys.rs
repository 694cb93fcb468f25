//! The equalities and orders that tie a rule's reactants together.

use language::ir::{BinaryOp, Expr, ExprKind, RuleDef, Slot};

use super::patterns::{Path, may_overlap, variables};

/// A reactant, and a field of it.
pub(super) type Place = (usize, Path);

/// The parts of the condition that compare two variables and must all hold.
fn required_comparisons(rule: &RuleDef) -> Vec<(BinaryOp, Slot, Slot)> {
    let mut pending: Vec<&Expr> = rule.condition.iter().collect();
    let mut found = Vec::new();
    while let Some(part) = pending.pop() {
        match &part.kind {
            ExprKind::And(left, right) => pending.extend([&**right, &**left]),
            ExprKind::Binary(operator, left, right) => {
                if let (ExprKind::Local(left), ExprKind::Local(right)) = (&left.kind, &right.kind) {
                    found.push((*operator, *left, *right));
                }
            }
            _ => {}
        }
    }
    found
}

/// For each reactant, the fields that must equal those of the others; empty where it has no part in the key.
/// Reactants that are only read may stay out of the key, as they can lie in the shared bucket.
pub(super) fn shared_key(rule: &RuleDef, only_read: &[bool]) -> Vec<Vec<Path>> {
    let patterns = &rule.reactants.patterns;
    let mut class: Vec<Slot> = (0..rule.slots).collect();
    for (_, left, right) in required_comparisons(rule).into_iter().filter(|part| part.0 == BinaryOp::Equal) {
        let (kept, merged) = (class[left], class[right]);
        class.iter_mut().filter(|class| **class == merged).for_each(|class| *class = kept);
    }
    let bound: Vec<_> = patterns.iter().map(variables).collect();
    let path_of = |reactant: usize, wanted: Slot| {
        bound[reactant].iter().find(|(slot, _)| class[*slot] == class[wanted]).map(|(_, path)| path.clone())
    };

    let key_among = |members: Vec<usize>| {
        let mut keys = vec![Vec::new(); patterns.len()];
        for &(variable, _) in &bound[*members.first()?] {
            let paths: Option<Vec<_>> = members.iter().map(|&member| path_of(member, variable)).collect();
            // A molecule that could be either of two reactants must have one key, whichever it is taken for.
            let consistent = |paths: &Vec<Path>| {
                let both = |a: usize, b: usize| may_overlap(&patterns[members[a]], &patterns[members[b]]);
                (0..members.len()).all(|a| (0..a).all(|b| paths[a] == paths[b] || !both(a, b)))
            };
            for (&member, path) in members.iter().zip(paths.filter(consistent).unwrap_or_default()) {
                keys[member].push(path);
            }
        }
        (members.len() > 1 && !keys[members[0]].is_empty()).then_some(keys)
    };
    let everyone = 0..patterns.len();
    let consumed = everyone.clone().filter(|&reactant| !only_read[reactant]);
    let keys = key_among(everyone.collect()).or_else(|| key_among(consumed.collect()));
    keys.filter(|_| !rule.one_shot).unwrap_or_else(|| vec![Vec::new(); patterns.len()])
}

/// In a rule of two reactants: a field of one, a field of the other, and the `<` or `<=` that must hold between them.
pub(super) fn comparisons(rule: &RuleDef) -> Vec<(Place, Place, BinaryOp)> {
    let [first, second] = &rule.reactants.patterns[..] else { return Vec::new() };
    let bound = [variables(first), variables(second)];
    let place = |wanted: Slot| {
        (0..2).find_map(|reactant| Some((reactant, bound[reactant].iter().find(|bound| bound.0 == wanted)?.1.clone())))
    };
    let ascending = |(operator, left, right)| match operator {
        BinaryOp::Less | BinaryOp::LessOrEqual => Some((place(left)?, place(right)?, operator)),
        BinaryOp::Greater => Some((place(right)?, place(left)?, BinaryOp::Less)),
        BinaryOp::GreaterOrEqual => Some((place(right)?, place(left)?, BinaryOp::LessOrEqual)),
        _ => None,
    };
    required_comparisons(rule).into_iter().filter_map(ascending).filter(|(a, b, _)| a.0 != b.0).collect()
}
