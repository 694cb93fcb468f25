//! When a delegated step is wrapped up, claimed again or given up.
//!
//! A member may have hundreds of these steps, so each is looked at when its own alarm rings. All are looked through after
//! a change to the ledger or the workers, but no more often than their number makes cheap.

use std::cmp::Reverse;
use std::time::Duration;

use model::{BucketId, Meta, Role};

use super::{Delegated, Delegation, Stage};
use crate::job::Job;
use crate::job::steps::{MOST_WAYS, Purpose};
use crate::pace::{ANSWER, in_millis, millis};
use crate::world::{Awaited, World};
use crate::{Ask, Claim, Headway, TaskId, TaskResult};

/// A step whose bucket is needed in more pieces than this is cut short.
const MOST_PIECES_THAT_WAIT: u32 = 3;

/// The last look through all the steps.
#[derive(Debug, Default)]
pub struct Review {
    at: Duration,
    ledger_revision: u64,
    /// The pool's revision, and whether this member was stopping.
    workers: (u64, bool),
}

impl Delegated {
    /// The work that is left in the step's buckets, as far as it is known.
    fn weight(&self) -> f64 {
        let left =
            |meta: &Meta| if meta.role == Role::Free { meta.cost.max(1) as f64 * meta.molecules as f64 } else { 0.0 };
        self.captured.spent().iter().map(left).sum()
    }

    fn can_share(&self) -> bool {
        self.answer.is_none()
            && !self.is_wrapping_up
            && self.weight() > 0.0
            && self.captured.spent().iter().any(|meta| meta.molecules > 1)
    }
}

impl Delegation {
    pub fn note_thieves(&mut self, bucket: BucketId, count: u32) {
        for (&id, step) in self.steps.iter_mut().filter(|(_, step)| step.captured.step.spent.first() == Some(&bucket)) {
            step.thieves = step.thieves.saturating_add(count).min(MOST_WAYS);
            self.alarms.set(id, Duration::ZERO);
        }
    }

    /// Has the steps with the most work left give way to idle threads here. Returns how many threads still lack a share.
    pub fn share_among(&mut self, idle: u32) -> u32 {
        let promised = self.steps.values().filter(|step| step.answer.is_none()).map(|step| step.thieves).sum();
        let mut lacking = idle.saturating_sub(promised);
        let mut steps: Vec<_> =
            self.steps.iter_mut().filter(|(_, step)| step.can_share() && step.thieves == 0).collect();
        let share =
            steps.iter().map(|(_, step)| step.weight()).sum::<f64>() / (steps.len() as f64 + f64::from(lacking));
        steps.sort_by_cached_key(|(_, step)| Reverse(step.weight() as u64));
        for (&id, step) in steps {
            step.thieves = ((step.weight() / share) as u32).saturating_sub(1).clamp(1, MOST_WAYS).min(lacking);
            lacking -= step.thieves;
            if step.thieves > 0 {
                self.alarms.set(id, Duration::ZERO);
            }
        }
        lacking
    }

    /// A request to wrap up has not arrived, so it is sent again.
    pub fn on_wrap_up_lost(&mut self, task: TaskId) {
        if let Some(step) = self.steps.get_mut(&task) {
            step.is_wrapping_up = false;
            self.alarms.set(task, Duration::ZERO);
        }
    }
}

impl Job {
    /// Lengths differ, so that receipts do not come in waves. They shrink as the job nears its end, because the last
    /// steps and their confirmation keep all other workers waiting.
    pub(super) fn delegated_length(&self, world: &mut World) -> Duration {
        let parts = self.chooser.threads.max(1).saturating_mul(4 * self.runs_of_a_step());
        let left = self.chooser.free_work.likely_work().map(|work| self.ledger.projection().time_for(work));
        let longest = self
            .longest_step()
            .min(left.filter(|_| self.ledger.projection().is_timed()).map_or(Duration::MAX, |left| left / parts));
        longest.mul_f64(0.6 + 0.4 * world.rng.f64()).max(self.shortest_step(world))
    }

    pub(in crate::job) fn review_delegation(&mut self, world: &mut World) {
        if self.delegation.steps.is_empty() {
            return;
        }
        // The longer the steps, the less a late look costs. The ledger changes all the time, and seldom voids a step.
        let (longest, others) = (self.longest_step(), self.delegation.count() - 1);
        let gap = |divisor: u32| (longest / divisor).max(millis(2)) * others;
        let Delegation { steps, alarms, review, .. } = &mut self.delegation;
        let (ledger_revision, workers) = (self.ledger.revision(), (world.pool.revision, world.stopping));
        let wait = match () {
            () if review.workers != workers => Some(gap(40_000)),
            () if review.ledger_revision != ledger_revision => Some(gap(8_000)),
            () => None,
        };
        let mut due = alarms.ring(world.now);
        if wait.is_some_and(|wait| world.due(review.at + wait)) {
            *review = Review { at: world.now, ledger_revision, workers };
            due = steps.keys().copied().collect();
        }
        due.into_iter().for_each(|id| self.tend_delegated(world, id));
        self.delegation.alarms.next().inspect(|&time| _ = world.due(time));
    }

    pub(super) fn tend_delegated(&mut self, world: &mut World, id: TaskId) {
        let Some(step) = self.delegation.steps.get(&id) else { return };
        if self.is_void(&step.captured) || world.is_banned(&step.worker) || self.is_refused(world) {
            // A worker that has been overtaken after so long may be keeping steps without taking them.
            if step.answer.is_none() && step.since + self.longest_step() * 3 <= world.now {
                self.workforce.on_setback(world, step.worker, None);
            }
            // A ban from another job has not been counted yet, and the worker would be given the step again at once.
            if world.is_banned(&step.worker) {
                self.workforce.exclude(step.worker);
            }
            return self.drop_delegated(world, id);
        }
        let is_settling =
            || self.steps.purposes().any(|purpose| matches!(purpose, Purpose::Settle(it, _) if *it == id));
        match step.answer.as_ref().map(|answer| &answer.stage) {
            None => self.pace_worker(world, id),
            Some(&Stage::Confirming(until)) => self.await_confirmers(world, id, until),
            Some(Stage::Settling { .. }) if !is_settling() => self.on_settled(world, id, None),
            Some(_) => {}
        }
        self.renew_claim(world, id);
    }

    /// The pieces that the job needs of a step's bucket. The step may have been planned before most members had joined.
    fn pieces_needed(&self, id: TaskId) -> u32 {
        let seats = self.ledger.projection().seats.values();
        let threads = seats.fold(0u32, |sum, seat| sum.saturating_add(seat.threads));
        match self.delegation.steps.get(&id).map(|step| step.captured.spent()) {
            Some([bucket]) if bucket.role == Role::Free => {
                let pieces = self.chooser.free_work.pieces_for(bucket, threads.saturating_mul(self.runs_of_a_step()));
                u64::from(pieces).min(bucket.molecules) as u32
            }
            _ => 1,
        }
    }

    fn pace_worker(&mut self, world: &mut World, id: TaskId) {
        let (shortest, silence) = (self.shortest_step(world), self.report_period() * 2 + ANSWER * 2);
        let pieces = self.pieces_needed(id);
        let Delegation { steps, alarms, .. } = &mut self.delegation;
        let Some(step) = steps.get_mut(&id) else { return };
        let heard = world.pool.worker(&step.worker).map(|worker| worker.heard.max(step.since));
        if heard.is_none_or(|heard| alarms.due(world, id, heard + silence)) {
            return self.on_task_result(world, id, TaskResult::Undone(None));
        }
        let given = &step.captured.step;
        let length = match self.ledger.view().shared(given.solution) {
            _ if world.stopping => Duration::ZERO,
            shared if shared.is_none_or(|shared| shared.id != given.shared) => shortest / 2,
            // Workers would run out of buckets long before a full step was done and confirmed.
            _ if step.thieves > 0 || pieces > MOST_PIECES_THAT_WAIT => shortest.min(step.length),
            _ => step.length,
        };
        if !step.is_wrapping_up && alarms.due(world, id, step.since + length) {
            step.is_wrapping_up = true;
            let ways = given.plan.ways.max(step.thieves + 1).max(pieces).min(MOST_WAYS);
            world.ask(self.id, step.worker, Ask::WrapUp { task: id, ways }, Awaited::WrapUp(id));
        }
    }

    fn renew_claim(&mut self, world: &mut World, id: TaskId) {
        // A renewal may wait for the next gossip, and must still be heard before the claim runs out.
        let (lasts, margin) = (self.longest_step() + ANSWER, ANSWER / 2 + self.gossip_gap());
        let Delegation { steps, alarms, .. } = &mut self.delegation;
        let Some(step) = steps.get_mut(&id) else { return };
        if !alarms.due(world, id, step.claim_at) {
            return;
        }
        // By the time of a renewal everyone has heard the claim, and renewing the lease too would only cost messages.
        if let Some(attempt) = step.captured.attempt.take_if(|_| step.since < world.now) {
            self.capture.give_up(world.now, attempt);
        }
        let wait = if step.captured.attempt.is_some() && lasts > ANSWER * 5 { ANSWER * 4 } else { lasts - margin };
        (step.captured.is_claimed, step.claim_at) = (true, alarms.after(world, id, wait));
        let headway = match world.pool.worker(&step.worker) {
            _ if step.answer.is_some() => Headway::Confirming,
            Some(worker) if worker.offer.capacity.threads == 0 => Headway::Suspended,
            _ => Headway::Running,
        };
        let (buckets, worker) = (step.captured.step.spent.clone(), Some(step.worker));
        self.publish_claim(world, Claim { buckets, millis: in_millis(lasts), headway, worker });
    }
}
