//! What is stored and who needs it, in memory, with the changes that the database has not seen yet.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::time::SystemTime;

use bytes::Bytes;
use model::{BlobHash, JobId};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Holder {
    Job(JobId),
    Result(JobId),
    /// It was put through Kademlia's interface.
    Kademlia,
}

/// A blob or a file, as the database and the files of results describe it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Stored {
    pub bytes: u64,
    /// A small blob's bytes. A large one is in a file.
    pub inline: Option<Bytes>,
    /// The files attached to a blob, which stay for as long as it is needed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<BlobHash>,
    /// It stays when nothing needs it, until its room is wanted, since a later job may bring the same bytes.
    #[serde(default, skip_serializing_if = "model::is_default")]
    pub is_cached: bool,
    /// Only in a result's file, and in a database of version 1. Otherwise each holding is a record of its own.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Holder>,
}

#[derive(Debug, Default)]
pub struct Entry {
    pub stored: Stored,
    /// The holders and the blobs that need it. They outlast a restart, which pins do not.
    pub owners: u32,
    pins: u32,
    /// Its place in the cache, while nothing needs it.
    idle_since: u64,
    /// Its file is gone or damaged, and only pins remember it.
    lost: bool,
    /// When its file was last changed, as of the last time that the file matched its hash.
    pub verified: Option<SystemTime>,
}

impl Entry {
    fn is_needed(&self) -> bool {
        self.pins > 0 || self.owners > 0
    }

    pub fn is_lasting(&self) -> bool {
        self.owners > 0 || self.stored.is_cached
    }
}

#[derive(Default)]
pub struct Index {
    pub blobs: HashMap<BlobHash, Entry>,
    pub held: BTreeSet<(Holder, BlobHash)>,
    /// The cached files that nothing needs, the longest unused first.
    cache: BTreeMap<u64, BlobHash>,
    clock: u64,
    /// The size of all blobs, and of those that something needs.
    pub bytes: u64,
    pub needed_bytes: u64,
    pub inline_bytes: u64,
    /// The size of the copies of other members' results, which have no entries here.
    pub copy_bytes: u64,
    /// The room promised to downloads.
    pub reserved: u64,
    /// The length of each download that broke off, and that nothing has taken up again.
    pub broken_off: HashMap<BlobHash, u64>,
    pub budget: Option<u64>,
    /// Blobs whose records are out of date, or that nothing may need any more.
    pub changed: HashSet<BlobHash>,
    pub changed_holdings: BTreeSet<(Holder, BlobHash)>,
    /// Files that a power failure could still take.
    pub unsynced: HashSet<BlobHash>,
    /// Blobs that were dropped because a file attached to them is damaged.
    pub lost: Vec<BlobHash>,
    /// Records to write or, where `None`, to erase.
    pub records: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Index {
    pub fn get(&self, hash: &BlobHash) -> Option<&Entry> {
        self.blobs.get(hash).filter(|entry| !entry.lost)
    }

    pub fn get_mut(&mut self, hash: &BlobHash) -> Option<&mut Entry> {
        self.blobs.get_mut(hash).filter(|entry| !entry.lost)
    }

    pub fn has_file(&self, hash: &BlobHash) -> bool {
        self.get(hash).is_some_and(|entry| entry.stored.inline.is_none())
    }

    /// Adds a blob that nothing needs yet. One that is here already only moves from its record to a file.
    pub fn insert(&mut self, hash: BlobHash, bytes: u64, inline: Option<Bytes>) {
        if inline.is_none() && !self.has_file(&hash) {
            self.unsynced.insert(hash);
        }
        self.changed.insert(hash);
        if let Some(entry) = self.get_mut(&hash) {
            if entry.stored.inline.take_if(|_| inline.is_none()).is_some() {
                self.inline_bytes -= bytes;
            }
            return;
        }
        self.bytes += bytes;
        self.inline_bytes += if inline.is_some() { bytes } else { 0 };
        let entry = self.blobs.entry(hash).or_default();
        *entry = Entry { stored: Stored { bytes, inline, ..Stored::default() }, pins: entry.pins, ..Entry::default() };
        self.needed_bytes += if entry.is_needed() { bytes } else { 0 };
    }

    /// Changes what needs a blob, and keeps the sums, the cache and the blob's files in step with that.
    fn change_needs(&mut self, hash: BlobHash, change: impl FnOnce(&mut Entry)) {
        let Some(entry) = self.blobs.get_mut(&hash) else { return };
        let (was_needed, was_lasting) = (entry.is_needed(), entry.is_lasting());
        change(entry);
        if was_lasting != entry.is_lasting() || !entry.is_needed() {
            self.changed.insert(hash);
        }
        if entry.is_needed() && !was_needed {
            self.needed_bytes += entry.stored.bytes;
            self.cache.remove(&std::mem::take(&mut entry.idle_since));
        } else if was_needed && !entry.is_needed() {
            self.needed_bytes -= entry.stored.bytes;
            if entry.stored.is_cached {
                self.clock += 1;
                entry.idle_since = self.clock;
                self.cache.insert(self.clock, hash);
            }
            std::mem::take(&mut entry.stored.files).into_iter().for_each(|file| self.disown(file));
        }
    }

    fn disown(&mut self, hash: BlobHash) {
        self.change_needs(hash, |entry| entry.owners = entry.owners.saturating_sub(1));
    }

    /// Ties files to a blob that is needed. False if any of them is not stored.
    pub fn attach(&mut self, hash: BlobHash, files: Vec<BlobHash>) -> bool {
        if self.get(&hash).is_none() || !files.iter().all(|file| self.has_file(file)) {
            return false;
        }
        files.iter().for_each(|&file| self.change_needs(file, |entry| entry.owners += 1));
        let before = self.get_mut(&hash).map(|entry| std::mem::replace(&mut entry.stored.files, files));
        before.into_iter().flatten().for_each(|file| self.disown(file));
        self.changed.insert(hash);
        true
    }

    pub fn hold(&mut self, hash: BlobHash, holder: Holder) -> bool {
        let is_here = self.get(&hash).is_some();
        if is_here && self.held.insert((holder, hash)) {
            self.changed_holdings.insert((holder, hash));
            self.change_needs(hash, |entry| entry.owners += 1);
        }
        is_here
    }

    pub fn release(&mut self, hash: BlobHash, holder: Holder) {
        if self.held.remove(&(holder, hash)) {
            self.changed_holdings.insert((holder, hash));
            self.disown(hash);
        }
    }

    pub fn held_by(&self, holder: Holder) -> Vec<BlobHash> {
        self.held.range((holder, BlobHash([0; 32]))..=(holder, BlobHash([0xff; 32]))).map(|&(_, hash)| hash).collect()
    }

    pub fn release_all(&mut self, holder: Holder) {
        self.held_by(holder).into_iter().for_each(|hash| self.release(hash, holder));
    }

    pub fn pin(&mut self, hash: BlobHash) -> bool {
        let is_here = self.get(&hash).is_some();
        if is_here {
            self.change_needs(hash, |entry| entry.pins += 1);
        }
        is_here
    }

    pub fn unpin(&mut self, hash: BlobHash) {
        self.change_needs(hash, |entry| entry.pins -= 1);
    }

    /// Takes the file that has been unused for longest out of the cache, for [`Self::sweep`] to remove.
    pub fn evict(&mut self) -> Option<BlobHash> {
        let (_, hash) = self.cache.pop_first()?;
        self.get_mut(&hash)?.stored.is_cached = false;
        self.changed.insert(hash);
        Some(hash)
    }

    /// Forgets a damaged blob, and the blobs that it was attached to. Returns the files that are left to delete.
    pub fn lose(&mut self, hash: BlobHash) -> Vec<BlobHash> {
        let has_it = |entry: &Entry| entry.stored.files.contains(&hash);
        let parents: Vec<_> = self.blobs.iter().filter(|(_, entry)| has_it(entry)).map(|(hash, _)| *hash).collect();
        self.lost.extend(&parents);
        let doomed: Vec<_> = parents.into_iter().chain([hash]).collect();
        for (holder, hash) in self.held.iter().filter(|(_, held)| doomed.contains(held)).copied().collect::<Vec<_>>() {
            self.release(hash, holder);
        }
        doomed.into_iter().filter(|&hash| self.empty(hash)).collect()
    }

    /// Leaves only the pins of a blob, and says whether it had a file.
    fn empty(&mut self, hash: BlobHash) -> bool {
        let Some(entry) = self.get_mut(&hash) else { return false };
        let old = std::mem::replace(entry, Entry { pins: entry.pins, lost: true, ..Entry::default() });
        self.bytes -= old.stored.bytes;
        self.needed_bytes -= if old.is_needed() { old.stored.bytes } else { 0 };
        self.inline_bytes -= old.stored.inline.as_ref().map_or(0, |_| old.stored.bytes);
        self.cache.remove(&old.idle_since);
        self.unsynced.remove(&hash);
        old.stored.files.into_iter().for_each(|file| self.disown(file));
        old.stored.inline.is_none()
    }

    /// Removes the blob if nothing needs it and it is not cached, and says whether a file is left to delete.
    pub fn sweep(&mut self, hash: BlobHash) -> bool {
        if self.blobs.get(&hash).is_none_or(|entry| entry.is_needed() || entry.stored.is_cached) {
            return false;
        }
        let had_file = self.empty(hash);
        self.blobs.remove(&hash);
        had_file
    }
}
