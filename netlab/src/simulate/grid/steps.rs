//! Steps on the production engine, in simulated time.
//!
//! A step cannot be suspended, so it is run ahead to a horizon. If it is told to wrap up before it would have ended,
//! or reaches the horizon untold, it is run again.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use engine::{Input, Outcome, Progress, Trouble, Verdict};
use model::{Blob, Description, Failure, Receipt, Role, Step, StepKind};
use protocol::{Assignment, Event, Native, StepOutcome, Token};

use super::{Class, Grid, Occurrence};
use crate::simulate::programs::Workload;

/// Threads, decoding and encoding, whatever the step.
const OVERHEAD: Duration = Duration::from_millis(1);
/// A step's work is reported after this long, and then each time that its age has doubled.
const FIRST_REPORT: Duration = Duration::from_secs(1);
const MOST_INVENTED: u64 = 64;
const FIRST_HORIZON: Duration = Duration::from_millis(2100);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lie {
    DropsProducts,
    InventsProducts,
    Garbles,
    MarksInert,
    InventsErrors,
    InflatesWork,
    WithholdsData,
    HoardsSteps,
}

impl Lie {
    pub const ALL: [Self; 8] = [
        Self::DropsProducts,
        Self::InventsProducts,
        Self::Garbles,
        Self::MarksInert,
        Self::InventsErrors,
        Self::InflatesWork,
        Self::WithholdsData,
        Self::HoardsSteps,
    ];

    /// Those that are told in every receipt, or in none.
    pub const CONSTANT: [Self; 4] = [Self::InventsErrors, Self::InflatesWork, Self::WithholdsData, Self::HoardsSteps];

    /// Returns whether the outcome changed.
    fn tell(self, Outcome { receipt, blobs, .. }: &mut Outcome) -> bool {
        let honest = receipt.clone();
        let plain = receipt.made.iter().rposition(|made| matches!(made.description.role, Role::Free | Role::Inert));
        match (self, plain) {
            (Self::DropsProducts, Some(place)) if place + 1 == blobs.len() => drop((receipt.made.pop(), blobs.pop())),
            // A liar that nobody hears would otherwise double its own solution without end.
            (Self::InventsProducts, Some(place)) if receipt.made[place].description.molecules <= MOST_INVENTED => {
                receipt.made.push(receipt.made[place].clone());
                blobs.push(blobs[place].clone());
            }
            (Self::Garbles, Some(place)) => {
                blobs[place] = Bytes::from_static(b"\xff not a bucket");
                let Blob { hash, bytes } = Blob::of(&blobs[place]);
                let description = &mut receipt.made[place].description;
                *description = Arc::new(Description { hash, bytes, ..(**description).clone() });
            }
            (Self::MarksInert, _) => {
                for made in
                    receipt.made.iter_mut().filter(|made| matches!(made.description.role, Role::Free | Role::Inert))
                {
                    let description = Arc::make_mut(&mut made.description);
                    (description.role, description.summary) = (Role::Inert, Default::default());
                }
            }
            (Self::InventsErrors, _) => {
                receipt.failure = Some(Failure { message: "invented".into(), ..Failure::default() })
            }
            (Self::InflatesWork, _) => receipt.tally.work = receipt.tally.work * 2 + 1,
            _ => {}
        }
        *receipt != honest
    }
}

pub struct Running {
    assignment: Assignment,
    workload: Rc<Workload>,
    /// The shared bucket, then the others.
    inputs: Vec<Input>,
    started: Duration,
    horizon: u64,
    /// None if it was still going at the horizon.
    outcome: Option<Result<Outcome, Trouble>>,
    revision: u32,
    deadly: bool,
    /// What a native step is run with, in place of the seed that its receipt states.
    own_seed: Option<u64>,
}

impl Running {
    /// Runs the step, saying `verdict` from so much work on. Returns the work done too.
    fn run(&self, from: u64, verdict: Verdict) -> (Result<Outcome, Trouble>, u64) {
        let mut worker = self.workload.worker.borrow_mut();
        worker.max_reactions = self.assignment.max_reactions.unwrap_or(u64::MAX);
        let mut work = 0;
        let mut supervisor = |progress: Progress| {
            work = progress.work;
            if work >= from { verdict } else { Verdict::Continue }
        };
        let (shared, spent) = (&self.inputs[0], &self.inputs[1..]);
        let reseeded = |step: &Step| Step { seed: self.own_seed.unwrap_or(step.seed), ..step.clone() };
        let mut outcome = match self.assignment.replay_of.as_deref() {
            Some(receipt) => {
                let receipt = Receipt { step: reseeded(&receipt.step), ..receipt.clone() };
                worker.replay(&receipt, shared, spent, &mut supervisor)
            }
            None => worker.step(&reseeded(&self.assignment.step), shared, spent, &mut supervisor),
        };
        outcome.iter_mut().for_each(|outcome| outcome.receipt.step.seed = self.assignment.step.seed);
        let work = outcome.as_ref().map_or(work, |outcome| outcome.receipt.tally.work.max(work));
        (outcome, work)
    }
}

impl Grid {
    fn nanos_a_unit(&self, index: usize) -> f64 {
        self.work_nanos / self.machines[index].speed
    }

    fn work_in(&self, index: usize, time: Duration) -> u64 {
        (time.as_nanos() as f64 / self.nanos_a_unit(index)) as u64
    }

    pub(super) fn start_step(&mut self, index: usize, token: Token, assignment: Assignment) {
        let machine = &mut self.machines[index];
        assert!(
            machine.running.len() < machine.threads.max(1) as usize + self.workloads.len(),
            "more steps than threads"
        );
        let metas = || [&assignment.shared].into_iter().chain(&assignment.inputs);
        let hashes = metas().map(|meta| meta.hash).chain(assignment.spec.package.iter().map(|blob| blob.hash));
        if let Some(hash) = { hashes }.find(|&hash| machine.disk.read(assignment.job, hash).is_none()) {
            let (life, outcome) = (machine.life, StepOutcome::Trouble("a bucket is damaged".into()));
            self.schedule(self.now, life, Occurrence::Event(Event::BlobLost(hash)));
            return self.schedule(self.now, life, Occurrence::Event(Event::StepEnded { token, outcome }));
        }
        let inputs = metas()
            .map(|meta| Input { meta: meta.clone(), bytes: machine.disk.blobs[&(assignment.job, meta.hash)].clone() });
        let (inputs, life) = (inputs.collect(), machine.life);
        let mut own_seed = None;
        if assignment.spec.options.needs.is_native() {
            let is_trusted = machine.class != Class::Stranger && machine.native == Native::Allowed;
            assert!(is_trusted || self.network.links.mangling > 0.0, "a native step without its owner's consent");
            // No two runs of a native step agree. Here each takes its reactions in an order of its own.
            own_seed = Some(self.rng.u64(..));
        }
        if !self.machines[index].topics.is_empty() {
            self.schedule(self.now + FIRST_REPORT, life, Occurrence::Working(token));
        }
        let mut running = Running {
            inputs,
            workload: self.workloads[&assignment.job].clone(),
            started: self.now,
            horizon: self.work_in(index, FIRST_HORIZON).max(1),
            outcome: None,
            revision: 0,
            // A submitter that lends no thread still remakes lost buckets. If it vanished, nobody could read the result.
            deadly: self.rng.f64() < self.deadly_steps && self.machines[index].threads > 0,
            assignment,
            own_seed,
        };
        self.census.count(if running.assignment.replay_of.is_some() { "steps replayed" } else { "steps begun" });
        // A step that is known to be long is first run when it is wrapped up, or about to end.
        let Assignment { spec, step, replay_of, inputs, .. } = &running.assignment;
        let plain = step.plan.kind == StepKind::React && replay_of.is_none();
        if replay_of.is_some() && self.journal.is_none() {
            // A replay is never wrapped up, so nothing is gained by running it only to a horizon.
            running.horizon = u64::MAX / 8;
        }
        if let Some(each) = running.workload.work_of_a_block.filter(|_| plain) {
            let blocks: u64 = inputs.iter().map(|meta| meta.summary.count(spec.profile.rules[0].reactants[0])).sum();
            running.horizon = running.horizon.max(blocks * each);
            return self.await_step(index, token, running, blocks.saturating_sub(1) * each * 99 / 100);
        }
        self.run_ahead(index, token, running, None);
    }

    fn run_ahead(&mut self, index: usize, token: Token, mut running: Running, wrap_up: Option<(u64, Verdict)>) {
        let (from, verdict) = wrap_up.unwrap_or((running.horizon, Verdict::Cancel));
        let (outcome, work) = running.run(from.saturating_add(running.workload.set_up), verdict);
        // A step that planned only some of the rules still pays for every block.
        let rules = outcome.iter().flat_map(|outcome| &outcome.receipt.tally.rules);
        let blocks: u64 = rules.filter(|tally| tally.rule.0 == 0).map(|tally| tally.reactions).sum();
        let work =
            work.saturating_sub(running.workload.set_up).max(blocks * running.workload.work_of_a_block.unwrap_or(0));
        running.outcome = Some(outcome).filter(|outcome| !matches!(outcome, Err(Trouble::Cancelled)));
        self.await_step(index, token, running, work);
    }

    fn await_step(&mut self, index: usize, token: Token, mut running: Running, work: u64) {
        let ends = running.started + OVERHEAD + Duration::from_nanos((work as f64 * self.nanos_a_unit(index)) as u64);
        running.revision += 1;
        self.schedule(ends, self.machines[index].life, Occurrence::Step { token, revision: running.revision });
        self.machines[index].running.insert(token, running);
    }

    pub(super) fn report_work(&mut self, index: usize, token: Token) {
        let Some(running) = self.machines[index].running.get(&token) else { return };
        let age = self.now - running.started;
        self.schedule(self.now + age, self.machines[index].life, Occurrence::Working(token));
        let (work, processor_percent) = (self.work_in(index, age), self.machines[index].processor_percent);
        self.handle(index, Event::Working { token, work, processor_percent });
    }

    pub(super) fn wrap_up_step(&mut self, index: usize, token: Token, ways: u32) {
        let Some(running) = self.machines[index].running.remove(&token) else { return };
        assert!(running.assignment.replay_of.is_none(), "a replay was told to wrap up");
        // The engine declines to wrap up steps as small as a seed's, so some are stopped outright.
        let outright = self.hasty && self.rng.bool();
        let verdict = if outright { Verdict::StopNow { ways } } else { Verdict::WrapUp { ways } };
        let work = self.work_in(index, self.now - running.started);
        self.run_ahead(index, token, running, Some((work, verdict)));
    }

    pub(super) fn cancel_step(&mut self, index: usize, token: Token) {
        if self.machines[index].running.remove(&token).is_some() {
            self.census.count("steps cancelled");
            let ended = Event::StepEnded { token, outcome: StepOutcome::Cancelled };
            self.schedule(self.now + OVERHEAD, self.machines[index].life, Occurrence::Event(ended));
        }
    }

    pub(super) fn reach_step(&mut self, index: usize, token: Token, revision: u32) {
        let machine = &mut self.machines[index];
        let current = machine.running.get(&token).is_some_and(|running| running.revision == revision);
        if !current || (machine.lie == Some(Lie::HoardsSteps) && machine.honest_steps == 0) {
            return;
        }
        let Some(mut running) = machine.running.remove(&token) else { return };
        let outcome = match running.outcome.take() {
            None => {
                running.horizon = running.horizon.saturating_mul(4);
                return self.run_ahead(index, token, running, None);
            }
            Some(_) if running.deadly => {
                self.census.count("steps that died with their worker");
                self.fallen.push(index);
                return self.crash(index);
            }
            Some(Ok(outcome)) => self.finish_step(index, running, outcome),
            Some(Err(trouble)) => StepOutcome::Invalid(trouble.to_string()),
        };
        self.handle(index, Event::StepEnded { token, outcome });
    }

    fn finish_step(&mut self, index: usize, running: Running, mut outcome: Outcome) -> StepOutcome {
        let (machine, is_replay) = (&mut self.machines[index], running.assignment.replay_of.is_some());
        // A worker that confirms a step is given no receipt to compare with.
        let shown = running.assignment.replay_of.as_deref().filter(|receipt| receipt.engine != 0);
        let kind = if shown.is_some() {
            "work replayed"
        } else if is_replay {
            "work confirmed"
        } else {
            "work done"
        };
        self.census.add(kind, outcome.receipt.tally.work);
        self.census.add("steps confirmed", (is_replay && shown.is_none()).into());
        let bytes_in = |running: &Running| running.inputs.iter().map(|input| input.bytes.len() as u64).sum::<u64>();
        let bytes_out: u64 = outcome.blobs.iter().map(|bytes| bytes.len() as u64).sum();
        let bytes = bytes_out + machine.running.values().chain([&running]).map(bytes_in).sum::<u64>();
        if machine.memory.is_some_and(|memory| bytes > memory) {
            self.census.count("steps out of memory");
            return StepOutcome::OutOfMemory;
        }
        if let Some((journal, receipt)) = self.journal.as_ref().zip(shown) {
            let honest = self.network.links.mangling == 0.0 && !journal.forged.contains(&receipt.id());
            let is_native = running.assignment.spec.options.needs.is_native();
            assert!(!honest || !is_native, "a second outcome of a native step is taken for the first");
            assert!(!honest || outcome.receipt == *receipt, "a replay of {receipt:?} gave {:?}", outcome.receipt);
        }
        let is_still_honest = machine.honest_steps > 0;
        machine.honest_steps = machine.honest_steps.saturating_sub(1);
        if machine.lie.is_some_and(|lie| !is_still_honest && lie.tell(&mut outcome)) {
            // Liars that act on their own do not come to the very same receipt.
            outcome.receipt.tally.work += if self.collusion { 0 } else { index as u64 };
            self.census.count("receipts forged");
            self.journal.iter_mut().for_each(|journal| _ = journal.forged.insert(outcome.receipt.id()));
        }
        if !self.store(index, running.assignment.job, outcome.blobs.clone()) {
            self.census.count("steps without room");
            return StepOutcome::NoRoom;
        }
        let receipt = outcome.receipt.clone();
        if let Some(journal) = &mut self.journal {
            journal.note_step(outcome);
        }
        StepOutcome::Finished(receipt)
    }
}
