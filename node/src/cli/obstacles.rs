//! Tells a user who waits for a job what holds the job up.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use super::members::Names;
use super::terminal::say;
use crate::control::{Client, JobStatus};

/// A job that has taken no step for this long is waiting.
const STANDSTILL: Duration = Duration::from_secs(2);

pub struct Obstacles {
    /// The job's count of steps, and since when it has been that.
    steps: (u64, Instant),
    said: HashSet<String>,
}

impl Obstacles {
    pub fn new() -> Self {
        Self { steps: (0, Instant::now()), said: HashSet::new() }
    }

    /// Says each reason for a wait once, also where no terminal shows the progress.
    pub fn mention(&mut self, client: &mut Client, job: &JobStatus) {
        self.news(client, job).into_iter().for_each(say);
    }

    /// What [`Obstacles::mention`] would say.
    pub fn news(&mut self, client: &mut Client, job: &JobStatus) -> Vec<String> {
        if self.steps.0 != job.tally.steps {
            self.steps = (job.tally.steps, Instant::now());
        }
        if job.obstacles.is_empty() || self.steps.1.elapsed() < STANDSTILL {
            return Vec::new();
        }
        self.steps.1 = Instant::now();
        let lines = Names::ask(client).map(|names| names.obstacles(job)).unwrap_or_default().into_iter();
        lines
            .filter(|line| self.said.insert(line.clone()))
            .map(|line| format!("note: the job waits for {line}"))
            .collect()
    }
}
