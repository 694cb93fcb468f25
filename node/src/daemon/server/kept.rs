//! Commands about a job that this node does not know, or has no result of, but that the grid may keep.

use model::JobId;
use protocol::{JobState, JobStatus, Refusal};
use storage::Pin;

use super::{Session, refused};
use crate::control::{JobResult, Objection};
use crate::daemon::copies::Agent;
use crate::daemon::reports::find_job;
use crate::daemon::results::objection;
use crate::daemon::shelf::Listing;

impl Session {
    fn agent(&self) -> Result<Agent, Objection> {
        self.handle.ask(|host| Ok(host.copy_agent()))
    }

    /// The jobs that only the grid knows.
    pub(super) fn kept_jobs(&self) -> Result<Vec<JobStatus>, Objection> {
        let known = self.handle.ask(|host| Ok(host.listings().into_iter().map(|(job, _)| job).collect()))?;
        let mut jobs = self.agent()?.kept_jobs(&known);
        jobs.sort_by_key(|job| (job.submitted, job.nonce, job.id));
        Ok(jobs)
    }

    pub(super) fn find(&self, text: &str) -> Result<JobId, Objection> {
        let (me, mut listings) = self.handle.ask(|host| Ok((host.home.key.id(), host.listings())))?;
        if let Ok(job) = find_job(text, &listings, me) {
            return Ok(job);
        }
        let kept = match text.trim().parse() {
            Ok(job) => Vec::from_iter(self.agent()?.kept_job(job)),
            Err(_) => self.kept_jobs()?,
        };
        listings.extend(kept.iter().map(|status| (status.id, Listing::from(status))));
        find_job(text, &listings, me)
    }

    pub(super) fn job(&self, job: JobId) -> Result<JobStatus, Objection> {
        self.handle.ask(move |host| host.job(job)).or_else(|unknown| self.agent()?.kept_job(job).ok_or(unknown))
    }

    /// From this node's own store, or else from the grid.
    pub(super) fn result(&mut self, job: JobId, partial: bool) -> Result<JobResult, Objection> {
        let check = |state: JobState| match partial || state == JobState::Done {
            true => Ok(()),
            false => Err(refused(format!("the job is {state}, so it has only a partial result"))),
        };
        let known = self.handle.ask(move |host| host.job(job)).ok();
        known.as_ref().map_or(Ok(()), |status| check(status.state))?;
        let own: Result<(JobResult, Vec<Pin>), _> =
            self.handle.ask_later(move |host, answer| host.collect(job, move |_, result| _ = answer.send(result)));
        let (result, pins) = own.or_else(|why| match &known {
            Some(status) if !status.state.has_ended() => Err(why),
            _ => self.agent()?.recover(job, known.as_ref()).ok_or(why),
        })?;
        self.pins = pins;
        check(result.status.state).map(|()| result)
    }

    /// Deletes what this node keeps of a job and, if the job is its own, what the grid keeps.
    pub(super) fn forget(&self, job: JobId) -> Result<(), Objection> {
        let (me, is_known, mut is_copied) =
            self.handle.ask(move |host| Ok((host.home.key.id(), host.job(job).is_ok(), host.may_be_copied(job))))?;
        if is_known {
            self.handle.ask_later(move |host, answer| host.forget_job(job, move |done| _ = answer.send(done)))?;
        } else if self.job(job)?.submitter == me {
            is_copied = true;
        } else {
            return Err(objection(Refusal::NotSubmitter));
        }
        // On a full disk the first try fails, but deletes the job's blobs, which makes room for the second.
        let flushed = self.store.flush().or_else(|_| self.store.flush());
        if is_copied {
            self.agent()?.withdraw(job);
        }
        flushed.map_err(|error| self.disk_failed(error))
    }
}
