//! Bytes, by their hash: blobs, and the files that are attached to them.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use files::Files;
use model::{BlobHash, FileRef, JobId};

use crate::index::{Holder, Index};
use crate::store::delete;
use crate::{Error, Store};

/// Blobs up to this size live in their records, which fit a Kademlia packet.
pub const MAX_INLINE: u64 = 8 * 1024;
/// Those are also kept in memory, so past this total even small blobs get files.
const MAX_INLINE_TOTAL: u64 = 4 << 20;

/// Keeps a blob and its files in the store while they are in use, whatever their holders do meanwhile.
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
    /// The stored files, for reading those that a pinned blob refers to.
    pub fn files(&self) -> Files {
        Files::at(&self.0.blobs)
    }

    /// A directory on the same disk for work in progress. It is emptied whenever the store is opened.
    pub fn scratch(&self) -> &Path {
        &self.0.scratch
    }

    /// Stores `bytes`, whose hash the caller has computed or checked, and the files attached to them. Those that are not
    /// stored yet are taken from `source`. Blocks while anything large is written.
    pub fn put(&self, hash: BlobHash, bytes: &[u8], source: Option<&Files>) -> Result<Pin, Error> {
        let files = model::attached_files(bytes);
        let _files = files.iter().map(|file| self.put_file(file, source)).collect::<Result<Vec<_>, _>>()?;
        let pin = self.pin(hash).map_or_else(|| self.put_alone(hash, bytes), Ok)?;
        self.attach(&pin, &files).map(|()| pin)
    }

    pub(crate) fn put_alone(&self, hash: BlobHash, bytes: &[u8]) -> Result<Pin, Error> {
        let size = bytes.len() as u64;
        let _room = self.reserve(size)?;
        self.clear_room();
        let mut index = self.0.index.lock();
        if size <= MAX_INLINE && index.inline_bytes + size <= MAX_INLINE_TOTAL {
            index.insert(hash, size, Some(Bytes::copy_from_slice(bytes)));
            return self.pin_in(&mut index, hash).ok_or(Error::Missing(hash));
        }
        drop(index);
        let failed = Error::at(&self.0.scratch);
        let mut file = tempfile::NamedTempFile::new_in(&self.0.scratch).map_err(&failed)?;
        file.write_all(bytes).map_err(&failed)?;
        self.adopt(&file.into_temp_path(), FileRef { id: hash, size })
    }

    fn put_file(&self, file: &FileRef, source: Option<&Files>) -> Result<Pin, Error> {
        if let Some(pin) = self.pin_file(file) {
            return Ok(pin);
        }
        let source = source.ok_or(Error::Missing(file.id))?;
        let _room = self.reserve(file.size)?;
        self.clear_room();
        let landing = Files::temporary_in(&self.0.scratch);
        landing.share_from(source, file).map_err(Error::at(&source.path(file)))?;
        self.adopt(&landing.path(file), *file)
    }

    /// Moves in a finished file whose hash is known to be right, and for which room has been reserved.
    pub(crate) fn adopt(&self, path: &Path, file: FileRef) -> Result<Pin, Error> {
        let changed = fs::metadata(path).and_then(|found| found.modified()).map_err(Error::at(path))?;
        let mut index = self.0.index.lock();
        if !index.has_file(&file.id) {
            fs::rename(path, self.path_of(&file.id)).map_err(Error::at(path))?;
            index.insert(file.id, file.size, None);
            index.get_mut(&file.id).into_iter().for_each(|entry| entry.verified = Some(changed));
        }
        self.pin_in(&mut index, file.id).ok_or(Error::Missing(file.id))
    }

    /// Ties stored files to a blob, so that whatever keeps the blob keeps them.
    pub fn attach(&self, blob: &Pin, files: &[FileRef]) -> Result<(), Error> {
        let ids = files.iter().map(|file| file.id).collect();
        if files.is_empty() || self.0.index.lock().attach(blob.hash, ids) {
            Ok(())
        } else {
            Err(Error::Missing(blob.hash))
        }
    }

    /// The files that a blob lists and that are not tied to it yet. Blocks while the blob is read.
    pub fn unattached_files(&self, blob: &Pin) -> Result<Vec<FileRef>, Error> {
        let is_whole = self.0.index.lock().get(&blob.hash).is_some_and(|entry| !entry.stored.files.is_empty());
        // A blob that lists files is no whole header in its first byte alone.
        if is_whole || model::split_attached(&self.read_range(blob.hash, 0..1)?).is_some() {
            return Ok(Vec::new());
        }
        Ok(model::attached_files(&self.read(blob.hash)?))
    }

    pub fn pin(&self, hash: BlobHash) -> Option<Pin> {
        self.pin_in(&mut self.0.index.lock(), hash)
    }

    /// As [`Self::pin`], but only if the bytes lie in a file of that size.
    pub fn pin_file(&self, file: &FileRef) -> Option<Pin> {
        let mut index = self.0.index.lock();
        index.get(&file.id).filter(|entry| entry.stored.inline.is_none() && entry.stored.bytes == file.size)?;
        self.pin_in(&mut index, file.id)
    }

    fn pin_in(&self, index: &mut Index, hash: BlobHash) -> Option<Pin> {
        index.pin(hash).then(|| Pin { store: self.clone(), hash })
    }

    /// Keeps a blob for a job. False if it is not stored.
    pub fn hold(&self, job: JobId, hash: BlobHash) -> bool {
        self.0.index.lock().hold(hash, Holder::Job(job))
    }

    /// Keeps a blob's files after every job has let go of them, until their room is wanted.
    pub fn cache_files(&self, blob: &Pin) {
        let mut index = self.0.index.lock();
        for file in index.get(&blob.hash).map(|entry| entry.stored.files.clone()).unwrap_or_default() {
            if index.get_mut(&file).is_some_and(|entry| !std::mem::replace(&mut entry.stored.is_cached, true)) {
                index.changed.insert(file);
            }
        }
    }

    pub fn release(&self, job: JobId, hashes: &[BlobHash]) {
        let mut index = self.0.index.lock();
        hashes.iter().for_each(|hash| index.release(*hash, Holder::Job(job)));
    }

    pub fn release_all(&self, job: JobId) {
        self.0.index.lock().release_all(Holder::Job(job));
    }

    /// The jobs that hold any blob.
    pub fn holding_jobs(&self) -> Vec<JobId> {
        let job = |(holder, _): &(Holder, _)| if let Holder::Job(job) = holder { Some(*job) } else { None };
        let mut jobs: Vec<_> = self.0.index.lock().held.iter().filter_map(job).collect();
        jobs.dedup();
        jobs
    }

    pub fn held_by(&self, job: JobId) -> Vec<BlobHash> {
        self.0.index.lock().held_by(Holder::Job(job))
    }

    /// The size of a stored blob together with its files.
    pub fn whole_size(&self, hash: BlobHash) -> Option<u64> {
        let index = self.0.index.lock();
        let blob = &index.get(&hash)?.stored;
        Some(blob.bytes + blob.files.iter().filter_map(|file| Some(index.get(file)?.stored.bytes)).sum::<u64>())
    }

    /// A blob's bytes if they are at hand without touching the disk.
    pub fn read_small(&self, hash: BlobHash) -> Option<Bytes> {
        self.0.index.lock().get(&hash)?.stored.inline.clone()
    }

    /// The whole blob, checked against its hash. A damaged one is dropped.
    pub fn read(&self, hash: BlobHash) -> Result<Bytes, Error> {
        let bytes = self.read_range(hash, 0..u64::MAX)?;
        if BlobHash::of(&bytes) == hash { Ok(bytes) } else { Err(self.drop_damaged(hash)) }
    }

    /// As [`Self::read`], once the blob's files are known to be sound too.
    pub fn read_whole(&self, hash: BlobHash) -> Result<Bytes, Error> {
        self.verify_files(hash).and_then(|()| self.read(hash))
    }

    /// As much of `range` as the blob has, unchecked.
    pub fn read_range(&self, hash: BlobHash, range: Range<u64>) -> Result<Bytes, Error> {
        let _pin = self.pin(hash);
        let entry = self.0.index.lock().get(&hash).map(|entry| (entry.stored.bytes, entry.stored.inline.clone()));
        let (size, inline) = entry.ok_or(Error::Missing(hash))?;
        let end = range.end.min(size);
        let start = range.start.min(end);
        if let Some(bytes) = inline {
            return Ok(bytes.slice(start as usize..end as usize));
        }
        let path = self.path_of(&hash);
        match read_exactly(&path, start..end) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::UnexpectedEof) => {
                Err(self.drop_damaged(hash))
            }
            read => read.map_err(Error::at(&path)),
        }
    }

    /// Checks a blob against its hash, without holding it in memory. A damaged one is dropped.
    pub fn verify(&self, hash: BlobHash) -> Result<(), Error> {
        if self.read_small(hash).is_some() {
            return self.read(hash).map(drop);
        }
        let (_pin, path) = (self.pin(hash).ok_or(Error::Missing(hash))?, self.path_of(&hash));
        match fs::metadata(&path).and_then(|found| Ok((found.modified()?, files::identify(&path)?))) {
            Ok((changed, found)) if found.id == hash => {
                self.0.index.lock().get_mut(&hash).into_iter().for_each(|entry| entry.verified = Some(changed));
                Ok(())
            }
            Err(error) if error.kind() != ErrorKind::NotFound => Err(Error::at(&path)(error)),
            _ => Err(self.drop_damaged(hash)),
        }
    }

    /// Checks the files attached to a blob, which their readers take on trust. A file is read for this once after the
    /// store was opened, and again whenever it has been changed.
    fn verify_files(&self, hash: BlobHash) -> Result<(), Error> {
        let files = self.0.index.lock().get(&hash).ok_or(Error::Missing(hash))?.stored.files.clone();
        files.into_iter().try_for_each(|file| {
            let changed = fs::metadata(self.path_of(&file)).and_then(|found| found.modified()).ok();
            let verified = self.0.index.lock().get(&file).and_then(|entry| entry.verified);
            if changed.is_some() && changed == verified { Ok(()) } else { self.verify(file) }
        })
    }

    /// The blobs that have been dropped since the last call, because a file of theirs was damaged.
    pub fn take_lost(&self) -> Vec<BlobHash> {
        std::mem::take(&mut self.0.index.lock().lost)
    }

    fn drop_damaged(&self, hash: BlobHash) -> Error {
        let mut index = self.0.index.lock();
        index.changed.insert(hash);
        index.lose(hash).iter().for_each(|file| delete(&self.path_of(file)));
        Error::Damaged(hash)
    }
}

pub(crate) fn read_exactly(path: &Path, range: Range<u64>) -> io::Result<Bytes> {
    let (mut file, mut bytes) = (File::open(path)?, vec![0; (range.end - range.start) as usize]);
    file.seek(SeekFrom::Start(range.start))?;
    file.read_exact(&mut bytes)?;
    Ok(bytes.into())
}
