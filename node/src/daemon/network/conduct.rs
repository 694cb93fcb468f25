//! How much a connected member may ask, and how often it may send nonsense.

use std::time::Instant;

/// Requests and gossip a second. Steps are sized to keep a whole job at a few dozen receipts a second, but a job
/// with buckets of one molecule goes as fast as the wire.
const MEMBER_RATE: f64 = 20_000.0;
const PUBLIC_RATE: f64 = 2_000.0;
/// A stalled link or a paused process delivers this many seconds' worth at once.
const BURST_SECONDS: f64 = 2.0;
const OFFENCES_ALLOWED: f64 = 8.0;
const OFFENCES_FORGIVEN_PER_SECOND: f64 = 0.1;

struct TokenBucket {
    left: f64,
    most: f64,
    per_second: f64,
    at: Instant,
}

impl TokenBucket {
    fn take(&mut self, now: Instant) -> bool {
        self.left = self.most.min(self.left + now.duration_since(self.at).as_secs_f64() * self.per_second);
        self.at = now;
        let granted = self.left >= 1.0;
        self.left -= f64::from(granted);
        granted
    }
}

pub struct Conduct {
    messages: TokenBucket,
    offences: TokenBucket,
}

impl Conduct {
    pub fn new(public: bool, now: Instant) -> Self {
        let full = |most, per_second| TokenBucket { left: most, most, per_second, at: now };
        let rate = if public { PUBLIC_RATE } else { MEMBER_RATE };
        Self {
            messages: full(rate * BURST_SECONDS, rate),
            offences: full(OFFENCES_ALLOWED, OFFENCES_FORGIVEN_PER_SECOND),
        }
    }

    pub fn may_send(&mut self, now: Instant) -> bool {
        self.messages.take(now)
    }

    /// Counts an offence, and says whether the member may stay.
    pub fn may_offend(&mut self, now: Instant) -> bool {
        self.offences.take(now)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_flood_is_cut_to_the_rate_and_offences_are_slowly_forgiven() {
        let start = Instant::now();
        let mut conduct = Conduct::new(true, start);
        let mut allowed = |after| (0..10_000).filter(|_| conduct.may_send(start + Duration::from_secs(after))).count();
        assert_eq!([allowed(0), allowed(1), allowed(3600)], [4000, 2000, 4000]);
        let mut borne = |after| (0..100).filter(|_| conduct.may_offend(start + Duration::from_secs(after))).count();
        assert_eq!([borne(0), borne(25)], [8, 2]);
    }
}
