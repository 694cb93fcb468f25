//! A native program as it travels with a job.

use model::{BlobHash, FileRef};
use serde::{Deserialize, Serialize};

/// All that a worker needs to set a program up, apart from the bytes of its [`Tool::files`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tool {
    /// An absolute path, or a name to find on `PATH`.
    pub(crate) program: String,
    /// What a script's first line names, which a worker must have too.
    pub(crate) interpreters: Vec<String>,
    /// Whether the system's loader starts the program, and so can say whether its libraries are there.
    pub(crate) is_dynamic: bool,
    pub(crate) processor: Option<String>,
    pub(crate) layers: Vec<Layer>,
    /// The symbolic links that led to the layers' roots on the submitter's machine, each with its target.
    pub(crate) links: Vec<(String, String)>,
    pub(crate) variables: Vec<(String, String)>,
    pub(crate) memory: Option<u64>,
    pub(crate) cores: u32,
    pub(crate) id: BlobHash,
}

/// Files that are unpacked together. A script and its environment are two layers, since one changes far more often.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layer {
    /// The absolute paths of the files and directories that it brings.
    pub roots: Vec<String>,
    /// Compressed archives.
    pub packs: Vec<FileRef>,
    /// The disk that it takes when unpacked.
    pub bytes: u64,
}

impl Tool {
    pub fn files(&self) -> Vec<FileRef> {
        self.layers.iter().flat_map(|layer| layer.packs.iter().copied()).collect()
    }

    /// The kind of processor that it needs, as Rust names it, if any of its files is machine code.
    pub fn processor(&self) -> Option<&str> {
        self.processor.as_deref()
    }

    /// A hash of what decides its results: its name, its files' contents and the variables that it was given. Where the
    /// files lie, their times and the call's limits do not count.
    pub fn id(&self) -> BlobHash {
        self.id
    }

    pub fn cores(&self) -> u32 {
        self.cores
    }

    /// The bytes past which a call fails, if the submitter named any.
    pub fn memory(&self) -> Option<u64> {
        self.memory
    }
}
