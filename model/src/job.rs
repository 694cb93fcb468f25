//! A job as its submitter states it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BlobHash, JobId, Made, PeerId, Profile, is_default};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Blob {
    pub hash: BlobHash,
    pub bytes: u64,
}

impl Blob {
    pub fn of(bytes: &[u8]) -> Self {
        Self { hash: BlobHash::of(bytes), bytes: bytes.len() as u64 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct JobOptions {
    pub seed: u64,
    pub keep_going: bool,
    pub max_reactions: Option<u64>,
    pub timeout_ms: Option<u64>,
    /// The job waits for more molecules when it is inert, until it is closed.
    pub open: bool,
    /// How many peers run each step. 0 means one.
    pub redundancy: u32,
    /// Replay every step, however good its maker's record.
    pub verify_all: bool,
    /// Let a stranger's step count at once, and replay only a sample. By default a second machine confirms each.
    #[serde(skip_serializing_if = "is_default")]
    pub verify_sample: bool,
    /// The most molecules that a step is given before it has to, where the planner's own choice is not wanted.
    pub bucket_molecules: Option<u64>,
    /// The submitter fetches each inert bucket as soon as it is made, so that results can be read while the job runs.
    #[serde(skip_serializing_if = "is_default")]
    pub stream: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Needs,
    /// Among one submitter's jobs, a higher one gets each free thread first.
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
}

/// What a machine must have to make one of the job's calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Needs {
    /// The [`platform`] that the job's native commands were made for. None if it has no native command.
    pub platform: Option<String>,
    /// In bytes.
    pub memory: Option<u64>,
    /// 0 means one.
    pub cores: u32,
}

impl Needs {
    /// A native call may give other bytes each time, so the steps of such a job can never be replayed.
    pub fn is_native(&self) -> bool {
        self.platform.is_some()
    }
}

/// This machine's system and processor, such as `linux-x86_64`.
pub fn platform() -> String {
    format!("{}-{}", std::env::consts::OS, std::env::consts::ARCH)
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobSpec {
    pub name: String,
    pub submitter: PeerId,
    /// Seconds since 1970 by the submitter's clock. Only shown, never trusted.
    pub submitted: u64,
    /// Tells two submissions of the same job apart.
    pub nonce: u64,
    /// The version of the engine that began the job.
    pub engine: u32,
    pub options: JobOptions,
    /// What a peer needs before its first step: the program, the constants that its rules use, and its kernels.
    pub package: Vec<Blob>,
    pub profile: Arc<Profile>,
    /// The first solution.
    pub first: Vec<Made>,
}

impl JobSpec {
    pub fn id(&self) -> JobId {
        JobId(crate::id::digest(self))
    }
}
