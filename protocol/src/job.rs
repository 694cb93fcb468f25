//! One member's part in one job.
//!
//! Events only note what happened. [`Job::advance`] then has each part compare what is with what should be, and act on
//! the difference, so a lost message or a crash needs no recovery of its own.

mod audit;
mod choose;
mod claims;
mod copies;
mod delegate;
mod fetch;
mod fitness;
mod follow;
mod keep;
mod memory;
mod oversight;
mod report;
mod role;
mod room;
mod save;
mod seating;
mod steps;
mod submitter;
mod workforce;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::{Blob, BlobHash, JobId, JobSpec, Meta, PeerId, Seal, State};

use crate::capture::{self, Capture, Standing};
use crate::ledger::Ledger;
use crate::pace::{self, millis};
use crate::world::{Awaited, World};
use crate::{Action, Archive, Ask, Entry, Gossip, JobState, Response, Signed, Snapshot, Statement, Token};
pub use audit::checked_share;
use follow::Follower;
use role::Role;
pub use room::is_disk_low;
pub use save::Saved;

pub struct Job {
    pub id: JobId,
    pub spec: Signed<Arc<JobSpec>>,
    /// The best seal known. The ledger may lag behind it, or be ahead of it at the keeper.
    pub seal: Signed<Seal>,
    /// When that seal was made or heard.
    sealed_at: Duration,
    pub ledger: Ledger,
    /// The blobs that the host has for this job.
    pub held: BTreeSet<BlobHash>,
    pub disk: save::Disk,
    /// Set once the submitter has the last state on disk.
    pub ended: Option<Arc<Archive>>,
    /// The state that the host was last told of.
    pub reported: Option<JobState>,
    /// The next deadline of an open job that waits for molecules, and has no step here.
    pub rests_until: Option<Duration>,
    role: Role,
    submitter: Option<submitter::Submitter>,
    fetcher: fetch::Fetcher,
    copies: copies::Copies,
    claims: claims::Claims,
    chooser: choose::Chooser,
    steps: steps::Steps,
    workforce: workforce::Workforce,
    delegation: delegate::Delegation,
    fitness: fitness::Fitness,
    memory: memory::Memory,
    room: room::Room,
    auditor: audit::Auditor,
    capture: Capture,
    cancellations: Vec<oversight::Cancellation>,
}

impl Job {
    pub fn new(world: &mut World, spec: Signed<Arc<JobSpec>>, seal: Signed<Seal>, base: Arc<Snapshot>) -> Self {
        world.act(Action::Subscribe(seal.job));
        Self {
            id: seal.job,
            submitter: (spec.submitter == world.me).then(|| submitter::Submitter::new(world.now)),
            copies: copies::Copies::new(spec.submitter == world.me && spec.options.stream),
            spec,
            seal,
            sealed_at: world.now,
            ledger: Ledger::new(base),
            held: BTreeSet::new(),
            disk: save::Disk::new(world.now),
            ended: None,
            reported: None,
            rests_until: None,
            role: Role::Follower(Box::new(Follower::new(world.now))),
            fetcher: fetch::Fetcher::default(),
            claims: claims::Claims::default(),
            chooser: choose::Chooser::default(),
            steps: steps::Steps::default(),
            workforce: workforce::Workforce::default(),
            delegation: delegate::Delegation::default(),
            fitness: fitness::Fitness::default(),
            memory: memory::Memory::default(),
            room: room::Room::default(),
            auditor: audit::Auditor::default(),
            cancellations: Vec::new(),
            capture: Capture::new(world.me, capture::Settings::default(), world.rng.u64(..)),
        }
    }

    pub fn advance(&mut self, world: &mut World) {
        // The parts feed one another, and most of all at a keeper that works on its own job.
        loop {
            let before = (self.ledger.revision(), self.seal.authority);
            let may_delegate = self.may_delegate(world);
            self.workforce.review(world, &self.spec, self.ledger.projection(), may_delegate);
            self.follow(world);
            self.steer(world);
            self.pursue_cancellations(world);
            self.keep(world);
            self.audit(world);
            self.serve_holds(world);
            self.review_fitness(world);
            self.work(world);
            self.drop_unwanted(world.now);
            if before == (self.ledger.revision(), self.seal.authority) {
                break;
            }
        }
        self.make_room(world);
        self.sync(world);
        self.save(world);
    }

    /// Returns the response, unless it comes later.
    pub fn on_request(&mut self, world: &mut World, token: Token, from: PeerId, ask: Ask) -> Option<Response> {
        self.note_presence(world, from);
        Some(match ask {
            Ask::Announce { seal, .. } => {
                self.consider(world, from, &seal);
                self.role.if_following(|follower| follower.on_announcement(from, seal.authority.keeper == from));
                Response::Following(Box::new(self.seal))
            }
            Ask::Sync(sync) => self.serve_sync(world, from, *sync),
            Ask::Capture(request) => {
                let (ledger, held) = (&self.ledger, &self.held);
                // A member that has just joined has heard no claims yet, and would take a straggler's step a third time.
                let is_in_use =
                    |bucket| self.spec.options.redundancy <= 1 && self.claims.is_run_by_other(world, bucket, from);
                let standing = |&bucket: &_| match ledger.view().get(bucket) {
                    Some(meta) if held.contains(&meta.hash) && is_in_use(bucket) => Standing::InUse,
                    Some(meta) if held.contains(&meta.hash) => Standing::Live,
                    None if ledger.meta(bucket).is_some() => Standing::Spent,
                    _ => Standing::Absent,
                };
                self.chooser.stir();
                self.capture.on_request(world.now, from, &request, standing).map_or(Response::Noted, Response::Capture)
            }
            Ask::Hold(hold) => return self.accept_hold(world, token, from, hold),
            Ask::Steal(bucket, thieves) => {
                self.steps.note_thieves(bucket, thieves);
                self.delegation.note_thieves(bucket, thieves);
                Response::Noted
            }
            Ask::Shadow(step) => {
                self.chooser.shadow(step, self.spec.options.redundancy > 1);
                Response::Noted
            }
            Ask::Lost { run, bucket } => self.serve_lost(world, run, bucket),
            Ask::End(_) | Ask::Attach(_) | Ask::Take(_) | Ask::WrapUp { .. } | Ask::Drop(_) | Ask::Done { .. } => {
                Response::Noted
            }
        })
    }

    /// `response` is None if the request failed.
    pub fn on_response(
        &mut self,
        world: &mut World,
        token: Token,
        from: PeerId,
        why: Awaited,
        response: Option<Response>,
    ) {
        match (why, response) {
            (Awaited::Sync, response) => self.on_synced(world, token, from, response),
            (Awaited::Announce, Some(Response::Following(seal))) => {
                if from == self.spec.submitter {
                    self.role.if_following(Follower::on_submitter_knows_job);
                }
                self.note_presence(world, from);
                self.consider(world, from, &seal);
            }
            (Awaited::Announce, Some(Response::Unknown | Response::Noted))
                if from == self.spec.submitter && !self.role.is_keeper() =>
            {
                self.role.if_following(|follower| follower.on_submitter_lost_job(world.now));
            }
            (Awaited::Announce, response) => self.on_unanswered_announcement(world, from, response),
            (Awaited::Capture(_), Some(Response::Capture(response))) => {
                self.capture.on_response(world.now, from, &response)
            }
            (Awaited::Capture(_), Some(Response::Noted)) => {}
            (Awaited::Capture(attempt), _) => self.capture.on_failure(world.now, from, attempt),
            (Awaited::Help(bucket, hash), response) => {
                let held = matches!(response, Some(Response::Held(held)) if held.contains(&bucket));
                self.fetcher.on_help(world, token, from, hash, held);
            }
            (Awaited::Copy, _) => self.copies.answered(token),
            (Awaited::Task(task), response) => self.on_task_sent(world, from, task, response),
            (Awaited::WrapUp(task), None) => self.delegation.on_wrap_up_lost(task),
            (Awaited::Lodging, response) => self.on_lodged(world, token, response),
            _ => {}
        }
    }

    pub fn on_disk_low(&mut self) {
        self.room.press();
        self.disk.drop_spent();
    }

    pub fn on_gossip(&mut self, world: &mut World, author: PeerId, gossip: Gossip) {
        self.note_presence(world, author);
        match gossip {
            Gossip::Work { steps, claims, .. } => {
                for entry in steps.iter().filter(|entry| entry.report().is_some()) {
                    self.receive(world, entry, author);
                }
                self.claims.hear(world.now, author, claims);
                self.chooser.stir();
            }
            Gossip::Seal { seal, from, delta } => self.on_seal(world, author, &seal, from, delta),
        }
    }

    pub fn on_peer(&mut self, world: &mut World, peer: PeerId, up: bool) {
        self.chooser.stir();
        if up {
            self.fetcher.ask_again(peer);
            self.greet(world, peer);
        } else {
            self.capture.forget_peer(world.now, &peer);
            self.unseat(peer);
            if peer == self.seal.authority.keeper {
                self.role.if_following(|follower| follower.on_keeper_failing(world.now));
            }
        }
    }

    pub fn on_flushed(&mut self, world: &mut World, token: Token, durable: bool) {
        self.holds_flushed(world, token, durable);
        self.submitter_flushed(world, token, durable);
        self.cancellation_flushed(world, token, durable);
    }

    /// Ends whatever waits on this job, which the member is about to drop.
    pub fn abandon(&mut self, world: &mut World) {
        self.cancel_steps(world);
        self.drop_all_delegated(world);
        self.refuse_holds(world);
        self.end_cancellations(world);
        self.step_down(world);
        world.act(Action::Unsubscribe(self.id));
    }

    /// Takes in an entry from another member, if it is authentic. Returns whether it is in the ledger or the view.
    fn receive(&mut self, world: &mut World, entry: &Arc<Entry>, from: PeerId) -> bool {
        let known = entry.receipt().and_then(|(id, _)| self.ledger.entry_of(id)).is_some();
        if known && !self.role.is_keeper() {
            return true;
        }
        if known && entry.receipt().is_some_and(|(id, _)| self.ledger.is_sealed(id)) {
            return true;
        }
        if world.is_banned(&entry.signer()) || entry.run().is_some_and(|run| run != self.run()) {
            return false;
        }
        // The host has authenticated the sender, so a follower saves a second check on a member's own word.
        let vouched = from == entry.signer() && !self.role.is_keeper();
        if !(entry.is_allowed(&self.spec, &*world.trust) && (vouched || entry.verifies(self.id, &*world.trust))) {
            tracing::debug!(job = %self.id, signer = %entry.signer(), "dropped an entry that is forged or not allowed");
            return false;
        }
        self.enter(world, entry)
    }

    /// Signs an entry and sends it on its way to the ledger.
    fn state_that(&mut self, world: &mut World, statement: Statement) -> Arc<Entry> {
        let entry = Entry::new(self.id, world.me, statement, &*world.trust);
        self.enter(world, &entry);
        entry
    }

    fn enter(&mut self, world: &mut World, entry: &Arc<Entry>) -> bool {
        self.copies.notice(world.me, entry);
        if self.role.is_keeper() {
            self.write(world, entry)
        } else if entry.report().is_some() {
            self.ledger.hear(world.now, entry)
        } else {
            self.role.if_following(|follower| follower.post(entry));
            true
        }
    }

    fn run(&self) -> u32 {
        self.seal.authority.run
    }

    fn age(&self, world: &World) -> Duration {
        let since = if self.seal.authority.last { Duration::ZERO } else { world.now - self.sealed_at };
        millis(self.seal.age_ms).saturating_add(since)
    }

    fn is_current(&self) -> bool {
        self.ledger.contains(self.seal.head) || self.ledger.head() == self.seal.head
    }

    /// Whether the job has stopped, and only waits for its submitter to take the last state.
    fn is_resting(&self) -> bool {
        self.seal.authority.last && self.ledger.head() == self.seal.head
    }

    /// How long the keeper goes without a seal when nothing happens.
    fn heartbeat(&self) -> Duration {
        pace::idle_heartbeat(self.ledger.projection().seats.len())
    }

    /// How long a follower goes without a seal before it asks.
    fn silence(&self) -> Duration {
        pace::SILENCE - pace::HEARTBEAT + self.heartbeat()
    }

    fn may_keep(&self, world: &World, peer: &PeerId) -> bool {
        *peer == self.spec.submitter || world.may_keep(peer)
    }

    fn trusts(&self, world: &World, peer: &PeerId) -> bool {
        *peer == self.spec.submitter || world.is_trusted(peer)
    }

    /// The other members of the job that answer.
    fn companions<'a>(&'a self, world: &'a World) -> impl Iterator<Item = (PeerId, crate::Seat)> + 'a {
        let seats = self.ledger.projection().seats.iter().map(|(&peer, &seat)| (peer, seat));
        seats.filter(|(peer, _)| *peer != world.me && world.is_reachable(peer))
    }

    fn first_blobs(&self) -> impl Iterator<Item = Blob> + '_ {
        let first =
            self.spec.first.iter().map(|made| Blob { hash: made.description.hash, bytes: made.description.bytes });
        self.spec.package.iter().copied().chain(first)
    }

    fn has_package(&self) -> bool {
        self.spec.package.iter().all(|blob| self.held.contains(&blob.hash))
    }

    fn holds_all(&self, state: &State) -> bool {
        state.live().all(|meta| self.held.contains(&meta.hash))
    }
}

fn blob_of(meta: &Meta) -> Blob {
    Blob { hash: meta.hash, bytes: meta.bytes }
}
