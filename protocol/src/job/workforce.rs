//! Which of the workers attached to this member can take this job's steps.

use std::collections::BTreeMap;
use std::time::Duration;

use model::trust::Rights;
use model::{JobSpec, PeerId};

use super::fitness::Setback;
use crate::world::World;
use crate::{Obstacle, Projection};

#[derive(Debug, Default)]
pub struct Workforce {
    /// The workers that fit the job and do not sit it out, each with the threads that a step takes up there.
    able: BTreeMap<PeerId, u32>,
    /// How many steps they can take side by side.
    pub threads: u32,
    /// Whether any of them holds a public ticket.
    pub has_strangers: bool,
    setbacks: BTreeMap<PeerId, Setback>,
    /// Why some worker does not fit.
    misfit: Option<Obstacle>,
    /// The pool's revision at the last count, and when a setback will next have passed.
    counted: Option<(u64, Option<Duration>)>,
}

impl Workforce {
    /// Counts the workers again if anything has changed. `is_open` is false if this member may give out no step now.
    pub fn review(&mut self, world: &mut World, spec: &JobSpec, projection: &Projection, is_open: bool) {
        if !is_open {
            (self.able, self.threads, self.has_strangers, self.counted) = (BTreeMap::new(), 0, false, None);
            return;
        }
        let is_current = |&(revision, until): &(u64, Option<Duration>), world: &mut World| {
            revision == world.pool.revision && until.is_none_or(|until| !world.due(until))
        };
        if self.counted.as_ref().is_some_and(|counted| is_current(counted, world)) {
            return;
        }
        self.setbacks.retain(|peer, setback| {
            world.pool.worker(peer).is_some_and(|worker| !setback.is_outdated_by(&worker.offer.capacity))
        });
        (self.able, self.threads, self.has_strangers, self.misfit) = (BTreeMap::new(), 0, false, None);
        for (peer, worker) in world.pool.workers().filter(|(_, worker)| worker.offer.capacity.is_lender) {
            let (offer, needs, clearance) = (&worker.offer, &spec.options.needs, world.trust.clearance(peer));
            let is_allowed = clearance.rights.contains(Rights::WORK) && (clearance.trusted || !needs.is_native());
            let is_full_member = *peer == spec.submitter || projection.seats.contains_key(peer);
            if !is_allowed || is_full_member || world.is_banned(peer) || projection.is_banned(peer) {
                continue;
            }
            let misfit = (offer.engine != projection.engine).then_some(Obstacle::Engine(offer.engine));
            let misfit = misfit.or_else(|| offer.capacity.misfit(needs, &offer.platform, false));
            let sits_out = self.setbacks.get(peer).is_some_and(|setback| world.now < setback.until);
            if misfit.is_none() && !sits_out && offer.capacity.threads > 0 {
                let width = offer.capacity.width(needs, offer.capacity.threads);
                self.able.insert(*peer, width);
                self.threads += offer.capacity.threads / width;
                self.has_strangers |= !clearance.trusted;
            }
            self.misfit = self.misfit.take().or(misfit.filter(Obstacle::is_well_formed));
        }
        let next = self.setbacks.values().map(|setback| setback.until).filter(|&until| world.now < until).min();
        next.inspect(|&until| _ = world.due(until));
        self.counted = Some((world.pool.revision, next));
    }

    pub fn is_empty(&self) -> bool {
        self.able.is_empty()
    }

    pub fn able(&self) -> impl Iterator<Item = PeerId> {
        self.able.keys().copied()
    }

    pub fn width(&self, worker: &PeerId) -> u32 {
        self.able.get(worker).copied().unwrap_or(1)
    }

    /// The workers that could start a step now, each with how many.
    pub fn free<'a>(&'a self, world: &'a World) -> impl Iterator<Item = (PeerId, u32)> + 'a {
        let pool = (!self.able.is_empty()).then(|| world.pool.free()).into_iter().flatten();
        let places = |(peer, worker): (&PeerId, &crate::pool::Worker)| {
            Some((*peer, worker.offer.capacity.threads.saturating_sub(worker.busy) / self.able.get(peer)?))
        };
        pool.filter_map(places).filter(|&(_, places)| places > 0)
    }

    /// Has a worker that failed at a step sit the job out for a while.
    pub fn on_setback(&mut self, world: &mut World, worker: PeerId, obstacle: Option<Obstacle>) {
        let setback = Setback::after(self.setbacks.get(&worker), world, obstacle.filter(Obstacle::is_well_formed));
        self.setbacks.insert(worker, setback);
        self.exclude(worker);
    }

    /// Leaves a worker out until the next count.
    pub fn exclude(&mut self, worker: PeerId) {
        self.able.remove(&worker);
        self.counted = None;
    }

    pub fn on_success(&mut self, worker: &PeerId) {
        if self.able.contains_key(worker) {
            self.setbacks.remove(worker);
        }
    }

    /// What is in the way of all the workers, or has long been in the way of one. The others may only seem to work.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let all_have_failed = self.able.keys().all(|worker| self.setbacks.contains_key(worker));
        let mut setbacks = self.setbacks.values().filter(|setback| all_have_failed || setback.is_lasting());
        (setbacks.find_map(|setback| setback.obstacle.clone()))
            .or_else(|| self.misfit.clone().filter(|_| all_have_failed))
            .map(|it| Obstacle::OfWorkers(it.into()))
    }
}
