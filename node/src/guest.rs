//! Keeps a node from being felt by the owner of its machine.
//!
//! One thread reads the [`sensors`], asks the [`policy`] how many threads the node may use, and tells the daemon. It
//! also follows the settings file. Worker threads lower their own priority and watch the node's [`memory`] themselves.

mod load;
pub mod memory;
mod native;
mod platform;
mod policy;
mod sensors;
pub mod settings;

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io, thread};

use config::{ByteSize, Dirs, Settings};
use parking_lot::Mutex;
use tracing::{info, warn};

pub use self::platform::{WATCH_SEATS, lower_priority};
use self::policy::Policy;
pub use self::policy::Reason;
use self::sensors::Sensors;
pub use self::sensors::{CpuClock, total_memory};
use crate::daemon::{Allowance, Handle};

/// Just above the least time over which the platforms report load.
const SENSING_PERIOD: Duration = Duration::from_millis(220);
/// For a node that follows only its settings and the clock.
const RESTING_PERIOD: Duration = Duration::from_secs(1);
const DEFAULT_DISK: ByteSize = ByteSize::gb(20);

/// The options of `brownian node` that stand for live settings. Each holds until its setting is changed.
#[derive(Clone, Copy, Default)]
pub struct Flags {
    pub threads: Option<usize>,
    pub always: bool,
    pub native: bool,
}

pub struct Guest {
    dirs: Dirs,
    state: Mutex<State>,
}

struct State {
    file: Settings,
    flags: Flags,
    policy: Policy,
    native: native::Readiness,
    default_memory: u64,
    node: Option<Handle>,
    told: Option<Allowance>,
}

impl State {
    fn settings(&self) -> Settings {
        let threads = self.flags.threads.unwrap_or(self.file.threads);
        let (always, native) = (self.flags.always || self.file.always, self.flags.native || self.file.native);
        Settings { threads, always, native, ..self.file.clone() }
    }

    fn steer(&mut self) {
        let settings = self.settings();
        let (threads, reason) = match self.policy.threads(&settings, sensors::minute_of_week) {
            Ok(threads) => (threads, None),
            Err(reason) => (0, Some(reason)),
        };
        let memory = Some(settings.memory.map_or(self.default_memory, |cap| cap.as_u64()));
        let disk = Some(settings.disk.unwrap_or(DEFAULT_DISK).as_u64());
        let native = self.native.of(settings.native);
        let allowance = Allowance { threads, reason, native, memory, disk, ..Allowance::from(&settings) };
        if let Some(node) = self.node.as_ref().filter(|_| self.told.as_ref() != Some(&allowance)) {
            match &allowance.reason {
                Some(reason) => info!("lending no threads: {}", reason.text),
                None => info!("lending {threads} of {} threads", settings.threads),
            }
            node.allow(self.told.insert(allowance).clone());
        }
    }
}

/// The bytes that the `memory` setting stands for until it is set.
pub fn default_memory() -> u64 {
    (total_memory() / 2).max(config::MIN_MEMORY.as_u64())
}

impl Guest {
    pub fn new(dirs: Dirs, file: Settings, flags: Flags) -> Arc<Self> {
        let default_memory = default_memory();
        let state = State {
            file,
            flags,
            policy: Policy::default(),
            native: <_>::default(),
            default_memory,
            node: None,
            told: None,
        };
        Arc::new(Self { dirs, state: state.into() })
    }

    /// Steers `node` for as long as this guest exists.
    pub fn steer(self: &Arc<Self>, node: Handle) -> io::Result<()> {
        let mut state = self.state.lock();
        state.node = Some(node);
        state.steer();
        let guest = Arc::downgrade(self);
        thread::Builder::new().name("guest".into()).spawn(move || watch(&guest)).map(drop)
    }

    /// Applies the settings file, in which the keys `changed` were just set. Returns the keys that flags still
    /// override, with their values.
    pub fn reload(&self, changed: &[String]) -> Result<Vec<(String, String)>, config::Error> {
        let mut state = self.state.lock();
        let file = Settings::load(&self.dirs)?;
        let is_named = |key: &str| changed.iter().any(|changed| changed == key);
        if is_named("threads") || file.threads != state.file.threads {
            state.flags.threads = None;
        }
        if is_named("always") || file.always != state.file.always {
            state.flags.always = false;
        }
        if is_named("native") || file.native != state.file.native {
            state.flags.native = false;
        }
        state.file = file;
        state.steer();
        let threads = state.flags.threads.map(|threads| ("threads".into(), threads.to_string()));
        let switches = [("always", state.flags.always), ("native", state.flags.native)];
        Ok(threads
            .into_iter()
            .chain(switches.into_iter().filter(|(_, is_on)| *is_on).map(|(key, _)| (key.into(), "true".into())))
            .collect())
    }

    /// What `doctor` says about native commands.
    pub fn examine_sandbox(&self) -> crate::control::Finding {
        let has_consent = self.state.lock().settings().native;
        native::finding(has_consent)
    }

    fn file_stamp(&self) -> Option<(SystemTime, u64)> {
        let metadata = fs::metadata(&self.dirs.settings_file).ok()?;
        Some((metadata.modified().ok()?, metadata.len()))
    }
}

fn watch(guest: &Weak<Guest>) {
    let started = Instant::now();
    let (mut sensors, mut seen, mut applied) = (None::<Sensors>, None, None);
    while let Some(guest) = guest.upgrade() {
        // An editor empties the file before it writes it, and an empty file would lift every cap.
        let stamp = guest.file_stamp();
        if std::mem::replace(&mut seen, stamp) == stamp
            && std::mem::replace(&mut applied, stamp) != stamp
            && let Err(error) = guest.reload(&[])
        {
            warn!("the settings stay as they were: {error}");
        }
        let settings = guest.state.lock().settings();
        let is_sensing = !settings.always && settings.threads > 0;
        let reading = sensors.as_mut().and_then(Sensors::read);
        sensors = is_sensing.then(|| sensors.take().or_else(Sensors::new)).flatten();

        let mut state = guest.state.lock();
        match reading {
            Some(reading) => state.policy.observe(started.elapsed(), reading, &settings),
            None => state.policy = Policy::default(),
        }
        state.steer();
        drop(state);
        thread::sleep(if is_sensing { SENSING_PERIOD } else { RESTING_PERIOD });
    }
}
