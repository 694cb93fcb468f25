//! The reactor against the reference reducer, and against itself when sliced, stopped or compiled differently.

mod arithmetic;
mod behaviour;
mod checks;
mod collector;
mod generated;
mod programs;
mod side_exits;

use language::Value;

use brownian_engine::{Batch, Compilation, Compiled, Machine, Options, Poll, Reactor, Stop, Tally, Unattended};

/// `BROWNIAN_SAMPLES` asks for a longer search.
fn sample_count(usual: u64) -> u64 {
    std::env::var("BROWNIAN_SAMPLES").map_or(usual, |count| count.parse().unwrap())
}

fn machine(text: &str) -> Machine {
    let compiled = language::compile("test.hocl", text).unwrap_or_else(|errors| panic!("{errors}\n{text}"));
    Machine::new(Compiled::new(compiled.program.into()))
}

fn reactor(machine: &Machine, seed: u64, options: Options) -> Reactor {
    let mut reactor = Reactor::new(machine, seed, options);
    reactor.add(machine.first_solution(&mut Unattended).unwrap());
    reactor
}

fn compiling(compilation: Compilation) -> Options {
    Options { compilation, ..Options::default() }
}

fn run_out(reactor: &mut Reactor) -> Stop {
    reactor.run(u64::MAX, u64::MAX, &mut Unattended)
}

/// All that a replay has to reproduce.
fn fingerprint(reactor: Reactor) -> (u64, Vec<Tally>, Vec<u8>, Vec<u8>) {
    let (work, tallies, (searched, pending)) = (reactor.work(), reactor.tallies(), reactor.finish());
    (work, tallies, searched.encode(), pending.encode())
}

fn contents(reactor: Reactor) -> Vec<Value> {
    let (mut all, pending): (Batch, _) = reactor.finish();
    all.append(pending);
    all.sorted().collect()
}
