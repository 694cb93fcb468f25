//! Runs a job on this machine's threads, with the planner and the steps that a grid uses.
//!
//! The solution first reacts in one piece. It is cut into buckets only when it has proved long enough to repay that.

mod pool;

use std::cell::Cell;
use std::time::{Duration, Instant};

use model::{Failure, JobOptions, JobSpec, Profile, RuleId, Spread, Tally};

use crate::step::{Pace, Reacted};
use crate::{Contents, Draft, Progress, Reactor, Stop, Trouble, Verdict, Worker};
use pool::Pool;

/// A job that ends sooner than this never starts a second thread.
const TIME_IN_ONE_PIECE: Duration = Duration::from_millis(40);
/// The first steps compile the rules up to about so many times more, until the code fits them all.
const COMPILATIONS_TO_CUT: u32 = 12;
/// So few molecules are cut into buckets in no time, however cheap their reactions.
const FEW_MOLECULES: usize = 4096;
/// More are cut up once they and their reactions have taken this long each, which is about what it costs to move one.
const NANOS_TO_MOVE: u128 = 250;
const REPORT_INTERVAL: Duration = Duration::from_millis(100);
const FIRST_BUCKETS_A_THREAD: u32 = 2;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Inert,
    Failed(Failure),
    ReactionLimit,
    TimedOut,
    /// It has outgrown [`Draft::limit_memory`].
    OutOfMemory,
    Cancelled,
}

pub struct Finished {
    pub ending: Ending,
    pub tally: Tally,
    /// The rules that were in the middle of something when the job stopped.
    pub at_work: Vec<RuleId>,
    /// The reactions of each thread.
    pub threads: Vec<u64>,
    /// The solution as it was when the job stopped.
    pub contents: Contents,
}

/// The reasons to stop that come from outside the job.
struct Clock<W> {
    deadline: Option<Instant>,
    next_report: Instant,
    watch: W,
}

impl<W: FnMut(&Tally) -> bool> Clock<W> {
    fn check(&mut self, tally: impl FnOnce() -> Tally) -> Option<Ending> {
        let now = Instant::now();
        if self.deadline.is_some_and(|deadline| now >= deadline) {
            return Some(Ending::TimedOut);
        }
        if now < self.next_report {
            return None;
        }
        self.next_report = now + REPORT_INTERVAL;
        (!(self.watch)(&tally())).then_some(Ending::Cancelled)
    }
}

impl Draft {
    /// Runs the job to its end. `watch` hears of its progress about ten times a second, and cancels it with `false`.
    pub fn run(
        self,
        options: &JobOptions,
        threads: usize,
        watch: impl FnMut(&Tally) -> bool,
    ) -> Result<Finished, Trouble> {
        let Self { mut worker, solution, mut trace } = self;
        worker.options.log = trace.is_some();
        // A trace must show each reaction before the next one, which may never end.
        let (threads, slice) = if trace.is_some() { (1, 1) } else { (threads, worker.slice) };
        let start = Instant::now();
        let deadline = options.timeout_ms.and_then(|limit| start.checked_add(Duration::from_millis(limit)));
        let mut clock = Clock { deadline, next_report: start + REPORT_INTERVAL, watch };
        let profile = worker.job().analysis.profile.clone();
        let spec = |first| JobSpec { options: options.clone(), profile: profile.clone(), first, ..JobSpec::default() };
        let pool =
            |first: crate::step::Outputs, so_far| Pool::new(&spec(first.made), first.blobs, threads.max(1), so_far);
        if options.bucket_molecules.is_some() && trace.is_none() {
            let first = worker.first_buckets(solution, options, threads as u32);
            return pool(first, Tally::default())?.run(&worker, &mut clock);
        }

        let max_reactions = options.max_reactions.unwrap_or(u64::MAX);
        let ways = (threads as u32).saturating_mul(FIRST_BUCKETS_A_THREAD);
        let may_spread = threads > 1 && may_spread(&profile);
        let mut pace = Pace::of_solution(solution.len() as u64, slice, max_reactions);
        let mut reactor = worker.reactor(options.seed, options.keep_going);
        reactor.add(solution);
        let mut ending = None;
        let most_in_hand = Cell::new(reactor.in_hand());
        let is_ranged = Cell::new(false);
        let mut report = |reactor: &mut Reactor| {
            is_ranged.set(reactor.searches_by_range_alone());
            most_in_hand.set(most_in_hand.get().max(reactor.in_hand()));
            trace.iter_mut().for_each(|trace| reactor.take_log().iter().for_each(trace));
            false
        };
        let stop = pace.drive(&mut reactor, &mut report, &mut |progress: Progress| {
            ending = ending.take().or_else(|| clock.check(|| progress.into()));
            match ending {
                Some(_) => Verdict::StopNow { ways },
                None if may_spread
                    && !is_ranged.get()
                    && repays_cutting(&worker, start.elapsed(), most_in_hand.get(), progress) =>
                {
                    Verdict::WrapUp { ways }
                }
                None => Verdict::Continue,
            }
        });
        let stop = match stop {
            Err(Trouble::OutOfMemory) => {
                ending = Some(Ending::OutOfMemory);
                Stop::OutOfMemory
            }
            other => other?,
        };
        report(&mut reactor);

        let reacted = Reacted::new(reactor, stop);
        if ending == Some(Ending::OutOfMemory) {
            worker.check_room_to_encode(&reacted)?;
        }
        let Reacted { mut searched, pending, inert, tally, failure, set_aside, at_work, .. } = reacted;
        let limit = (tally.reactions() >= max_reactions).then_some(Ending::ReactionLimit);
        let Some(ending) = inert.then_some(Ending::Inert).or(failure.map(Ending::Failed)).or(ending).or(limit) else {
            let mut first = worker.hand_over(searched, pending, ways, &tally);
            first.add_failures(&set_aside);
            return pool(first, tally)?.run(&worker, &mut clock);
        };
        searched.append(pending);
        let contents = Contents::new(searched, set_aside);
        Ok(Finished { ending, threads: vec![tally.reactions()], tally, at_work: Vec::from_iter(at_work), contents })
    }
}

/// The clock also counts compiling, sorting and page faults, which more threads would not share. So it is believed only
/// as far as the work count agrees, unless calls may take time that is not counted.
fn repays_cutting(worker: &Worker, elapsed: Duration, molecules: usize, progress: Progress) -> bool {
    let has_calls = !worker.job().program().externs.is_empty();
    let spent = if has_calls { elapsed } else { elapsed.min(Duration::from_nanos(progress.work)) };
    let moves = molecules as u128 + u128::from(progress.reactions);
    spent >= TIME_IN_ONE_PIECE.max(COMPILATIONS_TO_CUT * worker.machine().compiled().longest_compilation())
        && (molecules <= FEW_MOLECULES || spent.as_nanos() >= moves * NANOS_TO_MOVE)
}

/// Whether buckets could ever react side by side.
fn may_spread(profile: &Profile) -> bool {
    profile.rules.iter().filter(|rule| !rule.one_shot).any(|rule| {
        let while_few_are_read = profile.spread(rule, |slot| !profile.is_shareable(slot));
        profile.spread(rule, |_| true) != Spread::Gather || matches!(while_few_are_read, Spread::Solo | Spread::Keyed)
    })
}

impl From<Progress> for Tally {
    /// A step in progress has no counts by rule yet.
    fn from(progress: Progress) -> Self {
        let rules = vec![model::RuleTally { reactions: progress.reactions, ..Default::default() }];
        Self { work: progress.work, rules, ..Self::default() }
    }
}
