//! One sandbox, from the caller's side.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use files::Files;
use rustix::fs::OFlags;

use super::scratch::{self, Scratch};
use super::site::{Account, Site};
use super::wire::{self, RENEWAL_PERIOD, Reply, Request, Setup, Start};
use super::{Poll, archive, cache, inside, size};
use crate::{Caller, Ending, Tool, Trouble};

/// A layer below this size is unpacked again after a restart, which costs less than waiting for the disk.
const KEPT_BYTES: u64 = 16 << 20;
/// What a pipe holds.
const PIPE_BYTES: usize = 64 << 10;

pub struct Session {
    pub tool: Tool,
    pub scratch: Scratch,
    /// Whether it must not serve another call.
    pub is_spent: bool,
    socket: UnixStream,
    /// Standard output and standard error, which all its calls share.
    pipes: [io::PipeReader; 2],
    buffer: Vec<u8>,
    launcher: Child,
    _layers: Vec<cache::Entry>,
}

impl Session {
    pub fn open(site: &Site, tool: &Tool, files: &Files, poll: Poll) -> Result<Self, Trouble> {
        let mut layers = Vec::new();
        for layer in &tool.layers {
            let entry = site.unpacked.get(&cache::key(&layer.packs), poll, |tree| {
                site.make_room(layer.bytes).map_err(io::Error::other)?;
                archive::unpack(layer, files, tree, poll).map(|()| layer.bytes)
            })?;
            if layer.bytes >= KEPT_BYTES {
                entry.keep()?;
            }
            layers.push(entry);
        }
        site.trim(u64::MAX);

        let scratch = Scratch::new(site)?;
        let setup = Setup {
            tool: tool.clone(),
            trees: layers.iter().map(|layer| layer.path.clone()).collect(),
            scratch: scratch.path.clone(),
            private: site.settings.private.iter().filter_map(|path| path.canonicalize().ok()).collect(),
            user: site.user()?,
            low_priority: site.settings.low_priority,
        };
        let ((socket, other_end), stdout, stderr) = (UnixStream::pair()?, io::pipe()?, io::pipe()?);
        let mut command = Command::new("/proc/self/exe");
        // In a group of its own, the launcher outlives a Ctrl-C for long enough to remove the scratch directory.
        command.arg0(inside::NAME).env_clear().process_group(0);
        command.stdin(OwnedFd::from(other_end)).stdout(stdout.1).stderr(stderr.1);
        let launcher = site.launch(command).inspect_err(|_| _ = scratch::remove(&scratch.path))?;
        let (pipes, buffer) = ([stdout.0, stderr.0], vec![0; PIPE_BYTES]);
        let mut session =
            Self { tool: tool.clone(), scratch, is_spent: false, socket, pipes, buffer, launcher, _layers: layers };
        session
            .pipes
            .iter()
            .try_for_each(|pipe| rustix::fs::fcntl_setfl(pipe, OFlags::NONBLOCK))
            .map_err(io::Error::from)?;
        wire::send(&session.socket, &setup)?;
        match wire::receive(&session.socket) {
            Ok(Reply::Ready) => session.scratch.note_mount_points()?,
            Ok(Reply::NoSandbox(why)) => return Err(Trouble::NoSandbox(super::advice::explain(&why))),
            Ok(Reply::Lacking(why)) => return Err(Trouble::Lacking(why)),
            _ => return Err(Trouble::NoSandbox(super::advice::explain("the sandbox was killed as it started"))),
        }
        Ok(session)
    }

    /// Runs one call until all its processes are gone. After an error, only dropping the session ends them.
    pub fn run(
        &mut self,
        start: Start,
        printed_bytes: u64,
        account: &mut Account,
        caller: &mut dyn Caller,
    ) -> Result<(Ending, Duration), Trouble> {
        let flood = || Ending::Limit(format!("{} of printed output", size(printed_bytes)));
        wire::send(&self.socket, &Request::Start(start))?;
        let (mut renewal, mut printed, mut is_flooded) = (Instant::now() + RENEWAL_PERIOD, 0, false);
        loop {
            let gap = renewal.saturating_duration_since(Instant::now());
            // The sandbox replies only when the writers are gone, and the pipes are polled after the socket, so what
            // is in them now is the last of the call's output.
            let [has_reply, ready @ ..] =
                wire::wait([self.socket.as_fd(), self.pipes[0].as_fd(), self.pipes[1].as_fd()], gap)?;
            let lost = |_| io::Error::other("the sandbox was killed, perhaps because the machine ran out of memory");
            let reply = has_reply.then(|| wire::receive(&self.socket)).transpose().map_err(lost)?;
            let is_over = matches!(reply, Some(Reply::Ended { .. }));
            for pipe in (0..2).filter(|&pipe| ready[pipe]) {
                self.drain(pipe, is_over, |bytes| {
                    let room = printed_bytes.saturating_sub(printed).min(bytes.len() as u64);
                    printed += bytes.len() as u64;
                    if pipe == 0 { caller.stdout() } else { caller.stderr() }.write_all(&bytes[..room as usize])
                })?;
            }
            match reply {
                Some(Reply::Ended { ending, elapsed, is_spent }) => {
                    self.is_spent = is_spent;
                    return Ok((if printed > printed_bytes { flood() } else { ending }, elapsed));
                }
                Some(Reply::Using(usage)) => account.record(usage),
                Some(Reply::Lacking(why)) => return Err(Trouble::Lacking(why)),
                _ => {}
            }
            if printed > printed_bytes && !std::mem::replace(&mut is_flooded, true) {
                wire::send(&self.socket, &Request::Stop(flood()))?;
            }
            if Instant::now() >= renewal {
                if !caller.may_go_on() {
                    return Err(Trouble::Abandoned);
                }
                wire::send(&self.socket, &Request::Renew { disk: account.disk_limit()? })?;
                renewal = Instant::now() + RENEWAL_PERIOD;
            }
        }
    }

    /// Reads a pipe once, or until it is empty.
    fn drain(&mut self, pipe: usize, wholly: bool, mut take: impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        loop {
            match self.pipes[pipe].read(&mut self.buffer) {
                Ok(count) if wholly && count > 0 => take(&self.buffer[..count])?,
                Ok(count) => return take(&self.buffer[..count]),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        _ = self.socket.shutdown(Shutdown::Both);
        // A launcher that succeeds has removed the scratch directory.
        if !self.launcher.wait().is_ok_and(|status| status.success()) {
            _ = scratch::remove(&self.scratch.path);
        }
    }
}
