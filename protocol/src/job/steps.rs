//! The steps under way here, from capture to receipt.

use std::sync::Arc;
use std::time::Duration;

use model::trust::Rights;
use model::{BucketId, Meta, PeerId, Receipt, Role, RuleId, Step};

use super::Job;
use crate::capture::{AttemptId, Counters, Output, Refusal, Want};
use crate::pace::{self, ANSWER, in_millis, millis, seconds};
use crate::world::{Awaited, Load, World};
use crate::{Action, Ask, Assignment, Claim, Deed, Entry, EntryId, Gossip, Report, StepOutcome, Token, Traffic};

/// A step whose inputs are neither coming nor being made again gives its thread back after this long.
const GATHERING: Duration = seconds(10);
/// A member stops working when this many steps wait for a keeper.
const MOST_UNSEALED: usize = 2048;
const MOST_WAYS: u32 = 64;

#[derive(Debug, Default)]
pub struct Steps {
    slots: Vec<Slot>,
    /// Gossip that has not gone out yet.
    news: Vec<Arc<Entry>>,
    withdrawn: Vec<Claim>,
    /// Work since outputs were last copied.
    uncopied: Duration,
    /// How many steps in a row were cut short and left nothing to share.
    fruitless: u32,
    reported: Counters,
    /// This machine's last trouble, until when it keeps it out of the job, and how many came in a row.
    pub trouble: Option<(String, Duration, u32)>,
    /// Thread time, for sharing the machine among jobs.
    pub used: Duration,
}

#[derive(Debug)]
pub enum Purpose {
    Work,
    Replay(Arc<Entry>),
    /// React a result once more, to see that it is inert.
    Probe(EntryId),
}

#[derive(Debug)]
struct Slot {
    purpose: Purpose,
    step: Step,
    /// The shared bucket, then those spent.
    metas: Vec<Meta>,
    missing: Vec<Meta>,
    attempt: Option<AttemptId>,
    phase: Phase,
    /// When it entered its phase.
    since: Duration,
    /// When to claim its buckets, for the first time or again.
    claim_at: Duration,
    claimed: bool,
    /// How many others wait for a share of it.
    thieves: u32,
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

    fn is_work(&self) -> bool {
        matches!(self.purpose, Purpose::Work) && !matches!(self.phase, Phase::Cancelled(_))
    }
}

impl Steps {
    pub fn buckets(&self) -> impl Iterator<Item = BucketId> {
        self.slots.iter().filter(|slot| slot.is_work()).flat_map(|slot| slot.step.spent.iter().copied())
    }

    pub fn spends_any(&self, buckets: &[BucketId]) -> bool {
        self.buckets().any(|bucket| buckets.contains(&bucket))
    }

    pub fn pinned(&self) -> impl Iterator<Item = &Meta> {
        self.slots.iter().flat_map(|slot| &slot.metas)
    }

    pub fn purposes(&self) -> impl Iterator<Item = &Purpose> {
        self.slots.iter().map(|slot| &slot.purpose)
    }

    pub fn note_thief(&mut self, bucket: BucketId) {
        for slot in self.slots.iter_mut().filter(|slot| slot.step.spent.first() == Some(&bucket)) {
            slot.thieves = (slot.thieves + 1).min(MOST_WAYS);
        }
    }

    /// Lets an idle thread steal from the oldest step here, if there is one.
    pub fn offer_to_own_threads(&mut self) -> bool {
        self.slots.iter_mut().find(|slot| slot.is_work()).map(|slot| slot.thieves = slot.thieves.max(1)).is_some()
    }

    /// Queues a step whose blobs are all here, and which needs no lease.
    pub fn queue(&mut self, purpose: Purpose, step: Step, metas: Vec<Meta>) -> usize {
        let (phase, never) = (Phase::Gathering, Duration::MAX);
        let missing = metas.clone();
        let since = Duration::ZERO;
        self.slots.push(Slot {
            purpose,
            step,
            metas,
            missing,
            attempt: None,
            phase,
            since,
            claim_at: never,
            claimed: false,
            thieves: 0,
        });
        self.slots.len() - 1
    }
}

impl Job {
    /// The threads that this member has for the job.
    pub(super) fn threads(&self, world: &World) -> u32 {
        let troubled = self.steps.trouble.as_ref().is_some_and(|(_, until, _)| world.now < *until);
        if troubled || world.stopping || self.spec.engine != world.engine || self.ledger.book().is_banned(&world.me) {
            0
        } else if self.spec.submitter == world.me {
            world.capacity.threads.max(world.capacity.own_threads)
        } else if world.has_right(&world.me, Rights::WORK) && world.has_right(&self.spec.submitter, Rights::SUBMIT) {
            world.capacity.threads
        } else {
            0
        }
    }

    pub fn load(&self) -> Load {
        let running = self.steps.slots.iter().filter(|slot| slot.token().is_some()).count() as u32;
        Load { running, reserved: self.steps.slots.len() as u32 }
    }

    pub fn used(&mut self) -> &mut Duration {
        &mut self.steps.used
    }

    fn is_halted(&self) -> bool {
        self.seal.authority.last
            || self.ledger.book().halt.is_some()
            || self.ledger.view().failure().is_some()
            || self.is_cancelled()
    }

    pub(super) fn has_room(&self, world: &World) -> bool {
        self.load().reserved + world.load_elsewhere.reserved < self.threads(world)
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
        self.steps.offer_to_own_threads()
    }

    fn reactions_left(&self) -> Option<u64> {
        self.ledger.book().limits.max_reactions.map(|most| most.saturating_sub(self.ledger.view().tally().reactions()))
    }

    pub(super) fn longest_step(&self) -> Duration {
        let book = self.ledger.book();
        let longest = pace::longest_step(self.chooser.threads.max(book.seats.len() as u32), book.open);
        // What is under way when the time runs out is lost.
        book.limits.timeout_ms.map_or(longest, |limit| longest.min(millis(limit / 4).max(millis(20))))
    }

    pub(super) fn shortest_step(&self, world: &World) -> Duration {
        pace::shortest_step(self.chooser.busy, self.age(world), self.longest_step())
    }

    /// Begins a step, with a capture if it is taken with a rule in mind. `short` if others have nothing to do.
    pub(super) fn begin(&mut self, world: &mut World, step: Step, rule: Option<RuleId>, short: bool) {
        let metas: Option<Vec<_>> = [&step.shared].into_iter().chain(&step.spent).map(|&id| self.meta(id)).collect();
        let Some(metas) = metas else { return };
        let want = |meta: &Meta| {
            let places = self.ledger.places(meta.id).iter().chain(meta.id.is_first().then_some(&self.spec.submitter));
            let usable = |peer: &PeerId| world.is_reachable(peer) && !self.ledger.book().is_banned(peer);
            Want { bucket: meta.id, holders: places.copied().filter(usable).collect() }
        };
        let wants: Vec<_> = metas[1..].iter().map(want).collect();
        let place = self.steps.queue(Purpose::Work, step, metas);
        let slot = &mut self.steps.slots[place];
        (slot.since, slot.thieves) = (world.now, short.into());
        if let Some(rule) = rule {
            (slot.phase, slot.attempt) = (Phase::Capturing, Some(self.capture.begin(world.now, rule, wants)));
            self.drain_capture(world);
        } else {
            slot.claim_at = world.now;
        }
    }

    pub(super) fn work(&mut self, world: &mut World) {
        if self.capture.next_deadline().is_some_and(|time| time <= world.now) {
            self.capture.tick(world.now);
            self.chooser.stir();
        }
        if let Some((_, until, _)) = &self.steps.trouble {
            world.due(*until);
        }
        self.claims.tidy(world.now, self.ledger.view());
        self.drain_capture(world);
        self.drop_void_steps(world);
        self.choose_work(world);
        self.start_steps(world);
        self.wrap_up_steps(world);
        self.drain_capture(world);
        self.announce(world);
        if let Some(time) = self.capture.next_deadline() {
            world.due(time.max(world.now + millis(1)));
        }
    }

    fn drain_capture(&mut self, world: &mut World) {
        while let Some(output) = self.capture.poll() {
            let place = |attempt| self.steps.slots.iter().position(|slot| slot.attempt == Some(attempt));
            match output {
                Output::Send { to, request } => {
                    let awaited = Awaited::Capture(request.attempt);
                    world.ask(self.id, to, Ask::Capture(request), awaited);
                }
                Output::Captured { attempt, .. } => {
                    let Some(place) = place(attempt) else { continue };
                    // A step that is over in a moment needs no claim.
                    let claim_at = world.now + if self.is_small() { millis(15) } else { Duration::ZERO };
                    let slot = &mut self.steps.slots[place];
                    (slot.phase, slot.since, slot.claim_at) = (Phase::Gathering, world.now, claim_at);
                }
                Output::Aborted { attempt, refusal } => {
                    let Some(place) = place(attempt) else { continue };
                    let spent = self.steps.slots.remove(place).step.spent;
                    self.follower.exchange.wanted |= matches!(refusal, Refusal::Removed(_)) && self.is_small();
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

    fn drop_void_steps(&mut self, world: &mut World) {
        let (halted, paused) = (self.is_halted(), self.threads(world) == 0);
        if self.ledger.view().failure().is_some() {
            self.follower.exchange.offer_all |= self.ledger.pending().iter().any(|pending| !pending.acknowledged);
        }
        for place in (0..self.steps.slots.len()).rev() {
            let slot = &self.steps.slots[place];
            let view = self.ledger.view();
            let outdated = view.shared(slot.step.solution).is_none_or(|shared| shared.id != slot.step.shared);
            let void = halted
                || slot.metas[1..]
                    .iter()
                    .any(|meta| view.get(meta.id).is_none_or(|live| live.solution != meta.solution));
            if slot.is_work() && (void || (slot.token().is_none() && (paused || outdated))) {
                self.drop_step(world, place);
            }
        }
    }

    fn drop_step(&mut self, world: &mut World, place: usize) {
        let slot = &mut self.steps.slots[place];
        if let Some(attempt) = slot.attempt.take() {
            self.capture.give_up(world.now, attempt);
        }
        if std::mem::take(&mut slot.claimed) && slot.step.spent.iter().all(|&id| self.ledger.view().get(id).is_some()) {
            self.steps.withdrawn.push(Claim { buckets: slot.step.spent.clone(), millis: 0 });
        }
        match slot.phase {
            Phase::Running(token) | Phase::WrappingUp(token) => {
                slot.phase = Phase::Cancelled(token);
                world.act(Action::Cancel { token });
            }
            Phase::Cancelled(_) => {}
            Phase::Capturing | Phase::Gathering => drop(self.steps.slots.remove(place)),
        }
        self.chooser.hurry();
    }

    pub(super) fn cancel_steps(&mut self, world: &mut World) {
        (0..self.steps.slots.len()).rev().for_each(|place| self.drop_step(world, place));
    }

    fn start_steps(&mut self, world: &mut World) {
        // Gathering may queue replays, which then go first: others wait on them.
        for place in (0..self.steps.slots.len()).rev() {
            let slot = &mut self.steps.slots[place];
            if slot.phase != Phase::Gathering {
                continue;
            }
            slot.missing = slot.metas.iter().filter(|meta| !self.held.contains(&meta.hash)).cloned().collect();
            if !slot.is_work() {
                if !slot.missing.is_empty() {
                    self.steps.slots.remove(place);
                }
                continue;
            }
            let (mut missing, since) = (std::mem::take(&mut slot.missing), slot.since);
            let ready = self.obtain_all(world, &mut missing) & self.obtain_package(world);
            let busy =
                self.supply.is_fetching() || self.steps.purposes().any(|purpose| matches!(purpose, Purpose::Replay(_)));
            self.steps.slots[place].missing = missing;
            if !ready && !busy && world.due(since + GATHERING) {
                for &bucket in &self.steps.slots[place].step.spent {
                    self.claims.avoid(world.now, bucket, ANSWER);
                }
                self.drop_step(world, place);
                world.after(millis(1));
            }
        }
        let package = self.spec.package.iter().all(|blob| self.held.contains(&blob.hash));
        let threads = self.threads(world).max(self.checks_without_threads(world).into());
        while package && self.load().running + world.load_elsewhere.running < threads {
            let ready = |slot: &&mut Slot| {
                slot.phase == Phase::Gathering && slot.metas.iter().all(|meta| self.held.contains(&meta.hash))
            };
            let max_reactions = self.reactions_left();
            let Some(slot) = self.steps.slots.iter_mut().filter(ready).min_by_key(|slot| slot.is_work()) else { break };
            let token = world.expect(self.id, world.me, Awaited::Step);
            (slot.phase, slot.since) = (Phase::Running(token), world.now);
            let assignment = Assignment {
                job: self.id,
                spec: self.spec.body.clone(),
                step: slot.step.clone(),
                shared: slot.metas[0].clone(),
                inputs: slot.metas[1..].to_vec(),
                replay_of: match &slot.purpose {
                    Purpose::Replay(entry) => entry.report().map(|report| report.receipt.clone()),
                    _ => None,
                },
                max_reactions: match slot.purpose {
                    Purpose::Work => max_reactions,
                    Purpose::Replay(_) => None,
                    Purpose::Probe(_) => Some(1),
                },
            };
            world.act(Action::Run { token, assignment: Box::new(assignment) });
        }
        if threads == 0 {
            self.steps.slots.retain(|slot| slot.token().is_some() || slot.is_work());
        }
    }

    fn wrap_up_steps(&mut self, world: &mut World) {
        if self.steps.slots.is_empty() {
            return;
        }
        let (longest, shortest) = (self.longest_step(), self.shortest_step(world));
        let for_thieves = (shortest * (1 << self.steps.fruitless.min(8))).min(longest);
        let mut excess = (self.load().running + world.load_elsewhere.running).saturating_sub(self.threads(world));
        let workers = self.steps.slots.iter_mut().filter(|slot| slot.is_work() && slot.token().is_some());
        for slot in workers {
            let surplus = excess > 0;
            excess = excess.saturating_sub(1);
            let Phase::Running(token) = slot.phase else { continue };
            let superseded =
                self.ledger.view().shared(slot.step.solution).is_none_or(|shared| shared.id != slot.step.shared);
            let length = match () {
                () if surplus => Duration::ZERO,
                () if superseded => shortest / 2,
                () if slot.thieves > 0 => for_thieves,
                () => longest,
            };
            if world.due(slot.since + length) {
                slot.phase = Phase::WrappingUp(token);
                let ways = slot.step.plan.ways.max(if slot.thieves > 0 { slot.thieves + 1 } else { 1 }).min(MOST_WAYS);
                world.act(Action::WrapUp { token, ways });
            }
        }
    }

    /// Gossips new receipts together with the claims on what follows them, so that nobody takes those for free.
    fn announce(&mut self, world: &mut World) {
        if self.steps.slots.is_empty() && self.steps.news.is_empty() && self.steps.withdrawn.is_empty() {
            return;
        }
        let lasts = self.longest_step() + ANSWER;
        let (steps, mut claims) = (std::mem::take(&mut self.steps.news), std::mem::take(&mut self.steps.withdrawn));
        for slot in self.steps.slots.iter_mut().filter(|slot| slot.is_work() && slot.phase != Phase::Capturing) {
            if (!steps.is_empty() && !slot.claimed) || world.due(slot.claim_at) {
                claims.push(Claim { buckets: slot.step.spent.clone(), millis: in_millis(lasts) });
                (slot.claimed, slot.claim_at) = (true, world.after(lasts - ANSWER / 2));
            }
        }
        let heard = self.ledger.book().seats.keys().any(|&peer| peer != world.me) || self.keeper.is_none();
        if heard && !(steps.is_empty() && claims.is_empty()) {
            world.act(Action::Publish(Gossip::Work { job: self.id, steps, claims }));
        }
    }

    pub fn on_step_ended(&mut self, world: &mut World, token: Token, outcome: StepOutcome) {
        if let StepOutcome::Finished(receipt) = &outcome {
            self.held.extend(receipt.made.iter().map(|made| made.description.hash));
        }
        let Some(place) = self.steps.slots.iter().position(|slot| slot.token() == Some(token)) else { return };
        let took = world.now - self.steps.slots[place].since;
        self.steps.used += took.max(millis(1));
        self.chooser.hurry();
        let slot = &mut self.steps.slots[place];
        let (wrapped, cancelled) = (slot.phase == Phase::WrappingUp(token), slot.phase == Phase::Cancelled(token));
        // The thread is free, so dropping the step removes it.
        slot.phase = Phase::Gathering;
        match (outcome, std::mem::replace(&mut slot.purpose, Purpose::Work)) {
            _ if cancelled => {}
            (StepOutcome::Cancelled, _) => {}
            (StepOutcome::Trouble(trouble), _) => self.note_trouble(world, trouble),
            (StepOutcome::Finished(receipt), Purpose::Work) => {
                let slot = self.steps.slots.remove(place);
                let pieces = receipt.made.iter().filter(|made| made.description.role == Role::Free).count();
                if wrapped && slot.thieves > 0 {
                    self.steps.fruitless = if pieces > 1 { 0 } else { self.steps.fruitless + 1 };
                }
                return self.report_step(world, &slot, receipt, took);
            }
            (StepOutcome::Invalid(why), Purpose::Work) => {
                let metas = slot.metas.clone();
                if !self.doubt_makers(world, &metas) {
                    self.note_trouble(world, why);
                }
                metas[1..].iter().for_each(|meta| self.claims.avoid(world.now, meta.id, ANSWER));
            }
            (outcome, purpose) => {
                let metas = self.steps.slots.remove(place).metas;
                let receipt = if let StepOutcome::Finished(receipt) = outcome { Some(receipt) } else { None };
                return self.on_checked(world, &purpose, &metas, receipt);
            }
        }
        self.drop_step(world, place);
    }

    pub(super) fn note_trouble(&mut self, world: &mut World, trouble: String) {
        let times = self.steps.trouble.as_ref().map_or(0, |(_, _, times)| *times);
        tracing::warn!(job = %self.id, "leaving a step to other members: {trouble}");
        self.steps.trouble = Some((trouble, world.after(millis(250) * (1 << times.min(7))), times + 1));
    }

    fn report_step(&mut self, world: &mut World, slot: &Slot, receipt: Receipt, took: Duration) {
        self.steps.trouble = None;
        let applies = self.ledger.view().check(&receipt).is_ok();
        match slot.attempt {
            Some(attempt) if applies => self.capture.react(world.now, attempt),
            Some(attempt) => self.capture.give_up(world.now, attempt),
            None => {}
        }
        if !applies {
            self.steps.withdrawn.extend(slot.claimed.then(|| Claim { buckets: slot.step.spent.clone(), millis: 0 }));
            return;
        }
        self.steps.uncopied += took;
        let bytes = receipt.made.iter().map(|made| made.description.bytes).sum();
        let worth_copying = pace::worth_copying(self.steps.uncopied, receipt.made.len() as u32, bytes);
        if worth_copying {
            self.steps.uncopied = Duration::ZERO;
        }
        let (now, before) = (self.capture.counters(), self.steps.reported);
        self.steps.reported = now;
        let report = Report {
            receipt: Arc::new(receipt),
            run: self.run(),
            moved: slot.metas[1..]
                .iter()
                .filter(|meta| self.as_made(meta.id).as_ref() != Some(meta))
                .cloned()
                .collect(),
            places: self.places_for_outputs(world, worth_copying),
            doubted: !self.trusts(world, &world.me),
            millis: in_millis(took),
            traffic: Traffic {
                optimistic: now.optimistic - before.optimistic,
                pessimistic: now.pessimistic - before.pessimistic,
                aborted: now.aborted - before.aborted,
                bytes: std::mem::take(&mut self.supply.fetched),
            },
        };
        let entry = self.state_that(world, Deed::Step(report));
        self.steps.news.push(entry);
    }
}
