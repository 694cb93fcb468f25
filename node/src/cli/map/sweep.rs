//! What a sweep's options say: its rows, and the arguments and files of each.

use std::collections::BTreeMap;
use std::path::Path;

use language::input::{ROW_NAME, TextTable};

use super::Map;
use super::index::Key;
use super::results::check_name;
use super::sources::{Entry, Finder, Kind, Source};
use super::template::{Part, PathPart, Template};
use crate::cli::problem::{Problem, Result};
use crate::cli::terminal::say;
use crate::cli::words::count;

pub enum Over {
    Table(TextTable),
    /// One row for each entry.
    Each(Source),
}

pub struct Sweep {
    pub over: Over,
    pub columns: Vec<String>,
    pub stdin: bool,
    pub arguments: Vec<Template>,
    /// The files of every row.
    pub common: Vec<Source>,
    /// The paths of each row's own files.
    pub own: Vec<Template>,
    pub output_name: Option<Template>,
}

/// One row's call, before any file is read.
pub struct Planned {
    pub arguments: Vec<String>,
    /// What `--with` gives to this row alone, and its folder under `--each`.
    pub sources: Vec<Source>,
    /// Its file under `--each`.
    pub file: Option<Entry>,
}

impl Sweep {
    pub fn read(map: &Map) -> Result<Self> {
        let mut finder = Finder::new(&map.output);
        // A path that exists has no placeholder, whatever braces are in it.
        let is_template = |text: &&String| text.contains('{') && !Path::new(text).exists();
        let (templates, paths): (Vec<_>, Vec<_>) = map.with.iter().partition(is_template);
        let (over, columns) = match (&map.input, &map.each) {
            (Some(source), _) => {
                let texts = map.arguments.iter().chain(templates.iter().copied()).chain(&map.output_name);
                let wanted: Vec<_> = texts.flat_map(|text| Template::names_in(text)).collect();
                let table = TextTable::open(source, &map.table.options()?, &wanted)?;
                table.notes().iter().for_each(|note| say(format!("note: {note}")));
                let columns = table.columns().to_vec();
                (Over::Table(table), columns)
            }
            (None, each) => {
                (Over::Each(each_of(&mut finder, each.as_deref().unwrap_or_default(), map.stdin)?), vec!["file".into()])
            }
        };

        let parse = |text: &String| Template::parse(text, &columns).map_err(Problem::wrong);
        let mut arguments = map.arguments.iter().map(parse).collect::<Result<Vec<_>>>()?;
        if !map.stdin && !arguments.iter().any(Template::has_placeholders) {
            // R's row names are no column of its table.
            arguments.extend(
                (0..columns.len())
                    .filter(|&column| column > 0 || columns[0] != ROW_NAME)
                    .map(|column| Template(vec![Part::Column(column, PathPart::Whole)])),
            );
        }
        let own = templates.into_iter().map(parse).collect::<Result<_>>()?;
        let output_name = map.output_name.as_ref().map(parse).transpose()?;
        let common = paths.into_iter().map(|path| all_files(&mut finder, path).map_err(Problem::wrong));
        let common = common.collect::<Result<_>>()?;
        let sweep = Self { over, columns, stdin: map.stdin, arguments, common, own, output_name };
        sweep.check_output_names().map(|()| sweep)
    }

    /// Names that differ only in case would be one file on Windows and macOS, where the folder may be copied.
    fn check_output_names(&self) -> Result {
        let Some(template) = &self.output_name else { return Ok(()) };
        let mut rows = BTreeMap::new();
        for row in self.rows() {
            let (number, cells) = row?;
            let name = check_name(&template.fill(number, &cells));
            let name = name.map_err(|why| Problem::wrong(format!("--output-name, for row {number}: {why}")))?;
            if let Some(first) = rows.insert(Key::of(&name.to_lowercase()), number) {
                let problem = Problem::wrong(format!("--output-name gives rows {first} and {number} one name, {name}"));
                return Err(problem.help("add a column that tells them apart, or {#} for the row's number"));
            }
        }
        Ok(())
    }

    /// The single files that every run also finds under their own names, since no other file wants those.
    pub fn bare_names(&self) -> impl Iterator<Item = (&Source, &str)> {
        let singles = self.common.iter().filter(|source| source.kind == Kind::File && !source.place().is_empty());
        singles.map(|source| (source, &*source.entries[0].name)).filter(|&(source, name)| {
            let has_it = |place: &str, entries: &[Entry]| {
                entries.iter().any(|entry| format!("{place}{}", entry.name).split('/').next() == Some(name))
            };
            let is_rival = |other: &Source| {
                has_it(&other.place(), &other.entries)
                    || other.kind == Kind::File && other.entries[0].name == name && other.place() != source.place()
            };
            let is_a_rows = matches!(&self.over, Over::Each(each) if !self.stdin && has_it("", &each.entries));
            !is_a_rows && !self.common.iter().any(is_rival)
        })
    }

    pub fn len(&self) -> u64 {
        match &self.over {
            Over::Table(table) => table.len() as u64,
            Over::Each(source) => source.entries.len() as u64,
        }
    }

    /// Frees the rest, which for `--each` is a list of all the files.
    pub fn into_columns(self) -> Vec<String> {
        self.columns
    }

    /// Each row's number and cells.
    pub fn rows(&self) -> impl Iterator<Item = Result<(u64, Vec<String>)>> {
        let cells: Box<dyn Iterator<Item = Result<_>>> = match &self.over {
            Over::Table(table) => Box::new(table.rows().map(|cells| Ok(cells?))),
            Over::Each(source) => Box::new(source.entries.iter().map(|entry| Ok(vec![entry.name.clone()]))),
        };
        (1..).zip(cells).map(|(number, cells)| Ok((number, cells?)))
    }

    pub fn arguments_as_written(&self, number: u64, cells: &[String]) -> Vec<String> {
        self.arguments.iter().map(|argument| argument.fill(number, cells)).collect()
    }

    /// An error is this row's alone.
    pub fn plan(&self, finder: &mut Finder, number: u64, cells: &[String]) -> Result<Planned, String> {
        let (mut sources, mut file, mut each_root) = (Vec::new(), None, None);
        if let Over::Each(each) = &self.over {
            let entry = &each.entries[number as usize - 1];
            // `{}` counts from the root of `--each`, so the names of the files that go with it do too.
            let root = each_root.insert(format!("{}./", each.root));
            if entry.is_folder {
                sources.push(all_files(finder, &format!("{root}{}", entry.name))?);
            } else {
                file = Some(entry.clone());
            }
        }
        // An empty cell means that the row has no such file, as a sample with one read file has no second.
        for template in self.own.iter().filter(|template| !template.uses_an_empty_cell(cells)) {
            // A cell that says `-` does not mean standard input.
            let path = Some(template.fill(number, cells)).filter(|path| path != "-").unwrap_or_else(|| "./-".into());
            let starts_with_cell = matches!(template.0[0], Part::Column(..));
            let beside = each_root.as_ref().filter(|_| starts_with_cell).map(|root| format!("{root}{path}"));
            let beside = beside.and_then(|path| all_files(finder, &path).ok());
            sources.push(beside.map_or_else(|| all_files(finder, &path), Ok)?);
        }

        let mut arguments = self.arguments_as_written(number, cells);
        let moved: Vec<_> = sources.iter().chain(&self.common).filter(|source| source.is_moved()).collect();
        if !moved.is_empty() {
            arguments.iter_mut().for_each(|argument| *argument = following_moves(argument, &moved));
        }
        Ok(Planned { arguments, sources, file })
    }
}

/// An argument in which each path to a moved file leads to it. Paths may follow `=` and be listed with commas.
fn following_moves(argument: &str, sources: &[&Source]) -> String {
    let moved = |path: &str| sources.iter().find_map(|source| source.moved(path));
    if let Some(whole) = moved(argument) {
        return whole;
    }
    match argument.find(['=', ',']) {
        Some(end) => {
            let (first, rest) = (&argument[..end], following_moves(&argument[end + 1..], sources));
            format!("{}{}{rest}", moved(first).unwrap_or_else(|| first.into()), &argument[end..=end])
        }
        None => argument.into(),
    }
}

/// The files of a path or glob, with those in any folder that the glob matches.
fn all_files(finder: &mut Finder, text: &str) -> Result<Source, String> {
    let mut source = finder.find(text)?;
    for folder in source.entries.extract_if(.., |entry| entry.is_folder).collect::<Vec<_>>() {
        let inside = finder.files_in(&folder.path).map_err(|cause| format!("cannot read {text}: {cause}"))?;
        let from_root = |entry: Entry| Entry { name: format!("{}/{}", folder.name, entry.name), ..entry };
        source.entries.extend(inside.into_iter().map(from_root));
    }
    source.entries.sort_by(|a, b| (&a.name, &a.path).cmp(&(&b.name, &b.path)));
    source.entries.dedup_by(|a, b| a.path == b.path);
    Ok(source)
}

/// The files that get a row each or, where a glob matches only folders, those.
fn each_of(finder: &mut Finder, text: &str, stdin: bool) -> Result<Source> {
    let mut source = finder.find(text).map_err(Problem::wrong)?;
    if source.kind == Kind::Folder {
        let sweeps = source.results_folders();
        sweeps
            .iter()
            .for_each(|sweep| say(format!("note: {}{sweep} holds another sweep's results, left out", source.root)));
        source.entries.retain(|entry| !entry.is_hidden() && !sweeps.iter().any(|sweep| entry.name.starts_with(sweep)));
    }
    let folders = source.entries.iter().filter(|entry| entry.is_folder).count();
    if source.entries.is_empty() {
        return Err(Problem::wrong(format!("there is no file in {text}")));
    } else if folders < source.entries.len() {
        source.entries.retain(|entry| !entry.is_folder);
        if folders > 0 && !text.contains("**") {
            let folders = count(folders as u64, "folder");
            say(format!("note: {text} also matches {folders}, left out; '{text}/' gives a run to each folder"));
        }
    } else if stdin {
        return Err(Problem::wrong(format!("{text} matches folders, and --stdin needs a file for each run")));
    }
    Ok(source)
}
