//! Measures what a running call takes. Without root there may be no control group to do that.

use std::collections::HashSet;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use walkdir::WalkDir;

use super::{root, system_calls};
use crate::linux::{BLOCK, scratch};

/// A look at the disk reads no more entries than this, so that a huge directory does not delay a suspension.
const ENTRIES_PER_LOOK: usize = 4000;

/// The processes of the call, at one moment.
pub struct Processes(Vec<Process>);

struct Process {
    id: u64,
    /// Its directory in `/proc`, or that of one of its threads.
    directory: PathBuf,
    status: String,
}

/// The number after `name` on a line of a file in `/proc`.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn kilobytes(text: &str, names: &[&str]) -> Option<u64> {
    names.iter().map(|name| Some(field(text, name)? << 10)).sum()
}

fn entries(directory: impl AsRef<Path>) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}

impl Process {
    fn read(id: u64, directory: PathBuf) -> Option<Self> {
        let status = String::from_utf8_lossy(&fs::read(directory.join("status")).ok()?).into_owned();
        Some(Self { id, directory, status })
    }

    /// Pages of files are left out, since the kernel takes those back when it needs them.
    fn memory(&self) -> Option<u64> {
        kilobytes(&self.status, &["RssAnon:", "RssShmem:", "VmSwap:", "VmPTE:"])
    }

    /// A process whose first thread has ended shows its memory and files only through another thread.
    fn through_live_thread(self) -> Self {
        if self.memory().is_some() {
            return self;
        }
        let mut threads = entries(self.directory.join("task")).filter_map(|thread| Self::read(self.id, thread.path()));
        threads.find(|thread| thread.memory().is_some()).unwrap_or(self)
    }

    /// Counts a shared page in part, which takes the kernel far longer.
    fn share_of_memory(&self) -> Option<u64> {
        if system_calls::share_memory(self.id, field(&self.status, "PPid:")?) {
            return None;
        }
        let shares = fs::read_to_string(self.directory.join("smaps_rollup")).unwrap_or_default();
        let share =
            kilobytes(&shares, &["Pss_Anon:", "Pss_Shmem:", "SwapPss:"]).or_else(|| kilobytes(&shares, &["Pss:"]));
        share.or_else(|| Self::read(self.id, self.directory.clone())?.memory())
    }
}

impl Processes {
    pub fn list() -> Self {
        let read = |entry: fs::DirEntry| {
            let id = entry.file_name().to_str()?.parse().ok().filter(|&id| id != 1)?;
            Process::read(id, entry.path()).map(Process::through_live_thread)
        };
        Self(entries("/proc").filter_map(read).collect())
    }

    pub fn tasks(&self) -> u64 {
        self.0.iter().filter_map(|process| field(&process.status, "Threads:")).sum()
    }

    pub fn are_busy(&self) -> bool {
        self.0.iter().any(|process| process.status.contains("State:\tR") || process.status.contains("State:\tD"))
    }

    /// Is exact above `doubtful` bytes, and otherwise counts a page once for each process that shares it.
    pub fn memory(&self, doubtful: u64) -> u64 {
        match self.0.iter().filter_map(Process::memory).sum() {
            bytes if bytes > doubtful && self.0.len() > 1 => self.0.iter().filter_map(Process::share_of_memory).sum(),
            bytes => bytes,
        }
    }
}

/// System V's shared memory and semaphores, which stay when their processes are gone.
pub struct SharedObjects(Vec<fs::File>);

impl SharedObjects {
    pub fn open() -> Self {
        Self(["/proc/sysvipc/shm", "/proc/sysvipc/sem"].iter().flat_map(fs::File::open).collect())
    }

    pub fn exist(&self) -> bool {
        let mut text = [0; 512];
        self.0.iter().any(|list| {
            let length = list.read_at(&mut text, 0).unwrap_or(0);
            text[..length].trim_ascii_end().contains(&b'\n')
        })
    }

    /// The bytes in segments that no process has attached.
    pub fn unattached_memory() -> u64 {
        let segment = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
            [_, _, _, _, _, _, "0", .., resident, _] => resident.parse::<u64>().ok(),
            _ => None,
        };
        fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default().lines().filter_map(segment).sum()
    }
}

/// Adds up the disk that a call takes, a part at a time.
#[derive(Default)]
pub struct Disk {
    /// As of the last whole count, or the one under way if that is more.
    pub bytes: u64,
    count: Option<Count>,
}

struct Count {
    files: Box<dyn Iterator<Item = io::Result<fs::Metadata>>>,
    seen: HashSet<(u64, u64)>,
    bytes: u64,
}

impl Disk {
    pub fn is_counting(&self) -> bool {
        self.count.is_some()
    }

    /// Fails if directories are nested too deeply to be counted.
    pub fn look(&mut self, processes: &Processes) -> io::Result<()> {
        let count = self.count.get_or_insert_with(|| {
            let named = scratch::FRESH.iter().flat_map(|name| WalkDir::new(Path::new(root::SCRATCH).join(name)));
            let directories: Vec<_> = processes.0.iter().map(|process| process.directory.join("fd")).collect();
            // A file that is deleted but open still takes room. The others stand as errors, which count for nothing.
            let deleted = directories.into_iter().flat_map(entries).map(|open| {
                let file = fs::metadata(open.path())?;
                if file.is_file() && file.nlink() == 0 { Ok(file) } else { Err(io::ErrorKind::NotFound.into()) }
            });
            let files = named.map(|entry| Ok(entry?.metadata()?)).chain(deleted);
            Count { files: Box::new(files), seen: HashSet::new(), bytes: 0 }
        });
        for _ in 0..ENTRIES_PER_LOOK {
            match count.files.next() {
                Some(Ok(file)) if count.seen.insert((file.dev(), file.ino())) => {
                    count.bytes += BLOCK.max(file.blocks() * 512)
                }
                Some(Err(error)) if error.kind() == io::ErrorKind::InvalidFilename => return Err(error),
                Some(_) => {}
                None => {
                    *self = Self { bytes: count.bytes, count: None };
                    return Ok(());
                }
            }
        }
        self.bytes = self.bytes.max(count.bytes);
        Ok(())
    }
}
