//! What a requester learns from success and failure: which sub-protocol to use, for which rule, and when to sleep.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use model::RuleId;

use super::{Policy, Rate, Settings};

/// Own attempts that make up a peer's rate for a rule.
const OWN_WINDOW: usize = 10;
/// Rates heard from others that count towards σ.
const HEARD_WINDOW: usize = 10;
/// Rules for which hearsay is kept, so that a peer cannot fill memory with invented ones.
const MAX_RULES_HEARD: usize = 1024;
/// A rule with work that was passed over this often is chosen next, whatever its σ.
const MAX_NEGLECT: u32 = 32;
/// How long a dormant peer sleeps, in message delays.
const SLEEP: std::ops::RangeInclusive<u32> = 16..=24;
/// Round trips measured on a coarse clock can be zero, and a sleep of no time would not calm anything.
const MIN_MESSAGE_DELAY: Duration = Duration::from_micros(100);

/// The sub-protocol of an attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Mode {
    /// `Fetch` at once.
    Optimistic,
    /// `Query`, `Commit`, then `Fetch`.
    Pessimistic,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct History {
    own: VecDeque<u8>,
    heard: VecDeque<u8>,
    neglect: u32,
}

impl History {
    fn own_rate(&self) -> Option<u8> {
        mean(self.own.iter().copied())
    }

    /// With no evidence, a peer expects to succeed.
    fn sigma(&self) -> u8 {
        mean(self.heard.iter().copied().chain(self.own_rate())).unwrap_or(100)
    }
}

fn mean(percentages: impl Iterator<Item = u8>) -> Option<u8> {
    let (sum, count) = percentages.fold((0u32, 0), |(sum, count), value| (sum + u32::from(value), count + 1));
    sum.checked_div(count).map(|mean| mean as u8)
}

fn remember(window: &mut VecDeque<u8>, length: usize, percentage: u8) {
    if window.len() == length {
        window.pop_front();
    }
    window.push_back(percentage);
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Strategy {
    policy: Policy,
    dormancy_after: Option<u32>,
    rules: BTreeMap<RuleId, History>,
    current_rule: Option<RuleId>,
    failed_pessimistically: bool,
    aborts_in_a_row: u32,
    wakes_at: Option<Duration>,
    message_delay: Duration,
    seed: u64,
}

impl Strategy {
    pub fn new(settings: &Settings, seed: u64) -> Self {
        Self {
            policy: settings.policy,
            dormancy_after: settings.dormancy_after,
            rules: BTreeMap::new(),
            current_rule: None,
            failed_pessimistically: false,
            aborts_in_a_row: 0,
            wakes_at: None,
            message_delay: settings.message_delay,
            seed,
        }
    }

    /// The sub-protocol for a new attempt on this many buckets.
    pub fn begin(&mut self, rule: RuleId, buckets: usize) -> Mode {
        self.current_rule = Some(rule);
        let optimistic = match self.policy {
            Policy::Optimistic => true,
            Policy::Pessimistic => false,
            // Rivals for one bucket cannot block each other, so two more round trips would buy nothing.
            Policy::Mixed { .. } if buckets == 1 => true,
            Policy::Mixed { threshold_percent } => {
                let sigma = f64::from(self.sigma(rule)) / 100.0;
                std::iter::repeat_n(sigma, buckets).product::<f64>() >= f64::from(threshold_percent) / 100.0
            }
        };
        if optimistic { Mode::Optimistic } else { Mode::Pessimistic }
    }

    pub fn succeeded(&mut self, rule: RuleId) {
        remember(&mut self.rules.entry(rule).or_default().own, OWN_WINDOW, 100);
        self.failed_pessimistically = false;
        self.aborts_in_a_row = 0;
    }

    pub fn failed(&mut self, now: Duration, rule: RuleId, mode: Mode) {
        remember(&mut self.rules.entry(rule).or_default().own, OWN_WINDOW, 0);
        self.failed_pessimistically = mode == Mode::Pessimistic;
        self.aborts_in_a_row = self.aborts_in_a_row.saturating_add(1);
        if self.failed_pessimistically && self.dormancy_after.is_some_and(|limit| self.aborts_in_a_row >= limit) {
            let delays = self.draw(|rng| rng.u32(SLEEP));
            self.wakes_at = Some(now + self.message_delay * delays);
        }
    }

    pub fn hear(&mut self, rule: RuleId, rate: Option<Rate>) {
        if let Some(Rate(percentage)) = rate
            && (self.rules.len() < MAX_RULES_HEARD || self.rules.contains_key(&rule))
        {
            remember(&mut self.rules.entry(rule).or_default().heard, HEARD_WINDOW, percentage.min(100));
        }
    }

    pub fn own_rate(&self, rule: RuleId) -> Option<Rate> {
        self.rules.get(&rule)?.own_rate().map(Rate)
    }

    pub fn measure_round_trip(&mut self, round_trip: Duration) {
        self.message_delay = ((self.message_delay * 7 + round_trip / 2) / 8).max(MIN_MESSAGE_DELAY);
    }

    pub fn wakes_at(&self) -> Option<Duration> {
        self.wakes_at
    }

    pub fn wake(&mut self, now: Duration) {
        self.wakes_at.take_if(|time| *time <= now);
    }

    pub fn choose_rule(&mut self, with_work: &[RuleId]) -> Option<RuleId> {
        let neglect = |rule: &RuleId| self.rules.get(rule).map_or(0, |history| history.neglect);
        let most_neglected = with_work.iter().copied().max_by_key(neglect)?;
        let chosen = match self.current_rule.filter(|rule| with_work.contains(rule)) {
            _ if neglect(&most_neglected) >= MAX_NEGLECT => most_neglected,
            Some(current) => self.better_rule(current, with_work).unwrap_or(current),
            None => with_work[self.draw(|rng| rng.usize(..with_work.len()))],
        };
        for rule in with_work {
            let history = self.rules.entry(*rule).or_default();
            history.neglect = if *rule == chosen { 0 } else { history.neglect.saturating_add(1) };
        }
        self.current_rule = Some(chosen);
        Some(chosen)
    }

    /// The rule with the best σ, if the current one has the worst and has just failed pessimistically.
    fn better_rule(&self, current: RuleId, with_work: &[RuleId]) -> Option<RuleId> {
        let worst = with_work.iter().all(|rule| self.sigma(*rule) >= self.sigma(current));
        let best = with_work.iter().copied().max_by_key(|rule| self.sigma(*rule))?;
        (self.failed_pessimistically && worst && self.sigma(best) > self.sigma(current)).then_some(best)
    }

    fn sigma(&self, rule: RuleId) -> u8 {
        self.rules.get(&rule).map_or(100, History::sigma)
    }

    /// Only the generator's seed is stored, so that the whole state can be hashed by a model checker.
    fn draw<T>(&mut self, pick: impl FnOnce(&mut fastrand::Rng) -> T) -> T {
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let value = pick(&mut rng);
        self.seed = rng.get_seed();
        value
    }
}
