//! Copies of other members' results. Each is a directory, and memory keeps only their total size.
//!
//! A copy has a signed `record`, which Kademlia serves, a `parcel` with the result's description and small blobs, and a
//! file for each other blob. A directory with a record alone says that the result was withdrawn. Copies take only room
//! that nothing else needs, and the oldest goes first when that room is wanted.

use std::collections::VecDeque;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;
use files::Files;
use model::{BlobHash, FileRef, JobId};
use parking_lot::Mutex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::blobs::read_exactly;
use crate::{Durability, Error, Pin, Store, format, sync};

const RECORD: &str = "record";
const PARCEL: &str = "parcel";
const UNFINISHED: &str = "unfinished";
/// Each file is counted in whole blocks, since most copies are tiny.
const BLOCK_BYTES: u64 = 4096;
const MOST_OPENED: usize = 16;

pub(crate) struct Copies {
    dir: PathBuf,
    /// Held while a copy's directory changes, so that the total stays right.
    changing: Mutex<()>,
    /// The copies whose parcels were read last. A piece is asked for by hash alone, and is looked for in these.
    opened: Mutex<VecDeque<JobId>>,
}

impl Copies {
    pub fn at(dir: PathBuf) -> Self {
        Self { dir, changing: ().into(), opened: Mutex::default() }
    }

    fn path(&self, job: JobId) -> PathBuf {
        self.dir.join(job.to_string())
    }

    fn opened_files(&self, hash: BlobHash) -> Vec<(JobId, PathBuf)> {
        self.opened.lock().iter().map(|&job| (job, self.path(job).join(hash.to_string()))).collect()
    }
}

/// A copy that is being made. It gives way like any other, and is deleted if it is dropped unfinished.
pub struct NewCopy {
    store: Store,
    job: JobId,
    dir: PathBuf,
}

fn blocks(bytes: u64) -> u64 {
    bytes.div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
}

/// The record is left out, so a withdrawal takes no room and is never evicted.
fn size_of(dir: &Path) -> u64 {
    let files = fs::read_dir(dir).into_iter().flatten().flatten().filter(|file| file.file_name() != RECORD);
    files.filter_map(|file| file.metadata().ok()).map(|found| blocks(found.len())).sum()
}

impl Store {
    pub(crate) fn recover_copies(&self) -> Result<(), Error> {
        let dir = &self.0.copies.dir;
        fs::create_dir_all(dir).map_err(Error::at(dir))?;
        for path in fs::read_dir(dir).map_err(Error::at(dir))?.flatten().map(|entry| entry.path()) {
            self.0.index.lock().copy_bytes += size_of(&path);
            if path.extension().is_some() || !path.join(RECORD).exists() {
                self.delete_copy(&path);
            }
        }
        Ok(())
    }

    /// The jobs that have a record here, in order.
    pub fn copied_jobs(&self) -> Vec<JobId> {
        let entries = fs::read_dir(&self.0.copies.dir).into_iter().flatten().flatten();
        let mut jobs: Vec<_> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        jobs.sort_unstable();
        jobs
    }

    pub fn copy_record(&self, job: JobId) -> Option<Bytes> {
        format::load(&self.0.copies.path(job).join(RECORD)).ok()?
    }

    /// A copy whose parcel is damaged is dropped.
    pub fn copy_parcel<T: DeserializeOwned>(&self, job: JobId) -> Option<T> {
        let parcel = format::load(&self.0.copies.path(job).join(PARCEL));
        if let Err(Error::Unreadable(_)) = parcel {
            self.drop_copy(job);
        }
        parcel.ok()?
    }

    /// Lets [`Self::read_copy_piece`] find the blobs of this copy.
    pub fn open_copy(&self, job: JobId) {
        let mut opened = self.0.copies.opened.lock();
        opened.retain(|other| *other != job);
        opened.push_front(job);
        opened.truncate(MOST_OPENED);
    }

    /// A range of a blob or a file in a copy that was opened lately. It is unchecked.
    pub fn read_copy_piece(&self, hash: BlobHash, range: Range<u64>) -> Result<Bytes, Error> {
        let files = self.0.copies.opened_files(hash);
        files.iter().find_map(|(_, path)| read_exactly(path, range.clone()).ok()).ok_or(Error::Missing(hash))
    }

    /// Drops each copy that was opened lately and has other bytes under this hash.
    pub fn verify_copies(&self, hash: BlobHash) {
        for (job, path) in self.0.copies.opened_files(hash) {
            if files::identify(&path).is_ok_and(|found| found.id != hash) {
                self.drop_copy(job);
            }
        }
    }

    /// Stores a blob of a copy, with its files, once they have been checked. A damaged copy is dropped.
    pub fn put_from_copy(&self, job: JobId, hash: BlobHash) -> Result<Pin, Error> {
        let copy = Files::at(self.0.copies.path(job));
        let path = copy.directory().join(hash.to_string());
        let is_sound = |file: &FileRef| files::identify(&copy.path(file)).is_ok_and(|found| found == *file);
        let bytes = fs::read(&path).map_err(Error::at(&path))?;
        if BlobHash::of(&bytes) != hash || !model::attached_files(&bytes).iter().all(is_sound) {
            self.drop_copy(job);
            return Err(Error::Damaged(hash));
        }
        self.put(hash, &bytes, Some(&copy))
    }

    /// Whether all copies, with one more of this size, would take at most half of the room that jobs leave.
    pub fn has_room_for_copy(&self, bytes: u64) -> bool {
        let copies = self.0.index.lock().copy_bytes;
        let on_disk = self.free_on_disk().map(|free| free.saturating_add(copies));
        self.room().into_iter().chain(on_disk).all(|room| copies.saturating_add(blocks(bytes)) <= room / 2)
    }

    pub fn begin_copy(&self, job: JobId) -> Result<NewCopy, Error> {
        let dir = self.0.copies.path(job).with_extension(UNFINISHED);
        fs::create_dir(&dir).map_err(Error::at(&dir))?;
        Ok(NewCopy { store: self.clone(), job, dir })
    }

    /// Deletes the job's copy, if there is one, and keeps this record in its place.
    pub fn withdraw_copy(&self, job: JobId, record: Bytes) -> Result<(), Error> {
        self.drop_copy(job);
        let dir = self.0.copies.path(job);
        fs::create_dir_all(&dir).map_err(Error::at(&dir))?;
        format::save(&dir.join(RECORD), &record, self.0.durability)?;
        self.sync_copy_name(&dir)
    }

    pub fn drop_copy(&self, job: JobId) {
        self.delete_copy(&self.0.copies.path(job));
    }

    /// Deletes copies, an unfinished one and then the oldest first, for as long as their room is wanted.
    pub(crate) fn evict_copies(&self, is_room_wanted: impl Fn() -> bool) {
        if self.0.index.lock().copy_bytes == 0 || !is_room_wanted() {
            return;
        }
        let paths = fs::read_dir(&self.0.copies.dir).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut copies: Vec<_> = paths
            .filter_map(|path| match path.extension() {
                Some(_) => Some((None, path)),
                None => Some((fs::metadata(path.join(PARCEL)).ok()?.modified().ok(), path)),
            })
            .collect();
        copies.sort();
        copies.iter().take_while(|_| is_room_wanted()).for_each(|(_, path)| self.delete_copy(path));
    }

    fn delete_copy(&self, dir: &Path) {
        let _changing = self.0.copies.changing.lock();
        let before = size_of(dir);
        // Without its record, what a crash leaves of the copy is never served, and goes at the next start.
        crate::store::delete(&dir.join(RECORD));
        drop(fs::remove_dir_all(dir));
        let (freed, mut index) = (before.saturating_sub(size_of(dir)), self.0.index.lock());
        index.copy_bytes = index.copy_bytes.saturating_sub(freed);
    }

    fn sync_copy_name(&self, dir: &Path) -> Result<(), Error> {
        if self.0.durability == Durability::PowerLoss { sync::name(dir).map_err(Error::at(dir)) } else { Ok(()) }
    }
}

impl NewCopy {
    /// Adds a stored blob and its files, by links where the disk has them.
    pub fn add(&self, blob: &Pin) -> Result<(), Error> {
        let store = &self.store;
        let files = store.0.index.lock().get(&blob.hash()).ok_or(Error::Missing(blob.hash()))?.stored.files.clone();
        for hash in files.into_iter().chain([blob.hash()]) {
            let (from, to) = (store.path_of(&hash), self.dir.join(hash.to_string()));
            self.add_file(&to, || {
                let written = match store.read_small(hash) {
                    Some(bytes) => fs::write(&to, bytes),
                    None => fs::hard_link(&from, &to).or_else(|_| fs::copy(&from, &to).map(drop)),
                };
                written.map_err(Error::at(&to))
            })?;
        }
        Ok(())
    }

    fn add_file(&self, path: &Path, write: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let _changing = self.store.0.copies.changing.lock();
        if path.exists() {
            return Ok(());
        }
        let written = write();
        self.store.0.index.lock().copy_bytes += fs::metadata(path).map_or(0, |found| blocks(found.len()));
        written
    }

    /// Puts the copy in the place of any earlier one of its job. It then survives a power failure.
    pub fn finish(self, record: Bytes, parcel: &impl Serialize) -> Result<(), Error> {
        let (store, parcel_path) = (&self.store, self.dir.join(PARCEL));
        self.add_file(&parcel_path, || format::save(&parcel_path, parcel, Durability::Crash))?;
        format::save(&self.dir.join(RECORD), &record, Durability::Crash)?;
        if store.0.durability == Durability::PowerLoss {
            let files = fs::read_dir(&self.dir).map_err(Error::at(&self.dir))?.flatten().map(|file| file.path());
            sync::files(&self.dir, &Vec::from_iter(files)).map_err(Error::at(&self.dir))?;
        }
        store.drop_copy(self.job);
        let (path, changing) = (store.0.copies.path(self.job), store.0.copies.changing.lock());
        fs::rename(&self.dir, &path).map_err(Error::at(&path))?;
        drop(changing);
        store.sync_copy_name(&path)
    }
}

impl Drop for NewCopy {
    fn drop(&mut self) {
        self.store.delete_copy(&self.dir);
    }
}
