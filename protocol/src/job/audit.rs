//! Checking by replay: which receipts are checked, by whom, and what follows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use model::{Description, Meta, PeerId, Plan, Receipt, ReceiptId, Role, SolutionId, State, Step};

use super::Job;
use super::steps::Purpose;
use crate::pace::{SILENCE, seconds};
use crate::world::World;
use crate::{Action, Entry, EntryId, JobState, Record, Statement};

/// A newcomer's steps are all checked until this many have been upheld.
const PROBATION: f64 = 10.0;
const LEAST_SHARE: f64 = 0.03;
/// How many checks a member prepares at once.
const WINDOW: usize = 4;
/// The most of a result that is reacted once more.
const PROBE_BYTES: u64 = 64 << 20;

/// The share of a member's steps that are checked, once so many have been upheld.
pub fn checked_share(upheld: u64) -> f64 {
    (PROBATION / upheld as f64).powi(2).clamp(LEAST_SHARE, 1.0)
}

#[derive(Debug, Default)]
pub struct Auditor {
    /// When each check was first seen to be due. One that lies passes to the next checker.
    due_since: BTreeMap<ReceiptId, Duration>,
    /// The checks that fall to this member.
    own: Vec<ReceiptId>,
    /// When this member last gave its verdict on each, which may still be on its way.
    judged: BTreeMap<ReceiptId, Duration>,
    /// The result to probe, since when, and its buckets if that falls to this member.
    probe: Option<(EntryId, Duration, Vec<Meta>)>,
    probed_at: Option<Duration>,
    revision: u64,
    review_at: Duration,
}

impl Job {
    /// The keeper's secret draw on a step that it has just written.
    pub(super) fn choose_audit(&self, world: &mut World, entry: &Entry) -> Option<Statement> {
        let (id, receipt) = entry.receipt().filter(|_| entry.report().is_some_and(|report| report.doubted))?;
        let is_drawn = world.rng.f64() < checked_share(self.upheld_steps(world, &entry.maker()));
        (is_drawn || self.would_stop_job(receipt)).then_some(Statement::Audit(id))
    }

    /// How many of a worker's steps have been found true, in this job and in earlier ones.
    pub(super) fn upheld_steps(&self, world: &World, worker: &PeerId) -> u64 {
        let records = [&self.ledger.projection().peers, &world.credit].map(|peers| peers.get(worker));
        records.into_iter().flatten().fold(0, |sum, record| sum.saturating_add(record.checked_steps))
    }

    /// Whether a step reports an error, or may be the one that reaches the job's limit of reactions.
    pub(super) fn would_stop_job(&self, receipt: &Receipt) -> bool {
        let projection = self.ledger.projection();
        let reactions = projection.state.tally().reactions().saturating_add(receipt.tally.reactions());
        receipt.failure.is_some() || projection.limits.max_reactions.is_some_and(|most| reactions >= most)
    }

    /// Whether the keeper may end the job as far as checking goes.
    pub(super) fn is_checked(&mut self, world: &mut World, outcome: JobState) -> bool {
        let checks = &self.ledger.projection().checks;
        if checks.inert == Some(false) {
            // Someone lied, so everything that could be the lie is checked.
            let unchecked = checks.doubted.difference(&checks.due).copied();
            for receipt in unchecked.filter(|&receipt| self.ledger.is_sealed(receipt)).collect::<Vec<_>>() {
                self.state_that(world, Statement::Audit(receipt));
            }
        }
        let checks = &self.ledger.projection().checks;
        checks.due.is_empty() && (outcome != JobState::Done || checks.doubted.is_empty() || checks.inert.is_some())
    }

    /// Asks for the makers of buckets that the engine refused to be checked. Returns whether any is in doubt.
    pub(super) fn doubt_makers(&mut self, world: &mut World, metas: &[Meta]) -> bool {
        let mut any = false;
        for receipt in metas.iter().map(|meta| meta.id.step) {
            let unsealed = self.ledger.entry_of(receipt).is_some() && !self.ledger.is_sealed(receipt);
            if unsealed || self.ledger.projection().checks.doubted.contains(&receipt) {
                self.state_that(world, Statement::Audit(receipt));
                any = true;
            }
        }
        any
    }

    /// Whether this member runs one step although it may lend no thread: to check or replace the work of the workers
    /// attached to it, or as a keeper because no member that may check lends one.
    pub(super) fn lends_thread_for_checks(&self, world: &World) -> bool {
        let has_checks =
            !self.auditor.own.is_empty() || self.auditor.probe.as_ref().is_some_and(|probe| !probe.2.is_empty());
        let has_workers = || world.pool.workers().next().is_some();
        ((has_checks && self.role.is_keeper()) || has_workers()) && self.can_check(world)
    }

    pub(super) fn audit(&mut self, world: &mut World) {
        self.auditor.judged.retain(|_, at| !world.due(*at + SILENCE));
        let checks = &self.ledger.projection().checks;
        if checks.doubted.is_empty() || self.seal.authority.last || !self.may_keep(world, &world.me) {
            (self.auditor.own, self.auditor.probe) = (Vec::new(), None);
            return;
        }
        if self.auditor.revision != self.ledger.revision() || world.due(self.auditor.review_at) {
            self.auditor.review_at = world.after(seconds(1));
            self.auditor.revision = self.ledger.revision();
            self.share_out_checks(world);
        }
        if !self.can_check(world) {
            return;
        }
        for receipt in self.auditor.own.clone() {
            let Some(entry) = self.ledger.entry_of(receipt).cloned() else { continue };
            match self.ingredients(&entry) {
                Some(mut missing) => {
                    if self.gather_for_check(world, &mut missing) {
                        self.replay(&entry);
                    }
                }
                // The step read a shared bucket from before the checkpoint, or an older engine took it. Taking the
                // step again costs less than doubt.
                None => self.judge(world, &entry, false, false),
            }
        }
        self.probe(world);
    }

    /// Returns whether the buckets are all here. A member that has no room for them leaves its checks to others.
    fn gather_for_check(&mut self, world: &mut World, missing: &mut Vec<Meta>) -> bool {
        self.fetcher.pin_for_check(world.now, missing);
        let is_ready = self.obtain_all(world, missing) & self.obtain_package(world);
        if self.fetcher.has_no_room() && self.can_check(world) {
            self.on_no_room(world);
        }
        is_ready
    }

    fn share_out_checks(&mut self, world: &mut World) {
        let (projection, now) = (self.ledger.projection(), world.now);
        let mut checkers: Vec<_> =
            self.companions(world).filter(|(_, seat)| seat.keeps && seat.threads > 0).map(|(peer, _)| peer).collect();
        if self.threads(world) + self.workforce.threads > 0 || (checkers.is_empty() && self.role.is_keeper()) {
            checkers.insert(checkers.partition_point(|&peer| peer < world.me), world.me);
        }
        let turn = self.longest_step() * 6 + SILENCE;
        let falls_to_me = |name: u8, since: Duration, maker: Option<PeerId>| {
            let others: Vec<_> = checkers.iter().filter(|&&peer| Some(peer) != maker || checkers.len() == 1).collect();
            // Turns double in length, so that a long queue is not worked through by everyone.
            let turns = (1 + (now - since).as_millis() / turn.as_millis()).ilog2() as usize;
            others.get((usize::from(name) + turns) % others.len().max(1)) == Some(&&world.me)
        };
        let auditor = &mut self.auditor;
        auditor.due_since.retain(|receipt, _| projection.checks.due.contains(receipt));
        auditor.own.clear();
        // The oldest go first: a false one voids those after it.
        let steps = self.ledger.chain().rev().filter_map(|(_, entry, _)| Some((entry.receipt()?.0, entry.maker())));
        let due: Vec<_> = steps
            .filter(|(receipt, _)| projection.checks.due.contains(receipt))
            .take(projection.checks.due.len())
            .collect();
        for (receipt, maker) in due.into_iter().rev() {
            let since = *auditor.due_since.entry(receipt).or_insert(now);
            if auditor.own.len() < WINDOW
                && !auditor.judged.contains_key(&receipt)
                && falls_to_me(receipt.0[0], since, Some(maker))
            {
                auditor.own.push(receipt);
            }
        }
        let needs_probe = projection.checks.due.is_empty()
            && projection.checks.inert.is_none()
            && projection.outcome() == Some(JobState::Done);
        let result = needs_probe.then(|| projection.fingerprint());
        auditor.probe = result.map(|result| {
            let since = auditor.probe.as_ref().filter(|probe| probe.0 == result).map_or(now, |probe| probe.1);
            (
                result,
                since,
                if falls_to_me(result.0[0], since, None) { sample_of_result(&projection.state) } else { Vec::new() },
            )
        });
    }

    fn probe(&mut self, world: &mut World) {
        let Some((result, _, metas)) = self.auditor.probe.clone().filter(|probe| !probe.2.is_empty()) else { return };
        let running = self.steps.purposes().any(|purpose| matches!(purpose, Purpose::Probe(_)));
        if running || self.auditor.probed_at.is_some_and(|at| !world.due(at + SILENCE)) {
            return;
        }
        if self.gather_for_check(world, &mut metas.clone()) {
            let step = Step {
                shared: metas[0].id,
                version: metas[0].version,
                spent: metas[1..].iter().map(|meta| meta.id).collect(),
                plan: Plan { ways: 1, ..Plan::default() },
                seed: self.spec.options.seed,
                ..Step::default()
            };
            self.steps.queue(Purpose::Probe(result), step, metas);
        }
    }

    /// Whether this member has lately given a verdict on the receipt.
    pub(super) fn has_judged(&self, receipt: ReceiptId) -> bool {
        self.auditor.judged.contains_key(&receipt)
    }

    /// Runs a step again whose inputs are all here, to check it or to get its outputs back.
    pub(super) fn replay(&mut self, entry: &Arc<Entry>) {
        let queued =
            self.steps.purposes().any(|purpose| matches!(purpose, Purpose::Replay(other) if other.id() == entry.id()));
        let judged = entry.receipt().is_some_and(|(id, _)| self.has_judged(id));
        if let (Some(report), Some(metas), false) = (entry.report(), self.ingredients(entry), queued || judged) {
            self.steps.queue(Purpose::Replay(entry.clone()), report.receipt.step.clone(), metas);
        }
    }

    /// A replay or a probe has ended, with no receipt if the engine refused it.
    pub(super) fn on_checked(
        &mut self,
        world: &mut World,
        purpose: &Purpose,
        inputs: &[Meta],
        receipt: Option<Receipt>,
    ) {
        match purpose {
            Purpose::Work => {}
            Purpose::Settle(task, _) => self.on_settled(world, *task, receipt),
            Purpose::Probe(result) => {
                let inert = receipt.is_some_and(|receipt| receipt.tally.reactions() == 0 && receipt.failure.is_none());
                self.auditor.probed_at = Some(world.now);
                self.state_that(world, Statement::Probed { result: *result, inert });
            }
            Purpose::Replay(entry) => {
                let Some((id, _)) = entry.receipt() else { return };
                if receipt.as_ref().is_some_and(|receipt| receipt.id() == id) {
                    self.judge(world, entry, true, false);
                    self.offer_rebuilt(world, entry);
                } else if receipt.is_none() && self.doubt_makers(world, inputs) {
                    self.rest_from(world, id);
                } else {
                    self.judge(world, entry, false, entry.report().is_some_and(|report| report.doubted));
                }
            }
        }
    }

    /// Says that lost buckets are here again, so that the keeper has them copied.
    fn offer_rebuilt(&mut self, world: &mut World, entry: &Entry) {
        let mut outputs = entry.receipt().map_or_else(Vec::new, |(id, receipt)| State::metas_made_by(id, receipt));
        let is_wanted = |job: &Self, meta: &Meta| job.fetcher.wanted().any(|hash| hash == meta.hash);
        if outputs.iter().any(|meta| is_wanted(self, meta)) {
            self.lodge_remade(world, &outputs);
        }
        outputs.retain(|meta| self.ledger.projection().state.get(meta.id).is_some() && is_wanted(self, meta));
        let buckets: Vec<_> = outputs.iter().map(|meta| meta.id).collect();
        if !buckets.is_empty() && self.may_keep(world, &world.me) {
            self.state_that(world, Statement::Copied { buckets, package: false });
        }
    }

    pub(super) fn judge(&mut self, world: &mut World, entry: &Entry, upheld: bool, ban: bool) {
        let Some((receipt, report)) = entry.receipt().map(|(id, _)| id).zip(entry.report()) else { return };
        let maker = entry.maker();
        if upheld {
            if self.ledger.projection().checks.doubted.contains(&receipt) && self.may_keep(world, &world.me) {
                self.state_that(world, Statement::Upheld { receipt, maker, work: report.receipt.tally.work });
                self.rest_from(world, receipt);
            }
            return;
        }
        self.rest_from(world, receipt);
        self.state_that(world, Statement::Refuted { receipt, maker, ban });
    }

    /// Leaves a receipt alone while what was said of it travels.
    fn rest_from(&mut self, world: &mut World, receipt: ReceiptId) {
        self.auditor.judged.insert(receipt, world.now);
        self.auditor.own.retain(|&own| own != receipt);
        self.auditor.review_at = world.now;
    }

    /// A ban outlasts the job in which it was earned.
    pub(super) fn note_ban(&mut self, world: &mut World, entry: &Entry) {
        if let &(Statement::Refuted { maker, ban: true, .. } | Statement::Banned(maker)) = entry.statement() {
            self.workforce.exclude(maker);
            if !std::mem::replace(&mut world.credit.entry(maker).or_default().banned, true) {
                tracing::warn!(job = %self.id, peer = %maker, "banned a member that signed a false receipt");
                world.act(Action::Persist(Record::Credit(world.credit.clone())));
                world.act(Action::Banned(maker));
            }
        }
    }
}

/// The shared bucket, then as many of the others as one step can take, with all that their makers said of them unsaid.
fn sample_of_result(state: &State) -> Vec<Meta> {
    let mut bytes = 0u64;
    let inert = state.live().filter(|meta| meta.role == Role::Inert).take_while(|meta| {
        let first = bytes == 0;
        bytes = bytes.saturating_add(meta.bytes);
        first || bytes <= PROBE_BYTES
    });
    let freed = inert.map(|meta| {
        let description = Description { role: Role::Free, marks: None, ..(*meta.description).clone() };
        Meta { description: Arc::new(description), ..meta.clone() }
    });
    state.shared(SolutionId::ROOT).cloned().into_iter().chain(freed).collect()
}
