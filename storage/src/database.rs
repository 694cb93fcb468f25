//! sled, and the ways in which it fails: it may not open, it stays broken after a failed write, it only grows, its
//! cache outgrows its limit, and its `flush` does not survive a power failure.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::{File, TryLockError};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, panic, thread};

use tracing::{debug, warn};

use crate::{Durability, Error, sync};

/// Records are seldom read after the start, so the cache need only serve writes.
const CACHE_BYTES: u64 = 1 << 20;
/// A write reads the page that it lands on, with that page's other records.
const PAGE_BYTES: u64 = 16 << 10;
/// A database smaller than this is not worth rewriting.
const SMALL_BYTES: u64 = 4 << 20;
/// sled's threads hold its lock for a moment after it is dropped.
const LOCK_TRIES: u32 = 500;
const LOCK_PAUSE: Duration = Duration::from_millis(10);
/// sled's names for its log, and for the directory in which each of its large pages gets a file.
const LOG: &str = "db";
const PAGES: &str = "blobs";

/// Values to write or, where `None`, keys to erase.
pub type Changes = BTreeMap<Vec<u8>, Option<Vec<u8>>>;

pub struct Database {
    path: PathBuf,
    /// `None` after a failure, or to empty the cache, until the next use opens it again.
    sled: Option<SyncedDb>,
    live: LiveSizes,
}

/// The size of each record, by the hash of its key. Reading them all to add them up would fill sled's cache.
#[derive(Default)]
struct LiveSizes {
    by_key: HashMap<u64, usize>,
    hasher: RandomState,
}

impl LiveSizes {
    fn note(&mut self, key: &[u8], value: Option<&[u8]>) {
        let hash = self.hasher.hash_one(key);
        match value {
            Some(value) => self.by_key.insert(hash, key.len() + value.len()),
            None => self.by_key.remove(&hash),
        };
    }

    fn total(&self) -> u64 {
        self.by_key.values().map(|&size| size as u64).sum()
    }
}

impl Database {
    /// Opens the database and reads it all. One that is damaged is set aside for an empty one.
    pub fn open(path: PathBuf, durability: Durability) -> Result<Option<Self>, Error> {
        if durability == Durability::None {
            return Ok(None);
        }
        let (sled, live) = match load(&path) {
            Err(cause) if is_damage(&cause) => {
                let aside = path.with_extension("damaged");
                warn!(
                    "the store at {} will not open ({cause}); it is moved to {} and a new one is started. \
                     Results are kept, and running jobs are recovered",
                    path.display(),
                    aside.display()
                );
                remove(&aside);
                fs::rename(&path, &aside).and_then(|()| load(&path))
            }
            loaded => loaded,
        }
        .map_err(Error::at(&path))?;
        Ok(Some(Self { path, sled: sled.unless_bloated(), live }))
    }

    fn take_open(&mut self) -> Result<SyncedDb, Error> {
        self.sled.take().map_or_else(|| reopen(&self.path), Ok).map_err(Error::at(&self.path))
    }

    pub fn scan(&mut self, prefix: &[u8], mut visit: impl FnMut(&[u8], &[u8])) -> Result<(), Error> {
        let mut sled = self.take_open()?;
        for pair in sled.db.scan_prefix(prefix) {
            let (key, value) = pair.map_err(|error| Error::at(&self.path)(error.into()))?;
            sled.cached_bytes += value.len() as u64;
            visit(&key, &value);
        }
        self.sled = sled.unless_bloated();
        Ok(())
    }

    /// Returns once the batch would survive a power failure.
    pub fn write(&mut self, changes: Changes) -> Result<(), Error> {
        let (mut sled, mut batch) = (self.take_open()?, sled::Batch::default());
        sled.cached_bytes += PAGE_BYTES;
        for (key, value) in changes {
            sled.cached_bytes += value.as_ref().map_or(0, Vec::len) as u64;
            self.live.note(&key, value.as_deref());
            match value {
                Some(value) => batch.insert(key, value),
                None => batch.remove(key),
            }
        }
        sled.write(batch).map_err(Error::at(&self.path))?;
        self.sled = sled.unless_bloated();
        Ok(())
    }

    /// Rewrites the database if most of it is dead.
    pub fn compact(&mut self) -> io::Result<()> {
        let open = self.sled.take().map_or_else(|| reopen(&self.path), Ok)?;
        let sled = &self.sled.insert(open).db;
        let size = sled.size_on_disk()?;
        if size < SMALL_BYTES.max(8 * self.live.total()) {
            return Ok(());
        }
        let (new, old) = (self.path.with_extension("new"), self.path.with_extension("old"));
        remove(&old);
        remove(&new);
        let mut copy = SyncedDb::open(&new)?;
        sled.iter().try_for_each(|pair| pair.and_then(|(key, value)| copy.db.insert(key, value)).map(drop))?;
        copy.write(sled::Batch::default())?;
        drop(copy);
        self.sled = None;
        wait_until_closed(&new)?;
        wait_until_closed(&self.path)?;
        sync::tree(&new)?;
        fs::rename(&self.path, &old)?;
        self.sled = Some(reopen(&self.path)?);
        debug!("rewrote a database of {size} bytes");
        Ok(())
    }
}

/// An open database, all of which is synced between writes.
///
/// No write may go unsynced, even one that nobody waits for: once sled has flushed a page's new version, it reuses the
/// space of the old one, which may hold acknowledged records.
struct SyncedDb {
    db: sled::Db,
    log: File,
    pages: PathBuf,
    /// sled never changes a page's file once it has written it.
    synced_pages: HashSet<PathBuf>,
    /// About how much has been read or written since the database was opened.
    cached_bytes: u64,
}

impl SyncedDb {
    fn open(path: &Path) -> io::Result<Self> {
        let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
        let db = once_unlocked(|| match config.open() {
            // sled tells this failure from others by its text alone.
            Err(error) if error.to_string().contains("could not acquire lock") => Ok(None),
            opened => Ok(Some(opened?)),
        })?;
        db.flush()?;
        sync::tree(path)?;
        sync::name(path)?;
        Ok(Self {
            db,
            log: sync::open(&path.join(LOG))?,
            pages: path.join(PAGES),
            synced_pages: HashSet::new(),
            cached_bytes: 0,
        })
    }

    /// Closes a database whose cache has grown large. Each of sled's 256 shards evicts only after 64 accesses, and never
    /// its last page, so the cache passes its limit by tens of megabytes. Opening takes time in proportion to the
    /// database's size, so a larger one is closed less often.
    fn unless_bloated(self) -> Option<Self> {
        // Each thread would otherwise keep the last 64 pages that sled replaced on it.
        crossbeam_epoch::pin().flush();
        let is_bloated = |log: fs::Metadata| self.cached_bytes > log.len() / 64;
        (self.cached_bytes < CACHE_BYTES || !self.log.metadata().is_ok_and(is_bloated)).then_some(self)
    }

    fn write(&mut self, batch: sled::Batch) -> io::Result<()> {
        self.db.apply_batch(batch)?;
        // On Linux this calls `sync_file_range`, which leaves the file's extents and the drive's cache unwritten.
        self.db.flush()?;
        let pages: HashSet<_> = fs::read_dir(&self.pages)?.map(|page| Ok(page?.path())).collect::<io::Result<_>>()?;
        if !pages.is_subset(&self.synced_pages) {
            pages.difference(&self.synced_pages).try_for_each(|page| sync::file(page))?;
            sync::directory(&self.pages)?;
        }
        self.synced_pages = pages;
        self.log.sync_data()
    }
}

/// Opens the database, and completes a compaction that has moved the old copy away. The new one is synced by then.
fn reopen(path: &Path) -> io::Result<SyncedDb> {
    let (new, old) = (path.with_extension("new"), path.with_extension("old"));
    if !path.exists() && old.exists() && new.exists() {
        fs::rename(new, path)?;
    }
    let sled = SyncedDb::open(path)?;
    remove(&old);
    Ok(sled)
}

/// Until then sled may still write, and Windows would not rename the directory.
fn wait_until_closed(path: &Path) -> io::Result<()> {
    let log = sync::open(&path.join(LOG))?;
    once_unlocked(|| match log.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        locked => Ok(Some(locked?)),
    })
}

/// Repeats `attempt` for as long as it returns `None`, which says that the database is locked.
fn once_unlocked<T>(attempt: impl Fn() -> io::Result<Option<T>>) -> io::Result<T> {
    for _ in 0..LOCK_TRIES {
        match attempt()? {
            Some(outcome) => return Ok(outcome),
            None => thread::sleep(LOCK_PAUSE),
        }
    }
    Err(io::Error::new(ErrorKind::ResourceBusy, "another process has the store open"))
}

fn load(path: &Path) -> io::Result<(SyncedDb, LiveSizes)> {
    let read_all = || {
        let (mut sled, mut live) = (reopen(path)?, LiveSizes::default());
        sled.db.iter().try_for_each(|pair| pair.map(|(key, value)| live.note(&key, Some(&value))))?;
        sled.cached_bytes = live.total();
        Ok((sled, live))
    };
    // sled asserts its way through some damaged files.
    panic::catch_unwind(read_all).unwrap_or_else(|_| Err(ErrorKind::InvalidData.into()))
}

/// Trouble of the machine's would strike a new database too, and must not cost the old one.
fn is_damage(error: &io::Error) -> bool {
    use ErrorKind::{AlreadyExists, IsADirectory, NotADirectory, ResourceBusy};
    matches!(error.kind(), AlreadyExists | IsADirectory | NotADirectory)
        || (error.raw_os_error().is_none() && error.kind() != ResourceBusy)
}

fn remove(path: &Path) {
    // Whatever stays in the way fails the rename that follows.
    drop(fs::remove_dir_all(path).or_else(|_| fs::remove_file(path)));
}
