//! One call, from its inputs to its outputs.

use std::cell::{Cell, RefCell};
use std::io::{self, Write};
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use files::Files;

use super::session::Session;
use super::site::{Account, Site};
use super::wire::{RENEWAL_PERIOD, Start};
use super::{Poll, SYSTEM_PATH, scratch};
use crate::{Call, Caller, Contents, Ending, Limits, Tool, Trouble};

/// For the small programs that test a sandbox.
const TRIAL_LIMITS: Limits =
    Limits { memory_bytes: 1 << 30, disk_bytes: 1 << 20, printed_bytes: 1 << 20, file_bytes: 0, files: 0 };

/// The most that one call may take, whatever its limit: nine tenths of the machine's memory.
static MACHINE_BYTES: LazyLock<u64> = LazyLock::new(|| {
    let machine = rustix::system::sysinfo();
    machine.totalram / 10 * 9 * u64::from(machine.mem_unit)
});

/// Runs a call, and returns how it ended and for how long it ran. `files` holds the tool's files.
pub fn run(tool: &Tool, files: &Files, call: &Call, caller: &mut dyn Caller) -> Result<(Ending, Duration), Trouble> {
    if let Some(fault) = find_fault(call) {
        return Ok((Ending::Crash(fault), Duration::ZERO));
    }
    let site = Site::get()?;
    let mut account = site.open_account(call.limits.disk_bytes, tool);
    let mut start = Start {
        arguments: call.arguments.to_vec(),
        timeout: call.timeout,
        memory: call.limits.memory_bytes.min(*MACHINE_BYTES),
        ..Start::default()
    };
    let mut session = polling(caller, |poll| {
        let mut session = site.take_idle(tool).map_or_else(|| open(site, tool, files, &mut account, poll), Ok)?;
        session.scratch.stage(site, call, &mut start, poll)?;
        Ok(session)
    })?;
    start.disk = account.disk_limit()?;
    let (mut ending, elapsed) = session.run(start, call.limits.printed_bytes, &mut account, caller)?;

    // The files of a call that has filled its disk would only fill it a second time.
    let is_full = matches!(&ending, Ending::OutOfDisk(_));
    let disk = account.disk_limit()?;
    let passed =
        session.scratch.collect(call.limits, if is_full { 0 } else { disk }, |name, path| caller.keep(name, path))?;
    if let (Ending::Exit(_), Some(passed)) = (&ending, passed) {
        ending = passed;
    }
    if !session.is_spent {
        site.put_idle(session);
    }
    match ending {
        Ending::OutOfDisk(bytes) if account.is_crowded => Err(Trouble::Lacking(format!(
            "a call needs more than the {} that is left of its `disk` setting",
            crate::size(bytes)
        ))),
        _ => Ok((ending, elapsed)),
    }
}

fn find_fault(call: &Call) -> Option<String> {
    if call.arguments.iter().any(|word| word.contains('\0')) {
        return Some("cannot take an argument that holds a zero byte".into());
    }
    let names: std::collections::HashSet<_> = call.files.iter().map(|(name, _)| scratch::tidy(name)).collect();
    let is_unfit = |name: &&String| {
        let is_under_file = name.match_indices('/').any(|(end, _)| names.contains(&name[..end]));
        is_under_file || !scratch::is_fit_name(name)
    };
    names
        .iter()
        .filter(is_unfit)
        .min()
        .map(|name| format!("cannot take a file named {name:?} in its working directory"))
}

/// Lets long work ask the caller whether to go on, without asking more often than a running call does.
fn polling<T>(caller: &mut dyn Caller, work: impl FnOnce(Poll) -> Result<T, Trouble>) -> Result<T, Trouble> {
    let (caller, asked, is_abandoned) = (RefCell::new(caller), Cell::new(Instant::now()), Cell::new(false));
    let poll = || {
        if asked.get().elapsed() >= RENEWAL_PERIOD {
            is_abandoned.set(is_abandoned.get() || !caller.borrow_mut().may_go_on());
            asked.set(Instant::now());
        }
        if is_abandoned.get() { Err(io::Error::other(Trouble::Abandoned)) } else { Ok(()) }
    };
    work(&poll).map_err(|trouble| match trouble {
        _ if is_abandoned.get() => Trouble::Abandoned,
        Trouble::Io(error) => error.downcast().unwrap_or_else(Trouble::Io),
        other => other,
    })
}

/// A program whose libraries are too old here would fail every call, so the loader is asked first.
fn open(site: &Site, tool: &Tool, files: &Files, account: &mut Account, poll: Poll) -> Result<Session, Trouble> {
    let mut session = Session::open(site, tool, files, poll)?;
    if tool.is_dynamic {
        let (disk, mut trial) = (account.disk_limit()?, Trial(Vec::new(), poll));
        let start = Start { lists_libraries: true, memory: TRIAL_LIMITS.memory_bytes, disk, ..Start::default() };
        session.run(start, TRIAL_LIMITS.printed_bytes, account, &mut trial)?;
        let is_lack = |line: &&str| line.contains("not found") && !line.contains("weak version");
        if let Some(lack) = String::from_utf8_lossy(&trial.0).lines().find(is_lack) {
            return Err(Trouble::Lacking(format!("this system's libraries do not suit the program: {}", lack.trim())));
        }
    }
    Ok(session)
}

/// Sets a tool up for its first call, and so finds out whether this machine can run it.
pub fn prepare(tool: &Tool, files: &Files, may_go_on: &dyn Fn() -> bool) -> Result<(), Trouble> {
    let site = Site::get()?;
    let poll = || if may_go_on() { Ok(()) } else { Err(io::ErrorKind::Other.into()) };
    let mut account = site.open_account(u64::MAX, tool);
    polling(&mut Trial(Vec::new(), &poll), |poll| open(site, tool, files, &mut account, poll))
        .map(|session| site.put_idle(session))
}

/// Runs a trivial command, and if that fails says why and what to do about it.
pub fn check() -> Result<(), String> {
    let tool = Tool { program: "true".into(), variables: vec![("PATH".into(), SYSTEM_PATH.into())], ..Tool::default() };
    let (stdin, timeout) = (Contents::Bytes(&[]), None);
    let call = Call { arguments: &[], stdin, files: Vec::new(), timeout, limits: TRIAL_LIMITS };
    let outcome = run(&tool, &Files::temporary(), &call, &mut Trial(Vec::new(), &|| Ok(())));
    drop(Site::get().map(|site| site.take_idle(&tool)));
    match outcome {
        Ok((Ending::Exit(0), _)) => Ok(()),
        Ok((ending, _)) => Err(format!("`true` fails in the sandbox: {ending:?}")),
        Err(Trouble::NoSandbox(why)) => Err(why),
        Err(other) => Err(other.to_string()),
    }
}

/// Gathers all that a trial prints.
struct Trial<'a>(Vec<u8>, Poll<'a>);

impl Caller for Trial<'_> {
    fn stdout(&mut self) -> &mut dyn Write {
        &mut self.0
    }

    fn stderr(&mut self) -> &mut dyn Write {
        &mut self.0
    }

    fn keep(&mut self, _: String, _: &Path) -> io::Result<()> {
        Ok(())
    }

    fn may_go_on(&mut self) -> bool {
        self.1().is_ok()
    }
}
