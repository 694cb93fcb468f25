//! Opening a store, its records, and writing its changes out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::ErrorKind;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use model::BlobHash;
use parking_lot::Mutex;
use tracing::warn;

use crate::copies::Copies;
use crate::database::{Changes, Database};
use crate::index::{Holder, Index};
use crate::{Error, format, sync};

/// The first byte of a key in the database.
pub(crate) const BLOB: u8 = b'b';
pub(crate) const HOLDING: u8 = b'h';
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
    pub downloads: PathBuf,
    pub scratch: PathBuf,
    pub results: PathBuf,
    pub copies: Copies,
    pub index: Mutex<Index>,
    /// Held for the whole of a commit, so batches land in order. Readers of records do not wait for it.
    committing: Mutex<()>,
    database: Mutex<Option<Database>>,
    pub durability: Durability,
}

/// A handle, cheap to clone and to share between threads.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

impl Store {
    /// Opens or makes the store in `dir`. No other process may use `dir`.
    pub fn open(dir: &Path, durability: Durability) -> Result<Self, Error> {
        let version = dir.join("version");
        match format::load::<()>(&version) {
            Ok(_) | Err(Error::Unreadable(_)) => {}
            Err(error) => return Err(error),
        }
        let [blobs, downloads, scratch, results] =
            ["blobs", "downloads", "scratch", "results"].map(|name| dir.join(name));
        // What cannot be deleted is only litter.
        drop(fs::remove_dir_all(&scratch));
        for dir in [&blobs, &downloads, &scratch, &results] {
            fs::create_dir_all(dir).map_err(Error::at(dir))?;
        }
        // The version is raised before anything is written in the new form, so that an older program leaves that alone.
        if !format::is_current(&version) {
            format::save(&version, &(), durability)?;
        }
        let database = Database::open(dir.join("records"), durability)?.into();
        let (index, committing, copies) = (Mutex::default(), Mutex::default(), Copies::at(dir.join("copies")));
        let store = Self(Arc::new(Shared {
            blobs,
            downloads,
            scratch,
            results,
            copies,
            index,
            committing,
            database,
            durability,
        }));
        store.recover()?;
        store.recover_copies()?;
        Ok(store)
    }

    /// What the database has under keys that start with `prefix`.
    pub(crate) fn scan(&self, prefix: &[u8]) -> Result<BTreeMap<Vec<u8>, Vec<u8>>, Error> {
        let mut found = BTreeMap::new();
        self.visit(prefix, |key, value| _ = value.map(|value| found.insert(key.to_vec(), value.to_vec())))?;
        Ok(found)
    }

    /// Shows each pair in the database, and then each change that has not reached it, where no value is an erasure.
    fn visit(&self, prefix: &[u8], mut visit: impl FnMut(&[u8], Option<&[u8]>)) -> Result<(), Error> {
        let mut database = self.0.database.lock();
        database.as_mut().map_or(Ok(()), |database| database.scan(prefix, |key, value| visit(key, Some(value))))?;
        let index = self.0.index.lock();
        let changes = index.records.range(prefix.to_vec()..).take_while(|(key, _)| key.starts_with(prefix));
        changes.for_each(|(key, value)| visit(key, value.as_deref()));
        Ok(())
    }

    /// The values of the records whose keys start with `prefix`, committed or not, in the order of their keys.
    pub fn records(&self, prefix: &[u8]) -> Result<Vec<Vec<u8>>, Error> {
        let mut found = BTreeMap::new();
        self.visit(&[&[RECORD], prefix].concat(), |key, value| {
            _ = found.insert(key.to_vec(), value.map(<[u8]>::to_vec))
        })?;
        Ok(found.into_values().flatten().collect())
    }

    pub fn record_keys(&self) -> Result<BTreeSet<Vec<u8>>, Error> {
        let mut keys = BTreeSet::new();
        self.visit(&[RECORD], |key, value| {
            _ = if value.is_some() { keys.insert(key[1..].to_vec()) } else { keys.remove(&key[1..]) }
        })?;
        Ok(keys)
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
        !index.records.is_empty() || !index.changed.is_empty() || !index.changed_holdings.is_empty()
    }

    /// Writes every change so far and deletes the blobs that nothing needs. Records are synced, and so are attached files,
    /// which are later read on trust. Large blobs are synced only if `durability` asks for it. After a failure the changes
    /// are kept for the next commit.
    pub fn commit(&self, durability: Durability) -> Result<(), Error> {
        let _committing = self.0.committing.lock();
        let mut index = self.0.index.lock();
        let (records, changed, holdings) =
            (index.records.clone(), take(&mut index.changed), take(&mut index.changed_holdings));
        let lasting = |hash: &BlobHash| index.get(hash).filter(|entry| entry.is_lasting());
        let mut changes: Changes = records.clone();
        for hash in &changed {
            changes.insert(
                [&[BLOB], &hash.0[..]].concat(),
                lasting(hash).map(|entry| model::canonical_bytes(&entry.stored)),
            );
        }
        // The results' own files say what they hold.
        for holding in holdings.iter().filter(|(holder, _)| !matches!(holder, Holder::Result(_))) {
            let key = [&[HOLDING], &model::canonical_bytes(holding)[..]].concat();
            changes.insert(key, index.held.contains(holding).then(Vec::new));
        }
        let attached = changed.iter().filter_map(lasting).flat_map(|entry| &entry.stored.files);
        let others =
            index.unsynced.iter().filter(|hash| durability == Durability::PowerLoss && lasting(hash).is_some());
        let files: BTreeSet<_> = attached.filter(|file| index.unsynced.contains(file)).chain(others).copied().collect();
        drop(index);

        let outcome = self.sync_files(&Vec::from_iter(files)).and_then(|()| {
            let mut database = self.0.database.lock();
            database.as_mut().filter(|_| !changes.is_empty()).map_or(Ok(()), |database| database.write(changes))?;
            // A record stays among the changes until the database has it, so that a reader finds it in one or the other.
            self.0.index.lock().records.retain(|key, value| records.get(key) != Some(value));
            Ok(())
        });
        // Files go after the records that stop naming them, but go they must: the disk may be full.
        changed.iter().for_each(|hash| self.sweep(*hash));
        if outcome.is_err() {
            let mut index = self.0.index.lock();
            index.changed.extend(changed);
            index.changed_holdings.extend(holdings);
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

    /// Gives back the space that erased records and abandoned downloads still take.
    pub fn compact(&self) {
        self.drop_broken_off();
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
            let paths: Vec<_> = files.iter().map(|hash| self.path_of(hash)).collect();
            sync::files(&self.0.blobs, &paths).map_err(Error::at(&self.0.blobs))?;
        }
        let mut index = self.0.index.lock();
        files.iter().for_each(|hash| _ = index.unsynced.remove(hash));
        Ok(())
    }

    pub(crate) fn sweep(&self, hash: BlobHash) {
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
