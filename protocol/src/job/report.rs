//! A job as its users see it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use model::{Blob, Meta, PeerId, Role};

use super::Job;
use super::claims::Claimant;
use crate::pace::in_millis;
use crate::status::History;
use crate::world::World;
use crate::{Entry, Headway, JobState, JobStatus, Obstacle, StepRecord, StepUnderWay};

impl Job {
    pub fn state(&self) -> JobState {
        let projection = self.ledger.projection();
        if self.is_cancelled() {
            JobState::Cancelled
        } else if self.is_resting() && self.submitter.is_none() {
            // At the submitter a result counts only once it is all there, and the job is archived.
            projection.outcome().unwrap_or_default()
        } else if projection.open && self.orders_to_offer().next().is_none() && self.ledger.view().is_inert() {
            JobState::Waiting
        } else {
            JobState::Running
        }
    }

    pub fn status(&self, world: &World) -> JobStatus {
        let (projection, view) = (self.ledger.projection(), self.ledger.view());
        let free = || view.live().filter(|meta| meta.role == Role::Free);
        let sum = |part: fn(&model::Meta) -> u64| view.live().map(part).fold(0, u64::saturating_add);
        // A member that is paused tells the keeper at once, but renews its claims only every few seconds.
        let has_thread = |claimant: &Claimant| {
            claimant.headway != Headway::Suspended
                && projection.seats.get(&claimant.member).is_none_or(|seat| seat.threads > 0)
        };
        let claimants = self.claims.standing(world, view).flat_map(|claimed| claimed.claimants(world));
        let mut at_work: BTreeSet<_> = claimants.filter(has_thread).map(|claimant| claimant.worker).collect();
        at_work.extend((self.load().running > 0 && self.threads_lent(world) > 0).then_some(world.me));
        let mut traffic = projection.traffic;
        traffic.bytes = traffic.bytes.saturating_add(self.fetcher.fetched);
        let mut obstacles = projection.obstacles.clone();
        // Once the chain has ended, a member can no longer say that its fetch has too.
        let is_over = |obstacle: &Obstacle| self.seal.authority.last && matches!(obstacle, Obstacle::Fetching(_));
        obstacles.retain(|peer, obstacle| *peer != world.me && !is_over(obstacle));
        obstacles.extend(self.obstacle(world).map(|obstacle| (world.me, obstacle)));
        JobStatus {
            id: self.id,
            name: self.spec.name.clone(),
            submitter: self.spec.submitter,
            submitted: self.spec.submitted,
            state: self.state(),
            open: projection.open,
            priority: self.spec.options.priority,
            age_ms: in_millis(self.age(world)),
            keeper: Some(self.seal.authority.keeper),
            term: self.seal.authority.term,
            tally: projection.state.tally().clone(),
            rule_names: self.spec.profile.rules.iter().map(|rule| rule.name.clone()).collect(),
            failure: projection.state.failure().cloned(),
            peers: projection.peers.clone(),
            traffic,
            buckets: view.live().len() as u64,
            free_buckets: free().count() as u64,
            molecules: sum(|meta| meta.molecules),
            bytes: sum(|meta| meta.size()),
            work_left: self.work_left(),
            members: projection.seats.len() as u32,
            threads: projection.seats.values().fold(0, |sum, seat| sum.saturating_add(seat.threads)),
            peers_at_work: at_work.len() as u32,
            steps_here: self.steps.running(),
            gathering_rules: view.gathering_rules(),
            checks_due: projection.checks.due.len() as u64,
            handed_over: !projection.package_places.is_empty(),
            obstacles,
            nonce: self.spec.nonce,
        }
    }

    /// A guess at the work left, where every free bucket's cost has been measured.
    pub(super) fn work_left(&self) -> Option<u64> {
        let mut free = self.ledger.view().live().filter(|meta| meta.role == Role::Free);
        free.try_fold(0u64, |sum, meta| {
            (meta.cost > 0).then(|| sum.saturating_add(meta.cost.saturating_mul(meta.molecules)))
        })
    }

    pub fn last_status(&self, world: &World, state: JobState) -> JobStatus {
        JobStatus {
            state,
            keeper: None,
            peers_at_work: 0,
            steps_here: 0,
            obstacles: BTreeMap::new(),
            ..self.status(world)
        }
    }

    pub fn held_buckets(&self) -> Vec<(Meta, Option<PeerId>)> {
        let maker = |meta: &Meta| {
            let signer = self.ledger.entry_of(meta.id.step).map(|entry| entry.maker());
            signer.or_else(|| self.ledger.places(meta.id).first().copied().filter(|_| !meta.id.is_first()))
        };
        let projection = self.ledger.projection();
        let held = projection
            .state
            .live()
            .filter(|meta| projection.checks.doubted.is_empty() && self.held.contains(&meta.hash));
        held.map(|meta| (meta.clone(), maker(meta))).collect()
    }

    pub fn steps_under_way(&self, world: &World) -> Vec<StepUnderWay> {
        let elsewhere = self
            .claims
            .standing(world, self.ledger.view())
            .flat_map(|claimed| claimed.workers(world).map(|peer| (peer, claimed.buckets.as_slice(), claimed.since)));
        let here = self.steps.under_way().map(|(buckets, since)| (world.me, buckets, since));
        let describe = |(peer, buckets, since): (_, &[_], _)| StepUnderWay {
            peer,
            buckets: buckets.to_vec(),
            millis: in_millis(world.now.saturating_sub(since)),
        };
        here.chain(elsewhere).map(describe).collect()
    }

    pub fn history(&self) -> History {
        let recorded = self.recorded_receipts();
        let recent = self.ledger.entries_after(0).filter_map(|entry| step_record(entry));
        self.disk.history.iter().cloned().chain(recent.filter(|step| !recorded.contains(&step.receipt))).collect()
    }
}

pub fn step_record(entry: &Entry) -> Option<Arc<StepRecord>> {
    let (id, receipt) = entry.receipt()?;
    let made = receipt.made.iter().map(|made| &made.description);
    Some(Arc::new(StepRecord {
        receipt: id,
        peer: entry.maker(),
        kind: receipt.step.plan.kind,
        read: receipt.step.shared,
        spent: receipt.step.spent.clone(),
        partners: receipt.step.plan.read.iter().map(|partner| partner.bucket).collect(),
        made: made.map(|made| (Blob { hash: made.hash, bytes: made.bytes }, made.molecules)).collect(),
        reactions: receipt.tally.reactions(),
        work: receipt.tally.work,
        millis: entry.report().map_or(0, |report| report.millis),
    }))
}
