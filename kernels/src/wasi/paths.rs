//! The functions on names in the scratch directory.

use language::Value;

use super::descriptors::{APPEND, DIRECTORY, Descriptor, OpenFile, REGULAR_FILE, RIGHT_TO_READ, RIGHT_TO_WRITE};
use super::files::{Node, resolve};
use super::guest::{Call, Errno, Outcome, record};

const CREATE: usize = 1;
const ONLY_DIRECTORY: usize = 2;
const EXCLUSIVE: usize = 4;
const TRUNCATE: usize = 8;

/// The path from the descriptor in the argument `directory`, by the string in the two arguments from `name` on.
fn path(call: &mut Call, directory: usize, name: usize) -> Outcome<String> {
    let (address, length) = (call.word(name), call.word(name + 1));
    let Descriptor::Directory(base, _) = call.world.descriptor(call.word(directory))? else {
        return Err(Errno::NotDirectory.into());
    };
    let relative = call.memory.at(address, length)?;
    call.moved += 4 * length;
    Ok(resolve(base, str::from_utf8(relative).map_err(|_| Errno::NotUtf8)?)?)
}

/// What a path opens for reading. The usual names of the standard streams work, unless a file has taken them.
fn look_up(call: &Call, path: &str) -> Result<Descriptor, Errno> {
    match (call.world.scratch.get(path), path) {
        (Ok(Node::File(file)), _) => Ok(Descriptor::reading(&file)),
        (Ok(Node::Directory), _) => Ok(Descriptor::directory(path.into())),
        (_, "dev/stdin") => Ok(Descriptor::reading(&call.world.input)),
        (_, "dev/stdout") => Ok(Descriptor::Printed),
        (_, "dev/stderr") => Ok(Descriptor::Complaint),
        (_, "dev/null") => Ok(Descriptor::Null),
        (Err(errno), _) => Err(errno),
    }
}

pub(super) fn open(call: &mut Call) -> Outcome {
    let (path, flags, rights) = (path(call, 0, 2)?, call.word(4), call.long(5) & (RIGHT_TO_READ | RIGHT_TO_WRITE));
    let mut descriptor = match look_up(call, &path) {
        Ok(_) if flags & CREATE != 0 && flags & EXCLUSIVE != 0 => return Err(Errno::Exists.into()),
        Err(Errno::NotFound) if flags & CREATE != 0 => {
            let file = call.world.scratch.stream(Value::string(""));
            file.resize(0)?;
            call.world.scratch.create(&path, Node::File(file.clone()))?;
            Descriptor::reading(&file)
        }
        found => found?,
    };
    match &mut descriptor {
        Descriptor::Directory(..) if flags & ONLY_DIRECTORY == 0 && rights & RIGHT_TO_WRITE != 0 => {
            return Err(Errno::IsDirectory.into());
        }
        Descriptor::Directory(..) => {}
        _ if flags & ONLY_DIRECTORY != 0 => return Err(Errno::NotDirectory.into()),
        Descriptor::File(open) => {
            if flags & TRUNCATE != 0 {
                open.file.resize(0)?;
            }
            *open = OpenFile { rights, appends: call.word(7) & APPEND != 0, ..open.clone() };
        }
        _ => {}
    }
    let number = call.world.open(descriptor)?;
    call.answer_count(8, number)
}

pub(super) fn filestat_get(call: &mut Call) -> Outcome {
    let path = path(call, 0, 2)?;
    call.answer_record(4, &look_up(call, &path)?.status())
}

/// Files have no times to set.
pub(super) fn set_times(call: &mut Call) -> Outcome {
    let path = path(call, 0, 2)?;
    Ok(look_up(call, &path).map(drop)?)
}

pub(super) fn create_directory(call: &mut Call) -> Outcome {
    let path = path(call, 0, 1)?;
    call.world.scratch.create(&path, Node::Directory)
}

pub(super) fn remove_directory(call: &mut Call) -> Outcome {
    let path = path(call, 0, 1)?;
    Ok(call.world.scratch.remove(&path, true)?)
}

pub(super) fn unlink_file(call: &mut Call) -> Outcome {
    let path = path(call, 0, 1)?;
    Ok(call.world.scratch.remove(&path, false)?)
}

pub(super) fn rename(call: &mut Call) -> Outcome {
    let (from, to) = (path(call, 0, 1)?, path(call, 3, 4)?);
    call.moved += call.world.scratch.rename(&from, &to)?;
    Ok(())
}

/// Lists names in order. A listing goes on after the last name that it gave in full, so that deleting skips none.
pub(super) fn readdir(call: &mut Call) -> Outcome {
    let (number, room, cookie) = (call.word(0), call.word(2), call.long(3));
    let Descriptor::Directory(path, mut stop) = call.world.descriptor(number)?.clone() else {
        return Err(Errno::NotDirectory.into());
    };
    let (after, skipped) = if stop.0 == cookie { (stop.1.clone(), 0) } else { (String::new(), cookie as usize) };
    let mut listing = Vec::new();
    let entries = call.world.scratch.entries(&path, &after).inspect(|_| call.moved += 16).skip(skipped);
    for (position, (name, node)) in entries.enumerate() {
        let next = cookie + position as u64 + 1;
        let (inode, kind) =
            if let Node::File(file) = node { (file.inode, REGULAR_FILE) } else { (u64::MAX, DIRECTORY) };
        listing.extend(record(&[next, inode, name.len() as u64 | kind << 32]).into_iter().chain(name.bytes()));
        if listing.len() > room {
            break;
        }
        stop = (next, name.into());
    }
    listing.truncate(room);
    *call.world.descriptor(number)? = Descriptor::Directory(path, stop);
    call.answer(1, &listing)?;
    call.answer_count(4, listing.len())
}
