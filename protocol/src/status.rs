//! What a member can tell of its jobs.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use model::{Blob, BucketId, Failure, JobId, PeerId, ReceiptId, RuleId, StepKind, Tally};
use serde::{Deserialize, Serialize};

use crate::Obstacle;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum JobState {
    #[default]
    Running,
    /// Open and inert: it waits for more molecules.
    Waiting,
    Done,
    Failed,
    Cancelled,
    OutOfReactions,
    OutOfTime,
}

impl JobState {
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }
}

impl fmt::Display for JobState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(match self {
            Self::Running => "running",
            Self::Waiting => "waiting",
            Self::Done => "done",
            Self::Failed => "failed",
            Self::Cancelled => "cancelled",
            Self::OutOfReactions => "out of reactions",
            Self::OutOfTime => "out of time",
        })
    }
}

/// What it cost to get buckets to steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    /// Captures, by how they went.
    #[serde(rename = "o", default, skip_serializing_if = "model::is_default")]
    pub optimistic: u64,
    #[serde(rename = "p", default, skip_serializing_if = "model::is_default")]
    pub pessimistic: u64,
    #[serde(rename = "a", default, skip_serializing_if = "model::is_default")]
    pub aborted: u64,
    /// The size of the blobs that crossed the network.
    #[serde(rename = "b", default, skip_serializing_if = "model::is_default")]
    pub bytes: u64,
}

impl Traffic {
    pub(crate) fn add(&mut self, other: &Self) {
        self.optimistic = self.optimistic.saturating_add(other.optimistic);
        self.pessimistic = self.pessimistic.saturating_add(other.pessimistic);
        self.aborted = self.aborted.saturating_add(other.aborted);
        self.bytes = self.bytes.saturating_add(other.bytes);
    }
}

/// One member's steps in the ledger.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contribution {
    pub steps: u64,
    pub reactions: u64,
    pub work: u64,
    /// The steps' length by the clock, by which work is paced.
    pub millis: u64,
    /// The processor time that they took, on their maker's word.
    #[serde(default)]
    pub cpu_millis: u64,
    /// Those that another member replayed and found true. Their work is the member's credit.
    pub checked_steps: u64,
    pub checked_work: u64,
    /// It signed a false receipt.
    pub banned: bool,
}

impl Contribution {
    pub(crate) fn add(&mut self, other: &Self) {
        self.steps = self.steps.saturating_add(other.steps);
        self.reactions = self.reactions.saturating_add(other.reactions);
        self.work = self.work.saturating_add(other.work);
        self.millis = self.millis.saturating_add(other.millis);
        self.cpu_millis = self.cpu_millis.saturating_add(other.cpu_millis);
        self.checked_steps = self.checked_steps.saturating_add(other.checked_steps);
        self.checked_work = self.checked_work.saturating_add(other.checked_work);
        self.banned |= other.banned;
    }

    pub(crate) fn subtract(&mut self, other: &Self) {
        self.steps = self.steps.saturating_sub(other.steps);
        self.reactions = self.reactions.saturating_sub(other.reactions);
        self.work = self.work.saturating_sub(other.work);
        self.millis = self.millis.saturating_sub(other.millis);
        self.cpu_millis = self.cpu_millis.saturating_sub(other.cpu_millis);
        self.checked_steps = self.checked_steps.saturating_sub(other.checked_steps);
        self.checked_work = self.checked_work.saturating_sub(other.checked_work);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: JobId,
    pub name: String,
    pub submitter: PeerId,
    /// Seconds since 1970 by the submitter's clock.
    pub submitted: u64,
    pub state: JobState,
    pub open: bool,
    #[serde(default)]
    pub priority: i32,
    pub age_ms: u64,
    /// None once the job has ended.
    pub keeper: Option<PeerId>,
    pub term: u64,
    pub tally: Tally,
    /// By [`RuleId`].
    pub rule_names: Vec<String>,
    pub failure: Option<Failure>,
    pub peers: BTreeMap<PeerId, Contribution>,
    pub traffic: Traffic,
    /// The live buckets, and what they hold.
    pub buckets: u64,
    pub free_buckets: u64,
    pub molecules: u64,
    pub bytes: u64,
    /// A guess at the work left, where every free bucket's cost has been measured.
    pub work_left: Option<u64>,
    /// Members in the job, their threads, and how many machines, attached workers included, are known to be in a
    /// step that is not suspended.
    pub members: u32,
    pub threads: u32,
    pub peers_at_work: u32,
    pub steps_here: u32,
    /// Rules that keep the work on one machine.
    pub gathering_rules: Vec<RuleId>,
    /// Receipts that wait to be checked.
    pub checks_due: u64,
    /// Whether other members hold all that the job needs.
    pub handed_over: bool,
    /// What is in the way of each member that does less than it could, this one included.
    #[serde(default)]
    pub obstacles: BTreeMap<PeerId, Obstacle>,
    /// With `submitted`, it orders the jobs of one second.
    #[serde(default)]
    pub nonce: u64,
}

/// A step that some member is taking now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepUnderWay {
    pub peer: PeerId,
    pub buckets: Vec<BucketId>,
    /// How long it has been under way.
    pub millis: u64,
}

/// Which member made which buckets from which.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    pub receipt: ReceiptId,
    pub peer: PeerId,
    pub kind: StepKind,
    pub read: BucketId,
    pub spent: Vec<BucketId>,
    /// The buckets that it met without spending them.
    pub partners: Vec<BucketId>,
    /// The outputs by index, each with its number of molecules.
    pub made: Vec<(Blob, u64)>,
    pub reactions: u64,
    pub work: u64,
    pub millis: u64,
}

pub(crate) type History = Vec<Arc<StepRecord>>;
