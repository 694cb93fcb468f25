//! What passes between a [`Member`](crate::Member) and the host that performs for it.

use std::sync::Arc;
use std::time::Duration;

use model::trust::{Rights, Signature};
use model::{Blob, BlobHash, JobId, JobSpec, Made, Meta, Needs, PeerId, Receipt, Step};
use serde::{Deserialize, Serialize};

use crate::{Gossip, JobState, Obstacle, Record, RecordKey, Request, Response};

/// Keys and certificates.
pub trait Trust: Send {
    fn sign(&self, purpose: &str, message: &[u8]) -> Signature;
    fn verifies(&self, signature: &Signature, signer: &PeerId, purpose: &str, message: &[u8]) -> bool;
    /// What any member may do, this one included, whether or not it is up. The default for a stranger.
    fn clearance(&self, peer: &PeerId) -> Clearance;
    /// Whether `sponsor` stands above `member` in its chain of invitations, and still has the right to invite.
    fn may_revoke(&self, sponsor: &PeerId, member: &PeerId) -> bool;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clearance {
    /// Leave out `SUBMIT` for a submitter whose jobs this machine refuses.
    pub rights: Rights,
    /// False for one who came by an open grid's public ticket, whose steps are checked.
    pub trusted: bool,
    /// Equal for peers that connect from one address, and 0 where that is not known.
    pub site: u64,
}

/// What a member may use of its machine now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capacity {
    /// Worker threads for anybody's jobs. 0 while the member is paused.
    pub threads: u32,
    /// Worker threads for the jobs that it submitted, if that is more.
    pub own_threads: u32,
    /// False for a member that lends no thread even when it is idle and not paused.
    pub is_lender: bool,
    /// The bytes that a step may use when it runs alone.
    pub memory: u64,
    /// The bytes that all jobs' data may take.
    pub disk: Option<u64>,
    pub native: Native,
}

impl Capacity {
    /// Why a machine of this platform can make none of a job's calls, however idle it is.
    pub(crate) fn misfit(&self, needs: &Needs, platform: &str, is_own_job: bool) -> Option<Obstacle> {
        let threads = self.threads.max(if is_own_job { self.own_threads } else { 0 });
        Some(match &needs.platform {
            Some(needed) if needed != platform => Obstacle::Platform(platform.into()),
            Some(_) if self.native == Native::NoSandbox => Obstacle::NoSandbox,
            Some(_) if self.native == Native::NoConsent && !is_own_job => Obstacle::NoConsent,
            _ if needs.memory.is_some_and(|needed| needed > self.memory) => Obstacle::TooLittleMemory(self.memory),
            _ if (1..needs.cores).contains(&threads) => Obstacle::TooFewCores(threads),
            _ => return None,
        })
    }

    /// How many of `threads` a step takes up: one, unless its calls need more cores or more than a thread's memory.
    pub(crate) fn width(&self, needs: &Needs, threads: u32) -> u32 {
        let side_by_side = needs.memory.and_then(|needed| self.memory.checked_div(needed));
        let for_memory = side_by_side.map_or(1, |count| u64::from(threads).div_ceil(count.max(1)) as u32);
        needs.cores.max(for_memory).clamp(1, threads.max(1))
    }
}

/// Whether a machine runs native commands.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Native {
    Allowed,
    /// Only those of its own jobs.
    #[default]
    NoConsent,
    NoSandbox,
}

/// Pairs an action with the event that ends it, or a request or command with its answer.
pub type Token = u64;

#[derive(Clone, Debug)]
pub enum Event {
    /// [`Member::next_deadline`](crate::Member::next_deadline) has come.
    Tick,
    PeerUp(PeerId),
    PeerDown(PeerId),
    /// Answered by exactly one [`Action::Respond`] with the host's token, within five seconds.
    Request {
        token: Token,
        from: PeerId,
        request: Request,
    },
    Response {
        token: Token,
        response: Response,
    },
    /// No answer came. The request may still have arrived.
    RequestFailed {
        token: Token,
    },
    /// `author` is the member that published it, not the one that passed it on.
    Gossip {
        author: PeerId,
        gossip: Gossip,
    },
    /// Ends every [`Action::Run`], a cancelled one too. The outputs' blobs are stored by now.
    StepEnded {
        token: Token,
        outcome: StepOutcome,
    },
    /// The processor time that a step has taken. A host that measures it says so just before the step ends.
    CpuUsed {
        token: Token,
        cpu: Duration,
    },
    /// A step is still running, and has done this much work. The host says so every few seconds.
    Working {
        token: Token,
        work: u64,
        /// The part of its time for which the step has had a processor, or 100 where the host cannot tell.
        processor_percent: u8,
    },
    /// Ends every [`Action::Fetch`].
    Fetched {
        token: Token,
        outcome: FetchOutcome,
    },
    /// A fetch of this many bytes in all, files included, is getting on. The host says so about once a second.
    Fetching {
        token: Token,
        bytes: u64,
    },
    /// A stored blob is missing or damaged, and the host has dropped it for every job.
    BlobLost(BlobHash),
    /// Ends every [`Action::Flush`]. `durable` is false if that, or any write since the last flush, failed.
    Flushed {
        token: Token,
        durable: bool,
    },
    /// The disk is full or over its budget: release what can be done without.
    DiskLow,
    Capacity(Capacity),
    /// Answered by exactly one [`Action::Reply`] with the host's token.
    Command {
        token: Token,
        command: Command,
    },
    /// Hand work and buckets on, then say [`Action::Stopped`], within five seconds.
    Stop,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "there is one for each step, and nearly all are receipts")]
pub enum StepOutcome {
    Finished(Receipt),
    Cancelled,
    OutOfMemory,
    /// The outputs did not fit the disk.
    NoRoom,
    /// Any other trouble of this machine's own. The step goes to another.
    Trouble(String),
    /// The engine refused the step or its inputs as malformed, as it would on any machine.
    Invalid(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchOutcome {
    Stored,
    /// The blob did not come, or was wrong.
    Failed,
    /// The blob would not fit the disk. The host finds that out before it asks for the bytes.
    NoRoom,
}

#[derive(Clone, Debug)]
pub enum Action {
    /// Ended by a response or a failure. The peer may be one that is not up.
    Request {
        token: Token,
        to: PeerId,
        request: Request,
    },
    Respond {
        token: Token,
        response: Response,
    },
    /// On the topic of [`Gossip::job`]. It is only a hint: drop it if it is too large, or if nobody listens.
    Publish(Gossip),
    Subscribe(JobId),
    Unsubscribe(JobId),
    /// Start a step at once. A member with no threads gets one only to check a receipt that nobody else may check.
    Run {
        token: Token,
        assignment: Box<Assignment>,
    },
    /// End the step as soon as it can make a receipt, with its unfinished work in at most so many buckets.
    WrapUp {
        token: Token,
        ways: u32,
    },
    /// Abandon the step.
    Cancel {
        token: Token,
    },
    /// Get a blob and its files from a peer, verify them and store them for the job. Two fetches of one blob may overlap.
    Fetch {
        token: Token,
        job: JobId,
        blob: Blob,
        from: PeerId,
    },
    /// The job no longer needs these blobs. A blob goes when no job needs it.
    Release {
        job: JobId,
        blobs: Vec<BlobHash>,
    },
    /// Drop every blob of the job, and whatever was prepared to run its steps.
    ReleaseAll(JobId),
    /// Write under [`Record::key`], replacing what is there. It need not be durable until the next flush.
    Persist(Record),
    Erase(RecordKey),
    /// Make every record and blob stored so far durable.
    Flush {
        token: Token,
    },
    Reply {
        token: Token,
        reply: Result<Reply, Refusal>,
    },
    /// A job appeared, or its state changed.
    Changed {
        job: JobId,
        state: JobState,
    },
    /// A member signed a false receipt. Its work is refused from now on.
    Banned(PeerId),
    Stopped,
}

/// A step to take. The blobs of its package and its buckets are all stored here.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub job: JobId,
    pub spec: Arc<JobSpec>,
    pub step: Step,
    pub shared: Meta,
    /// In the order of [`Step::spent`].
    pub inputs: Vec<Meta>,
    /// The receipt that the step should make again. Such a step is never wrapped up.
    pub replay_of: Option<Arc<Receipt>>,
    /// The reactions that the job's limit, and the room on the disk, still allow.
    pub max_reactions: Option<u64>,
    /// No member lends more memory, so a call that outgrows it should fail, rather than leave the step undone.
    pub last_resort: bool,
    /// The step checks or replaces the work of others, so it runs even on a member that lends no thread.
    pub is_check: bool,
}

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "a user gives one at a time")]
pub enum Command {
    /// The host has stored the package and the first solution for [`JobSpec::id`]. Answered once that is durable.
    Submit(JobSpec),
    /// Answered once other members hold all that the job needs, or at once if none could.
    HandOver(JobId),
    Cancel(JobId),
    /// The limits count from here.
    Resume(JobId, Limits),
    /// The host has stored the buckets for the job. Once answered, they are applied exactly once.
    Inject(JobId, Vec<Made>),
    Close(JobId),
    /// Brings the result here, or the latest sealed state of a job that has none.
    Collect(JobId),
    /// Deletes what is kept of a job that has stopped, or that waits for room on this disk.
    Forget(JobId),
}

impl Command {
    pub fn job(&self) -> JobId {
        match self {
            Self::Submit(spec) => spec.id(),
            Self::HandOver(id)
            | Self::Cancel(id)
            | Self::Resume(id, _)
            | Self::Inject(id, _)
            | Self::Close(id)
            | Self::Collect(id)
            | Self::Forget(id) => *id,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits {
    pub max_reactions: Option<u64>,
    pub timeout_ms: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum Reply {
    Done,
    /// Whether the submitter may leave.
    HandedOver(bool),
    /// The blobs of the package and of these buckets are stored here.
    Collected {
        spec: Arc<JobSpec>,
        state: JobState,
        buckets: Vec<Meta>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("this node does not know that job")]
    UnknownJob,
    #[error("this node may not submit jobs; ask for a ticket made with `invite --submit`")]
    MayNotSubmit,
    #[error("only the node that submitted the job can do that")]
    NotSubmitter,
    #[error(
        "the job has ended, and this node keeps no result of it: it was forgotten, or it is on the node that submitted it"
    )]
    ResultElsewhere,
    #[error("no member that keeps the job answers, so it may still run; try again when more are back")]
    NoKeeper,
    #[error("the job has ended")]
    Ended,
    #[error("the job is still running")]
    Running,
    #[error("the job takes no more molecules: it is closed, or was not submitted with `--open`")]
    NotOpen,
    #[error("this node's store could not write the job; is its disk full?")]
    NotDurable,
    #[error("part of the job is missing from this node's store; submit it again")]
    Damaged,
    #[error("no member that is up has all of the job's state; try again when more are back")]
    Unavailable,
    #[error("the job is malformed: {0}")]
    Malformed(String),
}
