//! One simulated machine: its clock, and how it starts, crashes and is noticed.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::{JobId, PeerId};
use protocol::{Capacity, Event, Member, Native, Record, RecordKey, Token};

use super::disk::Disk;
use super::keys::identity;
use super::network::mangle;
use super::steps::{Lie, Running};
use super::transfer::Transfers;
use super::{Class, Grid, Keys};

/// A machine between one start and the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Life {
    pub index: usize,
    number: u32,
}

pub struct Machine {
    pub id: PeerId,
    pub class: Class,
    pub threads: u32,
    pub speed: f64,
    /// How much of a processor its owner leaves to a step. `speed` allows for that already.
    pub processor_percent: u8,
    /// The bytes that its steps' inputs and outputs may take together.
    pub memory: Option<u64>,
    pub native: Native,
    pub lie: Option<Lie>,
    /// How many steps a liar takes honestly first.
    pub honest_steps: u32,
    /// None while it is down.
    pub member: Option<Member>,
    pub life: Life,
    pub disk: Disk,
    pub frozen_until: Duration,
    /// It crashes when it has performed this many more actions.
    pub crash_after: Option<u32>,
    /// It crashes in the first flush after so many more.
    pub flushes_left: Option<u32>,
    /// How fast its clock runs, and how far it has jumped.
    pub clock_rate: f64,
    pub clock_offset: Duration,
    pub(super) topics: BTreeSet<JobId>,
    pub(super) alarm: Option<Duration>,
    pub(super) flushed_at: Duration,
    /// The requests that await an answer, each with the machine asked.
    pub(super) outstanding: BTreeMap<Token, usize>,
    pub transfers: Transfers,
    /// The requests that it has yet to answer. A duplicate's answer goes nowhere.
    pub(super) unanswered: BTreeMap<Token, (Life, Option<Token>)>,
    pub(super) received: Token,
    pub(super) running: BTreeMap<Token, Running>,
    /// The life of each peer that it believes to be up.
    pub peers: BTreeMap<usize, Life>,
    /// A stranger's members, or a member's strangers.
    pub(super) links: BTreeSet<usize>,
}

impl Machine {
    pub(super) fn clock(&self, now: Duration) -> Duration {
        self.clock_offset + if self.clock_rate == 1.0 { now } else { now.mul_f64(self.clock_rate) }
    }

    /// A true time at which its clock has reached this.
    pub(super) fn true_time(&self, local: Duration) -> Duration {
        local.saturating_sub(self.clock_offset).div_f64(self.clock_rate) + Duration::from_micros(1)
    }

    /// Whether it has left nothing undone or waiting.
    pub fn is_quiet(&self) -> bool {
        let idle = self.member.as_ref().is_none_or(|member| member.next_deadline().is_none());
        idle && self.unanswered.is_empty() && self.running.is_empty() && self.topics.is_empty()
    }
}

impl Grid {
    /// Adds a machine that has not started yet.
    pub fn add(&mut self, class: Class, threads: u32, speed: f64) -> usize {
        let index = self.machines.len();
        self.machines.push(Machine {
            id: identity(&mut self.rng, index, class),
            class,
            threads,
            speed,
            processor_percent: 100,
            memory: None,
            native: Native::Allowed,
            lie: None,
            honest_steps: 0,
            member: None,
            life: Life { index, number: 0 },
            disk: Disk::default(),
            frozen_until: Duration::ZERO,
            crash_after: None,
            flushes_left: None,
            clock_rate: 1.0,
            clock_offset: Duration::ZERO,
            topics: BTreeSet::new(),
            alarm: None,
            flushed_at: Duration::ZERO,
            outstanding: BTreeMap::new(),
            transfers: Transfers::default(),
            unanswered: BTreeMap::new(),
            received: 0,
            running: BTreeMap::new(),
            peers: BTreeMap::new(),
            links: BTreeSet::new(),
        });
        self.network.add();
        self.members.extend((class != Class::Stranger).then_some(index));
        index
    }

    pub fn is_up(&self, index: usize) -> bool {
        self.machines[index].member.is_some()
    }

    /// Starts a machine from what its disk holds, unless it is up.
    pub fn start(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if machine.member.is_some() {
            return;
        }
        let mut member = Member::new(machine.id, engine::VERSION, Box::new(Keys(machine.id)), self.rng.u64(..));
        let mut records = Vec::new();
        for bytes in machine.disk.records.values().map(Record::encode) {
            if self.rng.f64() < self.network.links.mangling {
                records.extend(Record::decode(&mangle(&mut self.rng, bytes)));
            } else {
                records.push(Record::decode(&bytes).expect("a record decodes as it was encoded"));
            }
        }
        member.restore(machine.clock(self.now), records, machine.disk.blobs.keys().copied().collect());
        machine.member = Some(member);
        let threads = machine.threads;
        self.perform_all(index);
        self.lend(index, threads);
        self.spread_news_of(index, Duration::ZERO);
    }

    /// Has a machine drop an ended job from memory and read it back from disk, as a node does before the job's next event.
    pub(super) fn reload(&mut self, index: usize, job: JobId) {
        let machine = &mut self.machines[index];
        let (now, disk) = (machine.clock(self.now), &machine.disk);
        // A node's store keeps the records that it could not write, which this disk does not.
        let is_written = disk.records.contains_key(&RecordKey::of_archive(job)) && !disk.has_failed_a_write;
        if let Some(member) = machine.member.as_mut().filter(|_| is_written)
            && member.unload(job)
        {
            let records = disk.records.iter().filter(|(key, _)| key.job == job).map(|(_, record)| record.clone());
            member.restore(now, records.collect(), disk.blobs.keys().copied().filter(|key| key.0 == job).collect());
            self.census.count("ended jobs read back from disk");
        }
    }

    pub fn lend(&mut self, index: usize, threads: u32) {
        let machine = &self.machines[index];
        let (is_lender, memory) = (machine.threads > 0, machine.memory.unwrap_or(u64::MAX));
        let capacity =
            Capacity { threads, own_threads: 0, is_lender, memory, disk: machine.disk.budget, native: machine.native };
        self.handle(index, Event::Capacity(capacity));
    }

    /// Ends a machine's life at once. Its peers notice within moments, or only when their pings fail.
    pub fn crash(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        if machine.member.take().is_none() {
            return;
        }
        machine.life.number += 1;
        (machine.alarm, machine.crash_after, machine.frozen_until) = (None, None, Duration::ZERO);
        machine.flushes_left = None;
        machine.topics.clear();
        machine.outstanding.clear();
        machine.transfers = Transfers::default();
        machine.unanswered.clear();
        machine.running.clear();
        machine.peers.clear();
        self.census.add("unflushed writes lost", machine.disk.lose_power(&mut self.rng));
        let silence = if self.rng.bool() { Duration::ZERO } else { Duration::from_millis(self.rng.u64(..15_000)) };
        self.spread_news_of(index, silence);
    }
}
