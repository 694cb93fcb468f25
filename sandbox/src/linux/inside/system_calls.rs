//! The system calls that no safe library offers. All of them run in a process that has a single thread.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::{fs, io, mem, ptr};

use rustix::net::{AddressFamily, SocketType};
use rustix::process::Pid;

fn checked(result: impl Into<i64>) -> io::Result<i32> {
    match result.into() {
        -1 => Err(io::Error::last_os_error()),
        value => Ok(value as i32),
    }
}

/// Closes the files that the owner's shell left open, and stops ignoring the signals that it ignored.
pub fn forget_inheritance() -> io::Result<()> {
    let open = fs::read_dir("/proc/self/fd")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    for file in open.filter(|&file| file > 2).collect::<Vec<c_int>>() {
        // SAFETY: nothing in this process has opened a file yet, so nothing owns this one.
        unsafe { libc::close(file) };
    }
    for signal in 1..=libc::SIGRTMAX() {
        // SAFETY: no handler is installed. The call fails, harmlessly, for the signals that cannot be changed.
        unsafe { libc::signal(signal, libc::SIG_DFL) };
    }
    // The launcher must outlive a caller that has died, or whose service is stopping, to remove the scratch directory.
    block(&[libc::SIGPIPE, libc::SIGTERM, libc::SIGHUP, libc::SIGINT, libc::SIGCHLD]).map(drop)
}

/// Blocks exactly these signals.
fn block(signals: &[c_int]) -> io::Result<libc::sigset_t> {
    // SAFETY: the set is plain data, and is initialised before it is used.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        checked(libc::sigprocmask(libc::SIG_SETMASK, &set, ptr::null_mut()))?;
        Ok(set)
    }
}

/// A file that can be read whenever a child has ended. Process 1 ignores every other signal.
pub fn child_signals() -> io::Result<OwnedFd> {
    let set = block(&[libc::SIGCHLD])?;
    // SAFETY: the set is valid, and the new file has no other owner.
    unsafe { Ok(OwnedFd::from_raw_fd(checked(libc::signalfd(-1, &set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?)) }
}

/// As `fork`, it returns twice: with the child's id in the parent, and with `None` in the child.
pub fn fork_into_namespaces() -> io::Result<Option<Pid>> {
    let namespaces = libc::CLONE_NEWUSER
        | libc::CLONE_NEWNS
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS
        | libc::CLONE_NEWCGROUP;
    let (flags, none) = ((namespaces | libc::SIGCHLD) as usize, 0usize);
    // SAFETY: the child gets a copy of the memory, in which no lock is held since there is no other thread.
    checked(unsafe { libc::syscall(libc::SYS_clone, flags, none, none, none, none) }).map(Pid::from_raw)
}

pub fn raise_loopback() -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
    // SAFETY: the request is plain data, and is the type that this `ioctl` takes.
    unsafe {
        let mut request: libc::ifreq = mem::zeroed();
        request.ifr_name[..2].copy_from_slice(&b"lo".map(|letter| letter as c_char));
        request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
        checked(libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request)).map(drop)
    }
}

/// Whether two processes have the very same memory, as a parent and its child do between `vfork` and `exec`.
pub fn share_memory(one: u64, other: u64) -> bool {
    const KCMP_VM: usize = 1;
    // SAFETY: the call takes only numbers.
    unsafe { libc::syscall(libc::SYS_kcmp, one as usize, other as usize, KCMP_VM, 0usize, 0usize) == 0 }
}

/// Sends a signal to every process of the sandbox but this one, and says whether there was any.
pub fn signal_all(signal: c_int) -> bool {
    assert!(rustix::process::getpid().is_init(), "only in the sandbox does -1 mean the call's processes");
    // SAFETY: the call takes only numbers.
    unsafe { libc::kill(-1, signal) == 0 }
}

pub struct Program<'a> {
    pub path: &'a CStr,
    pub arguments: Vec<&'a CStr>,
    pub variables: &'a [CString],
    pub stdin: BorrowedFd<'a>,
    pub low_priority: bool,
}

struct Child<'a> {
    program: &'a Program<'a>,
    arguments: Vec<*const c_char>,
    variables: Vec<*const c_char>,
    error: Option<io::Error>,
}

/// Starts a program without copying this process's page tables. The standard library can do that only for a child
/// that needs no priority of its own.
pub fn spawn(program: &Program) -> io::Result<Pid> {
    let mut child = Child {
        program,
        arguments: program.arguments.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(),
        variables: program.variables.iter().map(|text| text.as_ptr()).chain([ptr::null()]).collect(),
        error: None,
    };
    let mut stack = [mem::MaybeUninit::<u128>::uninit(); 2048];
    let flags = libc::CLONE_VM | libc::CLONE_VFORK | libc::SIGCHLD;
    // SAFETY: this process waits until the child has called `exec` or exited, so the child alone uses `child` and
    // `stack`. No signal has a handler that could run in the child.
    let id = unsafe { libc::clone(run_child, stack.as_mut_ptr_range().end.cast(), flags, (&raw mut child).cast()) };
    let id = Pid::from_raw(checked(id)?).ok_or(io::ErrorKind::Other)?;
    child.error.map_or(Ok(id), Err)
}

extern "C" fn run_child(child: *mut c_void) -> c_int {
    // SAFETY: `spawn` passes its `Child`, and does not touch it meanwhile.
    let child = unsafe { &mut *child.cast::<Child>() };
    child.error = become_program(child).err();
    127
}

fn become_program(child: &Child) -> io::Result<()> {
    const IOPRIO_WHO_PROCESS: usize = 1;
    const IOPRIO_IDLE: usize = 3 << 13;
    let Program { path, stdin, low_priority, .. } = *child.program;
    rustix::process::setpgid(None, None)?;
    rustix::stdio::dup2_stdin(stdin)?;
    block(&[])?;
    if low_priority {
        rustix::process::setpriority_process(None, 19)?;
        // SAFETY: the parameters are plain data, for which zero is valid.
        unsafe {
            checked(libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0usize, IOPRIO_IDLE))?;
            checked(libc::sched_setscheduler(0, libc::SCHED_IDLE, &mem::zeroed()))?;
        }
    }
    // SAFETY: both arrays end in a null pointer, and their strings outlive the call.
    checked(unsafe { libc::execve(path.as_ptr(), child.arguments.as_ptr(), child.variables.as_ptr()) }).map(drop)
}
