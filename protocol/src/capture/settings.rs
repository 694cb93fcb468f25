//! The protocol's tunable numbers. All members of a job should use the same.

use std::time::Duration;

/// How a requester chooses its sub-protocol. Holders always serve both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    Optimistic,
    Pessimistic,
    /// Optimistic for r buckets while σ^r is at least the threshold.
    Mixed {
        threshold_percent: u8,
    },
}

/// Settings of one [`Capture`](super::Capture).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Settings {
    pub policy: Policy,
    /// How long a grant lasts unless it is renewed.
    pub lease: Duration,
    /// How long a requester waits for a holder before it asks the next.
    pub answer_timeout: Duration,
    /// Aborts in a row after which a pessimistic peer sleeps; `None` for never.
    pub dormancy_after: Option<u32>,
    /// The one-way delay to assume until round trips have been measured.
    pub message_delay: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            policy: Policy::Mixed { threshold_percent: 70 },
            lease: Duration::from_secs(10),
            answer_timeout: Duration::from_secs(2),
            dormancy_after: Some(10),
            message_delay: Duration::from_millis(5),
        }
    }
}

impl Settings {
    /// Two renewals in a row may be lost before the lease runs out.
    pub(super) fn renewal_period(&self) -> Duration {
        self.lease * 3 / 10
    }

    /// How long a hold that nobody renews lasts: enough for its requester to wait out one silent holder.
    pub(super) fn short_hold(&self) -> Duration {
        self.answer_timeout * 2
    }
}
