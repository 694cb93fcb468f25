//! Rules with two reactants and no key: small buckets are fused, and large ones meet two at a time.

use super::reading;
use super::round::Round;
use super::survey::{Need, Survey};
use crate::{Fill, Meta, Order, StepKind};

/// A rule that leaves fewer molecules than this in a bucket makes each one shrink well enough alone.
const LEAST_STRAINER: u64 = 256;
/// A guess at how many times fewer pairs are left to test once buckets have met the strainer.
const STRAINED_AWAY: u64 = 64;

/// Whether a reaction may take one molecule from each bucket.
pub(super) fn unmet(survey: &Survey, need: &Need, a: &Meta, b: &Meta) -> bool {
    let version = survey.shared.version;
    let met = a
        .marks_under(version)
        .zip(b.marks_under(version))
        .is_some_and(|(a, b)| a.met.binary_search(&b.lineage).is_ok() || b.met.binary_search(&a.lineage).is_ok());
    !met && (may_react(need, a, b) || may_react(need, b, a))
}

fn may_react(need: &Need, first: &Meta, second: &Meta) -> bool {
    let &[first_slot, second_slot] = &need.travelling[..] else { return true };
    let (Some(first), Some(second)) = (first.summary.fill(first_slot), second.summary.fill(second_slot)) else {
        return false;
    };
    // The orders speak of the rule's two reactants, so they apply only where those are the two that travel.
    need.rule.reactants != need.travelling || need.rule.orders.iter().all(|order| may_hold(order, first, second))
}

fn may_hold(order: &Order, first: &Fill, second: &Fill) -> bool {
    let (lesser, greater) = if order.lesser == 0 { (first, second) } else { (second, first) };
    let bounds = |fill: &Fill, field: usize| fill.bounds.get(field).copied().flatten();
    match (bounds(lesser, order.fields.0), bounds(greater, order.fields.1)) {
        (Some((least, _)), Some((_, greatest))) => least < greatest || (least == greatest && !order.strict),
        _ => true,
    }
}

pub(super) fn any_unmet(survey: &Survey, need: &Need, buckets: &[&Meta]) -> bool {
    buckets.iter().enumerate().any(|(place, a)| buckets[..place].iter().any(|b| unmet(survey, need, a, b)))
}

/// A guess at the work of testing every pair of these buckets' molecules.
pub(super) fn search_work(buckets: &[&Meta]) -> u64 {
    let molecules = buckets.iter().fold(0u64, |sum, meta| sum.saturating_add(meta.molecules));
    let cost = buckets.iter().filter(|meta| meta.marks.is_some()).map(|meta| meta.cost).max().unwrap_or(0);
    (molecules.saturating_mul(molecules) / 2).saturating_mul(cost)
}

/// A rule that removes molecules often finds a few that remove most others, as small primes do in a sieve. Where the
/// remains of one bucket have proved better at that than any other's, the rest meet it first, and so test far fewer
/// pairs among themselves.
fn strain<'a>(round: &mut Round<'a>, need: &Need) {
    let survey = round.survey;
    let vigour = |meta: &Meta| meta.marks_under(survey.shared.version).map_or(0, |marks| marks.vigour);
    let candidates = survey.involved(need).filter(|meta| vigour(meta) > 0 && meta.molecules >= LEAST_STRAINER);
    let Some(strainer) = candidates.max_by_key(|meta| vigour(meta)) else { return };
    let mut unstrained: Vec<_> = (survey.involved(need))
        .filter(|meta| meta.id != strainer.id && unmet(survey, need, strainer, meta) && round.is_available(meta))
        .filter(|meta| !survey.has_solo_work(meta))
        .collect();
    for reader in unstrained.extract_if(.., |meta| reading::may_read(survey, need, meta, strainer)) {
        round.read(need.id, reader, &[strainer]);
    }
    if round.is_available(strainer) && !unstrained.is_empty() {
        // Each visit costs a round trip, so the strainer takes all the inert buckets that it can at once.
        unstrained.sort_by_key(|meta| survey.is_free(meta));
        let grain = round.demand.grain;
        let fits = |group: &[&Meta]| {
            group.iter().all(|meta| !survey.is_free(meta)) && search_work(group) / STRAINED_AWAY <= grain
        };
        let next = round.groups(&unstrained, 1, fits)[0];
        round.take(need.id, StepKind::Meet, &[&[strainer], next].concat());
    }
    round.hold_back(&unstrained);
}

pub(super) fn plan<'a>(round: &mut Round<'a>, need: &Need) {
    let survey = round.survey;
    if need.rule.shrinks && !need.rule.reduces && !need.rule.one_shot {
        strain(round, need);
    }
    // A rule that only shrinks its molecules loses nothing by waiting for the tasks that make them.
    let may_meet = |meta: &Meta| round.may_meet(meta) && !(need.rule.reduces && survey.has_solo_work(meta));
    let mut waiting: Vec<_> = survey.involved(need).filter(|meta| may_meet(meta) && round.is_available(meta)).collect();
    waiting.sort_by_cached_key(|meta| meta.molecules);

    let grain = round.demand.grain;
    let cheap = |group: &[&Meta]| need.rule.reduces || search_work(group) <= grain;
    let mut apart = Vec::new();
    for group in round.groups(&waiting, if need.rule.reduces { 2 } else { 1 }, cheap) {
        if any_unmet(survey, need, group) { round.fuse(need.id, group) } else { apart.extend_from_slice(group) }
    }
    while let Some(a) = apart.pop() {
        let must_capture = |b: &&Meta| !reading::is_enough(survey, need, a, b) && unmet(survey, need, a, b);
        if let Some(place) = apart.iter().rposition(must_capture) {
            let pair = [a, apart.remove(place)];
            let both_inert = pair.iter().all(|meta| !survey.is_free(meta));
            round.take(need.id, if both_inert { StepKind::Meet } else { StepKind::React }, &pair);
        }
    }
    if need.rule.spares_one {
        reading::plan(round, need);
    }
}
