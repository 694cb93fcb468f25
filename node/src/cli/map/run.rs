//! A sweep under way: it hands out the rows that wait, stores their answers, and keeps the folder safe meanwhile.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::progress::Progress;
use super::results::{Counts, Results};
use super::rows::Rows;
use super::summary::Summary;
use crate::cli::calls::{Answer, Request, Tool};
use crate::cli::problem::{Problem, Result};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(250);
const SYNC_INTERVAL: Duration = Duration::from_secs(1);
const SUMMARY_INTERVAL: Duration = Duration::from_secs(10);
/// The summary of a large sweep is written less often, so that it takes one part in this many of one thread's time.
const SUMMARY_SHARE: u32 = 50;

pub struct Run<'a> {
    pub tool: &'a Tool,
    pub summary: Summary<'a>,
    pub results: Mutex<Results>,
    pub progress: Mutex<Progress>,
    rows: Mutex<Rows>,
    /// Locked during a sync, so that the last one does not end before an earlier one.
    sync_failure: Mutex<Option<Problem>>,
}

impl<'a> Run<'a> {
    pub fn new(tool: &'a Tool, summary: Summary<'a>, results: Results, rows: Rows, progress: Progress) -> Self {
        let (results, rows, progress) = (results.into(), rows.into(), progress.into());
        Self { tool, summary, results, progress, rows, sync_failure: None.into() }
    }

    pub fn counts(&self) -> Counts {
        self.results.lock().counts
    }

    /// The rows that wait, in order.
    pub fn requests(&self) -> Result<impl Iterator<Item = Result<Request>> + Send> {
        let mut rows = self.rows.lock().reopen()?;
        let waiting: Vec<_> = self.results.lock().standings.iter().map(|standing| standing.is_waiting()).collect();
        let places = waiting.into_iter().enumerate().filter(|&(_, waits)| waits);
        Ok(places.map(move |(place, _)| Ok(rows.get(place)?.request)))
    }

    /// A row keeps the first answer that it gets.
    pub fn deliver(&self, answer: Answer) -> Result {
        let (number, mut results) = (answer.id, self.results.lock());
        let place = (number as usize).wrapping_sub(1);
        if !results.standings.get(place).is_some_and(|standing| standing.is_waiting()) {
            return Ok(());
        }
        let row = self.rows.lock().get(place)?;
        if let Some(why) = results.store(&row, answer, &self.tool.policy)? {
            self.progress.lock().report_failure(number, &why);
        }
        Ok(())
    }

    /// Makes the rows stored so far survive a power cut.
    pub fn sync(&self) -> Result {
        let mut failure = self.sync_failure.lock();
        let unsynced = self.results.lock().take_unsynced();
        // After a failed sync, a later one that succeeds proves nothing about the earlier files.
        if let Some(unsynced) = unsynced.filter(|_| failure.is_none()) {
            *failure = unsynced.sync().and_then(|()| self.results.lock().note_synced(&unsynced)).err();
        }
        failure.as_ref().map_or(Ok(()), |problem| Err(Problem::rendered(problem.status, &problem.text)))
    }

    /// Writes the last summary while the last rows are synced.
    pub fn finish(&self) -> Result {
        let summarised = thread::scope(|scope| {
            // The sync below gives its error.
            scope.spawn(|| self.sync());
            self.write_summary()
        });
        self.sync().and(summarised)
    }

    fn write_summary(&self) -> Result {
        let standings = self.results.lock().standings.clone();
        let rows = self.rows.lock().reopen()?;
        self.summary.write(rows, &standings)
    }

    /// Shows progress, syncs and rewrites the summary for as long as `work` takes.
    pub fn attend<T>(&self, work: impl FnOnce() -> T) -> T {
        let (mut summary_due, mut summarised) = (Instant::now() + SUMMARY_INTERVAL, None);
        // An error comes up again when the same is done at the end.
        let keep_safe = || {
            _ = self.sync();
            let (start, waiting) = (Instant::now(), Some(self.counts().waiting()));
            if start >= summary_due && summarised != waiting {
                _ = self.write_summary();
                (summary_due, summarised) = (start + SUMMARY_INTERVAL.max(start.elapsed() * SUMMARY_SHARE), waiting);
            }
        };
        let show_progress = || {
            let counts = self.counts();
            self.progress.lock().show(&counts);
        };
        let counts = self.counts();
        self.progress.lock().start(&counts);
        let done = thread::scope(|scope| {
            let _stop_when_dropped =
                [every(scope, SYNC_INTERVAL, keep_safe), every(scope, PROGRESS_INTERVAL, show_progress)];
            work()
        });
        self.progress.lock().hide();
        done
    }
}

/// Repeats a chore on a thread of its own, until the value that is returned is dropped.
fn every<'scope>(
    scope: &'scope thread::Scope<'scope, '_>,
    interval: Duration,
    mut chore: impl FnMut() + Send + 'scope,
) -> std::sync::mpsc::Sender<()> {
    let (stop, stopped) = channel();
    scope.spawn(move || {
        while stopped.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
            chore();
        }
    });
    stop
}
