//! Jobs that have ended stay on disk. Memory keeps only a line about each, and a job's records are read back when a
//! command or a member names it.

use std::collections::{BTreeSet, HashMap};

use model::{JobId, PeerId};
use protocol::{JobState, JobStatus, Record, RecordKey};
use storage::{Durability, Store};
use tracing::warn;

use super::{Error, Host};
use crate::control::JobResult;

/// What it takes to find a job by its name, and to put it in order.
#[derive(Clone)]
pub struct Listing {
    pub name: Box<str>,
    pub submitter: PeerId,
    /// The second in which it was submitted, and the nonce that orders the jobs of one second.
    pub order: (u64, u64),
    /// The state and the count of steps in the job's result file, if it has one.
    pub archived: Option<(JobState, u64)>,
    /// The member has the job's records on disk only.
    is_unloaded: bool,
}

impl From<&JobStatus> for Listing {
    fn from(status: &JobStatus) -> Self {
        let (name, order) = (status.name.as_str().into(), (status.submitted, status.nonce));
        Self { name, submitter: status.submitter, order, archived: None, is_unloaded: false }
    }
}

#[derive(Default)]
pub struct Shelf(pub HashMap<JobId, Listing>);

impl Shelf {
    pub fn archived(&self, job: JobId) -> Option<(JobState, u64)> {
        self.0.get(&job)?.archived
    }

    pub fn note_archived(&mut self, status: &JobStatus) {
        self.0.entry(status.id).or_insert_with(|| status.into()).archived = Some((status.state, status.tally.steps));
    }

    pub fn note_forgotten(&mut self, job: JobId) {
        self.0.entry(job).and_modify(|listing| listing.archived = None);
    }
}

/// Where a job's status is to be had. Those on disk can be read on any thread.
pub enum Whereabouts {
    Member(Box<JobStatus>),
    ResultFile(JobId),
    Records(JobId),
}

impl Whereabouts {
    pub fn read(self, store: &Store) -> Option<JobStatus> {
        match self {
            Self::Member(status) => Some(*status),
            Self::ResultFile(job) => store.archived::<JobResult>(job).map(|result| result.status),
            Self::Records(job) => match read_records(store, &RecordKey::of_archive(job).to_bytes()).pop() {
                Some(Record::Archive(archive)) => Some(archive.status.clone()),
                _ => None,
            },
        }
    }
}

fn read_records(store: &Store, prefix: &[u8]) -> Vec<Record> {
    let stored = store.records(prefix).inspect_err(|error| warn!("stored records cannot be read: {error}"));
    let decode =
        |bytes: Vec<u8>| Record::decode(&bytes).inspect_err(|error| warn!("a stored record is skipped: {error}")).ok();
    stored.into_iter().flatten().filter_map(decode).collect()
}

impl Host {
    /// Takes up what the store holds, one job at a time, so that those that have ended are never all in memory.
    pub(super) fn restore_jobs(&mut self) -> Result<(), Error> {
        let mut submissions = Vec::new();
        for result in self.store.all_archived::<JobResult>()? {
            self.shelf.note_archived(&result.status);
            submissions.extend((!result.status.state.has_ended()).then_some(result));
        }
        let keys = self.store.record_keys()?;
        let recorded = keys.iter().filter_map(|key| key.first_chunk().copied().map(JobId));
        for job in recorded.chain(self.store.holding_jobs()).collect::<BTreeSet<_>>() {
            self.load_job(job);
            self.review_result(job);
        }
        submissions.into_iter().for_each(|submission| self.submit_again(submission));
        mimalloc::collect(true);
        Ok(())
    }

    fn load_job(&mut self, job: JobId) {
        let blobs = self.store.held_by(job).into_iter().map(|hash| (job, hash)).collect();
        self.member.restore(self.clock(), read_records(&self.store, &job.0), blobs);
    }

    /// Gives the member an ended job's records back, for a second or so.
    pub(super) fn recall(&mut self, job: JobId) {
        if self.shelf.0.get_mut(&job).is_some_and(|listing| std::mem::take(&mut listing.is_unloaded)) {
            self.load_job(job);
            self.results.review(job);
        }
    }

    pub(super) fn unload(&mut self, status: &JobStatus) {
        // A throw-away grid has no database to read the records back from.
        if self.home.durability != Durability::None && self.member.unload(status.id) {
            self.shelf.0.entry(status.id).or_insert_with(|| status.into()).is_unloaded = true;
        }
    }

    /// Whether the result file has what the protocol cannot improve on: a finished job, or one that it has lost.
    pub(super) fn has_final_result(&self, job: JobId) -> bool {
        let Some(listing) = self.shelf.0.get(&job) else { return false };
        let is_lost = || !listing.is_unloaded && self.member.spec(job).is_none();
        listing.archived.is_some_and(|(state, _)| state == JobState::Done || (state.has_ended() && is_lost()))
    }

    pub(super) fn whereabouts(&self, job: JobId) -> Option<Whereabouts> {
        match self.member.status(job) {
            _ if self.has_final_result(job) => Some(Whereabouts::ResultFile(job)),
            Some(status) => Some(Whereabouts::Member(status.into())),
            None => self.shelf.0.get(&job).filter(|listing| listing.is_unloaded).map(|_| Whereabouts::Records(job)),
        }
    }

    /// Every job that this node knows, the oldest first.
    pub(super) fn listings(&self) -> Vec<(JobId, Listing)> {
        let loaded = self.member.jobs().into_iter().map(|status| (status.id, Listing::from(&status)));
        let is_known = |(job, listing): &(&JobId, &Listing)| listing.is_unloaded || self.has_final_result(**job);
        let stored = self.shelf.0.iter().filter(is_known).map(|(job, listing)| (*job, listing.clone()));
        let mut listings: Vec<_> = loaded.chain(stored).collect::<HashMap<_, _>>().into_iter().collect();
        listings.sort_by_key(|(job, listing)| (listing.order, *job));
        listings
    }
}
