//! Puts a state's buckets back together as one solution.

use std::collections::BTreeMap;

use model::{Failure, Role, SolutionId};

use super::{Input, Worker, hole};
use crate::{Batch, Trouble};

#[derive(Default)]
pub struct Contents {
    /// The root solution, rules included.
    pub molecules: Batch,
    /// The reactions that were set aside, by their place in the program and then their molecules.
    pub failures: Vec<Failure>,
}

impl Contents {
    pub(crate) fn new(molecules: Batch, mut failures: Vec<Failure>) -> Self {
        failures.sort_by(|a, b| (a.span, &a.molecules).cmp(&(b.span, &b.molecules)));
        Self { molecules, failures }
    }
}

impl Worker {
    /// Reads all the live buckets of a state, inert or not.
    pub fn read(&self, live: &[Input]) -> Result<Contents, Trouble> {
        let mut failures = Vec::<Failure>::new();
        let mut solutions = BTreeMap::<SolutionId, Batch>::new();
        let mut placeholders = BTreeMap::<SolutionId, Vec<&Input>>::new();
        for input in live {
            match input.meta.role {
                Role::Placeholder => placeholders.entry(input.meta.solution).or_default().push(input),
                Role::Failures => {
                    failures.append(&mut cbor4ii::serde::from_slice(&input.bytes).map_err(Trouble::damaged)?)
                }
                _ => solutions.entry(input.meta.solution).or_default().append(self.decode(input)?),
            }
        }
        let mut outermost_first = placeholders.remove(&SolutionId::ROOT).unwrap_or_default();
        let mut place = 0;
        while let Some(placeholder) = outermost_first.get(place) {
            outermost_first.extend(placeholders.remove(&SolutionId(Some(placeholder.meta.id))).unwrap_or_default());
            place += 1;
        }
        for placeholder in outermost_first.into_iter().rev() {
            let inside = solutions.remove(&SolutionId(Some(placeholder.meta.id))).unwrap_or_default();
            let molecule = hole::fill(&self.decode(placeholder)?, inside, false)?;
            solutions.entry(placeholder.meta.solution).or_default().append(molecule);
        }
        Ok(Contents::new(solutions.remove(&SolutionId::ROOT).unwrap_or_default(), failures))
    }
}
