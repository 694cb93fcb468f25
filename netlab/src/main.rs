//! Brownian's seeded simulator, network scenarios and benchmarks.

mod scenario;

use clap::Parser;

/// Brownian's seeded simulator, network scenarios and benchmarks.
#[derive(Parser)]
#[command(name = "netlab")]
enum Command {
    /// Run real nodes in network namespaces (needs root)
    Scenario(scenario::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Scenario(args) => scenario::run(args),
    }
}
