//! Visits every part of a rule or function.

use language::ir::{Expr, ExprKind, Item, Pattern, PatternKind, RuleDef};

#[derive(Clone, Copy)]
pub(super) enum Node<'a> {
    Expr(&'a Expr),
    Item(&'a Item),
    Pattern(&'a Pattern),
}

impl<'a> Node<'a> {
    pub fn parts_of(rule: &'a RuleDef) -> impl Iterator<Item = Self> {
        let reactants = rule.reactants.patterns.iter().map(Node::Pattern);
        reactants.chain(rule.condition.iter().map(Node::Expr)).chain(rule.products.iter().map(Node::Item))
    }
}

/// These nodes and all below them. Calls are not followed.
pub(super) fn descendants<'a>(roots: impl Iterator<Item = Node<'a>>) -> impl Iterator<Item = Node<'a>> {
    let mut pending: Vec<_> = roots.collect();
    std::iter::from_fn(move || pending.pop().inspect(|node| push_children(node, &mut pending)))
}

fn push_children<'a>(node: &Node<'a>, pending: &mut Vec<Node<'a>>) {
    match *node {
        Node::Pattern(pattern) => match &pattern.kind {
            PatternKind::Tuple(parts) | PatternKind::List(parts, _) => pending.extend(parts.iter().map(Node::Pattern)),
            PatternKind::Solution(inside) => pending.extend(inside.patterns.iter().map(Node::Pattern)),
            PatternKind::Bind(..) | PatternKind::Literal(_) | PatternKind::Constant(_) | PatternKind::Local(_) => {}
        },
        Node::Item(Item::One(expr) | Item::Spread(expr)) => pending.push(Node::Expr(expr)),
        Node::Item(Item::For { pattern, source, filter, body }) => {
            pending.extend([Node::Pattern(pattern), Node::Expr(source)]);
            pending.extend(filter.iter().map(Node::Expr).chain(body.iter().map(Node::Item)));
        }
        Node::Item(Item::If { condition, then, otherwise }) => {
            pending.push(Node::Expr(condition));
            pending.extend(then.iter().chain(otherwise).map(Node::Item));
        }
        Node::Item(Item::Let { pattern, value, body }) => {
            pending.extend([Node::Pattern(pattern), Node::Expr(value)]);
            pending.extend(body.iter().map(Node::Item));
        }
        Node::Expr(expr) => match &expr.kind {
            ExprKind::Literal(_) | ExprKind::Local(_) | ExprKind::Constant(_) | ExprKind::Rule(..) => {}
            ExprKind::Tuple(parts)
            | ExprKind::Call(_, parts)
            | ExprKind::Builtin(_, parts)
            | ExprKind::Extern(_, parts) => pending.extend(parts.iter().map(Node::Expr)),
            ExprKind::List(items) | ExprKind::Solution(items) => pending.extend(items.iter().map(Node::Item)),
            ExprKind::Unary(_, a) | ExprKind::InstanceOf(a, _) | ExprKind::Try(a) => pending.push(Node::Expr(a)),
            ExprKind::Binary(_, a, b) | ExprKind::And(a, b) | ExprKind::Or(a, b) => {
                pending.extend([Node::Expr(a), Node::Expr(b)])
            }
            ExprKind::If(a, b, c) => pending.extend([Node::Expr(a), Node::Expr(b), Node::Expr(c)]),
            ExprKind::Let(pattern, a, b) => pending.extend([Node::Pattern(pattern), Node::Expr(a), Node::Expr(b)]),
        },
    }
}
