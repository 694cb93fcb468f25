//! What members say to each other. Any message may be lost, repeated or overtaken.

use std::sync::Arc;

use model::{BucketId, JobId, JobSpec, PeerId, Position, Seal, Step, canonical_bytes};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{
    BaseCursor, BasePart, Entry, EntryId, JobState, Offer, Signable, Signed, Task, TaskId, TaskResult, capture,
};

/// Of the wire and of the records alike, which share their types.
pub const VERSION: u8 = 2;

#[derive(Debug, thiserror::Error)]
pub enum DecodeError {
    #[error("it is empty, or in a format other than version {VERSION}")]
    Version,
    #[error("it is malformed: {0}")]
    Malformed(String),
}

pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    [&[VERSION][..], &canonical_bytes(value)].concat()
}

/// Takes any version from `oldest` on.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8], oldest: u8) -> Result<T, DecodeError> {
    let versioned = bytes.split_first().filter(|(version, _)| (oldest..=VERSION).contains(version));
    let (_, body) = versioned.ok_or(DecodeError::Version)?;
    cbor4ii::serde::from_slice(body).map_err(|error| DecodeError::Malformed(error.to_string()))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub version: u8,
    pub job: JobId,
    pub ask: Ask,
}

impl Request {
    pub fn is_capture(&self) -> bool {
        matches!(self.ask, Ask::Capture(_))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ask {
    /// "This is the seal that I follow." It invites, announces a takeover, and finds rival keepers and sleepers.
    /// A newcomer gets the ledger from `via`.
    Announce {
        seal: Box<Signed<Seal>>,
        via: Option<PeerId>,
    },
    Sync(Box<SyncAsk>),
    Capture(capture::Request),
    Hold(Hold),
    /// "I have so many idle threads: wrap up the step that spends this bucket, and leave some for them."
    Steal(BucketId, u32),
    /// "Take this step too."
    Shadow(Step),
    /// To the submitter: no copy of this bucket answers, and no receipt says how to make it again.
    Lost {
        run: u32,
        bucket: BucketId,
    },
    End(Box<Signed<Ending>>),
    /// From a worker to the full member that it is attached to, or wants to be. It concerns no job.
    Attach(Box<Offer>),
    /// From that member: take this step, stop it as soon as that makes a receipt, or forget it.
    Take(Box<Task>),
    WrapUp {
        task: TaskId,
        ways: u32,
    },
    Drop(TaskId),
    /// From the worker, which keeps the outputs until it is told to drop them.
    Done {
        task: TaskId,
        result: TaskResult,
    },
}

/// Offers entries to the keeper, or pulls them from any trusted member, or both.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SyncAsk {
    pub seal: Option<Signed<Seal>>,
    pub pull: Option<Pull>,
    /// How many times the page is to be halved, because earlier ones did not arrive in time.
    pub halvings: u32,
    /// How much of a base the sender has already.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<BaseCursor>,
    pub offers: Vec<Arc<Entry>>,
    /// None if the sender is leaving.
    pub lending: Option<Lending>,
}

/// What a member has for a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lending {
    /// How many steps it can take side by side now.
    pub threads: u32,
    /// The most bytes that one step could use there, now or once the machine is idle again.
    pub memory: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Pull {
    Everything,
    After(Position),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub buckets: Vec<BucketId>,
    /// The package and the first solution too.
    pub package: bool,
    pub reason: Reason,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    /// Fetch them for me, since I cannot reach their holders.
    Relay,
    /// Likewise, and run their steps again if need be.
    Rebuild,
    /// I have made them again; take a copy, since whoever needs them next may outlive me.
    Remade,
    /// Keep a copy on disk, and say so in the ledger.
    Keep,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Response {
    Noted,
    /// The member is not in the job.
    Unknown,
    /// It will not serve this request: another version, too many requests, or no right to ask.
    Refused,
    Ended(Box<Signed<Ending>>),
    /// The seal that it follows.
    Following(Box<Signed<Seal>>),
    /// `accepted` is None from a member that is not the keeper, or else whether every step offered is in its ledger.
    Synced {
        seal: Box<Signed<Seal>>,
        page: Option<Box<Page>>,
        accepted: Option<bool>,
    },
    Capture(capture::Response),
    Held(Vec<BucketId>),
    /// The tasks that an attached worker should keep.
    Wanted(Vec<TaskId>),
}

/// A stretch of a chain. It starts at a base if the puller's head is not on that chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Page {
    pub spec: Option<Signed<Arc<JobSpec>>>,
    /// Left out where it is the first solution. Entries come only with its last part.
    pub base: Option<BasePart>,
    pub from: Position,
    pub entries: Vec<Arc<Entry>>,
}

/// The submitter's word that it holds the job's last state, so that others may drop it. It is the job's tombstone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ending {
    pub job: JobId,
    pub submitter: PeerId,
    /// A job that is resumed comes back under a higher one.
    pub run: u32,
    pub state: JobState,
}

impl Signable for Ending {
    const PURPOSE: &'static str = "brownian ending 1";
    fn signer(&self) -> PeerId {
        self.submitter
    }
}

/// "I am working on these buckets", for so long unless it is said again. 0 takes it back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub buckets: Vec<BucketId>,
    pub millis: u64,
    #[serde(default, skip_serializing_if = "model::is_default")]
    pub headway: Headway,
    /// The attached worker that takes the step, unless the claim's author does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<PeerId>,
}

impl Claim {
    pub(crate) fn withdrawal(buckets: Vec<BucketId>) -> Self {
        Self { buckets, millis: 0, headway: Headway::default(), worker: None }
    }
}

/// How a claimed step is getting on, by which others tell a long step from a straggler.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Headway {
    /// It runs, and has not been timed yet.
    #[default]
    Running,
    /// It runs at this much work a millisecond.
    Rate(u64),
    Fetching,
    /// Its machine's owner has taken the thread back.
    Suspended,
    /// An attached worker has taken it, and its receipt is being confirmed or its outputs fetched.
    Confirming,
}

/// An entry of a seal's delta: by name if its maker has published it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Link {
    Named(EntryId),
    Whole(Arc<Entry>),
}

impl Link {
    pub fn id(&self) -> EntryId {
        match self {
            Self::Named(id) => *id,
            Self::Whole(entry) => entry.id(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Gossip {
    /// The steps that its author has taken, and those that it has begun.
    Work {
        job: JobId,
        steps: Vec<Arc<Entry>>,
        claims: Vec<Claim>,
    },
    Seal {
        seal: Box<Signed<Seal>>,
        from: Position,
        delta: Arc<[Link]>,
    },
}

impl Gossip {
    pub fn job(&self) -> JobId {
        match self {
            Self::Work { job, .. } => *job,
            Self::Seal { seal, .. } => seal.job,
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        decode(bytes, VERSION)
    }
}
