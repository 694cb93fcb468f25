//! Bytes, by their hash.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bytes::Bytes;
use model::{BlobHash, JobId};

use crate::index::{Holder, Index};
use crate::store::delete;
use crate::{Durability, Error, Store};

/// Blobs up to this size live in their records, which fit a Kademlia packet.
pub(crate) const MAX_INLINE: u64 = 8 * 1024;
/// Those are also kept in memory, so past this total even small blobs get files.
const MAX_INLINE_TOTAL: u64 = 8 << 20;

/// Keeps a blob in the store while it is in use, whatever its holders do meanwhile.
pub struct Pin {
    store: Store,
    hash: BlobHash,
}

impl Pin {
    pub fn hash(&self) -> BlobHash {
        self.hash
    }
}

impl Drop for Pin {
    fn drop(&mut self) {
        self.store.0.index.lock().unpin(self.hash);
    }
}

impl Store {
    /// Stores `bytes`, whose hash the caller has computed or checked. Blocks while a large blob is written.
    pub fn put(&self, hash: BlobHash, bytes: &[u8]) -> Result<Pin, Error> {
        if let Some(pin) = self.pin(hash) {
            return Ok(pin);
        }
        match self.insert(hash, bytes) {
            // Blobs that were released a moment ago still take up room.
            Err(error) if error.is_lack_of_space() && self.has_changes() => {
                drop(self.commit(Durability::Crash));
                self.insert(hash, bytes)
            }
            outcome => outcome,
        }
    }

    fn insert(&self, hash: BlobHash, bytes: &[u8]) -> Result<Pin, Error> {
        let size = bytes.len() as u64;
        let mut index = self.0.index.lock();
        if let Some(budget) = index.budget.filter(|&budget| index.bytes + size > budget) {
            return Err(Error::OverBudget(budget));
        }
        let inline = size <= MAX_INLINE && index.inline_bytes + size <= MAX_INLINE_TOTAL;
        if !inline {
            drop(index);
            let failed = Error::at(&self.0.blobs);
            let mut file = tempfile::NamedTempFile::new_in(&self.0.blobs).map_err(&failed)?;
            file.as_file_mut().write_all(bytes).map_err(&failed)?;
            index = self.0.index.lock();
            if index.get(&hash).is_none() {
                file.persist(self.path_of(&hash)).map_err(|error| failed(error.error))?;
            }
        }
        index.insert(hash, size, inline.then(|| Bytes::copy_from_slice(bytes)));
        self.pin_in(&mut index, hash).ok_or(Error::Missing(hash))
    }

    pub fn pin(&self, hash: BlobHash) -> Option<Pin> {
        self.pin_in(&mut self.0.index.lock(), hash)
    }

    fn pin_in(&self, index: &mut Index, hash: BlobHash) -> Option<Pin> {
        index.blobs.get_mut(&hash).filter(|entry| !entry.lost)?.pins += 1;
        Some(Pin { store: self.clone(), hash })
    }

    /// Keeps a blob for a job. False if it is not stored.
    pub fn hold(&self, job: JobId, hash: BlobHash) -> bool {
        self.0.index.lock().hold(hash, Holder::Job(job))
    }

    pub fn release(&self, job: JobId, hashes: &[BlobHash]) {
        let mut index = self.0.index.lock();
        hashes.iter().for_each(|hash| index.release(*hash, Holder::Job(job)));
    }

    pub fn release_all(&self, job: JobId) {
        self.0.index.lock().release_all(Holder::Job(job));
    }

    /// Which job holds which blob.
    pub fn holdings(&self) -> Vec<(JobId, BlobHash)> {
        let index = self.0.index.lock();
        let pairs = index.blobs.iter().flat_map(|(hash, entry)| entry.holders.iter().map(move |holder| (holder, hash)));
        pairs
            .filter_map(|(holder, hash)| if let Holder::Job(job) = holder { Some((*job, *hash)) } else { None })
            .collect()
    }

    /// The size of all blobs together.
    pub fn bytes(&self) -> u64 {
        self.0.index.lock().bytes
    }

    /// Past `budget` bytes, no more blobs are taken.
    pub fn set_budget(&self, budget: Option<u64>) {
        self.0.index.lock().budget = budget;
    }

    /// A blob's bytes if they are at hand without touching the disk.
    pub fn read_small(&self, hash: BlobHash) -> Option<Bytes> {
        self.0.index.lock().get(&hash)?.inline.clone()
    }

    /// The whole blob, checked against its hash. A damaged one is dropped.
    pub fn read(&self, hash: BlobHash) -> Result<Bytes, Error> {
        let bytes = self.read_range(hash, 0..u64::MAX)?;
        if BlobHash::of(&bytes) == hash { Ok(bytes) } else { Err(self.drop_damaged(hash)) }
    }

    /// As much of `range` as the blob has, unchecked.
    pub fn read_range(&self, hash: BlobHash, range: Range<u64>) -> Result<Bytes, Error> {
        let _pin = self.pin(hash);
        let entry = self.0.index.lock().get(&hash).map(|entry| (entry.bytes, entry.inline.clone()));
        let (size, inline) = entry.ok_or(Error::Missing(hash))?;
        let end = range.end.min(size);
        let start = range.start.min(end);
        if let Some(bytes) = inline {
            return Ok(bytes.slice(start as usize..end as usize));
        }
        let path = self.path_of(&hash);
        let read = || {
            let (mut file, mut bytes) = (File::open(&path)?, Vec::with_capacity((end - start) as usize));
            file.seek(SeekFrom::Start(start))?;
            file.take(end - start).read_to_end(&mut bytes)?;
            io::Result::Ok(bytes)
        };
        match read() {
            Ok(bytes) if bytes.len() as u64 == end - start => Ok(bytes.into()),
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(&path)(error)),
            _ => Err(self.drop_damaged(hash)),
        }
    }

    fn drop_damaged(&self, hash: BlobHash) -> Error {
        let mut index = self.0.index.lock();
        index.changed.insert(hash);
        if index.lose(hash) {
            delete(&self.path_of(&hash));
        }
        Error::Damaged(hash)
    }
}
