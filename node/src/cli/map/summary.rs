//! `summary.csv`: a line for each row, with its cells and how its call went.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read};
use std::path::Path;

use language::output::Csv;

use super::index::{Entry, Reader};
use super::results::{STDERR, STDOUT, Standing};
use super::rows::Rows;
use crate::cli::problem::{Problem, Result};
use crate::cli::words::shortened;

pub const SUMMARY: &str = "summary.csv";
pub const COLUMNS: [&str; 10] = [
    "status",
    "output",
    "output_file",
    "files",
    "error",
    "exit_status",
    "seconds",
    "machine",
    "attempts",
    "error_file",
];
/// How much of what a call printed goes in the summary.
const OUTPUT_CHARACTERS: usize = 1000;

pub struct Summary<'a> {
    pub folder: &'a Path,
    pub scratch: &'a Path,
    pub columns: &'a [String],
}

impl Summary<'_> {
    /// Replaces the summary, whole or not at all.
    pub fn write(&self, mut rows: Rows, standings: &[Standing]) -> Result {
        let (draft, path) = (self.scratch.join(SUMMARY), self.folder.join(SUMMARY));
        let failed = Problem::file("write", &path);
        let mut file = BufWriter::with_capacity(64 << 10, File::create(&draft).map_err(&failed)?);
        let (mut csv, mut index) = (Csv::new(&mut file), Reader::open(self.folder).map_err(&failed)?);
        self.header(&mut csv).map_err(&failed)?;
        for (place, standing) in standings.iter().enumerate() {
            let (status, entry) = match *standing {
                Standing::Done(offset) => ("ok", index.entry(offset).map_err(&failed)?),
                Standing::Failed(offset) => ("failed", index.entry(offset).map_err(&failed)?),
                Standing::Waiting | Standing::Again(_) => ("not run", Entry::default()),
            };
            let (cells, own) = (rows.get(place)?.cells, self.cells(status, entry));
            cells.iter().chain(&own).try_for_each(|cell| csv.verbatim(cell)).map_err(&failed)?;
            csv.end_row().map_err(&failed)?;
        }
        csv.finish()
            .and_then(|()| file.into_inner()?.sync_all())
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(failed)
    }

    /// A column of the sweep's own gets `run_` before a name that the table has.
    fn header(&self, csv: &mut Csv<impl io::Write>) -> io::Result<()> {
        self.columns.iter().try_for_each(|name| csv.text(name))?;
        for mut name in COLUMNS.map(String::from) {
            while self.columns.iter().any(|column| column.eq_ignore_ascii_case(&name)) {
                name.insert_str(0, "run_");
            }
            csv.text(&name)?;
        }
        csv.end_row()
    }

    fn cells(&self, status: &str, entry: Entry) -> [String; COLUMNS.len()] {
        let named = |suffix: &str| {
            let is_there = entry.files.iter().any(|(file, _)| file.starts_with(suffix));
            // An entry that began in version 0.1.0 has no digest, and does not list the files that its call wrote.
            let is_unlisted = || suffix == "/" && entry.digest.is_none() && self.folder.join(&entry.name).is_dir();
            if is_there || status == "ok" && is_unlisted() { format!("{}{suffix}", entry.name) } else { String::new() }
        };
        let output_file = named(STDOUT);
        // The user may move results away while the sweep runs.
        let output =
            if output_file.is_empty() { String::new() } else { self.start_of(&output_file).unwrap_or_default() };
        let number = |number: Option<u32>| number.map(|number| number.to_string()).unwrap_or_default();
        [
            status.into(),
            output,
            output_file,
            named("/"),
            entry.error.as_deref().unwrap_or_default().replace('\n', " "),
            number(entry.exit_status),
            entry.seconds.map(|seconds| format!("{seconds:.3}")).unwrap_or_default(),
            entry.machine.clone(),
            number(entry.attempts),
            named(STDERR),
        ]
    }

    fn start_of(&self, file: &str) -> io::Result<String> {
        let most = 4 * OUTPUT_CHARACTERS + 4;
        let mut bytes = Vec::with_capacity(most);
        File::open(self.folder.join(file))?.take(most as u64).read_to_end(&mut bytes)?;
        Ok(shortened(String::from_utf8_lossy(&bytes).trim(), OUTPUT_CHARACTERS))
    }
}
