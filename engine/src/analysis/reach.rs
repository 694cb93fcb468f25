//! Which constants a job's workers need. An input that only the first solution reads never travels.

use std::collections::BTreeSet;

use language::ir::{Expr, ExprKind, Pattern, PatternKind, Program};

use super::walk::{Node, descendants};

pub(crate) fn constants_used_by_rules(program: &Program) -> BTreeSet<usize> {
    let mut constants = BTreeSet::new();
    let mut functions = BTreeSet::new();
    let mut roots: Vec<_> = program.rules.iter().flat_map(Node::parts_of).collect();
    while !roots.is_empty() {
        for node in descendants(std::mem::take(&mut roots).into_iter()) {
            match node {
                Node::Expr(Expr { kind: ExprKind::Constant(index), .. })
                | Node::Pattern(Pattern { kind: PatternKind::Constant(index), .. }) => drop(constants.insert(*index)),
                Node::Expr(Expr { kind: ExprKind::Call(index, _), .. }) if functions.insert(*index) => {
                    let function = &program.functions[*index];
                    roots.extend(function.parameters.iter().map(Node::Pattern));
                    roots.push(Node::Expr(&function.body.expr));
                }
                _ => {}
            }
        }
    }
    constants
}
