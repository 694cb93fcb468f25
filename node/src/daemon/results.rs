//! This node's own jobs, kept outside the database: what was submitted while a job runs, and then its result.
//!
//! If the database is ever lost, results are served from here, and jobs that were running start again.

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use model::{BlobHash, JobId, JobSpec, Meta, State};
use protocol::{Command, JobState, JobStatus, Refusal, Reply};
use storage::Pin;
use tracing::{info, warn};

use super::Host;
use crate::control::{JobResult, Objection};

/// Keeps the writing off a short job's path, and spares such a job the first of its two archives.
const DELAY: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Results {
    /// Submissions that are not archived yet.
    submitted: HashMap<JobId, Vec<Pin>>,
    to_review: HashSet<JobId>,
    writing: HashSet<JobId>,
    pub due: Option<Instant>,
}

impl Results {
    pub fn review(&mut self, job: JobId) {
        self.review_in(job, DELAY);
    }

    fn review_in(&mut self, job: JobId, delay: Duration) {
        self.to_review.insert(job);
        let due = Instant::now() + delay;
        self.due = Some(self.due.map_or(due, |sooner| sooner.min(due)));
    }
}

fn blobs_of(result: &JobResult) -> Vec<BlobHash> {
    result.spec.package.iter().map(|blob| blob.hash).chain(result.buckets.iter().map(|meta| meta.hash)).collect()
}

pub fn objection(refusal: Refusal) -> Objection {
    match refusal {
        Refusal::UnknownJob | Refusal::NotOpen | Refusal::Malformed(_) => Objection::Invalid(refusal.to_string()),
        _ => Objection::Refused(refusal.to_string()),
    }
}

impl Host {
    pub(super) fn submit(
        &mut self,
        mut spec: JobSpec,
        blobs: Vec<Pin>,
        answer: impl FnOnce(Result<JobId, Objection>) + 'static,
    ) {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        // The nonce starts with the fraction of the second, so it also orders the jobs of one second.
        let nonce = u64::from(now.subsec_nanos()) << 32 | u64::from(fastrand::u32(..));
        (spec.submitter, spec.submitted, spec.nonce) = (self.home.key.id(), now.as_secs(), nonce);
        let (job, is_open) = (spec.id(), spec.options.open);
        blobs.iter().for_each(|pin| _ = self.store.hold(job, pin.hash()));
        self.command(Command::Submit(spec), move |host, reply| {
            if reply.is_err() && host.member.status(job).is_none() {
                host.store.release_all(job);
            // Starting an open job again would lose its injections without a word.
            } else if !is_open {
                host.results.submitted.insert(job, blobs);
                host.results.review(job);
            }
            answer(reply.map(|_| job).map_err(objection));
        });
    }

    /// Starts a job again whose submission is archived, if the database has lost it.
    pub(super) fn submit_again(&mut self, submission: JobResult) {
        let job = submission.status.id;
        if self.whereabouts(job).is_none() {
            info!("job {job:.12} is missing from the store, and is submitted again");
            blobs_of(&submission).into_iter().for_each(|hash| _ = self.store.hold(job, hash));
            self.command(Command::Submit(submission.spec), move |_, reply| {
                _ = reply.inspect_err(|refusal| warn!("job {job:.12} cannot start again: {refusal}"));
            });
        }
    }

    pub(super) fn tend_results(&mut self) {
        if self.results.due.take_if(|due| *due <= Instant::now()).is_some() {
            take(&mut self.results.to_review).into_iter().for_each(|job| self.review_result(job));
        }
    }

    /// Archives what is new of one of this node's jobs, and unloads any job that has ended once that is done.
    pub(super) fn review_result(&mut self, job: JobId) {
        let submission = self.results.submitted.remove(&job);
        let Some(status) = self.member.status(job) else { return };
        let own_spec = self.member.spec(job).filter(|spec| spec.submitter == self.home.key.id());
        let is_archived = self.shelf.archived(job) == Some((status.state, status.tally.steps));
        if self.results.writing.contains(&job) {
            self.results.review(job);
        } else if status.state.has_ended() && (own_spec.is_none() || is_archived) {
            self.unload(&status);
        } else if status.state.has_ended() {
            self.collect(job, move |host, collected| match collected {
                Ok((result, pins)) => host.archive(result, pins),
                Err(_) => host.results.review_in(job, RETRY_DELAY),
            });
        } else if let (Some(pins), Some(spec)) = (submission, own_spec) {
            self.archive(
                JobResult { status, buckets: State::first_metas(&spec), spec: Arc::unwrap_or_clone(spec) },
                pins,
            );
        }
    }

    pub(super) fn archive(&mut self, result: JobResult, pins: Vec<Pin>) {
        let (job, store) = (result.status.id, self.store.clone());
        self.results.writing.insert(job);
        let write = move || (store.archive(job, &result, &blobs_of(&result)).map(|()| result), pins);
        self.handle.offload(write, move |host, (written, _pins)| {
            let is_wanted = host.results.writing.remove(&job);
            match written {
                Ok(result) if is_wanted => {
                    host.shelf.note_archived(&result.status);
                    host.publish_result(&result);
                    host.review_result(job);
                }
                Ok(_) => host.store.forget(job),
                Err(error) => {
                    host.on_disk_error(&error);
                    host.results.review_in(job, RETRY_DELAY);
                }
            }
        });
    }

    /// Brings a job's result here, or else its latest sealed state, and pins its blobs.
    pub(super) fn collect(
        &mut self,
        job: JobId,
        then: impl FnOnce(&mut Self, Result<(JobResult, Vec<Pin>), Objection>) + 'static,
    ) {
        if let Some(result) = self.has_final_result(job).then(|| self.store.archived(job)).flatten()
            && let Some(pins) = self.pin_all(&result)
        {
            return then(self, Ok((result, pins)));
        }
        self.command(Command::Collect(job), move |host, reply| {
            let collected = reply.and_then(|reply| match reply {
                Reply::Collected { spec, state, buckets } => host.collected(job, spec, state, buckets),
                _ => Err(Refusal::Unavailable),
            });
            then(host, collected.map_err(objection));
        });
    }

    fn collected(
        &self,
        job: JobId,
        spec: Arc<JobSpec>,
        state: JobState,
        buckets: Vec<Meta>,
    ) -> Result<(JobResult, Vec<Pin>), Refusal> {
        let status = JobStatus { state, ..self.member.status(job).ok_or(Refusal::UnknownJob)? };
        let result = JobResult { status, spec: Arc::unwrap_or_clone(spec), buckets };
        let pins = self.pin_all(&result).ok_or(Refusal::Damaged)?;
        Ok((result, pins))
    }

    fn pin_all(&self, result: &JobResult) -> Option<Vec<Pin>> {
        blobs_of(result).into_iter().map(|hash| self.store.pin(hash)).collect()
    }

    pub(super) fn forget_job(&mut self, job: JobId, answer: impl FnOnce(Result<(), Objection>) + 'static) {
        self.command(Command::Forget(job), move |host, reply| match reply {
            Err(refusal) if !host.has_final_result(job) => answer(Err(objection(refusal))),
            _ => {
                host.shelf.note_forgotten(job);
                host.results.writing.remove(&job);
                host.results.review(job);
                host.results.submitted.remove(&job);
                host.store.forget(job);
                answer(Ok(()));
            }
        });
    }
}
