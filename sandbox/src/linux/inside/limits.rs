//! What the kernel refuses to a command, beyond what lies outside its namespaces.

use std::collections::BTreeMap;
use std::{fs, io};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::SeccompCmpOp::{MaskedEq, Ne};
use seccompiler::{BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCondition, SeccompFilter, SeccompRule};

use super::system_calls;
use crate::linux::Doing;

/// The processes and threads that a call may have at once.
pub const MAX_TASKS: u64 = 1024;
const MAX_OPEN_FILES: u64 = 4096;

/// Must run while `/proc` can still be written.
pub fn confine_namespaces() -> io::Result<()> {
    system_calls::raise_loopback().doing("raise", "the loopback interface")?;
    rustix::system::sethostname(b"sandbox")?;
    // Each of these belongs to the sandbox's own namespaces, and a kernel may be built without it.
    for (setting, value) in [
        ("user/max_user_namespaces", "0"),
        // Watches are also charged to the owner, whose editor needs them.
        ("user/max_inotify_instances", "8"),
        ("user/max_inotify_watches", "1024"),
        // A closed connection would keep its port from the next call.
        ("net/ipv4/tcp_max_tw_buckets", "0"),
    ] {
        _ = fs::write(format!("/proc/sys/{setting}"), value);
    }
    Ok(())
}

/// Sets the limits that every command inherits from this process.
pub fn confine_process() -> io::Result<()> {
    for (resource, most) in [
        // Before Linux 5.14 this limit also counts the owner's tasks. It holds a fork bomb until it is seen and killed.
        (Resource::Nproc, MAX_TASKS + tasks_of_machine()?),
        (Resource::Nofile, MAX_OPEN_FILES),
        // A limit of 1, unlike 0, also keeps the kernel from piping a core to the system's crash reporter.
        (Resource::Core, 1),
        (Resource::Nice, 0),
        (Resource::Rtprio, 0),
        (Resource::Msgqueue, 0),
    ] {
        let most = Some(most.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    filter_system_calls().map_err(|error| io::Error::other(format!("cannot install a seccomp filter: {error}")))
}

fn tasks_of_machine() -> io::Result<u64> {
    let load = fs::read_to_string("/proc/loadavg")?;
    Ok(load.split(['/', ' ']).nth(4).and_then(|count| count.parse().ok()).unwrap_or(0))
}

/// Each call is refused with the error that makes programs do without it.
fn filter_system_calls() -> Result<(), seccompiler::Error> {
    let argument = |index, test, value: i32| SeccompCondition::new(index, SeccompCmpArgLen::Dword, test, value as u64);
    let new_user = || SeccompRule::new(vec![argument(0, MaskedEq(libc::CLONE_NEWUSER as u64), libc::CLONE_NEWUSER)?]);
    // Other families, such as a virtual machine's sockets to its host, are not confined by a network namespace.
    let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
    let other_family = families.into_iter().map(|family| argument(0, Ne, family)).collect::<Result<_, _>>()?;
    let always = |calls: &[libc::c_long]| calls.iter().map(|&call| (call, Vec::new())).collect::<Vec<_>>();

    let mut absent = always(&[
        // The filter cannot see the flags of `clone3`, or what a ring is asked to do.
        libc::SYS_clone3,
        libc::SYS_io_uring_setup,
        // The owner's keys and the kernel's log are in no namespace.
        libc::SYS_add_key,
        libc::SYS_request_key,
        libc::SYS_keyctl,
        libc::SYS_syslog,
        // Queues would outlive the call.
        libc::SYS_mq_open,
        libc::SYS_msgget,
        // Computations do not need these, and attacks on the kernel often do.
        libc::SYS_bpf,
        libc::SYS_perf_event_open,
        libc::SYS_userfaultfd,
    ]);
    absent.extend([
        (libc::SYS_clone, vec![new_user()?]),
        (libc::SYS_unshare, vec![new_user()?]),
        (libc::SYS_socket, vec![SeccompRule::new(other_family)?]),
        // A command could otherwise lower the limits of the process that watches it.
        (libc::SYS_prlimit64, vec![SeccompRule::new(vec![argument(0, Ne, 0)?])?]),
    ]);
    // One `fallocate` can fill a disk faster than any watch, and attributes would stay on the reused directories.
    let unsupported = always(&[libc::SYS_fallocate, libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr]);

    for (calls, error) in [(absent, libc::ENOSYS), (unsupported, libc::EOPNOTSUPP)] {
        // The x32 interface of x86-64 has the same calls under other numbers.
        const X32: libc::c_long = 0x4000_0000;
        let rules: BTreeMap<_, _> =
            calls.into_iter().flat_map(|(call, rules)| [(call | X32, rules.clone()), (call, rules)]).collect();
        let (refuse, processor) = (SeccompAction::Errno(error as u32), std::env::consts::ARCH.try_into()?);
        seccompiler::apply_filter(&BpfProgram::try_from(SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            refuse,
            processor,
        )?)?)?;
    }
    Ok(())
}
