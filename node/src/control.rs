//! The local socket through which commands reach a running node.
//!
//! The socket lies in the node's data directory and only its user can open it. A [`Client`] blocks, and starts no
//! runtime. The node hands over plain data and buckets as they are stored; reading and printing them is the caller's job.

mod client;
pub mod frame;
mod presence;
mod report;
mod request;
pub mod socket;

use std::io;
use std::path::PathBuf;

pub use client::Client;
pub use presence::{Activity, Machine, Presence};
pub use protocol::{Contribution, JobState, JobStatus, Limits, StepRecord, StepUnderWay};
pub use report::{
    Finding, Given, Invited, JobResult, Links, MemberInfo, NodeStatus, OtherVersion, PeerInfo, Revoked, Route, Severity,
};
pub use request::{Finished, Objection, Request, Terms, Update};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("no node is running in {}; start one with `brownian node`", .0.display())]
    NoNode(PathBuf),
    /// The node or the grid would not, or could not, do it.
    #[error("{0}")]
    Refused(String),
    /// The request itself is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("cannot talk to the node: {0}")]
    Io(#[from] io::Error),
}

impl From<Objection> for Error {
    fn from(objection: Objection) -> Self {
        match objection {
            Objection::Refused(why) => Self::Refused(why),
            Objection::Invalid(why) => Self::Invalid(why),
        }
    }
}
