//! What a free thread does next: its own outputs, its share of the deal, a theft, or a straggler's step.

mod join_in;
mod sample;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::{BucketId, Demand, FreeWork, Meta, PeerId, Role, Step, Task};

use super::Job;
use super::claims::BucketSet;
use super::follow::Follower;
use crate::deal::shared_hand;
use crate::pace::{self, HEARTBEAT, millis};
use crate::world::World;
use sample::Sample;

const MOST_SHADOWS: usize = 16;
const MOST_FAILURES: u32 = 8;
/// With more buckets than this, a member with attached workers waits this long for each between two plans, which keeps
/// planning to about a hundredth of its time.
const FEW_BUCKETS: u32 = 256;
const PLANNING_A_BUCKET: Duration = Duration::from_micros(200);
const ROUND_MS: u64 = 10_000;

#[derive(Debug, Default)]
pub struct Chooser {
    /// Something has changed since the last look, besides the ledger.
    stirred: bool,
    revision: u64,
    looked: Option<Duration>,
    planned_at: Duration,
    /// When to look again even if nothing changes.
    poll_at: Option<Duration>,
    idle_since: Option<Duration>,
    /// The first task that was dealt to others, and since when it has lain.
    lying: Option<(BucketId, Duration)>,
    steal_at: Duration,
    /// This member's share of the last plan, for the attached workers that come free before the next plan.
    stock: VecDeque<Task>,
    shadows: VecDeque<Step>,
    has_shadowed: bool,
    /// Until when it takes no step but another's.
    shadow_due: Duration,
    turns: u32,
    /// As of the last look.
    pub threads: u32,
    pub busy: u32,
    pub free_work: FreeWork,
}

impl Chooser {
    pub fn stir(&mut self) {
        self.stirred = true;
    }

    /// Looks at once, however lately it did.
    pub fn hurry(&mut self) {
        (self.stirred, self.looked) = (true, None);
    }

    pub fn shadow(&mut self, step: Step, allowed: bool) {
        if allowed {
            self.shadows.push_front(step);
            self.shadows.truncate(MOST_SHADOWS);
            self.hurry();
        }
    }
}

/// Who is doing what, as far as this member knows.
struct Floor {
    taken: BucketSet,
    /// The free threads of each worker that answers.
    free: BTreeMap<PeerId, u32>,
    steps: u32,
    /// The free buckets that nobody has taken.
    waiting: usize,
    demand: Demand,
}

impl Floor {
    fn idle(&self) -> Vec<PeerId> {
        self.free.iter().filter(|&(_, &free)| free > 0).map(|(&peer, _)| peer).collect()
    }
}

impl Job {
    /// Begins steps while there are free threads and work for them.
    pub(super) fn choose_work(&mut self, world: &mut World) {
        self.begin_from_stock(world);
        let mut failures = 0;
        while self.has_room(world) && !self.capture.is_dormant(world.now) && self.should_look(world) {
            let under_way = self.steps.len();
            if !self.look(world) {
                return;
            }
            // An attempt can end on the spot, at this member's own holder.
            failures += u32::from(self.steps.len() == under_way);
            if failures > MOST_FAILURES {
                (self.chooser.stirred, self.chooser.poll_at) = (false, Some(world.after(HEARTBEAT)));
                return;
            }
            self.chooser.idle_since = None;
            self.chooser.hurry();
        }
    }

    /// Goes on with the last plan, until it is old enough to have missed more pressing work.
    fn begin_from_stock(&mut self, world: &mut World) {
        if !self.is_planning_costly() || world.now > self.chooser.planned_at + self.longest_step() / 2 {
            self.chooser.stock.clear();
        }
        while !self.chooser.stock.is_empty()
            && self.has_room(world)
            && !self.capture.is_dormant(world.now)
            && let Some(task) = self.chooser.stock.pop_front()
        {
            let (step, view) = (self.step_for(&task), self.ledger.view());
            let is_current = view.shared(step.solution).is_some_and(|shared| shared.id == step.shared);
            let is_taken = self.claims.on(&step.spent).is_some()
                || step.spent.iter().any(|id| self.capture.is_held(world.now, id));
            if is_current && !is_taken && view.check_step(&step).is_ok() {
                self.begin(world, step, Some(task.rule), false);
            }
        }
    }

    fn is_planning_costly(&self) -> bool {
        !self.workforce.is_empty() && self.ledger.view().live().len() > FEW_BUCKETS as usize
    }

    fn should_look(&mut self, world: &mut World) -> bool {
        let (gap, buckets) = (self.look_gap(), self.ledger.view().live().len() as u32);
        let is_costly = self.is_planning_costly();
        let chooser = &mut self.chooser;
        if is_costly && !world.due(chooser.planned_at + PLANNING_A_BUCKET * buckets) {
            return false;
        }
        let changed = chooser.stirred || chooser.revision != self.ledger.revision();
        let look = (changed && chooser.looked.is_none_or(|at| world.due(at + gap)))
            || chooser.poll_at.is_some_and(|at| world.due(at));
        if look {
            (chooser.stirred, chooser.revision) = (false, self.ledger.revision());
            (chooser.looked, chooser.poll_at, chooser.planned_at) = (Some(world.now), None, world.now);
        }
        look
    }

    /// Planning costs more, and changes come faster, the larger the job.
    fn look_gap(&self) -> Duration {
        Duration::from_micros(500) * self.ledger.projection().seats.len() as u32
    }

    /// The time in which a member that was dealt a task should have been heard to take it.
    pub(super) fn patience(&self, world: &World) -> Duration {
        millis(60) + world.round_trip * 6 + self.look_gap() * 2
    }

    fn look(&mut self, world: &mut World) -> bool {
        if self.take_shadow(world) {
            return true;
        }
        if world.now < self.chooser.shadow_due {
            self.chooser.poll_at = Some(self.chooser.shadow_due);
            world.due(self.chooser.shadow_due);
            return false;
        }
        let floor = self.floor(world);
        let now = world.now;
        let redundancy = self.spec.options.redundancy.max(1);
        // Planning takes time in proportion to the job, so a member with attached workers plans for all of them at once.
        let wanted = if self.workforce.is_empty() || redundancy > 1 { 1 } else { floor.free[&world.me].max(1) };
        let spare = if self.is_planning_costly() && redundancy == 1 { self.workforce.threads } else { 0 };
        let needed = (wanted + spare) as usize * floor.idle().len();
        let sample = if spare > 0 { Sample::of(floor.waiting, needed, &mut world.rng) } else { None };
        let tasks = self.plan(world, &floor, sample, wanted as usize);
        let crowded =
            redundancy > 1 && floor.steps > 0 && (floor.steps + 1).saturating_mul(redundancy) > self.chooser.threads;
        let mut picked = if crowded { Vec::new() } else { self.pick(world, &floor, &tasks, (wanted + spare) as usize) };
        self.chooser.stock = picked.drain(picked.len().min(wanted as usize)..).cloned().collect();
        for task in &picked {
            let step = self.step_for(task);
            self.cast_shadows(world, &floor, &step);
            self.begin(world, step, Some(task.rule), floor.demand.idle as usize > tasks.len());
        }
        if !picked.is_empty() {
            return true;
        }
        let idle_for = now - *self.chooser.idle_since.get_or_insert(now);
        if tasks.is_empty() {
            self.chooser.lying = None;
            if floor.taken.is_empty() && self.ledger.view().is_inert() {
                // The keeper must hear of whatever made the view inert.
                self.role.if_following(Follower::offer_all_steps);
                return false;
            }
            self.note_own_grants(world, &floor);
            self.steal(world, &floor, idle_for);
        }
        self.chooser.poll_at = Some(world.after((idle_for / 4).min(HEARTBEAT).max(self.patience(world))));
        self.duplicate_straggler(world, &floor)
    }

    /// The tasks on buckets that nobody has taken. A sample's are enough if they are as many as `wanted`.
    fn plan(&self, world: &World, floor: &Floor, sample: Option<Sample>, wanted: usize) -> Vec<Task> {
        let view = self.ledger.view();
        let available = |meta: &Meta| !floor.taken.contains(&meta.id) && !self.capture.is_held(world.now, &meta.id);
        // One bucket that is out of reach would hold up every other of its group, so it waits while there is other work.
        let in_reach = |meta: &Meta| {
            meta.role != Role::Inert
                || meta.id.is_first()
                || self.held.contains(&meta.hash)
                || self.ledger.places(meta.id).iter().any(|peer| *peer != world.me && world.is_reachable(peer))
        };
        if let Some(sample) = sample {
            let is_near = |meta: &Meta| sample.has(meta.id) || self.held.contains(&meta.hash);
            let tasks = view.tasks(&floor.demand, |meta| is_near(meta) && available(meta) && in_reach(meta));
            if tasks.len() >= wanted {
                return tasks;
            }
        }
        let tasks = view.tasks(&floor.demand, |meta| available(meta) && in_reach(meta));
        if tasks.is_empty() && !view.live().all(in_reach) { view.tasks(&floor.demand, available) } else { tasks }
    }

    fn floor(&mut self, world: &World) -> Floor {
        let projection = self.ledger.projection();
        let workers =
            self.companions(world).map(|(peer, seat)| (peer, seat.threads)).filter(|&(_, threads)| threads > 0);
        let mut free: BTreeMap<_, _> = workers.collect();
        let own_threads = self.places_for_steps(world);
        let threads =
            free.values().fold(own_threads + self.workforce.threads, |sum, &threads| sum.saturating_add(threads));
        let (mut taken, mut steps): (BucketSet, _) = (self.steps.buckets().collect(), self.steps.len());
        if self.memory.is_short() && !self.has_larger_worker(world) {
            taken.extend(self.memory.avoided(world.now, |since| self.is_last_resort(world, since)));
        }
        for claimed in self.claims.standing(world, self.ledger.view()) {
            steps += u32::from(taken.insert(claimed.buckets[0]));
            taken.extend(&claimed.buckets[1..]);
            for claimant in claimed.claimants(world) {
                free.entry(claimant.member).and_modify(|free| *free = free.saturating_sub(1));
            }
        }
        free.insert(world.me, own_threads.saturating_sub(self.steps.count()) + self.room_in_pool(world));
        let idle = free.values().fold(0u32, |sum, &free| sum.saturating_add(free));
        let reserve = self.seal.reserve.max(self.reserve()).min(1 << 20);
        let mut demand = Demand::new(threads.saturating_add(reserve), idle.saturating_add(reserve), &self.spec.options);
        let mut waiting = 0;
        let free_buckets = self.ledger.view().live().filter(|meta| meta.role == Role::Free);
        self.chooser.free_work =
            FreeWork::of(free_buckets.inspect(|meta| waiting += usize::from(!taken.contains(&meta.id))));
        // Threads that are only between two steps are no reason to cut work finer.
        if waiting >= demand.workers as usize {
            demand.idle = demand.idle.min(1);
        }
        // A step keeps its buckets until it is confirmed, and its worker needs others meanwhile.
        demand.workers = demand.workers.saturating_mul(self.runs_of_a_step());
        (self.chooser.threads, self.chooser.busy) = (threads, threads.saturating_sub(idle));
        // Once work has been timed, a step is worth its overhead if it lasts a sixteenth of the longest.
        if projection.is_timed() {
            demand.grain = projection.work_in(self.longest_step() / 16).max(1);
        }
        Floor { taken, free, steps, waiting, demand }
    }

    /// The first member that answers among those with the largest of a task's buckets.
    fn home(&self, world: &World, task: &Task) -> PeerId {
        let size = |&id: &BucketId| self.ledger.view().get(id).map(|meta| meta.size());
        let largest =
            if let &[only] = &task.spend[..] { Some(only) } else { task.spend.iter().copied().max_by_key(size) };
        let places = largest.filter(|id| !id.is_first()).map_or(&[][..], |id| self.ledger.places(id));
        places.iter().copied().find(|peer| world.is_reachable(peer)).unwrap_or(self.spec.submitter)
    }

    /// Up to `count` tasks: those whose buckets lie here, then this member's share of the others.
    fn pick<'t>(&mut self, world: &mut World, floor: &Floor, tasks: &'t [Task], count: usize) -> Vec<&'t Task> {
        let mut free = floor.free.clone();
        let (mut own, mut homeless, mut dealt, mut left_at_home) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for task in tasks {
            let home = self.home(world, task);
            match free.get_mut(&home) {
                _ if home == world.me => own.push(task),
                Some(threads @ 1..) => {
                    *threads -= 1;
                    left_at_home.push(task);
                }
                Some(_) => dealt.push(task),
                None => {
                    homeless.push(task);
                    dealt.push(task);
                }
            }
        }
        let idle: Vec<_> = free.iter().filter(|&(_, &free)| free > 0).map(|(&peer, _)| peer).collect();
        self.chooser.turns += 1;
        if count > 1 && own.len() >= count {
            return own.into_iter().take(count).collect();
        } else if count == 1 && !own.is_empty() {
            // Work that never ends must not starve what lies with no worker, nor what is less pressing.
            if idle.len() <= 1
                && !homeless.is_empty()
                && (self.ledger.projection().open || self.chooser.turns.is_multiple_of(2))
            {
                return Vec::from_iter(world.pick(&homeless));
            }
            return Vec::from_iter(if self.chooser.turns.is_multiple_of(4) {
                world.pick(&own)
            } else {
                self.by_rule(&own)
            });
        }
        let Some(&first) = dealt.first().or(left_at_home.first()).and_then(|task| task.spend.first()) else {
            return own;
        };
        let since = self.chooser.lying.filter(|&(bucket, _)| bucket == first).map_or(world.now, |(_, since)| since);
        self.chooser.lying = Some((first, since));
        let lain = world.now - since;
        let doublings = (lain.as_micros() / self.patience(world).as_micros()).min(32) as u32;
        if doublings > 0 {
            dealt.extend(left_at_home);
        }
        // Bytes move only if the work outlasts the move, or once waiting for their holder has cost as much.
        dealt.retain(|task| {
            pace::shipping(task.bytes) <= lain.max(millis(5))
                || pace::shipping(task.bytes) <= self.ledger.projection().time_for(task.work.unwrap_or(0))
                || !floor.free.contains_key(&self.home(world, task))
        });
        let rank = idle.partition_point(|&peer| peer < world.me);
        let mut hand = shared_hand(dealt.len(), idle.len(), rank, self.round(), doublings);
        // Views differ a little, so hands overlap, and most of all at their tops.
        if idle.len() > 2 {
            world.rng.shuffle(&mut hand);
        }
        let hand: Vec<_> = hand.into_iter().map(|index| dealt[index]).collect();
        if count == 1 {
            return Vec::from_iter(self.by_rule(&hand));
        }
        own.into_iter().chain(hand).take(count).collect()
    }

    /// An honest receipt that could not be checked is struck too, and the same step would only give it again. Each
    /// strike begins an epoch.
    fn step_for(&self, task: &Task) -> Step {
        let step = task.step(&self.spec.options);
        Step { seed: step.seed.wrapping_add(self.seal.authority.epoch.into()), ..step }
    }

    fn round(&self) -> u64 {
        u64::from(u16::from_le_bytes([self.id.0[0], self.id.0[1]])) + self.seal.age_ms / ROUND_MS
    }

    fn by_rule<'t>(&mut self, tasks: &[&'t Task]) -> Option<&'t Task> {
        let mut rules = Vec::new();
        for task in tasks {
            if !rules.contains(&task.rule) {
                rules.push(task.rule);
            }
        }
        let rule = self.capture.choose_rule(&rules)?;
        tasks.iter().copied().find(|task| task.rule == rule)
    }
}
