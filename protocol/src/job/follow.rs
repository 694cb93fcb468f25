//! Which seal a member follows, and when it takes over from a keeper that has stopped.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use model::{Authority, PeerId, Position, Seal};

use super::Job;
use super::sync::Exchange;
use crate::pace::{self, ANSWER, RETRY, millis, seconds};
use crate::world::{Awaited, World};
use crate::{Ask, Entry, Link, Signed};

/// How long the first in line waits for a keeper that does not answer. Each doubling of rank waits as long again.
const PATIENCE: Duration = millis(1500);
/// How long the submitter tries to get a last seal's line before it goes on from its own.
const LAST_LINE_PATIENCE: Duration = seconds(15);
/// How long a member that cannot keep a job stays in it, once its submitter has lost it and no keeper answers.
const FORSAKEN: Duration = seconds(60);
const MOST_DELTAS: usize = 16;
const MOST_POSTED: usize = 4096;

#[derive(Debug, Default)]
pub struct Follower {
    /// When the keeper last sealed or acknowledged.
    pub heard: Duration,
    /// Since when it has not acknowledged.
    pub failing_since: Option<Duration>,
    /// Since when the ledger has lagged behind the seal.
    pub behind_since: Option<Duration>,
    /// After a restart, the time by which the member can expect to have met the others again.
    pub connected_by: Duration,
    /// Since when the submitter has said that it does not know the job.
    pub disowned_since: Option<Duration>,
    /// Who showed the seal, and so may have its line.
    pub witness: Option<PeerId>,
    /// Entries other than steps, on their way to the keeper.
    pub posted: Vec<Arc<Entry>>,
    pub exchange: Exchange,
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

    pub fn nudged_by(&mut self, peer: PeerId, its_keeper: bool) {
        self.witness = Some(peer);
        self.exchange.wanted |= its_keeper;
    }

    pub fn lose(&mut self, now: Duration, the_keeper: bool) {
        if the_keeper {
            self.failing_since.get_or_insert(now);
        }
    }

    pub fn acknowledged(&mut self, now: Duration) {
        (self.heard, self.failing_since, self.take_over_at, self.disowned_since) = (now, None, None, None);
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
        if self.keeper.is_some() && (lesser_work || (theirs == ours && !theirs.last)) {
            // A laptop that worked alone must not cost the grid its work. Our own seal is from before a crash.
            self.take_over(world, Authority { term: theirs.term, ..ours });
            self.nudge(world, theirs.keeper);
            return;
        }
        let vouched = from == ours.keeper || theirs.keeper == ours.keeper || self.follower.failing_since.is_some();
        if lesser_work && !vouched {
            // The two keepers settle it.
            self.follower.exchange.rival = Some(*seal);
            return;
        }
        self.adopt(world, from, seal);
    }

    fn adopt(&mut self, world: &mut World, from: PeerId, seal: &Signed<Seal>) {
        if seal.authority != self.seal.authority {
            if seal.authority.keeper != self.seal.authority.keeper {
                tracing::info!(job = %self.id, keeper = %seal.authority.keeper, "following another keeper");
            }
            if let Some(keeper) = self.keeper.take() {
                keeper.roster.release(world);
            }
            self.follower.acknowledged(world.now);
            self.follower.exchange.start_afresh();
            self.follower.behind_since = None;
            self.follower.deltas.clear();
            let run = seal.authority.run;
            self.ledger.retain_unsealed(|pending| pending.entry.report().is_some_and(|report| report.run == run));
            self.ledger.pending_mut().iter_mut().for_each(|pending| pending.acknowledged = false);
            // A line that has run past the new keeper's is not that keeper's, however it begins.
            self.follower.exchange.wanted = self.ledger.head() != seal.head || !seal.authority.last;
            self.follower.exchange.diverged = self.ledger.head() != seal.head;
        }
        (self.seal, self.sealed_at) = (*seal, world.now);
        (self.follower.heard, self.follower.witness) = (world.now, Some(from));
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
        if self.keeper.is_some() && seal.authority < self.seal.authority {
            self.nudge(world, seal.authority.keeper);
        }
        // The seal's signature vouches for the delta only if the delta leads to it.
        let ours = self.keeper.is_none() && seal.authority == self.seal.authority && seal.number <= self.seal.number;
        if ours
            && seal.head.length > self.ledger.head().length
            && (*seal == self.seal || seal.verifies(&*world.trust))
            && delta.iter().fold(from, |position, link| position.after(&link.id().0)) == seal.head
        {
            let deltas = &mut self.follower.deltas;
            deltas.insert(deltas.partition_point(|(earlier, _)| earlier.length <= from.length), (from, delta));
            deltas.truncate(MOST_DELTAS);
        }
    }

    /// Adds sealed entries that start at `from`, as far as they go on from the head and are at hand.
    pub(super) fn extend_line(&mut self, world: &mut World, from: Position, links: &[Link]) {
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
        if self.keeper.is_some() {
            return;
        }
        while let Some((from, delta)) = self.follower.deltas.front().cloned() {
            self.extend_line(world, from, &delta);
            if self.ledger.head().length < from.length.saturating_add(delta.len() as u64) {
                break;
            }
            self.follower.deltas.pop_front();
        }
        if self.ledger.head() == self.seal.head {
            self.follower.exchange.diverged = false;
        }
        let behind = self.follower.exchange.diverged || !self.is_current();
        self.follower.behind_since = behind.then(|| self.follower.behind_since.unwrap_or(world.now));

        if self.seal.authority.last {
            return self.await_ending(world);
        }
        let keeper = self.seal.authority.keeper;
        let seats = &self.ledger.book().seats;
        let resigned = !behind && !seats.is_empty() && !seats.contains_key(&keeper);
        if keeper == world.me || resigned {
            self.follower.failing_since.get_or_insert(world.now.saturating_sub(PATIENCE));
        }
        let Some(since) = self.follower.failing_since else { return };
        if world.due(self.follower.ask_around_at) {
            self.ask_around(world, RETRY * 2);
        }
        if self.may_keep(world, &world.me) && !world.stopping {
            let time = self.follower.take_over_at.unwrap_or_else(|| self.turn_to_keep(world, since));
            self.follower.take_over_at = Some(time);
            if world.due(time) {
                tracing::info!(job = %self.id, %keeper, "taking over from a keeper that has stopped");
                self.take_over(world, self.seal.authority);
            }
        }
    }

    /// Whether nobody is left who could take this member's work, and the submitter has not taken the job back from it.
    /// One that may not keep counts as no copy, so it may leave; a keeper that turns up will invite it again.
    pub fn is_forsaken(&self, world: &mut World) -> bool {
        let since = self.follower.disowned_since.filter(|_| !self.may_keep(world, &world.me));
        since.is_some_and(|since| world.due(since.max(self.follower.heard) + FORSAKEN))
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
        since.max(self.follower.connected_by) + PATIENCE * (1 + (rank + 1).next_power_of_two().ilog2())
    }

    fn await_ending(&mut self, world: &mut World) {
        let submits = self.spec.submitter == world.me;
        if let Some(since) = self.follower.behind_since.filter(|_| submits) {
            if world.due(since + LAST_LINE_PATIENCE) {
                tracing::warn!(job = %self.id, "no member that is up has the job's last state; going on from an earlier one");
                self.start_next_run(world, None);
            }
        } else if !submits && world.due(self.follower.ask_around_at.max(self.sealed_at + ANSWER)) {
            self.ask_around(world, pace::RESTING_POLL);
        }
    }

    /// Shows the seal to the submitter and to some other member, who answer with theirs.
    pub(super) fn ask_around(&mut self, world: &mut World, then_wait: Duration) {
        self.follower.ask_around_at = world.after(then_wait);
        let others: Vec<_> = self.companions(world).map(|(peer, _)| peer).collect();
        let submitter = Some(self.spec.submitter).filter(|peer| world.up.contains(peer));
        for peer in world.pick(&others).filter(|&peer| Some(peer) != submitter).into_iter().chain(submitter) {
            self.nudge(world, peer);
        }
    }

    pub(super) fn nudge(&mut self, world: &mut World, peer: PeerId) {
        if peer != world.me {
            world.ask(self.id, peer, Ask::Nudge { seal: Box::new(self.seal), via: None }, Awaited::Nudge);
        }
    }

    /// A peer that has just come up may be a sleeper, a rival keeper or the submitter.
    pub(super) fn greet(&mut self, world: &mut World, peer: PeerId) {
        self.follower.take_over_at = None;
        if peer == self.seal.authority.keeper {
            self.follower.failing_since = None;
            self.follower.exchange.start_afresh();
        }
        let leads = self.keeper.is_some() || self.steward.is_some();
        if peer == self.spec.submitter || (leads && self.ledger.book().seats.contains_key(&peer)) {
            self.nudge(world, peer);
        }
        self.welcome(peer);
    }

    fn work_sealed(&self) -> u64 {
        if self.keeper.is_some() { self.ledger.book().state.tally().work } else { self.seal.work }
    }
}
