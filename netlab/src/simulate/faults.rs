//! What goes wrong, and how it is put right when the faults stop.

use std::time::Duration;

use protocol::Event;

use super::grid::{Class, Grid};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Crash,
    /// A crash in the midst of the actions that follow an event.
    CrashSoon,
    /// A crash with writes waiting for a flush.
    CrashAtFlush,
    Blackout,
    LostDisk,
    DamagedBlob,
    FullDisk,
    Freeze,
    ClockJump,
    Split,
    OneWay,
    Stop,
    Pause,
}

/// What undoes a fault.
#[derive(Clone, Debug)]
pub enum Repair {
    Start(usize),
    FreeSpace(usize),
    Unpause(usize),
    Mend(Vec<(usize, usize)>),
}

impl Fault {
    pub const ALL: [Self; 13] = [
        Self::Crash,
        Self::CrashSoon,
        Self::CrashAtFlush,
        Self::Blackout,
        Self::LostDisk,
        Self::DamagedBlob,
        Self::FullDisk,
        Self::Freeze,
        Self::ClockJump,
        Self::Split,
        Self::OneWay,
        Self::Stop,
        Self::Pause,
    ];

    /// Strikes a machine at random. No promise covers the loss of a submitter's disk.
    pub fn strike(self, grid: &mut Grid, lasting: Duration) -> Vec<Repair> {
        // The submitter flushes most, and has the most to lose.
        let index =
            if self == Self::CrashAtFlush && grid.rng.bool() { 0 } else { grid.rng.usize(..grid.machines.len()) };
        let submits = grid.machines[index].class == Class::Submitter;
        if !grid.is_up(index) || (submits && matches!(self, Self::LostDisk | Self::DamagedBlob)) {
            return Vec::new();
        }
        let machine = &mut grid.machines[index];
        let (name, repairs) = match self {
            Self::Crash => {
                grid.crash(index);
                ("crashes", vec![Repair::Start(index)])
            }
            Self::CrashSoon => {
                machine.crash_after = Some(grid.rng.u32(..30));
                return Vec::new();
            }
            Self::CrashAtFlush => {
                machine.flushes_left = Some(grid.rng.u32(..2));
                return Vec::new();
            }
            Self::Blackout => {
                (0..grid.machines.len()).for_each(|index| grid.crash(index));
                ("blackouts", (0..grid.machines.len()).map(Repair::Start).collect())
            }
            Self::LostDisk => {
                grid.crash(index);
                let budget = std::mem::take(&mut grid.machines[index].disk).budget;
                grid.machines[index].disk.budget = budget;
                ("disks lost", vec![Repair::Start(index)])
            }
            Self::DamagedBlob => {
                let hashes = machine.disk.blobs.keys().map(|&(_, hash)| hash).filter(|_| grid.rng.bool());
                machine.disk.damaged = hashes.collect();
                grid.census.add("blobs damaged", machine.disk.damaged.len() as u64);
                return Vec::new();
            }
            Self::FullDisk => {
                machine.disk.full = true;
                grid.handle(index, Event::DiskLow);
                ("disks full", vec![Repair::FreeSpace(index)])
            }
            Self::Freeze => {
                machine.frozen_until = grid.now + lasting;
                ("freezes", Vec::new())
            }
            Self::ClockJump => {
                machine.clock_offset += lasting * 5;
                ("clock jumps", Vec::new())
            }
            Self::Split | Self::OneWay => return self.partition(grid, index),
            Self::Stop => {
                grid.handle(index, Event::Stop);
                ("graceful stops", Vec::new())
            }
            Self::Pause => {
                grid.lend(index, 0);
                ("pauses", vec![Repair::Unpause(index)])
            }
        };
        grid.census.count(name);
        tracing::debug!("{:.3}: {self:?} at #{index} for {lasting:?}", grid.now.as_secs_f64());
        repairs
    }

    fn partition(self, grid: &mut Grid, index: usize) -> Vec<Repair> {
        let alone = grid.rng.bool();
        let (inside, outside): (Vec<_>, Vec<_>) =
            (0..grid.machines.len()).partition(|&other| other == index || (!alone && grid.rng.bool()));
        let pairs = inside.iter().flat_map(|&a| outside.iter().map(move |&b| (a, b)));
        let cuts: Vec<_> = match self {
            Self::Split => pairs.flat_map(|(a, b)| [(a, b), (b, a)]).collect(),
            _ if grid.rng.bool() => pairs.collect(),
            _ => pairs.map(|(a, b)| (b, a)).collect(),
        };
        grid.census
            .add(if self == Self::Split { "partitions" } else { "one-way partitions" }, (!cuts.is_empty()).into());
        tracing::debug!("{:.3}: {self:?} cuts {cuts:?}", grid.now.as_secs_f64());
        grid.network.cuts.extend(&cuts);
        for &index in &inside {
            let unnoticed = Duration::from_millis(grid.rng.u64(..20_000));
            grid.spread_news_of(index, unnoticed);
        }
        vec![Repair::Mend(cuts)]
    }
}

impl Repair {
    pub fn make(&self, grid: &mut Grid) {
        tracing::debug!("{:.3}: {self:?}", grid.now.as_secs_f64());
        match *self {
            Self::Start(index) => grid.start(index),
            Self::FreeSpace(index) => grid.machines[index].disk.full = false,
            Self::Unpause(index) => grid.lend(index, grid.machines[index].threads),
            Self::Mend(ref cuts) => {
                grid.network.cuts.retain(|cut| !cuts.contains(cut));
                let mut ends: Vec<_> = cuts.iter().map(|&(from, _)| from).collect();
                ends.dedup();
                ends.into_iter().for_each(|index| grid.spread_news_of(index, Duration::ZERO));
            }
        }
    }
}
