//! The two processes that a sandbox has of its own.
//!
//! The launcher stays outside. It starts the other in new namespaces, maps its user, waits for it and removes the
//! scratch directory. The other is process 1 of the sandbox: it builds the `root` directory, takes on the `limits`
//! that commands inherit, and `serve`s calls until its socket closes. The kernel then kills all that is left.

mod graft;
mod limits;
mod root;
mod serve;
mod system_calls;
mod usage;

use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::{fs, process};

use rustix::process::{DumpableBehavior, Gid, Pid, Signal, Uid, WaitOptions};

use super::wire::{self, Reply, Setup};
use super::{Doing, scratch};
use crate::Trouble;

/// The name under which this executable is a launcher.
pub const NAME: &str = "brownian-sandbox";
/// The user and group that a command sees itself as. Since it is not root, a command starts with no capabilities.
const USER: u32 = 1000;

/// Never returns in a process that was started to be a sandbox. `main` must call it before it starts any thread.
pub fn serve_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        process::exit(i32::from(launch().is_err()));
    }
}

fn launch() -> io::Result<()> {
    system_calls::forget_inheritance()?;
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::stdio::dup2_stdin(fs::File::open("/dev/null")?)?;
    let setup: Setup = wire::receive(&socket)?;
    let outcome = start_first_process(&socket, &setup).or_else(|error| refuse(&socket, &error));
    outcome.and(scratch::remove(&setup.scratch))
}

fn start_first_process(socket: &UnixStream, setup: &Setup) -> io::Result<()> {
    if setup.user.is_some() {
        rustix::thread::set_thread_groups(&[])?;
        // A command that opens /dev/stdout needs the right to open the pipe.
        std::os::unix::fs::fchown(io::stdout(), setup.user, setup.user)?;
        std::os::unix::fs::fchown(io::stderr(), setup.user, setup.user)?;
    }
    // When the machine runs out of memory, the kernel should kill a command before anything of the owner's.
    fs::write("/proc/self/oom_score_adj", "1000").doing("write", "oom_score_adj")?;
    let (mut wait_for_user, mut user_is_mapped) = io::pipe()?;
    let Some(child) = system_calls::fork_into_namespaces().doing("make", "namespaces")? else {
        drop(user_is_mapped);
        let outcome = wait_for_user.read_exact(&mut [0]).and_then(|()| first_process(socket, setup));
        process::exit(i32::from(outcome.is_err()));
    };
    map_user(child, setup.user)?;
    user_is_mapped.write_all(&[0])?;
    rustix::process::waitpid(Some(child), WaitOptions::empty())?;
    Ok(())
}

fn map_user(child: Pid, user: Option<u32>) -> io::Result<()> {
    let write = |name: &str, text: &str| fs::write(format!("/proc/{child}/{name}"), text).doing("write", name);
    write("uid_map", &format!("{USER} {} 1", user.unwrap_or(rustix::process::geteuid().as_raw())))?;
    write("setgroups", "deny")?;
    write("gid_map", &format!("{USER} {} 1", user.unwrap_or(rustix::process::getegid().as_raw())))
}

fn first_process(socket: &UnixStream, setup: &Setup) -> io::Result<()> {
    let prepare = || {
        rustix::process::setpgid(None, None).map_err(io::Error::from)?;
        // Root opens its own directories before it becomes a user who could not reach them.
        let sources = root::Sources::open(setup)?;
        become_user()?;
        root::build(sources, setup)?;
        limits::confine_namespaces()?;
        root::protect(false)?;
        let has_spares = graft::apply(&setup.tool)
            .map_err(|error| Trouble::Lacking(format!("the job's files cannot be put in place: {error}")))?;
        root::protect(true)?;
        limits::confine_process()?;
        serve::Server::new(socket, setup, has_spares)
    };
    match prepare() {
        Ok(server) => server.serve(),
        Err(Trouble::Io(error)) => refuse(socket, &error),
        Err(other) => wire::send(socket, &Reply::Lacking(other.to_string())),
    }
}

fn become_user() -> io::Result<()> {
    let (user, group) = (Uid::from_raw(USER), Gid::from_raw(USER));
    rustix::thread::set_thread_res_gid(group, group, group).doing("become", "the sandbox's group")?;
    rustix::thread::set_thread_res_uid(user, user, user).doing("become", "the sandbox's user")?;
    // Commands run as the same user, and must not be able to trace this process or open its files.
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

fn refuse(socket: &UnixStream, error: &io::Error) -> io::Result<()> {
    wire::send(socket, &Reply::NoSandbox(error.to_string()))
}
