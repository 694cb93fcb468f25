//! Tells the user how a sweep is going: in one line on a terminal, and now and then in a log.

use std::collections::{BTreeSet, VecDeque};
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::results::Counts;
use crate::cli::progress::spinner;
use crate::cli::terminal::{harmless, say};
use crate::cli::words::{HumanCount, HumanDuration, count};

const FAILURES_SHOWN: u64 = 10;
const LOG_INTERVAL: Duration = Duration::from_secs(60);
const READING_INTERVAL: Duration = Duration::from_millis(250);
/// The time left is worked out from the pace of this many seconds in which some row finished.
const WINDOW: usize = 120;

/// `120 of 1,000 rows done, 3 failed, about 2 minutes left`.
pub fn describe(rows: u64, done: u64, failed: u64, time_left: Option<Duration>) -> String {
    let left = time_left.map(|time| format!(", about {} left", HumanDuration(time))).unwrap_or_default();
    format!("{} of {} done, {} failed{left}", HumanCount(done), count(rows, "row"), HumanCount(failed))
}

/// How long the `waiting` rows will take, if `finished` others took `time`.
pub fn time_left(waiting: u64, finished: u64, time: Duration) -> Option<Duration> {
    Duration::try_from_secs_f64(time.as_secs_f64() * waiting as f64 / finished as f64).ok().filter(|_| waiting > 0)
}

pub struct Progress {
    is_terminal: bool,
    bar: Option<ProgressBar>,
    started: Instant,
    logged: Instant,
    /// Times at which the number of waiting rows was seen to have fallen, with that number.
    history: VecDeque<(Instant, u64)>,
    failures: u64,
    /// How the grid stands.
    pub detail: String,
    said: BTreeSet<String>,
}

impl Progress {
    pub fn new() -> Self {
        let (is_terminal, now) = (std::io::stderr().is_terminal(), Instant::now());
        let (history, detail, said) = (VecDeque::new(), String::new(), BTreeSet::new());
        Self { is_terminal, bar: None, started: now, logged: now, history, failures: 0, detail, said }
    }

    pub fn say(&self, text: String) {
        match &self.bar {
            Some(bar) => bar.suspend(|| say(text)),
            None => say(text),
        }
    }

    pub fn say_once(&mut self, text: String) {
        if self.said.insert(text.clone()) {
            self.say(text);
        }
    }

    pub fn report_failure(&mut self, row: u64, why: &str) {
        self.failures += 1;
        if self.failures <= FAILURES_SHOWN {
            self.say(format!("error: row {row}: {why}"));
        } else if self.failures == FAILURES_SHOWN + 1 {
            self.say("note: more rows have failed; the summary lists them".into());
        }
    }

    /// Hashing the rows' files may take long.
    pub fn show_reading(&mut self, row: u64, rows: u64) {
        if self.is_terminal && self.logged.elapsed() >= READING_INTERVAL {
            self.logged = Instant::now();
            self.draw(&format!("reading the inputs of row {} of {}", HumanCount(row), HumanCount(rows)));
        }
    }

    fn draw(&mut self, line: &str) {
        let bar = self.bar.get_or_insert_with(spinner);
        bar.set_message(harmless(line));
        bar.tick();
    }

    /// The time left is reckoned from here.
    pub fn start(&mut self, counts: &Counts) {
        self.history = [(Instant::now(), counts.waiting())].into();
    }

    pub fn show(&mut self, counts: &Counts) {
        let (now, waiting) = (Instant::now(), counts.waiting());
        if self.history.back().is_none_or(|&(at, before)| waiting < before && now - at >= Duration::from_secs(1)) {
            self.history.push_back((now, waiting));
            self.history.drain(..self.history.len().saturating_sub(WINDOW));
        }
        let (since, before) = self.history[0];
        let left = time_left(waiting, before.saturating_sub(waiting), now - since).filter(|_| self.history.len() > 1);
        let rows = describe(counts.rows, counts.done_now + counts.done_before, counts.failed, left);
        let line = format!("{} s: {rows}{}", (now - self.started).as_secs(), self.detail);
        if self.is_terminal {
            self.draw(&line);
        } else if now - self.logged >= LOG_INTERVAL {
            self.logged = now;
            say(line);
        }
    }

    pub fn hide(&mut self) {
        self.bar = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_left_follows_the_pace_so_far() {
        let left = time_left(600, 100, Duration::from_secs(20));
        assert_eq!(describe(1000, 397, 3, left), "397 of 1,000 rows done, 3 failed, about 2 minutes left");
        assert_eq!([time_left(600, 0, Duration::from_secs(20)), time_left(0, 5, Duration::from_secs(1))], [None, None]);
    }
}
