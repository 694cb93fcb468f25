//! Finding the results that the grid keeps, and bringing one here.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::mpsc;

use model::{BlobHash, JobId, PeerId};
use protocol::{JobState, JobStatus};
use storage::Pin;

use super::hold::STATUSES_IN_A_PAGE;
use super::{Agent, Answer, Ask, COPIES, FETCHES_AT_ONCE, Parcel, QUICK_ANSWER, Record, all_jobs};
use crate::control::JobResult;
use crate::daemon::handle::arrivals;

/// Leaves the copies that have not been withdrawn, the latest first.
fn standing(mut copies: Vec<(PeerId, Record)>) -> Vec<(PeerId, Record)> {
    let withdrawals = copies.iter().map(|(_, record)| record).filter(|record| record.is_withdrawal());
    let withdrawn: HashSet<_> = withdrawals.map(|record| (record.job, record.submitter)).collect();
    copies.retain(|(_, record)| !withdrawn.contains(&(record.job, record.submitter)));
    copies.sort_by_key(|(_, record)| Reverse(record.revision));
    copies
}

impl Agent {
    /// The copies of one job's result, each with its holder.
    fn locate(&self, job: JobId) -> Vec<(PeerId, Record)> {
        let mut copies = Vec::from_iter(self.own_record(job).map(|record| (self.me(), record)));
        let keepers = self.keepers_up().len();
        if keepers > 0 {
            let (sender, found) = mpsc::channel();
            self.handle.tell(move |host| host.network.find_records(storage::result_key(job), sender));
            let records =
                arrivals(found, QUICK_ANSWER).filter_map(|(holder, bytes)| Some((holder, Record::decode(&bytes)?)));
            let genuine =
                records.filter(|(_, record)| record.job == job && record.is_genuine() && !record.has_expired());
            copies.extend(genuine.take(COPIES.min(keepers)));
        }
        // Kademlia asks only the nearest members, and in a large grid few of those may have the right to keep.
        if copies.len() < COPIES.min(keepers) {
            copies.extend(self.catalogue(job..=job, false, QUICK_ANSWER));
        }
        standing(copies)
    }

    /// The status of each job that the grid keeps a result of, but for those that are `known`.
    pub fn kept_jobs(&self, known: &BTreeSet<JobId>) -> Vec<JobStatus> {
        let unknown_here = self.store.copied_jobs().into_iter().filter(|job| !known.contains(job));
        let mut copies: Vec<_> = unknown_here.filter_map(|job| Some((self.me(), self.own_record(job)?))).collect();
        copies.extend(self.catalogue(all_jobs(), false, QUICK_ANSWER));
        copies.retain(|(_, record)| !known.contains(&record.job));
        self.statuses(standing(copies))
    }

    pub fn kept_job(&self, job: JobId) -> Option<JobStatus> {
        self.statuses(self.locate(job)).pop()
    }

    fn statuses(&self, copies: Vec<(PeerId, Record)>) -> Vec<JobStatus> {
        let (mut seen, mut by_holder) = (BTreeSet::new(), BTreeMap::<_, Vec<_>>::new());
        for (holder, record) in copies.into_iter().filter(|(_, record)| seen.insert(record.job)) {
            by_holder.entry(holder).or_default().push(record.job);
        }
        let own = by_holder.remove(&self.me()).unwrap_or_default();
        let mut statuses: Vec<_> = own.into_iter().filter_map(|job| self.own_status(job)).collect();
        for (holder, jobs) in by_holder {
            for jobs in jobs.chunks(STATUSES_IN_A_PAGE * FETCHES_AT_ONCE) {
                let asks = jobs.chunks(STATUSES_IN_A_PAGE).map(|jobs| (holder, Ask::Statuses(jobs.to_vec())));
                for (_, answer) in self.survey(asks, QUICK_ANSWER) {
                    statuses.extend(if let Answer::Statuses(page) = answer { page } else { Vec::new() });
                }
            }
        }
        statuses
    }

    /// Brings a result here and pins its blobs. `known` is how this node saw the job end, if it did.
    pub fn recover(&self, job: JobId, known: Option<&JobStatus>) -> Option<(JobResult, Vec<Pin>)> {
        // A copy from before the job was resumed is not its result.
        let is_latest = |result: &JobResult| {
            result.status.state == JobState::Done || known.is_none_or(|known| known.state != JobState::Done)
        };
        let from = |source: PeerId| {
            let parcel = self.parcel_from(source, job)?;
            let result = parcel.open(job).filter(is_latest)?;
            self.bring(source, &parcel, &result).map(|pins| (result, pins))
        };
        // The submitter has a result some seconds before the members that keep it.
        let submitter = known.map(|known| known.submitter).filter(|submitter| *submitter != self.me());
        let copies = self.locate(job);
        let (result, pins) = copies.iter().map(|(holder, _)| *holder).chain(submitter).find_map(from)?;
        if result.spec.submitter == self.me() {
            let (own, pins) = (result.clone(), pins.iter().filter_map(|pin| self.store.pin(pin.hash())).collect());
            self.handle.tell(|host| host.archive(own, pins));
        }
        Some((result, pins))
    }

    fn parcel_from(&self, source: PeerId, job: JobId) -> Option<Parcel> {
        if source == self.me() {
            return self.store.copy_parcel(job);
        }
        if let Answer::Parcel(parcel) = self.ask(source, Ask::Parcel(job))? { Some(parcel) } else { None }
    }

    fn bring(&self, source: PeerId, parcel: &Parcel, result: &JobResult) -> Option<Vec<Pin>> {
        let enclosed = parcel.enclosed.iter().map(|bytes| self.store.put(BlobHash::of(bytes), bytes, None).ok());
        let mut pins: Vec<_> = enclosed.collect::<Option<_>>()?;
        for blobs in parcel.lacking(result).chunks(FETCHES_AT_ONCE) {
            pins.extend(if source == self.me() {
                blobs
                    .iter()
                    .map(|blob| self.store.put_from_copy(result.status.id, blob.hash).ok())
                    .collect::<Option<_>>()?
            } else {
                self.fetch(blobs, move |host, blob, pins| host.fetch_for_client(blob, source, pins))?
            });
        }
        Some(pins)
    }
}
