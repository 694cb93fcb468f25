//! The steps under way here, from capture to receipt.

mod run;

use std::sync::Arc;
use std::time::Duration;

use model::{BucketId, Meta, PeerId, Receipt, RuleId, Step};

use super::Job;
use super::follow::Follower;
use crate::capture::{AttemptId, Counters, Output, Refusal, Want};
use crate::pace::{self, millis};
use crate::world::{Awaited, Load, World};
use crate::{Action, Ask, Claim, Delegate, Entry, EntryId, Headway, TaskId, Token};

/// A member stops working when this many steps wait for a keeper.
const MOST_UNSEALED: usize = 2048;
pub const MOST_WAYS: u32 = 64;
/// More threads than any machine has.
const ALONE: u32 = 1 << 16;

#[derive(Debug, Default)]
pub struct Steps {
    slots: Vec<Slot>,
    /// Gossip that has not gone out yet.
    news: Vec<Arc<Entry>>,
    claims: Vec<Claim>,
    gossiped_at: Duration,
    /// The ledger's revision at which all steps were last checked against the view, and when.
    checked: (u64, Duration),
    /// Work since outputs were last copied.
    uncopied: Duration,
    /// How many steps in a row were cut short and left nothing to share.
    fruitless: u32,
    /// How much of a processor a step here was last said to have.
    processor_percent: Option<u8>,
    reported: Counters,
    /// Thread time, for sharing the machine among jobs.
    pub used: Duration,
}

#[derive(Debug)]
pub enum Purpose {
    Work,
    Replay(Arc<Entry>),
    /// React a result once more, to see that it is inert.
    Probe(EntryId),
    /// Take a delegated step again, to see whether this receipt is true.
    Settle(TaskId, Arc<Receipt>),
}

/// A step, with this member's hold on its buckets.
#[derive(Debug)]
pub struct Captured {
    pub step: Step,
    /// The shared bucket, then the inputs.
    pub metas: Vec<Meta>,
    pub attempt: Option<AttemptId>,
    pub is_claimed: bool,
}

impl Captured {
    pub fn spent(&self) -> &[Meta] {
        self.metas.get(1..=self.step.spent.len()).unwrap_or_default()
    }
}

/// A step that is ready for the ledger.
pub struct Taken {
    pub receipt: Arc<Receipt>,
    pub took: Duration,
    pub cpu_millis: u64,
    pub delegate: Option<Delegate>,
}

#[derive(Debug)]
struct Slot {
    purpose: Purpose,
    captured: Captured,
    missing: Vec<Meta>,
    phase: Phase,
    /// When it entered its phase.
    since: Duration,
    /// When to claim its buckets, for the first time or again.
    claim_at: Duration,
    /// How many others wait for a share of it.
    thieves: u32,
    /// The threads that it takes up. [`ALONE`] for a step that needs the machine to itself, and none for one that is
    /// meant for an attached worker.
    width: u32,
    last_resort: bool,
    /// It was begun because another member's run of it straggled.
    is_duplicate: bool,
    /// When the host first told of its work, and how much that was.
    first_report: Option<(Duration, u64)>,
    /// Its work a millisecond since then.
    rate: Option<u64>,
    cpu: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Phase {
    Capturing,
    Gathering,
    Running(Token),
    WrappingUp(Token),
    Cancelled(Token),
}

impl Slot {
    fn token(&self) -> Option<Token> {
        match self.phase {
            Phase::Running(token) | Phase::WrappingUp(token) | Phase::Cancelled(token) => Some(token),
            Phase::Capturing | Phase::Gathering => None,
        }
    }

    fn is_for_pool(&self) -> bool {
        self.width == 0
    }

    fn is_work(&self) -> bool {
        matches!(self.purpose, Purpose::Work) && !matches!(self.phase, Phase::Cancelled(_))
    }
}

impl Steps {
    pub fn buckets(&self) -> impl Iterator<Item = BucketId> {
        self.slots.iter().filter(|slot| slot.is_work()).flat_map(|slot| slot.captured.step.spent.iter().copied())
    }

    pub fn len(&self) -> u32 {
        self.slots.len() as u32
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// The steps that are for this machine's own threads.
    pub fn count(&self) -> u32 {
        self.slots.iter().filter(|slot| !slot.is_for_pool()).count() as u32
    }

    pub fn running(&self) -> u32 {
        self.slots.iter().filter(|slot| slot.token().is_some()).count() as u32
    }

    /// The buckets of each running step, and when it started.
    pub fn under_way(&self) -> impl Iterator<Item = (&[BucketId], Duration)> {
        let running = self.slots.iter().filter(|slot| slot.is_work() && slot.token().is_some());
        running.map(|slot| (slot.captured.step.spent.as_slice(), slot.since))
    }

    pub fn mark_duplicate(&mut self, spent: &[BucketId]) {
        self.slots
            .iter_mut()
            .filter(|slot| slot.captured.step.spent == spent)
            .for_each(|slot| slot.is_duplicate = true);
    }

    pub fn spends_any(&self, buckets: &[BucketId]) -> bool {
        self.buckets().any(|bucket| buckets.contains(&bucket))
    }

    pub fn pinned(&self) -> impl Iterator<Item = &Meta> {
        self.slots.iter().flat_map(|slot| &slot.captured.metas)
    }

    pub fn purposes(&self) -> impl Iterator<Item = &Purpose> {
        self.slots.iter().map(|slot| &slot.purpose)
    }

    pub fn note_thieves(&mut self, bucket: BucketId, count: u32) {
        for slot in self.slots.iter_mut().filter(|slot| slot.captured.step.spent.first() == Some(&bucket)) {
            slot.thieves = slot.thieves.saturating_add(count).min(MOST_WAYS);
        }
    }

    /// Lets idle threads steal from the oldest step here, if there is one.
    pub fn offer_to_own_threads(&mut self, idle: u32) -> bool {
        self.slots
            .iter_mut()
            .find(|slot| slot.is_work())
            .map(|slot| slot.thieves = slot.thieves.max(idle.min(MOST_WAYS)))
            .is_some()
    }

    /// Queues a step whose blobs are all here, and which needs no lease.
    pub fn queue(&mut self, purpose: Purpose, step: Step, metas: Vec<Meta>) -> usize {
        let (phase, never) = (Phase::Gathering, Duration::MAX);
        let missing = metas.clone();
        let since = Duration::ZERO;
        self.slots.push(Slot {
            purpose,
            captured: Captured { step, metas, attempt: None, is_claimed: false },
            missing,
            phase,
            since,
            claim_at: never,
            thieves: 0,
            width: 1,
            last_resort: false,
            is_duplicate: false,
            first_report: None,
            rate: None,
            cpu: Duration::ZERO,
        });
        self.slots.len() - 1
    }
}

impl Job {
    pub fn load(&self) -> Load {
        let threads = |sum: u32, slot: &Slot| sum.saturating_add(slot.width);
        let running = self.steps.slots.iter().filter(|slot| slot.token().is_some()).fold(0, threads);
        Load { running, reserved: self.steps.slots.iter().fold(0, threads) }
    }

    pub fn steps_running(&self) -> u32 {
        self.steps.running()
    }

    pub fn used(&mut self) -> &mut Duration {
        &mut self.steps.used
    }

    fn is_halted(&self) -> bool {
        self.seal.authority.last
            || self.ledger.projection().halt.is_some()
            || self.ledger.view().failure().is_some()
            || self.is_cancelled()
    }

    /// Whether one of this machine's own threads is free for a step.
    fn has_thread(&self, world: &World) -> bool {
        // A wide step may wait for other jobs' threads, or it would never find them all free at once.
        self.load().reserved + world.load_elsewhere.reserved < self.threads(world)
            && self.steps.count() < self.places_for_steps(world)
    }

    /// How many more steps the attached workers could start.
    pub(super) fn room_in_pool(&self, world: &World) -> u32 {
        let free: u32 = self.workforce.free(world).map(|(_, places)| places).sum();
        free.saturating_sub(self.steps.len() - self.steps.count())
    }

    /// Whether [`Self::room_in_pool`] is above zero. This is asked at every event, and hundreds of workers may be free.
    fn has_room_in_pool(&self, world: &World) -> bool {
        let mut promised = self.steps.len() - self.steps.count();
        self.workforce.free(world).any(|(_, places)| promised.checked_sub(places).map(|left| promised = left).is_none())
    }

    pub(super) fn has_room(&self, world: &World) -> bool {
        (self.has_thread(world) || self.has_room_in_pool(world))
            && !self.is_halted()
            && self.ledger.pending().len() < MOST_UNSEALED
            && self.reactions_left() != Some(0)
    }

    /// Whether the job has never had a thread here, and could use one.
    pub fn is_starved(&self, world: &World) -> bool {
        self.steps.used.is_zero()
            && self.steps.slots.is_empty()
            && world.load_elsewhere.reserved >= self.threads(world)
            && self.threads(world) > 0
            && !self.is_halted()
    }

    /// Has the oldest step give way as it would to a thief.
    pub fn yield_a_thread(&mut self) -> bool {
        self.steps.offer_to_own_threads(1)
    }

    /// The most reactions in a step, by the job's limit and the room on the disk.
    pub(super) fn most_reactions(&self) -> Option<u64> {
        self.reactions_left().into_iter().chain(self.room.stride).min()
    }

    fn reactions_left(&self) -> Option<u64> {
        self.ledger
            .projection()
            .limits
            .max_reactions
            .map(|most| most.saturating_sub(self.ledger.view().tally().reactions()))
    }

    pub(super) fn longest_step(&self) -> Duration {
        let projection = self.ledger.projection();
        let longest = pace::longest_step(self.chooser.threads.max(projection.seats.len() as u32), projection.open);
        // What is under way when the time runs out is lost.
        projection.limits.timeout_ms.map_or(longest, |limit| longest.min(millis(limit / 4).max(millis(20))))
    }

    /// The length of a step on this machine's own threads when nobody waits for a share of it.
    fn longest_own_step(&self, world: &World) -> Duration {
        let projection = self.ledger.projection();
        // Another job, an injection and a time limit all wait for the end of a step.
        let is_awaited = world.has_several_jobs || projection.open || projection.limits.timeout_ms.is_some();
        let percent = self.steps.processor_percent.filter(|_| !is_awaited).unwrap_or(100);
        pace::longest_step_when_starved(self.longest_step(), percent)
    }

    /// The least time between two rounds of gossip. Each costs every full member a message and a signature, so a member
    /// with attached workers gathers their news for a small part of a step's length.
    pub(super) fn gossip_gap(&self) -> Duration {
        if self.workforce.is_empty() { Duration::ZERO } else { (self.longest_step() / 200).min(pace::HEARTBEAT) }
    }

    pub(super) fn shortest_step(&self, world: &World) -> Duration {
        pace::shortest_step(self.chooser.busy, self.age(world), self.longest_step())
    }

    /// Begins a step, with a capture if it is taken with a rule in mind. `short` if others have nothing to do.
    pub(super) fn begin(&mut self, world: &mut World, step: Step, rule: Option<RuleId>, short: bool) {
        let metas: Option<Vec<_>> = [step.shared].into_iter().chain(step.inputs()).map(|id| self.meta(id)).collect();
        let Some(metas) = metas else { return };
        let want = |meta: &Meta| {
            let places = self.ledger.places(meta.id).iter().chain(meta.id.is_first().then_some(&self.spec.submitter));
            let usable = |peer: &PeerId| world.is_reachable(peer);
            Want { bucket: meta.id, holders: places.copied().filter(usable).collect() }
        };
        let wants: Vec<_> = metas[1..=step.spent.len()].iter().map(want).collect();
        let is_oversized = self.memory.is_oversized(&step.spent);
        let last_resort = is_oversized && !self.has_larger_worker(world);
        let is_for_pool = is_oversized || !self.has_thread(world);
        let width = if last_resort {
            ALONE
        } else if is_for_pool {
            0
        } else {
            self.width(world)
        };
        let place = self.steps.queue(Purpose::Work, step, metas);
        let slot = &mut self.steps.slots[place];
        (slot.width, slot.last_resort) = (width, last_resort);
        (slot.since, slot.thieves) = (world.now, short.into());
        if let Some(rule) = rule {
            (slot.phase, slot.captured.attempt) = (Phase::Capturing, Some(self.capture.begin(world.now, rule, wants)));
            self.drain_capture(world);
        } else {
            slot.claim_at = world.now;
        }
    }

    /// Begins a step that attached workers have failed at, on this machine alone.
    pub(super) fn begin_here(&mut self, world: &mut World, step: Step) {
        let place = self.steps.slots.len();
        self.begin(world, step, None, false);
        self.steps.slots.get_mut(place).into_iter().for_each(|slot| slot.width = ALONE);
    }

    pub(super) fn work(&mut self, world: &mut World) {
        if self.capture.next_deadline().is_some_and(|time| time <= world.now) {
            self.capture.tick(world.now);
            self.chooser.stir();
        }
        self.claims.tidy(world.now, self.ledger.view());
        self.drain_capture(world);
        self.drop_void_steps(world);
        self.review_delegation(world);
        self.choose_work(world);
        self.start_steps(world);
        self.wrap_up_steps(world);
        self.drain_capture(world);
        self.publish_work(world);
        if let Some(time) = self.capture.next_deadline() {
            world.due(time.max(world.now + millis(1)));
        }
    }

    fn drain_capture(&mut self, world: &mut World) {
        while let Some(output) = self.capture.poll() {
            let place = |attempt| self.steps.slots.iter().position(|slot| slot.captured.attempt == Some(attempt));
            match output {
                Output::Send { to, request } => {
                    let awaited = Awaited::Capture(request.attempt);
                    world.ask(self.id, to, Ask::Capture(request), awaited);
                }
                Output::Captured { attempt, .. } => {
                    let Some(place) = place(attempt) else { continue };
                    // A step that is over in a moment needs no claim.
                    let claim_at = world.now + millis(15);
                    let slot = &mut self.steps.slots[place];
                    (slot.phase, slot.since) = (Phase::Gathering, world.now);
                    if !slot.captured.is_claimed {
                        slot.claim_at = claim_at;
                    }
                }
                Output::Aborted { attempt, refusal } => {
                    let Some(place) = place(attempt) else { continue };
                    let Captured { step: Step { spent, .. }, is_claimed, .. } = self.steps.slots.remove(place).captured;
                    self.steps.claims.extend(is_claimed.then(|| Claim::withdrawal(spent.clone())));
                    if matches!(refusal, Refusal::Removed(_)) {
                        self.role.if_following(Follower::sync_soon);
                    }
                    let refused = match refusal {
                        Refusal::Taken(buckets) | Refusal::Removed(buckets)
                            if buckets.iter().any(|id| spent.contains(id)) =>
                        {
                            buckets
                        }
                        _ => spent.clone(),
                    };
                    let least = self.patience(world).mul_f64(0.5 + world.rng.f64());
                    refused
                        .into_iter()
                        .filter(|id| spent.contains(id))
                        .for_each(|id| self.claims.avoid(world.now, id, least));
                    self.chooser.hurry();
                }
                // The first receipt wins, and this one may still be it.
                Output::Lost { .. } => {}
            }
        }
    }

    /// Whether a step's receipt could no longer apply.
    pub(super) fn is_void(&self, captured: &Captured) -> bool {
        let is_gone = |meta: &Meta| self.ledger.view().get(meta.id).is_none_or(|live| live.solution != meta.solution);
        self.is_halted() || captured.spent().iter().any(is_gone)
    }

    fn drop_void_steps(&mut self, world: &mut World) {
        let has_no_thread = self.usable_threads(world) == 0;
        let has_unacknowledged = || self.ledger.pending().iter().any(|pending| !pending.acknowledged);
        if self.ledger.view().failure().is_some() && has_unacknowledged() {
            self.role.if_following(Follower::offer_all_steps);
        }
        // Hundreds of steps may be on their way to attached workers, each with dozens of buckets to look up.
        let (revision, checked_at) = self.steps.checked;
        let has_news = revision != self.ledger.revision() && self.steps.slots.iter().any(Slot::is_for_pool);
        let checks_all = has_news && world.due(checked_at + self.gossip_gap());
        if checks_all {
            self.steps.checked = (self.ledger.revision(), world.now);
        }
        for place in (0..self.steps.slots.len()).rev() {
            let slot = &self.steps.slots[place];
            let step = &slot.captured.step;
            let is_checked = checks_all || !slot.is_for_pool() || self.is_halted();
            let outdated = || self.ledger.view().shared(step.solution).is_none_or(|shared| shared.id != step.shared);
            let has_no_taker = if slot.is_for_pool() { self.workforce.is_empty() } else { has_no_thread };
            let is_needless = (is_checked && self.is_void(&slot.captured))
                || self.is_refused(world)
                || (slot.token().is_none() && (has_no_taker || (is_checked && outdated())));
            if slot.is_work() && (is_needless || self.loses_race(world, place)) {
                self.drop_step(world, place);
            }
        }
    }

    /// The threads on which steps may run here, the one that is lent for checks included.
    fn usable_threads(&self, world: &World) -> u32 {
        match self.threads(world) {
            0 => self.lends_thread_for_checks(world).into(),
            threads => threads,
        }
    }

    /// Lets go of the buckets of a step that will not be entered. `worker` is the attached worker that had it.
    pub(super) fn give_back(&mut self, world: &World, captured: &Captured, worker: Option<PeerId>) {
        if let Some(attempt) = captured.attempt {
            self.capture.give_up(world.now, attempt);
        }
        if captured.is_claimed && captured.step.spent.iter().all(|&id| self.ledger.view().get(id).is_some()) {
            self.publish_claim(world, Claim { worker, ..Claim::withdrawal(captured.step.spent.clone()) });
        }
        self.chooser.hurry();
    }

    /// Gossips a claim with the next news. One for an attached worker counts here too, since that worker may straggle.
    pub(super) fn publish_claim(&mut self, world: &World, claim: Claim) {
        if claim.worker.is_some() {
            self.claims.hear(world.now, world.me, vec![claim.clone()]);
        }
        self.steps.claims.push(claim);
    }

    /// Whether a duplicate has turned out less than twice as fast as the run that it was meant to overtake.
    fn loses_race(&mut self, world: &World, place: usize) -> bool {
        let slot = &self.steps.slots[place];
        let Some(own) = slot.rate.filter(|_| slot.is_duplicate) else { return false };
        let Some(claimed) = self.claims.on(&slot.captured.step.spent) else { return false };
        let loses = claimed.claimants(world).any(|it| matches!(it.headway, Headway::Rate(rate) if rate > own / 2));
        claimed.raced |= loses;
        loses
    }

    fn drop_step(&mut self, world: &mut World, place: usize) {
        let mut slot = self.steps.slots.remove(place);
        self.give_back(world, &slot.captured, None);
        // A step that runs keeps its thread until the host has stopped it.
        let Some(token) = slot.token() else { return };
        if std::mem::replace(&mut slot.phase, Phase::Cancelled(token)) != Phase::Cancelled(token) {
            world.act(Action::Cancel { token });
        }
        (slot.captured.attempt, slot.captured.is_claimed) = (None, false);
        self.steps.slots.insert(place, slot);
    }

    pub(super) fn cancel_steps(&mut self, world: &mut World) {
        (0..self.steps.slots.len()).rev().for_each(|place| self.drop_step(world, place));
    }
}
