//! What is known of a bucket without its bytes.
//!
//! Every member hears of every bucket several times over, so the commonest fields have short names on the wire.

use std::ops::Deref;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BlobHash, BucketId, SlotId, SolutionId, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    /// Its molecules may still react with one another.
    #[default]
    Free,
    /// No reaction is possible among its molecules and the version of the shared bucket that it was made under.
    Inert,
    /// The solution's `replace` rules and its few much-read molecules. Every step reads it.
    Shared,
    /// One molecule, with a hole where a sub-solution that has buckets of its own belongs.
    Placeholder,
    /// Failed reactions that `--keep-going` set aside. It belongs to the root solution and never reacts.
    Failures,
}

/// The molecules of a bucket that may fill one slot.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Fill {
    #[serde(rename = "s")]
    pub slot: SlotId,
    #[serde(rename = "n")]
    pub count: u64,
    /// The least and the greatest hash of the slot's key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<(u32, u32)>,
    /// For each field that the rule compares, its least and greatest value, where all are Ints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bounds: Vec<Option<(i64, i64)>>,
}

/// What a bucket could give to each rule of the program, whether or not that rule is in the solution now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Summary(pub Vec<Fill>);

impl Summary {
    pub fn fill(&self, slot: SlotId) -> Option<&Fill> {
        self.0.iter().find(|fill| fill.slot == slot)
    }

    pub fn count(&self, slot: SlotId) -> u64 {
        self.fill(slot).map_or(0, |fill| fill.count)
    }
}

/// Which other buckets an inert bucket has met. They hold for the shared version that it was made under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Marks {
    /// A name that the bucket keeps for as long as it gains no molecule.
    pub lineage: u64,
    /// Sorted lineages. One of two buckets records their meeting.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub met: Vec<u64>,
    /// Reactions per 2^20 work among its own molecules, when it was made.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vigour: u64,
}

/// The part of a meta-molecule that its maker states.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Description {
    #[serde(rename = "h")]
    pub hash: BlobHash,
    #[serde(rename = "b")]
    pub bytes: u64,
    /// The size of the stored files that its molecules refer to, which travel with it.
    #[serde(rename = "f", default, skip_serializing_if = "is_default")]
    pub files: u64,
    #[serde(rename = "n")]
    pub molecules: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub role: Role,
    #[serde(rename = "s")]
    pub summary: Summary,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub marks: Option<Marks>,
    /// Work as its maker measured it: per molecule of a free bucket, per pair of an inert one. 0 where unknown.
    #[serde(rename = "c", default, skip_serializing_if = "is_default")]
    pub cost: u64,
    /// How many steps in a row have left these molecules unfinished.
    #[serde(rename = "r", default, skip_serializing_if = "is_default")]
    pub rounds: u32,
    /// A meeting of its has changed more than itself, so it is no use for it to read another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub harms: bool,
}

impl Description {
    /// What it takes to move or store the bucket: its own bytes and its files.
    pub fn size(&self) -> u64 {
        self.bytes.saturating_add(self.files)
    }
}

/// The solution that a step's output belongs to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Home {
    /// The one that the step ran in.
    #[default]
    Own,
    /// A new sub-solution, whose placeholder is this earlier output of the same step.
    Inside(u32),
}

/// A step's output. It has no id yet, because its id depends on the receipt that lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Made {
    #[serde(default, skip_serializing_if = "is_default")]
    pub home: Home,
    #[serde(rename = "d")]
    pub description: Arc<Description>,
}

/// A meta-molecule: a bucket without its data.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Meta {
    pub id: BucketId,
    pub solution: SolutionId,
    /// The version of the solution's shared bucket that it was made under.
    pub version: u32,
    pub description: Arc<Description>,
}

impl Deref for Meta {
    type Target = Description;

    fn deref(&self) -> &Description {
        &self.description
    }
}

impl Meta {
    /// Its marks, if they hold under this version of the shared bucket.
    pub fn marks_under(&self, version: u32) -> Option<&Marks> {
        self.marks.as_ref().filter(|_| self.is_inert_under(version))
    }

    pub fn is_inert_under(&self, version: u32) -> bool {
        self.role == Role::Inert && self.version == version
    }
}
