//! What becomes of a sub-solution once it is inert.

use super::round::{task, ways};
use super::survey::Survey;
use crate::{Demand, HandsOn, Meta, Plan, Role, RuleProfile, StepKind, Task};

/// A bucket this small may hold a molecule that the next phase's rule takes out of the solution.
const FEW_MOLECULES: u64 = 4;
/// The most buckets of the parent that a hand-on takes, to find its rule and that rule's other reactants.
const MOST_PARTNERS: usize = 8;

/// `inside` has all the sub-solution's buckets, the shared one too.
pub(super) fn plan(
    parent: &Survey,
    placeholder: &Meta,
    inside: &[&Meta],
    demand: &Demand,
    available: &dyn Fn(&Meta) -> bool,
) -> Option<Task> {
    let hand_on = parent.profile.rules.iter().find_map(|rule| hand_on(parent, rule, inside));
    let (kind, spend, carried) = match hand_on.filter(|_| placeholder.rounds == 0) {
        Some((spend, carried)) => (StepKind::HandOn, spend, carried),
        None => (StepKind::Fold, inside.to_vec(), Vec::new()),
    };
    let spend = [&[placeholder], &spend[..]].concat();
    let plan =
        Plan { kind, ways: ways(demand, 0), carried: carried.iter().map(|meta| meta.id).collect(), ..Plan::default() };
    spend.iter().all(|meta| available(meta)).then(|| task(parent.shared, &spend, plan))
}

/// The buckets to spend and those to carry, if this rule is likely to pass the sub-solution's rest on.
fn hand_on<'a>(parent: &Survey<'a>, rule: &RuleProfile, inside: &[&'a Meta]) -> Option<(Vec<&'a Meta>, Vec<&'a Meta>)> {
    let HandsOn { solution, takes_data } = rule.hands_on?;
    let wanted = || rule.participants().filter(|&slot| slot != solution);
    let partners = parent.buckets.iter().copied().filter(|meta| wanted().any(|slot| meta.summary.count(slot) > 0));
    let partners: Vec<_> = partners.collect();
    let present = |slot| partners.iter().chain([&parent.shared]).any(|meta| meta.summary.count(slot) > 0);
    let (carried, mut spend): (Vec<&Meta>, Vec<&Meta>) = inside.iter().partition(|meta| {
        meta.role == Role::Inert
            && !parent.profile.holds_rule(&meta.summary)
            && (!takes_data || meta.molecules > FEW_MOLECULES)
    });
    let ready = wanted().chain([rule.own]).all(present) && partners.len() <= MOST_PARTNERS && carried.len() > 1;
    spend.extend(partners);
    ready.then_some((spend, carried))
}
