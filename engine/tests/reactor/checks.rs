//! What must hold of any program that ends without an error.

use reference::{Reducer, Replay, Sample};

use super::*;

/// Every reaction is legal, and the result is inert.
pub fn check_against_the_reference(Sample { text, unique }: &Sample, seed: u64) {
    let machine = machine(text);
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
    if *unique {
        assert_eq!(result, reducer.result(seed).unwrap(), "{text}");
    }
}

/// However a run stopped, one that is only interpreted, in short slices, gets to the same bytes at the same work count.
pub fn check_replay(text: &str, seed: u64) {
    let (machine, mut random) = (machine(text), fastrand::Rng::with_seed(seed));
    let mut whole = reactor(&machine, seed, compiling(Compilation::AtOnce));
    run_out(&mut whole);
    // On a machine of its own, the second run meets the pruned modules of the first, which had another seed.
    let apart = super::machine(text);
    let [mut earlier, mut pruned] = [seed ^ 1, seed].map(|seed| reactor(&apart, seed, compiling(Compilation::Early)));
    earlier.run(whole.work(), u64::MAX, &mut Unattended);
    run_out(&mut pruned);
    let [mut by_work, mut by_reactions, mut abandoned] = [(); 3].map(|()| reactor(&machine, seed, Options::default()));
    by_work.run(random.u64(..=whole.work()), u64::MAX, &mut Unattended);
    let most = random.u64(..=whole.reactions());
    by_reactions.run(u64::MAX, most, &mut Unattended);
    assert_eq!(by_reactions.reactions(), most, "{text}");
    abandoned.run(u64::MAX, u64::MAX, &mut |_| Poll::Abandon);

    let (fresh, bytes) = (super::machine(text), machine.first_solution(&mut Unattended).unwrap().encode());
    for first in [whole, pruned, by_work, by_reactions, abandoned] {
        let plain = Options { log: true, ..compiling(Compilation::Never) };
        let mut second = Reactor::new(&fresh, seed, plain);
        second.add(Batch::decode(&bytes, fresh.program(), &files::Files::temporary()).unwrap());
        while second.run(first.work().min(second.work() + 50), u64::MAX, &mut Unattended) == Stop::Budget
            && second.work() < first.work()
        {}
        assert_eq!((first.in_hand(), first.pending()), (second.in_hand(), second.pending()), "{text}");
        assert!(fingerprint(first) == fingerprint(second), "{text}");
    }
}

/// A run that is encoded and taken up again after every few reactions still ends inert.
pub fn check_resuming(Sample { text, unique }: &Sample, seed: u64, reactions: u64) {
    let machine = machine(text);
    let reducer = Reducer::new(machine.program());
    let mut reactor = reactor(&machine, seed, Options::default());
    while reactor.run(u64::MAX, reactions, &mut Unattended) == Stop::Budget {
        let (searched, pending) = reactor.finish();
        let [searched, pending] = [searched, pending]
            .map(|batch| Batch::decode(&batch.encode(), machine.program(), &files::Files::temporary()).unwrap());
        reactor = Reactor::new(&machine, seed, Options::default());
        reactor.add_inert(searched);
        reactor.add(pending);
    }
    let result = contents(reactor);
    assert!(reducer.is_inert(&result), "{result:?}\n{text}");
    assert!(!unique || result == reducer.result(seed).unwrap(), "{result:?}\n{text}");
}
