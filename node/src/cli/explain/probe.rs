//! Finds what stops a rule by letting the real matcher try ever longer beginnings of it.

use std::sync::Arc;

use engine::{Compiled, Machine, Options, Reactor, Stop, Unattended, Worker};
use language::Value;
use language::ir::{Expr, ExprKind, Literal, Pattern, PatternKind, Reactants, RuleDef, Span};
use language::value::Rule;

/// A few seconds' worth.
const WORK_A_PROBE: u64 = 500_000_000;

pub enum Obstacle {
    /// This reactant matches nothing.
    Pattern(usize),
    /// This reactant matches nothing that fits with those before it.
    Together(usize),
    Condition {
        part: Span,
        wrong_types: bool,
    },
    Error(Span, String),
    TooManyCombinations,
    None,
}

pub struct Finding {
    pub obstacle: Obstacle,
    /// Molecules that got as far as the obstacle.
    pub witness: Vec<Value>,
}

/// Why `rule` does not react with `molecules`.
pub fn examine(worker: &Worker, rule: &Rule, molecules: &[Value]) -> Finding {
    let machine = worker.machine();
    let whole = &machine.program().rules[rule.definition()];
    let patterns = &whole.reactants.patterns;
    let part = |patterns: &[Pattern], condition: Option<&Expr>| RuleDef {
        one_shot: true,
        reactants: Reactants { patterns: patterns.to_vec(), rests: whole.reactants.rests.clone() },
        condition: condition.cloned(),
        products: Vec::new(),
        ..whole.clone()
    };
    let mut stages = Vec::new();
    stages.extend(
        (0..patterns.len()).rev().map(|index| (part(&patterns[index..=index], None), Obstacle::Pattern(index))),
    );
    stages.extend((1..patterns.len()).map(|index| (part(&patterns[..=index], None), Obstacle::Together(index))));
    for (so_far, last) in beginnings(whole.condition.as_ref()) {
        stages.push((part(patterns, Some(so_far)), Obstacle::Condition { part: last, wrong_types: false }));
    }

    let prober = with_probes(machine, stages.iter().map(|(probe, _)| probe.clone()));
    prober.set_externs(worker.job().kernels().externs());
    let mut witness = Vec::new();
    for (definition, (_, mut obstacle)) in (machine.program().rules.len()..).zip(stages) {
        let probe = Value::Rule(Rule::new(definition, None, rule.captured().iter().cloned()));
        let mut reactor = Reactor::new(&prober, 0, Options { log: true, ..Options::default() });
        reactor
            .add(molecules.iter().filter(|molecule| !molecule.traits().is_active()).cloned().chain([probe]).collect());
        let stop = reactor.run(WORK_A_PROBE, 1, &mut Unattended);
        if let Some(reaction) = reactor.take_log().pop() {
            witness = reaction.consumed;
            witness.retain(|molecule| !matches!(molecule, Value::Rule(rule) if rule.definition() == definition));
            continue;
        }
        match (stop, &mut obstacle) {
            (Stop::Inert, Obstacle::Condition { wrong_types, .. }) => {
                *wrong_types = reactor.tallies().get(definition).is_some_and(|it| it.wrong_types && !it.right_types);
            }
            (Stop::Inert, _) => {}
            (Stop::Failed(failure), _) => {
                (obstacle, witness) = (Obstacle::Error(failure.span, failure.message), failure.molecules);
            }
            _ => obstacle = Obstacle::TooManyCombinations,
        }
        return Finding { obstacle, witness };
    }
    Finding { obstacle: Obstacle::None, witness }
}

/// For `a && b && c`: `a`, `a && b` and the whole, each with the place of its last part.
fn beginnings(mut condition: Option<&Expr>) -> Vec<(&Expr, Span)> {
    let mut found = Vec::new();
    while let Some(so_far) = condition {
        let (before, last) = match &so_far.kind {
            ExprKind::And(before, last) => (Some(&**before), last.span),
            _ => (None, so_far.span),
        };
        found.push((so_far, last));
        condition = before;
    }
    found.reverse();
    found
}

/// The same program and constants with more rules, and with its own rules unable to match.
fn with_probes(machine: &Machine, probes: impl Iterator<Item = RuleDef>) -> Machine {
    let mut program = machine.program().clone();
    for rule in &mut program.rules {
        let unwritable = Pattern { kind: PatternKind::Literal(Literal::Symbol("?".into())), span: rule.span };
        rule.reactants = Reactants { patterns: vec![unwritable], rests: Vec::new() };
        (rule.condition, rule.products) = (None, Vec::new());
    }
    program.rules.extend(probes);
    let prober = Machine::new(Compiled::new(Arc::new(program)));
    for index in 0..machine.program().constants.len() {
        // A job does not carry the inputs that no rule reads.
        machine.constant(index, &mut Unattended).into_iter().for_each(|value| prober.set_constant(index, value));
    }
    prober
}
