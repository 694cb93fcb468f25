//! Readings of the machine: load, power, input, memory and the time of day.

use std::time::{Duration, Instant};

use starship_battery::{Manager, State};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tracing::warn;

use super::load::Load;
use super::platform::Input;
use super::policy::Reading;

/// Asking a battery can take its firmware tens of milliseconds.
const POWER_PERIOD: Duration = Duration::from_secs(5);
/// Above this share of a core, the node is taken to be working.
const AT_WORK: f64 = 0.1;

pub struct Sensors {
    system: System,
    load: Load,
    /// The time of the last reading, and the processor time that the node had used by then.
    last: (Instant, Duration),
    power: (Instant, bool),
    input: Input,
}

impl Sensors {
    pub fn new() -> Option<Self> {
        let mut system = system()?;
        let last = (Instant::now(), own_time(&mut system)?);
        Some(Self { system, load: Load::new()?, last, power: (last.0, is_on_battery()), input: Input::default() })
    }

    pub fn read(&mut self) -> Option<Reading> {
        let (cores, all) = self.load.read()?;
        let (now, used) = (Instant::now(), own_time(&mut self.system)?);
        let (then, used_then) = std::mem::replace(&mut self.last, (now, used));
        let own = used.saturating_sub(used_then).div_duration_f64(now - then);
        if now - self.power.0 >= POWER_PERIOD {
            self.power = (now, is_on_battery());
        }
        let since_input = self.input.rest(own > AT_WORK);
        Some(Reading { cores, load: (all - own).max(0.0), on_battery: self.power.1, since_input })
    }
}

pub(super) fn system() -> Option<System> {
    static WARNED: std::sync::Once = std::sync::Once::new();
    System::new().inspect_err(|error| WARNED.call_once(|| warn!("cannot measure this machine: {error}"))).ok()
}

pub(super) fn own_process(system: &mut System, what: ProcessRefreshKind) -> Option<&Process> {
    let pid = Pid::from_u32(std::process::id());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, what.without_tasks());
    system.process(pid)
}

fn own_time(system: &mut System) -> Option<Duration> {
    let process = own_process(system, ProcessRefreshKind::nothing().with_cpu())?;
    Some(Duration::from_millis(process.accumulated_cpu_time()) + sandbox::cpu_time())
}

/// The processor time that the node has used.
pub struct CpuClock(Option<System>);

impl Default for CpuClock {
    fn default() -> Self {
        Self(system())
    }
}

impl CpuClock {
    pub fn read(&mut self) -> Option<Duration> {
        own_time(self.0.as_mut()?)
    }
}

/// A machine with no battery is on mains. The batteries of mice and headsets are not listed.
fn is_on_battery() -> bool {
    let batteries = Manager::new().and_then(|manager| manager.batteries());
    batteries.into_iter().flatten().flatten().any(|battery| battery.state() == State::Discharging)
}

/// The machine's memory, or its container's share if that is less.
pub fn total_memory() -> u64 {
    let Some(mut system) = system() else { return 0 };
    system.refresh_memory();
    system.cgroup_limits().map_or(system.total_memory(), |limits| limits.total_memory.min(system.total_memory()))
}

/// Minutes since Monday began, in local time.
pub fn minute_of_week() -> u16 {
    let now = jiff::ZonedDateTime::now();
    (now.weekday().to_monday_zero_offset() as u16 * 24 + now.hour() as u16) * 60 + now.minute() as u16
}
