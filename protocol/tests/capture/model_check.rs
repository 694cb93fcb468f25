//! Every interleaving of two requesters that want the same two buckets, on the production state machines.
//!
//! Messages arrive in any order. A run may also spend a budget of faults: a message lost, a message repeated, or the
//! clock reaching a deadline at any moment. `EXTRA_FAULTS=1` raises every budget, at some thirty times the cost.

use brownian_protocol::capture::{Ask, AttemptId, Output, Policy, Request, Standing, Verdict};
use stateright::{Checker, Model, Property};

use crate::world::{Envelope, Message, RULE, World, bucket, peer, settings, want};

const BUCKETS: [u32; 2] = [0, 1];

struct Contest {
    policies: [Policy; 2],
    /// The holder of each bucket. Peers 0 and 1 are the requesters.
    holders: [usize; 2],
    attempts: [u8; 2],
    faults: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Status {
    Idle,
    Asking,
    Working(AttemptId),
    Reacted,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    world: World,
    status: [Status; 2],
    attempts_left: [u8; 2],
    faults_left: u8,
    /// No message has been lost or outlasted a deadline.
    timely: bool,
    first_has_committed: bool,
    first_lost_after_commit: bool,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Begin(usize),
    React(usize, AttemptId),
    Deliver(usize),
    Repeat(usize),
    Lose(usize),
    Wait,
}

impl State {
    fn is_quiet(&self) -> bool {
        self.world.in_flight.is_empty()
            && self.status.iter().all(|status| matches!(status, Status::Idle | Status::Reacted))
    }

    fn has_two_winners(&self) -> bool {
        self.status.iter().all(|status| matches!(status, Status::Working(_) | Status::Reacted))
    }

    /// Waiting is free when nothing else can happen; otherwise it is a fault, which keeps runs finite.
    fn waiting_is_free(&self) -> bool {
        self.world.in_flight.is_empty() && !self.status.iter().any(|status| matches!(status, Status::Working(_)))
    }

    /// Whether a third party would be granted the bucket now.
    fn is_free(&self, index: u32, holder: usize) -> bool {
        let ask = Ask::Fetch(vec![bucket(index)]);
        let request = Request { attempt: AttemptId(0), serial: 0, rule: RULE, rate: None, steps: 0, ask };
        let response =
            self.world.peers[holder].clone().on_request(self.world.now, peer(9), &request, |_| Standing::Live);
        response.is_some_and(|response| matches!(response.verdict, Verdict::Granted { .. }))
    }

    fn absorb_events(&mut self) {
        let commits = |envelope: &Envelope| {
            envelope.from == 0 && matches!(&envelope.message, Message::Request(Request { ask: Ask::Commit(_), .. }))
        };
        self.first_has_committed |= self.status[0] == Status::Asking && self.world.in_flight.iter().any(commits);
        for (at, event) in std::mem::take(&mut self.world.events) {
            match event {
                Output::Captured { attempt, .. } => self.status[at] = Status::Working(attempt),
                Output::Aborted { .. } => {
                    self.status[at] = Status::Idle;
                    self.first_lost_after_commit |= at == 0 && self.first_has_committed;
                }
                Output::Lost { .. } | Output::Send { .. } => {}
            }
        }
        self.world.in_flight.sort();
    }
}

impl Model for Contest {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let peers = self.holders.into_iter().fold(1, usize::max) + 1;
        let settings: Vec<_> = (0..peers).map(|index| settings(self.policies[index % 2])).collect();
        vec![State {
            world: World::new(&settings),
            status: [Status::Idle; 2],
            attempts_left: self.attempts,
            faults_left: self.faults,
            timely: true,
            first_has_committed: false,
            first_lost_after_commit: false,
        }]
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for (at, status) in state.status.into_iter().enumerate() {
            match status {
                Status::Idle if state.attempts_left[at] > 0 => actions.push(Action::Begin(at)),
                Status::Working(attempt) => actions.push(Action::React(at, attempt)),
                _ => {}
            }
        }
        for index in 0..state.world.in_flight.len() {
            actions.push(Action::Deliver(index));
            if state.faults_left > 0 {
                actions.extend([Action::Repeat(index), Action::Lose(index)]);
            }
        }
        if state.world.next_deadline().is_some() && (state.waiting_is_free() || state.faults_left > 0) {
            actions.push(Action::Wait);
        }
    }

    fn next_state(&self, state: &State, action: Action) -> Option<State> {
        let mut next = state.clone();
        match action {
            Action::Begin(at) => {
                next.attempts_left[at] -= 1;
                next.status[at] = Status::Asking;
                next.world.begin(at, &BUCKETS.map(|index| want(index, &[self.holders[index as usize]])));
            }
            Action::React(at, attempt) => {
                next.status[at] = Status::Reacted;
                next.world.with(at, |capture, now| capture.react(now, attempt));
            }
            Action::Deliver(index) => {
                let envelope = next.world.in_flight.remove(index);
                next.world.deliver(envelope);
            }
            Action::Repeat(index) => {
                next.faults_left -= 1;
                next.world.deliver(state.world.in_flight[index].clone());
            }
            Action::Lose(index) => {
                next.faults_left -= 1;
                next.timely = false;
                next.world.in_flight.remove(index);
            }
            Action::Wait => {
                next.faults_left -= u8::from(!state.waiting_is_free());
                next.timely &= state.world.in_flight.is_empty();
                // A receipt reaches every view before any time has passed.
                if state.status.contains(&Status::Reacted) {
                    next.world.spent.extend(BUCKETS.map(bucket));
                }
                next.world.jump_to(state.world.next_deadline()?);
            }
        }
        next.absorb_events();
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::<Self>::always("on a timely network no bucket is captured twice", |_, state| {
                !state.timely || !state.has_two_winners()
            }),
            Property::<Self>::always("once its queries are in, the first in the order wins", |_, state| {
                !state.timely || !state.first_lost_after_commit
            }),
            Property::<Self>::always("on a timely network aborted attempts leave no hold", |contest, state| {
                let all_aborted = state.timely && state.is_quiet() && state.status == [Status::Idle; 2];
                !all_aborted || BUCKETS.into_iter().zip(contest.holders).all(|(id, holder)| state.is_free(id, holder))
            }),
            Property::<Self>::eventually("every attempt ends and every hold expires", |contest, state| {
                let mut actions = Vec::new();
                contest.actions(state, &mut actions);
                let all_free =
                    || BUCKETS.into_iter().zip(contest.holders).all(|(id, holder)| state.is_free(id, holder));
                actions.is_empty() && state.is_quiet() && all_free()
            }),
            Property::<Self>::sometimes("the first wins", |_, state| state.status[0] == Status::Reacted),
            Property::<Self>::sometimes("the second wins", |_, state| state.status[1] == Status::Reacted),
        ];
        if self.faults > 0 {
            let name = "a fault lets both win, which is why the ledger decides";
            properties.push(Property::<Self>::sometimes(name, |_, state| state.has_two_winners()));
        }
        properties
    }
}

fn check(holders: [usize; 2], attempts: [u8; 2], faults: u8) {
    use Policy::{Optimistic, Pessimistic};
    let faults = faults + std::env::var("EXTRA_FAULTS").map_or(0, |extra| extra.parse().expect("a small number"));
    for policies in [[Optimistic; 2], [Pessimistic; 2], [Pessimistic, Optimistic], [Optimistic, Pessimistic]] {
        let checker = Contest { policies, holders, attempts, faults }.checker().spawn_dfs().join();
        println!("{policies:?}, holders {holders:?}: {} states", checker.unique_state_count());
        checker.assert_properties();
    }
}

#[test]
fn two_other_peers_hold_one_bucket_each() {
    check([2, 3], [1, 1], 0);
}

#[test]
fn each_requester_holds_one_bucket() {
    check([0, 1], [2, 1], 1);
}

#[test]
fn one_other_peer_holds_both() {
    check([2, 2], [1, 2], 1);
}
