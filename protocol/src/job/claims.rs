//! Who is said to be working on what. It only saves captures that would fail, and shows who is idle and who straggles.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use model::{BucketId, PeerId, State};
use smallvec::SmallVec;

use crate::pace::{millis, seconds};
use crate::world::World;
use crate::{Claim, Headway};

pub type BucketSet = HashSet<BucketId, foldhash::fast::FixedState>;

const LONGEST_CLAIM: Duration = seconds(600);
const MOST_CLAIMANTS: usize = 8;
pub const MOST_A_MESSAGE: usize = 256;
/// How long a claim waits for the receipt that makes its buckets.
const EARLY: Duration = seconds(3);

/// By each step's first bucket.
#[derive(Debug, Default)]
pub struct Claims {
    steps: BTreeMap<BucketId, Claimed>,
    tidied: Duration,
}

/// Every plan goes through all of these, so the usual one bucket and one claimant lie in place.
#[derive(Debug, Default)]
pub struct Claimed {
    pub buckets: SmallVec<[BucketId; 1]>,
    /// Since when the buckets have been out of reach, however often they changed hands.
    pub since: Duration,
    claimants: SmallVec<[Claimant; 1]>,
    /// This member has tried the step too, and was not much faster.
    pub raced: bool,
    /// Until when a holder's refusal stands.
    refused: Duration,
}

#[derive(Clone, Copy, Debug)]
pub struct Claimant {
    pub member: PeerId,
    /// That member, or a worker attached to it.
    pub worker: PeerId,
    pub headway: Headway,
    expires: Duration,
}

impl Claimed {
    pub fn workers<'a>(&'a self, world: &'a World) -> impl Iterator<Item = PeerId> + 'a {
        self.claimants(world).map(|claimant| claimant.worker)
    }

    pub fn claimants<'a>(&'a self, world: &'a World) -> impl Iterator<Item = Claimant> + 'a {
        self.claimants.iter().copied().filter(|it| world.now < it.expires && world.is_reachable(&it.member))
    }

    fn stands(&self, world: &World) -> bool {
        world.now < self.refused || self.workers(world).next().is_some()
    }
}

impl Claims {
    pub fn hear(&mut self, now: Duration, author: PeerId, claims: Vec<Claim>) {
        for Claim { buckets, millis: lasts, headway, worker } in claims.into_iter().take(MOST_A_MESSAGE) {
            let Some(claimed) = self.entry(now, buckets) else { continue };
            let (worker, expires) = (worker.unwrap_or(author), now + millis(lasts).min(LONGEST_CLAIM));
            let is_replaced = |old: &Claimant| old.member == author && [worker, author].contains(&old.worker);
            claimed.claimants.retain(|old| !is_replaced(old) && now < old.expires);
            if claimed.claimants.len() < MOST_CLAIMANTS {
                claimed.claimants.push(Claimant { member: author, worker, headway, expires });
            }
        }
    }

    /// Leaves a bucket alone for a while, which grows with the time that it has been out of reach.
    pub fn avoid(&mut self, now: Duration, bucket: BucketId, least: Duration) {
        if let Some(claimed) = self.entry(now, vec![bucket]) {
            claimed.refused = now + ((now - claimed.since) / 2).min(seconds(2)).max(least);
        }
    }

    /// Leaves alone buckets that this member failed on. They do not count as another's straggling step.
    pub fn shun(&mut self, now: Duration, buckets: &[BucketId], wait: Duration) {
        for &bucket in buckets {
            self.steps.remove(&bucket);
            self.avoid(now, bucket, wait);
        }
    }

    fn entry(&mut self, now: Duration, buckets: Vec<BucketId>) -> Option<&mut Claimed> {
        let claimed = self.steps.entry(*buckets.first()?).or_insert(Claimed { since: now, ..Claimed::default() });
        claimed.buckets = SmallVec::from_slice(&buckets);
        Some(claimed)
    }

    /// The claim on a step whose first bucket this is.
    pub fn on(&mut self, buckets: &[BucketId]) -> Option<&mut Claimed> {
        self.steps.get_mut(buckets.first()?)
    }

    /// Whether a member other than `asker` says that it is running the step whose first bucket this is.
    pub fn is_run_by_other(&self, world: &World, bucket: BucketId, asker: PeerId) -> bool {
        let is_running = |it: Claimant| it.member != asker && matches!(it.headway, Headway::Running | Headway::Rate(_));
        self.steps.get(&bucket).is_some_and(|claimed| claimed.claimants(world).any(is_running))
    }

    /// Forgets the claims on buckets that are spent.
    pub fn tidy(&mut self, now: Duration, view: &State) {
        if now >= self.tidied + EARLY + millis(20) * self.steps.len().min(1000) as u32 {
            self.tidied = now;
            self.steps.retain(|&first, claimed| now < claimed.since + EARLY || view.get(first).is_some());
        }
    }

    /// The steps under way that could still apply.
    pub fn standing<'a>(&'a self, world: &'a World, view: &'a State) -> impl Iterator<Item = &'a Claimed> {
        // Claims and live buckets are both in the order of their ids, so one pass over each spares a search for each claim.
        let mut live = view.live().map(|meta| meta.id).peekable();
        let first_is_live = move |(first, _): &(&BucketId, &Claimed)| {
            while live.next_if(|id| id < *first).is_some() {}
            live.peek() == Some(*first)
        };
        let others_are_live = |claimed: &Claimed| claimed.buckets[1..].iter().all(|&id| view.get(id).is_some());
        let claims = self.steps.iter().filter(first_is_live).map(|(_, claimed)| claimed);
        claims.filter(move |claimed| others_are_live(claimed) && claimed.stands(world))
    }

    pub fn buckets(&self, world: &World) -> BucketSet {
        self.steps
            .values()
            .filter(|claimed| claimed.stands(world))
            .flat_map(|claimed| &claimed.buckets)
            .copied()
            .collect()
    }
}
