//! Reads strace's output, and works out from it what a power failure would leave.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

/// Follows threads, names each descriptor, and prints a call on one line once it has succeeded. `-D` leaves the traced
/// program as the child, so that killing the child ends both.
pub const OPTIONS: &str = "-D -f -yy -z -qq -s 2000000 -e signal=none -e trace=/^(p?writev?(64)?|ftruncate|f(data)?sync\
                           |open(at)?|mkdir(at)?|rename(at2?)?|unlink(at)?|rmdir|sendto|recvfrom|read)$";

#[derive(Debug)]
pub enum Call<'a> {
    /// With the bytes, as strace prints them.
    Write(PathBuf, &'a str),
    Sync(PathBuf),
    Create(PathBuf),
    Rename(PathBuf, PathBuf),
    Delete(PathBuf),
    /// What a client said on the control socket.
    Request(&'a str),
    Reply,
}

impl<'a> Call<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (name, arguments) = line.split_once(' ')?.1.trim_start().split_once('(')?;
        let descriptor = || Some(arguments.split_once('<')?.1.split_once('>')?.0);
        let is_control = || descriptor().is_some_and(|descriptor| descriptor.starts_with("UNIX"));
        // A relative path is from the directory that the first argument names.
        let path =
            |nth: usize| Some(Path::new(descriptor().unwrap_or("")).join(arguments.split('"').nth(2 * nth + 1)?));
        Some(match name {
            "read" | "recvfrom" if is_control() => Self::Request(arguments),
            "write" | "writev" | "sendto" if is_control() => Self::Reply,
            "write" | "writev" | "pwrite64" | "pwritev" | "ftruncate" => Self::Write(descriptor()?.into(), arguments),
            "fsync" | "fdatasync" => Self::Sync(descriptor()?.into()),
            "open" | "openat" if arguments.contains("O_CREAT") => Self::Create(path(0)?),
            "mkdir" | "mkdirat" => Self::Create(path(0)?),
            "rename" | "renameat" | "renameat2" => Self::Rename(path(0)?, path(1)?),
            "unlink" | "unlinkat" | "rmdir" => Self::Delete(path(0)?),
            _ => return None,
        })
    }

    pub fn changes(&self, place: &Path) -> bool {
        matches!(self, Self::Write(path, _) | Self::Rename(_, path) | Self::Delete(path) if path.starts_with(place))
    }
}

#[derive(Default)]
struct File<'a> {
    writes: Vec<&'a str>,
    /// How many of the writes have been synced.
    synced: usize,
}

/// A file system that promises only what POSIX does: bytes last once their file is synced, and a name lasts once its
/// directory is.
#[derive(Default)]
pub struct Disk<'a> {
    files: BTreeMap<PathBuf, File<'a>>,
    unsynced_names: BTreeSet<PathBuf>,
}

impl<'a> Disk<'a> {
    pub fn apply(&mut self, call: &Call<'a>) {
        match call {
            Call::Write(path, bytes) => self.files.entry(path.clone()).or_default().writes.push(bytes),
            Call::Sync(path) => {
                self.unsynced_names.retain(|name| name.parent() != Some(path));
                self.files.entry(path.clone()).and_modify(|file| file.synced = file.writes.len());
            }
            Call::Create(path) if !self.files.contains_key(path) => {
                self.files.insert(path.clone(), File::default());
                self.unsynced_names.insert(path.clone());
            }
            Call::Rename(from, to) => {
                let moved = |path: PathBuf| to.iter().chain(path.strip_prefix(from).unwrap()).collect::<PathBuf>();
                let files: Vec<_> = self.files.extract_if(.., |path, _| path.starts_with(from)).collect();
                let names: Vec<_> = self.unsynced_names.extract_if(.., |path| path.starts_with(from)).collect();
                self.files.extend(files.into_iter().map(|(path, file)| (moved(path), file)));
                self.unsynced_names.extend(names.into_iter().map(moved).chain([to.clone()]));
            }
            Call::Delete(path) => {
                self.files.remove(path);
                self.unsynced_names.retain(|name| !name.starts_with(path));
                // A result that comes back would undo `forget`. Any other file that does is only litter.
                self.unsynced_names.extend(path.parent().filter(|dir| dir.ends_with("results")).map(|_| path.clone()));
            }
            _ => {}
        }
    }

    /// What a power failure could take from `place`, which is a file or a directory.
    pub fn at_risk(&self, place: &Path) -> Vec<&PathBuf> {
        let files = self.files.iter().filter(|(path, file)| path.starts_with(place) && file.synced < file.writes.len());
        let names = self.unsynced_names.iter().filter(|name| name.starts_with(place) || place.starts_with(name));
        files.map(|(path, _)| path).chain(names).collect()
    }

    /// Whether a power failure would leave a file that holds `text`.
    pub fn keeps(&self, text: &str) -> bool {
        self.files.iter().any(|(path, file)| {
            file.writes[..file.synced].iter().any(|bytes| bytes.contains(text))
                && !path.ancestors().any(|name| self.unsynced_names.contains(name))
        })
    }
}
