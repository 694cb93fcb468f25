//! What this member can lend to a job, and what it tells the others when something is in the way.

use std::time::Duration;

use model::trust::Rights;

use super::Job;
use crate::pace::{HEARTBEAT, SILENCE, millis, seconds};
use crate::world::World;
use crate::{Capacity, Lending, Obstacle, Statement};

/// The wait after a first setback. It doubles with each that follows, up to about two minutes.
const FIRST_WAIT: Duration = millis(250);
const MOST_DOUBLINGS: u32 = 9;
/// Where a setting is too small the wait goes on doubling, to about half an hour. Each try fetches the step's data again,
/// and a change of that setting ends the wait at once.
const MOST_DOUBLINGS_WHEN_SHORT: u32 = 13;
/// The time in which the keeper brings in every member that might have more memory.
const RECRUITING: Duration = seconds(10);

#[derive(Debug, Default)]
pub struct Fitness {
    setback: Option<Setback>,
    /// The member's present obstacle, and since when it has had one.
    obstacle: Option<(Obstacle, Duration)>,
    /// When the member last wrote its obstacle, which may still be on its way to the keeper.
    stated_at: Option<Duration>,
    /// The caps, and the count of [`World::room_made`], under which shortages were met.
    circumstances: Option<(u64, Option<u64>, u64)>,
    submitter_was_full: bool,
}

/// A step failed for its machine's own reasons, so the machine sits the job out for a while.
#[derive(Debug)]
pub struct Setback {
    pub obstacle: Option<Obstacle>,
    pub until: Duration,
    times: u32,
}

impl Setback {
    pub fn after(last: Option<&Self>, world: &mut World, obstacle: Option<Obstacle>) -> Self {
        let is_shortage = matches!(obstacle, Some(Obstacle::DiskFull(Some(_)) | Obstacle::OutOfMemory(_)));
        let doublings = if is_shortage { MOST_DOUBLINGS_WHEN_SHORT } else { MOST_DOUBLINGS };
        let times = last.map_or(0, |last| last.times);
        Self { obstacle, until: world.after(FIRST_WAIT * (1 << times.min(doublings))), times: times.saturating_add(1) }
    }

    /// Whether the setting that was too small has been changed.
    pub fn is_outdated_by(&self, capacity: &Capacity) -> bool {
        match self.obstacle {
            Some(Obstacle::DiskFull(disk)) => disk != capacity.disk,
            Some(Obstacle::OutOfMemory(memory)) => memory != capacity.memory,
            _ => false,
        }
    }

    /// Whether it has come back often enough to be no passing trouble.
    pub fn is_lasting(&self) -> bool {
        self.times > MOST_DOUBLINGS / 2
    }
}

impl Fitness {
    pub fn on_setback(&mut self, world: &mut World, obstacle: Obstacle) {
        self.setback = Some(Setback::after(self.setback.as_ref(), world, Some(obstacle)));
    }

    pub fn on_success(&mut self) {
        self.setback = None;
    }

    /// A replay has ended. It may only have made an input again, for a step that will not fit the disk this time either.
    pub fn on_replayed(&mut self, takes_steps: bool) {
        self.setback.take_if(|setback| !takes_steps || !matches!(setback.obstacle, Some(Obstacle::DiskFull(Some(_)))));
    }

    /// A delegated step has passed through this machine, which shows that its disk has room again.
    pub fn on_delegated(&mut self) {
        self.setback.take_if(|setback| matches!(setback.obstacle, Some(Obstacle::DiskFull(_))));
    }

    pub fn sits_out(&self, now: Duration) -> bool {
        self.setback.as_ref().is_some_and(|setback| now < setback.until)
    }
}

impl Job {
    /// The threads that the owner lends to this job's submitter now.
    pub(super) fn threads_lent(&self, world: &World) -> u32 {
        if self.spec.submitter == world.me {
            world.capacity.threads.max(world.capacity.own_threads)
        } else {
            world.capacity.threads
        }
    }

    /// Whether the machine's owner refuses the job's submitter, or the submitter has lost the right to submit.
    pub(super) fn is_refused(&self, world: &World) -> bool {
        self.spec.submitter != world.me && !world.has_right(&self.spec.submitter, Rights::SUBMIT)
    }

    fn may_work(&self, world: &World) -> bool {
        let is_allowed = world.has_right(&world.me, Rights::WORK) && !self.is_refused(world);
        self.spec.submitter == world.me || is_allowed
    }

    /// Why this machine can take none of the job's steps, however idle it is.
    fn misfit(&self, world: &World) -> Option<Obstacle> {
        let of_engine = (self.ledger.projection().engine != world.engine).then_some(Obstacle::Engine(world.engine));
        of_engine.or_else(|| {
            world.capacity.misfit(&self.spec.options.needs, &world.platform, self.spec.submitter == world.me)
        })
    }

    /// Whether this machine can replay a step now. It lends one thread for that where it otherwise lends none.
    pub(super) fn can_check(&self, world: &World) -> bool {
        !world.stopping && !self.fitness.sits_out(world.now) && !self.is_refused(world) && self.misfit(world).is_none()
    }

    /// Whether this member may give steps to the workers attached to it. Their data passes through its disk, and it
    /// must be able to settle what strangers disagree on.
    pub(super) fn may_delegate(&self, world: &World) -> bool {
        let is_able = !world.stopping && !self.fitness.sits_out(world.now) && !self.is_refused(world);
        is_able && self.ledger.projection().engine == world.engine
    }

    /// The threads that this member has for the job.
    pub(super) fn threads(&self, world: &World) -> u32 {
        let is_able = !world.stopping && !self.fitness.sits_out(world.now) && self.may_work(world);
        if is_able && self.misfit(world).is_none() { self.threads_lent(world) } else { 0 }
    }

    /// The threads that a new step takes up here.
    pub(super) fn width(&self, world: &World) -> u32 {
        let threads = self.threads_lent(world).max(1);
        world.capacity.width(&self.spec.options.needs, threads).max(self.memory.width()).min(threads)
    }

    /// How many of the job's steps can run here side by side.
    pub(super) fn places_for_steps(&self, world: &World) -> u32 {
        self.threads(world) / self.width(world)
    }

    /// What the keeper should know of this member. None once the member is leaving.
    pub(super) fn lending(&self, world: &World) -> Option<Lending> {
        let could_work = world.capacity.is_lender && self.may_work(world) && self.misfit(world).is_none();
        let memory = if could_work { world.capacity.memory } else { 0 };
        (!world.stopping || !self.has_handed_on())
            .then(|| Lending { threads: self.places_for_steps(world) + self.workforce.threads, memory })
    }

    /// Whether no other member could take a step that has not fitted here since `since`.
    pub(super) fn is_last_resort(&self, world: &World, since: Duration) -> bool {
        let seats = &self.ledger.projection().seats;
        let is_in = |peer: &model::PeerId| seats.contains_key(peer) || !world.is_trusted(peer);
        let all_are_in = world.up.iter().all(is_in) || since + RECRUITING <= world.now;
        all_are_in && self.can_check(world) && seats.values().all(|seat| seat.memory <= world.capacity.memory)
    }

    /// Whether an attached worker could take a step that has not fitted here.
    pub(super) fn has_larger_worker(&self, world: &World) -> bool {
        self.workforce.able().any(|worker| world.lends_more_memory(&worker))
    }

    /// What is in this member's way now.
    pub fn obstacle(&self, world: &World) -> Option<Obstacle> {
        // Only the submitter must hold the whole result. A worker's lack of room matters once it has cost a step.
        if self.submitter.is_some() && self.lacks_room() {
            return Some(Obstacle::DiskFull(world.capacity.disk));
        }
        if world.capacity.is_lender && self.is_refused(world) {
            return Some(Obstacle::Refused);
        }
        let lends = world.capacity.is_lender && self.may_work(world);
        // A setback is cleared only by a step that succeeds, so one that has been sat out must not hide a lack of memory.
        let setback = self.fitness.setback.as_ref().and_then(|setback| setback.obstacle.clone());
        (self.misfit(world).filter(|_| lends))
            .or_else(|| setback.clone().filter(|_| self.fitness.sits_out(world.now)))
            .or_else(|| self.memory.is_short().then_some(Obstacle::OutOfMemory(world.capacity.memory)))
            .or(setback)
            .or_else(|| self.fetcher.long_fetch(world.now).map(Obstacle::Fetching))
            .or_else(|| self.workforce.obstacle())
    }

    /// Ends the waits whose cause has gone, and keeps the ledger's word on this member's obstacle true.
    pub(super) fn review_fitness(&mut self, world: &mut World) {
        let circumstances = (world.capacity.memory, world.capacity.disk, world.room_made);
        if let Some(before) = self.fitness.circumstances.replace(circumstances).filter(|&it| it != circumstances) {
            if before.0 != circumstances.0 {
                self.memory = Default::default();
            }
            self.room.reconsider(before.1 != circumstances.1);
            self.end_wait(world);
        }
        let projection = self.ledger.projection();
        let submitter_is_full = matches!(projection.obstacles.get(&self.spec.submitter), Some(Obstacle::DiskFull(_)));
        if std::mem::replace(&mut self.fitness.submitter_was_full, submitter_is_full) && !submitter_is_full {
            self.end_wait(world);
        }
        self.memory.tidy(self.ledger.view());
        if let Some(setback) = &self.fitness.setback {
            world.due(setback.until);
        }
        self.state_obstacle(world);
    }

    fn end_wait(&mut self, world: &World) {
        if let Some(setback) = &mut self.fitness.setback {
            setback.until = setback.until.min(world.now);
        }
        self.chooser.hurry();
    }

    fn state_obstacle(&mut self, world: &mut World) {
        let since = self.fitness.obstacle.as_ref().map_or(world.now, |(_, since)| *since);
        self.fitness.obstacle = self.obstacle(world).map(|obstacle| (obstacle, since));
        let (obstacle, projection) =
            (self.fitness.obstacle.as_ref().map(|(obstacle, _)| obstacle), self.ledger.projection());
        let is_known = projection.obstacles.get(&world.me) == obstacle;
        if is_known || self.seal.authority.last || !projection.seats.contains_key(&world.me) {
            return;
        }
        // Most obstacles pass in a moment, and are not worth an entry.
        let has_lasted = obstacle.is_none() || world.due(since + HEARTBEAT / 2);
        if has_lasted && self.fitness.stated_at.is_none_or(|at| world.due(at + SILENCE)) {
            self.fitness.stated_at = Some(world.now);
            world.after(SILENCE);
            self.state_that(world, Statement::Obstacle(obstacle.cloned()));
        }
    }
}
