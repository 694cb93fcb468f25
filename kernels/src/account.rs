//! What one call has used, and the reasons for which the host ends it.

use std::time::{Duration, Instant};

use model::Cut;
use wasmtime::ResourceLimiter;

use crate::{Limits, Meter, Poll};

/// About as many instructions take as long as one unit of the engine's work.
const INSTRUCTIONS_PER_WORK: u64 = 32;
const MAX_TABLE_ELEMENTS: usize = 1 << 20;
/// A call reports far more often than this, so a longer gap is a stopped process, and is not held against the call.
const LONGEST_GAP: Duration = Duration::from_secs(1);

// Wasmtime's stores hold no borrowed data, so host functions find the caller's meter here.
scoped_tls_hkt::scoped_thread_local!(pub(crate) static mut METER: for<'a> &'a mut (dyn Meter + 'a));

/// Why the host ends a call.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{self:?}")]
pub(crate) enum Stop {
    Exit(u32),
    Limit(String),
    /// A limit on what it writes.
    OutputLimit(String),
    Cut(Cut),
    Abandoned,
    OutOfMemory,
    Host(String),
}

/// An amount, as in "4096 MiB of memory".
pub(crate) fn mebibytes(bytes: u64, what: &str) -> String {
    format!("{} MiB of {what}", (bytes as f64 * 1000.0 / f64::from(1 << 20)).round() / 1000.0)
}

impl Stop {
    pub fn too_much_output(bytes: u64, what: &str) -> Self {
        Stop::OutputLimit(mebibytes(bytes, what))
    }
}

impl From<std::io::Error> for Stop {
    fn from(error: std::io::Error) -> Self {
        Stop::Host(format!("a kernel's files: {error}"))
    }
}

/// What may cut a call short, besides its own limits.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bounds {
    /// Where an earlier run of the call was cut, and so where this one must be.
    pub recorded: Option<Cut>,
    /// `Duration::MAX` only has the time measured.
    pub timeout: Option<Duration>,
    /// Whether outgrowing this machine fails the call, instead of being the machine's trouble.
    pub last_resort: bool,
    pub disk_cap: Option<u64>,
}

pub(crate) struct Account {
    limits: Limits,
    bounds: Bounds,
    pub instructions: u64,
    /// Without the time spent in the meter, which is where the host pauses a call.
    pub elapsed: Duration,
    running_since: Option<Instant>,
    memory_bytes: u64,
    table_elements: usize,
}

impl Account {
    pub fn new(limits: Limits, bounds: Bounds) -> Self {
        let running_since = bounds.timeout.map(|_| Instant::now());
        Self {
            limits,
            bounds,
            instructions: 0,
            elapsed: Duration::ZERO,
            running_since,
            memory_bytes: 0,
            table_elements: 0,
        }
    }

    /// Counts instructions, and lets the host pause or abandon the call.
    pub fn report(&mut self, instructions: u64) -> Result<(), Stop> {
        let before = self.instructions / INSTRUCTIONS_PER_WORK;
        self.instructions = self.instructions.saturating_add(instructions);
        self.elapsed += self.running_since.map_or(Duration::ZERO, |since| since.elapsed().min(LONGEST_GAP));
        let poll = METER.with(|meter| meter.spend(self.instructions / INSTRUCTIONS_PER_WORK - before));
        self.running_since = self.running_since.map(|_| Instant::now());
        if poll == Poll::Abandon { Err(Stop::Abandoned) } else { Ok(()) }
    }

    /// Reports instructions of a call that wants to go on, and ends it if it has run too long.
    pub fn spend(&mut self, instructions: u64) -> Result<(), Stop> {
        self.report(instructions)?;
        if self.instructions > self.limits.instructions {
            return Err(Stop::Limit(format!("{} instructions", self.limits.instructions)));
        }
        let is_late = self.bounds.timeout.is_some_and(|timeout| self.elapsed >= timeout);
        if is_late || matches!(self.bounds.recorded, Some(Cut::Time(at)) if self.instructions >= at) {
            return Err(Stop::Cut(Cut::Time(self.instructions)));
        }
        Ok(())
    }

    /// Whether this machine lends the kernel's memory, and so many bytes more in memory and on disk for its files.
    pub fn check_room(&self, in_memory: u64, on_disk: u64) -> Result<(), Stop> {
        let Bounds { recorded, last_resort, disk_cap, .. } = self.bounds;
        let (in_memory, memory_cap) = (self.memory_bytes + in_memory, METER.with(|meter| meter.memory_cap()) as u64);
        Err(match (recorded, disk_cap.filter(|cap| on_disk > *cap)) {
            (Some(cut @ Cut::Memory(cap)), _) if in_memory > cap => Stop::Cut(cut),
            (Some(cut @ Cut::Disk(cap)), _) if on_disk > cap => Stop::Cut(cut),
            _ if in_memory > memory_cap && last_resort => Stop::Cut(Cut::Memory(memory_cap)),
            _ if in_memory > memory_cap => Stop::OutOfMemory,
            (_, Some(cap)) if last_resort => Stop::Cut(Cut::Disk(cap)),
            (_, Some(cap)) => Stop::Host(format!("a call needs more than the {} that is free", mebibytes(cap, "disk"))),
            _ => return Ok(()),
        })
    }
}

/// Growth past a limit ends the call. Were it only refused, a kernel that checks nothing would go on with wrong data.
impl ResourceLimiter for Account {
    /// Wasmtime also asks here for the heap in which exceptions live.
    fn memory_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if desired as u64 > self.limits.memory_bytes {
            return Err(Stop::Limit(mebibytes(self.limits.memory_bytes, "memory")).into());
        }
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.memory_bytes += (desired - current) as u64;
        self.check_room(0, 0)?;
        Ok(true)
    }

    fn memory_grow_failed(&mut self, _: wasmtime::Error) -> wasmtime::Result<()> {
        Err(Stop::OutOfMemory.into())
    }

    fn table_growing(&mut self, current: usize, desired: usize, maximum: Option<usize>) -> wasmtime::Result<bool> {
        if maximum.is_some_and(|maximum| desired > maximum) {
            return Ok(false);
        }
        self.table_elements = self.table_elements.saturating_add(desired - current);
        if self.table_elements > MAX_TABLE_ELEMENTS {
            return Err(Stop::Limit(format!("{MAX_TABLE_ELEMENTS} table elements")).into());
        }
        Ok(true)
    }
}
