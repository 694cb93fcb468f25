//! What the checker goes by: every step that any machine took, and the order in which each chain named them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use engine::{Outcome, Reaction};
use model::{BlobHash, BucketId, JobId, Position, ReceiptId};
use protocol::{Entry, JobState, Member, Record, Statement};

#[derive(Default)]
pub struct Journal {
    pub logs: BTreeMap<ReceiptId, Vec<Reaction>>,
    pub forged: BTreeSet<ReceiptId>,
    /// How many times a check has been written to a chain.
    pub upheld: u64,
    pub blobs: BTreeMap<BlobHash, Bytes>,
    /// The entry that leads to each position, and from where.
    chains: HashMap<Position, (Position, Arc<Entry>)>,
    /// Every state that some member has called a job's last.
    pub endings: Vec<Announced>,
}

#[derive(PartialEq, Eq)]
pub struct Announced {
    pub job: JobId,
    pub state: JobState,
    pub position: Position,
    pub buckets: Vec<model::Meta>,
}

impl Announced {
    pub fn ids(&self) -> impl Iterator<Item = BucketId> {
        self.buckets.iter().map(|meta| meta.id)
    }
}

impl Journal {
    pub fn note_blobs(&mut self, blobs: &[Bytes]) {
        self.blobs.extend(blobs.iter().map(|bytes| (BlobHash::of(bytes), bytes.clone())));
    }

    pub fn note_step(&mut self, outcome: Outcome) {
        self.note_blobs(&outcome.blobs);
        self.logs.insert(outcome.receipt.id(), outcome.log);
    }

    pub fn copy_chain(&mut self, member: &Member, job: JobId) {
        for (before, entry, after) in member.chain(job) {
            if self.chains.contains_key(&after) {
                return;
            }
            self.upheld += u64::from(matches!(entry.statement(), Statement::Upheld { .. }));
            self.chains.insert(after, (before, entry.clone()));
        }
    }

    pub fn note_announcement(&mut self, member: &Member, job: JobId, state: JobState) {
        let head = member.chain(job).next().map(|(.., head)| head);
        if let (JobState::Done | JobState::Failed, Some(position), Some(live)) = (state, head, member.state(job)) {
            self.announce(Announced { job, state, position, buckets: live.live().cloned().collect() });
        }
    }

    pub fn note_record(&mut self, record: &Record) {
        let Record::Archive(archive) = record else { return };
        if let Some(last) = archive.remains.as_ref().map(|remains| &remains.last) {
            let (job, state) = (archive.ending.job, archive.ending.state);
            self.announce(Announced {
                job,
                state,
                position: last.position,
                buckets: last.projection.state.live().cloned().collect(),
            });
        }
    }

    fn announce(&mut self, ending: Announced) {
        if !self.endings.contains(&ending) {
            self.endings.push(ending);
        }
    }

    /// The entries from a job's start to a position, oldest first.
    pub fn entries_to(&self, mut position: Position) -> Option<Vec<&Arc<Entry>>> {
        let mut entries = Vec::new();
        while position.length > 0 {
            let (before, entry) = self.chains.get(&position)?;
            entries.push(entry);
            position = *before;
        }
        entries.reverse();
        Some(entries)
    }
}
