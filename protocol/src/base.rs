//! How a ledger's base travels. It lists every live bucket and every worker, so it can outgrow any one message, and is
//! sent in parts.

use std::sync::Arc;

use model::{BlobHash, canonical_bytes};
use serde::{Deserialize, Serialize};

use crate::Snapshot;

/// A place in an encoded base. Members with the same base have the same bytes, so any of them can go on from here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BaseCursor {
    hash: BlobHash,
    offset: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BasePart {
    start: BaseCursor,
    #[serde(with = "serde_bytes")]
    bytes: Vec<u8>,
    pub is_last: bool,
}

#[derive(Debug)]
pub struct EncodedBase {
    hash: BlobHash,
    bytes: Vec<u8>,
}

impl EncodedBase {
    pub fn new(base: &Snapshot) -> Self {
        let bytes = canonical_bytes(base);
        Self { hash: BlobHash::of(&bytes), bytes }
    }

    /// The part that follows what the puller has, or the first part if it has begun another base.
    pub fn part(&self, after: Option<BaseCursor>, most_bytes: usize) -> BasePart {
        let offset = after.filter(|had| had.hash == self.hash).map_or(0, |had| had.offset.min(self.bytes.len()));
        let end = self.bytes.len().min(offset + most_bytes);
        BasePart {
            start: BaseCursor { hash: self.hash, offset },
            bytes: self.bytes[offset..end].to_vec(),
            is_last: end == self.bytes.len(),
        }
    }
}

/// The beginning of a base, as far as it has arrived.
#[derive(Debug, Default)]
pub struct BaseDownload {
    hash: BlobHash,
    bytes: Vec<u8>,
}

impl BaseDownload {
    pub fn cursor(&self) -> Option<BaseCursor> {
        (!self.bytes.is_empty()).then_some(BaseCursor { hash: self.hash, offset: self.bytes.len() })
    }

    /// Adds whatever is new in a part, which may be late or repeated. Returns the base if that makes it whole.
    pub fn take_in(&mut self, part: &BasePart) -> Option<Arc<Snapshot>> {
        if part.start.hash != self.hash {
            if part.start.offset > 0 {
                return None;
            }
            *self = Self { hash: part.start.hash, bytes: Vec::new() };
        }
        let known = self.bytes.len().checked_sub(part.start.offset)?;
        self.bytes.extend_from_slice(part.bytes.get(known..)?);
        let Self { hash, bytes } = part.is_last.then(|| std::mem::take(self))?;
        (BlobHash::of(&bytes) == hash).then(|| cbor4ii::serde::from_slice(&bytes).ok()).flatten()
    }
}

#[cfg(test)]
mod tests {
    use model::{Description, JobSpec, Made, Role};

    use super::*;

    fn base(length: u64) -> EncodedBase {
        let shared = Description { role: Role::Shared, ..Description::default() };
        let first = vec![Made { description: Arc::new(shared), ..Made::default() }];
        let mut base = Snapshot::first(&JobSpec { first, ..JobSpec::default() }).unwrap();
        base.position.length = length;
        EncodedBase::new(&base)
    }

    #[test]
    fn a_base_arrives_whole_from_parts_that_are_late_repeated_and_of_any_size() {
        for seed in 0..100 {
            let (mut rng, encoded, mut download) = (fastrand::Rng::with_seed(seed), base(7), BaseDownload::default());
            let mut sent = Vec::new();
            let arrived = (0..10_000).find_map(|_| {
                sent.push(encoded.part(download.cursor(), rng.usize(1..60)));
                download.take_in(&sent[rng.usize(sent.len().saturating_sub(4)..sent.len())])
            });
            assert!(sent.len() > 3);
            assert_eq!(canonical_bytes(&arrived.unwrap()), encoded.bytes);
        }
    }

    #[test]
    fn a_base_that_has_moved_is_begun_again_and_never_mixed_with_the_old_one() {
        let (old, new, mut download) = (base(7), base(8), BaseDownload::default());
        download.take_in(&old.part(None, 40));
        let late = old.part(download.cursor(), 1 << 20);
        assert!(download.take_in(&new.part(download.cursor(), 40)).is_none());
        assert!(download.take_in(&late).is_none());
        assert_eq!(download.take_in(&new.part(download.cursor(), 1 << 20)).unwrap().position.length, 8);
    }
}
