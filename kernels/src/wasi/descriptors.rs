//! The functions on open files.

use std::rc::Rc;

use super::World;
use super::file::File;
use super::guest::{Call, Errno, Outcome};
use super::tree::Node;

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
const DIRECTORY: u64 = 3;
const REGULAR_FILE: u64 = 4;

#[derive(Clone)]
pub(super) struct OpenFile {
    pub file: Rc<File>,
    pub position: u64,
    pub rights: u64,
    pub appends: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Device {
    Output,
    Error,
    Null,
    Zero,
    Random,
}

#[derive(Clone)]
pub(super) enum Descriptor {
    File(OpenFile),
    /// Its inode number, and where the last listing stopped: how many names it had given, and the last.
    Directory(u64, (u64, String)),
    Device(Device),
}

impl Descriptor {
    /// Opens it for reading.
    pub fn of(node: Node) -> Self {
        match node {
            Node::File(file) => Descriptor::File(OpenFile { file, position: 0, rights: RIGHT_TO_READ, appends: false }),
            Node::Directory(inode) => Descriptor::Directory(inode, Default::default()),
        }
    }

    /// The fields of WASI's `filestat`. Every time is zero.
    pub fn status(&self) -> [u64; 8] {
        match self {
            Descriptor::File(open) => [1, open.file.inode, REGULAR_FILE, 1, open.file.len(), 0, 0, 0],
            Descriptor::Directory(inode, _) => [1, *inode, DIRECTORY, 1, 0, 0, 0, 0],
            Descriptor::Device(device) => [2, 1 + *device as u64, STREAM, 1, 0, 0, 0, 0],
        }
    }
}

pub(super) fn standard(input: &Rc<File>, root: u64) -> Vec<Option<Descriptor>> {
    let [input, root] = [Node::File(input.clone()), Node::Directory(root)].map(Descriptor::of);
    [input, Descriptor::Device(Device::Output), Descriptor::Device(Device::Error), root].map(Some).into()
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

/// For the functions that have nothing to do here.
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
    if end > file.len() {
        call.moved += file.resize(end)?;
    }
    Ok(())
}

pub(super) fn tell(call: &mut Call) -> Outcome {
    let position = file(call, 0)?.position;
    call.answer_record(1, &[position])
}

pub(super) fn seek(call: &mut Call) -> Outcome {
    let (offset, whence) = (call.long(1) as i64, call.word(2));
    if let Descriptor::Device(Device::Null | Device::Zero | Device::Random) = descriptor(call)? {
        return call.answer_record(3, &[0]);
    }
    let open = file(call, 0)?;
    let base = [0, open.position, open.file.len()].get(whence).copied().ok_or(Errno::Invalid)?;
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
        call.moved += 8 + count as u64;
        if count < length {
            break;
        }
    }
    call.answer_count(call.arguments.len() - 1, total).map(|()| total as u64)
}

fn read_at(call: &mut Call, position: u64) -> Outcome<u64> {
    let file = file(call, RIGHT_TO_READ)?.file.clone();
    each_buffer(call, |_, before, buffer| Ok(file.read(position.saturating_add(before), buffer)?))
}

fn write_at(call: &mut Call, position: u64) -> Outcome<u64> {
    let (file, mut grown) = (file(call, RIGHT_TO_WRITE)?.file.clone(), 0);
    let count = each_buffer(call, |_, before, buffer| {
        grown += file.write(position.saturating_add(before), buffer)?;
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
    let source: fn(&mut World, &mut [u8]) = match descriptor(call)? {
        Descriptor::Device(Device::Null) => return call.answer_count(3, 0),
        Descriptor::Device(Device::Output | Device::Error) => return Err(Errno::BadDescriptor.into()),
        Descriptor::Device(Device::Zero) => |_, buffer| buffer.fill(0),
        Descriptor::Device(Device::Random) => World::fill_with_entropy,
        _ => {
            let position = file(call, RIGHT_TO_READ)?.position;
            file(call, 0)?.position = position + read_at(call, position)?;
            return Ok(());
        }
    };
    let fill = |world: &mut World, _, buffer: &mut [u8]| {
        source(world, buffer);
        Ok(buffer.len())
    };
    each_buffer(call, fill).map(drop)
}

pub(super) fn write(call: &mut Call) -> Outcome {
    let sink: fn(&mut World, &[u8]) -> Result<(), crate::account::Stop> = match descriptor(call)? {
        Descriptor::File(open) => {
            let position = if open.appends { open.file.len() } else { open.position };
            if let count @ 1.. = write_at(call, position)? {
                file(call, 0)?.position = position + count;
            }
            return Ok(());
        }
        Descriptor::Directory(..) => return Err(Errno::BadDescriptor.into()),
        Descriptor::Device(Device::Output) => World::print,
        Descriptor::Device(Device::Error) => World::log,
        Descriptor::Device(_) => |_, _| Ok(()),
    };
    each_buffer(call, |world, _, buffer| Ok(sink(world, buffer).map(|()| buffer.len())?)).map(drop)
}
