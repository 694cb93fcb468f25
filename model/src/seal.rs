//! A keeper's statement of how far a job's ledger has come.

use serde::{Deserialize, Serialize};

use crate::{JobId, PeerId};

/// A place on a chain of ledger entries. The digest covers every entry before it, so it fixes the state there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Position {
    pub length: u64,
    #[serde(with = "serde_bytes")]
    pub digest: [u8; 20],
}

impl Position {
    /// The position after one more entry, named by its hash.
    pub fn after(self, entry: &[u8; 20]) -> Self {
        let mut digest = [0; 20];
        blake3::Hasher::new().update(&self.digest).update(entry).finalize_xof().fill(&mut digest);
        Self { length: self.length.saturating_add(1), digest }
    }
}

/// Which of two seals members follow: the greater, comparing fields in order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Authority {
    /// Raised by the submitter, when it resumes the job or takes it back to a checkpoint.
    pub run: u32,
    /// Raised when false receipts are struck from the ledger.
    pub epoch: u32,
    /// The job has stopped here, and no seal of this run follows.
    pub last: bool,
    /// Raised by each member that takes over.
    pub term: u64,
    pub keeper: PeerId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Seal {
    pub job: JobId,
    pub authority: Authority,
    /// Counts one authority's seals.
    pub number: u64,
    pub head: Position,
    /// The work done on this chain, by which two keepers decide who goes on.
    pub work: u64,
    /// How long the job has run, by its keepers' clocks.
    pub age_ms: u64,
    /// How many more members the keeper could bring into the job.
    pub reserve: u32,
}
