//! Jobs that have ended, and what a restart finds on disk.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::trust::Rights;
use model::{BlobHash, JobId, Seal};

use super::Member;
use crate::job::{Job, Saved};
use crate::record::{Kind, Remains, order_number};
use crate::status::History;
use crate::world::Awaited;
use crate::{Action, Archive, Ask, Ending, JobState, Record, RecordKey, Refusal, Reply, Signed};

pub struct Shelved {
    pub archive: Arc<Archive>,
    pub history: History,
    /// The records of the history.
    pub keys: BTreeSet<RecordKey>,
    damaged: bool,
}

impl Shelved {
    pub fn lose(&mut self, hash: BlobHash) {
        self.damaged |= self.archive.remains.as_ref().is_some_and(|remains| remains.blobs().any(|blob| blob == hash));
    }

    pub fn remains(&self) -> Result<&Remains, Refusal> {
        let remains = self.archive.remains.as_ref().ok_or(Refusal::ResultElsewhere)?;
        if self.damaged { Err(Refusal::Damaged) } else { Ok(remains) }
    }

    pub fn collected(&self) -> Result<Reply, Refusal> {
        let remains = self.remains()?;
        let buckets = remains.last.projection.state.live().cloned().collect();
        Ok(Reply::Collected { spec: remains.spec.body.clone(), state: self.archive.ending.state, buckets })
    }
}

impl Archive {
    /// Whether the submitter has started the job again since it ended.
    pub(crate) fn is_outlived_by(&self, seal: &Seal) -> bool {
        self.remains.is_none() && seal.authority.run > self.ending.run
    }
}

impl Member {
    /// Drops all that is in memory of a job that has ended, and says whether it has. See [`Self::job_of`].
    pub fn unload(&mut self, job: JobId) -> bool {
        self.shelf.remove(&job).is_some()
    }

    /// Takes up what the store holds of some jobs: of all before any event, and of one that was unloaded.
    pub fn restore(&mut self, now: Duration, mut records: Vec<Record>, blobs: Vec<(JobId, BlobHash)>) {
        self.world.now = self.world.now.max(now);
        let mut found = BTreeMap::<JobId, (Saved, Option<Arc<Archive>>)>::new();
        records.sort_by_key(Record::key);
        for record in records {
            let key = record.key();
            if let Record::Credit(credit) = record {
                self.world.credit = credit;
                continue;
            }
            let (saved, archived) = found.entry(key.job).or_default();
            saved.keys.extend((key.kind != Kind::Archive).then_some(key));
            match record {
                Record::Spec(_, spec) => saved.spec = Some(spec),
                Record::Base(_, base) => saved.base = Some(base),
                Record::Log(_, from, entries) => saved.log.push((from, entries)),
                Record::Head(seal, unsealed) => saved.head = Some((*seal, unsealed)),
                Record::Order(_, order) => saved.orders.push(order),
                Record::Checkpoint(_, checkpoint) => saved.checkpoint = Some(checkpoint),
                Record::History(_, _, steps) => saved.history.extend(steps),
                Record::Archive(archive) => *archived = Some(archive),
                Record::Credit(_) => {}
            }
        }
        for (job, hash) in blobs {
            found.entry(job).or_default().0.held.insert(hash);
        }
        for (id, (saved, archive)) in found {
            self.restore_job(id, saved, archive);
        }
        self.advance();
    }

    fn restore_job(&mut self, id: JobId, mut saved: Saved, archive: Option<Arc<Archive>>) {
        let remains = archive.as_ref().and_then(|archive| archive.remains.as_ref());
        let damaged = remains.is_some_and(|remains| !remains.blobs().all(|hash| saved.held.contains(&hash)));
        // An archive stands unless the job was resumed after it, or the crash came before its blobs were on disk.
        let superseded = archive.as_ref().is_none_or(|archive| match remains {
            Some(remains) => {
                let known = remains.last.projection.orders + remains.orders.len() as u64;
                let ordered = saved.orders.iter().any(|order| order_number(order) > known);
                damaged || (ordered && archive.ending.state != JobState::Done)
            }
            None => saved.head.as_ref().is_some_and(|(seal, _)| archive.is_outlived_by(seal)),
        });
        if let Some(remains) = remains.filter(|_| superseded && !damaged) {
            saved.complete_resumption(remains);
        }
        // In version 1 a holder of a public ticket followed the ledger too. It has nothing that the job needs.
        let own = self.world.trust.clearance(&self.world.me);
        let is_stranger = !own.trusted && own.rights == Rights::WORK;
        if let Some(job) = (superseded && !is_stranger).then(|| Job::restore(&mut self.world, &mut saved)).flatten() {
            self.jobs.insert(id, job);
            return;
        }
        match archive {
            Some(archive) => self.put_away(archive, saved.history, saved.keys, saved.held, damaged),
            None => self.erase(id, saved.keys),
        }
    }

    fn erase(&mut self, id: JobId, keys: BTreeSet<RecordKey>) {
        keys.into_iter().for_each(|key| self.world.act(Action::Erase(key)));
        self.world.act(Action::ReleaseAll(id));
        self.world.room_made += 1;
    }

    /// Drops a job that has not ended, and leaves no tombstone.
    pub(super) fn leave(&mut self, id: JobId) {
        let Some(mut job) = self.jobs.remove(&id) else { return };
        tracing::info!(job = %id, "leaving a job that has no keeper, and that its submitter does not know");
        job.abandon(&mut self.world);
        job.take_collections().into_iter().for_each(|token| self.world.reply(token, Err(Refusal::Unavailable)));
        self.erase(id, job.disk.keys);
        self.world.after(Duration::from_nanos(1));
    }

    pub(super) fn on_ending(&mut self, ending: &Signed<Ending>) {
        let Some(job) = self.jobs.get(&ending.job) else { return };
        let current = ending.run >= job.seal.authority.run;
        if current
            && ending.submitter == job.spec.submitter
            && ending.state.has_ended()
            && ending.verifies(&*self.world.trust)
        {
            if job.spec.submitter == self.world.me {
                // Its archive was damaged or lost, so the job is computed again, under a run that no tombstone stops.
                return self
                    .jobs
                    .get_mut(&ending.job)
                    .into_iter()
                    .for_each(|job| job.outlive(&mut self.world, ending.run));
            }
            let archive = Arc::new(Archive {
                ending: *ending,
                status: job.last_status(&self.world, ending.state),
                remains: None,
            });
            self.world.act(Action::Persist(Record::Archive(archive.clone())));
            self.shelve(archive);
        }
    }

    pub(super) fn shelve(&mut self, archive: Arc<Archive>) {
        let (id, state) = (archive.ending.job, archive.ending.state);
        let Some(mut job) = self.jobs.remove(&id) else { return };
        let world = &mut self.world;
        tracing::info!(job = %id, "the job has ended: {state}");
        world.act(Action::Changed { job: id, state });
        job.answer_last_commands(world);
        let seats = &job.ledger.projection().seats;
        let submitted = job.spec.submitter == world.me;
        if submitted {
            for peer in seats.keys().copied().filter(|peer| world.up.contains(peer)).collect::<Vec<_>>() {
                world.ask(id, peer, Ask::End(Box::new(archive.ending)), Awaited::Nothing);
            }
        }
        job.abandon(world);
        for (peer, contribution) in &archive.status.peers {
            world.credit.entry(*peer).or_default().add(contribution);
        }
        world.act(Action::Persist(Record::Credit(world.credit.clone())));
        world.room_made += 1;
        let collections = job.take_collections();
        self.put_away(archive, job.disk.history, job.disk.keys, job.held, false);
        for token in collections {
            self.world.reply(token, self.shelf[&id].collected());
        }
    }

    /// Shelves an archive, and gives back the space of all else that the job had on disk.
    fn put_away(
        &mut self,
        archive: Arc<Archive>,
        history: History,
        mut keys: BTreeSet<RecordKey>,
        held: BTreeSet<BlobHash>,
        damaged: bool,
    ) {
        let id = archive.ending.job;
        for key in keys.extract_if(.., |key| key.kind != Kind::History) {
            self.world.act(Action::Erase(key));
        }
        self.shelf.insert(id, Shelved { archive, history, keys, damaged });
        if !held.is_empty() {
            self.release_strays(id, held.into_iter().collect());
        }
    }

    /// Releases blobs of a job that is not under way, unless its archive needs them.
    pub(super) fn release_strays(&mut self, job: JobId, mut blobs: Vec<BlobHash>) {
        if self.attachment.tasks.spec(job).is_some() {
            // They go with the rest, once this machine has no more tasks of the job.
            return;
        }
        let Some(remains) = self.shelf.get(&job).and_then(|shelved| shelved.archive.remains.as_ref()) else {
            return self.world.act(Action::ReleaseAll(job));
        };
        let needed: BTreeSet<_> = remains.blobs().collect();
        blobs.retain(|hash| !needed.contains(hash));
        if !blobs.is_empty() {
            self.world.act(Action::Release { job, blobs });
        }
    }

    /// Takes a resumed job off the shelf. Its work will be counted when it ends again.
    pub(super) fn unshelve(&mut self, id: JobId) -> Option<Shelved> {
        let shelved = self.shelf.remove(&id)?;
        for (peer, counted) in &shelved.archive.status.peers {
            self.world.credit.entry(*peer).or_default().subtract(counted);
        }
        Some(shelved)
    }

    /// Keeps only the tombstone, which sleepers may still need.
    pub(super) fn forget(&mut self, id: JobId) {
        let Some(shelved) = self.shelf.get_mut(&id) else { return };
        shelved.archive = Arc::new(Archive { remains: None, ..(*shelved.archive).clone() });
        shelved.history.clear();
        self.world.act(Action::Persist(Record::Archive(shelved.archive.clone())));
        let keys = std::mem::take(&mut shelved.keys);
        self.erase(id, keys);
    }
}
