//! The buckets that a meeting reads without spending them.

use model::{Description, Home, Receipt, Role, RuleTally, Step, Tally};

use super::meeting::Stock;
use super::shared::Shared;
use super::{Input, Outcome, Outputs, Reacted, Worker};
use crate::{Batch, Trouble, VERSION};

pub(super) struct Partners {
    /// As one batch, so that no pair of them is tested.
    pub molecules: Batch,
    lineages: Vec<u64>,
}

impl Partners {
    /// Takes the partners' molecules out of what a step has left. Returns the lineages that its searched molecules
    /// have met, or `None` if it has changed a partner or the shared bucket, which is then not given.
    pub fn take_from(self, reacted: &mut Reacted, shared: Option<&Shared>) -> Option<Vec<u64>> {
        if self.lineages.is_empty() {
            return Some(Vec::new());
        }
        let shared = shared?;
        let [searched, pending] = Stock::of(&self.molecules).take_from_both(reacted);
        // A partner's molecule may have been mistaken for an equal one of the shared bucket.
        let intact = shared.is_among([&reacted.searched, &reacted.pending]);
        let met = if pending == 0 { self.lineages } else { Vec::new() };
        (intact && searched + pending == self.molecules.len()).then_some(met)
    }
}

impl Stock {
    fn take_from_both(mut self, reacted: &mut Reacted) -> [usize; 2] {
        [&mut reacted.searched, &mut reacted.pending].map(|batch| {
            let (others, taken) = self.take_from(std::mem::take(batch));
            *batch = others;
            taken.len()
        })
    }
}

impl Worker {
    pub(super) fn partners(&self, step: &Step, read: &[Input]) -> Result<Partners, Trouble> {
        let mut molecules = Batch::default();
        for (partner, input) in step.plan.read.iter().zip(read) {
            if !partner.is(&input.meta, step.version) {
                return Err(Trouble::damaged("a partner is not the one that the step names"));
            }
            molecules.append(self.decode(input)?);
        }
        Ok(Partners { molecules, lineages: step.plan.read.iter().map(|partner| partner.lineage).collect() })
    }

    /// Undoes a meeting that changed what it read. The spent buckets come back whole, and will read no partner again.
    pub(super) fn undo(&self, step: Step, spent: &[Input], tally: Tally) -> Outcome {
        let mut outputs = Outputs::new(&self.job.analysis, &step);
        for Input { meta, bytes } in spent {
            let role = if meta.is_inert_under(step.version) { Role::Inert } else { Role::Free };
            let marks = meta.marks_under(step.version).cloned();
            outputs.push(
                Home::Own,
                Description { role, marks, harms: true, ..Description::clone(meta) },
                bytes.clone(),
            );
        }
        let searched = |rule: &RuleTally| RuleTally { rule: rule.rule, work: rule.work, ..RuleTally::default() };
        let tally = Tally { failures: 0, rules: tally.rules.iter().map(searched).collect(), ..tally };
        let receipt = Receipt { engine: VERSION, step, made: outputs.made, tally, ..Receipt::default() };
        Outcome { receipt, blobs: outputs.blobs, log: Vec::new() }
    }
}
