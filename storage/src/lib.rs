//! Brownian's buckets, seals and results on disk, and its Kademlia record store.
//!
//! A [`Store`] keeps these things in one directory:
//!
//! - `records/`, a sled database: the protocols' records, and a record for each blob, which Kademlia serves;
//! - `blobs/`, large blobs and the files attached to blobs, named by their hash, because sled never gives such space back;
//! - `downloads/`, what has arrived so far of those that are being fetched, and `scratch/`, what steps are writing;
//! - `results/`, a file for each result, which outlives a database that will not open;
//! - `copies/`, a directory for each result that is kept for another member.
//!
//! Changes are made in memory, so most calls never block, and [`Store::commit`] writes them as one atomic batch. A blob
//! lives while a job or a result holds it, or a [`Pin`] does, and its files live as long. Files that a later job may want stay
//! on as a cache, which gives way whenever their room is needed.

mod archive;
mod blobs;
mod copies;
mod database;
mod download;
pub mod format;
mod index;
mod kademlia;
mod recover;
mod room;
mod store;
pub mod sync;
#[cfg(test)]
mod tests;

use std::io;
use std::path::{Path, PathBuf};

pub use blobs::{MAX_INLINE, Pin};
pub use copies::NewCopy;
pub use download::Download;
pub use kademlia::{BucketRecord, result_key};
use model::BlobHash;
pub use store::{Durability, Store};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("jobs' data would pass the {0} bytes that the `disk` setting allows")]
    OverBudget(u64),
    #[error("blob {0:?} is not stored here")]
    Missing(BlobHash),
    #[error("blob {0:?} was damaged on disk, and has been dropped")]
    Damaged(BlobHash),
    #[error("{} was written by a newer version of brownian; upgrade, or use another data directory", .0.display())]
    Newer(PathBuf),
    #[error("{} is damaged", .0.display())]
    Unreadable(PathBuf),
}

impl Error {
    /// Whether deleting something would help.
    pub fn is_lack_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        match self {
            Self::File { cause, .. } => matches!(cause.kind(), StorageFull | QuotaExceeded),
            other => matches!(other, Self::OverBudget(_)),
        }
    }

    fn at(path: &Path) -> impl Fn(io::Error) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause }
    }
}
