//! Reactions, and running a solution to inertia.

use std::ops::ControlFlow;

use language::value::Rule;
use language::{Value, with_stack};

use crate::evaluate::{Frame, outside_condition, release};
use crate::matching::{assign, without};
use crate::{Fault, Reducer};

/// What a rule does with molecules that match its reactants.
pub(crate) enum Attempt {
    /// The positions of the reactants, and the products in canonical order.
    Reacts(Vec<usize>, Vec<Value>),
    ConditionFails(Fault),
    ProductsFail(Fault),
}

pub(crate) fn sorted(mut molecules: Vec<Value>) -> Vec<Value> {
    molecules.sort();
    molecules
}

/// The parts of a tuple, a list or a solution.
pub(crate) fn parts(value: &Value) -> Vec<Value> {
    match value {
        Value::Tuple(fields) => fields.to_vec(),
        Value::List(list) => list.to_vec(),
        Value::Solution(solution) => solution.molecules().to_vec(),
        _ => Vec::new(),
    }
}

/// `value` with other [`parts`].
pub(crate) fn with_parts(value: &Value, parts: Vec<Value>) -> Value {
    match value {
        Value::Tuple(_) => Value::tuple(parts),
        Value::List(_) => Value::list(parts),
        Value::Solution(_) => Value::solution(parts),
        _ => value.clone(),
    }
}

/// Each rule among `molecules`, with the other molecules.
pub(crate) fn rules(molecules: &[Value]) -> impl Iterator<Item = (&Rule, Vec<Value>)> {
    molecules.iter().enumerate().filter_map(|(position, molecule)| match molecule {
        Value::Rule(rule) => Some((rule, without(molecules, &[position]))),
        _ => None,
    })
}

impl Reducer<'_> {
    /// The program's result, in canonical order. `seed` picks the order of reactions.
    pub fn result(&self, seed: u64) -> Result<Vec<Value>, Fault> {
        self.run(self.first_solution()?, seed)
    }

    /// Reacts `molecules` to inertia, and gives them in canonical order.
    pub fn run(&self, molecules: Vec<Value>, seed: u64) -> Result<Vec<Value>, Fault> {
        self.reduce(molecules, &mut fastrand::Rng::with_seed(seed))
    }

    fn reduce(&self, molecules: Vec<Value>, random: &mut fastrand::Rng) -> Result<Vec<Value>, Fault> {
        let mut molecules = self.settle_all(&molecules, random)?;
        loop {
            random.shuffle(&mut molecules);
            let first =
                rules(&molecules).find_map(|(rule, others)| Some((self.find(rule, &others, |_| true)?, rule, others)));
            molecules = match first {
                None => return Ok(sorted(molecules)),
                Some((Attempt::ConditionFails(fault) | Attempt::ProductsFail(fault), ..)) => return Err(fault),
                Some((Attempt::Reacts(taken, products), rule, others)) => {
                    self.burn()?;
                    [without(&others, &taken), self.settle_all(&products, random)?, self.left_of(rule)].concat()
                }
            };
        }
    }

    /// The rule, unless reacting uses it up.
    pub(crate) fn left_of(&self, rule: &Rule) -> Vec<Value> {
        if self.program.rules[rule.definition()].one_shot { Vec::new() } else { vec![Value::Rule(rule.clone())] }
    }

    /// Runs every solution inside these values to inertia.
    fn settle_all(&self, values: &[Value], random: &mut fastrand::Rng) -> Result<Vec<Value>, Fault> {
        let settle = |value: &Value| match value {
            Value::Solution(_) => self.reduce(parts(value), random).map(Value::solution),
            _ => Ok(with_parts(value, self.settle_all(&parts(value), random)?)),
        };
        with_stack(|| values.iter().map(settle).collect())
    }

    /// Whether no reaction is possible in these molecules or inside them. An engine may miss an error in a condition,
    /// so such an error does not count.
    pub fn is_inert(&self, molecules: &[Value]) -> bool {
        molecules.iter().all(|molecule| self.is_ready(molecule))
            && !self.offers(molecules, |attempt| !matches!(attempt, Attempt::ConditionFails(_)))
    }

    /// Whether a reaction in these molecules or inside them could stop the program with an error.
    pub fn can_fail(&self, molecules: &[Value]) -> bool {
        let ready: Vec<Value> = molecules.iter().filter(|molecule| self.is_ready(molecule)).cloned().collect();
        molecules.iter().any(|molecule| self.can_fail_inside(molecule))
            || self.offers(&ready, |attempt| !matches!(attempt, Attempt::Reacts(..)))
    }

    fn can_fail_inside(&self, value: &Value) -> bool {
        with_stack(|| match value {
            Value::Solution(_) => self.can_fail(&parts(value)),
            _ => parts(value).iter().any(|part| self.can_fail_inside(part)),
        })
    }

    /// Whether one of the rules among these ready molecules has a `wanted` attempt.
    fn offers(&self, molecules: &[Value], wanted: impl Fn(&Attempt) -> bool) -> bool {
        rules(molecules).any(|(rule, others)| self.find(rule, &others, &wanted).is_some())
    }

    /// Whether a molecule may be a reactant.
    pub(crate) fn is_ready(&self, molecule: &Value) -> bool {
        with_stack(|| match molecule {
            Value::Solution(_) => self.is_inert(&parts(molecule)),
            _ => parts(molecule).iter().all(|part| self.is_ready(part)),
        })
    }

    /// The first `wanted` attempt of `rule` on `molecules`, which must all be ready.
    pub(crate) fn find(&self, rule: &Rule, molecules: &[Value], wanted: impl Fn(&Attempt) -> bool) -> Option<Attempt> {
        let definition = &self.program.rules[rule.definition()];
        let mut frame = vec![None; definition.slots];
        let captured = definition.captures.iter().zip(rule.captured().iter().cloned());
        for (slot, value) in captured.chain(definition.this.iter().map(|slot| (slot, Value::Rule(rule.clone())))) {
            frame[*slot] = Some(value);
        }
        let frame = definition
            .reactants
            .rests
            .iter()
            .try_fold(frame, |frame, slot| assign(frame, *slot, Value::solution([])))?;
        let mut found = None;
        let searched = self.choose(&definition.reactants.patterns, molecules, &[], &frame, &mut |frame, taken| {
            found = self.attempt(rule, frame, molecules, taken).filter(&wanted);
            Ok(if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        });
        searched.map_or_else(|fault| Some(Attempt::ConditionFails(fault)).filter(&wanted), |_| found)
    }

    fn attempt(&self, rule: &Rule, frame: &Frame, molecules: &[Value], taken: &[usize]) -> Option<Attempt> {
        let definition = &self.program.rules[rule.definition()];
        match definition.condition.as_ref().map_or(Ok(true), |condition| self.holds(condition, frame)) {
            Ok(true) => {}
            Ok(false) | Err(Fault::WrongType(_)) => return None,
            Err(fault) => return Some(Attempt::ConditionFails(fault)),
        }
        let products = match self.items(&definition.products, frame).and_then(release) {
            Ok(products) => sorted(products),
            Err(fault) => return Some(Attempt::ProductsFail(outside_condition(fault))),
        };
        let reactants = sorted(taken.iter().map(|position| molecules[*position].clone()).collect());
        (definition.one_shot || products != reactants).then(|| Attempt::Reacts(taken.to_vec(), products))
    }
}
