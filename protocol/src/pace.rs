//! How long things take and wait. None of it bears on a result, only on how soon it comes.

use std::time::Duration;

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn in_millis(time: Duration) -> u64 {
    u64::try_from(time.as_millis()).unwrap_or(u64::MAX)
}

/// A keeper seals its news at least this often.
pub const HEARTBEAT: Duration = seconds(1);
/// A follower that has heard no seal for this long asks its keeper.
pub const SILENCE: Duration = seconds(3);
/// A peer that has not answered a small request by then is passed over.
pub const ANSWER: Duration = seconds(2);
/// The wait before a failed request is tried again.
pub const RETRY: Duration = millis(500);
/// How often a member asks what became of a job that has stopped.
pub const RESTING_POLL: Duration = seconds(20);
/// A request that waits for blobs is answered by then, with whatever has come.
pub const HOLD: Duration = seconds(4);
/// A blob up to this size comes as soon as an answer does.
pub const SMALL_BLOB: u64 = 8 << 10;
/// A fetch that was getting on, and has not said so for this long, has stalled.
pub const STALLED: Duration = seconds(5);

/// How often a keeper with no news seals. It sends each seal to every member, and a slow uplink must carry them all.
pub fn idle_heartbeat(members: usize) -> Duration {
    HEARTBEAT.max(millis(125) * members as u32)
}

/// The length of a step when nobody waits for work: it keeps a job's receipts at about fifty a second.
pub fn longest_step(threads: u32, open: bool) -> Duration {
    // An injected rule has to wait for a free thread.
    let least = if open { millis(300) } else { seconds(2) };
    least.max(seconds(1) * threads / 50)
}

/// The same on a machine that is busy with other things. A step's messages cost all members the same however little it
/// has done, so it gets its time on the processor, within three times that on the clock.
pub fn longest_step_when_starved(longest: Duration, processor_percent: u8) -> Duration {
    (longest * 100 / u32::from(processor_percent.clamp(1, 100))).min(longest * 3)
}

/// How long a step runs before it gives way to idle peers: longer as more threads are busy, and as a job ages.
pub fn shortest_step(busy_threads: u32, age: Duration, longest: Duration) -> Duration {
    let for_the_ledger = millis(7) * busy_threads.min(64) + millis(3) * busy_threads;
    millis(20).max(for_the_ledger).max((age / 16).min(longest / 4).min(seconds(2))).min(longest)
}

/// A guess at the time that it takes to ship and decode a bucket on a fast link.
pub fn shipping(bytes: u64) -> Duration {
    Duration::from_nanos(bytes.saturating_mul(20))
}

/// The time that the same takes on the slowest link that is worth waiting for.
pub fn slow_shipping(bytes: u64) -> Duration {
    ANSWER + Duration::from_micros(bytes.saturating_mul(10))
}

/// How long a fetch may show no sign of life before another member is asked.
pub fn fetch_timeout(bytes: u64) -> Duration {
    if bytes <= SMALL_BLOB { ANSWER } else { STALLED }
}

/// Whether outputs cost more to compute again than to copy.
pub fn worth_copying(work: Duration, buckets: u32, bytes: u64) -> bool {
    work >= millis(400) + millis(20) * buckets + shipping(bytes) * 10
}
