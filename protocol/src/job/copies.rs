//! Copies on other members: made in the background, kept on request, and repaired by the keeper.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::{BucketId, Meta, PeerId, Role, State};

use super::Job;
use super::fetch::Progress;
use super::follow::Follower;
use crate::pace::{ANSWER, HOLD, seconds};
use crate::world::{Awaited, World};
use crate::{Ask, Entry, Hold, JobState, Reason, Refusal, Reply, Response, Statement, Token};

/// The copies of a live bucket that the keeper restores.
const COPIES: usize = 2;
/// At twenty steps a second, outputs of this size take little of one link.
const FEW_BYTES: u64 = 8 << 10;
const MOST_BUCKETS: usize = 1024;
const MOST_HOLDS_A_PEER: usize = 64;
const MOST_REPAIRS: usize = 256;
/// How long a user waits for a state none of which is coming.
const COLLECTION_PATIENCE: Duration = seconds(20);

#[derive(Debug, Default)]
pub struct Copies {
    /// Outputs whose makers named this member, or that it fetches because it `streams`.
    backups: Vec<Meta>,
    holds: Vec<Holding>,
    collections: Vec<Collection>,
    /// The last state that was collected, whose blobs the user may still be reading.
    pub collected: Vec<Meta>,
    /// Requests for copies that have not been answered.
    asked: BTreeSet<Token>,
    handed_on: bool,
    /// This member submitted the job, and wants each inert bucket as soon as it is made.
    streams: bool,
}

#[derive(Debug)]
struct Holding {
    token: Token,
    from: PeerId,
    hold: Hold,
    /// Buckets that this member has not heard of yet.
    unknown: Vec<BucketId>,
    missing: Vec<Meta>,
    until: Duration,
    flush: Option<Token>,
}

#[derive(Debug)]
struct Collection {
    token: Token,
    buckets: Vec<Meta>,
    missing: Vec<Meta>,
    until: Duration,
}

impl Copies {
    pub fn new(streams: bool) -> Self {
        Self { streams, ..Self::default() }
    }

    pub fn notice(&mut self, me: PeerId, entry: &Entry) {
        let named = entry.report().is_some_and(|report| report.places.iter().skip(1).any(|&peer| peer == me));
        let has_room = self.backups.len() < MOST_BUCKETS;
        if let Some((id, receipt)) = entry.receipt().filter(|_| (named || self.streams) && has_room) {
            let outputs = State::metas_made_by(id, receipt).into_iter();
            self.backups.extend(outputs.filter(|meta| named || matches!(meta.role, Role::Inert | Role::Failures)));
        }
    }

    pub fn answered(&mut self, token: Token) {
        self.asked.remove(&token);
    }

    pub fn is_asking(&self) -> bool {
        !self.asked.is_empty()
    }

    pub fn pinned(&self) -> impl Iterator<Item = &Meta> {
        self.collections.iter().flat_map(|collection| &collection.buckets).chain(&self.collected)
    }

    /// The commands that wait for a state, which the job's archive can now answer.
    pub fn take_collections(&mut self) -> Vec<Token> {
        self.collections.drain(..).map(|collection| collection.token).collect()
    }
}

impl Job {
    pub(super) fn accept_hold(
        &mut self,
        world: &mut World,
        token: Token,
        from: PeerId,
        hold: Hold,
    ) -> Option<Response> {
        let declines = hold.reason == Reason::Keep && (world.stopping || !self.takes_copies());
        let holds = &mut self.copies.holds;
        let crowded = holds.iter().filter(|holding| holding.from == from).count() >= MOST_HOLDS_A_PEER;
        if crowded || hold.buckets.len() > MOST_BUCKETS || declines {
            return Some(Response::Refused);
        }
        let mut missing = if hold.package { State::first_metas(&self.spec) } else { Vec::new() };
        missing.retain(|meta| self.ledger.meta(meta.id).is_some());
        let unknown = hold.buckets.clone();
        holds.push(Holding { token, from, hold, unknown, missing, until: world.after(HOLD), flush: None });
        if self.copies.holds.last().is_some_and(|new| new.unknown.iter().any(|&id| self.meta(id).is_none())) {
            self.role.if_following(Follower::sync_soon);
        }
        None
    }

    /// A worker that is short of disk keeps only what its own steps need.
    fn takes_copies(&self) -> bool {
        self.submitter.is_some() || !self.room.is_tight
    }

    pub(super) fn serve_holds(&mut self, world: &mut World) {
        for mut holding in std::mem::take(&mut self.copies.holds) {
            let settled = holding.flush.is_none() && self.pursue(world, &mut holding);
            if world.due(holding.until) || (settled && holding.hold.reason != Reason::Keep) {
                let held = if holding.hold.reason == Reason::Keep { Vec::new() } else { self.held_of(&holding.hold) };
                world.respond(holding.token, Response::Held(held));
                // A copy that is being flushed still counts, once it is.
                if holding.flush.is_none() {
                    continue;
                }
                (holding.token, holding.until) = (Token::MAX, Duration::MAX);
            } else if settled {
                self.save_now(world);
                holding.flush = Some(world.flush(self.id));
            }
            self.copies.holds.push(holding);
        }
        let mut backups = std::mem::take(&mut self.copies.backups);
        // A copy that does not come is dropped like one that has: the keeper repairs what matters.
        self.work_through(&mut backups, |job, meta| {
            let live = job.ledger.view().get(meta.id).is_some();
            let coming = live && job.takes_copies() && matches!(job.fetch_copy(world, meta), Progress::Coming);
            if coming { Progress::Coming } else { Progress::Held }
        });
        self.copies.backups = backups;
        self.collect_states(world);
        if world.stopping && !self.copies.handed_on && self.steps.is_empty() && self.delegation.count() == 0 {
            self.hand_on(world);
        }
    }

    /// Returns whether nothing more will come.
    fn pursue(&mut self, world: &mut World, holding: &mut Holding) -> bool {
        let known = holding.missing.len();
        holding.unknown.retain(|&bucket| self.meta(bucket).map(|meta| holding.missing.push(meta)).is_none());
        if holding.hold.reason == Reason::Remade {
            holding.missing[known..].iter().for_each(|meta| self.fetcher.suggest(meta.hash, holding.from));
        }
        // Making a bucket again takes room that a member which sits out does not have.
        let rebuild = holding.hold.reason == Reason::Rebuild && !self.fitness.sits_out(world.now);
        let coming = self.work_through(&mut holding.missing, |job, meta| {
            if rebuild { job.obtain(world, meta) } else { job.fetch_copy(world, meta) }
        });
        if rebuild && self.fetcher.has_no_room() {
            self.on_no_room(world);
        }
        let package = !holding.hold.package || self.obtain_package(world) || self.room.is_tight;
        let heard_enough = holding.unknown.is_empty() || world.due(holding.until - HOLD + ANSWER);
        package && heard_enough && coming.is_none_or(|coming| !coming && !rebuild)
    }

    fn held_of(&self, hold: &Hold) -> Vec<BucketId> {
        let held = |&bucket: &BucketId| self.meta(bucket).is_some_and(|meta| self.held.contains(&meta.hash));
        hold.buckets.iter().copied().filter(held).collect()
    }

    pub(super) fn holds_flushed(&mut self, world: &mut World, token: Token, durable: bool) {
        let Some(place) = self.copies.holds.iter().position(|holding| holding.flush == Some(token)) else { return };
        let holding = self.copies.holds.remove(place);
        let buckets = if durable { self.held_of(&holding.hold) } else { Vec::new() };
        // A first bucket that is spent may be swept as soon as it has come, and would then be sent again and again.
        let is_lacking = |meta: &Meta| meta.id.is_first() && !self.held.contains(&meta.hash);
        let has_first = !self.ledger.projection().state.live().any(is_lacking);
        let package = durable && holding.hold.package && self.has_package() && has_first;
        if (package || !buckets.is_empty()) && self.may_keep(world, &world.me) {
            self.state_that(world, Statement::Copied { buckets: buckets.clone(), package });
        }
        if holding.until != Duration::MAX {
            world.respond(holding.token, Response::Held(buckets));
        }
    }

    pub(super) fn refuse_holds(&mut self, world: &mut World) {
        for holding in self.copies.holds.drain(..).filter(|holding| holding.until != Duration::MAX) {
            world.respond(holding.token, Response::Unknown);
        }
    }

    pub fn collect(&mut self, world: &mut World, token: Token) {
        let buckets: Vec<_> = self.ledger.projection().state.live().cloned().collect();
        let until = world.after(COLLECTION_PATIENCE);
        self.copies.collections.push(Collection { token, missing: buckets.clone(), buckets, until });
    }

    pub fn take_collections(&mut self) -> Vec<Token> {
        self.copies.take_collections()
    }

    fn collect_states(&mut self, world: &mut World) {
        for mut collection in std::mem::take(&mut self.copies.collections) {
            let before = collection.missing.len();
            if self.obtain_all(world, &mut collection.missing) & self.obtain_package(world) {
                let whole = collection.buckets.iter().all(|meta| self.ledger.projection().state.get(meta.id).is_some());
                let state = if whole { self.state() } else { JobState::Running };
                self.copies.collected = collection.buckets.clone();
                let (spec, buckets) = (self.spec.body.clone(), collection.buckets);
                world.reply(collection.token, Ok(Reply::Collected { spec, state, buckets }));
                continue;
            }
            if collection.missing.len() < before || self.fetcher.is_fetching() {
                collection.until = collection.until.max(world.now + ANSWER * 2);
            }
            if world.due(collection.until) {
                world.reply(collection.token, Err(Refusal::Unavailable));
            } else {
                self.copies.collections.push(collection);
            }
        }
    }

    /// The members that count as copies, in a ring that starts after `after`.
    pub(super) fn keepers_after(&self, world: &World, after: PeerId) -> Vec<PeerId> {
        let mut keepers: Vec<_> = self.companions(world).filter(|(_, seat)| seat.keeps).map(|(peer, _)| peer).collect();
        let start = keepers.partition_point(|&peer| peer <= after);
        keepers.rotate_left(start);
        keepers
    }

    /// Where a step's outputs will be: here, and on two others if they are worth it.
    pub(super) fn places_for_outputs(&self, world: &World, worth_copying: bool, bytes: u64) -> Arc<[PeerId]> {
        let mut backups = if worth_copying { self.keepers_after(world, world.me) } else { Vec::new() };
        // Workers may all come and go, while the submitter will want these for its next checkpoint anyway.
        if let Some(place) = backups.iter().position(|&peer| peer == self.spec.submitter && bytes <= FEW_BYTES) {
            backups[..=place].rotate_right(1);
        }
        [world.me].into_iter().chain(backups.into_iter().take(2)).collect()
    }

    /// Without this, a chain of lost steps is made again only by a worker that outlasts all of it.
    pub(super) fn lodge_remade(&mut self, world: &mut World, outputs: &[Meta]) {
        let submitter = self.spec.submitter;
        let bytes = outputs.iter().fold(0u64, |sum, meta| sum.saturating_add(meta.size()));
        if bytes <= FEW_BYTES && submitter != world.me && world.is_reachable(&submitter) {
            let hold =
                Hold { buckets: outputs.iter().map(|meta| meta.id).collect(), package: false, reason: Reason::Remade };
            world.ask(self.id, submitter, Ask::Hold(hold), Awaited::Nothing);
        }
    }

    pub(super) fn ask_to_keep(&mut self, world: &mut World, peer: PeerId, buckets: Vec<BucketId>, package: bool) {
        let hold = Hold { buckets, package, reason: Reason::Keep };
        self.copies.asked.insert(world.ask(self.id, peer, Ask::Hold(hold), Awaited::Copy));
    }

    /// Copies the buckets that have lain for two looks with too few copies.
    pub(super) fn repair_copies(&mut self, world: &mut World) {
        let interval = ANSWER.max(self.longest_step() / 4);
        let Some(keeper) = self.role.keeper_mut().filter(|keeper| world.due(keeper.repair_at)) else { return };
        // While the job stands still, asking again and again for copies that nobody has room for would only fill links.
        let steps = self.ledger.projection().state.tally().steps;
        keeper.idle_repairs = if keeper.repaired_at_steps == steps { keeper.idle_repairs + 1 } else { 0 };
        keeper.repaired_at_steps = steps;
        keeper.repair_at = world.after(interval * (1 << keeper.idle_repairs.saturating_sub(8).min(5)));
        let was_exposed = std::mem::take(&mut keeper.exposed);
        let keepers = self.keepers_after(world, PeerId::default());
        let busy = self.claims.buckets(world);
        let projection = self.ledger.projection();
        let counts = |peer: &PeerId| *peer == world.me || keepers.binary_search(peer).is_ok();
        let (mut exposed, mut repairs, mut count) = (BTreeSet::new(), BTreeMap::<PeerId, Vec<_>>::new(), 0);
        for meta in projection.state.live().filter(|meta| !busy.contains(&meta.id) && !keepers.is_empty()) {
            let mut places = self.ledger.places(meta.id).to_vec();
            if meta.id.is_first() {
                places.extend(projection.package_places.iter().chain([&self.spec.submitter]));
            }
            places.extend(self.held.contains(&meta.hash).then_some(world.me));
            places.sort_unstable();
            places.dedup();
            if places.iter().filter(|peer| counts(peer)).count() >= COPIES
                || !places.iter().any(|peer| world.is_reachable(peer))
            {
                continue;
            }
            exposed.insert(meta.id);
            if was_exposed.contains(&meta.id) && count < MOST_REPAIRS {
                let start = world.rng.usize(..keepers.len());
                let ring = keepers[start..].iter().chain(&keepers[..start]);
                let chosen = repairs.keys().skip(count % 8).chain(ring).copied().find(|peer| !places.contains(peer));
                repairs.entry(chosen.unwrap_or(world.me)).or_default().push(meta.id);
                count += 1;
            }
        }
        if let Some(keeper) = self.role.keeper_mut() {
            keeper.exposed = exposed;
        }
        for (peer, buckets) in repairs {
            if peer == world.me {
                self.copies.backups.extend(buckets.into_iter().filter_map(|bucket| self.ledger.meta(bucket)));
            } else {
                self.ask_to_keep(world, peer, buckets, false);
            }
        }
    }

    /// Before stopping, has another member copy the live buckets that no other has.
    fn hand_on(&mut self, world: &mut World) {
        self.copies.handed_on = true;
        let Some(&heir) = self.keepers_after(world, world.me).first() else { return };
        let elsewhere =
            |meta: &Meta| self.ledger.places(meta.id).iter().any(|peer| *peer != world.me && world.is_reachable(peer));
        let live = self.ledger.view().live().filter(|meta| self.held.contains(&meta.hash) && !elsewhere(meta));
        let buckets: Vec<_> = live.map(|meta| meta.id).collect();
        let package = self.submitter.is_some() && self.ledger.projection().package_places.is_empty();
        if package {
            self.ask_to_keep(world, heir, Vec::new(), true);
        }
        for buckets in buckets.chunks(MOST_BUCKETS) {
            self.ask_to_keep(world, heir, buckets.to_vec(), false);
        }
    }

    pub(super) fn has_handed_on(&self) -> bool {
        self.copies.handed_on && !self.copies.is_asking()
    }

    /// Whether nothing more can be handed on.
    pub fn may_stop(&self) -> bool {
        let told = self.role.follower().is_none_or(Follower::has_taken_leave);
        self.has_handed_on() && (told || self.seal.authority.last)
    }
}
