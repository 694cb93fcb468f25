//! Reads every row's files once, to learn which call the row stands for and whether the folder has its results.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};

use model::BlobHash;

use super::index::Key;
use super::progress::Progress;
use super::results::{Results, check_name};
use super::rows::{Row, RowWriter, Rows};
use super::sources::{Entry, Finder, Kind, Source};
use super::sweep::{Planned, Sweep};
use crate::cli::calls::{Answer, Input, Request, Tool};
use crate::cli::problem::{Problem, Result};

/// A file above this size is hashed once, however many rows name it.
const WORTH_REMEMBERING: u64 = 1 << 20;

/// Files by the names under which the tool finds them.
pub type Placed = BTreeMap<String, Input>;

/// Hashes files.
pub struct Hasher {
    scratch: PathBuf,
    large: HashMap<PathBuf, Input>,
}

impl Hasher {
    pub fn new(scratch: &Path) -> Self {
        Self { scratch: scratch.into(), large: HashMap::new() }
    }

    fn input(&mut self, entry: &Entry) -> Result<Input, String> {
        if let Some(known) = self.large.get(&entry.path) {
            return Ok(known.clone());
        }
        let input = Input::of_path(&entry.path, &self.scratch);
        let input = input.map_err(|cause| format!("cannot read {}: {cause}", entry.path.display()))?;
        // A pipe can be read only once.
        if input.size() > WORTH_REMEMBERING || !entry.path.is_file() {
            self.large.insert(entry.path.clone(), input.clone());
        }
        Ok(input)
    }

    /// Adds a source's files to `placed`, but none that is in `common` already.
    fn place(&mut self, source: &Source, placed: &mut Placed, common: &Placed) -> Result<(), String> {
        let folder = source.place();
        source
            .entries
            .iter()
            .try_for_each(|entry| self.place_as(format!("{folder}{}", entry.name), entry, placed, common))
    }

    fn place_as(&mut self, name: String, entry: &Entry, placed: &mut Placed, common: &Placed) -> Result<(), String> {
        let input = self.input(entry)?;
        match placed.get(&name).or(common.get(&name)) {
            Some(other) if other.id() != input.id() => {
                let path = entry.path.display();
                return Err(format!("{path} cannot be given to the tool as {name}: another file has that name"));
            }
            Some(_) => {}
            None => drop(placed.insert(name, input)),
        }
        Ok(())
    }

    /// The files that every row gets.
    pub fn common(&mut self, sweep: &Sweep) -> Result<Common> {
        let (mut placed, none) = (Placed::new(), Placed::new());
        sweep.common.iter().try_for_each(|source| self.place(source, &mut placed, &none)).map_err(Problem::wrong)?;
        let id = |source: &Source, entry: &Entry| placed[&(source.place() + &entry.name)].id();
        let short_names = sweep.common.iter().flat_map(|source| {
            let shown = source.entries.iter().filter(|entry| source.kind != Kind::Folder || !entry.is_hidden());
            shown.map(|entry| (entry.name.clone(), id(source, entry)))
        });
        let short_names = short_names.collect();
        for (source, name) in sweep.bare_names() {
            placed.insert(name.into(), placed[&(source.place() + name)].clone());
        }
        Ok(Common { placed, short_names })
    }
}

pub struct Common {
    pub placed: Placed,
    /// The same files, by the names that version 0.1.0 gave them.
    short_names: Vec<(String, BlobHash)>,
}

/// Writes every row to a file, and tells `results` of each. The `u64` is a fingerprint of all the calls.
pub fn read_rows(
    sweep: &Sweep,
    tool: &Tool,
    (mut hasher, common): (Hasher, Common),
    output: &Path,
    results: &mut Results,
    progress: &mut Progress,
) -> Result<(Rows, u64)> {
    let ids = |files: &Placed| files.iter().map(|(name, input)| (name.clone(), input.id())).collect::<Vec<_>>();
    let shared = Key::of(&(tool.id(), ids(&common.placed)));
    let old_tool = results.has_old_entries().then(|| files::identify(tool.path()).ok()).flatten();
    let old_shared =
        old_tool.map(|tool| BlobHash::of(&model::canonical_bytes(&(tool.id, &common.short_names, sweep.stdin))));

    let (mut finder, mut writer) = (Finder::new(output), RowWriter::create(&hasher.scratch)?);
    let (mut repeats, mut fingerprint) = (BTreeMap::<Key, u32>::new(), blake3::Hasher::new());
    for row in sweep.rows() {
        let (number, cells) = row?;
        let mut request = Request { id: number, ..Request::default() };
        let mut old_file = None;
        let fault = sweep.plan(&mut finder, number, &cells).and_then(|Planned { arguments, sources, file }| {
            let mut placed = Placed::new();
            if let Some(entry) = file {
                old_file = old_shared.and_then(|_| Some((entry.name.clone(), hasher.input(&entry).ok()?.id())));
                if sweep.stdin {
                    request.stdin = Some(hasher.input(&entry)?);
                } else {
                    hasher.place_as(entry.name.clone(), &entry, &mut placed, &common.placed)?;
                }
            }
            sources.iter().try_for_each(|source| hasher.place(source, &mut placed, &common.placed))?;
            let call = Key::of(&(shared, &arguments, request.stdin.as_ref().map(Input::id), ids(&placed)));
            (request.arguments, request.files) = (arguments, placed.into_iter().collect());
            Ok(call)
        });
        let call = fault.clone().unwrap_or_else(|why| Key::of(&why));
        let seen = repeats.entry(call).or_default();
        (request.repeat, *seen) = (*seen, seen.saturating_add(1));

        let old_key = old_shared.filter(|_| request.repeat == 0 && sweep.own.is_empty() && fault.is_ok());
        let old_key = old_key.map(|shared| Key::of(&(shared, sweep.arguments_as_written(number, &cells), old_file)));
        let name = sweep.output_name.as_ref().and_then(|name| check_name(&name.fill(number, &cells)).ok());
        let row = Row { key: Key::of(&(call, request.repeat)), cells, name, request };
        fingerprint.update(&row.key.0);
        writer.add(&row)?;
        results.admit(&row, old_key, &tool.policy)?;
        if let Err(why) = fault {
            progress.report_failure(number, &why);
            results.store(&row, Answer::not_started(number, why), &tool.policy)?;
        }
        progress.show_reading(number, sweep.len());
    }
    results.finish_admitting();
    Ok((writer.finish()?, Key::of(&BlobHash(fingerprint.finalize().into())).short()))
}
