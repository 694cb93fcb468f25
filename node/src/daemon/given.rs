//! What this machine has given to jobs, across restarts.

use std::time::{Duration, Instant};

use tracing::warn;

use super::{Home, Host, unix_time};
use crate::control::Given;
use crate::guest::CpuClock;

/// A node that is killed forgets what it gave in this time.
const BETWEEN_SAVES: Duration = Duration::from_secs(10);

pub struct Account {
    /// The totals of earlier starts, and the processor time of this one.
    base: Given,
    clock: CpuClock,
    /// At the last sample: the node's processor time, its finished steps, and whether one was running.
    last: (Duration, u64, bool),
    saved: (Instant, Given),
}

impl Account {
    pub fn open(home: &Home) -> Result<Self, storage::Error> {
        let (mut base, mut clock) = (home.load_given()?, CpuClock::default());
        base.since.get_or_insert_with(unix_time);
        Ok(Self { last: (clock.read().unwrap_or_default(), 0, false), saved: (Instant::now(), base), base, clock })
    }
}

impl Host {
    pub(super) fn given(&self) -> Given {
        let base = self.account.base;
        let reactions = base.reactions.saturating_add(self.steps.reactions);
        Given { reactions, steps: base.steps + self.steps.finished, ..base }
    }

    /// Counts the node's processor time since the last call, if a step ran meanwhile. That takes in a step that is still
    /// under way, and leaves out one that is suspended.
    pub(super) fn count_time_given(&mut self) {
        let account = &mut self.account;
        let Some(used) = account.clock.read() else { return };
        let (finished, is_working) = (self.steps.finished, !self.steps.jobs_at_work().is_empty());
        let (used_before, finished_before, was_working) = account.last;
        account.last = (used.max(used_before), finished, is_working);
        if was_working || is_working || finished != finished_before {
            account.base.cpu_ms += used.saturating_sub(used_before).as_millis() as u64;
        }
        let (given, (saved_at, saved)) = (self.given(), self.account.saved);
        if given != saved && saved_at.elapsed() >= BETWEEN_SAVES && self.stop_by.is_none() {
            self.account.saved = (Instant::now(), given);
            let home = self.home.clone();
            self.handle.offload(
                move || home.save_given(&given),
                |host, saved| _ = saved.map_err(|error| host.on_disk_error(&error)),
            );
        }
    }

    pub(super) fn close_account(&mut self) {
        self.count_time_given();
        if self.given() != self.account.saved.1
            && let Err(error) = self.home.save_given(&self.given())
        {
            warn!("the totals of this machine's work could not be saved: {error}");
        }
    }
}
