//! Checks that a log of reactions is one that a single machine could have made.

use std::collections::BTreeSet;

use language::{Value, with_stack};

use crate::Reducer;
use crate::reduce::{Attempt, parts, rules, sorted, with_parts};

/// Why a logged reaction cannot have happened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Illegal {
    /// A molecule was consumed twice or invented, or was not beside the rule.
    #[error("no solution holds both the rule and its reactants: {0}")]
    Absent(String),
    #[error("a reactant holds a solution that can still react: {0}")]
    TooEarly(String),
    #[error("the rule does not do this: {0}")]
    NotTheRule(String),
}

struct Reaction<'a> {
    rule: usize,
    consumed: &'a [Value],
    produced: Vec<Value>,
}

/// The state of a program, as far as a log has told it.
///
/// A log does not say in which of several like solutions a reaction happened, so every state that fits is kept.
pub struct Replay<'a> {
    reducer: &'a Reducer<'a>,
    states: Vec<Value>,
}

impl<'a> Replay<'a> {
    pub fn new(reducer: &'a Reducer<'a>, molecules: Vec<Value>) -> Self {
        Replay { reducer, states: vec![Value::solution(molecules)] }
    }

    /// Adds molecules from outside.
    pub fn add(&mut self, molecules: &[Value]) {
        self.states.iter_mut().for_each(|state| *state = Value::solution([&parts(state), molecules].concat()));
    }

    /// Applies a reaction of the rule with this place in the program, at any depth. `consumed` leaves out the rule.
    pub fn apply(&mut self, rule: usize, consumed: &[Value], produced: &[Value]) -> Result<(), Illegal> {
        let reaction = Reaction { rule, consumed, produced: sorted(produced.to_vec()) };
        let mut objection: fn(String) -> Illegal = Illegal::Absent;
        let mut next: Vec<Value> =
            self.states.iter().flat_map(|state| self.anywhere(state, &reaction, &mut objection)).collect();
        if next.is_empty() {
            let name = self.reducer.program.rules[rule].name.as_deref().unwrap_or("_");
            return Err(objection(format!("{name} took {consumed:?} and gave {produced:?}")));
        }
        if next.len() > 1 {
            next = BTreeSet::from_iter(next).into_iter().collect();
        }
        self.states = next;
        Ok(())
    }

    /// Whether the log can have led to exactly these molecules.
    pub fn has_reached(&self, molecules: &[Value]) -> bool {
        self.states.contains(&Value::solution(molecules.to_vec()))
    }

    /// One state that the log can have led to, in canonical order.
    pub fn molecules(&self) -> Vec<Value> {
        sorted(parts(&self.states[0]))
    }

    /// What `value` can become by this reaction, in it or inside it.
    fn anywhere(&self, value: &Value, reaction: &Reaction, objection: &mut fn(String) -> Illegal) -> Vec<Value> {
        let parts = parts(value);
        let mut outcomes =
            if let Value::Solution(_) = value { self.here(&parts, reaction, objection) } else { Vec::new() };
        for (position, part) in parts.iter().enumerate() {
            for changed in with_stack(|| self.anywhere(part, reaction, objection)) {
                outcomes.push(with_parts(value, [&parts[..position], &[changed], &parts[position + 1..]].concat()));
            }
        }
        outcomes
    }

    fn here(&self, molecules: &[Value], reaction: &Reaction, objection: &mut fn(String) -> Illegal) -> Vec<Value> {
        let Reaction { consumed, produced, .. } = reaction;
        let is_logged = |attempt: &Attempt| matches!(attempt, Attempt::Reacts(taken, products) if taken.len() == consumed.len() && products == produced);
        let mut outcomes = Vec::new();
        for (rule, others) in rules(molecules).filter(|(rule, _)| rule.definition() == reaction.rule) {
            let Some(left) = remove(others, consumed) else { continue };
            if !consumed.iter().all(|molecule| self.reducer.is_ready(molecule)) {
                *objection = Illegal::TooEarly;
            } else if self.reducer.find(rule, consumed, is_logged).is_none() {
                *objection = Illegal::NotTheRule;
            } else {
                outcomes.push(Value::solution([left, produced.clone(), self.reducer.left_of(rule)].concat()));
            }
        }
        outcomes
    }
}

/// `molecules` less one of each of `unwanted`, if they are all there.
fn remove(mut molecules: Vec<Value>, unwanted: &[Value]) -> Option<Vec<Value>> {
    for molecule in unwanted {
        molecules.swap_remove(molecules.iter().position(|other| other == molecule)?);
    }
    Some(molecules)
}
