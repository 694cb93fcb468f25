//! The control channel as a named pipe, which admits only the node's user and no other machine.
//!
//! All of a machine's users share one space of pipe names. So each start draws a new name, which nobody can take first,
//! and leaves it in the data directory. A killed node's name is free for anyone, so a client checks whose pipe it has
//! opened before it sends a byte.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;

use data_encoding::HEXLOWER;
use interprocess::os::windows::named_pipe::pipe_mode::Bytes;
use interprocess::os::windows::named_pipe::{DuplexPipeStream, PipeListener, PipeListenerOptions};
use interprocess::os::windows::security_descriptor::SecurityDescriptor;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System, UpdateKind};
use widestring::U16CString;

pub type Listener = PipeListener<Bytes, Bytes>;
pub type Stream = DuplexPipeStream<Bytes>;

/// The file that holds the bytes from which the pipe is named.
const NAME: &str = "control.pipe";
/// Buckets pass through the pipe, and its default buffers hold 512 bytes.
const BUFFER_BYTES: u32 = 64 << 10;

/// The caller must hold the data directory's lock, because a name that is there already is taken to be stale.
pub fn listen(data_dir: &Path) -> io::Result<Listener> {
    let [Some(user)] = users_of([std::process::id()])? else {
        return Err(io::Error::other("Windows does not say which user this is"));
    };
    // The user owns the pipe and has all access to it. The list inherits nothing, so nobody else has any.
    let access = U16CString::from_str(format!("O:{user}D:P(A;;GA;;;{user})")).map_err(io::Error::other)?;
    let name = config::private::random_key().map_err(io::Error::other)?;
    let listener = PipeListenerOptions::new()
        .path(pipe_path(&name))
        .security_descriptor(Some(SecurityDescriptor::deserialize(&access)?))
        .accept_remote(false)
        .input_buffer_size_hint(BUFFER_BYTES)
        .output_buffer_size_hint(BUFFER_BYTES)
        .create_duplex()?;
    config::private::create_dir(data_dir)
        .and_then(|()| config::private::write(&data_dir.join(NAME), &name))
        .map_err(io::Error::other)?;
    Ok(listener)
}

pub fn connect(data_dir: &Path) -> io::Result<Stream> {
    let stream = Stream::connect_by_path(pipe_path(&fs::read(data_dir.join(NAME))?))?;
    match users_of([std::process::id(), stream.server_process_id()?])? {
        [Some(client), Some(server)] if client == server => Ok(stream),
        _ => Err(io::Error::new(ErrorKind::PermissionDenied, "its pipe is not known to be this user's")),
    }
}

pub fn remove(data_dir: &Path) {
    // A name that stays behind leads to no pipe.
    drop(fs::remove_file(data_dir.join(NAME)));
}

fn pipe_path(name: &[u8]) -> String {
    format!(r"\\.\pipe\brownian-{}", HEXLOWER.encode(name))
}

/// The security identifier of each process's user, like `S-1-5-21-…`, where this process may know it.
fn users_of<const N: usize>(processes: [u32; N]) -> io::Result<[Option<String>; N]> {
    let (mut system, processes) = (System::new().map_err(io::Error::other)?, processes.map(Pid::from_u32));
    let only_users = ProcessRefreshKind::nothing().with_user(UpdateKind::Always);
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&processes), false, only_users);
    Ok(processes.map(|process| Some(system.process(process)?.user_id()?.to_string())))
}
