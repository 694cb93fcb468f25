//! The workers that are attached to this member, and the tasks that they have. All jobs draw on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use model::{JobId, PeerId};

use crate::pace::seconds;
use crate::tiers::MOST_ATTACHED;
use crate::{Offer, TaskId};

/// An offer may have been sent before a task arrived, so a task that it leaves out counts as lost only after this long.
const CROSSING: Duration = seconds(10);
/// A worker may claim any number of threads, and is given no more tasks at once than this.
const MOST_THREADS: u32 = 256;

#[derive(Debug, Default)]
pub struct Pool {
    workers: BTreeMap<PeerId, Worker>,
    /// The workers that are connected and have a thread with no task.
    free: BTreeSet<PeerId>,
    tasks: BTreeMap<TaskId, Assigned>,
    /// Counts the changes to who is attached and what they lend.
    pub revision: u64,
}

#[derive(Debug)]
pub struct Worker {
    pub offer: Offer,
    /// A worker that has lost its connection is remembered, since it may not have noticed.
    pub is_up: bool,
    pub heard: Duration,
    /// The threads that its tasks take up.
    pub busy: u32,
    tasks: BTreeSet<TaskId>,
}

#[derive(Clone, Copy, Debug)]
pub struct Assigned {
    pub job: JobId,
    pub worker: PeerId,
    /// The task in which the step was first taken, under which the job knows the step.
    pub step: TaskId,
    pub width: u32,
    pub since: Duration,
}

impl Worker {
    /// How many tasks wait for each of its threads.
    pub fn backlog(&self) -> u32 {
        let threads = self.offer.capacity.threads.max(1);
        self.busy.saturating_sub(threads).div_ceil(threads)
    }
}

impl Pool {
    pub fn workers(&self) -> impl Iterator<Item = (&PeerId, &Worker)> {
        self.workers.iter().filter(|(_, worker)| worker.is_up)
    }

    pub fn worker(&self, peer: &PeerId) -> Option<&Worker> {
        self.workers.get(peer).filter(|worker| worker.is_up)
    }

    pub fn free(&self) -> impl Iterator<Item = (&PeerId, &Worker)> {
        self.free.iter().filter_map(|peer| self.workers.get_key_value(peer))
    }

    pub fn task(&self, task: TaskId) -> Option<Assigned> {
        self.tasks.get(&task).copied()
    }

    /// Takes a worker in, or notes what it lends now. Returns None if there is no room for it, and otherwise the tasks
    /// that it should have and does not.
    pub fn hear(&mut self, now: Duration, peer: PeerId, mut offer: Offer) -> Option<Vec<TaskId>> {
        if !self.workers.contains_key(&peer) && self.workers.len() >= MOST_ATTACHED {
            self.workers.retain(|_, worker| worker.is_up || worker.busy > 0);
            (self.workers.len() < MOST_ATTACHED).then_some(())?;
        }
        offer.capacity.threads = offer.capacity.threads.min(MOST_THREADS);
        let fresh = || Worker { offer: offer.clone(), is_up: false, heard: now, busy: 0, tasks: BTreeSet::new() };
        let worker = self.workers.entry(peer).or_insert_with(fresh);
        if offer.serial.0 == worker.offer.serial.0 && offer.serial < worker.offer.serial {
            return Some(Vec::new());
        }
        let is_lost = |task: &TaskId| !offer.tasks.contains(task) && self.tasks[task].since + CROSSING <= now;
        let lost = worker.tasks.iter().copied().filter(is_lost).collect();
        let is_same = worker.is_up && (worker.offer.capacity, worker.offer.engine) == (offer.capacity, offer.engine);
        self.revision += u64::from(!is_same);
        (worker.offer, worker.is_up, worker.heard) = (Offer { tasks: Vec::new(), ..offer }, true, now);
        self.review(peer);
        Some(lost)
    }

    /// The tasks that the worker should keep.
    pub fn tasks_of(&self, peer: &PeerId) -> Vec<TaskId> {
        self.workers.get(peer).map_or_else(Vec::new, |worker| worker.tasks.iter().copied().collect())
    }

    pub fn set_up(&mut self, peer: PeerId, is_up: bool) {
        if let Some(worker) = self.workers.get_mut(&peer) {
            worker.is_up = is_up;
            self.revision += 1;
            self.review(peer);
        }
    }

    /// The worker has said that it is attached elsewhere.
    pub fn detach(&mut self, peer: PeerId) {
        if let Some(worker) = self.workers.get_mut(&peer) {
            worker.offer.capacity = Default::default();
        }
        self.set_up(peer, false);
    }

    pub fn assign(&mut self, task: TaskId, assigned: Assigned) {
        let Some(worker) = self.workers.get_mut(&assigned.worker) else { return };
        worker.busy += assigned.width;
        worker.tasks.insert(task);
        self.tasks.insert(task, assigned);
        self.review(assigned.worker);
    }

    /// Frees the threads of a task that has ended, though its worker must keep the outputs.
    pub fn free_threads(&mut self, now: Duration, task: TaskId) {
        let Some(assigned) = self.tasks.get_mut(&task) else { return };
        let (peer, width) = (assigned.worker, std::mem::take(&mut assigned.width));
        self.workers.entry(peer).and_modify(|worker| (worker.busy, worker.heard) = (worker.busy - width, now));
        self.review(peer);
    }

    /// Forgets a task, and returns what it was.
    pub fn remove(&mut self, task: TaskId) -> Option<Assigned> {
        let assigned = self.tasks.remove(&task)?;
        if let Some(worker) = self.workers.get_mut(&assigned.worker).filter(|worker| worker.tasks.contains(&task)) {
            worker.busy -= assigned.width;
            worker.tasks.remove(&task);
        }
        self.review(assigned.worker);
        Some(assigned)
    }

    fn review(&mut self, peer: PeerId) {
        let is_free = self.worker(&peer).is_some_and(|worker| worker.busy < worker.offer.capacity.threads);
        _ = if is_free { self.free.insert(peer) } else { self.free.remove(&peer) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Capacity;

    const WORKER: PeerId = PeerId([1; 32]);

    fn offer(serial: u64, threads: u32) -> Offer {
        let capacity = Capacity { threads, ..Capacity::default() };
        Offer { serial: (7, serial), capacity, engine: 1, platform: String::new(), tasks: Vec::new() }
    }

    #[test]
    fn a_late_offer_changes_nothing_and_a_task_that_is_left_out_is_lost_only_after_a_while() {
        let mut pool = Pool::default();
        pool.hear(seconds(0), WORKER, offer(2, 1));
        pool.hear(seconds(0), WORKER, offer(1, 0));
        assert_eq!(pool.free().count(), 1);
        pool.assign(9, Assigned { job: JobId::default(), worker: WORKER, step: 9, width: 1, since: seconds(0) });
        assert_eq!((pool.free().count(), pool.hear(seconds(1), WORKER, offer(3, 1))), (0, Some(Vec::new())));
        assert_eq!(pool.hear(CROSSING, WORKER, offer(4, 1)), Some(vec![9]));
    }

    #[test]
    fn a_full_pool_takes_a_worker_only_in_the_place_of_one_that_has_gone() {
        let mut pool = Pool::default();
        let peer = |number: usize| PeerId(blake3::hash(&number.to_le_bytes()).into());
        assert!((0..MOST_ATTACHED).all(|number| pool.hear(seconds(0), peer(number), offer(0, 1)).is_some()));
        assert!(pool.hear(seconds(0), WORKER, offer(0, 1)).is_none());
        pool.set_up(peer(3), false);
        assert!(pool.hear(seconds(0), WORKER, offer(0, 1)).is_some());
    }
}
