//! What travels between a requester and a holder. Any message may be lost, repeated or overtaken.

use model::{BucketId, RuleId};
use serde::{Deserialize, Serialize};

/// Names one attempt among those of its requester.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AttemptId(pub u64);

/// The share of a peer's last attempts for one rule that succeeded, in percent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Rate(pub u8);

/// From a requester to a holder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Request {
    pub attempt: AttemptId,
    /// Tells the requests of one attempt apart, so that a late response is not taken for a newer one.
    pub serial: u32,
    /// The rule that the requester picked the buckets for.
    pub rule: RuleId,
    /// The requester's own rate for that rule, if it has one.
    pub rate: Option<Rate>,
    /// Steps that the requester had completed when the attempt began. Fewer wins at `Commit`.
    pub steps: u64,
    pub ask: Ask,
}

/// What a request asks for. One request covers all of the attempt's buckets at that holder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Ask {
    /// Enter the contest for these buckets.
    Query(Vec<BucketId>),
    /// Reserve them, if no better contender has entered.
    Commit(Vec<BucketId>),
    /// Lease them, if they are reserved for this attempt or nobody contends.
    Fetch(Vec<BucketId>),
    /// Extend the lease, or take it again if it ran out and nobody else has it.
    Renew(Vec<BucketId>),
    /// The attempt consumed what it holds here.
    Reaction,
    /// Release what the attempt holds here.
    GiveUp,
}

/// From a holder to a requester.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Response {
    pub attempt: AttemptId,
    pub serial: u32,
    /// The holder's own rate for the request's rule, if it has one.
    pub rate: Option<Rate>,
    pub verdict: Verdict,
}

/// A holder's answer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Verdict {
    /// Yes to every bucket but those of which the holder has no copy.
    Granted { absent: Vec<BucketId> },
    /// No. The holder has released all that the attempt held, so it needs no `GiveUp`.
    Refused(Refusal),
}

/// Why a holder said no.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Refusal {
    /// Another attempt has these buckets, or comes first for them.
    Taken(Vec<BucketId>),
    /// These buckets are spent in the holder's current view, which may change.
    Removed(Vec<BucketId>),
}
