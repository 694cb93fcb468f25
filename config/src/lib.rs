//! Brownian's settings, directories and keys.
//!
//! [`Dirs`] says where a node's files are. [`Settings::load`] reads the settings file and validates it; the caller
//! then overwrites the fields for which it was given flags. [`SettingsFile`] changes that file, one [`Key`] at a
//! time. [`private`] writes files that only their owner can read.

mod dirs;
mod file;
mod hours;
mod keys;
pub mod private;
mod settings;

use std::io;
use std::path::{Path, PathBuf};

pub use bytesize::ByteSize;
pub use dirs::Dirs;
pub use file::SettingsFile;
pub use hours::Hours;
pub use keys::{Key, Kind};
pub use multiaddr::Multiaddr;
pub use settings::{MIN_MEMORY, Settings, parse_address};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("this user has no home directory; name a place for the node's files with --data-dir")]
    NoHome,
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("{}: {problem}", path.display())]
    Invalid { path: PathBuf, problem: String },
    #[error("`{0}` is not an address; write one like /ip4/192.0.2.1/tcp/7407 or /dns/example.org/udp/7407/quic-v1")]
    Address(String),
    #[error("{0}")]
    Value(String),
    #[error("the system gave no random bytes: {0}")]
    Random(getrandom::Error),
}

impl Error {
    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
