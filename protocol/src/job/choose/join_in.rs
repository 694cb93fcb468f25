//! Steps that another member has too: redundant ones, those to steal from, and those that straggle.

use std::cmp::Reverse;
use std::time::Duration;

use model::{BucketId, Role, Step};

use super::Floor;
use crate::deal::shared_hand;
use crate::job::Job;
use crate::job::claims::{Claimant, Claimed};
use crate::pace::HEARTBEAT;
use crate::world::{Awaited, World};
use crate::{Ask, Headway};

/// A step is run by its taker and by two more at most, unless they are not to be trusted.
const MOST_RUNNERS: usize = 3;
/// A member with many idle workers asks for shares of this many steps at a time.
const MOST_VICTIMS: u32 = 8;
/// A worker straggles if the job's steps have run this many times as fast.
const MUCH_SLOWER: u64 = 3;
/// A rate of work counts once it has been measured over this many milliseconds.
const TIMED_MILLIS: u64 = 100;

impl Job {
    /// Begins a step that another member has asked for.
    pub(super) fn take_shadow(&mut self, world: &mut World) -> bool {
        // A request can overtake the receipt that makes its buckets.
        let is_known = |job: &Self, step: &Step| step.inputs().all(|id| job.meta(id).is_some());
        while let Some(place) = self.chooser.shadows.iter().position(|step| is_known(self, step))
            && let Some(step) = self.chooser.shadows.remove(place)
        {
            if self.ledger.view().check_step(&step).is_ok() && !self.steps.spends_any(&step.spent) {
                self.begin(world, step, None, false);
                self.chooser.has_shadowed = true;
                return true;
            }
        }
        // Its partner's next request is on its way, and a step begun meanwhile would leave both without a second.
        if std::mem::take(&mut self.chooser.has_shadowed) {
            self.chooser.shadow_due = world.now + self.patience(world);
        }
        false
    }

    /// Has the least loaded others take the step too, where the job asks for that.
    pub(super) fn cast_shadows(&mut self, world: &mut World, floor: &Floor, step: &Step) {
        let count = self.spec.options.redundancy.saturating_sub(1) as usize;
        if count == 0 {
            return;
        }
        let mut others: Vec<_> = floor.free.iter().filter(|(peer, _)| **peer != world.me).collect();
        world.rng.shuffle(&mut others);
        others.sort_by_key(|&(_, &free)| Reverse(free));
        for (&peer, _) in others.into_iter().take(count) {
            world.ask(self.id, peer, Ask::Shadow(step.clone()), Awaited::Nothing);
        }
    }

    /// Asks for shares of the steps that have the most work left: first of those here, then of other members'.
    pub(super) fn steal(&mut self, world: &mut World, floor: &Floor, idle_for: Duration) {
        let idle = floor.free.get(&world.me).copied().unwrap_or(0).max(1);
        let lacking = self.delegation.share_among(idle);
        let is_served_here =
            lacking > 0 && self.steps.offer_to_own_threads(if self.workforce.is_empty() { 1 } else { lacking });
        if (is_served_here && self.workforce.is_empty()) || world.now < self.chooser.steal_at {
            return;
        }
        let view = self.ledger.view();
        let weight = |claimed: &Claimed| {
            let free = claimed.buckets.iter().filter_map(|&id| view.get(id)).filter(|meta| meta.role == Role::Free);
            free.map(|meta| if meta.cost == 0 { u64::MAX } else { meta.cost.saturating_mul(meta.molecules) }).max()
        };
        let elsewhere = |claimed: &Claimed| {
            let is_victim = |it: &Claimant| it.member != world.me && it.headway != Headway::Confirming;
            Some(claimed.claimants(world).find(is_victim)?.member)
        };
        let victim = |claimed: &Claimed| Some((Reverse(weight(claimed)?), claimed.buckets[0], elsewhere(claimed)?));
        let mut victims: Vec<_> = self.claims.standing(world, view).filter_map(victim).collect();
        victims.sort_unstable();
        let thieves = floor.idle();
        let rank = thieves.partition_point(|&peer| peer < world.me) % victims.len().max(1);
        let count = if self.workforce.is_empty() { 1 } else { idle.min(MOST_VICTIMS) };
        for (_, bucket, peer) in victims.into_iter().skip(rank).step_by(thieves.len().max(1)).take(count as usize) {
            self.chooser.steal_at =
                world.now + (self.shortest_step(world) * 2).max(idle_for / 2).min(self.longest_step());
            let share = if self.workforce.is_empty() { 1 } else { lacking.div_ceil(count).max(1) };
            world.ask(self.id, peer, Ask::Steal(bucket, share), Awaited::Nothing);
        }
    }

    /// A lease granted here is nobody's refusal, and its claim may never be heard. Its step can straggle all the same.
    pub(super) fn note_own_grants(&mut self, world: &World, floor: &Floor) {
        let (wait, unclaimed) = (self.patience(world), |id: &BucketId| !floor.taken.contains(id));
        for id in self.ledger.view().live().map(|meta| meta.id).filter(unclaimed) {
            if self.capture.is_held(world.now, &id) {
                self.claims.avoid(world.now, id, wait);
            }
        }
    }

    /// The work of a millisecond in this member's steps of the job or, if it has taken none, in everybody's.
    fn usual_rate(&self, world: &World) -> Option<u64> {
        let projection = self.ledger.projection();
        let own = projection.peers.get(&world.me).map(|own| (own.work, own.millis));
        let mut timed = own.into_iter().chain([(projection.state.tally().work, projection.millis)]);
        timed.find(|&(_, millis)| millis >= TIMED_MILLIS).map(|(work, millis)| work / millis)
    }

    /// Whether a worker's claim gives reason to think that this member would finish the step sooner.
    fn straggles(&self, world: &World, claimed: &Claimed, claimant: Claimant) -> bool {
        match claimant.headway {
            Headway::Confirming => false,
            // Nobody can check what a stranger says of its own progress.
            _ if !self.trusts(world, &claimant.worker) => true,
            Headway::Suspended => true,
            // A member whose own fetches fail would only ask the same slow holder once more.
            Headway::Fetching => self.has_package() && self.fetcher.backoff(world.now).is_zero(),
            // The work of a native call is not counted, so it has no rate to compare.
            Headway::Rate(rate) if !claimed.raced && !self.spec.options.needs.is_native() => {
                self.usual_rate(world).is_some_and(|usual| usual / MUCH_SLOWER > rate)
            }
            Headway::Rate(_) | Headway::Running => false,
        }
    }

    /// Takes a long step too, without a lease, if each of its workers is silent, suspended or much slower than usual.
    pub(super) fn duplicate_straggler(&mut self, world: &mut World, floor: &Floor) -> bool {
        let (view, delay, patience) =
            (self.ledger.view(), self.longest_step().max(HEARTBEAT) * 3, self.patience(world));
        let overdue = |claimed: &'_ Claimed| {
            let runners = claimed.workers(world).count().max(1) as u32;
            let enough = claimed.workers(world).filter(|peer| self.trusts(world, peer)).count() >= MOST_RUNNERS;
            let late = (world.now - claimed.since).checked_sub(delay * (4u32.pow(runners) / 3))?;
            let is_ailing = claimed.claimants(world).all(|claimant| self.straggles(world, claimed, claimant));
            let is_takeable = !self.steps.spends_any(&claimed.buckets) && !self.memory.is_oversized(&claimed.buckets);
            (!enough && is_ailing && is_takeable).then(|| (late, claimed.buckets.to_vec()))
        };
        let stragglers: Vec<_> = self.claims.standing(world, view).filter_map(overdue).collect();
        let Some(latest) = stragglers.iter().map(|&(late, _)| late).max() else { return false };
        let doublings = (latest.as_micros() / (patience + HEARTBEAT).as_micros()).min(32) as u32;
        let idle = floor.idle();
        let rank = idle.partition_point(|&peer| peer < world.me);
        let Some(&index) = shared_hand(stragglers.len(), idle.len(), rank, self.round(), doublings).first() else {
            return false;
        };
        // A refusal names only some of a step's buckets, so whatever is not taken may be needed too.
        let buckets = &stragglers[index].1;
        let late = |id: &BucketId| stragglers.iter().any(|(_, buckets)| buckets.contains(id));
        let tasks = view.tasks(&floor.demand, |meta| late(&meta.id) || !floor.taken.contains(&meta.id));
        let Some(task) = tasks.iter().find(|task| task.spend.iter().any(|id| buckets.contains(id))) else {
            return false;
        };
        tracing::debug!(job = %self.id, buckets = ?task.spend, "duplicating a straggler's step");
        self.begin(world, self.step_for(task), None, false);
        self.steps.mark_duplicate(&task.spend);
        true
    }
}
