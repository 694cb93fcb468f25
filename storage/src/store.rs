//! Opening a store, its records, and writing its changes out.

use std::collections::HashMap;
use std::fs;
use std::io::ErrorKind;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::BlobHash;
use parking_lot::Mutex;
use tracing::warn;

use crate::database::Database;
use crate::index::{Entry, Holder, Index};
use crate::{Error, format, sync};

/// The first byte of a key in the database.
const BLOB: u8 = b'b';
const RECORD: u8 = b'r';

/// What data must survive.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Nothing: the store belongs to a throw-away grid.
    None,
    Crash,
    PowerLoss,
}

pub(crate) struct Shared {
    pub blobs: PathBuf,
    pub results: PathBuf,
    pub index: Mutex<Index>,
    /// Held for the whole of a commit, so batches land in order.
    database: Mutex<Option<Database>>,
    pub durability: Durability,
}

/// A handle, cheap to clone and to share between threads.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

impl Store {
    /// Opens or makes the store in `dir`, and returns it with the values of its records. No other process may use `dir`.
    pub fn open(dir: &Path, durability: Durability) -> Result<(Self, Vec<Vec<u8>>), Error> {
        let (blobs, results, version) = (dir.join("blobs"), dir.join("results"), dir.join("version"));
        for dir in [&blobs, &results] {
            fs::create_dir_all(dir).map_err(Error::at(dir))?;
        }
        match format::load::<()>(&version) {
            Ok(None) | Err(Error::Unreadable(_)) => format::save(&version, &(), durability)?,
            other => drop(other?),
        }
        let (database, pairs) = Database::open(dir.join("records"), durability)?;
        let store =
            Self(Arc::new(Shared { blobs, results, index: Mutex::default(), database: database.into(), durability }));

        let mut files = HashMap::new();
        for file in fs::read_dir(&store.0.blobs).map_err(Error::at(&store.0.blobs))?.flatten() {
            files.insert(file.path(), file.metadata().map_or(0, |metadata| metadata.len()));
        }
        let mut records = Vec::new();
        for (key, value) in pairs {
            match (key.split_first(), &value) {
                (Some((&RECORD, _)), value) => records.push(value.to_vec()),
                (Some((&BLOB, hash)), value) => {
                    if let (Ok(hash), Ok(mut entry)) = (hash.try_into(), cbor4ii::serde::from_slice::<Entry>(value)) {
                        // The results' own files say what they hold.
                        entry.holders.retain(|holder| !matches!(holder, Holder::Result(_)));
                        store.recover(BlobHash(hash), entry, &files);
                    }
                }
                _ => {}
            }
        }
        store.recover_results(&files)?;
        let mut index = store.0.index.lock();
        for hash in index.blobs.keys() {
            files.remove(&store.path_of(hash));
        }
        let Index { blobs, changed, .. } = &mut *index;
        changed.retain(|hash| blobs.get(hash).is_none_or(|entry| entry.holders.is_empty()));
        drop(index);
        files.keys().for_each(|orphan| delete(orphan));
        Ok((store, records))
    }

    pub(crate) fn recover(&self, hash: BlobHash, entry: Entry, files: &HashMap<PathBuf, u64>) {
        let mut index = self.0.index.lock();
        index.changed.insert(hash);
        if entry.inline.is_some() || files.get(&self.path_of(&hash)) == Some(&entry.bytes) {
            index.insert(hash, entry.bytes, entry.inline);
            entry.holders.into_iter().for_each(|holder| _ = index.hold(hash, holder));
        } else {
            warn!("blob {hash:?} is missing or cut short on disk, and has been dropped");
        }
    }

    pub fn save(&self, key: &[u8], value: Vec<u8>) {
        self.0.index.lock().records.insert([&[RECORD], key].concat(), Some(value));
    }

    pub fn erase(&self, key: &[u8]) {
        self.0.index.lock().records.insert([&[RECORD], key].concat(), None);
    }

    /// Whether a commit would have anything to do.
    pub fn has_changes(&self) -> bool {
        let index = self.0.index.lock();
        !index.records.is_empty() || !index.changed.is_empty()
    }

    /// Writes every change so far and deletes the blobs that nothing needs. Records are synced. Large blobs are synced
    /// only if `durability` asks for it. After a failure the changes are kept for the next commit.
    pub fn commit(&self, durability: Durability) -> Result<(), Error> {
        let mut database = self.0.database.lock();
        let mut index = self.0.index.lock();
        let (records, changed) = (take(&mut index.records), take(&mut index.changed));
        let held = |hash: &BlobHash| index.get(hash).filter(|entry| !entry.holders.is_empty());
        let entries: Vec<_> = changed.iter().map(|hash| (*hash, held(hash).cloned())).collect();
        let files = index.unsynced.iter().filter(|hash| durability == Durability::PowerLoss && held(hash).is_some());
        let files: Vec<_> = files.copied().collect();
        drop(index);

        let outcome = self.sync_files(&files).and_then(|()| {
            let Some(database) = database.as_mut().filter(|_| !records.is_empty() || !entries.is_empty()) else {
                return Ok(());
            };
            let blobs = entries
                .iter()
                .map(|(hash, entry)| ([&[BLOB], &hash.0[..]].concat(), entry.as_ref().map(model::canonical_bytes)));
            let mut batch = sled::Batch::default();
            for (key, value) in records.clone().into_iter().chain(blobs) {
                match value {
                    Some(value) => batch.insert(key, value),
                    None => batch.remove(key),
                }
            }
            database.write(batch)
        });
        // Files go after the records that stop naming them, but go they must: the disk may be full.
        entries.iter().filter(|(_, entry)| entry.is_none()).for_each(|(hash, _)| self.sweep(*hash));
        if outcome.is_err() {
            let mut index = self.0.index.lock();
            index.changed.extend(changed);
            let newer = std::mem::replace(&mut index.records, records);
            index.records.extend(newer);
        }
        outcome
    }

    /// Makes every change so far survive a power failure, forgotten results included.
    pub fn flush(&self) -> Result<(), Error> {
        self.commit(Durability::PowerLoss)?;
        if self.0.durability == Durability::PowerLoss {
            sync::directory(&self.0.results).map_err(Error::at(&self.0.results))?;
        }
        Ok(())
    }

    /// Gives back the space that erased records still take.
    pub fn compact(&self) {
        if let Some(Err(error)) = self.0.database.lock().as_mut().map(Database::compact) {
            warn!("the store could not be compacted: {error}");
        }
    }

    /// Commits and lets go of the database, even if handles remain.
    pub fn close(&self) -> Result<(), Error> {
        let outcome = self.flush();
        *self.0.database.lock() = None;
        outcome
    }

    pub(crate) fn sync_files(&self, files: &[BlobHash]) -> Result<(), Error> {
        if files.is_empty() {
            return Ok(());
        }
        if self.0.durability == Durability::PowerLoss {
            for path in files.iter().map(|hash| self.path_of(hash)) {
                sync::file(&path).map_err(Error::at(&path))?;
            }
            sync::directory(&self.0.blobs).map_err(Error::at(&self.0.blobs))?;
        }
        let mut index = self.0.index.lock();
        files.iter().for_each(|hash| _ = index.unsynced.remove(hash));
        Ok(())
    }

    fn sweep(&self, hash: BlobHash) {
        let (path, mut index) = (self.path_of(&hash), self.0.index.lock());
        // Renaming is quick enough to do under the lock, which keeps a new copy from being deleted in the old one's place.
        let doomed = path.with_extension("spent");
        if index.sweep(hash) && fs::rename(&path, &doomed).is_ok() {
            drop(index);
            delete(&doomed);
        }
    }

    pub(crate) fn path_of(&self, hash: &BlobHash) -> PathBuf {
        self.0.blobs.join(hash.to_string())
    }
}

pub(crate) fn delete(path: &Path) {
    match fs::remove_file(path) {
        Err(error) if error.kind() != ErrorKind::NotFound => warn!("cannot delete {}: {error}", path.display()),
        _ => {}
    }
}
