//! A sweep's rows, as the summary in its results folder has them. The grid forgets a sweep once its rows are there.

use std::fs;
use std::path::Path;

use config::Dirs;
use model::JobId;
use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::{SUMMARY, SUMMARY_COLUMNS, folder_of};

const FAILURES_LISTED: usize = 200;
const CELLS_SHOWN: usize = 8;

/// `None` if the job is no sweep of this node's.
pub fn describe(dirs: &Dirs, job: JobId) -> Option<Value> {
    let folder = folder_of(dirs, job)?;
    let written = fs::metadata(folder.join(SUMMARY)).and_then(|summary| summary.modified());
    Some(json!({ "folder": folder.to_string_lossy(), "version": written.ok().map(|time| format!("{time:?}")) }))
}

#[derive(Default, Serialize)]
pub struct Rows {
    total: u64,
    done: u64,
    failed: u64,
    failures: Vec<Failure>,
}

#[derive(Serialize)]
struct Failure {
    row: u64,
    cells: String,
    error: String,
    /// The file, within the folder, that has all of the row's standard error.
    log: String,
}

pub fn rows(folder: &Path) -> csv::Result<Rows> {
    let mut summary = csv::Reader::from_path(folder.join(SUMMARY))?;
    let header = summary.headers()?.clone();
    // The sweep's own columns come last, and may have been renamed to keep clear of the table's.
    let cells = header.len().saturating_sub(SUMMARY_COLUMNS.len());
    let place = |name| cells + SUMMARY_COLUMNS.iter().take_while(|column| **column != name).count();
    let mut rows = Rows::default();
    for record in summary.records() {
        let record = record?;
        let cell = |name| record.get(place(name)).unwrap_or_default();
        rows.total += 1;
        rows.done += u64::from(cell("status") == "ok");
        rows.failed += u64::from(cell("status") == "failed");
        if cell("status") == "failed" && rows.failures.len() < FAILURES_LISTED {
            let cells = header.iter().zip(&record).take(cells.min(CELLS_SHOWN));
            let cells = cells.map(|(name, value)| format!("{name} = {value:.60}")).collect::<Vec<_>>().join(", ");
            rows.failures.push(Failure {
                row: rows.total,
                cells,
                error: cell("error").into(),
                log: cell("error_file").into(),
            });
        }
    }
    Ok(rows)
}
