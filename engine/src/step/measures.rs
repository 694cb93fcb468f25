//! What a step finds out about its molecules' cost, for the planner.

use model::{Profile, Role, RuleProfile, Spread, Step, StepKind, Tally};

use super::{Input, Reacted};
use crate::analysis::Analysis;

/// The cost given to a molecule whose reaction was dropped for its length.
const LONG_REACTION: u64 = 1 << 26;

#[derive(Clone, Copy)]
pub(super) struct Measures {
    pub molecule_cost: u64,
    /// The work and the reactions of rules that test pairs.
    pub pair_work: u64,
    pub pair_reactions: u64,
    /// Whether a range index spared those rules most of the pairs.
    pub is_ranged: bool,
    /// Whether those reactions owe nothing to another, inert bucket.
    pub alone: bool,
    /// The molecules of the partners that were read.
    pub read: u64,
    pub rounds: u32,
}

impl Measures {
    pub fn unknown() -> Self {
        Self { molecule_cost: 0, pair_work: 0, pair_reactions: 0, is_ranged: false, alone: true, read: 0, rounds: 0 }
    }

    pub fn of_pairs(profile: &Profile, tally: &Tally) -> Self {
        let tests_pairs = |rule: &RuleProfile| !rule.reduces && profile.spread(rule, |_| true) == Spread::Pairs;
        let pairs = || tally.rules.iter().filter(|tally| profile.rule(tally.rule).is_some_and(tests_pairs));
        Self {
            pair_work: pairs().map(|tally| tally.work).sum(),
            pair_reactions: pairs().map(|tally| tally.reactions).sum(),
            ..Self::unknown()
        }
    }

    pub fn of_step(analysis: &Analysis, step: &Step, inputs: &[Input], reacted: &Reacted) -> Self {
        let (spent, read) = inputs.split_at(step.spent.len());
        let free = || spent.iter().map(|input| &input.meta).filter(|meta| meta.role == Role::Free);
        let molecules = free().fold(0u64, |sum, meta| sum.saturating_add(meta.molecules));
        let profile = &analysis.profile;
        // Products that wait for their turn are not unfinished tasks, so count by the slots that tasks fill.
        let is_solo = |rule: &&RuleProfile| profile.spread(rule, |slot| !profile.is_shareable(slot)) == Spread::Solo;
        let slots = profile.rules.iter().filter(is_solo).flat_map(|rule| &rule.reactants);
        let tasks =
            slots.map(|&slot| (free().fold(0u64, |sum, meta| sum.saturating_add(meta.summary.count(slot))), slot));
        let (before, after) = match tasks.max().filter(|&(count, _)| count > 0) {
            Some((count, slot)) => {
                (count, analysis.rows(&reacted.pending, slot).into_iter().filter(|&fills| fills).count())
            }
            None => (molecules, reacted.pending.len()),
        };
        let finished = before.saturating_sub(after as u64).max(1);
        let known = free().map(|meta| meta.cost).max().unwrap_or(0);
        // A step that dropped its very first reaction has learnt only that it is a long one.
        let dropped_first = reacted.tally.reactions() == 0 && step.plan.kind != StepKind::Split;
        let molecule_cost = match reacted.tally.work / finished {
            _ if dropped_first && reacted.pending.len() as u64 >= molecules => known.max(LONG_REACTION),
            0 => known,
            measured => measured,
        };
        Self {
            molecule_cost,
            is_ranged: reacted.is_ranged,
            alone: step.plan.kind != StepKind::Meet,
            read: read.iter().fold(0, |sum, input| sum.saturating_add(input.meta.molecules)),
            rounds: if let [only] = spent { only.meta.rounds.saturating_add(1) } else { 0 },
            ..Self::of_pairs(profile, &reacted.tally)
        }
    }
}
