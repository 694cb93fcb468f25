//! The functions on open files.

use std::rc::Rc;

use super::World;
use super::files::File;
use super::guest::{Call, Errno, Outcome};
use crate::sandbox::Stop;

/// The scratch directory, as the kernel finds it open.
const ROOT: usize = 3;
const MAX_OPEN: usize = 4096;
/// POSIX's `IOV_MAX`.
const MAX_BUFFERS: usize = 1024;

pub(super) const APPEND: usize = 1;
pub(super) const RIGHT_TO_READ: u64 = 1 << 1;
pub(super) const RIGHT_TO_WRITE: u64 = 1 << 6;
const ALL_RIGHTS: u64 = (1 << 30) - 1;

/// WASI's file types. A stream is of none, so that it is no terminal and its writer buffers in full.
const STREAM: u64 = 0;
pub(super) const DIRECTORY: u64 = 3;
pub(super) const REGULAR_FILE: u64 = 4;

#[derive(Clone)]
pub(super) struct OpenFile {
    pub file: Rc<File>,
    pub position: u64,
    pub rights: u64,
    pub appends: bool,
}

#[derive(Clone)]
pub(super) enum Descriptor {
    File(OpenFile),
    /// Its path, and where the last listing stopped: how many names it had given, and the last.
    Directory(String, (u64, String)),
    Printed,
    Complaint,
    Null,
}

impl Descriptor {
    pub fn reading(file: &Rc<File>) -> Self {
        Descriptor::File(OpenFile { file: file.clone(), position: 0, rights: RIGHT_TO_READ, appends: false })
    }

    pub fn directory(path: String) -> Self {
        Descriptor::Directory(path, Default::default())
    }

    /// The fields of WASI's `filestat`. Every time is zero.
    pub fn status(&self) -> [u64; 8] {
        let (inode, kind, size) = match self {
            Descriptor::File(open) => (open.file.inode, REGULAR_FILE, open.file.len() as u64),
            Descriptor::Directory(path, _) => (language::Value::string(path).portable_hash() | 1 << 62, DIRECTORY, 0),
            _ => (0, STREAM, 0),
        };
        [0, inode, kind, 1, size, 0, 0, 0]
    }
}

pub(super) fn standard(input: &Rc<File>) -> Vec<Option<Descriptor>> {
    [Descriptor::reading(input), Descriptor::Printed, Descriptor::Complaint, Descriptor::directory(String::new())]
        .map(Some)
        .into()
}

impl World {
    pub(super) fn descriptor(&mut self, number: usize) -> Outcome<&mut Descriptor> {
        Ok(self.descriptors.get_mut(number).and_then(Option::as_mut).ok_or(Errno::BadDescriptor)?)
    }

    /// Gives it the lowest free number.
    pub(super) fn open(&mut self, descriptor: Descriptor) -> Outcome<usize> {
        let number = self.descriptors.iter().position(Option::is_none).unwrap_or(self.descriptors.len());
        if number >= MAX_OPEN {
            return Err(Errno::TooManyOpen.into());
        }
        self.descriptors.resize(self.descriptors.len().max(number + 1), None);
        self.descriptors[number] = Some(descriptor);
        Ok(number)
    }
}

/// The descriptor in the first argument.
fn descriptor<'a>(call: &'a mut Call) -> Outcome<&'a mut Descriptor> {
    call.world.descriptor(call.word(0))
}

/// The file in the first argument, if it was opened with these `rights`.
fn file<'a>(call: &'a mut Call, rights: u64) -> Outcome<&'a mut OpenFile> {
    match descriptor(call)? {
        Descriptor::File(open) if open.rights & rights == rights => Ok(open),
        Descriptor::Directory(..) => Err(Errno::IsDirectory.into()),
        Descriptor::File(_) => Err(Errno::BadDescriptor.into()),
        _ => Err(Errno::NotSeekable.into()),
    }
}

/// For the functions that have nothing to do in memory.
pub(super) fn check(call: &mut Call) -> Outcome {
    descriptor(call).map(drop)
}

pub(super) fn close(call: &mut Call) -> Outcome {
    check(call)?;
    let number = call.word(0);
    call.world.descriptors[number] = None;
    Ok(())
}

pub(super) fn renumber(call: &mut Call) -> Outcome {
    let (from, to) = (call.word(0), call.word(1));
    check(call)?;
    call.world.descriptor(to)?;
    call.world.descriptors[to] = call.world.descriptors[from].take();
    Ok(())
}

pub(super) fn prestat_get(call: &mut Call) -> Outcome {
    if call.word(0) != ROOT {
        return Err(Errno::BadDescriptor.into());
    }
    // A directory, whose name has one byte.
    call.answer_record(1, &[1 << 32])
}

pub(super) fn prestat_dir_name(call: &mut Call) -> Outcome {
    if call.word(0) == ROOT && call.word(2) > 0 { call.answer(1, b"/") } else { Err(Errno::BadDescriptor.into()) }
}

pub(super) fn fdstat_get(call: &mut Call) -> Outcome {
    let fields = match descriptor(call)? {
        Descriptor::File(open) => {
            let rights = ALL_RIGHTS & !(RIGHT_TO_READ | RIGHT_TO_WRITE) | open.rights;
            [REGULAR_FILE | u64::from(open.appends) << 16, rights, 0]
        }
        Descriptor::Directory(..) => [DIRECTORY, ALL_RIGHTS, ALL_RIGHTS],
        _ => [STREAM, RIGHT_TO_READ | RIGHT_TO_WRITE, 0],
    };
    call.answer_record(1, &fields)
}

pub(super) fn set_flags(call: &mut Call) -> Outcome {
    let appends = call.word(1) & APPEND != 0;
    if let Descriptor::File(open) = descriptor(call)? {
        open.appends = appends;
    }
    Ok(())
}

pub(super) fn filestat_get(call: &mut Call) -> Outcome {
    let status = descriptor(call)?.status();
    call.answer_record(1, &status)
}

pub(super) fn set_size(call: &mut Call) -> Outcome {
    let size = call.long(1);
    call.moved += file(call, RIGHT_TO_WRITE)?.file.resize(size)?;
    Ok(())
}

pub(super) fn allocate(call: &mut Call) -> Outcome {
    let end = call.long(1).saturating_add(call.long(2));
    let file = &file(call, RIGHT_TO_WRITE)?.file;
    call.moved += file.resize(end.max(file.len() as u64))?;
    Ok(())
}

pub(super) fn tell(call: &mut Call) -> Outcome {
    let position = file(call, 0)?.position;
    call.answer_record(1, &[position])
}

pub(super) fn seek(call: &mut Call) -> Outcome {
    let (offset, whence) = (call.long(1) as i64, call.word(2));
    let open = file(call, 0)?;
    let base = [0, open.position, open.file.len() as u64].get(whence).copied().ok_or(Errno::Invalid)?;
    let position =
        base.checked_add_signed(offset).filter(|position| i64::try_from(*position).is_ok()).ok_or(Errno::Invalid)?;
    open.position = position;
    call.answer_record(3, &[position])
}

/// Hands each buffer of a read or a write to `transfer`, with the count of the bytes before it, until one is left short.
fn each_buffer(
    call: &mut Call,
    mut transfer: impl FnMut(&mut World, u64, &mut [u8]) -> Outcome<usize>,
) -> Outcome<u64> {
    if call.word(2) > MAX_BUFFERS {
        return Err(Errno::Invalid.into());
    }
    let mut total = 0;
    for number in 0..call.word(2) {
        let entry = call.word(1) + 8 * number;
        let (address, length) = (call.memory.number(entry, 4)? as usize, call.memory.number(entry + 4, 4)? as usize);
        let wanted = length.min(i32::MAX as usize - total);
        let count = transfer(call.world, total as u64, call.memory.at(address, wanted)?)?;
        total += count;
        call.moved += 8 + count;
        if count < length {
            break;
        }
    }
    call.answer_count(call.arguments.len() - 1, total).map(|()| total as u64)
}

fn read_at(call: &mut Call, position: u64) -> Outcome<u64> {
    let file = file(call, RIGHT_TO_READ)?.file.clone();
    each_buffer(call, |_, before, buffer| Ok(file.read(position.saturating_add(before), buffer)))
}

fn write_at(call: &mut Call, position: u64) -> Outcome<u64> {
    let (file, mut grown) = (file(call, RIGHT_TO_WRITE)?.file.clone(), 0);
    let count = each_buffer(call, |_, before, buffer| {
        grown += if buffer.is_empty() { 0 } else { file.write(position.saturating_add(before), buffer)? };
        Ok(buffer.len())
    });
    call.moved += grown;
    count
}

pub(super) fn pread(call: &mut Call) -> Outcome {
    read_at(call, call.long(3)).map(drop)
}

pub(super) fn pwrite(call: &mut Call) -> Outcome {
    write_at(call, call.long(3)).map(drop)
}

pub(super) fn read(call: &mut Call) -> Outcome {
    if let Descriptor::Null = descriptor(call)? {
        return call.answer_count(3, 0);
    }
    let position = file(call, RIGHT_TO_READ)?.position;
    file(call, 0)?.position = position + read_at(call, position)?;
    Ok(())
}

pub(super) fn write(call: &mut Call) -> Outcome {
    let sink: fn(&mut World, &[u8]) -> Outcome = match descriptor(call)? {
        Descriptor::File(open) => {
            let position = if open.appends { open.file.len() as u64 } else { open.position };
            file(call, 0)?.position = position + write_at(call, position)?;
            return Ok(());
        }
        Descriptor::Directory(..) => return Err(Errno::BadDescriptor.into()),
        Descriptor::Printed => print,
        Descriptor::Complaint => |world, bytes| {
            world.complain(bytes);
            Ok(())
        },
        Descriptor::Null => |_, _| Ok(()),
    };
    each_buffer(call, |world, _, buffer| sink(world, buffer).map(|()| buffer.len())).map(drop)
}

fn print(world: &mut World, bytes: &[u8]) -> Outcome {
    if (world.printed.len() + bytes.len()) as u64 > world.limits.printed_bytes {
        return Err(Stop::size_limit(world.limits.printed_bytes as usize, "printed output").into());
    }
    world.printed.extend_from_slice(bytes);
    Ok(())
}
