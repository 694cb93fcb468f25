//! Steps that this member has captured and given to the workers attached to it.
//!
//! The member keeps the claim and the inputs, tells the worker when to wrap up, has a stranger's receipt confirmed (see
//! [`confirm`]), fetches the outputs, and only then enters the step in the ledger, under its own signature.

mod alarms;
mod confirm;
mod pacing;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::{Blob, BlobHash, JobSpec, Meta, PeerId, Receipt, Step};

use super::Job;
use super::steps::{Captured, Taken};
use crate::pace::{HEARTBEAT, in_millis, seconds};
use crate::pool::Assigned;
use crate::world::{Awaited, World};
use crate::{Ask, Delegate, FetchOutcome, Obstacle, Response, Signed, Task, TaskId, TaskResult, Testimony};

#[derive(Debug, Default)]
pub struct Delegation {
    /// By the task in which each is taken.
    steps: BTreeMap<TaskId, Delegated>,
    /// The job as workers are told it.
    brief: Option<Arc<JobSpec>>,
    /// The worker that made each of the latest buckets, and so has it already.
    makers: BTreeMap<BlobHash, PeerId>,
    alarms: alarms::Alarms,
    review: pacing::Review,
}

#[derive(Debug)]
struct Delegated {
    captured: Captured,
    worker: PeerId,
    since: Duration,
    /// How long it runs if nobody waits for a share of it, and how many do.
    length: Duration,
    thieves: u32,
    is_wrapping_up: bool,
    claim_at: Duration,
    /// None while the worker is taking the step.
    answer: Option<Answer>,
}

/// A worker's receipt, on its way to the ledger.
#[derive(Debug)]
struct Answer {
    receipt: Arc<Receipt>,
    testimony: Signed<Testimony>,
    took: Duration,
    cpu_millis: u64,
    stage: Stage,
    confirmers: Vec<confirm::Confirmer>,
}

#[derive(Debug)]
enum Stage {
    /// Other workers are taking the step again. One more is drawn at this time.
    Confirming(Duration),
    /// This member is taking the step again, and its receipt is the true one.
    Settling { is_sample: bool },
    /// The outputs are being fetched, from the last of these workers.
    Collecting { sources: Vec<PeerId>, fetching: BTreeSet<BlobHash>, confirmed_by: Option<PeerId> },
}

impl Delegation {
    pub fn count(&self) -> u32 {
        self.steps.len() as u32
    }

    /// The buckets that must stay here: the inputs, and whatever has come of the outputs.
    pub fn pinned(&self) -> impl Iterator<Item = BlobHash> {
        self.steps.values().flat_map(|step| {
            let made = step.answer.iter().flat_map(|answer| &answer.receipt.made).map(|made| made.description.hash);
            step.captured.metas.iter().map(|meta| meta.hash).chain(made)
        })
    }
}

impl Job {
    /// Gives a step whose inputs are here to a free worker, or gives it back if there is none.
    pub(super) fn delegate(&mut self, world: &mut World, captured: Captured, thieves: u32) {
        if self.is_void(&captured) {
            return self.give_back(world, &captured, None);
        }
        let running: Vec<_> =
            self.claims.on(&captured.step.spent).map_or_else(Vec::new, |it| it.workers(world).collect());
        let mut free: Vec<_> =
            self.workforce.free(world).map(|(peer, _)| peer).filter(|it| !running.contains(it)).collect();
        if self.memory.is_oversized(&captured.step.spent) {
            free.retain(|worker| world.lends_more_memory(worker));
        }
        let has_input = captured.spent().iter().filter_map(|meta| self.delegation.makers.remove(&meta.hash));
        let Some(worker) = has_input.last().filter(|maker| free.contains(maker)).or_else(|| world.pick(&free)) else {
            self.claims.shun(world.now, &captured.step.spent, HEARTBEAT);
            return self.give_back(world, &captured, None);
        };
        let (id, length) = (world.rng.u64(..), self.delegated_length(world));
        self.send_task(world, worker, (id, id), captured.step.clone(), captured.metas.clone());
        let (since, claim_at) = (world.now, world.now);
        let step =
            Delegated { captured, worker, since, length, thieves, is_wrapping_up: false, claim_at, answer: None };
        self.delegation.steps.insert(id, step);
        self.tend_delegated(world, id);
    }

    /// `ids` are those of the task, and of the task in which its step was first taken.
    fn send_task(&mut self, world: &mut World, worker: PeerId, ids: (TaskId, TaskId), step: Step, metas: Vec<Meta>) {
        let (id, is_confirmation) = (ids.0, ids.0 != ids.1);
        let width = self.workforce.width(&worker);
        world.pool.assign(id, Assigned { job: self.id, worker, step: ids.1, width, since: world.now });
        let brief = || Arc::new(JobSpec { first: Vec::new(), ..JobSpec::clone(&self.spec) });
        let spec = self.delegation.brief.get_or_insert_with(brief).clone();
        let max_reactions = self.most_reactions().filter(|_| !is_confirmation);
        let report_millis = in_millis(self.report_period());
        let task = Task { id, spec, step, metas, is_confirmation, max_reactions, report_millis };
        world.ask(self.id, worker, Ask::Take(Box::new(task)), Awaited::Task(id));
    }

    fn report_period(&self) -> Duration {
        self.longest_step().max(seconds(3))
    }

    /// A worker has answered a task that it was sent, or has not.
    pub(super) fn on_task_sent(&mut self, world: &mut World, worker: PeerId, task: TaskId, response: Option<Response>) {
        match response {
            Some(Response::Noted) => return,
            Some(Response::Unknown) => world.pool.detach(worker),
            _ => {}
        }
        // Its receipt may have overtaken a failure of the request.
        if world.pool.task(task).is_some_and(|assigned| assigned.width > 0) {
            self.on_task_result(world, task, TaskResult::Undone(None));
        }
    }

    pub fn on_task_result(&mut self, world: &mut World, task: TaskId, result: TaskResult) {
        let Some(Assigned { worker, step: id, width, .. }) = world.pool.task(task) else { return };
        let is_repeat = width == 0 && matches!(result, TaskResult::Finished(..));
        let Some(step) = self.delegation.steps.get(&id).filter(|_| !is_repeat) else { return };
        if let TaskResult::Finished(receipt, testimony, _) = &result
            && (***testimony != Testimony { worker, job: self.id, receipt: receipt.id() }
                || !testimony.verifies(&*world.trust))
        {
            return self.on_task_result(world, task, TaskResult::Undone(None));
        }
        world.pool.free_threads(world.now, task);
        self.chooser.stir();
        match result {
            TaskResult::Finished(receipt, testimony, cpu) if task == id => {
                self.on_made(world, id, receipt, *testimony, cpu)
            }
            TaskResult::Finished(_, testimony, _) => self.on_confirmation(world, id, task, **testimony),
            // What a worker has answered stands if the worker goes. Its outputs may still be had from another.
            _ if width == 0 => drop(world.pool.remove(task)),
            TaskResult::Undone(obstacle) if task != id => {
                self.workforce.on_setback(world, worker, obstacle);
                self.lose_confirmer(world, id, task);
            }
            TaskResult::Invalid if task != id => self.settle(world, id, false),
            TaskResult::Invalid => {
                let metas = step.captured.metas.clone();
                self.workforce.on_setback(world, worker, None);
                if self.doubt_makers(world, &metas) {
                    self.drop_delegated(world, id)
                } else {
                    self.take_back(world, id)
                }
            }
            TaskResult::Undone(obstacle) => self.on_undone(world, id, worker, obstacle),
        }
    }

    fn on_undone(&mut self, world: &mut World, id: TaskId, worker: PeerId, obstacle: Option<Obstacle>) {
        let memory = |peer: &PeerId| world.pool.worker(peer).map_or(0, |worker| worker.offer.capacity.memory);
        let is_largest = self.workforce.able().all(|other| memory(&other) <= memory(&worker));
        let is_for_this_member = matches!(obstacle, Some(Obstacle::OutOfMemory(_))) && is_largest;
        // A stranger could slow the whole job down by saying so.
        if matches!(obstacle, Some(Obstacle::DiskFull(_))) && world.is_trusted(&worker) {
            self.room.stride = Some(1);
        }
        self.workforce.on_setback(world, worker, obstacle);
        if is_for_this_member { self.take_back(world, id) } else { self.drop_delegated(world, id) }
    }

    fn on_made(
        &mut self,
        world: &mut World,
        id: TaskId,
        receipt: Arc<Receipt>,
        testimony: Signed<Testimony>,
        cpu_millis: u64,
    ) {
        let Some(step) = self.delegation.steps.get_mut(&id) else { return };
        let (worker, took, given) = (step.worker, world.now - step.since, &step.captured.step);
        self.steps.used += took;
        // A worker chooses only where its step stops, into how many pieces, and how long its calls took.
        let mut as_given = Step { budget: given.budget, calls: given.calls.clone(), ..receipt.step.clone() };
        as_given.plan.ways = given.plan.ways;
        if as_given != *given || receipt.engine != world.engine || receipt.step.plan.ways > super::steps::MOST_WAYS {
            return self.on_undone(world, id, worker, None);
        }
        let has_cut_a_call = receipt.step.calls.iter().any(|call| call.cut.is_some());
        let stage = Stage::Confirming(world.now);
        step.answer = Some(Answer { receipt, testimony, took, cpu_millis, stage, confirmers: Vec::new() });
        match world.is_trusted(&worker) {
            // A replay cuts a call wherever the receipt says, so only this member's own run can show that it was due.
            false if has_cut_a_call => self.take_back(world, id),
            false if self.asks_for_confirmation() => self.confirm(world, id),
            _ => self.collect_outputs(world, id, vec![worker], None),
        }
    }

    /// Fetches a step's outputs from workers that have them, and then enters the step.
    fn collect_outputs(&mut self, world: &mut World, id: TaskId, sources: Vec<PeerId>, confirmed_by: Option<PeerId>) {
        if let Some(answer) = self.delegation.answer(id) {
            answer.stage = Stage::Collecting { sources, fetching: BTreeSet::new(), confirmed_by };
            self.go_on_collecting(world, id);
        }
    }

    fn go_on_collecting(&mut self, world: &mut World, id: TaskId) {
        let Some(Answer { receipt, stage: Stage::Collecting { sources, fetching, confirmed_by }, .. }) =
            self.delegation.answer(id)
        else {
            return;
        };
        let outputs =
            receipt.made.iter().map(|made| Blob { hash: made.description.hash, bytes: made.description.bytes });
        let missing: Vec<_> = outputs.filter(|blob| !self.held.contains(&blob.hash)).collect();
        match (sources.last(), *confirmed_by) {
            (_, confirmed_by) if missing.is_empty() => self.enter_delegated(world, id, confirmed_by),
            _ if !fetching.is_empty() => {}
            (Some(&source), _) => {
                for blob in missing.into_iter().filter(|blob| fetching.insert(blob.hash)) {
                    world.fetch(self.id, blob, source, Awaited::TaskOutput(id, blob));
                }
            }
            (None, _) => self.drop_delegated(world, id),
        }
    }

    pub fn on_output_fetched(
        &mut self,
        world: &mut World,
        id: TaskId,
        from: PeerId,
        blob: Blob,
        outcome: FetchOutcome,
    ) {
        if outcome == FetchOutcome::Stored {
            self.note_stored(blob.hash, blob.bytes);
        }
        let Some(Answer { stage: Stage::Collecting { sources, fetching, .. }, .. }) = self.delegation.answer(id) else {
            return;
        };
        fetching.remove(&blob.hash);
        if outcome != FetchOutcome::Stored && sources.pop_if(|source| *source == from).is_some() {
            self.workforce.on_setback(world, from, None);
        }
        if outcome == FetchOutcome::NoRoom {
            self.on_no_room(world);
            return self.drop_delegated(world, id);
        }
        self.go_on_collecting(world, id);
    }

    fn enter_delegated(&mut self, world: &mut World, id: TaskId, confirmed_by: Option<PeerId>) {
        let Some(step) = self.end_tasks(world, id) else { return };
        let Some(Answer { receipt, testimony, took, cpu_millis, .. }) = step.answer else { return };
        self.workforce.on_success(&step.worker);
        if self.delegation.makers.len() > 4 * crate::tiers::MOST_ATTACHED {
            self.delegation.makers.clear();
        }
        self.delegation.makers.extend(receipt.made.iter().map(|made| (made.description.hash, step.worker)));
        let delegate = Delegate { worker: step.worker, signature: testimony.signature, confirmed_by };
        self.enter_step(world, &step.captured, Taken { receipt, took, cpu_millis, delegate: Some(delegate) });
    }

    /// Takes a step out of the delegation, and tells its workers that they may drop it.
    fn end_tasks(&mut self, world: &mut World, id: TaskId) -> Option<Delegated> {
        let step = self.delegation.steps.remove(&id)?;
        self.delegation.alarms.clear(id);
        let confirmers = step.answer.iter().flat_map(|answer| &answer.confirmers).map(|confirmer| confirmer.task);
        for task in confirmers.chain([id]) {
            if let Some(assigned) = world.pool.remove(task).filter(|assigned| world.up.contains(&assigned.worker)) {
                world.ask(self.id, assigned.worker, Ask::Drop(task), Awaited::Nothing);
            }
        }
        self.chooser.stir();
        Some(step)
    }

    fn drop_delegated(&mut self, world: &mut World, id: TaskId) {
        if let Some(step) = self.end_tasks(world, id) {
            self.give_back(world, &step.captured, Some(step.worker));
        }
    }

    pub(super) fn drop_all_delegated(&mut self, world: &mut World) {
        self.delegation
            .steps
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|id| self.drop_delegated(world, id));
    }

    /// Has this member take a step itself, which its workers cannot, or cannot be believed about.
    fn take_back(&mut self, world: &mut World, id: TaskId) {
        let Some(step) = self.end_tasks(world, id) else { return };
        self.give_back(world, &step.captured, Some(step.worker));
        if self.can_check(world) && !self.memory.is_oversized(&step.captured.step.spent) {
            self.begin_here(world, step.captured.step);
        }
    }
}

impl Delegation {
    fn answer(&mut self, id: TaskId) -> Option<&mut Answer> {
        self.steps.get_mut(&id)?.answer.as_mut()
    }
}
