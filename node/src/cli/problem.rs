//! Why a command did not succeed, and the exit status that tells a script so.

use std::fmt::Display;
use std::io;
use std::path::Path;

use engine::Trouble;

use crate::{control, daemon};

pub type Result<T = (), E = Problem> = std::result::Result<T, E>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    /// The reader of the output has seen enough.
    Done = 0,
    /// A reaction failed, or the job was cancelled.
    Failed = 1,
    /// The command, the program or an input is wrong.
    Wrong = 2,
    Limit = 3,
    /// No node is running, or the grid refused.
    Refused = 4,
    /// The user stopped waiting for something that goes on.
    Interrupted = 130,
}

#[derive(Debug)]
pub struct Problem {
    pub status: Status,
    /// As it is printed.
    pub text: String,
}

impl Problem {
    pub fn new(status: Status, message: impl Display) -> Self {
        Self::rendered(status, format!("error: {message}"))
    }

    pub fn rendered(status: Status, text: impl Into<String>) -> Self {
        Self { status, text: text.into() }
    }

    pub fn wrong(message: impl Display) -> Self {
        Self::new(Status::Wrong, message)
    }

    /// For `map_err`: a file could not be read or written.
    pub fn file(verb: &str, path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::wrong(format!("cannot {verb} {}: {cause}", path.display()))
    }

    /// Standard output could not be written.
    pub fn printing(cause: io::Error) -> Self {
        match cause.kind() {
            io::ErrorKind::BrokenPipe => Self::rendered(Status::Done, ""),
            _ => Self::wrong(format!("cannot write the output: {cause}")),
        }
    }

    /// Says what to do next.
    pub fn help(mut self, advice: impl Display) -> Self {
        self.text += &format!("\nhelp: {advice}");
        self
    }
}

impl From<control::Error> for Problem {
    fn from(error: control::Error) -> Self {
        match error {
            control::Error::Invalid(_) => Self::wrong(error),
            control::Error::NoNode(_) if let Some(hint) = super::service::system::hint() => {
                Self::new(Status::Refused, error).help(hint)
            }
            _ => Self::new(Status::Refused, error),
        }
    }
}

impl From<daemon::Error> for Problem {
    fn from(error: daemon::Error) -> Self {
        Self::wrong(error)
    }
}

impl From<clap::Error> for Problem {
    fn from(error: clap::Error) -> Self {
        Self::rendered(if error.use_stderr() { Status::Wrong } else { Status::Done }, error.to_string().trim_end())
    }
}

impl From<config::Error> for Problem {
    fn from(error: config::Error) -> Self {
        Self::wrong(error)
    }
}

impl From<language::Diagnostics> for Problem {
    fn from(errors: language::Diagnostics) -> Self {
        Self::rendered(Status::Wrong, errors.to_string())
    }
}

impl From<language::input::InputError> for Problem {
    fn from(error: language::input::InputError) -> Self {
        Self::wrong(error)
    }
}

impl From<Trouble> for Problem {
    fn from(trouble: Trouble) -> Self {
        Self::new(if matches!(trouble, Trouble::OutOfMemory) { Status::Limit } else { Status::Failed }, trouble)
    }
}
