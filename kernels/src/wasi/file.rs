//! A kernel's file: as it was given until it is changed, and then in memory if it is small and on disk if not.

use std::cell::{Cell, RefCell};
use std::io;
use std::rc::Rc;

use files::Files;
use language::value::{Data, INLINE_BYTES};
use tempfile::TempPath;

use super::disk::{Buffered, OpenFiles};
use crate::account::Stop;

/// What the files of one call share.
pub(super) struct Space {
    files: Files,
    open: RefCell<OpenFiles>,
    last_inode: Cell<u64>,
    /// The most bytes in files that were made or changed.
    limit: u64,
    pub memory_bytes: Cell<u64>,
    pub disk_bytes: Cell<u64>,
    /// The bytes of standard output and error among those, which have limits of their own.
    stream_bytes: Cell<u64>,
}

impl Space {
    pub fn new(files: &Files, limit: u64) -> Rc<Self> {
        let (last_inode, memory_bytes, disk_bytes, stream_bytes, open) = Default::default();
        Rc::new(Space { files: files.clone(), open, last_inode, limit, memory_bytes, disk_bytes, stream_bytes })
    }

    pub fn new_inode(&self) -> u64 {
        self.last_inode.update(|inode| inode + 1);
        self.last_inode.get()
    }
}

enum Body {
    Given(Data),
    Memory(Vec<u8>),
    /// With its length.
    Disk(TempPath, u64),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Use {
    File,
    Stream,
    /// A stream that the program gets as a String, so that the disk would be a detour.
    Text,
}

pub(super) struct File {
    space: Rc<Space>,
    pub inode: u64,
    used_as: Use,
    body: RefCell<Body>,
}

impl File {
    pub fn given(space: &Rc<Space>, data: Data) -> Rc<Self> {
        Self::new(space, Use::File, Body::Given(data))
    }

    pub fn empty(space: &Rc<Space>, used_as: Use) -> Rc<Self> {
        Self::new(space, used_as, Body::Memory(Vec::new()))
    }

    fn new(space: &Rc<Space>, used_as: Use, body: Body) -> Rc<Self> {
        Rc::new(File { space: space.clone(), inode: space.new_inode(), used_as, body: body.into() })
    }

    pub fn len(&self) -> u64 {
        match &*self.body.borrow() {
            Body::Given(data) => data.len(),
            Body::Memory(bytes) => bytes.len() as u64,
            Body::Disk(_, length) => *length,
        }
    }

    pub fn is_changed(&self) -> bool {
        !matches!(*self.body.borrow(), Body::Given(_))
    }

    fn on_disk(&self, path: &TempPath, act: impl FnOnce(&mut Buffered) -> io::Result<()>) -> io::Result<()> {
        let open = || std::fs::File::options().read(true).write(true).open(path);
        act(self.space.open.borrow_mut().get(self.inode, open)?)
    }

    /// Fills `buffer` as far as the file goes, and gives that count.
    pub fn read(&self, position: u64, buffer: &mut [u8]) -> Result<usize, Stop> {
        let length = self.len();
        let count = length.saturating_sub(position).min(buffer.len() as u64) as usize;
        let buffer = &mut buffer[..count];
        match &*self.body.borrow() {
            _ if count == 0 => {}
            Body::Memory(bytes) => buffer.copy_from_slice(&bytes[position as usize..][..count]),
            Body::Disk(path, _) => self.on_disk(path, |file| file.read(position, buffer, length))?,
            Body::Given(data) => match data.inline() {
                Ok(bytes) => buffer.copy_from_slice(&bytes[position as usize..][..count]),
                Err(stored) => {
                    let open = || stored.files.open(&stored.reference);
                    self.space.open.borrow_mut().get(self.inode, open)?.read(position, buffer, length)?;
                }
            },
        }
        Ok(count)
    }

    /// Adds what `body` takes up to the space's counts, or with `u64::wrapping_sub` takes it off.
    fn count(&self, body: &Body, change: fn(u64, u64) -> u64) {
        let (counter, bytes) = match body {
            Body::Given(_) => return,
            Body::Memory(bytes) => (&self.space.memory_bytes, bytes.len() as u64),
            Body::Disk(_, length) => (&self.space.disk_bytes, *length),
        };
        counter.update(|total| change(total, bytes));
        if self.used_as != Use::File {
            self.space.stream_bytes.update(|total| change(total, bytes));
        }
    }

    /// Makes the file the kernel's own, with this length, and gives how many bytes that added. On disk, the bytes past
    /// the old end are left for the caller to write.
    fn reshape(&self, length: u64) -> Result<u64, Stop> {
        let Space { limit, memory_bytes, disk_bytes, stream_bytes, .. } = &*self.space;
        let before = if self.is_changed() { self.len() } else { 0 };
        let in_files = memory_bytes.get() + disk_bytes.get() - stream_bytes.get();
        if self.used_as == Use::File && length > limit - (in_files - before) {
            return Err(Stop::too_much_output(*limit, "written files"));
        }
        let body = &mut *self.body.borrow_mut();
        let is_small = length <= INLINE_BYTES as u64 || self.used_as == Use::Text;
        let moved = match body {
            Body::Given(data) if is_small => Some(Body::Memory(data.read_at(0, length)?)),
            Body::Given(data) => Some(self.spill(io::Read::take(data.reader()?, length))?),
            Body::Memory(bytes) if !is_small => Some(self.spill(&bytes[..])?),
            _ => None,
        };
        self.count(body, u64::wrapping_sub);
        if let Some(moved) = moved {
            self.space.open.borrow_mut().discard(self.inode);
            *body = moved;
        }
        match body {
            Body::Memory(bytes) => {
                bytes.resize(length as usize, 0);
                bytes.shrink_to(2 * bytes.len());
            }
            Body::Disk(_, known) => *known = length,
            Body::Given(_) => {}
        }
        self.count(body, u64::wrapping_add);
        Ok(length.saturating_sub(before))
    }

    fn spill(&self, mut contents: impl io::Read) -> io::Result<Body> {
        let mut file = self.space.files.scratch_file()?;
        let length = io::copy(&mut contents, file.as_file_mut())?;
        Ok(Body::Disk(file.into_temp_path(), length))
    }

    /// Gives how many bytes that added.
    pub fn resize(&self, length: u64) -> Result<u64, Stop> {
        let grown = self.reshape(length)?;
        if let Body::Disk(path, _) = &*self.body.borrow() {
            self.on_disk(path, |file| file.set_len(length))?;
        }
        Ok(grown)
    }

    /// Gives how many bytes the file grew by.
    pub fn write(&self, position: u64, bytes: &[u8]) -> Result<u64, Stop> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let grown = self.reshape(position.saturating_add(bytes.len() as u64).max(self.len()))?;
        match &mut *self.body.borrow_mut() {
            Body::Memory(all) => all[position as usize..][..bytes.len()].copy_from_slice(bytes),
            Body::Disk(path, _) => self.on_disk(path, |file| file.write(position, bytes))?,
            Body::Given(_) => {}
        }
        Ok(grown)
    }

    /// Takes the first `most` bytes out of the file, as Bytes that are stored if they are many.
    pub fn finish(&self, most: u64) -> Result<Data, Stop> {
        if self.len() > most {
            self.resize(most)?;
        }
        let (files, body) = (&self.space.files, self.body.replace(Body::Given(Data::default())));
        self.count(&body, u64::wrapping_sub);
        self.space.open.borrow_mut().close_all()?;
        Ok(match body {
            Body::Memory(mut bytes) => {
                bytes.shrink_to_fit();
                bytes.into()
            }
            Body::Given(data) => Data::read(data.reader()?, files)?,
            Body::Disk(path, length) if length <= INLINE_BYTES as u64 => std::fs::read(path)?.into(),
            Body::Disk(mut path, _) => {
                let stored = files.adopt(&path)?;
                path.disable_cleanup(true);
                Data::of_stored(stored, files)?
            }
        })
    }
}

impl Drop for File {
    fn drop(&mut self) {
        self.space.open.borrow_mut().discard(self.inode);
        self.count(&self.body.borrow(), u64::wrapping_sub);
    }
}
