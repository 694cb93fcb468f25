//! The steps that are running here, and the threads that wait for more.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use engine::{Trouble, Verdict};
use model::{JobId, Receipt};
use protocol::{Assignment, Event, StepOutcome, Token};
use storage::Pin;
use tracing::warn;

use super::Host;
use super::worker::{self, Orders, Setback, SharedJob, Task};
use crate::guest::memory;

/// How often the member is told how far each step has come.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
/// How long a node that is told to stop lets the reactions in hand go on. Handing their outputs on takes the rest.
const LAST_REACTION: Duration = Duration::from_millis(2500);

struct Running {
    job: JobId,
    is_own: bool,
    is_check: bool,
    is_native: bool,
    orders: Arc<Orders>,
    thread: Sender<Task>,
}

#[derive(Default)]
pub struct Steps {
    /// The oldest first.
    running: BTreeMap<Token, Running>,
    idle: Vec<Sender<Task>>,
    jobs: HashMap<JobId, Arc<SharedJob>>,
    pub tick_at: Option<Instant>,
    /// When a node that is stopping drops the reactions in hand.
    stop_at: Option<Instant>,
    pub finished: u64,
    pub reactions: u64,
}

impl Steps {
    pub fn cancel(&self, token: Token) {
        if let Some(step) = self.running.get(&token) {
            step.orders.change(|order| order.verdict = Verdict::Cancel);
        }
    }

    fn hasten(&self, verdict: Verdict) {
        for step in self.running.values().filter(|step| step.orders.get().verdict != Verdict::Cancel) {
            step.orders.change(|order| order.verdict = verdict);
        }
    }

    pub fn cancel_all(&self, job: JobId) {
        self.running.iter().filter(|(_, step)| step.job == job).for_each(|(token, _)| self.cancel(*token));
    }

    /// Ends other members' native commands, for which the owner has withdrawn consent.
    pub fn cancel_native(&self) {
        self.running
            .iter()
            .filter(|(_, step)| step.is_native && !step.is_own)
            .for_each(|(token, _)| self.cancel(*token));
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
        let is_native = assignment.spec.options.needs.is_native();
        if is_native {
            self.share_disk(REPORT_PERIOD);
        }
        let (job, orders) = (assignment.job, Orders::new());
        let (is_own, is_check) = (assignment.spec.submitter == self.home.key.id(), assignment.is_check);
        let task = Task {
            token,
            assignment,
            job: self.steps.jobs.entry(job).or_default().clone(),
            orders: orders.clone(),
            tap: self.tap.clone(),
            disk: self.allowance.disk,
            _inputs,
        };
        self.steps.running.insert(token, Running { job, is_own, is_check, is_native, orders, thread: thread.clone() });
        self.steps.tick_at.get_or_insert_with(|| Instant::now() + REPORT_PERIOD);
        self.suspend_surplus();
        if thread.send(task).is_err() {
            self.on_step_ended(token, Err(Setback::Panic));
        }
    }

    pub(super) fn wrap_up_step(&mut self, token: Token, ways: u32) {
        let Some(step) = self.steps.running.get(&token) else { return };
        step.orders.change(|order| {
            if order.verdict == Verdict::Continue {
                order.verdict = Verdict::WrapUp { ways };
            }
        });
    }

    /// Has every step end with the reaction in hand, since the node is stopping.
    pub(super) fn end_steps_soon(&mut self) {
        self.steps.hasten(Verdict::MakeRoom { ways: 1 });
        self.steps.stop_at = Some(Instant::now() + LAST_REACTION);
        self.steps.tick_at = self.steps.stop_at;
        self.suspend_surplus();
    }

    pub(super) fn tend_steps(&mut self) {
        let now = Instant::now();
        if self.steps.tick_at.take_if(|due| *due <= now).is_none() {
            return;
        }
        if self.steps.stop_at.is_some_and(|time| time <= now) {
            return self.steps.hasten(Verdict::StopNow { ways: 1 });
        }
        self.share_disk(REPORT_PERIOD);
        let at_work = self.steps.running.iter().filter(|(_, step)| step.orders.work() > 0);
        for (token, orders) in at_work.map(|(&token, step)| (token, step.orders.clone())).collect::<Vec<_>>() {
            self.feed(Event::Working { token, work: orders.work(), processor_percent: orders.processor_percent() });
        }
        self.steps.tick_at = (!self.steps.running.is_empty()).then_some(now + REPORT_PERIOD);
    }

    /// Lets the oldest steps run, as many as the allowance has threads for, and suspends the rest.
    pub(super) fn suspend_surplus(&mut self) {
        let (capacity, paused, mut used) = (self.capacity(), self.home.choices.lock().paused, 0);
        let steps = self.steps.running.len().max(1) as u64;
        let live = self.steps.running.values().filter(|step| step.orders.get().verdict != Verdict::Cancel);
        for (age, step) in live.enumerate() {
            let memory = self.allowance.memory.map(|bytes| memory::Cap { bytes, steps, is_oldest: age == 0 });
            let threads = capacity.threads.max(if step.is_own { capacity.own_threads } else { 0 });
            // A keeper that lends no threads still checks the receipts that nobody else may.
            let runs = used < threads.max((step.is_check && !paused).into()) || self.stop_by.is_some();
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
            Err(Setback::Engine(Trouble::OutOfMemory)) => StepOutcome::OutOfMemory,
            Err(Setback::Disk(error)) => {
                self.on_disk_error(&error);
                if error.is_lack_of_space() { StepOutcome::NoRoom } else { StepOutcome::Trouble(error.to_string()) }
            }
            Err(setback) => trouble(setback.to_string()),
        };
        self.suspend_surplus();
        self.feed(Event::StepEnded { token, outcome });
        self.watch_room();
    }
}

fn trouble(why: String) -> StepOutcome {
    warn!("a step is given up: {why}");
    StepOutcome::Trouble(why)
}
