//! A store that fills up, and that keeps only some of what was not flushed when its machine crashes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use model::{Blob, BlobHash, JobId};
use protocol::{Record, RecordKey};

#[derive(Default)]
pub struct Disk {
    pub records: BTreeMap<RecordKey, Record>,
    pub blobs: BTreeMap<(JobId, BlobHash), Bytes>,
    pub full: bool,
    /// The most bytes of blobs.
    pub budget: Option<u64>,
    /// These are found to be damaged when they are next read.
    pub damaged: BTreeSet<BlobHash>,
    /// What each write since the last flush replaced.
    undo: VecDeque<Undo>,
    flushed: u64,
    failed: bool,
    pub has_failed_a_write: bool,
}

enum Undo {
    Record(RecordKey, Option<Record>),
    Blob((JobId, BlobHash), Option<Bytes>),
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) -> Option<V> {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    }
}

impl Disk {
    pub fn write(&mut self, key: RecordKey, record: Option<Record>) {
        if self.full && record.is_some() {
            (self.failed, self.has_failed_a_write) = (true, true);
        } else {
            self.undo.push_back(Undo::Record(key, set(&mut self.records, key, record)));
        }
    }

    /// The bytes of the budget that would be left with these blobs stored too. None if they would not fit.
    fn room_after(&self, more: impl Iterator<Item = Blob>) -> Option<u64> {
        let Some(budget) = self.budget else { return Some(u64::MAX) };
        let stored = self.blobs.iter().map(|(&(_, hash), bytes)| (hash, bytes.len() as u64));
        let distinct: BTreeMap<_, _> = more.map(|blob| (blob.hash, blob.bytes)).chain(stored).collect();
        distinct.into_values().try_fold(budget, u64::checked_sub)
    }

    pub fn has_room_for(&self, blob: Blob) -> bool {
        !self.full && self.room_after([blob].into_iter()).is_some()
    }

    pub fn is_low(&self) -> bool {
        self.budget.is_some_and(|budget| protocol::is_disk_low(self.room_after([].into_iter()).unwrap_or(0), budget))
    }

    /// Stores all of the blobs or none.
    pub fn store(&mut self, job: JobId, blobs: Vec<Bytes>) -> bool {
        let fits = !self.full && self.room_after(blobs.iter().map(|bytes| Blob::of(bytes))).is_some();
        for bytes in blobs.into_iter().filter(|_| fits) {
            let key = (job, BlobHash::of(&bytes));
            self.damaged.remove(&key.1);
            self.undo.push_back(Undo::Blob(key, self.blobs.insert(key, bytes)));
        }
        fits
    }

    /// A damaged blob is dropped for every job.
    pub fn read(&mut self, job: JobId, hash: BlobHash) -> Option<Bytes> {
        if self.damaged.remove(&hash) {
            self.blobs.retain(|&(_, other), _| other != hash);
        }
        self.blobs.get(&(job, hash)).cloned()
    }

    pub fn release(&mut self, job: JobId, hash: BlobHash) {
        self.undo.push_back(Undo::Blob((job, hash), self.blobs.remove(&(job, hash))));
    }

    pub fn release_all(&mut self, job: JobId) {
        let hashes: Vec<_> = self.blobs.keys().filter(|(other, _)| *other == job).map(|&(_, hash)| hash).collect();
        hashes.into_iter().for_each(|hash| self.release(job, hash));
    }

    /// The number of writes so far.
    pub fn writes(&self) -> u64 {
        self.flushed + self.undo.len() as u64
    }

    /// Makes so many of the writes durable, and returns whether none has failed since the last flush.
    pub fn flush(&mut self, writes: u64) -> bool {
        let count = writes.min(self.writes()).saturating_sub(self.flushed);
        self.undo.drain(..count as usize);
        self.flushed += count;
        !std::mem::take(&mut self.failed)
    }

    /// Takes each key back by any number of its unflushed writes. Returns how many were lost.
    pub fn lose_power(&mut self, rng: &mut fastrand::Rng) -> u64 {
        let loss = rng.choice([0.0, 0.3, 0.7, 1.0]).unwrap_or_default();
        let (mut kept_records, mut kept_blobs, mut lost) = (BTreeSet::new(), BTreeSet::new(), 0);
        for undo in std::mem::take(&mut self.undo).into_iter().rev() {
            let survives = rng.f64() >= loss;
            match undo {
                Undo::Record(key, _) if survives || kept_records.contains(&key) => drop(kept_records.insert(key)),
                Undo::Blob(key, _) if survives || kept_blobs.contains(&key) => drop(kept_blobs.insert(key)),
                Undo::Record(key, old) => (_, lost) = (set(&mut self.records, key, old), lost + 1),
                Undo::Blob(key, old) => (_, lost) = (set(&mut self.blobs, key, old), lost + 1),
            }
        }
        self.failed = false;
        lost
    }
}
