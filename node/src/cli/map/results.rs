//! A sweep's folder: `N.txt`, `N.err` and `N/` for each call that succeeded, and the same in `failed/` for the others.
//!
//! N is the row's number, or its `--output-name`, unless that is taken: no call replaces what another wrote.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::mem::take;
use std::path::{Path, PathBuf};

use kernels::{Ending, Outcome};
use language::value::Data;

use super::index::{Earlier, Entry, INDEX, Index, Key, Offset};
use super::rows::Row;
use super::summary::SUMMARY;
use crate::cli::calls::{Answer, Policy};
use crate::cli::folder::{Folder, MAX_NAME_BYTES, Name, keep_apart};
use crate::cli::problem::{Problem, Result};

const LOCK: &str = ".brownian-lock";
const SCRATCH: &str = ".brownian-scratch";
const FAILED: &str = "failed";
pub const STDOUT: &str = ".txt";
pub const STDERR: &str = ".err";
/// How the names of all that one call leaves go on.
const SUFFIXES: [&str; 3] = [STDOUT, STDERR, ""];
/// A glob that matches one of these would find a sweep's results.
pub const TYPICAL_FILES: [&str; 5] = ["1.txt", "1.err", "1", "1/out", SUMMARY];
/// Syncing more files than this one by one takes longer than syncing their whole file system.
const FEW_FILES: usize = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Waiting,
    /// An earlier attempt has left files, which the next one replaces.
    Again(Offset),
    Done(Offset),
    Failed(Offset),
}

impl Standing {
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::Waiting | Self::Again(_))
    }
}

#[derive(Clone, Copy, Default)]
pub struct Counts {
    pub rows: u64,
    pub done_now: u64,
    pub done_before: u64,
    pub failed: u64,
    /// Rows done now whose own number or name was taken.
    pub displaced: u64,
}

impl Counts {
    pub fn waiting(&self) -> u64 {
        self.rows - self.done_now - self.done_before - self.failed
    }
}

pub struct Results {
    folder: Folder,
    index: Index,
    earlier: Earlier,
    /// By row.
    pub standings: Vec<Standing>,
    pub counts: Counts,
    /// The folder held nothing, so each row's number is free without a look.
    was_empty: bool,
    unsynced: Option<Vec<PathBuf>>,
    _lock: File,
}

/// What was written since the last sync. It is synced apart from [`Results`], so that rows are stored meanwhile.
pub struct Unsynced {
    root: PathBuf,
    files: Vec<PathBuf>,
    end: Offset,
}

impl Unsynced {
    pub fn sync(&self) -> Result {
        self.sync_files().map_err(Problem::file("sync", &self.root))
    }

    fn sync_files(&self) -> io::Result<()> {
        if self.files.len() > FEW_FILES {
            #[cfg(target_os = "linux")]
            return Ok(rustix::fs::syncfs(File::open(&self.root)?)?);
        }
        let index = self.root.join(INDEX);
        let files = || self.files.iter().chain([&index]);
        let folders = files().flat_map(|file| file.ancestors().skip(1).take_while(|it| it.starts_with(&self.root)));
        let folders: BTreeSet<_> = folders.filter(|folder| folder.is_dir()).collect();
        storage::sync::name(&self.root)?;
        folders.into_iter().try_for_each(storage::sync::directory)?;
        files().try_for_each(|file| storage::sync::file(file))
    }
}

/// Checks what `--output-name` gives for a row.
pub fn check_name(text: &str) -> Result<String, String> {
    let name = Name::new(text)?;
    let first = name.as_str().split('/').next().unwrap_or_default().to_lowercase();
    if [FAILED, SUMMARY].contains(&&*first) || first.starts_with(".brownian") {
        return Err(format!("the sweep itself uses the name {first}"));
    }
    // A suffix and a number may follow.
    if name.as_str().split('/').any(|part| part.len() > MAX_NAME_BYTES - 15) {
        return Err(format!("{text} is too long for a file's name"));
    }
    Ok(name.as_str().into())
}

impl Results {
    pub fn open(root: &Path, rows: u64) -> Result<Self> {
        let (folder, advice) = (Folder::create(root)?, "name another folder with --output");
        if root.join(SUMMARY).exists() && !root.join(INDEX).exists() {
            let problem = format!("{} exists, and is not a sweep's", root.join(SUMMARY).display());
            return Err(Problem::wrong(problem).help(advice));
        }
        let was_empty = fs::read_dir(root).is_ok_and(|mut entries| entries.next().is_none());
        let lock = File::create(root.join(LOCK)).map_err(Problem::file("write in", root))?;
        // Some network file systems have no locks, which is no reason to refuse to work on them.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Problem::wrong(format!("another sweep is writing to {}", root.display())).help(advice));
        }
        let (index, earlier) = Index::open(root).map_err(Problem::file("open", &root.join(INDEX)))?;
        let (standings, counts) = (Vec::with_capacity(rows as usize), Counts { rows, ..Counts::default() });
        let mut results = Self { folder, index, earlier, standings, counts, was_empty, unsynced: None, _lock: lock };
        // A sweep that was killed has left its own.
        _ = fs::remove_dir_all(results.scratch());
        fs::create_dir(results.scratch()).map_err(Problem::file("write in", root))?;
        results.check_unsynced_entries().map_err(results.cannot_use_index())?;
        Ok(results)
    }

    /// A folder for this command's temporary files, on the disk that the user chose for the results.
    pub fn scratch(&self) -> PathBuf {
        self.folder.root.join(SCRATCH)
    }

    pub fn has_old_entries(&self) -> bool {
        self.earlier.has_old_entries
    }

    fn cannot_use_index(&self) -> impl Fn(io::Error) -> Problem + use<> {
        let path = self.folder.root.join(INDEX);
        move |cause| Problem::file("use", &path)(cause)
    }

    fn path(&self, name: &str, suffix: &str) -> PathBuf {
        self.folder.root.join(format!("{name}{suffix}"))
    }

    /// After a crash, the latest rows' files may be absent, short, or full of zeros.
    fn check_unsynced_entries(&mut self) -> io::Result<()> {
        let mut offsets: Vec<_> = self.earlier.entries.values().copied().collect();
        offsets.retain(|&offset| offset >= self.earlier.synced);
        offsets.sort_unstable();
        for offset in offsets {
            let mut entry = self.index.entry(offset)?;
            if entry.digest.is_some() && !self.matches_digest(&entry) {
                entry.is_damaged = true;
                let offset = self.add(&entry)?;
                self.earlier.entries.insert(entry.key, offset);
            } else if !entry.is_old {
                self.note_unsynced(&entry);
            }
        }
        Ok(())
    }

    fn matches_digest(&self, entry: &Entry) -> bool {
        let id = |(suffix, _): &(String, u64)| files::identify(&self.path(&entry.name, suffix)).map(|file| file.id);
        let ids: io::Result<Vec<_>> = entry.files.iter().map(id).collect();
        ids.is_ok_and(|ids| entry.digest == Some(Key::of(&ids).short()))
    }

    /// Whether none of a call's files is gone or has been emptied. Other changes are the user's own affair.
    fn is_whole(&self, entry: &Entry) -> bool {
        // An old entry has no sizes. A call that left nothing else must have printed something.
        let may_be_empty = |size: u64| size == 0 && (!entry.is_old || self.path(&entry.name, "").is_dir());
        let is_there = |(suffix, size): &(String, u64)| {
            fs::metadata(self.path(&entry.name, suffix)).is_ok_and(|file| file.len() > 0 || may_be_empty(*size))
        };
        !entry.is_damaged && entry.files.iter().all(is_there)
    }

    fn is_free(&self, name: &str) -> bool {
        SUFFIXES.iter().all(|suffix| fs::symlink_metadata(self.path(name, suffix)).is_err())
    }

    /// The first name that is free, and whether it is the row's own. Later numbers keep the rows' order.
    fn free_name(&self, row: &Row, has_failed: bool) -> (String, bool) {
        let folder = if has_failed { format!("{FAILED}/") } else { String::new() };
        let mut round = 0;
        loop {
            let name = match &row.name {
                None => format!("{folder}{}", row.request.id + round * self.counts.rows),
                Some(name) if round == 0 => format!("{folder}{name}"),
                Some(name) => format!("{folder}{name}~{}", round + 1),
            };
            if self.was_empty && row.name.is_none() || self.is_free(&name) {
                return (name, round == 0);
            }
            round += 1;
        }
    }

    /// Finds out how the next row stands. `old_key` is what version 0.1.0 would have called its call.
    pub fn admit(&mut self, row: &Row, old_key: Option<Key>, policy: &Policy) -> Result {
        let entries = &mut self.earlier.entries;
        let offset = entries.remove(&row.key).or_else(|| entries.remove(&old_key?));
        let standing = offset.map_or(Ok(Standing::Waiting), |offset| self.standing(row, offset, policy));
        let standing = standing.map_err(Problem::file("update", &self.folder.root))?;
        self.counts.done_before += u64::from(matches!(standing, Standing::Done(_)));
        self.standings.push(standing);
        Ok(())
    }

    /// Frees what only [`Results::admit`] needs.
    pub fn finish_admitting(&mut self) {
        self.earlier.entries.clear();
    }

    fn standing(&mut self, row: &Row, offset: Offset, policy: &Policy) -> io::Result<Standing> {
        let entry = self.index.entry(offset)?;
        let had_failed = entry.error.is_some();
        let succeeds = entry.exit_status.map_or(!had_failed, |status| policy.accepts(&Ending::Exit(status)));
        if !(succeeds && self.is_whole(&entry)) {
            // With nothing left of the entry, its name may go to another row before this one is done.
            let is_replaced = (succeeds || had_failed) && !self.is_free(&entry.name);
            return Ok(if is_replaced { Standing::Again(offset) } else { Standing::Waiting });
        }
        // `--ok-status` or `--output-name` may be new, and neither is a reason to run the call again.
        let moves = had_failed || row.name.as_ref().is_some_and(|name| self.is_free(name));
        if !moves && !entry.is_old {
            return Ok(Standing::Done(offset));
        }
        let name = if moves { self.free_name(row, false).0 } else { entry.name.clone() };
        let mut current = Entry { key: row.key, name, error: None, ..entry.clone() };
        if entry.is_old {
            current.files[0].1 = fs::metadata(self.path(&entry.name, STDOUT))?.len();
        }
        let offset = self.add(&current)?;
        for suffix in SUFFIXES.iter().filter(|suffix| moves && self.path(&entry.name, suffix).exists()) {
            let to = self.folder.reach(&Name::escaped(&format!("{}{suffix}", current.name)), true)?;
            fs::rename(self.path(&entry.name, suffix), to)?;
        }
        Ok(Standing::Done(offset))
    }

    /// Writes what a waiting row's call left, and returns why it failed if it did.
    pub fn store(&mut self, row: &Row, answer: Answer, policy: &Policy) -> Result<Option<String>> {
        let Answer { outcome, attempts, machine, .. } = answer;
        let mut entry = Entry { key: row.key, machine, attempts: Some(attempts), ..Entry::default() };
        let mut contents = Vec::new();
        match outcome {
            Ok(outcome) => {
                let error = (!policy.accepts(&outcome.ending)).then(|| outcome.describe()).transpose();
                entry.error = error.map_err(Problem::file("read the output of a row for", &self.folder.root))?;
                entry.exit_status = if let Ending::Exit(status) = outcome.ending { Some(status) } else { None };
                entry.seconds = Some(outcome.elapsed.as_secs_f64());
                contents = by_suffix(outcome);
            }
            Err(why) => (entry.error, entry.attempts) = (Some(why), None),
        }

        let place = row.request.id as usize - 1;
        if let Standing::Again(offset) = self.standings[place] {
            let earlier = self.index.entry(offset).map_err(self.cannot_use_index())?;
            if earlier.error.is_some() == entry.error.is_some() {
                self.remove_files(&earlier.name, &earlier.files);
            }
        }
        let mut written = self.write(row, &mut entry, &contents);
        if written.is_err() && take(&mut self.was_empty) {
            written = self.write(row, &mut entry, &contents);
        }
        // A name that this file system cannot take is one row's trouble. A full disk is every row's.
        if let Err(cause) = &written
            && matches!(cause.kind(), ErrorKind::AlreadyExists | ErrorKind::InvalidFilename | ErrorKind::NotADirectory)
        {
            entry.error = Some(format!("its files cannot be written: {cause}"));
            entry.is_damaged = true;
            contents.retain(|(suffix, _)| !suffix.starts_with('/'));
            written = self.write(row, &mut entry, &contents);
        }
        let offset = written.map_err(Problem::file("write", &self.path(&entry.name, "")))?;
        let (standing, count) = match entry.error {
            Some(_) => (Standing::Failed(offset), &mut self.counts.failed),
            None => (Standing::Done(offset), &mut self.counts.done_now),
        };
        (self.standings[place], *count) = (standing, *count + 1);
        Ok(entry.error)
    }

    /// Names the entry, and writes it and then all its files or none.
    fn write(&mut self, row: &Row, entry: &mut Entry, contents: &[(String, Data)]) -> io::Result<Offset> {
        let (name, is_own) = self.free_name(row, entry.error.is_some());
        entry.name = name;
        entry.files = contents.iter().map(|(suffix, data)| (suffix.clone(), data.len())).collect();
        entry.digest = Some(Key::of(&contents.iter().map(|(_, data)| data.id()).collect::<Vec<_>>()).short());
        let offset = self.add(entry)?;
        for (count, (suffix, data)) in contents.iter().enumerate() {
            let name = Name::escaped(&format!("{}{suffix}", entry.name));
            let written = self.folder.write_new(&name, |file| data.write_to(file));
            written.inspect_err(|_| self.remove_files(&entry.name, &entry.files[..count]))?;
        }
        self.counts.displaced += u64::from(!is_own && entry.error.is_none());
        Ok(offset)
    }

    /// Removes these files, and the folders that are empty without them. What stays only costs the row its name.
    fn remove_files(&self, name: &str, files: &[(String, u64)]) {
        for (suffix, _) in files {
            let Ok(path) = self.folder.reach(&Name::escaped(&format!("{name}{suffix}")), false) else { continue };
            _ = fs::remove_file(&path);
            path.ancestors().skip(1).take(suffix.matches('/').count()).for_each(|folder| _ = fs::remove_dir(folder));
        }
    }

    fn add(&mut self, entry: &Entry) -> io::Result<Offset> {
        self.note_unsynced(entry);
        self.index.add(entry)
    }

    fn note_unsynced(&mut self, entry: &Entry) {
        let mut unsynced = self.unsynced.take().unwrap_or_default();
        // Where a whole file system can be synced, more names would not be used.
        if unsynced.len() <= FEW_FILES || !cfg!(target_os = "linux") {
            unsynced.extend(entry.files.iter().map(|(suffix, _)| self.path(&entry.name, suffix)));
        }
        self.unsynced = Some(unsynced);
    }

    pub fn take_unsynced(&mut self) -> Option<Unsynced> {
        take(&mut self.unsynced).map(|files| Unsynced { root: self.folder.root.clone(), files, end: self.index.end() })
    }

    pub fn note_synced(&mut self, synced: &Unsynced) -> Result {
        self.index.note_synced(synced.end).map_err(self.cannot_use_index())
    }

    /// Leaves a line for later sweeps into this folder.
    pub fn remark(&mut self, line: String) -> Result {
        self.index.remark(line).map(drop).map_err(self.cannot_use_index())
    }

    pub fn has_remark(&self, line: &str) -> bool {
        self.earlier.remarks.contains(line)
    }
}

impl Drop for Results {
    fn drop(&mut self) {
        // The next sweep removes what is left.
        _ = fs::remove_dir_all(self.scratch());
    }
}

/// What a call left, each with the end of its name.
fn by_suffix(outcome: Outcome) -> Vec<(String, Data)> {
    let Outcome { stdout, stderr, written, .. } = outcome;
    let mut written: Vec<_> = written.into_iter().map(|(name, data)| (Name::escaped(&name), data)).collect();
    keep_apart(written.iter_mut().map(|(name, _)| name));
    let written = written.into_iter().map(|(name, data)| (format!("/{}", name.as_str()), data));
    let stderr = (!stderr.is_empty()).then(|| (STDERR.into(), stderr));
    // What it printed comes last, so that a script that waits for that file finds the others too.
    written.chain(stderr).chain([(STDOUT.into(), stdout)]).collect()
}
