//! The processor time that a step takes.

use std::time::Duration;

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
