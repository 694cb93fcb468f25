//! The functions on names in the scratch directory.

use super::descriptors::{APPEND, Descriptor, Device, OpenFile, RIGHT_TO_READ, RIGHT_TO_WRITE};
use super::file::{File, Use};
use super::guest::{Call, Errno, Outcome, record};
use super::tree::{Node, Place};

const CREATE: usize = 1;
const ONLY_DIRECTORY: usize = 2;
const EXCLUSIVE: usize = 4;
const TRUNCATE: usize = 8;

/// The directory in the argument `directory`, and the path in the two arguments from `name` on.
fn path(call: &mut Call, directory: usize, name: usize) -> Outcome<(u64, String)> {
    let (address, length) = (call.word(name), call.word(name + 1));
    let Descriptor::Directory(base, _) = *call.world.descriptor(call.word(directory))? else {
        return Err(Errno::NotDirectory.into());
    };
    let path = call.memory.at(address, length)?;
    call.moved += 4 * length as u64;
    Ok((base, str::from_utf8(path).map_err(|_| Errno::NotUtf8)?.into()))
}

fn place(call: &mut Call, directory: usize, name: usize) -> Outcome<Place> {
    let (base, path) = path(call, directory, name)?;
    Ok(call.world.tree.place(base, &path)?)
}

/// What a path opens for reading. The usual names of devices work, unless a file has taken them.
fn look_up(call: &Call, base: u64, path: &str, to_create: bool) -> Result<Descriptor, Errno> {
    let tree = &call.world.tree;
    let found =
        tree.place(base, path).and_then(|place| if to_create { tree.occupant(&place) } else { tree.get(&place) });
    match found {
        Err(Errno::NotFound) if base == tree.root => {}
        found => return found.map(Descriptor::of),
    }
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    Ok(Descriptor::Device(match names[..] {
        ["dev", "stdin"] | ["dev", "fd", "0"] => return Ok(Descriptor::of(Node::File(call.world.input.clone()))),
        ["dev", "stdout"] | ["dev", "fd", "1"] => Device::Output,
        ["dev", "stderr"] | ["dev", "fd", "2"] => Device::Error,
        ["dev", "null"] => Device::Null,
        ["dev", "zero"] => Device::Zero,
        ["dev", "random" | "urandom"] => Device::Random,
        _ => return Err(Errno::NotFound),
    }))
}

/// What the path in the two arguments from `name` on leads to.
fn existing(call: &mut Call, name: usize) -> Outcome<Descriptor> {
    let (base, path) = path(call, 0, name)?;
    Ok(look_up(call, base, &path, false)?)
}

pub(super) fn open(call: &mut Call) -> Outcome {
    let ((base, path), flags) = (path(call, 0, 2)?, call.word(4));
    let (rights, appends) = (call.long(5) & (RIGHT_TO_READ | RIGHT_TO_WRITE), call.word(7) & APPEND != 0);
    let creates = flags & CREATE != 0;
    let mut descriptor = match look_up(call, base, &path, creates) {
        Ok(_) if creates && flags & EXCLUSIVE != 0 => return Err(Errno::Exists.into()),
        Err(Errno::NotFound) if creates => {
            let (place, file) = (call.world.tree.place(base, &path)?, File::empty(&call.world.space, Use::File));
            if place.must_be_directory || flags & ONLY_DIRECTORY != 0 {
                return Err(Errno::IsDirectory.into());
            }
            call.world.tree.create(place, Some(file.clone()))?;
            Descriptor::of(Node::File(file))
        }
        found => found?,
    };
    let writes = creates || flags & TRUNCATE != 0 || rights & RIGHT_TO_WRITE != 0;
    match &mut descriptor {
        Descriptor::Directory(..) if flags & ONLY_DIRECTORY == 0 && writes => return Err(Errno::IsDirectory.into()),
        Descriptor::Directory(..) => {}
        _ if flags & ONLY_DIRECTORY != 0 => return Err(Errno::NotDirectory.into()),
        Descriptor::File(open) => {
            if flags & TRUNCATE != 0 {
                open.file.resize(0)?;
            }
            // Tools written for glibc expect `ftell` to give the file's size after `fopen(path, "a")`.
            let position = if appends && rights == RIGHT_TO_WRITE { open.file.len() } else { 0 };
            *open = OpenFile { rights, appends, position, file: open.file.clone() };
        }
        Descriptor::Device(_) => {}
    }
    let number = call.world.open(descriptor)?;
    call.answer_count(8, number)
}

pub(super) fn filestat_get(call: &mut Call) -> Outcome {
    let status = existing(call, 2)?.status();
    call.answer_record(4, &status)
}

/// Files have no times to set.
pub(super) fn set_times(call: &mut Call) -> Outcome {
    existing(call, 2).map(drop)
}

/// Nothing is a link, and `realpath` learns from the error whether the name exists.
pub(super) fn readlink(call: &mut Call) -> Outcome {
    existing(call, 1).and(Err(Errno::Invalid.into()))
}

pub(super) fn create_directory(call: &mut Call) -> Outcome {
    let place = place(call, 0, 1)?;
    call.world.tree.create(place, None)
}

pub(super) fn remove_directory(call: &mut Call) -> Outcome {
    let place = place(call, 0, 1)?;
    Ok(call.world.tree.remove(&place, true)?)
}

pub(super) fn unlink_file(call: &mut Call) -> Outcome {
    let place = place(call, 0, 1)?;
    Ok(call.world.tree.remove(&place, false)?)
}

pub(super) fn rename(call: &mut Call) -> Outcome {
    let (from, to) = (place(call, 0, 1)?, place(call, 3, 4)?);
    call.moved += 64 * call.world.tree.rename(&from, to)? as u64;
    Ok(())
}

/// Lists names in order. A listing goes on after the last name that it gave in full, so that deleting skips none.
pub(super) fn readdir(call: &mut Call) -> Outcome {
    let (number, room, cookie) = (call.word(0), call.word(2), call.long(3));
    let Descriptor::Directory(directory, mut stop) = call.world.descriptor(number)?.clone() else {
        return Err(Errno::NotDirectory.into());
    };
    let (after, skipped) = if stop.0 == cookie { (stop.1.clone(), 0) } else { (String::new(), cookie as usize) };
    let mut listing = Vec::new();
    let entries = call.world.tree.entries(directory, &after).inspect(|_| call.moved += 16).skip(skipped);
    for (position, (name, node)) in entries.enumerate() {
        let (next, [_, inode, kind, ..]) = (cookie + position as u64 + 1, Descriptor::of(node).status());
        listing.extend(record(&[next, inode, name.len() as u64 | kind << 32]).into_iter().chain(name.bytes()));
        if listing.len() > room {
            break;
        }
        stop = (next, name.into());
    }
    listing.truncate(room);
    *call.world.descriptor(number)? = Descriptor::Directory(directory, stop);
    call.answer(1, &listing)?;
    call.answer_count(4, listing.len())
}
