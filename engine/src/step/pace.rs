//! When a step stops. The supervisor asks, and the step agrees once stopping is worth its cost and makes progress.

use model::{Step, StepKind};

use super::{Input, Worker};
use crate::{Host, Poll, Reactor, Stop, Trouble};

/// Roughly ten times the work of decoding, indexing and encoding a molecule, and a byte of one.
const WORK_A_MOLECULE: u64 = 300;
const WORK_A_BYTE: u64 = 4;
/// After changing the shared bucket a step goes on this long at first, to gather further changes.
const WORK_AFTER_WRITE: u64 = 1 << 21;
/// The most work that is dropped so that the molecules waiting behind a long reaction can go to idle machines.
const MOST_WORK_DROPPED: u64 = 1 << 31;

#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub work: u64,
    pub reactions: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Continue,
    /// Stop when that is worth its cost, and leave the unfinished work in up to so many buckets.
    WrapUp {
        ways: u32,
    },
    /// Stop after the reaction in hand, whatever that costs, because the products are filling the memory.
    MakeRoom {
        ways: u32,
    },
    /// Drop the reaction in hand, and keep the rest.
    StopNow {
        ways: u32,
    },
    /// Stop and keep nothing.
    Cancel,
}

/// Is asked about every millisecond while a step runs. It pauses the step by not answering.
pub trait Supervisor {
    fn poll(&mut self, progress: Progress) -> Verdict;
}

impl<F: FnMut(Progress) -> Verdict> Supervisor for F {
    fn poll(&mut self, progress: Progress) -> Verdict {
        self(progress)
    }
}

/// A step that searches by a range index alone runs this many times longer before it gives way, since whichever step
/// goes on must build the index again and search its pending molecules a second time.
const RANGED_STRETCH: u64 = 16;

pub(crate) struct Pace {
    /// The number of pieces for unfinished work, as last asked for.
    pub ways: u32,
    slice: u64,
    budget: u64,
    max_reactions: u64,
    /// `None` in a replay, which stops at its budget and nowhere else.
    discretion: Option<Discretion>,
}

struct Discretion {
    least_work: u64,
    free_molecules: u64,
    /// Whether a reaction may be dropped for being longer than was known. That must happen only once, and only the free
    /// molecules of a single bucket are sure to keep the cost that it reveals.
    may_be_surprised: bool,
    work_after_write: u64,
}

impl Pace {
    pub fn exact(step: &Step, slice: u64) -> Self {
        let budget = if step.plan.kind == StepKind::Split { 0 } else { step.budget.unwrap_or(u64::MAX) };
        Self { ways: step.plan.ways, slice: slice.max(1), budget, max_reactions: u64::MAX, discretion: None }
    }

    pub fn for_reactions(max_reactions: u64, slice: u64) -> Self {
        Self { max_reactions, ..Self::exact(&Step::default(), slice) }
    }

    pub fn of_step(step: &Step, inputs: &[Input], worker: &Worker) -> Self {
        let metas = || inputs.iter().map(|input| &input.meta);
        let free = || metas().filter(|meta| !meta.is_inert_under(step.version));
        let molecules = metas().fold(0u64, |sum, meta| sum.saturating_add(meta.molecules));
        let bytes: u64 = inputs.iter().map(|input| input.bytes.len() as u64).sum();
        let encoding = molecules.saturating_mul(WORK_A_MOLECULE).saturating_add(bytes * WORK_A_BYTE);
        let mut least_work = encoding / worker.stretch;
        if step.plan.kind == StepKind::Meet && free().next().is_none() {
            // A meeting that is cut short leaves no mark on the molecules that it did not reach.
            let cost = metas().map(|meta| meta.cost).max().unwrap_or(0);
            least_work = least_work.max(molecules.saturating_mul(molecules).saturating_mul(cost.max(1)));
        }
        let discretion = Discretion {
            least_work,
            free_molecules: free().fold(0, |sum, meta| sum.saturating_add(meta.molecules)),
            may_be_surprised: step.spent.len() == 1 && free().map(|meta| meta.cost).max() == Some(0),
            // A shared bucket that changes all the time is no reason for short steps.
            work_after_write: WORK_AFTER_WRITE << (step.version / 16).min(6),
        };
        Self { max_reactions: worker.max_reactions, discretion: Some(discretion), ..Self::exact(step, worker.slice) }
    }

    /// For a whole solution that is not in buckets yet.
    pub fn of_solution(molecules: u64, slice: u64, max_reactions: u64) -> Self {
        let least_work = molecules.saturating_mul(WORK_A_MOLECULE);
        let discretion =
            Discretion { least_work, free_molecules: molecules, may_be_surprised: true, work_after_write: u64::MAX };
        Self { ways: 1, slice, budget: u64::MAX, max_reactions, discretion: Some(discretion) }
    }

    pub fn drive(
        &mut self,
        reactor: &mut Reactor,
        changed_shared: &mut dyn FnMut(&mut Reactor) -> bool,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Stop, Trouble> {
        // One stack serves all the slices.
        crate::vm::with_native_stack(|| self.drive_slices(reactor, changed_shared, supervisor))
    }

    fn drive_slices(
        &mut self,
        reactor: &mut Reactor,
        changed_shared: &mut dyn FnMut(&mut Reactor) -> bool,
        supervisor: &mut dyn Supervisor,
    ) -> Result<Stop, Trouble> {
        let mut wrote_at = None;
        loop {
            let until = reactor.work().saturating_add(self.slice).min(self.budget);
            let mut watch = Watch {
                pace: self,
                supervisor,
                reactions: reactor.reactions(),
                slice_end: until,
                others_wait: reactor.pending() > 1 || reactor.work() == 0,
                verdict: Verdict::Continue,
            };
            let stop = reactor.run(until, watch.pace.max_reactions, &mut watch);
            let seen = watch.verdict;
            if matches!(stop, Stop::Budget)
                && self.discretion.is_some()
                && wrote_at.is_none()
                && changed_shared(reactor)
            {
                wrote_at = Some(reactor.work());
            }
            let verdict = match stop {
                Stop::OutOfMemory => return Err(Trouble::OutOfMemory),
                Stop::Host(why) => return Err(Trouble::Host(why)),
                Stop::Inert | Stop::Failed(_) => return Ok(stop),
                Stop::Abandoned => seen,
                Stop::Budget if reactor.work() >= self.budget || reactor.reactions() >= self.max_reactions => {
                    return Ok(stop);
                }
                Stop::Budget => supervisor.poll(Progress { work: reactor.work(), reactions: reactor.reactions() }),
            };
            if verdict == Verdict::Cancel {
                return Err(Trouble::Cancelled);
            }
            let Some(discretion) = &self.discretion else { continue };
            let progressed = reactor.reactions() > 0 || (reactor.pending() as u64) < discretion.free_molecules;
            let stretch = if reactor.searches_by_range_alone() { RANGED_STRETCH } else { 1 };
            let worthwhile = progressed && reactor.work() >= discretion.least_work.saturating_mul(stretch);
            let others_need_write = wrote_at.is_some_and(|at| reactor.work() - at >= discretion.work_after_write);
            match verdict {
                Verdict::StopNow { ways } => self.ways = ways,
                Verdict::MakeRoom { ways } if progressed => self.ways = ways,
                Verdict::WrapUp { ways } if worthwhile || matches!(stop, Stop::Abandoned) => self.ways = ways,
                _ if worthwhile && others_need_write => {}
                _ => continue,
            }
            return Ok(stop);
        }
    }
}

/// Stands in for the supervisor within a slice, where the reactor can only go on or drop the reaction in hand.
struct Watch<'a> {
    pace: &'a Pace,
    supervisor: &'a mut dyn Supervisor,
    reactions: u64,
    slice_end: u64,
    others_wait: bool,
    verdict: Verdict,
}

impl Host for Watch<'_> {
    fn poll(&mut self, work: u64) -> Poll {
        self.verdict = self.supervisor.poll(Progress { work, reactions: self.reactions });
        let abandon = match (self.verdict, &self.pace.discretion) {
            (Verdict::Cancel, _) | (Verdict::StopNow { .. }, Some(_)) => true,
            (Verdict::WrapUp { ways }, Some(discretion)) => {
                // Work past the slice's end belongs to one reaction. Once that is known to be long, it is let finish.
                let overrun = work.saturating_sub(self.slice_end);
                let surprising =
                    discretion.may_be_surprised && overrun > discretion.least_work.max(50 * self.pace.slice);
                ways > 1 && self.others_wait && surprising && overrun < MOST_WORK_DROPPED
            }
            _ => false,
        };
        if abandon { Poll::Abandon } else { Poll::Continue }
    }
}
