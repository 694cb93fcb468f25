//! A file that a call reads where it lies.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, SystemTime};

use files::Files;
use language::Value;
use language::value::{Data, StoredFile};
use model::{BlobHash, FileRef};
use serde::{Deserialize, Serialize};

/// A file, with the hash and the time that it had when it was first read.
#[derive(Clone, Serialize, Deserialize)]
pub struct Input {
    path: OsString,
    file: FileRef,
    modified: Option<Duration>,
}

fn modified(metadata: &fs::Metadata) -> Option<Duration> {
    metadata.modified().ok()?.duration_since(SystemTime::UNIX_EPOCH).ok()
}

impl Input {
    /// Hashes the file. A pipe, or `-` for standard input, can be read only once, and so is copied to `scratch`.
    pub fn of_path(path: &Path, scratch: &Path) -> io::Result<Self> {
        let (is_stdin, copies) = (path == "-", Files::at(scratch.join("pipes")));
        let metadata = if is_stdin { None } else { Some(fs::metadata(path)?) };
        // The time is taken first, so that a change while the file is hashed shows later.
        if let Some(metadata) = metadata.filter(fs::Metadata::is_file) {
            return Ok(Self { path: path.into(), modified: modified(&metadata), file: files::identify(path)? });
        }
        let file = if is_stdin { copies.import_from(io::stdin()) } else { copies.import_from(File::open(path)?) }?;
        let path = copies.path(&file);
        Ok(Self { modified: modified(&fs::metadata(&path)?), path: path.into(), file })
    }

    pub fn id(&self) -> BlobHash {
        self.file.id
    }

    pub fn size(&self) -> u64 {
        self.file.size
    }

    /// A result is kept under the hashes of its inputs, so it must not come from other bytes.
    pub(super) fn check(&self) -> Result<(), String> {
        let metadata = fs::metadata(&self.path).map_err(|cause| self.unreadable(cause))?;
        if (metadata.len(), modified(&metadata)) == (self.file.size, self.modified) {
            return Ok(());
        }
        // Its time may have changed alone.
        match files::identify(Path::new(&self.path)).map_err(|cause| self.unreadable(cause))? {
            file if file == self.file => Ok(()),
            _ => Err(format!("{} has changed since the command started", self.path.display())),
        }
    }

    /// Its contents. A large file is not read, but referred to.
    pub(super) fn data(&self) -> Result<Data, String> {
        let data = Data::of_stored(self.file, &Files::single(&self.path)).map_err(|cause| self.unreadable(cause));
        self.check().and(data)
    }

    /// A reference to the file, however small. That is for a call alone: a molecule must hold few bytes itself.
    pub(super) fn data_on_disk(&self) -> Result<Data, String> {
        let file = Value::File(Rc::new(StoredFile { reference: self.file, files: Files::single(&self.path) }));
        self.check().map(|()| Data::of(&file).unwrap_or_default())
    }

    /// Its contents, of which `files` gets a copy if they are large.
    pub(super) fn data_in(&self, files: &Files) -> Result<Data, String> {
        let data = self.data()?;
        let Err(stored) = data.inline() else { return Ok(data) };
        let copied = files.share_from(&stored.files, &self.file).and_then(|()| Data::of_stored(self.file, files));
        copied.map_err(|cause| format!("cannot copy {} for the node: {cause}", self.path.display()))
    }

    fn unreadable(&self, cause: io::Error) -> String {
        format!("cannot read {}: {cause}", self.path.display())
    }
}
