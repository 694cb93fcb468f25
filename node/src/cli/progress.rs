//! A line on the terminal that says how a job is going.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use language::Program;
use language::ir::{Literal, Pattern, PatternKind};
use model::{SlotId, State};

use super::terminal::harmless;
use super::words::{HumanCount, HumanDuration, count};
use crate::control::{JobState, JobStatus};

const INTERVAL: Duration = Duration::from_millis(250);
/// Rates are measured over this many updates.
const WINDOW: usize = 60;
/// An estimate needs this much of a history.
const STEADY_FOR: Duration = Duration::from_secs(3);
const TAGS_SHOWN: usize = 5;

pub fn tag_of(pattern: &Pattern) -> Option<&str> {
    match &pattern.kind {
        PatternKind::Literal(Literal::Symbol(tag)) => Some(tag),
        PatternKind::Tuple(fields) => match &fields.first()?.kind {
            PatternKind::Literal(Literal::Symbol(tag)) => Some(tag),
            _ => None,
        },
        _ => None,
    }
}

/// How many molecules there are, and how many of them have each tag that some rule wants, from summaries alone.
#[derive(Default)]
pub struct Census {
    total: u64,
    tags: BTreeMap<String, u64>,
}

impl Census {
    pub fn of(program: &Program, state: &State) -> Self {
        let mut slots = BTreeMap::<&str, Vec<SlotId>>::new();
        for (rule, profile) in program.rules.iter().zip(&state.profile().rules) {
            for (pattern, &slot) in rule.reactants.patterns.iter().zip(&profile.reactants) {
                tag_of(pattern).into_iter().for_each(|tag| slots.entry(tag).or_default().push(slot));
            }
        }
        let total = |of: &dyn Fn(&model::Meta) -> u64| state.live().map(of).fold(0, u64::saturating_add);
        let tags = slots.into_iter().map(|(tag, slots)| {
            // Patterns of one tag mostly match the same molecules, so the widest stands for them all.
            (tag.into(), total(&|meta| slots.iter().map(|&slot| meta.summary.count(slot)).max().unwrap_or(0)))
        });
        Self { total: total(&|meta| meta.molecules), tags: tags.filter(|&(_, count)| count > 0).collect() }
    }

    pub fn total(&self) -> u64 {
        self.total
    }

    pub fn tags(&self) -> impl Iterator<Item = (&str, u64)> {
        self.tags.iter().map(|(tag, &count)| (tag.as_str(), count))
    }

    pub fn with_tag(&self, tag: &str) -> u64 {
        self.tags.get(tag).copied().unwrap_or(0)
    }

    pub fn describe(&self) -> String {
        let mut tags: Vec<_> = self.tags.iter().collect();
        tags.sort_by_key(|&(_, &count)| Reverse(count));
        let tags = tags.iter().take(TAGS_SHOWN).map(|&(tag, &count)| format!("{} {tag}", HumanCount(count)));
        let (all, tags) = (count(self.total, "molecule"), tags.collect::<Vec<_>>().join(", "));
        if tags.is_empty() { all } else { format!("{all} ({tags})") }
    }
}

struct Sample {
    at: Duration,
    reactions: u64,
    census: Census,
}

/// The time that a stock will last, given only if it has fallen all along, at much the same rate in both halves.
pub fn time_left(history: &[(Duration, u64)]) -> Option<Duration> {
    let (first, middle, last) = (history.first()?, history.get(history.len() / 2)?, history.last()?);
    if last.0 - first.0 < STEADY_FOR || history.windows(2).any(|pair| pair[1].1 > pair[0].1) {
        return None;
    }
    let rate = |from: &(Duration, u64), to: &(Duration, u64)| (from.1 - to.1) as f64 / (to.0 - from.0).as_secs_f64();
    let is_steady = (0.75..1.33).contains(&(rate(first, middle) / rate(middle, last)));
    is_steady.then(|| Duration::try_from_secs_f64(last.1 as f64 / rate(first, last)).ok()).flatten()
}

/// A line that is cleared when it is dropped.
pub fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {wide_msg}").expect("the template is well formed");
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Shows nothing unless standard error is a terminal, and nothing of a job that ends at once.
pub struct Progress {
    is_wanted: bool,
    bar: Option<ProgressBar>,
    started: Instant,
    samples: VecDeque<Sample>,
}

impl Progress {
    pub fn new() -> Self {
        let is_wanted = std::io::stderr().is_terminal();
        Self { is_wanted, bar: None, started: Instant::now(), samples: VecDeque::new() }
    }

    pub fn hide(&mut self) {
        (self.is_wanted, self.bar) = (false, None);
    }

    pub fn is_due(&self) -> bool {
        self.is_wanted
            && self.started.elapsed() >= self.samples.back().map_or(Duration::ZERO, |last| last.at) + INTERVAL
    }

    pub fn show(&mut self, reactions: u64, on_grid: Option<(&JobStatus, Census)>) {
        let (at, (status, census)) = (self.started.elapsed(), on_grid.unzip());
        let mut parts = vec![count(reactions, "reaction")];
        if let Some(first) = self.samples.front() {
            let rate = reactions.saturating_sub(first.reactions) as f64 / (at - first.at).as_secs_f64();
            parts.push(if rate < 10.0 { format!("{rate:.1}/s") } else { format!("{}/s", HumanCount(rate as u64)) });
        }
        parts.extend(status.map(|status| match status.state {
            JobState::Waiting => "waiting for `inject` or `close`".into(),
            _ if status.threads == 0 => "no member is lending a thread".into(),
            _ => format!("{} at work", count(status.peers_at_work.into(), "peer")),
        }));
        let molecules = census.as_ref().map(Census::describe);
        if self.samples.len() == WINDOW {
            self.samples.pop_front();
        }
        self.samples.push_back(Sample { at, reactions, census: census.unwrap_or_default() });
        parts.extend(self.estimate());
        parts.extend(molecules);

        let bar = self.bar.get_or_insert_with(spinner);
        bar.set_message(harmless(&format!("{} s: {}", at.as_secs(), parts.join(", "))));
        bar.tick();
    }

    /// Nothing is known of later phases, so this says only when the tag that will last longest runs out.
    fn estimate(&self) -> Option<String> {
        let lasts = |tag: &String| {
            let stock = |sample: &Sample| (sample.at, sample.census.tags.get(tag).copied().unwrap_or(0));
            time_left(&self.samples.iter().map(stock).collect::<Vec<_>>())
        };
        let (left, tag) = self.samples.back()?.census.tags.keys().filter_map(|tag| Some((lasts(tag)?, tag))).max()?;
        Some(format!("about {} of {tag} left", HumanDuration(left)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn left(stocks: &[u64]) -> Option<u64> {
        let history: Vec<_> = (0..).map(Duration::from_secs).zip(stocks.iter().copied()).collect();
        time_left(&history).map(|time| time.as_secs())
    }

    #[test]
    fn only_a_steady_fall_gets_an_estimate() {
        assert_eq!(left(&[100, 90, 80, 70, 60]), Some(6));
        for stocks in [&[100, 90][..], &[100, 60, 30, 25, 20], &[100, 90, 95, 70, 60], &[5, 5, 5, 5, 5], &[]] {
            assert_eq!(left(stocks), None, "{stocks:?}");
        }
    }
}
