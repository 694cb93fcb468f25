//! Native commands: programs and scripts that run unchanged, in a sandbox that needs no root.
//!
//! The submitter [`pack`]s a program with its libraries and environments into a [`Tool`], whose files are named by
//! their hashes. A worker unpacks those once, and [`run`]s each call in Linux namespaces under a seccomp filter.
//!
//! Making namespaces costs ten times as much as starting a small program, so a sandbox serves call after call of one
//! tool. Between two calls, every process in it is killed and every file removed.

#[cfg(not(target_os = "linux"))]
mod elsewhere;
#[cfg(target_os = "linux")]
mod linux;
mod tool;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

#[cfg(not(target_os = "linux"))]
use elsewhere as platform;
use files::Files;
#[cfg(target_os = "linux")]
use linux as platform;
use model::FileRef;
pub use platform::{
    check, configure, cpu_time, memory_in_use, pack, prepare, run, serve_if_asked, set_disk, shut_down, trim,
};
pub use tool::Tool;

/// Where and how this process runs native commands.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Holds packed and unpacked environments, and the directories of running calls. Processes may share it.
    pub folder: PathBuf,
    /// Directories that are never packed and never shown to a command, such as the one with the node's key.
    pub private: Vec<PathBuf>,
    /// Whether commands get only the processor and disk time that nothing else wants.
    pub low_priority: bool,
}

/// What a submitter says about the world of a native command.
#[derive(Clone, Debug, Default)]
pub struct Environment {
    /// Conda prefixes, virtual environments or other directories, in the order of their `bin` on `PATH`.
    pub directories: Vec<PathBuf>,
    pub variables: Vec<(String, String)>,
    /// Directories to leave out, such as the one for the job's own results.
    pub excluded: Vec<PathBuf>,
    /// The bytes past which a call fails.
    pub memory: Option<u64>,
    pub cores: Option<u32>,
}

pub struct Packed {
    pub tool: Tool,
    /// What the submitter should know about what does not travel.
    pub notes: Vec<String>,
}

/// Why a program cannot be packed.
#[derive(Debug, thiserror::Error)]
#[error("{problem}")]
pub struct Unfit {
    /// Follows the program's name in a sentence.
    pub problem: String,
    pub help: String,
}

/// The contents of an input.
#[derive(Clone)]
pub enum Contents<'a> {
    Bytes(&'a [u8]),
    Stored(FileRef, &'a Files),
}

pub struct Call<'a> {
    pub arguments: &'a [String],
    pub stdin: Contents<'a>,
    /// What the working directory starts with, by relative path.
    pub files: Vec<(&'a str, Contents<'a>)>,
    /// Time spent suspended does not count.
    pub timeout: Option<Duration>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Over all the call's processes.
    pub memory_bytes: u64,
    /// Over all that it writes. The machine may have less.
    pub disk_bytes: u64,
    /// For standard output and standard error together.
    pub printed_bytes: u64,
    /// Over the files that are left in the working directory.
    pub file_bytes: u64,
    pub files: usize,
}

/// Takes what a call gives, and says whether it may go on.
pub trait Caller {
    fn stdout(&mut self) -> &mut dyn Write;
    fn stderr(&mut self) -> &mut dyn Write;
    /// Takes a regular file that the call made or changed. The files come in the order of their names.
    fn keep(&mut self, name: String, path: &Path) -> io::Result<()>;
    /// Is asked twenty times a second. For as long as it blocks, the call's processes are suspended.
    fn may_go_on(&mut self) -> bool;
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub enum Ending {
    Exit(u32),
    /// The text follows the program's name in a sentence.
    Crash(String),
    /// The text names the limit, as in "1024 processes and threads".
    Limit(String),
    /// It took more than these bytes, which were its limit or all that the machine has.
    OutOfMemory(u64),
    /// It wrote more than these bytes, which were all the disk that the machine had for it.
    OutOfDisk(u64),
    TimedOut,
}

/// Why a call has no ending. None of these is the fault of the call.
#[derive(Debug, thiserror::Error)]
pub enum Trouble {
    #[error("the call was abandoned")]
    Abandoned,
    /// This machine can run no native command. The text says what to do about it.
    #[error("native commands cannot run here: {0}")]
    NoSandbox(String),
    /// This machine cannot run this tool, though another may.
    #[error("{0}")]
    Lacking(String),
    #[error("a native command could not be run: {0}")]
    Io(#[from] io::Error),
}

/// A number of bytes as the settings write it.
pub fn size(bytes: u64) -> impl std::fmt::Display {
    bytesize::ByteSize(bytes).display().si()
}
