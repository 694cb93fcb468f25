//! How a sweep on a grid stands, for those who did not start it: `status` and the dashboard.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use config::Dirs;
use engine::Batch;
use model::{JobId, PeerId};
use serde_json::json;

use super::progress::{describe, time_left};
use crate::cli::calls::Policy;
use crate::cli::calls::program::{self, FAILED, WAITING};
use crate::cli::members::Names;
use crate::cli::progress::Census;
use crate::control::{Client, JobStatus};

/// Under the data directory, a file for each job names the folder that its results go to.
const FOLDERS: &str = "sweeps";
const REMEMBERED_FOR: Duration = Duration::from_secs(30 * 24 * 3600);
const RANGES_SHOWN: usize = 6;

/// The rows of one job. Those that were done before it began are not among them.
pub struct SweepStatus {
    pub rows: u64,
    pub done: u64,
    pub failed: u64,
    pub time_left: Option<Duration>,
    /// The longest first.
    pub running: Vec<Running>,
}

/// Rows that one thread of a member is running, one after another.
pub struct Running {
    pub peer: PeerId,
    pub rows: Vec<u64>,
    pub time: Duration,
}

impl SweepStatus {
    /// None if the job is no sweep, or the node no longer has its state.
    pub fn ask(client: &mut Client, job: &JobStatus) -> Option<Self> {
        // The rules and the molecules are the same for every tool, so the job's own need not be fetched and compiled.
        let program = program::for_a_job(Path::new("tool"), &Policy::default()).ok()?;
        if !program.rules.iter().map(|rule| rule.name.as_deref()).eq(job.rule_names.iter().map(|name| Some(&**name))) {
            return None;
        }
        let (_, state) = client.view(job.id).ok().filter(|(spec, _)| spec.options.stream)?;
        let census = Census::of(&program, &state);
        // The rule is a molecule too.
        let (rows, waiting, failed) =
            (census.total().saturating_sub(1), census.with_tag(WAITING), census.with_tag(FAILED));
        let finished = rows.saturating_sub(waiting);
        let time_left =
            time_left(waiting, finished, Duration::from_millis(job.age_ms)).filter(|_| !job.state.has_ended());

        let (mut running, files) = (Vec::new(), crate::cli::scratch::files());
        for step in client.steps_under_way(job.id).ok()? {
            // A bucket that cannot be had has been spent meanwhile.
            let metas = step.buckets.iter().filter_map(|&bucket| state.get(bucket));
            let batches = metas
                .filter_map(|meta| Batch::decode(&client.blob(job.id, meta.hash, &files).ok()?, &program, &files).ok());
            let mut rows = Vec::new();
            batches
                .for_each(|batch| rows.extend(batch.iter().filter_map(|molecule| program::id_of_waiting(&molecule))));
            rows.sort_unstable();
            running.push(Running { peer: step.peer, rows, time: Duration::from_millis(step.millis) });
        }
        running.retain(|running| !running.rows.is_empty());
        running.sort_by_key(|running| std::cmp::Reverse(running.time));
        Some(Self { rows, done: finished.saturating_sub(failed), failed, time_left, running })
    }

    pub fn describe(&self) -> String {
        describe(self.rows, self.done, self.failed, self.time_left)
    }

    pub(in crate::cli) fn json(&self, names: &Names) -> serde_json::Value {
        let running = self.running.iter().map(|Running { peer, rows, time }| {
            json!({ "rows": rows, "peer": peer.to_string(), "name": names.name(*peer), "seconds": time.as_secs_f64() })
        });
        json!({
            "rows": self.rows,
            "done": self.done,
            "failed": self.failed,
            "seconds_left": self.time_left.map(|time| time.as_secs()),
            "running": running.collect::<Vec<_>>(),
        })
    }
}

impl Running {
    pub(in crate::cli) fn describe(&self, names: &Names) -> String {
        let time = humantime::format_duration(Duration::from_secs(self.time.as_secs()));
        format!("{} on {} for {time}", self.describe_rows(), names.show(self.peer))
    }

    /// `row 7`, or `rows 1-40, 45`.
    pub fn describe_rows(&self) -> String {
        let range = |rows: &[u64]| match rows {
            [first, .., last] => format!("{first}-{last}"),
            _ => rows[0].to_string(),
        };
        let ranges: Vec<_> = self.rows.chunk_by(|a, b| a + 1 == *b).collect();
        let shown: Vec<_> = ranges.iter().take(RANGES_SHOWN).map(|rows| range(rows)).collect();
        let more: usize = ranges.iter().skip(RANGES_SHOWN).map(|rows| rows.len()).sum();
        let more = if more > 0 { format!(" and {more} more") } else { String::new() };
        format!("row{} {}{more}", if self.rows.len() == 1 { "" } else { "s" }, shown.join(", "))
    }
}

/// Where the command that last followed this job put its results. The path is no part of the job, which strangers see.
pub fn folder_of(dirs: &Dirs, job: JobId) -> Option<PathBuf> {
    fs::read_to_string(dirs.data.join(FOLDERS).join(job.to_string())).ok().map(PathBuf::from)
}

/// The sweep does not depend on this, so no error stops it.
pub(super) fn remember_folder(dirs: &Dirs, job: JobId, folder: &Path) {
    let folders = dirs.data.join(FOLDERS);
    let age = |entry: &fs::DirEntry| entry.metadata().ok()?.modified().ok()?.elapsed().ok();
    let old = fs::read_dir(&folders).into_iter().flatten().flatten().filter(|entry| age(entry) > Some(REMEMBERED_FOR));
    old.for_each(|entry| _ = fs::remove_file(entry.path()));
    let path = fs::create_dir_all(&folders).and_then(|()| std::path::absolute(folder));
    _ = path.and_then(|path| fs::write(folders.join(job.to_string()), &*path.to_string_lossy()));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_listed_as_ranges() {
        let list =
            |rows: &[u64]| Running { peer: PeerId::default(), rows: rows.into(), time: Duration::ZERO }.describe_rows();
        assert_eq!([list(&[7]), list(&[1, 2, 3, 9])], ["row 7", "rows 1-3, 9"]);
        assert_eq!(list(&[1, 3, 5, 7, 9, 11, 13, 14]), "rows 1, 3, 5, 7, 9, 11 and 2 more");
    }
}
