//! `netlab simulate`: the production members, planner and engine under seeded faults, with an independent checker.

pub mod census;
mod checker;
mod faults;
pub mod grid;
mod guards;
mod journal;
pub mod programs;
#[cfg(test)]
mod promises;
mod shortages;
mod story;
pub mod user;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread::{Scope, ScopedJoinHandle};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};

use census::Census;
use programs::Library;
use story::{Setting, Story};

/// What so many seeds must all have met between them, or they prove too little.
const ENOUGH_SEEDS: u64 = 1000;
const COVERAGE: &[&str] = &[
    "captures, optimistic",
    "captures, pessimistic",
    "changes of term",
    "checkpoints",
    "ended jobs read back from disk",
    "injections applied",
    "liars banned",
    "liars banned before their step counted",
    "native steps struck",
    "pieces of large blobs",
    "plan: change the shared bucket",
    "plan: fold",
    "plan: fuse",
    "plan: hand on",
    "plan: meet in pairs",
    "plan: partition by key",
    "plan: react alone",
    "plan: read partners",
    "plan: split",
    "plan: undo a reading",
    "receipts rejected: an injection is repeated",
    "receipts rejected: an input is newer than the step",
    "receipts rejected: an input is not live",
    "receipts rejected: malformed",
    "receipts rejected: the shared bucket has been replaced",
    "receipts rejected: the shared bucket is unknown",
    "steps confirmed",
    "steps of attached members",
    "steps of strangers",
    "steps out of memory",
    "steps replayed",
    "steps without room",
    "waits with a true reason",
];

#[derive(clap::Args)]
pub struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Replay one seed. RUST_LOG=debug tells its story, and RUST_LOG=trace every event
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    #[arg(long, value_enum, default_value_t)]
    setting: Setting,
    /// Stop after this many seeds have failed
    #[arg(long, default_value_t = 5)]
    failures: usize,
    /// How many seeds to run at once [default: one for each core]
    #[arg(long)]
    threads: Option<usize>,
}

pub fn run(args: Args) -> Result<()> {
    let (from, seeds) = args.seed.map_or((args.from, args.seeds), |seed| (seed, 1));
    if args.seed.is_some() {
        let filter = tracing_subscriber::EnvFilter::from_default_env();
        tracing_subscriber::fmt()
            .with_env_filter(filter)
            .without_time()
            .with_ansi(false)
            .with_target(false)
            .log_internal_errors(false)
            .init();
    }
    let started = Instant::now();
    let threads = args.threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
    let (census, failures) = run_seeds(from..from + seeds, args.setting, threads, args.failures);
    for (what, count) in census.counts.iter().filter(|(what, _)| !what.starts_with("work ")) {
        println!("{count:>12}  {what}");
    }

    ensure!(failures.is_empty(), "seed {} is the first to fail; replay it with --seed", failures[0]);
    println!("{seeds} seeds pass: {} events in {:.1} s", census.events, started.elapsed().as_secs_f64());
    if seeds >= ENOUGH_SEEDS && args.setting == Setting::Mixed {
        let unmet: Vec<_> = COVERAGE.iter().filter(|what| census.get(what) == 0).collect();
        ensure!(unmet.is_empty(), "no seed came to {unmet:?}");
    }
    Ok(())
}

/// Starts a thread for simulated steps. On a smaller stack, the engine would map and unmap one of its own for each step.
pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> ScopedJoinHandle<'scope, T> {
    std::thread::Builder::new().stack_size(128 << 20).spawn_scoped(scope, work).expect("the system starts a thread")
}

fn run_seeds(
    seeds: std::ops::Range<u64>,
    setting: Setting,
    threads: usize,
    most_failures: usize,
) -> (Census, Vec<u64>) {
    let next = AtomicU64::new(seeds.start);
    let totals = Mutex::new((Census::default(), Vec::new()));
    let work = || {
        let mut library = Library::default();
        loop {
            let seed = next.fetch_add(1, Ordering::Relaxed);
            if seed >= seeds.end {
                return;
            }
            let outcome = catch_unwind(AssertUnwindSafe(|| run_seed(seed, setting, &mut library)));
            let mut totals = totals.lock().expect("no seed runs under the lock");
            match outcome.unwrap_or_else(|_| Err(anyhow!("it panicked"))) {
                Ok(census) => totals.0.merge(&census),
                Err(failure) => {
                    println!("seed {seed} FAILS: {failure:#}");
                    totals.1.push(seed);
                    library = Library::default();
                }
            }
            if totals.1.len() >= most_failures {
                next.store(seeds.end, Ordering::Relaxed);
            }
        }
    };
    std::thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(spawn(scope, work))));
    let (census, mut failures) = totals.into_inner().expect("no seed runs under the lock");
    failures.sort_unstable();
    (census, failures)
}

fn run_seed(seed: u64, setting: Setting, library: &mut Library) -> Result<Census> {
    let mut story = Story::new(seed, setting, library)?;
    let outcome = story.run();
    tracing::debug!("{}", story.describe());
    outcome.map(|()| story.grid.census)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeds_pass_with_both_sub_protocols_in_play() {
        let (census, failures) = run_seeds(0..100, Setting::Mixed, 2, 1);
        assert_eq!(failures, [0; 0]);
        assert!(census.get("captures, optimistic") > 0 && census.get("captures, pessimistic") > 0);
    }

    /// Each met a stall or a needless repetition that only one seed in thousands comes to.
    #[test]
    fn rare_stories_pass() {
        for seed in [3263, 4223, 7853, 16270, 33282, 41533, 53288, 69392, 85103, 89516] {
            assert_eq!(run_seeds(seed..seed + 1, Setting::Mixed, 1, 1).1, [0; 0]);
        }
    }

    #[test]
    fn liars_are_banned_and_change_no_result() {
        let (census, failures) = run_seeds(0..20, Setting::Liars, 2, 1);
        assert_eq!(failures, [0; 0]);
        assert!(census.get("liars banned before their step counted") > 0 && census.get("steps confirmed") > 0);
    }

    #[test]
    fn mangled_messages_cause_no_panic() {
        let (census, failures) = run_seeds(0..30, Setting::Fuzz, 2, 1);
        assert_eq!(failures, [0; 0]);
        assert!(census.get("mangled messages that decoded") > 0);
    }

    #[test]
    fn a_seed_tells_the_same_story_whatever_ran_before() {
        let mut library = Library::default();
        let first: Vec<_> = (0..10).map(|seed| run_seed(seed, Setting::Mixed, &mut library).unwrap()).collect();
        for seed in (0..10).rev() {
            assert_eq!(run_seed(seed, Setting::Mixed, &mut Library::default()).unwrap(), first[seed as usize]);
        }
    }

    #[test]
    fn the_checker_catches_a_trusted_member_that_lies() {
        use grid::Lie;
        for lie in [Lie::DropsProducts, Lie::InventsProducts, Lie::MarksInert, Lie::InventsErrors] {
            let caught = (0..40).any(|seed| {
                let mut story = Story::new(seed, Setting::Mixed, &mut Library::default()).unwrap();
                story.grid.machines[1].lie = Some(lie);
                let verdicts = ["lost or invented", "could not have happened", "announced early", "no reaction can"];
                story.run().is_err_and(|failure| verdicts.iter().any(|verdict| failure.to_string().contains(verdict)))
            });
            assert!(caught, "{lie:?}");
        }
    }
}
