//! `netlab scenario`: real `brownian` processes on networks made of namespaces.
//!
//! `sandbox` isolates a run, `network` builds hosts and links in it, `node` and `job` drive the binary from outside,
//! and the other modules are the scenarios.

mod campuses;
mod discovery;
mod dns;
mod faults;
mod job;
mod liars;
mod nat;
mod network;
mod node;
mod rendezvous;
mod sandbox;

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Options of `netlab scenario`.
#[derive(clap::Args)]
pub struct Args {
    name: Name,
    /// The binary to test [default: `brownian` beside this program]
    #[arg(long, env = "BROWNIAN", value_name = "FILE")]
    brownian: Option<PathBuf>,
    /// Keep each process's log in this directory
    #[arg(long, value_name = "DIR")]
    logs: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Name {
    /// Three nodes find each other by mDNS alone; a stranger on their link gets nothing
    Mdns,
    /// A node reaches the rest through one bootstrap peer
    Bootstrap,
    /// Two machines, four commands, default settings
    Newcomer,
    /// The network splits, both sides work, and it heals
    Partition,
    /// Twelve nodes, one killed or restarted every second
    Churn,
    /// A tenth of all packets are lost, and the rest take 100 ms
    Flaky,
    /// Members behind two routers, with hole punching and then with only the relay
    Nat,
    /// The same on IPv6 alone, behind two firewalls
    Nat6,
    /// Two campuses with public addresses behind firewalls
    Campuses,
    /// Nodes that start before DNS works
    Dns,
    /// Two members find each other through Kubo
    Rendezvous,
    /// An open grid in which a third of the workers cheat
    Liars,
}

/// Runs one scenario, and fails unless its fault happened and the result was exact.
pub fn run(args: Args) -> Result<()> {
    let scenario = match args.name {
        Name::Mdns => discovery::mdns,
        Name::Bootstrap => discovery::bootstrap,
        Name::Newcomer => discovery::newcomer,
        Name::Partition => faults::partition,
        Name::Churn => faults::churn,
        Name::Flaky => faults::flaky,
        Name::Nat => nat::masquerading,
        Name::Nat6 => nat::firewalled,
        Name::Campuses => campuses::run,
        Name::Dns => dns::run,
        Name::Rendezvous => rendezvous::run,
        Name::Liars => liars::run,
    };
    sandbox::run(args.brownian, args.logs, scenario)
}

/// Polls until a condition holds. The limit is generous because the machine may be busy.
fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    const LIMIT: Duration = Duration::from_secs(90);
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < LIMIT, "waited {} s for {what}", LIMIT.as_secs());
        std::thread::sleep(Duration::from_millis(200));
    }
    Ok(())
}
