//! Programs made at random from a seed.

use reference::{Sample, generate_sized};

use super::checks::*;
use super::sample_count;

/// Most are small enough to check quickly; some are large enough for sieves, sparse stores and big inner solutions.
fn samples(count: u64) -> impl Iterator<Item = (u64, Sample)> {
    (0..sample_count(count)).map(|seed| (seed, generate_sized(seed, if seed % 8 == 7 { 40 } else { 10 })))
}

#[test]
fn every_reaction_is_legal_and_the_result_is_inert() {
    samples(120).for_each(|(seed, sample)| check_against_the_reference(&sample, seed));
}

#[test]
fn a_step_depends_only_on_its_inputs_and_its_work_count() {
    samples(120).for_each(|(seed, sample)| check_replay(&sample.text, seed));
}

#[test]
fn what_a_budget_leaves_can_be_taken_up_again() {
    samples(60).for_each(|(seed, sample)| check_resuming(&sample, seed, 7));
}
