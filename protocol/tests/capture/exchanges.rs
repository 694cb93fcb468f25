//! Scripted exchanges between requesters and holders.

use std::time::Duration;

use brownian_protocol::capture::{Capture, Mode, Output, Policy, Refusal, Settings, Want};

use crate::world::{World, bucket, peer, settings, want};

const MINUTE: Duration = Duration::from_secs(60);

fn captures(world: &mut World, at: usize, wants: &[Want]) -> bool {
    matches!(world.attempt(at, wants).1, Output::Captured { .. })
}

fn refusal(world: &mut World, at: usize, wants: &[Want]) -> Option<Refusal> {
    match world.attempt(at, wants).1 {
        Output::Aborted { refusal, .. } => Some(refusal),
        _ => None,
    }
}

fn messages(world: &World) -> u64 {
    world.peers.iter().map(|capture| capture.counters().messages).sum()
}

#[test]
fn a_finished_exchange_costs_one_message_a_holder_and_phase_and_leaves_no_state() {
    for (policy, mode, cost) in [(Policy::Optimistic, Mode::Optimistic, 3), (Policy::Pessimistic, Mode::Pessimistic, 7)]
    {
        let mut world = World::of(3, policy);
        let (attempt, outcome) = world.attempt(0, &[want(0, &[1]), want(1, &[1]), want(2, &[2]), want(3, &[0])]);
        assert_eq!(outcome, Output::Captured { attempt, mode });
        world.with(0, |capture, now| capture.react(now, attempt));
        world.pass(MINUTE);
        assert_eq!(messages(&world), 2 * cost);
        assert_eq!(world.next_deadline(), None);
        let counters = world.peers[0].counters();
        assert_eq!((counters.optimistic + counters.pessimistic, counters.aborted), (1, 0));
    }
}

#[test]
fn own_buckets_cost_no_message_and_are_still_exclusive() {
    let mut world = World::of(2, Policy::Pessimistic);
    let (attempt, _) = world.attempt(0, &[want(0, &[0])]);
    assert_eq!(refusal(&mut world, 0, &[want(0, &[0]), want(1, &[1])]), Some(Refusal::Taken(vec![bucket(0)])));
    world.pass(MINUTE);
    assert_eq!(messages(&world), 0);
    assert!(!captures(&mut world, 1, &[want(0, &[0])]));
    world.with(0, |capture, now| capture.give_up(now, attempt));
    assert!(captures(&mut world, 1, &[want(0, &[0])]));
}

#[test]
fn a_refused_attempt_releases_what_it_got_elsewhere() {
    let mut world = World::of(4, Policy::Optimistic);
    assert!(captures(&mut world, 0, &[want(0, &[2])]));
    assert!(!captures(&mut world, 1, &[want(0, &[2]), want(1, &[3])]));
    assert!(captures(&mut world, 0, &[want(1, &[3])]));
}

#[test]
fn fewest_steps_then_lowest_id_wins_at_commit() {
    for (experienced, winner) in [(None, 0), (Some(0), 1)] {
        let mut world = World::of(4, Policy::Pessimistic);
        if let Some(at) = experienced {
            let (attempt, _) = world.attempt(at, &[want(9, &[at])]);
            world.with(at, |capture, now| capture.react(now, attempt));
        }
        for at in [1 - winner, winner] {
            world.begin(at, &[want(0, &[2]), want(1, &[3])]);
        }
        world.settle();
        assert!(
            matches!(&world.events[..], [(_, Output::Aborted { .. }), (at, Output::Captured { .. })] if *at == winner)
        );
    }
}

#[test]
fn a_pending_query_refuses_optimistic_fetches() {
    let mut world = World::new(&[Policy::Optimistic, Policy::Pessimistic, Policy::Optimistic].map(settings));
    world.begin(1, &[want(0, &[2])]);
    world.begin(0, &[want(0, &[2])]);
    world.settle();
    assert!(matches!(&world.events[..], [(0, Output::Aborted { .. }), (1, Output::Captured { .. })]));
}

#[test]
fn a_give_up_that_overtakes_its_request_leaves_no_hold() {
    for policy in [Policy::Optimistic, Policy::Pessimistic] {
        let mut world = World::of(3, policy);
        let attempt = world.begin(0, &[want(0, &[2])]);
        world.with(0, |capture, now| capture.give_up(now, attempt));
        world.in_flight.reverse();
        assert!(captures(&mut world, 1, &[want(0, &[2])]));
    }
}

#[test]
fn a_late_give_up_does_not_release_a_newer_attempt() {
    let mut world = World::of(3, Policy::Optimistic);
    let (first, _) = world.attempt(0, &[want(0, &[2])]);
    world.with(0, |capture, now| capture.give_up(now, first));
    let copy = world.in_flight[0].clone();
    assert!(captures(&mut world, 0, &[want(0, &[2])]));
    world.deliver(copy);
    assert!(!captures(&mut world, 1, &[want(0, &[2])]));
}

#[test]
fn a_lease_lasts_while_it_is_renewed_and_a_sleeper_learns_that_it_lost_it() {
    let mut world = World::of(3, Policy::Optimistic);
    let (attempt, _) = world.attempt(0, &[want(0, &[2])]);
    world.pass(MINUTE);
    assert!(!captures(&mut world, 1, &[want(0, &[2])]));
    world.down.insert(0);
    world.pass(Settings::default().lease);
    assert!(captures(&mut world, 1, &[want(0, &[2])]));
    world.down.clear();
    world.jump_to(world.now);
    world.pass(MINUTE);
    assert_eq!(world.events, [(0, Output::Lost { attempt })]);
}

#[test]
fn a_renewal_restores_the_lease_at_a_restarted_holder() {
    let mut world = World::of(3, Policy::Optimistic);
    assert!(captures(&mut world, 0, &[want(0, &[2])]));
    world.peers[2] = Capture::new(peer(2), Settings::default(), 99);
    world.pass(Settings::default().lease);
    assert!(!captures(&mut world, 1, &[want(0, &[2])]));
}

#[test]
fn removed_can_be_taken_back() {
    let removed = Some(Refusal::Removed(vec![bucket(0)]));
    let undo_by_restoring = |world: &mut World| world.peers[2].restore(&bucket(0));
    let undo_by_waiting = |world: &mut World| world.pass(MINUTE);
    for undo in [undo_by_restoring, undo_by_waiting] {
        let mut world = World::of(3, Policy::Optimistic);
        let (attempt, _) = world.attempt(0, &[want(0, &[2])]);
        world.with(0, |capture, now| capture.react(now, attempt));
        assert_eq!(refusal(&mut world, 1, &[want(0, &[2])]), removed);
        undo(&mut world);
        world.spent.insert(bucket(0));
        assert_eq!(refusal(&mut world, 1, &[want(0, &[2])]), removed);
        world.spent.clear();
        assert!(captures(&mut world, 1, &[want(0, &[2])]));
    }
}

#[test]
fn the_holder_is_the_first_peer_with_a_copy_that_answers() {
    for policy in [Policy::Optimistic, Policy::Pessimistic] {
        let mut world = World::of(5, policy);
        world.down.insert(1);
        world.absent.insert((2, bucket(0)));
        world.begin(0, &[want(0, &[1, 2, 3, 4])]);
        world.pass(Settings::default().answer_timeout);
        assert!(matches!(world.events[..], [(0, Output::Captured { .. })]));
        let held: Vec<_> = world.peers.iter().map(|capture| capture.is_held(world.now, &bucket(0))).collect();
        assert_eq!(held, [false, false, false, true, false]);
    }
}

#[test]
fn with_no_holder_left_work_goes_on_without_a_lease() {
    let mut world = World::of(3, Policy::Pessimistic);
    let attempt = world.begin(0, &[want(0, &[1, 2])]);
    world.with(0, |capture, now| capture.on_failure(now, peer(1), attempt));
    assert_eq!(world.events, []);
    world.with(0, |capture, now| capture.forget_peer(now, &peer(2)));
    assert_eq!(world.events, [(0, Output::Captured { attempt, mode: Mode::Pessimistic })]);
}

#[test]
fn a_forgotten_peer_loses_its_holds() {
    let mut world = World::of(3, Policy::Optimistic);
    assert!(captures(&mut world, 0, &[want(0, &[2])]));
    world.with(2, |capture, now| capture.forget_peer(now, &peer(0)));
    assert!(captures(&mut world, 1, &[want(0, &[2])]));
}
