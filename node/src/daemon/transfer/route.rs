//! Which member a fetch takes its pieces from: the origin, or a member that the origin has named.
//!
//! Following another member spares the origin's link, but that member may be slow. So a slow fetch now and then tries
//! the origin's next choice for a moment, and stays there only if that is much faster.

use std::time::{Duration, Instant};

use model::{BlobHash, PeerId};

/// A route is not timed at first, while the windows of the members along it are still opening.
const WARM_UP: Duration = Duration::from_secs(4);
const FIRST_TRIAL: Duration = Duration::from_secs(6);
/// A trial must be this many times as fast. One that merely takes a share of the origin's full link can seem twice as
/// fast for a moment, and would then halve the speed of every copy.
const MUCH_FASTER: u64 = 4;
const TRIAL: Duration = Duration::from_secs(2);
/// At this many bytes a second, no other route is worth a trial.
const FAST: u64 = 10 << 20;
/// After so many members have failed it, a fetch goes to the origin.
const MOST_AVOIDED: usize = 16;

#[derive(Debug, Default)]
pub struct Route {
    /// The largest thing that the fetch lacks, by which the origin knows who else wants it. None to ask for no route.
    subject: Option<BlobHash>,
    via: Option<PeerId>,
    avoided: Vec<PeerId>,
    is_asking: bool,
    /// From when this route is timed, and the bytes that had come by then.
    taken: Option<(Instant, u64)>,
    /// The bytes a second at which the member followed says that it is fetching, if it is.
    pub upstream_rate: u64,
    /// The member to return to, and the bytes a second that came from it.
    trial: Option<(PeerId, u64)>,
    failed_trials: u32,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    None,
    /// Put [`Route::question`] to the origin.
    Ask,
    /// Go back to [`Route::via`].
    Return,
}

impl Route {
    pub fn towards(subject: BlobHash) -> Self {
        Self { subject: Some(subject), is_asking: true, ..Self::default() }
    }

    pub fn via(&self) -> Option<PeerId> {
        self.via
    }

    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    /// What to ask the origin about, and whom it should not name.
    pub fn question(&self) -> Option<(BlobHash, Vec<PeerId>)> {
        let avoid: Vec<_> = self.avoided.iter().copied().chain(self.trial.map(|(peer, _)| peer)).collect();
        self.subject.filter(|_| avoid.len() <= MOST_AVOIDED).map(|subject| (subject, avoid))
    }

    pub fn follow(&mut self, via: Option<PeerId>, received: u64, now: Instant) {
        let via = via.filter(|via| self.subject.is_some() && !self.avoided.contains(via));
        let timed_from = if self.trial.is_some() { now } else { now + WARM_UP };
        (self.via, self.is_asking, self.taken, self.upstream_rate) = (via, false, Some((timed_from, received)), 0);
    }

    pub fn give_up_via(&mut self) {
        self.avoided.extend(self.via.take());
        self.is_asking = true;
    }

    /// Ends a trial, if one is under way, by going back to the member that was followed before.
    pub fn return_from_trial(&mut self) -> bool {
        let Some((peer, _)) = self.trial.take() else { return false };
        (self.via, self.taken, self.is_asking) = (Some(peer), None, false);
        self.failed_trials += 1;
        true
    }

    /// Starts or ends a trial, if the time for that has come.
    pub fn review(&mut self, received: u64, now: Instant) -> Change {
        let (since, before) = *self.taken.get_or_insert((now, received));
        if now <= since {
            self.taken = Some((since, received));
            return Change::None;
        }
        let rate = ((received - before) as f64 / (now - since).as_secs_f64()) as u64;
        let rate = rate.max(self.upstream_rate);
        match (self.trial, self.via) {
            _ if self.is_asking => Change::None,
            (Some(_), _) if now < since + TRIAL => Change::None,
            (Some((slow, its_rate)), _) if rate > its_rate.saturating_mul(MUCH_FASTER) => {
                self.avoided.push(slow);
                self.trial = None;
                Change::None
            }
            (Some(_), _) => {
                self.return_from_trial();
                Change::Return
            }
            (None, Some(via)) if rate < FAST && now >= since + FIRST_TRIAL * 4u32.pow(self.failed_trials.min(3)) => {
                (self.trial, self.is_asking) = (Some((via, rate)), true);
                Change::Ask
            }
            (None, _) => Change::None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SLOW: PeerId = PeerId([1; 32]);

    /// Follows a member at 100 kB/s, tries the origin at `rate`, and returns whom the route then follows.
    fn after_trial(rate: u64) -> Option<PeerId> {
        let (mut route, start) = (Route::towards(BlobHash::default()), Instant::now() + WARM_UP);
        route.follow(Some(SLOW), 0, start - WARM_UP);
        assert_eq!(route.review(500_000, start + Duration::from_secs(5)), Change::None);
        assert_eq!(route.review(600_000, start + FIRST_TRIAL), Change::Ask);
        assert_eq!(route.question().unwrap().1, [SLOW]);
        route.follow(None, 600_000, start + FIRST_TRIAL);
        route.review(600_000 + rate * TRIAL.as_secs(), start + FIRST_TRIAL + TRIAL);
        route.via()
    }

    #[test]
    fn a_slow_member_is_left_only_for_a_route_that_is_much_faster() {
        assert_eq!(after_trial(300_000), Some(SLOW));
        assert_eq!(after_trial(5_000_000), None);
    }

    #[test]
    fn a_member_that_failed_is_never_followed_again() {
        let mut route = Route::towards(BlobHash::default());
        route.follow(Some(SLOW), 0, Instant::now());
        route.give_up_via();
        route.follow(Some(SLOW), 0, Instant::now());
        assert_eq!(route.via(), None);
    }
}
