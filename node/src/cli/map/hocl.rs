//! `--hocl`: a program that makes a sweep's calls and reads the same files itself, to be grown into something larger.

use std::collections::HashMap;
use std::fmt::Write;
use std::path::Path;

use language::input::{TableOptions, TextTable};

use super::Map;
use super::sources::{Finder, Kind, Source};
use super::sweep::{Over, Sweep};
use super::template::{Part, PathPart, Template};
use crate::cli::calls::program::{self, COMMON, quoted};
use crate::cli::problem::{Problem, Result};

/// The program's inputs.
#[derive(Default)]
struct Inputs {
    /// What `run` needs to fill them.
    options: String,
    declarations: String,
    /// By the path or glob that fills each.
    names: HashMap<String, String>,
}

impl Inputs {
    /// The name of an input that holds the source's one file, or else its files as a list of `name:contents`.
    fn of(&mut self, source: &Source) -> String {
        let next = format!("_files{}", self.names.len() + 1);
        let declare = || {
            _ = write!(self.options, " --input {next}={}", quoted(&source.text));
            _ = writeln!(self.declarations, "input {next}::Bytes in");
            next
        };
        self.names.entry(source.text.clone()).or_insert_with(declare).clone()
    }

    /// An expression for the source's files, with the names under which the tool finds them.
    fn placed(&mut self, source: &Source) -> String {
        let (input, place) = (self.of(source), source.place());
        match source.kind {
            Kind::File => format!("[{}:{input}]", quoted(&(place + &source.entries[0].name))),
            _ if place.is_empty() => input,
            _ => format!("[for name:contents in {input} yield {} @ name:contents]", quoted(&place)),
        }
    }
}

pub fn program(map: &Map, sweep: &Sweep) -> Result<String> {
    let mut inputs = Inputs::default();
    map.tool.native.words().iter().for_each(|word| _ = write!(inputs.options, " {}", quoted(word)));
    let mut common: Vec<_> = sweep.common.iter().map(|source| inputs.placed(source)).collect();
    common.extend(sweep.bare_names().map(|(source, name)| format!("[{}:{}]", quoted(name), inputs.of(source))));

    let (mut finder, mut repeats, mut calls) = (Finder::new(&map.output), HashMap::new(), String::new());
    let mut is_as_written = sweep.own.is_empty();
    for row in sweep.rows() {
        let (number, cells) = row?;
        let planned =
            sweep.plan(&mut finder, number, &cells).map_err(|why| Problem::wrong(format!("row {number}: {why}")))?;
        let mut files: Vec<_> = planned.sources.iter().map(|source| inputs.placed(source)).collect();
        let mut stdin = quoted("");
        if let (Over::Each(each), Some(file)) = (&sweep.over, &planned.file) {
            let (input, name) = (inputs.of(each), quoted(&file.name));
            let contents = match each.kind {
                Kind::File => input,
                _ => format!("[for name:contents in {input} if name == {name} yield contents][0]"),
            };
            if sweep.stdin { stdin = contents } else { files.insert(0, format!("[{name}:{contents}]")) }
        }
        let arguments: Vec<_> = planned.arguments.iter().map(|argument| quoted(argument)).collect();
        let call = format!("[{}]:{stdin}:{}", arguments.join(", "), joined(files));
        let repeat = *repeats.entry(call.clone()).and_modify(|repeat| *repeat += 1).or_insert(0);
        is_as_written &= repeat == 0 && planned.arguments == sweep.arguments_as_written(number, &cells);
        _ = write!(calls, ",\n  Run:{number}:{repeat}:1:{call}");
    }
    let calls = is_as_written.then(|| calls_from_table(map, sweep, &mut inputs)).flatten().unwrap_or(calls);
    let declarations = format!("{}let {COMMON} = {} in\n", inputs.declarations, joined(common));
    let text = program::text(&map.tool.tool, &map.tool.policy, &declarations, &calls);
    Ok(format!("// brownian run FILE{}\n{text}", inputs.options))
}

fn joined(lists: Vec<String>) -> String {
    if lists.is_empty() { "[]".into() } else { lists.join(" @ ") }
}

/// The calls as a loop over an `input`, if that can name the table's columns and the arguments take whole cells.
fn calls_from_table(map: &Map, sweep: &Sweep, inputs: &mut Inputs) -> Option<String> {
    let (source, names) = (map.input.as_ref()?, sweep.columns.iter().map(|column| column.to_ascii_lowercase()));
    let names: Vec<_> = names.collect();
    let is_variable = |name: &String| {
        name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
            && !["row", "table"].contains(&&**name)
            && names.iter().filter(|other| *other == name).count() == 1
            && language::compile("", &format!("let f({name}) = {name} in < >")).is_ok()
    };
    let expression = |argument: &Template| {
        let parts = argument.0.iter().map(|part| match part {
            Part::Text(text) => Some(quoted(text)),
            Part::Column(column, PathPart::Whole) => Some(names[*column].clone()),
            Part::Column(..) => None,
            Part::RowNumber => Some("str(row)".into()),
        });
        Some(parts.collect::<Option<Vec<_>>>()?.join(" @ "))
    };
    let arguments = sweep.arguments.iter().map(expression).collect::<Option<Vec<_>>>()?.join(", ");
    // An `input` reads the same cells only if the table needs no option, and has no note but that of its columns.
    let plain =
        TextTable::open(Some(source).filter(|it| Path::new(it).is_file())?, &TableOptions::default(), &names).ok()?;
    let is_plain =
        plain.notes().len() == 1 && plain.rows().map(Result::ok).eq(sweep.rows().map(|row| Some(row.ok()?.1)));
    if !is_plain || !names.iter().all(is_variable) {
        return None;
    }
    let fields: Vec<_> = names.iter().map(|name| format!("{name}::String")).collect();
    _ = write!(inputs.options, " --input table={}", quoted(source));
    _ = writeln!(inputs.declarations, "input table({}) in", fields.join(", "));
    let cells = names.join(":");
    Some(format!(
        ",\n  for row in 1..length(table) yield let {cells} = table[row - 1] in Run:row:0:1:[{arguments}]:\"\":[]"
    ))
}
