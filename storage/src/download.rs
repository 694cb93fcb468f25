//! A blob or file that arrives piece by piece. It goes straight to disk, and goes on from where it broke off, even after
//! a restart.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::ops::Range;
use std::path::PathBuf;

use bytes::Bytes;
use model::{BlobHash, FileRef};

use crate::blobs::{MAX_INLINE, read_exactly};
use crate::room::Reservation;
use crate::store::delete;
use crate::{Error, Pin, Store};

/// There must be only one for a hash at a time.
pub struct Download {
    store: Store,
    file: FileRef,
    written: u64,
    hasher: blake3::Hasher,
    sink: Sink,
    room: Option<Reservation>,
}

enum Sink {
    /// A blob that will live in its record.
    Memory(Vec<u8>),
    /// The file is opened at the first piece, so that thousands of downloads can wait their turn.
    Unopened,
    Disk(File),
}

impl Store {
    /// Reserves the room, and never blocks for long. `as_file` is false for a blob, which need not lie in a file.
    pub fn download(&self, file: FileRef, as_file: bool) -> Result<Download, Error> {
        let room = Some(self.reserve(file.size)?);
        let (sink, written) = match self.0.index.lock().broken_off.remove(&file.id) {
            None if !as_file && file.size <= MAX_INLINE => (Sink::Memory(Vec::new()), 0),
            written => (Sink::Unopened, written.filter(|&written| written < file.size).unwrap_or(0)),
        };
        Ok(Download { store: self.clone(), file, written, hasher: blake3::Hasher::new(), sink, room })
    }

    /// A range of a blob that is stored, or of one that has arrived that far. It is unchecked.
    pub fn read_piece(&self, hash: BlobHash, range: Range<u64>) -> Result<Bytes, Error> {
        // A download only ever moves into the store, so looking in this order cannot miss it.
        read_exactly(&self.download_path(&hash), range.clone()).or_else(|_| self.read_range(hash, range))
    }

    pub(crate) fn download_path(&self, hash: &BlobHash) -> PathBuf {
        self.0.downloads.join(hash.to_string())
    }

    pub(crate) fn recover_downloads(&self) -> Result<(), Error> {
        for entry in fs::read_dir(&self.0.downloads).map_err(Error::at(&self.0.downloads))?.flatten() {
            match (entry.file_name().to_string_lossy().parse(), entry.metadata()) {
                (Ok(hash), Ok(found)) => drop(self.0.index.lock().broken_off.insert(hash, found.len())),
                _ => delete(&entry.path()),
            }
        }
        Ok(())
    }
}

impl Download {
    /// The offset of the next piece.
    pub fn written(&self) -> u64 {
        self.written
    }

    /// Blocks while the bytes are written.
    pub fn append(&mut self, bytes: &[u8]) -> Result<(), Error> {
        let path = self.store.download_path(&self.file.id);
        if matches!(self.sink, Sink::Unopened) {
            self.store.clear_room();
            let opened = self.open();
            self.written = self.hasher.count();
            self.sink = Sink::Disk(opened.map_err(Error::at(&path))?);
        }
        match &mut self.sink {
            Sink::Memory(whole) => whole.extend(bytes),
            Sink::Disk(file) => file.write_all(bytes).map_err(Error::at(&path))?,
            Sink::Unopened => {}
        }
        self.hasher.update(bytes);
        self.written += bytes.len() as u64;
        Ok(())
    }

    /// Opens the file at the end of what an earlier download left, which is hashed again.
    fn open(&mut self) -> io::Result<File> {
        let path = self.store.download_path(&self.file.id);
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len(self.written)?;
        self.hasher.update_reader((&file).take(self.written))?;
        Ok(file)
    }

    /// Stores what has arrived, or returns `None` if that does not match the hash.
    pub fn finish(mut self) -> Result<Option<Pin>, Error> {
        let (sink, path) = (std::mem::replace(&mut self.sink, Sink::Unopened), self.store.download_path(&self.file.id));
        let is_right = BlobHash(self.hasher.finalize().into()) == self.file.id;
        self.written = 0;
        if let Sink::Memory(whole) = sink {
            self.room = None;
            return is_right.then(|| self.store.put_alone(self.file.id, &whole)).transpose();
        }
        // Windows does not rename an open file.
        drop(sink);
        let pin = is_right.then(|| self.store.adopt(&path, self.file)).transpose();
        delete(&path);
        pin
    }
}

impl Drop for Download {
    fn drop(&mut self) {
        if self.written > 0 && !matches!(self.sink, Sink::Memory(_)) {
            self.store.0.index.lock().broken_off.insert(self.file.id, self.written);
        }
    }
}
