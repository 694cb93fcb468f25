//! The processor time that a step takes.

use std::time::{Duration, Instant};

use cpu_time::ThreadTime;
use parking_lot::Mutex;

/// The processor time of native commands that steps have been charged with so far.
static CHARGED: Mutex<Duration> = Mutex::new(Duration::ZERO);

/// Runs a step on this thread. Native commands are other processes, which are measured only as a whole, so a step that
/// runs them is charged all that they have used since such a step last ended. The machine's total is exact.
pub fn timed<T>(is_native: bool, step: impl FnOnce() -> T) -> (T, Duration) {
    let started = ThreadTime::try_now();
    let outcome = step();
    let mut used = started.and_then(|started| started.try_elapsed()).unwrap_or_default();
    if is_native {
        let mut charged = CHARGED.lock();
        let more = sandbox::cpu_time().saturating_sub(*charged);
        *charged += more;
        used += more;
    }
    (outcome, used)
}

/// Tells how much of a processor this thread gets, which is little while the machine's owner keeps them all busy.
pub struct Share {
    since: Instant,
    used: Option<ThreadTime>,
    read_at: Instant,
}

impl Share {
    /// Reading the thread's clock is a system call, and a shorter time says little.
    const PERIOD: Duration = Duration::from_millis(200);

    pub fn from_now() -> Self {
        Self { since: Instant::now(), used: ThreadTime::try_now().ok(), read_at: Instant::now() }
    }

    /// The percentage since the start, unless it was read a moment ago or cannot be.
    pub fn read(&mut self) -> Option<u8> {
        let now = Some(Instant::now()).filter(|&now| now >= self.read_at + Self::PERIOD)?;
        self.read_at = now;
        Some((100.0 * self.used?.try_elapsed().ok()?.div_duration_f64(now - self.since)).min(100.0) as u8)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thread_that_does_not_run_has_no_share() {
        let mut share = Share::from_now();
        std::thread::sleep(Share::PERIOD);
        assert!(share.read().is_some_and(|percent| percent < 20));
    }
}
