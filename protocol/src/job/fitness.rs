//! What this member can lend to a job, and what it tells the others when something is in the way.

use std::time::Duration;

use model::trust::Rights;

use super::Job;
use crate::pace::{HEARTBEAT, SILENCE, millis, seconds};
use crate::world::World;
use crate::{Capacity, Deed, Lending, Native, Obstacle};

/// The wait after a first setback. It doubles with each that follows, up to about a minute.
const FIRST_WAIT: Duration = millis(250);
const MOST_DOUBLINGS: u32 = 8;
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

/// A step failed for this machine's own reasons, so the machine sits the job out for a while.
#[derive(Debug)]
struct Setback {
    obstacle: Obstacle,
    until: Duration,
    times: u32,
}

impl Fitness {
    pub fn on_setback(&mut self, world: &mut World, obstacle: Obstacle) {
        let times = self.setback.as_ref().map_or(0, |setback| setback.times);
        let until = world.after(FIRST_WAIT * (1 << times.min(MOST_DOUBLINGS)));
        self.setback = Some(Setback { obstacle, until, times: times + 1 });
    }

    pub fn on_success(&mut self) {
        self.setback = None;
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
        (self.spec.submitter == world.me || is_allowed)
            && self.admits(world, &world.me)
            && !self.ledger.book().is_banned(&world.me)
    }

    /// Native commands go only to members that came by a private invitation.
    pub(super) fn admits(&self, world: &World, peer: &model::PeerId) -> bool {
        !self.spec.options.needs.is_native() || self.trusts(world, peer)
    }

    /// Why this machine can take none of the job's steps, however idle it is.
    fn misfit(&self, world: &World) -> Option<Obstacle> {
        let (needs, Capacity { memory, native, .. }) = (&self.spec.options.needs, world.capacity);
        let threads = self.threads_lent(world);
        Some(match &needs.platform {
            _ if self.ledger.book().engine != world.engine => Obstacle::Engine(world.engine),
            Some(platform) if *platform != world.platform => Obstacle::Platform(world.platform.clone()),
            Some(_) if native == Native::NoSandbox => Obstacle::NoSandbox,
            Some(_) if native == Native::NoConsent && self.spec.submitter != world.me => Obstacle::NoConsent,
            _ if needs.memory.is_some_and(|needed| needed > memory) => Obstacle::TooLittleMemory(memory),
            _ if (1..needs.cores).contains(&threads) => Obstacle::TooFewCores(threads),
            _ => return None,
        })
    }

    /// The threads that this member has for the job.
    pub(super) fn threads(&self, world: &World) -> u32 {
        let is_able = !world.stopping && !self.fitness.sits_out(world.now) && self.may_work(world);
        if is_able && self.misfit(world).is_none() { self.threads_lent(world) } else { 0 }
    }

    /// The threads that a new step takes up: one, unless its calls need more cores or more than a thread's memory.
    pub(super) fn width(&self, world: &World) -> u32 {
        let (needs, threads) = (&self.spec.options.needs, self.threads_lent(world).max(1));
        let side_by_side = needs.memory.and_then(|needed| world.capacity.memory.checked_div(needed));
        let for_memory = side_by_side.map_or(1, |count| u64::from(threads).div_ceil(count.max(1)) as u32);
        needs.cores.max(for_memory).max(self.memory.width()).min(threads)
    }

    /// How many of the job's steps can run here side by side.
    pub(super) fn places_for_steps(&self, world: &World) -> u32 {
        self.threads(world) / self.width(world)
    }

    /// What the keeper should know of this member. None once the member is leaving.
    pub(super) fn lending(&self, world: &World) -> Option<Lending> {
        let could_work = world.capacity.is_lender && self.may_work(world) && self.misfit(world).is_none();
        let memory = if could_work { world.capacity.memory } else { 0 };
        (!world.stopping || !self.has_handed_on()).then(|| Lending { threads: self.places_for_steps(world), memory })
    }

    /// Whether no other member could take a step that has not fitted here since `since`. A stranger never decides so,
    /// since nobody could check its word.
    pub(super) fn is_last_resort(&self, world: &World, since: Duration) -> bool {
        let book = self.ledger.book();
        let all_are_in = world.up.iter().all(|peer| book.seats.contains_key(peer)) || since + RECRUITING <= world.now;
        let could_help = |(peer, seat): (&model::PeerId, &crate::Seat)| {
            let has_failed = book.obstacles.contains_key(peer) && !self.trusts(world, peer);
            *peer != world.me && seat.memory > world.capacity.memory && !has_failed
        };
        self.trusts(world, &world.me) && all_are_in && !book.seats.iter().any(could_help)
    }

    /// What is in this member's way now.
    pub fn obstacle(&self, world: &World) -> Option<Obstacle> {
        // Only the submitter must hold the whole result. A worker's lack of room matters once it has cost a step.
        if self.steward.is_some() && self.lacks_room() {
            return Some(Obstacle::DiskFull(world.capacity.disk));
        }
        if world.capacity.is_lender && self.is_refused(world) {
            return Some(Obstacle::Refused);
        }
        let lends = world.capacity.is_lender && self.may_work(world);
        (self.misfit(world).filter(|_| lends))
            .or_else(|| self.fitness.setback.as_ref().map(|setback| setback.obstacle.clone()))
            .or_else(|| self.memory.is_short().then_some(Obstacle::OutOfMemory(world.capacity.memory)))
            .or_else(|| self.supply.long_fetch(world.now).map(Obstacle::Fetching))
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
        let book = self.ledger.book();
        let submitter_is_full = matches!(book.obstacles.get(&self.spec.submitter), Some(Obstacle::DiskFull(_)));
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
        let (obstacle, book) = (self.fitness.obstacle.as_ref().map(|(obstacle, _)| obstacle), self.ledger.book());
        let is_known = book.obstacles.get(&world.me) == obstacle;
        if is_known || self.seal.authority.last || !book.seats.contains_key(&world.me) {
            return;
        }
        // Most obstacles pass in a moment, and are not worth an entry.
        let has_lasted = obstacle.is_none() || world.due(since + HEARTBEAT / 2);
        if has_lasted && self.fitness.stated_at.is_none_or(|at| world.due(at + SILENCE)) {
            self.fitness.stated_at = Some(world.now);
            world.after(SILENCE);
            self.state_that(world, Deed::Obstacle(obstacle.cloned()));
        }
    }
}
