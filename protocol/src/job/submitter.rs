//! What only a job's submitter does: give orders, hand the job over, hold the checkpoint, and take the result.

mod checkpoint;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use model::{Authority, BlobHash, JobSpec, Made, Receipt, Seal, StepKind};

use super::Job;
use crate::pace::{self, HEARTBEAT, RETRY, SILENCE, in_millis, seconds};
use crate::record::{Remains, order_number};
use crate::world::World;
use crate::{Action, Entry, JobState, Limits, Order, Record, Refusal, Reply, Signed, Snapshot, Statement, Token};

const CHECKPOINT_INTERVAL: Duration = seconds(10);
/// How seldom an old job asks for the copies that nobody has had room for.
const MOST_HAND_OVER_WAIT: Duration = seconds(30);

#[derive(Debug, Default)]
pub struct Submitter {
    /// On disk, and so free to be offered.
    orders: BTreeMap<u64, Arc<Entry>>,
    /// Orders that wait for their blobs to be flushed, or for their turn, each with its command.
    queued: VecDeque<(Option<Token>, Token, Order)>,
    /// Commands that wait for a flush, each with its order. A submission has none.
    unflushed: Vec<(Token, Token, Option<Arc<Entry>>)>,
    /// None until the submission is on disk.
    checkpoint: Option<Arc<Snapshot>>,
    next: Option<checkpoint::Gathering>,
    checkpoint_at: Duration,
    /// Commands that wait for other members to hold the job, and since when.
    hand_overs: Vec<(Token, Duration)>,
    hand_over_at: Duration,
    lost: Option<checkpoint::Loss>,
}

impl Submitter {
    pub fn new(now: Duration) -> Self {
        Self { checkpoint_at: now + CHECKPOINT_INTERVAL, hand_over_at: now + HEARTBEAT, ..Self::default() }
    }

    fn all_orders(&self) -> impl DoubleEndedIterator<Item = &Arc<Entry>> {
        self.orders.values().chain(self.unflushed.iter().filter_map(|(_, _, order)| order.as_ref()))
    }
}

fn order_of(entry: &Entry) -> Option<&Order> {
    if let Statement::Order(_, order) = entry.statement() { Some(order) } else { None }
}

fn injected(entry: &Entry) -> impl Iterator<Item = BlobHash> + '_ {
    entry.receipt().into_iter().flat_map(|(_, receipt)| &receipt.made).map(|made| made.description.hash)
}

impl Job {
    pub fn submit(world: &mut World, token: Token, spec: JobSpec) -> Result<Self, Refusal> {
        if spec.options.verify_all && spec.options.needs.is_native() {
            return Err(Refusal::Malformed("a native command cannot be checked by replay".into()));
        }
        let first = Snapshot::first(&spec).map_err(|why| Refusal::Malformed(why.to_string()))?;
        let seal = Signed::new(Seal { job: spec.id(), ..Seal::default() }, &*world.trust);
        let spec = Signed::new(Arc::new(spec), &*world.trust);
        let mut job = Self::new(world, spec, seal, Arc::new(first));
        job.held = job.first_blobs().map(|blob| blob.hash).collect();
        job.take_over(world, Authority::default());
        job.answer_once_durable(world, token, None);
        Ok(job)
    }

    /// Brings a job that was halted back from its archive.
    pub fn revive(world: &mut World, remains: &Remains) -> Self {
        let mut job = Self::new(world, remains.spec.clone(), remains.seal, remains.last.clone());
        job.restore_submitter(Some(remains.last.clone()), remains.orders.clone());
        job.held = remains.blobs().collect();
        job.persist(world, Record::Checkpoint(job.id, remains.last.clone()));
        remains.orders.iter().for_each(|order| job.persist(world, Record::Order(job.id, order.clone())));
        job
    }

    pub(super) fn restore_submitter(&mut self, checkpoint: Option<Arc<Snapshot>>, mut orders: Vec<Arc<Entry>>) {
        let Some(submitter) = &mut self.submitter else { return };
        let mut last = checkpoint
            .as_ref()
            .map_or(0, |checkpoint| checkpoint.projection.orders)
            .max(self.ledger.projection().orders);
        submitter.checkpoint = checkpoint;
        orders.sort_by_key(|order| order_number(order));
        // An order after a gap was never acknowledged.
        for order in orders {
            if order_number(&order) <= last + 1 {
                last = last.max(order_number(&order));
                submitter.orders.insert(order_number(&order), order);
            }
        }
    }

    fn answer_once_durable(&mut self, world: &mut World, token: Token, order: Option<Arc<Entry>>) {
        self.save_now(world);
        if let Some(order) = &order {
            self.persist(world, Record::Order(self.id, order.clone()));
        }
        let flush = world.flush(self.id);
        if let Some(submitter) = &mut self.submitter {
            submitter.unflushed.push((flush, token, order));
        }
    }

    fn next_order(&self) -> u64 {
        let given =
            self.submitter.iter().flat_map(Submitter::all_orders).next_back().map_or(0, |order| order_number(order));
        given.max(self.ledger.projection().orders).saturating_add(1)
    }

    /// An order is offered only once it is on disk, so that its number is never given to another.
    pub fn order(&mut self, world: &mut World, token: Token, order: Order) -> Result<(), Refusal> {
        let submitter = self.submitter.as_mut().ok_or(Refusal::NotSubmitter)?;
        // An injection's record must never outlive a crash that its buckets do not.
        let flush = matches!(order, Order::Inject(_)).then(|| world.flush(self.id));
        submitter.queued.push_back((flush, token, order));
        self.write_orders(world);
        Ok(())
    }

    fn write_orders(&mut self, world: &mut World) {
        while let Some((_, token, mut order)) =
            self.submitter.as_mut().and_then(|submitter| submitter.queued.pop_front_if(|(flush, ..)| flush.is_none()))
        {
            let number = self.next_order();
            if let Order::Inject(receipt) = &mut order {
                Arc::make_mut(receipt).step.plan.kind = StepKind::Inject { nonce: number };
            }
            let entry = Entry::new(self.id, world.me, Statement::Order(number, order), &*world.trust);
            self.answer_once_durable(world, token, Some(entry));
        }
    }

    pub fn inject(&mut self, world: &mut World, token: Token, made: Vec<Made>) -> Result<(), Refusal> {
        self.held.extend(made.iter().map(|made| made.description.hash));
        let submitter = self.submitter.as_ref().ok_or(Refusal::NotSubmitter)?;
        let receipt = Receipt::injection(self.spec.engine, self.next_order(), made);
        let closed = submitter
            .all_orders()
            .filter_map(|order| order_of(order))
            .chain(submitter.queued.iter().map(|(.., order)| order))
            .any(|order| matches!(order, Order::Close));
        if closed || !self.ledger.projection().open {
            return Err(Refusal::NotOpen);
        }
        self.ledger.projection().state.check(&receipt).map_err(|why| Refusal::Malformed(why.to_string()))?;
        self.order(world, token, Order::Inject(Arc::new(receipt)))
    }

    pub fn resume(&mut self, world: &mut World, token: Token, more: Limits) -> Result<(), Refusal> {
        let projection = self.ledger.projection();
        if projection.stoppage().is_none() && !self.is_cancelled() {
            return Err(Refusal::Running);
        }
        let limits = Limits {
            max_reactions: more.max_reactions.map(|more| more.saturating_add(projection.state.tally().reactions())),
            timeout_ms: more.timeout_ms.map(|more| more.saturating_add(in_millis(self.age(world)))),
        };
        self.order(world, token, Order::Resume(limits))
    }

    pub fn hand_over(&mut self, world: &mut World, token: Token) -> Result<(), Refusal> {
        let submitter = self.submitter.as_mut().ok_or(Refusal::NotSubmitter)?;
        submitter.hand_overs.push((token, world.now));
        submitter.hand_over_at = world.now;
        if let Some(keeper) = self.role.keeper_mut() {
            keeper.seating.wants_keepers = true;
        }
        Ok(())
    }

    /// Answers the commands that wait on a job that has just ended.
    pub fn answer_last_commands(&mut self, world: &mut World) {
        let Some(submitter) = self.submitter.take() else { return };
        submitter.hand_overs.iter().for_each(|&(token, _)| world.reply(token, Ok(Reply::HandedOver(true))));
        submitter.queued.iter().for_each(|&(_, token, _)| world.reply(token, Err(Refusal::Ended)));
        for (_, token, order) in submitter.unflushed {
            world.reply(token, if order.is_some() { Err(Refusal::Ended) } else { Ok(Reply::Done) });
        }
    }

    fn checkpoint_orders(&self) -> u64 {
        self.submitter
            .as_ref()
            .and_then(|submitter| submitter.checkpoint.as_ref())
            .map_or(0, |checkpoint| checkpoint.projection.orders)
    }

    pub(super) fn orders_to_offer(&self) -> impl DoubleEndedIterator<Item = &Arc<Entry>> {
        let next = self.ledger.projection().orders.saturating_add(1);
        self.submitter.iter().flat_map(move |submitter| submitter.orders.range(next..).map(|(_, order)| order))
    }

    /// The last word on stopping among the orders that the ledger lacks: true to stop, false to go on.
    fn unapplied_stop(&self) -> Option<bool> {
        self.orders_to_offer().rev().find_map(|order| match order_of(order)? {
            Order::Cancel => Some(true),
            Order::Resume(_) => Some(false),
            _ => None,
        })
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.unapplied_stop().unwrap_or(self.ledger.projection().halt == Some(JobState::Cancelled))
    }

    /// The blobs that the submitter must not release.
    pub(super) fn entrusted(&self) -> Vec<BlobHash> {
        let Some(submitter) = &self.submitter else { return Vec::new() };
        let snapshots = submitter.checkpoint.iter().chain(submitter.next.as_ref().map(|next| &next.snapshot));
        let live = snapshots.flat_map(|snapshot| snapshot.projection.state.live()).map(|meta| meta.hash);
        let orders = submitter.all_orders().filter(|order| order_number(order) > self.checkpoint_orders());
        let queued = submitter
            .queued
            .iter()
            .filter_map(|(.., order)| if let Order::Inject(receipt) = order { Some(&receipt.made) } else { None });
        live.chain(queued.flatten().map(|made| made.description.hash))
            .chain(orders.flat_map(|order| injected(order)))
            .chain(self.first_blobs().map(|blob| blob.hash))
            .collect()
    }

    /// The checkpoint, if the chain lacks an order from before it that can no longer be offered.
    fn checkpoint_beyond_reach(&self) -> Option<Arc<Snapshot>> {
        let (submitter, next) = (self.submitter.as_ref()?, self.ledger.projection().orders.saturating_add(1));
        submitter
            .checkpoint
            .clone()
            .filter(|_| next <= self.checkpoint_orders() && !submitter.orders.contains_key(&next))
    }

    pub(super) fn steer(&mut self, world: &mut World) {
        if self.submitter.is_none() || self.ended.is_some() {
            return;
        }
        // A crash may have cut the submission short.
        self.obtain_package(world);
        if let Some(checkpoint) = self.checkpoint_beyond_reach().filter(|_| self.is_current()) {
            tracing::warn!(job = %self.id, "a keeper went on from before the job was resumed; going back to the checkpoint");
            self.start_next_run(world, Some(checkpoint));
        }
        let resumed = self.orders_to_offer().any(|order| matches!(order_of(order), Some(Order::Resume(_))));
        if resumed && self.is_resting() && self.ledger.projection().stoppage().is_some() {
            self.start_next_run(world, None);
        }
        if self.role.is_keeper() {
            for order in self.orders_to_offer().cloned().collect::<Vec<_>>() {
                self.write(world, &order);
            }
        }
        let is_stated = self.role.posted().iter().any(|entry| matches!(entry.statement(), Statement::Engine(_)));
        if self.ledger.projection().engine < world.engine
            && !self.seal.authority.last
            && !is_stated
            && self.is_current()
        {
            self.state_that(world, Statement::Engine(world.engine));
        }
        self.gather_state(world);
        self.seek_hand_over(world);
    }

    pub(super) fn submitter_flushed(&mut self, world: &mut World, token: Token, durable: bool) {
        let Some(submitter) = &mut self.submitter else { return };
        if let Some(place) = submitter.queued.iter().position(|&(flush, ..)| flush == Some(token)) {
            submitter.queued[place].0 = None;
            if let Some((_, command, _)) = (!durable).then(|| submitter.queued.remove(place)).flatten() {
                world.reply(command, Err(Refusal::NotDurable));
            }
            return self.write_orders(world);
        }
        let Some(place) = submitter.unflushed.iter().position(|&(flush, ..)| flush == token) else {
            return self.state_flushed(world, token, durable);
        };
        // Those before it are on disk too. Those after one that failed would leave a gap.
        let count = if durable { place + 1 } else { submitter.unflushed.len() };
        for (_, command, order) in submitter.unflushed.drain(..count).collect::<Vec<_>>() {
            self.settle_command(world, command, order, durable);
        }
    }

    fn settle_command(&mut self, world: &mut World, command: Token, order: Option<Arc<Entry>>, durable: bool) {
        world.reply(command, if durable { Ok(Reply::Done) } else { Err(Refusal::NotDurable) });
        let number = self.next_order();
        let Some(submitter) = &mut self.submitter else { return };
        match order {
            Some(order) if durable => drop(submitter.orders.insert(order_number(&order), order)),
            Some(order) => world.act(Action::Erase(Record::Order(self.id, order).key())),
            None if durable => {
                submitter.checkpoint = Snapshot::first(&self.spec).ok().map(Arc::new);
                if let Some(first) = submitter.checkpoint.clone() {
                    self.persist(world, Record::Checkpoint(self.id, first));
                }
            }
            // The user was told that the job was not taken.
            None => {
                drop(submitter.orders.insert(
                    number,
                    Entry::new(self.id, world.me, Statement::Order(number, Order::Cancel), &*world.trust),
                ))
            }
        }
    }

    pub(super) fn is_handed_over(&self, world: &World) -> bool {
        let could =
            world.up.iter().filter(|peer| self.may_keep(world, peer) && world.is_reachable(peer)).take(2).count();
        self.ledger.projection().package_places.iter().filter(|peer| world.is_reachable(peer)).count() >= could.max(1)
    }

    fn seek_hand_over(&mut self, world: &mut World) {
        let Some(submitter) = &self.submitter else { return };
        let waiting = !submitter.hand_overs.is_empty();
        if self.seal.authority.last || !(waiting || world.due(submitter.hand_over_at)) {
            return;
        }
        let done = self.is_handed_over(world);
        let alone = !world.up.iter().any(|peer| self.may_keep(world, peer));
        let places = &self.ledger.projection().package_places;
        let copies = places.iter().filter(|peer| world.is_reachable(peer)).count();
        let mut heirs = self.keepers_after(world, world.me);
        heirs.retain(|peer| !places.contains(peer));
        world.rng.shuffle(&mut heirs);
        heirs.truncate(2usize.saturating_sub(copies));
        // Large inputs take their time, as long as somebody is taking them.
        let sending = if heirs.is_empty() {
            Duration::ZERO
        } else {
            pace::slow_shipping(self.first_blobs().map(|blob| blob.bytes).sum())
        };
        let (asking, age) = (self.copies.is_asking(), self.age(world));
        let Some(submitter) = &mut self.submitter else { return };
        submitter.hand_overs.retain(|&(token, since)| {
            let settled = done || alone || world.due(since + SILENCE + sending * 2);
            if settled {
                world.reply(token, Ok(Reply::HandedOver(done || copies > 0)));
            }
            !settled
        });
        if !world.due(submitter.hand_over_at) || (waiting && !done && heirs.is_empty()) {
            return;
        }
        submitter.hand_over_at =
            world.after(if waiting { RETRY / 10 } else { SILENCE.max(age / 8).min(MOST_HAND_OVER_WAIT) });
        for heir in heirs.into_iter().filter(|_| !done && !asking) {
            self.ask_to_keep(world, heir, Vec::new(), true);
        }
    }
}

impl Remains {
    /// The blobs from which the result is read, or the job resumed.
    pub fn blobs(&self) -> impl Iterator<Item = BlobHash> + '_ {
        let live = self.last.projection.state.live().map(|meta| meta.hash);
        self.spec
            .package
            .iter()
            .map(|blob| blob.hash)
            .chain(live)
            .chain(self.orders.iter().flat_map(|order| injected(order)))
    }
}
