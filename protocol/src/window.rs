//! How many bytes of bulk data a member asks of one peer at a time.
//!
//! Whatever has been asked for queues on the sender's link, in front of pings and seals. So the window grows only while
//! pieces come promptly, and shrinks when they start to wait. The node and the simulator both use this rule.

use std::time::Duration;

use crate::pace::millis;

const LEAST: u64 = 8 << 10;
const FIRST: u64 = 32 << 10;
const MOST: u64 = 4 << 20;
/// The time that a piece may spend in queues, beyond the quickest round trip, for the window to grow or to stay.
const PROMPT: Duration = millis(200);
const LATE: Duration = millis(700);

#[derive(Clone, Copy, Debug)]
pub struct Window {
    bytes: u64,
    quickest: Duration,
}

impl Default for Window {
    fn default() -> Self {
        Self { bytes: FIRST, quickest: millis(400) }
    }
}

impl Window {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Doubles or halves the window over one round trip's pieces.
    pub fn on_piece(&mut self, bytes: u64, took: Duration) {
        self.quickest = self.quickest.min(took);
        let queued = took - self.quickest;
        if queued <= PROMPT {
            self.bytes = self.bytes.saturating_add(bytes).min(MOST);
        } else if queued > LATE {
            self.bytes = self.bytes.saturating_sub(bytes / 2).max(LEAST);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The time that a whole window takes, once the window has settled on a link of this many bytes a second.
    fn settled_delay(rate: u64) -> (Duration, u64) {
        let mut window = Window::default();
        let took = |window: &Window| millis(30 + window.bytes() * 1000 / rate);
        for _ in 0..40 {
            window.on_piece(window.bytes(), took(&window));
        }
        (took(&window), window.bytes())
    }

    #[test]
    fn a_slow_link_never_queues_for_long_and_a_fast_one_is_filled() {
        assert!([8_000, 32_000, 1_000_000].into_iter().all(|rate| settled_delay(rate).0 < millis(1500)));
        assert_eq!(settled_delay(100_000_000).1, MOST);
    }
}
