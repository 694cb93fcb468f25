//! The keeper: writes entries to the chain, seals it, and ends the job.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use model::{Authority, BucketId, Meta, Position, Seal};

use super::Job;
use super::follow::Follower;
use super::role::Role;
use super::seating::Seating;
use crate::pace::{self, HEARTBEAT, SILENCE, in_millis, millis};
use crate::world::World;
use crate::{Action, Entry, Gossip, JobState, Link, Signed, Statement};

/// Keeps a seal's gossip within 64 KiB.
const MOST_LINKS: u64 = 600;

#[derive(Debug, Default)]
pub struct Keeper {
    pub seating: Seating,
    /// Buckets that had too few copies at the last look.
    pub exposed: BTreeSet<BucketId>,
    pub repair_at: Duration,
    /// The steps in the ledger at the last repair, and how many repairs in a row have found that count.
    pub repaired_at_steps: u64,
    pub idle_repairs: u32,
    published: Position,
    published_at: Option<Duration>,
    call_at: Duration,
    /// How the chain ends, as of a head.
    outcome: (Position, Option<JobState>),
    /// The result's buckets that are not here yet, and since when the chain has been inert.
    result: Option<(Vec<Meta>, Duration)>,
}

impl Job {
    /// Starts keeping this member's chain, under a term above that of `over`.
    pub fn take_over(&mut self, world: &mut World, over: Authority) {
        let age = self.age(world);
        let term = over.term.max(self.seal.authority.term).saturating_add(1);
        let posted = self.role.posted().to_vec();
        let seating = self.role.keeper_mut().map(|keeper| std::mem::take(&mut keeper.seating)).unwrap_or_default();
        self.role = Role::Keeper(Box::new(Keeper { seating, published: self.ledger.head(), ..Keeper::default() }));
        (self.seal.body.authority, self.seal.body.number) =
            (Authority { term, keeper: world.me, last: false, ..over }, 0);
        (self.seal.body.age_ms, self.sealed_at) = (in_millis(age), world.now);
        self.seat(world, world.me, self.lending(world));
        self.write_pending(world);
        for entry in &posted {
            self.write(world, entry);
        }
        self.make_seal(world);
        self.announce_takeover(world);
    }

    /// Makes a keeper a follower. A follower stays as it is.
    pub(super) fn step_down(&mut self, world: &mut World) {
        if let Some(keeper) = self.role.keeper_mut() {
            std::mem::take(&mut keeper.seating).release(world);
            self.role = Role::Follower(Box::new(Follower::new(world.now)));
        }
    }

    /// Adds an entry to the chain, or a step to those that wait for what they build on.
    pub(super) fn write(&mut self, world: &mut World, entry: &Arc<Entry>) -> bool {
        if self.seal.authority.last {
            return false;
        }
        if let &Statement::Refuted { receipt, maker, ban } = entry.statement() {
            let projection = self.ledger.projection();
            // Its maker's ban may have struck it already.
            if projection.checks.refuted.contains(&receipt)
                || (projection.is_banned(&maker) && !self.ledger.is_sealed(receipt))
            {
                return true;
            }
            tracing::warn!(job = %self.id, %maker, %receipt, "striking a receipt that a replay did not bear out");
            self.ledger.strike(world.now, receipt, ban.then_some(maker));
            self.ledger.append(entry);
            self.note_ban(world, entry);
            self.disk.write_again();
            let authority = self.seal.authority;
            self.take_over(world, Authority { epoch: authority.epoch.saturating_add(1), ..authority });
            return true;
        }
        let written =
            if entry.report().is_some() { self.ledger.hear(world.now, entry) } else { self.ledger.append(entry) };
        self.note_ban(world, entry);
        self.write_pending(world);
        written
    }

    fn write_pending(&mut self, world: &mut World) {
        while let Some(entry) = self.ledger.pending().first().map(|pending| pending.entry.clone()) {
            if !self.ledger.append(&entry) {
                self.ledger.retain_unsealed(|pending| pending.entry.id() != entry.id());
            } else if let Some(audit) = self.choose_audit(world, &entry) {
                self.ledger.append(&Entry::new(self.id, world.me, audit, &*world.trust));
            }
        }
    }

    pub(super) fn keep(&mut self, world: &mut World) {
        if !self.role.is_keeper() {
            return;
        }
        if self.seal.authority.last {
            return self.call_submitter(world, pace::RESTING_POLL);
        }
        self.enforce_limits(world);
        if self.may_end(world) {
            self.seal_now(world);
            self.seal.body.age_ms = in_millis(self.age(world));
            self.seal.body.authority.last = true;
            self.make_seal(world);
            // Its own submitter ends the job at once, and says so itself.
            if self.submitter.is_none() {
                self.publish_seal(world);
                self.announce(world, self.spec.submitter);
            }
            return;
        }
        self.manage_seating(world);
        self.repair_copies(world);
        self.call_submitter(world, SILENCE);
        let Some(keeper) = self.role.keeper() else { return };
        let unpublished = self.ledger.head().length - keeper.published.length;
        let news = unpublished > 0 || keeper.seating.has_changes();
        // A young job is sealed sooner, since its members may have missed the gossip before they subscribed.
        let interval = if news { (self.age(world) / 2).clamp(millis(50), HEARTBEAT) } else { self.heartbeat() };
        let urgent =
            unpublished >= MOST_LINKS || (news && world.stopping) || self.has_unpublished_order(keeper.published);
        let at = keeper.published_at.map_or(self.sealed_at, |at| at + interval);
        if urgent || world.due(at) {
            self.publish_seal(world);
        }
    }

    /// What a user has steered is sealed at once, and so are the rules that it brings to an open job.
    fn has_unpublished_order(&self, published: Position) -> bool {
        let changes_rules = |entry: &Entry| {
            self.ledger.projection().open && entry.receipt().is_some_and(|(_, receipt)| receipt.writes_shared())
        };
        let steers = |entry: &Arc<Entry>| matches!(entry.statement(), Statement::Order(..)) || changes_rules(entry);
        self.ledger.projection().orders > 0 && self.ledger.entries_after(published.length).any(steers)
    }

    /// Two keepers that do not hear each other's gossip still meet at the submitter.
    fn call_submitter(&mut self, world: &mut World, interval: Duration) {
        let Some(keeper) = self.role.keeper_mut().filter(|_| self.submitter.is_none()) else { return };
        if world.up.contains(&self.spec.submitter) && world.due(keeper.call_at) {
            keeper.call_at = world.after(interval);
            self.announce(world, self.spec.submitter);
        }
    }

    fn enforce_limits(&mut self, world: &mut World) {
        let projection = self.ledger.projection();
        if projection.stoppage().is_some() {
            return;
        }
        let reactions = projection.state.tally().reactions();
        let unfinished = || projection.open || !projection.state.is_inert();
        let time_left = projection.limits.timeout_ms.map(|limit| millis(limit).saturating_sub(self.age(world)));
        if projection.limits.max_reactions.is_some_and(|most| reactions > most || (reactions == most && unfinished())) {
            self.state_that(world, Statement::Halt(JobState::OutOfReactions));
        } else if time_left.is_some_and(|left| world.due(world.now.saturating_add(left))) && unfinished() {
            self.state_that(world, Statement::Halt(JobState::OutOfTime));
        }
    }

    /// Whether the chain has ended, all that must be checked has been, and the result is in hand.
    fn may_end(&mut self, world: &mut World) -> bool {
        let (head, projection) = (self.ledger.head(), self.ledger.projection());
        let Some(keeper) = self.role.keeper_mut() else { return false };
        if keeper.outcome.0 != head {
            keeper.outcome = (head, projection.outcome());
            if let Some((missing, _)) = &mut keeper.result {
                *missing = projection.state.live().cloned().collect();
            }
        }
        let Some(outcome) = keeper.outcome.1 else {
            keeper.result = None;
            return false;
        };

        let (mut missing, since) =
            keeper.result.take().unwrap_or_else(|| (projection.state.live().cloned().collect(), world.now));
        // A keeper whose disk is too small for the result leaves the fetching to the submitter.
        let defers = self.room.is_tight && self.submitter.is_none() && world.is_reachable(&self.spec.submitter);
        let in_hand = outcome != JobState::Done || defers || self.obtain_all(world, &mut missing);
        if let Some(keeper) = self.role.keeper_mut() {
            keeper.result = Some((missing, since));
        }
        // A result that may wait for days gets its copies first.
        let awaited = world.is_reachable(&self.spec.submitter) || world.due(since + SILENCE * 2);
        self.is_checked(world, outcome) && in_hand && awaited
    }

    /// Seals whatever has been written since the last seal, if this member is the keeper.
    pub(super) fn seal_now(&mut self, world: &mut World) {
        if self.role.is_keeper() && !self.seal.authority.last {
            self.write_seats(world);
            if (self.seal.head, self.seal.reserve) != (self.ledger.head(), self.reserve()) {
                self.make_seal(world);
            }
        }
    }

    fn make_seal(&mut self, world: &mut World) {
        self.write_seats(world);
        let seal = Seal {
            number: self.seal.number + 1,
            head: self.ledger.head(),
            work: self.ledger.projection().state.tally().work,
            age_ms: in_millis(self.age(world)),
            reserve: self.reserve(),
            ..self.seal.body
        };
        // Whole milliseconds were counted, and the rest will be.
        self.sealed_at = world.now.min(self.sealed_at + millis(seal.age_ms.saturating_sub(self.seal.age_ms)));
        self.seal = Signed::new(seal, &*world.trust);
    }

    fn publish_seal(&mut self, world: &mut World) {
        if !self.seal.authority.last {
            self.make_seal(world);
        }
        let Some(keeper) = self.role.keeper_mut() else { return };
        let from = std::mem::replace(&mut keeper.published, self.seal.head);
        keeper.published_at = Some(world.now);
        world.after(HEARTBEAT);
        let link = |entry: &Arc<Entry>| match entry.report() {
            Some(_) => Link::Named(entry.id()),
            None => Link::Whole(entry.clone()),
        };
        if self.ledger.projection().seats.keys().any(|&peer| peer != world.me) {
            let delta = self.ledger.entries_after(from.length).map(link).collect();
            world.act(Action::Publish(Gossip::Seal { seal: Box::new(self.seal), from, delta }));
        }
    }
}
