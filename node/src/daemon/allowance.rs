//! How much of the machine the node may use.

use std::time::Duration;

use config::Settings;
use protocol::{Capacity, Event, Native};

use super::Host;
use crate::guest::{Reason, memory};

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
    pub native: Native,
}

impl From<&Settings> for Allowance {
    fn from(settings: &Settings) -> Self {
        let [memory, disk, bandwidth] =
            [settings.memory, settings.disk, settings.bandwidth].map(|cap| Some(cap?.as_u64()));
        let native = if settings.native { Native::Allowed } else { Native::NoConsent };
        Self { threads: settings.threads, own_threads: settings.threads, reason: None, memory, disk, bandwidth, native }
    }
}

impl Host {
    pub(super) fn allow(&mut self, allowance: Allowance) {
        self.network.meter.all.set(allowance.bandwidth);
        let is_over_budget = allowance.disk.is_some_and(|budget| self.store.bytes() > budget);
        if allowance.native == Native::NoConsent {
            self.steps.cancel_native();
        }
        self.allowance = allowance;
        self.share_disk(Duration::ZERO);
        self.apply_allowance();
        if is_over_budget {
            self.watch_room();
            let store = self.store.clone();
            self.handle.offload(move || store.clear_room(), |_, ()| {});
        }
    }

    pub(super) fn capacity(&self) -> Capacity {
        let paused = self.home.choices.lock().paused;
        let usable = |threads: usize| if paused { 0 } else { threads.try_into().unwrap_or(u32::MAX) };
        Capacity {
            threads: usable(self.allowance.threads),
            own_threads: usable(self.allowance.own_threads),
            is_lender: self.allowance.threads.max(self.allowance.own_threads) > 0,
            memory: self.allowance.memory.map_or(u64::MAX, memory::for_a_step),
            disk: self.allowance.disk,
            native: self.allowance.native,
        }
    }

    pub(super) fn apply_allowance(&mut self) {
        self.suspend_surplus();
        self.feed(Event::Capacity(self.capacity()));
    }
}
