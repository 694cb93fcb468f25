//! Encodes and describes a step's buckets.

use std::sync::Arc;

use bytes::Bytes;
use model::{BlobHash, Description, Failure, Home, Made, Role, Step};

use super::cuts::encode_or_cut;
use crate::Batch;
use crate::analysis::Analysis;

pub(crate) struct Outputs<'a> {
    pub analysis: &'a Analysis,
    pub made: Vec<Made>,
    pub blobs: Vec<Bytes>,
    /// No two steps that apply spend the same buckets, so lineages derived from this are the job's only ones.
    origin: BlobHash,
}

impl<'a> Outputs<'a> {
    pub fn new(analysis: &'a Analysis, step: &Step) -> Self {
        let origin = BlobHash::of(&model::canonical_bytes(&(&step.spent, step.plan.kind)));
        Self { analysis, made: Vec::new(), blobs: Vec::new(), origin }
    }

    /// A name for the next bucket that no other has.
    pub fn fresh_lineage(&self) -> u64 {
        let hash = BlobHash::of(&[&self.origin.0[..], &(self.made.len() as u64).to_le_bytes()].concat());
        hash.0.iter().take(8).fold(0, |lineage, &byte| lineage << 8 | u64::from(byte))
    }

    /// Returns the bucket's place among the outputs.
    pub fn add(&mut self, home: Home, role: Role, batch: &Batch, complete: impl FnOnce(&mut Description)) -> u32 {
        self.add_encoded(home, role, batch, batch.encode().into(), complete)
    }

    /// Adds one bucket or, where that would be too large, the pieces that `cut` makes of it.
    pub fn add_or_cut(
        &mut self,
        home: Home,
        role: Role,
        batch: &Batch,
        cut: impl FnOnce(usize) -> Vec<Batch>,
        complete: impl Fn(&mut Description, &Batch),
    ) {
        for (piece, bytes) in encode_or_cut(batch, cut) {
            self.add_encoded(home, role, &piece, bytes, |made| complete(made, &piece));
        }
    }

    pub fn add_encoded(
        &mut self,
        home: Home,
        role: Role,
        batch: &Batch,
        bytes: Bytes,
        complete: impl FnOnce(&mut Description),
    ) -> u32 {
        let mut description = Description { molecules: batch.len() as u64, ..describe(role, &bytes) };
        if role != Role::Placeholder {
            description.summary = self.analysis.summarise(batch);
        }
        complete(&mut description);
        self.push(home, description, bytes)
    }

    pub fn add_failures(&mut self, failures: &[Failure]) {
        if !failures.is_empty() {
            let bytes = Bytes::from(model::canonical_bytes(&failures));
            self.push(Home::Own, describe(Role::Failures, &bytes), bytes);
        }
    }

    pub fn push(&mut self, home: Home, description: Description, bytes: Bytes) -> u32 {
        self.made.push(Made { home, description: Arc::new(description) });
        self.blobs.push(bytes);
        self.made.len() as u32 - 1
    }
}

fn describe(role: Role, bytes: &[u8]) -> Description {
    let files = model::attached_files(bytes).iter().fold(0, |sum: u64, file| sum.saturating_add(file.size));
    Description { hash: BlobHash::of(bytes), bytes: bytes.len() as u64, files, role, ..Description::default() }
}
