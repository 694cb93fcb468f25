//! How much of the machine the node may use.

use config::Settings;
use protocol::{Capacity, Event};

use super::Host;
use crate::guest::Reason;

/// Set from the settings at the start, and through [`Handle::allow`](super::Handle::allow) at any time.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Allowance {
    /// Worker threads for anybody's jobs. Steps beyond that are suspended where they stand.
    pub threads: usize,
    /// Worker threads for the jobs that this node submitted, if that is more.
    pub own_threads: usize,
    /// Why `threads` is lower than the settings say.
    pub reason: Option<Reason>,
    /// Bytes, for the whole node.
    pub memory: Option<u64>,
    pub disk: Option<u64>,
    /// Bytes a second, sent and received together.
    pub bandwidth: Option<u64>,
}

impl From<&Settings> for Allowance {
    fn from(settings: &Settings) -> Self {
        let [memory, disk, bandwidth] =
            [settings.memory, settings.disk, settings.bandwidth].map(|cap| Some(cap?.as_u64()));
        Self { threads: settings.threads, own_threads: settings.threads, reason: None, memory, disk, bandwidth }
    }
}

impl Host {
    pub(super) fn allow(&mut self, allowance: Allowance) {
        self.store.set_budget(allowance.disk);
        self.network.meter.all.set(allowance.bandwidth);
        if allowance.disk.is_some_and(|budget| self.store.bytes() > budget) {
            self.feed(Event::DiskLow);
        }
        self.allowance = allowance;
        self.apply_allowance();
    }

    pub(super) fn capacity(&self) -> Capacity {
        let paused = self.home.choices.lock().paused;
        let usable = |threads: usize| if paused { 0 } else { threads.try_into().unwrap_or(u32::MAX) };
        Capacity { threads: usable(self.allowance.threads), own_threads: usable(self.allowance.own_threads) }
    }

    pub(super) fn apply_allowance(&mut self) {
        self.suspend_surplus();
        self.feed(Event::Capacity(self.capacity()));
    }
}
