//! One attempt's bookkeeping: its phase, each bucket's current holder, and the answers that it waits for.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use model::{BucketId, PeerId, RuleId};

use super::{Ask, Mode};

/// A bucket to capture.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Want {
    pub bucket: BucketId,
    /// The peers with a copy, in an order that all members agree on. The first that answers is the holder; if none
    /// does, the attempt goes on without a lease on this bucket.
    pub holders: Vec<PeerId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Phase {
    Query,
    Commit,
    Fetch,
    Working,
}

impl Phase {
    pub fn next(self) -> Self {
        match self {
            Self::Query => Self::Commit,
            Self::Commit => Self::Fetch,
            Self::Fetch | Self::Working => Self::Working,
        }
    }

    pub fn ask(self, buckets: Vec<BucketId>) -> Ask {
        match self {
            Self::Query => Ask::Query(buckets),
            Self::Commit => Ask::Commit(buckets),
            Self::Fetch => Ask::Fetch(buckets),
            Self::Working => Ask::Renew(buckets),
        }
    }
}

/// A request that has had no answer yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Pending {
    pub holder: PeerId,
    pub sent: Duration,
    pub overdue: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Attempt {
    pub rule: RuleId,
    pub mode: Mode,
    pub steps: u64,
    pub phase: Phase,
    /// By serial.
    pub pending: BTreeMap<u32, Pending>,
    /// Who may hold something for this attempt. A silent holder stays, since its answer may be all that was lost.
    pub involved: BTreeSet<PeerId>,
    pub renew_at: Option<Duration>,
    pub next_serial: u32,
    /// Buckets whose current holder has not been asked in this phase.
    unasked: BTreeSet<BucketId>,
    holders: BTreeMap<BucketId, VecDeque<PeerId>>,
}

impl Attempt {
    pub fn new(rule: RuleId, mode: Mode, steps: u64, wants: Vec<Want>) -> Self {
        let holders: BTreeMap<_, _> = wants.into_iter().map(|want| (want.bucket, want.holders.into())).collect();
        Self {
            rule,
            mode,
            steps,
            phase: if mode == Mode::Optimistic { Phase::Fetch } else { Phase::Query },
            pending: BTreeMap::new(),
            involved: BTreeSet::new(),
            renew_at: None,
            next_serial: 0,
            unasked: holders.keys().copied().collect(),
            holders,
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.renew_at.or_else(|| self.pending.values().map(|pending| pending.overdue).min())
    }

    /// Starts a round in which every holder is asked again.
    pub fn ask_again(&mut self) {
        self.pending.clear();
        self.unasked = self.holders.keys().copied().collect();
    }

    /// Groups the buckets still to ask for by their holder.
    pub fn take_unasked(&mut self) -> BTreeMap<PeerId, Vec<BucketId>> {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for bucket in std::mem::take(&mut self.unasked) {
            if let Some(&holder) = self.holders.get(&bucket).and_then(|holders| holders.front()) {
                groups.entry(holder).or_default().push(bucket);
            }
        }
        groups
    }

    /// Stops asking `holder` for a bucket, and turns to the next peer with a copy.
    pub fn pass_over(&mut self, holder: PeerId, bucket: BucketId) {
        let Some(holders) = self.holders.get_mut(&bucket) else { return };
        if holders.front() == Some(&holder) {
            self.unasked.insert(bucket);
        }
        holders.retain(|peer| *peer != holder);
    }

    /// Stops asking `holder` for anything.
    pub fn pass_over_all(&mut self, holder: PeerId) {
        self.pending.retain(|_, pending| pending.holder != holder);
        for bucket in self.holders.keys().copied().collect::<Vec<_>>() {
            self.pass_over(holder, bucket);
        }
    }

    /// Stops renewing at a holder that refused.
    pub fn lose(&mut self, holder: PeerId) {
        self.holders.retain(|_, holders| holders.front() != Some(&holder));
    }
}
