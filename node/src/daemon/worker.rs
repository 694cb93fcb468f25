//! A thread that takes steps.

use std::collections::HashMap;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicU8, AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Sender};
use std::sync::{Arc, Weak};
use std::{io, thread};

use engine::{Input, Job, Progress, Trouble, Verdict};
use files::Files;
use model::{JobId, Meta, Receipt};
use parking_lot::{Condvar, Mutex};
use protocol::{Assignment, Event, Token};
use storage::{Pin, Store};

use super::long_call::LongCall;
use super::{Handle, Tap, cpu};
use crate::guest::memory::Room;
use crate::guest::{self, memory};

const STACK_BYTES: usize = 16 << 20;

/// A job's program, compiled by the first thread that needs it.
pub type SharedJob = Mutex<Option<Job>>;

/// What the node's owner thread tells a running step.
#[derive(Clone, Copy)]
pub struct Order {
    pub verdict: Verdict,
    pub suspended: bool,
    pub memory: Option<memory::Cap>,
}

pub struct Orders {
    order: Mutex<Order>,
    changed: Condvar,
    /// The step's work so far and its share of a processor, which pass the other way.
    work: AtomicU64,
    processor_percent: AtomicU8,
}

impl Orders {
    pub fn new() -> Arc<Self> {
        Arc::new(Self {
            order: Order { verdict: Verdict::Continue, suspended: true, memory: None }.into(),
            changed: Condvar::new(),
            work: AtomicU64::new(0),
            processor_percent: AtomicU8::new(100),
        })
    }

    pub fn get(&self) -> Order {
        *self.order.lock()
    }

    pub fn work(&self) -> u64 {
        self.work.load(Relaxed)
    }

    pub fn processor_percent(&self) -> u8 {
        self.processor_percent.load(Relaxed)
    }

    pub fn change(&self, change: impl FnOnce(&mut Order)) {
        change(&mut self.order.lock());
        self.changed.notify_all();
    }

    /// Blocks for as long as the step is suspended.
    fn obey(&self) -> Order {
        let mut order = self.order.lock();
        self.changed.wait_while(&mut order, |order| order.suspended && order.verdict != Verdict::Cancel);
        *order
    }
}

pub struct Task {
    pub token: Token,
    pub assignment: Assignment,
    pub job: Arc<SharedJob>,
    pub orders: Arc<Orders>,
    pub tap: Option<Arc<dyn Tap>>,
    /// The `disk` setting, which no one call may pass.
    pub disk: Option<u64>,
    /// The inputs stay, even if the job lets go of them in mid-step.
    pub _inputs: Vec<Pin>,
}

#[derive(Debug, thiserror::Error)]
pub enum Setback {
    #[error(transparent)]
    Engine(#[from] Trouble),
    #[error(transparent)]
    Disk(#[from] storage::Error),
    #[error("the engine failed")]
    Panic,
}

/// The thread ends when the sender is dropped.
pub fn spawn(store: Store, handle: Handle, low_priority: bool) -> io::Result<Sender<Task>> {
    let (sender, tasks) = mpsc::channel::<Task>();
    thread::Builder::new().name("worker".into()).stack_size(STACK_BYTES).spawn(move || {
        if low_priority {
            guest::lower_priority();
        }
        let scratch = Files::temporary_in(store.scratch());
        let files = Files::over(&store.files(), scratch.directory());
        let mut executor = Executor { store, files, workers: HashMap::new(), memory: memory::Watch::default() };
        for task in tasks {
            let is_native = task.assignment.spec.options.needs.is_native();
            let (outcome, cpu) =
                cpu::timed(is_native, || panic::catch_unwind(AssertUnwindSafe(|| executor.take(&task))));
            let outcome = outcome.unwrap_or_else(|_| {
                executor.workers.clear();
                Err(Setback::Panic)
            });
            // The store has its own links to the outputs' files. Whatever cannot be deleted goes at the next start.
            drop(std::fs::remove_dir_all(scratch.directory()));
            handle.tell(move |host| {
                host.feed(Event::CpuUsed { token: task.token, cpu });
                host.on_step_ended(task.token, outcome);
            });
        }
    })?;
    Ok(sender)
}

struct Executor {
    store: Store,
    /// The store's files, and over them those that this thread's step has written.
    files: Files,
    workers: HashMap<JobId, (Weak<SharedJob>, engine::Worker)>,
    memory: memory::Watch,
}

impl Executor {
    fn take(&mut self, task: &Task) -> Result<(Receipt, Vec<Pin>), Setback> {
        let Task { assignment, orders, .. } = task;
        let order = orders.obey();
        if order.verdict == Verdict::Cancel {
            return Err(Trouble::Cancelled.into());
        }
        let buckets = assignment.inputs.iter().chain([&assignment.shared]).map(|meta| meta.bytes);
        let bytes = buckets.chain(assignment.spec.package.iter().map(|blob| blob.bytes)).fold(0, u64::saturating_add);
        if order.memory.is_some_and(|cap| !cap.can_decode(bytes)) {
            return Err(Trouble::OutOfMemory.into());
        }
        self.memory.begin_step();
        self.workers.retain(|_, (job, _)| job.strong_count() > 0);
        let mut worker = match self.workers.remove(&assignment.job) {
            Some((_, worker)) => worker,
            None => self.load(task)?.with_files(self.files.clone()).worker()?,
        };
        worker.options.memory_cap = order.memory.and_then(|cap| memory::for_a_step(cap.bytes).try_into().ok());
        (worker.last_resort, worker.disk_cap) = (assignment.last_resort, task.disk);
        let has_calls = !worker.job().program().externs.is_empty();
        worker.max_reactions = assignment.max_reactions.unwrap_or(u64::MAX);

        let input = |meta: &Meta| self.store.read_whole(meta.hash).map(|bytes| Input { meta: meta.clone(), bytes });
        let (shared, inputs) =
            (input(&assignment.shared)?, assignment.inputs.iter().map(input).collect::<Result<Vec<_>, _>>()?);
        let (mut room, mut long_call) = (Room::Enough, LongCall::watch(assignment));
        // The thread of a native step only waits for its commands.
        let mut share = (!assignment.spec.options.needs.is_native()).then(cpu::Share::from_now);
        let mut supervisor = |progress: Progress| {
            if let Some(percent) = share.as_mut().and_then(cpu::Share::read) {
                orders.processor_percent.store(percent, Relaxed);
            }
            orders.work.store(progress.work, Relaxed);
            let order = orders.obey();
            let look = |cap| self.memory.room(cap, has_calls, progress.reactions > 0);
            room = room.max(order.memory.map_or(Room::Enough, look));
            let verdict = long_call.as_mut().map_or(order.verdict, |watch| watch.review(progress, order.verdict));
            match (room, verdict) {
                (Room::Gone, _) => Verdict::Cancel,
                (Room::Tight, Verdict::Continue) => Verdict::MakeRoom { ways: assignment.step.plan.ways },
                (Room::Tight, Verdict::WrapUp { ways }) => Verdict::MakeRoom { ways },
                (_, verdict) => verdict,
            }
        };
        let mut step = || match &assignment.replay_of {
            Some(receipt) => worker.replay(receipt, &shared, &inputs, &mut supervisor),
            None => worker.step(&assignment.step, &shared, &inputs, &mut supervisor),
        };
        let mut outcome = if has_calls { kernels::with_stack_for_commands(step) } else { step() };
        if room == Room::Gone || matches!(outcome, Err(Trouble::OutOfMemory)) {
            drop((worker, outcome, inputs));
            // The allocator would keep it all for a while, and other steps would be blamed for it.
            mimalloc::collect(true);
            return Err(Trouble::OutOfMemory.into());
        }
        if let (Some(tap), Ok(outcome)) = (&task.tap, &mut outcome) {
            tap.step_ended(assignment, worker.job(), outcome);
        }
        self.workers.insert(assignment.job, (Arc::downgrade(&task.job), worker));
        let outcome = outcome?;
        let outputs = outcome.receipt.made.iter().zip(&outcome.blobs);
        let pins = outputs
            .map(|(made, bytes)| self.store.put(made.description.hash, bytes, Some(&self.files)))
            .collect::<Result<_, _>>()?;
        Ok((outcome.receipt, pins))
    }

    fn load(&self, task: &Task) -> Result<Job, Setback> {
        let mut job = task.job.lock();
        if let Some(job) = &*job {
            return Ok(job.clone());
        }
        let package = task.assignment.spec.package.iter().map(|blob| self.store.read_whole(blob.hash));
        Ok(job.insert(Job::load(&package.collect::<Result<Vec<_>, _>>()?, self.store.files())?).clone())
    }
}
