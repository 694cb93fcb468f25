//! Steps, and the record of what they did.

use serde::{Deserialize, Serialize};

use crate::{BlobHash, BucketId, Home, Made, Meta, ReceiptId, RuleId, SolutionId, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StepKind {
    /// React the union of the spent buckets.
    #[default]
    React,
    /// React a few buckets, at most one of them free, and keep them apart afterwards, marked as having met.
    Meet,
    /// Cut the spent buckets up, without reacting.
    Split,
    /// Put an inert sub-solution back into its placeholder, which is spent first, and react on.
    Fold,
    /// As a fold, but the buckets of [`Plan::carried`] are not read: a rule passes them to the next phase by name.
    /// It may also spend buckets of the parent.
    HandOn,
    /// Molecules from outside. The nonce makes a repeat void.
    Inject { nonce: u64 },
}

/// What a step does with its inputs, and how it lays out its outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Plan {
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: StepKind,
    /// Unfinished work is cut into at most this many buckets. A host may change it before the step runs.
    pub ways: u32,
    /// The rules whose inert molecules are partitioned, by the top `key_bits` of their keys' hashes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keyed: Vec<RuleId>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key_bits: u8,
    /// Buckets that a hand-on moves to another solution, or drops. They keep their ids and their bytes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub carried: Vec<BucketId>,
    /// The buckets that a meeting reads, and must leave as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub read: Vec<Partner>,
}

/// An inert bucket that a step reads. Other meetings may make it again meanwhile, with more marks and a new id, so the
/// step applies as long as some live bucket has the same bytes and lineage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Partner {
    pub bucket: BucketId,
    pub hash: BlobHash,
    pub lineage: u64,
}

impl Partner {
    /// The most that one step reads.
    pub const MOST: usize = 48;

    pub fn of(meta: &Meta) -> Option<Self> {
        Some(Self { bucket: meta.id, hash: meta.hash, lineage: meta.marks.as_ref()?.lineage })
    }

    pub fn is(&self, meta: &Meta, version: u32) -> bool {
        meta.marks_under(version).is_some_and(|marks| marks.lineage == self.lineage) && meta.hash == self.hash
    }
}

/// With its input buckets, all that determines a step's outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Step {
    #[serde(default, skip_serializing_if = "is_default")]
    pub solution: SolutionId,
    /// The shared bucket that it reads, and that bucket's version.
    pub shared: BucketId,
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: u32,
    pub spent: Vec<BucketId>,
    pub plan: Plan,
    #[serde(default, skip_serializing_if = "is_default")]
    pub seed: u64,
    /// The work at which it stops. In a receipt, `None` means that it ended by itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub budget: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_going: bool,
    /// In a receipt, the calls whose outcome the clock or the machine's caps had a part in, in order of their keys.
    #[serde(default, skip_serializing_if = "is_default")]
    pub calls: Vec<CallRecord>,
}

/// What a replay must be told about one call of a command.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CallRecord {
    /// A hash of the kernel and of all that it was given.
    #[serde(rename = "k")]
    pub key: u64,
    #[serde(rename = "t")]
    pub milliseconds: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cut: Option<Cut>,
}

/// Where its machine cut a call short.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cut {
    /// Its time ran out after so many instructions.
    Time(u64),
    /// It outgrew so many bytes.
    Memory(u64),
    Disk(u64),
}

impl Step {
    /// Whether a call failed because its machine lent too little, which no replay can confirm.
    pub fn gave_up(&self) -> bool {
        self.calls.iter().any(|call| matches!(call.cut, Some(Cut::Memory(_) | Cut::Disk(_))))
    }

    /// The buckets that it spends, then its partners.
    pub fn inputs(&self) -> impl Iterator<Item = BucketId> + '_ {
        self.spent.iter().copied().chain(self.plan.read.iter().map(|partner| partner.bucket))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuleTally {
    #[serde(default, skip_serializing_if = "is_default")]
    pub rule: RuleId,
    #[serde(rename = "n")]
    pub reactions: u64,
    #[serde(rename = "w")]
    pub work: u64,
    /// Whether its condition has met values of the right types, and of the wrong ones.
    #[serde(rename = "t")]
    pub well_typed: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mistyped: bool,
}

/// What one step, or many, have done.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Tally {
    pub steps: u64,
    pub work: u64,
    /// Failed reactions that were set aside.
    #[serde(default, skip_serializing_if = "is_default")]
    pub failures: u64,
    /// Sorted by rule.
    pub rules: Vec<RuleTally>,
}

impl Tally {
    pub fn reactions(&self) -> u64 {
        self.rules.iter().fold(0, |sum, rule| sum.saturating_add(rule.reactions))
    }

    pub fn add(&mut self, other: &Tally) {
        self.steps = self.steps.saturating_add(other.steps);
        self.work = self.work.saturating_add(other.work);
        self.failures = self.failures.saturating_add(other.failures);
        for theirs in &other.rules {
            match self.rules.binary_search_by_key(&theirs.rule, |ours| ours.rule) {
                Err(place) => self.rules.insert(place, theirs.clone()),
                Ok(place) => {
                    let ours = &mut self.rules[place];
                    ours.reactions = ours.reactions.saturating_add(theirs.reactions);
                    ours.work = ours.work.saturating_add(theirs.work);
                    ours.well_typed |= theirs.well_typed;
                    ours.mistyped |= theirs.mistyped;
                }
            }
        }
    }
}

/// A reaction that raised an error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Failure {
    pub rule: RuleId,
    /// Where in the program's text, in bytes.
    pub span: (u32, u32),
    pub message: String,
    /// The reactants as they print, cut short if they are long.
    pub molecules: Vec<String>,
}

/// A step's record. It names no peer, so two peers that took the same step made the same receipt.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Receipt {
    pub engine: u32,
    pub step: Step,
    /// A shared bucket among them, in the step's own solution, replaces the one that it read.
    pub made: Vec<Made>,
    /// Where a hand-on's carried buckets belong now, unless its rule dropped them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carried_to: Option<Home>,
    pub tally: Tally,
    /// The error that stopped the step. The outputs are the state just before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
}

impl Receipt {
    pub fn id(&self) -> ReceiptId {
        ReceiptId(crate::id::digest(self))
    }

    /// The receipt that adds these buckets to the root solution, once.
    pub fn injection(engine: u32, nonce: u64, made: Vec<Made>) -> Self {
        let plan = Plan { kind: StepKind::Inject { nonce }, ..Plan::default() };
        Self { engine, step: Step { plan, ..Step::default() }, made, ..Self::default() }
    }

    /// Whether the step changed its solution's shared bucket.
    pub fn writes_shared(&self) -> bool {
        self.made.iter().any(|made| made.home == Home::Own && made.description.role == crate::Role::Shared)
    }
}
