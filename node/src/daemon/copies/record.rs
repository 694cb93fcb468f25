//! What a submitter signs of an ended job, and the parcel in which the result travels.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use model::trust::{SecretKey, Signature};
use model::{Blob, BlobHash, JobId, PeerId, canonical_bytes};
use protocol::JobState;
use serde::{Deserialize, Serialize};
use storage::Store;

use super::KEPT_FOR;
use crate::control::JobResult;
use crate::daemon::unix_time;

const PURPOSE: &str = "brownian result 1";
/// The small blobs of one parcel.
const MOST_ENCLOSED_BYTES: usize = 1 << 20;

/// Orders the records of one job, since a job that is resumed ends again. The greatest stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Revision {
    /// After this many steps.
    Stopped(u64),
    Done,
    Withdrawn,
}

impl Revision {
    pub fn of(state: JobState, steps: u64) -> Self {
        if state == JobState::Done { Self::Done } else { Self::Stopped(steps) }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statement {
    pub job: JobId,
    pub submitter: PeerId,
    pub revision: Revision,
    /// In seconds since the epoch.
    pub expires: u64,
    /// The hash of the encoded [`JobResult`], which names every blob by its hash.
    description: BlobHash,
    /// The size of the description and of all blobs and files.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    statement: Statement,
    signature: Signature,
}

impl std::ops::Deref for Record {
    type Target = Statement;

    fn deref(&self) -> &Statement {
        &self.statement
    }
}

impl Record {
    fn sign(statement: Statement, key: &SecretKey) -> Self {
        Self { signature: key.sign(PURPOSE, &canonical_bytes(&statement)), statement }
    }

    /// It lasts at least as long as any copy that it withdraws.
    pub fn withdrawal(job: JobId, key: &SecretKey) -> Self {
        let (expires, description) = (unix_time() + KEPT_FOR.as_secs(), BlobHash::default());
        Self::sign(
            Statement { job, submitter: key.id(), revision: Revision::Withdrawn, expires, description, bytes: 0 },
            key,
        )
    }

    pub fn is_withdrawal(&self) -> bool {
        self.revision == Revision::Withdrawn
    }

    pub fn is_genuine(&self) -> bool {
        self.signature.verifies(&self.submitter, PURPOSE, &canonical_bytes(&self.statement))
    }

    pub fn has_expired(&self) -> bool {
        self.expires <= unix_time()
    }

    pub fn encode(&self) -> Bytes {
        canonical_bytes(self).into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        cbor4ii::serde::from_slice(bytes).ok()
    }
}

/// A result's record, description and small blobs. For most jobs that is all there is.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parcel {
    pub record: Record,
    description: Bytes,
    pub enclosed: Vec<Bytes>,
}

fn blobs_of(result: &JobResult) -> impl Iterator<Item = Blob> {
    let buckets = result.buckets.iter().map(|meta| Blob { hash: meta.hash, bytes: meta.bytes });
    let blobs: BTreeMap<_, _> =
        result.spec.package.iter().copied().chain(buckets).map(|blob| (blob.hash, blob)).collect();
    blobs.into_values()
}

impl Parcel {
    /// `None` if a blob of the result is missing.
    pub fn pack(result: &JobResult, store: &Store, key: &SecretKey, expires: u64) -> Option<Self> {
        let description = Bytes::from(canonical_bytes(result));
        let (mut bytes, mut enclosed, mut enclosed_bytes) = (description.len() as u64, Vec::new(), 0);
        for blob in blobs_of(result) {
            let size = store.whole_size(blob.hash)?;
            bytes += size;
            if size == blob.bytes && size <= storage::MAX_INLINE && enclosed_bytes < MOST_ENCLOSED_BYTES {
                enclosed.push(store.read(blob.hash).ok()?);
                enclosed_bytes += size as usize;
            }
        }
        let (job, revision) = (result.status.id, Revision::of(result.status.state, result.status.tally.steps));
        let statement =
            Statement { job, submitter: key.id(), revision, expires, description: BlobHash::of(&description), bytes };
        Some(Self { record: Record::sign(statement, key), description, enclosed })
    }

    /// The result, if it is this job's and the job's submitter has signed it.
    pub fn open(&self, job: JobId) -> Option<JobResult> {
        let result: JobResult = cbor4ii::serde::from_slice(&self.description).ok()?;
        let is_right = [self.record.job, result.status.id, result.spec.id()] == [job; 3]
            && [result.status.submitter, result.spec.submitter] == [self.record.submitter; 2]
            && result.status.state.has_ended()
            && BlobHash::of(&self.description) == self.record.description
            && self.record.is_genuine();
        is_right.then_some(result)
    }

    /// The blobs of the result that must be fetched apart.
    pub fn lacking(&self, result: &JobResult) -> Vec<Blob> {
        let enclosed: BTreeSet<_> = self.enclosed.iter().map(|bytes| BlobHash::of(bytes)).collect();
        blobs_of(result).filter(|blob| !enclosed.contains(&blob.hash)).collect()
    }
}

#[cfg(test)]
mod tests {
    use model::JobSpec;
    use protocol::JobStatus;

    use super::*;

    #[test]
    fn a_parcel_opens_only_as_its_jobs_submitter_signed_it() {
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open(dir.path(), storage::Durability::None).unwrap();
        let [submitter, other] = [1, 2].map(|seed| SecretKey::from_bytes([seed; 32]));
        let spec = JobSpec { submitter: submitter.id(), ..JobSpec::default() };
        let status =
            JobStatus { id: spec.id(), submitter: submitter.id(), state: JobState::Done, ..Default::default() };
        let (job, mut result) = (spec.id(), JobResult { status, spec, buckets: Vec::new() });
        let genuine = Parcel::pack(&result, &store, &submitter, 0).unwrap();
        assert!(genuine.open(job).is_some() && genuine.open(JobId::default()).is_none());

        result.status.molecules += 1;
        let forged = Parcel::pack(&result, &store, &other, 0).unwrap();
        let statement = Statement { submitter: submitter.id(), ..forged.record.statement.clone() };
        for record in [forged.record.clone(), genuine.record.clone(), Record { statement, ..genuine.record }] {
            assert!(Parcel { record, ..forged.clone() }.open(job).is_none());
        }
    }
}
