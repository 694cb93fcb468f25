//! The one exchange by which a follower offers entries, is acknowledged, and pulls what it has missed.

use std::sync::Arc;
use std::time::Duration;

use model::{PeerId, Seal};

use super::Job;
use crate::ledger::Pending;
use crate::pace::{ANSWER, RETRY, millis, seconds};
use crate::world::{Awaited, World};
use crate::{Ask, Entry, EntryId, Lending, Link, Page, Pull, Response, Signed, Snapshot, SyncAsk, Token};

const OFFER_WEIGHT: usize = 700 << 10;
const PAGE_WEIGHT: usize = 2 << 20;
/// Pages and offers are halved each time that an exchange is overdue, down to 16 kB and 5 kB.
const MOST_HALVINGS: u32 = 7;
/// How long a step may stay unsealed before it is offered again, by its maker or by anyone.
const UNSEALED: Duration = seconds(3);
const MOST_RETRY: Duration = seconds(20);
const MOST_REFUSALS: u8 = 3;

#[derive(Debug, Default)]
pub struct Exchange {
    /// There is reason to sync, beyond what the ledger shows.
    pub wanted: bool,
    /// The line may not be the keeper's.
    pub diverged: bool,
    /// Offer the steps of others too: ours build on them, or they end the job.
    pub offer_all: bool,
    /// A seal to show the keeper in place of its own.
    pub rival: Option<Signed<Seal>>,
    /// What the keeper was last told that this member lends, and when.
    told: Option<(Option<Lending>, Duration)>,
    with_keeper: Option<Flight>,
    with_other: Option<Flight>,
    retry_at: Duration,
    pull_at: Duration,
    halvings: u32,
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

impl Job {
    pub(super) fn sync(&mut self, world: &mut World) {
        if self.keeper.is_some() || self.is_resting() {
            return;
        }
        let behind = self.follower.behind_since.is_some();
        if behind && self.follower.failing_since.is_some() {
            self.pull_from_another(world);
        }
        self.sync_with_keeper(world, behind);
    }

    fn sync_with_keeper(&mut self, world: &mut World, behind: bool) {
        let keeper = self.seal.authority.keeper;
        if let Some(sent) = self.follower.exchange.with_keeper.as_ref().map(|flight| flight.sent) {
            if world.due(sent + ANSWER) {
                self.follower.failing_since.get_or_insert(world.now);
                // The link may only be slow. Asking as much again at once would then make it slower still.
                let exchange = &mut self.follower.exchange;
                let wait = (RETRY * ((1 << exchange.halvings) - 1) / 4).min(MOST_RETRY).max(millis(1));
                (exchange.with_keeper, exchange.retry_at) = (None, world.after(wait));
                exchange.halvings = (exchange.halvings + 1).min(MOST_HALVINGS);
            }
            return;
        }
        if keeper == world.me || !world.due(self.follower.exchange.retry_at) {
            return self.follower.lose(world.now, keeper == world.me);
        }
        let lending = self.lending(world);
        let seated =
            self.ledger.book().seats.get(&world.me).map(|seat| Lending { threads: seat.threads, memory: seat.memory });
        let seat_is_stale = match self.follower.exchange.told {
            Some((told, at)) if told == lending => seated != lending && world.due(at + self.silence() * 2),
            _ => true,
        };
        let (offers, all) = self.offers(world);
        let silent = world.due(self.follower.heard + self.silence());
        let failing = self.follower.failing_since.is_some();
        let exchange = &mut self.follower.exchange;
        if !(behind
            || seat_is_stale
            || silent
            || failing
            || exchange.wanted
            || exchange.rival.is_some()
            || !offers.is_empty())
        {
            return;
        }
        let (pull, halvings) = (Some(Pull::After(self.ledger.head())), exchange.halvings);
        let offered = offers.iter().map(|entry| entry.id()).collect();
        let ask = SyncAsk { seal: Some(exchange.rival.take().unwrap_or(self.seal)), pull, halvings, offers, lending };
        let token = world.ask(self.id, keeper, Ask::Sync(Box::new(ask)), Awaited::Sync);
        exchange.with_keeper = Some(Flight { token, sent: world.now, offered, all, lending });
        exchange.wanted = false;
        world.after(ANSWER);
    }

    /// What the keeper should be offered now, and whether that is every unsealed step.
    fn offers(&mut self, world: &mut World) -> (Vec<Arc<Entry>>, bool) {
        if self.seal.authority.last {
            return (Vec::new(), false);
        }
        let reluctance = *self.follower.exchange.reluctance.get_or_insert_with(|| world.rng.f64());
        let members = self.ledger.book().seats.len() as u32;
        let wait = UNSEALED + (millis(100) * members).mul_f64(reluctance);
        let pending = self.ledger.pending();
        let overlooked =
            self.follower.behind_since.is_none() && pending.first().is_some_and(|first| world.due(first.since + wait));
        let all = overlooked || self.follower.exchange.offer_all;
        let chosen = |pending: &&Pending| overlooked || (!pending.acknowledged && (all || pending.maker == world.me));
        let steps = pending.iter().filter(chosen).map(|pending| &pending.entry);
        (
            fitting(
                self.orders_to_offer().chain(steps).chain(&self.follower.posted),
                OFFER_WEIGHT >> self.follower.exchange.halvings,
            ),
            all,
        )
    }

    fn pull_from_another(&mut self, world: &mut World) {
        let exchange = &self.follower.exchange;
        if exchange.with_other.as_ref().is_some_and(|flight| !world.due(flight.sent + ANSWER * 2))
            || !world.due(exchange.pull_at)
        {
            return;
        }
        let keeper = self.seal.authority.keeper;
        let usable = |peer: &PeerId| ![keeper, world.me].contains(peer);
        let others: Vec<_> = self.companions(world).map(|(peer, _)| peer).filter(usable).collect();
        let witness = self.follower.witness.filter(usable);
        let Some(peer) = witness.or_else(|| world.pick(&others)) else { return };
        self.follower.witness = None;
        let (pull, halvings) = (Some(Pull::After(self.ledger.head())), self.follower.exchange.halvings);
        let ask = SyncAsk { seal: Some(self.seal), pull, halvings, ..SyncAsk::default() };
        let token = world.ask(self.id, peer, Ask::Sync(Box::new(ask)), Awaited::Sync);
        self.follower.exchange.with_other =
            Some(Flight { token, sent: world.now, offered: Vec::new(), all: false, lending: None });
        world.after(ANSWER * 2);
    }

    pub(super) fn on_synced(&mut self, world: &mut World, token: Token, from: PeerId, response: Option<Response>) {
        let exchange = &mut self.follower.exchange;
        let with_keeper = exchange.with_keeper.take_if(|flight| flight.token == token);
        let with_other = exchange.with_other.take_if(|flight| flight.token == token);
        let before = self.ledger.head();
        let mut accepted = None;
        if let Some(Response::Synced { seal, page, accepted: verdict }) = response {
            self.consider(world, from, &seal);
            if self.keeper.is_none() && seal.authority == self.seal.authority {
                accepted = verdict.filter(|_| from == seal.authority.keeper);
                if let Some(page) = page {
                    self.take_page(world, &seal, *page);
                }
            }
        }
        let progressed = self.ledger.head() != before;
        if with_other.is_some() {
            self.follower.exchange.pull_at = world.after(if progressed { Duration::ZERO } else { RETRY });
        }
        if accepted.is_some() {
            self.follower.acknowledged(world.now);
        }
        let Some(flight) = with_keeper.filter(|_| from == self.seal.authority.keeper) else { return };
        match accepted {
            Some(accepted) => self.on_acknowledged(world, &flight, accepted, progressed),
            None => {
                // A keeper that has refused this member for long is offered the same entries ever more seldom.
                let failing_for = world.now - *self.follower.failing_since.get_or_insert(world.now);
                self.follower.exchange.retry_at = world.after((failing_for / 8).clamp(RETRY, MOST_RETRY));
            }
        }
    }

    fn on_acknowledged(&mut self, world: &mut World, flight: &Flight, accepted: bool, progressed: bool) {
        world.measure_round_trip(world.now - flight.sent);
        self.follower.posted.retain(|entry| !flight.offered.contains(&entry.id()));
        let exchange = &mut self.follower.exchange;
        exchange.halvings = exchange.halvings.saturating_sub((world.now - flight.sent < RETRY).into());
        exchange.told = Some((flight.lending, world.now));
        exchange.offer_all = !accepted && !flight.all;
        for pending in
            self.ledger.pending_mut().iter_mut().filter(|pending| flight.offered.contains(&pending.entry.id()))
        {
            pending.acknowledged = accepted || flight.all;
            pending.refusals += u8::from(!accepted && flight.all);
            pending.since = world.now;
        }
        self.ledger.retain_unsealed(|pending| pending.refusals < MOST_REFUSALS);
        // Whatever else is amiss, two members never spin on it.
        if !progressed && (self.follower.behind_since.is_some() || self.orders_to_offer().next().is_some()) {
            self.follower.exchange.retry_at = world.after(millis(100));
        }
    }

    /// Takes in a stretch of the line that leads to `seal`, from a member that is trusted.
    pub fn take_page(&mut self, world: &mut World, seal: &Seal, page: Page) {
        let links: Vec<_> = page.entries.iter().cloned().map(Link::Whole).collect();
        let end = links.iter().fold(page.from, |position, link| position.after(&link.id().0));
        self.extend_line(world, page.from, &links);
        let exchange = &self.follower.exchange;
        let on_line = self.ledger.head() == end || (self.ledger.contains(end) && !exchange.diverged);
        // A member that is itself behind cannot tell whether our head is on its line.
        let knows_better = exchange.diverged || (seal.number >= self.seal.number && !self.is_current());
        if on_line {
            self.follower.exchange.diverged = false;
            return;
        }
        let base = page.base.or_else(|| Snapshot::first(&self.spec).ok().map(Arc::new));
        if let Some(base) = base.filter(|base| knows_better && base.position == page.from) {
            let run = self.run();
            self.ledger
                .switch(world.now, base, &page.entries, |entry| entry.report().is_some_and(|report| report.run == run));
            self.follower.exchange.diverged = false;
            self.disk.write_again();
            page.entries.iter().for_each(|entry| self.note_ban(world, entry));
        }
    }

    pub(super) fn serve_sync(&mut self, world: &mut World, from: PeerId, ask: SyncAsk) -> Response {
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
        // A keeper that has lost the job has no line of its own for this one to differ from.
        let lost_it = |pull: &Pull| *pull == Pull::Everything && from == self.seal.authority.keeper;
        let page = ask
            .pull
            .filter(|pull| self.keeper.is_some() || !self.follower.exchange.diverged || lost_it(pull))
            .map(|pull| {
                self.seal_now(world);
                Box::new(self.page(pull, ask.halvings.min(MOST_HALVINGS)))
            });
        Response::Synced { seal: Box::new(self.seal), page, accepted: self.keeper.as_ref().map(|_| accepted) }
    }

    fn page(&self, pull: Pull, halvings: u32) -> Page {
        let base = self.ledger.base();
        let (from, base) = match pull {
            Pull::After(head) if self.ledger.contains(head) => (head, None),
            _ => (base.position, Some(base.clone()).filter(|base| base.position.length > 0)),
        };
        let spec = (pull == Pull::Everything).then(|| self.spec.clone());
        Page { spec, base, from, entries: fitting(self.ledger.entries_after(from.length), PAGE_WEIGHT >> halvings) }
    }
}
