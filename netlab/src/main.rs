//! Brownian's seeded simulator, network scenarios and benchmarks.

mod scenario;
mod thesis;

use clap::Parser;

/// Brownian's seeded simulator, network scenarios and benchmarks.
#[derive(Parser)]
#[command(name = "netlab")]
enum Command {
    /// Repeat the capture experiments of Obrovac's thesis
    Thesis(thesis::Args),
    /// Run real nodes in network namespaces (needs root)
    Scenario(scenario::Args),
}

fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Thesis(args) => thesis::run(args),
        Command::Scenario(args) => scenario::run(args),
    }
}
