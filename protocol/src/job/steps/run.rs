//! Starting a step once its blobs are here, ending it in time, and telling others of it.

use std::sync::Arc;
use std::time::Duration;

use model::Role;

use super::{ALONE, Captured, MOST_WAYS, Phase, Purpose, Slot, Taken};
use crate::job::Job;
use crate::job::claims::MOST_A_MESSAGE;
use crate::pace::{self, ANSWER, in_millis, millis, seconds};
use crate::world::{Awaited, World};
use crate::{Action, Assignment, Claim, Gossip, Headway, Obstacle, Report, Statement, StepOutcome, Token, Traffic};

/// A step whose inputs are neither coming nor being made again gives its thread back after this long.
const GATHERING: Duration = seconds(10);
/// Keeps a message of gossip within 64 KiB.
const MOST_STEPS_A_MESSAGE: usize = 8;

impl Job {
    pub(super) fn start_steps(&mut self, world: &mut World) {
        // Gathering may queue replays, which then go first: others wait on them.
        for place in (0..self.steps.slots.len()).rev() {
            let slot = &mut self.steps.slots[place];
            if slot.phase != Phase::Gathering {
                continue;
            }
            slot.missing = slot.captured.metas.iter().filter(|meta| !self.held.contains(&meta.hash)).cloned().collect();
            if !slot.is_work() {
                if !slot.missing.is_empty() {
                    self.steps.slots.remove(place);
                }
                continue;
            }
            let (mut missing, since) = (std::mem::take(&mut slot.missing), slot.since);
            let ready = self.obtain_all(world, &mut missing) & self.obtain_package(world);
            let busy = self.fetcher.is_fetching()
                || self.steps.purposes().any(|purpose| matches!(purpose, Purpose::Replay(_)));
            let mut lacking = missing.iter().map(|meta| &meta.hash).chain(self.spec.package.iter().map(|it| &it.hash));
            let has_no_room = lacking.any(|hash| self.fetcher.has_no_room_for(hash));
            self.steps.slots[place].missing = missing;
            if has_no_room {
                self.sit_out(world, Obstacle::DiskFull(world.capacity.disk));
                self.drop_step(world, place);
            } else if ready && self.steps.slots[place].is_for_pool() {
                let slot = self.steps.slots.remove(place);
                self.delegate(world, slot.captured, slot.thieves);
            } else if !ready && !busy && world.due(since + GATHERING) {
                self.claims.shun(
                    world.now,
                    &self.steps.slots[place].captured.step.spent,
                    ANSWER.max(self.fetcher.backoff(world.now)),
                );
                // The wait counts as use, or a job whose data is gone would keep the thread from all others.
                self.steps.used += world.now - since;
                self.drop_step(world, place);
                world.after(millis(1));
            }
        }
        let may_start = !self.steps.slots.is_empty() && self.has_package();
        let threads = if may_start { self.usable_threads(world) } else { 0 };
        for _ in 0..threads {
            let busy = self.load().running.saturating_add(world.load_elsewhere.running);
            let ready = |slot: &&mut Slot| {
                slot.phase == Phase::Gathering
                    && !slot.is_for_pool()
                    && slot.captured.metas.iter().all(|meta| self.held.contains(&meta.hash))
            };
            let max_reactions = self.most_reactions();
            let is_check = self.threads(world) == 0;
            let Some(slot) = self.steps.slots.iter_mut().filter(ready).min_by_key(|slot| slot.is_work()) else { break };
            if busy.saturating_add(slot.width.min(threads)) > threads {
                break;
            }
            let token = world.expect(self.id, world.me, Awaited::Step);
            (slot.phase, slot.since) = (Phase::Running(token), world.now);
            let assignment = Assignment {
                job: self.id,
                spec: self.spec.body.clone(),
                step: slot.captured.step.clone(),
                shared: slot.captured.metas[0].clone(),
                inputs: slot.captured.metas[1..].to_vec(),
                replay_of: match &slot.purpose {
                    Purpose::Replay(entry) => entry.report().map(|report| report.receipt.clone()),
                    Purpose::Settle(_, receipt) => Some(receipt.clone()),
                    Purpose::Work | Purpose::Probe(_) => None,
                },
                max_reactions: match slot.purpose {
                    Purpose::Work => max_reactions,
                    Purpose::Replay(_) | Purpose::Settle(..) => None,
                    Purpose::Probe(_) => Some(1),
                },
                last_resort: slot.last_resort,
                is_check,
            };
            world.act(Action::Run { token, assignment: Box::new(assignment) });
        }
        if !self.steps.is_empty() && self.usable_threads(world) == 0 {
            self.steps.slots.retain(|slot| slot.token().is_some() || slot.is_work());
        }
    }

    /// How many of the steps that run here have lost their threads. The host suspends the youngest.
    fn surplus_steps(&self, world: &World) -> u32 {
        let (threads, running) = (self.usable_threads(world), self.steps.running());
        (running + world.load_elsewhere.running.min(threads)).saturating_sub(threads).min(running)
    }

    pub fn on_working(&mut self, now: Duration, token: Token, work: u64, processor_percent: u8) {
        self.steps.processor_percent = Some(processor_percent);
        let Some(slot) = self.steps.slots.iter_mut().find(|slot| slot.token() == Some(token)) else { return };
        // Loading the program counts as no work, so timing starts at the first report.
        let (since, before) = *slot.first_report.get_or_insert((now, work));
        slot.rate = work.saturating_sub(before).checked_div(in_millis(now - since));
    }

    pub fn on_cpu_used(&mut self, token: Token, cpu: Duration) {
        self.steps.slots.iter_mut().filter(|slot| slot.token() == Some(token)).for_each(|slot| slot.cpu = cpu);
    }

    pub(super) fn wrap_up_steps(&mut self, world: &mut World) {
        if self.steps.slots.is_empty() {
            return;
        }
        let (longest, shortest) = (self.longest_own_step(world), self.shortest_step(world));
        let for_thieves = (shortest * (1 << self.steps.fruitless.min(8))).min(self.longest_step());
        let mut excess = self.surplus_steps(world);
        let workers = self.steps.slots.iter_mut().filter(|slot| slot.is_work() && slot.token().is_some());
        for slot in workers {
            let surplus = excess > 0;
            excess = excess.saturating_sub(1);
            let Phase::Running(token) = slot.phase else { continue };
            let superseded = self
                .ledger
                .view()
                .shared(slot.captured.step.solution)
                .is_none_or(|shared| shared.id != slot.captured.step.shared);
            let length = match () {
                () if surplus => Duration::ZERO,
                () if superseded => shortest / 2,
                () if slot.thieves > 0 => for_thieves,
                () => longest,
            };
            if world.due(slot.since + length) {
                slot.phase = Phase::WrappingUp(token);
                let ways = slot
                    .captured
                    .step
                    .plan
                    .ways
                    .max(if slot.thieves > 0 { slot.thieves + 1 } else { 1 })
                    .min(MOST_WAYS);
                world.act(Action::WrapUp { token, ways });
            }
        }
    }

    /// Gossips new receipts together with the claims on what follows them, so that nobody takes those for free.
    pub(super) fn publish_work(&mut self, world: &mut World) {
        if self.steps.slots.is_empty() && self.steps.news.is_empty() && self.steps.claims.is_empty() {
            return;
        }
        if !world.due(self.steps.gossiped_at + self.gossip_gap()) {
            return;
        }
        let (longest, slack) = (self.longest_own_step(world), self.silence() - ANSWER / 2);
        let (mut steps, mut claims) = (std::mem::take(&mut self.steps.news), std::mem::take(&mut self.steps.claims));
        // A capture seldom fails, and a claim of its own would wake every member once more.
        let speaks_anyway = !steps.is_empty() || !claims.is_empty();
        let mut with_a_thread = self.threads_lent(world).max(self.usable_threads(world));
        for slot in self.steps.slots.iter_mut().filter(|slot| slot.is_work()) {
            let headway = match slot.token() {
                None => Headway::Fetching,
                Some(_) if with_a_thread == 0 => Headway::Suspended,
                Some(_) => slot.rate.map_or(Headway::Running, Headway::Rate),
            };
            with_a_thread = with_a_thread.saturating_sub(slot.token().is_some().into());
            if (speaks_anyway && !slot.captured.is_claimed)
                || (slot.phase != Phase::Capturing && world.due(slot.claim_at))
            {
                let lasts = longest + slack;
                claims.push(Claim {
                    buckets: slot.captured.step.spent.clone(),
                    millis: in_millis(lasts),
                    headway,
                    worker: None,
                });
                (slot.captured.is_claimed, slot.claim_at) = (true, world.after(lasts - slack / 2));
            }
        }
        let heard = self.ledger.projection().seats.keys().any(|&peer| peer != world.me) || !self.role.is_keeper();
        while heard && !(steps.is_empty() && claims.is_empty()) {
            let steps = steps.drain(..steps.len().min(MOST_STEPS_A_MESSAGE)).collect();
            let claims = claims.drain(..claims.len().min(MOST_A_MESSAGE)).collect();
            self.steps.gossiped_at = world.now;
            world.act(Action::Publish(Gossip::Work { job: self.id, steps, claims }));
        }
    }

    pub fn on_step_ended(&mut self, world: &mut World, token: Token, outcome: StepOutcome) {
        if let StepOutcome::Finished(receipt) = &outcome {
            self.disk.unflushed = true;
            self.held.extend(receipt.made.iter().map(|made| made.description.hash));
        }
        let Some(place) = self.steps.slots.iter().position(|slot| slot.token() == Some(token)) else { return };
        let took = world.now - self.steps.slots[place].since;
        self.steps.used += took.max(millis(1));
        self.chooser.hurry();
        let threads = self.threads(world);
        let slot = &mut self.steps.slots[place];
        let (wrapped, cancelled) = (slot.phase == Phase::WrappingUp(token), slot.phase == Phase::Cancelled(token));
        // The thread is free, so dropping the step removes it.
        (slot.phase, slot.first_report, slot.rate) = (Phase::Gathering, None, None);
        if matches!(outcome, StepOutcome::OutOfMemory) && !cancelled && slot.width < threads {
            // The step keeps its buckets, and starts again once the other threads are free.
            (slot.width, slot.since) = (ALONE, world.now);
            return self.memory.on_crowded(threads);
        }
        match (outcome, std::mem::replace(&mut slot.purpose, Purpose::Work)) {
            _ if cancelled => {}
            (StepOutcome::Cancelled, _) => {}
            // A damaged input is got again, and is no reason to keep this machine out of the job.
            (StepOutcome::Trouble(_), _) if slot.captured.metas.iter().any(|meta| !self.held.contains(&meta.hash)) => {}
            (StepOutcome::Trouble(trouble), _) => self.sit_out(world, Obstacle::fault(&trouble)),
            (StepOutcome::OutOfMemory, Purpose::Work) => {
                tracing::warn!(job = %self.id, "a step needs more memory than this machine lends");
                self.memory.on_oversized(world.now, &slot.captured.step.spent, slot.last_resort);
            }
            (StepOutcome::OutOfMemory, _) => self.sit_out(world, Obstacle::OutOfMemory(world.capacity.memory)),
            (StepOutcome::NoRoom, _) => {
                self.room.stride = Some(1);
                self.on_no_room(world);
            }
            (StepOutcome::Finished(receipt), Purpose::Work) => {
                let slot = self.steps.slots.remove(place);
                let pieces = receipt.made.iter().filter(|made| made.description.role == Role::Free).count();
                if wrapped && slot.thieves > 0 {
                    self.steps.fruitless = if pieces > 1 { 0 } else { self.steps.fruitless + 1 };
                }
                self.fitness.on_success();
                self.memory.on_fitted();
                let cpu_millis = in_millis(slot.cpu + Duration::from_micros(500));
                let taken = Taken { receipt: Arc::new(receipt), took, cpu_millis, delegate: None };
                return self.enter_step(world, &slot.captured, taken);
            }
            (StepOutcome::Invalid(why), Purpose::Work) => {
                let metas = slot.captured.metas.clone();
                if !self.doubt_makers(world, &metas) {
                    self.sit_out(world, Obstacle::fault(&why));
                }
                self.claims.shun(world.now, &self.steps.slots[place].captured.step.spent, ANSWER);
            }
            (outcome, purpose) => {
                self.fitness.on_replayed(threads > 0);
                let metas = self.steps.slots.remove(place).captured.metas;
                let receipt = if let StepOutcome::Finished(receipt) = outcome { Some(receipt) } else { None };
                return self.on_checked(world, &purpose, &metas, receipt);
            }
        }
        self.drop_step(world, place);
    }

    pub(in crate::job) fn on_no_room(&mut self, world: &mut World) {
        self.on_disk_low();
        self.sit_out(world, Obstacle::DiskFull(world.capacity.disk));
    }

    fn sit_out(&mut self, world: &mut World, obstacle: Obstacle) {
        tracing::info!(job = %self.id, "leaving a step to other members: {obstacle}");
        self.fitness.on_setback(world, obstacle);
    }

    /// Signs a step and sends it on its way to the ledger, if it still applies. Its outputs are all here.
    pub(in crate::job) fn enter_step(&mut self, world: &mut World, captured: &Captured, taken: Taken) {
        let Taken { receipt, took, cpu_millis, delegate } = taken;
        self.room.measure(captured.spent(), &receipt, world.capacity.disk);
        if self.ledger.view().check(&receipt).is_err() {
            return self.give_back(world, captured, delegate.map(|delegate| delegate.worker));
        }
        if let Some(attempt) = captured.attempt {
            self.capture.react(world.now, attempt);
        }
        if delegate.is_some() {
            self.fitness.on_delegated();
        }
        self.steps.uncopied += took;
        let bytes = receipt.made.iter().map(|made| made.description.size()).fold(0, u64::saturating_add);
        let worth_copying = pace::worth_copying(self.steps.uncopied, receipt.made.len() as u32, bytes);
        if worth_copying {
            self.steps.uncopied = Duration::ZERO;
        }
        let (now, before) = (self.capture.counters(), self.steps.reported);
        self.steps.reported = now;
        let report = Report {
            receipt,
            run: self.run(),
            moved: captured.metas[1..]
                .iter()
                .filter(|meta| self.as_made(meta.id).as_ref() != Some(meta))
                .cloned()
                .collect(),
            places: self.places_for_outputs(world, worth_copying, bytes),
            doubted: delegate.is_some_and(|it| it.confirmed_by.is_none() && !world.is_trusted(&it.worker)),
            delegate,
            millis: in_millis(took),
            cpu_millis,
            traffic: Traffic {
                optimistic: now.optimistic - before.optimistic,
                pessimistic: now.pessimistic - before.pessimistic,
                aborted: now.aborted - before.aborted,
                bytes: std::mem::take(&mut self.fetcher.fetched),
            },
        };
        let entry = self.state_that(world, Statement::Step(report));
        self.steps.news.push(entry);
    }
}
