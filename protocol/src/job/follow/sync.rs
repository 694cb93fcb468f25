//! The one exchange by which a follower offers entries, is acknowledged, and pulls what it has missed.

use std::sync::Arc;
use std::time::Duration;

use model::{PeerId, Seal};

use super::Follower;
use crate::base::BaseDownload;
use crate::job::Job;
use crate::job::role::Role;
use crate::ledger::{Ledger, Pending};
use crate::pace::{ANSWER, RETRY, SILENCE, millis, seconds};
use crate::world::{Awaited, World};
use crate::{Ask, BaseCursor, Entry, EntryId, Lending, Link, Page, Pull, Response, Signed, Snapshot, SyncAsk, Token};

const OFFER_WEIGHT: usize = 700 << 10;
const PAGE_WEIGHT: usize = 2 << 20;
/// Pages and offers are halved each time that an exchange is overdue, down to 16 kB and 5 kB.
const MOST_HALVINGS: u32 = 7;
/// How long a step may stay unsealed before it is offered again, by its maker or by anyone.
const UNSEALED: Duration = seconds(3);
/// How long a member leaves it to gossip to bring its step to the keeper, and a seal back.
const LEFT_TO_GOSSIP: Duration = millis(2500);
const MOST_RETRY: Duration = seconds(20);
const MOST_REFUSALS: u8 = 3;

#[derive(Debug, Default)]
pub struct Exchange {
    /// There is reason to sync, beyond what the ledger shows.
    pub wanted: bool,
    /// The chain may not be the keeper's.
    pub diverged: bool,
    /// Offer the steps of others too: ours build on them, or they end the job.
    pub offer_all: bool,
    /// When the keeper's gossip last came.
    pub gossip_heard: Option<Duration>,
    /// A seal to show the keeper in place of its own.
    pub rival: Option<Signed<Seal>>,
    /// What the keeper was last told that this member lends, and when.
    told: Option<(Option<Lending>, Duration)>,
    with_keeper: Option<Flight>,
    with_other: Option<Flight>,
    retry_at: Duration,
    pull_at: Duration,
    halvings: u32,
    base: BaseDownload,
    /// This member's share of the wait before it offers another's step, so that not all do at once.
    reluctance: Option<f64>,
}

#[derive(Debug)]
struct Flight {
    token: Token,
    sent: Duration,
    offered: Vec<EntryId>,
    all: bool,
    lending: Option<Lending>,
}

impl Exchange {
    pub fn start_afresh(&mut self) {
        *self = Self { wanted: true, diverged: self.diverged, halvings: self.halvings, ..Self::default() };
    }

    /// Gives up on an exchange with the keeper. The link may only be slow, and asking as much again at once would then
    /// make it slower still, so the next exchange is smaller. Returns how long that one should wait.
    fn time_out(&mut self) -> Duration {
        let wait = (RETRY * ((1 << self.halvings) - 1) / 4).min(MOST_RETRY).max(millis(1));
        (self.with_keeper, self.halvings) = (None, (self.halvings + 1).min(MOST_HALVINGS));
        wait
    }

    /// Whether the keeper has been told that this member is leaving.
    pub fn has_left(&self) -> bool {
        self.with_keeper.is_none() && matches!(self.told, Some((None, _)))
    }
}

/// As many of the entries as one message holds, and at least one.
fn fitting<'a>(entries: impl Iterator<Item = &'a Arc<Entry>>, most: usize) -> Vec<Arc<Entry>> {
    let mut weight = 0;
    let fits = |entry: &&Arc<Entry>| {
        let first = weight == 0;
        weight += entry.weight();
        first || weight <= most
    };
    entries.take_while(fits).cloned().collect()
}

impl Follower {
    /// Returns whether an exchange with the keeper may begin.
    fn may_sync(&mut self, world: &mut World, keeper: PeerId) -> bool {
        if let Some(flight) = &self.exchange.with_keeper {
            if world.due(flight.sent + ANSWER) {
                self.on_keeper_failing(world.now);
                self.exchange.retry_at = world.after(self.exchange.time_out());
            }
            return false;
        }
        if keeper == world.me {
            self.on_keeper_failing(world.now);
        }
        keeper != world.me && world.due(self.exchange.retry_at)
    }

    /// What the keeper should be offered now, and whether that is every unsealed step.
    fn offers(&mut self, world: &mut World, ledger: &Ledger, orders: &[Arc<Entry>]) -> (Vec<Arc<Entry>>, bool) {
        let reluctance = *self.exchange.reluctance.get_or_insert_with(|| world.rng.f64());
        let members = ledger.projection().seats.len() as u32;
        let wait = UNSEALED + (millis(100) * members).mul_f64(reluctance);
        let pending = ledger.pending();
        let overlooked =
            self.behind_since.is_none() && pending.first().is_some_and(|first| world.due(first.since + wait));
        let all = overlooked || self.exchange.offer_all;
        // Where gossip gets through, the keeper has each step already, and an offer would only cost an exchange.
        let gossip_works = self.exchange.gossip_heard.is_some_and(|at| world.now < at + SILENCE) && !world.stopping;
        let (me, held_back) = (world.me, if gossip_works { LEFT_TO_GOSSIP } else { Duration::ZERO });
        let oldest_own = pending.iter().find(|pending| !pending.acknowledged && pending.maker == me);
        let own = oldest_own.is_some_and(|oldest| world.due(oldest.since + held_back));
        let chosen =
            |pending: &&Pending| overlooked || (!pending.acknowledged && (all || (own && pending.maker == me)));
        let steps = pending.iter().filter(chosen).map(|pending| &pending.entry);
        (fitting(orders.iter().chain(steps).chain(&self.posted), OFFER_WEIGHT >> self.exchange.halvings), all)
    }

    /// Notes the keeper's answer to an exchange: whether it accepted every offer.
    fn on_verdict(&mut self, world: &mut World, ledger: &mut Ledger, flight: &Flight, accepted: bool) {
        world.measure_round_trip(world.now - flight.sent);
        self.posted.retain(|entry| !flight.offered.contains(&entry.id()));
        let exchange = &mut self.exchange;
        exchange.halvings = exchange.halvings.saturating_sub((world.now - flight.sent < RETRY).into());
        exchange.told = Some((flight.lending, world.now));
        exchange.offer_all = !accepted && !flight.all;
        for pending in ledger.pending_mut().iter_mut().filter(|pending| flight.offered.contains(&pending.entry.id())) {
            pending.acknowledged = accepted || flight.all;
            pending.refusals += u8::from(!accepted && flight.all);
            pending.since = world.now;
        }
        ledger.retain_unsealed(|pending| pending.refusals < MOST_REFUSALS);
    }
}

impl Job {
    pub(in crate::job) fn sync(&mut self, world: &mut World) {
        let Some(follower) = self.role.follower().filter(|_| !self.is_resting()) else { return };
        if follower.behind_since.is_some() && follower.failing_since.is_some() {
            self.pull_from_another(world);
        }
        let keeper = self.seal.authority.keeper;
        if self.role.follower_mut().is_some_and(|follower| follower.may_sync(world, keeper)) {
            self.sync_with_keeper(world, keeper);
        }
    }

    fn sync_with_keeper(&mut self, world: &mut World, keeper: PeerId) {
        let (lending, silence) = (self.lending(world), self.silence());
        let orders: Vec<_> = self.orders_to_offer().cloned().collect();
        let Role::Follower(follower) = &mut self.role else { return };
        let seat = self.ledger.projection().seats.get(&world.me);
        let seated = seat.map(|seat| Lending { threads: seat.threads, memory: seat.memory });
        let seat_is_stale = match follower.exchange.told {
            Some((told, at)) if told == lending => seated != lending && world.due(at + silence * 2),
            _ => true,
        };
        let (offers, all) =
            if self.seal.authority.last { Default::default() } else { follower.offers(world, &self.ledger, &orders) };
        let is_silent = world.due(follower.heard + silence);
        let is_in_doubt = is_silent || follower.behind_since.is_some() || follower.failing_since.is_some();
        let exchange = &mut follower.exchange;
        if !(is_in_doubt || seat_is_stale || exchange.wanted || exchange.rival.is_some() || !offers.is_empty()) {
            return;
        }
        let (pull, halvings) = (Some(Pull::After(self.ledger.head())), exchange.halvings);
        let offered = offers.iter().map(|entry| entry.id()).collect();
        let seal = Some(exchange.rival.take().unwrap_or(self.seal));
        let ask = SyncAsk { seal, pull, halvings, base: exchange.base.cursor(), offers, lending };
        let token = world.ask(self.id, keeper, Ask::Sync(Box::new(ask)), Awaited::Sync);
        exchange.with_keeper = Some(Flight { token, sent: world.now, offered, all, lending });
        exchange.wanted = false;
        world.after(ANSWER);
    }

    fn pull_from_another(&mut self, world: &mut World) {
        let Some(Follower { exchange, witness, .. }) = self.role.follower() else { return };
        if exchange.with_other.as_ref().is_some_and(|flight| !world.due(flight.sent + ANSWER * 2))
            || !world.due(exchange.pull_at)
        {
            return;
        }
        let keeper = self.seal.authority.keeper;
        let usable = |peer: &PeerId| ![keeper, world.me].contains(peer);
        let others: Vec<_> = self.companions(world).map(|(peer, _)| peer).filter(usable).collect();
        let Some(peer) = witness.filter(usable).or_else(|| world.pick(&others)) else { return };
        let (pull, halvings) = (Some(Pull::After(self.ledger.head())), exchange.halvings);
        let ask = SyncAsk { seal: Some(self.seal), pull, halvings, base: exchange.base.cursor(), ..SyncAsk::default() };
        let token = world.ask(self.id, peer, Ask::Sync(Box::new(ask)), Awaited::Sync);
        let flight = Flight { token, sent: world.now, offered: Vec::new(), all: false, lending: None };
        self.role.if_following(|follower| (follower.witness, follower.exchange.with_other) = (None, Some(flight)));
        world.after(ANSWER * 2);
    }

    pub(in crate::job) fn on_synced(
        &mut self,
        world: &mut World,
        token: Token,
        from: PeerId,
        response: Option<Response>,
    ) {
        let [with_keeper, with_other] =
            self.role.follower_mut().map_or([None, None], |Follower { exchange, .. }| {
                [&mut exchange.with_keeper, &mut exchange.with_other]
                    .map(|slot| slot.take_if(|flight| flight.token == token))
            });
        let before = self.ledger.head();
        let mut accepted = None;
        if let Some(Response::Synced { seal, page, accepted: verdict }) = response {
            self.consider(world, from, &seal);
            if !self.role.is_keeper() && seal.authority == self.seal.authority {
                accepted = verdict.filter(|_| from == seal.authority.keeper);
                if let Some(page) = page {
                    self.take_page(world, &seal, *page);
                }
            }
        }
        let progressed = self.ledger.head() != before;
        let Role::Follower(follower) = &mut self.role else { return };
        if with_other.is_some() {
            follower.exchange.pull_at = world.after(if progressed { Duration::ZERO } else { RETRY });
        }
        if accepted.is_some() {
            follower.on_acknowledgement(world.now);
        }
        let Some(flight) = with_keeper.filter(|_| from == self.seal.authority.keeper) else { return };
        let Some(accepted) = accepted else {
            // A keeper that has refused this member for long is offered the same entries ever more seldom.
            let failing_for = world.now - *follower.failing_since.get_or_insert(world.now);
            follower.exchange.retry_at = world.after((failing_for / 8).clamp(RETRY, MOST_RETRY));
            return;
        };
        follower.on_verdict(world, &mut self.ledger, &flight, accepted);
        // The follower waits before asking again, so that two members who disagree cannot loop.
        if !progressed && (follower.behind_since.is_some() || self.orders_to_offer().next().is_some()) {
            self.role.if_following(|follower| follower.exchange.retry_at = world.after(millis(100)));
        }
    }

    fn has_diverged(&self) -> bool {
        self.role.follower().is_some_and(|follower| follower.exchange.diverged)
    }

    /// Takes in a stretch of the chain that leads to `seal`, from a member that is trusted.
    pub fn take_page(&mut self, world: &mut World, seal: &Seal, page: Page) {
        let links: Vec<_> = page.entries.iter().cloned().map(Link::Whole).collect();
        let end = links.iter().fold(page.from, |position, link| position.after(&link.id().0));
        self.extend_chain(world, page.from, &links);
        let on_chain = self.ledger.head() == end || (self.ledger.contains(end) && !self.has_diverged());
        // A member that is itself behind cannot tell whether our head is on its chain.
        let knows_better = self.has_diverged() || (seal.number >= self.seal.number && !self.is_current());
        if on_chain {
            self.role.if_following(|follower| follower.exchange.diverged = false);
            return;
        }
        let base = match &page.base {
            Some(part) => self.role.follower_mut().and_then(|follower| follower.exchange.base.take_in(part)),
            None => Snapshot::first(&self.spec).ok().map(Arc::new),
        };
        if let Some(base) = base.filter(|base| knows_better && base.position == page.from) {
            let run = self.run();
            self.ledger
                .switch(world.now, base, &page.entries, |entry| entry.report().is_some_and(|report| report.run == run));
            self.role.if_following(|follower| follower.exchange.diverged = false);
            self.disk.write_again();
            page.entries.iter().for_each(|entry| self.note_ban(world, entry));
        }
    }

    pub(in crate::job) fn serve_sync(&mut self, world: &mut World, from: PeerId, ask: SyncAsk) -> Response {
        if let Some(seal) = &ask.seal {
            self.consider(world, from, seal);
        }
        let mut accepted = true;
        for entry in &ask.offers {
            accepted &= self.receive(world, entry, from) || entry.report().is_none();
        }
        // A pull that was meant for any member says nothing of what its sender lends.
        if ask.lending.is_some() || ask.seal.is_some_and(|seal| seal.authority.keeper == world.me) {
            self.seat(world, from, ask.lending);
        }
        // A keeper that has lost the job has no chain of its own for this one to differ from.
        let lost_it = |pull: &Pull| *pull == Pull::Everything && from == self.seal.authority.keeper;
        let page = ask.pull.filter(|pull| !self.has_diverged() || lost_it(pull)).map(|pull| {
            self.seal_now(world);
            Box::new(self.page(pull, ask.base, PAGE_WEIGHT >> ask.halvings.min(MOST_HALVINGS)))
        });
        Response::Synced { seal: Box::new(self.seal), page, accepted: self.role.is_keeper().then_some(accepted) }
    }

    fn page(&self, pull: Pull, had: Option<BaseCursor>, weight: usize) -> Page {
        let start = self.ledger.base().position;
        let (from, base) = match pull {
            Pull::After(head) if self.ledger.contains(head) => (head, None),
            // A part of the base is well under a page, since entries go with the last one.
            _ => (start, (start.length > 0).then(|| self.ledger.encoded_base().part(had, weight / 4))),
        };
        let spec = (pull == Pull::Everything).then(|| self.spec.clone());
        let has_base = base.as_ref().is_none_or(|part| part.is_last);
        let entries = if has_base { fitting(self.ledger.entries_after(from.length), weight) } else { Vec::new() };
        Page { spec, base, from, entries }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_overdue_exchange_is_smaller_and_later_than_the_last_within_bounds() {
        let mut exchange = Exchange::default();
        let waits: Vec<_> = (0..12).map(|_| exchange.time_out()).collect();
        assert!(waits.is_sorted() && waits[0] < millis(10) && (seconds(10)..=MOST_RETRY).contains(&waits[11]));
        exchange.start_afresh();
        assert_eq!(PAGE_WEIGHT >> exchange.halvings, 16 << 10, "a new keeper does not make the link faster");
    }
}
