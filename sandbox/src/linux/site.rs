//! What all the native calls of one process share: a folder, a budget of disk, and the sandboxes that stand idle.

use std::cell::Cell;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::chown;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::cache::{self, Cache, Holdings};
use super::session::Session;
use super::wire::Usage;
use super::{Doing, size};
use crate::{Settings, Tool, Trouble};

/// How long a sandbox waits for another call of its tool.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// What a cache may hold where no `disk` setting applies.
pub const DEFAULT_CACHE_BYTES: u64 = 20_000_000_000;
/// Calls leave the owner this much free disk, or a twentieth of a smaller disk.
const RESERVE_BYTES: u64 = 2_000_000_000;
const NOBODY: u32 = 65534;

static SITE: OnceLock<Site> = OnceLock::new();

thread_local! {
    static OWN_MEMORY: Cell<u64> = const { Cell::new(0) };
}

type Launch = (Command, Sender<io::Result<Child>>);

pub struct Site {
    pub settings: Settings,
    pub unpacked: Cache,
    /// The folder for scratch directories once it is made, and the user that commands run as, if not this process's.
    ground: OnceLock<(File, Option<u32>)>,
    launches: Sender<Launch>,
    idle: Mutex<Vec<(Instant, Session)>>,
    budget: Mutex<Budget>,
}

#[derive(Default)]
struct Budget {
    disk: Option<u64>,
    cached: Holdings,
    calls: u64,
    usage: Usage,
}

/// Only the first call has an effect. It must come from a thread of normal priority.
pub fn configure(settings: Settings) {
    SITE.get_or_init(|| {
        let (launches, requests) = mpsc::channel();
        // If the thread cannot start, every launch fails and says so.
        _ = std::thread::Builder::new().name("sandboxes".into()).spawn(move || tend(&requests));
        let unpacked = Cache(settings.folder.join("unpacked"));
        Site { settings, unpacked, ground: OnceLock::new(), launches, idle: Mutex::default(), budget: Mutex::default() }
    });
}

/// Starts sandboxes, and ends those that stand idle. A worker thread cannot start one itself, because the process
/// that watches a call would inherit the worker's low priority, and then be too slow to suspend it.
fn tend(requests: &Receiver<Launch>) {
    let mut next = requests.recv().ok();
    loop {
        if let Some((mut command, answer)) = next {
            _ = answer.send(command.spawn());
        }
        if let Some(site) = SITE.get() {
            let stale: Vec<_> = site.idle.lock().extract_if(.., |(since, _)| since.elapsed() > IDLE_TIME).collect();
            drop(stale);
        }
        next = requests.recv_timeout(IDLE_TIME / 2).ok();
    }
}

/// Sets the bytes that unpacked environments and running calls may take together.
pub fn set_disk(bytes: u64) {
    if let Some(site) = SITE.get() {
        site.budget.lock().disk = Some(bytes);
    }
}

/// Evicts unused environments until at most `bytes` are held, and returns what is held then.
pub fn trim(bytes: u64) -> u64 {
    SITE.get().map_or(0, |site| site.trim(bytes))
}

/// The bytes of memory that all running calls take, and those that the calling thread's call takes.
pub fn memory_in_use() -> (u64, u64) {
    (SITE.get().map_or(0, |site| site.budget.lock().usage.memory), OWN_MEMORY.get())
}

pub fn has_launched() -> bool {
    SITE.get().is_some_and(|site| site.ground.get().is_some())
}

/// Ends the idle sandboxes and waits until their files are gone. They would otherwise go just after this process.
pub fn shut_down() {
    drop(SITE.get().map(|site| std::mem::take(&mut *site.idle.lock())));
}

impl Site {
    pub fn get() -> Result<&'static Self, Trouble> {
        SITE.get().ok_or_else(|| Trouble::NoSandbox("this command sets up no sandbox".into()))
    }

    pub fn launch(&self, command: Command) -> io::Result<Child> {
        let (answer, child) = mpsc::channel();
        _ = self.launches.send((command, answer));
        child.recv().map_err(|_| io::Error::other("the thread that starts sandboxes is not running"))?
    }

    pub fn take_idle(&self, tool: &Tool) -> Option<Session> {
        let mut idle = self.idle.lock();
        let index = idle.iter().rposition(|(_, session)| session.tool == *tool)?;
        Some(idle.remove(index).1)
    }

    pub fn put_idle(&self, session: Session) {
        self.idle.lock().push((Instant::now(), session));
    }

    /// Commands run as this process's user unless that is root, whom no limit on processes binds and who can
    /// read every file of the system. Root in a container may have no other user to become.
    fn ground(&self) -> io::Result<&(File, Option<u32>)> {
        if let Some(ground) = self.ground.get() {
            return Ok(ground);
        }
        let folder = self.settings.folder.join("calls");
        cache::make_private(&folder)?;
        let has_nobody =
            || tempfile::NamedTempFile::new_in(&folder).and_then(|file| chown(file.path(), Some(NOBODY), Some(NOBODY)));
        let user = (rustix::process::geteuid().is_root() && has_nobody().is_ok()).then_some(NOBODY);
        // A power cut leaves scratch directories behind.
        for entry in fs::read_dir(&folder)?.flatten() {
            cache::remove_unless_locked(&entry.path());
        }
        let opened = File::open(&folder)?;
        Ok(self.ground.get_or_init(|| (opened, user)))
    }

    pub fn user(&self) -> io::Result<Option<u32>> {
        Ok(self.ground()?.1)
    }

    /// A new directory, with a lock that keeps other processes from taking it for a leftover.
    pub fn make_scratch(&self) -> io::Result<(PathBuf, File)> {
        self.ground()?;
        let folder = self.settings.folder.join("calls");
        loop {
            let path = tempfile::tempdir_in(&folder).doing("write in", &folder)?.keep();
            match File::open(&path) {
                Ok(lock) if lock.lock_shared().is_ok() && path.exists() => return Ok((path, lock)),
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                _ if path.exists() => return Err(io::Error::other(format!("cannot lock {}", path.display()))),
                _ => {}
            }
        }
    }

    /// The bytes that can be written before the disk is down to the owner's reserve, and that reserve.
    fn free_disk(&self) -> io::Result<(i128, u64)> {
        let disk = rustix::fs::fstatvfs(&self.ground()?.0)?;
        let reserve = RESERVE_BYTES.min(disk.f_blocks / 20 * disk.f_frsize);
        Ok((i128::from(disk.f_bavail) * i128::from(disk.f_frsize) - i128::from(reserve), reserve))
    }

    /// Returns the bytes that the cache still holds.
    pub fn trim(&self, bytes: u64) -> u64 {
        let cached = self.unpacked.trim(bytes);
        self.budget.lock().cached = cached;
        cached.in_use + cached.unused
    }

    /// Evicts what it must for so many more bytes in the cache.
    pub fn make_room(&self, bytes: u64) -> Result<(), Trouble> {
        let (disk, calls) = {
            let budget = self.budget.lock();
            (budget.disk, budget.usage.disk)
        };
        let fits = |held: u64| {
            io::Result::Ok(
                disk.is_none_or(|disk| held.saturating_add(bytes) <= disk) && self.free_disk()?.0 >= bytes.into(),
            )
        };
        if fits(self.trim(disk.unwrap_or(DEFAULT_CACHE_BYTES).saturating_sub(bytes.saturating_add(calls))))? {
            return Ok(());
        }
        shut_down();
        if fits(self.trim(0))? {
            return Ok(());
        }
        Err(Trouble::Lacking(format!("the job's files take {} unpacked, and there is less disk for them", size(bytes))))
    }

    /// `most` is the call's own limit of disk.
    pub fn open_account(&self, most: u64, tool: &Tool) -> Account<'_> {
        self.budget.lock().calls += 1;
        let files = tool.layers.iter().flat_map(|layer| layer.packs.iter().map(|pack| pack.size).chain([layer.bytes]));
        let fair_disk = files.fold(most, u64::saturating_sub) / 2;
        Account { site: self, most, fair_disk, is_crowded: false, usage: Usage::default() }
    }
}

/// A running call's part of the budget.
pub struct Account<'a> {
    site: &'a Site,
    most: u64,
    fair_disk: u64,
    /// Whether other files have left the call under half of the disk that it would have on an empty node.
    pub is_crowded: bool,
    usage: Usage,
}

impl Account<'_> {
    pub fn record(&mut self, usage: Usage) {
        let total = &mut self.site.budget.lock().usage;
        total.memory = total.memory - self.usage.memory + usage.memory;
        total.disk = total.disk - self.usage.disk + usage.disk;
        OWN_MEMORY.set(usage.memory);
        self.usage = usage;
    }

    /// The disk that the call may take in all: what the others leave, and at least an equal share, so that the call
    /// that passes the budget is the greedy one.
    pub fn disk_limit(&mut self) -> Result<u64, Trouble> {
        let (free, reserve) = self.site.free_disk()?;
        // Halfway into the reserve, the cause is the owner, or files that the sandbox has not counted yet.
        if free < -i128::from(reserve / 2) || (free <= 0 && self.usage.disk == 0) {
            return Err(Trouble::Lacking(format!(
                "the disk that holds {} is nearly full",
                self.site.settings.folder.display()
            )));
        }
        let on_disk = u64::try_from(free + i128::from(self.usage.disk)).unwrap_or(0).min(self.most);
        let budget = self.site.budget.lock();
        let Budget { disk: Some(disk), cached, calls, usage } = *budget else { return Ok(on_disk) };
        drop(budget);
        if cached.unused > 0 && cached.in_use + cached.unused + usage.disk > disk {
            self.site.trim(disk.saturating_sub(usage.disk));
        }
        let room = disk.saturating_sub(cached.in_use);
        let share = room.saturating_sub(usage.disk - self.usage.disk).max(room / calls);
        self.is_crowded = share < on_disk.min(self.fair_disk);
        Ok(share.min(on_disk))
    }
}

impl Drop for Account<'_> {
    fn drop(&mut self) {
        self.record(Usage::default());
        self.site.budget.lock().calls -= 1;
    }
}
