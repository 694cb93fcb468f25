//! What a member keeps on disk. Any record that was not flushed may be missing after a crash, in any order.

use std::collections::BTreeMap;
use std::sync::Arc;

use model::{JobId, JobSpec, PeerId, Position, Seal};
use serde::{Deserialize, Serialize};

use crate::{Contribution, DecodeError, Ending, Entry, JobStatus, Signed, Snapshot, Statement, StepRecord, wire};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Record {
    Spec(JobId, Signed<Arc<JobSpec>>),
    Base(JobId, Arc<Snapshot>),
    /// Entries of the chain, from a position on.
    Log(JobId, Position, Vec<Arc<Entry>>),
    /// The seal that the member follows, and its own steps that no keeper has acknowledged.
    Head(Box<Signed<Seal>>, Vec<Arc<Entry>>),
    Order(JobId, Arc<Entry>),
    /// The submitter's way back: it has all the buckets of this state.
    Checkpoint(JobId, Arc<Snapshot>),
    /// Steps that have left the log, numbered from the first of them.
    History(JobId, u64, Vec<Arc<StepRecord>>),
    Archive(Arc<Archive>),
    /// What each member did in the jobs that have ended.
    Credit(BTreeMap<PeerId, Contribution>),
}

/// All that is left of a job that has ended.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Archive {
    pub ending: Signed<Ending>,
    pub status: JobStatus,
    /// Only the submitter has this.
    pub remains: Option<Remains>,
}

/// A job's last state, from which its result is read or it is resumed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Remains {
    pub spec: Signed<Arc<JobSpec>>,
    pub seal: Signed<Seal>,
    pub last: Arc<Snapshot>,
    /// Those that came too late for this run.
    pub orders: Vec<Arc<Entry>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordKey {
    pub job: JobId,
    pub(crate) kind: Kind,
    pub(crate) number: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Archive,
    Spec,
    Base,
    Log,
    Head,
    Order,
    Checkpoint,
    History,
    Credit,
}

impl RecordKey {
    pub fn of_archive(job: JobId) -> Self {
        Self { job, kind: Kind::Archive, number: 0 }
    }

    /// The bytes start with those of the job's id.
    pub fn to_bytes(&self) -> Vec<u8> {
        [&self.job.0[..], &[self.kind as u8], &self.number.to_be_bytes()].concat()
    }
}

impl Record {
    pub fn key(&self) -> RecordKey {
        let (job, kind, number) = match self {
            Self::Spec(job, _) => (*job, Kind::Spec, 0),
            Self::Base(job, _) => (*job, Kind::Base, 0),
            Self::Log(job, from, _) => (*job, Kind::Log, from.length),
            Self::Head(seal, _) => (seal.job, Kind::Head, 0),
            Self::Order(job, entry) => (*job, Kind::Order, order_number(entry)),
            Self::Checkpoint(job, _) => (*job, Kind::Checkpoint, 0),
            Self::History(job, first, _) => (*job, Kind::History, *first),
            Self::Archive(archive) => (archive.ending.job, Kind::Archive, 0),
            Self::Credit(_) => (JobId::default(), Kind::Credit, 0),
        };
        RecordKey { job, kind, number }
    }

    pub fn encode(&self) -> Vec<u8> {
        wire::encode(self)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, DecodeError> {
        // Each version has only added variants, and fields that have a default.
        wire::decode(bytes, 1)
    }
}

pub(crate) fn order_number(entry: &Entry) -> u64 {
    match entry.statement() {
        Statement::Order(number, _) => *number,
        _ => 0,
    }
}
