//! Keeping a job on disk, bringing it back, and giving space back.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use model::{Authority, BlobHash, JobSpec, Position, Seal};

use super::Job;
use crate::pace::{HEARTBEAT, seconds};
use crate::record::{Kind, Remains};
use crate::status::History;
use crate::world::World;
use crate::{Action, Entry, Record, RecordKey, Signed, Snapshot};

const SWEEP_INTERVAL: Duration = seconds(5);
/// How much longer a follower takes to write what it has only heard of, which it could pull again after a crash.
const HEARSAY_DELAY: Duration = seconds(4);
/// Spent buckets are kept, to save making them again, up to this size.
const SPENT_BYTES: u64 = 512 << 20;
const MOST_HISTORY: usize = 200_000;

#[derive(Debug, Default)]
pub struct Disk {
    /// Every record of the job that may be on disk.
    pub keys: BTreeSet<RecordKey>,
    /// The steps that have left the log, at the submitter.
    pub history: History,
    /// The base and the head on disk. None if everything is to be written.
    written: Option<(Position, Position)>,
    head: Option<(Authority, usize)>,
    save_at: Duration,
    sweep_at: Duration,
    swept: (u64, usize),
    tight: bool,
    /// Blobs have been stored since the last flush that was made for them.
    pub unflushed: bool,
}

impl Disk {
    pub fn new(now: Duration) -> Self {
        // A job that is over in a moment is never written by its workers.
        Self { save_at: now + HEARTBEAT / 2, sweep_at: now + SWEEP_INTERVAL, ..Self::default() }
    }

    pub fn write_again(&mut self) {
        (self.written, self.head) = (None, None);
    }

    pub fn sweep_now(&mut self) {
        (self.sweep_at, self.swept) = (Duration::ZERO, Default::default());
    }

    /// Has the next sweep, which comes at once, keep no spent bucket.
    pub fn drop_spent(&mut self) {
        self.tight = true;
        self.sweep_now();
    }
}

/// The records of one job that a restart found.
#[derive(Debug, Default)]
pub struct Saved {
    pub spec: Option<Signed<Arc<JobSpec>>>,
    pub base: Option<Arc<Snapshot>>,
    pub log: Vec<(Position, Vec<Arc<Entry>>)>,
    pub head: Option<(Signed<Seal>, Vec<Arc<Entry>>)>,
    pub orders: Vec<Arc<Entry>>,
    pub checkpoint: Option<Arc<Snapshot>>,
    pub history: History,
    pub keys: BTreeSet<RecordKey>,
    pub held: BTreeSet<BlobHash>,
}

impl Saved {
    /// A crash may keep only some of the records that a resumption writes, beside some from before the job ended. The
    /// earlier states' blobs are gone by then, so whatever is missing comes from the archive.
    pub fn complete_resumption(&mut self, remains: &Remains) {
        if self.head.as_ref().is_none_or(|(seal, _)| seal.authority.run <= remains.seal.authority.run) {
            (self.base, self.checkpoint, self.head) = (None, None, Some((remains.seal, Vec::new())));
            self.log.clear();
        }
        self.spec.get_or_insert_with(|| remains.spec.clone());
        self.base.get_or_insert_with(|| remains.last.clone());
        self.checkpoint.get_or_insert_with(|| remains.last.clone());
        self.orders.extend(remains.orders.iter().cloned());
    }
}

impl Job {
    /// Whatever is missing, what is left is an earlier place on a chain, from which the job can go on.
    pub fn restore(world: &mut World, saved: &mut Saved) -> Option<Self> {
        let spec = saved.spec.clone()?;
        let base = saved.base.take().or_else(|| Snapshot::first(&spec).ok().map(Arc::new))?;
        let (seal, unsealed) = saved.head.take().unwrap_or_else(|| {
            let authority = Authority { keeper: spec.submitter, ..Authority::default() };
            (Signed::new(Seal { job: spec.id(), authority, ..Seal::default() }, &*world.trust), Vec::new())
        });
        let mut job = Self::new(world, spec, seal, base);
        for (from, entries) in &saved.log {
            job.extend_chain(world, *from, &entries.iter().cloned().map(crate::Link::Whole).collect::<Vec<_>>());
        }
        for entry in &unsealed {
            job.ledger.hear(world.now, entry);
        }
        job.role.if_following(|follower| follower.on_restart(world.now, job.ledger.head() != seal.head));
        job.restore_submitter(saved.checkpoint.take(), std::mem::take(&mut saved.orders));
        job.held = std::mem::take(&mut saved.held);
        job.disk.keys = std::mem::take(&mut saved.keys);
        job.disk.history = std::mem::take(&mut saved.history);
        Some(job)
    }

    pub(super) fn persist(&mut self, world: &mut World, record: Record) {
        self.disk.keys.insert(record.key());
        world.act(Action::Persist(record));
    }

    pub(super) fn save(&mut self, world: &mut World) {
        let pruned = self.ledger.prune(self.ledger.projection().checkpoints[0]);
        self.record_history(world, pruned);
        let chain = (self.ledger.base().position, self.ledger.head());
        let has_own_news = self.disk.unflushed || self.disk.head != Some(self.head_mark(world));
        let changed = has_own_news || self.disk.written != Some(chain);
        let is_hearsay = !has_own_news && !self.role.is_keeper() && self.submitter.is_none();
        let save_at = self.disk.save_at + if is_hearsay { HEARSAY_DELAY } else { Duration::ZERO };
        if changed
            && (world.stopping
                || self.seal.authority.last && self.submitter.is_none() && !world.is_reachable(&self.spec.submitter)
                || world.due(save_at))
        {
            self.save_now(world);
            // A copy is worth little if a power cut takes it.
            if std::mem::take(&mut self.disk.unflushed) {
                world.flush(self.id);
            }
        }
        if self.disk.swept != (self.ledger.revision(), self.held.len()) && world.due(self.disk.sweep_at) {
            self.sweep(world);
        }
    }

    fn own_unsealed<'a>(&'a self, world: &'a World) -> impl Iterator<Item = &'a Arc<Entry>> {
        let own = self.ledger.pending().iter().filter(|pending| !pending.acknowledged && pending.maker == world.me);
        own.map(|pending| &pending.entry)
    }

    fn head_mark(&self, world: &World) -> (Authority, usize) {
        (self.seal.authority, self.own_unsealed(world).count())
    }

    pub(super) fn save_now(&mut self, world: &mut World) {
        self.seal_now(world);
        self.disk.save_at = world.now + HEARTBEAT;
        let (base, head) = (self.ledger.base().clone(), self.ledger.head());
        let written = self.disk.written.replace((base.position, head)).filter(|&(_, head)| self.ledger.contains(head));
        if written.is_none() {
            self.persist(world, Record::Spec(self.id, self.spec.clone()));
        }
        if written.is_none_or(|(position, _)| position != base.position) {
            let base_key = Record::Base(self.id, base.clone()).key();
            if base.position.length > 0 || self.disk.keys.contains(&base_key) {
                self.persist(world, Record::Base(self.id, base.clone()));
            }
            // The stretch in which the base lies is still needed.
            let stretches: Vec<_> = self.disk.keys.iter().filter(|key| key.kind == Kind::Log).copied().collect();
            let needed = stretches.partition_point(|key| key.number <= base.position.length).saturating_sub(1);
            for key in &stretches[..if written.is_some() { needed } else { stretches.len() }] {
                self.disk.keys.remove(key);
                world.act(Action::Erase(*key));
            }
        }
        let from = written.map_or(base.position, |(_, head)| head);
        if from != head {
            self.persist(world, Record::Log(self.id, from, self.ledger.entries_after(from.length).cloned().collect()));
        }
        self.disk.head = Some(self.head_mark(world));
        self.persist(world, Record::Head(Box::new(self.seal), self.own_unsealed(world).cloned().collect()));
    }

    /// Adds the last entries before the base, or all those after it, to the submitter's history.
    pub(super) fn record_history(&mut self, world: &mut World, entries: Vec<Arc<Entry>>) {
        if self.submitter.is_none() || entries.is_empty() {
            return;
        }
        let (first, known) = (self.disk.history.len(), self.recorded_receipts());
        let steps = entries
            .iter()
            .filter_map(|entry| super::report::step_record(entry))
            .filter(|step| !known.contains(&step.receipt));
        let steps: Vec<_> = steps.take(MOST_HISTORY.saturating_sub(first)).collect();
        if !steps.is_empty() {
            self.disk.history.extend(steps.iter().cloned());
            self.persist(world, Record::History(self.id, first as u64, steps));
        }
    }

    pub(super) fn recorded_receipts(&self) -> BTreeSet<model::ReceiptId> {
        self.disk.history.iter().map(|step| step.receipt).collect()
    }

    /// Releases the blobs that nothing can need any more.
    fn sweep(&mut self, world: &mut World) {
        self.disk.sweep_at = world.now + SWEEP_INTERVAL.max(self.longest_step());
        let mut spare: HashSet<_, foldhash::fast::RandomState> = self.held.iter().copied().collect();
        let lodged = std::mem::take(&mut self.room.lodged);
        let live = self.ledger.view().live().chain(self.ledger.projection().state.live());
        let live = live.filter(|meta| !lodged.contains(&meta.hash));
        let in_use = live.chain(self.steps.pinned()).chain(self.copies.pinned()).map(|meta| meta.hash);
        for hash in in_use
            .chain(self.delegation.pinned())
            .chain(self.fetcher.pinned())
            .chain(self.spec.package.iter().map(|blob| blob.hash))
            .chain(self.entrusted())
        {
            spare.remove(&hash);
        }
        // While anything is being made again, a spent bucket may be a step on the way.
        let rebuilding = self.fetcher.wanted().next().is_some();
        let mut room = if std::mem::take(&mut self.disk.tight) || !lodged.is_empty() {
            0
        } else if rebuilding {
            u64::MAX
        } else {
            SPENT_BYTES
        };
        let entries = self.ledger.entries_after(0).chain(self.ledger.pending().iter().map(|pending| &pending.entry));
        let made: Vec<_> = entries.filter_map(|entry| entry.receipt()).flat_map(|(_, receipt)| &receipt.made).collect();
        let base = self.ledger.base().projection.state.live().map(|meta| &meta.description);
        for bucket in made.into_iter().rev().map(|made| &made.description).chain(base) {
            if bucket.size() <= room && spare.remove(&bucket.hash) {
                room -= bucket.size();
            }
        }
        let blobs: Vec<_> = self.held.extract_if(.., |hash| spare.contains(hash)).collect();
        self.disk.swept = (self.ledger.revision(), self.held.len());
        if !blobs.is_empty() {
            world.act(Action::Release { job: self.id, blobs });
        }
    }
}
