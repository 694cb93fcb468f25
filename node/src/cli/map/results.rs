//! A sweep's folder: `N.txt` and `N/` for each call that succeeded, an index of those calls, and the summary.
//!
//! N is the row's number unless an earlier call took it, so nothing that a call wrote is ever replaced.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use language::output::Csv;
use model::BlobHash;

use super::sweep::Sweep;
use crate::cli::folder::{Folder, Name};
use crate::cli::problem::{Problem, Result};
use crate::cli::words::shortened;

const INDEX: &str = ".brownian-calls";
const SUMMARY: &str = "summary.csv";
/// How much of what a call printed goes in the summary.
const OUTPUT_CHARACTERS: usize = 1000;

pub struct Answer {
    pub printed: Vec<u8>,
    pub files: Vec<(String, Vec<u8>)>,
}

pub struct Results {
    folder: Folder,
    /// By row.
    keys: Vec<BlobHash>,
    /// The number of each call whose output is in the folder.
    done: HashMap<BlobHash, u64>,
    failed: HashMap<BlobHash, String>,
    /// The numbers that name something in the folder.
    taken: HashSet<u64>,
}

fn name(text: &str) -> Result<Name> {
    Name::new(text).map_err(Problem::wrong)
}

impl Results {
    pub fn open(root: &Path, keys: Vec<BlobHash>) -> Result<Self> {
        let folder = Folder::create(root)?;
        let names = fs::read_dir(root).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let names: HashSet<_> = names.map_err(Problem::file("read", root))?;
        let has = |name: &str| names.contains(std::ffi::OsStr::new(name));
        if !has(INDEX) {
            if has(SUMMARY) {
                let problem = format!("{} exists, and is not a sweep's", root.join(SUMMARY).display());
                return Err(Problem::wrong(problem).help("name another folder with --output"));
            }
            folder.write_new(&name(INDEX)?, b"")?;
        }

        let index = fs::read_to_string(root.join(INDEX)).map_err(Problem::file("read", &root.join(INDEX)))?;
        let entry =
            |line: &str| line.split_once(' ').and_then(|(key, number)| key.parse().ok().zip(number.parse().ok()));
        let done = index.lines().filter_map(entry).filter(|(_, number)| has(&format!("{number}.txt"))).collect();
        let taken = names.iter().filter_map(|name| Path::new(name).file_stem()?.to_str()?.parse().ok()).collect();
        Ok(Self { folder, keys, done, failed: HashMap::new(), taken })
    }

    pub fn key(&self, row: usize) -> BlobHash {
        self.keys[row]
    }

    /// Tells these rows' calls from any others.
    pub fn fingerprint(&self, rows: &[usize]) -> u64 {
        let calls: Vec<_> = rows.iter().map(|&row| (row, self.keys[row])).collect();
        u64::from_le_bytes(BlobHash::of(&model::canonical_bytes(&calls)).0.as_chunks().0[0])
    }

    pub fn missing(&self) -> impl Iterator<Item = usize> {
        (0..self.keys.len()).filter(|&row| !self.done.contains_key(&self.keys[row]))
    }

    pub fn failures(&self) -> impl Iterator<Item = (usize, &String)> {
        self.keys.iter().enumerate().filter_map(|(row, key)| Some((row, self.failed.get(key)?)))
    }

    /// Writes each answer's files. The index covers those that were written, even if the disk fills up halfway.
    pub fn store(&mut self, mut answers: impl Iterator<Item = (usize, Result<Answer, String>)>) -> Result {
        let mut spare = self.keys.len() as u64 + 1;
        let stored = answers.try_for_each(|(row, answer)| {
            let Some(&key) = self.keys.get(row) else { return Ok(()) };
            while self.taken.contains(&spare) {
                spare += 1;
            }
            let number = Some(row as u64 + 1).filter(|number| !self.taken.contains(number)).unwrap_or(spare);
            match answer.and_then(|answer| named_files(number, answer)) {
                Ok(files) => {
                    self.taken.insert(number);
                    files.iter().try_for_each(|(name, contents)| self.folder.write_new(name, contents))?;
                    self.done.insert(key, number);
                }
                Err(message) => drop(self.failed.insert(key, message)),
            }
            Ok(())
        });
        let index: String = self.done.iter().map(|(key, number)| format!("{key} {number}\n")).collect();
        stored.and(self.folder.replace(&name(INDEX)?, index.as_bytes()))
    }

    /// Writes the summary, with a line for each row, and returns its path.
    pub fn summarise(&self, sweep: &Sweep) -> Result<PathBuf> {
        let (path, mut bytes) = (self.folder.root.join(SUMMARY), Vec::new());
        self.write_summary(sweep, Csv::new(&mut bytes)).map_err(Problem::file("write", &path))?;
        self.folder.replace(&name(SUMMARY)?, &bytes).map(|()| path)
    }

    fn write_summary(&self, sweep: &Sweep, mut csv: Csv<&mut Vec<u8>>) -> io::Result<()> {
        let is_column = |name: &str| sweep.columns.iter().any(|column| column.eq_ignore_ascii_case(name));
        let own = ["status", "output", "output_file", "files", "error"];
        let own = own.map(|name| if is_column(name) { format!("run_{name}") } else { name.into() });
        sweep.columns.iter().chain(&own).try_for_each(|name| csv.text(name))?;
        csv.end_row()?;
        for (cells, key) in sweep.rows.iter().zip(&self.keys) {
            let (mut output, mut output_file, mut files) = Default::default();
            if let Some(number) = self.done.get(key) {
                output_file = format!("{number}.txt");
                output = self.start_of(&output_file)?;
                files =
                    Some(format!("{number}/")).filter(|name| self.folder.root.join(name).is_dir()).unwrap_or_default();
            }
            let error = self.failed.get(key).cloned();
            let status =
                if self.done.contains_key(key) { "ok" } else { error.as_ref().map_or("not run", |_| "failed") };
            let own = [status.into(), output, output_file, files, error.unwrap_or_default()];
            cells.iter().chain(&own).try_for_each(|cell| csv.verbatim(cell))?;
            csv.end_row()?;
        }
        csv.finish()
    }

    fn start_of(&self, file: &str) -> io::Result<String> {
        let mut bytes = Vec::new();
        fs::File::open(self.folder.root.join(file))?.take(4 * OUTPUT_CHARACTERS as u64 + 4).read_to_end(&mut bytes)?;
        Ok(shortened(String::from_utf8_lossy(&bytes).trim(), OUTPUT_CHARACTERS))
    }
}

/// What the call printed comes last, since that file marks the call as whole.
fn named_files(number: u64, answer: Answer) -> Result<Vec<(Name, Vec<u8>)>, String> {
    let written = answer.files.into_iter().map(|(name, contents)| (format!("{number}/{name}"), contents));
    let all = written.chain([(format!("{number}.txt"), answer.printed)]);
    all.map(|(name, contents)| Ok((Name::new(&name)?, contents))).collect()
}
