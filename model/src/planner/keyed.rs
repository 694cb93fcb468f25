//! Rules whose reactants share a key: only buckets with overlapping key ranges meet.

use std::collections::BTreeMap;

use super::round::Round;
use super::survey::{Need, Survey};
use crate::{Demand, Meta, Spread, StepKind};

const MOST_KEY_BITS: u32 = 12;
/// One step tells only so many more bits apart, or a large solution would end in the square of its buckets.
const BITS_A_STEP: u32 = 4;

fn key_range(need: &Need, meta: &Meta) -> (u32, u32) {
    let fills = need.travelling.iter().filter_map(|&slot| meta.summary.fill(slot));
    let ranges = fills.map(|fill| fill.keys.unwrap_or((0, u32::MAX)));
    ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or((0, u32::MAX))
}

/// The runs of two or more buckets that their key ranges chain together.
pub(super) fn overlapping<'a>(need: &Need, buckets: impl Iterator<Item = &'a Meta>) -> Vec<Vec<&'a Meta>> {
    let mut ranged: Vec<_> = buckets.map(|meta| (key_range(need, meta), meta)).collect();
    ranged.sort_by_key(|&(range, _)| range);
    let mut runs: Vec<Vec<&Meta>> = Vec::new();
    let mut reach = 0;
    for ((low, high), meta) in ranged {
        match runs.last_mut() {
            Some(run) if low <= reach => run.push(meta),
            _ => runs.push(vec![meta]),
        }
        reach = reach.max(high);
    }
    runs.retain(|run| run.len() > 1);
    runs
}

/// How finely to partition, so that each cell fits a step. Free buckets do not count: they may shrink first.
pub(super) fn key_bits(survey: &Survey, demand: &Demand) -> u8 {
    let keyed = |meta: &&&Meta| survey.rules(Spread::Keyed).any(|need| need.rule.involves(&meta.summary));
    let (bytes, molecules) = (survey.buckets.iter().filter(keyed))
        .filter(|meta| !survey.is_free(meta))
        .fold((0u64, 0u64), |sum, meta| (sum.0.saturating_add(meta.size()), sum.1.saturating_add(meta.molecules)));
    let cells = bytes.div_ceil(demand.step_bytes.max(1)).max(molecules.div_ceil(demand.step_molecules.max(1)));
    cells.min(1 << MOST_KEY_BITS).next_power_of_two().ilog2() as u8
}

/// How many top bits all keys of a range have in common, in whole steps.
fn depth((low, high): (u32, u32)) -> u32 {
    (low ^ high).leading_zeros() / BITS_A_STEP * BITS_A_STEP
}

/// The bits by which a step on these buckets partitions, on the way to `goal`.
pub(super) fn next_bits(survey: &Survey, group: &[&Meta], goal: u8) -> u8 {
    let ranges = survey.rules(Spread::Keyed).flat_map(|need| {
        group.iter().filter(|meta| need.rule.involves(&meta.summary)).map(move |meta| key_range(need, meta))
    });
    let reached = ranges.reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).map_or(0, depth);
    goal.min((reached + BITS_A_STEP) as u8)
}

pub(super) fn plan<'a>(round: &mut Round<'a>, need: &Need) {
    let (survey, goal) = (round.survey, u32::from(round.key_bits));
    // By how many bits each is in one cell, and then by that cell.
    let mut cells = BTreeMap::<(u32, u64), Vec<&Meta>>::new();
    let settled = survey.involved(need).filter(|meta| round.may_meet(meta));
    for meta in overlapping(need, settled).into_iter().flatten() {
        let (low, high) = key_range(need, meta);
        let bits = if (low ^ high).leading_zeros() >= goal { goal } else { depth((low, high)) };
        cells.entry((bits, u64::from(low) >> (32 - bits))).or_default().push(meta);
    }
    let coarsest = cells.keys().next().map_or(0, |&(bits, _)| bits);
    for ((bits, _), mut metas) in cells {
        metas.retain(|meta| round.is_available(meta));
        if bits == goal {
            for run in overlapping(need, metas.into_iter()) {
                round.groups(&run, 2, |_| true).into_iter().for_each(|group| round.fuse(need.id, group));
            }
            continue;
        }
        let mut groups = round.groups(&metas, 1, |_| true);
        if bits > coarsest {
            // The last group has room for what coarser buckets will bring.
            groups.pop();
        }
        groups.into_iter().for_each(|group| round.take(need.id, StepKind::React, group));
    }
}
