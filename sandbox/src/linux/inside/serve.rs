//! The first process of a sandbox at work: it starts each call, holds it to its limits, and kills what it leaves.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Access, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, WaitOptions, WaitStatus};

use super::limits::MAX_TASKS;
use super::system_calls::{self, Program, signal_all};
use super::usage::{Disk, Processes, SharedObjects};
use super::{graft, root};
use crate::linux::wire::{self, LEASE, Reply, Request, Setup, Start, Usage};
use crate::linux::{WORK, scratch};
use crate::{Ending, Trouble};

/// No core fills fresh memory or files faster than this many bytes a second, which bounds how seldom they may be measured.
const FILL_RATE: f64 = 4e9;
const SHORTEST_GAP: Duration = Duration::from_millis(4);
const LONGEST_GAP: Duration = Duration::from_millis(100);
/// How long processes may go on working after the program has ended, as the `gzip` in `tee >(gzip > x)` must.
const GRACE: Duration = Duration::from_secs(2);

pub struct Server<'a> {
    socket: &'a UnixStream,
    setup: &'a Setup,
    path: CString,
    name: CString,
    /// The first is the one that makes the loader list libraries.
    variables: Vec<CString>,
    children: OwnedFd,
    shared_objects: SharedObjects,
}

impl<'a> Server<'a> {
    pub fn new(socket: &'a UnixStream, setup: &'a Setup, has_spares: bool) -> Result<Self, Trouble> {
        let tool = &setup.tool;
        let mut variables: std::collections::BTreeMap<_, _> = tool.variables.iter().cloned().collect();
        if has_spares {
            let own = variables.remove("LD_LIBRARY_PATH").map(|own| own + ":").unwrap_or_default();
            variables.insert("LD_LIBRARY_PATH".into(), own + graft::LIBRARIES);
        }
        let find = |name: &String| {
            find(name, variables.get("PATH").map_or("", String::as_str)).ok_or_else(|| {
                Trouble::Lacking(format!(
                    "`{name}` is neither in the job's environment nor among the system's programs"
                ))
            })
        };
        tool.interpreters.iter().try_for_each(|name| find(name).map(drop))?;
        let path = find(&tool.program)?;
        let text =
            |bytes: Vec<u8>| CString::new(bytes).map_err(|_| Trouble::Lacking("the job's tool is damaged".into()));
        let variables = variables.iter().map(|(name, value)| format!("{name}={value}"));
        let variables = ["LD_TRACE_LOADED_OBJECTS=1".into()].into_iter().chain(variables);
        Ok(Self {
            socket,
            setup,
            path: text(path.into_os_string().into_vec())?,
            name: text(tool.program.clone().into())?,
            variables: variables.map(|variable| text(variable.into())).collect::<Result<_, _>>()?,
            children: system_calls::child_signals()?,
            shared_objects: SharedObjects::open(),
        })
    }

    /// Returns when the socket closes.
    pub fn serve(&self) -> io::Result<()> {
        wire::send(self.socket, &Reply::Ready)?;
        loop {
            // Any other request is meant for a call that has just ended.
            let Request::Start(start) = wire::receive(self.socket)? else { continue };
            let began = Instant::now();
            let ended = match self.start(&start) {
                Ok(program) => {
                    Ok(Watch::new(self, start, program, began).until_ended().inspect_err(|_| _ = kill_all())?)
                }
                Err(error) if error.kind() == io::ErrorKind::ArgumentListTooLong => {
                    Ok((Ending::Crash("was given longer arguments than Linux allows".into()), Duration::ZERO))
                }
                Err(error) => Err(format!("`{}` cannot be started: {error}", self.setup.tool.program)),
            };
            kill_all()?;
            let is_spent = self.shared_objects.exist();
            wire::send(
                self.socket,
                &ended.map_or_else(Reply::Lacking, |(ending, elapsed)| Reply::Ended { ending, elapsed, is_spent }),
            )?;
        }
    }

    fn start(&self, start: &Start) -> io::Result<Pid> {
        let staged = |name: &str| [root::SCRATCH, scratch::STAGED, name].iter().collect::<PathBuf>();
        for (source, name) in &start.mounts {
            rustix::mount::mount_bind(staged(source), Path::new(WORK).join(name))?;
        }
        // Calls share the two pipes, and an earlier one may have made them non-blocking.
        rustix::fs::fcntl_setfl(io::stdout(), OFlags::empty())?;
        rustix::fs::fcntl_setfl(io::stderr(), OFlags::empty())?;
        let stdin = File::open(start.stdin.as_deref().map_or("/dev/null".into(), staged))?;
        let arguments = start.arguments.iter().map(|word| CString::new(&**word)).collect::<Result<Vec<_>, _>>()?;
        let mut program = Program {
            path: &self.path,
            arguments: [&self.name].into_iter().chain(&arguments).map(CString::as_c_str).collect(),
            variables: &self.variables[usize::from(!start.lists_libraries)..],
            stdin: stdin.as_fd(),
            low_priority: self.setup.low_priority,
        };
        match system_calls::spawn(&program) {
            // As in a shell, an executable text with no `#!` line is a shell script.
            Err(error) if error.raw_os_error() == Some(libc::ENOEXEC) && !self.setup.tool.interpreters.is_empty() => {
                program.path = c"/bin/sh";
                program.arguments.splice(..1, [c"sh", &self.path]);
                system_calls::spawn(&program)
            }
            outcome => outcome,
        }
    }
}

fn find(name: &str, search_path: &str) -> Option<PathBuf> {
    let mut places = search_path.split(':').map(|directory| Path::new(directory).join(name));
    places.find(|path| path.is_file() && rustix::fs::access(path, Access::EXEC_OK).is_ok())
}

/// The signal reaches all processes at once, so none can fork its way past it. Collecting them here, and not leaving
/// that to the end of the namespace, keeps their processor time on the node's account.
fn kill_all() -> io::Result<()> {
    while !reap(WaitOptions::NOHANG, |_, _| ())? {
        signal_all(libc::SIGKILL);
        reap(WaitOptions::empty(), |_, _| ())?;
    }
    Ok(())
}

/// Collects the children that have ended, and says whether none is left. Every orphan is a child of this process.
fn reap(options: WaitOptions, mut ended: impl FnMut(Pid, WaitStatus)) -> io::Result<bool> {
    loop {
        match rustix::process::wait(options | WaitOptions::from_bits_retain(libc::__WALL as u32)) {
            Ok(Some((child, status))) => ended(child, status),
            Ok(None) => return Ok(false),
            Err(Errno::CHILD) => return Ok(true),
            Err(error) => return Err(error.into()),
        }
    }
}

/// One running call.
struct Watch<'a> {
    server: &'a Server<'a>,
    start: Start,
    program: Pid,
    /// How the program ended, and after how long, while other processes are still there.
    ended: Option<(Ending, Duration)>,
    quiet_looks: u32,
    /// The time for which the call has run, as of `counted`.
    elapsed: Duration,
    counted: Instant,
    renewed: Instant,
    is_suspended: bool,
    next_look: Instant,
    memory: u64,
    disk: Disk,
}

impl<'a> Watch<'a> {
    fn new(server: &'a Server<'a>, start: Start, program: Pid, began: Instant) -> Self {
        Self {
            server,
            start,
            program,
            ended: None,
            quiet_looks: 0,
            elapsed: Duration::ZERO,
            counted: began,
            renewed: Instant::now(),
            is_suspended: false,
            next_look: Instant::now() + SHORTEST_GAP,
            memory: 0,
            disk: Disk::default(),
        }
    }

    fn until_ended(mut self) -> io::Result<(Ending, Duration)> {
        loop {
            let Server { socket, children, .. } = self.server;
            let gap = self.next_look.saturating_duration_since(Instant::now());
            let [has_request, has_signal] = wire::wait([socket.as_fd(), children.as_fd()], gap)?;
            let now = Instant::now();
            if !self.is_suspended {
                self.elapsed += now - self.counted;
            }
            self.counted = now;
            let mut ending = if has_signal { self.collect_children()? } else { None };
            if has_request && ending.is_none() {
                ending = self.obey(wire::receive(socket)?)?;
            }
            if now >= self.next_look && ending.is_none() {
                ending = self.look();
            }
            if let Some(ending) = ending {
                return Ok((ending, self.elapsed));
            }
        }
    }

    fn collect_children(&mut self) -> io::Result<Option<Ending>> {
        _ = rustix::io::read(&self.server.children, &mut [0; 128]);
        let are_all_gone = reap(WaitOptions::NOHANG, |child, status| {
            if child == self.program && self.ended.is_none() {
                self.ended = Some((ending(status), self.elapsed));
                self.next_look = self.counted;
            }
        })?;
        Ok(self.ended.take_if(|_| are_all_gone).map(|(ending, _)| ending))
    }

    fn obey(&mut self, request: Request) -> io::Result<Option<Ending>> {
        match request {
            Request::Renew { disk } => {
                (self.start.disk, self.renewed) = (disk, Instant::now());
                if std::mem::take(&mut self.is_suspended) {
                    signal_all(libc::SIGCONT);
                }
                wire::send(self.server.socket, &Reply::Using(Usage { memory: self.memory, disk: self.disk.bytes }))?;
                Ok(None)
            }
            Request::Stop(ending) => Ok(Some(ending)),
            Request::Start(_) => Err(io::Error::other("a call was started while another ran")),
        }
    }

    /// Returns an ending if the call must end now.
    fn look(&mut self) -> Option<Ending> {
        let began = Instant::now();
        if self.renewed.elapsed() > LEASE {
            // The signal is sent at every look, since a timer that the call has set could wake it.
            self.is_suspended = true;
            signal_all(libc::SIGSTOP);
        }
        let processes = Processes::list();
        if processes.tasks() > MAX_TASKS {
            return Some(Ending::Limit(format!("{MAX_TASKS} processes and threads")));
        }
        self.memory = processes.memory(self.start.memory / 2) + SharedObjects::unattached_memory();
        if self.memory > self.start.memory {
            return Some(Ending::OutOfMemory(self.start.memory));
        }
        if self.disk.look(&processes).is_err() {
            return Some(Ending::Limit("4096 bytes in a path".into()));
        }
        if self.disk.bytes > self.start.disk {
            return Some(Ending::OutOfDisk(self.start.disk));
        }

        let cores = f64::from(self.server.setup.tool.cores.max(1));
        let room = (self.start.memory - self.memory).min(self.start.disk - self.disk.bytes);
        let safe_for = Duration::from_secs_f64(room as f64 / FILL_RATE / cores);
        let mut gap = if self.disk.is_counting() { Duration::ZERO } else { safe_for.min(self.elapsed) };
        match (&self.ended, self.start.timeout) {
            _ if self.is_suspended => gap = LONGEST_GAP,
            (Some((ending, at)), _) => {
                self.quiet_looks = if processes.are_busy() { 0 } else { self.quiet_looks + 1 };
                if self.quiet_looks >= 3 || self.elapsed > *at + GRACE {
                    return Some(ending.clone());
                }
                gap = Duration::ZERO;
            }
            (None, Some(timeout)) if self.elapsed >= timeout => return Some(Ending::TimedOut),
            (None, Some(timeout)) => gap = gap.min(timeout - self.elapsed),
            (None, None) => {}
        }
        // Watching a call with many processes or files must not take a core of its own.
        self.next_look = Instant::now() + gap.max(began.elapsed() * 20).clamp(SHORTEST_GAP, LONGEST_GAP);
        None
    }
}

fn ending(status: WaitStatus) -> Ending {
    let Some(signal) = status.terminating_signal() else {
        return Ending::Exit(status.exit_status().unwrap_or(1) as u32);
    };
    let meaning = match signal {
        libc::SIGSEGV => " (segmentation fault)",
        libc::SIGABRT => " (aborted)",
        libc::SIGBUS => " (bus error)",
        libc::SIGFPE => " (arithmetic error)",
        libc::SIGILL => " (an instruction that this processor lacks)",
        libc::SIGSYS => " (a system call of another kind of processor)",
        _ => "",
    };
    Ending::Crash(format!("was killed by signal {signal}{meaning}"))
}
