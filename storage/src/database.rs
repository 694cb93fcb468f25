//! sled, and the ways in which it fails: it may not open, it stays broken after a failed write, and it only grows.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, panic, thread};

use tracing::{debug, warn};

use crate::{Durability, Error};

/// Everything is read once, at the start, so the cache need only serve writes.
const CACHE_BYTES: u64 = 2 << 20;
/// A database smaller than this is not worth rewriting.
const SMALL_BYTES: u64 = 4 << 20;
/// sled's threads hold its lock for a moment after it is dropped.
const LOCK_TRIES: u32 = 100;
const LOCK_PAUSE: Duration = Duration::from_millis(50);

pub type Pairs = Vec<(sled::IVec, sled::IVec)>;

pub struct Database {
    path: PathBuf,
    /// `None` after a failure, until the next write opens it again.
    sled: Option<sled::Db>,
}

impl Database {
    /// Opens the database and reads it all. One that is damaged is set aside for an empty one.
    pub fn open(path: PathBuf, durability: Durability) -> Result<(Option<Self>, Pairs), Error> {
        if durability == Durability::None {
            return Ok((None, Vec::new()));
        }
        // A crash between the two renames of a compaction leaves only the new copy, which is complete by then.
        if !path.exists() && path.with_extension("old").exists() {
            fs::rename(path.with_extension("new"), &path).map_err(Error::at(&path))?;
        }
        let (sled, pairs) = match load(&path) {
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
        Ok((Some(Self { path, sled: Some(sled) }), pairs))
    }

    pub fn write(&mut self, batch: sled::Batch) -> Result<(), Error> {
        let sled = self.sled.take().map_or_else(|| connect(&self.path), Ok).map_err(Error::at(&self.path))?;
        write(&sled, batch).map_err(Error::at(&self.path))?;
        self.sled = Some(sled);
        Ok(())
    }

    /// Rewrites the database if most of it is dead.
    pub fn compact(&mut self) -> io::Result<()> {
        let Some(sled) = &self.sled else { return Ok(()) };
        let size = sled.size_on_disk()?;
        if size < SMALL_BYTES {
            return Ok(());
        }
        let pairs: Pairs = sled.iter().collect::<Result<_, _>>()?;
        if size < 8 * pairs.iter().map(|(key, value)| (key.len() + value.len()) as u64).sum::<u64>() {
            return Ok(());
        }
        let (new, old) = (self.path.with_extension("new"), self.path.with_extension("old"));
        remove(&old);
        remove(&new);
        let mut batch = sled::Batch::default();
        pairs.into_iter().for_each(|(key, value)| batch.insert(key, value));
        write(&connect(&new)?, batch)?;
        self.sled = None;
        fs::rename(&self.path, &old)?;
        fs::rename(&new, &self.path)?;
        remove(&old);
        debug!("rewrote a database of {size} bytes");
        Ok(())
    }
}

fn write(sled: &sled::Db, batch: sled::Batch) -> io::Result<()> {
    sled.apply_batch(batch)?;
    sled.flush()?;
    Ok(())
}

fn connect(path: &Path) -> io::Result<sled::Db> {
    let config = sled::Config::new().path(path).cache_capacity(CACHE_BYTES).flush_every_ms(None);
    for _ in 0..LOCK_TRIES {
        match config.open() {
            // sled tells this failure from others by its text alone.
            Err(error) if error.to_string().contains("could not acquire lock") => thread::sleep(LOCK_PAUSE),
            opened => return Ok(opened?),
        }
    }
    Err(io::Error::new(ErrorKind::ResourceBusy, "another process has the store open"))
}

fn load(path: &Path) -> io::Result<(sled::Db, Pairs)> {
    let read_all = || {
        let sled = connect(path)?;
        let pairs = sled.iter().collect::<Result<_, _>>()?;
        Ok((sled, pairs))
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
