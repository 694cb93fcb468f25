//! The steps that are running here, and the threads that wait for more.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::Sender;

use engine::{Trouble, Verdict};
use model::{JobId, Receipt};
use protocol::{Assignment, Event, StepOutcome, Token};
use storage::Pin;
use tracing::warn;

use super::Host;
use super::worker::{self, Orders, Setback, SharedJob, Task};
use crate::guest::memory;

struct Running {
    job: JobId,
    is_own: bool,
    is_replay: bool,
    orders: Arc<Orders>,
    thread: Sender<Task>,
}

#[derive(Default)]
pub struct Steps {
    /// The oldest first.
    running: BTreeMap<Token, Running>,
    idle: Vec<Sender<Task>>,
    jobs: HashMap<JobId, Arc<SharedJob>>,
    pub finished: u64,
    pub reactions: u64,
}

impl Steps {
    pub fn cancel(&self, token: Token) {
        if let Some(step) = self.running.get(&token) {
            step.orders.change(|order| order.verdict = Verdict::Cancel);
        }
    }

    pub fn cancel_all(&self, job: JobId) {
        self.running.iter().filter(|(_, step)| step.job == job).for_each(|(token, _)| self.cancel(*token));
    }

    /// Lets go of all that was prepared for a job. Threads are cheap to start, and take their memory with them.
    pub fn forget(&mut self, job: JobId) {
        if self.jobs.remove(&job).is_some() {
            self.idle.clear();
        }
    }

    /// The job of each step that is not suspended.
    pub fn jobs_at_work(&self) -> Vec<JobId> {
        self.running.values().filter(|step| !step.orders.get().suspended).map(|step| step.job).collect()
    }
}

impl Drop for Steps {
    fn drop(&mut self) {
        self.running.keys().for_each(|token| self.cancel(*token));
    }
}

impl Host {
    pub(super) fn start_step(&mut self, token: Token, assignment: Assignment) {
        let thread = match self
            .steps
            .idle
            .pop()
            .map_or_else(|| worker::spawn(self.store.clone(), self.handle.clone(), self.low_priority), Ok)
        {
            Ok(thread) => thread,
            Err(error) => {
                return self.feed(Event::StepEnded { token, outcome: trouble(format!("no thread: {error}")) });
            }
        };
        let buckets = assignment.inputs.iter().chain([&assignment.shared]).map(|meta| meta.hash);
        let hashes = buckets.chain(assignment.spec.package.iter().map(|blob| blob.hash));
        let _inputs = hashes.filter_map(|hash| self.store.pin(hash)).collect();
        let (job, orders) = (assignment.job, Orders::new());
        let (is_own, is_replay) = (assignment.spec.submitter == self.home.key.id(), assignment.replay_of.is_some());
        let task = Task {
            token,
            assignment,
            job: self.steps.jobs.entry(job).or_default().clone(),
            orders: orders.clone(),
            tap: self.tap.clone(),
            _inputs,
        };
        self.steps.running.insert(token, Running { job, is_own, is_replay, orders, thread: thread.clone() });
        self.suspend_surplus();
        if thread.send(task).is_err() {
            self.on_step_ended(token, Err(Setback::Panic));
        }
    }

    pub(super) fn wrap_up_step(&mut self, token: Token, ways: u32) {
        let Some(step) = self.steps.running.get(&token) else { return };
        // A node that is stopping cannot wait for a long reaction.
        let verdict = if self.stop_by.is_some() { Verdict::StopNow { ways } } else { Verdict::WrapUp { ways } };
        step.orders
            .change(|order| order.verdict = if order.verdict == Verdict::Cancel { order.verdict } else { verdict });
    }

    /// Lets the oldest steps run, as many as the allowance has threads for, and suspends the rest.
    pub(super) fn suspend_surplus(&mut self) {
        let (capacity, paused, mut used) = (self.capacity(), self.home.choices.lock().paused, 0);
        let threads = self.allowance.threads.max(self.allowance.own_threads).max(1) as u64;
        let memory = self.allowance.memory.map(|bytes| memory::Cap { bytes, threads });
        for step in self.steps.running.values().filter(|step| step.orders.get().verdict != Verdict::Cancel) {
            let threads = capacity.threads.max(if step.is_own { capacity.own_threads } else { 0 });
            // A keeper that lends no threads still checks the receipts that nobody else may.
            let runs = used < threads.max((step.is_replay && !paused).into()) || self.stop_by.is_some();
            used += u32::from(runs);
            step.orders.change(|order| (order.suspended, order.memory) = (!runs, memory));
        }
    }

    pub(super) fn on_step_ended(&mut self, token: Token, outcome: Result<(Receipt, Vec<Pin>), Setback>) {
        let Some(step) = self.steps.running.remove(&token) else { return };
        if self.steps.jobs.contains_key(&step.job) && !matches!(outcome, Err(Setback::Panic)) {
            self.steps.idle.push(step.thread);
        }
        let outcome = match outcome {
            _ if step.orders.get().verdict == Verdict::Cancel => StepOutcome::Cancelled,
            Ok((receipt, outputs)) => {
                outputs.iter().for_each(|pin| _ = self.store.hold(step.job, pin.hash()));
                self.steps.finished += 1;
                self.steps.reactions = self.steps.reactions.saturating_add(receipt.tally.reactions());
                StepOutcome::Finished(receipt)
            }
            Err(Setback::Engine(Trouble::Cancelled)) => StepOutcome::Cancelled,
            Err(Setback::Engine(Trouble::Damaged(why))) => StepOutcome::Invalid(why),
            Err(Setback::Disk(error)) => {
                self.on_disk_error(&error);
                StepOutcome::Trouble(error.to_string())
            }
            Err(setback) => trouble(setback.to_string()),
        };
        self.suspend_surplus();
        self.feed(Event::StepEnded { token, outcome });
    }
}

fn trouble(why: String) -> StepOutcome {
    warn!("a step is given up: {why}");
    StepOutcome::Trouble(why)
}
