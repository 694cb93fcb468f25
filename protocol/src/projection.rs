//! A ledger's projection: what its chain of entries adds up to. It depends on nothing but the entries, so every member
//! gets the same.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use model::{BucketId, JobSpec, PeerId, Position, Receipt, ReceiptId, Rejection, State};
use serde::{Deserialize, Serialize};

use crate::entry::MOST_PLACES;
use crate::pace::{in_millis, millis};
use crate::{Contribution, Entry, EntryId, JobState, Limits, Obstacle, Order, Report, Seat, Statement, Traffic};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Projection {
    pub state: State,
    /// Who is said to have a copy of each live bucket, its maker first.
    pub(crate) places: BTreeMap<BucketId, Arc<[PeerId]>>,
    /// Who has the package and the first solution, besides the submitter.
    pub(crate) package_places: Vec<PeerId>,
    pub(crate) seats: BTreeMap<PeerId, Seat>,
    /// The number of the last order applied.
    pub(crate) orders: u64,
    pub(crate) open: bool,
    pub(crate) halt: Option<JobState>,
    pub(crate) limits: Limits,
    /// The one before the latest, and the latest.
    pub(crate) checkpoints: [Position; 2],
    pub(crate) peers: BTreeMap<PeerId, Contribution>,
    pub(crate) traffic: Traffic,
    pub(crate) millis: u64,
    pub(crate) checks: Checks,
    /// The version of the engine that takes the steps.
    #[serde(default = "first_engine")]
    pub(crate) engine: u32,
    #[serde(default)]
    pub(crate) obstacles: BTreeMap<PeerId, Obstacle>,
}

/// Records of version 1 name no engine, and were all written by the first.
fn first_engine() -> u32 {
    1
}

/// How far the receipts of those who are not trusted have been checked.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    pub everything: bool,
    /// Not checked, and so not beyond doubt.
    pub doubted: BTreeSet<ReceiptId>,
    /// Those of them that must be checked before the job may end.
    pub due: BTreeSet<ReceiptId>,
    pub refuted: BTreeSet<ReceiptId>,
    /// What reacting the present result once more showed.
    pub inert: Option<bool>,
}

/// A projection, and where on its chain it stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub position: Position,
    #[serde(rename = "book")]
    pub projection: Projection,
}

impl Snapshot {
    pub(crate) fn first(spec: &JobSpec) -> Result<Self, Rejection> {
        let options = &spec.options;
        let projection = Projection {
            state: State::new(spec)?,
            places: BTreeMap::new(),
            package_places: Vec::new(),
            seats: BTreeMap::new(),
            orders: 0,
            open: options.open,
            halt: None,
            limits: Limits { max_reactions: options.max_reactions, timeout_ms: options.timeout_ms },
            checkpoints: Default::default(),
            peers: BTreeMap::new(),
            traffic: Traffic::default(),
            millis: 0,
            checks: Checks { everything: options.verify_all, ..Checks::default() },
            engine: spec.engine,
            obstacles: BTreeMap::new(),
        };
        Ok(Self { position: Position { length: 0, digest: spec.id().0 }, projection })
    }

    /// Applies an entry, or changes nothing.
    pub(crate) fn apply(&mut self, entry: &Entry) -> bool {
        let applied = self.projection.apply(entry);
        if applied {
            self.position = self.position.after(&entry.id().0);
        }
        applied
    }
}

impl Projection {
    /// Why the job can go no further, unless it is because it is inert.
    pub(crate) fn stoppage(&self) -> Option<JobState> {
        self.halt.or(self.state.failure().map(|_| JobState::Failed))
    }

    pub(crate) fn outcome(&self) -> Option<JobState> {
        self.stoppage().or_else(|| (!self.open && self.state.is_inert()).then_some(JobState::Done))
    }

    pub(crate) fn is_banned(&self, peer: &PeerId) -> bool {
        self.peers.get(peer).is_some_and(|peer| peer.banned)
    }

    /// Whether a step is kept out whatever it spends.
    pub(crate) fn bars(&self, maker: &PeerId, id: ReceiptId, receipt: &Receipt) -> bool {
        self.is_banned(maker) || self.checks.refuted.contains(&id) || receipt.engine != self.engine
    }

    /// Whether the job's steps have run for long enough to tell their pace.
    pub(crate) fn is_timed(&self) -> bool {
        self.millis >= 100
    }

    /// The time that one thread takes for so much work, at the pace of the job's steps so far.
    pub(crate) fn time_for(&self, work: u64) -> Duration {
        millis(scaled(work, self.millis, self.state.tally().work))
    }

    /// The work that one thread does in that time, at the same pace.
    pub(crate) fn work_in(&self, time: Duration) -> u64 {
        scaled(in_millis(time), self.state.tally().work, self.millis)
    }

    /// Names the set of live buckets.
    pub fn fingerprint(&self) -> EntryId {
        EntryId::of(&self.state.live().map(|meta| meta.id).collect::<Vec<_>>())
    }

    fn apply(&mut self, entry: &Entry) -> bool {
        let signer = entry.signer();
        match entry.statement() {
            Statement::Step(report) => entry.receipt().is_some_and(|(id, _)| self.step(entry.maker(), id, report)),
            Statement::Order(number, order) => number.checked_sub(1) == Some(self.orders) && self.obey(entry, order),
            Statement::Seats(changes) => {
                for (peer, seat) in changes {
                    match seat {
                        Some(seat) => drop(self.seats.insert(*peer, *seat)),
                        None => self.unseat(peer),
                    }
                }
                true
            }
            Statement::Copied { buckets, package } => self.copied(signer, buckets, *package),
            Statement::Checkpoint(position) => {
                let later = position.length > self.checkpoints[1].length;
                if later {
                    self.checkpoints = [self.checkpoints[1], *position];
                }
                later
            }
            Statement::Engine(version) => {
                let is_newer = *version > self.engine;
                self.engine = self.engine.max(*version);
                is_newer
            }
            Statement::Obstacle(None) => self.obstacles.remove(&signer).is_some(),
            Statement::Obstacle(Some(obstacle)) => {
                self.seats.contains_key(&signer)
                    && self.obstacles.insert(signer, obstacle.clone()).as_ref() != Some(obstacle)
            }
            Statement::Halt(state) => self.halt.is_none() && state.has_ended() && self.halt.replace(*state).is_none(),
            Statement::Cancel { .. } => self.stoppage().is_none() && self.halt.replace(JobState::Cancelled).is_none(),
            Statement::Audit(receipt) => self.checks.doubted.contains(receipt) && self.checks.due.insert(*receipt),
            Statement::Upheld { receipt, maker, work } => {
                let doubted = self.checks.doubted.remove(receipt);
                if doubted {
                    self.checks.due.remove(receipt);
                    let credit = Contribution { checked_steps: 1, checked_work: *work, ..Contribution::default() };
                    self.peers.entry(*maker).or_default().add(&credit);
                }
                doubted
            }
            Statement::Refuted { receipt, maker, ban } => {
                let new = self.checks.refuted.insert(*receipt);
                if new && *ban {
                    self.peers.entry(*maker).or_default().banned = true;
                    self.unseat(maker);
                }
                new
            }
            Statement::Banned(peer) => !std::mem::replace(&mut self.peers.entry(*peer).or_default().banned, true),
            Statement::Probed { result, inert } => {
                self.checks.inert.is_none()
                    && *result == self.fingerprint()
                    && self.checks.inert.replace(*inert).is_none()
            }
        }
    }

    fn unseat(&mut self, peer: &PeerId) {
        self.seats.remove(peer);
        self.obstacles.remove(peer);
    }

    fn step(&mut self, maker: PeerId, id: ReceiptId, report: &Report) -> bool {
        if self.bars(&maker, id, &report.receipt) || !self.admit(id, &report.receipt, &report.places) {
            return false;
        }
        let tally = &report.receipt.tally;
        let (reactions, work, millis, cpu_millis) = (tally.reactions(), tally.work, report.millis, report.cpu_millis);
        let share = Contribution { steps: 1, reactions, work, millis, cpu_millis, ..Contribution::default() };
        self.peers.entry(maker).or_default().add(&share);
        if let Some(confirmer) = report.delegate.and_then(|delegate| delegate.confirmed_by) {
            let checked = Contribution { checked_steps: 1, checked_work: work, ..Contribution::default() };
            self.peers.entry(maker).or_default().add(&checked);
            // The confirmation is the same work again, but the reactions have happened only once.
            self.peers.entry(confirmer).or_default().add(&Contribution { reactions: 0, ..share });
        }
        self.millis = self.millis.saturating_add(millis);
        self.traffic.add(&report.traffic);
        if report.doubted || self.checks.everything {
            self.checks.doubted.insert(id);
        }
        if self.checks.everything {
            self.checks.due.insert(id);
        }
        true
    }

    fn admit(&mut self, id: ReceiptId, receipt: &Receipt, places: &Arc<[PeerId]>) -> bool {
        let Ok(applied) = self.state.apply(id, receipt) else { return false };
        let spent: Vec<_> =
            (applied.spent.iter()).filter_map(|meta| Some((meta.hash, self.places.remove(&meta.id)?))).collect();
        for meta in &applied.made {
            // A bucket that was remade with the same bytes still has its old copies.
            let inherited = spent.iter().find(|(hash, _)| *hash == meta.hash);
            self.places.insert(meta.id, inherited.map_or_else(|| places.clone(), |(_, old)| joined(places, old)));
        }
        self.checks.inert = None;
        true
    }

    fn obey(&mut self, entry: &Entry, order: &Order) -> bool {
        match order {
            Order::Inject(receipt) => {
                if !entry.receipt().is_some_and(|(id, _)| self.admit(id, receipt, &[entry.signer()].into())) {
                    return false;
                }
            }
            Order::Close => self.open = false,
            Order::Cancel => self.halt = self.stoppage().or(Some(JobState::Cancelled)),
            Order::Resume(limits) => {
                (self.halt, self.limits) = (None, *limits);
                self.state.forget_failure();
            }
        }
        self.orders += 1;
        true
    }

    fn copied(&mut self, holder: PeerId, buckets: &[BucketId], package: bool) -> bool {
        let mut changed = package && !self.package_places.contains(&holder);
        if changed {
            self.package_places = joined(&[holder], &self.package_places).to_vec();
        }
        for &bucket in buckets.iter().filter(|&&bucket| self.state.get(bucket).is_some()) {
            let places = self.places.entry(bucket).or_default();
            if !places.contains(&holder) {
                let room = places.len().saturating_sub(MOST_PLACES - 1);
                *places = joined(&places[room..], &[holder]);
                changed = true;
            }
        }
        changed
    }
}

fn joined(first: &[PeerId], then: &[PeerId]) -> Arc<[PeerId]> {
    first.iter().chain(then.iter().filter(|peer| !first.contains(peer))).copied().take(MOST_PLACES).collect()
}

/// The ratio is not rounded first, since a job of long calls does far less than a unit of work in a millisecond.
fn scaled(amount: u64, times: u64, over: u64) -> u64 {
    u64::try_from(u128::from(amount) * u128::from(times) / u128::from(over.max(1))).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pace_of_less_than_a_unit_a_millisecond_is_not_rounded_away() {
        assert_eq!((scaled(10_000, 3, 20), scaled(1500, 20, 3)), (1500, 10_000));
        assert_eq!((scaled(u64::MAX, 3, 2), scaled(7, 2, 0)), (u64::MAX, 14));
    }
}
