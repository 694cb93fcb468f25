//! All that a guest does differently from one platform to the next: priority, a thread's memory, and input.

#[cfg(target_os = "linux")]
mod gnome;
#[cfg(target_os = "linux")]
mod logind;
#[cfg(target_os = "linux")]
mod wayland;
#[cfg(target_os = "linux")]
mod x11;

use std::time::{Duration, Instant};

use thread_priority::ThreadPriority;
use tracing::{debug, warn};

/// A desktop may start after the node does.
const RETRY_PERIOD: Duration = Duration::from_secs(30);

/// The variable that tells a system service to watch the machine's seats, since it has no desktop of its own.
pub const WATCH_SEATS: &str = "BROWNIAN_WATCH_SEATS";

/// Gives the calling thread only the processor time that nothing else wants. Linux then serves its reads and writes
/// in the idle class too.
pub fn lower_priority() {
    #[cfg(target_os = "linux")]
    let lowered = {
        use thread_priority::{NormalThreadSchedulePolicy, ThreadSchedulePolicy};
        let (thread, policy) = (thread_priority::thread_native_id(), NormalThreadSchedulePolicy::Idle);
        let policy = ThreadSchedulePolicy::Normal(policy);
        match thread_priority::set_thread_priority_and_policy(thread, ThreadPriority::Min, policy) {
            // The policy is set by then. What is refused is the return to niceness 0 under `nice`.
            Err(thread_priority::Error::OS(code)) if code == rustix::io::Errno::ACCESS.raw_os_error() => Ok(()),
            outcome => outcome,
        }
    };
    #[cfg(not(target_os = "linux"))]
    let lowered = thread_priority::set_current_thread_priority(ThreadPriority::Min);
    if let Err(error) = lowered {
        warn!("cannot lower a worker's priority: {error}");
    }
}

/// The bytes of fresh memory that the calling thread has ever written to, going by its page faults.
#[cfg(target_os = "linux")]
pub fn memory_touched_by_thread() -> Option<u64> {
    let stat = std::fs::read_to_string("/proc/thread-self/stat").ok()?;
    let minor_faults: u64 = stat.rsplit_once(')')?.1.split_whitespace().nth(7)?.parse().ok()?;
    Some(minor_faults * rustix::param::page_size() as u64)
}

#[cfg(not(target_os = "linux"))]
pub fn memory_touched_by_thread() -> Option<u64> {
    None
}

/// How long keyboard and mouse have rested, given whether the node is at work. `None` once the desktop is gone.
type Desktop = Box<dyn FnMut(bool) -> Option<Duration>>;

#[cfg(target_os = "linux")]
fn find_desktop() -> Option<Desktop> {
    if std::env::var_os(WATCH_SEATS).is_some() {
        return logind::connect();
    }
    // Under Wayland, the X server hears only of the input that goes to its own windows.
    let is_wayland = std::env::var_os("WAYLAND_DISPLAY").is_some();
    if is_wayland { wayland::connect().or_else(gnome::connect) } else { x11::connect() }
}

/// A desktop that is asked by starting a process. A node with no work to give up asks seldom.
#[cfg(target_os = "linux")]
fn polled(ask: fn() -> Option<Duration>) -> Option<Desktop> {
    const PERIOD_AT_WORK: Duration = Duration::from_millis(600);
    const PERIOD_AT_REST: Duration = Duration::from_secs(10);
    let (mut rest, mut asked) = (ask()?, Instant::now());
    Some(Box::new(move |is_at_work| {
        if asked.elapsed() >= if is_at_work { PERIOD_AT_WORK } else { PERIOD_AT_REST } {
            (rest, asked) = (ask()?, Instant::now());
        }
        Some(rest)
    }))
}

#[cfg(not(target_os = "linux"))]
fn find_desktop() -> Option<Desktop> {
    Some(Box::new(|_| system_idle_time::get_idle_time().ok()))
}

#[derive(Default)]
pub struct Input {
    desktop: Option<Desktop>,
    sought: Option<Instant>,
}

impl Input {
    pub fn rest(&mut self, is_at_work: bool) -> Option<Duration> {
        if self.desktop.is_none() && self.sought.is_none_or(|sought| sought.elapsed() >= RETRY_PERIOD) {
            (self.desktop, self.sought) = (find_desktop(), Some(Instant::now()));
            debug!("a desktop reports input: {}", self.desktop.is_some());
        }
        let rest = self.desktop.as_mut()?(is_at_work);
        self.desktop.take_if(|_| rest.is_none());
        rest
    }
}
