//! The store as Kademlia sees it: each blob is a record under its hash, and each copy of a result has its submitter's
//! signed record under the job's id.

use std::borrow::Cow;
use std::{iter, vec};

use bytes::Bytes;
use libp2p::PeerId;
use libp2p::kad::store::{self, RecordStore};
use libp2p::kad::{ProviderRecord, Record, RecordKey};
use model::{BlobHash, JobId};
use serde::{Deserialize, Serialize};

use crate::Store;
use crate::blobs::MAX_INLINE;
use crate::index::{Entry, Holder};

/// A record's value. The bytes of a large blob do not fit a packet, and are fetched from the peer that answered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BucketRecord {
    pub size: u64,
    pub bytes: Option<Bytes>,
}

impl BucketRecord {
    pub fn key(hash: BlobHash) -> RecordKey {
        RecordKey::new(&hash.0)
    }

    /// `None` if the record is malformed, or holds other bytes than its key names.
    pub fn read(record: &Record) -> Option<(BlobHash, Self)> {
        let (hash, value) = (hash_of(&record.key)?, cbor4ii::serde::from_slice::<Self>(&record.value).ok()?);
        value.bytes.as_ref().is_none_or(|bytes| BlobHash::of(bytes) == hash).then_some((hash, value))
    }
}

/// A job's id is shorter than a blob's hash, so the two kinds of key never meet.
pub fn result_key(job: JobId) -> RecordKey {
    RecordKey::new(&job.0)
}

fn hash_of(key: &RecordKey) -> Option<BlobHash> {
    key.as_ref().try_into().ok().map(BlobHash)
}

fn record(hash: BlobHash, entry: &Entry) -> Option<Cow<'static, Record>> {
    let value = BucketRecord { size: entry.stored.bytes, bytes: entry.stored.inline.clone() };
    let record = || Cow::Owned(Record::new(BucketRecord::key(hash), model::canonical_bytes(&value)));
    (entry.owners > 0).then(record)
}

impl RecordStore for Store {
    type RecordsIter<'a> = vec::IntoIter<Cow<'a, Record>>;
    type ProvidedIter<'a> = iter::Empty<Cow<'a, ProviderRecord>>;

    fn get(&self, key: &RecordKey) -> Option<Cow<'_, Record>> {
        if let Ok(job) = key.as_ref().try_into().map(JobId) {
            return Some(Cow::Owned(Record::new(key.clone(), self.copy_record(job)?.into())));
        }
        let hash = hash_of(key)?;
        record(hash, self.0.index.lock().get(&hash)?)
    }

    fn put(&mut self, record: Record) -> store::Result<()> {
        let whole = BucketRecord::read(&record).and_then(|(hash, value)| Some((hash, value.bytes?)));
        let small = whole.filter(|(_, bytes)| bytes.len() as u64 <= MAX_INLINE);
        let (hash, bytes) = small.ok_or(store::Error::ValueTooLarge)?;
        let _pin = Store::put(self, hash, &bytes, None).map_err(|_| store::Error::MaxRecords)?;
        self.0.index.lock().hold(hash, Holder::Kademlia);
        Ok(())
    }

    fn remove(&mut self, key: &RecordKey) {
        if let Some(hash) = hash_of(key) {
            self.0.index.lock().release(hash, Holder::Kademlia);
        }
    }

    fn records(&self) -> Self::RecordsIter<'_> {
        let index = self.0.index.lock();
        index.blobs.iter().filter_map(|(hash, entry)| record(*hash, entry)).collect::<Vec<_>>().into_iter()
    }

    // A job's ledger says who has which bucket, so a grid keeps no provider records.

    fn add_provider(&mut self, _: ProviderRecord) -> store::Result<()> {
        Err(store::Error::MaxProvidedKeys)
    }

    fn providers(&self, _: &RecordKey) -> Vec<ProviderRecord> {
        Vec::new()
    }

    fn provided(&self) -> Self::ProvidedIter<'_> {
        iter::empty()
    }

    fn remove_provider(&mut self, _: &RecordKey, _: &PeerId) {}
}
