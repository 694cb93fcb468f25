//! When a delegated step is wrapped up, claimed again or given up.
//!
//! A member may have hundreds of these steps, so they are looked through only when one of them is due, and after a
//! change to the ledger no more often than their number makes cheap.

use std::cmp::Reverse;
use std::time::Duration;

use model::{BucketId, Meta, Role};

use super::{Delegated, Delegation, Stage};
use crate::job::Job;
use crate::job::steps::{MOST_WAYS, Purpose};
use crate::pace::{ANSWER, in_millis, millis};
use crate::world::{Awaited, World};
use crate::{Ask, Claim, Headway, TaskId, TaskResult};

#[derive(Debug, Default)]
pub struct Schedule {
    due_at: Option<Duration>,
    reviewed_at: Duration,
    /// The revisions of the ledger and of the pool at the last review, and whether this member was stopping.
    reviewed: (u64, u64, bool),
}

impl Schedule {
    /// Whether the time has come. If not, there will be a review when it does.
    pub fn due(&mut self, world: &mut World, time: Duration) -> bool {
        let is_due = world.due(time);
        if !is_due {
            self.due_at = Some(self.due_at.map_or(time, |sooner| sooner.min(time)));
        }
        is_due
    }

    pub fn after(&mut self, world: &mut World, wait: Duration) -> Duration {
        self.due(world, world.now + wait);
        world.now + wait
    }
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
        for step in self.steps.values_mut().filter(|step| step.captured.step.spent.first() == Some(&bucket)) {
            step.thieves = step.thieves.saturating_add(count).min(MOST_WAYS);
            self.schedule.due_at = Some(Duration::ZERO);
        }
    }

    /// Has the steps with the most work left give way to idle threads here. Returns how many threads still lack a share.
    pub fn share_among(&mut self, idle: u32) -> u32 {
        let promised = self.steps.values().filter(|step| step.answer.is_none()).map(|step| step.thieves).sum();
        let mut lacking = idle.saturating_sub(promised);
        let mut steps: Vec<_> = self.steps.values_mut().filter(|step| step.can_share() && step.thieves == 0).collect();
        let share = steps.iter().map(|step| step.weight()).sum::<f64>() / (steps.len() as f64 + f64::from(lacking));
        steps.sort_by_cached_key(|step| Reverse(step.weight() as u64));
        for step in steps {
            step.thieves = ((step.weight() / share) as u32).saturating_sub(1).clamp(1, MOST_WAYS).min(lacking);
            lacking -= step.thieves;
            self.schedule.due_at = self.schedule.due_at.filter(|_| step.thieves == 0).or(Some(Duration::ZERO));
        }
        lacking
    }

    /// A request to wrap up has not arrived, so it is sent again.
    pub fn on_wrap_up_lost(&mut self, task: TaskId) {
        self.steps.entry(task).and_modify(|step| step.is_wrapping_up = false);
        self.schedule.due_at = Some(Duration::ZERO);
    }
}

impl Job {
    /// Lengths differ, so that receipts do not come in waves. They shrink as the job nears its end, because the last
    /// steps and their confirmation keep all other workers waiting.
    pub(super) fn delegated_length(&self, world: &mut World) -> Duration {
        let longest = self.longest_step().min(self.chooser.time_left.map_or(Duration::MAX, |left| left / 4));
        longest.mul_f64(0.6 + 0.4 * world.rng.f64()).max(self.shortest_step(world))
    }

    pub(in crate::job) fn review_delegation(&mut self, world: &mut World) {
        // The longer the steps, the less a late look costs.
        let gap = (self.longest_step() / 80_000).max(millis(1)) * self.delegation.count().saturating_sub(1);
        let Delegation { steps, schedule, .. } = &mut self.delegation;
        let now = (self.ledger.revision(), world.pool.revision, world.stopping);
        if steps.is_empty() {
            return;
        }
        let changed_at = (schedule.reviewed != now).then_some(schedule.reviewed_at + gap * 2);
        let due_at = schedule.due_at.map(|time| time.max(schedule.reviewed_at + gap));
        if changed_at.into_iter().chain(due_at).min().is_some_and(|time| world.due(time)) {
            *schedule = Schedule { due_at: None, reviewed_at: world.now, reviewed: now };
            steps.keys().copied().collect::<Vec<_>>().into_iter().for_each(|id| self.tend_delegated(world, id));
        }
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

    fn pace_worker(&mut self, world: &mut World, id: TaskId) {
        let (shortest, silence) = (self.shortest_step(world), self.report_period() * 2 + ANSWER * 2);
        let Delegation { steps, schedule, .. } = &mut self.delegation;
        let Some(step) = steps.get_mut(&id) else { return };
        let heard = world.pool.worker(&step.worker).map(|worker| worker.heard.max(step.since));
        if heard.is_none_or(|heard| schedule.due(world, heard + silence)) {
            return self.on_task_result(world, id, TaskResult::Undone(None));
        }
        let given = &step.captured.step;
        let length = match self.ledger.view().shared(given.solution) {
            _ if world.stopping => Duration::ZERO,
            shared if shared.is_none_or(|shared| shared.id != given.shared) => shortest / 2,
            _ if step.thieves > 0 => shortest.min(step.length),
            _ => step.length,
        };
        if !step.is_wrapping_up && schedule.due(world, step.since + length) {
            step.is_wrapping_up = true;
            let ways = given.plan.ways.max(step.thieves + 1).min(MOST_WAYS);
            world.ask(self.id, step.worker, Ask::WrapUp { task: id, ways }, Awaited::WrapUp(id));
        }
    }

    fn renew_claim(&mut self, world: &mut World, id: TaskId) {
        let lasts = self.longest_step() + ANSWER;
        let Delegation { steps, schedule, .. } = &mut self.delegation;
        let Some(step) = steps.get_mut(&id) else { return };
        if !schedule.due(world, step.claim_at) {
            return;
        }
        // By the time of a renewal everyone has heard the claim, and renewing the lease too would only cost messages.
        if let Some(attempt) = step.captured.attempt.take_if(|_| step.since < world.now) {
            self.capture.give_up(world.now, attempt);
        }
        let wait = if step.captured.attempt.is_some() && lasts > ANSWER * 5 { ANSWER * 4 } else { lasts - ANSWER / 2 };
        (step.captured.is_claimed, step.claim_at) = (true, schedule.after(world, wait));
        let headway = match world.pool.worker(&step.worker) {
            _ if step.answer.is_some() => Headway::Confirming,
            Some(worker) if worker.offer.capacity.threads == 0 => Headway::Suspended,
            _ => Headway::Running,
        };
        let (buckets, worker) = (step.captured.step.spent.clone(), Some(step.worker));
        self.publish_claim(world, Claim { buckets, millis: in_millis(lasts), headway, worker });
    }
}
