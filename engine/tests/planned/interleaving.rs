//! Takes a job's steps as a grid would: several at once, cut short at random, and applied late.

use std::collections::HashMap;

use brownian_engine::{Batch, Draft, Input, Job, Outcome, Progress, Unattended, Verdict};
use bytes::Bytes;
use language::value::Value;
use model::{BlobHash, BucketId, Demand, JobOptions, Meta, Receipt, State, StepKind};

const MOST_STEPS: usize = 20_000;

/// What every `extern` of these tests is: a function that counts the steps of a number's Collatz chain.
const KERNEL: &str = r#"(module (func (export "chain") (param $n i64) (result i64) (local $steps i64)
    (loop $again
      (if (i64.gt_s (local.get $n) (i64.const 1)) (then
        (local.set $n (select (i64.add (i64.mul (local.get $n) (i64.const 3)) (i64.const 1))
                              (i64.shr_u (local.get $n) (i64.const 1))
                              (i32.wrap_i64 (i64.and (local.get $n) (i64.const 1)))))
        (local.set $steps (i64.add (local.get $steps) (i64.const 1)))
        (br $again))))
    (local.get $steps)))"#;

pub fn draft(source: &str) -> Draft {
    let program = language::compile("test.hocl", source).unwrap_or_else(|errors| panic!("{errors}")).program;
    let kernels = program.externs.iter().map(|_| wat::parse_str(KERNEL).unwrap().into()).collect();
    Draft::new(program, Vec::new(), kernels, files::Files::temporary(), &mut Unattended)
        .unwrap_or_else(|_| panic!("no first solution: {source}"))
}

pub fn printed(molecules: &Batch) -> Vec<String> {
    molecules
        .sorted()
        .filter(|molecule| !matches!(molecule, Value::Rule(_)))
        .map(|molecule| molecule.to_string())
        .collect()
}

#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub seed: u64,
    pub workers: u32,
    pub bucket_molecules: Option<u64>,
    pub grain: u64,
    /// The work after which steps are asked to wrap up, at most.
    pub step_work: u64,
}

impl Grid {
    pub fn random(seed: u64) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        Self {
            seed,
            workers: random.u32(1..=6),
            bucket_molecules: [None, Some(1), Some(1), Some(3), Some(10)][random.usize(..5)],
            grain: 10u64.pow(random.u32(1..8)),
            step_work: 10u64.pow(random.u32(1..6)),
        }
    }
}

pub struct Run {
    pub molecules: Batch,
    pub failed: bool,
    /// Each receipt that applied, with the buckets that it spent.
    pub history: Vec<(Receipt, Vec<Meta>)>,
}

impl Run {
    pub fn steps(&self, kind: StepKind) -> usize {
        self.history.iter().filter(|(receipt, _)| receipt.step.plan.kind == kind).count()
    }

    pub fn work(&self) -> u64 {
        self.history.iter().map(|(receipt, _)| receipt.tally.work).sum()
    }

    /// The most molecules that one step took in.
    pub fn largest_step(&self) -> u64 {
        self.history.iter().map(|(_, spent)| spent.iter().map(|meta| meta.molecules).sum()).max().unwrap_or(0)
    }
}

/// Every step is also replayed on a second worker, and must give the same receipt.
pub fn run(source: &str, grid: Grid) -> Run {
    let mut random = fastrand::Rng::with_seed(grid.seed);
    let options = JobOptions { seed: grid.seed, bucket_molecules: grid.bucket_molecules, ..JobOptions::default() };
    let prepared = draft(source).prepare(options.clone(), grid.workers);
    let job = Job::load(&prepared.blobs[..prepared.spec.package.len()], files::Files::temporary()).unwrap();
    let (mut worker, checker) = (job.worker().unwrap(), job.worker().unwrap());
    worker.slice = grid.step_work.div_ceil(4);
    let mut blobs: HashMap<BlobHash, Bytes> =
        prepared.blobs.into_iter().map(|blob| (BlobHash::of(&blob), blob)).collect();
    let mut state = State::new(&prepared.spec).unwrap();
    let mut in_flight: Vec<Outcome> = Vec::new();
    let mut history = Vec::new();

    while state.failure().is_none() && !(in_flight.is_empty() && state.is_inert()) {
        assert!(history.len() < MOST_STEPS, "planning does not end with {grid:?}: {source}");
        let idle = grid.workers - in_flight.len() as u32;
        let demand = Demand { grain: grid.grain, ..Demand::new(grid.workers, idle, &options) };
        let captured = |id: &BucketId| in_flight.iter().any(|outcome| outcome.receipt.step.spent.contains(id));
        let tasks = if idle > 0 { state.tasks(&demand, |meta| !captured(&meta.id)) } else { Vec::new() };
        if let Some(task) = random.choice(&tasks) {
            let (step, input) = (task.step(&options), |id| input(state.get(id).unwrap(), &blobs));
            let (shared, inputs): (_, Vec<_>) = (input(step.shared), step.inputs().map(input).collect());
            let (enough, ways) = (random.u64(grid.step_work / 2..=grid.step_work), task.plan.ways);
            let mut supervisor =
                |progress: Progress| if progress.work < enough { Verdict::Continue } else { Verdict::WrapUp { ways } };
            let outcome = worker.step(&step, &shared, &inputs, &mut supervisor).unwrap();
            let again = checker.replay(&outcome.receipt, &shared, &inputs, &mut |_| Verdict::Continue).unwrap();
            assert_eq!(again.receipt, outcome.receipt, "a replay differs with {grid:?}: {source}");
            in_flight.push(outcome);
            continue;
        }
        assert!(!in_flight.is_empty(), "no task for a state that is not inert, with {grid:?}: {source}");
        let Outcome { receipt, blobs: made, .. } = in_flight.swap_remove(random.usize(..in_flight.len()));
        let spent = receipt.step.spent.iter().filter_map(|&id| state.get(id).cloned()).collect();
        match state.apply(receipt.id(), &receipt) {
            Ok(_) => history.push((receipt, spent)),
            Err(rejection) => assert!(!matches!(rejection, model::Rejection::Malformed(_)), "{rejection}: {source}"),
        }
        blobs.extend(made.into_iter().map(|blob| (BlobHash::of(&blob), blob)));
    }
    let live: Vec<_> = state.live().map(|meta| input(meta, &blobs)).collect();
    Run { molecules: worker.read(&live).unwrap().molecules, failed: state.failure().is_some(), history }
}

fn input(meta: &Meta, blobs: &HashMap<BlobHash, Bytes>) -> Input {
    Input { meta: meta.clone(), bytes: blobs[&meta.hash].clone() }
}
