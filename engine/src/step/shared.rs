//! The shared bucket: a solution's `replace` rules, and the few molecules that they consult.

use language::value::Value;
use model::{Profile, SlotId, Summary};

use super::meeting::Stock;
use crate::analysis::Analysis;
use crate::{Batch, Reactor};

/// More molecules than this in a slot are data, not something that every step should read.
pub(crate) const FEW_ENOUGH_TO_SHARE: u64 = 8;

/// The version that a step read.
pub(super) struct Shared<'a> {
    pub summary: &'a Summary,
    batch: Batch,
    molecules: Vec<Value>,
    rules: usize,
}

fn lasting_rules(profile: &Profile) -> impl Iterator<Item = SlotId> + '_ {
    profile.rules.iter().filter(|rule| !rule.one_shot).map(|rule| rule.own)
}

/// Splits a batch into the rows that are not picked and those that are.
pub(super) fn pick(batch: Batch, picked: &[bool]) -> (Batch, Batch) {
    if !picked.contains(&true) {
        return (batch, Batch::default());
    }
    let mut parts = batch.scatter(2, &picked.iter().map(|&picked| u32::from(picked)).collect::<Vec<_>>()).into_iter();
    (parts.next().unwrap_or_default(), parts.next().unwrap_or_default())
}

impl<'a> Shared<'a> {
    pub fn new(analysis: &Analysis, batch: Batch, summary: &'a Summary) -> Self {
        let rules =
            analysis.rows_of_any(&batch, lasting_rules(&analysis.profile)).into_iter().filter(|&rule| rule).count();
        Self { summary, molecules: batch.iter().collect(), batch, rules }
    }

    pub fn batch(&self) -> Batch {
        self.batch.clone()
    }

    /// A step that leaves all these molecules as it found them, and adds no rule, has only read them.
    pub fn is_changed_in(&self, reactor: &mut Reactor) -> bool {
        reactor.rule_count() != self.rules || !reactor.contains_all(&self.molecules)
    }

    pub fn is_among(&self, batches: [&Batch; 2]) -> bool {
        let mut stock = Stock::of(&self.batch);
        batches.map(|batch| stock.take_from(batch.clone()).1.len()).iter().sum::<usize>() == self.batch.len()
    }

    /// Takes these molecules out of the batches. Says how many each gave.
    pub fn remove_from(&self, analysis: &Analysis, batches: [&mut Batch; 2]) -> [usize; 2] {
        let profile = &analysis.profile;
        let consulted = analysis.slots().filter(|&slot| profile.is_shareable(slot) && self.summary.count(slot) > 0);
        let slots: Vec<_> = lasting_rules(profile).chain(consulted).collect();
        let mut stock = Stock::of(&self.batch);
        batches.map(|batch| {
            let rows = analysis.rows_of_any(batch, slots.iter().copied());
            let (others, candidates) = pick(std::mem::take(batch), &rows);
            let (unshared, removed) = stock.take_from(candidates);
            *batch = others;
            batch.append(unshared);
            removed.len()
        })
    }
}

/// Takes out of the batches what belongs in a new shared bucket.
pub(super) fn extract(analysis: &Analysis, batches: [&mut Batch; 2]) -> [Batch; 2] {
    let profile = &analysis.profile;
    let count =
        |slot| batches.iter().flat_map(|batch| analysis.rows(batch, slot)).filter(|&fills| fills).count() as u64;
    let present = profile.rules.iter().filter(|rule| !rule.one_shot && count(rule.own) > 0);
    let consulted = present.flat_map(|rule| &rule.reactants).copied();
    let few = consulted.filter(|&slot| profile.is_shareable(slot) && count(slot) <= FEW_ENOUGH_TO_SHARE);
    let slots: Vec<_> = lasting_rules(profile).chain(few).collect();
    batches.map(|batch| {
        let mut rows = analysis.rows_of_any(batch, slots.iter().copied());
        rows.iter_mut().zip(batch.active_rows()).for_each(|(shared, active)| *shared &= !active);
        let (others, shared) = pick(std::mem::take(batch), &rows);
        *batch = others;
        shared
    })
}
