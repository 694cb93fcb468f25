//! Directories that are costly to fill, kept for later jobs and shared between threads and processes.
//!
//! An entry is in use for as long as somebody holds a shared lock on its directory. Filling or evicting it takes the
//! exclusive lock.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use super::{Doing, Poll, scratch};

const CONTENTS: &str = "contents";
/// Is written last, with the size of the contents and the boot in which they were made.
const LABEL: &str = "label";
/// Says that the contents have reached the disk. Without it, they are trusted only until the machine starts again.
const SYNCED: &str = "synced";

/// Holds the boot in which filling was interrupted. The next to fill the entry in that boot finds what was done.
const INTERRUPTED: &str = "interrupted";
/// How long an interrupted entry waits for that.
const RESUMPTION_TIME: Duration = Duration::from_secs(60);

static BOOT: LazyLock<String> =
    LazyLock::new(|| fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default());

pub struct Cache(pub PathBuf);

pub struct Entry {
    pub path: PathBuf,
    lock: File,
    is_transient: bool,
}

/// The bytes that a cache holds.
#[derive(Clone, Copy, Default)]
pub struct Holdings {
    pub in_use: u64,
    pub unused: u64,
}

pub fn key(of: &impl serde::Serialize) -> String {
    blake3::hash(&model::canonical_bytes(of)).to_hex().to_string()
}

pub fn make_private(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory).doing("make", directory)
}

/// The size of an entry that is whole.
fn read_label(entry: &Path) -> Option<u64> {
    let label = fs::read_to_string(entry.join(LABEL)).ok()?;
    let (bytes, boot) = label.split_once(' ')?;
    bytes.parse().ok().filter(|_| boot == *BOOT || entry.join(SYNCED).exists())
}

/// Removes a directory unless somebody has locked it.
pub fn remove_unless_locked(directory: &Path) -> bool {
    let Ok(lock) = File::open(directory) else { return false };
    lock.try_lock().is_ok() && {
        // The label goes first, so that a crash cannot leave half an entry that passes for whole.
        _ = fs::remove_file(directory.join(LABEL));
        scratch::remove(directory).is_ok()
    }
}

impl Cache {
    /// Unless the entry is there, `fill` makes it and returns its size. `poll` is called while another is doing that.
    /// After `poll` has ended one `fill`, the next is given the directory as that left it.
    pub fn get(&self, key: &str, poll: Poll, mut fill: impl FnMut(&Path) -> io::Result<u64>) -> io::Result<Entry> {
        let entry = self.0.join(key);
        let path = entry.join(CONTENTS);
        loop {
            make_private(&entry)?;
            let lock = match File::open(&entry) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened.doing("open", &entry)?,
            };
            let is_current =
                || fs::metadata(&entry).is_ok_and(|now| lock.metadata().is_ok_and(|held| held.ino() == now.ino()));
            if is_taken(lock.try_lock_shared())? && is_current() {
                if read_label(&entry).is_some() {
                    lock.set_modified(SystemTime::now())?;
                    return Ok(Entry { path, lock, is_transient: false });
                }
                if is_taken(lock.try_lock())? && is_current() && read_label(&entry).is_none() {
                    let bytes = refill(&path, &mut fill).inspect_err(|_| {
                        _ = if poll().is_err() {
                            fs::write(entry.join(INTERRUPTED), &*BOOT)
                        } else {
                            scratch::remove(&entry)
                        };
                    })?;
                    fs::write(entry.join(LABEL), format!("{bytes} {}", *BOOT))?;
                    continue;
                }
            }
            drop(lock);
            poll()?;
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// Evicts unused entries, the least recently used first, until the cache holds at most `bytes`.
    pub fn trim(&self, bytes: u64) -> Holdings {
        let describe = |entry: fs::DirEntry| {
            Some((entry.metadata().ok()?.modified().ok()?, read_label(&entry.path()), entry.path()))
        };
        let mut entries: Vec<_> = fs::read_dir(&self.0).into_iter().flatten().flatten().filter_map(describe).collect();
        entries.sort_unstable();
        let mut total: u64 = entries.iter().filter_map(|(_, size, _)| *size).sum();
        let mut held = Holdings::default();
        for (changed, size, path) in entries {
            let is_leftover = size.is_none() && changed.elapsed().is_ok_and(|age| age > RESUMPTION_TIME);
            if (is_leftover || (size.is_some() && total > bytes)) && remove_unless_locked(&path) {
                total -= size.unwrap_or(0);
            } else if File::open(&path).is_ok_and(|lock| lock.try_lock().is_ok()) {
                held.unused += size.unwrap_or(0);
            } else {
                held.in_use += size.unwrap_or(0);
            }
        }
        held
    }
}

fn is_taken(lock: Result<(), fs::TryLockError>) -> io::Result<bool> {
    match lock {
        Err(fs::TryLockError::Error(error)) => Err(error),
        outcome => Ok(outcome.is_ok()),
    }
}

fn refill(contents: &Path, fill: impl FnOnce(&Path) -> io::Result<u64>) -> io::Result<u64> {
    _ = fs::remove_file(contents.with_file_name(SYNCED));
    let mark = contents.with_file_name(INTERRUPTED);
    let goes_on = fs::read_to_string(&mark).is_ok_and(|boot| boot == *BOOT);
    _ = fs::remove_file(mark);
    if !goes_on && contents.exists() {
        scratch::remove(contents)?;
    }
    fs::create_dir_all(contents)?;
    fs::set_permissions(contents, Permissions::from_mode(0o755))?;
    fill(contents)
}

impl Entry {
    /// Makes the entry go with its last user.
    pub fn transient(mut self) -> Self {
        self.is_transient = true;
        self
    }

    /// Lets the entry outlast a restart of the machine. The wait for the disk is left to another thread.
    pub fn keep(&self) -> io::Result<()> {
        let (mark, lock) = (self.path.with_file_name(SYNCED), self.lock.try_clone()?);
        if !mark.exists() {
            std::thread::Builder::new().spawn(move || rustix::fs::syncfs(&lock).map(|()| fs::write(mark, "")))?;
        }
        Ok(())
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        if let (true, Some(entry)) = (self.is_transient, self.path.parent()) {
            _ = self.lock.unlock();
            remove_unless_locked(entry);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use super::*;

    fn get(cache: &Cache, key: &str, fills: &AtomicU32) -> Entry {
        let fill = |path: &Path| {
            fills.fetch_add(1, Relaxed);
            fs::write(path.join("file"), key).map(|()| 100)
        };
        cache.get(key, &|| Ok(()), fill).unwrap()
    }

    #[test]
    fn many_threads_fill_an_entry_once() {
        let (folder, fills) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        let cache = Cache(folder.path().into());
        std::thread::scope(|threads| {
            for _ in 0..8 {
                threads.spawn(|| assert_eq!(fs::read(get(&cache, "a", &fills).path.join("file")).unwrap(), b"a"));
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn the_oldest_unused_entry_is_evicted() {
        let (folder, fills) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        let cache = Cache(folder.path().into());
        let used = get(&cache, "a", &fills);
        let [old, new] = ["b", "c"].map(|key| get(&cache, key, &fills).path.clone());
        let held = cache.trim(200);
        assert_eq!((held.in_use, held.unused), (100, 100));
        assert!(used.path.exists() && !old.exists() && new.exists());
    }

    #[test]
    fn an_entry_that_a_power_cut_may_have_damaged_is_filled_again() {
        let (folder, fills) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
        let cache = Cache(folder.path().into());
        for (key, is_synced, expected) in [("a", true, 1), ("b", false, 3)] {
            drop(get(&cache, key, &fills));
            fs::write(folder.path().join(key).join(LABEL), "100 an earlier boot").unwrap();
            if is_synced {
                fs::write(folder.path().join(key).join(SYNCED), "").unwrap();
            }
            drop(get(&cache, key, &fills));
            assert_eq!(fills.load(Relaxed), expected);
        }
    }
}
