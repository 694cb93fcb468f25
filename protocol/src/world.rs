//! What a member's jobs have in common: the time, the peers, the threads, and the way out to the host.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use model::trust::Rights;
use model::{Blob, BlobHash, BucketId, JobId, PeerId};

use crate::capture::AttemptId;
use crate::pace::{self, ANSWER, seconds};
use crate::pool::Pool;
use crate::tiers::FULL_MEMBERS;
use crate::{Action, Ask, Capacity, Contribution, Refusal, Reply, Request, Response, TaskId, Token, Trust, wire};

/// How long a peer that did not answer is passed over, unless it is heard from.
const SUSPICION: Duration = seconds(5);

/// Why an action was taken, for when its event comes.
#[derive(Clone, Debug)]
pub enum Awaited {
    Join,
    Announce,
    Sync,
    Capture(AttemptId),
    /// A peer was asked to get this bucket's blob for us.
    Help(BucketId, BlobHash),
    Copy,
    /// The submitter was asked to keep buckets that this member wants to drop.
    Lodging,
    /// The answer does not matter.
    Nothing,
    Fetch(Blob),
    Step,
    /// A task was sent to an attached worker, the worker was told to wrap it up, or one of its outputs is fetched.
    Task(TaskId),
    WrapUp(TaskId),
    TaskOutput(TaskId, Blob),
    /// As an attached worker: an offer, a task's input, its step, and its result.
    Attach,
    TaskInput(Blob),
    TaskStep,
    Delivery(TaskId),
    Flush,
}

/// Threads in use, by all jobs or by one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Load {
    pub running: u32,
    /// Those, and the steps that are getting their buckets.
    pub reserved: u32,
}

impl std::iter::Sum for Load {
    fn sum<I: Iterator<Item = Self>>(loads: I) -> Self {
        loads.fold(Self::default(), |sum, load| Self {
            running: sum.running.saturating_add(load.running),
            reserved: sum.reserved.saturating_add(load.reserved),
        })
    }
}

pub struct World {
    pub me: PeerId,
    pub engine: u32,
    pub platform: String,
    pub trust: Box<dyn Trust>,
    pub rng: fastrand::Rng,
    pub now: Duration,
    pub capacity: Capacity,
    /// The load of the jobs other than the one that is advancing.
    pub load_elsewhere: Load,
    /// Whether jobs take turns on this machine's threads.
    pub has_several_jobs: bool,
    pub stopping: bool,
    /// Counts the jobs that have given disk space back, for which others may be waiting.
    pub room_made: u64,
    pub up: BTreeSet<PeerId>,
    /// Counts changes to `up`.
    pub comings_and_goings: u64,
    /// What each peer last said that it could lend, and to how many jobs it has been invited from here.
    pub lenders: BTreeMap<PeerId, Lender>,
    pub pool: Pool,
    pub credit: BTreeMap<PeerId, Contribution>,
    pub round_trip: Duration,
    pub actions: VecDeque<Action>,
    pub wake: Option<Duration>,
    /// Since when each peer has owed an answer.
    silent: BTreeMap<PeerId, Duration>,
    awaited: BTreeMap<Token, (JobId, PeerId, Awaited)>,
    next_token: Token,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Lender {
    pub threads: Option<u32>,
    pub jobs: u32,
}

impl World {
    pub fn new(me: PeerId, engine: u32, trust: Box<dyn Trust>, seed: u64) -> Self {
        Self {
            me,
            engine,
            platform: model::platform(),
            trust,
            rng: fastrand::Rng::with_seed(seed),
            now: Duration::ZERO,
            capacity: Capacity::default(),
            load_elsewhere: Load::default(),
            has_several_jobs: false,
            stopping: false,
            room_made: 0,
            up: BTreeSet::new(),
            comings_and_goings: 0,
            lenders: BTreeMap::new(),
            pool: Pool::default(),
            credit: BTreeMap::new(),
            round_trip: Duration::ZERO,
            actions: VecDeque::new(),
            wake: None,
            silent: BTreeMap::new(),
            awaited: BTreeMap::new(),
            next_token: 0,
        }
    }

    /// Whether the time has come. If not, the member will be woken when it does.
    pub fn due(&mut self, time: Duration) -> bool {
        let due = time <= self.now;
        if !due {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        due
    }

    /// A time that far ahead, at which the member will be woken.
    pub fn after(&mut self, wait: Duration) -> Duration {
        let time = self.now.saturating_add(wait);
        self.due(time);
        time
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn respond(&mut self, token: Token, response: Response) {
        self.act(Action::Respond { token, response });
    }

    pub fn reply(&mut self, token: Token, reply: Result<Reply, Refusal>) {
        self.act(Action::Reply { token, reply });
    }

    pub fn expect(&mut self, job: JobId, peer: PeerId, awaited: Awaited) -> Token {
        self.next_token += 1;
        self.awaited.insert(self.next_token, (job, peer, awaited));
        self.next_token
    }

    pub fn awaited(&self, token: Token) -> Option<(JobId, PeerId, Awaited)> {
        self.awaited.get(&token).cloned()
    }

    pub fn settle(&mut self, token: Token) -> Option<(JobId, PeerId, Awaited)> {
        self.awaited.remove(&token)
    }

    pub fn ask(&mut self, job: JobId, to: PeerId, ask: Ask, awaited: Awaited) -> Token {
        if !matches!(ask, Ask::Hold(_)) {
            self.owes_answer(to);
        }
        let token = self.expect(job, to, awaited);
        self.act(Action::Request { token, to, request: Request { version: wire::VERSION, job, ask } });
        token
    }

    pub fn fetch(&mut self, job: JobId, blob: Blob, from: PeerId, awaited: Awaited) -> Token {
        if blob.bytes <= pace::SMALL_BLOB {
            self.owes_answer(from);
        }
        let token = self.expect(job, from, awaited);
        self.act(Action::Fetch { token, job, blob, from });
        token
    }

    pub fn flush(&mut self, job: JobId) -> Token {
        let token = self.expect(job, self.me, Awaited::Flush);
        self.act(Action::Flush { token });
        token
    }

    /// Stops waiting for the flushes under way, and returns them.
    pub fn abandon_flushes(&mut self) -> Vec<(JobId, Token)> {
        let flushes = self.awaited.extract_if(.., |_, (_, _, awaited)| matches!(awaited, Awaited::Flush));
        flushes.map(|(token, (job, ..))| (job, token)).collect()
    }

    pub fn heard_from(&mut self, peer: &PeerId) {
        self.silent.remove(peer);
    }

    fn owes_answer(&mut self, peer: PeerId) {
        let since = self.silent.entry(peer).or_insert(self.now);
        if *since + ANSWER + SUSPICION <= self.now {
            *since = self.now;
        }
    }

    pub fn is_reachable(&self, peer: &PeerId) -> bool {
        let suspect = |&since: &Duration| (since + ANSWER..since + ANSWER + SUSPICION).contains(&self.now);
        *peer == self.me || (self.up.contains(peer) && !self.silent.get(peer).is_some_and(suspect))
    }

    pub fn has_right(&self, peer: &PeerId, right: Rights) -> bool {
        self.trust.clearance(peer).rights.contains(right)
    }

    pub fn is_trusted(&self, peer: &PeerId) -> bool {
        self.trust.clearance(peer).trusted
    }

    pub fn may_keep(&self, peer: &PeerId) -> bool {
        let clearance = self.trust.clearance(peer);
        clearance.trusted && clearance.rights.contains(Rights::KEEP)
    }

    /// Whether so many privately invited members are up that only some of them are full members of jobs.
    pub fn has_two_tiers(&self) -> bool {
        self.up.iter().filter(|peer| self.is_trusted(peer)).nth(FULL_MEMBERS - 1).is_some()
    }

    /// Whether an attached worker has more memory for a step than this member.
    pub fn lends_more_memory(&self, worker: &PeerId) -> bool {
        self.pool.worker(worker).is_some_and(|worker| worker.offer.capacity.memory > self.capacity.memory)
    }

    pub fn is_banned(&self, peer: &PeerId) -> bool {
        self.credit.get(peer).is_some_and(|credit| credit.banned)
    }

    pub fn measure_round_trip(&mut self, sample: Duration) {
        let sample = sample.min(pace::RETRY);
        self.round_trip = if self.round_trip.is_zero() { sample } else { (self.round_trip * 3 + sample) / 4 };
    }

    pub fn pick<T: Copy>(&mut self, among: &[T]) -> Option<T> {
        self.rng.choice(among).copied()
    }
}
