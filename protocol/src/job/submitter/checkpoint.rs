//! The states that the submitter holds in full: checkpoints to go back to, and the last one.

use std::sync::Arc;
use std::time::Duration;

use model::{Authority, BucketId, Meta};

use super::{CHECKPOINT_INTERVAL, injected};
use crate::job::Job;
use crate::job::fetch::{LONGEST_BACKOFF, Progress};
use crate::pace::{ANSWER, RETRY, seconds};
use crate::world::World;
use crate::{
    Action, Archive, Ending, JobState, Record, Refusal, Remains, Response, Signed, Snapshot, Statement, Token,
};

/// How long a bucket stays lost, with nothing that says how to make it, before the job goes back to the checkpoint.
const LOST_PATIENCE: Duration = seconds(15);

/// Since when, and until when, buckets have been reported lost, and the job's steps at the last report.
#[derive(Clone, Copy, Debug)]
pub struct Loss {
    since: Duration,
    until: Duration,
    steps: u64,
}

/// A state that is being brought here in full, as the next checkpoint or the last.
#[derive(Debug)]
pub struct Gathering {
    pub snapshot: Arc<Snapshot>,
    missing: Vec<Meta>,
    since: Duration,
    last: bool,
    flush: Option<(Token, Flushing)>,
}

#[derive(Debug)]
enum Flushing {
    /// A checkpoint's record replaces the old one's only once its blobs are durable.
    Blobs,
    Checkpoint,
    Archive(Arc<Archive>),
}

impl Job {
    /// Goes on as keeper, from a checkpoint or else from the head of the chain here.
    pub(in crate::job) fn start_next_run(&mut self, world: &mut World, from: Option<Arc<Snapshot>>) {
        self.ledger.retain_unsealed(|_| false);
        if let Some(checkpoint) = from {
            self.ledger.switch(world.now, checkpoint, &[], |_| false);
            self.disk.write_again();
        }
        if let Some(submitter) = &mut self.submitter {
            (submitter.next, submitter.lost) = (None, None);
        }
        let authority = self.seal.authority;
        self.take_over(world, Authority { run: authority.run.saturating_add(1), ..authority });
        self.save_now(world);
    }

    /// Goes on under a later run than one that ended.
    pub fn outlive(&mut self, world: &mut World, run: u32) {
        // A resumption that is on its way to disk will do that.
        if self.submitter.as_ref().is_some_and(|submitter| submitter.unflushed.is_empty()) {
            self.seal.body.authority.run = run;
            self.start_next_run(world, None);
        }
    }

    pub(in crate::job) fn serve_lost(&mut self, world: &mut World, run: u32, bucket: BucketId) -> Response {
        if self.meta(bucket).is_some_and(|meta| self.held.contains(&meta.hash)) {
            return Response::Held(vec![bucket]);
        }
        if run == self.run() {
            self.note_lost(world);
        }
        Response::Held(Vec::new())
    }

    pub(in crate::job) fn note_lost(&mut self, world: &mut World) {
        let steps = self.ledger.projection().state.tally().steps;
        let Some(submitter) = &mut self.submitter else { return };
        // Members ask ever more seldom while a job stands still, so their reports then lie far apart.
        let is_recent = |loss: &Loss| {
            world.now < loss.until + if loss.steps == steps { LONGEST_BACKOFF * 4 } else { LOST_PATIENCE }
        };
        let since = submitter.lost.filter(is_recent).map_or(world.now, |loss| loss.since);
        submitter.lost = Some(Loss { since, until: world.now, steps });
        if world.now < since + LOST_PATIENCE {
            return;
        }
        submitter.lost = None;
        let accepted = submitter.checkpoint.is_some();
        let ways_back = submitter.checkpoint.clone().into_iter().chain(Snapshot::first(&self.spec).ok().map(Arc::new));
        let whole = |snapshot: &Arc<Snapshot>| {
            let later =
                self.submitter.iter().flat_map(|submitter| submitter.orders.range(snapshot.projection.orders + 1..));
            let complete = later.clone().count() as u64 + snapshot.projection.orders + 1 >= self.next_order();
            complete
                && self.has_package()
                && self.holds_all(&snapshot.projection.state)
                && later.flat_map(|(_, order)| injected(order)).all(|hash| self.held.contains(&hash))
        };
        match ways_back.into_iter().find(whole) {
            Some(snapshot) => {
                tracing::warn!(job = %self.id, "a bucket cannot be made again; going back to the checkpoint");
                self.start_next_run(world, Some(snapshot));
            }
            None if !accepted || self.is_cancelled() => {
                // Its submitter was never told that the job was taken, or has given up on it.
                tracing::warn!(job = %self.id, "dropping a job whose data no member has");
                self.ended = Some(self.bare_archive(world));
            }
            None => {
                tracing::error!(job = %self.id, "a bucket is lost and the checkpoint is damaged; waiting for a member with a copy")
            }
        }
    }

    /// Ends the job without its last state, which may never fit the disk, for a user who wants to forget it.
    pub fn give_up(&mut self, world: &mut World) -> Result<Arc<Archive>, Refusal> {
        let has_stopped = self.is_cancelled() || self.is_resting() || self.lacks_room();
        if self.submitter.is_some() && has_stopped { Ok(self.bare_archive(world)) } else { Err(Refusal::Running) }
    }

    /// Writes the tombstone of a job of which nothing is kept.
    fn bare_archive(&mut self, world: &mut World) -> Arc<Archive> {
        let snapshot = Arc::new(self.ledger.snapshot().clone());
        let archive = Arc::new(Archive { remains: None, ..self.archive(world, snapshot, JobState::Cancelled) });
        world.act(Action::Persist(Record::Archive(archive.clone())));
        archive
    }

    /// Fetches what a checkpoint lacks. Returns None if the checkpoint is not worth waiting for: it does not fit, or the
    /// job has spent one of its buckets and no copy is left.
    fn gather_checkpoint(&mut self, world: &mut World, missing: &mut Vec<Meta>) -> Option<bool> {
        let mut is_futile = false;
        let left = self.work_through(missing, |job, meta| {
            let is_live = job.ledger.view().get(meta.id).is_some();
            let progress = if is_live { job.obtain(world, meta) } else { job.fetch_copy(world, meta) };
            is_futile |= job.fetcher.has_no_room_for(&meta.hash) || (!is_live && matches!(progress, Progress::Missing));
            progress
        });
        (!is_futile).then_some(left.is_none())
    }

    pub(super) fn gather_state(&mut self, world: &mut World) {
        let (resting, head) = (self.is_resting(), self.ledger.snapshot());
        let Some(submitter) = &mut self.submitter else { return };
        let stale = |next: &mut Gathering| {
            next.flush.is_none() && (next.last != resting || !self.ledger.contains(next.snapshot.position))
        };
        submitter.next.take_if(stale);
        let progress = |snapshot: &Snapshot| (snapshot.projection.state.tally().steps, snapshot.projection.orders);
        let behind = submitter.checkpoint.as_deref().map_or((0, 0), progress) != progress(head);
        // Receipts in doubt may be struck, which takes the log and the buckets from before them.
        let wanted = || behind && head.projection.checks.doubted.is_empty() && !self.seal.authority.last;
        if submitter.next.is_none() && (resting || (wanted() && world.due(submitter.checkpoint_at))) {
            let missing = head.projection.state.live().cloned().collect();
            submitter.next = Some(Gathering {
                snapshot: Arc::new(head.clone()),
                missing,
                since: world.now,
                last: resting,
                flush: None,
            });
        }
        let Some(mut next) = submitter.next.take_if(|next| next.flush.is_none()) else { return };
        let run = self.run();
        let gathered = match next.last {
            _ if !world.due(next.since) => Some(false),
            true => Some(self.obtain_all(world, &mut next.missing)),
            false => self.gather_checkpoint(world, &mut next.missing),
        };
        let has_package = self.obtain_package(world);
        if self.run() != run {
            return;
        }
        let Some(whole) = gathered.map(|gathered| gathered && has_package) else {
            let wait = CHECKPOINT_INTERVAL.max(world.now.saturating_sub(next.since) * 5);
            self.submitter.iter_mut().for_each(|submitter| submitter.checkpoint_at = world.after(wait));
            return self.disk.sweep_now();
        };
        if whole && !self.holds_all(&next.snapshot.projection.state) {
            next.missing = next.snapshot.projection.state.live().cloned().collect();
            world.after(RETRY);
        } else if whole {
            let state = next.last.then(|| next.snapshot.projection.outcome().unwrap_or(JobState::Cancelled));
            let archive = state.map(|state| Arc::new(self.archive(world, next.snapshot.clone(), state)));
            if let Some(archive) = &archive {
                self.record_history(world, self.ledger.entries_after(0).cloned().collect());
                world.act(Action::Persist(Record::Archive(archive.clone())));
            }
            next.flush = Some((world.flush(self.id), archive.map_or(Flushing::Blobs, Flushing::Archive)));
        }
        if let Some(submitter) = &mut self.submitter {
            submitter.next = Some(next);
        }
    }

    fn archive(&mut self, world: &mut World, last: Arc<Snapshot>, state: JobState) -> Archive {
        let ending = Ending { job: self.id, submitter: world.me, run: self.run(), state };
        let orders = self.orders_to_offer().cloned().collect();
        let remains = Remains { spec: self.spec.clone(), seal: self.seal, last, orders };
        Archive {
            ending: Signed::new(ending, &*world.trust),
            status: self.last_status(world, state),
            remains: Some(remains),
        }
    }

    pub(super) fn state_flushed(&mut self, world: &mut World, token: Token, durable: bool) {
        let interval = CHECKPOINT_INTERVAL.max(self.longest_step() * 2);
        let Some(submitter) = &mut self.submitter else { return };
        let Some(next) = &mut submitter.next else { return };
        let Some((_, flushing)) = next.flush.take_if(|(flush, _)| *flush == token) else { return };
        let snapshot = next.snapshot.clone();
        match flushing {
            _ if !durable => {
                tracing::warn!(job = %self.id, "could not write the job's state to disk; trying again");
                next.since = world.after(ANSWER);
            }
            Flushing::Blobs => {
                let record = Record::Checkpoint(self.id, snapshot);
                self.disk.keys.insert(record.key());
                world.act(Action::Persist(record));
                next.flush = Some((world.flush(self.id), Flushing::Checkpoint));
            }
            Flushing::Checkpoint => {
                // Checkpoints take a sixth of the submitter's link at most.
                submitter.checkpoint_at = world.after(interval.max(world.now.saturating_sub(next.since) * 5));
                (submitter.next, submitter.checkpoint) = (None, Some(snapshot.clone()));
                self.state_that(world, Statement::Checkpoint(snapshot.position));
            }
            Flushing::Archive(archive) => {
                // An order that came meanwhile is not in the archive, so the state is gathered again with it.
                let late = submitter.orders.range(snapshot.projection.orders + 1..).count()
                    + submitter.unflushed.len()
                    + submitter.queued.len();
                let complete = archive.remains.as_ref().is_some_and(|remains| remains.orders.len() == late);
                submitter.next = None;
                self.ended = (complete || archive.ending.state == JobState::Done).then_some(archive);
            }
        }
    }
}
