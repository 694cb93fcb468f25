//! Which seal a member follows, and when it takes over from a keeper that has stopped.

mod sync;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use model::{Authority, PeerId, Position, Seal};

use self::sync::Exchange;
use super::Job;
use super::role::Role;
use crate::pace::{self, ANSWER, RETRY, SILENCE, millis, seconds};
use crate::world::{Awaited, World};
use crate::{Ask, Entry, Link, Signed};

/// How long the first in line waits for a keeper that does not answer. Each doubling of rank waits as long again.
const PATIENCE: Duration = millis(1500);
/// How long a member waits for a keeper that does not answer it, but whose seals still arrive. The member's own uplink
/// may be the one that is full, and taking over would only fill it more.
const SEALING_PATIENCE: Duration = seconds(30);
/// How long the submitter tries to get a last seal's chain before it goes on from its own.
const LAST_CHAIN_PATIENCE: Duration = seconds(15);
/// How long a member that cannot keep a job stays in it, once its submitter has lost it and no keeper answers.
const FORSAKEN: Duration = seconds(60);
const MOST_DELTAS: usize = 16;
const MOST_POSTED: usize = 4096;

#[derive(Debug, Default)]
pub struct Follower {
    /// When the keeper last sealed or acknowledged.
    heard: Duration,
    /// Since when it has not acknowledged.
    failing_since: Option<Duration>,
    /// Since when the ledger has lagged behind the seal.
    behind_since: Option<Duration>,
    /// After a restart, the time by which the member can expect to have met the others again.
    connected_by: Duration,
    /// Since when the submitter has said that it does not know the job.
    disowned_since: Option<Duration>,
    /// Who showed the seal, and so may have its chain.
    witness: Option<PeerId>,
    /// Entries other than steps, on their way to the keeper.
    posted: Vec<Arc<Entry>>,
    exchange: Exchange,
    /// Deltas that wait for a receipt that they name.
    deltas: VecDeque<(Position, Arc<[Link]>)>,
    ask_around_at: Duration,
    take_over_at: Option<Duration>,
}

impl Follower {
    pub fn new(now: Duration) -> Self {
        Self { heard: now, ..Self::default() }
    }

    pub fn post(&mut self, entry: &Arc<Entry>) {
        if self.posted.len() < MOST_POSTED && self.posted.iter().all(|posted| posted.id() != entry.id()) {
            self.posted.push(entry.clone());
        }
    }

    pub fn posted(&self) -> &[Arc<Entry>] {
        &self.posted
    }

    /// `has_diverged` says that the chain read from disk does not end at the seal.
    pub fn on_restart(&mut self, now: Duration, has_diverged: bool) {
        self.exchange.diverged = has_diverged;
        self.connected_by = now + SILENCE;
        self.sync_soon();
    }

    pub fn on_announcement(&mut self, peer: PeerId, is_its_keeper: bool) {
        self.witness = Some(peer);
        self.exchange.wanted |= is_its_keeper;
    }

    pub fn on_keeper_failing(&mut self, now: Duration) {
        self.failing_since.get_or_insert(now);
    }

    pub fn on_submitter_lost_job(&mut self, now: Duration) {
        self.disowned_since.get_or_insert(now);
    }

    pub fn on_submitter_knows_job(&mut self) {
        self.disowned_since = None;
    }

    /// Asks for a sync with the keeper, although the ledger shows no need for one.
    pub fn sync_soon(&mut self) {
        self.exchange.wanted = true;
    }

    /// Has the next sync offer other members' unsealed steps too.
    pub fn offer_all_steps(&mut self) {
        self.exchange.offer_all = true;
    }

    /// Whether the keeper knows that this member is leaving, or cannot be told.
    pub fn has_taken_leave(&self) -> bool {
        self.exchange.has_left() || self.failing_since.is_some()
    }

    fn on_acknowledgement(&mut self, now: Duration) {
        (self.heard, self.failing_since, self.take_over_at, self.disowned_since) = (now, None, None, None);
    }

    /// Forgets all that concerned the last keeper. A chain that does not end at the new keeper's seal is not known to be
    /// that keeper's, however it begins.
    fn on_new_keeper(&mut self, now: Duration, is_at_seal: bool, is_last_seal: bool) {
        self.on_acknowledgement(now);
        self.exchange.start_afresh();
        self.behind_since = None;
        self.deltas.clear();
        self.exchange.wanted = !is_at_seal || !is_last_seal;
        self.exchange.diverged = !is_at_seal;
    }

    /// Holds a delta until it can be applied. Those that start earliest are kept, since the others build on them.
    fn queue_delta(&mut self, from: Position, delta: Arc<[Link]>) {
        let place = self.deltas.partition_point(|(earlier, _)| earlier.length <= from.length);
        self.deltas.insert(place, (from, delta));
        self.deltas.truncate(MOST_DELTAS);
    }

    /// Notes where the ledger stands against the seal, and returns whether it lags.
    fn note_lag(&mut self, now: Duration, is_at_seal: bool, has_seal: bool) -> bool {
        self.exchange.diverged &= !is_at_seal;
        let is_behind = self.exchange.diverged || !has_seal;
        self.behind_since = is_behind.then(|| self.behind_since.unwrap_or(now));
        is_behind
    }
}

impl Job {
    /// Weighs a seal that `from` follows against the one followed here.
    pub(super) fn consider(&mut self, world: &mut World, from: PeerId, seal: &Signed<Seal>) {
        let (ours, theirs) = (self.seal.authority, seal.authority);
        if seal.job != self.id || (theirs, seal.number) <= (ours, self.seal.number) {
            return;
        }
        if !self.may_keep(world, &theirs.keeper) || !seal.verifies(&*world.trust) {
            tracing::warn!(job = %self.id, peer = %from, "ignored a seal that no keeper of this grid signed");
            return;
        }
        let same_stage = (theirs.run, theirs.epoch, theirs.last) == (ours.run, ours.epoch, ours.last);
        let lesser_work = same_stage && !theirs.last && seal.work < self.work_sealed();
        if self.role.is_keeper() && (lesser_work || (theirs == ours && !theirs.last)) {
            // A laptop that worked alone must not cost the grid its work. Our own seal is from before a crash.
            self.take_over(world, Authority { term: theirs.term, ..ours });
            self.announce(world, theirs.keeper);
            return;
        }
        let vouched = from == ours.keeper || theirs.keeper == ours.keeper;
        if let Some(follower) = self.role.follower_mut().filter(|follower| follower.failing_since.is_none())
            && lesser_work
            && !vouched
        {
            // The next sync shows this seal to our keeper, and the two keepers settle which goes on.
            follower.exchange.rival = Some(*seal);
            return;
        }
        self.adopt(world, from, seal);
    }

    fn adopt(&mut self, world: &mut World, from: PeerId, seal: &Signed<Seal>) {
        if seal.authority != self.seal.authority {
            if seal.authority.keeper != self.seal.authority.keeper {
                tracing::info!(job = %self.id, keeper = %seal.authority.keeper, "following another keeper");
            }
            self.step_down(world);
            let run = seal.authority.run;
            self.ledger.retain_unsealed(|pending| pending.entry.report().is_some_and(|report| report.run == run));
            self.ledger.pending_mut().iter_mut().for_each(|pending| pending.acknowledged = false);
            let is_at_seal = self.ledger.head() == seal.head;
            self.role.if_following(|follower| follower.on_new_keeper(world.now, is_at_seal, seal.authority.last));
        }
        (self.seal, self.sealed_at) = (*seal, world.now);
        self.role.if_following(|follower| (follower.heard, follower.witness) = (world.now, Some(from)));
        self.chooser.stir();
    }

    pub(super) fn on_seal(
        &mut self,
        world: &mut World,
        author: PeerId,
        seal: &Signed<Seal>,
        from: Position,
        delta: Arc<[Link]>,
    ) {
        self.consider(world, author, seal);
        if self.role.is_keeper() && seal.authority < self.seal.authority {
            self.announce(world, seal.authority.keeper);
        }
        // The seal's signature vouches for the delta only if the delta leads to it.
        let ours = !self.role.is_keeper() && seal.authority == self.seal.authority && seal.number <= self.seal.number;
        if ours {
            self.role.if_following(|follower| follower.exchange.gossip_heard = Some(world.now));
        }
        if ours
            && seal.head.length > self.ledger.head().length
            && (*seal == self.seal || seal.verifies(&*world.trust))
            && delta.iter().fold(from, |position, link| position.after(&link.id().0)) == seal.head
        {
            self.role.if_following(|follower| follower.queue_delta(from, delta));
        }
    }

    /// Adds sealed entries that start at `from`, as far as they go on from the head and are at hand.
    pub(super) fn extend_chain(&mut self, world: &mut World, from: Position, links: &[Link]) {
        let Some(known) = self.ledger.head().length.checked_sub(from.length) else { return };
        let Some((known, new)) = links.split_at_checked(known as usize) else { return };
        if known.iter().fold(from, |position, link| position.after(&link.id().0)) != self.ledger.head() {
            return;
        }
        for link in new {
            let entry = match link {
                Link::Whole(entry) => Some(entry.clone()),
                Link::Named(id) => self.ledger.unsealed(*id).cloned(),
            };
            let Some(entry) = entry.filter(|entry| self.ledger.append(entry)) else { return };
            self.copies.notice(world.me, &entry);
            self.note_ban(world, &entry);
        }
    }

    pub(super) fn follow(&mut self, world: &mut World) {
        while let Some((from, delta)) = self.role.follower().and_then(|follower| follower.deltas.front().cloned()) {
            self.extend_chain(world, from, &delta);
            if self.ledger.head().length < from.length.saturating_add(delta.len() as u64) {
                break;
            }
            self.role.if_following(|follower| _ = follower.deltas.pop_front());
        }
        let has_seal = self.is_current();
        let Role::Follower(follower) = &mut self.role else { return };
        let is_behind = follower.note_lag(world.now, self.ledger.head() == self.seal.head, has_seal);
        if self.seal.authority.last {
            return self.await_ending(world);
        }
        let (keeper, seats) = (self.seal.authority.keeper, &self.ledger.projection().seats);
        let has_resigned = !is_behind && !seats.is_empty() && !seats.contains_key(&keeper);
        if keeper == world.me || has_resigned {
            follower.on_keeper_failing(world.now.saturating_sub(PATIENCE));
        }
        let Follower { failing_since: Some(since), heard, connected_by, ask_around_at, take_over_at, .. } = **follower
        else {
            return;
        };
        if world.due(ask_around_at) {
            // Every follower asks the submitter, whose uplink may be what is failing.
            self.ask_around(world, (world.now.saturating_sub(since) / 4).clamp(RETRY * 2, pace::RESTING_POLL));
        }
        if self.may_keep(world, &world.me) && !world.stopping {
            let time = take_over_at.unwrap_or_else(|| self.turn_to_keep(world, since.max(connected_by)));
            self.role.if_following(|follower| follower.take_over_at = Some(time));
            let is_sealing = heard > since && keeper != world.me && !has_resigned;
            let respite = if is_sealing { (heard + self.silence()).min(since + SEALING_PATIENCE) } else { time };
            if world.due(time.max(respite)) {
                tracing::info!(job = %self.id, %keeper, "taking over from a keeper that has stopped");
                self.take_over(world, self.seal.authority);
            }
        }
    }

    /// Whether nobody is left who could take this member's work, and the submitter has not taken the job back from it.
    /// One that may not keep counts as no copy, so it may leave; a keeper that turns up will invite it again.
    pub fn is_forsaken(&self, world: &mut World) -> bool {
        let since = self.role.follower().and_then(|follower| Some(follower.disowned_since?.max(follower.heard)));
        since.is_some_and(|since| !self.may_keep(world, &world.me) && world.due(since + FORSAKEN))
    }

    /// When to take over. Those nearest to the job's id go first.
    fn turn_to_keep(&self, world: &World, since: Duration) -> Duration {
        let keeper = self.seal.authority.keeper;
        if keeper == world.me {
            return Duration::ZERO;
        }
        let distance = |peer: &PeerId| -> [u8; 20] { std::array::from_fn(|place| peer.0[place] ^ self.id.0[place]) };
        let others = self.companions(world).filter(|(peer, seat)| seat.keeps && *peer != keeper);
        let rank = others.filter(|(peer, _)| distance(peer) < distance(&world.me)).count();
        since + PATIENCE * (1 + (rank + 1).next_power_of_two().ilog2())
    }

    fn await_ending(&mut self, world: &mut World) {
        let submits = self.spec.submitter == world.me;
        let Some(&Follower { behind_since, ask_around_at, .. }) = self.role.follower() else { return };
        if let Some(since) = behind_since.filter(|_| submits) {
            if world.due(since + LAST_CHAIN_PATIENCE) {
                tracing::warn!(job = %self.id, "no member that is up has the job's last state; going on from an earlier one");
                self.start_next_run(world, None);
            }
        } else if !submits && world.due(ask_around_at.max(self.sealed_at + ANSWER)) {
            self.ask_around(world, pace::RESTING_POLL);
        }
    }

    /// Shows the seal to the submitter and to some other member, who answer with theirs.
    pub(super) fn ask_around(&mut self, world: &mut World, then_wait: Duration) {
        self.role.if_following(|follower| follower.ask_around_at = world.after(then_wait));
        let others: Vec<_> = self.companions(world).map(|(peer, _)| peer).collect();
        let submitter = Some(self.spec.submitter).filter(|peer| world.up.contains(peer));
        for peer in world.pick(&others).filter(|&peer| Some(peer) != submitter).into_iter().chain(submitter) {
            self.announce(world, peer);
        }
    }

    pub(super) fn announce(&mut self, world: &mut World, peer: PeerId) {
        if peer != world.me {
            world.ask(self.id, peer, Ask::Announce { seal: Box::new(self.seal), via: None }, Awaited::Announce);
        }
    }

    /// A peer that has just come up may be a sleeper, a rival keeper or the submitter.
    pub(super) fn greet(&mut self, world: &mut World, peer: PeerId) {
        if let Role::Follower(follower) = &mut self.role {
            follower.take_over_at = None;
            if peer == self.seal.authority.keeper {
                follower.failing_since = None;
                follower.exchange.start_afresh();
            }
        }
        let leads = self.role.is_keeper() || self.submitter.is_some();
        if peer == self.spec.submitter || (leads && self.ledger.projection().seats.contains_key(&peer)) {
            self.announce(world, peer);
        }
        self.welcome(peer);
    }

    fn work_sealed(&self) -> u64 {
        if self.role.is_keeper() { self.ledger.projection().state.tally().work } else { self.seal.work }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(length: u64) -> Position {
        Position { length, ..Position::default() }
    }

    #[test]
    fn a_keeper_is_failing_from_the_first_sign_until_it_acknowledges() {
        let mut follower = Follower::new(seconds(0));
        follower.on_keeper_failing(seconds(3));
        follower.on_keeper_failing(seconds(5));
        assert_eq!(follower.failing_since, Some(seconds(3)));
        assert!(follower.has_taken_leave(), "a member that stops need not wait for a keeper that is gone");
        follower.on_acknowledgement(seconds(6));
        assert!(!follower.has_taken_leave());
    }

    #[test]
    fn a_chain_that_ran_past_a_new_keepers_lags_until_it_ends_at_the_seal() {
        let mut follower = Follower::new(seconds(0));
        follower.on_new_keeper(seconds(1), false, false);
        assert!(follower.note_lag(seconds(1), false, true));
        assert!(follower.note_lag(seconds(2), false, true));
        assert_eq!(follower.behind_since, Some(seconds(1)));
        assert!(!follower.note_lag(seconds(3), true, true));
        assert!(!follower.note_lag(seconds(4), false, true), "running ahead of the same keeper's seal is no lag");
    }

    #[test]
    fn the_earliest_deltas_are_kept_in_order() {
        let mut follower = Follower::new(seconds(0));
        (0..40).rev().for_each(|length| follower.queue_delta(at(length), [].into()));
        assert!(follower.deltas.iter().map(|(from, _)| from.length).eq(0..MOST_DELTAS as u64));
    }
}
