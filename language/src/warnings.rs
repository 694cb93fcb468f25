//! Warnings that need the whole program: patterns that nothing produces, and rules that swallow molecules or never end.

mod endless;
mod float_sums;
mod shape;
mod stock;

pub use float_sums::float_sums;
use shape::Shape;
use stock::{Stock, Uses};

use crate::diagnostic::{Diagnostic, MAX_DIAGNOSTICS};
use crate::ir::{BinaryOp, Expr, ExprKind, Item, Pattern, PatternKind, Program, Span};
use crate::syntax::tree::Name;
use crate::value::Type;

/// After this many rounds over the rules, the search for rules that wait on one another gives up.
const ROUNDS: usize = 64;

/// A rule without parentheses or condition, whose last products use none of its reactants.
pub(crate) struct InlineRule {
    pub rule: usize,
    /// The first of those products, and its place.
    pub first: usize,
    pub span: Span,
    /// Whether the rule would make no sense with them.
    pub certain: bool,
}

pub(crate) fn find(program: &Program, inline_rules: &[InlineRule], outputs: &[(Name, Vec<Name>)]) -> Vec<Diagnostic> {
    let swallowed: Vec<_> = inline_rules.iter().filter_map(|inline| swallowing(program, inline)).collect();
    // Swallowed molecules are missing from their solution, which would only be said twice.
    if swallowed.is_empty() {
        unproduced(program, outputs).into_iter().chain(endless::find(program)).collect()
    } else {
        swallowed
    }
}

/// Beyond doubt, or when the products could feed every reactant, they were meant for the solution.
fn swallowing(program: &Program, inline: &InlineRule) -> Option<Diagnostic> {
    let rule = &program.rules[inline.rule];
    let mut shapes = Vec::new();
    molecule_shapes(&rule.products[inline.first..], &mut shapes);
    let is_fed = |pattern| shapes.iter().any(|shape| shape.may_match(pattern));
    // A one-shot rule may well give back the tokens that it waited for.
    let returns_tokens =
        rule.one_shot && rule.reactants.patterns.iter().all(|pattern| matches!(pattern.kind, PatternKind::Literal(_)));
    (inline.certain || !returns_tokens && rule.reactants.patterns.iter().all(is_fed)).then(|| {
        Diagnostic::warning(inline.span, "this is a product of the rule before it, not a molecule beside the rule")
            .also(rule.span, "`by` takes every item that follows")
            .help("put the rule in parentheses")
    })
}

fn molecule_shapes(items: &[Item], shapes: &mut Vec<Shape>) {
    for item in items {
        match item {
            Item::One(expr) => shapes.push(Shape::of(expr)),
            Item::Spread(Expr { kind: ExprKind::Binary(BinaryOp::Range, ..), .. }) => {
                shapes.push(Shape::Type(Type::Int))
            }
            Item::Spread(_) => shapes.push(Shape::Unknown),
            Item::For { body, .. } | Item::Let { body, .. } => molecule_shapes(body, shapes),
            Item::If { then, otherwise, .. } => {
                [then, otherwise].into_iter().for_each(|items| molecule_shapes(items, shapes))
            }
        }
    }
}

fn unproduced(program: &Program, outputs: &[(Name, Vec<Name>)]) -> Vec<Diagnostic> {
    let outside = Uses::outside_rules(program);
    let rules: Vec<Uses> = program.rules.iter().map(Uses::of_rule).collect();
    let reactants = |rule: usize| program.rules[rule].reactants.patterns.iter();
    let report = |stock: &Stock, patterns: &mut dyn Iterator<Item = &Pattern>| -> Vec<Diagnostic> {
        patterns
            .filter_map(|pattern| stock.lacks(pattern))
            .take(MAX_DIAGNOSTICS)
            .map(|lack| stock.explain(lack))
            .collect()
    };

    let mut stock = Stock::new(program, &outside);
    let mut waiting: Vec<usize> = (0..rules.len()).collect();
    let mut settled = false;
    for _ in 0..ROUNDS {
        let before = waiting.len();
        waiting.retain(|rule| {
            let is_stuck = reactants(*rule).any(|pattern| stock.lacks(pattern).is_some());
            if !is_stuck {
                stock.add(&rules[*rule]);
            }
            is_stuck
        });
        settled = waiting.len() == before;
        if settled {
            break;
        }
    }
    // Such a pattern is produced only by rules that need it first, as when a misspelt reactant is given back.
    let circular = report(&stock, &mut waiting.iter().flat_map(|rule| reactants(*rule)));

    // A pattern that no expression at all produces is the cause of the others.
    waiting.iter().for_each(|rule| stock.add(&rules[*rule]));
    let loops = rules.iter().chain([&outside]).flat_map(|uses| uses.loops.iter().copied());
    let absent = report(&stock, &mut (0..rules.len()).flat_map(reactants).chain(loops));
    let unused = outputs.iter().filter_map(|(tag, columns)| stock.misses_output(tag, columns.len()));
    (if absent.is_empty() && settled { circular } else { absent }).into_iter().chain(unused).collect()
}
