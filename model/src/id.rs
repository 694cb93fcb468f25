//! The names of things.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("expected {0} hexadecimal digits")]
pub struct BadId(usize);

macro_rules! byte_id {
    ($(#[$doc:meta])* $name:ident, $length:literal) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub struct $name(#[serde(with = "serde_bytes")] pub [u8; $length]);

        /// The order of the bytes. The first word nearly always settles it, which saves a call to `memcmp`.
        impl Ord for $name {
            #[inline]
            fn cmp(&self, other: &Self) -> Ordering {
                let first_word = |id: &Self| id.0.first_chunk().copied().map(u64::from_be_bytes);
                let by_rest = || if self == other { Ordering::Equal } else { self.0.cmp(&other.0) };
                first_word(self).cmp(&first_word(other)).then_with(by_rest)
            }
        }

        impl PartialOrd for $name {
            #[inline]
            fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
                Some(self.cmp(other))
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.pad(&HEXLOWER.encode(&self.0))
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                write!(out, "{self:.8}")
            }
        }

        impl FromStr for $name {
            type Err = BadId;

            fn from_str(text: &str) -> Result<Self, BadId> {
                let bytes = HEXLOWER_PERMISSIVE.decode(text.as_bytes()).ok();
                bytes.and_then(|bytes| bytes.try_into().ok()).map(Self).ok_or(BadId(2 * $length))
            }
        }
    };
}

byte_id!(
    /// A member's ed25519 public key.
    PeerId, 32
);
byte_id!(
    /// The BLAKE3 hash of some bytes: a bucket, a program or a kernel.
    BlobHash, 32
);
byte_id!(
    /// The hash of a job's [`JobSpec`](crate::JobSpec).
    JobId, 20
);
byte_id!(
    /// The hash of a [`Receipt`](crate::Receipt).
    ReceiptId, 20
);

impl BlobHash {
    pub fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }
}

pub(crate) fn digest<T: Serialize>(content: &T) -> [u8; 20] {
    let mut digest = [0; 20];
    blake3::Hasher::new().update(&crate::canonical_bytes(content)).finalize_xof().fill(&mut digest);
    digest
}

/// The step that made a bucket, and the bucket's place among that step's outputs.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "(ReceiptId, u32)", into = "(ReceiptId, u32)")]
pub struct BucketId {
    pub step: ReceiptId,
    pub index: u32,
}

impl BucketId {
    /// Whether the bucket belongs to the job's first solution, which no step made.
    pub fn is_first(&self) -> bool {
        self.step == ReceiptId::default()
    }
}

impl From<(ReceiptId, u32)> for BucketId {
    fn from((step, index): (ReceiptId, u32)) -> Self {
        Self { step, index }
    }
}

impl From<BucketId> for (ReceiptId, u32) {
    fn from(id: BucketId) -> Self {
        (id.step, id.index)
    }
}

impl fmt::Display for BucketId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.step, self.index)
    }
}

impl fmt::Debug for BucketId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:?}.{}", self.step, self.index)
    }
}

/// A solution that has buckets of its own. A sub-solution is named by its placeholder in the parent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SolutionId(pub Option<BucketId>);

impl SolutionId {
    pub const ROOT: Self = Self(None);
}

/// A rule's place among the definitions in its program.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuleId(pub u32);

/// A place in [`Profile::slots`](crate::Profile::slots).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SlotId(pub u32);
