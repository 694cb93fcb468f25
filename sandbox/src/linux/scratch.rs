//! The directories that a sandbox's calls write to, as the caller sees them.
//!
//! The caller touches them only while no process of a call exists, so nothing can swap a file for a link meanwhile.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use files::Files;
use model::FileRef;

use super::site::Site;
use super::wire::Start;
use super::{Doing, Poll, Polled, cache, size};
use crate::{Call, Contents, Ending, Limits};

/// The directories that each call finds empty: its working directory, its home, `/tmp` and `/dev/shm`.
pub const FRESH: [&str; 4] = ["work", "home", "tmp", "shm"];
/// Holds the inputs that the sandbox mounts.
pub const STAGED: &str = "staged";
/// Mounts grow slow in their thousands, so past this many inputs the small ones are read-only copies.
const MOUNTED_INPUTS: usize = 1000;
const SMALL_BYTES: u64 = 1 << 20;
const MAX_NAME_BYTES: usize = 1024;
/// Inputs are dated 2001, so that any write shows. Some archive formats cannot hold a date before 1980.
const INPUT_DATE: Duration = Duration::from_secs(1_000_000_000);

pub struct Scratch {
    pub path: PathBuf,
    user: Option<u32>,
    /// What the sandbox has mounted the tool's files on, in `/tmp` and `/dev/shm`.
    mount_points: HashSet<PathBuf>,
    /// The inputs in the working directory. One that a call leaves unchanged is there for the next, which saves
    /// mounting a sweep's shared files for every row.
    inputs: HashMap<String, Input>,
    stdin: Option<Staged>,
    staged_files: u64,
    /// Tells other processes that the directory is in use.
    _lock: File,
}

struct Input {
    /// Small inputs are compared by their bytes, and stored ones by their hash.
    contents: Result<Vec<u8>, FileRef>,
    stamp: Stamp,
    /// What is mounted on it, unless it is a copy.
    mounted: Option<Staged>,
}

/// A file of [`STAGED`], which goes when this does.
struct Staged {
    name: String,
    path: PathBuf,
    _copy: Option<cache::Entry>,
}

impl Drop for Staged {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

#[derive(PartialEq)]
struct Stamp(u64, u64, u32, i64);

impl Stamp {
    fn of(file: &Metadata) -> Self {
        Self(file.ino(), file.len(), file.mode(), file.mtime())
    }
}

impl Input {
    fn holds(&self, contents: &Contents) -> bool {
        match (&self.contents, contents) {
            (Ok(own), Contents::Bytes(bytes)) => own == bytes,
            (Err(own), Contents::Stored(reference, _)) => own == reference,
            _ => false,
        }
    }
}

fn large<'a>(contents: &'a Contents) -> Option<(&'a FileRef, &'a Files)> {
    match contents {
        Contents::Stored(reference, files) if reference.size > SMALL_BYTES => Some((reference, files)),
        _ => None,
    }
}

/// The one spelling of an input's name. As for a WebAssembly command, `/` stands for the working directory.
pub fn tidy(name: &str) -> String {
    name.split('/').filter(|part| !["", "."].contains(part)).collect::<Vec<_>>().join("/")
}

/// Whether a file of this tidy name can be made, and would lie within the working directory.
pub fn is_fit_name(name: &str) -> bool {
    let is_fit_part = |part: &str| !["", ".."].contains(&part) && part.len() <= 255 && !part.contains('\0');
    name.len() <= MAX_NAME_BYTES && name.split('/').all(is_fit_part)
}

impl Scratch {
    pub fn new(site: &Site) -> io::Result<Self> {
        let (path, lock) = site.make_scratch()?;
        let scratch = Self {
            path,
            user: site.user()?,
            mount_points: HashSet::new(),
            inputs: HashMap::new(),
            stdin: None,
            staged_files: 0,
            _lock: lock,
        };
        chown(&scratch.path, scratch.user, scratch.user)?;
        FRESH.iter().chain([&STAGED]).try_for_each(|name| scratch.make_directory(&scratch.path.join(name)))?;
        Ok(scratch)
    }

    fn make_directory(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path).doing("make", path)?;
        fs::set_permissions(path, Permissions::from_mode(0o755))?;
        chown(path, self.user, self.user)
    }

    /// Takes what is in the fresh directories now for the sandbox's own.
    pub fn note_mount_points(&mut self) -> io::Result<()> {
        for name in FRESH {
            self.mount_points.extend(fs::read_dir(self.path.join(name))?.flatten().map(|entry| entry.path()));
        }
        Ok(())
    }

    /// Gives the working directory exactly the call's inputs, and tells `start` what to mount and read.
    pub fn stage(&mut self, site: &Site, call: &Call, start: &mut Start, poll: Poll) -> io::Result<()> {
        let work = self.path.join(FRESH[0]);
        let wanted: BTreeMap<_, _> = call.files.iter().map(|(name, contents)| (tidy(name), contents)).collect();
        let is_stale =
            |name: &String, input: &mut Input| !wanted.get(name).is_some_and(|contents| input.holds(contents));
        for (name, _) in self.inputs.extract_if(is_stale) {
            // Removing the file that an input is mounted on also removes the mount.
            fs::remove_file(work.join(&name))?;
            let above = Path::new(&name).ancestors().skip(1).filter(|above| *above != Path::new(""));
            _ = above.into_iter().try_for_each(|above| fs::remove_dir(work.join(above)));
        }
        for (name, contents) in wanted {
            if self.inputs.contains_key(&name) {
                continue;
            }
            poll()?;
            let path = work.join(&name);
            let missing: Vec<_> = path.ancestors().skip(1).take_while(|above| !above.exists()).collect();
            missing.into_iter().rev().try_for_each(|above| self.make_directory(above))?;
            let (stamp, mounted) = if self.inputs.len() < MOUNTED_INPUTS || large(contents).is_some() {
                let staged = self.stage_file(site, contents, poll)?;
                start.mounts.push((staged.name.clone(), name.clone()));
                (Stamp::of(&File::create_new(&path).doing("write", &path)?.metadata()?), Some(staged))
            } else {
                (self.write(&path, contents, 0o555)?, None)
            };
            let contents = match contents {
                Contents::Bytes(bytes) => Ok(bytes.to_vec()),
                Contents::Stored(reference, _) => Err(*reference),
            };
            self.inputs.insert(name, Input { contents, stamp, mounted });
        }
        if !matches!(call.stdin, Contents::Bytes([])) {
            let staged = self.stage_file(site, &call.stdin, poll)?;
            start.stdin = Some(self.stdin.insert(staged).name.clone());
        }
        Ok(())
    }

    /// Inputs carry no modes, so each is executable, in case it is a script that the tool runs.
    fn write(&self, path: &Path, contents: &Contents, mode: u32) -> io::Result<Stamp> {
        let mut file = File::create_new(path).doing("write", path)?;
        match contents {
            Contents::Bytes(bytes) => file.write_all(bytes)?,
            Contents::Stored(reference, files) => drop(io::copy(&mut files.open(reference)?, &mut file)?),
        }
        std::os::unix::fs::fchown(&file, self.user, self.user)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        file.set_modified(SystemTime::UNIX_EPOCH + INPUT_DATE)?;
        Ok(Stamp::of(&file.metadata()?))
    }

    /// Puts a file where the sandbox sees it read-only. Its mode allows writing, since a tool's own copy inherits that.
    fn stage_file(&mut self, site: &Site, contents: &Contents, poll: Poll) -> io::Result<Staged> {
        self.staged_files += 1;
        let name = self.staged_files.to_string();
        let path = self.path.join(STAGED).join(&name);
        let _copy = match large(contents) {
            Some((reference, files)) => self.link(site, reference, files, &path, poll)?,
            None => self.write(&path, contents, 0o755).map(|_| None)?,
        };
        Ok(Staged { name, path, _copy })
    }

    /// A file that cannot be linked is copied, once for all sandboxes.
    fn link(
        &self,
        site: &Site,
        reference: &FileRef,
        files: &Files,
        path: &Path,
        poll: Poll,
    ) -> io::Result<Option<cache::Entry>> {
        let (source, mut copy) = (files.path(reference), None);
        let is_readable = self.user.is_none() || files.open(reference)?.metadata()?.mode() & 0o004 != 0;
        // A user's own file, unlike one of a store, must keep its owner and mode.
        let is_stored = source != files.directory();
        if !((is_stored || is_readable) && fs::hard_link(source.canonicalize()?, path).is_ok()) {
            let entry = site.unpacked.get(&cache::key(reference), poll, |directory| {
                site.make_room(reference.size).map_err(io::Error::other)?;
                io::copy(&mut Polled(files.open(reference)?, poll), &mut File::create(directory.join("file"))?)
            })?;
            fs::hard_link(copy.insert(entry.transient()).path.join("file"), path)?;
        }
        if is_stored || copy.is_some() {
            chown(path, self.user, self.user)?;
            fs::set_permissions(path, Permissions::from_mode(0o700))?;
        }
        Ok(copy)
    }

    /// Hands over the regular files that the call made or changed, and removes all that it left. Returns an ending if
    /// the files pass a limit.
    pub fn collect(
        &mut self,
        limits: Limits,
        disk: u64,
        mut keep: impl FnMut(String, &Path) -> io::Result<()>,
    ) -> io::Result<Option<Ending>> {
        let work = self.path.join(FRESH[0]);
        self.stdin = None;
        let mut found = Found::new(limits, disk);
        let mut before = std::mem::take(&mut self.inputs);
        let mounted: HashSet<_> =
            before.values().filter(|input| input.mounted.is_some()).map(|input| input.stamp.0).collect();
        let mut queue = vec![String::new()];
        while let Some(above) = queue.pop() {
            for entry in open_directory(&work.join(&above))? {
                let entry = entry?;
                let (file, name) = (entry.metadata()?, format!("{above}{}", entry.file_name().display()));
                if let Some(input) = before.remove(&name).filter(|input| input.stamp == Stamp::of(&file)) {
                    self.inputs.insert(name, input);
                } else if (file.is_dir() || file.is_file())
                    && !mounted.contains(&file.ino())
                    && found.admits(&entry.file_name(), &name, &file)
                {
                    if file.is_dir() {
                        queue.push(format!("{name}/"));
                        found.directories.push(name);
                    } else {
                        found.files.push(name);
                    }
                } else {
                    self.discard(&entry)?;
                }
            }
        }
        found.files.sort_unstable();
        for name in found.files {
            let path = work.join(&name);
            fs::set_permissions(&path, Permissions::from_mode(0o600))?;
            keep(name, &path)?;
            fs::remove_file(path)?;
        }
        // Removal fails for just the directories that still hold an input.
        found.directories.iter().rev().for_each(|name| _ = fs::remove_dir(work.join(name)));
        for name in &FRESH[1..] {
            for entry in open_directory(&self.path.join(name))? {
                let entry = entry?;
                if !self.mount_points.contains(&entry.path()) {
                    self.discard(&entry)?;
                }
            }
        }
        Ok(found.passed)
    }

    fn discard(&self, entry: &fs::DirEntry) -> io::Result<()> {
        if !entry.file_type()?.is_dir() {
            return fs::remove_file(entry.path());
        }
        let trash = self.path.join("trash");
        unlock(&entry.path())?;
        fs::rename(entry.path(), &trash)?;
        remove(&trash)
    }
}

/// The outputs in a working directory.
struct Found {
    limits: Limits,
    disk: u64,
    files: Vec<String>,
    directories: Vec<String>,
    bytes: u64,
    passed: Option<Ending>,
}

impl Found {
    fn new(limits: Limits, disk: u64) -> Self {
        Self { limits, disk, files: Vec::new(), directories: Vec::new(), bytes: 0, passed: None }
    }

    fn admits(&mut self, last_part: &OsString, name: &str, file: &Metadata) -> bool {
        let bytes = self.bytes.saturating_add(if file.is_file() { file.len() } else { 0 });
        if bytes > self.disk {
            self.passed = Some(Ending::OutOfDisk(self.disk));
            return false;
        }
        if last_part.to_str().is_none() {
            self.passed = Some(Ending::Crash(format!("wrote a file whose name is not UTF-8: {name:?}")));
            return false;
        }
        self.passed = Some(Ending::Limit(if name.len() > MAX_NAME_BYTES {
            format!("{MAX_NAME_BYTES} bytes in a path")
        } else if self.files.len() + self.directories.len() >= self.limits.files {
            format!("{} files", self.limits.files)
        } else if bytes > self.limits.file_bytes {
            format!("{} in files", size(self.limits.file_bytes))
        } else {
            self.bytes = bytes;
            return true;
        }));
        false
    }
}

/// A call may have taken away its own right to a directory.
fn unlock(directory: &Path) -> io::Result<()> {
    if fs::symlink_metadata(directory)?.mode() & 0o7777 == 0o755 {
        return Ok(());
    }
    fs::set_permissions(directory, Permissions::from_mode(0o755))
}

fn open_directory(directory: &Path) -> io::Result<fs::ReadDir> {
    unlock(directory).and_then(|()| fs::read_dir(directory)).doing("read", directory)
}

/// Removes a directory whatever its modes and depth. Each directory within it is moved to the top before it is
/// emptied, so that no path grows long.
pub fn remove(top: &Path) -> io::Result<()> {
    let mut queue = vec![top.to_owned()];
    let mut names =
        (0u64..).map(|number| top.join(format!(".{number}"))).filter(|name| name.symlink_metadata().is_err());
    while let Some(directory) = queue.pop() {
        for entry in open_directory(&directory)? {
            let entry = entry?;
            let mut path = entry.path();
            if !entry.file_type()?.is_dir() {
                fs::remove_file(path)?;
                continue;
            }
            if directory != top {
                unlock(&path)?;
                path = names.next().ok_or(io::ErrorKind::Other)?;
                fs::rename(entry.path(), &path)?;
            }
            queue.push(path);
        }
        if directory != top {
            fs::remove_dir(directory)?;
        }
    }
    fs::remove_dir(top)
}
