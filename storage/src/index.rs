//! What is stored and who needs it, in memory, with the changes that the database has not seen yet.

use std::collections::{BTreeMap, HashMap, HashSet};

use bytes::Bytes;
use model::{BlobHash, JobId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Holder {
    Job(JobId),
    Result(JobId),
    /// It was put through Kademlia's interface.
    Kademlia,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    pub bytes: u64,
    /// A small blob's bytes. A large one is in a file.
    pub inline: Option<Bytes>,
    pub holders: Vec<Holder>,
    #[serde(skip)]
    pub pins: usize,
    /// Its file is gone or damaged, and only pins remember it.
    #[serde(skip)]
    pub lost: bool,
}

impl Entry {
    fn is_needed(&self) -> bool {
        self.pins > 0 || !self.holders.is_empty()
    }
}

#[derive(Default)]
pub struct Index {
    pub blobs: HashMap<BlobHash, Entry>,
    pub bytes: u64,
    pub inline_bytes: u64,
    pub budget: Option<u64>,
    /// Blobs whose holders have changed, or that have lost their last pin.
    pub changed: HashSet<BlobHash>,
    /// Files that a power failure could still take.
    pub unsynced: HashSet<BlobHash>,
    /// Records to write or, where `None`, to erase.
    pub records: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Index {
    pub fn get(&self, hash: &BlobHash) -> Option<&Entry> {
        self.blobs.get(hash).filter(|entry| !entry.lost)
    }

    /// Does nothing if the blob is here already.
    pub fn insert(&mut self, hash: BlobHash, bytes: u64, inline: Option<Bytes>) {
        if self.get(&hash).is_some() {
            return;
        }
        self.bytes += bytes;
        if inline.is_some() {
            self.inline_bytes += bytes;
        } else {
            self.unsynced.insert(hash);
        }
        let entry = self.blobs.entry(hash).or_default();
        *entry = Entry { bytes, inline, pins: entry.pins, ..Entry::default() };
    }

    pub fn hold(&mut self, hash: BlobHash, holder: Holder) -> bool {
        let Some(entry) = self.blobs.get_mut(&hash).filter(|entry| !entry.lost) else { return false };
        if !entry.holders.contains(&holder) {
            entry.holders.push(holder);
            self.changed.insert(hash);
        }
        true
    }

    pub fn release(&mut self, hash: BlobHash, holder: Holder) {
        if let Some(entry) = self.blobs.get_mut(&hash)
            && let Some(place) = entry.holders.iter().position(|held| *held == holder)
        {
            entry.holders.swap_remove(place);
            self.changed.insert(hash);
        }
    }

    pub fn release_all(&mut self, holder: Holder) {
        let held = self.blobs.iter().filter(|(_, entry)| entry.holders.contains(&holder));
        for hash in held.map(|(hash, _)| *hash).collect::<Vec<_>>() {
            self.release(hash, holder);
        }
    }

    pub fn unpin(&mut self, hash: BlobHash) {
        if let Some(entry) = self.blobs.get_mut(&hash) {
            entry.pins -= 1;
            if !entry.is_needed() {
                self.changed.insert(hash);
            }
        }
    }

    /// Forgets a blob's bytes and holders, and says whether it had a file.
    pub fn lose(&mut self, hash: BlobHash) -> bool {
        let Some(entry) = self.blobs.get_mut(&hash).filter(|entry| !entry.lost) else { return false };
        let old = std::mem::replace(entry, Entry { pins: entry.pins, lost: true, ..Entry::default() });
        self.bytes -= old.bytes;
        self.inline_bytes -= old.inline.as_ref().map_or(0, |_| old.bytes);
        self.unsynced.remove(&hash);
        old.inline.is_none()
    }

    /// Removes the blob if nothing needs it, and says whether a file is left to delete.
    pub fn sweep(&mut self, hash: BlobHash) -> bool {
        if self.blobs.get(&hash).is_none_or(Entry::is_needed) {
            return false;
        }
        let had_file = self.lose(hash);
        self.blobs.remove(&hash);
        had_file
    }
}
