//! What a session and the first process of its sandbox say to each other, over a socket.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Ending, Tool};

/// How often a session renews its call's lease.
pub const RENEWAL_PERIOD: Duration = Duration::from_millis(50);
/// A call is suspended when its lease has not been renewed for this long. That covers a caller that pauses it, and
/// also one that is itself stopped, or is starved because the owner wants the processor.
pub const LEASE: Duration = Duration::from_millis(250);
const MAX_MESSAGE_BYTES: usize = 64 << 20;

/// The first message to a sandbox.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub tool: Tool,
    /// The unpacked directory of each of the tool's layers.
    pub trees: Vec<PathBuf>,
    pub scratch: PathBuf,
    pub private: Vec<PathBuf>,
    /// The user and group that commands run as, if not the caller's.
    pub user: Option<u32>,
    pub low_priority: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    Start(Start),
    /// Renews the lease, with the bytes of disk that the call may now take.
    Renew {
        disk: u64,
    },
    Stop(Ending),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Start {
    pub arguments: Vec<String>,
    /// A staged file.
    pub stdin: Option<String>,
    /// Staged files, each with the empty file in the working directory that it is mounted on.
    pub mounts: Vec<(String, String)>,
    pub timeout: Option<Duration>,
    pub memory: u64,
    pub disk: u64,
    /// Makes the loader list the program's libraries in place of running it.
    pub lists_libraries: bool,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    Ready,
    NoSandbox(String),
    Lacking(String),
    /// Answers a renewal.
    Using(Usage),
    /// Every process of the call is gone. A spent sandbox holds something that only its own end removes.
    Ended {
        ending: Ending,
        elapsed: Duration,
        is_spent: bool,
    },
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Usage {
    pub memory: u64,
    pub disk: u64,
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = cbor4ii::serde::to_vec(vec![0; 4], message).map_err(io::Error::other)?;
    let length = u32::try_from(frame.len() - 4).map_err(io::Error::other)?;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    socket.write_all(&frame)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::Error::other("a message to or from the sandbox is too long"));
    }
    let mut frame = vec![0; length];
    socket.read_exact(&mut frame)?;
    cbor4ii::serde::from_slice(&frame).map_err(io::Error::other)
}

/// Waits until one of the files can be read or has been closed, and says which of them.
pub fn wait<const N: usize>(files: [std::os::fd::BorrowedFd; N], at_most: Duration) -> io::Result<[bool; N]> {
    use rustix::event::{PollFd, PollFlags, Timespec, poll};
    let mut polled = files.map(|file| PollFd::from_borrowed_fd(file, PollFlags::IN));
    match poll(&mut polled, Timespec::try_from(at_most).ok().as_ref()) {
        Ok(_) | Err(rustix::io::Errno::INTR) => Ok(polled.map(|file| !file.revents().is_empty())),
        Err(error) => Err(error.into()),
    }
}
