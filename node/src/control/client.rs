//! The blocking client.

use std::io::ErrorKind;

use bytes::Bytes;
use config::Dirs;
use files::Files;
use model::{BlobHash, JobId, JobSpec, Made, PeerId, State};
use serde::de::DeserializeOwned;

use super::{
    Error, Finding, Finished, Invited, JobResult, JobStatus, Limits, Links, MemberInfo, NodeStatus, Objection,
    PeerInfo, Request, Revoked, StepRecord, StepUnderWay, Terms, Update, frame, socket,
};

/// One connection to a node. Connecting costs microseconds, so each thread can have its own.
pub struct Client(socket::Stream);

impl Client {
    pub fn connect(dirs: &Dirs) -> Result<Self, Error> {
        socket::connect(&dirs.data).map(Self).map_err(|error| match error.kind() {
            ErrorKind::NotFound | ErrorKind::ConnectionRefused => Error::NoNode(dirs.data.clone()),
            _ => Error::Io(error),
        })
    }

    pub fn status(&mut self) -> Result<NodeStatus, Error> {
        self.call(Request::Status)
    }

    pub fn peers(&mut self) -> Result<Vec<PeerInfo>, Error> {
        self.call(Request::Peers)
    }

    pub fn members(&mut self) -> Result<Vec<MemberInfo>, Error> {
        self.call(Request::Members)
    }

    /// As [`Self::members`], with the volunteers that only other members have met.
    pub fn all_members(&mut self) -> Result<Vec<MemberInfo>, Error> {
        self.call(Request::AllMembers)
    }

    pub fn invite(&mut self, terms: Terms) -> Result<Invited, Error> {
        self.call(Request::Invite(terms))
    }

    /// `whom` is a member's name, the start of a member's id, or a ticket or its id.
    pub fn revoke(&mut self, whom: &str) -> Result<Revoked, Error> {
        self.call(Request::Revoke(whom.into()))
    }

    /// Stops, or goes back to, running a submitter's jobs on this machine.
    pub fn refuse(&mut self, submitter: &str, refuse: bool) -> Result<PeerId, Error> {
        self.call(Request::Refuse { submitter: submitter.into(), refuse })
    }

    /// Takes up to a few seconds.
    pub fn doctor(&mut self) -> Result<Vec<Finding>, Error> {
        self.call(Request::Doctor)
    }

    pub fn pause(&mut self, paused: bool) -> Result<(), Error> {
        self.call(Request::Pause(paused))
    }

    /// Applies the settings file, in which the keys `changed` were just set. Returns the keys that the node's flags
    /// still override, with their values.
    pub fn reload(&mut self, changed: Vec<String>) -> Result<Vec<(String, String)>, Error> {
        self.call(Request::Reload(changed))
    }

    /// Has the node serve its dashboard.
    pub fn dashboard(&mut self) -> Result<Links, Error> {
        self.call(Request::Dashboard)
    }

    /// The oldest first.
    pub fn jobs(&mut self) -> Result<Vec<JobStatus>, Error> {
        self.call(Request::Jobs)
    }

    /// The jobs that this node does not know, but whose results other members keep and would give it.
    pub fn kept_jobs(&mut self) -> Result<Vec<JobStatus>, Error> {
        self.call(Request::KeptJobs)
    }

    /// By the start of its id, or else the latest with that name.
    pub fn find(&mut self, job: &str) -> Result<JobId, Error> {
        self.call(Request::Find(job.into()))
    }

    pub fn job(&mut self, job: JobId) -> Result<JobStatus, Error> {
        self.call(Request::Job(job))
    }

    /// The node fills in the spec's `submitter`, `submitted` and `nonce`.
    pub fn submit(&mut self, spec: JobSpec, blobs: &[Bytes], files: &Files) -> Result<JobId, Error> {
        let files = std::path::absolute(files.directory())?;
        self.call_with(Request::Submit { spec: Box::new(spec), blobs: blobs.len(), files }, blobs)
    }

    /// Waits until the job can go on without this node. False if no member that is up can take it.
    pub fn hand_over(&mut self, job: JobId) -> Result<bool, Error> {
        self.call(Request::HandOver(job))
    }

    /// Waits until the job has ended, calling `progress` about ten times a second.
    pub fn wait(&mut self, job: JobId, mut progress: impl FnMut(&JobStatus)) -> Result<JobStatus, Error> {
        frame::write(&mut self.0, &Request::Wait(job))?;
        loop {
            match self.answer()? {
                Update::Progress(status) => progress(&status),
                Update::Final(status) => return Ok(status),
            }
        }
    }

    /// Brings a finished job's buckets to the node. With `partial`, any job's latest sealed state.
    pub fn result(&mut self, job: JobId, partial: bool) -> Result<JobResult, Error> {
        self.call(Request::Result { job, partial })
    }

    /// The job as this node sees it now. No bucket is fetched.
    pub fn view(&mut self, job: JobId) -> Result<(JobSpec, State), Error> {
        self.call(Request::View(job))
    }

    /// The steps that this node still knows of, in the order in which they apply.
    pub fn history(&mut self, job: JobId) -> Result<Vec<StepRecord>, Error> {
        self.call(Request::History(job))
    }

    /// Waits up to a tenth of a second for more of the job's result.
    pub fn finished(&mut self, job: JobId) -> Result<Finished, Error> {
        self.call(Request::Finished(job))
    }

    pub fn steps_under_way(&mut self, job: JobId) -> Result<Vec<StepUnderWay>, Error> {
        self.call(Request::StepsUnderWay(job))
    }

    /// A bucket or a part of the package, from another member if need be. Its files are put into `files`, by links where
    /// that is on the node's disk.
    pub fn blob(&mut self, job: JobId, hash: BlobHash, files: &Files) -> Result<Bytes, Error> {
        let stored = Files::at(self.call::<std::path::PathBuf>(Request::Blob(job, hash))?);
        let bytes = frame::read_bytes(&mut self.0)?;
        for file in model::attached_files(&bytes) {
            files
                .share_from(&stored, &file)
                .map_err(|cause| Error::Refused(format!("a file of the job cannot be kept: {cause}")))?;
        }
        Ok(bytes.into())
    }

    pub fn cancel(&mut self, job: JobId) -> Result<(), Error> {
        self.call(Request::Cancel(job))
    }

    pub fn resume(&mut self, job: JobId, limits: Limits) -> Result<(), Error> {
        self.call(Request::Resume(job, limits))
    }

    pub fn close(&mut self, job: JobId) -> Result<(), Error> {
        self.call(Request::Close(job))
    }

    /// Returns once no crash can lose the injection.
    pub fn inject(&mut self, job: JobId, buckets: Vec<Made>, blobs: &[Bytes], files: &Files) -> Result<(), Error> {
        let files = std::path::absolute(files.directory())?;
        self.call_with(Request::Inject { job, buckets, blobs: blobs.len(), files }, blobs)
    }

    /// Deletes an ended job's result from this node and, if the job is its own, from the grid.
    pub fn forget(&mut self, job: JobId) -> Result<(), Error> {
        self.call(Request::Forget(job))
    }

    fn call<T: DeserializeOwned>(&mut self, request: Request) -> Result<T, Error> {
        self.call_with(request, &[])
    }

    fn call_with<T: DeserializeOwned>(&mut self, request: Request, blobs: &[Bytes]) -> Result<T, Error> {
        frame::write(&mut self.0, &request)?;
        blobs.iter().try_for_each(|blob| frame::write_bytes(&mut self.0, blob))?;
        self.answer()
    }

    fn answer<T: DeserializeOwned>(&mut self) -> Result<T, Error> {
        Ok(frame::read::<Result<T, Objection>>(&mut self.0)??)
    }
}
