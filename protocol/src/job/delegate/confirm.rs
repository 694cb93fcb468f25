//! A stranger's step counts only once a second machine has come to the same receipt.
//!
//! The second machine is drawn after the first has answered, from all of this member's workers at other addresses, busy
//! or not, bar a few that are far behind. So accomplices cannot arrange to be paired. It is sent the step but not the
//! receipt. This member itself replays a sample of the steps, and every step on which two workers disagree, and bans
//! whoever was wrong.

use std::time::Duration;

use model::{PeerId, Receipt, ReceiptId};

use super::{Answer, Stage};
use crate::job::steps::Purpose;
use crate::job::{Job, checked_share};
use crate::pace::SILENCE;
use crate::pool::Worker;
use crate::world::World;
use crate::{Statement, TaskId, Testimony};

/// After so many workers have failed to confirm a step in time, this member replays it.
const MOST_CONFIRMERS: usize = 3;
/// At most one worker in so many is left out of a draw for its backlog. The limit keeps accomplices from gaining more
/// than a ninth in their chance of being paired, however they load the others.
const PASSED_OVER: usize = 10;

#[derive(Debug)]
pub struct Confirmer {
    pub task: TaskId,
    worker: PeerId,
    receipt: Option<ReceiptId>,
}

/// Draws one of these workers, each of which comes with its backlog. In a draw among all, a slow worker would be sent
/// confirmations faster than it gives them, and the job's end would wait for its queue.
fn draw<T>(rng: &mut fastrand::Rng, mut workers: Vec<(T, u32)>) -> Option<T> {
    let behind = workers.iter().filter(|&&(_, backlog)| backlog > 0).count();
    let in_draw = workers.len() - behind.min(workers.len() / PASSED_OVER);
    if in_draw < workers.len() {
        // The shuffle settles ties, which would otherwise go by ids that a stranger can choose.
        rng.shuffle(&mut workers);
        workers.select_nth_unstable_by_key(in_draw, |&(_, backlog)| backlog);
        workers.truncate(in_draw);
    }
    rng.choice(workers).map(|(worker, _)| worker)
}

impl Job {
    /// Whether the job has strangers' steps confirmed before they count, rather than replayed afterwards.
    pub(super) fn asks_for_confirmation(&self) -> bool {
        !self.spec.options.verify_sample && !self.spec.options.verify_all
    }

    /// How often a step that is delegated here may have to be run before it counts.
    pub(in crate::job) fn runs_of_a_step(&self) -> u32 {
        1 + u32::from(self.workforce.has_strangers && self.asks_for_confirmation())
    }

    pub(super) fn confirm(&mut self, world: &mut World, id: TaskId) {
        let Some(step) = self.delegation.steps.get(&id) else { return };
        let Some(Answer { receipt, .. }) = &step.answer else { return };
        let settling = self.steps.purposes().filter(|purpose| matches!(purpose, Purpose::Settle(..))).count();
        let has_thread = self.can_check(world) && settling < self.threads(world).max(1) as usize;
        let is_sampled = world.rng.f64() < checked_share(self.upheld_steps(world, &step.worker)) && has_thread;
        match self.would_stop_job(receipt) {
            true => self.settle(world, id, false),
            false if is_sampled => self.settle(world, id, true),
            false => self.draw_confirmer(world, id),
        }
    }

    pub(super) fn draw_confirmer(&mut self, world: &mut World, id: TaskId) {
        let longest = self.longest_step();
        let Some(step) = self.delegation.steps.get_mut(&id) else { return };
        let Some(answer) = &mut step.answer else { return };
        let is_new = |peer: &PeerId| *peer != step.worker && answer.confirmers.iter().all(|it| it.worker != *peer);
        let site = world.trust.clearance(&step.worker).site;
        let is_elsewhere = |peer: &PeerId| world.trust.clearance(peer).site != site;
        // Accomplices must gain nothing by keeping the workers at other addresses busy, so one that is late or sits the
        // job out still bars the first worker's own address. This member then replays the step itself.
        let has_choice = world.pool.workers().any(|(peer, _)| is_elsewhere(peer));
        let others = self.workforce.able().filter(|peer| is_new(peer) && (is_elsewhere(peer) || !has_choice));
        let others = others.map(|peer| (peer, world.pool.worker(&peer).map_or(0, Worker::backlog))).collect();
        let drawn = draw(&mut world.rng, others);
        let Some(worker) = drawn.filter(|_| answer.confirmers.len() < MOST_CONFIRMERS) else {
            return self.settle(world, id, false);
        };
        // The worker may have a step in hand and another to confirm, and may be slower than the first.
        let patience: Duration = SILENCE + longest * 3 + answer.took * 4;
        let task = world.rng.u64(..);
        answer.confirmers.push(Confirmer { task, worker, receipt: None });
        answer.stage = Stage::Confirming(self.delegation.alarms.after(world, id, patience));
        let (again, metas) = (answer.receipt.step.clone(), step.captured.metas.clone());
        self.send_task(world, worker, (task, id), again, metas);
    }

    /// Draws another worker once those drawn so far have all gone, or have had their time.
    pub(super) fn await_confirmers(&mut self, world: &mut World, id: TaskId, until: Duration) {
        let Some(answer) = self.delegation.answer(id) else { return };
        let is_up = |confirmer: &&Confirmer| {
            world.pool.task(confirmer.task).and(world.pool.worker(&confirmer.worker)).is_some()
        };
        let awaited = answer.confirmers.iter().rfind(is_up).map(|confirmer| confirmer.worker);
        if awaited.is_none() || self.delegation.alarms.due(world, id, until) {
            awaited.into_iter().for_each(|late| self.workforce.on_setback(world, late, None));
            self.draw_confirmer(world, id);
        }
    }

    pub(super) fn lose_confirmer(&mut self, world: &mut World, id: TaskId, task: TaskId) {
        world.pool.remove(task);
        if let Some(&mut Answer { stage: Stage::Confirming(until), .. }) = self.delegation.answer(id) {
            self.await_confirmers(world, id, until);
        }
    }

    pub(super) fn on_confirmation(&mut self, world: &mut World, id: TaskId, task: TaskId, said: Testimony) {
        let Some(answer) = self.delegation.answer(id) else { return };
        answer.confirmers.iter_mut().filter(|it| it.task == task).for_each(|it| it.receipt = Some(said.receipt));
        let first = *answer.testimony;
        match answer.stage {
            Stage::Confirming(_) if said.receipt == first.receipt => {
                self.workforce.on_success(&said.worker);
                self.collect_outputs(world, id, vec![first.worker, said.worker], Some(said.worker));
            }
            Stage::Confirming(_) => self.settle(world, id, false),
            Stage::Settling { .. } | Stage::Collecting { .. } => {}
        }
    }

    /// Replays the step here.
    pub(super) fn settle(&mut self, world: &mut World, id: TaskId, is_sample: bool) {
        if !self.can_check(world) {
            return self.drop_delegated(world, id);
        }
        let Some(step) = self.delegation.steps.get_mut(&id) else { return };
        let Some(answer) = step.answer.as_mut().filter(|answer| matches!(answer.stage, Stage::Confirming(_))) else {
            return;
        };
        answer.stage = Stage::Settling { is_sample };
        let purpose = Purpose::Settle(id, answer.receipt.clone());
        self.steps.queue(purpose, answer.receipt.step.clone(), step.captured.metas.clone());
    }

    /// This member's replay has ended, with no receipt if it could not be made.
    pub(in crate::job) fn on_settled(&mut self, world: &mut World, id: TaskId, replayed: Option<Receipt>) {
        let Some(Answer { stage: Stage::Settling { is_sample }, testimony, confirmers, .. }) =
            self.delegation.answer(id)
        else {
            return;
        };
        let Some(truth) = replayed.map(|receipt| receipt.id()) else {
            if !*is_sample {
                return self.drop_delegated(world, id);
            }
            self.delegation.answer(id).into_iter().for_each(|answer| answer.stage = Stage::Confirming(world.now));
            return self.draw_confirmer(world, id);
        };
        let is_upheld = testimony.receipt == truth;
        let answers = confirmers.iter().filter_map(|confirmer| Some((confirmer.worker, confirmer.receipt?)));
        let answers = answers.chain([(testimony.worker, testimony.receipt)]);
        // A trusted worker's wrong receipt is a fault of its machine, and no reason for a ban.
        let liars: Vec<_> = answers.filter(|(peer, said)| *said != truth && !world.is_trusted(peer)).collect();
        for (liar, _) in liars {
            let entry = self.state_that(world, Statement::Banned(liar));
            self.note_ban(world, &entry);
            self.workforce.exclude(liar);
        }
        if is_upheld { self.enter_delegated(world, id, Some(world.me)) } else { self.drop_delegated(world, id) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often each worker is drawn in 9,000 draws.
    fn draws(backlogs: &[u32]) -> Vec<u32> {
        let (mut rng, mut counts) = (fastrand::Rng::with_seed(1), vec![0; backlogs.len()]);
        for _ in 0..9000 {
            counts[draw(&mut rng, backlogs.iter().copied().enumerate().collect()).unwrap()] += 1;
        }
        counts
    }

    #[test]
    fn the_workers_that_are_furthest_behind_are_not_drawn() {
        let counts = draws(&[0, 5, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0]);
        assert_eq!((counts[1], counts[12]), (0, 0));
        assert_eq!(counts.iter().filter(|count| (420..580).contains(*count)).count(), 18, "{counts:?}");
    }

    #[test]
    fn an_accomplice_gains_a_ninth_at_most_by_loading_all_the_others() {
        let counts = draws(&[9, 9, 9, 0, 9, 9, 9, 9, 9, 9]);
        assert!((920..1080).contains(&counts[3]), "{counts:?}");
        assert!(counts.iter().all(|&count| count > 800), "ties are settled at random: {counts:?}");
    }

    #[test]
    fn among_few_workers_none_is_left_out() {
        assert!(draws(&[0, 9, 0]).iter().all(|count| (2800..3200).contains(count)));
        assert_eq!(draw::<usize>(&mut fastrand::Rng::with_seed(1), Vec::new()), None);
    }
}
