//! The switch between sub-protocols, dormancy, and changing rule.

use std::collections::BTreeSet;
use std::time::Duration;

use brownian_protocol::capture::{Mode, Output, Policy, Settings};
use model::RuleId;

use crate::world::{RULE, World, bucket, want};

const SPENT: u32 = 1000;
const OTHER_RULE: RuleId = RuleId(1);

fn world(policy: Policy) -> World {
    let mut world = World::of(3, policy);
    world.spent.insert(bucket(SPENT));
    world
}

fn fail(world: &mut World, at: usize, times: usize) {
    for _ in 0..times {
        assert!(matches!(world.attempt(at, &[want(SPENT, &[2])]).1, Output::Aborted { .. }));
    }
}

/// Captures buckets that nobody else wants, and lets them go again.
fn succeed(world: &mut World, at: usize, holder: usize, buckets: u32) -> Mode {
    let wants: Vec<_> = (0..buckets).map(|index| want(index, &[holder])).collect();
    let (attempt, Output::Captured { mode, .. }) = world.attempt(at, &wants) else { panic!("nobody contends") };
    world.with(at, |capture, now| capture.give_up(now, attempt));
    world.settle();
    mode
}

#[test]
fn a_peer_is_optimistic_while_sigma_to_the_number_of_buckets_reaches_the_threshold() {
    let mut world = world(Settings::default().policy);
    for _ in 0..8 {
        assert_eq!(succeed(&mut world, 0, 2, 5), Mode::Optimistic);
    }
    fail(&mut world, 0, 2);
    assert_eq!(succeed(&mut world, 0, 2, 2), Mode::Pessimistic, "0.8 squared is below 0.7");
    let last = (0..10).map(|_| succeed(&mut world, 0, 2, 2)).last();
    assert_eq!(last, Some(Mode::Optimistic));
}

#[test]
fn rates_are_heard_in_requests_and_in_responses() {
    let mut world = world(Settings::default().policy);
    fail(&mut world, 0, 5);
    assert_eq!(succeed(&mut world, 2, 2, 2), Mode::Pessimistic);
    assert_eq!(succeed(&mut world, 1, 0, 2), Mode::Optimistic);
    assert_eq!(succeed(&mut world, 1, 1, 2), Mode::Pessimistic);
}

#[test]
fn one_bucket_is_fetched_at_once_however_often_that_has_failed() {
    let mut world = world(Settings::default().policy);
    fail(&mut world, 0, 5);
    assert_eq!(succeed(&mut world, 0, 2, 1), Mode::Optimistic);
}

#[test]
fn ten_aborts_in_a_row_put_a_pessimistic_peer_to_sleep_but_it_still_holds() {
    let mut world = world(Policy::Pessimistic);
    let delay = Settings::default().message_delay;
    for _ in 0..10 {
        assert!(!world.peers[0].is_dormant(world.now));
        world.begin(0, &[want(SPENT, &[2])]);
        for _ in 0..2 {
            world.now += delay;
            world.hop();
        }
    }
    assert!(world.peers[0].is_dormant(world.now + delay * 16 - Duration::from_nanos(1)));
    assert!(!world.peers[0].is_dormant(world.now + delay * 24));
    assert!(world.peers[0].next_deadline().is_some_and(|time| time <= world.now + delay * 24));
    succeed(&mut world, 1, 0, 1);
}

#[test]
fn an_optimistic_peer_never_sleeps() {
    let mut world = world(Policy::Optimistic);
    fail(&mut world, 0, 30);
    assert!(!world.peers[0].is_dormant(world.now));
}

#[test]
fn only_a_pessimistic_failure_turns_a_peer_from_the_worst_rule_to_the_best() {
    for (policy, next) in [(Policy::Pessimistic, OTHER_RULE), (Policy::Optimistic, RULE)] {
        let mut world = world(policy);
        succeed(&mut world, 0, 2, 1);
        assert_eq!(world.peers[0].choose_rule(&[RULE, OTHER_RULE]), Some(RULE));
        fail(&mut world, 0, 1);
        assert_eq!(world.peers[0].choose_rule(&[RULE, OTHER_RULE]), Some(next));
    }
}

#[test]
fn no_rule_with_work_is_forgotten() {
    let mut world = world(Policy::Pessimistic);
    fail(&mut world, 0, 5);
    let rules = [RULE, OTHER_RULE, RuleId(2)];
    let chosen: BTreeSet<_> = (0..40).filter_map(|_| world.peers[0].choose_rule(&rules)).collect();
    assert_eq!(chosen, rules.into());
    assert_eq!(world.peers[0].choose_rule(&[]), None);
}
