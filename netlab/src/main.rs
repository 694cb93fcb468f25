//! Brownian's seeded simulator, network scenarios and benchmarks.

mod bench;
mod crowd;
mod scale;
mod scenario;
mod simulate;
mod thesis;

use clap::Parser;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Brownian's seeded simulator, network scenarios and benchmarks.
#[derive(Parser)]
#[command(name = "netlab")]
enum Command {
    /// Run seeded faults against the production protocols, and check every result
    Simulate(simulate::Args),
    /// Measure simulated grids of up to ten thousand peers
    Scale(scale::Args),
    /// Measure what real volunteers cost, idle, as their number grows (Linux)
    Crowd(crowd::Args),
    /// Repeat the capture experiments of Obrovac's thesis
    Thesis(thesis::Args),
    /// Run real nodes in network namespaces (needs root)
    Scenario(scenario::Args),
    /// Time the binary beside plain Rust and Python
    Bench(bench::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Simulate(args) => simulate::run(args),
        Command::Scale(args) => std::thread::scope(|scope| simulate::spawn(scope, || scale::run(args)).join())
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
        Command::Crowd(args) => crowd::run(args),
        Command::Thesis(args) => thesis::run(args),
        Command::Scenario(args) => scenario::run(args),
        Command::Bench(args) => bench::run(args),
    }
}
