//! After two buckets have met, what is left of each stays a bucket of its own and keeps its marks.

use std::collections::HashMap;

use language::value::Value;
use model::{Description, Home, Marks, Role, Step};

use super::Input;
use super::layout::Layout;
use super::shared::pick;
use crate::Batch;

/// Molecules to look for, each as often as it occurs.
pub(super) struct Stock(HashMap<Value, usize, foldhash::fast::RandomState>);

impl Stock {
    pub fn of(batch: &Batch) -> Self {
        let mut stock = Self(HashMap::default());
        batch.iter().for_each(|molecule| *stock.0.entry(molecule).or_default() += 1);
        stock
    }

    /// Splits a batch into the molecules that are not in stock and those that are, which are used up.
    pub fn take_from(&mut self, batch: Batch) -> (Batch, Batch) {
        let take = |molecule| self.0.get_mut(&molecule).filter(|left| **left > 0).map(|left| *left -= 1).is_some();
        let found: Vec<_> = batch.iter().map(take).collect();
        pick(batch, &found)
    }
}

/// Places the molecules that the meeting has searched, and returns those that are new.
pub(super) fn keep_apart(
    layout: &mut Layout,
    step: &Step,
    spent: &[Input],
    before: Vec<Batch>,
    searched: Batch,
) -> Batch {
    let mut new = searched.clone();
    let mut survivors = Vec::new();
    for batch in &before {
        let (others, kept) = Stock::of(batch).take_from(new);
        new = others;
        survivors.push(kept);
    }
    let profile = &layout.outputs.analysis.profile;
    let involved = |rule: &&model::RuleProfile| spent.iter().any(|input| rule.involves(&input.meta.summary));
    if !new.is_empty() && profile.rules.iter().filter(involved).any(|rule| !rule.orders.is_empty() && !rule.shrinks) {
        // Halves in canonical order have narrow ranges, which rule most further meetings out.
        let mut sorted = searched.sorted();
        let lower: Batch = sorted.by_ref().take(searched.len() / 2).collect();
        for half in [lower, sorted.collect()] {
            layout.add_searched(Home::Own, &half);
        }
        return Batch::default();
    }
    let lost = |input: &Input, kept: &Batch| usize::from((kept.len() as u64) < input.meta.molecules);
    let losers: usize = spent.iter().zip(&survivors).map(|(input, kept)| lost(input, kept)).sum();
    for (input, kept) in spent.iter().zip(survivors).filter(|(_, kept)| !kept.is_empty()) {
        let Some(marks) = input.meta.marks_under(step.version) else {
            layout.add_searched(Home::Own, &kept);
            continue;
        };
        let (marks, harms) = (Some(layout.meet(marks.clone())), input.meta.harms || losers > lost(input, &kept));
        if kept.len() as u64 == input.meta.molecules {
            let description = Description { marks, harms, ..Description::clone(&input.meta) };
            layout.outputs.push(Home::Own, description, input.bytes.clone());
        } else {
            layout.outputs.add(Home::Own, Role::Inert, &kept, |made| {
                (made.marks, made.cost, made.harms) = (marks, input.meta.cost, harms)
            });
        }
    }
    new
}

impl Layout<'_, '_> {
    /// Records that a bucket has met every one that this step has made from its searched molecules so far.
    pub(super) fn meet(&mut self, mut marks: Marks) -> Marks {
        marks.met.extend(&self.searched_together);
        marks.met.sort_unstable();
        marks.met.dedup();
        self.searched_together.push(marks.lineage);
        marks
    }
}
