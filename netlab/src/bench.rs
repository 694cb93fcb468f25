//! Times the `brownian` binary beside the same work in plain Rust and plain Python, and checks that they agree.

mod rig;
mod workloads;

use std::path::PathBuf;

use anyhow::{Result, ensure};

use self::rig::{Rig, Usage};
use self::workloads::{GROWTH, JOBS, LIMITS, PEERS, RULES, THREADS, Workload};

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Table {
    /// Classic rule programs beside Rust
    Rules,
    /// Whole jobs beside Rust and Python
    Jobs,
    /// Time and memory with ten times the input
    Growth,
    /// Two threads against one
    Threads,
    /// The same, on the jobs
    JobThreads,
    /// A throw-away grid of two peers against one thread
    Peers,
    /// Start-up, a long countdown, bystanders and rests
    Limits,
}

#[derive(clap::Args)]
pub struct Args {
    /// The tables to make; all by default
    tables: Vec<Table>,
    /// Only these workloads
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// Runs of each program, of which the fastest counts
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    repeat: u32,
    /// Seeds the inputs
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The binary to time; by default the one beside this
    #[arg(long)]
    brownian: Option<PathBuf>,
}

type Row = fn(&Rig, &Workload) -> Result<String>;

impl Table {
    fn layout(self) -> (&'static str, &'static [Workload], Row) {
        match self {
            Self::Rules => ("Workload | Size | CPU s | Rust, CPU s | Times Rust's", RULES, beside_rust),
            Self::Jobs => {
                ("Job | Size | CPU s | Rust, CPU s | Times Rust's | Python, CPU s | Times Python's", JOBS, beside_both)
            }
            Self::Growth => {
                ("Workload | Size, then ten times it | Time grows | Rust's | Memory grows | Rust's", GROWTH, growth)
            }
            Self::Threads => ("Workload | Size | One thread, s | Two, s | Speed-up", THREADS, two_threads),
            Self::JobThreads => ("Job | Size | One thread, s | Two, s | Speed-up", JOBS, two_threads),
            Self::Peers => {
                ("Workload | Size | One thread, s | Two peers, s | Speed-up | Times the CPU", PEERS, two_peers)
            }
            Self::Limits => ("Workload | Size | Wall s | MiB", LIMITS, alone),
        }
    }
}

pub fn run(args: Args) -> Result<()> {
    let tables = if args.tables.is_empty() { clap::ValueEnum::value_variants() } else { &args.tables[..] };
    for name in &args.only {
        let mut workloads = tables.iter().flat_map(|table| table.layout().1);
        ensure!(workloads.any(|workload| workload.name == name), "those tables have no workload called `{name}`");
    }
    let rig = Rig::new(args.brownian.clone(), args.repeat, args.seed)?;
    for (heading, workloads, row) in tables.iter().map(|table| table.layout()) {
        println!("\n| {heading} |\n{}|", "|---".repeat(heading.split('|').count()));
        for workload in
            workloads.iter().filter(|one| args.only.is_empty() || args.only.iter().any(|name| name == one.name))
        {
            rig.write_input(workload)?;
            println!("| {} | {} | {} |", workload.name, workload.size(), row(&rig, workload)?);
        }
    }
    Ok(())
}

/// Brownian's usage and Rust's, once their results are known to be the same.
fn checked(rig: &Rig, workload: &Workload) -> Result<(Usage, Usage)> {
    let (ours, rust) = (rig.brownian(workload, "--threads=1")?, rig.rust(workload)?);
    ensure!(ours.output == rust.output, "Brownian and Rust disagree on {}", workload.name);
    Ok((ours, rust))
}

fn against(ours: &Usage, theirs: &Usage) -> String {
    format!("{:.3} | {:.2}", theirs.cpu, ours.cpu / theirs.cpu)
}

fn beside_rust(rig: &Rig, workload: &Workload) -> Result<String> {
    let (ours, rust) = checked(rig, workload)?;
    Ok(format!("{:.3} | {}", ours.cpu, against(&ours, &rust)))
}

fn beside_both(rig: &Rig, workload: &Workload) -> Result<String> {
    let ((ours, rust), python) = (checked(rig, workload)?, rig.python(workload)?);
    ensure!(ours.output == python.output, "Brownian and Python disagree on {}", workload.name);
    Ok(format!("{:.3} | {} | {}", ours.cpu, against(&ours, &rust), against(&ours, &python)))
}

fn growth(rig: &Rig, workload: &Workload) -> Result<String> {
    let (small, larger) = (checked(rig, workload)?, Workload { rows: 10 * workload.rows, ..*workload });
    rig.write_input(&larger)?;
    let large = checked(rig, &larger)?;
    let factors =
        |of: fn(&Usage) -> f64| format!("{:.1} | {:.1}", of(&large.0) / of(&small.0), of(&large.1) / of(&small.1));
    Ok(format!("{} | {}", factors(|usage| usage.cpu), factors(|usage| usage.mebibytes)))
}

/// Its usage on one thread, and with this option in place of that.
fn spread(rig: &Rig, workload: &Workload, option: &str) -> Result<(Usage, Usage)> {
    let (one, two) = (rig.brownian(workload, "--threads=1")?, rig.brownian(workload, option)?);
    ensure!(one.output == two.output, "one thread and {option} disagree on {}", workload.name);
    Ok((one, two))
}

fn speed_up(one: &Usage, two: &Usage) -> String {
    format!("{:.3} | {:.3} | {:.2}", one.wall, two.wall, one.wall / two.wall)
}

fn two_threads(rig: &Rig, workload: &Workload) -> Result<String> {
    spread(rig, workload, "--threads=2").map(|(one, two)| speed_up(&one, &two))
}

fn two_peers(rig: &Rig, workload: &Workload) -> Result<String> {
    spread(rig, workload, "--peers=2").map(|(one, two)| format!("{} | {:.2}", speed_up(&one, &two), two.cpu / one.cpu))
}

fn alone(rig: &Rig, workload: &Workload) -> Result<String> {
    let (ours, _) = checked(rig, workload)?;
    Ok(format!("{:.3} | {:.0}", ours.wall, ours.mebibytes))
}
