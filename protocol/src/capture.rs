//! Capture: getting the sole right to work on several buckets at once, from the peers that hold them.
//!
//! A grant is permission only; bytes move separately, by hash. Capture saves work and decides nothing: a lease can run
//! out under a slow worker, so the ledger has the last word.
//!
//! [`Capture`] is one peer's side of the protocol for one job. Feed it messages and time, and drain [`Capture::poll`]
//! after every call. `holder` grants, `requester` and `attempt` ask, and `strategy` chooses how and when to ask.

mod attempt;
mod holder;
mod message;
mod requester;
mod settings;
mod strategy;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::{BucketId, PeerId, RuleId};
use serde::{Deserialize, Serialize};

use attempt::Attempt;
pub use attempt::Want;
use holder::Holder;
pub use holder::Standing;
pub use message::{Ask, AttemptId, Rate, Refusal, Request, Response, Verdict};
pub use settings::{Policy, Settings};
pub use strategy::Mode;
use strategy::Strategy;

/// What the caller must do or know.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Output {
    /// Send this, and pass its response to [`Capture::on_response`].
    Send { to: PeerId, request: Request },
    /// Work may start. End the attempt with [`Capture::react`] or [`Capture::give_up`].
    Captured { attempt: AttemptId, mode: Mode },
    /// A holder refused. The attempt is over, and its holds are released.
    Aborted { attempt: AttemptId, refusal: Refusal },
    /// A holder would not renew a lease, so the work is probably wasted. The caller must still end the attempt.
    Lost { attempt: AttemptId },
}

/// Totals since the start.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counters {
    /// Attempts that captured with the optimistic sub-protocol.
    pub optimistic: u64,
    /// Attempts that captured with the pessimistic sub-protocol.
    pub pessimistic: u64,
    /// Attempts that a holder refused.
    pub aborted: u64,
    /// Requests and responses sent.
    pub messages: u64,
}

/// One peer's requester and holder for one job.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Capture {
    me: PeerId,
    settings: Settings,
    holder: Holder,
    strategy: Strategy,
    attempts: BTreeMap<AttemptId, Attempt>,
    next_attempt: AttemptId,
    completed_steps: u64,
    counters: Counters,
    outputs: VecDeque<Output>,
}

impl Capture {
    /// `seed` should differ across restarts, so that holders do not take a new attempt for one that has ended.
    pub fn new(me: PeerId, settings: Settings, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        Self {
            me,
            settings,
            holder: Holder::new(me, &settings),
            strategy: Strategy::new(&settings, rng.u64(..)),
            attempts: BTreeMap::new(),
            next_attempt: AttemptId(rng.u32(..).into()),
            completed_steps: 0,
            counters: Counters::default(),
            outputs: VecDeque::new(),
        }
    }

    /// Serves as a holder. `GiveUp` and `Reaction` have no answer beyond the transport's own acknowledgement.
    pub fn on_request(
        &mut self,
        now: Duration,
        from: PeerId,
        request: &Request,
        standing: impl Fn(&BucketId) -> Standing,
    ) -> Option<Response> {
        self.strategy.hear(request.rule, request.rate);
        let verdict = self.holder.serve(now, from, request, &standing)?;
        self.counters.messages += 1;
        let rate = self.strategy.own_rate(request.rule);
        Some(Response { attempt: request.attempt, serial: request.serial, rate, verdict })
    }

    /// Expires holds, renews leases and passes over silent holders. Call it at [`Self::next_deadline`].
    pub fn tick(&mut self, now: Duration) {
        self.holder.expire(now);
        self.strategy.wake(now);
        self.tick_attempts(now);
    }

    /// When [`Self::tick`] next has something to do; `None` once no exchange has left any state.
    pub fn next_deadline(&self) -> Option<Duration> {
        let attempts = self.attempts.values().filter_map(Attempt::deadline);
        attempts.chain(self.holder.next_expiry()).chain(self.strategy.wakes_at()).min()
    }

    /// The next thing to do or know.
    pub fn poll(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// Which of the rules that have work to pick buckets for next.
    pub fn choose_rule(&mut self, with_work: &[RuleId]) -> Option<RuleId> {
        self.strategy.choose_rule(with_work)
    }

    /// Whether this peer should begin no attempt for now.
    pub fn is_dormant(&self, now: Duration) -> bool {
        self.strategy.wakes_at().is_some_and(|time| now < time)
    }

    /// Whether this peer, as holder, has granted the bucket or has just heard that it was consumed.
    pub fn is_held(&self, now: Duration, bucket: &BucketId) -> bool {
        self.holder.is_held(now, bucket)
    }

    /// Takes `Removed` back at once, for a bucket whose receipt turned out void.
    pub fn restore(&mut self, bucket: &BucketId) {
        self.holder.restore(bucket);
    }

    /// Releases the holds of a peer that is dead or banned, and stops waiting for its answers.
    pub fn forget_peer(&mut self, now: Duration, peer: &PeerId) {
        self.holder.forget(peer);
        for attempt in self.attempts.keys().copied().collect::<Vec<_>>() {
            self.on_failure(now, *peer, attempt);
        }
    }

    /// Totals for `--stats`.
    pub fn counters(&self) -> Counters {
        self.counters
    }
}
