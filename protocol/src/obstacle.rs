//! Why a member does less for a job than its threads would allow. Members write this in the ledger, so that the
//! submitter is told the true reason for a wait.

use std::fmt;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

/// The longest text that a member may put in the ledger, in bytes.
const MOST_TEXT: usize = 400;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Obstacle {
    /// The member has this version of the engine, and the job runs on another.
    Engine(u32),
    /// Its owner refuses the job's submitter, or it knows that the submitter may no longer submit.
    Refused,
    NoConsent,
    NoSandbox,
    /// The member's own platform, which is not that of the job's native commands.
    Platform(String),
    /// The member lends this many bytes, and the job says that a call needs more.
    TooLittleMemory(u64),
    /// The member lends this many cores, and the job says that a call needs more.
    TooFewCores(u32),
    /// A step had all of these bytes to itself, and needed more.
    OutOfMemory(u64),
    /// The job's data does not fit the disk, or the bytes that the `disk` setting allows.
    DiskFull(Option<u64>),
    /// The member has been fetching data of this size for some time.
    Fetching(u64),
    Fault(String),
    /// This is in the way of a worker that is attached to the member.
    OfWorkers(Box<Obstacle>),
}

impl Obstacle {
    /// A fault whose description is cut to what the ledger takes.
    pub fn fault(text: &str) -> Self {
        let plain = text.replace(char::is_control, " ");
        Self::Fault(plain[..plain.floor_char_boundary(MOST_TEXT)].into())
    }

    /// Another member's text ends up on the submitter's terminal, so it must be short and hold no control character.
    pub(crate) fn is_well_formed(&self) -> bool {
        match self {
            Self::Platform(text) | Self::Fault(text) => text.len() <= MOST_TEXT && !text.contains(char::is_control),
            Self::OfWorkers(theirs) => !matches!(**theirs, Self::OfWorkers(_)) && theirs.is_well_formed(),
            _ => true,
        }
    }
}

/// A clause about the member, such as "its disk is full".
impl fmt::Display for Obstacle {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let size = |bytes: u64| ByteSize(bytes).display().si();
        match self {
            Self::Engine(version) => write!(out, "it has version {version} of the engine, and the job needs another"),
            Self::Refused => write!(out, "it refuses the jobs of this job's submitter"),
            Self::NoConsent => {
                write!(out, "its owner has not agreed to run native commands (`brownian config set native true`)")
            }
            Self::NoSandbox => write!(out, "it cannot make a sandbox for native commands; `brownian doctor` says why"),
            Self::Platform(own) => write!(out, "its platform is {own}, and the job's commands are for another"),
            Self::TooLittleMemory(bytes) => {
                write!(out, "it lends {} of memory, less than the job's --memory", size(*bytes))
            }
            Self::TooFewCores(cores) => write!(out, "it lends fewer cores than the job's --cores: {cores}"),
            Self::OutOfMemory(bytes) => {
                write!(out, "a step needs more memory than the {} that its `memory` setting leaves", size(*bytes))
            }
            Self::DiskFull(Some(bytes)) => {
                write!(out, "its disk is full: the job needs more room, and its `disk` setting is {}", size(*bytes))
            }
            Self::DiskFull(None) => write!(out, "its disk is full"),
            Self::Fetching(bytes) => write!(out, "it is still fetching {} of the job's data", size(*bytes)),
            Self::Fault(text) => out.write_str(text),
            Self::OfWorkers(theirs) => write!(out, "a worker attached to it cannot go on: {theirs}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_makes_a_fault_that_the_ledger_takes() {
        let text = format!("\u{1b}[2J{}", "é".repeat(1000));
        assert!(!Obstacle::Fault(text.clone()).is_well_formed());
        assert!(Obstacle::fault(&text).is_well_formed());
    }
}
