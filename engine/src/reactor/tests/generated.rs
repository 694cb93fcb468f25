//! Programs made at random from a seed.

use reference::{Reducer, Replay, Sample, generate_sized};

use super::*;
use crate::Poll;

/// Most are small enough to check quickly; some are large enough for sieves, sparse stores and big inner solutions.
fn samples(count: u64) -> impl Iterator<Item = (u64, Sample)> {
    (0..sample_count(count)).map(|seed| (seed, generate_sized(seed, if seed % 8 == 7 { 40 } else { 10 })))
}

#[test]
fn every_reaction_is_legal_and_the_result_is_inert() {
    for (seed, Sample { text, unique }) in samples(120) {
        let machine = machine(&text);
        let reducer = Reducer::new(machine.program());
        let mut reactor = reactor(&machine, seed, Options { log: true, ..Options::default() });
        assert_eq!(run_out(&mut reactor), Stop::Inert, "{text}");
        let mut replay = Replay::new(&reducer, reducer.first_solution().unwrap());
        for reaction in reactor.take_log() {
            let legal = replay.apply(reaction.rule, &reaction.consumed, &reaction.produced);
            assert!(legal.is_ok(), "{reaction:?}: {legal:?}\n{text}");
        }
        let result = contents(reactor);
        assert!(replay.has_reached(&result) && reducer.is_inert(&result), "{result:?}\n{text}");
        if unique {
            assert_eq!(result, reducer.result(seed).unwrap(), "{text}");
        }
    }
}

#[test]
fn a_step_depends_only_on_its_inputs_and_its_work_count() {
    for (seed, Sample { text, .. }) in samples(120) {
        let machine = machine(&text);
        let mut whole = reactor(&machine, seed, Options::default());
        run_out(&mut whole);
        let until = fastrand::Rng::with_seed(seed).u64(..whole.work() + whole.work() / 4);

        let mut first = reactor(&machine, seed, Options::default());
        first.run(until, u64::MAX, &mut Unattended);
        let fresh = super::machine(&text);
        let mut second =
            Reactor::new(&fresh, seed, Options { native: false, vectors: false, log: true, ..Options::default() });
        second.add(Batch::decode(&machine.first_solution(&mut Unattended).unwrap().encode(), fresh.program()).unwrap());
        while second.work() < first.work() {
            second.run(first.work().min(second.work() + 50), u64::MAX, &mut Unattended);
        }
        assert!(fingerprint(first) == fingerprint(second), "{text}");

        let mut abandoned = reactor(&machine, seed, Options::default());
        abandoned.run(u64::MAX, u64::MAX, &mut |_| Poll::Abandon);
        let mut replayed = reactor(&machine, seed, Options::default());
        replayed.run(abandoned.work(), u64::MAX, &mut Unattended);
        assert!(fingerprint(abandoned) == fingerprint(replayed), "{text}");
    }
}

#[test]
fn what_a_budget_leaves_can_be_taken_up_again() {
    for (seed, Sample { text, unique }) in samples(60) {
        let machine = machine(&text);
        let reducer = Reducer::new(machine.program());
        let mut reactor = reactor(&machine, seed, Options::default());
        while reactor.run(u64::MAX, 7, &mut Unattended) == Stop::Budget {
            let (searched, pending) = reactor.finish();
            let [searched, pending] =
                [searched, pending].map(|batch| Batch::decode(&batch.encode(), machine.program()).unwrap());
            reactor = Reactor::new(&machine, seed, Options::default());
            reactor.add_inert(searched);
            reactor.add(pending);
        }
        let result = contents(reactor);
        assert!(reducer.is_inert(&result), "{result:?}\n{text}");
        assert!(!unique || result == reducer.result(seed).unwrap(), "{result:?}\n{text}");
    }
}
