//! Holds the node to its memory cap by what the system says it uses, whatever the engine estimates.
//!
//! A step that grows is ended, and its products put on disk, once the node has reached a quarter of its cap. It is given
//! up at half, because one more table that doubles, or the encoding of the step's outputs, can take as much again.
//! A kernel's memory grows by pages and is never copied, so in a job with calls the oldest step may have the whole cap.

use std::time::{Duration, Instant};

use sysinfo::{ProcessRefreshKind, System};

use super::{platform, sensors};

/// No thread fills fresh memory faster than this many bytes a second, which bounds how seldom it may look.
const FILL_RATE: f64 = 4e9;
const LONGEST_GAP: Duration = Duration::from_millis(500);
/// A step that has taken no more than this is never the one to blame.
const HARMLESS: u64 = 1 << 20;

/// What the node takes without any step, with room to spare.
const NODE_ITSELF: u64 = 48_000_000;

/// The allocator would otherwise keep some 100 MB of freed memory, which the cap counts and the owner misses.
pub fn give_back_promptly() {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
}

#[derive(Clone, Copy, Debug)]
pub struct Cap {
    /// For the whole node.
    pub bytes: u64,
    /// How many steps are running, and whether this one has run longest and so has the most to lose.
    pub steps: u64,
    pub is_oldest: bool,
}

/// What a cap leaves for a step that runs alone.
pub fn for_a_step(cap: u64) -> u64 {
    cap.saturating_sub(NODE_ITSELF)
}

impl Cap {
    /// Nothing looks at the memory while inputs are read, and one byte can become a word.
    pub fn can_decode(self, bytes: u64) -> bool {
        bytes <= self.bytes / 2 / 9
    }

    /// The resident memory past which the step may be given up.
    fn limit(self, has_calls: bool) -> u64 {
        match (has_calls, self.is_oldest) {
            (false, _) => self.bytes / 2,
            (true, false) => self.bytes / 4 * 3,
            // A call stops by itself at what the cap leaves for a step, so this only catches what the rules take.
            (true, true) => self.bytes.saturating_add(self.bytes / 16),
        }
    }

    /// The fuller the node, the less growth it takes for a step to be blamed.
    fn is_broken(self, resident: u64, grown: u64, has_calls: bool) -> bool {
        let limit = self.limit(has_calls);
        let tolerance = limit.saturating_add(self.bytes / 4).saturating_sub(resident) / self.steps;
        resident > limit && grown > tolerance.max(HARMLESS)
    }

    fn is_crowded(self, resident: u64, produced: u64) -> bool {
        resident > self.bytes / 4 && produced > self.bytes / 16 / self.steps
    }

    fn safe_for(self, resident: u64, has_calls: bool) -> Duration {
        let next_limit = if resident < self.bytes / 4 { self.bytes / 4 } else { self.limit(has_calls) };
        let room = next_limit.saturating_sub(resident) as f64;
        Duration::from_secs_f64(room / FILL_RATE / self.steps as f64).min(LONGEST_GAP)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Room {
    Enough,
    /// The step should end soon.
    Tight,
    /// It must be given up.
    Gone,
}

/// One for each worker thread, and used only on that thread.
pub struct Watch {
    system: Option<System>,
    touched_before: u64,
    /// As of the first look after a reaction, since ending early cannot make a step's inputs smaller.
    touched_by_inputs: Option<u64>,
    next_look: Instant,
}

impl Default for Watch {
    fn default() -> Self {
        Self { system: sensors::system(), touched_before: 0, touched_by_inputs: None, next_look: Instant::now() }
    }
}

impl Watch {
    pub fn begin_step(&mut self) {
        (self.touched_before, self.touched_by_inputs) = (self.touched(), None);
    }

    /// It is cheap enough to ask every millisecond.
    pub fn room(&mut self, cap: Cap, has_calls: bool, has_reacted: bool) -> Room {
        let now = Instant::now();
        if now < self.next_look {
            return Room::Enough;
        }
        let (all_calls, own_call) = sandbox::memory_in_use();
        let (resident, touched) = (self.resident() + all_calls, self.touched());
        self.next_look = now + cap.safe_for(resident, has_calls);
        let produced =
            if has_reacted { touched.saturating_sub(*self.touched_by_inputs.get_or_insert(touched)) } else { 0 };
        match () {
            () if cap.is_broken(resident, touched.saturating_sub(self.touched_before) + own_call, has_calls) => {
                Room::Gone
            }
            () if cap.is_crowded(resident, produced) => Room::Tight,
            () => Room::Enough,
        }
    }

    pub fn resident(&mut self) -> u64 {
        let what = ProcessRefreshKind::nothing().with_memory();
        self.system.as_mut().and_then(|system| sensors::own_process(system, what)).map_or(0, |node| node.memory())
    }

    /// Where the platform does not tell threads apart, every step answers for the growth of the node.
    fn touched(&mut self) -> u64 {
        platform::memory_touched_by_thread().unwrap_or_else(|| self.resident())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_step_that_grows_in_a_full_node_is_blamed() {
        let cap = Cap { bytes: 1000 << 20, steps: 4, is_oldest: true };
        let is_broken = |resident: u64, grown: u64| cap.is_broken(resident << 20, grown << 20, false);
        assert!(!is_broken(500, 480) && is_broken(501, 480));
        assert!(!is_broken(510, 20) && is_broken(700, 20));
        assert!(!is_broken(990, 1));
    }

    #[test]
    fn the_oldest_step_with_calls_may_have_the_whole_cap_and_younger_ones_give_way() {
        let is_broken =
            |is_oldest| Cap { bytes: 1000 << 20, steps: 4, is_oldest }.is_broken(990 << 20, 900 << 20, true);
        assert!(!is_broken(true) && is_broken(false));
    }
}
