//! What a client asks. Each answer is a `Result<T, Objection>`, with the `T` that the client's method names.

use std::path::PathBuf;
use std::time::Duration;

use model::trust::Rights;
use model::{BlobHash, JobId, JobSpec, Made, PeerId};
use protocol::{JobStatus, Limits};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Request {
    Status,
    Peers,
    Members,
    AllMembers,
    Invite(Terms),
    Revoke(String),
    Refuse {
        submitter: String,
        refuse: bool,
    },
    Doctor,
    Pause(bool),
    Reload(Vec<String>),
    Dashboard,
    Jobs,
    KeptJobs,
    Find(String),
    Job(JobId),
    /// Followed by a frame for each blob. The node takes the blobs' files from the directory `files`.
    Submit {
        spec: Box<JobSpec>,
        blobs: usize,
        files: PathBuf,
    },
    HandOver(JobId),
    /// Answered with [`Update`]s.
    Wait(JobId),
    Result {
        job: JobId,
        partial: bool,
    },
    View(JobId),
    History(JobId),
    Finished(JobId),
    StepsUnderWay(JobId),
    /// The answer names the directory in which the blob's files stay until the next such request. A frame with the
    /// bytes follows it.
    Blob(JobId, BlobHash),
    Cancel(JobId),
    Resume(JobId, Limits),
    Close(JobId),
    /// With blobs and files as in [`Request::Submit`].
    Inject {
        job: JobId,
        buckets: Vec<Made>,
        blobs: usize,
        files: PathBuf,
    },
    Forget(JobId),
}

/// The terms of an invitation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub rights: Rights,
    /// For anyone to use. Its holders may only work.
    pub public: bool,
    /// How long the ticket admits machines.
    pub admits_for: Option<Duration>,
    /// How long from now those machines stay members.
    pub member_for: Option<Duration>,
    /// Whether the ticket says where to find the grid.
    pub addresses: bool,
}

impl Terms {
    /// Lets anyone work, until it is revoked.
    pub fn public() -> Self {
        Self { rights: Rights::WORK, public: true, admits_for: None, ..Self::default() }
    }
}

impl Default for Terms {
    fn default() -> Self {
        let admits_for = Some(Duration::from_secs(7 * 24 * 3600));
        Self { rights: Rights::WORK | Rights::KEEP, public: false, admits_for, member_for: None, addresses: true }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Update {
    Progress(JobStatus),
    Final(JobStatus),
}

/// The inert buckets of a job that this client has not been told of. The node holds them until it is asked again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finished {
    /// If it says that the job has ended, these buckets are the last.
    pub status: JobStatus,
    /// Each with the member that made it, where that is known.
    pub buckets: Vec<(BlobHash, Option<PeerId>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Objection {
    Refused(String),
    Invalid(String),
}
