//! The real files behind a kernel's large ones. A C library reads and writes a kilobyte at a time, so each has a buffer.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

const BUFFER_BYTES: usize = 64 << 10;
/// A kernel may open more files than the system lets this process open.
const MOST_OPEN: usize = 32;

pub(super) struct Buffered {
    file: File,
    /// The file's bytes from `start` on.
    buffer: Vec<u8>,
    start: u64,
    /// Whether the buffer is still to be written.
    is_dirty: bool,
}

impl Buffered {
    fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.is_dirty) {
            self.file.seek(SeekFrom::Start(self.start))?;
            self.file.write_all(&self.buffer)?;
        }
        Ok(())
    }

    fn empty_at(&mut self, position: u64) -> io::Result<()> {
        self.flush()?;
        self.buffer.clear();
        self.start = position;
        Ok(())
    }

    /// Fills `bytes`, which must end within the file's `length`.
    pub fn read(&mut self, position: u64, bytes: &mut [u8], length: u64) -> io::Result<()> {
        if position < self.start || position + bytes.len() as u64 > self.start + self.buffer.len() as u64 {
            self.empty_at(position)?;
            self.file.seek(SeekFrom::Start(position))?;
            if bytes.len() >= BUFFER_BYTES {
                return self.file.read_exact(bytes);
            }
            self.buffer.resize((length - position).min(BUFFER_BYTES as u64) as usize, 0);
            self.file.read_exact(&mut self.buffer)?;
        }
        bytes.copy_from_slice(&self.buffer[(position - self.start) as usize..][..bytes.len()]);
        Ok(())
    }

    pub fn write(&mut self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let follows = self.is_dirty && position == self.start + self.buffer.len() as u64;
        if !follows || self.buffer.len() + bytes.len() > BUFFER_BYTES {
            self.empty_at(position)?;
        }
        if bytes.len() >= BUFFER_BYTES {
            self.file.seek(SeekFrom::Start(position))?;
            return self.file.write_all(bytes);
        }
        self.buffer.extend_from_slice(bytes);
        self.is_dirty = true;
        Ok(())
    }

    pub fn set_len(&mut self, length: u64) -> io::Result<()> {
        self.empty_at(0)?;
        self.file.set_len(length)
    }
}

/// By the kernel's inode numbers, with the one used last at the end.
#[derive(Default)]
pub(super) struct OpenFiles(Vec<(u64, Buffered)>);

impl OpenFiles {
    pub fn get(&mut self, inode: u64, open: impl FnOnce() -> io::Result<File>) -> io::Result<&mut Buffered> {
        match self.0.iter().rposition(|(known, _)| *known == inode) {
            Some(place) => self.0[place..].rotate_left(1),
            None => {
                if self.0.len() >= MOST_OPEN {
                    self.0.remove(0).1.flush()?;
                }
                self.0.push((inode, Buffered { file: open()?, buffer: Vec::new(), start: 0, is_dirty: false }));
            }
        }
        Ok(&mut self.0.last_mut().expect("the file was just put last").1)
    }

    /// Closes a file whose contents are no longer wanted.
    pub fn discard(&mut self, inode: u64) {
        self.0.retain(|(known, _)| *known != inode);
    }

    pub fn close_all(&mut self) -> io::Result<()> {
        self.0.drain(..).try_for_each(|(_, mut file)| file.flush())
    }
}
