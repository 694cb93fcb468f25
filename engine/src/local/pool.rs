//! Threads that take the planner's tasks. A lock stands in for capture, and a map for the store.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use model::{BucketId, Demand, JobOptions, JobSpec, Meta, State, Step, Tally};

use super::{Clock, Ending, Finished, REPORT_INTERVAL};
use crate::{Input, Outcome, Progress, Trouble, Verdict, Worker};

/// Enough for a kernel function, which would otherwise map a stack of its own at each call.
const STACK_BYTES: usize = 16 << 20;

/// A step gives work to an idle thread after this long, or twice as long for each time that doing so did not help.
const SHORTEST_STEP: Duration = Duration::from_millis(10);
/// Even with no thread idle, buckets must come up for meetings now and then.
const LONGEST_STEP: Duration = Duration::from_millis(500);
/// A thread costs less to feed than a peer, so a step is worth taking at less work.
const GRAIN: u64 = 30_000_000;

pub(super) struct Pool {
    options: JobOptions,
    threads: u32,
    board: Mutex<Board>,
    changed: Condvar,
    idle: AtomicU32,
    stopping: AtomicBool,
    /// Counts the changes to shared buckets.
    writes: AtomicU64,
    /// For each thread, the reactions of its step in progress.
    running: Vec<AtomicU64>,
}

struct Board {
    state: State,
    blobs: HashMap<BucketId, Bytes>,
    /// Of all those.
    bytes: usize,
    captured: HashSet<BucketId>,
    tally: Tally,
    reactions: Vec<u64>,
    /// Steps in a row that were cut short for an idle thread and left it idle.
    vain_cuts: u32,
    end: Option<Result<Ending, Trouble>>,
}

struct Assignment {
    step: Step,
    shared: Input,
    inputs: Vec<Input>,
    max_reactions: u64,
    shortest: Duration,
}

impl Pool {
    pub fn new(spec: &JobSpec, blobs: Vec<Bytes>, threads: usize, so_far: Tally) -> Result<Self, Trouble> {
        let mut reactions = vec![0; threads];
        reactions[0] = so_far.reactions();
        let board = Board {
            state: State::new(spec).map_err(Trouble::damaged)?,
            bytes: blobs.iter().map(Bytes::len).sum(),
            blobs: State::first_metas(spec).iter().map(|meta| meta.id).zip(blobs).collect(),
            captured: HashSet::new(),
            tally: so_far,
            reactions,
            vain_cuts: 0,
            end: None,
        };
        Ok(Self {
            options: spec.options.clone(),
            threads: threads as u32,
            board: Mutex::new(board),
            changed: Condvar::new(),
            idle: AtomicU32::new(0),
            stopping: AtomicBool::new(false),
            writes: AtomicU64::new(0),
            running: (0..threads).map(|_| AtomicU64::new(0)).collect(),
        })
    }

    pub fn run(self, reader: &Worker, clock: &mut Clock<impl FnMut(&Tally) -> bool>) -> Result<Finished, Trouble> {
        std::thread::scope(|scope| {
            for thread in 0..self.running.len() {
                let (pool, job, options) = (&self, reader.job().clone(), reader.options.clone());
                let started = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, move || {
                    let _last_resort = EndOnExit(pool);
                    let worked = job.worker().and_then(|mut worker| {
                        worker.options = options;
                        pool.work(thread, &mut worker)
                    });
                    let end =
                        |trouble| if trouble == Trouble::OutOfMemory { Ok(Ending::OutOfMemory) } else { Err(trouble) };
                    worked.unwrap_or_else(|trouble| pool.end(&mut pool.board(), end(trouble)));
                });
                if let Err(error) = started {
                    self.end(&mut self.board(), Err(Trouble::Host(format!("cannot start a thread: {error}"))));
                }
            }
            self.keep_time(clock);
        });
        let board = self.board.into_inner().unwrap_or_else(PoisonError::into_inner);
        let ending = board.end.clone().unwrap_or(Err(Trouble::Cancelled))?;
        let contents = reader.read(&board.state.live().map(|meta| board.input(meta)).collect::<Vec<_>>())?;
        let at_work = board.state.rules_at_work();
        Ok(Finished { ending, tally: board.tally, at_work, threads: board.reactions, contents })
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.board.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn end(&self, board: &mut Board, end: Result<Ending, Trouble>) {
        board.end.get_or_insert(end);
        self.stopping.store(true, Relaxed);
        self.changed.notify_all();
    }

    fn keep_time(&self, clock: &mut Clock<impl FnMut(&Tally) -> bool>) {
        loop {
            let waited =
                self.changed.wait_timeout_while(self.board(), REPORT_INTERVAL / 2, |board| board.end.is_none());
            let (board, _) = waited.unwrap_or_else(PoisonError::into_inner);
            if board.end.is_some() {
                return;
            }
            let mut tally = board.tally.clone();
            drop(board);
            let reactions = self.running.iter().map(|reactions| reactions.load(Relaxed)).sum();
            tally.add(&Progress { work: 0, reactions }.into());
            if let Some(ending) = clock.check(|| tally) {
                self.end(&mut self.board(), Ok(ending));
            }
        }
    }

    fn work(&self, thread: usize, worker: &mut Worker) -> Result<(), Trouble> {
        while let Some(Assignment { step, shared, inputs, max_reactions, shortest }) = self.next_assignment() {
            let (start, writes) = (Instant::now(), self.writes.load(Relaxed));
            let mut cut_for_idle = false;
            worker.max_reactions = max_reactions;
            let outcome = worker.step(&step, &shared, &inputs, &mut |progress: Progress| {
                self.running[thread].store(progress.reactions, Relaxed);
                let (idle, elapsed, ways) = (self.idle.load(Relaxed), start.elapsed(), step.plan.ways);
                cut_for_idle = idle > 0 && elapsed >= shortest;
                if self.stopping.load(Relaxed) {
                    Verdict::StopNow { ways: 1 }
                } else if cut_for_idle {
                    Verdict::WrapUp { ways: ways.max(2 * (idle + 1)) }
                } else if elapsed >= LONGEST_STEP.max(shortest) || self.writes.load(Relaxed) != writes {
                    Verdict::WrapUp { ways }
                } else {
                    Verdict::Continue
                }
            })?;
            self.running[thread].store(0, Relaxed);
            self.record(thread, outcome, cut_for_idle);
            // The buckets are decoded once more when the run ends.
            if worker.options.memory_cap.is_some_and(|cap| self.board().bytes > cap / 2) {
                return Err(Trouble::OutOfMemory);
            }
        }
        Ok(())
    }

    fn next_assignment(&self) -> Option<Assignment> {
        let mut board = self.board();
        while board.end.is_none() {
            let demand = self.demand(self.idle.load(Relaxed) + 1);
            let tasks = board.state.tasks(&demand, |meta| !board.captured.contains(&meta.id));
            if let Some(task) = tasks.first() {
                board.captured.extend(&task.spend);
                let (step, input) = (task.step(&self.options), |id| board.state.get(id).map(|meta| board.input(meta)));
                let left = self.options.max_reactions.map(|most| most.saturating_sub(board.tally.reactions()));
                return Some(Assignment {
                    shared: input(step.shared)?,
                    inputs: step.inputs().filter_map(input).collect(),
                    step,
                    max_reactions: left.unwrap_or(u64::MAX),
                    shortest: SHORTEST_STEP * (1 << board.vain_cuts.min(10)),
                });
            }
            if board.captured.is_empty() {
                let stuck = || Trouble::damaged("the planner has no step for a solution that is not inert");
                let end = board.state.is_inert().then_some(Ending::Inert).ok_or_else(stuck);
                self.end(&mut board, end);
                break;
            }
            self.idle.fetch_add(1, Relaxed);
            board = self.changed.wait(board).unwrap_or_else(PoisonError::into_inner);
            self.idle.fetch_sub(1, Relaxed);
        }
        None
    }

    fn demand(&self, idle: u32) -> Demand {
        Demand { grain: GRAIN, ..Demand::new(self.threads, idle, &self.options) }
    }

    fn record(&self, thread: usize, Outcome { receipt, blobs, .. }: Outcome, cut_for_idle: bool) {
        let id = receipt.id();
        let board = &mut *self.board();
        board.captured.retain(|bucket| !receipt.step.spent.contains(bucket));
        // A step is void if what it read has changed meanwhile, and its buckets are taken up again.
        if let Ok(applied) = board.state.apply(id, &receipt) {
            board.bytes += blobs.iter().map(Bytes::len).sum::<usize>();
            board.bytes -=
                applied.spent.iter().filter_map(|meta| board.blobs.remove(&meta.id)).map(|it| it.len()).sum::<usize>();
            board.blobs.extend(applied.made.iter().map(|meta| meta.id).zip(blobs));
            board.tally.add(&receipt.tally);
            board.reactions[thread] += receipt.tally.reactions();
            self.writes.fetch_add(receipt.writes_shared().into(), Relaxed);
        }
        if cut_for_idle && receipt.step.budget.is_some() {
            let tasks = board.state.tasks(&self.demand(1), |meta| !board.captured.contains(&meta.id));
            board.vain_cuts = if tasks.len() > 1 { 0 } else { board.vain_cuts + 1 };
        }
        if let Some(failure) = board.state.failure().cloned() {
            self.end(board, Ok(Ending::Failed(failure)));
        } else if self.options.max_reactions.is_some_and(|most| board.tally.reactions() >= most) {
            self.end(board, Ok(if board.state.is_inert() { Ending::Inert } else { Ending::ReactionLimit }));
        }
        self.changed.notify_all();
    }
}

impl Board {
    fn input(&self, meta: &Meta) -> Input {
        Input { meta: meta.clone(), bytes: self.blobs.get(&meta.id).cloned().unwrap_or_default() }
    }
}

/// Keeps the other threads from waiting for ever on one that has panicked.
struct EndOnExit<'a>(&'a Pool);

impl Drop for EndOnExit<'_> {
    fn drop(&mut self) {
        self.0.end(&mut self.0.board(), Err(Trouble::Cancelled));
    }
}
